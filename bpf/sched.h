/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Reports waits, idle CPUs, forks and exits. A context switch has a record unless both threads and
 * the CPU are being summed.
 */
#pragma once

#include "call_stacks.h"
#include "wakers.h"

/* Marks a thread as waiting. False if it was marked already. */
static __always_inline bool open_wait(u32 tid)
{
	struct id_bucket *bucket = bucket_of(tid);

	if (!bucket || bucket->waiting[ID_WORD(tid)] & ID_BIT(tid))
		return false;
	__sync_fetch_and_or(&bucket->waiting[ID_WORD(tid)], ID_BIT(tid));
	return true;
}

/* Clears that mark. True if the thread was in a reported wait. */
static __always_inline bool close_wait(u32 tid)
{
	struct id_bucket *bucket = bucket_of(tid);

	if (!bucket || !(bucket->waiting[ID_WORD(tid)] & ID_BIT(tid)))
		return false;
	__sync_fetch_and_and(&bucket->waiting[ID_WORD(tid)], ~ID_BIT(tid));
	return true;
}

/* Reports what the current task is going to sleep for. Returns the `call` of its switch record. */
static __always_inline u64 begin_sleep(void *ctx, struct task_struct *task, enum sleep_kind sleep,
				       struct wait_facts *facts)
{
	struct pt_regs *regs;
	struct call *call;

	if (settings.with.wait_reasons)
		report_facts(LOAD(task, pid), LOAD(task, start_time), facts);
	if (sleep == SLEEP_INTERRUPTIBLE)
		return 0;
	open_wait(LOAD(task, pid));
	if (!settings.with.calls || sleep == SLEEP_STOPPED || LOAD(task, flags) & PF_KTHREAD ||
	    !READ(task, mm) || !is_watched(LOAD(task, tgid)))
		return 0;
	regs = (void *)bpf_task_pt_regs(task);
	call = bpf_task_storage_get(&calls, task, NULL, 0);
	if (REGS_CALL(regs) == -1) {
		if (settings.with.stacks && sleep != SLEEP_BLOCKED)
			stack_at_sleep(ctx, task, call, true);
		return IN_FAULT;
	}
	if (!call || !call->start)
		return 0;
	if (!call->file && has_path(args_of(regs)))
		call->file = facts->file;
	if (settings.with.stacks)
		stack_at_sleep(ctx, task, call, false);
	return call->start;
}

/* Returns a SWITCH_*_SUMMED flag for each part of a switch that was summed or needs no record. */
static __always_inline u32 sum_switch(struct departure *departure, u32 next_tid)
{
	struct cpu_state *state = this_cpu();
	u64 now = bpf_ktime_get_ns();
	u32 flags = 0;

	if (!state)
		return 0;
	if (!departure->tid || sum_switch_out(state, departure, now))
		flags |= SWITCH_PREV_SUMMED;
	if (!next_tid || sum_switch_in(next_tid, bpf_get_smp_processor_id(), now))
		flags |= SWITCH_NEXT_SUMMED;
	if ((departure->tid && next_tid) ||
	    sum_idling(state, now, !next_tid, flags == (SWITCH_PREV_SUMMED | SWITCH_NEXT_SUMMED)))
		flags |= SWITCH_CPU_SUMMED;
	return flags;
}

SEC("tp_btf/sched_switch")
int task_switch(u64 *ctx)
{
	struct task_struct *prev = (void *)ctx[1], *next = (void *)ctx[2];
	u32 prev_tid = LOAD(prev, pid), next_tid = LOAD(next, pid), flags = 0;
	u32 state = (u8)ctx[0] ? 0 : LOAD(prev, __state);
	enum sleep_kind sleep = SLEEP_NONE;
	struct departure departure = { .tid = prev_tid };
	u64 in_call = 0;
	struct slot slot;

	/*
	 * The field says whether the task sleeps: the argument is stale if a signal cancelled that.
	 * The argument says how: a waker on another CPU may have changed the field already.
	 */
	if (settings.switch_has_state) {
		barrier();
		if (state)
			state = ctx[3];
	}
	if (state & TASK_DEAD) {
		flags |= SWITCH_DEAD;
		if (settings.with.processes && !LOAD(prev->signal, live.counter))
			flags |= SWITCH_PROCESS_DEAD;
	} else if (state) {
		sleep = sleep_of(prev, state);
	}
	if (sleep != SLEEP_NONE || (settings.with.sched && prev_tid && !(state & TASK_DEAD))) {
		if (!is_summed(prev_tid))
			introduce_guarded(prev);
	}
	if (sleep != SLEEP_NONE)
		gather_facts(ctx, prev, sleep, state, &departure.facts);
	if (sleep == SLEEP_ASYNC)
		departure.context = report_context(prev);
	else if (settings.with.why && !state && prev_tid)
		departure.context = check_quota(address_of(prev));
	if (settings.with.sums) {
		departure.sleep = sleep;
		departure.must_be_traced =
			state & TASK_DEAD || sleep == SLEEP_STOPPED ||
			LOAD(prev, flags) & PF_MEMALLOC ||
			(sleep != SLEEP_INTERRUPTIBLE && departure.facts.marks & MARK_THROTTLED);
		flags |= sum_switch(&departure, next_tid);
		if (flags == (SWITCH_PREV_SUMMED | SWITCH_NEXT_SUMMED | SWITCH_CPU_SUMMED))
			return 0;
	}
	if (prev_tid && close_wait(prev_tid))
		flags |= SWITCH_PREV_WOKE;
	if (next_tid && close_wait(next_tid))
		flags |= SWITCH_NEXT_WOKE;
	if (!settings.with.sched && !flags && sleep == SLEEP_NONE && prev_tid && next_tid)
		return 0;
	if (settings.with.sched && next_tid)
		introduce_guarded(next);
	if (sleep != SLEEP_NONE && !(flags & SWITCH_PREV_SUMMED))
		in_call = begin_sleep(ctx, prev, sleep, &departure.facts);
	slot = claim();
	if (!slot.record)
		return 0;
	slot.record->task_switch.prev_born = LOAD(prev, start_time);
	slot.record->task_switch.call = in_call;
	slot.record->task_switch.prev_tgid = LOAD(prev, tgid);
	slot.record->task_switch.next_tid = next_tid;
	slot.record->task_switch.prev_tid = prev_tid;
	slot.record->task_switch.flags = flags | (state ? 0 : SWITCH_RUNNABLE);
	slot.record->task_switch.sleep = sleep;
	slot.record->task_switch.queue = state ? 0 : departure.context;
	commit(slot, RECORD_SWITCH);
	return 0;
}

static __always_inline int report_wake(u32 tid, u32 waker, u32 how)
{
	struct slot slot = claim();

	if (slot.record) {
		slot.record->wake.tid = tid;
		slot.record->wake.waker = waker;
		slot.record->wake.how = how;
		commit(slot, RECORD_WAKE);
	}
	return 0;
}

SEC("tp_btf/sched_wakeup")
int task_wake(u64 *ctx)
{
	struct task_struct *task = (void *)ctx[0];
	u32 tid = LOAD(task, pid), waker, how = WAKE_PLAIN;
	bool waited;

	if (settings.with.sums && sum_wake(tid)) {
		check_quota(address_of(task));
		return 0;
	}
	waited = close_wait(tid);
	if (!waited && !settings.with.sched)
		return 0;
	if (settings.with.sched)
		introduce(task);
	if (settings.with.stacks && waited)
		stack_at_wake(task);
	if (!settings.with.why)
		return report_wake(tid, 0, WAKE_PLAIN);
	waker = take_waker(tid, &how);
	report_wake(tid, waker, how);
	check_quota(address_of(task));
	return 0;
}

SEC("tp_btf/sched_wakeup_new")
int task_first_wake(u64 *ctx)
{
	struct task_struct *task = (void *)ctx[0];

	introduce(task);
	return report_wake(LOAD(task, pid), 0, WAKE_PLAIN);
}

SEC("tp_btf/sched_process_fork")
int process_fork(u64 *ctx)
{
	struct task_struct *parent = DISTRUST(task_struct, ctx[0]), *child = (void *)ctx[1];
	u32 tgid = LOAD(child, tgid), local_pid;
	struct id_bucket *bucket = bucket_of(tgid);
	struct slot slot;

	if (LOAD(child, pid) != tgid || !bucket)
		return 0;
	if (settings.watch_children && is_watched(LOAD(parent, tgid)))
		__sync_fetch_and_or(&bucket->watched[ID_WORD(tgid)], ID_BIT(tgid));
	else
		__sync_fetch_and_and(&bucket->watched[ID_WORD(tgid)], ~ID_BIT(tgid));
	local_pid = local_id(address_of(child));
	slot = claim();
	if (!slot.record)
		return 0;
	slot.record->fork.born = LOAD(child, start_time);
	slot.record->fork.parent_born = LOAD(parent->group_leader, start_time);
	slot.record->fork.local_pid = local_pid;
	slot.record->fork.parent_tgid = LOAD(parent, tgid);
	slot.record->fork.tgid = tgid;
	commit(slot, RECORD_FORK);
	return 0;
}
