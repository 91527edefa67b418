//! The kernel functions that are known by name, and a check that a kernel still has them.

use rustc_hash::FxHashSet;

use super::wire::{function_role, settings};
use crate::model::{COMPACTION, Cause};

struct Function<Role> {
    role: Role,
    /// A kernel with a symbol that starts with this has the subsystem that the function is in.
    subsystem_prefix: &'static str,
    /// The names that it has had, newest first.
    names: &'static [&'static str],
    /// A compiler may inline it into a caller, which is listed too.
    may_be_inlined: bool,
}

const fn required<R>(
    role: R,
    subsystem_prefix: &'static str,
    names: &'static [&'static str],
) -> Function<R> {
    Function { role, subsystem_prefix, names, may_be_inlined: false }
}

const fn inlinable<R>(
    role: R,
    subsystem_prefix: &'static str,
    names: &'static [&'static str],
) -> Function<R> {
    Function { role, subsystem_prefix, names, may_be_inlined: true }
}

/// What a function says of a sleep that has it on its stack.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sign {
    /// The kernel does not flag these two as I/O wait.
    Disk,
    Journal,
    Dirty,
    /// An XFS buffer, and a caller that turns the wait for it into a wait for a lock.
    Buffer,
    GroupLock,
    /// With the name of the limit, the kind of lock or the type of filesystem.
    Of(Cause, &'static str),
    /// The callers further out have passed the work on to a local file.
    Local,
}

/// The functions that the BPF programs recognise. They complete bios, sleep for a lock or deliver a
/// packet.
#[rustfmt::skip]
const FUNCTIONS: &[Function<function_role>] = &[
    required(function_role::ROLE_CHAIN, "", &["bio_chain_endio"]),
    required(function_role::ROLE_DEVICE_DIRECT, "", &["blkdev_bio_end_io"]),
    required(function_role::ROLE_DEVICE_DIRECT, "", &["blkdev_bio_end_io_async", "blkdev_bio_end_io_simple"]),
    required(function_role::ROLE_IOMAP_DIRECT, "iomap_dio_", &["iomap_dio_bio_end_io"]),
    required(function_role::ROLE_IOMAP_SIMPLE, "iomap_dio_simple", &["iomap_dio_simple_end_io"]),
    required(function_role::ROLE_LEGACY_DIRECT, "__blockdev_direct_IO", &["dio_bio_end_io"]),
    required(function_role::ROLE_LEGACY_DIRECT, "__blockdev_direct_IO", &["dio_bio_end_aio"]),
    required(function_role::ROLE_SWAP, "swapin_", &["swap_bio_read_end_io", "end_swap_bio_read"]),
    required(function_role::ROLE_SWAP, "swapin_", &["end_swap_bio_write"]),
    required(function_role::ROLE_LOG_WRITE, "xfs_", &["xlog_bio_end_io"]),
    required(function_role::ROLE_ENCRYPTED, "blk_crypto_fallback_keyslot", &["blk_crypto_fallback_encrypt_endio"]),
    required(function_role::ROLE_BIO_WAIT, "", &["bio_wait_end_io", "submit_bio_wait_endio"]),
    required(function_role::ROLE_RESYNC, "raid1_sync_request", &["end_sync_read"]),
    required(function_role::ROLE_RESYNC, "raid1_sync_request", &["end_sync_write"]),
    required(function_role::ROLE_RESYNC, "raid10_sync_request", &["end_reshape_read"]),
    required(function_role::ROLE_RESYNC, "raid10_sync_request", &["end_reshape_write"]),
    required(function_role::ROLE_PARITY_RAID, "raid5_sync_request", &["raid5_end_read_request"]),
    required(function_role::ROLE_PARITY_RAID, "raid5_sync_request", &["raid5_end_write_request"]),
    required(function_role::ROLE_BTRFS, "btrfs_", &["btrfs_simple_end_io"]),
    required(function_role::ROLE_BTRFS, "btrfs_", &["btrfs_orig_write_end_io"]),
    required(function_role::ROLE_BTRFS_MIRROR, "btrfs_", &["btrfs_clone_write_end_io"]),
    required(function_role::ROLE_BTRFS_DIRECT, "btrfs_", &["btrfs_dio_end_io", "btrfs_end_dio_bio"]),
    required(function_role::ROLE_BTRFS_COMPRESSED, "btrfs_", &["end_bbio_compressed_read", "end_compressed_bio_read"]),
    required(function_role::ROLE_BTRFS_COMPRESSED, "btrfs_", &["end_bbio_compressed_write", "end_compressed_bio_write"]),
    required(function_role::ROLE_AIO, "aio_", &["aio_complete_rw"]),
    required(function_role::ROLE_URING, "io_uring_", &["io_complete_rw"]),
    required(function_role::ROLE_URING, "io_uring_", &["io_complete_rw_iopoll"]),
    required(function_role::ROLE_PAGE_WAKE, "", &["wake_page_function"]),
    required(function_role::ROLE_RWSEM, "", &["rwsem_down_read_slowpath"]),
    required(function_role::ROLE_RWSEM, "", &["rwsem_down_write_slowpath"]),
    required(function_role::ROLE_MUTEX, "", &["__mutex_lock"]),
    required(function_role::ROLE_PERCPU_RWSEM, "", &["percpu_rwsem_wait"]),
    required(function_role::ROLE_SOCKET_WAKE, "sock_def_", &["sock_def_readable"]),
    required(function_role::ROLE_SOCKET_WAKE, "sock_def_", &["sock_def_wakeup"]),
    required(function_role::ROLE_BACKLOG, "sock_def_", &["process_backlog"]),
    required(function_role::ROLE_OWN_SOFTIRQ, "", &["__local_bh_enable_ip"]),
];

/// The functions that the collector recognises in the stack of a sleep.
#[rustfmt::skip]
const SLEEP_FUNCTIONS: &[Function<Sign>] = &[
    required(Sign::Disk, "xfs_", &["xfs_buf_iowait", "__xfs_buf_submit"]),
    required(Sign::Disk, "xfs_", &["xfs_bwrite"]),
    required(Sign::Disk, "xfs_", &["_xfs_buf_read"]),
    required(Sign::Disk, "xfs_", &["xfs_buf_read_uncached"]),
    required(Sign::Disk, "btrfs_", &["btrfs_start_ordered_extent_nowriteback", "btrfs_start_ordered_extent"]),
    required(Sign::Buffer, "xfs_", &["xfs_buf_lock"]),
    required(Sign::GroupLock, "xfs_", &["xfs_read_agf"]),
    required(Sign::GroupLock, "xfs_", &["xfs_read_agi"]),
    required(Sign::Dirty, "", &["balance_dirty_pages_ratelimited_flags", "balance_dirty_pages_ratelimited"]),
    inlinable(Sign::Dirty, "", &["balance_dirty_pages"]),
    required(Sign::Journal, "jbd2_", &["jbd2_log_wait_commit"]),
    required(Sign::Journal, "jbd2_", &["start_this_handle"]),
    required(Sign::Journal, "jbd2_", &["__jbd2_log_wait_for_space"]),
    required(Sign::Journal, "jbd2_", &["jbd2_fc_begin_commit"]),
    inlinable(Sign::Journal, "jbd2_", &["wait_transaction_locked"]),
    inlinable(Sign::Journal, "jbd2_", &["add_transaction_credits"]),
    required(Sign::Journal, "xfs_", &["xfs_log_force"]),
    required(Sign::Journal, "xfs_", &["xfs_log_force_seq"]),
    required(Sign::Journal, "xfs_", &["xlog_wait_on_iclog"]),
    required(Sign::Journal, "xfs_", &["xlog_cil_force_seq"]),
    required(Sign::Journal, "xfs_", &["xlog_grant_head_wait"]),
    required(Sign::Journal, "xfs_", &["xlog_cil_commit"]),
    required(Sign::Journal, "xfs_", &["xfs_iunpin_wait"]),
    inlinable(Sign::Journal, "xfs_", &["xlog_force_lsn"]),
    required(Sign::Journal, "btrfs_", &["btrfs_sync_log"]),
    required(Sign::Journal, "btrfs_", &["btrfs_commit_transaction"]),
    required(Sign::Journal, "btrfs_", &["wait_for_commit"]),
    required(Sign::Journal, "btrfs_", &["wait_current_trans"]),
    inlinable(Sign::Journal, "btrfs_", &["wait_log_commit"]),
    required(Sign::Of(Cause::IoLimit, "io.cost"), "ioc_rqos_", &["ioc_rqos_throttle"]),
    required(Sign::Of(Cause::IoLimit, "io.latency"), "iolatency_", &["blkcg_iolatency_throttle"]),
    required(Sign::Of(Cause::IoLimit, ""), "blkcg_", &["blkcg_maybe_throttle_current"]),
    required(Sign::Of(Cause::Swap, ""), "swapin_", &["do_swap_page"]),
    required(Sign::Of(Cause::Memory, ""), "mem_cgroup_charge", &["__mem_cgroup_handle_over_high", "mem_cgroup_handle_over_high"]),
    required(Sign::Of(Cause::Memory, ""), "", &["reclaim_throttle"]),
];

/// Families of functions, by how their names start.
const FAMILIES: &[(Sign, &[&str])] = &[
    (Sign::Of(Cause::Swap, ""), &["swap_read", "swap_write", "swapin_", "shmem_swapin"]),
    (Sign::Of(Cause::Memory, COMPACTION), &[COMPACTION]),
    (Sign::Of(Cause::Memory, ""), &["migration_entry_wait", "try_to_free_"]),
    (
        Sign::Of(Cause::Lock, "semaphore"),
        &["rwsem_down_", "percpu_rwsem_", "percpu_down_", "down_common"],
    ),
    (Sign::Of(Cause::Lock, "mutex"), &["mutex_lock", "rt_mutex_slowlock"]),
    (Sign::Of(Cause::Lock, "file"), &["locks_lock_inode_wait", "flock_lock_inode", "do_lock_file"]),
    (Sign::Of(Cause::Lock, "lease"), &["break_lease"]),
    (Sign::Local, &["fuse_passthrough", "backing_file_"]),
    (Sign::Of(Cause::RemoteFs, "fuse"), &["request_wait_answer", "fuse_"]),
    (Sign::Of(Cause::RemoteFs, "nfs"), &["rpc_", "nfs_", "nfs3_", "nfs4_"]),
    (Sign::Of(Cause::RemoteFs, "cifs"), &["cifs_", "smb2_", "SMB2_", "compound_send_recv"]),
    (Sign::Of(Cause::RemoteFs, "ceph"), &["ceph_"]),
    (Sign::Of(Cause::RemoteFs, "9p"), &["p9_", "v9fs_"]),
];

/// `function` must have no compiler suffix, such as `.isra.0`.
pub fn sign_of(function: &str) -> Option<Sign> {
    let known = SLEEP_FUNCTIONS.iter().find(|it| it.names.contains(&function)).map(|it| it.role);
    let is_of = |start: &&str| function.trim_start_matches('_').starts_with(start);
    known.or_else(|| {
        FAMILIES.iter().find(|(_, starts)| starts.iter().any(is_of)).map(|&(sign, _)| sign)
    })
}

pub fn fill(settings: &mut settings) {
    let all = FUNCTIONS.iter().flat_map(|it| it.names.iter().map(move |name| (it.role, name)));
    for (index, (role, name)) in all.enumerate() {
        settings.function_roles[index] = role.0 as u8;
        settings.function_names[index] = name
            .bytes()
            .fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    }
}

/// The functions that a kernel should have and does not.
#[derive(Debug, Default, PartialEq)]
pub struct AbsentFunctions {
    pub renamed: Vec<&'static str>,
    pub perhaps_inlined: Vec<&'static str>,
}

impl AbsentFunctions {
    /// `symbols` is the text of /proc/kallsyms. A module that is not loaded is not checked.
    pub fn from_symbols(symbols: &str) -> Self {
        let names = symbols.lines().filter_map(|line| line.split([' ', '\t', '.']).nth(2));
        let names: FxHashSet<&str> = names.collect();
        let mut absent = Self::default();
        absent.add(FUNCTIONS, &names);
        absent.add(SLEEP_FUNCTIONS, &names);
        absent
    }

    fn add<R>(&mut self, functions: &[Function<R>], names: &FxHashSet<&str>) {
        for function in functions {
            if !function.names.iter().any(|name| names.contains(name))
                && names.iter().any(|name| name.starts_with(function.subsystem_prefix))
            {
                let list = if function.may_be_inlined {
                    &mut self.perhaps_inlined
                } else {
                    &mut self.renamed
                };
                list.push(function.names[0]);
            }
        }
    }
}

/// Whether a function at the top of a kernel stack is only there because of the tracing.
pub fn is_tracing_frame(function: &str) -> bool {
    ["bpf_", "__bpf_", "__traceiter_", "0x"].iter().any(|prefix| function.starts_with(prefix))
}
