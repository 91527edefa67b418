//! The living processes and their ancestry, by the kernel's global ids.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::capture::wire::{fork_record, task_record};
use crate::model::{Nanos, Process};

/// How many generations of descendants `--children` covers.
const ANCESTORS: usize = 64;

#[derive(Default)]
pub struct Processes {
    by_tgid: FxHashMap<u32, Entry>,
}

struct Entry {
    process: Process,
    ancestors: Rc<[Process]>,
}

/// The programs use zero for an id that is not visible.
pub fn visible(id: u32) -> Option<u32> {
    (id != 0).then_some(id)
}

impl Processes {
    pub fn fork(&mut self, record: &fork_record) {
        let parent = self
            .by_tgid
            .get(&record.parent_tgid)
            .filter(|parent| parent.process.born == record.parent_born);
        let lineage = parent
            .into_iter()
            .flat_map(|parent| [&parent.process].into_iter().chain(&*parent.ancestors));
        let process = Process { pid: visible(record.local_pid), born: record.born };
        self.by_tgid.insert(
            record.tgid,
            Entry { process, ancestors: lineage.take(ANCESTORS).copied().collect() },
        );
    }

    pub fn exit(&mut self, tgid: u32, born: Nanos) {
        if self.by_tgid.get(&tgid).is_some_and(|entry| entry.process.born <= born) {
            self.by_tgid.remove(&tgid);
        }
    }

    /// Adds the listed processes that are not known, and returns their ids.
    pub fn add_listed(&mut self, listed: &[task_record]) -> Vec<u32> {
        let living: FxHashMap<_, _> = listed
            .iter()
            .filter(|task| task.process_alive != 0)
            .map(|task| (task.tgid, task))
            .collect();
        let process =
            |task: &task_record| Process { pid: visible(task.local_pid), born: task.process_born };
        let parent = |task: &&task_record| {
            living
                .get(&task.parent_tgid)
                .copied()
                .filter(|parent| parent.process_born == task.parent_born)
        };
        let mut added = Vec::new();
        for (&tgid, task) in &living {
            if self.by_tgid.get(&tgid).is_none_or(|entry| entry.process.born < task.process_born) {
                let ancestors = std::iter::successors(parent(task), parent)
                    .take(ANCESTORS)
                    .map(process)
                    .collect();
                self.by_tgid.insert(tgid, Entry { process: process(task), ancestors });
                added.push(tgid);
            }
        }
        added
    }

    pub fn retain(&mut self, mut keep: impl FnMut(u32, Process) -> bool) {
        self.by_tgid.retain(|&tgid, entry| keep(tgid, entry.process));
    }

    /// A process as it was first seen, and its ancestors.
    pub fn get(&self, tgid: u32, born: Nanos) -> Option<(Process, &[Process])> {
        let entry = self.by_tgid.get(&tgid).filter(|entry| entry.process.born == born)?;
        Some((entry.process, &entry.ancestors))
    }

    /// The same for whichever process has the id now.
    pub fn current(&self, tgid: u32) -> Option<(Process, &[Process])> {
        self.by_tgid.get(&tgid).map(|entry| (entry.process, &*entry.ancestors))
    }

    /// The process with a local pid, and its global id.
    pub fn find(&self, pid: u32) -> Option<(u32, Process)> {
        self.by_tgid
            .iter()
            .find(|(_, entry)| entry.process.pid == Some(pid))
            .map(|(&tgid, entry)| (tgid, entry.process))
    }

    /// The global ids of a process and, with `children`, of its descendants.
    pub fn family(&self, root: Process, children: bool) -> impl Iterator<Item = u32> {
        let members = self.by_tgid.iter().filter(move |(_, entry)| {
            entry.process == root || (children && entry.ancestors.contains(&root))
        });
        members.map(|(&tgid, _)| tgid)
    }
}
