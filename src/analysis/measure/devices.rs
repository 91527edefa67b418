//! Each device's depth, counts and distributions, and how devices are stacked.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::device_load::{DeviceLoad, Usage};
use super::filter::selects_device;
use super::gauge::Gauge;
use super::histogram::FineHistogram;
use super::interval_and_total::{IntervalAndTotal, Span};
use crate::model::powers_of_two;
use crate::model::{
    Device, DeviceId, DeviceRow, Filter, IdMap, Kind, Level, Name, Nanos, OTHER, Op, OpRow, PerOp,
    Run, SECOND, Stacking,
};

/// Removed devices that keep a row of their own in the summary. Older ones share one.
const REMOVED_LIMIT: usize = 128;
/// Stacks are followed this deep, which also ends a loop in a damaged recording.
const STACK_DEPTH: usize = 16;

#[derive(Default)]
pub struct Devices {
    states: IdMap<DeviceId, DeviceState>,
    /// The devices that a selected device is stacked on.
    covered: FxHashSet<DeviceId>,
    /// The summed counts of the removed devices past `REMOVED_LIMIT`.
    other: Option<(DeviceId, PerOp<OpStats>)>,
}

pub struct DeviceState {
    pub device: Arc<Device>,
    pub selected: bool,
    pub depth: Gauge,
    pub stuck: u32,
    /// When a request last completed.
    pub last_done: Nanos,
    /// The time up to which summed requests are completing.
    pub summed_until: Nanos,
    /// When it last got a request while it had none.
    pub busy_since: Nanos,
    /// Empty for a partition: only a whole device has load windows.
    pub load: DeviceLoad,
    pub layer: Option<Arc<Stacking>>,
    /// When this pool was last found to be full, and when that ended.
    pub full: Option<(Nanos, Nanos)>,
    /// A selected thread has asked it for something, or waited for it.
    pub touched: bool,
    pub ops: IntervalAndTotal<PerOp<OpStats>>,
    removed: bool,
    /// It was removed in the current interval.
    just_removed: bool,
}

#[derive(Default)]
pub struct OpStats {
    pub count: u64,
    pub bytes: u64,
    pub errors: u64,
    pub slow: u64,
    pub retries: u64,
    pub untimed: u64,
    pub latency: FineHistogram,
    pub queue: FineHistogram,
    pub device: FineHistogram,
    /// With `--light`, the sum of the times on the device, in place of `queue` and `device`.
    pub summed_device: Nanos,
}

impl Devices {
    pub fn define(&mut self, device: &Arc<Device>, filter: &Filter, now: Nanos) {
        let selected = selects_device(filter, device) || self.is_selected(device.disk);
        let state = self.states.entry(device.id).or_insert_with(|| {
            let mut depth = Gauge::default();
            depth.end_interval(now);
            let (device, ops) = (device.clone(), IntervalAndTotal::default());
            DeviceState {
                device,
                selected,
                depth,
                stuck: 0,
                last_done: 0,
                summed_until: 0,
                busy_since: now,
                load: DeviceLoad::default(),
                layer: None,
                full: None,
                touched: false,
                ops,
                removed: false,
                just_removed: false,
            }
        });
        (state.device, state.selected) = (device.clone(), selected);
        self.find_covered();
    }

    fn find_covered(&mut self) {
        let selected = self.states.values().filter(|state| state.selected);
        self.covered = selected.flat_map(|state| &state.device.below).copied().collect();
    }

    pub fn remove(&mut self, id: DeviceId) {
        if let Some(state) = self.states.get_mut(&id) {
            state.just_removed |= !state.removed;
            state.removed = true;
        }
    }

    #[inline]
    pub fn get(&self, id: DeviceId) -> Option<&DeviceState> {
        self.states.get(&id)
    }

    #[inline]
    pub fn get_mut(&mut self, id: DeviceId) -> Option<&mut DeviceState> {
        self.states.get_mut(&id)
    }

    #[inline]
    pub fn is_selected(&self, id: Option<DeviceId>) -> bool {
        id.and_then(|id| self.get(id)).is_some_and(|state| state.selected)
    }

    /// Whether a selected device is stacked on this one, or on its disk.
    pub fn has_selected_above(&self, id: DeviceId) -> bool {
        let disk = self.get(id).and_then(|state| state.device.disk);
        disk.into_iter().chain([id]).any(|id| self.covered.contains(&id))
    }

    pub fn was_busy(&self, id: DeviceId, since: Nanos) -> bool {
        self.get(id).is_some_and(|state| {
            state.last_done.max(state.summed_until) >= since || state.depth.value() > 0
        })
    }

    /// Whether some device has had requests, and completed none, ever since that time.
    pub fn is_any_silent(&self, since: Nanos) -> bool {
        self.states.values().any(|state| {
            state.depth.value() > 0
                && state.busy_since.max(state.last_done).max(state.summed_until) <= since
        })
    }

    /// For a partition, its disk. For any other device, itself.
    pub fn whole(&self, id: DeviceId) -> DeviceId {
        self.get(id).and_then(|state| state.device.disk).unwrap_or(id)
    }

    pub fn set_layer(&mut self, now: Nanos, id: DeviceId, layer: &Arc<Stacking>) {
        let Some(state) = self.states.get_mut(&id) else { return };
        let since = state.full.filter(|&(_, until)| until == Nanos::MAX).map(|(since, _)| since);
        state.full = match (layer.is_full, since) {
            (true, _) => Some((since.unwrap_or(now), Nanos::MAX)),
            (false, Some(since)) => Some((since, now)),
            (false, None) => state.full,
        };
        state.layer = Some(layer.clone());
    }

    /// The pool in a device's stack that was full in that time. Its state is read once a second.
    pub fn full_pool(&self, id: DeviceId, (from, to): (Nanos, Nanos)) -> Option<DeviceId> {
        let was_full = |(since, until): (Nanos, Nanos)| since <= to + SECOND && until > from;
        self.stack(id)
            .into_iter()
            .find(|&layer| self.get(layer).and_then(|state| state.full).is_some_and(was_full))
    }

    pub fn clear_open_requests(&mut self) {
        self.states.values_mut().for_each(|state| state.load.clear_open());
    }

    pub fn coarsen_windows(&mut self, before: Nanos) {
        for state in self.states.values_mut() {
            state.load.windows.coarsen(before);
            state.load.files.forget_old(before);
        }
    }

    pub fn name(&self, id: Option<DeviceId>) -> Option<Name> {
        Some(self.get(id?)?.device.name.clone())
    }

    /// Applies `change` to a device and then, for a partition, to its disk.
    #[inline(always)]
    pub fn update(&mut self, id: DeviceId, mut change: impl FnMut(&mut DeviceState)) {
        let Some(state) = self.states.get_mut(&id) else { return };
        change(state);
        if let Some(disk) = state.device.disk.and_then(|disk| self.states.get_mut(&disk)) {
            change(disk);
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &DeviceState> {
        self.states.values()
    }

    /// The devices that are stacked on a whole device, the lowest first.
    pub fn layers_over(&self, id: DeviceId) -> Vec<&DeviceState> {
        let stacked = self.all().filter(|state| !state.device.below.is_empty());
        let stacks = stacked.map(|state| (self.stack(state.device.id), state));
        let mut over = Vec::from_iter(
            stacks.filter(|(stack, _)| stack[1..].iter().any(|&lower| self.whole(lower) == id)),
        );
        over.sort_by_key(|(stack, state)| (stack.len(), state.device.id));
        over.into_iter().map(|(_, state)| state).collect()
    }

    /// The whole disks at the bottom of a device's stack.
    pub fn bottom(&self, id: DeviceId) -> Vec<DeviceId> {
        let mut all = self.descend(id, |device| device.disk.iter().chain(&device.below));
        let is_bottom = |device: &Device| device.disk.is_none() && device.below.is_empty();
        all.retain(|&id| self.get(id).is_some_and(|state| is_bottom(&state.device)));
        all
    }

    /// A device and all that it is stacked on.
    pub fn stack(&self, id: DeviceId) -> Vec<DeviceId> {
        let below_disk = |device: &Device| Some(&self.get(device.disk?)?.device.below);
        self.descend(id, |device| below_disk(device).unwrap_or(&device.below).iter())
    }

    /// This device and all that `next` leads to from it, each once, the nearest first.
    fn descend<'a, Next: Iterator<Item = &'a DeviceId>>(
        &'a self,
        id: DeviceId,
        next: impl Fn(&'a Device) -> Next,
    ) -> Vec<DeviceId> {
        let (mut all, mut layer) = (vec![id], 0..1);
        for _ in 0..STACK_DEPTH {
            for index in layer.clone() {
                for &lower in self.get(all[index]).into_iter().flat_map(|state| next(&state.device))
                {
                    if !all.contains(&lower) {
                        all.push(lower);
                    }
                }
            }
            layer = layer.end..all.len();
            all[layer.clone()].sort_unstable();
        }
        all
    }

    pub fn end_interval(&mut self, now: Nanos) {
        for state in self.states.values_mut() {
            state.depth.end_interval(now);
            add_ops(&mut state.ops.total, &state.ops.interval);
        }
    }

    pub fn clear(&mut self, span: Span) {
        let mut removed = Vec::new();
        for (&id, state) in self.states.iter_mut() {
            state.depth.clear(span);
            state.ops.clear(span);
            state.just_removed = false;
            // The report on a part of a recording must not depend on how much earlier the reader
            // began.
            if span == Span::Total {
                (state.load, state.touched) = Default::default();
            }
            if state.removed && state.depth.value() == 0 {
                removed.push(id);
            }
        }
        removed.sort_unstable();
        for id in &removed[..removed.len().saturating_sub(REMOVED_LIMIT)] {
            // A partition's requests are in its disk's row already.
            if let Some(state) =
                self.states.swap_remove(id).filter(|state| state.device.disk.is_none())
            {
                add_ops(
                    &mut self.other.get_or_insert_with(|| (*id, PerOp::default())).1,
                    &state.ops.total,
                );
                self.find_covered();
            }
        }
    }

    pub fn rows(&self, span: Span, observed: Nanos, run: &Run) -> Vec<DeviceRow> {
        let op_rows = |ops: &PerOp<OpStats>| {
            let used = ops.iter().filter(|(_, stats)| stats.count > 0 || stats.bytes > 0);
            used.map(|(op, stats)| (op, stats.row(run.slow))).collect()
        };
        let mut rows = Vec::new();
        for state in self.states.values().filter(|state| state.selected) {
            let mut depth = state.depth.level(span, observed);
            if run.features.light {
                let is_timed = state.ops.get(span).iter().all(|(_, stats)| stats.untimed == 0);
                depth = depth.filter(|_| is_timed).map(|depth| Level { max: None, ..depth });
            }
            let row = DeviceRow {
                id: state.device.id,
                device: state.device.name.clone(),
                mapper: state.device.mapper.clone(),
                disk: self.name(state.device.disk),
                below: state.device.below.iter().filter_map(|&id| self.name(Some(id))).collect(),
                removed: state.removed,
                pcie: state.device.link.clone(),
                depth,
                busy_ns: state.depth.busy(span),
                in_flight: state.depth.value(),
                stuck: state.stuck,
                ops: op_rows(state.ops.get(span)),
            };
            let is_of_interest =
                state.touched || !run.filter.selects_threads() || !run.filter.devices.is_empty();
            if !row.ops.is_empty()
                || state.stuck > 0
                || (is_of_interest && (state.depth.max(span) > 0 || state.just_removed))
            {
                rows.push(row);
            }
        }
        rows.sort_unstable_by_key(|row| row.id);
        if let Some((id, ops)) = self.other.as_ref().filter(|_| span == Span::Total) {
            rows.push(DeviceRow {
                id: *id,
                device: OTHER.into(),
                removed: true,
                ops: op_rows(ops),
                ..DeviceRow::default()
            });
        }
        rows
    }

    /// The commonest operation of the last hour, and the mean time that one was on the device.
    /// Requests that the filters leave out count too.
    pub fn usual_request(&self, id: DeviceId) -> Option<(Op, Nanos)> {
        let windows = &self.get(self.whole(id))?.load.windows;
        let usage = |op: Op| -> Usage {
            let cells = windows.iter().flat_map(|window| &window.sum.cells);
            cells.filter(|cell| cell.key.class.op == op).map(|cell| &cell.usage).sum()
        };
        let (op, usage) =
            Op::ALL.iter().map(|&op| (op, usage(op))).max_by_key(|(_, usage)| usage.count)?;
        Some((op, usage.latency.saturating_sub(usage.queued).checked_div(usage.count)?))
    }
}

fn add_ops(sums: &mut PerOp<OpStats>, ops: &PerOp<OpStats>) {
    for (op, sum) in sums.iter_mut() {
        let stats = &ops[op];
        sum.count = sum.count.saturating_add(stats.count);
        sum.bytes = sum.bytes.saturating_add(stats.bytes);
        sum.errors = sum.errors.saturating_add(stats.errors);
        sum.untimed = sum.untimed.saturating_add(stats.untimed);
        sum.slow += stats.slow;
        sum.retries += stats.retries;
        sum.latency.add(&stats.latency);
        sum.queue.add(&stats.queue);
        sum.device.add(&stats.device);
        sum.summed_device = sum.summed_device.saturating_add(stats.summed_device);
    }
}

impl OpStats {
    fn row(&self, slow: Nanos) -> OpRow {
        let latency_ns = self.latency.split_at(slow, self.slow);
        OpRow {
            count: self.count,
            bytes: self.bytes,
            errors: self.errors,
            slow: self.slow,
            retries: self.retries,
            untimed: self.untimed,
            histogram: latency_ns
                .as_ref()
                .map(|latency| powers_of_two(&latency.bins))
                .unwrap_or_default(),
            latency_ns,
            queue_ns: self.queue.distribution(),
            device_ns: self.device.distribution(),
            summed_device_ns: self.summed_device,
        }
    }
}
