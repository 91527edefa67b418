//! Gives ids and paths to files, and remembers who last dirtied each region of them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::disks::Disks;
use super::emitter::Emitter;
use super::host::Host;
use crate::capture::wire::{self, file_record, limit};
use crate::host::devices::Number;
use crate::host::mounts::{MountUser, Namespace};
use crate::model::{DeviceId, Event, File, FileId, Thread, ThreadId};

/// At least this many of the latest files and dirtied regions are kept, and at most twice as many.
const FILES: usize = 7000;
const REGIONS: usize = 110_000;
const FILESYSTEMS: usize = 1024;

/// A map with two generations. When the young one is full, entries unused since it began are
/// dropped.
struct RecentMap<V> {
    young: FxHashMap<u64, V>,
    old: FxHashMap<u64, V>,
}

impl<V> Default for RecentMap<V> {
    fn default() -> Self {
        Self { young: FxHashMap::default(), old: FxHashMap::default() }
    }
}

impl<V> RecentMap<V> {
    #[inline]
    fn get(&mut self, key: u64) -> Option<&mut V> {
        match self.young.entry(key) {
            std::collections::hash_map::Entry::Occupied(entry) => Some(entry.into_mut()),
            std::collections::hash_map::Entry::Vacant(entry) => {
                Some(entry.insert(self.old.remove(&key)?))
            }
        }
    }

    /// Returns the entries that it drops to make room, if any.
    fn insert(&mut self, key: u64, value: V, most: usize) -> Option<FxHashMap<u64, V>> {
        let forgotten = (self.young.len() >= most)
            .then(|| std::mem::replace(&mut self.old, std::mem::take(&mut self.young)));
        self.young.insert(key, value);
        forgotten
    }
}

/// The files and the dirtied regions that were used most recently.
#[derive(Default)]
pub struct Files {
    by_key: RecentMap<(FileId, Arc<File>)>,
    dirtiers: RecentMap<ThreadId>,
    /// Emptied whenever disks change.
    devices: FxHashMap<(Number, u64), Option<(String, DeviceId)>>,
    disks_version: u32,
    /// A generation of files has aged, so the programs must announce again the files in use.
    pub aged: bool,
    /// Files that no new request will name.
    pub retired: Vec<FileId>,
    last_id: u32,
}

impl Files {
    #[inline]
    pub fn id(&mut self, key: u64) -> Option<FileId> {
        if key == 0 { None } else { self.by_key.get(key).map(|&mut (id, _)| id) }
    }

    #[inline]
    pub fn at(&mut self, file_region: u64) -> Option<FileId> {
        self.id(file_region >> limit::REGION_BITS.0)
    }

    pub fn dirtier(&mut self, file_region: u64) -> Option<ThreadId> {
        self.dirtiers.get(file_region).copied()
    }

    /// `thread` is the thread that used the file.
    pub fn announce(
        &mut self,
        record: &file_record,
        thread: Option<&Thread>,
        disks: &mut Disks,
        host: &mut dyn Host,
        out: &mut Emitter,
    ) {
        let number = wire::number(record.dev);
        let (inode, version) = (record.mount_namespace, record.mounts_version);
        let user =
            MountUser { thread, namespace: (inode != 0).then_some(Namespace { inode, version }) };
        let (within, mounted) = if record.as_given != 0 {
            (String::new(), Some(self.given_path(record)))
        } else {
            let within = wire::path(&record.path, record.path_bytes, record.path_whole);
            let on_mount = record.is_device == 0;
            let mounted = on_mount.then(|| host.path(number, Path::new(&within), user)).flatten();
            (within, mounted)
        };
        let has_changed =
            std::mem::replace(&mut self.disks_version, disks.version()) != disks.version();
        if has_changed || self.devices.len() >= FILESYSTEMS {
            self.devices.clear();
        }
        // An anonymous device number is reused, and may be visible in only some mount namespaces.
        let key = (number, if number.0 == 0 { version } else { 0 });
        let backing = self.devices.get(&key).cloned().unwrap_or_else(|| {
            let block = host.device(number, user)?;
            disks.device_of(&block, host, out).map(|id| (block, id))
        });
        let is_placed = mounted.is_some() || record.is_device != 0;
        if is_placed || backing.is_some() {
            self.devices.insert(key, backing.clone());
        }
        let device_name = || {
            backing
                .as_ref()
                .map_or(format!("{}:{}", number.0, number.1), |(block, _)| block.clone())
        };
        let path = match mounted {
            Some(path) => path.to_string_lossy().into_owned(),
            None if record.is_device != 0 => format!("/dev/{}", device_name()),
            None if within == "…" => format!("[{}] inode {}", device_name(), record.inode),
            None => format!("[{}]{within}", device_name()),
        };
        let device = backing.as_ref().map(|&(_, id)| id);
        if let Some((id, known)) = self.by_key.get(record.key) {
            // A file keeps its name when the kernel has dropped its dentry, and when its new user
            // cannot see the mount.
            if *known.path != path && within != "…" && (is_placed || known.path.starts_with('['))
            {
                *known = Arc::new(File { id: *id, path: path.into(), device });
                out.emit(Event::File(known.clone()));
            }
            return;
        }
        self.last_id = self.last_id.wrapping_add(1);
        let file = Arc::new(File { id: FileId(self.last_id), path: path.into(), device });
        out.emit(Event::File(file.clone()));
        if let Some(forgotten) = self.by_key.insert(record.key, (file.id, file), FILES) {
            self.aged = true;
            self.retired.extend(forgotten.into_values().map(|(id, _)| id));
        }
    }

    /// A path that a program gave, joined to the folder that it starts from.
    fn given_path(&mut self, record: &file_record) -> PathBuf {
        let cut = if record.path_whole == 0 { "…" } else { "" };
        let folder = self.by_key.get(record.inode).map_or("…", |(_, folder)| &folder.path);
        Path::new(folder).join(format!("{}{cut}", wire::name(&record.path))).components().collect()
    }

    /// `dirtier` is `None` for a thread that is not known.
    pub fn dirtied(&mut self, file_region: u64, dirtier: Option<ThreadId>) {
        self.dirtiers.old.remove(&file_region);
        match dirtier {
            Some(id) => drop(self.dirtiers.insert(file_region, id, REGIONS)),
            None => drop(self.dirtiers.young.remove(&file_region)),
        }
    }
}
