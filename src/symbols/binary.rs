//! A handle on an executable file that outlasts its name, its process and its container.

use std::fs::{File, Metadata};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use procfs::process::MMapPath;
use rustix::fs::{MemfdFlags, Mode, OFlags};

/// Tells files apart, and a file from what it was before it was written over.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Identity {
    pub device: u64,
    pub inode: u64,
    size: u64,
    modified: (i64, i64),
}

impl From<Metadata> for Identity {
    fn from(file: Metadata) -> Self {
        let modified = (file.mtime(), file.mtime_nsec());
        Self { device: file.dev(), inode: file.ino(), size: file.size(), modified }
    }
}

pub struct Binary {
    file: File,
    pub identity: Identity,
}

impl Binary {
    /// The observed process chooses the path, so nothing is really opened until it has proved to be
    /// a regular file: opening a device or a pipe could have side effects, or block.
    pub fn pin(path: &Path) -> Option<Self> {
        let handle = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?;
        Self::new(handle.into())
    }

    /// A copy of our own vDSO, which is that of every 64-bit process on this kernel.
    pub fn vdso() -> Option<Self> {
        let ourselves = procfs::process::Process::myself().ok()?;
        let maps = ourselves.maps().ok()?;
        let (start, end) = maps.iter().find(|map| map.pathname == MMapPath::Vdso)?.address;
        let mut image = vec![0; (end - start) as usize];
        ourselves.mem().ok()?.read_exact_at(&mut image, start).ok()?;
        let mut file = File::from(rustix::fs::memfd_create("vdso", MemfdFlags::CLOEXEC).ok()?);
        file.write_all(&image).ok()?;
        Self::new(file)
    }

    fn new(file: File) -> Option<Self> {
        let identity = file.metadata().ok().filter(Metadata::is_file)?.into();
        Some(Self { file, identity })
    }

    /// A path that opens the file for as long as `self` lives.
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.file.as_raw_fd()).into()
    }

    /// A file that was written over would give wrong names, and a fault where it has shrunk.
    pub fn is_intact(&self) -> bool {
        self.file.metadata().is_ok_and(|now| Identity::from(now) == self.identity)
    }
}
