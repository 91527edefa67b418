//! Finds when a device fell silent, or the waiter's requests took longer than at another time, and
//! whose doing that was.

use std::ops::Range;

use crate::analysis::explain::device_view::{Baseline, DeviceView, Role};
use crate::analysis::explain::rules::{
    self, CACHE_HIT, CONTRAST, FEW, NOISE, NOTABLE, SLIGHT, Sample, exceeds, is_most, share,
};
use crate::analysis::explain::time_set::TimeRange;
use crate::analysis::measure::device_load::Usage;
use crate::model::{AwaitedRequests, Detail, FindingKind as Kind, Nanos, Op};

use super::contention::{behind_others, is_evenly_spaced, serves_serially};
use super::{CausePeriod, DiskCause, Doubt};

/// Compares a device's windows with a baseline: the stretch in which the waiter's requests were
/// quickest.
pub struct BaselineComparison<'a> {
    view: &'a DeviceView<'a>,
    pub quickest: Range<usize>,
    usual: Baseline,
}

impl<'a> BaselineComparison<'a> {
    pub fn new(view: &'a DeviceView<'a>, quickest: Range<usize>) -> Self {
        let roles = [Role::Awaited, Role::Background, Role::Foreign].into_iter();
        let cells = roles.flat_map(|role| view.cells(quickest.clone(), role));
        Self {
            view,
            usual: Baseline::of(cells.filter(|cell| view.shows_device_speed(cell))),
            quickest,
        }
    }

    pub fn sample(&self, range: Range<usize>, role: Role) -> Sample {
        Sample::sum(self.view.cells(range, role).map(|cell| self.usual.sample(cell)))
    }

    pub fn silences(&self) -> Vec<CausePeriod> {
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
    pub fn change(&self, range: Range<usize>) -> Option<CausePeriod> {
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
