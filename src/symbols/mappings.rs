//! Remembers which code each process has mapped where, and keeps those files open.
//!
//! An open file keeps its filesystem busy, so it is closed soon after its last process has ended.
//! Processes share one descriptor for each file, and both are limited in number.

use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use procfs::FromBufRead;
use procfs::process::{MMPermissions, MMapPath, MemoryMap, MemoryMaps};
use rustc_hash::FxHashMap;

use super::binary::{Binary, Identity};
use crate::model::{Name, Process};

const MAX_PROCESSES: usize = 2048;
/// Half of the usual limit on open files.
const MAX_BINARIES: usize = 512;
const MAX_GENERATIONS: usize = 4;
/// How long an ended process's last stacks may take to arrive.
const GRACE: Duration = Duration::from_secs(2);

/// One executable mapping.
pub struct Region {
    pub addresses: Range<u64>,
    /// The offset in the file at which it starts.
    pub offset: u64,
    /// `None` for generated code.
    pub module: Option<Name>,
    pub binary: Option<Arc<Binary>>,
}

/// A process's regions, in rising order.
pub struct Layout(Vec<Region>);

impl Layout {
    pub fn find(&self, address: u64) -> Option<&Region> {
        let index = self.0.partition_point(|region| region.addresses.end <= address);
        self.0.get(index).filter(|region| region.addresses.contains(&address))
    }
}

struct ProcessLayouts {
    /// Oldest first.
    generations: Vec<(u64, Arc<Layout>)>,
    used: Instant,
    ended: Option<Instant>,
}

pub struct Layouts {
    processes: FxHashMap<Process, ProcessLayouts>,
    binaries: FxHashMap<Identity, Weak<Binary>>,
    vdso: Option<Arc<Binary>>,
}

impl Layouts {
    pub fn new() -> Self {
        let vdso = Binary::vdso().map(Arc::new);
        Self { processes: FxHashMap::default(), binaries: FxHashMap::default(), vdso }
    }

    /// That generation's layout; failing that the present one; failing that the last one seen.
    pub fn get(&mut self, process: Process, generation: u64) -> Option<Arc<Layout>> {
        if let Some(known) = self.processes.get_mut(&process) {
            known.used = Instant::now();
            let exact = known.generations.iter().find(|(seen, _)| *seen == generation);
            if let Some((_, layout)) = exact {
                return Some(layout.clone());
            }
        }
        let Some(layout) = self.read(process.pid?).map(Arc::new) else {
            return Some(self.processes.get(&process)?.generations.last()?.1.clone());
        };
        let fresh = ProcessLayouts { generations: Vec::new(), used: Instant::now(), ended: None };
        let generations = &mut self.processes.entry(process).or_insert(fresh).generations;
        if generations.len() == MAX_GENERATIONS {
            generations.remove(0);
        }
        generations.push((generation, layout.clone()));
        if self.processes.len() > MAX_PROCESSES {
            self.evict();
        }
        Some(layout)
    }

    pub fn sweep(&mut self) {
        self.processes.retain(|process, known| {
            let exists = |pid| Path::new(&format!("/proc/{pid}")).exists();
            if known.ended.is_none() && !process.pid.is_some_and(exists) {
                known.ended = Some(Instant::now());
            }
            known.ended.is_none_or(|ended| ended.elapsed() < GRACE)
        });
    }

    /// Forgets the process that was used longest ago, if there is any.
    fn evict(&mut self) -> bool {
        let oldest = self.processes.iter().min_by_key(|(_, known)| known.used);
        let oldest = oldest.map(|(process, _)| *process);
        oldest.is_some_and(|process| self.processes.remove(&process).is_some())
    }

    fn read(&mut self, pid: u32) -> Option<Layout> {
        // Once the main thread has ended, only the others show the mappings.
        let (task, maps) = maps_of(pid).or_else(|| {
            let tasks = procfs::process::Process::new(pid as i32).ok()?.tasks().ok()?;
            tasks.flatten().find_map(|task| maps_of(task.tid as u32))
        })?;
        let code = maps.iter().filter(|map| map.perms.contains(MMPermissions::EXECUTE));
        Some(Layout(code.map(|map| self.region(task, map)).collect()))
    }

    fn region(&mut self, task: u32, map: &MemoryMap) -> Region {
        let (module, binary) = match &map.pathname {
            MMapPath::Vdso => (Some("[vdso]".into()), self.vdso.clone()),
            MMapPath::Path(path) => {
                let path = path.to_string_lossy();
                let path = path.trim_end_matches(" (deleted)");
                (Some(path.into()), pin(task, map, path).and_then(|binary| self.share(binary)))
            }
            _ => (None, None),
        };
        Region { addresses: map.address.0..map.address.1, offset: map.offset, module, binary }
    }

    fn share(&mut self, binary: Binary) -> Option<Arc<Binary>> {
        if let Some(held) = self.binaries.get(&binary.identity).and_then(Weak::upgrade) {
            return Some(held);
        }
        loop {
            self.binaries.retain(|_, held| held.strong_count() > 0);
            if self.binaries.len() < MAX_BINARIES {
                break;
            }
            self.evict().then_some(())?;
        }
        let binary = Arc::new(binary);
        self.binaries.insert(binary.identity, Arc::downgrade(&binary));
        Some(binary)
    }
}

fn maps_of(task: u32) -> Option<(u32, MemoryMaps)> {
    let text = std::fs::read(format!("/proc/{task}/maps")).ok().filter(|text| !text.is_empty())?;
    Some((task, MemoryMaps::from_buf_read(String::from_utf8_lossy(&text).as_bytes()).ok()?))
}

/// Opens a mapping's file. `map_files` is exact, but needs a capability and a live process. A path
/// may have come to name another file, so the inode must match. Outside the process's root the
/// device must match too. Inside it cannot be required to, since overlayfs and btrfs show one
/// number in `maps` and another to `stat`.
fn pin(task: u32, map: &MemoryMap, path: &str) -> Option<Binary> {
    let (start, end) = map.address;
    let device = rustix::fs::makedev(map.dev.0 as u32, map.dev.1 as u32);
    let by_name =
        |path: &str| Binary::pin(path.as_ref()).filter(|file| file.identity.inode == map.inode);
    Binary::pin(format!("/proc/{task}/map_files/{start:x}-{end:x}").as_ref())
        .or_else(|| by_name(&format!("/proc/{task}/root{path}")))
        .or_else(|| by_name(path).filter(|file| file.identity.device == device))
}
