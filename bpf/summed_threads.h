/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Sums the time of a hot thread, and of the CPU that idles for it, in place of records.
 *
 * The sums are *told* when a phase has been long or the span is over, together with the phase that
 * has begun since. The collector puts both in their place in time, so to analysis a long wait looks
 * as if it had been traced from its start. Whoever clears the stamp does the telling: the thread's
 * next event or, at the end of the span, the collector.
 */
#pragma once

#include "budget.h"
#include "context_clocks.h"
#include "sleepers.h"

/* In nanoseconds. */
#define LONGEST_TICK 10000000

/* The threads' places, and then one for each CPU. The collector sets its size. */
MAPPED_ARRAY(summed_threads, struct summed_thread, 1);

static __always_inline struct summed_thread *summed_at(u32 index)
{
	return bpf_map_lookup_elem(&summed_threads, &index);
}

static __always_inline struct summed_thread *place_of_thread(u32 tid)
{
	return summed_at(tid & (settings.places - 1));
}

/* 0 unless that thread's time is being summed there. */
static __always_inline u64 stamp_in(struct summed_thread *it, u32 tid)
{
	u64 stamp = *(volatile u64 *)&it->stamp;

	return stamp > STAMP_BITS && it->tid == tid ? stamp : 0;
}

static __always_inline bool is_summed(u32 tid)
{
	struct summed_thread *it = settings.with.sums ? place_of_thread(tid) : NULL;

	return it && stamp_in(it, tid);
}

static __always_inline struct summed_thread *place_of_cpu(void)
{
	return summed_at(settings.places + bpf_get_smp_processor_id());
}

static __always_inline bool is_cpu_summed(void)
{
	struct summed_thread *it = place_of_cpu();

	return it && it->stamp;
}

__noinline int tell_thread(struct summed_thread *it, u64 stamp)
{
	struct summed_thread_record *record;

	if (!settings.with.sums || !it || !stamp)
		return false;
	if ((record = reserve_late(sizeof(*record), RECORD_SUMMED_THREAD))) {
		record->thread = *it;
		record->thread.stamp = stamp;
	}
	submit_late(record, &it->stamp, stamp, 0);
	return false;
}

/* Something holds a thread up that only records can tell, so its next events have them. */
__noinline int trace_again(u32 tid)
{
	struct id_bucket *bucket = bucket_of(tid);
	struct summed_thread *it;

	if (!settings.with.sums || !bucket || !(it = place_of_thread(tid)))
		return 0;
	bucket->events = 0;
	return tell_thread(it, stamp_in(it, tid));
}

/* Ends a phase and begins the next. Returns its length, or -1 if the thread is traced from here. */
static __always_inline s64 turn(struct summed_thread *it, u64 stamp, u64 now, enum stamp_bits phase)
{
	u64 time = now & ~(u64)STAMP_BITS, length = time - (stamp & ~(u64)STAMP_BITS);

	if (now >= it->until || length >= settings.prompt) {
		tell_thread(it, stamp);
		return -1;
	}
	return __sync_val_compare_and_swap(&it->stamp, stamp, time | phase) == stamp ? length : -1;
}

static __always_inline void add_sleep(struct summed_thread *it, u64 length, u64 now)
{
	u64 index = it->wait, waited = length;

	if (index >= WAIT_SUMS) {
		it->idle += length;
		return;
	}
	if (it->sleep == SLEEP_ASYNC) {
		s64 ticked = read_clock(it->context, now) - it->context_clock;

		waited = ticked > 0 ? least(ticked, length) : 0;
		it->idle += length - waited;
	}
	if (it->sleep <= SLEEP_ASYNC)
		mark_instants(it->instants, now - length, waited);
	it->waits[index].count++;
	it->waits[index].time += waited;
}

/* Whether a thread is sure to be in a sleep that will be summed, without reading the clock. */
static __always_inline bool sleeps_briefly(u32 tid)
{
	struct summed_thread *it = place_of_thread(tid);

	return settings.prompt >= LONGEST_TICK && it && it->tick == (u32)bpf_jiffies64() &&
	       (stamp_in(it, tid) & STAMP_BITS) == PHASE_ASLEEP;
}

/* These two return whether the event has been summed. */
static __always_inline bool sum_wake(u32 tid)
{
	struct summed_thread *it = place_of_thread(tid);
	u64 stamp, now;
	s64 length;

	if (!it || !(stamp = stamp_in(it, tid)))
		return false;
	/* A thread can be woken before it has left its CPU. */
	if ((stamp & STAMP_BITS) != PHASE_ASLEEP)
		return true;
	now = bpf_ktime_get_ns();
	if ((length = turn(it, stamp, now, PHASE_RUNNABLE)) < 0)
		return false;
	add_sleep(it, length, now);
	it->context = 0;
	return true;
}

static __always_inline bool sum_arrival(u32 tid, u32 cpu, u64 now)
{
	struct summed_thread *it = place_of_thread(tid);
	u64 stamp;
	s64 length;

	if (!it || !(stamp = stamp_in(it, tid)))
		return false;
	/* Its last departure went unseen. */
	if ((stamp & STAMP_BITS) == PHASE_RUNNING)
		return tell_thread(it, stamp), false;
	if ((length = turn(it, stamp, now, PHASE_RUNNING)) < 0)
		return false;
	if ((stamp & STAMP_BITS) == PHASE_ASLEEP) {
		add_sleep(it, length, now);
	} else {
		it->runnable += length;
		it->turns++;
	}
	it->cpu = cpu;
	return true;
}

/* Takes a free place. Its kinds of wait stay, if it was last this thread's. */
__noinline int begin_sums(struct summed_thread *it, u32 tid, u64 stamp, u64 until)
{
	struct sleeper *sleeper = sleeper_of(tid);

	if (!settings.with.sums || !it || !sleeper ||
	    __sync_val_compare_and_swap(&it->stamp, 0, STAMP_CLAIMED))
		return false;
	for (int i = 0; i < WAIT_SUMS; i++) {
		it->waits[i].count = it->waits[i].time = 0;
		if (it->tid != tid)
			it->waits[i].kind = 0;
	}
	it->running = it->runnable = it->idle = it->turns = 0;
	__builtin_memset(it->instants, 0, sizeof(it->instants));
	it->tid = tid;
	it->cpu = bpf_get_smp_processor_id();
	it->until = until;
	it->from = stamp & ~(u64)STAMP_BITS;
	/* The collector will be told other facts than those last said. */
	sleeper->said = 0;
	barrier();
	it->stamp = stamp;
	return true;
}

/* A thread that leaves its CPU. */
struct departure {
	struct wait_facts facts;
	/* As in a struct summed_thread. */
	u64 context;
	u32 tid;
	/* An enum sleep_kind; SLEEP_NONE if it is preempted. */
	u16 sleep;
	u16 must_be_traced;
};

/*
 * Notes a sleep of a new kind. That one is traced, so that the collector knows its stack and its
 * names before the sums begin.
 */
__noinline int add_wait_sum(struct summed_thread *it, struct departure *left, u32 kind)
{
	u32 index;

	if (!settings.with.sums || !it || !left)
		return -1;
	tell_thread(it, stamp_in(it, left->tid));
	if (__sync_val_compare_and_swap(&it->stamp, 0, STAMP_CLAIMED))
		return -1;
	for (int i = 0; i < WAIT_SUMS && it->tid != left->tid; i++)
		it->waits[i].kind = 0;
	index = it->next_wait++ % WAIT_SUMS;
	it->waits[index] = (struct wait_sum){ left->facts, kind, left->sleep };
	it->tid = left->tid;
	barrier();
	it->stamp = 0;
	return -1;
}

/* The place in `waits` for a sleep, or -1 if it must be traced. */
static __always_inline s32 wait_sum_for(struct summed_thread *it, struct departure *left)
{
	struct wait_facts *facts = &left->facts;
	u32 kind = mix(mix((u64)facts->frames << 32 | facts->party, left->sleep),
		       (u64)facts->device << 32 | (u32)facts->call << 16 | facts->marks) |
		   1;

	for (int i = 0; i < WAIT_SUMS; i++) {
		if (it->waits[i].kind == kind && it->tid == left->tid)
			return i;
	}
	add_wait_sum(it, left, kind);
	return -1;
}

/* The end of the span if a thread that has been traced is to be summed from here; or else 0. */
__noinline u64 may_begin(struct cpu_state *state, struct departure *left, u64 now)
{
	struct context_clock *clock;
	struct id_bucket *bucket;
	u64 until;

	if (!settings.with.sums || !state || !left || !(bucket = bucket_of(left->tid)))
		return 0;
	if ((until = count_event(state, bucket, now)) || left->sleep != SLEEP_ASYNC)
		return until;
	/* No record says when the requests that it sleeps for are open. */
	clock = clock_of(left->context);
	if (!clock || clock->owner != left->context || now >= clock->summed_until ||
	    !state->span_end)
		return 0;
	return state->summed_until = state->span_end;
}

/* Returns whether it has been summed. */
static __always_inline bool sum_departure(struct cpu_state *state, struct departure *left, u64 now)
{
	enum stamp_bits phase = left->sleep == SLEEP_NONE ? PHASE_RUNNABLE : PHASE_ASLEEP;
	struct summed_thread *it = place_of_thread(left->tid);
	s64 length, wait = WAIT_SUMS;
	u64 stamp, until = 0;

	if (!it)
		return false;
	stamp = stamp_in(it, left->tid);
	if (left->must_be_traced || (stamp && (stamp & STAMP_BITS) != PHASE_RUNNING) ||
	    (left->sleep == SLEEP_ASYNC && lacks_clock(left->context)))
		return tell_thread(it, stamp), false;
	if (!stamp && !(until = may_begin(state, left, now)))
		return false;
	if (left->sleep != SLEEP_NONE && left->sleep != SLEEP_PLAIN &&
	    (wait = wait_sum_for(it, left)) < 0)
		return false;
	if (stamp) {
		if ((length = turn(it, stamp, now, phase)) < 0)
			return false;
		it->running += length;
		state->events++;
	} else if (!begin_sums(it, left->tid, (now & ~(u64)STAMP_BITS) | phase, until)) {
		return false;
	}
	it->tick = bpf_jiffies64();
	it->sleep = left->sleep;
	it->wait = wait;
	it->facts = left->facts;
	it->context = left->context;
	if (left->sleep == SLEEP_ASYNC)
		it->context_clock = read_clock(left->context, now);
	return true;
}

/* A CPU goes idle, or ceases to be. It begins to be summed if it does that `for_summed` thread. */
static __always_inline bool sum_idling(struct cpu_state *state, u64 now, bool idles,
				       bool for_summed)
{
	enum stamp_bits phase = idles ? PHASE_ASLEEP : PHASE_RUNNING;
	struct summed_thread *it = place_of_cpu();
	u64 stamp, until;
	s64 length;

	if (!it)
		return false;
	if (!(stamp = stamp_in(it, 0))) {
		if (!for_summed || !(until = present_span(state, now)))
			return false;
		state->summed_until = until;
		return begin_sums(it, 0, (now & ~(u64)STAMP_BITS) | phase, until);
	}
	if ((stamp & STAMP_BITS) == phase)
		return tell_thread(it, stamp), false;
	if ((length = turn(it, stamp, now, phase)) < 0)
		return false;
	if (!idles) {
		it->idle += length;
		mark_instants(it->instants, now - length, length);
	}
	return true;
}
