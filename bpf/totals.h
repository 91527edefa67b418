/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Sums requests by their own timestamps: all of them with --light, and otherwise those that find
 * their ring full. A sum is for one CPU and one doubling of latency, so only those in use take
 * room.
 */
#pragma once

#include "cgroups.h"
#include "disks.h"

volatile struct schedule schedule;

/* By span. The collector sets its size, and removes the spans that have passed. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1);
	__type(key, struct totals_key);
	__type(value, struct totals);
} timed_totals SEC(".maps");

/* What that has no room for. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 2 * KNOWN_DISKS);
	__type(key, struct totals_key);
	__type(value, struct totals);
} overflow_totals SEC(".maps");

/* It is too large for the stack. */
static struct totals no_totals;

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

static __always_inline struct totals *totals_in(void *map, struct totals_key *key)
{
	struct totals *totals = bpf_map_lookup_elem(map, key);

	if (totals)
		return totals;
	bpf_map_update_elem(map, key, &no_totals, BPF_NOEXIST);
	return bpf_map_lookup_elem(map, key);
}

/* The end of the span of an offset: no span crosses the end of an interval, or of the run. */
static __always_inline u64 span_end(u64 offset)
{
	u64 interval = schedule.interval, step = schedule.step, until;

	if (offset >= schedule.end)
		return -1;
	until = least(offset - offset % step + step, offset - offset % interval + interval);
	return least(until, schedule.end);
}

__noinline int add_to_totals(struct summand *more)
{
	struct totals_key key = {};
	struct totals *totals = NULL;
	u64 latency, offset, bin;

	if (!more || !schedule.interval)
		return 0;
	offset = more->now - schedule.start;
	if ((s64)offset < 0)
		return 0;
	latency = more->latency;
	key.until = span_end(offset);
	key.disk = more->disk;
	key.op = more->op;
	key.octave = octave_of(latency);
	key.slow = latency >= settings.slow;
	if (key.until != -1) {
		key.cpu = bpf_get_smp_processor_id();
		if (settings.with.cgroups && more->cgroup)
			key.cgroup = READ((struct cgroup_subsys_state *)more->cgroup, serial_nr);
		totals = totals_in(&timed_totals, &key);
		if (totals && more->cgroup && !totals->cgroup)
			totals->cgroup = introduce_cgroup(more->cgroup);
		key.until = key.cgroup = key.cpu = 0;
	}
	if (!totals)
		totals = totals_in(&overflow_totals, &key);
	if (!totals) {
		count_loss(LOSS_TABLE);
		return 0;
	}
	bin = latency << BIN_BITS >> key.octave;
	barrier_var(bin);
	if (latency > totals->max)
		totals->max = latency;
	if (more->errors)
		__sync_fetch_and_add(&totals->errors, 1);
	__sync_fetch_and_add(&totals->bytes, more->bytes);
	__sync_fetch_and_add(&totals->time, latency);
	__sync_fetch_and_add(&totals->device_time, more->device_time);
	__sync_fetch_and_add(&totals->bins[bin & ((1 << BIN_BITS) - 1)], more->count);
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
