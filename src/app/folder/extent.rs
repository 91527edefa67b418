//! The time that a folder covers, and where `--from` and `--to` fall in it. Times are since the
//! Unix epoch.

use anyhow::{Context, Result, ensure};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};

use crate::app::UsageError;
use crate::app::history::now;
use crate::app::time_argument::TimeArgument;
use crate::model::{Nanos, SECOND, units};
use crate::output::clock::Time;

pub type Span = (Nanos, Nanos);

/// A shorter hole between two spans is only jitter in reading the clock.
pub const LEAST_HOLE: Nanos = SECOND / 10;
const DAY: Nanos = 86_400 * SECOND;
const LONGEST_RANGE: Nanos = 3650 * DAY;

#[derive(Clone, Copy)]
pub struct FolderExtent {
    pub span: Span,
    /// A run is still writing the folder, so the time after `span` does not count as unwatched.
    pub is_growing: bool,
}

impl FolderExtent {
    pub fn of(spans: impl Iterator<Item = Span>, is_growing: bool) -> Option<Self> {
        let span = spans.reduce(|one, other| (one.0.min(other.0), one.1.max(other.1)))?;
        Some(Self { span, is_growing })
    }

    /// The extent of a history that has only just started.
    pub fn at(time: Nanos) -> Self {
        Self { span: (time, time), is_growing: true }
    }

    /// Returns the range, and warnings where the user may have meant something else. The range can
    /// reach beyond the folder's data, but not into the future.
    pub fn locate(
        self,
        from: Option<TimeArgument>,
        to: Option<TimeArgument>,
        zone: &TimeZone,
    ) -> Result<(Span, Vec<String>)> {
        let (first, last) = self.span;
        let start = from.map(|from| self.place(from, None, zone)).transpose()?;
        let end = to.map(|to| self.place(to, start, zone)).transpose()?;
        // If the latest such time of day precedes the folder's data, the user means the next one.
        let is_early = start.is_none() && end.is_some_and(|end| end <= first);
        let end = if is_early {
            to.map(|to| self.place(to, Some(first), zone)).transpose()?
        } else {
            end
        };
        ensure!(
            !is_early || end > Some(first),
            UsageError("--to lies before all that the folder has".into())
        );
        let is_reversed = start.zip(end).is_some_and(|(start, end)| start >= end);
        ensure!(!is_reversed, UsageError("--to must be later than --from".into()));
        let present = now().max(last);
        ensure!(
            start.is_none_or(|start| start <= present),
            UsageError(
                "--from lies in the future; for a time back, write it as in \"1h ago\"".into()
            )
        );
        let start = start.unwrap_or(first);
        let end = match end {
            _ if start >= last => end.unwrap_or(present).min(present),
            Some(end) => end.min(if self.is_growing { last } else { present }),
            None => last,
        };
        ensure!(
            end - start <= LONGEST_RANGE,
            UsageError("a range can be ten years at most".into())
        );
        let doubt = |(option, moment): (&str, Option<TimeArgument>)| {
            let Some(TimeArgument::Offset(offset @ 1..)) = moment else { return None };
            let offset = units::duration(offset);
            Some(format!(
                "{option} is taken as {offset} after its start; for {offset} back, add \"ago\""
            ))
        };
        let mut doubts =
            Vec::from_iter([("--from", from), ("--to", to)].into_iter().filter_map(doubt));
        if matches!(from, Some(TimeArgument::TimeOfDay { .. })) && start + DAY <= present {
            let start = Time::new(start.into()).local(zone, "%F %T");
            doubts.push(format!("--from is taken as {start}, since it has no later such time"));
        }
        Ok(((start, end), doubts))
    }

    /// The time that `moment` means. A time of day means its first occurrence after `after`, or
    /// without `after` its latest occurrence in the folder.
    fn place(self, moment: TimeArgument, after: Option<Nanos>, zone: &TimeZone) -> Result<Nanos> {
        let nanos = |time: Timestamp| time.as_nanosecond().clamp(0, i64::MAX.into()) as Nanos;
        let out_of_range = || UsageError("that time is out of range".into());
        Ok(match moment {
            TimeArgument::Offset(offset) => self.span.0 + offset,
            TimeArgument::Exact(time) => nanos(time),
            TimeArgument::Local(time) => {
                nanos(zone.to_timestamp(time).ok().with_context(out_of_range)?)
            }
            TimeArgument::TimeOfDay { time, utc, .. } => {
                let zone = if utc { &TimeZone::UTC } else { zone };
                let near = after.unwrap_or(if self.is_growing { now() } else { self.span.1 });
                let day = zone.to_datetime(Timestamp::from_nanosecond(near.into())?).date();
                let on = |shift: i32| {
                    zone.to_timestamp(day.saturating_add(shift.days()).to_datetime(time))
                };
                let mut times =
                    [-1, 0, 1].into_iter().filter_map(|shift| on(shift).ok().map(nanos));
                let found = if after.is_some() {
                    times.find(|&at| at > near)
                } else {
                    times.rfind(|&at| at <= near)
                };
                found.with_context(out_of_range)?
            }
        })
    }
}

/// The parts of a span that are in none of `covered`, which must be sorted by start.
pub fn holes(covered: &[Span], (mut reached, end): Span) -> Vec<Span> {
    let mut holes = Vec::new();
    for &(from, to) in covered.iter().chain(&[(end, end)]) {
        holes.extend((from.min(end) > reached + LEAST_HOLE).then_some((reached, from.min(end))));
        reached = reached.max(to);
    }
    holes
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> Nanos {
        text.parse::<Timestamp>().unwrap().as_nanosecond() as Nanos
    }

    #[test]
    fn a_time_of_day_is_the_latest_and_a_range_may_pass_midnight() {
        let extent = FolderExtent {
            span: (at("2020-03-01T12:00Z"), at("2020-03-09T09:00Z")),
            is_growing: false,
        };
        let locate = |from: &str, to: &str| {
            let [from, to] =
                [from, to].map(|it| (!it.is_empty()).then(|| TimeArgument::parse(it).unwrap()));
            extent
                .locate(from, to, &TimeZone::UTC)
                .map(|(span, _)| span)
                .map_err(|it| it.to_string())
        };
        for (from, to, start, end) in [
            ("03:00", "", "09T03:00", "09T09:00"),
            ("23:00", "01:00", "08T23:00", "09T01:00"),
            ("", "08:00", "01T12:00", "09T08:00"),
            ("", "13:00", "01T12:00", "08T13:00"),
            ("2020-03-05 03:00", "04:00", "05T03:00", "05T04:00"),
            ("2020-03-01", "1h", "01T00:00", "01T13:00"),
            ("2020-03-20", "2020-03-21", "20T00:00", "21T00:00"),
        ] {
            let expected = (at(&format!("2020-03-{start}Z")), at(&format!("2020-03-{end}Z")));
            assert_eq!(locate(from, to), Ok(expected), "{from}..{to}");
        }
        assert!(locate("2020-03-05", "2020-03-04").unwrap_err().contains("later than"));
        assert!(locate("2999-01-01", "").unwrap_err().contains("future"));
        assert!(locate("", "2019-01-01").unwrap_err().contains("before"));
    }

    #[test]
    fn holes_are_what_is_left_of_a_span() {
        let seconds = |(from, to): Span| (from * SECOND, to * SECOND);
        let covered = [(0, 1), (3, 6), (4, 5), (8, 9), (20, 30)].map(seconds);
        assert_eq!(holes(&covered, seconds((2, 12))), [(2, 3), (6, 8), (9, 12)].map(seconds));
    }
}
