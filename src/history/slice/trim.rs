//! Keeps a slice small, by merging its least active rows.

use std::cmp::Reverse;

use super::{OwnerKey, TotalsSlice, grow};
use crate::model::{Estimate, Interference, OTHER};

impl TotalsSlice {
    /// Merges rows where there are more than twice `rows`. No total changes. The least active
    /// owners lose their pids first, then their names, and then their cgroups.
    pub fn trim(&mut self, rows: usize) {
        let steps: [fn(OwnerKey) -> OwnerKey; 3] = [
            |owner| OwnerKey { process: None, ..owner },
            |owner| OwnerKey { comm: Some(OTHER.into()), process: None, ..owner },
            |_| OwnerKey {
                comm: Some(OTHER.into()),
                cgroup: Some(OTHER.into()),
                ..OwnerKey::default()
            },
        ];
        for (merged, kept) in steps.into_iter().zip([rows, rows * 3 / 2, 2 * rows - 2]) {
            if self.owners.len() <= 2 * rows {
                break;
            }
            self.owners
                .sort_by_cached_key(|it, totals| (it.comm.is_some(), Reverse(totals.weight())));
            for (owner, mut totals) in self.owners.split_off(kept) {
                let owner = merged(owner);
                totals.service.take_if(|_| owner.cgroup.as_deref() == Some(OTHER));
                *self.owners.entry(owner).or_default() += &totals;
            }
        }
        self.trim_files(rows);
        if self.interference.len() > 2 * rows {
            self.interference.sort_by_cached_key(|_, row| Reverse(row.ns));
            let rest = self.interference.split_off(rows);
            let other = Interference::rest(0);
            let key = (other.cgroup.clone(), other.culprit.clone(), other.resource);
            let sum = &mut self.interference.entry(key).or_insert(other).ns;
            rest.values().for_each(|row| grow(sum, row.ns));
        }
    }

    fn trim_files(&mut self, rows: usize) {
        let flows = self.owners.values().flat_map(|totals| &totals.flows);
        let named = flows.filter(|(route, _)| route.file.is_some());
        let mut sizes = Vec::from_iter(named.map(|(_, requests)| Reverse(requests.bytes)));
        if sizes.len() <= 2 * rows {
            return;
        }
        let Reverse(too_small) = *sizes.select_nth_unstable(rows).1;
        for totals in self.owners.values_mut() {
            for (mut route, requests) in std::mem::take(&mut totals.flows) {
                route.file.take_if(|_| requests.bytes <= too_small);
                *totals.flows.entry(route).or_default() += &requests;
            }
        }
        self.estimated.insert(Estimate::Files);
    }
}
