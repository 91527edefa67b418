/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Finds what a bio belongs to, from its bi_end_io function and its bi_private data. */
#pragma once

#include "function_roles.h"

/* A bio that was split more often than this is identified by its pages, which is slower. */
#define CHAIN_LEVELS 2

volatile struct module_fields module_fields;

struct end_io {
	/* An enum function_role. */
	u64 role;
	/* The bio that this one was split or cloned from, or else this one. */
	u64 bio;
	/* That bio's bi_private; for ROLE_BTRFS_COMPRESSED, its inode. */
	u64 private;
	/* For ROLE_BTRFS_COMPRESSED, the offset in the file. */
	u64 position;
	/* If this bio has encrypted copies of another's pages, that other bio; or else 0. */
	u64 plaintext;
};

/* btrfs wraps each bio in a struct of its own, which has its own end_io function. */
static __always_inline void unwrap_btrfs(struct end_io *end_io)
{
	u64 own = end_io->bio - module_fields.btrfs_bio, whole = own, data;

	/* A part that was split off has no function, and points to the whole. */
	if (!fetch_word(own + module_fields.btrfs_end))
		whole = fetch_word(own + module_fields.btrfs_private);
	data = fetch_word(whole + module_fields.btrfs_private);
	end_io->role = role_at(fetch_word(whole + module_fields.btrfs_end));
	if (module_fields.btrfs_old_direct_bio)
		own = data;
	if (end_io->role == ROLE_BTRFS_COMPRESSED) {
		end_io->private =
			fetch_word(own + module_fields.btrfs_inode) + module_fields.btrfs_vfs_inode;
		end_io->position = fetch_word(own + module_fields.btrfs_position);
	} else if (end_io->role == ROLE_BTRFS_DIRECT) {
		end_io->role = ROLE_IOMAP_DIRECT;
		if (module_fields.btrfs_old_direct_bio)
			data = (u64)READ((struct bio *)(data + module_fields.btrfs_old_direct_bio),
					 bi_private);
		end_io->private = data;
	}
}

__noinline int find_end_io(u64 address, struct end_io *end_io)
{
	struct bio *bio = (void *)address;
	enum function_role role;
	u64 plaintext = 0;

	if (!settings.with.origins || !end_io)
		return 0;
	role = role_at((u64)READ(bio, bi_end_io));
	for (int i = 0; i < CHAIN_LEVELS && role == ROLE_CHAIN; i++) {
		bio = READ(bio, bi_private);
		role = role_at((u64)READ(bio, bi_end_io));
	}
	if (role == ROLE_ENCRYPTED) {
		bio = READ(bio, bi_private);
		plaintext = (u64)bio;
		role = role_at((u64)READ(bio, bi_end_io));
	}
	*end_io = (struct end_io){ role, (u64)bio, (u64)READ(bio, bi_private),
				   .plaintext = plaintext };
	/* RAID 5 and 6 have one end_io for all reads, so only the stripe's state shows a resync. */
	if (role == ROLE_PARITY_RAID &&
	    fetch_word(end_io->private + module_fields.stripe_state) & module_fields.stripe_syncing)
		end_io->role = ROLE_RESYNC;
	if ((role != ROLE_BTRFS && role != ROLE_BTRFS_MIRROR) || !module_fields.btrfs_bio)
		return 0;
	if (role == ROLE_BTRFS_MIRROR)
		end_io->bio = fetch_word(fetch_word(end_io->private + module_fields.btrfs_context) +
					 module_fields.btrfs_original);
	unwrap_btrfs(end_io);
	return 0;
}

/* The request that iomap serves, for ROLE_IOMAP_DIRECT and ROLE_IOMAP_SIMPLE. */
static __always_inline struct kiocb *iomap_iocb(const struct end_io *end_io)
{
	if (end_io->role == ROLE_IOMAP_DIRECT)
		return READ((struct iomap_dio *)end_io->private, iocb);
	if (bpf_core_type_exists(struct iomap_dio_simple))
		return READ(CONTAINER(end_io->bio, struct iomap_dio_simple, bio), iocb);
	return NULL;
}
