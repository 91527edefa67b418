/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Divides a write from the page cache into extents, one for each file region, since each region may
 * have another dirtier.
 */
#pragma once

#include "pages.h"

/*
 * Several steps for each segment that a bio can have. Bytes that the walk does not reach get no
 * region.
 */
#define WALK_STEPS 1024

struct walk {
	/* The latest file, and its key. */
	u64 inode;
	u64 key;
	u32 left;
	u32 divided;
};

static __always_inline bool send_start(const struct start_record *start, enum record_kind kind)
{
	struct slot slot = claim();

	if (!slot.record)
		return false;
	slot.record->start.op = start->op;
	slot.record->start.flags = start->flags;
	slot.record->start.tid = start->tid;
	slot.record->start.disk = start->disk;
	slot.record->start.bytes = start->bytes;
	slot.record->start.address = start->address;
	slot.record->start.sector = start->sector;
	slot.record->start.file_region = start->file_region;
	commit(slot, kind);
	wake_if_idle(slot);
	return true;
}

__noinline int send_extent(struct start_record *extent)
{
	return extent && send_start(extent, RECORD_EXTENT);
}

/* Adds bytes to the current extent or, if their region differs, sends it and begins the next. */
static __always_inline void add_to_extent(struct walk *walk, struct start_record *extent,
					  u64 file_region, u32 bytes)
{
	if (file_region != extent->file_region && extent->bytes) {
		send_extent(extent);
		extent->sector += extent->bytes >> 9;
		extent->bytes = 0;
		walk->divided = true;
	}
	extent->file_region = file_region;
	extent->bytes += bytes;
	walk->left -= bytes;
}

/*
 * Examines the page at a cursor, and returns how many bytes from there, up to `most`, are in the
 * same file region. That is the rest of the segment or the region if its last page agrees, or else
 * the rest of one page.
 */
__noinline int measure_run(struct cursor *at, u32 most, struct page_facts *first)
{
	u64 page_bytes = 1ull << settings.page_shift, page, in_page, position, bytes;
	struct page_facts last = {};
	struct bio_vec *segment;

	if (!settings.with.writeback || !at || !first)
		return 0;
	segment = (void *)at->segment;
	page = page_at(segment, at->offset);
	examine_page(page, first);
	in_page = (READ(segment, bv_offset) + at->offset) & (page_bytes - 1);
	position = (first->index + (page - first->folio) / bpf_core_type_size(struct page)) *
			   page_bytes +
		   in_page;
	bytes = least(least(READ(segment, bv_len) - at->offset, most),
		      (1 << REGION_SHIFT) - position % (1 << REGION_SHIFT));
	if (bytes <= page_bytes - in_page)
		return bytes;
	examine_page(page_at(segment, at->offset + bytes - 1), &last);
	return last.inode == first->inode &&
			       file_region_of(0, last.index) == file_region_of(0, first->index)
		       ? bytes
		       : page_bytes - in_page;
}

/* False at the end of the bio. */
__noinline int walk_step(struct walk *walk, struct cursor *at, struct start_record *extent)
{
	struct page_facts page = {};
	u32 bytes;

	if (!settings.with.writeback || !walk || !at || !extent)
		return false;
	bytes = measure_run(at, walk->left, &page);
	if (page.inode && page.inode != walk->inode) {
		walk->inode = page.inode;
		walk->key = key_of(page.inode);
	}
	add_to_extent(walk, extent, page.inode ? file_region_of(walk->key, page.index) : 0, bytes);
	at->offset += bytes;
	if (at->offset == READ((struct bio_vec *)at->segment, bv_len))
		*at = (struct cursor){ at->segment + bpf_core_type_size(struct bio_vec) };
	return walk->left > 0;
}

/*
 * Sends the extents of the bio that `start` describes, and overwrites both arguments. If the bio
 * lies in one region, this returns false and `start` is unchanged.
 */
__noinline int report_extents(struct cursor *first, struct start_record *start)
{
	struct walk walk = {};

	if (!settings.with.writeback || !start)
		return false;
	walk.left = start->bytes;
	start->bytes = 0;
	for (int i = 0; i < WALK_STEPS && walk_step(&walk, first, start); i++)
		;
	if (walk.left)
		add_to_extent(&walk, start, 0, walk.left);
	if (walk.divided)
		send_extent(start);
	return walk.divided;
}
