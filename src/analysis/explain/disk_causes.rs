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

use std::ops::Range;

use super::device_view::{Baseline, DeviceView, Neighbour, Role};
use super::request_rates::DiskRival;
use super::rules::{
    self, CACHE_HIT, CONTRAST, FEW, NOISE, NOTABLE, SLIGHT, Sample, exceeds, is_most, share,
};
use super::time_set::TimeRange;
use crate::analysis::measure::device_load::{CompletionOrder, Usage};
use crate::model::{AwaitedRequests, Detail, DeviceId, FindingKind as Kind, Nanos, Op, Origin};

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

/// Compares a device's windows with a baseline: the stretch in which the waiter's requests were
/// quickest.
struct BaselineComparison<'a> {
    view: &'a DeviceView<'a>,
    quickest: Range<usize>,
    usual: Baseline,
}

impl<'a> BaselineComparison<'a> {
    fn new(view: &'a DeviceView<'a>, quickest: Range<usize>) -> Self {
        let roles = [Role::Awaited, Role::Background, Role::Foreign].into_iter();
        let cells = roles.flat_map(|role| view.cells(quickest.clone(), role));
        Self {
            view,
            usual: Baseline::of(cells.filter(|cell| view.shows_device_speed(cell))),
            quickest,
        }
    }

    fn sample(&self, range: Range<usize>, role: Role) -> Sample {
        Sample::sum(self.view.cells(range, role).map(|cell| self.usual.sample(cell)))
    }

    fn silences(&self) -> Vec<CausePeriod> {
        let (view, load) = (self.view, self.view.load);
        let quickest = view
            .cells(self.quickest.clone(), Role::Awaited)
            .filter(|cell| view.shows_device_speed(cell));
        let Usage { latency, count, queued, .. } = quickest.map(|cell| &cell.usage).sum();
        let usual = latency.saturating_sub(queued) / count.max(1);
        let all = load.silences.iter().chain(&load.open_silence);
        let unusual = Vec::from_iter(
            all.filter(|silence| rules::stands_out(silence.to - silence.from, usual)),
        );
        let mut periods = Vec::new();
        for row in
            unusual.chunk_by(|one, next| next.from.saturating_sub(one.to) < one.to - one.from)
        {
            let range = view.covering((row[0].to, row[row.len() - 1].to));
            let ended: Usage =
                view.cells(range.clone(), Role::Awaited).map(|cell| &cell.usage).sum();
            // A disk that pauses completes many quick requests between its silences. On a disk that
            // is just slow, each request takes a whole silence.
            let (silences, silent) = (
                row.len() as u64,
                row.iter().map(|silence| silence.to - silence.from).sum::<Nanos>(),
            );
            let each = ended.latency.saturating_sub(ended.queued) / ended.count.max(1);
            let is_each =
                silences > 2 && (ended.count <= FEW * silences || is_most(each, silent / silences));
            let requests = view.requests(range, self.quickest.clone()).filter(|_| is_each);
            periods.extend(row.iter().map(|silence| CausePeriod {
                during: (silence.from, silence.to),
                share: 1.0,
                cause: DiskCause {
                    detail: Some(if is_each { Detail::Slower } else { Detail::Paused }),
                    requests,
                    is_silent: silence.op.is_none() && !is_each,
                    ..DiskCause::new(Kind::Device, true, view.device)
                },
            }));
        }
        periods
    }

    /// Finds what else changed when the waiter's requests became late in `range`. `None` if the
    /// change was in the waiter's own load.
    fn change(&self, range: Range<usize>) -> Option<CausePeriod> {
        let view = self.view;
        let both = [range.clone(), self.quickest.clone()];
        let rates = |role, figure: fn(&Usage) -> u64| {
            both.clone().map(|windows| {
                figure(&view.usage(windows.clone(), role)) as f64 / view.seconds(windows)
            })
        };
        let rose =
            |role, figure| matches!(rates(role, figure), [now, usual] if exceeds(now, usual));
        let asked_more = |role| rose(role, |usage| usage.count) || rose(role, |usage| usage.bytes);
        let (own, foreign) =
            (view.usage(range.clone(), Role::Awaited), view.usage(range.clone(), Role::Foreign));
        // Whether these requests kept the device much busier than such requests usually do.
        let was_slowed = |roles: &[Role]| {
            let cells = || roles.iter().flat_map(|&role| view.cells(range.clone(), role));
            let usual =
                cells().map(|cell| self.usual.expected(cell, |usage| usage.busy_time)).sum();
            exceeds(cells().map(|cell| cell.usage.busy_time as f64).sum(), usual)
        };
        let gets_less_done = was_slowed(&[Role::Awaited, Role::Background, Role::Foreign]);

        let during = view.during(range.clone(), Role::Awaited);
        // A pause has a period of its own, so its time is left out here.
        let silent = if self.silences().is_empty() { 0 } else { own.silent };
        let late = Sample {
            time: own.latency.saturating_sub(silent) as f64,
            ..self.sample(range.clone(), Role::Awaited)
        };
        let covered = share(own.latency, view.waiter.waited.within(during));
        let requests = view.requests(range.clone(), self.quickest.clone());
        let cause = |kind| DiskCause { requests, ..DiskCause::new(kind, true, view.device) };
        let (own_time, foreign_time) = view.own_and_foreign_time(range.clone());
        if foreign_time > own_time {
            let neighbour = view.neighbour_during_waits(range.clone());
            let by_load =
                behind_others(view, range.clone()).filter(|period| period.cause.is_incident);
            let is_new = asked_more(Role::Foreign);
            if is_new && !was_slowed(&[Role::Foreign]) || by_load.is_some() && !gets_less_done {
                let share = by_load
                    .map_or(0.0, |period| period.share)
                    .max(1.0 - covered * (1.0 - late.excess()));
                let (during, affected) = self.affected_by_others(range, during.0)?;
                let requests = view.requests(affected, self.quickest.clone());
                return Some(CausePeriod {
                    during,
                    share,
                    cause: DiskCause { neighbour, requests, ..cause(Kind::Neighbour) },
                });
            }
            if foreign.count >= FEW
                && (is_new || rose(Role::Foreign, |usage| usage.latency) && !gets_less_done)
            {
                let cause =
                    DiskCause { neighbour, doubt: Some(Doubt::Neighbour), ..cause(Kind::Unknown) };
                return Some(CausePeriod { during, share: late.excess() * covered, cause });
            }
        }
        // With no neighbour to explain it, a delay this small says nothing about the device.
        if late.time - late.expected < late.count * NOISE {
            return None;
        }
        let asks_more = asked_more(Role::Awaited) || asked_more(Role::Background);
        let keeps_more_in_flight =
            exceeds(own.latency as f64, view.waiter.waited.within(during) as f64);
        let serves_serially =
            serves_serially(&own.order) == Some(true) || is_most(own.queued, own.latency);
        if !gets_less_done
            && (asks_more || keeps_more_in_flight && (serves_serially || view.waiter.is_async))
        {
            return None;
        }
        let others = self.sample(range.clone(), Role::Foreign);
        let is_confirmed = others.count >= FEW as f64 && exceeds(others.time, others.expected);
        // A program that chooses its own queue depth changes such short latencies this much with
        // each of its bursts.
        let is_quick = late.time < late.count * CACHE_HIT as f64;
        if view.waiter.is_async && is_quick && !is_confirmed {
            return None;
        }
        let may_have_hit = |requests: AwaitedRequests| {
            requests.op == Op::Read && requests.usual_ns.is_none_or(|ns| ns < CACHE_HIT)
        };
        // The first and the last late window may be late only in part.
        let is_late = |&at: &usize| self.sample(at..at + 1, Role::Awaited).ratio() >= CONTRAST;
        let start = range.clone().find(is_late).map_or(range.end, |first| first + 1);
        let inner = start..range.end.saturating_sub(1).max(start);
        let rate = self.flat_rate(inner.clone());
        // A disk that merely gets slower still serves as many requests at once as before. A capped
        // one spaces them evenly.
        let before = view.usage(self.quickest.clone(), Role::Awaited);
        let was_parallel = is_most(before.order.count, before.count)
            && !is_evenly_spaced(&before.order)
            && self::serves_serially(&before.order) != Some(true);
        let is_capped = rate.is_some()
            && was_parallel
            && is_evenly_spaced(&view.usage(inner, Role::Awaited).order);
        let (detail, doubt) = match own.count {
            ..FEW => (Detail::Paused, None),
            _ if is_capped => (Detail::Cap, Some(Doubt::Cap)),
            _ if asks_more => (Detail::Slower, Some(Doubt::OwnLoad)),
            _ if requests.is_some_and(may_have_hit) && !is_confirmed => {
                (Detail::Slower, Some(Doubt::Pattern))
            }
            _ => (Detail::Slower, None),
        };
        let cause = DiskCause { detail: Some(detail), rate, doubt, ..cause(Kind::Device) };
        // If even the quickest stretch is far from healthy, all of the wait is blamed on the
        // device.
        let [latency, bytes] = [before.latency, before.bytes].map(|sum| sum / before.count.max(1));
        if exceeds(latency as f64, rules::slowest_healthy(bytes) as f64)
            && detail != Detail::Paused
            && !view.waiter.is_async
        {
            return Some(CausePeriod { during: view.waiter.waited.span(), share: 1.0, cause });
        }
        Some(CausePeriod { during, share: late.excess() * covered, cause })
    }

    /// The time and the windows, of a late stretch that began at `from`, in which others can have
    /// held up the waiter. That is from their first request, and after their last only while the
    /// waiter's requests are nearer to their time beside the others than to their usual time.
    fn affected_by_others(
        &self,
        range: Range<usize>,
        from: Nanos,
    ) -> Option<(TimeRange, Range<usize>)> {
        let view = self.view;
        let has_others =
            |&index: &usize| view.cells(index..index + 1, Role::Foreign).next().is_some();
        let sample = |index: usize| self.sample(index..index + 1, Role::Awaited);
        let midway = Sample::sum(range.clone().filter(has_others).map(sample)).ratio().sqrt();
        let last =
            range.clone().rfind(|index| has_others(index) || sample(*index).ratio() >= midway)?;
        let from = from.max(view.during(range.clone(), Role::Foreign).0);
        let during = (from, view.window(last).1.max(from));
        Some((during, view.covering(during).start.clamp(range.start, last)..last + 1))
    }

    /// Requests a second, if the device was always busy and completed about as many in each quarter
    /// of `range`.
    fn flat_rate(&self, range: Range<usize>) -> Option<f64> {
        let (view, quarter) = (self.view, range.len() / 4);
        let count = |part: Range<usize>| -> u64 {
            [Role::Awaited, Role::Foreign]
                .map(|role| view.usage(part.clone(), role).count)
                .iter()
                .sum()
        };
        let counts = [0, 1, 2, 3]
            .map(|at| count(range.start + at * quarter..range.start + (at + 1) * quarter));
        let (least, most) = (*counts.iter().min()?, *counts.iter().max()?);
        let length = view.length(range.clone());
        let is_flat = least >= FEW
            && share(least, most) >= 1.0 - NOTABLE
            && share(view.busy(range.clone()), length) >= 1.0 - SLIGHT;
        is_flat.then(|| count(range) as f64 * 1e9 / length as f64)
    }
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

/// Whether requests end in order, each the same time after the one before.
fn is_evenly_spaced(order: &CompletionOrder) -> bool {
    order.count >= FEW
        && !rules::is_notable(order.overtaken, order.count)
        && share(order.busy_time_change, order.busy_time) < 1.0 / CONTRAST
}

/// `Some(true)` if requests end a steady time after the previous completion, as on a device that
/// serves one at a time. `Some(false)` if they end a steady time after their own issue. `None` if
/// neither time is much steadier.
fn serves_serially(order: &CompletionOrder) -> Option<bool> {
    let [busy_time, on_device] =
        [order.busy_time_change, order.device_time_change].map(|ns| ns as f64);
    let is_material = share(order.device_time_change, order.device_time) >= SLIGHT / CONTRAST;
    match order.count {
        ..FEW => None,
        _ if exceeds(busy_time, on_device) => Some(false),
        _ if rules::is_notable(order.overtaken, order.count) => None,
        _ => (exceeds(on_device, busy_time) && is_material).then_some(true),
    }
}

/// Whether the waiter's requests end right after the others' requests, when by chance they would
/// end anywhere between two of those. `drift` is the difference in latency between the two kinds.
/// This uses a mean, which one late completion does not upset, as it would a test for even spacing.
fn completes_right_after(own: &CompletionOrder, others: &Usage, drift: Nanos) -> bool {
    let (after, between) =
        (own.busy_time / own.count.max(1), others.busy_time / others.count.max(1));
    own.count >= FEW
        && [own, &others.order].iter().all(|order| !rules::is_notable(order.overtaken, order.count))
        && share(after, between) < NOTABLE / CONTRAST
        && exceeds(drift as f64, after as f64)
}

/// The share of their latency that the waiter's requests would have needed without the others'
/// load. `None` if the evidence does not tell.
fn uncontended_share(view: &DeviceView, range: Range<usize>) -> Option<f64> {
    let (own, ever) =
        (view.usage(range.clone(), Role::Awaited), view.usage(view.all(), Role::Awaited));
    let time = if view.is_slow { own.latency } else { own.latency.saturating_sub(own.silent) };
    let unloaded = ever.unloaded_latency as f64 / ever.unloaded_count.max(1) as f64;
    let count = own.count as f64;
    let sample = Sample { count, time: time as f64, expected: count * unloaded };
    if sample.is_late(ever.unloaded_count as f64) {
        return Some(1.0 - sample.excess());
    }
    let foreign = view.usage(view.all(), Role::Foreign);
    let all: Usage = [ever, foreign].iter().sum();
    // Requests of equal latency can stay in lockstep without queueing. Requests of two different
    // latencies cannot.
    let [one, other] = [ever, foreign].map(|usage| usage.latency / usage.count.max(1));
    let is_in_lockstep = is_evenly_spaced(&ever.order)
        && rules::is_notable(one.abs_diff(other), one.max(other))
        || completes_right_after(&ever.order, &foreign, one.abs_diff(other));
    let order =
        [serves_serially(&ever.order), serves_serially(&all.order), is_in_lockstep.then_some(true)];
    match ever.unloaded_count {
        FEW.. if sample.excess() < NOTABLE => Some(1.0),
        FEW.. if !exceeds(sample.time, sample.expected) => None,
        _ if order.contains(&Some(true)) || is_most(own.queued, time) => {
            Some(share(own.busy_time, time))
        }
        _ => order.contains(&Some(false)).then_some(1.0),
    }
}

/// The period in which the waiter was queued behind others' requests. `None` if the others held
/// nothing up.
fn behind_others(view: &DeviceView, range: Range<usize>) -> Option<CausePeriod> {
    let (during, own) =
        (view.during(range.clone(), Role::Foreign), view.usage(range.clone(), Role::Awaited));
    let (waiter, neighbour) = (view.waiter, view.neighbour_during_waits(range.clone())?);
    let (waited, (own_time, foreign_time)) =
        (waiter.waited.within(during), view.own_and_foreign_time(range.clone()));
    let foreign = view.usage(range.clone(), Role::Foreign);
    // If a few small requests fill a device's time, the device is slow, and their owner is not to
    // blame.
    let is_load = neighbour.class.op == Op::Discard
        || foreign_time <= rules::most_time_for(foreign.count, foreign.bytes);
    // Of two programs that use a device alike, either has more of it now and then, so the neighbour
    // must be clearly heavier.
    let is_heavier = exceeds(foreign_time as f64, own_time as f64) && foreign.count >= FEW
        || foreign.bytes > FEW * own.bytes;
    if !rules::is_notable(foreign_time, waited.saturating_sub(own.silent))
        || waited == 0
        || !is_heavier
        || !is_load
    {
        return None;
    }
    let is_direct = view
        .cells(range.clone(), Role::Awaited)
        .all(|cell| cell.key.class.origin == Origin::Direct);
    // A sync, a commit and a throttled writer also wait for data that is not their own.
    let covered = match waiter.syncs && neighbour.class.op == Op::Write {
        true if waiter.is_throttled => 0.0,
        true => share(own.latency, waited).max(1.0 - share(foreign_time, waited)),
        false if own.count == 0 => return None,
        // Direct I/O does not wait for others' pages, so the rest was the wait for a place in the
        // queue.
        false if is_direct && !waiter.is_async && !is_most(own.latency, waited) => {
            share(own.latency, waited)
        }
        false => 1.0,
    };
    let (kind, share) = match uncontended_share(view, range.clone()) {
        uncontended_share if exceeds(1.0, covered * uncontended_share.unwrap_or(1.0)) => {
            (Kind::Neighbour, 1.0 - covered * uncontended_share.unwrap_or(1.0))
        }
        Some(_) => return None,
        None => (Kind::Unknown, 1.0),
    };
    let cause = DiskCause {
        requests: view.requests(range, 0..0).filter(|_| is_most(own.latency, waited)),
        neighbour: Some(neighbour),
        doubt: (kind == Kind::Unknown).then_some(Doubt::Neighbour),
        ..DiskCause::new(kind, kind == Kind::Neighbour, view.device)
    };
    Some(CausePeriod { during, share, cause })
}

/// Whether a wait of this length may have been spent behind others' requests, when no comparison
/// has shown that yet.
pub fn may_have_queued(view: &DeviceView, length: Nanos) -> bool {
    let own = view.usage(view.all(), Role::Awaited);
    let all: Usage = [own, view.usage(view.all(), Role::Foreign)].iter().sum();
    match own.unloaded_latency.checked_div(own.unloaded_count) {
        Some(unloaded) => share(unloaded, length) < 1.0 - NOTABLE,
        None => serves_serially(&all.order) != Some(false),
    }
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
