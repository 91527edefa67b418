/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Everything that the programs and the collector share. The Rust types are generated from these.
 * Thread ids are the kernel's global ones, and times are on the monotonic clock.
 */
#pragma once

#include "kernel.h"

/* The collector copies these as bytes, so none may have a hole. */
#pragma clang diagnostic push
#pragma clang diagnostic error "-Wpadded"

enum record_kind {
	/* In the ring of the CPU that made them. Each is a member of union record. */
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
	/* The ring is full, and drops what follows. */
	RECORD_GAP,
	/* In a BPF ring buffer. Each begins with a struct shared_header. */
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

/* src/capture/wire.rs turns each value of these two into the model's, by name. */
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
	/* What the thread's latest RECORD_WORKS_FOR stands for, if this request is for that. */
	START_FOR_CONTEXT = 0x40,
	START_FOR_CGROUP = 0x80,
};

/* How a thread sleeps. The collector works out the cause, from this and its struct wait_facts. */
enum sleep_kind {
	/* Not at all, or in no way that is reported. */
	SLEEP_NONE,
	/* Uninterruptibly, and flagged as I/O wait or not. */
	SLEEP_IO,
	SLEEP_BLOCKED,
	/* In libaio or io_uring. */
	SLEEP_ASYNC,
	/* Interruptibly, in a call that may be waiting for a file lock or a remote filesystem. */
	SLEEP_MAYBE_FILE,
	/* Any other sleep. */
	SLEEP_INTERRUPTIBLE,
	/*
	 * Stopped. `subject` is the signal, if one did that; `party` is its sender, or else the
	 * debugger; and `device` is the cgroup that is frozen.
	 */
	SLEEP_STOPPED,
};

enum wait_mark {
	/*
	 * `party` is the task's I/O cgroup or one above it, whose throttle holds bios. `device` is
	 * their disk, unless another mark says what that is.
	 */
	MARK_THROTTLED = 1,
	/* `party` is a cgroup of the task that is at its memory limit. */
	MARK_AT_LIMIT = 2,
	/* `party` is the thread that holds the lock or, for a file lock, the process. */
	MARK_HOLDER = 4,
	/* The pressure figures count this sleep. */
	MARK_MEMSTALL = 8,
	MARK_RECLAIMING = 0x10,
	/* The pages that follow the awaited one were evicted. */
	MARK_REFAULT = 0x20,
	/* These three say what `device` is. */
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

/* In place of those, for SLEEP_INTERRUPTIBLE. At most one of the first three is set. */
enum awaits_mark {
	/* The futex is a mutex, and `party` is the thread that it names as its owner. */
	AWAITS_MUTEX = 1,
	/* It writes to a pipe or socket that is full. `subject` is the key of the reader's end. */
	AWAITS_ROOM = 2,
	/* It watches a connection for an answer. `subject` is the key of the server's end. */
	AWAITS_ANSWER = 4,
	/* It watches nothing else. */
	AWAITS_NOTHING_ELSE = 8,
	/* It has slept for that same answer before. */
	AWAITS_AGAIN = 0x10,
	/* The socket that is full was accepted, so the reader is a client. */
	AWAITS_CLIENT = 0x20,
	/* It has read a request, and has neither answered it nor set it aside. */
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
	/* The sender had just read an answer, for which it had waited most of that time. */
	REPLY_RELAYED = 2,
	/* It is no reply: ONE_WAY_ARRIVALS have been read with no answer between them. */
	REPLY_ONE_WAY = 4,
};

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
	/* It has no bio: it repeats an earlier completion, or its bios were taken away. */
	COMPLETE_EMPTY = 32,
};

enum switch_flag {
	SWITCH_RUNNABLE = 1,
	SWITCH_DEAD = 2,
	SWITCH_PROCESS_DEAD = 4,
	/* A wait whose wake-up was missed has ended. */
	SWITCH_PREV_WOKE = 8,
	SWITCH_NEXT_WOKE = 16,
	/* The record says nothing of these, whose time is being summed. */
	SWITCH_PREV_SUMMED = 32,
	SWITCH_NEXT_SUMMED = 64,
	SWITCH_CPU_SUMMED = 128,
};

enum call_flag {
	CALL_FAILED = 1,
	CALL_DIRECT = 2,
	CALL_STACK = 4,
	/* The kernel had work left for after the call. `source` is when the call proper returned.
	 */
	CALL_HAS_TASK_WORK = 8,
};

/*
 * The records of the CPUs' rings.
 *
 * A disk is its sequence number above 8 bits of partition number.
 * A place is a file's key above REGION_BITS of position in the file.
 * An age is the kernel's own, in nanoseconds plus one; 0 where it has none. From 1 << AGE_BITS on,
 * it is that bit above steps of 1 << AGE_SHIFT ns. The kind and the ring's lap are written last and
 * at once, which seals the record.
 */
#define RECORD_HEAD \
	u64 time;   \
	u8 kind;    \
	u8 lap

/* RECORD_GAP has no more than this. */
struct any_record {
	RECORD_HEAD;
	u8 rest[38];
};

/*
 * RECORD_START, RECORD_BIO_START and RECORD_EXTENT. Pieces that have an address follow the start of
 * a write that spans places, and cover it in order. One that has none has been merged into some
 * request.
 */
struct start_record {
	RECORD_HEAD;
	u8 op;
	u8 flags;
	u32 tid;
	u32 disk;
	u32 bytes;
	/* Of the request; before 6.5, and for RECORD_BIO_START, of the bio. */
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
	/* Those done now. */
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
 * For whom a thread works from now on: a context of libaio or io_uring that it submits to or waits
 * on or, for a kernel thread, a cgroup.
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
	/* When the system call that it sleeps in began, or IN_FAULT; 0 if that is not followed. */
	u64 call;
	/* The run queue that it waits in, if a quota would stop all threads there at once. */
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

/* What is known of a sleep. Zero is unknown. */
struct wait_facts {
	/* The key of the file that the system call names. */
	u64 file;
	/* See the marks. For SLEEP_INTERRUPTIBLE with none, it stands for the call's first
	 * argument. */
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

/* It holds for each of the thread's sleeps until the next such record. */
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
	/* Files' keys: the one written, synced or read, and the source of a copy. */
	u64 file;
	u64 source;
};

struct reply_record {
	RECORD_HEAD;
	u16 flags;
	/* The thread that sent it, and the one that read the request. */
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
	/* With --light. */
	u32 cgroup;
};

enum limit {
	AGE_BITS = 31,
	AGE_SHIFT = 14,
	REGION_BITS = 24,
	/* A region is 256 KiB. */
	REGION_SHIFT = 18,
	/* So many slots are kept for the gap record, and for programs caught in mid-claim. */
	RING_MARGIN = 32,
	BUCKET_BITS = 15,
	KNOWN_FILES = 16384,
	KNOWN_DISKS = 4096,
	/* Those of 32-bit programs come after the native ones. */
	NATIVE_CALLS = 512,
	CALL_NUMBERS = 2 * NATIVE_CALLS,
	CALL_BIAS = 2,
	IN_FAULT = 1,
	KNOWN_CGROUPS = 1024,
	KNOWN_FRAMES = 4096,
	KNOWN_FUNCTIONS = 48,
	/* Each doubling of latency has 1 << BIN_BITS bins, so that a bin's middle is within 1.6%.
	 */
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
	/* The connections that can have a request open at once. */
	CONNECTIONS = 16384,
	SURVEYED_CONNECTIONS = 64,
	ONE_WAY_ARRIVALS = 3,
	REPLY_ROWS = 4096,
	/* As BIN_BITS, for replies: a bin's middle is within 3.1%. */
	REPLY_BIN_BITS = 4,
	/* The keys that one search through all open files can look for. */
	WANTED_OWNERS = 256,
	/* The kinds of wait that a thread's sums tell apart. */
	WAIT_SUMS = 4,
	/* As in src/model/instant_bitmap.rs. */
	INSTANT_BITS = 18,
	INSTANT_WORDS = 8,
	/* The rows of totals that are kept for what finds no room by its span. */
	SPARE_TOTALS = 2 * KNOWN_DISKS,
};

enum loss {
	LOSS_RECORDS,
	LOSS_TABLE,
	LOSS_NAMES,
	LOSS_CALLS,
	LOSS_STACKS,
	LOSS_MARKERS,
	LOSS_REPLIES,
	LOSS_KINDS
};

/* One CPU's side of its ring. What the collector writes has its own cache line. */
struct cpu_state {
	u64 head;
	u64 gap_tail;
	u64 lost[LOSS_KINDS];
	/* The end of the present span, or 0 outside the run; and of the latest in which it summed.
	 */
	u64 span_end;
	u64 summed_until;
	/* Its switches and requests in that span, and those of them that had a record. */
	u64 events;
	u64 traced;
	/* The span before had more events than the budget. */
	u64 was_over;
	u64 unused_here[2];
	u64 tail;
	/* The collector dozes, and wants to be woken when a request begins. */
	u64 alarm;
	/* The ring has 1 << bits slots, from this one on. */
	u64 first;
	u64 bits;
	/* One more than the tail as it was when the collector was last called to make room. */
	u64 woken_tail;
	u64 unused[3];
};

/* A cache line for the ids that agree in their low BUCKET_BITS. The rest of an id picks a bit. */
struct id_bucket {
	/* The thread, name and cgroups last announced. */
	u64 stamp;
	u64 cgroups;
	/* Threads in a wait that was reported. */
	u64 waiting[2];
	/* Processes selected by --pid or COMMAND. */
	u64 watched[2];
	/* The latest RECORD_WORKS_FOR of the thread last announced. */
	u64 works_for;
	/* Part of a span's end, and the threads' switches and requests in that span. */
	u16 span;
	u16 events;
	/* One more than the place of the latest pending bio that one of them has submitted. */
	u32 upper;
};

/* The run, on the monotonic clock. The collector sets it once the programs are attached. */
struct schedule {
	u64 start;
	/* These two count from the start, as does a span's end. */
	u64 interval;
	u64 end;
	/* The longest span that totals are kept for. */
	u64 step;
};

/* Which of a request's times a row of totals has. */
enum totals_part {
	PART_LATENCY,
	PART_QUEUE,
	PART_DEVICE
};

/* The requests that have one row of totals. */
struct totals_key {
	/* The offset at which the span ends; -2 for any time within the run, and -1 for after it.
	 */
	u64 until;
	u32 disk;
	/* A thread with `by_thread`; or else the serial number of a cgroup's I/O state, or 0. */
	u32 owner;
	/* The disk of the bio that they carry out, or 0. */
	u32 via;
	u16 cpu;
	u8 op;
	u8 by_thread;
	/* These three are known with `by_thread`. Files are told apart by a few bits of their keys.
	 */
	u8 origin;
	u8 size;
	u8 file;
	u8 slow;
	u8 part;
	/* The logarithm of the time; 0 where that is unknown. */
	u8 exponent;
	u16 unused;
};

struct totals {
	struct totals_key key;
	/* The place and the sector of the first request, and when that and the last completed. */
	u64 file_region;
	u64 sector;
	u64 first;
	u64 last;
	u64 bytes;
	/* The sum of the times, and without `by_thread` that of the times on the device. */
	u64 time;
	u64 device_time;
	u64 max;
	u64 errors;
	/* The id that it was announced with. */
	u64 cgroup;
	u64 unused[2];
	/* With PART_DEVICE, those at which a request was on the device. */
	u64 instants[INSTANT_WORDS];
	/* Requests, in equal parts of the octave. */
	u32 bins[1 << BIN_BITS];
};

/* In the low bits of a time that says that a place is taken. 0 is a free place. */
enum stamp_bits {
	STAMP_BITS = 3,
	/* With no time: the place is being filled. */
	STAMP_CLAIMED = 1,
	/* Of a struct pending: the collector has been told of it, so it will not be summed. */
	STAMP_SENT = 2,
	/* Of a struct summed_thread: what it does. */
	PHASE_RUNNING = 1,
	PHASE_RUNNABLE = 2,
	PHASE_ASLEEP = 3,
};

/* A request or a bio that has had no record yet, since it may turn out to be short. */
struct pending {
	/* When it started, with an enum stamp_bits. */
	u64 stamp;
	/* The end of that span. */
	u64 until;
	/* From here to `op` as in its start record. */
	u64 address;
	u64 sector;
	u64 file_region;
	u32 tid;
	u32 disk;
	u32 bytes;
	u8 flags;
	u8 op;
	u16 is_bio;
	/* When it was issued, or 0; and the address of its request. */
	u64 issued;
	u64 request;
	u64 context;
	/* The disk of the bio that it carries out, or 0; and one more than the place of that. */
	u32 via;
	u32 upper;
	/* Of a bio that has been passed down: as in its remap record. */
	u64 lower_sector;
	u32 lower_disk;
	u32 from_dev;
	u64 unused[3];
};

/* A thread's short waits of one kind. */
struct wait_sum {
	/* Those of the first. */
	struct wait_facts facts;
	u32 kind;
	u32 sleep;
	u32 count;
	u32 time;
};

/* A thread, or with no `tid` a CPU, whose time is being summed. An idle CPU is asleep. */
struct summed_thread {
	/* When its present phase began, with an enum stamp_bits. The sums reach up to then. */
	u64 stamp;
	/* The end of the span. */
	u64 until;
	u32 tid;
	/* Where it runs, or ran last. */
	u16 cpu;
	/* Of its present sleep: how it sleeps, and the place in `waits` or WAIT_SUMS. */
	u8 sleep;
	u8 wait;
	u32 running;
	u32 runnable;
	u32 idle;
	/* How often it has waited for a CPU. */
	u32 turns;
	/* The kernel's count of ticks when it left its CPU. */
	u32 tick;
	u32 next_wait;
	struct wait_facts facts;
	/* Its context with SLEEP_ASYNC, and that one's clock. If it is preempted, its run queue. */
	u64 context;
	u64 context_clock;
	u64 from;
	struct wait_sum waits[WAIT_SUMS];
	/* Those at which it was in a wait that has a reason; for a CPU, idle. */
	u64 instants[INSTANT_WORDS];
};

/*
 * A connection on which a request has been open lately. One that is idle may lose its place to
 * another at any time.
 */
struct connection {
	/* Its struct sock, and that one's cookie, since an address is soon reused. */
	u64 sock;
	u64 cookie;
	/* When the oldest data arrived that has not been read. */
	u64 arrived;
	/* When the request that has been read arrived, and when it was read. */
	u64 request_arrived;
	/* On a connection that a server has opened: when it last sent. */
	u64 request_read;
	/* The thread that last read from it. */
	u32 reader;
	/* Since the last reply. */
	u8 arrivals;
	u8 is_watched;
	/* The last read left some data behind. */
	u8 has_more;
	/* From here on, what survey_connections last found. */
	u8 is_open;
	u32 address;
	u32 key;
	/* That of the socket whose process must answer: its own or, until accepted, the listener.
	 */
	u32 owner_key;
	u32 unused;
};

/* The prompt replies of one process, on one CPU, within one doubling of latency. */
struct reply_row {
	/* The process above 16 bits of CPU and 8 of the latency's logarithm; 0 if the row is free.
	 */
	u64 key;
	u64 time;
	u64 max;
	u64 bins[1 << REPLY_BIN_BITS];
	u64 unused[5];
};

/* Who has a socket, or the reading end of a pipe. */
struct owner {
	u32 tgid;
	u32 is_shared;
};

/* What a kernel function tells about a bio that it completes, or a stack that it is in. */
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
	/* A thread sleeps in these for a kind of lock. */
	ROLE_RWSEM,
	ROLE_MUTEX,
	ROLE_PERCPU_RWSEM,
	/* Together these deliver a packet within the call that sent it. */
	ROLE_SOCKET_WAKE,
	ROLE_BACKLOG,
	ROLE_OWN_SOFTIRQ,
};

/*
 * Offsets in the types of modules. A module can be loaded at any time, and to relocate against one
 * takes CAP_SYS_ADMIN, so the collector fills these in. Each group begins with 0 until it has.
 */
struct module_fields {
	/* In struct btrfs_bio. */
	u32 btrfs_bio;
	u32 btrfs_end;
	u32 btrfs_private;
	/* Before 6.3 `private` leads to the next two, and to a struct with iomap's bio at this. */
	u32 btrfs_old_direct_bio;
	u32 btrfs_inode;
	u32 btrfs_position;
	/* From that inode to the kernel's. */
	u32 btrfs_vfs_inode;
	/* From a mirror's struct btrfs_io_stripe to the bio that it copies, in two steps. */
	u32 btrfs_context;
	u32 btrfs_original;
	/* In struct stripe_head, and its bits for a check, rebuild or reshape. */
	u32 stripe_state;
	u64 stripe_syncing;
	/* In struct mapped_device. */
	u32 mapped_flags;
	u32 unused;
};

/* Where a system call keeps its files. */
enum call_args {
	ARGS_NONE,
	/* These have a descriptor first, */
	ARGS_READ,
	ARGS_READ_AT,
	ARGS_FILE,
	ARGS_WRITE,
	ARGS_SYNC_FILE,
	/* and for these it may be a folder's. */
	ARGS_METADATA,
	ARGS_CLOSE,
	/* The path is first; or it follows a descriptor of the folder that it starts from. */
	ARGS_PATH,
	ARGS_PATH_AT,
	/* The same, one argument on. */
	ARGS_SECOND_PATH,
	ARGS_SECOND_PATH_AT,
	ARGS_NO_FILE,
	ARGS_SENDFILE,
	ARGS_COPY,
	ARGS_AIO_SUBMIT,
	ARGS_URING,
	/* --calls does not follow the rest. */
	ARGS_AIO_WAIT,
	ARGS_CONTROL,
	ARGS_FLOCK,
	ARGS_FCNTL,
	/* It may use files, and does not say which. */
	ARGS_UNNAMED_FILES,
	ARGS_FUTEX,
	ARGS_SEND,
	ARGS_POLL,
	ARGS_EPOLL,
};

/*
 * The parts that a kernel may lack; src/model/features.rs says what each gives. A field that only a
 * feature needs is read only behind its flag, where the verifier does not look when that is clear.
 * A global function tests the flag itself, since before 6.8 it is verified even if nothing calls
 * it.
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

/* The kernel's ids of the structs that addresses are cast to; all 0 if it has no such cast. */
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
	/* A request, a wait or a reply that takes less may be summed. */
	u64 summed_below;
	struct casts casts;
	u32 page_shift;
	/* The inode of the collector's PID namespace; 0 for the initial one. */
	u32 pid_namespace;
	u32 flush_seq_flag;
	/* The switches and requests of one CPU in one span that are traced in any case. */
	u32 budget;
	/* Powers of two: the places for summed threads and for pending requests; the rows of
	 * totals. */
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

struct shared_header {
	u64 time;
	u32 kind;
	u32 tid;
};

/*
 * It is sent again after one whose id is the same modulo KNOWN_CGROUPS. Paths are lists of
 * NUL-terminated components, the last component first.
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
	/* The id that it was announced with, or 0. */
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
	/* Its filesystem's; for a block device, its own. */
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

/* The end of a slow or failed request that would otherwise have been summed. */
struct completion_only_record {
	struct shared_header header;
	struct complete_record end;
	u32 device_age;
	u32 cgroup;
};

/* It replaces the one whose key is the same modulo KNOWN_ADDRESSES. */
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
	/* What it waits on, with SLEEP_ASYNC. */
	u64 context;
	struct wait_facts facts;
	u32 tgid;
	u32 parent_tgid;
	u32 local_pid;
	u32 cpu;
	u32 state;
	u32 sleep;
	u32 process_alive;
	/* No program saw its wait begin, so that was before they were attached. */
	u32 wait_unseen;
};

#pragma clang diagnostic pop
