/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Finds what a sleeping task waits for: a page, a lock and its holder, or a frozen filesystem. No
 * field of the task points to that, but a word on its kernel stack does, a little above the frame
 * in which it sleeps. Any word there may be stale or not an address at all, so each candidate is
 * checked.
 */
#pragma once

#include "kernel_stacks.h"
#include "cgroup_limits.h"
#include "pages.h"
#include "paths.h"

#define WAIT_WORDS 128
#define XARRAY_LEVELS 6
/* Evicted pages are looked for up to 1 << this many pages past the awaited one. */
#define REFAULT_REACH 14
/* If a file has more locks than this, the rest are not examined and the holder stays unknown. */
#define FILE_LOCKS 32

static __always_inline bool is_remote(u32 magic)
{
	switch (magic) {
	case 0x65735546: /* FUSE */
	case 0x6969:	 /* NFS */
	case 0xff534d42: /* CIFS */
	case 0xfe534d42: /* SMB 2 */
	case 0x00c36400: /* Ceph */
	case 0x01021997: /* 9p */
		return true;
	}
	return false;
}

enum slot_content {
	SLOT_EMPTY,
	SLOT_EVICTED,
	SLOT_OTHER
};

/*
 * An evicted page leaves a shadow entry, an odd value, in the page cache's tree. Pointers to the
 * tree's nodes end in binary 10.
 */
__noinline int cached_at(u64 entry, u64 index)
{
	if (!settings.with.memory)
		return SLOT_OTHER;
	for (int i = 0; i < XARRAY_LEVELS && (entry & 3) == 2 && (s64)entry < 0; i++) {
		struct xa_node *node = (void *)(entry - 2);
		u64 slot = index >> (FETCH(node, shift) & 63);

		if (i == 0 && slot >= XA_CHUNK_SIZE)
			return SLOT_EMPTY;
		entry = fetch_word((u64)&node->slots + slot % XA_CHUNK_SIZE * sizeof(void *));
	}
	return !entry ? SLOT_EMPTY : entry & 1 ? SLOT_EVICTED : SLOT_OTHER;
}

/*
 * A page that is being read back has replaced its own shadow entry, so this looks for one at the
 * next page that is absent.
 */
__noinline int follows_eviction(u64 inode, u64 index)
{
	u64 tree;

	if (!settings.with.memory)
		return false;
	tree = (u64)FETCH(FETCH((struct inode *)inode, i_mapping), i_pages.xa_head);
	for (int i = 0; i < REFAULT_REACH; i++) {
		enum slot_content content = cached_at(tree, (index | ((1 << i) - 1)) + 1);

		if (content != SLOT_OTHER)
			return content == SLOT_EVICTED;
	}
	return false;
}

/*
 * `address` holds a pointer to the task. If it lies within a wait entry that is queued on a page,
 * this returns the page's inode, or true for a page without one.
 */
__noinline u64 examine_page_wait(u64 address, struct wait_facts *facts)
{
	struct wait_queue_entry *wait;
	struct page_facts page = {};
	struct super_block *sb;

	if (!settings.with.wait_sites || !settings.with.page_cache || !facts ||
	    !bpf_core_field_exists(struct wait_page_queue, folio))
		return false;
	wait = CONTAINER(address, struct wait_queue_entry, private);
	if (FETCH(wait, entry.next) == &wait->entry ||
	    FETCH(FETCH(wait, entry.next), prev) != &wait->entry ||
	    role_in((u64)FETCH(wait, func)) != ROLE_PAGE_WAKE)
		return false;
	examine_page((u64)FETCH(CONTAINER(wait, struct wait_page_queue, wait), folio), &page);
	if (!page.inode)
		return true;
	facts->subject = key_of_storage_file(page.inode);
	facts->marks |= MARK_PAGE;
	sb = FETCH((struct inode *)page.inode, i_sb);
	if (is_remote(FETCH(sb, s_magic))) {
		facts->marks |= MARK_REMOTE;
		facts->device = FETCH(sb, s_dev);
	}
	if (facts->marks & MARK_AT_LIMIT && follows_eviction(page.inode, page.index))
		facts->marks |= MARK_REFAULT;
	return page.inode;
}

/* `owner` is a lock's owner field. Returns false unless that points to another task. */
__noinline int name_holder(u64 owner, u64 waiter, struct wait_facts *facts)
{
	struct task_struct *task = (void *)(owner & ~LOCK_OWNER_FLAGS);
	void *signal;

	if (!settings.with.locks || !facts || (u64)task == waiter)
		return false;
	signal = FETCH(task, signal);
	if ((s64)signal >= 0 || FETCH(FETCH(task, group_leader), signal) != signal ||
	    !introduce_by_address(task))
		return false;
	facts->party = FETCH(task, pid);
	facts->marks = (facts->marks & ~(MARK_AT_LIMIT | MARK_THROTTLED)) | MARK_HOLDER;
	return true;
}

static __always_inline bool examine_rwsem(u64 word, struct task_struct *task,
					  struct wait_facts *facts)
{
	struct inode *inode = CONTAINER(word, struct inode, i_rwsem);
	struct rw_semaphore *lock = (void *)word;
	u64 count = FETCH(lock, count.counter);
	bool has_holder;

	if (!(count & RWSEM_FLAG_WAITERS))
		return false;
	/* Of its readers an rwsem records only the last, which may have released it. */
	has_holder = count & RWSEM_WRITER_LOCKED &&
		     name_holder(FETCH(lock, owner.counter), (u64)task, facts);
	if (lock == &FETCH(task, mm)->mmap_lock) {
		facts->marks |= MARK_ADDRESS_SPACE;
	} else if (FETCH(inode, i_data.host) == inode) {
		facts->marks |= MARK_INODE_LOCK;
		facts->subject = key_of_storage_file((u64)inode);
	} else {
		return has_holder;
	}
	return true;
}

static __always_inline bool examine_freeze(u64 word, struct wait_facts *facts)
{
	u64 size = bpf_core_type_size(struct percpu_rw_semaphore);

	for (int level = 0; level < SB_FREEZE_LEVELS; level++, word -= size) {
		struct super_block *sb = CONTAINER(word, struct super_block, s_writers.rw_sem);
		struct dentry *root = FETCH(sb, s_root);

		/* A single back pointer could be a list's by chance, so two are checked. */
		if (FETCH(root, d_sb) == sb && FETCH(FETCH(root, d_inode), i_sb) == sb &&
		    FETCH(sb, s_writers.frozen)) {
			facts->marks =
				(facts->marks & ~(MARK_REMOTE | MARK_SUSPENDED)) | MARK_FROZEN;
			facts->device = FETCH(sb, s_dev);
			return true;
		}
	}
	return false;
}

/*
 * True if the word at `address` is what the task waits for. `role` is that of the function in which
 * it sleeps.
 */
__noinline u64 examine_word(u64 address, u64 task, u32 role, struct wait_facts *facts)
{
	u64 word = peek(address), owner;

	if (!facts || (s64)word >= 0 || word % sizeof(u64))
		return false;
	if (role == ROLE_NONE)
		return word == task ? examine_page_wait(address, facts) : false;
	if (!settings.with.locks)
		return true;
	if (role == ROLE_RWSEM)
		return examine_rwsem(word, (void *)task, facts);
	if (role == ROLE_PERCPU_RWSEM)
		return examine_freeze(word, facts);
	owner = FETCH((struct mutex *)word, owner.counter);
	return owner & MUTEX_FLAG_WAITERS && name_holder(owner, task, facts);
}

/* The chain of calls from here is as deep as Linux 6.1 allows: 8 frames, with the program's own. */
__noinline u64 search_stack(u64 stack, u64 task, u32 role, struct wait_facts *facts)
{
	for (int i = 0; i < WAIT_WORDS; i++) {
		u64 found = examine_word(stack + i * sizeof(u64), task, role, facts);

		if (found)
			return found;
	}
	return 0;
}

static __always_inline void name_throttle(struct blkcg_gq *throttle, struct wait_facts *facts)
{
	facts->marks |= MARK_THROTTLED;
	facts->party = introduce_cgroup((u64)&FETCH(throttle, blkcg)->css);
	if (!facts->device)
		facts->device = FETCH(FETCH(FETCH(FETCH(throttle, q), disk), part0), bd_dev);
}

/* A file's pages are written back under the limits of the cgroup that dirtied them. */
__noinline int examine_writeback(u64 inode, struct wait_facts *facts)
{
	u64 state, throttle;

	if (!settings.with.io_limits || !bpf_core_field_exists(struct inode, i_wb) || !facts ||
	    facts->marks & MARK_THROTTLED)
		return 0;
	state = (u64)FETCH(FETCH((struct inode *)inode, i_wb), blkcg_css);
	if (state && FETCH((struct cgroup_subsys_state *)state, parent) &&
	    (throttle = throttle_of(state, false, 0))) {
		facts->marks &= ~MARK_AT_LIMIT;
		name_throttle((void *)throttle, facts);
	}
	return 0;
}

/* If a struct path on a remote filesystem lies at `address`, returns its superblock; or else 0. */
__noinline u64 remote_path_at(u64 address)
{
	struct vfsmount *mount = (void *)peek(address);
	struct dentry *dentry = (void *)peek(address + sizeof(void *));
	struct super_block *sb;

	if (!settings.with.wait_sites || (s64)mount >= 0 || (s64)dentry >= 0)
		return 0;
	sb = READ(mount, mnt_sb);
	return is_remote(READ(sb, s_magic)) && READ(dentry, d_sb) == sb &&
			       READ(READ(mount, mnt_root), d_sb) == sb
		       ? (u64)sb
		       : 0;
}

/* A system call keeps the struct path that its lookup found near the top of the kernel stack. */
__noinline int find_remote_mount(u64 top, struct wait_facts *facts)
{
	u64 sb;

	if (!settings.with.wait_sites || !facts)
		return 0;
	for (int i = 1; i <= WAIT_WORDS; i++) {
		if ((sb = remote_path_at(top - i * sizeof(u64)))) {
			facts->marks |= MARK_REMOTE;
			facts->device = FETCH((struct super_block *)sb, s_dev);
			break;
		}
	}
	return 0;
}

/* `link` is the list entry of a file lock. Returns its process if another waits for it, or 0. */
__noinline int blocking_process(u64 link)
{
	struct file_lock___before_6_9 *old;
	struct file_lock_core *lock;

	if (!settings.with.locks)
		return 0;
	if (bpf_core_field_exists(struct file_lock___before_6_9, fl_list)) {
		old = CONTAINER(link, struct file_lock___before_6_9, fl_list);
		return is_empty(&old->fl_blocked_requests) ? 0 : FETCH(old, fl_pid);
	}
	lock = CONTAINER(link, struct file_lock_core, flc_list);
	return is_empty(&lock->flc_blocked_requests) ? 0 : FETCH(lock, flc_pid);
}

/* The process whose locks on a file are waited for, if there is just one; or 0. */
__noinline int file_lock_holder(u64 inode, u32 is_flock)
{
	struct file_lock_context *locks;
	struct list_head *head, *link;
	int holder = 0;

	if (!settings.with.locks || !(locks = FETCH((struct inode *)inode, i_flctx)))
		return 0;
	link = head = is_flock ? &locks->flc_flock : &locks->flc_posix;
	for (int i = 0; i < FILE_LOCKS; i++) {
		int process;

		link = FETCH(link, next);
		if (link == head)
			return holder;
		process = blocking_process((u64)link);
		if (holder && process && process != holder)
			break;
		holder |= process;
	}
	return 0;
}
