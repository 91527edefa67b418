/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Gives a key to the path that a system call names. The file need not exist yet. */
#pragma once

#include "files.h"

/* The system call that a task is in. */
struct caller {
	u64 task;
	/* The address of the user registers, which are saved at the top of its kernel stack. */
	u64 registers;
	u64 arguments[3];
	/* An enum call_args. */
	u32 args;
	/* It is the current task, so its memory can be read. */
	u32 is_current;
};

static __always_inline struct caller caller_of(u64 task, struct pt_regs *regs, bool is_current)
{
	return (struct caller){ task,
				address_of(regs),
				{ REGS_ARG0(regs), REGS_ARG1(regs), REGS_ARG2(regs) },
				args_of(regs),
				is_current };
}

static __always_inline bool has_path(enum call_args args)
{
	return args >= ARGS_PATH && args <= ARGS_SECOND_PATH_AT;
}

/* As file_at, for a task that is known by its address. */
static __always_inline u64 file_of(u64 task, u32 fd)
{
	struct fdtable *table = READ(READ((struct task_struct *)task, files), fdt);

	return fd < READ(table, max_fds) ? peek((u64)READ(table, fd) + fd * sizeof(void *)) : 0;
}

/* The filesystem that the task's path lookup has reached, if it is in one. */
static __always_inline struct super_block *path_walk_superblock(struct task_struct *task)
{
	return FETCH(FETCH(FETCH(task, nameidata), path.dentry), d_sb);
}

/* As introduce_file for a regular file, a block device or a folder; 0 for anything else. */
static __always_inline u64 introduce_storage_file(struct inode *inode)
{
	u16 type = READ(inode, i_mode) & S_IFMT;

	return type == S_IFREG || type == S_IFBLK || type == S_IFDIR ? introduce_file(inode) : 0;
}

/* The same as a global function, which is verified only once. */
__noinline u64 key_of_storage_file(u64 inode)
{
	return settings.with.wait_sites ? introduce_storage_file((void *)inode) : 0;
}

/* `text` is in the user's memory, or else in the kernel's. `base` is a folder's key, or 0. */
__noinline u64 introduce_path(u64 task, u64 text, u32 is_users, u64 base)
{
	struct file_record *record;
	u64 key = 0, *known;
	long length;
	u32 index;

	if (!settings.with.wait_sites)
		return 0;
	record = shared_reserve(sizeof(*record), RECORD_FILE,
				FETCH((struct task_struct *)task, pid), LOSS_NAMES);
	if (!record)
		return 0;
	/* This read fails, which zeroes the path. */
	bpf_probe_read_kernel(record->path, FILE_PATH, NULL);
	length = is_users ? bpf_probe_read_user_str(record->path, FILE_PATH, (void *)text)
			  : bpf_probe_read_kernel_str(record->path, FILE_PATH, (void *)text);
	record->inode = record->path[0] == '/' ? 0 : base;
	record->dev = FETCH(path_walk_superblock((void *)task), s_dev);
	for (int i = 0; i < FILE_PATH / sizeof(u64); i++)
		key = mix(key, ((u64 *)record->path)[i]);
	key = file_key(key, record->inode, record->dev);
	index = (key >> 1) % KNOWN_FILES;
	known = bpf_map_lookup_elem(&known_files, &index);
	/* With no text, the call is about the descriptor itself. */
	if (length <= 1 || !known || *known == key << 1) {
		bpf_ringbuf_discard(record, BPF_RB_NO_WAKEUP);
		return length == 1 || !text ? base : length > 1 ? key : 0;
	}
	record->key = key;
	record->is_device = false;
	record->as_given = true;
	record->mounts_version = record->mount_namespace = 0;
	record->path_bytes = length;
	record->path_whole = length < FILE_PATH;
	shared_submit(record, false);
	*known = key << 1;
	return key;
}

/* The key of the path of a call that has one, or 0. */
__noinline u64 key_of_path(struct caller *caller)
{
	struct task_struct *task;
	struct inode *folder;
	u64 text, base;
	s32 fd = AT_FDCWD;

	if (!settings.with.wait_sites || !caller)
		return 0;
	task = (void *)caller->task;
	text = caller->args == ARGS_PATH ? caller->arguments[0] : caller->arguments[1];
	if (caller->args == ARGS_PATH_AT)
		fd = caller->arguments[0];
	if (caller->args == ARGS_SECOND_PATH_AT) {
		fd = caller->arguments[1];
		text = caller->arguments[2];
	}
	if (fd == AT_FDCWD)
		folder = FETCH(FETCH(FETCH(task, fs), pwd.dentry), d_inode);
	else
		folder = FETCH((struct file *)file_of(caller->task, fd), f_inode);
	base = key_of_storage_file((u64)folder);
	/* The kernel keeps a copy of the path only during the lookup. */
	if (!caller->is_current && !(text = (u64)FETCH(FETCH(FETCH(task, nameidata), name), name)))
		return 0;
	return introduce_path(caller->task, text, caller->is_current, base);
}
