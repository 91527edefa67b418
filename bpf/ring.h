/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * How records reach the collector.
 *
 * Most records go into a ring for each CPU, which the collector maps: no lock, no helper call, and
 * no cache line that two CPUs write. Programs can interrupt each other on a CPU, and from 7.0 be
 * preempted, so a slot is claimed atomically and committed last. A record's time is read before its
 * slot is claimed; that keeps causes ahead of their effects when the rings are merged.
 *
 * Names and stacks are rare and large, and share one BPF ring buffer. They are sent before the
 * record that needs them reads its time. Markers, late records and disks each have another ring
 * buffer, so that a flood of one kind loses no other kind. Without its disk no request can be
 * counted.
 */
#pragma once

#include "field_access.h"

#define MAPPED_ARRAY(name, value_type, entries)    \
	struct {                                   \
		__uint(type, BPF_MAP_TYPE_ARRAY);  \
		__uint(map_flags, BPF_F_MMAPABLE); \
		__uint(max_entries, entries);      \
		__type(key, u32);                  \
		__type(value, value_type);         \
	} name SEC(".maps")

#define RING_BUFFER(name, bytes)                    \
	struct {                                    \
		__uint(type, BPF_MAP_TYPE_RINGBUF); \
		__uint(max_entries, bytes);         \
	} name SEC(".maps")

/* The collector sets the sizes of these four. */
MAPPED_ARRAY(cpus, struct cpu_state, 1);
MAPPED_ARRAY(rings, union record, 1);
RING_BUFFER(shared_ring, 4096);
RING_BUFFER(late_ring, 4096);

RING_BUFFER(marker_ring, 1 << 20);
RING_BUFFER(disk_ring, 1 << 19);

/* The collector is woken once this much of a ring buffer is used. */
#define SHARED_WAKE_BYTES (256 << 10)

static __always_inline struct cpu_state *this_cpu(void)
{
	u32 cpu = bpf_get_smp_processor_id();

	return bpf_map_lookup_elem(&cpus, &cpu);
}

static __always_inline void count_loss(enum loss loss)
{
	struct cpu_state *state = this_cpu();

	if (state)
		__sync_fetch_and_add(&state->lost[loss], 1);
}

static __always_inline void *buffer_for(enum record_kind kind)
{
	if (kind == RECORD_COMPLETION_ONLY)
		return &marker_ring;
	return kind == RECORD_DISK ? (void *)&disk_ring : &shared_ring;
}

/*
 * Files and stacks leave a quarter of the ring buffer for threads' names, without which a wait is
 * lost.
 */
static __always_inline bool may_send(enum record_kind kind)
{
	return (kind != RECORD_FILE && kind != RECORD_STACK) ||
	       bpf_ringbuf_query(&shared_ring, BPF_RB_AVAIL_DATA) <
		       bpf_ringbuf_query(&shared_ring, BPF_RB_RING_SIZE) / 4 * 3;
}

static __always_inline void *shared_reserve(u64 size, enum record_kind kind, u32 tid,
					    enum loss loss)
{
	struct shared_header *header =
		may_send(kind) ? bpf_ringbuf_reserve(buffer_for(kind), size, 0) : NULL;

	if (!header) {
		count_loss(loss);
		return NULL;
	}
	header->time = bpf_ktime_get_ns();
	header->kind = kind;
	header->tid = tid;
	return header;
}

static __always_inline void submit_in(void *buffer, void *record, bool urgent)
{
	bool wake = urgent || bpf_ringbuf_query(buffer, BPF_RB_AVAIL_DATA) > SHARED_WAKE_BYTES;

	bpf_ringbuf_submit(record, wake ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP);
}

static __always_inline void shared_submit(void *record, bool urgent)
{
	submit_in(&shared_ring, record, urgent);
}

/* A claimed slot. It must be committed, or the collector cannot read past it. */
struct slot {
	union record *record;
	struct cpu_state *state;
	u32 lap;
};

static __always_inline void commit(struct slot slot, enum record_kind kind)
{
	u16 kind_and_lap = kind | slot.lap << 8;
	void *field = &slot.record->any.kind;

#if defined(__TARGET_ARCH_x86)
	/* The processor keeps stores in order, so a compiler barrier is enough. */
	barrier();
	*(volatile u16 *)field = kind_and_lap;
#else
	/* BPF has no atomic operation narrower than 32 bits. */
	barrier();
	__sync_lock_test_and_set((u32 *)field, (*(u32 *)field & 0xffff0000) | kind_and_lap);
#endif
}

static __always_inline struct slot take_slot(struct cpu_state *state, u64 now)
{
	u64 position = __sync_fetch_and_add(&state->head, 1);
	u32 index = state->first + (position & ((1ull << state->bits) - 1));
	struct slot slot = { bpf_map_lookup_elem(&rings, &index), state,
			     (position >> state->bits) + 1 };

	if (slot.record)
		slot.record->any.time = now;
	return slot;
}

/* Wakes the collector. It fails if the shared ring is full or its lock is held. */
static __always_inline bool ring_doorbell(void)
{
	struct shared_header header = { .kind = RECORD_DOORBELL };

	return !bpf_ringbuf_output(&shared_ring, &header, sizeof(header), BPF_RB_FORCE_WAKEUP);
}

/*
 * Wakes the collector to drain a ring that is a quarter full: once for each position of the tail.
 * It is a global function, so it is verified once and stays off the fast path.
 */
__noinline int wake_to_drain(void)
{
	struct cpu_state *state = this_cpu();
	u64 tail;

	if (!state)
		return 0;
	tail = state->tail;
	if (ring_doorbell())
		state->woken_tail = tail + 1;
	return 0;
}

/* The alarm is cleared first, or the collector could wake, find it still set, and sleep again. */
__noinline int sound_alarm(void)
{
	struct cpu_state *state = this_cpu();

	if (!state)
		return 0;
	state->alarm = 0;
	if (!ring_doorbell())
		state->alarm = 1;
	return 0;
}

/*
 * Wakes the collector from its idle sleep. The collector sets the alarm and then reads the head,
 * and this reads the alarm after moving the head, so at least one of the two sees the other's
 * write.
 */
static __always_inline void wake_if_idle(struct slot committed)
{
	if (*(volatile u64 *)&committed.state->alarm)
		sound_alarm();
}

__noinline int drop_record(u64 now)
{
	struct cpu_state *state = this_cpu();
	struct slot slot;

	if (!state)
		return 0;
	__sync_fetch_and_add(&state->lost[LOSS_RECORDS], 1);
	/*
	 * One gap record for each position of the tail: the collector ends a gap when it moves the
	 * tail.
	 */
	if (state->gap_tail == state->tail + 1)
		return 0;
	if (state->head - state->tail >= (1ull << state->bits) - RING_MARGIN / 2)
		return 0;
	state->gap_tail = state->tail + 1;
	slot = take_slot(state, now);
	if (slot.record)
		commit(slot, RECORD_GAP);
	return 0;
}

enum priority {
	/* Such records may fill only half of the ring, and the caller must count their loss. */
	PRIORITY_LOW,
	PRIORITY_NORMAL,
};

/* Claims a slot for a record made at `now`. */
static __always_inline struct slot claim_with_priority(u64 now, enum priority priority)
{
	struct cpu_state *state = this_cpu();
	u64 size, used;

	if (!state)
		return (struct slot){};
	size = 1ull << state->bits;
	used = state->head - state->tail;
	if (used >= size / 4) {
		if (state->woken_tail != state->tail + 1)
			wake_to_drain();
		if (priority == PRIORITY_LOW && used >= size / 2)
			return (struct slot){};
		if (used >= size - RING_MARGIN) {
			drop_record(now);
			return (struct slot){};
		}
	}
	return take_slot(state, now);
}

static __always_inline struct slot claim(void)
{
	return claim_with_priority(bpf_ktime_get_ns(), PRIORITY_NORMAL);
}
