/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Sends a thread's identity to the collector: once, and again when its name or cgroup changes.
 *
 * Throughout the programs, announce_* sends a name, and introduce_* does so only if it is new.
 */
#pragma once

#include "cgroups.h"

MAPPED_ARRAY(id_buckets, struct id_bucket, 1 << BUCKET_BITS);

#define PID_LEVELS 33

static __always_inline struct id_bucket *bucket_of(u32 id)
{
	u32 index = id & ((1 << BUCKET_BITS) - 1);

	return bpf_map_lookup_elem(&id_buckets, &index);
}

/* Ids have 22 bits, so 7 are left to pick one of a bucket's 128. */
#define ID_WORD(id) ((id) >> (BUCKET_BITS + 6) & 1)
#define ID_BIT(id) (1ull << ((id) >> BUCKET_BITS & 63))

static __always_inline bool is_watched(u32 tgid)
{
	struct id_bucket *bucket;

	if (settings.watch_all)
		return true;
	bucket = bucket_of(tgid);
	return bucket && bucket->watched[ID_WORD(tgid)] & ID_BIT(tgid);
}

/* A task's id in the collector's PID namespace, or 0. */
__noinline int local_id(u64 address)
{
	struct task_struct *task = (void *)address;
	struct pid *pid;
	u32 level;

	if (!settings.pid_namespace)
		return FETCH(task, pid);
	if (!settings.with.namespace_ids)
		return 0;
	pid = FETCH(task, thread_pid);
	level = FETCH(pid, level);
	for (u32 i = 0; i < PID_LEVELS && i <= level; i++) {
		struct upid *upid = (void *)&pid->numbers + i * bpf_core_type_size(struct upid);

		if (FETCH(FETCH(upid, ns), ns.inum) == settings.pid_namespace)
			return FETCH(upid, nr);
	}
	return 0;
}

__noinline int announce_thread(u64 address)
{
	struct task_struct *task = (void *)address, *leader = FETCH(task, group_leader);
	struct thread_record *record;
	u32 cgroup = 0;

	if (settings.with.cgroups && !(cgroup = announce_cgroup((u64)cgroup_of(task))))
		return false;
	record = shared_reserve(sizeof(*record), RECORD_THREAD, FETCH(task, pid), LOSS_NAMES);
	if (!record)
		return false;
	record->born = FETCH(task, start_time);
	record->process_born = FETCH(leader, start_time);
	record->tgid = FETCH(task, tgid);
	record->local_tid = local_id(address);
	record->local_pid = local_id((u64)leader);
	record->kernel = FETCH(task, flags) & PF_KTHREAD;
	bpf_core_read(record->comm, sizeof(record->comm), &task->comm);
	bpf_core_read(record->process_comm, sizeof(record->process_comm), &leader->comm);
	record->cgroup = cgroup;
	shared_submit(record, false);
	return true;
}

static __always_inline u64 stamp_of(u64 born, u32 tid, u64 name_start, u64 name_end)
{
	return born + tid + name_start * 31 + name_end;
}

static __always_inline void introduce_as(struct task_struct *task, u32 tid, u64 stamp, u64 cgroups)
{
	struct id_bucket *bucket = bucket_of(tid);

	if (!bucket)
		return;
	if (bucket->stamp == stamp) {
		/*
		 * Otherwise the compiler joins the two tests with arithmetic, which is not allowed
		 * on a pointer.
		 */
		barrier();
		if (bucket->cgroups == cgroups)
			return;
	}
	if (announce_thread(address_of(task))) {
		bucket->stamp = stamp;
		bucket->cgroups = cgroups;
		bucket->works_for = 0;
	}
}

static __always_inline void introduce_in(struct task_struct *task, u64 cgroups)
{
	u32 tid = LOAD(task, pid);
	const u64 *comm = (const void *)task->comm;

	introduce_as(task, tid, stamp_of(LOAD(task, start_time), tid, comm[0], comm[1]), cgroups);
}

/* Call this before making a record that names the task. */
static __always_inline void introduce(struct task_struct *task)
{
	introduce_in(task, settings.with.cgroups ? (u64)task->cgroups : 0);
}

/* The same with a guarded load, for code that the verifier reaches by many paths; see LOAD_ONCE. */
static __always_inline void introduce_guarded(struct task_struct *task)
{
	introduce_in(task, settings.with.cgroups ? (u64)READ(task, cgroups) : 0);
}

/* The same for a task that is known only by its address. False if it has no id. */
static __always_inline bool introduce_by_address(struct task_struct *task)
{
	u32 tid = FETCH(task, pid);
	u64 comm = (u64)&task->comm;

	if (!tid)
		return false;
	introduce_as(task, tid, stamp_of(FETCH(task, start_time), tid, peek(comm), peek(comm + 8)),
		     settings.with.cgroups ? (u64)FETCH(task, cgroups) : 0);
	return true;
}

/*
 * Reports the context or cgroup that a thread works for, if it has changed. Introduce the thread
 * first.
 */
__noinline int report_works_for(u32 tid, u64 works_for)
{
	struct id_bucket *bucket = bucket_of(tid);
	struct slot slot;

	if (!bucket || bucket->works_for == works_for)
		return 0;
	slot = claim();
	if (!slot.record)
		return 0;
	slot.record->works_for.tid = tid;
	slot.record->works_for.works_for = works_for;
	commit(slot, RECORD_WORKS_FOR);
	bucket->works_for = works_for;
	return 0;
}
