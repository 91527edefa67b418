/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The table in which requests are summed. A summed thread's short requests are keyed by thread. All
 * requests with --light, and any that find their ring full, are keyed by cgroup and timed by the
 * kernel's own timestamps. A row covers one span and one power of two of a time, so only the
 * combinations in use take room.
 */
#pragma once

#include "trace_budget.h"
#include "disks.h"

/* A row may be at any of this many indexes. Two rows with the same key do no harm. */
#define TOTALS_WAYS 8

/*
 * The rows for spans, and then SPARE_TOTALS. Each row's tag is a hash of its key, or 0 while it is
 * free. The collector sets the sizes, reads and zeroes the sums at any time, and frees the rows of
 * past spans.
 */
MAPPED_ARRAY(totals, struct totals, 1);
MAPPED_ARRAY(totals_tags, u64, 1);

static __always_inline u64 hash_of(const struct totals_key *key)
{
	const u64 *words = (const void *)key;

	return mix(mix(mix(mix(words[0], 0), words[1]), words[2]), words[3]) | 1;
}

/* Finds or takes a row among `count`, from `first` on. Returns its index, or -1. */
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
		/*
		 * The collector takes a nonzero `until` to mean that the rest of the key is
		 * written.
		 */
		barrier();
		row->key.until = key->until;
		return index;
	}
	return -1;
}

/* Null if there is no room. A row at its first possible index is found with no function call. */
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
	u64 bin = time << BIN_BITS >> row->key.exponent;

	barrier_var(bin);
	if (time > row->max)
		row->max = time;
	__sync_fetch_and_add(&row->time, time);
	__sync_fetch_and_add(&row->bins[bin & ((1 << BIN_BITS) - 1)], count);
}

/* One request, or with a `count` of 0 a part of one. */
struct increment {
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

__noinline int add_to_totals(struct increment *increment)
{
	struct cpu_state *state = this_cpu();
	struct totals_key key = {};
	struct totals *row = NULL;
	u64 until;
	u32 spare;

	if (!increment || !state || !schedule.interval || increment->now < schedule.start)
		return 0;
	until = present_span(state, increment->now);
	key.disk = increment->disk;
	key.op = increment->op;
	key.exponent = log2_of(increment->latency);
	key.slow = increment->latency >= settings.slow;
	if (until) {
		key.until = until - schedule.start;
		key.cpu = bpf_get_smp_processor_id();
		if (settings.with.cgroups && increment->cgroup)
			key.owner =
				READ((struct cgroup_subsys_state *)increment->cgroup, serial_nr);
		row = row_for(&key, increment->now);
		if (row && increment->cgroup && !row->cgroup)
			row->cgroup = (u32)introduce_cgroup(increment->cgroup);
	}
	if (!row) {
		key.until = until ? -2 : -1;
		key.owner = key.cpu = 0;
		spare = find_row(&key, settings.totals, SPARE_TOTALS, increment->now);
		row = bpf_map_lookup_elem(&totals, &spare);
	}
	if (!row) {
		count_loss(LOSS_TABLE);
		return 0;
	}
	if (increment->errors)
		__sync_fetch_and_add(&row->errors, 1);
	__sync_fetch_and_add(&row->bytes, increment->bytes);
	__sync_fetch_and_add(&row->device_time, increment->device_time);
	add_time(row, increment->latency, increment->count);
	return 0;
}

/* A bio's size is gone by the time it completes, so it is summed at its start, with no latency. */
__noinline int sum_bio(u32 disk, u32 op, u32 bytes)
{
	struct increment bio = {
		bpf_ktime_get_ns(), .disk = disk, .op = op, .count = 1, .bytes = bytes,
	};

	return add_to_totals(&bio);
}

/* The value for the `cgroup` of a struct increment. */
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

/* Sends a completion-only record for a request. */
__noinline int send_completion_only(u64 address, struct increment *increment, u64 issue, u32 flags,
				    u32 status)
{
	struct cpu_state *state = this_cpu();
	struct completion_only_record *record;
	u32 cgroup;

	if (!increment || !state)
		return false;
	cgroup = increment->cgroup ? introduce_cgroup(increment->cgroup) : 0;
	record = shared_reserve(sizeof(*record), RECORD_COMPLETION_ONLY, 0, LOSS_MARKERS);
	if (!record)
		return false;
	record->cgroup = cgroup;
	record->device_age = age_since(issue, increment->now);
	record->end = (struct complete_record){
		.flags = flags,
		.status = status,
		.age = age_since(increment->latency ? increment->now - increment->latency : 0,
				 increment->now),
		.disk = increment->disk,
		.bytes = increment->bytes,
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

/* Sums a completion that has no record in a ring. `flags` has the status above its low 8 bits. */
__noinline int sum_request(u64 address, u64 start, u32 disk, u32 bytes, u32 flags)
{
	struct increment increment = { bpf_ktime_get_ns(), .disk = disk, .bytes = bytes };
	struct request *rq = (void *)address;
	u64 age = 0, issue = 0;

	increment.op = flags & COMPLETE_OP_MASK;
	increment.cgroup = cgroup_of_request(rq);
	if (start) {
		age = increment.now > start + 2 ? increment.now - start : 2;
		/* A write that only asks for a flush, or has been waiting for one, has no bytes. */
		if (bytes || increment.op == OP_FLUSH) {
			issue = issue_of(rq, start);
			increment.device_time = issue ? least(increment.now - issue, age) : age;
		}
	}
	if (!(flags & COMPLETE_FINAL)) {
		/* The collector surveys long requests, and times those itself. */
		if (!(flags & COMPLETE_DATA_DONE) || age >= LONG_REQUEST)
			increment.device_time = 0;
		return add_to_totals(&increment);
	}
	increment.count = 1;
	increment.latency = age;
	increment.errors = is_failure(flags >> 8) ? flags >> 8 : 0;
	if ((increment.errors || (age && age >= least(settings.slow, LONG_REQUEST))) &&
	    send_completion_only(address, &increment, issue, flags, increment.errors))
		return 0;
	return add_to_totals(&increment);
}
