/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * For each context of libaio or io_uring, a clock that runs while the context has requests open. A
 * summed sleep on the context counts as I/O wait for as long as the clock runs.
 */
#pragma once

#include "ring.h"

#define CONTEXT_BITS 12

/* A clock that has been unused for this long is free, since any summed sleep is far shorter. */
#define CLOCK_LEASE 1000000000

/* A cache line for the contexts that have the same hash. One of them owns it at a time. */
struct context_clock {
	u64 open;
	/* The sum of its stop times, minus the sum of its start times. */
	u64 edges;
	/* The end of the latest span in which the context had a pending request. */
	u64 summed_until;
	/*
	 * The context that owns it, when the owner last used it, and the last context that was
	 * refused.
	 */
	u64 owner;
	u64 used;
	u64 refused;
	u64 unused[2];
};

MAPPED_ARRAY(context_clocks, struct context_clock, 1 << CONTEXT_BITS);

static __always_inline struct context_clock *clock_of(u64 context)
{
	u32 index = mix(context, 0) >> (64 - CONTEXT_BITS);

	return bpf_map_lookup_elem(&context_clocks, &index);
}

/* False if another context owns the clock. This one's requests and sleeps must then be traced. */
static __always_inline bool claim_clock(u64 context, u64 now)
{
	struct context_clock *clock = clock_of(context);

	if (!clock)
		return false;
	if (clock->owner != context) {
		if (clock->open || (s64)(now - clock->used) < CLOCK_LEASE) {
			clock->refused = context;
			return false;
		}
		clock->edges = 0;
		clock->owner = context;
	}
	clock->used = now;
	return true;
}

static __always_inline bool lacks_clock(u64 context)
{
	struct context_clock *clock = clock_of(context);

	return clock && context && clock->refused == context && clock->owner != context;
}

static __always_inline void open_in_context(struct context_clock *clock, u64 now)
{
	if (!__sync_fetch_and_add(&clock->open, 1))
		__sync_fetch_and_add(&clock->edges, -now);
}

static __always_inline void close_in_context(u64 context, u64 now)
{
	struct context_clock *clock = context ? clock_of(context) : NULL;

	if (clock && __sync_fetch_and_add(&clock->open, -1) == 1)
		__sync_fetch_and_add(&clock->edges, now);
}

/* The sign of `edges` says whether the clock is running, so one load gives a consistent reading. */
static __always_inline u64 read_clock(u64 context, u64 now)
{
	struct context_clock *clock = clock_of(context);
	s64 edges = clock && clock->owner == context ? *(volatile u64 *)&clock->edges : 0;

	return edges < 0 ? edges + now : edges;
}
