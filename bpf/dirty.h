/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Reports who dirties each region of a file, so that its writeback can be charged to them. */
#pragma once

#include "files.h"

#define DIRTY_CACHE 4096
/* A region is reported again every 1 << this many jiffies, in case the collector forgot it. */
#define DIRTY_EPOCH_BITS 10

/* Who was last reported for a region, so that a run of pages makes one record. */
static u64 dirty_cache[DIRTY_CACHE];

static __always_inline int report_dirty(struct address_space *mapping, u64 page_index)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct inode *inode = mapping ? mapping->host : NULL;
	u64 region, stamp, *cached, key;
	struct slot slot;

	/* A flusher that dirties a page again is not its writer. */
	if (LOAD(task, flags) & PF_KTHREAD || !inode)
		return 0;
	region = mix(mix(LOAD(inode, i_ino),
			 (u64)LOAD(inode->i_sb, s_dev) << 32 | LOAD(inode, i_generation)),
		     file_region_of(0, page_index));
	stamp = mix(region, bpf_jiffies64() >> DIRTY_EPOCH_BITS << 32 | LOAD(task, pid));
	cached = &dirty_cache[region % DIRTY_CACHE];
	if (*cached == stamp)
		return 0;
	introduce(task);
	key = file_key(address_of(inode), LOAD(inode, i_ino), LOAD(inode, i_generation));
	slot = claim();
	if (!slot.record)
		return 0;
	slot.record->dirty.file_region = file_region_of(key, page_index);
	slot.record->dirty.tid = LOAD(task, pid);
	commit(slot, RECORD_DIRTY);
	*cached = stamp;
	return 0;
}

/* From 5.16. */
SEC("tp_btf/writeback_dirty_folio")
int dirty_folio(u64 *ctx)
{
	return report_dirty((void *)ctx[1], LOAD((struct folio *)ctx[0], index));
}

SEC("tp_btf/writeback_dirty_page")
int dirty_page(u64 *ctx)
{
	return report_dirty((void *)ctx[1], LOAD((struct page___before_5_16 *)ctx[0], index));
}
