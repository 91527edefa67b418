//! The system calls that are known by name, and which of their arguments name files.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;
#[cfg(target_arch = "aarch64")]
use syscalls::arm::Sysno as CompatSysno;
#[cfg(target_arch = "x86_64")]
use syscalls::x86::Sysno as CompatSysno;

use super::wire::{call_args, limit, settings};
use crate::model::CallKind::{self, *};

/// No architecture has them all. A name also stands for its variants in [`SUFFIXES`].
#[rustfmt::skip]
const CALLS: &[(call_args, CallKind, &str)] = &[
    (call_args::ARGS_READ, Read, "read"),
    (call_args::ARGS_READ_AT, Pread, "pread64"),
    (call_args::ARGS_FILE, Readv, "readv"),
    (call_args::ARGS_FILE, Preadv, "preadv preadv2"),
    (call_args::ARGS_WRITE, Write, "write"),
    (call_args::ARGS_FILE, Pwrite, "pwrite64"),
    (call_args::ARGS_WRITE, Writev, "writev"),
    (call_args::ARGS_FILE, Pwritev, "pwritev pwritev2"),
    (call_args::ARGS_SYNC_FILE, Fsync, "fsync"),
    (call_args::ARGS_SYNC_FILE, Fdatasync, "fdatasync"),
    (call_args::ARGS_SYNC_FILE, SyncFileRange, "sync_file_range sync_file_range2 arm_sync_file_range"),
    (call_args::ARGS_SYNC_FILE, Syncfs, "syncfs"),
    (call_args::ARGS_NO_FILE, Sync, "sync"),
    (call_args::ARGS_NO_FILE, Msync, "msync"),
    (call_args::ARGS_SENDFILE, Sendfile, "sendfile"),
    (call_args::ARGS_COPY, Splice, "splice"),
    (call_args::ARGS_COPY, CopyFileRange, "copy_file_range"),
    (call_args::ARGS_AIO_SUBMIT, IoSubmit, "io_submit"),
    (call_args::ARGS_URING, IoUringEnter, "io_uring_enter"),
    (call_args::ARGS_METADATA, Stat, "fstat"),
    (call_args::ARGS_PATH, Stat, "stat lstat"),
    (call_args::ARGS_PATH_AT, Stat, "newfstatat fstatat statx"),
    (call_args::ARGS_PATH, Open, "open creat"),
    (call_args::ARGS_PATH_AT, Open, "openat openat2"),
    (call_args::ARGS_CLOSE, Close, "close"),
    (call_args::ARGS_PATH, Rename, "rename"),
    (call_args::ARGS_PATH_AT, Rename, "renameat renameat2"),
    (call_args::ARGS_PATH, Unlink, "unlink"),
    (call_args::ARGS_PATH_AT, Unlink, "unlinkat"),
    (call_args::ARGS_PATH, Mkdir, "mkdir"),
    (call_args::ARGS_PATH_AT, Mkdir, "mkdirat"),
    (call_args::ARGS_PATH, Rmdir, "rmdir"),
    (call_args::ARGS_PATH, Mknod, "mknod"),
    (call_args::ARGS_PATH_AT, Mknod, "mknodat"),
    (call_args::ARGS_PATH, Link, "link"),
    (call_args::ARGS_PATH_AT, Link, "linkat"),
    (call_args::ARGS_SECOND_PATH, Symlink, "symlink"),
    (call_args::ARGS_SECOND_PATH_AT, Symlink, "symlinkat"),
    (call_args::ARGS_PATH, Readlink, "readlink"),
    (call_args::ARGS_PATH_AT, Readlink, "readlinkat"),
    (call_args::ARGS_METADATA, Getdents, "getdents"),
    (call_args::ARGS_METADATA, Fallocate, "fallocate"),
    (call_args::ARGS_METADATA, Truncate, "ftruncate"),
    (call_args::ARGS_PATH, Truncate, "truncate"),
    (call_args::ARGS_METADATA, Chmod, "fchmod"),
    (call_args::ARGS_PATH, Chmod, "chmod"),
    (call_args::ARGS_PATH_AT, Chmod, "fchmodat fchmodat2"),
    (call_args::ARGS_METADATA, Chown, "fchown"),
    (call_args::ARGS_PATH, Chown, "chown lchown"),
    (call_args::ARGS_PATH_AT, Chown, "fchownat"),
    (call_args::ARGS_PATH, Utimes, "utime utimes"),
    (call_args::ARGS_PATH_AT, Utimes, "utimensat futimesat"),
    (call_args::ARGS_PATH, Access, "access"),
    (call_args::ARGS_PATH_AT, Access, "faccessat faccessat2"),
    (call_args::ARGS_METADATA, Xattr, "fgetxattr fsetxattr flistxattr fremovexattr"),
    (call_args::ARGS_PATH, Xattr, "getxattr setxattr listxattr removexattr lgetxattr lsetxattr llistxattr lremovexattr"),
    (call_args::ARGS_METADATA, Statfs, "fstatfs"),
    (call_args::ARGS_PATH, Statfs, "statfs"),
    (call_args::ARGS_PATH, Chdir, "chdir"),
    (call_args::ARGS_METADATA, Readahead, "readahead"),
    (call_args::ARGS_METADATA, Fadvise, "fadvise64 fadvise64_64 arm_fadvise64_64"),
    (call_args::ARGS_SECOND_PATH, Mount, "mount"),
    (call_args::ARGS_NO_FILE, Mount, "fsconfig"),
    (call_args::ARGS_PATH, Umount, "umount umount2"),
    (call_args::ARGS_FLOCK, Flock, "flock"),
    (call_args::ARGS_FCNTL, Fcntl, "fcntl"),
    (call_args::ARGS_CONTROL, Ioctl, "ioctl"),
    (call_args::ARGS_UNNAMED_FILES, Execve, "execve execveat"),
    (call_args::ARGS_UNNAMED_FILES, Mmap, "mmap mmap2"),
    (call_args::ARGS_UNNAMED_FILES, Munmap, "munmap"),
    (call_args::ARGS_NONE, Mprotect, "mprotect"),
    (call_args::ARGS_NONE, Madvise, "madvise"),
    (call_args::ARGS_NONE, Brk, "brk"),
    (call_args::ARGS_NONE, Fork, "clone clone3 fork vfork"),
    (call_args::ARGS_UNNAMED_FILES, Exit, "exit exit_group"),
    (call_args::ARGS_AIO_WAIT, IoGetevents, "io_getevents io_pgetevents"),
    (call_args::ARGS_FUTEX, Futex, "futex"),
    (call_args::ARGS_NONE, Futex, "futex_waitv futex_wait"),
    (call_args::ARGS_NONE, Semop, "semop semtimedop"),
    (call_args::ARGS_POLL, Poll, "poll ppoll"),
    (call_args::ARGS_NONE, Select, "select _newselect pselect6"),
    (call_args::ARGS_EPOLL, EpollWait, "epoll_wait epoll_pwait epoll_pwait2"),
    (call_args::ARGS_NONE, Recv, "recv recvfrom recvmsg recvmmsg msgrcv mq_timedreceive"),
    (call_args::ARGS_SEND, Send, "send sendto sendmsg sendmmsg shutdown"),
    (call_args::ARGS_NONE, Send, "msgsnd mq_timedsend"),
    (call_args::ARGS_NONE, Connect, "connect"),
    (call_args::ARGS_NONE, Accept, "accept accept4"),
    (call_args::ARGS_NONE, Wait, "wait4 waitid waitpid"),
    (call_args::ARGS_NONE, Sleep, "nanosleep clock_nanosleep rt_sigtimedwait rt_sigsuspend pause"),
];

/// The suffixes of the variants that take wider numbers.
const SUFFIXES: [&str; 4] = ["", "_time64", "64", "32"];

/// By the numbers that `call_of` in bpf/files.h gives.
static TABLE: LazyLock<Vec<(call_args, CallKind)>> = LazyLock::new(|| {
    let each = CALLS
        .iter()
        .flat_map(|&(args, kind, names)| names.split(' ').map(move |name| (name, (args, kind))));
    let known = FxHashMap::from_iter(each);
    let mut table = vec![(call_args::ARGS_NONE, Other); limit::CALL_NUMBERS.0 as usize];
    let (native, compat) = table.split_at_mut(limit::NATIVE_CALLS.0 as usize);
    let enter = |table: &mut [_], number: i32, name: &str| {
        let found = SUFFIXES.iter().find_map(|suffix| known.get(name.strip_suffix(suffix)?));
        if let Some((entry, &found)) = table.get_mut(number as usize).zip(found) {
            *entry = found;
        }
    };
    syscalls::Sysno::iter().for_each(|call| enter(native, call.id(), call.name()));
    CompatSysno::iter().for_each(|call| enter(compat, call.id(), call.name()));
    table
});

pub fn fill(settings: &mut settings) {
    settings.call_args.iter_mut().zip(&*TABLE).for_each(|(entry, (args, _))| *entry = args.0 as u8);
}

#[inline]
pub fn call_kind(number: u32) -> CallKind {
    TABLE.get(number as usize).map_or(Other, |&(_, kind)| kind)
}

/// Decodes the `call` field of a wait's facts.
#[inline]
pub fn call_of_wait(field: u16) -> Option<CallKind> {
    match u32::from(field).checked_sub(limit::CALL_BIAS.0) {
        Some(number) => Some(call_kind(number)),
        None => (field > 0).then_some(PageFault),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_widths_of_program_have_their_own_numbers() {
        let native = [libc::SYS_flock, libc::SYS_getdents64, libc::SYS_epoll_pwait2, 452, 455];
        let kinds = [Flock, Getdents, EpollWait, Chmod, Futex];
        assert_eq!(native.map(|number| call_kind(number as u32)), kinds);
        // These are the same on i386 and on ARM: read, flock, fcntl64, futex_time64 and stat64.
        let compat =
            [3, 143, 221, 422, 195].map(|number| call_kind(limit::NATIVE_CALLS.0 + number));
        assert_eq!(compat, [Read, Flock, Fcntl, Futex, Stat]);
    }
}
