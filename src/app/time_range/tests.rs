use super::*;
use crate::model::{ClockStep, MILLISECOND};

const HOUR: u64 = 3600;

/// A recording of `seconds`, which is read in central Europe.
fn timeline(started: &str, seconds: u64) -> RecordedSpan {
    RecordedSpan {
        run: Run {
            started_unix_ns: started.parse::<Timestamp>().unwrap().as_nanosecond() as i64,
            ..crate::recording::synthetic::run()
        },
        end: seconds * SECOND,
        zone: TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap(),
    }
}

fn locate(timeline: &RecordedSpan, from: &str, to: &str) -> Result<ResolvedRange> {
    let moment = |text: &str| (!text.is_empty()).then(|| TimeArgument::parse(text).unwrap());
    timeline.locate(RangeArgs { from: moment(from), to: moment(to), all: false }, "it")
}

/// Each case has `--from`, `--to`, their offsets in seconds, and words of its warning, if any.
#[track_caller]
fn assert_ranges(timeline: &RecordedSpan, cases: &[(&str, &str, f64, f64, &str)]) {
    for &(from, to, first, last, warning) in cases {
        let range = locate(timeline, from, to).unwrap();
        let expected = [first, last].map(|seconds| (seconds * 1e3).round() as Nanos * MILLISECOND);
        assert_eq!([range.from, range.to.unwrap_or(timeline.end)], expected, "{from} {to}");
        let said = range.warnings.concat();
        assert!(said.contains(warning) && said.is_empty() == warning.is_empty(), "{from}: {said}");
    }
}

#[test]
fn times_and_offsets_select_their_moments() {
    assert_ranges(
        &timeline("2026-12-25T19:49:20.4+01:00", 600),
        &[
            ("19:49:22", "19:50", 1.6, 39.6, ""),
            ("19:49:20", "19:49:22.525", 0.0, 2.125, ""),
            ("18:49:22Z", "2026-12-25T18:49:23.400000Z", 1.6, 3.0, ""),
            ("2026-12-25 19:49:20", "1m", 0.0, 60.0, ""),
            ("00:00:05", "00:01:00", 5.0, 60.0, ""),
            ("00:00:05", "19:49:30", 5.0, 9.6, ""),
            ("", "1h", 0.0, 600.0, ""),
            ("", "12:00:00", 0.0, 600.0, "--to is taken as an offset of 12 h"),
            ("19:45:00", "", 0.0, 600.0, "--from is taken as 2026-12-25 19:45:00.000, and lies"),
            ("12:00:00", "19:50:00", 0.0, 39.6, "lies outside"),
            ("19:50:00", "23:00:00", 39.6, 600.0, "lies outside"),
        ],
    );
}

#[test]
fn a_range_that_misses_the_recording_gets_an_error_with_its_times() {
    let timeline = timeline("2026-12-25T19:49:20.4+01:00", 600);
    for (from, to) in [
        ("20:30:00", ""),
        ("12:00:00", ""),
        ("", "19:40:00"),
        ("19:30:00", "19:40:00"),
        ("2026-12-26 19:49:22", ""),
        ("", "0001-01-01T00:00:00Z"),
        ("9999-01-01T00:00:00Z", ""),
    ] {
        let error = locate(&timeline, from, to).unwrap_err().to_string();
        assert!(
            error.ends_with("2026-12-25 19:49:20.400 to 2026-12-25 19:59:20.400 CET"),
            "{error}"
        );
    }
    assert!(locate(&timeline, "19:50:00", "19:49:30").unwrap_err().is::<UsageError>());
}

#[test]
fn a_recording_can_cross_midnight() {
    assert_ranges(
        &timeline("2026-12-31T23:59:50+01:00", 30),
        &[
            ("23:59:55", "00:00:19", 5.0, 29.0, "could also be an offset"),
            ("00:00:05", "00:00:25", 15.0, 30.0, "put + before it"),
            ("+00:00:05", "00:00:25", 5.0, 25.0, ""),
        ],
    );
}

#[test]
fn in_a_recording_of_days_the_first_is_taken_and_the_next_is_named() {
    let hours = |count: u64| (count * HOUR) as f64;
    assert_ranges(
        &timeline("2026-12-25T12:00:00+01:00", 50 * HOUR),
        &[
            ("13:00", "", hours(1), hours(50), "for the next, write 2026-12-26T12:00:00.000000Z"),
            ("23:00", "13:00", hours(11), hours(25), "more than once"),
            ("2026-12-27 11:00", "13:00", hours(47), hours(49), ""),
            ("26:00:00", "", hours(26), hours(50), ""),
        ],
    );
}

#[test]
fn the_clocks_can_change_within_a_recording() {
    let autumn = timeline("2026-10-25T01:00:00+02:00", 4 * HOUR);
    assert_ranges(
        &autumn,
        &[
            ("02:30", "03:30", 5400.0, 12_600.0, "for the next, write 2026-10-25T01:30:00"),
            ("02:50", "02:10", 6600.0, 7800.0, "more than once"),
        ],
    );
    let spring = timeline("2026-03-29T01:00:00+01:00", 2 * HOUR);
    assert_ranges(&spring, &[("01:30", "03:30", 1800.0, 5400.0, "")]);
    let error = locate(&spring, "2026-03-29 02:30", "").unwrap_err();
    assert!(error.to_string().contains("does not exist"), "{error}");
}

#[test]
fn a_flight_recording_keeps_the_offsets_of_its_run() {
    let mut timeline = timeline("2026-12-25T12:00:00Z", 27_060);
    timeline.run.from = 27_000 * SECOND;
    assert_ranges(
        &timeline,
        &[("20:30:10", "07:30:20", 27_010.0, 27_020.0, ""), ("5s", "", 27_000.0, 27_060.0, "")],
    );
}

#[test]
fn times_are_those_that_the_clock_showed_before_and_after_it_was_set() {
    let set_by = |seconds: i64| {
        let timeline = timeline("2026-12-25T11:00:00Z", 600);
        let (at, ahead_ns) = (100 * SECOND, seconds * SECOND as i64);
        timeline.run.clock_steps.push(ClockStep { at, ahead_ns });
        timeline
    };
    assert_ranges(
        &set_by(3600),
        &[
            ("12:00:30", "13:02:00", 30.0, 120.0, ""),
            ("2026-12-25T12:05:00Z", "", 300.0, 600.0, ""),
            ("12:30", "", 100.0, 600.0, ""),
        ],
    );
    assert_ranges(&set_by(-3600), &[("12:00:30", "11:02:00", 30.0, 120.0, "")]);
    assert_ranges(&set_by(-60), &[("12:01", "", 60.0, 600.0, "for the next, write 120.000s")]);
}
