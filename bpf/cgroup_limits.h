/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Finds the limits of a task's cgroups that are delaying it: on I/O, on memory and on CPU time. */
#pragma once

#include "summed_threads.h"

/* At most this many of a cgroup's disks are examined. */
#define THROTTLED_DISKS 32

static __always_inline bool is_empty(struct list_head *list)
{
	return FETCH(list, next) == list;
}

/* Whether the throttle has bios queued in this struct blkcg_gq itself. */
__noinline int holds_bios(u64 address, u64 throttle, u32 only_reads)
{
	struct blkcg_gq *group = (void *)address;

	if (!settings.with.io_limits || !bpf_core_type_exists(struct throtl_grp))
		return false;
	/* The throttle's index among the policies is not fixed. */
	for (int i = 0; i < BLKCG_MAX_POLS; i++) {
		struct throtl_grp *policy =
			(void *)fetch_word((u64)&group->pd + i * sizeof(void *));

		if (policy && (u64)FETCH(policy, td) == throttle)
			return !is_empty(&policy->service_queue.queued[0]) ||
			       (!only_reads && !is_empty(&policy->service_queue.queued[1]));
	}
	return false;
}

/* The nearest struct blkcg_gq with bios queued, among this one and the ancestors that limit it. */
__noinline u64 throttle_above(u64 address, u32 only_reads)
{
	struct blkcg_gq *group = (void *)address;
	struct throtl_data *throttle;

	if (!settings.with.io_limits || !bpf_core_type_exists(struct throtl_grp))
		return 0;
	throttle = READ(READ(group, q), td);
	/* One load reads the counts of both reads and writes. */
	if (!throttle || !peek((u64)&throttle->nr_queued))
		return 0;
	/* In cgroup v1, a throttle applies only to its own cgroup's bios. */
	if (FETCH(FETCH(FETCH(FETCH(group, blkcg), css.cgroup), root), hierarchy_id))
		return holds_bios(address, (u64)throttle, only_reads) ? address : 0;
	for (int i = 0; i < CGROUP_LEVELS && group; i++, group = FETCH(group, parent)) {
		if (holds_bios((u64)group, (u64)throttle, only_reads))
			return (u64)group;
	}
	return 0;
}

/* The same for an I/O cgroup, on one struct request_queue or, if that is 0, on any. */
__noinline u64 throttle_of(u64 state, u32 only_reads, u64 queue)
{
	struct hlist_node *node;
	u64 found;

	if (!settings.with.io_limits || !bpf_core_type_exists(struct throtl_grp))
		return 0;
	node = READ(CONTAINER(state, struct blkcg, css), blkg_list.first);
	for (int i = 0; i < THROTTLED_DISKS && node; i++, node = READ(node, next)) {
		struct blkcg_gq *group = CONTAINER(node, struct blkcg_gq, blkcg_node);

		if (queue && (u64)READ(group, q) != queue)
			continue;
		if ((found = throttle_above((u64)group, only_reads)))
			return found;
	}
	return 0;
}

/*
 * The throttle that has bios of a task's cgroup queued, if there is one. No tracepoint reports
 * those. `device` is the device of the task's file, or null. Only I/O to a stacked device can be
 * throttled on another disk.
 */
static __always_inline struct blkcg_gq *active_throttle(u64 task, bool only_reads,
							struct block_device *device)
{
	struct cgroup_subsys_state *state;
	struct request_queue *queue;
	u64 found;

	if (!settings.with.io_limits || !bpf_core_type_exists(struct throtl_grp))
		return NULL;
	state = CONTROLLER(READ((struct task_struct *)task, cgroups), io);
	/* The root cgroup has a group for every disk and, in cgroup v2, no limit. */
	if (!READ(state, parent))
		return NULL;
	queue = READ(READ(device, bd_disk), queue);
	found = throttle_of((u64)state, only_reads, (u64)queue);
	if (!found && queue && !READ(queue, mq_ops))
		found = throttle_of((u64)state, only_reads, 0);
	return (void *)found;
}

/* The pages that a memory cgroup has left, if it has used seven eighths of its limit; or else -1.
 */
__noinline u64 room_in(u64 state)
{
	struct page_counter *pages;
	u64 limit, usage;

	if (!settings.with.memory || !bpf_core_field_exists(struct mem_cgroup, memory))
		return -1;
	pages = &CONTAINER(state, struct mem_cgroup, css)->memory;
	limit = least(READ(pages, max), READ(pages, high));
	/*
	 * "No limit" is stored as a very large one. Other CPUs write the usage, so it is read last.
	 */
	if (limit >> 40 || (usage = READ(pages, usage.counter)) < limit - limit / 8)
		return -1;
	return limit - least(usage, limit);
}

/* Of the task's memory cgroups that are nearly full, the one with the least room; or 0. */
__noinline u64 full_cgroup(u64 task)
{
	struct cgroup_subsys_state *state, *parent;
	u64 fullest = 0, least_room = -1;

	if (!settings.with.memory || !bpf_core_field_exists(struct mem_cgroup, memory))
		return 0;
	state = CONTROLLER(READ((struct task_struct *)task, cgroups), memory);
	for (int i = 0; i < CGROUP_LEVELS && (parent = READ(state, parent)); i++, state = parent) {
		u64 room = room_in((u64)state);

		if (room < least_room) {
			least_room = room;
			fullest = (u64)state;
		}
	}
	return fullest;
}

__noinline int report_quota(u64 address)
{
	struct task_struct *task = (void *)address;
	struct sched_entity *entity;
	struct cfs_rq *own, *queue;

	if (!settings.with.why || !bpf_core_field_exists(struct cfs_rq, throttle_count))
		return 0;
	entity = &task->se;
	queue = own = FETCH(entity, cfs_rq);
	for (int i = 0; i < CGROUP_LEVELS && !FETCH(queue, throttled); i++) {
		entity = FETCH(entity, parent);
		queue = entity ? FETCH(entity, cfs_rq) : own;
	}
	stop_summing(FETCH(task, pid));
	report_hold(FETCH(task, pid), HOLD_QUOTA, introduce_cgroup((u64)&FETCH(queue, tg)->css));
	return 0;
}

/*
 * Reports a runnable task that a CPU quota has stopped. Returns its run queue on kernels that stop
 * all of a queue's tasks at once, and 0 from 6.18 on, where each task stops itself.
 */
static __always_inline u64 check_quota(u64 address)
{
	struct cfs_rq *own;

	if (!settings.with.why || !bpf_core_field_exists(struct cfs_rq, throttle_count))
		return 0;
	own = READ((struct task_struct *)address, se.cfs_rq);
	if (READ(own, throttle_count))
		report_quota(address);
	return bpf_core_field_exists(struct task_struct, throttled) ? 0 : (u64)own;
}
