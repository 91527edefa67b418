/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Reads the kernel's fields at the width that the running kernel gives them.
 *
 * LOAD   a number, through a pointer whose type the verifier knows; a pointer needs only `->`
 * READ   a number or a pointer, by address. A bad address gives 0.
 * FETCH  the same through a function, which is slower to run and quicker to load
 *
 * Widths are constants once the object is loaded, so the verifier drops the branch not taken. The
 * time to load still grows with the size of the code, so the rare branch is a function call.
 */
#pragma once

#include "shared.h"

/* This macro reads as many bytes as kernel.h declares, whatever the kernel has, so it is banned. */
#undef BPF_CORE_READ

const volatile struct settings settings;

/* From 6.2. The verifier turns a load from its result into a guarded move, with no call. */
extern void *bpf_rdonly_cast(const void *address, u32 type) __ksym __weak;

static __always_inline u64 fetch_bytes(u64 address, u32 bytes)
{
	u64 number = 0;

	bpf_probe_read_kernel(&number, bytes, (void *)address);
	return number;
}

/* Reads 1, 2, 4 or 8 bytes. The cast could be to any struct that begins with 8 bytes. */
static __always_inline u64 peek_bytes(u64 address, u32 bytes)
{
	u32 type = settings.casts.__kernel_timespec;
	void *cast;

	if (!type)
		return fetch_bytes(address, bytes);
	cast = bpf_rdonly_cast((void *)address, type);
	switch (bytes) {
	case 1:
		return *(u8 *)cast;
	case 2:
		return *(u16 *)cast;
	case 4:
		return *(u32 *)cast;
	}
	return *(u64 *)cast;
}

static __always_inline u64 peek(u64 address)
{
	return peek_bytes(address, sizeof(u64));
}

static __noinline u64 fetch_by_call(u64 address, u32 bytes)
{
	return fetch_bytes(address, bytes);
}

static __always_inline u64 fetch_word(u64 address)
{
	return fetch_by_call(address, sizeof(u64));
}

/* A field of any width, as CO-RE describes it. */
static __noinline u64 fetch_any_width(const void *address, u32 bytes, u32 left, u32 right,
				      bool is_signed)
{
	u64 number = fetch_bytes((u64)address, bytes) << left;

	return is_signed ? (u64)((s64)number >> right) : number >> right;
}

#define INFO(value, what) __builtin_preserve_field_info(value, BPF_FIELD_##what)
#define FETCH_ANY_WIDTH(base, field)                                                     \
	fetch_any_width((const void *)(base) + INFO((base)->field, BYTE_OFFSET),         \
			INFO((base)->field, BYTE_SIZE), INFO((base)->field, LSHIFT_U64), \
			INFO((base)->field, RSHIFT_U64), INFO((base)->field, SIGNED))

#define IS_POINTER(value) (__builtin_classify_type(value) == __builtin_classify_type((void *)0))

/* Whether the kernel's field has exactly the width that kernel.h declares, and is no bit-field. */
#define IS_AS_DECLARED(value) \
	(__builtin_preserve_field_info(value, BPF_FIELD_RSHIFT_U64) == 64 - 8 * sizeof(value))

#define LOAD(from, field)                                                        \
	({                                                                       \
		__auto_type typed = (from);                                      \
		(typeof(typed->field))(IS_AS_DECLARED(typed->field)              \
					       ? typed->field                    \
					       : FETCH_ANY_WIDTH(typed, field)); \
	})

#define READ_WITH(reader, from, field)                                                      \
	({                                                                                  \
		typeof(from) base = (from);                                                 \
		(typeof(base->field))__builtin_choose_expr(                                 \
			IS_POINTER(base->field), reader((u64)&base->field, sizeof(void *)), \
			IS_AS_DECLARED(base->field)                                         \
				? reader((u64)&base->field, sizeof(base->field))            \
				: FETCH_ANY_WIDTH(base, field));                            \
	})

#define READ(from, field) READ_WITH(peek_bytes, from, field)
/* A bit-field, with no call. */
#define READ_BITS(base, field)                                \
	(peek((u64)(base) + INFO((base)->field, BYTE_OFFSET)) \
		 << INFO((base)->field, LSHIFT_U64) >>        \
	 INFO((base)->field, RSHIFT_U64))
#define FETCH(from, field) READ_WITH(fetch_by_call, from, field)

#define CONTAINER(pointer, type, field) \
	((type *)((u64)(pointer)-bpf_core_field_offset(type, field)))

/*
 * Forces a pointer to be loaded at this point. Each time that the verifier meets a load of a
 * pointer from a tracepoint's argument it searches all of BTF, so a load that it meets on many
 * paths slows the start.
 */
#define LOAD_ONCE(field)                        \
	({                                      \
		typeof(field) loaded = (field); \
		barrier_var(loaded);            \
		loaded;                         \
	})

/*
 * The same pointer, but untrusted, so that the verifier makes none of those searches. Every load
 * through it is guarded instead, which costs too much for the programs that run most often.
 */
#define DISTRUST(type, pointer)                                                            \
	((struct type *)(settings.casts.type                                               \
				 ? bpf_rdonly_cast((void *)(pointer), settings.casts.type) \
				 : (void *)(pointer)))

/* A pointer as a plain number, which the verifier lets us hash or pass to a global function. */
static __always_inline u64 address_of(const void *pointer)
{
	return peek((u64)&pointer);
}

static __always_inline u64 mix(u64 a, u64 b)
{
	u64 product = (a ^ b) * 0x9e3779b97f4a7c15ull;

	return product ^ (product >> 32);
}

static __always_inline u64 least(u64 a, u64 b)
{
	return a < b ? a : b;
}

/* The base-2 logarithm, rounded down; 0 for 0. It has no branch to mispredict, or to verify. */
static __always_inline u32 log2_of(u64 number)
{
#pragma unroll
	for (int shift = 1; shift < 64; shift *= 2)
		number |= number >> shift;
	return __builtin_popcountll(number >> 1);
}

/* The offset of the saved registers in a task's kernel stack, which is the same for all tasks. */
static u64 regs_offset;

/* As bpf_task_pt_regs, but with no call. With return thunks, a call costs as much as 20 loads. */
static __always_inline struct pt_regs *regs_of(struct task_struct *task)
{
	u64 stack;

	if (!settings.casts.pt_regs)
		return (void *)bpf_task_pt_regs(task);
	stack = (u64)READ(task, stack);
	if (!regs_offset)
		regs_offset = address_of((void *)bpf_task_pt_regs(task)) - stack;
	return bpf_rdonly_cast((void *)(stack + regs_offset), settings.casts.pt_regs);
}
