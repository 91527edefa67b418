//! Applies a filter to a slice.

use std::collections::BTreeSet;

use super::{OwnerKey, TotalsSlice};
use crate::model::cgroups::is_selected;
use crate::model::{Filter, Name, OTHER};

impl TotalsSlice {
    /// Returns false if merged owners make it impossible to tell whether `filter` selects them.
    pub fn select(&mut self, filter: &Filter) -> bool {
        let is_other = |name: &Option<Name>| name.as_deref() == Some(OTHER);
        let is_doubtful = |owner: &OwnerKey| {
            !filter.pids.is_empty() && owner.process.is_none() && owner.comm.is_some()
                || !filter.comms.is_empty() && is_other(&owner.comm)
                || !filter.cgroups.is_empty() && is_other(&owner.cgroup)
        };
        let is_complete = !self.owners.keys().any(is_doubtful);
        if filter.selects_requests() {
            self.select_requests(filter);
        }
        if filter.selects_threads() {
            self.select_owners(filter);
        }
        is_complete
    }

    fn select_requests(&mut self, filter: &Filter) {
        let is_called = |name: &Name| filter.devices.iter().any(|asked| **asked == **name);
        self.devices.retain(|name, device| {
            let mut names = [name].into_iter().chain(&device.mapper).chain(&device.disk);
            device.ops.retain(|op, _| filter.ops.is_empty() || filter.ops.contains(op));
            filter.devices.is_empty() || names.any(is_called)
        });
        let lower = BTreeSet::from_iter(self.devices.values().flat_map(|device| &device.below));
        for totals in self.owners.values_mut() {
            // Origins are not stored by device or operation, so they cannot be filtered.
            totals.origins.clear();
            for (mut route, requests) in std::mem::take(&mut totals.flows) {
                if self.devices.get(&route.device).is_some_and(|it| it.ops.contains_key(&route.op))
                {
                    route.is_lower &= lower.contains(&route.device);
                    *totals.flows.entry(route).or_default() += &requests;
                }
            }
        }
    }

    fn select_owners(&mut self, filter: &Filter) {
        self.owners.retain(|owner, totals| {
            let pid = owner.process.and_then(|process| process.pid);
            let (comm, cgroup) = (owner.comm.as_deref(), owner.cgroup.as_deref());
            filter.selects(pid, comm, cgroup, totals.service.as_deref())
        });
        self.interference.retain(|_, row| {
            let is_victim =
                |value: &String| is_selected(&row.cgroup, row.service.as_deref(), value);
            filter.cgroups.iter().any(is_victim)
                || self.owners.keys().any(|owner| owner.cgroup.as_ref() == Some(&row.cgroup))
        });
        self.devices.values_mut().for_each(|device| device.ops.clear());
        for (route, requests) in self.owners.values().flat_map(|totals| &totals.flows) {
            let disk = self.devices.get(&route.device).and_then(|device| device.disk.clone());
            for name in [&route.device].into_iter().chain(&disk) {
                if let Some(device) = self.devices.get_mut(name) {
                    *device.ops.entry(route.op).or_default() += requests;
                }
            }
        }
        self.devices.retain(|_, device| !device.ops.is_empty());
    }
}
