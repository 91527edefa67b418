//! `--why` follows each wait to its root, and finds no stall where there is none.

use serde_json::{Value, json};

use crate::common::*;

/// A script for a holder and one for a waiter, which begins once the holder says `tell go`. `W` is
/// a direct write of 500 ms, and `F` a file of the case's own. Then the waiter's chain, if any.
const CASES: &[(&str, &str, &str, &str)] = &[
    ("thread", "lock; tell go; W; unlock", "lock; unlock", "waiter:thread holder:disk device"),
    ("fork", "lock; tell go; W; unlock", "lock; unlock", "waiter:thread holder:disk device"),
    ("fork", "flock; tell go; W; funlock", "open F; flock", "waiter:lock holder:disk device"),
    ("fork", "setlk; tell go; W; close", "open F; setlk", "waiter:lock holder:disk device"),
    (
        "thread",
        "tell go; write 4096 4096",
        "sleep 150; open F; allocate 4096",
        "waiter:lock holder:disk device",
    ),
    ("fork", "tell go; W; tell pipe", "await pipe", "waiter:thread holder:disk device"),
    ("fork", "tell go; W; tell unix", "poll unix", "waiter:thread holder:disk device"),
    // Linux 6.1 leaves a packet to ksoftirqd if that is still busy with the write's completion.
    ("fork", "tell go; W; sleep 5; tell tcp", "await tcp", "waiter:thread holder:disk device"),
    (
        "thread",
        "flock; thread; name middle; open F; lock; tell go; flock; unlock; end; sleep 50; W; funlock",
        "lock; unlock",
        "waiter:thread middle:lock holder:disk device",
    ),
    ("fork", "flock; tell go; sleep 500; funlock", "open F; flock", "waiter:lock holder:idle idle"),
    ("fork", "tell go; sleep 500; tell pipe", "await pipe", ""),
    ("thread", "tell go; W", "sleep 600", ""),
];

#[test]
fn a_waiter_leads_to_the_holder_and_the_holder_to_the_disk() {
    let (disk, scratch, cgroup) = (Disk::parallel(64), Scratch::new(), Cgroup::new());
    let fs = disk.mount(Fs::Ext4);
    let file = |case: usize| fs.file(&format!("file{case}"));
    load(&String::from_iter(
        (0..CASES.len() + 3).map(|it| format!("direct {}; write 0 4096;", file(it))),
    ));
    fs.sync();
    disk.faults().add(Rule::delay(ms(500)).op(Op::Write));
    let script = |case: usize, steps: &str| {
        let steps = steps.replace('W', "write 0 4096").replace('F', &file(case));
        format!("{} direct {}; name holder; {steps}", cgroup.enter(), file(case))
    };
    let recording = scratch.file("recording");
    let options = format!("--format json --why --slow 200ms --cgroup {}", cgroup.path);
    let watch = Watch::spawn(&mut iowatch(&format!("record -o {recording} {options}")));

    let mut waiters = Vec::new();
    for (case, (start, holder, waiter, _)) in CASES.iter().enumerate() {
        let steps = format!("{start}; name waiter; {PINNED}; await go; {waiter}; end; {holder}");
        waiters.push(Load::start(&script(case, &steps)).finish_for("waiter"));
    }
    let queue = "lock; repeat 20; thread; name queued; lock; unlock; end; end; W; unlock";
    let queue = Load::start(&script(CASES.len(), queue)).finish();
    let pool = "repeat 50; thread; name pooled; rest; end; end; sleep 400; W; rouse";
    let pool = Load::start(&script(CASES.len() + 1, pool)).finish();
    let busy = "flock; fork; name waiter; open F; flock; end; hog 600; funlock";
    let behind_busy = Load::start(&script(CASES.len() + 2, busy)).finish_for("waiter");
    // flock(1) holds the lock for its child.
    let (lock, write) =
        (scratch.file("lock"), format!("name child; gate; direct {}; write 0 4096", file(0)));
    let mut wrapper =
        Load(Process::spawn(command(&format!("flock {lock}")).arg(program("load.c")).arg(write)));
    wrapper.at_gate();
    let behind_wrapper =
        Load::paused(&format!("{} name waiter; open {lock}", cgroup.enter()), "flock");
    wrapper.open_gate();
    let behind_wrapper = behind_wrapper.finish_for("waiter");
    wrapper.finish();
    let run = watch.stop();

    // Threads that are woken together do wait for a CPU, on a slow machine for long.
    let asleep = |report| {
        let stalls = run.stalls(report).into_iter();
        Vec::from_iter(stalls.filter(|it| it["chain"][0]["cause"] != "cpu_queue"))
    };
    for (waiter, case) in waiters.iter().zip(CASES) {
        let stalls = asleep(waiter);
        assert_eq!(
            stalls.first().map(|it| chain_of(it)).unwrap_or_default(),
            case.3,
            "{case:?}: {stalls:?}"
        );
        let Some(stall) = stalls.first().filter(|_| case.3.ends_with("device")) else { continue };
        let (first, last) = (&stall["chain"][0], stall["chain"].list().last().unwrap());
        assert_eq!(json!([last["call"], last["device"]]), json!(["pwrite", disk.name]), "{stall}");
        assert!(last["file"].text().starts_with(&fs.path), "{stall}");
        if case.1.contains('W') && first["cause"] == "thread" {
            assert_within(
                "the time held",
                first["ns"].float(),
                waiter["io_sleep_ns"].float(),
                10.0,
            );
            assert!(run.cause(waiter, "thread") >= first["ns"].float());
        }
    }
    for waiter in queue.iter().filter(|it| it["name"] == "queued") {
        assert_eq!(chain_of(run.stall(waiter)), "queued:thread holder:disk device");
    }
    let write = asleep(pool.last().unwrap())[0];
    let roused = write["offset_ns"].int() + write["latency_ns"].int();
    for worker in pool.iter().filter(|it| it["name"] == "pooled") {
        // No part of its idle sleep is a stall. Once roused, it may wait for a CPU or for the mutex.
        for stall in run.stalls(worker) {
            let lacks_cpu = stall["chain"].list().last().unwrap()["cause"] == "cpu_queue";
            assert!(stall["offset_ns"].int() >= roused && lacks_cpu, "{stall} before {roused}");
        }
    }
    assert_eq!(chain_of(run.stall(&behind_busy)), "waiter:lock holder:running running");
    assert_eq!(chain_of(run.stall(&behind_wrapper)), "waiter:lock flock:idle child:disk device");

    let replay = |format| {
        Process::spawn(&mut iowatch(&format!("report {recording} --format {format}"))).succeed()
    };
    assert_eq!(Run::new(replay("json")).records, run.records);
    let text = replay("text").stdout;
    assert!(
        text.contains("waiting for holder/") && text.contains("which was in pwrite("),
        "{text}"
    );
}

#[test]
fn a_watched_process_is_shown_by_its_role_and_never_by_free_text() {
    let (disk, scratch) = (Disk::parallel(16), Scratch::new());
    disk.faults().add(Rule::delay(ms(stretched(100))));
    let start = |first: &str| Load::paused(first, &format!("direct {}; read 0 4096 2", disk.path));
    let titled = start("name nginx; title nginx: worker process hunter2");
    let plain = [
        "name hunter2; name plain",
        "name npm; title npm run deploy admin hunter2",
        "name postgres; title postgres: app db [local] ALTER ROLE a PASSWORD 'hunter2'",
        "name server; title server: hunter2",
    ]
    .map(start);
    let other = start("name other; title nginx: master process");
    let recording = scratch.file("recording");
    let pids = String::from_iter(plain.iter().map(|load| format!(" {}", load.pid())));
    let options = format!("--format json --slow 50ms --pid {}{pids}", titled.pid());
    let watch = Watch::spawn(&mut iowatch(&format!("record -o {recording} {options}")));
    other.finish();
    let titled = titled.finish().remove(0);
    let plain = plain.map(|load| load.finish().remove(0));
    let run = watch.wait();

    let named = |row: &Value| json!([row["comm"], row["title"]]);
    assert_eq!(named(run.process(titled["pid"].int())), json!(["nginx", "nginx: worker"]));
    assert_eq!(named(run.stalls(&titled).last().unwrap()), json!(["nginx", "nginx: worker"]));
    for report in plain {
        assert_eq!(named(run.process(report["pid"].int())), json!([report["name"], null]));
    }
    let replay = |options| {
        Process::spawn(&mut iowatch(&format!("report {recording} {options}"))).succeed().stdout
    };
    assert!(replay("").contains(&format!("nginx: worker/{}", titled["pid"])));
    let everything = replay("--all --format json");
    assert!(everything.contains("\"other\""));
    assert!(!everything.contains("hunter2") && !everything.contains("nginx: master"));
}
