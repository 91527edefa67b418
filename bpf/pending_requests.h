/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Holds back the records of a summed thread's request, and sums the request if it turns out short
 * and simple.
 *
 * Any other request is sent late: the collector gets what was held back, puts it in order of time,
 * and follows the request as if it had been traced from its start. So merges, retries, errors and
 * any stacking beyond one bio passed straight down need no second way of finding owners.
 */
#pragma once

#include "summed_threads.h"
#include "request_totals.h"

/* A request that was sent late, and whose end was missed, loses its entry after this many ns. */
#define ABANDONED 1000000000
#define FILE_BITS 4

/* By a hash of their addresses. The collector sets its size. */
MAPPED_ARRAY(pending_requests, struct pending, 1);

static __always_inline u32 index_of_pending(u64 address)
{
	return mix(address, 0) >> 32 & (settings.table_entries - 1);
}

static __always_inline struct pending *pending_at(u32 index)
{
	return bpf_map_lookup_elem(&pending_requests, &index);
}

/* Null unless the request or the bio at this address has an entry. */
static __always_inline struct pending *find_pending(u64 address)
{
	struct pending *pending = settings.with.sums ? pending_at(index_of_pending(address)) : NULL;

	return pending && pending->stamp > STAMP_BITS && pending->address == address ? pending
										     : NULL;
}

static __always_inline bool is_unsent(u64 stamp)
{
	return stamp && !(stamp & STAMP_BITS);
}

/* send_pending sends a request and each bio above it, up to this many in all. */
#define PENDING_LEVELS 4

__noinline int send_pending(struct pending *pending)
{
	for (int i = 0; settings.with.sums && i < PENDING_LEVELS && pending; i++) {
		u64 stamp = *(volatile u64 *)&pending->stamp;
		struct pending_record *record;

		if (!is_unsent(stamp))
			break;
		if ((record = reserve_late(sizeof(*record), RECORD_PENDING))) {
			record->pending = *pending;
			record->pending.stamp = stamp;
		}
		submit_late(record, &pending->stamp, stamp, stamp | STAMP_SENT);
		pending = pending_at(pending->upper - 1);
	}
	return 0;
}

/* Frees the entry of a request that has ended in a way that cannot be summed. */
__noinline int drop_pending(struct pending *pending)
{
	u64 stamp, context;

	if (!settings.with.sums || !pending)
		return 0;
	send_pending(pending);
	stamp = pending->stamp;
	context = pending->context;
	if (stamp & STAMP_SENT && __sync_val_compare_and_swap(&pending->stamp, stamp, 0) == stamp)
		close_in_context(context, bpf_ktime_get_ns());
	return 0;
}

/* The last bio that the current thread submitted to a stacked device, if it is still held back. */
static __always_inline struct pending *upper_of(struct id_bucket *bucket, u32 tid)
{
	struct pending *upper = bucket->upper ? pending_at(bucket->upper - 1) : NULL;

	return upper && is_unsent(upper->stamp) && upper->tid == tid && upper->is_bio ? upper
										      : NULL;
}

/* A write from the page cache is never summed: only the collector knows who dirtied its pages. */
static __always_inline bool may_be_summed(const struct start_record *start)
{
	u32 origin = start->flags & START_ORIGIN_MASK;

	return start->bytes && (origin <= ORIGIN_READAHEAD || origin == ORIGIN_METADATA);
}

/*
 * Holds back a start record if it can, and returns whether it did. A traced request of a context
 * takes an entry too, so that its end stops the context's clock. `is_stacked` says that another
 * device is stacked on the request's device.
 */
static __always_inline bool hold_back_start(struct start_record *start, enum record_kind kind,
					    bool is_stacked)
{
	struct cpu_state *state = this_cpu();
	struct pending *pending, *upper = NULL;
	u64 now, until, context, stamp;
	struct context_clock *clock;
	struct id_bucket *bucket;
	u32 index, above;

	if (!state || !(bucket = bucket_of(start->tid)))
		return false;
	now = bpf_ktime_get_ns();
	until = count_event(state, bucket, now);
	above = bucket->upper;
	if (is_stacked && (upper = upper_of(bucket, start->tid)) && kind != RECORD_EXTENT &&
	    upper->lower_disk >> 8 == start->disk >> 8 && upper->lower_sector == start->sector &&
	    upper->bytes == start->bytes) {
		until = upper->until;
	} else if (is_stacked || kind == RECORD_EXTENT || !may_be_summed(start)) {
		until = 0;
	}
	if ((start->flags & START_ORIGIN_MASK) == ORIGIN_SWAP)
		stop_summing(start->tid);
	context = start->flags & START_FOR_CONTEXT && kind != RECORD_EXTENT ? bucket->works_for : 0;
	if (context && !claim_clock(context, now))
		context = until = 0;
	if (kind == RECORD_BIO_START)
		bucket->upper = 0;
	index = index_of_pending(start->address);
	pending = pending_at(index);
	if (pending && (stamp = pending->stamp) > STAMP_BITS &&
	    (pending->address == start->address || (s64)(now - stamp) > ABANDONED)) {
		drop_pending(pending);
		until = 0;
	}
	if (!pending || !(until || context) ||
	    __sync_val_compare_and_swap(&pending->stamp, 0, STAMP_CLAIMED)) {
		if (upper)
			send_pending(upper);
		return false;
	}
	pending->until = until;
	pending->address = start->address;
	pending->sector = start->sector;
	pending->tid = start->tid;
	pending->disk = start->disk;
	pending->bytes = start->bytes;
	pending->op = start->op;
	pending->is_bio = kind == RECORD_BIO_START;
	pending->issued = 0;
	pending->context = context;
	pending->lower_disk = 0;
	pending->file_region = upper ? upper->file_region : start->file_region;
	pending->flags = upper ? upper->flags : start->flags;
	pending->via = upper ? upper->disk : 0;
	pending->upper = upper ? above : 0;
	if (context && (clock = clock_of(context))) {
		open_in_context(clock, now);
		if (until)
			clock->summed_until = until;
	}
	barrier();
	pending->stamp = (now & ~(u64)STAMP_BITS) | (until ? 0 : STAMP_SENT);
	if (!until) {
		send_pending(upper);
		return false;
	}
	if (kind == RECORD_BIO_START)
		bucket->upper = index + 1;
	return true;
}

/* The same in its own stack frame. Without it, bio_report uses too much stack for Linux 6.1. */
__noinline int hold_back_bio_start(struct start_record *start, enum record_kind kind,
				   bool is_stacked)
{
	return settings.with.sums && start && hold_back_start(start, kind, is_stacked);
}

/* Returns whether the issue of the request that started under `address` is held back. */
static __always_inline bool hold_back_issue(u64 address, u64 request, u32 bytes)
{
	struct pending *pending = find_pending(address);

	if (!pending || !is_unsent(pending->stamp))
		return false;
	if (pending->issued || pending->bytes != bytes)
		return send_pending(pending), false;
	pending->request = request;
	pending->issued = bpf_ktime_get_ns();
	barrier();
	return is_unsent(*(volatile u64 *)&pending->stamp);
}

/* Returns whether the remap of a bio that the current thread passes down is held back. */
__noinline int hold_back_remap(struct remap_record *remap)
{
	u32 tid = bpf_get_current_pid_tgid();
	struct id_bucket *bucket = bucket_of(tid);
	struct pending *upper;

	if (!settings.with.sums || !remap || !bucket || !(upper = upper_of(bucket, tid)))
		return false;
	if (upper->lower_disk || upper->address == remap->address ||
	    upper->sector != remap->from_sector || upper->bytes != remap->bytes ||
	    upper->op != remap->op)
		return send_pending(upper), false;
	upper->lower_sector = remap->sector;
	upper->from_dev = remap->from_dev;
	upper->lower_disk = remap->disk;
	return true;
}

static __always_inline struct totals *row_of_part(struct totals_key *key, enum totals_part part,
						  u64 time, u64 now)
{
	key->part = part;
	key->exponent = log2_of(time);
	return row_for(key, now);
}

/* Sums a request that has completed whole and without error. Returns false if it cannot. */
static __always_inline bool sum_pending(struct pending *pending)
{
	struct totals *whole, *queue, *device;
	u64 stamp, now, issued, context;
	struct totals_key key = {};
	u32 bytes;

	stamp = *(volatile u64 *)&pending->stamp;
	/* A bio that was not passed down here may be carried out by another thread. */
	issued = !pending->is_bio ? pending->issued : pending->lower_disk ? stamp : 0;
	if (!is_unsent(stamp) || !issued)
		return false;
	now = bpf_ktime_get_ns();
	if (now >= pending->until || now - stamp >= settings.summed_below || now - stamp < 2)
		return false;
	bytes = pending->bytes;
	context = pending->context;
	key.until = pending->until - schedule.start;
	key.disk = pending->disk;
	key.owner = pending->tid;
	key.via = pending->via;
	key.op = pending->op;
	key.by_thread = true;
	key.origin = pending->flags & START_ORIGIN_MASK;
	key.size = log2_of((bytes - 1) >> 10) / 2;
	key.file = pending->file_region >> (REGION_BITS + 1) & ((1 << FILE_BITS) - 1);
	whole = row_of_part(&key, PART_LATENCY, now - stamp, now);
	queue = row_of_part(&key, PART_QUEUE, issued - stamp, now);
	device = row_of_part(&key, PART_DEVICE, now - issued, now);
	if (!whole || !queue || !device)
		return false;
	if (!whole->last) {
		whole->file_region = pending->file_region;
		whole->sector = pending->sector;
	}
	if (__sync_val_compare_and_swap(&pending->stamp, stamp, 0) != stamp)
		return false;
	close_in_context(context, now);
	whole->last = now;
	__sync_fetch_and_add(&whole->bytes, bytes);
	add_time(whole, now - stamp, 1);
	add_time(queue, issued - stamp, 1);
	add_time(device, now - issued, 1);
	mark_instants(device->instants, issued, now - issued);
	return true;
}

/* Handles a completion of a pending request. True if it was summed, and so needs no record. */
static __always_inline bool end_pending(struct pending *pending, bool is_plain, bool is_last)
{
	if (is_plain && sum_pending(pending))
		return true;
	if (is_last)
		drop_pending(pending);
	else
		send_pending(pending);
	return false;
}
