//! The figures that differ most between two runs, by cause, device, process, call and file.

use std::collections::{BTreeMap, BTreeSet};

use super::{FEW, View};
use crate::model::diff::{Change, Scope};
use crate::model::{Cause, DeviceRow, Kind, Name, Op, OpRow};

/// A figure has changed if it is this many times what it was, or that much less.
const CHANGED: f64 = 1.25;
/// And if that makes up this many nanoseconds a second.
const LEAST_WEIGHT: f64 = 1e6;
const EACH_SCOPE: usize = 8;

/// Some requests or calls.
#[derive(Clone, Copy, Default)]
struct Work {
    count: u64,
    time: u64,
    bytes: u64,
}

struct Changes<'a> {
    views: [&'a View<'a>; 2],
    all: Vec<Change>,
}

impl Changes<'_> {
    fn add(
        &mut self,
        scope: Scope,
        name: &str,
        figure: String,
        [before, after]: [f64; 2],
        weight: f64,
    ) {
        if before.max(after) >= CHANGED * before.min(after)
            && before != after
            && weight >= LEAST_WEIGHT
        {
            self.all.push(Change { scope, name: name.into(), figure, before, after, weight });
        }
    }

    fn rates(&self, amounts: [u64; 2]) -> [f64; 2] {
        [0, 1].map(|side| self.views[side].rate(amounts[side]))
    }

    fn time(&mut self, scope: Scope, name: &str, figure: &str, times: [u64; 2]) {
        let rates = self.rates(times);
        self.add(scope, name, figure.into(), rates, (rates[1] - rates[0]).abs());
    }

    /// The names of its figures start with `prefix`.
    fn work(&mut self, scope: Scope, name: &str, prefix: &str, work: [Work; 2]) {
        let busy = self.rates(work.map(|it| it.time));
        if work.iter().all(|it| it.count > 0) {
            let means = work.map(|it| (it.time / it.count) as f64);
            let (fast, slow) = if means[0] < means[1] { (0, 1) } else { (1, 0) };
            let weight = busy[slow] * (1.0 - means[fast] / means[slow].max(1.0));
            self.add(scope, name, format!("{prefix}latency_ns"), means, weight);
        }
        // Work that only one run has is weighed by its time, and ranks below a delay of that size.
        let bytes = self.rates(work.map(|it| it.bytes));
        let (rates, unit) = match bytes {
            [0.0, 0.0] => (self.rates(work.map(|it| it.count)), "count"),
            _ => (bytes, "bytes"),
        };
        let more = usize::from(rates[1] > rates[0]);
        let weight = busy[more] * (1.0 - rates[1 - more] / rates[more].max(1e-9)) / 2.0;
        self.add(scope, name, format!("{prefix}{unit}_per_second"), rates, weight);
    }

    fn named(&mut self, scope: Scope, rows: impl Fn(&View) -> Vec<(String, Work)>) {
        let mut all = BTreeMap::<_, [Work; 2]>::new();
        for (side, view) in self.views.into_iter().enumerate() {
            for (name, work) in rows(view) {
                let sum = &mut all.entry(name).or_default()[side];
                (sum.count, sum.time, sum.bytes) =
                    (sum.count + work.count, sum.time + work.time, sum.bytes + work.bytes);
            }
        }
        all.into_iter().for_each(|(name, work)| self.work(scope, &name, "", work));
    }
}

/// By their device-mapper names or the kernel's. If each run then has one left, that is one device
/// under two names.
fn pairs<'a>(views: [&View<'a>; 2]) -> Vec<[Option<&'a DeviceRow>; 2]> {
    let mut all = BTreeMap::<_, [Option<&DeviceRow>; 2]>::new();
    for (side, view) in views.into_iter().enumerate() {
        for row in view.summary.figures.devices.iter().filter(|row| !row.ops.is_empty()) {
            all.entry(row.mapper.as_ref().unwrap_or(&row.device)).or_default()[side] = Some(row);
        }
    }
    let (mut paired, single): (Vec<_>, Vec<_>) =
        all.into_values().partition(|pair| pair.iter().all(Option::is_some));
    match single[..] {
        [[Some(one), None], [None, Some(other)]] | [[None, Some(other)], [Some(one), None]] => {
            paired.push([Some(one), Some(other)]);
        }
        _ => paired.extend(single),
    }
    paired
}

/// The devices of `view` whose requests take half as long again as in the `other` run.
pub(super) fn slower_devices(view: &View, other: &View) -> Vec<Name> {
    let is_slower = |here: &OpRow, there: &OpRow| {
        let (here, there) = (here.latency_ns.as_ref()?, there.latency_ns.as_ref()?);
        let is_longer = |here: u64, there: u64| super::is_slower(here as f64, there as f64);
        Some(
            here.count.min(there.count) >= FEW
                && is_longer(here.mean, there.mean)
                && is_longer(here.p90, there.p90),
        )
    };
    let slower = |[here, there]: [Option<&DeviceRow>; 2]| {
        let (here, there) = (here?, there?);
        let mut ops = here.ops.iter().filter_map(|(op, row)| is_slower(row, there.ops.get(op)?));
        ops.any(|it| it).then(|| here.device.clone())
    };
    pairs([view, other]).into_iter().filter_map(slower).collect()
}

pub(super) fn between<'a>(old: &'a View<'a>, new: &'a View<'a>) -> Vec<Change> {
    let views = [old, new];
    let mut changes = Changes { views, all: Vec::new() };
    for &cause in Cause::ALL {
        let times = views.map(|view| view.programs.values().map(|it| it.causes[cause]).sum());
        changes.time(Scope::Cause, cause.name(), "stalled_ns_per_second", times);
    }
    for pair in pairs(views) {
        let Some(last) = pair.iter().flatten().last() else { continue };
        for &op in Op::ALL {
            let rows = pair.map(|row| row.and_then(|row| row.ops.get(&op)));
            let work = rows.map(|row| {
                let timed = row.and_then(|row| row.latency_ns.as_ref());
                let (count, time) = timed.map_or((0, 0), |it| (it.count, it.sum));
                Work { count, time, bytes: row.map_or(0, |row| row.bytes) }
            });
            changes.work(Scope::Device, &last.device, &format!("{op}_"), work);
            let errors = changes.rates(rows.map(|row| row.map_or(0, |row| row.errors)));
            changes.add(
                Scope::Device,
                &last.device,
                format!("{op}_errors_per_second"),
                errors,
                1e9,
            );
        }
    }
    for name in BTreeSet::from_iter(views.iter().flat_map(|view| view.programs.keys())) {
        let programs = views.map(|view| view.programs.get(name));
        let stalled = programs.map(|it| it.map_or(0, |it| it.causes.total()));
        changes.time(Scope::Process, name, "stalled_ns_per_second", stalled);
        let work = [0, 1].map(|side| {
            let (count, bytes) = programs[side].map_or((0, 0), |it| (it.requests, it.bytes));
            Work { count, time: stalled[side], bytes }
        });
        let first = changes.all.len();
        changes.work(Scope::Process, name, "", work);
        for change in changes.all[first..].iter_mut().filter(|it| it.figure == "latency_ns") {
            change.figure = "stalled_per_request_ns".into();
        }
    }
    for (name, program) in &new.programs {
        let [before, after] =
            [old.programs.get(name).map_or((0, 0), |it| it.replies), program.replies];
        let work = [before, after].map(|(count, time)| Work { count, time, bytes: 0 });
        if before.0.min(after.0) > 0 {
            changes.work(Scope::Process, name, "reply_", work);
        }
    }
    if views.iter().all(|view| view.summary.figures.calls.is_some()) {
        changes.named(Scope::Call, |view| {
            let rows = view.summary.figures.calls.iter().flatten().map(|row| {
                let name = row
                    .file
                    .as_ref()
                    .map_or(row.call.to_string(), |file| format!("{}({file})", row.call));
                (name, Work { count: row.count, time: row.time_ns, bytes: 0 })
            });
            rows.collect()
        });
    }
    changes.named(Scope::File, |view| {
        let rows = view.summary.figures.files.iter().map(|row| {
            let traffic = row.traffic;
            let work = Work {
                count: traffic.requests,
                time: traffic.request_time_ns,
                bytes: traffic.bytes,
            };
            (row.file.to_string(), work)
        });
        rows.collect()
    });

    let (mut all, mut listed) = (changes.all, BTreeMap::<_, usize>::new());
    all.sort_by(|one, other| other.weight.total_cmp(&one.weight));
    all.retain(|change| {
        let count = listed.entry(change.scope).or_default();
        *count += 1;
        *count <= EACH_SCOPE
    });
    all
}
