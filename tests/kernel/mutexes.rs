//! Waits on futexes: which are waits for another thread, and which are idle.

use serde_json::{Value, json};

use crate::common::*;

const DEADLOCK: &str =
    "name one; lock; thread; name other; lock 2; tell go; lock; end; await go; gate; lock 2";

#[test]
fn a_mutex_is_reported_while_it_is_held_and_a_deadlock_while_nothing_wakes() {
    let cgroup = Cgroup::new();
    let start = |wrapper: &str, steps: &str| {
        let mut shell = command("sh -c");
        shell.arg(format!(r#"{} exec {wrapper} "$0" "$1""#, cgroup.enter_in_shell()));
        let mut load = Load(Process::spawn(shell.arg(program("load.c")).arg(steps)));
        load.at_gate();
        load.open_gate();
        load
    };
    let early = start("", DEADLOCK);
    wait_until("both are asleep", || {
        run(&format!("ps -L -o wchan:20= -p {}", early.pid())).matches("futex").count() == 2
    });
    let mut watch = Watch::start(&format!("--why --cgroup {}", cgroup.path));
    let _loads = [
        start("", DEADLOCK),
        start("unshare --pid --fork --kill-child", DEADLOCK),
        start("", "gate; lock; thread; name waiter; lock; end; name sleeper; sleep 60000"),
        start("", "gate; listen 4; lock; thread; name follower; lock; end; name leader; accept"),
    ];
    let reported = (0..7).map(|_| watch.next("stall", |it| it["ongoing"] == true));
    let mut chains = Vec::from_iter(reported.map(|it| chain_of(&it)));
    let run = watch.stop();

    chains.sort();
    let mut expected = vec!["one:lock other:lock cycle"; 3];
    expected.extend(["other:lock one:lock cycle"; 3]);
    expected.push("waiter:lock sleeper:idle idle");
    assert_eq!(chains, expected);
    assert!(run.stalls_asleep().iter().all(|it| it["comm"] != "follower"));
    let verdict = &run.summary["findings"][0];
    assert_eq!(json!([verdict["kind"], verdict["certain"]]), json!(["lock", true]), "{verdict}");
    assert!(run.summary["findings"].to_string().contains("a deadlock"));
}

#[test]
fn slices_are_one_wait_and_turns_are_contention_but_idle_threads_have_no_stall() {
    let (disk, cgroup) = (Disk::parallel(16), Cgroup::new());
    disk.faults().add(Rule::delay(ms(1000)).op(Op::Write));
    disk.faults().add(Rule::delay(ms(5)).op(Op::Read));
    let watch = Watch::start(&format!("--why --slow 200ms --cgroup {}", cgroup.path));
    let start = |steps: &str| {
        Load::start(&format!("{} direct {}; name main; {steps}", cgroup.enter(), disk.path))
    };
    // The write ends in the middle of a slice, since a broadcast between two would wake nobody.
    let sliced = start(&format!("thread; name waiter; {PINNED}; nap 80; end; write 0 4096; rouse"));
    let turn = format!("name turner; {PINNED}; repeat 8; take; read 0 4096 10; give; sleep 1; end");
    let turns = start(&format!("repeat 2; thread; {turn}; end; end"));
    let idle = [
        "thread; name idle; rest; end; sleep 300; write 0 4096; rouse",
        "thread; name idle; rest; end; read 0 4096 150; rouse",
        "thread; write 0 4096; end; name idle; join",
        "thread; name idle; rest; end; thread; name idle; nap 25; end; write 0 4096; quit",
    ];
    idle.map(start).into_iter().for_each(|load| _ = load.finish());
    let (waiter, turns) = (sliced.finish_for("waiter"), turns.finish());
    let run = watch.stop();

    let stall = run.stall(&waiter);
    assert_eq!(chain_of(stall), "waiter:thread main:disk device");
    assert_within("the whole wait", stall["latency_ns"].float(), waiter["io_ns"].float(), 10.0);
    assert_within("its time", run.cause(&waiter, "thread"), waiter["io_sleep_ns"].float(), 10.0);
    let turners = || turns.iter().filter(|it| it["name"] == "turner");
    let waited =
        |it: &Value| run.cause(it, "thread") + run.cause(it, "lock") + run.cause(it, "disk");
    let slept = turners().map(|it| it["io_sleep_ns"].float()).sum();
    // The first turn of all has no evidence.
    assert_within("the turns", turners().map(waited).sum(), slept, 10.0);
    let stalls = run.stalls_asleep();
    assert!(stalls.iter().all(|it| it["comm"] != "idle"), "{stalls:?}");
}
