/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The records that come outside the CPUs' rings: in a BPF ring buffer, or from a survey. */
#pragma once

#include "tables.h"

struct shared_header {
	u64 time;
	u32 kind;
	u32 tid;
};

/*
 * A cgroup is announced again if another with the same id modulo KNOWN_CGROUPS came between. Paths
 * are lists of NUL-terminated components, the last component first.
 */
struct cgroup_record {
	struct shared_header header;
	u32 id;
	u16 path_whole;
	u16 unused;
	u32 path_bytes;
	u32 unused_too;
	u8 path[CGROUP_PATH + NAME_BYTES];
};

struct thread_record {
	struct shared_header header;
	u64 born;
	u64 process_born;
	u32 tgid;
	/* In the collector's PID namespace; 0 where it is not visible. */
	u32 local_tid;
	u32 local_pid;
	u32 kernel;
	u8 comm[16];
	u8 process_comm[16];
	/* The id that its cgroup was announced with, or 0. */
	u32 cgroup;
	u32 unused;
};

struct disk_record {
	struct shared_header header;
	u32 sequence;
	u32 dev;
	u8 name[32];
};

struct file_record {
	struct shared_header header;
	u64 key;
	u64 inode;
	/* The device number of its filesystem; for a block device, the device's own. */
	u32 dev;
	u32 is_device;
	u32 path_bytes;
	u16 path_whole;
	/* `path` is as a program gave it, and starts from the folder whose key is in `inode`. */
	u16 as_given;
	/* The sender's mount namespace: a number that changes with its mounts, and its inode. */
	u64 mounts_version;
	u32 mount_namespace;
	u32 unused;
	u8 path[FILE_PATH + NAME_BYTES];
};

/*
 * The completion of a slow or failed request that has no other record, and would otherwise have
 * been summed.
 */
struct completion_only_record {
	struct shared_header header;
	struct complete_record end;
	u32 device_age;
	u32 cgroup;
};

/* A socket's address. It replaces the one whose key is the same modulo KNOWN_ADDRESSES. */
struct address_record {
	struct shared_header header;
	u32 key;
	u16 family;
	/* The port; for a Unix socket, the length of its name. */
	u16 number;
	u8 bytes[ADDRESS_BYTES];
};

struct summed_thread_record {
	struct shared_header header;
	struct summed_thread thread;
};

struct pending_record {
	struct shared_header header;
	struct pending pending;
};

struct maps_record {
	struct shared_header header;
	u64 generation;
};

struct stack_record {
	struct shared_header header;
	u64 generation;
	u64 ip, sp, fp, lr;
	u64 kernel[KERNEL_FRAMES];
	u64 user_bytes;
	u8 user[STACK_BYTES];
};

/* The kernel stack of a sleep. It replaces the one whose key is the same modulo KNOWN_FRAMES. */
struct frames_record {
	struct shared_header header;
	u32 key;
	u32 unused;
	u64 addresses[KERNEL_FRAMES];
};

enum task_state {
	TASK_IS_ASLEEP,
	TASK_IS_RUNNABLE,
	TASK_IS_RUNNING
};

/* From the task iterator. */
struct task_record {
	struct shared_header header;
	u64 born;
	u64 process_born;
	u64 parent_born;
	/* With SLEEP_ASYNC, the context that it waits on. */
	u64 context;
	struct wait_facts facts;
	u32 tgid;
	u32 parent_tgid;
	u32 local_pid;
	u32 cpu;
	u32 state;
	u32 sleep;
	u32 process_alive;
	/* No program saw its wait begin, so the wait began before they were attached. */
	u32 wait_unseen;
};

/* From a survey: a request that is on its device. */
struct found_request {
	u64 time;
	u64 address;
	u64 sector;
	u32 disk;
	u32 bytes;
	u32 age;
	u32 device_age;
	u32 op;
	/* Set only with --light. */
	u32 cgroup;
};
