/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Finds the file that a page caches. */
#pragma once

#include "files.h"
#include "function_roles.h"

/* How far a bio has come in its current segment. */
static __always_inline u32 offset_in_segment(struct bio *bio)
{
	if (bpf_core_field_exists(struct bvec_iter___before_7_3, bi_bvec_done))
		return READ((struct bvec_iter___before_7_3 *)&bio->bi_iter, bi_bvec_done);
	return READ(bio, bi_iter.bi_offset);
}

static __always_inline struct bio_vec *current_segment(struct bio *bio)
{
	u64 index = READ(bio, bi_iter.bi_idx);

	return (void *)READ(bio, bi_io_vec) + index * bpf_core_type_size(struct bio_vec);
}

/* A byte in a bio's segments. */
struct cursor {
	u64 segment;
	u64 offset;
};

static __always_inline struct cursor cursor_of(struct bio *bio)
{
	return (struct cursor){ (u64)current_segment(bio), offset_in_segment(bio) };
}

/*
 * Finds where an encrypted bio starts in the `plaintext` one. The plaintext bio has advanced past
 * what was encrypted, and its sectors still count from its partition. On kernels where neither is
 * true, the result is its start.
 */
__noinline int find_in_plaintext(u64 encrypted, u64 plaintext, struct cursor *cursor)
{
	struct bio *copy = (void *)encrypted, *bio = (void *)plaintext;
	u64 first, sectors;

	if (!settings.with.page_cache || !cursor)
		return 0;
	first = (u64)FETCH(bio, bi_io_vec);
	sectors = FETCH(bio, bi_iter.bi_sector) + FETCH(FETCH(copy, bi_bdev), bd_start_sect) -
		  FETCH(copy, bi_iter.bi_sector);
	*cursor = cursor_of(bio);
	cursor->offset -= sectors << 9;
	for (int i = 0; i < BIO_MAX_VECS && (s64)cursor->offset < 0 && cursor->segment != first;
	     i++) {
		cursor->segment -= bpf_core_type_size(struct bio_vec);
		cursor->offset += FETCH((struct bio_vec *)cursor->segment, bv_len);
	}
	if ((s64)cursor->offset < 0 || (s64)sectors < 0)
		*cursor = (struct cursor){ first, 0 };
	return 0;
}

/* The page that holds a byte of a segment. */
static __always_inline u64 page_at(struct bio_vec *segment, u64 offset)
{
	return (u64)READ(segment, bv_page) +
	       ((READ(segment, bv_offset) + offset) >> settings.page_shift) *
		       bpf_core_type_size(struct page);
}

/* For a tail page it has bit 0 set, and is the head's address or, from 7.1, may be a mask. */
static __always_inline u64 head_word(u64 page)
{
	if (bpf_core_field_exists(struct page___before_7_1, compound_head))
		return READ((struct page___before_7_1 *)page, compound_head);
	return READ((struct page *)page, compound_info);
}

static __always_inline u64 folio_of(u64 page)
{
	u64 head = head_word(page);

	if (!(head & 1))
		return page;
	return (s32)(head >> 32) == -1 ? page & (head - 1) : head - 1;
}

#define READ_FOLIO(address, field)                                                   \
	(bpf_core_type_exists(struct folio) ? READ((struct folio *)(address), field) \
					    : READ((struct page___before_5_16 *)(address), field))

/* The file that a folio caches. The mapping field can contain other things, so it is checked. */
static __always_inline struct inode *cached_inode(u64 folio)
{
	struct address_space *mapping = READ_FOLIO(folio, mapping);
	struct inode *inode;

	if (!mapping || (u64)mapping & PAGE_MAPPING_FLAGS)
		return NULL;
	inode = READ(mapping, host);
	return READ(inode, i_mapping) == mapping ? inode : NULL;
}

struct page_facts {
	u64 folio;
	/* 0 unless the folio caches a file on a disk. */
	u64 inode;
	/* The folio's index in that file. */
	u64 index;
	u64 swap_backed;
};

__noinline int examine_page(u64 page, struct page_facts *facts)
{
	struct inode *inode;
	u64 folio, cached;

	if (!settings.with.page_cache || !facts)
		return 0;
	facts->folio = cached = folio = folio_of(page);
	facts->swap_backed = peek(folio) >> bpf_core_enum_value(enum pageflags, PG_swapbacked) & 1;
	if (facts->swap_backed) {
		facts->inode = 0;
		return 0;
	}
	/* fscrypt writes a copy, which has no mapping and points to its original. */
	if (!READ_FOLIO(folio, mapping))
		cached = folio_of((u64)READ_FOLIO(folio, private) ?: folio);
	inode = cached_inode(cached);
	facts->inode =
		inode && (cached == folio || READ(inode, i_flags) & S_ENCRYPTED) ? (u64)inode : 0;
	facts->index = READ_FOLIO(cached, index);
	return 0;
}
