//! Owners that are not threads: a cgroup, where no more is known, and the kernel's housekeeping.
//! Each is defined as a process with one thread and no ids, so that every table has a row for it.

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::emitter::Emitter;
use super::threads::Threads;
use crate::capture::wire::{cgroup_record, limit};
use crate::model::{Name, Origin, ThreadId};

#[derive(Default)]
pub struct PseudoOwners {
    cgroups: FxHashMap<u32, Cgroup>,
    /// The id in each entry of the programs' `known_cgroups`. They will not announce it again.
    remembered_ids: FxHashMap<u32, u32>,
    /// Cgroups that were pushed out of that table, the latest last. Totals may still name them.
    displaced: IndexSet<u32, FxBuildHasher>,
    /// By name.
    housekeeping_owners: FxHashMap<String, ThreadId>,
}

struct Cgroup {
    path: Option<Name>,
    /// Defined at its first use.
    pseudo_owner: Option<ThreadId>,
}

impl PseudoOwners {
    pub fn announce(&mut self, record: &cgroup_record, threads: &mut Threads, out: &mut Emitter) {
        let (id, table_size) = (record.id, limit::KNOWN_CGROUPS.0);
        let path = || record.path().map(Name::from);
        self.cgroups.entry(id).or_insert_with(|| Cgroup { path: path(), pseudo_owner: None });
        self.displaced.extend(self.remembered_ids.insert(id % table_size, id));
        self.displaced.shift_remove(&id);
        if self.displaced.len() > table_size as usize
            && let Some(oldest) = self.displaced.shift_remove_index(0)
            && let Some(id) = self.cgroups.remove(&oldest).and_then(|it| it.pseudo_owner)
        {
            threads.retire_pseudo_owner(id, out);
        }
    }

    pub fn path(&self, id: u32) -> Option<Name> {
        self.cgroups.get(&id)?.path.clone()
    }

    pub fn cgroup(
        &mut self,
        id: u32,
        threads: &mut Threads,
        out: &mut Emitter,
    ) -> Option<ThreadId> {
        let cgroup = self.cgroups.get_mut(&id)?;
        let path = cgroup.path.as_ref()?;
        Some(*cgroup.pseudo_owner.get_or_insert_with(|| {
            let name = path.rsplit('/').find(|name| !name.is_empty()).unwrap_or("/");
            threads.define_pseudo_owner(&format!("(cgroup {name})"), Some(path.clone()), out)
        }))
    }

    /// The owner of a discard or a resync that the kernel thread named `by` submits.
    pub fn housekeeping(
        &mut self,
        origin: Origin,
        by: &str,
        threads: &mut Threads,
        out: &mut Emitter,
    ) -> ThreadId {
        // An array's threads are called md0_resync, md0_raid5 and so on.
        let name = match by.rsplit_once('_').filter(|_| origin == Origin::Resync) {
            Some((array, _)) => format!("({array} {origin})"),
            None => format!("({origin})"),
        };
        *self
            .housekeeping_owners
            .entry(name)
            .or_insert_with_key(|name| threads.define_pseudo_owner(name, None, out))
    }
}
