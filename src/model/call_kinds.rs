//! The names of system calls.

use super::Kind;
use super::kinds::kinds;

kinds! {
    /// System calls, each with its variants: `Stat` is also `fstat` and `statx`.
    CallKind {
        Read = "read",
        Pread = "pread",
        Readv = "readv",
        Preadv = "preadv",
        Write = "write",
        Pwrite = "pwrite",
        Writev = "writev",
        Pwritev = "pwritev",
        Fsync = "fsync",
        Fdatasync = "fdatasync",
        SyncFileRange = "sync_file_range",
        Syncfs = "syncfs",
        Sync = "sync",
        Msync = "msync",
        Sendfile = "sendfile",
        Splice = "splice",
        CopyFileRange = "copy_file_range",
        IoSubmit = "io_submit",
        IoUringEnter = "io_uring_enter",
        /// A page fault that slept.
        PageFault = "page_fault",
        /// From here to `Umount`, calls about a file and not its data.
        Stat = "stat",
        Open = "open",
        Close = "close",
        Rename = "rename",
        Unlink = "unlink",
        Mkdir = "mkdir",
        Rmdir = "rmdir",
        Mknod = "mknod",
        Link = "link",
        Symlink = "symlink",
        Readlink = "readlink",
        Getdents = "getdents",
        Fallocate = "fallocate",
        Truncate = "truncate",
        Chmod = "chmod",
        Chown = "chown",
        Utimes = "utimes",
        Access = "access",
        Xattr = "xattr",
        Statfs = "statfs",
        Chdir = "chdir",
        Readahead = "readahead",
        Fadvise = "fadvise",
        Mount = "mount",
        Umount = "umount",
        /// `--calls` does not follow the rest, but a thread can stall in them.
        Flock = "flock",
        Fcntl = "fcntl",
        Ioctl = "ioctl",
        Execve = "execve",
        Mmap = "mmap",
        Munmap = "munmap",
        Mprotect = "mprotect",
        Madvise = "madvise",
        Brk = "brk",
        Fork = "fork",
        Exit = "exit",
        IoGetevents = "io_getevents",
        Futex = "futex",
        Semop = "semop",
        Poll = "poll",
        Select = "select",
        EpollWait = "epoll_wait",
        Recv = "recv",
        Send = "send",
        Connect = "connect",
        Accept = "accept",
        Wait = "wait",
        Sleep = "sleep",
        /// Any other call. With `--stacks`, a call that is not followed is reported as this after a
        /// long wait.
        Other = "other",
    }
}

impl CallKind {
    pub fn is_read(self) -> bool {
        matches!(self, Self::Read | Self::Pread | Self::Readv | Self::Preadv)
    }

    /// A write, or a copy to a file.
    pub fn is_write(self) -> bool {
        use CallKind::*;
        matches!(self, Write | Pwrite | Writev | Pwritev | Sendfile | Splice | CopyFileRange)
    }

    pub fn is_sync(self) -> bool {
        use CallKind::*;
        matches!(self, Fsync | Fdatasync | SyncFileRange | Syncfs | Sync | Msync)
    }

    /// Whether it waits for pages to be written, whoever dirtied them.
    pub fn awaits_writeback(self) -> bool {
        self.is_sync() || self == Self::Umount
    }

    /// Whether it waits for all the dirty pages of a filesystem, and not only for those of its
    /// file.
    pub fn flushes_filesystem(self) -> bool {
        matches!(self, Self::Sync | Self::Syncfs | Self::Umount)
    }

    /// The caller chooses how many requests to keep in flight.
    pub fn is_async(self) -> bool {
        matches!(self, Self::IoSubmit | Self::IoGetevents | Self::IoUringEnter)
    }

    pub fn is_metadata(self) -> bool {
        (Self::Stat..=Self::Umount).contains(&self)
    }

    /// Whether an interruptible sleep in it can be a wait for another thread.
    #[inline]
    pub fn can_await_thread(self) -> bool {
        self.is_read() || self.is_write() || (Self::Futex..=Self::Connect).contains(&self)
    }
}
