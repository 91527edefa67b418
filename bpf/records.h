/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The records in the CPUs' rings, with their kinds and flags. */
#pragma once

#include "kernel.h"

enum record_kind {
	/* These go into the ring of the CPU that made them. Each is a member of union record. */
	RECORD_START,
	RECORD_ISSUE,
	RECORD_COMPLETE,
	RECORD_REQUEUE,
	RECORD_MERGE,
	RECORD_BIO_START,
	RECORD_BIO_COMPLETE,
	RECORD_REMAP,
	RECORD_EXTENT,
	RECORD_WORKS_FOR,
	RECORD_SWITCH,
	RECORD_WAKE,
	RECORD_WAIT,
	RECORD_HOLD,
	RECORD_CPU,
	RECORD_FORK,
	RECORD_DIRTY,
	RECORD_CALL,
	RECORD_REPLY,
	/* The ring is full, and the records that follow are dropped. */
	RECORD_GAP,
	/* These go into a BPF ring buffer. Each begins with a struct shared_header. */
	RECORD_DOORBELL,
	RECORD_THREAD,
	RECORD_CGROUP,
	RECORD_DISK,
	RECORD_FILE,
	RECORD_MAPS,
	RECORD_STACK,
	RECORD_FRAMES,
	RECORD_COMPLETION_ONLY,
	RECORD_ADDRESS,
	RECORD_SUMMED_THREAD,
	RECORD_PENDING,
};

/* src/capture/wire.rs maps each value of the next two enums to the model's, by name. */
enum op {
	OP_READ = REQ_OP_READ,
	OP_WRITE = REQ_OP_WRITE,
	OP_FLUSH = REQ_OP_FLUSH,
	OP_DISCARD = REQ_OP_DISCARD
};

enum origin {
	ORIGIN_DIRECT,
	ORIGIN_READ,
	ORIGIN_READAHEAD,
	ORIGIN_SYNC,
	ORIGIN_WRITEBACK,
	ORIGIN_JOURNAL,
	ORIGIN_METADATA,
	ORIGIN_SWAP,
	ORIGIN_DISCARD,
	ORIGIN_RESYNC,
	ORIGIN_OTHER,
};

enum start_flag {
	/* The low bits are an enum origin. */
	START_ORIGIN_MASK = 0x3f,
	/* The request is for the context or the cgroup in the thread's latest RECORD_WORKS_FOR. */
	START_FOR_CONTEXT = 0x40,
	START_FOR_CGROUP = 0x80,
};

/* How a thread sleeps. The collector works out the cause from this and the struct wait_facts. */
enum sleep_kind {
	/* It does not sleep, or not in a way that is reported. */
	SLEEP_NONE,
	/* Uninterruptibly: flagged as I/O wait, and not flagged. */
	SLEEP_IO,
	SLEEP_BLOCKED,
	/* In libaio or io_uring. */
	SLEEP_ASYNC,
	/* Interruptibly, in a call that may be waiting for a file lock or a remote filesystem. */
	SLEEP_MAYBE_FILE,
	/* Any other sleep. It counts as idle unless an enum awaits_mark shows what it waits for. */
	SLEEP_INTERRUPTIBLE,
	/*
	 * Stopped. `subject` is the signal, if a signal stopped it; `party` is the signal's sender,
	 * or else the debugger; and `device` is the frozen cgroup.
	 */
	SLEEP_STOPPED,
};

enum wait_mark {
	/*
	 * `party` is the task's I/O cgroup or an ancestor, whose throttle has bios queued. `device`
	 * is the disk of those bios, unless another mark gives it a meaning.
	 */
	MARK_THROTTLED = 1,
	/* `party` is a cgroup of the task that is at its memory limit. */
	MARK_AT_LIMIT = 2,
	/* `party` is the thread that holds the lock or, for a file lock, the process. */
	MARK_HOLDER = 4,
	/* Pressure stall information counts this sleep as a memory stall. */
	MARK_MEMSTALL = 8,
	MARK_RECLAIMING = 0x10,
	/* The pages that follow the awaited one were evicted. */
	MARK_REFAULT = 0x20,
	/* Each of these three says that `device` is a filesystem or a device in that state. */
	MARK_FROZEN = 0x40,
	MARK_SUSPENDED = 0x80,
	MARK_REMOTE = 0x100,
	/* `subject` is the key of the file whose page, or whose lock, is waited for. */
	MARK_PAGE = 0x200,
	MARK_INODE_LOCK = 0x400,
	MARK_ADDRESS_SPACE = 0x800,
	/* `file` is open for direct I/O. */
	MARK_DIRECT = 0x1000,
};

/*
 * The marks of a SLEEP_INTERRUPTIBLE, in place of enum wait_mark. At most one of the first three is
 * set.
 */
enum awaits_mark {
	/* The futex is a mutex, and `party` is the thread that it names as its owner. */
	AWAITS_MUTEX = 1,
	/* The thread writes to a full pipe or socket. `subject` is the key of the reader's end. */
	AWAITS_ROOM = 2,
	/* It waits for an answer on a connection. `subject` is the key of the server's end. */
	AWAITS_ANSWER = 4,
	/* It watches no other descriptor. */
	AWAITS_NOTHING_ELSE = 8,
	/* It has slept for the same answer before. */
	AWAITS_AGAIN = 0x10,
	/* The full socket is an accepted one, so the reader is a client. */
	AWAITS_CLIENT = 0x20,
	/*
	 * It has read a request that it has not answered, and has not gone back to polling for
	 * more.
	 */
	AWAITS_WITH_OPEN_REQUEST = 0x40,
};

enum wake_kind {
	WAKE_PLAIN,
	/* The waker asked for more than one sleeper on a futex to be woken. */
	WAKE_BROADCAST,
	/* The waker is exiting, or sent a signal, or did not bring the answer that is awaited. */
	WAKE_NO_ANSWER,
};

enum reply_flag {
	/* The server watched the connection for more input while the request was open. */
	REPLY_WATCHED = 1,
	/*
	 * The sender had just read another server's answer, and spent most of the reply waiting for
	 * it.
	 */
	REPLY_RELAYED = 2,
	/* Not a reply: ONE_WAY_ARRIVALS messages have been read with no answer between them. */
	REPLY_ONE_WAY = 4,
};

/* What is delaying a thread, whether it sleeps or runs. HOLD_NONE ends that. */
enum hold_kind {
	HOLD_NONE,
	HOLD_RECLAIM,
	HOLD_QUOTA,
	/* Compaction, or reclaim for a large run of pages. */
	HOLD_COMPACTION
};

enum complete_flag {
	/* The low bits are an enum op. */
	COMPLETE_OP_MASK = 3,
	/* The last completion, the one that diskstats counts. */
	COMPLETE_FINAL = 4,
	/* The data of a flush sequence is written; the request waits for its flush. */
	COMPLETE_DATA_DONE = 8,
	COMPLETE_ISSUED = 16,
	/* It has no bio: this repeats an earlier completion, or its bios were taken away. */
	COMPLETE_EMPTY = 32,
};

enum switch_flag {
	SWITCH_RUNNABLE = 1,
	SWITCH_DEAD = 2,
	SWITCH_PROCESS_DEAD = 4,
	/* The thread's wait has ended, and its wake-up was missed. */
	SWITCH_PREV_WOKE = 8,
	SWITCH_NEXT_WOKE = 16,
	/* The record says nothing about this thread or CPU, whose time is being summed. */
	SWITCH_PREV_SUMMED = 32,
	SWITCH_NEXT_SUMMED = 64,
	SWITCH_CPU_SUMMED = 128,
};

enum call_flag {
	CALL_FAILED = 1,
	CALL_DIRECT = 2,
	CALL_STACK = 4,
	/* Task work was pending at the call's exit. `source` is when the call itself returned. */
	CALL_HAS_TASK_WORK = 8,
};

/*
 * The records of the CPUs' rings. Three kinds of field are packed:
 *
 * A *disk key* is the disk's sequence number, above 8 bits of partition number.
 *
 * A *file region* is a file's key, above REGION_BITS of position in the file.
 *
 * An *age* is the time since one of the kernel's own timestamps, in nanoseconds plus one, or 0 if
 * there is no timestamp. From 1 << AGE_BITS on, it is that bit above a count of 1 << AGE_SHIFT ns.
 *
 * The kind and the lap (how often the ring has wrapped, plus one) are written last and in one
 * store, which commits the record.
 */
#define RECORD_HEAD \
	u64 time;   \
	u8 kind;    \
	u8 lap

/* RECORD_GAP has only these fields. */
struct any_record {
	RECORD_HEAD;
	u8 rest[38];
};

/*
 * RECORD_START, RECORD_BIO_START and RECORD_EXTENT. A write that spans several file regions is
 * followed by extents that have its address and cover it in order. An extent with no address has
 * been merged into some request.
 */
struct start_record {
	RECORD_HEAD;
	u8 op;
	u8 flags;
	u32 tid;
	u32 disk;
	u32 bytes;
	/* The request's address; before 6.5, and for RECORD_BIO_START, the bio's. */
	u64 address;
	u64 sector;
	u64 file_region;
};

/* RECORD_ISSUE, RECORD_REQUEUE and RECORD_MERGE */
struct request_record {
	RECORD_HEAD;
	u8 op;
	u8 unused;
	u32 age;
	u32 disk;
	u32 bytes;
	u64 address;
	u64 sector;
	u64 first_bio;
};

struct complete_record {
	RECORD_HEAD;
	u8 flags;
	u8 status;
	u32 age;
	u32 disk;
	/* The bytes that this completion finishes. */
	u32 bytes;
	u64 address;
	u64 sector;
	u64 first_bio;
};

struct bio_complete_record {
	RECORD_HEAD;
	u8 status;
	u8 unused[5];
	u64 address;
};

struct remap_record {
	RECORD_HEAD;
	u8 op;
	u8 unused;
	u32 from_dev;
	u32 disk;
	u32 bytes;
	u64 address;
	u64 sector;
	u64 from_sector;
};

/*
 * What a thread works for from now on: the context of libaio or io_uring that it submits to or
 * waits on or, for a kernel thread, a cgroup.
 */
struct works_for_record {
	RECORD_HEAD;
	u16 unused;
	u32 tid;
	u64 works_for;
};

struct switch_record {
	RECORD_HEAD;
	u8 flags;
	u8 sleep;
	u32 prev_tid;
	u32 prev_tgid;
	u32 next_tid;
	u64 prev_born;
	/* When the system call that it sleeps in began, or IN_FAULT; 0 if it is not traced. */
	u64 call;
	/* The run queue that it waits in, if a CPU quota would stop all threads there at once. */
	u64 queue;
};

struct wake_record {
	RECORD_HEAD;
	u16 how;
	u32 tid;
	/* 0 for an interrupt. */
	u32 waker;
	u32 unused;
};

/* What is known about a sleep. In each field, zero means unknown. */
struct wait_facts {
	/* The key of the file that the system call names. */
	u64 file;
	/*
	 * The marks say what this is. For SLEEP_INTERRUPTIBLE with none, it is made from the call's
	 * first argument.
	 */
	u64 subject;
	/* The key of a RECORD_FRAMES. */
	u32 frames;
	u32 party;
	/* For SLEEP_INTERRUPTIBLE on a socket, the key of a RECORD_ADDRESS. */
	u32 device;
	/* The system call's number plus CALL_BIAS, so that a fault's is 1. */
	u16 call;
	u16 marks;
};

/* The facts apply to each of the thread's sleeps until its next such record. */
struct wait_record {
	RECORD_HEAD;
	u16 unused;
	u32 tid;
	struct wait_facts facts;
};

/* A thread begins or ends reclaim, or has been stopped by a CPU quota. */
struct hold_record {
	RECORD_HEAD;
	u16 hold;
	u32 tid;
	u32 cgroup;
	u32 unused;
};

struct cpu_record {
	RECORD_HEAD;
	u16 unused;
	u32 running_tid;
};

struct fork_record {
	RECORD_HEAD;
	u16 unused;
	u32 tgid;
	u32 parent_tgid;
	u32 local_pid;
	u64 born;
	u64 parent_born;
};

struct dirty_record {
	RECORD_HEAD;
	u16 unused;
	u32 tid;
	u64 file_region;
};

struct call_record {
	RECORD_HEAD;
	u8 flags;
	u8 unused;
	u32 tid;
	u32 number;
	u32 result;
	u64 start;
	/* The keys of the file that is written, synced or read, and of the source of a copy. */
	u64 file;
	u64 source;
};

struct reply_record {
	RECORD_HEAD;
	u16 flags;
	/* The thread that sent the reply, and the one that read the request. */
	u32 tid;
	u32 reader;
	/* The keys of a RECORD_ADDRESS, and of the server's end of the connection. */
	u32 address;
	u32 connection;
	u32 unused;
	u64 latency;
	u64 unread;
};

union record {
	struct any_record any;
	struct start_record start;
	struct request_record request;
	struct complete_record complete;
	struct bio_complete_record bio_complete;
	struct remap_record remap;
	struct works_for_record works_for;
	struct switch_record task_switch;
	struct wake_record wake;
	struct wait_record wait;
	struct hold_record hold;
	struct cpu_record cpu;
	struct fork_record fork;
	struct dirty_record dirty;
	struct call_record call;
	struct reply_record reply;
};

_Static_assert(sizeof(union record) == sizeof(struct any_record), "a record outgrows its slot");
