/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Takes kernel stacks, and sends each to the collector once. */
#pragma once

#include "function_roles.h"

/* Enough to reach from a wake-up, through the network stack, to the call that sent the packet. */
#define DEEP_FRAMES 48

struct frames {
	u64 addresses[DEEP_FRAMES];
};

/* Each user has its own buffer, and none can interrupt itself. */
enum frames_user {
	FRAMES_OF_SWITCH,
	FRAMES_OF_SURVEY,
	FRAMES_OF_WAKER,
	FRAMES_USERS
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, FRAMES_USERS);
	__type(key, u32);
	__type(value, struct frames);
} frame_buffers SEC(".maps");

/* The keys of the stacks that were announced. */
static u32 known_frames[KNOWN_FRAMES];

static __always_inline struct frames *frames_for(u32 user)
{
	return bpf_map_lookup_elem(&frame_buffers, &user);
}

__noinline int role_in(u64 address)
{
	return address ? role_at(address) : ROLE_NONE;
}

/* Announces a stack's first KERNEL_FRAMES frames if they are new, and returns their key. */
__noinline int introduce_frames(struct frames *frames)
{
	struct frames_record *record;
	u64 hash = 0;
	u32 key;

	if (!frames)
		return 0;
	for (int i = 0; i < KERNEL_FRAMES; i++)
		hash = mix(hash, frames->addresses[i]);
	key = hash | 1u << 31;
	if (known_frames[key % KNOWN_FRAMES] == key)
		return key;
	record = shared_reserve(sizeof(*record), RECORD_FRAMES, 0, LOSS_NAMES);
	if (!record)
		return key;
	record->key = key;
	bpf_probe_read_kernel(record->addresses, sizeof(record->addresses), frames);
	shared_submit(record, false);
	known_frames[key % KNOWN_FRAMES] = key;
	return key;
}
