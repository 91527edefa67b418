use proptest::prelude::*;
use unicode_width::UnicodeWidthStr;

use super::*;
use crate::model::{Audit, Finding, Frame, Op, SlowCall, Stack};
use crate::output::samples::*;

fn text_with(colour: bool, reports: impl IntoIterator<Item = Report>) -> String {
    written(|out| Text { zone: TimeZone::UTC, ..Text::new(out, colour) }, reports)
}

fn text(reports: impl IntoIterator<Item = Report>) -> String {
    text_with(false, reports)
}

fn interval(snapshot: Snapshot) -> Report {
    Report::Interval(Arc::new(snapshot))
}

fn summary(snapshot: Snapshot) -> String {
    text([Report::Summary(Arc::new(snapshot))])
}

#[test]
fn a_run_with_every_option() {
    insta::assert_snapshot!(text(story("orders")));
}

#[test]
fn a_summary_with_the_default_options() {
    let diskstats = Some(Audit { checked: 3, differences: Vec::new() });
    insta::assert_snapshot!(summary(Snapshot { diskstats, ..busy("orders", 0) }));
}

#[test]
fn an_idle_machine_gets_a_line_a_minute() {
    let expected = "08:00:01  no I/O\n08:01:01  no I/O for 61.0 s\n";
    assert_eq!(text((0..100).map(idle).map(interval)), expected);
}

#[test]
fn a_flood_shows_its_first_and_its_worst_and_counts_the_rest() {
    let mut flood: Vec<Report> = (0..1000).map(|_| slow("orders", 40 * MS)).collect();
    flood[500] = slow("orders", 900 * MS);
    flood[700] = slow("bystander", 35 * MS);
    let Report::Slow(failed) = &mut flood[600] else { unreachable!() };
    failed.request.error = Some("EIO".into());
    flood.extend([Report::SlowCall(Box::new(stall("orders"))), interval(busy("orders", 0))]);
    flood.push(slow("later", 40 * MS));
    let shown = text(flood);
    assert_eq!(shown.lines().filter(|line| line.starts_with("SLOW")).count(), 8 + 1);
    assert_eq!(shown.matches("likewise, 4.00 KiB, depth 32, sector 2048").count(), 4);
    for wanted in [
        "900 ms",
        "bystander/",
        "failed: EIO",
        "992 more slow requests",
        "STALL",
        "DEVICE",
        "later/",
    ] {
        assert!(shown.contains(wanted), "no {wanted} in\n{shown}");
    }
}

#[test]
fn the_histogram_splits_exactly_at_the_threshold() {
    let shown = summary(busy("orders", 0));
    let lines = shown.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    let lines: Vec<String> = lines.skip_while(|line| !line.starts_with("16.8 ms")).collect();
    assert_eq!(lines[0], "16.8 ms – 30.0 ms 70 ▏");
    assert!(lines[1].ends_with("slow from 30.0 ms: 30 (0.1%)"), "{}", lines[1]);
    assert_eq!(lines[2], "30.0 ms – 33.6 ms 10 ▏");
}

#[test]
fn what_was_not_measured_is_not_zero() {
    let mut snapshot = Snapshot { cpu_total_ns: 0, gap_ns: SECOND, ..busy("orders", 0) };
    snapshot.devices.truncate(1);
    snapshot.devices[0].depth = None;
    let row = snapshot.devices[0].ops.get_mut(&Op::Write).unwrap();
    (row.untimed, row.latency_ns) = (row.count, None);
    let shown = text([interval(snapshot)]);
    for wanted in ["I/O wait ?", "?        ?        ?          ?", "40,000 untimed", "GAP "] {
        assert!(shown.contains(wanted), "no {wanted} in\n{shown}");
    }
}

#[test]
fn stalls_with_one_victim_and_root_fold_into_a_count_until_one_is_far_worse() {
    let call = |name, times| {
        let call = stall(name);
        Report::SlowCall(Box::new(SlowCall { latency_ns: call.latency_ns * times, ..call }))
    };
    let calls = (0..30).map(|_| call("orders", 1)).chain([call("stock", 1), call("orders", 5)]);
    let shown = text(calls.chain([Report::Summary(idle(0).into())]));
    let times =
        ["STALL", "behind: backup", "the longest of 29 more"].map(|s| shown.matches(s).count());
    assert_eq!(times, [4, 3, 1], "{shown}");
}

#[test]
fn a_bystander_is_not_blamed() {
    let mut call = stall("orders");
    (call.own_bytes, call.culprits[0].device_ns) = (98 << 20, call.served_ns / 50);
    let shown = text([Report::SlowCall(Box::new(call))]);
    assert!(!shown.contains("backup") && shown.contains("own requests were 98%"), "{shown}");
}

#[test]
fn the_summary_ends_on_the_verdict_however_many_findings_there_are() {
    let doubtful = Finding { certain: false, ..finding("stock") };
    let findings = [finding("orders")].into_iter().chain(vec![doubtful; 15]).collect();
    let shown = summary(Snapshot { findings, ..busy("orders", 0) });
    let (above, verdict) = shown.split_once("INCIDENT   ").unwrap();
    assert!(
        verdict.starts_with("orders/4121 was held up") && verdict.ends_with("from orders.\n"),
        "{shown}"
    );
    assert!(above.contains("Not certain: stock") && above.contains("12 more findings"), "{shown}");
    assert!(summary(idle(0)).ends_with("VERDICT    Too little was seen to tell.\n"));
}

#[test]
fn colour_changes_nothing_else() {
    let coloured = text_with(true, story("orders"));
    let mut pieces = coloured.split('\x1b');
    let first = pieces.next().unwrap().to_owned();
    let stripped = pieces.fold(first, |text, piece| text + piece.split_once('m').unwrap().1);
    assert_ne!(coloured, stripped);
    assert_eq!(stripped, text(story("orders")));
}

proptest! {
    #![proptest_config(crate::model::seeded(40))]

    #[test]
    fn any_name_stays_text_within_the_width(name in prop_oneof![
        (1..12usize).prop_map(|times| HOSTILE.repeat(times)),
        prop::collection::vec(any::<char>(), 0..100).prop_map(String::from_iter),
    ]) {
        for line in text(story(&name)).split('\n') {
            prop_assert!(line.width() <= WIDTH, "{line}");
            prop_assert_eq!(units::printable(line), line);
        }
    }
}

#[test]
fn the_programs_own_function_shows_under_a_deep_library() {
    let frame = |function: String, module: &str| Frame {
        function: Some(function.into()),
        module: Some(module.into()),
        ..Default::default()
    };
    let library = (0..9).map(|depth| frame(format!("inner{depth}"), "/usr/lib/libdb.so.1"));
    let program = ["commit_order", "main"].map(|name| frame(name.into(), "/usr/bin/orders"));
    let stack = Stack { user: library.chain(program).collect(), ..Default::default() };
    let call = SlowCall { stack: Some(stack.into()), ..stall("orders") };
    let shown = text([start(), Report::SlowCall(Box::new(call))]);
    assert!(shown.contains("at … ← inner8 ← commit_order ← main\n"), "{shown}");
}

#[test]
fn only_the_whole_is_a_hundred_percent() {
    let words = [99.94, 99.96, 100.0].map(|share| super::words::percentage(Some(share)));
    assert_eq!(words, ["99.9%", ">99.9%", "100%"]);
}
