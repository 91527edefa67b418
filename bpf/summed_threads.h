/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Sums a busy thread's time, and the time of the CPU that idles for it, instead of writing records.
 *
 * A *phase* is one period of running, waiting for a CPU or sleeping. The sums are sent when a phase
 * has been long or the span is over, together with the current phase. The collector puts both in
 * order of time, so to analysis a long wait looks as if it had been traced from its start. Whoever
 * clears the stamp sends the sums: the thread's next event or, at the end of the span, the
 * collector.
 */
#pragma once

#include "trace_budget.h"
#include "async_clocks.h"
#include "thread_notes.h"

/* In nanoseconds. */
#define LONGEST_TICK 10000000

/* The threads' entries, and then one for each CPU. The collector sets its size. */
MAPPED_ARRAY(summed_threads, struct summed_thread, 1);

static __always_inline struct summed_thread *summed_at(u32 index)
{
	return bpf_map_lookup_elem(&summed_threads, &index);
}

static __always_inline struct summed_thread *entry_of_thread(u32 tid)
{
	return summed_at(tid & (settings.table_entries - 1));
}

/* The entry's stamp if it is summing this thread, or else 0. */
static __always_inline u64 stamp_in(struct summed_thread *sums, u32 tid)
{
	u64 stamp = *(volatile u64 *)&sums->stamp;

	return stamp > STAMP_BITS && sums->tid == tid ? stamp : 0;
}

static __always_inline bool is_summed(u32 tid)
{
	struct summed_thread *sums = settings.with.sums ? entry_of_thread(tid) : NULL;

	return sums && stamp_in(sums, tid);
}

static __always_inline struct summed_thread *entry_of_cpu(void)
{
	return summed_at(settings.table_entries + bpf_get_smp_processor_id());
}

static __always_inline bool is_cpu_summed(void)
{
	struct summed_thread *sums = entry_of_cpu();

	return sums && sums->stamp;
}

__noinline int send_sums(struct summed_thread *sums, u64 stamp)
{
	struct summed_thread_record *record;

	if (!settings.with.sums || !sums || !stamp)
		return false;
	if ((record = reserve_late(sizeof(*record), RECORD_SUMMED_THREAD))) {
		record->thread = *sums;
		record->thread.stamp = stamp;
	}
	submit_late(record, &sums->stamp, stamp, 0);
	return false;
}

/* Traces a thread's next events, since something is delaying it that sums cannot describe. */
__noinline int stop_summing(u32 tid)
{
	struct id_bucket *bucket = bucket_of(tid);
	struct summed_thread *sums;

	if (!settings.with.sums || !bucket || !(sums = entry_of_thread(tid)))
		return 0;
	bucket->events = 0;
	return send_sums(sums, stamp_in(sums, tid));
}

/* Ends a phase and begins the next. Returns its length, or -1 if the thread is traced from here. */
static __always_inline s64 next_phase(struct summed_thread *sums, u64 stamp, u64 now,
				      enum stamp_bits phase)
{
	u64 time = now & ~(u64)STAMP_BITS, length = time - (stamp & ~(u64)STAMP_BITS);

	if (now >= sums->until || length >= settings.summed_below) {
		send_sums(sums, stamp);
		return -1;
	}
	return __sync_val_compare_and_swap(&sums->stamp, stamp, time | phase) == stamp ? length
										       : -1;
}

static __always_inline void add_sleep(struct summed_thread *sums, u64 length, u64 now)
{
	u64 index = sums->wait, waited = length;

	if (index >= WAIT_SUMS) {
		sums->idle += length;
		return;
	}
	if (sums->sleep == SLEEP_ASYNC) {
		s64 ticked = read_clock(sums->context, now) - sums->context_clock;

		waited = ticked > 0 ? least(ticked, length) : 0;
		sums->idle += length - waited;
	}
	if (sums->sleep <= SLEEP_ASYNC)
		mark_instants(sums->instants, now - length, waited);
	sums->waits[index].count++;
	sums->waits[index].time += waited;
}

/* Whether a thread is sure to be in a sleep that will be summed, without reading the clock. */
static __always_inline bool sleeps_briefly(u32 tid)
{
	struct summed_thread *sums = entry_of_thread(tid);

	return settings.summed_below >= LONGEST_TICK && sums &&
	       sums->tick == (u32)bpf_jiffies64() &&
	       (stamp_in(sums, tid) & STAMP_BITS) == PHASE_ASLEEP;
}

/* These two return whether the event has been summed. */
static __always_inline bool sum_wake(u32 tid)
{
	struct summed_thread *sums = entry_of_thread(tid);
	u64 stamp, now;
	s64 length;

	if (!sums || !(stamp = stamp_in(sums, tid)))
		return false;
	/* A thread can be woken before it has left its CPU. */
	if ((stamp & STAMP_BITS) != PHASE_ASLEEP)
		return true;
	now = bpf_ktime_get_ns();
	if ((length = next_phase(sums, stamp, now, PHASE_RUNNABLE)) < 0)
		return false;
	add_sleep(sums, length, now);
	sums->context = 0;
	return true;
}

static __always_inline bool sum_switch_in(u32 tid, u32 cpu, u64 now)
{
	struct summed_thread *sums = entry_of_thread(tid);
	u64 stamp;
	s64 length;

	if (!sums || !(stamp = stamp_in(sums, tid)))
		return false;
	/* Its last switch out was missed. */
	if ((stamp & STAMP_BITS) == PHASE_RUNNING)
		return send_sums(sums, stamp), false;
	if ((length = next_phase(sums, stamp, now, PHASE_RUNNING)) < 0)
		return false;
	if ((stamp & STAMP_BITS) == PHASE_ASLEEP) {
		add_sleep(sums, length, now);
	} else {
		sums->runnable += length;
		sums->turns++;
	}
	sums->cpu = cpu;
	return true;
}

/* Takes a free entry. The entry keeps its kinds of wait if this thread was its last user. */
__noinline int begin_sums(struct summed_thread *sums, u32 tid, u64 stamp, u64 until)
{
	struct thread_notes *notes = notes_of(tid);

	if (!settings.with.sums || !sums || !notes ||
	    __sync_val_compare_and_swap(&sums->stamp, 0, STAMP_CLAIMED))
		return false;
	for (int i = 0; i < WAIT_SUMS; i++) {
		sums->waits[i].count = sums->waits[i].time = 0;
		if (sums->tid != tid)
			sums->waits[i].kind = 0;
	}
	sums->running = sums->runnable = sums->idle = sums->turns = 0;
	__builtin_memset(sums->instants, 0, sizeof(sums->instants));
	sums->tid = tid;
	sums->cpu = bpf_get_smp_processor_id();
	sums->until = until;
	sums->from = stamp & ~(u64)STAMP_BITS;
	/*
	 * The sums will replace the collector's facts of this thread, so the next ones must be
	 * sent.
	 */
	notes->facts_hash = 0;
	barrier();
	sums->stamp = stamp;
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
 * Adds a new kind of sleep to the entry. The first such sleep is traced, so that the collector
 * knows its stack and its names before any is summed.
 */
__noinline int add_wait_sum(struct summed_thread *sums, struct departure *departure, u32 kind)
{
	u32 index;

	if (!settings.with.sums || !sums || !departure)
		return -1;
	send_sums(sums, stamp_in(sums, departure->tid));
	if (__sync_val_compare_and_swap(&sums->stamp, 0, STAMP_CLAIMED))
		return -1;
	for (int i = 0; i < WAIT_SUMS && sums->tid != departure->tid; i++)
		sums->waits[i].kind = 0;
	index = sums->next_wait++ % WAIT_SUMS;
	sums->waits[index] = (struct wait_sum){ departure->facts, kind, departure->sleep };
	sums->tid = departure->tid;
	barrier();
	sums->stamp = 0;
	return -1;
}

/* The index in `waits` for a sleep, or -1 if it must be traced. */
static __always_inline s32 wait_sum_for(struct summed_thread *sums, struct departure *departure)
{
	struct wait_facts *facts = &departure->facts;
	u32 kind = mix(mix((u64)facts->frames << 32 | facts->party, departure->sleep),
		       (u64)facts->device << 32 | (u32)facts->call << 16 | facts->marks) |
		   1;

	for (int i = 0; i < WAIT_SUMS; i++) {
		if (sums->waits[i].kind == kind && sums->tid == departure->tid)
			return i;
	}
	add_wait_sum(sums, departure, kind);
	return -1;
}

/* If a traced thread is to be summed from here, returns the end of the span; or else 0. */
__noinline u64 may_begin_sums(struct cpu_state *state, struct departure *departure, u64 now)
{
	struct context_clock *clock;
	struct id_bucket *bucket;
	u64 until;

	if (!settings.with.sums || !state || !departure || !(bucket = bucket_of(departure->tid)))
		return 0;
	if ((until = count_event(state, bucket, now)) || departure->sleep != SLEEP_ASYNC)
		return until;
	/* The context's requests have no records, so a traced sleep could not find them. */
	clock = clock_of(departure->context);
	if (!clock || clock->owner != departure->context || now >= clock->summed_until ||
	    !state->span_end)
		return 0;
	return state->summed_until = state->span_end;
}

/* Returns whether the thread's switch out has been summed. */
static __always_inline bool sum_switch_out(struct cpu_state *state, struct departure *departure,
					   u64 now)
{
	enum stamp_bits phase = departure->sleep == SLEEP_NONE ? PHASE_RUNNABLE : PHASE_ASLEEP;
	struct summed_thread *sums = entry_of_thread(departure->tid);
	s64 length, wait = WAIT_SUMS;
	u64 stamp, until = 0;

	if (!sums)
		return false;
	stamp = stamp_in(sums, departure->tid);
	if (departure->must_be_traced || (stamp && (stamp & STAMP_BITS) != PHASE_RUNNING) ||
	    (departure->sleep == SLEEP_ASYNC && lacks_clock(departure->context)))
		return send_sums(sums, stamp), false;
	if (!stamp && !(until = may_begin_sums(state, departure, now)))
		return false;
	if (departure->sleep != SLEEP_NONE && departure->sleep != SLEEP_INTERRUPTIBLE &&
	    (wait = wait_sum_for(sums, departure)) < 0)
		return false;
	if (stamp) {
		if ((length = next_phase(sums, stamp, now, phase)) < 0)
			return false;
		sums->running += length;
		state->events++;
	} else if (!begin_sums(sums, departure->tid, (now & ~(u64)STAMP_BITS) | phase, until)) {
		return false;
	}
	sums->tick = bpf_jiffies64();
	sums->sleep = departure->sleep;
	sums->wait = wait;
	sums->facts = departure->facts;
	sums->context = departure->context;
	if (departure->sleep == SLEEP_ASYNC)
		sums->context_clock = read_clock(departure->context, now);
	return true;
}

/*
 * A CPU enters or leaves idle. Summing of the CPU begins only if `for_summed`: the thread in the
 * switch is summed.
 */
static __always_inline bool sum_idling(struct cpu_state *state, u64 now, bool idles,
				       bool for_summed)
{
	enum stamp_bits phase = idles ? PHASE_ASLEEP : PHASE_RUNNING;
	struct summed_thread *sums = entry_of_cpu();
	u64 stamp, until;
	s64 length;

	if (!sums)
		return false;
	if (!(stamp = stamp_in(sums, 0))) {
		if (!for_summed || !(until = present_span(state, now)))
			return false;
		state->summed_until = until;
		return begin_sums(sums, 0, (now & ~(u64)STAMP_BITS) | phase, until);
	}
	if ((stamp & STAMP_BITS) == phase)
		return send_sums(sums, stamp), false;
	if ((length = next_phase(sums, stamp, now, phase)) < 0)
		return false;
	if (!idles) {
		sums->idle += length;
		mark_instants(sums->instants, now - length, length);
	}
	return true;
}
