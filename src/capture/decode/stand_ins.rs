//! Owners that are no thread: a cgroup, where no more is known, and the kernel's housekeeping. Each
//! is defined as a process of one thread without ids, so that every table has a row for it.

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::out::Out;
use super::threads::Threads;
use crate::capture::wire::{cgroup_record, limit};
use crate::model::{Name, Origin, ThreadId};

#[derive(Default)]
pub struct StandIns {
    cgroups: FxHashMap<u32, Cgroup>,
    /// The id that the programs remember in each of their places, and will not announce again.
    places: FxHashMap<u32, u32>,
    /// Those that have lost their place, the latest last. Totals may still name them.
    displaced: IndexSet<u32, FxBuildHasher>,
    /// By name.
    chores: FxHashMap<String, ThreadId>,
}

struct Cgroup {
    path: Option<Name>,
    /// From its first use.
    stand_in: Option<ThreadId>,
}

impl StandIns {
    pub fn announce(&mut self, record: &cgroup_record, threads: &mut Threads, out: &mut Out) {
        let (id, room) = (record.id, limit::KNOWN_CGROUPS.0);
        let path = || record.path().map(Name::from);
        self.cgroups.entry(id).or_insert_with(|| Cgroup { path: path(), stand_in: None });
        self.displaced.extend(self.places.insert(id % room, id));
        self.displaced.shift_remove(&id);
        if self.displaced.len() > room as usize
            && let Some(oldest) = self.displaced.shift_remove_index(0)
            && let Some(id) = self.cgroups.remove(&oldest).and_then(|it| it.stand_in)
        {
            threads.retire_stand_in(id, out);
        }
    }

    pub fn path(&self, id: u32) -> Option<Name> {
        self.cgroups.get(&id)?.path.clone()
    }

    pub fn cgroup(&mut self, id: u32, threads: &mut Threads, out: &mut Out) -> Option<ThreadId> {
        let cgroup = self.cgroups.get_mut(&id)?;
        let path = cgroup.path.as_ref()?;
        Some(*cgroup.stand_in.get_or_insert_with(|| {
            let name = path.rsplit('/').find(|name| !name.is_empty()).unwrap_or("/");
            threads.define_stand_in(&format!("(cgroup {name})"), Some(path.clone()), out)
        }))
    }

    /// For a discard or a resync by the kernel thread of this name.
    pub fn chore(
        &mut self,
        origin: Origin,
        by: &str,
        threads: &mut Threads,
        out: &mut Out,
    ) -> ThreadId {
        // An array's threads are called md0_resync, md0_raid5 and so on.
        let name = match by.rsplit_once('_').filter(|_| origin == Origin::Resync) {
            Some((array, _)) => format!("({array} {origin})"),
            None => format!("({origin})"),
        };
        *self.chores.entry(name).or_insert_with_key(|name| threads.define_stand_in(name, None, out))
    }
}
