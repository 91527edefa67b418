/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Decides which threads have their short requests and waits summed instead of traced. The choice is
 * made for each thread in each span (a period of 100 ms), so a quiet thread beside a flood is
 * traced in full, and each span begins with a traced sample of every thread. A thread that is past
 * its sample is summed for the rest of the span.
 */
#pragma once

#include "threads.h"

/* How many events of a thread are traced on a CPU over its budget; and how many always are. */
#define SAMPLE_EVENTS 64
#define FEWEST_EVENTS 4
#define SUMMED 0xffff

volatile struct schedule schedule;

/* The end of the span around an offset. No span crosses the end of an interval or the run. */
static __always_inline u64 span_end(u64 offset)
{
	u64 interval = schedule.interval, step = schedule.step, until;

	if (offset >= schedule.end)
		return -1;
	until = least(offset - offset % step + step, offset - offset % interval + interval);
	return least(until, schedule.end);
}

__noinline int begin_span(struct cpu_state *state, u64 now)
{
	u64 until;

	if (!state || !schedule.interval || now < schedule.start)
		return 0;
	until = span_end(now - schedule.start);
	state->was_over = state->events > settings.budget && now < state->span_end + schedule.step;
	state->events = state->traced = 0;
	state->span_end = until == -1 ? 0 : schedule.start + until;
	return 0;
}

/* When the span that contains `now` ends; 0 outside the run. */
static __always_inline u64 present_span(struct cpu_state *state, u64 now)
{
	if (now >= state->span_end)
		begin_span(state, now);
	return state->span_end;
}

/*
 * Counts an event of a thread. If the thread is to be summed, returns the end of the span; or else
 * 0.
 */
static __always_inline u64 count_event(struct cpu_state *state, struct id_bucket *bucket, u64 now)
{
	u64 until = present_span(state, now);
	u16 span = until >> 20, events;

	if (!until)
		return 0;
	state->events++;
	events = bucket->span == span ? bucket->events : 0;
	if (events != SUMMED) {
		bool is_over = state->was_over || state->events > settings.budget;

		bucket->span = span;
		bucket->events = ++events;
		if (events <= (state->traced > settings.budget ? FEWEST_EVENTS
			       : is_over		       ? SAMPLE_EVENTS
							       : SUMMED - 1)) {
			state->traced++;
			return 0;
		}
		bucket->events = SUMMED;
	}
	state->summed_until = until;
	return until;
}

/*
 * Sets the bit of each sampled instant within a short period. Sums cannot say what overlapped in
 * time, and these samples can.
 */
static __always_inline void mark_instants(u64 *words, u64 from, u64 length)
{
	u64 offset = from - schedule.start, first = (offset >> INSTANT_BITS) + 1;
	u64 count = ((offset + length) >> INSTANT_BITS) + 1 - first, bits, word;

	if (!count)
		return;
	bits = (1ull << count) - 1;
	word = first / 64;
	barrier_var(word);
	__sync_fetch_and_or(&words[word % INSTANT_WORDS], bits << first % 64);
	bits = bits >> 1 >> (63 - first % 64);
	if (bits)
		__sync_fetch_and_or(&words[(word + 1) % INSTANT_WORDS], bits);
}

/*
 * Reserves room for a record that is sent late. If there is none, this begins a gap, as when a
 * CPU's ring is full.
 */
static __always_inline void *reserve_late(u64 size, enum record_kind kind)
{
	struct shared_header *header = bpf_ringbuf_reserve(&late_ring, size, 0);

	if (!header) {
		drop_record(bpf_ktime_get_ns());
		return NULL;
	}
	*header = (struct shared_header){ .kind = kind };
	return header;
}

/* Sends the reserved record, unless another program or the collector changed the stamp first. */
static __always_inline void submit_late(void *record, u64 *stamp, u64 before, u64 after)
{
	bool is_ours = __sync_val_compare_and_swap(stamp, before, after) == before;

	if (!record)
		return;
	if (is_ours)
		submit_in(&late_ring, record, false);
	else
		bpf_ringbuf_discard(record, BPF_RB_NO_WAKEUP);
}
