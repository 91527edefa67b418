//! Decides which threads and devices a filter selects.

use rustc_hash::FxHashMap;

use crate::model::cgroups::is_selected;
use crate::model::{Device, Filter, Nanos, Process, Thread};

pub struct ThreadFilter {
    filter: Filter,
    /// When each selected pid's process was born. A later process with its pid is another one.
    births: FxHashMap<u32, Option<Nanos>>,
}

impl ThreadFilter {
    pub fn new(filter: &Filter) -> Self {
        Self {
            filter: filter.clone(),
            births: filter.pids.iter().map(|&pid| (pid, None)).collect(),
        }
    }

    /// `service` is the name of the thread's cgroup.
    pub fn selects(&mut self, thread: &Thread, service: Option<&str>) -> bool {
        self.passes(thread, service, if self.filter.children { &thread.ancestors } else { &[] })
    }

    pub fn selects_with_children(&mut self, thread: &Thread, service: Option<&str>) -> bool {
        self.passes(thread, service, &thread.ancestors)
    }

    fn passes(&mut self, thread: &Thread, service: Option<&str>, ancestors: &[Process]) -> bool {
        let by_pid = self.births.is_empty()
            || self.is_named(&thread.process)
            || ancestors.iter().any(|process| self.is_named(process));
        let Filter { comms, cgroups, .. } = &self.filter;
        let is_called = |comm: &String| *thread.comm == **comm || *thread.process_comm == **comm;
        let is_under = |value: &String| {
            thread.cgroup.as_deref().is_some_and(|path| is_selected(path, service, value))
        };
        by_pid
            && (comms.is_empty() || comms.iter().any(is_called))
            && (cgroups.is_empty() || cgroups.iter().any(is_under))
    }

    pub fn selects_all(&self) -> bool {
        !self.filter.selects_threads()
    }

    fn is_named(&mut self, process: &Process) -> bool {
        let birth = process.pid.and_then(|pid| self.births.get_mut(&pid));
        birth.is_some_and(|birth| *birth.get_or_insert(process.born) == process.born)
    }
}

/// Whether the filter lets a device through by its own name.
pub fn selects_device(filter: &Filter, device: &Device) -> bool {
    let is_called =
        |name: &String| *device.name == **name || device.mapper.as_deref() == Some(name);
    filter.devices.is_empty() || filter.devices.iter().any(is_called)
}
