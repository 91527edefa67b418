//! Where filesystems are mounted, to turn a path within one into the path that people know.
//!
//! That is the host's path, which is process 1's, even if iowatch runs in a container. Where the
//! host has none, it is the path in the mount namespace of the thread that used the file.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::devices::{Block, Number, split_number};
use super::mount_table::{self, Mount, MountTable};
use crate::model::Thread;

/// How many filesystems are remembered besides those in the watched tables.
const REMEMBERED: usize = 1024;
/// A thread that has exited has no table, so this many of its ancestors are asked.
const ANCESTORS: usize = 3;

/// Who used a filesystem.
#[derive(Clone, Copy, Default)]
pub struct MountUser<'a> {
    pub thread: Option<&'a Thread>,
    pub namespace: Option<Namespace>,
}

#[derive(Clone, Copy)]
pub struct Namespace {
    pub inode: u32,
    /// It changes with each mount, and no other namespace has had it.
    pub version: u64,
}

pub struct Mounts {
    host: WatchedTable,
    own: WatchedTable,
    own_namespace: Option<u32>,
    /// Mounts that have left iowatch's own table, since events are read a moment late.
    unmounted: FxHashMap<Number, Vec<Mount>>,
    /// By a namespace's version. The error is the exited thread through which the lookup failed.
    foreign: FxHashMap<(u64, Number), Result<Vec<Mount>, Option<u32>>>,
}

struct WatchedTable {
    path: String,
    /// The kernel signals changes of the table on this.
    file: Option<File>,
    table: MountTable,
}

impl WatchedTable {
    fn new(path: String) -> Self {
        let file = File::open(&path).ok();
        Self { table: MountTable::read(&path).unwrap_or_default(), path, file }
    }

    /// Returns the table from before, if it has changed.
    fn refresh(&mut self) -> Option<MountTable> {
        let watch = &mut [PollFd::new(self.file.as_ref()?, PollFlags::PRI)];
        let table = (poll(watch, Some(&Timespec::default())) != Ok(0))
            .then(|| MountTable::read(&self.path))??;
        Some(std::mem::replace(&mut self.table, table))
    }
}

impl Mounts {
    pub fn new() -> Self {
        Self {
            host: WatchedTable::new(mount_table::path_of(1)),
            own: WatchedTable::new(mount_table::path_of("self")),
            own_namespace: fs::metadata("/proc/self/ns/mnt").ok().map(|it| it.ino() as u32),
            unmounted: FxHashMap::default(),
            foreign: FxHashMap::default(),
        }
    }

    /// The path of a file, given its path within its filesystem.
    pub fn path(&mut self, filesystem: Number, within: &Path, user: MountUser) -> Option<PathBuf> {
        self.find(filesystem, user, |mounts| mount_table::path_through(mounts, within))
    }

    /// A filesystem's mount point. A bind mount of only a part, such as /etc/hosts, does not count.
    pub fn point(&mut self, filesystem: Number, user: MountUser) -> Option<PathBuf> {
        self.find(filesystem, user, |mounts| {
            let whole = mounts.iter().filter(|mount| mount.is_whole);
            whole.min_by_key(|mount| mount.root.as_os_str().len()).map(|mount| mount.point.clone())
        })
    }

    /// One of a filesystem's mounts, for what they all have in common.
    pub fn any(&mut self, filesystem: Number, user: MountUser) -> Option<Mount> {
        self.find(filesystem, user, |mounts| mounts.first().cloned())
    }

    /// The device of a filesystem, even one with an anonymous device number such as btrfs or an
    /// overlay.
    pub fn device(&mut self, filesystem: Number, user: MountUser) -> Option<Block> {
        if filesystem.0 != 0 {
            return Block::with_number(filesystem);
        }
        let backing =
            self.find(filesystem, user, |mounts| Some(mounts.first()?.backing.clone()))??;
        if backing.starts_with("/dev") {
            return Block::with_number(split_number(fs::metadata(backing).ok()?.rdev()));
        }
        // By the table alone: looking at the folder could hang on a stalled disk.
        let (under, _) = self.host.table.holding(&backing).filter(|(under, _)| under.0 != 0)?;
        Block::with_number(under)
    }

    /// The mount that holds one of iowatch's own paths, and its device.
    pub fn under(&mut self, path: &Path) -> Option<(Mount, Option<Block>)> {
        let (filesystem, mount) = self.own.table.holding(path)?;
        Some((mount.clone(), self.device(filesystem, MountUser::default())))
    }

    /// What `pick` makes of a filesystem's mounts on the host, or else of those that `user` sees.
    fn find<T>(
        &mut self,
        filesystem: Number,
        user: MountUser,
        pick: impl Fn(&[Mount]) -> Option<T>,
    ) -> Option<T> {
        self.refresh();
        if let Some(found) = self.host.table.0.get(&filesystem).and_then(|mounts| pick(mounts)) {
            return Some(found);
        }
        let tid = user.thread.and_then(|thread| thread.tid);
        match user.namespace {
            Some(Namespace { inode, .. }) if Some(inode) == self.own_namespace => {}
            Some(Namespace { version, .. }) => {
                let key = (version, filesystem);
                if self.foreign.get(&key).is_none_or(|it| it.as_ref().is_err_and(|&by| by != tid)) {
                    let seen = self.seen_by(user.thread, filesystem).ok_or(tid);
                    self.foreign.insert(key, seen);
                }
                return pick(self.foreign.get(&key)?.as_ref().ok()?);
            }
            None => {
                if let Some(mounts) = self.seen_by(user.thread, filesystem) {
                    return pick(&mounts);
                }
            }
        }
        pick(self.own.table.0.get(&filesystem).or(self.unmounted.get(&filesystem))?)
    }

    /// A filesystem's mounts as a thread sees them; `None` if that can no longer be found out.
    fn seen_by(&mut self, thread: Option<&Thread>, filesystem: Number) -> Option<Vec<Mount>> {
        let of = |id| {
            let mut table = MountTable::read(&mount_table::path_of(id))?;
            Some(table.0.remove(&filesystem).unwrap_or_default())
        };
        let Thread { tid, process, ancestors, .. } = thread?;
        let relatives = [process].into_iter().chain(ancestors.iter().take(ANCESTORS));
        let mut theirs = relatives.filter_map(|relative| of(relative.pid?));
        let mounts = tid.and_then(of).or_else(|| theirs.find(|mounts| !mounts.is_empty()))?;
        // The filesystem has moved to the thread's namespace.
        if !mounts.is_empty() {
            self.unmounted.remove(&filesystem);
        }
        Some(mounts)
    }

    fn refresh(&mut self) {
        self.host.refresh();
        if self.unmounted.len() + self.foreign.len() > REMEMBERED {
            (self.unmounted, self.foreign) = Default::default();
        }
        if let Some(before) = self.own.refresh() {
            self.unmounted.extend(before.0);
            self.unmounted.retain(|filesystem, _| !self.own.table.0.contains_key(filesystem));
        }
    }
}
