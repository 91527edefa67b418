/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The entries of the maps that both the programs and the collector read or write. */
#pragma once

#include "constants.h"
#include "records.h"

enum loss {
	LOSS_RECORDS,
	LOSS_TABLE,
	LOSS_NAMES,
	LOSS_CALLS,
	LOSS_STACKS,
	LOSS_MARKERS,
	LOSS_REPLIES,
	LOSS_KINDS
};

/* The state of one CPU's ring. The fields that the collector writes have their own cache line. */
struct cpu_state {
	u64 head;
	u64 gap_tail;
	u64 lost[LOSS_KINDS];
	/*
	 * The end of the current span, or 0 outside the run; and of the last span in which the CPU
	 * summed.
	 */
	u64 span_end;
	u64 summed_until;
	/* The CPU's switches and requests in this span, and how many of them had a record. */
	u64 events;
	u64 traced;
	/* The previous span had more events than the budget. */
	u64 was_over;
	u64 unused_here[2];
	u64 tail;
	/* The collector is in its idle sleep, and wants to be woken when a request begins. */
	u64 alarm;
	/* The index of the ring's first slot. The ring has 1 << bits slots. */
	u64 first;
	u64 bits;
	/* The tail plus one, as it was when the collector was last woken to drain the ring. */
	u64 woken_tail;
	u64 unused[3];
};

/* A cache line for the ids that agree in their low BUCKET_BITS. The id's high bits pick a bit. */
struct id_bucket {
	/* Hashes of the thread and its name, and of its cgroups, as they were last announced. */
	u64 stamp;
	u64 cgroups;
	/* Threads in a wait that was reported. */
	u64 waiting[2];
	/* Processes selected by --pid or COMMAND. */
	u64 watched[2];
	/* The value in the latest RECORD_WORKS_FOR of the thread last announced. */
	u64 works_for;
	/*
	 * Some bits of a span's end, which identify it; and the threads' switches and requests in
	 * it.
	 */
	u16 span;
	u16 events;
	/* The index plus one of the latest pending bio that one of these threads has submitted. */
	u32 upper;
};

/* Which of a request's times a row of totals has. */
enum totals_part {
	PART_LATENCY,
	PART_QUEUE,
	PART_DEVICE
};

/* Requests with the same key are summed in one row of totals. */
struct totals_key {
	/* The offset at which the span ends; -2 for any time within the run, and -1 for after it.
	 */
	u64 until;
	u32 disk;
	/* With `by_thread`, a thread's id; otherwise the serial number of a blkcg, or 0. */
	u32 owner;
	/* The disk key of the bio above, which the requests carry out; or 0. */
	u32 via;
	u16 cpu;
	u8 op;
	u8 by_thread;
	/* These three are set only with `by_thread`. `file` is a few bits of the file's key. */
	u8 origin;
	u8 size;
	u8 file;
	u8 slow;
	u8 part;
	/* The base-2 logarithm of the time; 0 if the time is unknown. */
	u8 exponent;
	u16 unused;
};

struct totals {
	struct totals_key key;
	/* The first request's region and sector, and when the first and the last completed. */
	u64 file_region;
	u64 sector;
	u64 first;
	u64 last;
	u64 bytes;
	/* The sum of the times and, without `by_thread`, the sum of the times on the device. */
	u64 time;
	u64 device_time;
	u64 max;
	u64 errors;
	/* The id that the cgroup was announced with. */
	u64 cgroup;
	u64 unused[2];
	/* With PART_DEVICE, the sampled instants at which a request was on the device. */
	u64 instants[INSTANT_WORDS];
	/* Counts of requests, in equal steps from 1 << exponent to twice that. */
	u32 bins[1 << BIN_BITS];
};

/* A *stamp* is a time with these in its low bits. A table's entry is free if its stamp is 0. */
enum stamp_bits {
	STAMP_BITS = 3,
	/* With no time: the entry is being filled. */
	STAMP_CLAIMED = 1,
	/* In a struct pending: it has been sent to the collector, so it will not be summed. */
	STAMP_SENT = 2,
	/* In a struct summed_thread: what the thread is doing. */
	PHASE_RUNNING = 1,
	PHASE_RUNNABLE = 2,
	PHASE_ASLEEP = 3,
};

/* A request or a bio whose records are held back, since it may turn out to be short. */
struct pending {
	/* When it started, with an enum stamp_bits. */
	u64 stamp;
	/* The end of the span in which it started. */
	u64 until;
	/* The fields from here to `op` are as in its start record. */
	u64 address;
	u64 sector;
	u64 file_region;
	u32 tid;
	u32 disk;
	u32 bytes;
	u8 flags;
	u8 op;
	u16 is_bio;
	/* When it was issued, or 0; and the address of its request. */
	u64 issued;
	u64 request;
	u64 context;
	/* The disk key of the bio that it carries out, or 0; and that bio's index plus one. */
	u32 via;
	u32 upper;
	/* For a bio that has been passed down: as in its remap record. */
	u64 lower_sector;
	u32 lower_disk;
	u32 from_dev;
	u64 unused[3];
};

/* A thread's short waits of one kind. */
struct wait_sum {
	/* The facts of the first of these waits. */
	struct wait_facts facts;
	u32 kind;
	u32 sleep;
	u32 count;
	u32 time;
};

/* A thread whose time is being summed or, with no `tid`, a CPU. An idle CPU counts as asleep. */
struct summed_thread {
	/* When the current phase began, with an enum stamp_bits. The sums end at that time. */
	u64 stamp;
	/* The end of the span. */
	u64 until;
	u32 tid;
	/* Where it runs, or ran last. */
	u16 cpu;
	/* The current sleep's enum sleep_kind, and its index in `waits` or else WAIT_SUMS. */
	u8 sleep;
	u8 wait;
	u32 running;
	u32 runnable;
	u32 idle;
	/* How often it has waited for a CPU. */
	u32 turns;
	/* The low bits of jiffies when it left its CPU. */
	u32 tick;
	u32 next_wait;
	struct wait_facts facts;
	/*
	 * With SLEEP_ASYNC, its context and that context's clock. If it is preempted, its run
	 * queue.
	 */
	u64 context;
	u64 context_clock;
	u64 from;
	struct wait_sum waits[WAIT_SUMS];
	/* The sampled instants at which it was in a wait that has a reason; for a CPU, idle. */
	u64 instants[INSTANT_WORDS];
};

/*
 * A connection that has had a request open lately. An idle one may lose its entry to another at any
 * time.
 */
struct connection {
	/* Its struct sock, and the socket's cookie, since an address is soon reused. */
	u64 sock;
	u64 cookie;
	/* When the oldest unread data arrived. */
	u64 arrived;
	/* When the request that has been read arrived, and when it was read. */
	u64 request_arrived;
	/* On a connection that a server has opened, this is when the server last sent. */
	u64 request_read;
	/* The thread that last read from it. */
	u32 reader;
	/* The messages read since the last reply. */
	u8 arrivals;
	u8 is_watched;
	/* The last read left some data behind. */
	u8 has_more;
	/* The fields from here on are what survey_connections last found. */
	u8 is_open;
	u32 address;
	u32 key;
	/*
	 * The key of the socket whose process must answer: this one or, until accepted, the
	 * listener.
	 */
	u32 owner_key;
	u32 unused;
};

/* The summed replies of one process, on one CPU, within one power of two of latency. */
struct reply_row {
	/* The process above 16 bits of CPU and 8 of the latency's logarithm; 0 if the row is free.
	 */
	u64 key;
	u64 time;
	u64 max;
	u64 bins[1 << REPLY_BIN_BITS];
	u64 unused[5];
};

/* The process that has a socket, or the reading end of a pipe. */
struct owner {
	u32 tgid;
	u32 is_shared;
};
