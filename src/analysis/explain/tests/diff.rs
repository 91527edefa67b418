//! Who leads the comparison of two runs, and who has a row in it.

use super::script::{MS, Script};
use crate::analysis::diff::{Summary, compare};
use crate::model::diff::{Diff, Scope, Trend};
use crate::model::*;
use crate::recording::synthetic;

const END: Nanos = 8000;

fn diff(before: &mut Script, after: &mut Script) -> Diff {
    let features = Features { calls: true, why: true, ..Features::default() };
    let run = &Run { features, ..synthetic::run() };
    let [before, after] = [before, after].map(|script| script.summary(END));
    compare(
        &Summary { name: "a", run, figures: &before },
        &Summary { name: "b", run, figures: &after },
    )
}

fn commit(script: &mut Script, id: u32, [from, to]: [Nanos; 2]) {
    let site = Site { call: Some(CallKind::Fsync), ..Site::default() };
    script.request([to - 10, to], id, 4096);
    script.sleeps(from, id, site, Some(Reason::Disk)).wakes(to, id, None);
}

/// Thread 1 commits every 50 ms.
fn healthy(threads: u32) -> Script {
    let mut script = Script::new(threads);
    (0..END).step_by(50).for_each(|at| commit(&mut script, 1, [at, at + 10]));
    script
}

/// One of those commits takes 390 ms, behind 350 MiB of thread 2, which itself never waits.
fn sick(threads: u32) -> Script {
    let mut script = Script::new(threads);
    (50..400).for_each(|turn| _ = script.request([turn * 20, turn * 20 + 20], 2, 1 << 20));
    for at in (0..END).step_by(50).filter(|at| !(1001..1400).contains(at)) {
        commit(&mut script, 1, [at, if at == 1000 { 1390 } else { at + 10 }]);
    }
    script
}

fn locked_out(script: &mut Script, id: u32, holder: u32, milliseconds: Nanos) -> &mut Script {
    script.on_lock(2000, id, Some(holder)).wakes(2000 + milliseconds, id, Some(holder))
}

/// The victim and the culprit of each finding.
fn parties(diff: &Diff) -> Vec<[u32; 2]> {
    let pids = |it: &Finding| Some([it.victim.as_ref()?.pid?, it.culprit.as_ref()?.pid?]);
    diff.findings.iter().map(|it| pids(it).unwrap_or_else(|| panic!("{}", it.text))).collect()
}

fn process_rows(diff: &Diff) -> Vec<(&str, &str)> {
    let rows = diff.changes.iter().filter(|change| change.scope == Scope::Process);
    rows.map(|change| (&*change.name, &*change.figure)).collect()
}

#[test]
fn the_program_of_both_runs_leads_and_its_culprit_follows_however_long_newcomers_wait() {
    let crowded = &mut sick(14);
    (4..=14).for_each(|id| _ = locked_out(crowded, id, 3, 5000));
    for (diff, trend) in [
        (diff(&mut healthy(1), crowded), Trend::Slower),
        (diff(crowded, &mut healthy(1)), Trend::Faster),
    ] {
        assert_eq!((diff.verdict, parties(&diff)[0]), (trend, [1, 2]), "{}", diff.text);
        assert_eq!(parties(&diff)[1][1], 3);
        let rows = process_rows(&diff);
        assert_eq!((rows[0].0, rows[1]), ("1", ("2", "bytes_per_second")), "{rows:?}");
        assert!(rows.contains(&("3", "held_up_others_ns_per_second")), "{rows:?}");
        let bytes_a_second = diff.changes[1].before + diff.changes[1].after;
        assert_eq!(bytes_a_second, f64::from(350 << 20) / 8.0);
    }
}

#[test]
fn a_newcomers_incident_does_not_make_the_healthy_run_the_slower() {
    let diff = diff(locked_out(&mut healthy(4), 4, 3, 3000), &mut sick(2));
    assert_eq!((diff.verdict, parties(&diff)), (Trend::Slower, vec![[1, 2]]));
}

#[test]
fn a_program_that_waits_as_long_in_both_runs_is_left_out_whoever_holds_it_up() {
    let before = &mut healthy(5);
    locked_out(before, 5, 3, 3000);
    assert_eq!(parties(&diff(before, locked_out(&mut sick(5), 5, 4, 3100))), [[1, 2]]);
    assert_eq!(diff(before, locked_out(&mut healthy(5), 5, 4, 3100)).verdict, Trend::Same);
    assert_eq!(parties(&diff(before, locked_out(&mut sick(5), 5, 4, 5900))), [[5, 4], [1, 2]]);
}

#[test]
fn of_an_incidents_victims_the_one_in_both_runs_leads_with_its_own_figures() {
    let after = &mut sick(3);
    commit(after, 3, [1000, 1990]);
    assert_eq!(after.summary(END).findings[0].victim.as_ref().unwrap().pid, Some(3));
    let diff = diff(&mut healthy(1), after);
    assert_eq!(parties(&diff), [[1, 2]]);
    let Finding { held_ns, lost_ns, also, .. } = &diff.findings[0];
    assert!(
        [held_ns, lost_ns].iter().all(|&&ns| (330..=390).contains(&(ns / MS))),
        "{}",
        diff.text
    );
    assert_eq!(also[0].pid, Some(3));
}

#[test]
fn a_loss_that_could_change_the_comparison_is_a_warning() {
    let warnings =
        |loss| diff(&mut healthy(1), healthy(1).at(10, [Event::Lost { loss, count: 1 }])).warnings;
    let expected = "b lost 1 reply's time because too many were open, or a buffer was full. Slow \
        replies may be missing.";
    assert_eq!(warnings(Loss::Replies), [expected]);
    assert!(warnings(Loss::Unpaired).is_empty());
}
