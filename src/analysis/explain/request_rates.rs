//! The rates at which programs made requests while a wait lasted. A remedy takes its numbers from
//! these.

use std::collections::{BTreeMap, BTreeSet};

use super::device_view::{DeviceView, Role};
use super::keyed_totals::KeyedTotals;
use super::rules::is_notable;
use super::time_set::{TimeRange, overlap};
use crate::analysis::measure::Measure;
use crate::analysis::measure::device_load::{LoadCell, Usage};
use crate::analysis::measure::devices::DeviceState;
use crate::model::{DeviceId, Name, Op, Origin};

/// A cgroup that had a notable share of the time that others than the waiter had on a device.
pub struct DiskRival {
    /// `None` for the kernel, and for an owner that is not known.
    pub cgroup: Option<Name>,
    /// The highest layer that its requests went through. A limit there holds back nobody else's
    /// requests.
    pub device: DeviceId,
    /// The origin of the requests that took most of its time.
    pub origin: Origin,
    pub rates: Vec<Rate>,
    /// The waiter waits for this cgroup's pages to be written, so a limit on the cgroup would slow
    /// the waiter too.
    pub is_awaited: bool,
}

/// Requests and bytes a second. Discards count as writes, as they do for a throttle.
pub struct Rate {
    pub op: Op,
    pub requests: f64,
    pub bytes: f64,
}

fn cells(device: &DeviceState, during: TimeRange) -> impl Iterator<Item = &LoadCell> {
    let windows = device.load.windows.iter().rev().take_while(move |window| window.to > during.0);
    windows
        .filter(move |window| overlap((window.from, window.to), during) > 0)
        .flat_map(|window| &window.sum.cells)
}

/// The cgroups that competed with the waiter, the heaviest first.
pub fn rivals(view: &DeviceView, during: TimeRange, measure: &Measure) -> Vec<DiskRival> {
    let cgroup =
        |cell: &LoadCell| cell.owner.as_ref().filter(|thread| !thread.kernel)?.cgroup.clone();
    let foreign = || view.cells(view.covering(during), Role::Foreign);
    let ranked =
        KeyedTotals::from_iter(foreign().map(|cell| (cgroup(cell), cell.usage.busy_time))).ranked();
    let rival = |(name, time): &(Option<Name>, u64)| {
        let own = || foreign().filter(|cell| cgroup(cell) == *name);
        let programs = BTreeSet::from_iter(own().map(|cell| cell.key.program));
        let own_cells =
            |device| cells(device, during).filter(|cell| programs.contains(&cell.key.program));
        let layers = measure.devices.layers_over(view.device);
        let top =
            layers.into_iter().rfind(|layer| own_cells(layer).next().is_some() && name.is_some());
        let top = top.or(measure.devices.get(view.device))?;
        let side =
            |cell: &LoadCell| if cell.key.class.op == Op::Read { Op::Read } else { Op::Write };
        let (times, mut sums) = (
            KeyedTotals::from_iter(own().map(|cell| (side(cell), cell.usage.busy_time))),
            BTreeMap::new(),
        );
        for cell in
            own_cells(top).filter(|cell| is_notable(times.sum(|&op| op == side(cell)), *time))
        {
            let [requests, bytes]: &mut [u64; 2] = sums.entry(side(cell)).or_default();
            let op = cell.key.class.op;
            *requests += if op == Op::Flush { 0 } else { cell.usage.count };
            *bytes += if op == Op::Discard { 0 } else { cell.usage.bytes };
        }
        let seconds = view.seconds(view.covering(during));
        let rate = |(op, [requests, bytes]): (Op, [u64; 2])| Rate {
            op,
            requests: requests as f64 / seconds,
            bytes: bytes as f64 / seconds,
        };
        let origin =
            KeyedTotals::from_iter(own().map(|cell| (cell.key.class.origin, cell.usage.busy_time)))
                .top()?;
        Some(DiskRival {
            cgroup: name.clone(),
            device: top.device.id,
            origin,
            rates: sums.into_iter().map(rate).filter(|rate| rate.requests > 0.0).collect(),
            is_awaited: view.waiter.syncs_all && matches!(origin, Origin::Writeback | Origin::Sync),
        })
    };
    ranked.iter().filter(|(_, time)| is_notable(*time, ranked[0].1)).filter_map(rival).collect()
}

/// The usage of these programs on the disks at the bottom of all stacks, for the operations that
/// `counts` accepts.
pub fn of_programs(
    programs: &BTreeSet<u32>,
    counts: impl Fn(Op) -> bool,
    during: TimeRange,
    measure: &Measure,
) -> Usage {
    let disks = measure.devices.all().filter(|state| state.device.below.is_empty());
    let all = disks.flat_map(|disk| cells(disk, during));
    let own = all.filter(|cell| programs.contains(&cell.key.program) && counts(cell.key.class.op));
    own.map(|cell| &cell.usage).sum()
}
