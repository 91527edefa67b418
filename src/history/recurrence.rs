//! Finds the incidents that recur, and whether they come at the same time of day or at a fixed
//! period.
//!
//! Two incidents are alike if they have the same kind, victim name and culprit name. Each is
//! compared only with earlier ones, so its description never changes later.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::model::{Incident, Nanos, Recurrence, SECOND};

/// A pattern is looked for in this many of the latest occurrences.
const RECENT: usize = 64;
/// A job that starts at a fixed hour does its harm within this many seconds of the same time each
/// day.
const SAME_HOUR: i32 = 20 * 60;
/// Two gaps between incidents count as equal if they differ by less than 1/20.
const GAP_TOLERANCE_DIVISOR: Nanos = 20;
/// One run of a job can cause a burst of incidents. Each of these is tried as the longest pause in
/// a burst.
const PAUSES: [Nanos; 3] = [0, 60 * SECOND, 600 * SECOND];
const DAY: Nanos = 86_400 * SECOND;

struct Occurrence {
    span: (Nanos, Nanos),
    /// In local time: the number of the day, and the second within that day.
    day: i64,
    second: i32,
}

/// `incidents` must be sorted by start.
pub fn find_recurrences(incidents: &mut [Incident], zone: &TimeZone) {
    let mut groups = HashMap::<_, Vec<Occurrence>>::new();
    for Incident { finding, recurs, .. } in incidents.iter_mut().filter(|it| !it.finding.withdrawn)
    {
        let key = (finding.kind, finding.victim_name(), finding.culprit_name());
        let time = Timestamp::from_nanosecond(finding.from_ns.into()).unwrap_or_default();
        let local = time.as_second() + i64::from(zone.to_offset(time).seconds());
        let (day, second) = (local.div_euclid(86_400), local.rem_euclid(86_400) as i32);
        let alike = groups.entry(key).or_default();
        alike.push(Occurrence { span: (finding.from_ns, finding.to_ns), day, second });
        let recent = &alike[alike.len().saturating_sub(RECENT)..];
        let period_ns = PAUSES.into_iter().find_map(|pause| period(recent, pause));
        let daily = same_hour(recent).filter(|_| period_ns.is_none_or(|ns| ns > DAY * 3 / 4));
        *recurs = (alike.len() > 1).then(|| Recurrence {
            count: alike.len() as u64,
            days: daily.map(|(days, _)| days),
            at: daily.map(|(_, second)| format!("{:02}:{:02}", second / 3600, second / 60 % 60)),
            // A period of about a day is left out, since "each night" already says that.
            period_ns: period_ns.filter(|&ns| daily.is_none() || ns > DAY * 3 / 2),
        });
    }
}

/// Returns on how many days an incident came at about the time of day of the latest one, and the
/// median time of day in seconds. Most occurrences must be at that time, since something that
/// happens at all hours has no daily pattern.
fn same_hour(recent: &[Occurrence]) -> Option<(u64, i32)> {
    let last = recent.last()?;
    let apart = |occurrence: &Occurrence| {
        (occurrence.second - last.second + 43_200).rem_euclid(86_400) - 43_200
    };
    let near =
        Vec::from_iter(recent.iter().filter(|occurrence| apart(occurrence).abs() <= SAME_HOUR));
    let mut days = BTreeSet::new();
    // Around midnight, one night has two dates.
    let is_first = |occurrence: &&&Occurrence| {
        days.insert(
            (occurrence.day * 86_400 + i64::from(occurrence.second - apart(occurrence)))
                .div_euclid(86_400),
        )
    };
    let mut firsts =
        Vec::from_iter(near.iter().filter(is_first).map(|occurrence| apart(occurrence)));
    firsts.sort_unstable();
    let usual = (last.second + firsts[(firsts.len() - 1) / 2]).rem_euclid(86_400);
    (firsts.len() > 1 && 2 * near.len() > recent.len()).then_some((firsts.len() as u64, usual))
}

/// The period between the starts of bursts, if 3/4 of the gaps, including the latest, are equal.
fn period(recent: &[Occurrence], pause: Nanos) -> Option<Nanos> {
    let bursts = recent.chunk_by(|one, next| next.span.0 < one.span.1.saturating_add(pause));
    let starts = Vec::from_iter(bursts.map(|burst| burst[0].span.0));
    let gaps = Vec::from_iter(starts.windows(2).map(|pair| pair[1] - pair[0]));
    let mut sorted = gaps.clone();
    sorted.sort_unstable();
    let median = *sorted.get(sorted.len() / 2)?;
    let is_equal = |gap: &&Nanos| gap.abs_diff(median) < median / GAP_TOLERANCE_DIVISOR;
    let equal = Vec::from_iter(gaps.iter().filter(is_equal));
    let is_regular =
        equal.len() >= 2 && 4 * equal.len() >= 3 * gaps.len() && is_equal(&gaps.last()?);
    is_regular.then(|| equal.iter().copied().sum::<Nanos>() / equal.len() as u64)
}
