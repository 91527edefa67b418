//! Threads that a signal, a debugger or a cgroup's freezer stops.

use std::thread::sleep;

use serde_json::{Value, json};

use crate::common::*;

#[test]
fn a_stopped_thread_names_who_stopped_it_and_its_time_is_its_own_clocks() {
    let cgroup = Cgroup::new();
    let outer = cgroup.child("outer");
    let inner = outer.child("inner");
    let start = |cgroup: &Cgroup, name: &str| {
        Load::paused(&format!("{} name {name}", cgroup.enter()), "ticks")
    };
    let mut loads = [
        (&cgroup, "early"),
        (&cgroup, "signalled"),
        (&cgroup, "traced"),
        (&inner, "frozen"),
        (&cgroup, "free"),
    ]
    .map(|(cgroup, name)| start(cgroup, name));
    loads.iter_mut().for_each(Load::open_gate);
    let [early, signalled, traced, ..] = &loads;
    early.0.signal(Signal::STOP);
    let mut watch = Watch::start(&format!("--cgroup {}", cgroup.path));
    let sender =
        Process::spawn(command("sh -c").arg(format!("kill -STOP {}", signalled.pid()))).succeed();
    let debugger = Load::paused(&format!("name debugger; trace {}", traced.pid()), "");
    outer.set("cgroup.freeze", "1");
    let reported =
        Value::from_iter((0..4).map(|_| watch.next("stall", |it| it["ongoing"] == true)));
    sleep(ms(100));
    [early, signalled].iter().for_each(|load| load.0.signal(Signal::CONT));
    let debugger = debugger.finish().remove(0);
    outer.set("cgroup.freeze", "0");
    let [early, signalled, traced, frozen, free] = loads.map(|load| load.finish().remove(0));
    let run = watch.stop();

    let names = |report: &Value| {
        let stall = row(&reported, "tid", report["tid"].int());
        assert_eq!(chain_of(stall), format!("{}:stopped stopped", report["name"].text()));
        let link = &stall["chain"][0];
        json!([link["signal"], link["sender"]["pid"], link["cgroup"]])
    };
    assert_eq!(names(&signalled), json!(["SIGSTOP", sender.pid, null]));
    assert_eq!(names(&traced), json!([null, debugger["pid"], null]));
    assert_eq!(names(&frozen), json!([null, null, outer.path]));
    assert_eq!(names(&early)[1], Value::Null);
    assert_eq!(row(&reported, "tid", early["tid"].int())["began_earlier"], true);
    for report in [&signalled, &traced, &frozen] {
        assert_within("stopped", run.cause(report, "stopped"), report["longest_ns"].float(), 10.0);
    }
    let rows = run.summary["threads"].list().iter();
    assert!(rows.filter(|it| it["tid"] == free["tid"]).all(|it| it["causes_ns"]["stopped"] == 0));
    assert_eq!(run.findings()[0], "stopped");
}
