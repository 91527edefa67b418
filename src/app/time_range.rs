//! `--from`, `--to` and `--all`, and the conversion of the first two into offsets in a recording.

#[cfg(test)]
mod tests;

use anyhow::{Result, bail, ensure};
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};

use super::UsageError;
use super::time_argument::TimeArgument;
use crate::model::{Nanos, Run, SECOND, units};
use crate::output::clock::Time;

/// Nanoseconds from the start of the run, and negative before it.
type Offset = i128;

/// Printed times are truncated to seconds, so a copied time can be this much before the recording.
const ROUNDING: Offset = SECOND as Offset - 1;
/// A time of day this close to the recording is probably meant as a time, not as an offset.
const NEAR: Offset = 3600 * SECOND as Offset;

/// Which part of a recording to look at.
#[derive(clap::Args, Clone, Copy, Debug, Default)]
#[command(next_help_heading = "Time range")]
pub struct RangeArgs {
    /// Begin at this time (19:49:22, "yesterday 03:00", "2h ago"), or this long into the run (5s)
    #[arg(long, value_name = "TIME", value_parser = TimeArgument::parse, allow_hyphen_values = true)]
    pub from: Option<TimeArgument>,

    /// End at this time, or this long into the run
    #[arg(long, value_name = "TIME", value_parser = TimeArgument::parse, allow_hyphen_values = true)]
    pub to: Option<TimeArgument>,

    /// Ignore the filters that the recording was made with, and show the whole machine
    #[arg(long)]
    pub all: bool,
}

/// The time that a recording covers, and the zone in which its times are shown.
pub struct RecordedSpan {
    pub run: Run,
    pub end: Nanos,
    pub zone: TimeZone,
}

#[derive(Debug)]
pub struct ResolvedRange {
    pub from: Nanos,
    pub to: Option<Nanos>,
    /// Where the user may have meant something else.
    pub warnings: Vec<String>,
}

impl RecordedSpan {
    /// Converts `part` into offsets. `name` is the recording's name, for messages.
    pub fn locate(&self, part: RangeArgs, name: &str) -> Result<ResolvedRange> {
        let by_clock = [part.from, part.to]
            .into_iter()
            .flatten()
            .any(|moment| self.times(moment).into_iter().any(|time| self.distance(time) == 0));
        let mut warnings = Vec::new();
        let mut place = |option, moment: Option<TimeArgument>, after| {
            let Some(moment) = moment else { return anyhow::Ok(None) };
            let (at, doubt) = self.place(moment, after, by_clock)?;
            warnings.extend(doubt.map(|doubt| format!("{option} {doubt}")));
            Ok(Some(at))
        };
        let from = place("--from", part.from, None)?;
        let to = place("--to", part.to, from)?;
        let is_reversed = from.zip(to).is_some_and(|(from, to)| from >= to);
        ensure!(!is_reversed, UsageError("--to must be later than --from".into()));
        ensure!(
            from.is_none_or(|from| from < self.end.into())
                && to.is_none_or(|to| to > self.run.from.into()),
            "that range is outside {name}, which runs from {} to {}, or {}",
            units::duration(self.run.from),
            units::duration(self.end),
            self.by_the_clock(),
        );
        let within = |at: Offset| at.clamp(self.run.from.into(), self.end.into()) as Nanos;
        Ok(ResolvedRange { from: from.map_or(self.run.from, within), to: to.map(within), warnings })
    }

    /// Returns the offset of `moment`, later than `after` if possible, and a warning if it is
    /// ambiguous. `by_clock` says that one end of the range is a clock time within the recording.
    fn place(
        &self,
        moment: TimeArgument,
        after: Option<Offset>,
        by_clock: bool,
    ) -> Result<(Offset, Option<String>)> {
        let offset = match moment {
            TimeArgument::Offset(offset) => return Ok((offset.into(), None)),
            TimeArgument::TimeOfDay { offset, .. } => offset.map(Offset::from),
            TimeArgument::Local(_) | TimeArgument::Exact(_) => None,
        };
        let mut times = self.times(moment);
        let fits = |&time: &Offset| after.is_none_or(|at| time > at) && self.distance(time) <= NEAR;
        if times.iter().any(fits) {
            times.retain(fits);
        }
        times.sort_by_key(|&time| self.distance(time));
        let Some(&time) = times.first() else {
            bail!(UsageError(
                "that time does not exist here, since the clocks were put forward".into()
            ));
        };
        let distance = self.distance(time);
        if let Some(offset) = offset {
            let (is_near, other) = (distance <= NEAR, self.distance(offset));
            let is_time = match by_clock {
                true => is_near || other > 0,
                false => is_near && distance < other,
            };
            if !is_time {
                let doubt = (other > 0).then(|| {
                    let (offset, span) = (units::duration(offset as Nanos), self.by_the_clock());
                    format!("is taken as an offset of {offset}, since the recording runs {span}")
                });
                return Ok((offset, doubt));
            }
        }
        let again = times.get(1).filter(|&&again| self.distance(again) == 0);
        let doubt = if let Some(&next) = again {
            // If the clock was set back, only an offset can name the second occurrence.
            let next = match self.run.unix_ns(next) == self.run.unix_ns(time) {
                true => format!("{:.3}s", next as f64 / 1e9),
                false => Time::new(self.run.unix_ns(next)).to_string(),
            };
            Some(format!("comes more than once in the recording; for the next, write {next}"))
        } else if distance > 0 {
            Some(format!("lies outside the recording, which runs {}", self.by_the_clock()))
        } else {
            offset
                .filter(|&offset| self.distance(offset) == 0)
                .map(|_| "could also be an offset; for that, put + before it".to_owned())
        };
        Ok((time, doubt.map(|doubt| format!("is taken as {}, and {doubt}", self.show(time)))))
    }

    /// Each offset at which the wall clock showed `moment`, in order, from the day before the
    /// recording to the day after. A time that the clock jumped over gives the offset of the jump.
    fn times(&self, moment: TimeArgument) -> Vec<Offset> {
        let (mut times, mut skipped, mut began) = (Vec::new(), Vec::new(), Offset::MIN);
        let steps = self.run.clock_steps.all();
        for step in steps.iter().map(Some).chain([None]) {
            let ended = step.map_or(Offset::MAX, |step| step.at.into());
            let ahead = Offset::from(self.run.clock_steps.ahead_ns(ended));
            let leap = step.map_or(0, |step| Offset::from(step.ahead_ns) - ahead);
            for time in self.times_from(Offset::from(self.run.started_unix_ns) + ahead, moment) {
                times.extend((began < time && time <= ended).then_some(time));
                skipped.extend((ended < time && time - leap <= ended).then_some(ended));
            }
            began = ended;
        }
        let is_shown = times.iter().any(|&time| self.distance(time) == 0);
        if is_shown || skipped.is_empty() { times } else { skipped }
    }

    /// Like [`Self::times`], for a clock that was never set and showed `started_unix_ns` at offset
    /// zero.
    fn times_from(&self, started_unix_ns: Offset, moment: TimeArgument) -> Vec<Offset> {
        let times = match moment {
            TimeArgument::Offset(_) => Vec::new(),
            TimeArgument::Exact(time) => vec![time],
            TimeArgument::Local(time) => showing(&self.zone, time),
            TimeArgument::TimeOfDay { time, utc, .. } => {
                let zone = if utc { &TimeZone::UTC } else { &self.zone };
                let day = |at: Nanos, shift: i32| {
                    let nanos = started_unix_ns + Offset::from(at);
                    let time = Timestamp::from_nanosecond(nanos).unwrap_or_default();
                    zone.to_datetime(time).date().saturating_add(shift.days())
                };
                let last = day(self.end, 1);
                let days = day(self.run.from, -1).series(1.day()).take_while(|&day| day <= last);
                days.flat_map(|day| showing(zone, day.to_datetime(time))).collect()
            }
        };
        times.iter().map(|time| time.as_nanosecond() - started_unix_ns).collect()
    }

    /// How far outside the recording `at` is.
    fn distance(&self, at: Offset) -> Offset {
        (Offset::from(self.run.from) - ROUNDING - at).max(at - Offset::from(self.end)).max(0)
    }

    fn show(&self, at: Offset) -> String {
        Time::new(self.run.unix_ns(at)).local(&self.zone, "%F %T%.3f")
    }

    fn by_the_clock(&self) -> String {
        let end = Timestamp::from_nanosecond(self.run.unix_ns(self.end))
            .unwrap_or_default()
            .to_zoned_datetime(self.zone.clone());
        format!("from {} to {}", self.show(self.run.from.into()), end.strftime("%F %T%.3f %Z"))
    }
}

/// When the clocks of `zone` show `time`: twice if they are put back, and never if they skip it.
fn showing(zone: &TimeZone, time: DateTime) -> Vec<Timestamp> {
    let ambiguous = || zone.to_ambiguous_timestamp(time);
    let mut found =
        Vec::from_iter([ambiguous().earlier(), ambiguous().later()].into_iter().flatten());
    found.retain(|&found| zone.to_datetime(found) == time);
    found.dedup();
    found
}
