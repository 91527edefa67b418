//! New filesystems that do no I/O of their own accord while a test runs.

use super::{Disk, Scratch, command, run};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fs {
    Ext4,
    /// Needs a disk of 300 MiB.
    Xfs,
    /// Needs a disk of 128 MiB.
    Btrfs,
}

pub struct Mount<'a> {
    pub path: String,
    disk: Option<&'a Disk>,
    _folder: Scratch,
}

impl Disk {
    /// Makes a filesystem and mounts it. Add faults afterwards; unmounting clears them.
    #[track_caller]
    pub fn mount(&self, fs: Fs) -> Mount<'_> {
        let mut mount = Mount::new(&self.path, fs, "");
        mount.disk = Some(self);
        self.settle();
        mount
    }
}

/// Otherwise ext4 commits on a timer, and reads its bitmaps at some time after it is mounted.
pub const EXT4_QUIET: &str = "commit=600,no_prefetch_block_bitmaps";

impl Mount<'_> {
    /// Makes a filesystem on any device, and mounts it with these further options.
    #[track_caller]
    pub fn new(device: &str, fs: Fs, options: &str) -> Self {
        let (kind, make, quiet) = match fs {
            Fs::Ext4 => {
                ("ext4", "-F -b 4096 -O encrypt -E nodiscard,lazy_itable_init=0", EXT4_QUIET)
            }
            Fs::Xfs => ("xfs", "-f -K", ""),
            Fs::Btrfs => ("btrfs", "-f -K", "commit=300,nodiscard"),
        };
        run(&format!("mkfs.{kind} -q {make} {device}"));
        Self::at_scratch(&format!("-t {kind} -o noatime,{quiet},{options} {device}"))
    }

    /// Mounts on a new folder whatever these arguments of `mount` name.
    #[track_caller]
    pub fn at_scratch(arguments: &str) -> Self {
        Self::by(|point| drop(run(&format!("mount {arguments} {point}"))))
    }

    /// Has `mount` mount something on a new folder.
    pub fn by(mount: impl FnOnce(&str)) -> Self {
        let folder = Scratch::new();
        mount(&folder.path);
        Self { path: folder.path.clone(), disk: None, _folder: folder }
    }

    pub fn file(&self, name: &str) -> String {
        format!("{}/{name}", self.path)
    }

    /// Writes out this filesystem, and no other.
    #[track_caller]
    pub fn sync(&self) {
        run(&format!("sync --file-system {}", self.path));
    }
}

impl Drop for Mount<'_> {
    fn drop(&mut self) {
        if let Some(disk) = self.disk {
            disk.clear_faults();
        }
        let _ = command(&format!("umount --lazy {}", self.path)).output();
    }
}
