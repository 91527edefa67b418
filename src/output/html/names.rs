//! Numbers the devices, threads, processes and files that the series refer to.

use std::collections::BTreeMap;
use std::hash::Hash;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Serialize, Serializer};

use super::tag::{OTHER_NUMBER, Tag, Task};
use crate::model::{
    DeviceRow, Name, Nanos, OTHER, Op, PcieLink, Place, Process, Snapshot, Thread, ThreadId,
    ThreadRow,
};

const MAX_DEVICES: usize = 256;

#[derive(Default, Serialize)]
pub struct Names {
    devices: NameTable<Name, Device>,
    threads: NameTable<ThreadId, ThreadName>,
    processes: NameTable<Process, ProcessName>,
    files: NameTable<Name, Name>,
}

/// Devices that had one name in turn are one here, as they are for `--device`.
#[derive(Default, Serialize)]
struct Device {
    name: Name,
    mapper: Option<Name>,
    disk: Option<Name>,
    below: Vec<Name>,
    pcie: Option<PcieLink>,
    /// The whole report's median and 99th percentile, which are finer than the buckets give.
    percentiles: Vec<(Op, Nanos, Nanos)>,
}

#[derive(Serialize)]
struct ThreadName {
    id: u32,
    comm: Option<Name>,
    tid: Option<u32>,
    process: u32,
}

#[derive(Serialize)]
struct ProcessName {
    comm: Name,
    pid: Option<u32>,
    cgroup: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    title: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    service: Option<Name>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    kernel: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    own: bool,
}

impl Names {
    /// Past the limit, `(other)`.
    pub fn device(&mut self, Place { device: name, disk }: &Place) -> u32 {
        let has_room = self.devices.all.len() < MAX_DEVICES || self.devices.all.contains_key(name);
        let (name, disk) =
            if has_room { (name.clone(), disk.clone()) } else { (OTHER.into(), None) };
        let entry =
            self.devices.enter(&name, || Device { name: name.clone(), ..Device::default() });
        entry.1.disk = disk.or(entry.1.disk.take());
        entry.0
    }

    /// `None` past the limit.
    pub fn device_row(&mut self, row: &DeviceRow) -> Option<u32> {
        self.device(&Place { device: row.device.clone(), disk: row.disk.clone() });
        let (number, device) = self.devices.all.get_mut(&row.device)?;
        (device.mapper, device.pcie) =
            (row.mapper.clone(), row.pcie.clone().or(device.pcie.take()));
        device.below.clone_from(&row.below);
        Some(*number)
    }

    pub fn add_summary(&mut self, summary: &Snapshot) {
        summary.devices.iter().for_each(|row| _ = self.device_row(row));
        let named = |name: &Name| summary.devices.iter().filter(|it| it.device == *name).count();
        for row in summary.devices.iter().filter(|row| named(&row.device) == 1) {
            let Some((_, device)) = self.devices.all.get_mut(&row.device) else { continue };
            let timed = row.ops.iter().filter_map(|(op, it)| Some((op, it.latency_ns.as_ref()?)));
            device.percentiles = timed.map(|(op, all)| (*op, all.p50, all.p99)).collect();
        }
    }

    pub fn file(&mut self, path: Option<&Name>) -> u32 {
        path.map_or(0, |path| self.files.enter(path, || path.clone()).0)
    }

    pub fn task(&mut self, thread: &Thread) -> Task {
        let name = || ProcessName {
            comm: thread.process_comm.clone(),
            pid: thread.process.pid,
            cgroup: thread.cgroup.clone(),
            title: None,
            service: None,
            kernel: thread.kernel,
            own: thread.own,
        };
        let process = self.processes.enter(&thread.process, name).0;
        let (id, tid) = (thread.id.0, thread.tid);
        let name = || ThreadName { id, comm: Some(thread.comm.clone()), tid, process };
        Task { thread: self.threads.enter(&thread.id, name).0, process }
    }

    /// Each process keeps its latest names.
    pub fn add_processes(&mut self, snapshot: &Snapshot, services: &BTreeMap<Name, Name>) {
        for row in &snapshot.processes {
            let Some(process) = row.process else { continue };
            let name = || ProcessName {
                comm: row.comm.clone(),
                pid: row.pid,
                cgroup: row.cgroup.clone(),
                title: row.title.clone(),
                service: row.cgroup.as_ref().and_then(|it| services.get(it)).cloned(),
                kernel: row.kernel,
                own: row.own,
            };
            let entry = self.processes.enter(&process, name);
            entry.1 = name();
        }
    }

    /// After [`Self::add_processes`].
    pub fn thread_row(&mut self, row: &ThreadRow) -> Task {
        let process =
            row.process.and_then(|it| self.processes.all.get(&it)).map_or(OTHER_NUMBER, |it| it.0);
        let Some(id) = row.who.thread else { return Task { thread: OTHER_NUMBER, process } };
        let name =
            || ThreadName { id: id.0, comm: row.who.comm.clone(), tid: row.who.tid, process };
        let entry = self.threads.enter(&id, name);
        entry.1 = name();
        Task { thread: entry.0, process }
    }

    pub fn len(&self) -> usize {
        self.threads.all.len() + self.processes.all.len() + self.files.all.len()
    }

    /// Forgets the names that none of `tags` has.
    pub fn keep_only(&mut self, tags: impl Iterator<Item = Tag>) {
        let [mut threads, mut processes, mut files] = [(); 3].map(|()| FxHashSet::default());
        for Tag { task, sender, file, .. } in tags {
            threads.extend([task.thread, sender.thread]);
            processes.extend([task.process, sender.process]);
            files.insert(file);
        }
        self.threads.all.retain(|_, it| threads.contains(&it.0));
        self.processes.all.retain(|_, it| processes.contains(&it.0));
        self.files.all.retain(|_, it| files.contains(&it.0));
    }
}

/// Gives each key a number that is never reused. It serialises as pairs of a number and a value.
struct NameTable<K, V> {
    all: FxHashMap<K, (u32, V)>,
    last: u32,
}

impl<K, V> Default for NameTable<K, V> {
    fn default() -> Self {
        Self { all: FxHashMap::default(), last: OTHER_NUMBER }
    }
}

impl<K: Clone + Eq + Hash, V> NameTable<K, V> {
    fn enter(&mut self, key: &K, value: impl FnOnce() -> V) -> &mut (u32, V) {
        self.all.entry(key.clone()).or_insert_with(|| {
            self.last += 1;
            (self.last, value())
        })
    }
}

impl<K, V: Serialize> Serialize for NameTable<K, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut all = Vec::from_iter(self.all.values());
        all.sort_by_key(|it| it.0);
        all.serialize(serializer)
    }
}
