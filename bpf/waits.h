/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Gathers the evidence on why a task sleeps. A stack is costly, so none is taken for a sleep in I/O
 * wait unless there is a sign of another cause.
 */
#pragma once

#include "stack_scan.h"
#include "async_contexts.h"
#include "end_io.h"
#include "interruptible_sleeps.h"
#include "stops.h"

/* A lock's function is within so many frames of the top, and words of the stack pointer. */
#define LOCK_FRAMES 10
#define LOCK_WORDS 48
#define OVERLAY_MAGIC 0x794c7630

static __always_inline bool has_descriptor(enum call_args args)
{
	return (args >= ARGS_READ && args <= ARGS_METADATA) ||
	       (args >= ARGS_CONTROL && args <= ARGS_FCNTL);
}

/* FUSE and file locks are waited for interruptibly, as pipes and sockets are. */
static __always_inline bool may_wait_for_file(struct task_struct *task, struct pt_regs *regs,
					      enum call_args args)
{
	struct file *file;
	u32 magic;

	if (args == ARGS_NONE)
		return REGS_CALL(regs) == -1;
	if (args > ARGS_METADATA && args != ARGS_CONTROL)
		return args <= ARGS_NO_FILE || (args >= ARGS_FLOCK && args <= ARGS_UNNAMED_FILES) ||
		       args == ARGS_SENDFILE;
	file = file_at(LOAD_ONCE(task->files), REGS_ARG0(regs));
	magic = READ(READ(READ(file, f_inode), i_sb), s_magic);
	return magic == OVERLAY_MAGIC || is_remote(magic);
}

static __always_inline enum sleep_kind sleep_of(struct task_struct *task, u32 state)
{
	enum sleep_kind otherwise = settings.with.why ? SLEEP_INTERRUPTIBLE : SLEEP_NONE;
	struct pt_regs *regs;
	enum call_args args;

	if ((state & (TASK_UNINTERRUPTIBLE | TASK_NOLOAD)) == TASK_UNINTERRUPTIBLE)
		return BPF_CORE_READ_BITFIELD(task, in_iowait) ? SLEEP_IO : SLEEP_BLOCKED;
	if (is_stopped(task, state))
		return SLEEP_STOPPED;
	if (!(settings.with.async_waits || settings.with.wait_sites) ||
	    !(state & TASK_INTERRUPTIBLE) || LOAD(task, flags) & PF_KTHREAD)
		return otherwise;
	regs = regs_of(task);
	args = args_of(regs);
	if (settings.with.async_waits && (args == ARGS_AIO_WAIT || args == ARGS_URING))
		return may_wait_async(task) ? SLEEP_ASYNC : otherwise;
	return settings.with.wait_sites && may_wait_for_file(task, regs, args) ? SLEEP_MAYBE_FILE
									       : otherwise;
}

/* The block device of a filesystem, or of a device's own inode. */
static __always_inline struct block_device *device_below(struct super_block *sb,
							 struct inode *device)
{
	if (!settings.with.locks && !settings.with.io_limits)
		return NULL;
	return device ? &CONTAINER(device, struct bdev_inode, vfs_inode)->bdev : READ(sb, s_bdev);
}

/* Marks a filesystem that is remote, or a device-mapper device that is suspended. */
static __always_inline void examine_storage(struct super_block *sb, struct block_device *below,
					    struct wait_facts *facts)
{
	struct gendisk *disk;

	if (is_remote(READ(sb, s_magic))) {
		facts->marks |= MARK_REMOTE;
		facts->device = FETCH(sb, s_dev);
	}
	if (!settings.with.locks || !module_fields.mapped_flags)
		return;
	disk = READ(below, bd_disk);
	if ((peek((u64)&disk->disk_name) & 0xffffff) == ('d' | 'm' << 8 | '-' << 16) &&
	    fetch_word((u64)FETCH(disk, private_data) + module_fields.mapped_flags) &
		    DMF_BLOCK_IO_FOR_SUSPEND) {
		facts->marks |= MARK_SUSPENDED;
		facts->device = FETCH(below, bd_dev);
	}
}

/* Notes the file of a call, and returns its device. */
static __always_inline struct block_device *examine_call(struct caller *caller,
							 struct wait_facts *facts)
{
	struct inode *inode, *device = NULL;
	struct block_device *below;
	struct super_block *sb;
	struct file *file;

	if (!settings.with.wait_sites)
		return NULL;
	if (has_descriptor(caller->args)) {
		file = (void *)file_of(caller->task, caller->arguments[0]);
		inode = READ(file, f_inode);
		/*
		 * A block device's pages belong to an inode of its own, not to the inode of its
		 * node in /dev.
		 */
		if (is_type(inode, S_IFBLK))
			inode = device = READ(READ(file, f_mapping), host);
		facts->file = introduce_storage_file(inode);
		sb = READ(inode, i_sb);
		facts->marks |= READ(file, f_flags) & O_DIRECT ? MARK_DIRECT : 0;
		if (caller->args == ARGS_FLOCK || caller->args == ARGS_FCNTL) {
			facts->party = file_lock_holder((u64)inode, caller->args == ARGS_FLOCK);
			facts->marks |= facts->party ? MARK_HOLDER : 0;
		}
	} else if (has_path(caller->args) || caller->args == ARGS_UNNAMED_FILES) {
		facts->file = caller->args == ARGS_UNNAMED_FILES ? 0 : key_of_path(caller);
		sb = path_walk_superblock((void *)caller->task);
	} else {
		return NULL;
	}
	below = device_below(sb, device);
	examine_storage(sb, below, facts);
	return below;
}

/* Notes the limits that are delaying the task. True if there is a sign that memory is short. */
static __always_inline bool examine_limits(u64 address, bool only_reads, bool is_direct,
					   struct block_device *device, struct wait_facts *facts)
{
	struct task_struct *task = (void *)address;
	struct blkcg_gq *throttle;
	u64 state;

	if (facts->marks & MARK_HOLDER)
		return false;
	if ((throttle = active_throttle(address, only_reads, device))) {
		name_throttle(throttle, facts);
	} else if (!is_direct && (state = full_cgroup(address))) {
		facts->marks |= MARK_AT_LIMIT;
		facts->party = introduce_cgroup(state);
	}
	if (!settings.with.memory)
		return false;
	if (READ(task, flags) & PF_MEMALLOC)
		facts->marks |= MARK_RECLAIMING;
	if (bpf_core_field_exists(struct task_struct, in_memstall) && READ_BITS(task, in_memstall))
		facts->marks |= MARK_MEMSTALL;
	return facts->marks & (MARK_AT_LIMIT | MARK_RECLAIMING | MARK_MEMSTALL);
}

/* Separate from the loop below, so that it is verified once. */
__noinline int lock_role_at(u64 word)
{
	u64 address = peek(word);
	enum function_role role = (s64)address < 0 ? role_in(address) : ROLE_NONE;

	return role >= ROLE_RWSEM && role <= ROLE_PERCPU_RWSEM ? role : ROLE_NONE;
}

/*
 * Reads `count` words from `code` on, and returns the role of the first that points into a lock's
 * function.
 */
__noinline int lock_role(u64 code, u32 count)
{
	for (u32 i = 0; i < LOCK_WORDS && i < count; i++) {
		enum function_role role = lock_role_at(code + i * sizeof(u64));

		if (role != ROLE_NONE)
			return role;
	}
	return ROLE_NONE;
}

/* Gathers the facts that need no stack. True if a stack should be taken. */
__noinline int examine_sleep(struct caller *caller, u32 sleep, u32 state, struct wait_facts *facts)
{
	struct block_device *device;
	struct task_struct *task;
	bool reads, is_direct;

	if (!caller || !facts)
		return false;
	task = (void *)caller->task;
	reads = is_read(caller->args);
	device = examine_call(caller, facts);
	/* A wait for a file server is killable, and the call's path lookup may be over by then. */
	if (has_path(caller->args) && state & TASK_WAKEKILL && !(facts->marks & MARK_REMOTE))
		find_remote_mount(caller->registers, facts);
	is_direct = sleep == SLEEP_ASYNC || facts->marks & MARK_DIRECT;
	if (examine_limits(caller->task, reads, is_direct, device, facts) || sleep != SLEEP_IO)
		return sleep != SLEEP_ASYNC;
	/* A throttled writer sleeps killably, and not in a read. */
	if (state & TASK_WAKEKILL && !reads)
		return true;
	/* io.latency and io.cost make a task sleep while it submits. */
	if (settings.with.io_limits && READ(task, bio_list))
		return true;
	/* A journal's thread waits for the pages of any cgroup. */
	if (settings.with.io_limits && READ(task, flags) & PF_KTHREAD &&
	    (u32)peek((u64)&task->comm) == ('j' | 'b' << 8 | 'd' << 16 | '2' << 24))
		return true;
	return settings.with.wait_sites &&
	       (facts->call == CALL_BIAS - 1 || facts->marks & MARK_REMOTE ||
		(!facts->file && caller->args != ARGS_NONE));
}

/* Fills `facts` for a task that sleeps in `state`. `ctx` is null unless it is the current one. */
static __always_inline void gather_facts(void *ctx, struct task_struct *task, enum sleep_kind sleep,
					 u32 state, struct wait_facts *facts)
{
	struct caller caller = { .task = address_of(task) };
	enum function_role role = ROLE_NONE;
	struct frames *frames;
	u64 stack = 0;

	if (!settings.with.wait_reasons)
		return;
	if (sleep == SLEEP_STOPPED) {
		examine_stop(caller.task, state, facts);
		return;
	}
	if (!(LOAD(task, flags) & (PF_KTHREAD | PF_IO_WORKER))) {
		struct pt_regs *regs = regs_of(task);

		caller = caller_of(caller.task, regs, ctx);
		facts->call = call_of(regs) + CALL_BIAS;
	}
	if (sleep == SLEEP_INTERRUPTIBLE) {
		examine_interruptible(&caller, facts);
		return;
	}
	if (!examine_sleep(&caller, sleep, state, facts))
		return;
	frames = frames_for(ctx ? FRAMES_OF_SWITCH : FRAMES_OF_SURVEY);
	if (!frames)
		return;
	if (ctx) {
		bpf_get_stack(ctx, frames, KERNEL_FRAMES * sizeof(u64), 0);
		stack = address_of(ctx);
	} else {
		bpf_get_task_stack(task, frames, KERNEL_FRAMES * sizeof(u64), 0);
		if (settings.with.wait_sites)
			stack = LOAD(task, SAVED_SP);
	}
	facts->frames = introduce_frames(frames);
	if (!settings.with.wait_sites)
		return;
	/*
	 * Another task's stack trace omits the locks' functions, but its raw stack has their
	 * addresses.
	 */
	if (sleep == SLEEP_BLOCKED)
		role = lock_role(ctx ? address_of(frames) : stack, ctx ? LOCK_FRAMES : LOCK_WORDS);
	if (sleep != SLEEP_IO && role == ROLE_NONE)
		return;
	stack = search_stack(stack, caller.task, role, facts);
	if ((s64)stack < 0 && !is_read(caller.args) && facts->call != CALL_BIAS - 1)
		examine_writeback(stack, facts);
}

__noinline int send_facts(u32 tid, struct wait_facts *facts)
{
	struct slot slot;

	if (!facts || !(slot = claim()).record)
		return false;
	slot.record->wait.tid = tid;
	slot.record->wait.facts = *facts;
	commit(slot, RECORD_WAIT);
	return true;
}

/* Sends the facts of a thread that was just introduced, if they have changed. */
static __always_inline void report_facts(u32 tid, u64 born, struct wait_facts *facts)
{
	struct thread_notes *notes = notes_of(tid);
	u64 *words = (u64 *)facts, hash = born + tid;

	for (int i = 0; i < sizeof(*facts) / sizeof(u64); i++)
		hash = mix(hash, words[i]);
	if (notes && notes->facts_hash != hash && send_facts(tid, facts))
		notes->facts_hash = hash;
}
