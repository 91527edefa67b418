use proptest::prelude::*;
use unicode_width::UnicodeWidthStr;

use super::*;
use crate::model::{
    Audit, Blamed, Filter, Finding, FindingKind, Frame, Loss, Op, SlowCall, Stack, Victim,
};
use crate::output::samples::*;

fn text_with(colour: bool, reports: impl IntoIterator<Item = Report>) -> String {
    written(|out| Text { zone: TimeZone::UTC, ..Text::new(out, colour, Tables::All) }, reports)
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
fn a_summary_with_every_table() {
    let diskstats = Some(Audit { checked: 3, differences: Vec::new() });
    insta::assert_snapshot!(summary(Snapshot { diskstats, ..busy("orders", 0) }));
}

/// The default summary of a run with this filter.
fn relevant(snapshot: Snapshot, filter: Filter) -> String {
    let Report::Start(mut run) = start() else { unreachable!() };
    Arc::make_mut(&mut run).filter = filter;
    let text = |out| Text { zone: TimeZone::UTC, ..Text::new(out, false, Tables::Relevant) };
    written(text, [Report::Start(run), Report::Summary(Arc::new(snapshot))])
}

/// A second with no slow request or reply, and with a third process, in which `orders` was held up.
fn held_up_by(kind: FindingKind) -> Snapshot {
    let mut snapshot = busy("orders", 0);
    snapshot.devices.iter_mut().flat_map(|row| row.ops.values_mut()).for_each(|op| op.slow = 0);
    snapshot.processes[0].replies.as_mut().unwrap().slow = 0;
    let mut bystander = snapshot.processes[1].clone();
    (bystander.pid, bystander.comm) = (Some(7), "bystander".into());
    snapshot.processes.push(bystander);
    let mut verdict = Finding { kind, ..finding("orders") };
    if kind == FindingKind::NotIoBound {
        verdict = Finding::plain(kind, "Not I/O-bound.".into(), String::new(), (0, SECOND));
    } else {
        let (pid, comm, cgroup, service) = (Some(11410), "orders".into(), None, None);
        verdict.victim =
            Some(Victim { pid, comm, cgroup, service, threads: 1, processes: 1, held_ns: SECOND });
        let device = (kind != FindingKind::Lock).then(|| "sdb".into());
        let pid = (kind != FindingKind::Device).then_some(11406);
        verdict.culprit = Some(Blamed { pid, device, ..Blamed::default() });
    }
    Snapshot { findings: vec![verdict], ..snapshot }
}

/// Which of the summary's sections and rows a text has, above its verdict.
fn sections(text: &str) -> String {
    let all = "DEVICE,sdb ,dm-0,(queue,PCIe,Counters,PROCESS,backup/,bystander/,CGROUP,FILE  ,CALL,\
               RUNNING,WAITING THREAD,SERVER,System";
    let (tables, _) = text.split_once("--tables all").expect(text);
    let shown = all.split(',').filter(|section| tables.contains(section));
    Vec::from_iter(shown.map(str::trim)).join(" ")
}

#[test]
fn the_default_summary_has_the_tables_that_bear_on_the_verdict() {
    for (kind, expected) in [
        (FindingKind::NotIoBound, "DEVICE sdb System"),
        (FindingKind::Neighbour, "DEVICE sdb PROCESS backup/ SERVER"),
        (FindingKind::Device, "DEVICE sdb (queue PROCESS SERVER"),
        (FindingKind::Lock, "WAITING THREAD SERVER"),
    ] {
        let shown = relevant(held_up_by(kind), Filter::default());
        assert_eq!(sections(&shown), expected, "{shown}");
        assert!(kind == FindingKind::Device || shown.lines().count() < 24, "{shown}");
    }
}

#[test]
fn the_default_summary_answers_each_option_and_hides_no_failed_request() {
    let healthy = || held_up_by(FindingKind::NotIoBound);
    let device = Filter { devices: vec!["sdb".into()], ..Filter::default() };
    let cgroup = Filter { cgroups: vec!["/system.slice".into()], ..Filter::default() };
    let options = Snapshot { findings: held_up_by(FindingKind::Lock).findings, ..whole("orders") };
    let mut failing = held_up_by(FindingKind::Lock);
    failing.devices[0].ops.get_mut(&Op::Write).unwrap().errors = 1;
    for (snapshot, filter, expected) in [
        (healthy(), device, "dm-0 (queue PROCESS backup/ bystander/"),
        (healthy(), cgroup, "bystander/ CGROUP FILE WAITING THREAD SERVER"),
        (Snapshot { light: true, ..healthy() }, Filter::default(), "dm-0 (queue CGROUP"),
        (options, Filter::default(), "Counters FILE CALL RUNNING"),
        (failing, Filter::default(), "DEVICE dm-0"),
    ] {
        let shown = relevant(snapshot, filter);
        assert!(sections(&shown).contains(expected), "{} in\n{shown}", sections(&shown));
    }
}

#[test]
fn a_loss_is_explained_if_it_matters_and_else_is_one_line_of_the_summary() {
    let losing = |loss| {
        let mut snapshot = Snapshot { cpu_unseen_ns: 70 * MS, ..idle(0) };
        snapshot.lost.causes[Loss::Switches] = 10;
        snapshot.lost.causes[loss] += 1;
        snapshot.lost.total = 11;
        snapshot
    };
    assert_eq!(text([interval(losing(Loss::Unpaired))]), "08:00:01  no I/O\n");
    let shown = relevant(losing(Loss::Unpaired), Filter::default());
    assert!(shown.contains("\nLost 11 events, too few to change a conclusion.\n"), "{shown}");
    assert!(!shown.contains("LOST") && !shown.contains("BLIND"), "{shown}");
    let shown = summary(losing(Loss::Unpaired));
    assert!(
        shown.contains("\nlost  10 context switches") && shown.contains("BLIND For 70"),
        "{shown}"
    );

    let serious = "LOST  1 stack past the rate limit. Some slow calls have no stack.\n";
    let shown = text([interval(losing(Loss::Stacks))]);
    assert!(shown.ends_with(serious) && !shown.contains("switches"), "{shown}");
    let shown = relevant(losing(Loss::Stacks), Filter::default());
    assert!(shown.contains(&format!("{serious}Lost 10 other events")), "{shown}");
}

#[test]
fn cpu_use_says_how_much_of_the_time_was_seen_if_much_was_not() {
    let shown = |cpu_unseen_ns| {
        let snapshot = Snapshot { cpu_total_ns: SECOND, cpu_unseen_ns, ..idle(0) };
        relevant(snapshot, Filter::default()).replace('\n', " ")
    };
    assert!(shown(SECOND).contains("busy, in the 50% of their time that was seen."));
    assert!(shown(MS).contains("busy."));
}

#[test]
fn a_victim_with_no_requests_of_its_own_is_among_the_waiting_threads() {
    let mut snapshot = held_up_by(FindingKind::Neighbour);
    let victim = snapshot.processes.iter_mut().find(|row| row.pid == Some(11410));
    victim.unwrap().activity.traffic.requests = 0;
    assert!(sections(&relevant(snapshot, Filter::default())).contains("WAITING THREAD"));
}

#[test]
fn a_run_that_could_not_tell_is_not_called_normal() {
    let (text, evidence) = ("sdb was slow.".into(), "Undetermined: who waited.".into());
    let plain = Finding::plain(FindingKind::Unknown, text, evidence, (0, SECOND));
    let shown =
        summary(Snapshot { findings: vec![Finding { certain: false, ..plain }], ..idle(0) });
    assert!(shown.contains("VERDICT\nUNKNOWN    sdb was slow.\n"), "{shown}");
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
    assert_eq!(shown.matches("same as above, 4.00 KiB, depth 32, sector 2048").count(), 4);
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
        ["STALL", "behind: backup", "the longest of 29 repeats"].map(|s| shown.matches(s).count());
    assert_eq!(times, [4, 3, 1], "{shown}");
}

#[test]
fn a_culprit_of_both_a_call_and_its_chain_is_listed_once() {
    let (mut call, mut chain) = (stall("orders"), chained("orders").chain);
    let last = chain.links.last_mut().unwrap();
    (last.device, last.culprits) = (call.device.clone(), call.culprits.clone());
    last.served_ns = Some(call.served_ns);
    call.chain = Some(chain);
    let shown = text([Report::SlowCall(Box::new(call))]);
    assert!(shown.contains("which was") && shown.matches("behind: backup").count() == 1, "{shown}");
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
