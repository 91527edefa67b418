/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Sizes and thresholds that the programs and the collector must agree on. */
#pragma once

enum limit {
	AGE_BITS = 31,
	AGE_SHIFT = 14,
	REGION_BITS = 24,
	/* A region is 256 KiB. */
	REGION_SHIFT = 18,
	/* Slots reserved for the gap record, and for programs interrupted during a claim. */
	RING_MARGIN = 32,
	BUCKET_BITS = 15,
	KNOWN_FILES = 16384,
	KNOWN_DISKS = 4096,
	/* The call numbers of 32-bit programs come after the native ones. */
	NATIVE_CALLS = 512,
	CALL_NUMBERS = 2 * NATIVE_CALLS,
	CALL_BIAS = 2,
	IN_FAULT = 1,
	KNOWN_CGROUPS = 1024,
	KNOWN_FRAMES = 4096,
	KNOWN_FUNCTIONS = 48,
	/* Each power of two of latency has 1 << BIN_BITS bins, so a bin's middle is within 1.6%. */
	BIN_BITS = 5,
	/* A request of this many nanoseconds is not summed, even if it is not slow. */
	LONG_REQUEST = 500000000,
	SURVEYED_TAGS = 64,
	CGROUP_DEPTH = 128,
	CGROUP_PATH = 4096,
	FILE_PATH = 512,
	NAME_BYTES = 256,
	KERNEL_FRAMES = 32,
	STACK_CHUNK = 4096,
	STACK_BYTES = 8 * STACK_CHUNK,
	STACKS_PER_SECOND = 100,
	KNOWN_ADDRESSES = 4096,
	ADDRESS_BYTES = 128,
	/* How many connections can have a request open at once. */
	CONNECTIONS = 16384,
	SURVEYED_CONNECTIONS = 64,
	ONE_WAY_ARRIVALS = 3,
	REPLY_ROWS = 4096,
	/* As BIN_BITS, for replies: a bin's middle is within 3.1%. */
	REPLY_BIN_BITS = 4,
	/* How many keys one search through all open files can look for. */
	WANTED_OWNERS = 256,
	/* How many kinds of wait a thread's sums tell apart. */
	WAIT_SUMS = 4,
	/* As in the model's InstantBitmap. */
	INSTANT_BITS = 18,
	INSTANT_WORDS = 8,
	/* Spare rows of totals, for requests that find no free row for their span. */
	SPARE_TOTALS = 2 * KNOWN_DISKS,
};
