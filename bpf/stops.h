/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Threads that a signal, a debugger or a cgroup's freezer has stopped, and who did that. */
#pragma once

#include "thread_notes.h"
#include "threads.h"

static __always_inline struct cgroup_subsys_state *version_1_freezer(struct task_struct *task)
{
	return HAS_CONTROLLER(freezer) ? CONTROLLER(READ(task, cgroups), freezer) : NULL;
}

static __always_inline bool is_stopped(struct task_struct *task, u32 state)
{
	if (!settings.with.stops)
		return false;
	if (!(state & TASK_FROZEN))
		return state & (TASK_STOPPED | TASK_TRACED) ||
		       (state & TASK_INTERRUPTIBLE && READ_BITS(task, frozen));
	/* A task that cgroup v1 freezes during a sleep is thawed with no wake-up. */
	if (bpf_core_field_exists(struct task_struct, saved_state) && READ(task, saved_state))
		return false;
	/* Suspending the machine freezes tasks too, including those in the root cgroup. */
	return READ(version_1_freezer(task), parent);
}

/* Of a task's cgroup and those above it, the one that was told to freeze. */
static __always_inline u64 frozen_cgroup(struct task_struct *task)
{
	struct cgroup *cgroup = FETCH(FETCH(task, cgroups), dfl_cgrp);

	for (int i = 0; i < CGROUP_LEVELS && cgroup; i++) {
		if (FETCH(cgroup, freezer.freeze))
			return (u64)cgroup;
		cgroup = FETCH(FETCH(cgroup, self.parent), cgroup);
	}
	return 0;
}

__noinline int examine_stop(u64 address, u32 state, struct wait_facts *facts)
{
	struct task_struct *task = (void *)address;
	struct thread_notes *notes;
	u64 cgroup;

	if (!settings.with.stops || !facts)
		return 0;
	if (state & TASK_TRACED) {
		if (introduce_by_address(FETCH(task, parent)))
			facts->party = FETCH(FETCH(task, parent), pid);
	} else if (state & TASK_STOPPED) {
		facts->subject = FETCH(task, jobctl) & JOBCTL_STOP_SIGMASK;
		if ((notes = notes_of(FETCH(task, tgid))))
			facts->party = noted(notes->stopper, FETCH(task, tgid));
	} else if (settings.with.cgroups) {
		cgroup = state & TASK_FROZEN ? (u64)FETCH(version_1_freezer(task), cgroup)
					     : frozen_cgroup(task);
		facts->device = cgroup ? announce_cgroup(cgroup) : 0;
	}
	return 0;
}

SEC("tp_btf/signal_generate")
int signal_sent(u64 *ctx)
{
	u32 signal = ctx[0], tgid;
	struct task_struct *sender;
	struct thread_notes *notes;

	if (signal < SIGSTOP || signal > SIGTTOU)
		return 0;
	tgid = LOAD((struct task_struct *)ctx[2], tgid);
	sender = bpf_get_current_task_btf();
	introduce(sender);
	if ((notes = notes_of(tgid)))
		notes->stopper = note_about(tgid, LOAD(sender, pid));
	return 0;
}
