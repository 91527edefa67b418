/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Traces the life of a request, and of a bio on a bio-based device. Each event has a record, unless
 * the request is pending. The collector joins the records by address.
 */
#pragma once

#include "requesters.h"
#include "origin.h"
#include "pending_requests.h"
#include "extents.h"

/* A request or a bio, and what it points to. */
struct view {
	bool is_request;
	struct request *rq;
	struct gendisk *disk;
	struct block_device *part;
	struct bio *bio;
};

static __always_inline struct view view_of(struct request *rq)
{
	return (struct view){ true, rq, LOAD_ONCE(rq->q->disk), LOAD_ONCE(rq->part),
			      LOAD_ONCE(rq->bio) };
}

static __always_inline struct view view_of_bio(struct bio *bio)
{
	struct block_device *part = LOAD_ONCE(bio->bi_bdev);

	return (struct view){ false, NULL, LOAD_ONCE(part->bd_disk), part, bio };
}

/* Whether another device is stacked on a bio's device, going by its holders folder in sysfs. */
static __always_inline bool has_holders(u64 bio)
{
	struct kobject *folder = READ(READ((struct bio *)bio, bi_bdev), bd_holder_dir);

	return READ(READ(folder, sd), dir.children.rb_node);
}

/* The address in the request's start record. */
static __always_inline u64 start_address(struct view view)
{
	return address_of(settings.starts_by_bio ? (void *)view.bio : view.rq);
}

/* Always runs in the submitter's context. Returns false if the ring is full. */
static __always_inline bool report_start(enum record_kind kind, struct view view, u32 *disk)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct purpose purpose = { .origin = ORIGIN_OTHER };
	u32 task_flags = LOAD(task, flags);
	struct request *rq = view.rq;
	struct bio *bio = view.bio;
	struct start_record start = {};
	bool in_context = false, divisible;
	void *end = NULL;

	if (settings.with.origins)
		end = LOAD_ONCE(bio->bi_end_io);
	if (settings.with.async_waits)
		in_context = may_wait_async(task);
	introduce(task);
	start.disk = *disk = introduce_disk(view.disk, view.part);
	if (settings.with.origins)
		purpose = purpose_of(bio, end);
	if (kind != RECORD_EXTENT)
		start.address = address_of(view.is_request ? (void *)rq : bio);
	start.sector = view.is_request ? LOAD(rq, __sector) : LOAD(bio, bi_iter.bi_sector);
	start.file_region = purpose.file_region;
	start.bytes = view.is_request ? LOAD(rq, __data_len) : LOAD(bio, bi_iter.bi_size);
	start.tid = LOAD(task, pid);
	start.op = op_of(view.is_request ? LOAD(rq, cmd_flags) : LOAD(bio, bi_opf));
	start.flags = purpose.origin;
	if (task_flags & PF_KTHREAD)
		credit_requester(address_of(bio), &start);
	else if ((in_context || task_flags & PF_IO_WORKER) && report_context(task))
		start.flags |= START_FOR_CONTEXT;
	if (settings.with.sums && !(task_flags & PF_KTHREAD) &&
	    (kind == RECORD_START
		     ? hold_back_start(&start, kind, has_holders(address_of(bio)))
		     : hold_back_bio_start(&start, kind, has_holders(address_of(bio)))))
		return true;
	divisible = purpose.by_pages && start.bytes > 1u << settings.page_shift;
	if (kind == RECORD_EXTENT)
		return (divisible && report_extents(&purpose.first_byte, &start)) ||
		       send_extent(&start);
	if (!send_start(&start, kind))
		return false;
	if (divisible)
		report_extents(&purpose.first_byte, &start);
	return true;
}

/* From 6.5. */
SEC("tp_btf/block_io_start")
int request_start(u64 *ctx)
{
	struct request *rq = (void *)ctx[0];
	struct bio *bio = rq->bio;
	struct view view;
	u32 disk;

	if (!bio || is_passthrough(LOAD(rq, cmd_flags)))
		return 0;
	view = view_of_bio(bio);
	view.is_request = true;
	view.rq = rq;
	if (view.disk == rq->q->disk)
		report_start(RECORD_START, view, &disk);
	return 0;
}

/* Before 6.5, the last event in the submitter's context has only the bio. */
SEC("tp_btf/block_getrq")
int request_start_by_bio(u64 *ctx)
{
	struct bio *bio = (void *)ctx[0];
	u32 disk;

	report_start(RECORD_START, view_of_bio(bio), &disk);
	return 0;
}

/*
 * Claims a slot, and fills the fields that issue and completion records share. It sets `disk_field`
 * even if the ring is full.
 */
#define CLAIM_FOR(view, member, disk_field)                                        \
	({                                                                         \
		u64 start = start_of(view), now;                                   \
		struct slot claimed;                                               \
                                                                                   \
		disk_field = introduce_disk((view).disk, (view).part);             \
		now = bpf_ktime_get_ns();                                          \
		claimed = claim_with_priority(now, PRIORITY_NORMAL);               \
		if (claimed.record) {                                              \
			claimed.record->member.address = (u64)(view).rq;           \
			claimed.record->member.sector = LOAD((view).rq, __sector); \
			claimed.record->member.first_bio = (u64)(view).bio;        \
			claimed.record->member.disk = disk_field;                  \
			claimed.record->member.age = age_since(start, now);        \
		}                                                                  \
		claimed;                                                           \
	})

/* Without I/O accounting the kernel's start time is zero or stale. A flush always has one. */
static __always_inline u64 start_of(struct view view)
{
	return view.part || op_of(LOAD(view.rq, cmd_flags)) == OP_FLUSH
		       ? LOAD(view.rq, start_time_ns)
		       : 0;
}

/* Like diskstats, this leaves out commands passed straight to the driver. */
static __always_inline bool is_counted(struct view view)
{
	return !is_passthrough(LOAD(view.rq, cmd_flags)) && view.disk;
}

SEC("tp_btf/block_rq_complete")
int request_complete(u64 *ctx)
{
	struct request *rq = (void *)ctx[0];
	u32 bytes = ctx[2], op = op_of(LOAD(rq, cmd_flags)), flags = op, disk;
	struct view view = view_of(rq);
	/* A write with a pre-flush completes twice; diskstats counts the second time. */
	bool in_sequence = op != OP_FLUSH && LOAD(rq, rq_flags) & settings.flush_seq_flag;
	bool is_whole = bytes >= LOAD(rq, __data_len);
	struct pending *pending;
	struct slot slot = {};
	u8 status = ctx[1];

	if (!is_counted(view))
		return 0;
	if ((pending = find_pending(start_address(view))) &&
	    end_pending(pending, !status && bytes == pending->bytes && !in_sequence,
			is_whole && (!in_sequence || settings.starts_by_bio)))
		return 0;
	/* Before the branches below, or the verifier would walk it once for each path. */
	if (settings.light)
		disk = introduce_disk(view.disk, view.part);
	else
		slot = CLAIM_FOR(view, complete, disk);
	if (is_whole)
		flags |= in_sequence ? COMPLETE_DATA_DONE : COMPLETE_FINAL;
	if (op != OP_FLUSH && !view.bio)
		flags |= COMPLETE_EMPTY;
	/* If unsure, call it issued, so that its time is not counted as queue time. */
	if (!settings.with.missed_events || LOAD(rq, state) != MQ_RQ_IDLE)
		flags |= COMPLETE_ISSUED;
	if (slot.record) {
		slot.record->complete.bytes = bytes;
		slot.record->complete.flags = flags;
		slot.record->complete.status = status;
		commit(slot, RECORD_COMPLETE);
	} else if (!(flags & COMPLETE_EMPTY)) {
		sum_request(address_of(rq), start_of(view), disk, bytes, flags | status << 8);
	}
	return 0;
}

static __always_inline int report_request(enum record_kind kind, struct request *rq)
{
	struct view view = view_of(rq);
	struct pending *pending;
	struct slot slot;
	u32 disk;

	if (!is_counted(view))
		return 0;
	if (settings.with.sums && kind == RECORD_ISSUE &&
	    hold_back_issue(start_address(view), address_of(rq), LOAD(rq, __data_len)))
		return 0;
	if (kind != RECORD_ISSUE && (pending = find_pending(start_address(view))))
		end_pending(pending, false, kind == RECORD_MERGE);
	slot = CLAIM_FOR(view, request, disk);
	if (slot.record) {
		slot.record->request.bytes = LOAD(rq, __data_len);
		slot.record->request.op = op_of(LOAD(rq, cmd_flags));
		commit(slot, kind);
	}
	return 0;
}

SEC("tp_btf/block_rq_issue")
int request_issue(u64 *ctx)
{
	return report_request(RECORD_ISSUE, (void *)ctx[0]);
}

SEC("tp_btf/block_rq_requeue")
int request_requeue(u64 *ctx)
{
	return report_request(RECORD_REQUEUE, DISTRUST(request, ctx[0]));
}

/* The request has become part of another, and will not complete. */
SEC("tp_btf/block_rq_merge")
int request_merge(u64 *ctx)
{
	return report_request(RECORD_MERGE, DISTRUST(request, ctx[0]));
}

/* An NVMe namespace with several paths hands its bios on, and is counted by its paths' requests. */
static __always_inline bool is_bio_based(struct gendisk *disk)
{
	return !disk->queue->mq_ops &&
	       *(const u32 *)disk->disk_name != ('n' | 'v' << 8 | 'm' << 16 | 'e' << 24);
}

/* Holds bio_report. */
struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, u32);
} bio_reporter SEC(".maps");

/*
 * This program is attached to nothing. It is slow to load, so the next three tail-call it. A bio of
 * a request-based disk comes here when it is merged into a request.
 */
SEC("tp_btf/block_bio_queue")
int bio_report(u64 *ctx)
{
	struct bio *bio = DISTRUST(bio, ctx[0]);
	struct view view = view_of_bio(bio);
	bool starts = settings.with.stacked_devices && is_bio_based(view.disk);
	u32 disk;

	if (!report_start(starts ? RECORD_BIO_START : RECORD_EXTENT, view, &disk) && starts)
		sum_bio(disk, op_of(LOAD(bio, bi_opf)), LOAD(bio, bi_iter.bi_size));
	return 0;
}

SEC("tp_btf/block_bio_backmerge")
int merge_behind(u64 *ctx)
{
	bpf_tail_call(ctx, &bio_reporter, 0);
	return 0;
}

SEC("tp_btf/block_bio_frontmerge")
int merge_before(u64 *ctx)
{
	bpf_tail_call(ctx, &bio_reporter, 0);
	return 0;
}

/* These three are attached only while a bio-based device exists. */
SEC("tp_btf/block_bio_queue")
int bio_start(u64 *ctx)
{
	if (is_bio_based(DISTRUST(bio, ctx[0])->bi_bdev->bd_disk))
		bpf_tail_call(ctx, &bio_reporter, 0);
	return 0;
}

SEC("tp_btf/block_bio_complete")
int bio_complete(u64 *ctx)
{
	struct bio *bio = DISTRUST(bio, ctx[1]);
	struct pending *pending = find_pending(address_of(bio));
	struct slot slot;

	if (pending && pending->is_bio && end_pending(pending, !LOAD(bio, bi_status), true))
		return 0;
	/*
	 * The bio's disk cannot be checked, since a driver may have pointed it at the disk below,
	 * as bcache does. Few bios of request-based disks come here, and the collector ignores
	 * them.
	 */
	slot = claim();
	if (slot.record) {
		slot.record->bio_complete.address = (u64)bio;
		slot.record->bio_complete.status = LOAD(bio, bi_status);
		commit(slot, RECORD_BIO_COMPLETE);
	}
	return 0;
}

/*
 * A stacked device passes a bio down. The record lets the collector keep the bio's owner even when
 * a worker thread submits it below.
 */
SEC("tp_btf/block_bio_remap")
int bio_remap(u64 *ctx)
{
	struct bio *bio = DISTRUST(bio, ctx[0]);
	struct block_device *to = bio->bi_bdev;
	struct remap_record remap = { .from_dev = ctx[1], .from_sector = ctx[2] };
	struct pending *itself;
	struct slot slot;

	/* A remap from a partition to its disk needs no record. */
	if (remap.from_dev == LOAD(to, bd_dev))
		return 0;
	remap.address = address_of(bio);
	remap.sector = LOAD(bio, bi_iter.bi_sector) + LOAD(to, bd_start_sect);
	remap.disk = introduce_disk(to->bd_disk, NULL);
	remap.bytes = LOAD(bio, bi_iter.bi_size);
	remap.op = op_of(LOAD(bio, bi_opf));
	if (settings.with.sums && hold_back_remap(&remap))
		return 0;
	/* If the bio itself is passed down, rather than a clone, its end will not be reported. */
	if ((itself = find_pending(remap.address)))
		drop_pending(itself);
	slot = claim();
	if (!slot.record)
		return 0;
	slot.record->remap.address = remap.address;
	slot.record->remap.sector = remap.sector;
	slot.record->remap.from_sector = remap.from_sector;
	slot.record->remap.disk = remap.disk;
	slot.record->remap.bytes = remap.bytes;
	slot.record->remap.from_dev = remap.from_dev;
	slot.record->remap.op = remap.op;
	commit(slot, RECORD_REMAP);
	return 0;
}
