/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The rows in which requests are summed: the short ones of hot threads, by their threads; and by
 * their cgroups and the kernel's own timestamps, all with --light and those that find their ring
 * full. A row is for one span and one doubling of a time, so only those in use take room.
 */
#pragma once

#include "budget.h"
#include "disks.h"

/* A row may lie in any of this many places. One that is found twice does no harm. */
#define TOTALS_WAYS 8

/*
 * Those by span, and then SPARE_TOTALS. Each row has a hash of its key, or 0 while it is free. The
 * collector sets their sizes, takes the sums away at any time, and frees the rows of past spans.
 */
MAPPED_ARRAY(totals, struct totals, 1);
MAPPED_ARRAY(totals_tags, u64, 1);

static __always_inline u64 hash_of(const struct totals_key *key)
{
	const u64 *words = (const void *)key;

	return mix(mix(mix(mix(words[0], 0), words[1]), words[2]), words[3]) | 1;
}

/* Finds or takes a row among `count`, from `first` on. Returns its place, or -1. */
__noinline int find_row(struct totals_key *key, u32 first, u32 count, u64 now)
{
	struct totals *row;
	u64 hash, *tag;

	if (!key)
		return -1;
	hash = hash_of(key);
	for (u32 way = 0; way < TOTALS_WAYS; way++) {
		u32 index = first + (((hash >> 32) + way) & (count - 1));

		if (!(tag = bpf_map_lookup_elem(&totals_tags, &index)))
			return -1;
		if (*tag == hash)
			return index;
		if (*tag || __sync_val_compare_and_swap(tag, 0, hash) ||
		    !(row = bpf_map_lookup_elem(&totals, &index)))
			continue;
		__builtin_memcpy(&row->key.disk, &key->disk, sizeof(*key) - sizeof(key->until));
		row->first = now;
		/* The collector takes this to mean that the rest is there. */
		barrier();
		row->key.until = key->until;
		return index;
	}
	return -1;
}

/* Null if there is no room. A row that lies in its first place needs no call. */
static __always_inline struct totals *row_for(struct totals_key *key, u64 now)
{
	u64 hash = hash_of(key), *tag;
	u32 index = hash >> 32 & (settings.totals - 1);

	tag = bpf_map_lookup_elem(&totals_tags, &index);
	if (!tag || *tag != hash)
		index = find_row(key, 0, settings.totals, now);
	return bpf_map_lookup_elem(&totals, &index);
}

static __always_inline void add_time(struct totals *row, u64 time, u32 count)
{
	u64 bin = time << BIN_BITS >> row->key.octave;

	barrier_var(bin);
	if (time > row->max)
		row->max = time;
	__sync_fetch_and_add(&row->time, time);
	__sync_fetch_and_add(&row->bins[bin & ((1 << BIN_BITS) - 1)], count);
}

/* One request, or with a `count` of 0 a part of one. */
struct summand {
	u64 now;
	/* 0 where it is unknown. */
	u64 latency;
	u64 device_time;
	/* The I/O controller's state for its cgroup, or 0. */
	u64 cgroup;
	u32 disk;
	u32 op;
	u32 count;
	u32 bytes;
	u32 errors;
};

__noinline int add_to_totals(struct summand *more)
{
	struct cpu_state *state = this_cpu();
	struct totals_key key = {};
	struct totals *row = NULL;
	u64 until;
	u32 spare;

	if (!more || !state || !schedule.interval || more->now < schedule.start)
		return 0;
	until = present_span(state, more->now);
	key.disk = more->disk;
	key.op = more->op;
	key.octave = octave_of(more->latency);
	key.slow = more->latency >= settings.slow;
	if (until) {
		key.until = until - schedule.start;
		key.cpu = bpf_get_smp_processor_id();
		if (settings.with.cgroups && more->cgroup)
			key.owner = READ((struct cgroup_subsys_state *)more->cgroup, serial_nr);
		row = row_for(&key, more->now);
		if (row && more->cgroup && !row->cgroup)
			row->cgroup = (u32)introduce_cgroup(more->cgroup);
	}
	if (!row) {
		key.until = until ? -2 : -1;
		key.owner = key.cpu = 0;
		spare = find_row(&key, settings.totals, SPARE_TOTALS, more->now);
		row = bpf_map_lookup_elem(&totals, &spare);
	}
	if (!row) {
		count_loss(LOSS_TABLE);
		return 0;
	}
	if (more->errors)
		__sync_fetch_and_add(&row->errors, 1);
	__sync_fetch_and_add(&row->bytes, more->bytes);
	__sync_fetch_and_add(&row->device_time, more->device_time);
	add_time(row, more->latency, more->count);
	return 0;
}

/* Its size is gone by the time it completes, so a bio is summed at its start, with no latency. */
__noinline int sum_bio(u32 disk, u32 op, u32 bytes)
{
	struct summand bio = {
		bpf_ktime_get_ns(), .disk = disk, .op = op, .count = 1, .bytes = bytes,
	};

	return add_to_totals(&bio);
}

/* As a summand's `cgroup`. */
static __always_inline u64 cgroup_of_request(struct request *rq)
{
	struct blkcg *group;

	if (!settings.with.cgroups || !bpf_core_field_exists(struct bio, bi_blkg))
		return 0;
	group = READ(READ(READ(rq, bio), bi_blkg), blkcg);
	return group ? (u64)&group->css : 0;
}

/* When a request was last issued; 0 if its queue keeps no such time, or this one is stale. */
static __always_inline u64 issue_of(struct request *rq, u64 start)
{
	u64 issue = 0;

	if (bpf_core_field_exists(struct request, io_start_time_ns))
		issue = READ(rq, io_start_time_ns);
	return issue >= start ? issue : 0;
}

/* Gives a request a record of its own. */
__noinline int send_lone(u64 address, struct summand *it, u64 issue, u32 flags, u32 status)
{
	struct cpu_state *state = this_cpu();
	struct lone_record *record;
	u32 cgroup;

	if (!it || !state)
		return false;
	cgroup = it->cgroup ? introduce_cgroup(it->cgroup) : 0;
	record = shared_reserve(sizeof(*record), RECORD_LONE, 0, LOSS_MARKERS);
	if (!record)
		return false;
	record->cgroup = cgroup;
	record->device_age = age_since(issue, it->now);
	record->end = (struct complete_record){
		.flags = flags,
		.status = status,
		.age = age_since(it->latency ? it->now - it->latency : 0, it->now),
		.disk = it->disk,
		.bytes = it->bytes,
		.address = address,
		.sector = FETCH((struct request *)address, __sector),
	};
	submit_in(&marker_ring, record, false);
	if (*(volatile u64 *)&state->alarm)
		sound_alarm();
	return true;
}

/* As is_failure in src/model/event.rs. Linux 5.15 passes a negative errno for a status. */
static __always_inline bool is_failure(u8 status)
{
	return status && status != BLK_STS_NOTSUPP && status != BLK_STS_AGAIN &&
	       status != (u8)-EOPNOTSUPP && status != (u8)-EAGAIN;
}

/* A completion that has no place in a ring. Its status is above the 8 bits of its flags. */
__noinline int sum_request(u64 address, u64 start, u32 disk, u32 bytes, u32 flags)
{
	struct summand it = { bpf_ktime_get_ns(), .disk = disk, .bytes = bytes };
	struct request *rq = (void *)address;
	u64 age = 0, issue = 0;

	it.op = flags & COMPLETE_OP_MASK;
	it.cgroup = cgroup_of_request(rq);
	if (start) {
		age = it.now > start + 2 ? it.now - start : 2;
		/* A write that only asks for a flush, or has been waiting for one, has no bytes. */
		if (bytes || it.op == OP_FLUSH) {
			issue = issue_of(rq, start);
			it.device_time = issue ? least(it.now - issue, age) : age;
		}
	}
	if (!(flags & COMPLETE_FINAL)) {
		/* The collector looks for long requests, and times those itself. */
		if (!(flags & COMPLETE_DATA_DONE) || age >= LONG_REQUEST)
			it.device_time = 0;
		return add_to_totals(&it);
	}
	it.count = 1;
	it.latency = age;
	it.errors = is_failure(flags >> 8) ? flags >> 8 : 0;
	if ((it.errors || (age && age >= least(settings.slow, LONG_REQUEST))) &&
	    send_lone(address, &it, issue, flags, it.errors))
		return 0;
	return add_to_totals(&it);
}
