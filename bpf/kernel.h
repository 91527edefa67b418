/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The kernel's types, with only the fields that are read. CO-RE finds their offsets at load time.
 * A type with a ___suffix is the same type as another kernel version has it. Declare a number at
 * least as wide as any kernel has it, and read it as field_access.h says.
 */
#pragma once

typedef unsigned char u8, __u8;
typedef unsigned short u16, __u16, __be16;
typedef unsigned int u32, __u32, __be32, __wsum;
typedef unsigned long long u64, __u64;
typedef int s32, __s32;
typedef long long s64, __s64;
typedef _Bool bool;
enum {
	false,
	true
};

/* Numbers of the bpf(2) interface, which never change. */
enum {
	BPF_MAP_TYPE_HASH = 1,
	BPF_MAP_TYPE_ARRAY = 2,
	BPF_MAP_TYPE_PROG_ARRAY = 3,
	BPF_MAP_TYPE_PERCPU_ARRAY = 6,
	BPF_MAP_TYPE_LRU_HASH = 9
};
enum {
	BPF_MAP_TYPE_RINGBUF = 27,
	BPF_MAP_TYPE_TASK_STORAGE = 29
};
enum {
	BPF_F_NO_PREALLOC = 1,
	BPF_F_MMAPABLE = 1 << 10
};
enum {
	BPF_ANY = 0,
	BPF_NOEXIST = 1,
	BPF_LOCAL_STORAGE_GET_F_CREATE = 1
};
enum {
	BPF_RB_NO_WAKEUP = 1,
	BPF_RB_FORCE_WAKEUP = 2,
	BPF_RB_AVAIL_DATA = 0,
	BPF_RB_RING_SIZE = 1
};

#include <bpf/bpf_helpers.h>

#include <bpf/bpf_core_read.h>

/* Macros of the kernel, and so not in BTF. They are the same from 5.15 on. */
#define TASK_INTERRUPTIBLE 0x1
#define TASK_UNINTERRUPTIBLE 0x2
#define TASK_STOPPED 0x4
#define TASK_TRACED 0x8
#define TASK_DEAD 0x80
#define TASK_WAKEKILL 0x100
#define TASK_NOLOAD 0x400
#define TASK_FROZEN 0x8000
#define JOBCTL_STOP_SIGMASK 0xffff
/* A stop, a trap for a debugger, or a freeze. */
#define JOBCTL_PENDING 0x9a0000
#define SIGSTOP 19
#define SIGTTOU 22
#define PF_EXITING 0x4
#define PF_IO_WORKER 0x10
#define PF_MEMALLOC 0x800
#define PF_KTHREAD 0x200000
#define S_IFMT 0170000
#define S_IFREG 0100000
#define S_IFBLK 0060000
#define S_IFDIR 0040000
#define S_IFIFO 0010000
#define S_IFSOCK 0140000
#define FMODE_READ 1
#define POLLIN 1
#define POLLOUT 4
#define S_ENCRYPTED 0x4000
#define REQ_OP_MASK 0xff
#define REQ_OP_READ 0
#define REQ_OP_WRITE 1
#define REQ_OP_FLUSH 2
#define REQ_OP_DISCARD 3
#define REQ_OP_DRV_IN 34
#define BLK_STS_NOTSUPP 1
#define BLK_STS_AGAIN 12
#define EAGAIN 11
#define EOPNOTSUPP 95
#define BIO_MAX_VECS 256
#define PAGE_MAPPING_FLAGS 3
#define IORING_SETUP_SQPOLL 2
#define IORING_ENTER_REGISTERED_RING 16
#define IO_RINGFD_REG_MAX 16
#define AT_FDCWD -100
#define RWSEM_WRITER_LOCKED 1
#define RWSEM_FLAG_WAITERS 2
#define MUTEX_FLAG_WAITERS 1
#define LOCK_OWNER_FLAGS 7
#define SB_FREEZE_LEVELS 3
#define DMF_BLOCK_IO_FOR_SUSPEND 1
#define BLKCG_MAX_POLS 6
#define XA_CHUNK_SIZE 64
#define XA_CHUNK_SHIFT 6
#define FUTEX_PRIVATE_FLAG 0x80
#define FUTEX_CMD_MASK 0x7f
#define FUTEX_LOCK_PI 6
#define FUTEX_LOCK_PI2 13
#define FUTEX_TID_MASK 0x3fffffff
#define FUTEX_WAITERS 0x80000000
#define AF_UNIX 1
#define AF_INET 2
#define AF_INET6 10
#define SOCK_STREAM 1
#define SOCK_SEQPACKET 5
#define IPPROTO_TCP 6
#define TCP_ESTABLISHED 1
#define TCP_CLOSE_WAIT 8
#define TCP_LISTEN 10
#define SHUTDOWN_MASK 3
#define MSG_PEEK 2
#define MSG_ERRQUEUE 0x2000

enum req_flag_bits {
	__REQ_SYNC,
	__REQ_META,
	__REQ_RAHEAD,
	__REQ_SWAP
};
enum pageflags {
	PG_swapbacked
};
enum blkdev_dio_flags {
	DIO_IS_SYNC = 2
};
enum cgroup_subsys_id {
	io_cgrp_id,
	memory_cgrp_id,
	freezer_cgrp_id
};

#define REQ(flag) (1u << bpf_core_enum_value(enum req_flag_bits, __REQ_##flag))

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

typedef struct {
	int counter;
} atomic_t;

typedef struct {
	s64 counter;
} atomic64_t;

struct hlist_node {
	struct hlist_node *next;
};

struct hlist_head {
	struct hlist_node *first;
};

struct list_head {
	struct list_head *next, *prev;
};

struct rw_semaphore {
	atomic64_t count, owner;
};

struct mutex {
	atomic64_t owner;
};

struct percpu_rw_semaphore {
};

struct rb_node {
	struct rb_node *rb_right, *rb_left;
};

struct rb_root {
	struct rb_node *rb_node;
};

struct kernfs_elem_dir {
	struct rb_root children;
};

struct kernfs_node {
	struct kernfs_elem_dir dir;
	struct kernfs_node *__parent;
	const char *name;
	void *priv;
	u64 id;
};

struct kobject {
	struct kernfs_node *sd;
};

struct kernfs_node___before_6_15 {
	struct kernfs_node *parent;
};

struct cgroup_root {
	int hierarchy_id;
};

struct cgroup_subsys_state {
	struct cgroup *cgroup;
	struct cgroup_subsys_state *parent;
	u64 serial_nr;
};

struct cgroup_freezer_state {
	u32 freeze;
};

struct cgroup {
	struct cgroup_subsys_state self;
	struct kernfs_node *kn;
	struct cgroup_root *root;
	int level;
	struct cgroup_freezer_state freezer;
};

struct blkcg {
	struct cgroup_subsys_state css;
	struct hlist_head blkg_list;
};

struct blkcg_gq {
	struct request_queue *q;
	struct hlist_node blkcg_node;
	struct blkcg *blkcg;
	struct blkcg_gq *parent;
	void *pd[BLKCG_MAX_POLS];
};

struct throtl_data {
	unsigned int nr_queued[2];
};

struct throtl_service_queue {
	struct list_head queued[2];
};

struct throtl_grp {
	struct throtl_data *td;
	struct throtl_service_queue service_queue;
};

struct page_counter {
	atomic64_t usage;
	unsigned long high, max;
};

struct mem_cgroup {
	struct cgroup_subsys_state css;
	struct page_counter memory;
};

struct task_group {
	struct cgroup_subsys_state css;
};

struct cfs_rq {
	struct task_group *tg;
	int throttled, throttle_count;
};

struct sched_entity {
	struct sched_entity *parent;
	struct cfs_rq *cfs_rq;
};

struct kthread {
	struct cgroup_subsys_state *blkcg_css;
};

struct css_set {
	struct cgroup_subsys_state *subsys[1];
	struct cgroup *dfl_cgrp;
};

struct ns_common {
	unsigned int inum;
	u64 ns_id;
};

struct mnt_namespace {
	struct ns_common ns;
	u64 event;
};

struct mnt_namespace___before_6_18 {
	u64 seq;
};

struct nsproxy {
	struct mnt_namespace *mnt_ns;
};

struct xarray {
	void *xa_head;
};

struct idr {
	struct xarray idr_rt;
};

struct pid_namespace {
	struct idr idr;
	struct ns_common ns;
};

struct upid {
	int nr;
	struct pid_namespace *ns;
};

struct pid {
	unsigned int level;
	struct hlist_head tasks[1];
	struct upid numbers[1];
};

struct swait_queue {
	struct task_struct *task;
	struct list_head task_list;
};

struct swait_queue_head {
	struct list_head task_list;
};

struct completion {
	struct swait_queue_head wait;
};

struct wait_queue_entry {
	void *private;
	void *func;
	struct list_head entry;
};

struct wait_queue_head {
	struct list_head head;
};

struct wait_page_queue {
	struct folio *folio;
	struct wait_queue_entry wait;
};

struct rb_root_cached {
	struct rb_root rb_root;
};

struct qstr {
	u64 hash_len;
	const unsigned char *name;
};

struct dentry {
	struct dentry *d_parent;
	struct qstr d_name;
	struct inode *d_inode;
	struct super_block *d_sb;
	struct hlist_node d_alias;
};

struct dentry___with_union {
	union {
		struct hlist_node d_alias;
	} d_u;
};

struct vfsmount {
	struct dentry *mnt_root;
	struct super_block *mnt_sb;
};

struct path {
	struct dentry *dentry;
};

struct filename {
	const char *name;
};

struct nameidata {
	struct path path;
	struct filename *name;
};

struct fs_struct {
	struct path pwd;
};

struct sb_writers {
	int frozen;
	struct percpu_rw_semaphore rw_sem[SB_FREEZE_LEVELS];
};

struct super_block {
	u32 s_dev;
	unsigned long s_magic;
	struct dentry *s_root;
	struct block_device *s_bdev;
	struct sb_writers s_writers;
};

struct xa_node {
	u8 shift;
	void *slots[XA_CHUNK_SIZE];
};

struct address_space {
	struct inode *host;
	struct xarray i_pages;
	struct rb_root_cached i_mmap;
};

struct file_lock_context {
	struct list_head flc_flock, flc_posix;
};

struct file_lock_core {
	struct list_head flc_list, flc_blocked_requests;
	int flc_pid;
};

struct file_lock___before_6_9 {
	struct list_head fl_list, fl_blocked_requests;
	unsigned int fl_pid;
};

struct bdi_writeback {
	struct cgroup_subsys_state *blkcg_css;
};

struct inode {
	u16 i_mode;
	unsigned int i_flags;
	struct super_block *i_sb;
	struct address_space *i_mapping;
	unsigned long i_ino;
	u32 i_rdev;
	u32 i_generation;
	struct rw_semaphore i_rwsem;
	struct hlist_head i_dentry;
	struct file_lock_context *i_flctx;
	struct bdi_writeback *i_wb;
	struct address_space i_data;
	void *i_private;
};

struct file {
	struct inode *f_inode;
	struct address_space *f_mapping;
	unsigned int f_flags, f_mode;
	s64 f_pos;
	void *private_data;
};

struct fdtable {
	unsigned int max_fds;
	struct file **fd;
};

struct files_struct {
	struct fdtable *fdt;
};

struct kiocb {
	struct file *ki_filp;
	void *ki_complete;
};

struct iomap_dio {
	struct kiocb *iocb;
	struct {
		struct task_struct *waiter;
	} submit;
};

struct dio {
	struct inode *inode;
	struct task_struct *waiter;
	struct kiocb *iocb;
};

struct page {
	unsigned long compound_info;
};

struct page___before_7_1 {
	unsigned long compound_head;
};

struct page___before_5_16 {
	void *private;
	struct address_space *mapping;
	unsigned long index;
};

struct folio {
	void *private;
	struct address_space *mapping;
	unsigned long index;
};

struct mm_struct {
	struct rw_semaphore mmap_lock;
	unsigned long exec_vm;
	unsigned long start_code;
	struct kioctx_table *ioctx_table;
	struct task_struct *owner;
};

struct vm_area_struct {
	struct mm_struct *vm_mm;
	struct {
		struct rb_node rb;
	} shared;
};

struct kioctx {
	unsigned long user_id;
	struct file *aio_ring_file;
};

struct aio_kiocb {
	struct kioctx *ki_ctx;
};

struct io_ring_ctx {
	unsigned int flags;
};

struct io_uring_task {
	struct task_struct *task;
	struct file *registered_rings[1];
};

struct io_wq_work {
};

struct io_kiocb {
	struct io_ring_ctx *ctx;
	struct io_uring_task *tctx;
	struct io_wq_work work;
};

struct io_kiocb___before_6_13 {
	struct task_struct *task;
};

struct io_worker {
	struct io_wq_work *cur_work;
};

typedef struct {
	unsigned long sig[1];
} sigset_t;

struct sigpending {
	sigset_t signal;
};

struct signal_struct {
	atomic_t live;
	struct sigpending shared_pending;
};

struct thread_info {
	u32 cpu;
};

#if defined(__TARGET_ARCH_x86)
struct thread_struct {
	unsigned long sp;
};
#define SAVED_SP thread.sp
#else
struct cpu_context {
	unsigned long sp;
};

struct thread_struct {
	struct cpu_context cpu_context;
};
#define SAVED_SP thread.cpu_context.sp
#endif

struct task_struct {
	struct thread_info thread_info;
	unsigned int __state, saved_state;
	unsigned int flags, ptrace;
	unsigned long jobctl;
	void *stack;
	u8 on_cpu;
	struct sched_entity se;
	u8 throttled;
	struct mm_struct *mm;
	unsigned int in_iowait : 1;
	unsigned int in_memstall : 1;
	unsigned int frozen : 1;
	int pid;
	int tgid;
	struct task_struct *real_parent, *parent;
	struct task_struct *group_leader;
	struct pid *thread_pid;
	struct hlist_node pid_links[1];
	void *worker_private;
	u64 start_time;
	char comm[16];
	struct files_struct *files;
	struct io_uring_task *io_uring;
	struct signal_struct *signal;
	sigset_t blocked;
	struct sigpending pending;
	struct css_set *cgroups;
	struct nameidata *nameidata;
	struct fs_struct *fs;
	struct nsproxy *nsproxy;
	struct callback_head *task_works;
	struct bio_list *bio_list;
	struct thread_struct thread;
};

struct task_struct___before_5_16 {
	unsigned int cpu;
};

struct device {
	u32 devt;
};

struct block_device {
	struct kobject *bd_holder_dir;
	u64 bd_start_sect;
	struct gendisk *bd_disk;
	atomic_t __bd_flags;
	u32 bd_dev;
	struct device bd_device;
};

struct block_device___before_6_10 {
	u8 bd_partno;
};

struct bdev_inode {
	struct block_device bdev;
	struct inode vfs_inode;
};

struct gendisk {
	char disk_name[32];
	struct block_device *part0;
	struct request_queue *queue;
	void *private_data;
	u64 diskseq;
};

struct blk_mq_tags {
	unsigned int nr_tags;
	struct request **rqs;
};

struct blk_mq_tag_set {
	unsigned int nr_hw_queues;
	struct blk_mq_tags **tags;
};

struct request_queue {
	const struct blk_mq_ops *mq_ops;
	struct gendisk *disk;
	struct blk_mq_tag_set *tag_set;
	struct throtl_data *td;
};

struct bio_vec {
	struct page *bv_page;
	unsigned int bv_len;
	unsigned int bv_offset;
};

struct bvec_iter {
	u64 bi_sector;
	unsigned int bi_size;
	unsigned int bi_idx;
	unsigned int bi_offset;
};

struct bvec_iter___before_7_3 {
	unsigned int bi_bvec_done;
};

struct bio {
	struct block_device *bi_bdev;
	u32 bi_opf;
	u8 bi_status;
	struct bvec_iter bi_iter;
	void *bi_end_io;
	void *bi_private;
	struct blkcg_gq *bi_blkg;
	struct bio_vec *bi_io_vec;
};

struct blkdev_dio {
	struct kiocb *iocb;
	struct task_struct *waiter;
	unsigned int flags;
	struct bio bio;
};

/* From 7.3. */
struct iomap_dio_simple {
	struct kiocb *iocb;
	struct bio bio;
};

enum mq_rq_state {
	MQ_RQ_IDLE
};

struct request {
	struct request_queue *q;
	u32 cmd_flags;
	u32 rq_flags;
	int tag;
	unsigned int __data_len;
	u64 __sector;
	struct bio *bio;
	struct block_device *part;
	u64 start_time_ns;
	u64 io_start_time_ns;
	enum mq_rq_state state;
	atomic_t ref;
};

struct request___before_5_17 {
	struct {
		atomic_t refs;
	} ref;
};

struct in6_addr {
};

typedef struct {
	struct net *net;
} possible_net_t;

struct sock_common {
	u32 skc_daddr, skc_rcv_saddr;
	u16 skc_dport, skc_num, skc_family;
	u8 skc_state;
	possible_net_t skc_net;
	struct in6_addr skc_v6_daddr, skc_v6_rcv_saddr;
	atomic64_t skc_cookie;
};

struct sk_buff_head {
	u32 qlen;
};

struct socket_wq {
	struct wait_queue_head wait;
};

struct socket {
	struct sock *sk;
	struct socket_wq wq;
};

struct sock {
	struct sock_common __sk_common;
	struct sk_buff_head sk_receive_queue;
	struct socket *sk_socket;
	u32 sk_max_ack_backlog;
	u16 sk_protocol, sk_type;
	u8 sk_shutdown;
};

struct inet_bind_bucket {
	signed char fastreuse;
};

struct inet_connection_sock {
	struct inet_bind_bucket *icsk_bind_hash;
};

struct tcp_sock {
	u32 copied_seq;
};

struct sockaddr_un {
	char sun_path[108];
};

struct unix_address {
	struct {
		atomic_t refs;
	} refcnt;
	int len;
	struct sockaddr_un name[1];
};

struct unix_sock {
	struct unix_address *addr;
	struct sock *peer;
};

struct poll_wqueues {
	struct task_struct *polling_task;
};

struct epitem {
	struct eventpoll *ep;
};

struct eppoll_entry {
	struct epitem *base;
	struct wait_queue_entry wait;
};

struct bpf_iter_meta {
	struct seq_file *seq;
};

struct bpf_iter__task {
	struct bpf_iter_meta *meta;
	struct task_struct *task;
};

struct bpf_iter__task_file {
	struct task_struct *task;
	struct file *file;
};

#if defined(__TARGET_ARCH_x86)
struct pt_regs {
	unsigned long bp, bx, r10, cx, dx, si, di, orig_ax, ip, cs, sp;
};
#elif defined(__TARGET_ARCH_arm64)
struct pt_regs {
	u64 regs[31], sp, pc, pstate, orig_x0;
	s32 syscallno;
};
#else
#error "iowatch supports x86-64 and arm64"
#endif

#pragma clang attribute pop

/* The user registers of a task that is in the kernel. The call is -1 in a fault or an interrupt. */
#if defined(__TARGET_ARCH_x86)
#define O_DIRECT 040000
#define REGS_CALL(r) ((s32)(r)->orig_ax)
/* The code segment is 0x33, or 0x23 in a 32-bit program. No branch is left to verify. */
#define REGS_NATIVE(r) ((r)->cs >> 4 & 1)
#define REGS_EITHER(r, native, narrow) \
	((r)->native * REGS_NATIVE(r) + (u32)(r)->narrow * (1 - REGS_NATIVE(r)))
#define REGS_ARG0(r) REGS_EITHER(r, di, bx)
#define REGS_ARG1(r) REGS_EITHER(r, si, cx)
#define REGS_ARG2(r) ((r)->dx)
#define REGS_ARG3(r) REGS_EITHER(r, r10, si)
#define REGS_IP(r) ((r)->ip)
#define REGS_FP(r) ((r)->bp)
#define REGS_LR(r) 0
#else
#define O_DIRECT 0200000
#define REGS_CALL(r) ((r)->syscallno)
#define REGS_NATIVE(r) (!((r)->pstate & 0x10))
#define REGS_ARG0(r) ((r)->orig_x0)
#define REGS_ARG1(r) ((r)->regs[1])
#define REGS_ARG2(r) ((r)->regs[2])
#define REGS_ARG3(r) ((r)->regs[3])
#define REGS_IP(r) ((r)->pc)
#define REGS_FP(r) ((r)->regs[29])
#define REGS_LR(r) ((r)->regs[30])
#endif
