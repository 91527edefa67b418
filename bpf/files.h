/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Gives a file a key, and sends its path to the collector: once, and again when it is renamed. */
#pragma once

#include "threads.h"

#define PATH_LEVELS 32

/*
 * A hash of each announced file and its name, with FILE_IGNORED. The collector clears these when it
 * forgets files.
 */
MAPPED_ARRAY(known_files, u64, KNOWN_FILES);

#define FILE_IGNORED 1ull

/* The address tells apart the copies of a file in btrfs snapshots, which share all their numbers.
 */
static __always_inline u64 file_key(u64 inode, u64 number, u32 generation)
{
	return mix(mix(inode, generation), number) >> REGION_BITS | 1;
}

static __always_inline u64 file_region_of(u64 key, u64 page_index)
{
	u64 region = page_index >> (REGION_SHIFT - settings.page_shift);

	return key << REGION_BITS | (region & ((1 << REGION_BITS) - 1));
}

static __always_inline bool is_type(struct inode *inode, u16 type)
{
	return (READ(inode, i_mode) & S_IFMT) == type;
}

static __always_inline struct dentry *dentry_of(struct inode *inode)
{
	void *alias = settings.with.files ? READ(inode, i_dentry.first) : NULL;

	if (!alias)
		return NULL;
	if (bpf_core_field_exists(((struct dentry___with_union *)0)->d_u.d_alias))
		return alias - bpf_core_field_offset(struct dentry___with_union, d_u.d_alias);
	return alias - bpf_core_field_offset(struct dentry, d_alias);
}

/* Filesystems whose "regular files" are interfaces of the kernel. */
static __always_inline bool is_pseudo(u32 magic)
{
	switch (magic) {
	case 0x9fa0:	 /* proc */
	case 0x62656572: /* sysfs */
	case 0x27e0eb:	 /* cgroup */
	case 0x63677270: /* cgroup2 */
	case 0x64626720: /* debugfs */
	case 0x74726163: /* tracefs */
	case 0x73636673: /* securityfs */
	case 0x62656570: /* configfs */
	case 0x09041934: /* anonymous inodes */
	case 0x50494446: /* pidfs */
	case 0xcafe4a11: /* bpf */
		return true;
	}
	return false;
}

/*
 * Records which mounts the current task sees. A namespace's inode is not enough, since it is reused
 * as soon as the namespace has gone.
 */
static __always_inline void note_mounts(struct file_record *record)
{
	struct task_struct *task = (void *)bpf_get_current_task();
	struct mnt_namespace *mounts = FETCH(FETCH(task, nsproxy), mnt_ns);
	u64 id;

	if (bpf_core_field_exists(struct mnt_namespace___before_6_18, seq))
		id = FETCH((struct mnt_namespace___before_6_18 *)mounts, seq);
	else
		id = FETCH(mounts, ns.ns_id);
	record->mounts_version = mix(mix(id, 0), FETCH(mounts, event));
	record->mount_namespace = FETCH(mounts, ns.inum);
}

__noinline int announce_file(u64 address, u64 key, u64 stamp)
{
	struct inode *inode = (void *)address;
	struct dentry *dentry = dentry_of(inode);
	u32 index = (key >> 1) % KNOWN_FILES;
	u64 *known = bpf_map_lookup_elem(&known_files, &index);
	struct file_record *record;

	if (!known)
		return false;
	if ((settings.with.calls || settings.with.wait_sites) &&
	    is_pseudo(FETCH(FETCH(inode, i_sb), s_magic))) {
		*known = stamp | FILE_IGNORED;
		return false;
	}
	if (!settings.with.files) {
		*known = stamp;
		return true;
	}
	record = shared_reserve(sizeof(*record), RECORD_FILE, bpf_get_current_pid_tgid(),
				LOSS_NAMES);
	if (!record)
		return true;
	record->key = key;
	record->inode = FETCH(inode, i_ino);
	record->is_device = (FETCH(inode, i_mode) & S_IFMT) == S_IFBLK;
	record->dev = record->is_device ? FETCH(inode, i_rdev) : FETCH(FETCH(inode, i_sb), s_dev);
	record->path_bytes = 0;
	record->path_whole = false;
	record->as_given = false;
	note_mounts(record);
	for (int i = 0; i < PATH_LEVELS && dentry; i++) {
		struct dentry *parent = FETCH(dentry, d_parent);

		record->path_whole = parent == dentry;
		if (parent == dentry || !add_component(record->path, &record->path_bytes, FILE_PATH,
						       FETCH(dentry, d_name.name)))
			break;
		dentry = parent;
	}
	shared_submit(record, false);
	*known = stamp;
	return true;
}

/* Announces a file if it is new, and returns its key; 0 for a file that stores no data. */
static __always_inline u64 introduce_file(struct inode *inode)
{
	u64 key = file_key((u64)inode, READ(inode, i_ino), READ(inode, i_generation));
	struct dentry *dentry = dentry_of(inode);
	/* The name's hash is salted with its folder, so a move changes it too. */
	u64 stamp = mix(key, dentry ? READ(dentry, d_name.hash_len) : 0) & ~FILE_IGNORED;
	u32 index = (key >> 1) % KNOWN_FILES;
	u64 *known = bpf_map_lookup_elem(&known_files, &index);

	if (known && (*known & ~FILE_IGNORED) == stamp)
		return *known & FILE_IGNORED ? 0 : key;
	return announce_file((u64)inode, key, stamp) ? key : 0;
}

/* The same as a global function, which is verified only once. */
__noinline u64 key_of(u64 inode)
{
	return settings.with.page_cache ? introduce_file((void *)inode) : 0;
}

static __always_inline struct file *file_at(struct files_struct *files, u32 fd)
{
	struct fdtable *table = files->fdt;

	return fd < LOAD(table, max_fds) ? (void *)peek((u64)table->fd + fd * sizeof(void *))
					 : NULL;
}

/* The system call that a user task is in, as an index of settings.call_args; -1 in a fault. */
static __always_inline s32 call_of(struct pt_regs *regs)
{
	s32 number = REGS_CALL(regs);

	if ((u32)number >= NATIVE_CALLS)
		return number < 0 ? number : CALL_NUMBERS;
	return number + NATIVE_CALLS * (1 - REGS_NATIVE(regs));
}

/* Which arguments of the task's system call name files. */
static __always_inline enum call_args args_of(struct pt_regs *regs)
{
	u64 number = call_of(regs);

	barrier_var(number);
	return number < CALL_NUMBERS ? settings.call_args[number] : ARGS_NONE;
}

static __always_inline bool is_read(enum call_args args)
{
	return args == ARGS_READ || args == ARGS_READ_AT;
}
