/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Works out, in the submitter's context, why a bio exists and which file it is for. */
#pragma once

#include "end_io.h"
#include "pages.h"

/* Why a bio exists, as an enum origin, and the file region that it is for. */
struct purpose {
	u64 file_region;
	u32 origin;
	/* The region is that of the bio's first page, and later pages may be in other regions. */
	u32 by_pages;
	struct cursor first_byte;
};

/* The first ROLE_DEVICE_DIRECT function that was seen. Its bios then need no helper call. */
static volatile u64 device_direct_end = -1;

/*
 * The kernel flags a read that misses the cache as readahead too. It counts as a read if it starts
 * within the range that the system call asked for.
 */
static __always_inline bool was_asked_for(struct pt_regs *regs, struct file *file, u64 page_index)
{
	enum call_args args = args_of(regs);
	u64 position = args == ARGS_READ ? READ(file, f_pos) : REGS_ARG3(regs);

	if (!is_read(args))
		return false;
	return page_index << settings.page_shift < position + REGS_ARG2(regs);
}

/* `page` is the bio's first page, or the cached page of which that is a copy. */
static __always_inline int read_pages(const struct page_facts *page, u32 flags,
				      struct purpose *purpose)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct files_struct *files = LOAD_ONCE(task->files);
	struct pt_regs *regs = (void *)bpf_task_pt_regs(task);
	bool in_kernel = LOAD(task, flags) & PF_KTHREAD, write = flags & 1;
	bool by_jbd2 =
		in_kernel && *(const u32 *)task->comm == ('j' | 'b' << 8 | 'd' << 16 | '2' << 24);
	struct inode *inode = (void *)page->inode;
	struct file *file = NULL;

	if (by_jbd2 && !(inode && is_type(inode, S_IFREG))) {
		purpose->origin = ORIGIN_JOURNAL;
		return 0;
	}
	if (flags & REQ(META)) {
		purpose->origin = ORIGIN_METADATA;
		return 0;
	}
	if (!in_kernel && args_of(regs) >= ARGS_READ && args_of(regs) <= ARGS_WRITE)
		file = file_at(files, REGS_ARG0(regs));
	/* A page being read from swap has no mapping yet; a user's buffer always has one. */
	if (page->swap_backed)
		purpose->origin = READ_FOLIO(page->folio, mapping) ? ORIGIN_DIRECT : ORIGIN_SWAP;
	/* The buffer of a direct write can be anything, even the cached pages of another file. */
	if (file && purpose->origin != ORIGIN_SWAP && READ(file, f_flags) & O_DIRECT &&
	    (!inode || (write && inode != READ(READ(file, f_mapping), host)))) {
		purpose->origin = ORIGIN_DIRECT;
		purpose->file_region = (u64)READ(file, f_inode);
		return 0;
	}
	if (!inode)
		return 0;
	purpose->file_region = file_region_of(key_of(page->inode), page->index);
	purpose->by_pages = write && page->folio;
	if (write)
		purpose->origin = flags & REQ(SYNC) && !by_jbd2 ? ORIGIN_SYNC : ORIGIN_WRITEBACK;
	else if (!(flags & REQ(RAHEAD)) || (file && was_asked_for(regs, file, page->index)))
		purpose->origin = ORIGIN_READ;
	else
		purpose->origin = ORIGIN_READAHEAD;
	return 0;
}

__noinline int purpose_by_pages(struct end_io *end_io, u32 flags, struct purpose *purpose)
{
	struct page_facts page = {};

	if (!settings.with.page_cache || !end_io || !purpose)
		return 0;
	if (end_io->role == ROLE_BTRFS_COMPRESSED)
		page = (struct page_facts){ 0, end_io->private,
					    end_io->position >> settings.page_shift };
	else
		examine_page(
			page_at((void *)purpose->first_byte.segment, purpose->first_byte.offset),
			&page);
	return read_pages(&page, flags, purpose);
}

/* The inode of a direct transfer. */
static __always_inline struct inode *direct_inode(const struct end_io *end_io)
{
	if (end_io->role != ROLE_LEGACY_DIRECT)
		return READ(READ(iomap_iocb(end_io), ki_filp), f_inode);
	return bpf_core_type_exists(struct dio) ? READ((struct dio *)end_io->private, inode) : NULL;
}

__noinline int find_purpose(u64 address, u32 flags, struct purpose *purpose)
{
	struct bio *bio = (void *)address;
	struct end_io end_io = {};
	struct inode *inode;

	if (!settings.with.origins || !purpose)
		return 0;
	find_end_io(address, &end_io);
	/* For direct I/O, `file_region` has the inode's address until the end of this function. */
	if (end_io.role == ROLE_DEVICE_DIRECT) {
		if (device_direct_end == -1)
			device_direct_end = (u64)READ((struct bio *)end_io.bio, bi_end_io);
		purpose->origin = ORIGIN_DIRECT;
	} else if (end_io.role >= ROLE_IOMAP_DIRECT && end_io.role <= ROLE_LEGACY_DIRECT) {
		purpose->origin = ORIGIN_DIRECT;
		if (settings.with.direct_files)
			purpose->file_region = (u64)direct_inode(&end_io);
	} else if (end_io.role == ROLE_SWAP || flags & REQ(SWAP)) {
		purpose->origin = ORIGIN_SWAP;
	} else if (end_io.role == ROLE_LOG_WRITE) {
		purpose->origin = ORIGIN_JOURNAL;
	} else if (end_io.role == ROLE_RESYNC) {
		purpose->origin = ORIGIN_RESYNC;
	} else if (settings.with.page_cache) {
		purpose->first_byte = cursor_of(bio);
		if (end_io.plaintext)
			find_in_plaintext(address, end_io.plaintext, &purpose->first_byte);
		purpose_by_pages(&end_io, flags, purpose);
	}
	if (purpose->origin != ORIGIN_DIRECT || !purpose->file_region)
		return 0;
	inode = (void *)purpose->file_region;
	purpose->file_region = settings.with.direct_files && is_type(inode, S_IFREG)
				       ? file_region_of(introduce_file(inode), 0)
				       : 0;
	return 0;
}

static __always_inline struct purpose purpose_of(struct bio *bio, void *end)
{
	struct purpose purpose = { .origin = ORIGIN_OTHER };
	u32 flags = LOAD(bio, bi_opf);

	if ((flags & REQ_OP_MASK) == REQ_OP_DISCARD)
		purpose.origin = ORIGIN_DISCARD;
	if ((flags & REQ_OP_MASK) > REQ_OP_FLUSH)
		return purpose;
	/* An empty write asks for a cache flush. */
	if (!LOAD(bio, bi_iter.bi_size))
		purpose.origin = ORIGIN_SYNC;
	else if (device_direct_end == (u64)end)
		purpose.origin = ORIGIN_DIRECT;
	else
		find_purpose(address_of(bio), flags, &purpose);
	return purpose;
}
