/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * For each context of libaio or io_uring, a clock that runs while it has requests open. A summed
 * sleep on the context is I/O wait for as long as that runs.
 */
#pragma once

#include "ring.h"

#define CONTEXT_BITS 12

/* A cache line for the contexts that agree in a hash. */
struct context_clock {
	u64 open;
	/* The sum of the times at which it stopped, less the sum of those at which it started. */
	u64 edges;
	/* The end of the latest span in which a request of its was pending. */
	u64 summed_until;
	u64 unused[5];
};

MAPPED_ARRAY(context_clocks, struct context_clock, 1 << CONTEXT_BITS);

static __always_inline struct context_clock *clock_of(u64 context)
{
	u32 index = mix(context, 0) >> (64 - CONTEXT_BITS);

	return bpf_map_lookup_elem(&context_clocks, &index);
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

/* `edges` itself says whether the clock runs, so one load gives a consistent reading. */
static __always_inline u64 read_clock(u64 context, u64 now)
{
	struct context_clock *clock = clock_of(context);
	s64 edges = clock ? *(volatile u64 *)&clock->edges : 0;

	return edges < 0 ? edges + now : edges;
}
