//! Counts the markers that repeat one already shown, and prints the counts every ten seconds.

use std::collections::BTreeMap;

use super::line::{INDENT, Page, Tone};
use super::markers::Headline;
use super::words::exact;
use crate::model::units::duration;
use crate::model::{Chain, Nanos, Report, RequestMarker, SECOND, Who};

const PERIOD: Nanos = 10 * SECOND;
/// A repeat is shown after all if it is this many times as long as any that was shown.
const WORSE: Nanos = 4;
const MAX_KEYS: usize = 256;
/// How many counts are printed at once.
const MAX_PRINTED: usize = 5;

#[derive(Default)]
pub struct RepeatCounter {
    by_key: BTreeMap<String, Repeats>,
    last_printed: Nanos,
}

#[derive(Default)]
struct Repeats {
    /// The longest that was shown.
    shown: Nanos,
    /// Repeats of a slow or stuck request are counted only from the next interval on.
    is_counting: bool,
    seen_lately: bool,
    count: u64,
    total: Nanos,
    longest: Option<Headline>,
}

/// The same for all markers with one victim and one root cause.
fn repeat_key(report: &Report) -> Option<String> {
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

impl RepeatCounter {
    /// Counts the marker, and returns true, if one like it has been shown lately.
    pub fn absorbs(&mut self, report: &Report) -> bool {
        let Some(repeats) = repeat_key(report).and_then(|key| self.by_key.get_mut(&key)) else {
            return false;
        };
        let Some(headline) = Headline::new(report) else { return false };
        repeats.seen_lately = true;
        if !repeats.is_counting || headline.latency > repeats.shown.saturating_mul(WORSE) {
            return false;
        }
        (repeats.count, repeats.total) = (repeats.count + 1, repeats.total + headline.latency);
        if repeats.longest.as_ref().is_none_or(|it| it.latency < headline.latency) {
            repeats.longest = Some(headline);
        }
        true
    }

    pub fn shown(&mut self, report: &Report) {
        let (Some(key), Some(headline)) = (repeat_key(report), Headline::new(report)) else {
            return;
        };
        if self.by_key.len() < MAX_KEYS || self.by_key.contains_key(&key) {
            let repeats = self.by_key.entry(key).or_default();
            (repeats.shown, repeats.seen_lately) = (repeats.shown.max(headline.latency), true);
            repeats.is_counting |=
                matches!(report, Report::Stall(_) | Report::SlowCall(_) | Report::SlowReply(_));
        }
    }

    /// At the end of an interval, or with `None` of the run. `clock` formats an offset as a time of day.
    pub fn write_counts(
        &mut self,
        page: &mut Page,
        now: Option<Nanos>,
        clock: impl Fn(i64) -> String,
    ) {
        self.by_key.values_mut().for_each(|repeats| repeats.is_counting = true);
        if now.is_some_and(|now| now < self.last_printed + PERIOD) {
            return;
        }
        self.last_printed = now.unwrap_or(0);
        self.by_key.retain(|_, repeats| std::mem::take(&mut repeats.seen_lately));
        let take = |repeats: &mut Repeats| {
            Some((
                repeats.longest.take()?,
                std::mem::take(&mut repeats.count),
                std::mem::take(&mut repeats.total),
            ))
        };
        let mut all = Vec::from_iter(self.by_key.values_mut().filter_map(take));
        all.sort_by_key(|&(_, _, total)| std::cmp::Reverse(total));
        let rest: u64 = all.iter().skip(MAX_PRINTED).map(|it| it.1).sum();
        for (headline, count, total) in all.into_iter().take(MAX_PRINTED) {
            headline.write(page, &clock);
            page.line(Tone::Faint.of(match count {
                1 => format!("{INDENT}same cause as before"),
                _ => format!(
                    "{INDENT}the longest of {} repeats, {} in all",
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
