//! Follows a wait down a stack of devices, to the layer or the disk that caused it.

use std::sync::Arc;

use super::device_view::{DeviceView, Role, Waiter};
use super::disk_causes::{self, CausePeriod, DiskCause, Doubt};
use super::request_rates;
use super::rules::{self, Sample, exceeds, is_most, share};
use super::time_set::{TimeRange, TimeSet, overlap};
use crate::analysis::measure::Measure;
use crate::analysis::measure::device_load::Usage;
use crate::model::{Detail, DeviceId, FindingKind as Kind, Nanos};

/// The causes of a waiter's time on a device.
pub struct DeviceCauses {
    /// Disjoint, and in order: when, the share of each wait, and the cause of that share.
    pub periods: Vec<(TimeRange, f64, Arc<DiskCause>)>,
    /// The cause of all the time that `periods` leave.
    pub own: Arc<DiskCause>,
}

/// The layers that a waiter used, the lowest first.
struct DeviceStack<'a> {
    views: Vec<DeviceView<'a>>,
    measure: &'a Measure,
}

pub fn causes(device: DeviceId, waiter: &Waiter, measure: &Measure) -> DeviceCauses {
    let mut layers = Vec::new();
    for layer in measure.devices.stack(device).into_iter().rev() {
        let whole = measure.devices.whole(layer);
        layers.extend((!layers.contains(&whole)).then_some(whole));
    }
    let mut views = Vec::from_iter(
        layers.into_iter().filter_map(|layer| DeviceView::new(layer, waiter, measure)),
    );
    // The waiter may have used only some of the disks under a volume.
    views.retain(|view| {
        view.device == device || view.cells(view.all(), Role::Awaited).next().is_some()
    });
    let stack = DeviceStack { views, measure };

    let mut periods = Vec::<CausePeriod>::new();
    for view in &stack.views {
        // A layer passes on the delays of those below it.
        let below = TimeSet::from_iter(periods.iter().map(|period| period.during));
        let is_new = |period: &CausePeriod| !below.has_most_of(period.during);
        periods.extend(
            disk_causes::periods(view).into_iter().chain(stack.slow_member(view)).filter(is_new),
        );
    }
    let troubled =
        Vec::from_iter(periods.iter().map(|period| (period.cause.device, period.during)));
    let mut own = stack.own_work().unwrap_or(DiskCause::new(Kind::Device, false, device));
    stack.describe(&mut own, waiter.waited.span(), &[]);
    let mut causes = DeviceCauses { periods: Vec::new(), own: own.into() };
    for CausePeriod { during, share, mut cause } in periods {
        stack.describe(&mut cause, during, &troubled);
        causes.fill(during, share, cause.into());
    }
    causes
}

impl DeviceCauses {
    /// Adds a period, in only those parts of its time that have no period yet.
    fn fill(&mut self, (mut from, to): TimeRange, share: f64, cause: Arc<DiskCause>) {
        let mut at = self.periods.partition_point(|((_, end), ..)| *end <= from);
        while from < to {
            let (start, end) = self.periods.get(at).map_or((to, to), |(during, ..)| *during);
            if from < start {
                self.periods.insert(at, ((from, start.min(to)), share, cause.clone()));
                at += 1;
            }
            (from, at) = (end, at + 1);
        }
    }
}

fn awaited(view: &DeviceView, during: TimeRange) -> Usage {
    view.usage(view.covering(during), Role::Awaited)
}

impl DeviceStack<'_> {
    fn below(&self, layer: DeviceId) -> impl Iterator<Item = &DeviceView<'_>> {
        let bottom = self.measure.devices.bottom(layer);
        self.views.iter().filter(move |view| view.device != layer && bottom.contains(&view.device))
    }

    fn is_a(&self, layer: DeviceId, kinds: &[&str]) -> bool {
        let stacking = self.measure.devices.get(layer).and_then(|state| state.layer.as_ref());
        stacking.is_some_and(|stacking| kinds.iter().any(|kind| stacking.kind.starts_with(kind)))
    }

    /// The array that gives this disk the same work as other disks, and those other disks: its
    /// twins.
    fn array_of(&self, disk: DeviceId) -> Option<(DeviceId, Vec<&DeviceView<'_>>)> {
        let arrays =
            self.views.iter().filter(|view| self.is_a(view.device, &["raid", "mirror", "striped"]));
        let array = arrays
            .map(|view| view.device)
            .find(|&array| self.below(array).any(|member| member.device == disk))?;
        Some((array, self.below(array).filter(|view| view.device != disk).collect()))
    }

    /// The periods in which a member of an array was slower than its twins. The twins show what is
    /// usual, even if the member has been slow all along.
    fn slow_member(&self, view: &DeviceView) -> Vec<CausePeriod> {
        let Some((_, twins)) = self.array_of(view.device) else { return Vec::new() };
        let Some((op, _)) = view.main_requests(view.all()) else { return Vec::new() };
        let like = |view: &DeviceView, range| -> Usage {
            let cells = view.cells(range, Role::Awaited).filter(|cell| cell.key.class.op == op);
            cells.map(|cell| &cell.usage).sum()
        };
        let mean = |usage: &Usage| usage.latency / usage.count.max(1);
        let Some(twin) = twins
            .iter()
            .map(|twin| like(twin, twin.all()))
            .filter(|usage| usage.count > 0)
            .min_by_key(mean)
        else {
            return Vec::new();
        };
        let samples = Vec::from_iter(view.all().map(|at| like(view, at..at + 1)).map(|own| {
            let count = own.count as f64;
            Sample { count, time: own.latency as f64, expected: count * mean(&twin) as f64 }
        }));
        let period = |range: std::ops::Range<usize>| {
            let (during, late) = (
                view.during(range.clone(), Role::Awaited),
                Sample::sum(samples[range.clone()].to_vec()),
            );
            let mut requests = view.requests(range, 0..0);
            requests.iter_mut().for_each(|requests| requests.usual_ns = Some(mean(&twin)));
            let cause = DiskCause {
                requests,
                detail: Some(Detail::Slower),
                ..DiskCause::new(Kind::Device, true, view.device)
            };
            CausePeriod {
                during,
                share: late.excess() * share(late.time as Nanos, view.waiter.waited.within(during)),
                cause,
            }
        };
        rules::late_stretches(&samples, twin.count as f64).into_iter().map(period).collect()
    }

    /// The cause of the time outside all periods, from the lowest layer that accounts for the waits
    /// by itself.
    fn own_work(&self) -> Option<DiskCause> {
        let top = self.views.last()?;
        let (span, time) =
            (top.waiter.waited.span(), awaited(top, top.waiter.waited.span()).latency);
        let accounts = |view: &&DeviceView| is_most(awaited(view, span).latency, time);
        let is_alone = |view: &&DeviceView| {
            self.array_of(view.device).is_none_or(|(_, twins)| !twins.iter().any(accounts))
        };
        let amplifier = self.views.iter().find(|view| self.amplifies(view, span));
        Some(disk_causes::own_work(
            amplifier.or(self.views.iter().filter(accounts).find(is_alone)).unwrap_or(top),
        ))
    }

    /// Whether the devices right below got several requests for each of the layer's own. Splitting
    /// a large request does not count, since it adds no bytes. Nor does mirroring, since the copies
    /// take no longer.
    fn amplifies(&self, layer: &DeviceView, during: TimeRange) -> bool {
        let devices = &self.measure.devices;
        let lower = devices.get(layer.device).into_iter().flat_map(|state| &state.device.below);
        let lower = Vec::from_iter(lower.map(|&id| devices.whole(id)));
        let views = self.views.iter().filter(|view| lower.contains(&view.device));
        let (own, below): (_, Usage) = (
            awaited(layer, during),
            Vec::from_iter(views.map(|view| awaited(view, during))).iter().sum(),
        );
        own.count >= rules::FEW
            && exceeds(below.count as f64, own.count as f64)
            && exceeds(below.bytes as f64, own.bytes as f64)
            && !self.is_a(layer.device, &["raid1", "mirror"])
    }

    /// Adds to a cause what the layers' types and states say about the device's trouble, or who its
    /// neighbours are.
    fn describe(
        &self,
        cause: &mut DiskCause,
        during: TimeRange,
        troubled: &[(DeviceId, TimeRange)],
    ) {
        let (device, devices) = (cause.device, &self.measure.devices);
        let Some(view) = self.views.iter().find(|view| view.device == device) else { return };
        if cause.kind == Kind::Neighbour {
            cause.rivals = request_rates::rivals(view, during, self.measure);
        }
        if cause.kind != Kind::Device {
            return;
        }
        let is_well = |twin: &&DeviceView| {
            !troubled.iter().any(|&(disk, when)| disk == twin.device && overlap(when, during) > 0)
        };
        let is_layer = devices.get(device).is_some_and(|state| !state.device.below.is_empty());
        if let Some(pool) = devices.full_pool(device, during) {
            (cause.detail, cause.above, cause.device) = (Some(Detail::Full), Some(device), pool);
            (cause.doubt, cause.is_incident) = (None, true);
        } else if let Some((array, twins)) = self.array_of(device).filter(|_| cause.is_incident) {
            if twins.iter().all(is_well) && !twins.is_empty() {
                (cause.detail, cause.above, cause.doubt) =
                    (Some(Detail::Member), Some(array), None);
            }
        } else if self.amplifies(view, during) {
            cause.detail = Some(Detail::Amplified);
        } else if is_layer && cause.detail == Some(Detail::Paused) {
            cause.doubt = Some(Doubt::Layer);
        }
    }
}
