/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * --calls: one record for each system call that can wait for storage. Reading a path is costly, so
 * a call's path is read only if the call sleeps or proves slow.
 */
#pragma once

#include "paths.h"
#include "call_stacks.h"

/* Marks a call that is traced only to get the stack of a long wait. */
#define CALL_UNLISTED 0x100
/* Where struct iocb, of the io_submit interface, has its descriptor. */
#define IOCB_FD_OFFSET 20

static __always_inline bool is_followed(enum call_args args)
{
	return args != ARGS_NONE && args <= ARGS_URING;
}

/* The key of the file at a descriptor, or 0 if it is a socket, a pipe or the like. */
static __always_inline u64 data_file(struct files_struct *files, u32 fd, bool or_folder, u64 *flags)
{
	struct file *file = file_at(files, fd);
	struct inode *inode;
	u16 type;

	if (!file)
		return 0;
	inode = READ(file, f_inode);
	type = READ(inode, i_mode) & S_IFMT;
	if (type != S_IFREG && type != S_IFBLK && !(or_folder && type == S_IFDIR))
		return 0;
	/*
	 * A block device's pages belong to an inode of its own, not to the inode of its node in
	 * /dev.
	 */
	if (type == S_IFBLK && settings.with.page_cache)
		inode = READ(READ(file, f_mapping), host);
	if (READ(file, f_flags) & O_DIRECT)
		*flags |= CALL_DIRECT;
	return introduce_file(inode);
}

static __always_inline u32 first_iocb_fd(u64 list, bool is_native)
{
	u64 iocb = 0;
	u32 fd;

	bpf_probe_read_user(&iocb, is_native ? sizeof(u64) : sizeof(u32), (void *)list);
	return bpf_probe_read_user(&fd, sizeof(fd), (void *)iocb + IOCB_FD_OFFSET) ? -1 : fd;
}

/* Reports that the current task's call has ended. */
static __always_inline void end_call(struct task_struct *task, struct call *call)
{
	u64 start = call->start, flags = call->flags, now, end;
	struct slot slot;

	call->start = 0;
	if (flags & CALL_UNLISTED && (!call->longest_sleep || call->longest_sleep < settings.slow))
		return;
	if (!call->file)
		introduce_guarded(task);
	now = bpf_ktime_get_ns();
	end = flags & CALL_HAS_TASK_WORK ? call->returned + call->longest_sleep : now;
	if (settings.with.stacks && end - start >= settings.slow && stack_at_exit(task, call)) {
		flags |= CALL_STACK;
		now = bpf_ktime_get_ns();
	}
	slot = claim_with_priority(now, settings.slow && now - start >= settings.slow
						? PRIORITY_NORMAL
						: PRIORITY_LOW);
	if (!slot.record) {
		count_loss(LOSS_CALLS);
		return;
	}
	slot.record->call.start = start;
	slot.record->call.source = flags & CALL_HAS_TASK_WORK ? call->returned : call->source;
	slot.record->call.file = call->file;
	slot.record->call.number = flags & CALL_UNLISTED ? -1 : call->number;
	slot.record->call.result = call->result;
	slot.record->call.tid = LOAD(task, pid);
	slot.record->call.flags = flags;
	commit(slot, RECORD_CALL);
}

SEC("tp_btf/sys_enter")
int call_enter(u64 *ctx)
{
	struct pt_regs *regs = (void *)ctx[0];
	enum call_args args = args_of(regs);
	u64 file = 0, source = 0, flags = 0;
	u64 arg0 = REGS_ARG0(regs), arg1 = REGS_ARG1(regs), arg2 = REGS_ARG2(regs);
	struct task_struct *task = bpf_get_current_task_btf();
	struct call *call;
	u32 fd = arg0;

	if (!is_watched(LOAD(task, tgid)))
		return 0;
	call = bpf_task_storage_get(&calls, task, NULL, 0);
	if (call && call->start && call->flags & CALL_HAS_TASK_WORK)
		end_call(task, call);
	if (!is_followed(args)) {
		flags = CALL_UNLISTED;
	} else if (args != ARGS_NO_FILE && args != ARGS_URING && !has_path(args)) {
		struct files_struct *files = LOAD_ONCE(task->files);

		introduce(task);
		if (args == ARGS_SENDFILE || args == ARGS_COPY)
			source = data_file(files, args == ARGS_COPY ? arg0 : arg1, false, &flags);
		if (args == ARGS_COPY)
			fd = arg2;
		else if (args == ARGS_AIO_SUBMIT)
			fd = first_iocb_fd(arg2, REGS_NATIVE(regs));
		file = data_file(files, fd, args >= ARGS_SYNC_FILE && args <= ARGS_CLOSE, &flags);
		if (!file && !source)
			flags = CALL_UNLISTED;
	}
	if (flags & CALL_UNLISTED && !settings.with.stacks)
		return 0;
	if (!call)
		call = bpf_task_storage_get(&calls, task, NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
	if (!call) {
		count_loss(LOSS_CALLS);
		return 0;
	}
	call->file = file;
	call->source = source;
	call->flags = flags;
	call->longest_sleep = 0;
	call->start = bpf_ktime_get_ns();
	return 0;
}

SEC("tp_btf/sys_exit")
int call_exit(u64 *ctx)
{
	struct pt_regs *regs = (void *)ctx[0];
	enum call_args args = args_of(regs);
	struct task_struct *task;
	struct call *call;
	s64 result = ctx[1];

	if (!is_followed(args) && !settings.with.stacks)
		return 0;
	task = bpf_get_current_task_btf();
	call = bpf_task_storage_get(&calls, task, NULL, 0);
	if (!call || !call->start)
		return 0;
	call->number = call_of(regs);
	call->result = result > 0 ? result : 0;
	call->flags |= result < 0 ? CALL_FAILED : 0;
	if (has_path(args) && !call->file && bpf_ktime_get_ns() - call->start >= settings.slow) {
		struct caller caller = caller_of(address_of(task), regs, true);

		introduce_guarded(task);
		call->file = key_of_path(&caller);
	}
	/*
	 * The last step of umount, and before 6.6 of close, is task work that runs after this
	 * tracepoint. Nothing marks its end, so the call stays open until the task makes another.
	 */
	if (args >= ARGS_CLOSE && args <= ARGS_PATH && READ(task, task_works)) {
		call->flags |= CALL_HAS_TASK_WORK;
		call->returned = bpf_ktime_get_ns();
	} else {
		end_call(task, call);
	}
	return 0;
}
