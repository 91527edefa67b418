//! The latest known settings of cgroups and threads. A cgroup's settings are kept after the cgroup
//! has gone, since its unit or its container may come back.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::{CgroupSettings, Name, Nanos, Scheduling};

/// Past this many cgroups or threads, the older half is forgotten.
const CAPACITY: usize = 8192;

/// Each entry has the time at which it arrived.
#[derive(Default)]
pub struct KnownSettings {
    cgroups: BTreeMap<Name, (Nanos, Arc<CgroupSettings>)>,
    /// By pid and tid.
    threads: BTreeMap<(u32, u32), (Nanos, Arc<Scheduling>)>,
}

fn keep<K: Ord, V>(all: &mut BTreeMap<K, (Nanos, V)>, key: K, value: (Nanos, V)) {
    if all.len() >= CAPACITY {
        let mut by_age = Vec::from_iter(std::mem::take(all));
        by_age.sort_by_key(|(_, (at, _))| *at);
        all.extend(by_age.into_iter().skip(CAPACITY / 2));
    }
    all.insert(key, value);
}

impl KnownSettings {
    pub fn set_cgroup(&mut self, now: Nanos, settings: &Arc<CgroupSettings>) {
        if settings.files.is_some() {
            keep(&mut self.cgroups, settings.path.clone(), (now, settings.clone()));
        }
    }

    pub fn set_thread(&mut self, now: Nanos, thread: &Arc<Scheduling>) {
        keep(&mut self.threads, (thread.pid, thread.tid), (now, thread.clone()));
    }

    /// When a cgroup's settings were last found to have changed. `None` if they are unknown.
    pub fn changed(&self, cgroup: &str) -> Option<Nanos> {
        Some(self.cgroups.get(cgroup)?.0)
    }

    pub fn file(&self, cgroup: &str, file: &str) -> Option<&str> {
        Some(self.cgroups.get(cgroup)?.1.files.as_ref()?.get(file)?)
    }

    /// The threads of a process that have competed for a CPU since that time, the latest first.
    pub fn threads(&self, pid: u32, since: Nanos) -> Vec<&Scheduling> {
        let all = self.threads.range((pid, 0)..=(pid, u32::MAX)).map(|(_, known)| known);
        let mut recent = Vec::from_iter(all.filter(|(at, _)| *at >= since));
        recent.sort_by_key(|(at, _)| Reverse(*at));
        recent.into_iter().map(|(_, thread)| &**thread).collect()
    }
}
