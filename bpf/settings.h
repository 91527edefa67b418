/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the collector tells the programs: their options, and facts about the running kernel. */
#pragma once

#include "constants.h"
#include "kernel.h"

/* What a kernel function shows about a bio that it completes, or about a stack that it is in. */
enum function_role {
	ROLE_NONE,
	ROLE_CHAIN,
	ROLE_DEVICE_DIRECT,
	ROLE_IOMAP_DIRECT,
	ROLE_IOMAP_SIMPLE,
	ROLE_LEGACY_DIRECT,
	ROLE_SWAP,
	ROLE_LOG_WRITE,
	ROLE_ENCRYPTED,
	ROLE_BIO_WAIT,
	ROLE_RESYNC,
	ROLE_PARITY_RAID,
	ROLE_BTRFS,
	ROLE_BTRFS_MIRROR,
	ROLE_BTRFS_DIRECT,
	ROLE_BTRFS_COMPRESSED,
	/* These two complete a struct kiocb. */
	ROLE_AIO,
	ROLE_URING,
	ROLE_PAGE_WAKE,
	/* A thread sleeps in each of these for one kind of lock. */
	ROLE_RWSEM,
	ROLE_MUTEX,
	ROLE_PERCPU_RWSEM,
	/* A stack with all three is delivering a packet within the system call that sent it. */
	ROLE_SOCKET_WAKE,
	ROLE_BACKLOG,
	ROLE_OWN_SOFTIRQ,
};

/*
 * Offsets of fields in the types of modules. A module can be loaded at any time, and CO-RE
 * relocation against one takes CAP_SYS_ADMIN, so the collector fills these in. Until it has, the
 * first field of each group is 0.
 */
struct module_fields {
	/* In struct btrfs_bio. */
	u32 btrfs_bio;
	u32 btrfs_end;
	u32 btrfs_private;
	/*
	 * Before 6.3, `private` points to a struct that has the next two fields or, for direct I/O,
	 * one that has iomap's bio at this offset.
	 */
	u32 btrfs_old_direct_bio;
	u32 btrfs_inode;
	u32 btrfs_position;
	/* From btrfs's inode to the struct inode within it. */
	u32 btrfs_vfs_inode;
	/* From a mirror's struct btrfs_io_stripe to the bio that it copies, in two steps. */
	u32 btrfs_context;
	u32 btrfs_original;
	/* In struct stripe_head: its state, and the bits for a check, rebuild or reshape. */
	u32 stripe_state;
	u64 stripe_syncing;
	/* In struct mapped_device. */
	u32 mapped_flags;
	u32 unused;
};

/* Which arguments of a system call name its files. */
enum call_args {
	ARGS_NONE,
	/* These have a descriptor as their first argument. */
	ARGS_READ,
	ARGS_READ_AT,
	ARGS_FILE,
	ARGS_WRITE,
	ARGS_SYNC_FILE,
	/* So do these, and it may be a folder's. */
	ARGS_METADATA,
	ARGS_CLOSE,
	/*
	 * The first argument is a path; or the first is a folder's descriptor, and the second a
	 * path.
	 */
	ARGS_PATH,
	ARGS_PATH_AT,
	/* As the previous two, but one argument later. */
	ARGS_SECOND_PATH,
	ARGS_SECOND_PATH_AT,
	ARGS_NO_FILE,
	ARGS_SENDFILE,
	ARGS_COPY,
	ARGS_AIO_SUBMIT,
	ARGS_URING,
	/* --calls does not trace the rest. */
	ARGS_AIO_WAIT,
	ARGS_CONTROL,
	ARGS_FLOCK,
	ARGS_FCNTL,
	/* The call may use files, and its arguments do not say which. */
	ARGS_UNNAMED_FILES,
	ARGS_FUTEX,
	ARGS_SEND,
	ARGS_POLL,
	ARGS_EPOLL,
};

/*
 * The features that a kernel may lack; src/model/features.rs says what each gives. A field that
 * only one feature needs is read only behind that feature's flag, so the verifier skips the read
 * when the flag is clear. A global function tests the flag itself, since before 6.8 it is verified
 * even if nothing calls it.
 */
struct features {
	u8 partitions;
	u8 stacked_devices;
	u8 origins;
	u8 page_cache;
	u8 writeback;
	u8 deferred;
	u8 files;
	u8 direct_files;
	u8 cgroups;
	u8 namespace_ids;
	u8 processes;
	u8 ancestry;
	u8 wait_reasons;
	u8 wait_sites;
	u8 locks;
	u8 io_limits;
	u8 memory;
	u8 async_waits;
	u8 earlier_waits;
	u8 missed_events;
	u8 sched;
	u8 calls;
	u8 stacks;
	u8 why;
	u8 stops;
	u8 mutexes;
	u8 backpressure;
	u8 replies;
	u8 sums;
	u8 unused[3];
};

/* The BTF ids of the structs that addresses are cast to; all 0 if bpf_rdonly_cast is missing. */
struct casts {
	u32 __kernel_timespec;
	u32 request;
	u32 bio;
	u32 task_struct;
	u32 pt_regs;
	u32 unused;
};

struct settings {
	u64 slow;
	/* A request, a wait or a reply that takes less than this may be summed. */
	u64 summed_below;
	struct casts casts;
	u32 page_shift;
	/* The inode of the collector's PID namespace; 0 for the initial one. */
	u32 pid_namespace;
	u32 flush_seq_flag;
	/* How many switches and requests of one CPU in one span are always traced. */
	u32 budget;
	/*
	 * Powers of two: the entries for summed threads, and for pending requests; the rows of
	 * totals.
	 */
	u32 table_entries;
	u32 totals;
	/* The FNV-1a hashes of functions' names, and the enum function_role of each. */
	u32 function_names[KNOWN_FUNCTIONS];
	u8 function_roles[KNOWN_FUNCTIONS];
	/* The enum call_args of each system call. */
	u8 call_args[CALL_NUMBERS];
	u8 switch_has_state;
	u8 watch_all;
	u8 watch_children;
	u8 light;
	u8 starts_by_bio;
	u8 unused[3];
	struct features with;
};

/* The times of the run, on the monotonic clock. The collector sets them after attaching. */
struct schedule {
	u64 start;
	/* These two are offsets from the start, as is a span's end. */
	u64 interval;
	u64 end;
	/* The greatest length of a span. */
	u64 step;
};
