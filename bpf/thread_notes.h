/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Notes that the programs keep about a thread from one event to the next. */
#pragma once

#include "ring.h"

#define THREAD_LINE_BITS 13

/*
 * A cache line for the threads whose ids agree in their low THREAD_LINE_BITS. Each note has the id
 * of the thread that it is about in its upper half.
 */
struct thread_notes {
	/* A hash of the latest RECORD_WAIT of one of these threads. */
	u64 facts_hash;
	/* The thread that is waking it, and the enum wake_kind of the wake-up. */
	u64 waking;
	u64 wake_kind;
	/* For a process: the thread that last sent it a signal to stop. */
	u64 stopper;
	/* The owner of the mutex on which survey_mutexes found it asleep. */
	u64 mutex_owner;
	u64 unused[3];
};

/* An mmapable array, since only that kind begins on a cache line. */
MAPPED_ARRAY(thread_notes, struct thread_notes, 1 << THREAD_LINE_BITS);

static __always_inline struct thread_notes *notes_of(u32 tid)
{
	u32 index = tid % (1 << THREAD_LINE_BITS);

	return bpf_map_lookup_elem(&thread_notes, &index);
}

static __always_inline u64 note_about(u32 tid, u32 other)
{
	return (u64)tid << 32 | other;
}

/* The other thread of a note, or 0 if the note is not about `tid`. */
static __always_inline u32 noted(u64 note, u32 tid)
{
	return note >> 32 == tid ? note : 0;
}
