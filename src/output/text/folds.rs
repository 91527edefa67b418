//! Folds markers that repeat one already shown into a count, which is given now and then.

use std::collections::BTreeMap;

use super::line::{Page, Tone};
use super::markers::{Headline, INDENT};
use super::words::exact;
use crate::model::units::duration;
use crate::model::{Chain, Nanos, Report, RequestMarker, SECOND, Who};

const PERIOD: Nanos = 10 * SECOND;
/// One that is this many times as long as any shown is news.
const WORSE: Nanos = 4;
const MOST_OPEN: usize = 256;
/// The counts that are given at once.
const MOST_TOLD: usize = 5;

#[derive(Default)]
pub struct Folds {
    open: BTreeMap<String, Fold>,
    last_told: Nanos,
}

#[derive(Default)]
struct Fold {
    /// The longest that was shown.
    shown: Nanos,
    /// Requests are folded only from the next interval on.
    is_settled: bool,
    was_met: bool,
    count: u64,
    total: Nanos,
    longest: Option<Headline>,
}

/// What markers with one victim and one root have in common.
fn likeness(report: &Report) -> Option<String> {
    let name = |who: &Who| who.comm.clone();
    let request = |it: &RequestMarker| {
        format!("{:?}", (name(&it.owner), &it.device, it.op, it.origin, &it.error))
    };
    let root = |chain: &Chain| {
        let last = chain.links.last()?;
        let culprit = last.culprits.first().and_then(|it| it.comm.clone());
        let rival = last.rivals.first().map(|it| it.comm.clone());
        let holder = last.holder.as_ref().and_then(name);
        let cause = Some(last.cause).filter(|it| !it.is_on_device());
        Some(format!(
            "{:?}",
            (chain.root, cause, &last.device, &last.note, culprit.or(rival).or(holder))
        ))
    };
    Some(match report {
        Report::Slow(slow) => format!("slow {}", request(&slow.request)),
        Report::Stuck(stuck) => format!("stuck {}", request(&stuck.request)),
        Report::Stall(it) => {
            format!("{:?}", (name(&it.who), &it.cgroup, it.ongoing, root(&it.chain)))
        }
        Report::SlowReply(it) => format!("reply {:?}", (&it.cgroup, &it.address, it.ongoing)),
        Report::SlowCall(it) => {
            let culprit = it.culprits.first().map(|it| &it.comm);
            let root =
                it.chain.as_ref().filter(|it| !it.links[0].cause.is_on_device()).and_then(root);
            // With stacks, each place in the code is shown once.
            let place = it.stack.as_ref().map(|stack| &stack.user);
            format!(
                "{:?}",
                (name(&it.caller), &it.cgroup, it.call, &it.device, culprit, root, place)
            )
        }
        _ => return None,
    })
}

impl Folds {
    /// Takes the marker if one like it has been shown lately.
    pub fn takes(&mut self, report: &Report) -> bool {
        let Some(fold) = likeness(report).and_then(|key| self.open.get_mut(&key)) else {
            return false;
        };
        let Some(headline) = Headline::new(report) else { return false };
        fold.was_met = true;
        if !fold.is_settled || headline.latency > fold.shown.saturating_mul(WORSE) {
            return false;
        }
        (fold.count, fold.total) = (fold.count + 1, fold.total + headline.latency);
        if fold.longest.as_ref().is_none_or(|it| it.latency < headline.latency) {
            fold.longest = Some(headline);
        }
        true
    }

    pub fn shown(&mut self, report: &Report) {
        let (Some(key), Some(headline)) = (likeness(report), Headline::new(report)) else { return };
        if self.open.len() < MOST_OPEN || self.open.contains_key(&key) {
            let fold = self.open.entry(key).or_default();
            (fold.shown, fold.was_met) = (fold.shown.max(headline.latency), true);
            fold.is_settled |=
                matches!(report, Report::Stall(_) | Report::SlowCall(_) | Report::SlowReply(_));
        }
    }

    /// At the end of an interval, or with `None` of the run. `clock` words an offset as a time of day.
    pub fn tell(&mut self, page: &mut Page, now: Option<Nanos>, clock: impl Fn(i64) -> String) {
        self.open.values_mut().for_each(|fold| fold.is_settled = true);
        if now.is_some_and(|now| now < self.last_told + PERIOD) {
            return;
        }
        self.last_told = now.unwrap_or(0);
        self.open.retain(|_, fold| std::mem::take(&mut fold.was_met));
        let take = |fold: &mut Fold| {
            Some((
                fold.longest.take()?,
                std::mem::take(&mut fold.count),
                std::mem::take(&mut fold.total),
            ))
        };
        let mut all = Vec::from_iter(self.open.values_mut().filter_map(take));
        all.sort_by_key(|&(_, _, total)| std::cmp::Reverse(total));
        let rest: u64 = all.iter().skip(MOST_TOLD).map(|it| it.1).sum();
        for (headline, count, total) in all.into_iter().take(MOST_TOLD) {
            headline.write(page, &clock);
            page.line(Tone::Faint.of(match count {
                1 => format!("{INDENT}as above"),
                _ => format!(
                    "{INDENT}the longest of {} more as above, {} in all",
                    exact(count),
                    duration(total)
                ),
            }));
        }
        if rest > 0 {
            page.line(
                Tone::Faint
                    .of(format!("{INDENT}{} more repeats; --format json has all", exact(rest))),
            );
        }
    }
}
