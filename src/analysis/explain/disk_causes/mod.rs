//! Decides what caused a wait for one device: the device, a neighbour, or the waiter's own load.
//!
//! Three tests are tried in turn. Did the device fall silent? Did the waiter's requests take longer
//! than at another time? Did they take longer than they would have without the others' load?
//!
//! Requests that became slower are a neighbour's doing if others had more of the device than the
//! waiter, and their load had doubled. They are the waiter's own doing if its load rose and the
//! device got as much done. Otherwise the device is to blame. Where there is no quicker time to
//! compare with, the evidence for a neighbour is the requests that found the device empty, the time
//! in the queue, or the spacing of completions. Blame runs one way: whoever has more of the device
//! is not the victim. Dirty pages are their dirtier's load, whoever syncs them.

mod baseline;
mod contention;

use std::ops::Range;

use self::baseline::BaselineComparison;
use self::contention::behind_others;
pub use self::contention::may_have_queued;
use super::device_view::{Baseline, DeviceView, Neighbour, Role};
use super::request_rates::DiskRival;
use super::rules::{self, FEW, Sample, exceeds, is_most};
use super::time_set::TimeRange;
use crate::analysis::measure::device_load::Usage;
use crate::model::{AwaitedRequests, Detail, DeviceId, FindingKind as Kind, Origin};

/// What the evidence leaves open.
#[derive(Clone, Copy, PartialEq)]
pub enum Doubt {
    /// Whether the device slowed down, or the reads stopped hitting its cache.
    Pattern,
    /// Whether the device slowed down, or the waiter asked more of it.
    OwnLoad,
    /// Whether the device is slow, or the neighbour makes it so.
    Neighbour,
    /// Whether a flat rate is a cap.
    Cap,
    /// Why a layer does not pass its requests on.
    Layer,
}

pub struct DiskCause {
    pub kind: Kind,
    pub is_incident: bool,
    pub device: DeviceId,
    pub detail: Option<Detail>,
    pub requests: Option<AwaitedRequests>,
    pub neighbour: Option<Neighbour>,
    /// With a neighbour: the cgroups that would have to be limited.
    pub rivals: Vec<DiskRival>,
    /// Requests a second, if the device completed them at a flat rate.
    pub rate: Option<f64>,
    /// For a slow member, its array; for a full pool, the device that waited.
    pub above: Option<DeviceId>,
    pub is_silent: bool,
    /// For the waiter's own load: a request's time, as a multiple of the longest that a healthy
    /// disk takes.
    pub slowness: f64,
    /// That work is a sync of a whole filesystem, and mostly of pages with no known dirtier.
    pub is_unowned: bool,
    pub doubt: Option<Doubt>,
}

impl DiskCause {
    pub fn new(kind: Kind, is_incident: bool, device: DeviceId) -> Self {
        let (detail, requests, neighbour, rate, above, is_silent, slowness, doubt) =
            Default::default();
        Self {
            kind,
            is_incident,
            device,
            detail,
            requests,
            neighbour,
            rivals: Vec::new(),
            rate,
            above,
            is_silent,
            slowness,
            is_unowned: false,
            doubt,
        }
    }
}

/// A time in which `share` of each wait had this cause.
pub struct CausePeriod {
    pub during: TimeRange,
    pub share: f64,
    pub cause: DiskCause,
}

/// The periods in which the waits had a cause other than the waiter's own load. The likeliest come
/// first, and they may overlap.
pub fn periods(view: &DeviceView) -> Vec<CausePeriod> {
    let each = |sample: &dyn Fn(Range<usize>) -> Sample| {
        Vec::from_iter(view.all().map(|at| sample(at..at + 1)))
    };
    let usable = |range, role| view.cells(range, role).filter(|cell| view.shows_device_speed(cell));
    let overall = Baseline::of(usable(view.all(), Role::Awaited));
    let against_overall =
        each(&|window| Sample::sum(usable(window, Role::Awaited).map(|cell| overall.sample(cell))));
    let mut comparison =
        BaselineComparison::new(view, rules::quickest_stretch(&against_overall, 1));
    let samples = each(&|window| comparison.sample(window, Role::Awaited));
    let known = Sample::sum(samples[comparison.quickest.clone()].to_vec()).count;
    // A late stretch begins when its first request was queued. What others did from then on must
    // not count as usual.
    let from_start = |stretch: Range<usize>| {
        view.covering(view.during(stretch.clone(), Role::Awaited)).start.min(stretch.start)
            ..stretch.end
    };
    let late = Vec::from_iter(rules::late_stretches(&samples, known).into_iter().map(from_start));
    for stretch in &late {
        let Range { start, end } = comparison.quickest;
        let pieces = [start..end.min(stretch.start).max(start), stretch.end.clamp(start, end)..end];
        let count = |piece: &Range<usize>| view.usage(piece.clone(), Role::Awaited).count;
        if let Some(quickest) = pieces
            .into_iter()
            .max_by_key(count)
            .filter(|piece| count(piece) > 0 && *piece != comparison.quickest)
        {
            comparison = BaselineComparison::new(view, quickest);
        }
    }

    let mut periods = comparison.silences();
    let recent = view.covering(view.waiter.waited.span());
    let current = late.iter().filter(|range| range.end > recent.start);
    periods.extend(current.filter_map(|range| comparison.change(range.clone())));
    let crowded = crowded(view, &late);
    let is_apart = |at: &usize| !crowded.iter().chain(&late).any(|range| range.contains(at));
    let apart = Sample::sum(view.all().filter(is_apart).map(|at| samples[at]));
    // If the requests are no quicker without the others' load, they were not waiting behind that
    // load.
    let (own, foreign) = view.own_and_foreign_time(recent.clone());
    let is_crowded_throughout = apart.count < FEW as f64 || exceeds(foreign as f64, own as f64);
    let wait_apart = wait_per_request(view, recent.clone().filter(is_apart));
    let differs = |range: &Range<usize>| {
        let beside = Sample::sum(samples[range.clone()].to_vec());
        is_crowded_throughout
            || view.waiter.syncs
            || exceeds(beside.ratio(), apart.ratio())
            || wait_per_request(view, range.clone())
                .zip(wait_apart)
                .is_some_and(|(beside, apart)| exceeds(beside, apart))
    };
    let crowded = crowded.iter().filter(|range| differs(range));
    periods.extend(crowded.filter_map(|range| behind_others(view, range.clone())));
    // One commit can be caught behind another program's data, even if that program's load is
    // otherwise harmless.
    for &during in view.waiter.long_syncs {
        let period =
            behind_others(view, view.covering(during)).filter(|period| period.cause.is_incident);
        periods.extend(period.map(|period| CausePeriod { during, ..period }));
    }
    periods
}

/// The waiter's mean wait for each of its requests in some windows. Unlike their latency, this
/// includes the wait for a place in the queue. `None` if the requests are few, or the waiter keeps
/// several in flight.
fn wait_per_request(view: &DeviceView, windows: impl Iterator<Item = usize>) -> Option<f64> {
    let (count, waited) = windows.fold((0, 0), |(count, waited), at| {
        let requests = view.usage(at..at + 1, Role::Awaited).count;
        (count + requests, waited + view.waiter.waited.within(view.window(at)))
    });
    (count >= FEW && !view.waiter.is_async).then(|| waited as f64 / count as f64)
}

/// The stretches in which others had the device more than the waiter, outside the `late` ones.
fn crowded(view: &DeviceView, late: &[Range<usize>]) -> Vec<Range<usize>> {
    let (mut found, mut is_open) = (Vec::<Range<usize>>::new(), false);
    for at in view.covering(view.waiter.waited.span()).start..view.all().end {
        let (own, foreign) = view.own_and_foreign_time(at..at + 1);
        let is_crowded = (foreign > own || is_open && own == 0)
            && !late.iter().any(|stretch| stretch.contains(&at));
        match found.last_mut().filter(|_| is_open && is_crowded) {
            Some(last) => last.end = at + 1,
            None => found.extend(is_crowded.then_some(at..at + 1)),
        }
        is_open = is_crowded;
    }
    found
}

/// The cause of the time outside all periods: the waiter's own requests, at their usual latency.
pub fn own_work(view: &DeviceView) -> DiskCause {
    let range = view.covering(view.waiter.waited.span());
    let main: Usage = view
        .main_requests(range.clone())
        .into_iter()
        .flat_map(|(_, cells)| cells)
        .map(|cell| &cell.usage)
        .sum();
    let alone = main.unloaded_latency.checked_div(main.unloaded_count);
    let busy_time = main.busy_time.checked_div(main.count).unwrap_or(0);
    // `alone` leaves out the requests that took so long that the device counted as silent. They
    // count if the device always works that way.
    let (from, to) = view.waiter.waited.span();
    let silences =
        view.load.silences.iter().filter(|silence| silence.to > from && silence.from < to);
    let lengths = Vec::from_iter(silences.map(|silence| silence.to - silence.from));
    let is_recurring = lengths.len() as u64 >= FEW
        && lengths.iter().all(|&length| !rules::stands_out(length, busy_time));
    let alone = alone.filter(|&alone| alone > busy_time || !is_recurring).unwrap_or(busy_time);
    let slowness = alone as f64 / rules::slowest_healthy(main.bytes / main.count.max(1)) as f64;
    let kind = if is_most(main.queued, main.latency) && (slowness < 1.0 || view.waiter.is_async) {
        Kind::Queueing
    } else {
        Kind::Device
    };
    let unowned = view.cells(range.clone(), Role::Awaited).filter(|cell| {
        cell.key.class.origin == Origin::Writeback
            && cell.key.program != 0
            && cell.owner.as_ref().is_none_or(|owner| owner.tid.is_none())
    });
    let unowned_bytes = unowned.map(|cell| cell.usage.bytes).sum();
    DiskCause {
        is_unowned: view.waiter.syncs_all && is_most(unowned_bytes, main.bytes),
        requests: view
            .requests(range, 0..0)
            .filter(|_| rules::is_notable(main.latency, view.waiter.waited.total())),
        slowness,
        ..DiskCause::new(kind, false, view.device)
    }
}
