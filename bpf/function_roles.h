/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Recognises kernel functions by name, whether built in or in a module. "%ps" needs neither
 * /proc/kallsyms nor the privilege to see addresses there. Each address is looked up once.
 */
#pragma once

#include "ring.h"

#define ROLE_CACHE 4096

/*
 * Each entry is an address shifted left by a byte, and its enum function_role. The address's top
 * byte is the same for all kernel code.
 */
static u64 role_cache[ROLE_CACHE];

static __always_inline u64 *role_entry(u64 address)
{
	return &role_cache[mix(address, 0) % ROLE_CACHE];
}

__noinline int find_role(u64 address)
{
	char name[40];
	u32 hash = 0x811c9dc5, found = ROLE_NONE;

	if (!settings.with.origins && !settings.with.wait_reasons)
		return ROLE_NONE;
	/*
	 * This read fails, which zeroes the name without the verifier knowing. From 6.14 to early
	 * 6.18 the verifier assumes that bpf_snprintf writes nothing, and would remove the loop
	 * over a name known to be empty.
	 */
	bpf_probe_read_kernel(name, sizeof(name), NULL);
	if (bpf_snprintf(name, sizeof(name), "%ps", &address, sizeof(address)) <= 0)
		return ROLE_NONE;
	/* The name ends before the compiler's ".isra.0" and the kernel's " [module]". */
	for (int i = 0; i < sizeof(name) && name[i] > '.'; i++)
		hash = (hash ^ (u8)name[i]) * 0x01000193;
	for (int i = 0; i < KNOWN_FUNCTIONS; i++) {
		if (settings.function_names[i] == hash) {
			found = settings.function_roles[i];
			break;
		}
	}
	*role_entry(address) = address << 8 | found;
	return found;
}

static __always_inline enum function_role role_at(u64 address)
{
	u64 entry = *role_entry(address);

	return (entry ^ address << 8) >> 8 ? find_role(address) : (u8)entry;
}
