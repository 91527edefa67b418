/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Announces disks to the collector, and encodes the disk, operation and age fields of records. */
#pragma once

#include "ring.h"

/* Sequence numbers that were announced. A disk that reuses a name or number gets a new one. */
static u32 known_disks[KNOWN_DISKS];

/*
 * Announced disks that were pushed out of known_disks. Without this, two busy disks that collide
 * there would be announced in turn.
 */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, KNOWN_DISKS);
	__type(key, u32);
	__type(value, u32);
} displaced_disks SEC(".maps");

__noinline int announce_disk(u64 address, u32 sequence)
{
	struct gendisk *disk = (void *)address;
	u32 displaced = known_disks[sequence % KNOWN_DISKS];
	struct disk_record *record;

	if (bpf_map_lookup_elem(&displaced_disks, &sequence))
		return 0;
	record = shared_reserve(sizeof(*record), RECORD_DISK, 0, LOSS_NAMES);
	if (!record)
		return 0;
	record->sequence = sequence;
	record->dev = settings.with.stacked_devices ? FETCH(FETCH(disk, part0), bd_dev) : 0;
	bpf_core_read(record->name, sizeof(record->name), &disk->disk_name);
	/*
	 * Urgent, so that the collector reads the disk's stacking from sysfs before the disk can
	 * go.
	 */
	submit_in(&disk_ring, record, true);
	if (displaced)
		bpf_map_update_elem(&displaced_disks, &displaced, &displaced, BPF_ANY);
	known_disks[sequence % KNOWN_DISKS] = sequence;
	return 0;
}

/* The number of a partition, which is 0 for a whole disk. `how` is LOAD or FETCH. */
#define PARTITION_OF(how, part)                                                    \
	(u8)(!settings.with.partitions || !(part) ? 0                              \
	     : bpf_core_field_exists(struct block_device___before_6_10, bd_partno) \
		     ? how((struct block_device___before_6_10 *)(part), bd_partno) \
		     : how(part, __bd_flags.counter))

/* Announces a disk if it is new, and returns the disk key. `part` may be null. */
static __always_inline u32 introduce_disk(struct gendisk *disk, struct block_device *part)
{
	u32 sequence = LOAD(disk, diskseq) & 0xffffff;

	if (known_disks[sequence % KNOWN_DISKS] != sequence)
		announce_disk(address_of(disk), sequence);
	return sequence << 8 | PARTITION_OF(LOAD, part);
}

/* Groups operations as diskstats does. Of the other operations, the odd numbers are writes. */
static __always_inline enum op op_of(u32 flags)
{
	u32 op = flags & REQ_OP_MASK;

	return op <= REQ_OP_DISCARD ? op : op & 1;
}

static __always_inline bool is_passthrough(u32 flags)
{
	return (flags & REQ_OP_MASK) >= REQ_OP_DRV_IN;
}

/* The age field of a record. */
static __always_inline u32 age_since(u64 start, u64 now)
{
	u64 age = now > start ? now - start : 0, top = 1ull << AGE_BITS;

	if (!start || age >> AGE_SHIFT >= top)
		return 0;
	return age + 1 < top ? age + 1 : top | age >> AGE_SHIFT;
}
