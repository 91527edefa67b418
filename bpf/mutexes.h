/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Finds the owner of the mutex that a thread sleeps on. The kernel knows only a futex, but glibc
 * keeps the owner's id next to it. The futex may belong to anything else, so every field must look
 * like a locked mutex, and the id must be that of a thread which could have locked it.
 */
#pragma once

#include "paths.h"
#include "thread_notes.h"

#define GLIBC_CONTENDED 2
/* The bits for the type, robustness, priority protocol, sharing and elision. */
#define GLIBC_KIND_BITS 0x3f3
#define GLIBC_SHARED 0x80
/* Ids have 22 bits, and each level of their tree takes XA_CHUNK_SHIFT. */
#define ID_LEVELS 4

/* The start of pthread_mutex_t in 64-bit programs. */
struct glibc_mutex {
	u32 lock, count, owner, users, kind;
};

/* The task that has an id in the PID namespace of `task`, or null. */
static __always_inline struct task_struct *task_known_to(struct task_struct *task, u32 id)
{
	struct pid *own = READ(task, thread_pid);
	struct upid *upid =
		(void *)&own->numbers + READ(own, level) * bpf_core_type_size(struct upid);
	u64 entry = (u64)READ(READ(upid, ns), idr.idr_rt.xa_head), link;

	for (int i = 0; i < ID_LEVELS && (entry & 3) == 2; i++) {
		struct xa_node *node = (void *)(entry - 2);
		u64 slot = id >> (READ(node, shift) & 31);

		if (i == 0 && slot >= XA_CHUNK_SIZE)
			return NULL;
		entry = peek((u64)&node->slots + slot % XA_CHUNK_SIZE * sizeof(void *));
	}
	/* Element 0 of `tasks` and of `pid_links` is for threads. */
	link = entry & 3 ? 0 : peek((u64) & ((struct pid *)entry)->tasks);
	return link ? CONTAINER(link, struct task_struct, pid_links) : NULL;
}

/* Whether a futex call is one that glibc makes for a mutex. For other calls no memory is read. */
static __always_inline bool may_be_mutex(const struct caller *caller)
{
	u32 operation = caller->arguments[1] & FUTEX_CMD_MASK, expected = caller->arguments[2];

	return operation == FUTEX_LOCK_PI || operation == FUTEX_LOCK_PI2 ||
	       expected == GLIBC_CONTENDED || expected & FUTEX_WAITERS;
}

/* Announces the thread that `mutex` names as its owner, and returns its id; or 0. */
__noinline int owner_named(u64 waiter, struct glibc_mutex *mutex)
{
	struct task_struct *task = (void *)waiter, *owner;

	if (!settings.with.mutexes || !mutex || !mutex->owner || mutex->kind & ~GLIBC_KIND_BITS ||
	    !mutex->users || mutex->users >> 16 || mutex->count >> 16)
		return 0;
	/* A robust or priority-inheriting mutex has the owner's id in its futex too. */
	if (mutex->lock != GLIBC_CONTENDED && (mutex->lock & FUTEX_TID_MASK) != mutex->owner)
		return 0;
	owner = task_known_to(task, mutex->owner);
	if (!owner || (READ(owner, tgid) != READ(task, tgid) && !(mutex->kind & GLIBC_SHARED)))
		return 0;
	return introduce_by_address(owner) ? READ(owner, pid) : 0;
}

/* The owner of the mutex that a task sleeps on in futex(2), or 0. */
static __always_inline u32 mutex_owner(const struct caller *caller)
{
	struct glibc_mutex mutex;
	struct thread_notes *notes;
	u32 tid;

	if (!settings.with.mutexes || !may_be_mutex(caller))
		return 0;
	if (caller->is_current) {
		bpf_probe_read_user(&mutex, sizeof(mutex), (void *)caller->arguments[0]);
		return owner_named(caller->task, &mutex);
	}
	tid = READ((struct task_struct *)caller->task, pid);
	notes = notes_of(tid);
	return notes ? noted(notes->mutex_owner, tid) : 0;
}

/* Runs before survey_tasks, which cannot read another task's memory. This program may sleep. */
SEC("iter.s/task")
int survey_mutexes(struct bpf_iter__task *ctx)
{
	struct task_struct *task = ctx->task;
	struct glibc_mutex mutex;
	struct thread_notes *notes;
	struct caller caller;

	if (!task || !(LOAD(task, __state) & TASK_INTERRUPTIBLE) || LOAD(task, flags) & PF_KTHREAD)
		return 0;
	caller = caller_of(address_of(task), (void *)bpf_task_pt_regs(task), false);
	if (caller.args != ARGS_FUTEX || !may_be_mutex(&caller))
		return 0;
	bpf_copy_from_user_task(&mutex, sizeof(mutex), (void *)caller.arguments[0], task, 0);
	if ((notes = notes_of(LOAD(task, pid))))
		notes->mutex_owner = note_about(LOAD(task, pid), owner_named(caller.task, &mutex));
	return 0;
}
