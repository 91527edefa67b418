//! Parses the value of `--from` or `--to`: an offset, a time in any form that iowatch prints, or a
//! time relative to now.

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};

use super::args::{decimal_points, duration};
use crate::model::Nanos;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TimeArgument {
    /// From the start of the run.
    Offset(Nanos),
    /// `19:49:22` is also a valid offset. Which is meant depends on the time that the recording
    /// covers.
    TimeOfDay {
        time: Time,
        utc: bool,
        offset: Option<Nanos>,
    },
    /// In the local time zone.
    Local(DateTime),
    Exact(Timestamp),
}

impl TimeArgument {
    pub fn parse(text: &str) -> Result<Self, String> {
        Self::parse_at(text, Timestamp::now(), &TimeZone::system())
    }

    fn parse_at(text: &str, now: Timestamp, zone: &TimeZone) -> Result<Self, String> {
        let text = text.trim().to_ascii_uppercase();
        if let Some(back) = text.strip_suffix("AGO").or((text == "NOW").then_some("0")) {
            let time = now.as_nanosecond() - i128::from(duration(back)?);
            return Ok(Self::Exact(Timestamp::from_nanosecond(time).unwrap_or_default()));
        }
        let (word, rest) = text.split_once([' ', ',']).unwrap_or((&text, "00:00"));
        if let Some(day) = day(word, zone.to_datetime(now).date()) {
            let Ok(Self::TimeOfDay { time, utc: false, .. }) =
                Self::parse_at(rest.trim().trim_start_matches("AT "), now, zone)
            else {
                return Err("after a day, write a local time, such as yesterday 03:00".into());
            };
            return Ok(Self::Local(day.to_datetime(time)));
        }
        let text =
            text.strip_suffix("UTC").map_or(text.clone(), |rest| format!("{}Z", rest.trim()));
        let offset = duration(&text);
        let (clock, utc) = text.strip_suffix('Z').map_or((&*text, false), |clock| (clock, true));
        let of_day = |format| Time::strptime(format, clock.replace(',', ".")).ok();
        if let Some(time) = of_day("%H:%M:%S%.f").or_else(|| of_day("%H:%M")) {
            return Ok(Self::TimeOfDay { time, utc, offset: offset.ok() });
        }
        match (offset, text.parse(), text.parse()) {
            (Ok(offset), ..) => Ok(Self::Offset(offset)),
            (_, Ok(exact), _) => Ok(Self::Exact(exact)),
            // Without the hyphen, any number of eight digits would parse as a date.
            (_, _, Ok(local)) if text.contains('-') => Ok(Self::Local(local)),
            (Err(why), ..) if text.starts_with('-') => {
                Err(format!("{why}; for a time back, write it as in \"1h ago\""))
            }
            (Err(why), ..) if text.parse::<f64>().is_ok() => Err(why),
            (Err(why), ..) if decimal_points(&text).is_err() => Err(why),
            _ => Err("write an offset of up to ten years, such as 1m30s, a time of day, such as \
                      19:49:22.5, a date and time, such as 2026-12-25T19:49:22Z, or one such as \
                      yesterday 03:00 or 2h ago"
                .into()),
        }
    }
}

/// The date that an upper-case word means. A weekday means the latest such day, which can be today.
fn day(word: &str, today: Date) -> Option<Date> {
    let is_called = |day: &Date| {
        ["%a", "%A"].iter().any(|form| day.strftime(form).to_string().to_uppercase() == word)
    };
    match word {
        "TODAY" => Some(today),
        "YESTERDAY" => today.yesterday().ok(),
        _ => today.series((-1).day()).take(7).find(is_called),
    }
}

#[cfg(test)]
mod tests {
    use jiff::civil::{date, time};

    use super::*;
    use crate::model::{MILLISECOND, SECOND};

    #[test]
    fn every_form_that_iowatch_prints_is_read() {
        let exact = |text: &str| TimeArgument::Exact(text.parse().unwrap());
        let of_day = |time, utc, offset| TimeArgument::TimeOfDay { time, utc, offset };
        for (text, moment) in [
            ("7.50 h", TimeArgument::Offset(27_000 * SECOND)),
            ("+200 ms", TimeArgument::Offset(200 * MILLISECOND)),
            ("500µs", TimeArgument::Offset(500_000)),
            ("0", TimeArgument::Offset(0)),
            ("+00:00:05", TimeArgument::Offset(5 * SECOND)),
            ("25:00:00", TimeArgument::Offset(90_000 * SECOND)),
            ("00:00:05", of_day(time(0, 0, 5, 0), false, Some(5 * SECOND))),
            ("1:00:00.25", of_day(time(1, 0, 0, 250_000_000), false, Some(3_600_250_000_000))),
            ("19:49", of_day(time(19, 49, 0, 0), false, None)),
            ("19:49:22Z", of_day(time(19, 49, 22, 0), true, None)),
            ("2026-12-25 19:49:22", TimeArgument::Local(date(2026, 12, 25).at(19, 49, 22, 0))),
            ("2026-12-25T19:49:22.000123Z", exact("2026-12-25T19:49:22.000123Z")),
            ("2026-12-25 19:49:22 UTC", exact("2026-12-25T19:49:22Z")),
            ("2026-12-25T20:49:22+01:00", exact("2026-12-25T19:49:22Z")),
            ("20261225T031502.118Z", exact("2026-12-25T03:15:02.118Z")),
        ] {
            assert_eq!(TimeArgument::parse(text), Ok(moment), "{text}");
        }
    }

    #[test]
    fn days_and_times_back_are_reckoned_from_now_in_the_local_zone() {
        // It is Saturday there, and still Friday in UTC.
        let (now, zone) =
            ("2027-01-01T23:30:00Z".parse().unwrap(), TimeZone::fixed(jiff::tz::offset(2)));
        let local = |text: &str| TimeArgument::Local(text.parse().unwrap());
        for (text, moment) in [
            ("yesterday", local("2027-01-01 00:00")),
            ("Yesterday at 3:00", local("2027-01-01 03:00")),
            ("today 00:15", local("2027-01-02 00:15")),
            ("Tue 03:00:07", local("2026-12-29 03:00:07")),
            ("saturday", local("2027-01-02 00:00")),
            ("2h ago", TimeArgument::Exact("2027-01-01T21:30:00Z".parse().unwrap())),
            ("3 days ago", TimeArgument::Exact("2026-12-29T23:30:00Z".parse().unwrap())),
            ("now", TimeArgument::Exact(now)),
        ] {
            assert_eq!(TimeArgument::parse_at(text, now, &zone), Ok(moment), "{text}");
        }
    }

    #[test]
    fn bad_moments_say_why() {
        for (text, why) in [
            ("5", "needs a unit"),
            ("20261225", "needs a unit"),
            ("-5s", "negative"),
            ("2 ago", "needs a unit"),
            ("yesterday noon", "after a day"),
            ("1,500ms", "ambiguous"),
            ("", "a time of day"),
            ("19:61", "a time of day"),
            ("2026-13-01 10:00:00", "a date and time"),
        ] {
            assert!(TimeArgument::parse(text).unwrap_err().contains(why), "{text}");
        }
    }
}
