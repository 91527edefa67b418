/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Names the cgroup of a thread, a bio or a limit, and reports when a limit delays a thread. */
#pragma once

#include "ring.h"

/* This many of a task's cgroup and its ancestors are examined for limits. */
#define CGROUP_LEVELS 16

/* The ids of the cgroups that were announced. */
static u32 known_cgroups[KNOWN_CGROUPS];

/* Adds a component to a path of `limit` + NAME_BYTES bytes. False if the path is full. */
static __always_inline bool add_component(u8 *path, volatile u32 *bytes, u32 limit,
					  const void *name)
{
	u32 used = *bytes;
	long added;

	if (used >= limit)
		return false;
	added = bpf_probe_read_kernel_str(path + used, NAME_BYTES, name);
	if (added <= 0)
		return false;
	*bytes = used + added;
	return true;
}

#define HAS_CONTROLLER(name) bpf_core_enum_value_exists(enum cgroup_subsys_id, name##_cgrp_id)

/* A controller's state in a struct css_set. */
#define CONTROLLER(set, name)                                                                \
	((struct cgroup_subsys_state *)peek(                                                 \
		(u64) &                                                                      \
		(set)->subsys + bpf_core_enum_value(enum cgroup_subsys_id, name##_cgrp_id) * \
					sizeof(void *)))

/* The unified hierarchy's cgroup or, for a task at the root of that, the version 1 blkio one. */
static __always_inline struct cgroup *cgroup_of(struct task_struct *task)
{
	struct css_set *set = FETCH(task, cgroups);
	struct cgroup *unified = FETCH(set, dfl_cgrp);

	if (FETCH(unified, level) || !HAS_CONTROLLER(io))
		return unified;
	return FETCH(CONTROLLER(set, io), cgroup);
}

static __always_inline struct kernfs_node *kernfs_parent(struct kernfs_node *node)
{
	if (bpf_core_field_exists(struct kernfs_node___before_6_15, parent))
		return FETCH((struct kernfs_node___before_6_15 *)node, parent);
	return FETCH(node, __parent);
}

/* Adds the name of a struct kernfs_node. Returns its parent, or 0 when there is no more to add. */
__noinline u64 add_cgroup_component(struct cgroup_record *record, u64 address)
{
	struct kernfs_node *node = (void *)address, *parent;

	if (!settings.with.cgroups || !record)
		return 0;
	parent = kernfs_parent(node);
	record->path_whole = !parent;
	if (!parent ||
	    !add_component(record->path, &record->path_bytes, CGROUP_PATH, FETCH(node, name)))
		return 0;
	return (u64)parent;
}

/* Announces a struct cgroup to the collector, if it is new. Returns its id, or 0. */
__noinline int announce_cgroup(u64 address)
{
	struct cgroup *cgroup = (void *)address;
	struct cgroup_record *record;
	u64 node;
	u32 id;

	if (!settings.with.cgroups)
		return 0;
	node = (u64)FETCH(cgroup, kn);
	/* Each hierarchy numbers its cgroups separately. */
	id = FETCH((struct kernfs_node *)node, id) +
	     FETCH(FETCH(cgroup, root), hierarchy_id) * 0x8000101;
	if (known_cgroups[id % KNOWN_CGROUPS] == id)
		return id;
	record = shared_reserve(sizeof(*record), RECORD_CGROUP, 0, LOSS_NAMES);
	if (!record)
		return 0;
	record->id = id;
	record->path_bytes = 0;
	record->path_whole = false;
	for (int i = 0; i <= CGROUP_DEPTH && node; i++)
		node = add_cgroup_component(record, node);
	shared_submit(record, false);
	known_cgroups[id % KNOWN_CGROUPS] = id;
	return id;
}

/* The same for the cgroup of a struct cgroup_subsys_state. */
static __always_inline u32 introduce_cgroup(u64 state)
{
	if (!settings.with.cgroups)
		return 0;
	return announce_cgroup((u64)FETCH((struct cgroup_subsys_state *)state, cgroup));
}

__noinline int report_hold(u32 tid, u32 hold, u32 cgroup)
{
	struct slot slot = claim();

	if (slot.record) {
		slot.record->hold.tid = tid;
		slot.record->hold.hold = hold;
		slot.record->hold.cgroup = cgroup;
		commit(slot, RECORD_HOLD);
	}
	return 0;
}
