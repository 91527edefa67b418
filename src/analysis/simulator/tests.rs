//! The verdict's score on simulated machines, and checks of the simulator and the grades themselves.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::disk::{Cap, Design};
use super::grade::{Grade, Root, Score, Truth};
use super::machine::{Machine, Program, Trace, cgroup};
use super::scenario::{Scenario, Trouble};
use crate::analysis::Analysis;
use crate::model::*;
use crate::recording::synthetic;

const MS: Nanos = MILLISECOND;

/// The summary and the stalls, as `--why --cgroup` for the service gives them.
fn analyse(machine: &Machine, trace: &Trace) -> (Arc<Snapshot>, Vec<Value>) {
    let features = Features { sched: true, calls: true, why: true, ..Features::default() };
    let filter = Filter { cgroups: vec![cgroup("service")], ..Filter::default() };
    let run = Run { features, filter, cpus: machine.cpus(), ..synthetic::run() };
    let mut analysis = Analysis::new(Arc::new(run));
    trace.events.iter().for_each(|(at, event)| analysis.event(*at, event));
    let mut reports = analysis.finish();
    let Some(Report::Summary(summary)) = reports.pop() else { panic!("no summary") };
    let stalls = reports.into_iter().filter_map(|report| match report {
        Report::Stall(stall) => Some(json!(stall)),
        _ => None,
    });
    (summary, stalls.collect())
}

/// Run it with `--nocapture` for the table, and for each seed that is wrong.
#[test]
fn a_thousand_scenarios_are_mostly_right_and_hardly_ever_wrong() {
    let first = std::env::var("IOWATCH_TEST_SEED").map_or(1, |seed| seed.parse().unwrap()) * 1000;
    let (mut by_trouble, mut all) = (BTreeMap::<_, Score>::new(), Score::default());
    for seed in first..first + 1000 {
        let Scenario { trouble, machine, trace, contrast, truth } = Scenario::draw(seed);
        let (summary, stalls) = analyse(&machine, &trace);
        let findings = Vec::from_iter(summary.findings.iter().map(|finding| json!(finding)));
        let grade = truth.grade(&findings, &stalls);
        if let Grade::Wrong(fault) = &grade {
            println!("{seed}: {trouble:?}, {contrast:.1} times: {fault}");
        }
        // A weaker contrast is graded, but is no part of the score.
        if trouble == Trouble::None || contrast >= 3.0 {
            by_trouble.entry(trouble).or_default().add(&grade);
            all.add(&grade);
        }
    }
    println!("{:10}right    ? wrong", "");
    by_trouble.iter().for_each(|(trouble, score)| println!("{:10}{score}", format!("{trouble:?}")));
    println!("{:10}{}", "percent", all.percent());
    let counts = by_trouble.values().map(|score| score.right + score.undetermined + score.wrong);
    assert!(counts.filter(|&count| count >= 150).count() == 5, "too few bit: {by_trouble:?}");
    let total = all.right + all.undetermined + all.wrong;
    assert!(all.right * 100 >= total * 85 && all.wrong * 100 < total, "{all:?}");
}

#[test]
fn a_seed_always_gives_the_same_scenario_and_seeds_differ() {
    let [one, again, other] = [7, 7, 8].map(Scenario::draw);
    assert!(one.trace.events == again.trace.events && one.truth == again.truth);
    assert!(one.trace.events != other.trace.events);
    let servers = (0..200).map(|seed| Scenario::draw(seed).machine.disks[0].servers);
    assert_eq!(
        servers.fold((32, 1), |(least, most), count| (count.min(least), count.max(most))),
        (1, 32)
    );
}

#[test]
fn the_analysis_measures_the_waits_that_the_simulated_threads_timed() {
    for seed in 0..40 {
        let Scenario { machine, trace, .. } = Scenario::draw(seed);
        let measured: Nanos =
            analyse(&machine, &trace).0.cgroups.iter().map(|row| row.activity.io_wait_ns).sum();
        let waited: Nanos = trace.waits[0].iter().map(|wait| wait.end - wait.start).sum();
        assert_eq!(measured, waited, "seed {seed}");
    }
}

#[test]
fn disks_obey_their_servers_sizes_caches_caps_and_faults() {
    let plain = Design {
        servers: 4,
        tags: 8,
        seek: 10 * MS,
        per_kib: 0,
        cached: 0.0,
        noise: 0.0,
        cap: None,
        slow: Vec::new(),
        pauses: Vec::new(),
    };
    let second_half = || SECOND..2 * SECOND;
    let cap = Some(Cap { iops: 100.0, during: vec![second_half()] });
    // Threads, and the requests that they complete in two seconds.
    let cases = [
        (plain.clone(), 1, 200),
        (plain.clone(), 16, 800),
        (Design { servers: 32, tags: 2, ..plain.clone() }, 16, 400),
        (Design { per_kib: 10 * MS / 4, ..plain.clone() }, 16, 400),
        (Design { cached: 1.0, ..plain.clone() }, 1, 2000),
        (Design { cap, ..plain.clone() }, 4, 500),
        (Design { slow: vec![(second_half(), 4.0)], ..plain.clone() }, 4, 500),
        (Design { pauses: vec![second_half()], ..plain }, 4, 400),
    ];
    for (design, threads, expected) in cases {
        let program = Program {
            name: "service",
            disk: 0,
            threads,
            batch: 1,
            op: Op::Read,
            sizes: vec![4096],
            think: 0,
            lifetime: Some(7),
            during: 0..2 * SECOND,
        };
        let machine = Machine { disks: vec![design], programs: vec![program], end: 2 * SECOND };
        let events = machine.run(1).events;
        let done =
            events.iter().filter(|(_, event)| matches!(event, Event::Completed { .. })).count();
        assert!(done.abs_diff(expected) <= 4, "{done}, not {expected}: {machine:?}");
    }
}

/// A true verdict on the trouble below, with these fields changed.
fn finding(changes: Value) -> Value {
    let mut finding = json!({
        "kind": "neighbour", "text": "", "held_ns": 1000, "certain": true, "severity": "incident",
        "victim": { "cgroup": "/t/service" },
        "culprit": { "comm": "hog", "cgroup": "/t/hog", "device": "sda" },
    });
    finding.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    finding
}

fn grade(root: Option<Root>, changes: Value, stalls: &[Value]) -> char {
    let findings = Vec::from_iter(changes.as_array().unwrap().iter().cloned().map(finding));
    let truth = Truth { scope: "/t".into(), victims: vec!["/t/service".into()], root };
    match truth.grade(&findings, stalls) {
        Grade::Right => 'R',
        Grade::Undetermined => '?',
        Grade::Wrong(_) => 'W',
    }
}

#[test]
fn anything_false_about_a_trouble_is_wrong_however_unsure() {
    let root = Root {
        kinds: vec!["neighbour".into()],
        culprit: "/t/hog".into(),
        involved: vec!["sda".into()],
        pids: [7].into(),
        held_ns: Some(1000),
        busy_ns: Some(2000),
        is_io: true,
        may_be_steady: false,
    };
    let clear = json!({ "kind": "not_io_bound", "victim": null, "certain": false, "severity": "bottleneck" });
    let cases = [
        ('R', json!([{}])),
        ('R', json!([{ "held_ns": 750, "certain": false }])),
        ('R', json!([{ "held_ns": 600 }, { "held_ns": 600 }])),
        ('R', json!([{ "kind": "cpu", "victim": { "cgroup": "/t2" } }, {}])),
        (
            'R',
            json!([{}, { "kind": "cpu", "held_ns": 250 }, { "kind": "journal", "severity": "bottleneck" }]),
        ),
        ('R', json!([{ "culprit": { "comm": "hog", "pid": 7 } }])),
        ('W', json!([{ "culprit": { "comm": "hog", "pid": 8 } }])),
        ('?', json!([{ "kind": "unknown", "certain": false }])),
        ('?', json!([{ "culprit": { "device": "sda" }, "certain": false }])),
        ('W', json!([])),
        ('W', json!([clear])),
        ('W', json!([{ "held_ns": 749, "certain": false }])),
        ('W', json!([{ "held_ns": 1251 }])),
        ('W', json!([{ "kind": "device", "certain": false }])),
        ('W', json!([{ "kind": "unknown" }])),
        ('W', json!([{ "severity": "bottleneck" }])),
        ('W', json!([{ "victim": { "cgroup": "/t/standby" } }, {}])),
        ('W', json!([{ "culprit": { "device": "sda" } }])),
        ('W', json!([{ "culprit": { "cgroup": "/t/hog", "device": "sdb" } }])),
        ('W', json!([{ "culprit": { "comm": "kworker" }, "certain": false }])),
        ('W', json!([{}, { "kind": "cpu", "held_ns": 251 }])),
    ];
    for (expected, changes) in cases {
        assert_eq!(grade(Some(root.clone()), changes.clone(), &[]), expected, "{changes}");
    }
    let no_io = || Some(Root { is_io: false, ..root.clone() });
    assert_eq!(grade(no_io(), json!([clear]), &[]), '?');
    assert_eq!(grade(no_io(), json!([{ "kind": "not_io_bound" }]), &[]), 'W');
    let unchanged = || Some(Root { may_be_steady: true, ..root.clone() });
    for (expected, held) in [('W', 749), ('R', 2000), ('W', 2501)] {
        assert_eq!(
            grade(unchanged(), json!([{ "severity": "bottleneck", "held_ns": held }]), &[]),
            expected
        );
    }
    let own = Root { may_be_steady: true, held_ns: None, ..root };
    assert_eq!(grade(Some(own), json!([{ "severity": "bottleneck", "held_ns": 0 }]), &[]), 'R');
}

#[test]
fn an_incident_or_a_stall_is_wrong_while_healthy() {
    let (steady, stall) =
        (json!({ "severity": "bottleneck" }), |cgroup| [json!({ "cgroup": cgroup })]);
    assert_eq!(grade(None, json!([steady]), &stall("/t/standby")), 'R');
    assert_eq!(grade(None, json!([{ "severity": "bottleneck", "certain": false }]), &[]), '?');
    assert_eq!(grade(None, json!([steady]), &stall("/t/service")), 'W');
    assert_eq!(grade(None, json!([steady, { "victim": { "cgroup": "/t/standby" } }]), &[]), 'W');
}
