//! Finds the values of a filter that nothing in a recording matches.

use std::collections::BTreeSet;

use crate::model::cgroups::is_selected;
use crate::model::{Event, Filter, Services};

const MOST_LISTED: usize = 20;

/// The values of a filter that no definition has matched yet.
#[derive(Default)]
pub struct UnmatchedFilters {
    filter: Filter,
    /// Some of the recording's devices, to list in the warning.
    devices: BTreeSet<String>,
    /// Some of the recording's containers, to list in the warning.
    containers: BTreeSet<String>,
}

impl UnmatchedFilters {
    pub fn new(filter: Filter) -> Self {
        Self { filter, ..Self::default() }
    }

    #[inline]
    pub fn see(&mut self, event: &Event) {
        let Filter { pids, children, devices, comms, cgroups, ops: _ } = &mut self.filter;
        match event {
            Event::Device(device) => {
                devices.retain(|name| {
                    **name != *device.name && device.mapper.as_deref() != Some(name)
                });
                if self.devices.len() <= MOST_LISTED {
                    self.devices.insert(device.name.to_string());
                }
            }
            Event::Thread(thread) => {
                let family = thread.ancestors.iter().filter(|_| *children).chain([&thread.process]);
                pids.retain(|&pid| !family.clone().any(|process| process.pid == Some(pid)));
                comms.retain(|comm| **comm != *thread.comm && **comm != *thread.process_comm);
                if let Some(own) = thread.cgroup.as_deref().filter(|_| !cgroups.is_empty()) {
                    let name_in_path = Services::default().name(own);
                    cgroups.retain(|value| !is_selected(own, name_in_path.as_deref(), value));
                }
            }
            Event::Container(container) => {
                let name = container.name.as_deref();
                cgroups.retain(|value| !is_selected(&container.cgroup, name, value));
                if self.containers.len() <= MOST_LISTED {
                    self.containers.extend(name.map(String::from));
                }
            }
            _ => {}
        }
    }

    pub fn warnings(self) -> Vec<String> {
        let Filter { pids, devices, comms, cgroups, .. } = self.filter;
        let [known, containers] = [self.devices, self.containers].map(|names| {
            let mut names = Vec::from_iter(names);
            if let Some(last) = names.get_mut(MOST_LISTED) {
                *last = "and more".into();
            }
            if names.is_empty() { "none".into() } else { names.join(", ") }
        });
        let devices = devices.iter().map(|name| format!("--device {name}; it has {known}"));
        let pids = pids.iter().map(|pid| format!("--pid {pid}"));
        let comms = comms.iter().map(|comm| format!("--comm {comm}"));
        let cgroups = cgroups.iter().map(|value| match value.starts_with('/') {
            true => format!("--cgroup {value}"),
            false => format!("--cgroup {value}; of containers' names it has {containers}"),
        });
        let all = devices.chain(pids).chain(comms).chain(cgroups);
        all.map(|option| format!("nothing in it matches {option}")).collect()
    }
}
