//! Each cause that a shared machine allows, against the workload's own clock or the kernel's
//! figures. tests/guest/causes.rs has the others.

use serde_json::{Value, json};

use crate::common::*;

/// The causes that took more than a twentieth of a thread's time in sleeps that are waits.
fn causes(run: &Run, report: &Value) -> String {
    let all = run.thread(report["tid"].int())["causes_ns"].as_object().unwrap().iter();
    let all = all.filter(|(cause, time)| {
        !time.is_null() && !["running", "cpu_queue", "idle"].contains(&cause.as_str())
    });
    let whole: u64 = all.clone().map(|(_, time)| time.int()).sum();
    let notable = all.filter(|(_, time)| time.int() > whole / 20);
    Vec::from_iter(notable.map(|(cause, _)| &**cause)).join(" ")
}

#[test]
fn each_wait_has_its_cause_and_its_names_with_no_option() {
    let (slow, limited, remote) = (Disk::parallel(64), Disk::parallel(64), Remote::new());
    let (fs, limited_fs) = (slow.mount(Fs::Ext4), limited.mount(Fs::Ext4));
    let [locked, grown, cold] = [fs.file("locked"), fs.file("grown"), limited_fs.file("cold")];
    load(&format!("direct {cold}; write 0 {MIB}; open {locked}; open {grown}"));
    [&fs, &limited_fs].into_iter().for_each(Mount::sync);
    if in_guest() {
        std::fs::write("/sys/fs/cgroup/cgroup.subtree_control", "+io").unwrap();
    }
    let cgroup = Cgroup::new();
    let tight = cgroup.child("tight");
    cgroup.limit_iops(&limited.name, 10);
    if !in_guest() {
        // Version 1 limits no descendant.
        tight.limit_iops(&limited.name, 10);
    }
    slow.faults().add(Rule::delay(ms(700)).op(Op::Write));
    limited.faults().add(Rule::delay(ms(20)).op(Op::Read));
    remote.faults.add(Rule::delay(ms(400)).op(Op::Read));
    let watch = Watch::start("--slow 50ms");

    let waits = |first: &str, then: &str| {
        format!("fork; name waiter; await go; {then}; end; name holder; {first}")
    };
    let hold = |how| {
        waits(
            &format!("open {locked}; {how}; tell go; sleep 700; close"),
            &format!("open {locked}; {how}"),
        )
    };
    let grow = waits(
        &format!("direct {grown}; tell go; write 0 4096"),
        &format!("open {grown}; sleep 200; truncate 4096"),
    );
    let scripts = [
        hold("flock"),
        hold("setlk"),
        grow,
        format!("name waiter; open {}; read 0 4096 2", remote.path),
    ];
    let [flock, fcntl, inode, fuse] = scripts
        .map(|it| Load::start(&format!("{PINNED}; {it}")))
        .map(|it| Value::from(it.finish()));
    // The flusher has to wait for room in the queue.
    slow.set("queue/nr_requests", "4");
    slow.faults().clear();
    slow.faults().add(Rule::delay(ms(100)).op(Op::Write));
    load(&format!("open {locked}; write 0 4096 8 65536"));
    let syncer = Process::spawn(&mut command(&format!("sync -f {}", fs.path)));
    let syncer_pid = syncer.pid;
    let read = |enter: &str, steps: &str| {
        // The kernel times a request from when the limit lets it go.
        let before = limited.stats();
        let report = load(&format!("{PINNED}; {enter} {steps}"));
        (report, ((limited.stats() - before).read_ms * MS) as f64)
    };
    let direct = format!("direct {cold}; read 0 4096 16");
    let throttled = [
        direct.clone(),
        format!("open {cold}; random; read 0 4096 16"),
        format!("direct {cold}; uring 0 4096 16"),
    ];
    let throttled = throttled.map(|steps| read(&tight.enter(), &steps));
    let (free, _) = read("", &direct);
    syncer.succeed();
    let run = watch.stop();

    for (reports, lock, call, file) in [
        (&flock, "flock", "flock", &locked),
        (&fcntl, "fcntl", "fcntl", &locked),
        (&inode, "inode", "truncate", &grown),
    ] {
        let [waiter, holder] = ["waiter", "holder"].map(|name| row(reports, "name", name));
        let stall = run.stalls(waiter)[0];
        let link = &stall["chain"][0];
        let said = json!([
            stall["call"],
            stall["file"],
            link["cause"],
            link["lock"],
            link["holder"]["pid"]
        ]);
        assert_eq!(said, json!([call, file, "lock", lock, holder["pid"]]), "{stall}");
        assert_within(lock, run.cause(waiter, "lock"), waiter["io_sleep_ns"].float(), 10.0);
        assert!(run.stalls(holder).iter().all(|it| it["chain"][0]["cause"] != "lock"));
        // Only a lock of the kernel's is slept for uninterruptibly.
        let other = run.thread(waiter["tid"].int())["waits_ns"]["other"].int();
        assert_eq!(other >= link["ns"].int(), lock == "inode");
    }

    let stalls = run.all("stall").into_iter().filter(|it| it["pid"] == syncer_pid);
    let link = stalls
        .map(|it| &it["chain"][0])
        .find(|it| it["cause"] == "other")
        .expect("a wait for the flusher");
    assert_eq!(
        json!([link["call"], link["function"]]),
        json!(["syncfs", "wb_wait_for_completion"])
    );

    let reader = row(&fuse, "name", "waiter");
    let link = &run.stall(reader)["chain"][0];
    let said = json!([
        link["call"],
        link["file"],
        link["mount"],
        link["filesystem"],
        run.stall(reader)["root"]
    ]);
    assert_eq!(said, json!(["pread", remote.path, remote.path, "fuse", "remote"]));
    assert_within("remote_fs", run.cause(reader, "remote_fs"), 800e6, 10.0);

    for ((reader, device), rest) in throttled.iter().zip(["disk", "disk", "async"]) {
        assert_eq!(causes(&run, reader), format!("io_limit {rest}"));
        assert_within(
            "io_limit",
            run.cause(reader, "io_limit"),
            reader["io_sleep_ns"].float() - device,
            10.0,
        );
        let link = &run.stall(reader)["chain"][0];
        let limiter = if in_guest() { &cgroup.path } else { &tight.path };
        assert_eq!(json!([link["cause"], link["cgroup"]]), json!(["io_limit", limiter]), "{link}");
        assert!(link["limit"].text().contains(&format!("10 on {}", limited.name)), "{link}");
    }
    assert_eq!(causes(&run, &free), "disk");
}

#[test]
fn a_wait_from_before_the_start_is_reported_while_it_lasts() {
    let (disk, remote) = (Disk::parallel(64), Remote::new());
    let fs = disk.mount(Fs::Ext4);
    let file = fs.file("data");
    load(&format!("open {file}"));
    fs.sync();
    disk.faults().add(Rule::hold().op(Op::Write));
    remote.faults.add(Rule::hold().op(Op::Read));
    let holder = Load::start(&format!("name holder; direct {file}; flock; write 0 4096"));
    disk.faults().wait_until_holding(1);
    let steps = [
        format!("name locker; open {file}; flock"),
        format!("name cutter; open {file}; truncate 1"),
        format!("name reader; open {}; read 0 4096", remote.path),
    ];
    let waiters = steps.map(|steps| Load::start(&steps));
    remote.faults.wait_until_holding(1);
    for (waiter, function) in waiters.iter().zip(["lock", "rwsem"]) {
        let stack = || std::fs::read_to_string(format!("/proc/{}/stack", waiter.pid())).unwrap();
        wait_until("it waits", || stack().contains(function) || stack().contains("do_truncate"));
    }
    let mut watch = Watch::start("--why --comm holder,locker,cutter,reader");
    let mut reported = Vec::from_iter((0..4).map(|_| watch.next("stall", |_| true)));
    disk.faults().clear();
    remote.faults.clear();
    holder.finish();
    waiters.into_iter().for_each(|waiter| drop(waiter.finish()));
    let run = watch.stop();

    reported.sort_by_key(|stall| stall["comm"].text().to_owned());
    let expected = [
        ("cutter:lock holder:disk device", "truncate", &file),
        ("holder:disk device", "pwrite", &file),
        ("locker:lock holder:disk device", "flock", &file),
        ("reader:remote_fs remote", "pread", &remote.path),
    ];
    for (stall, (chain, call, file)) in reported.iter().zip(expected) {
        let said = json!([
            chain_of(stall),
            stall["call"],
            stall["file"],
            stall["ongoing"],
            stall["began_earlier"]
        ]);
        assert_eq!(said, json!([chain, call, file, true, true]), "{stall}");
        assert!(run.stall(stall)["latency_ns"].int() > stall["latency_ns"].int());
    }
    assert_eq!(run.all("stall").iter().filter(|it| it["ongoing"] == true).count(), 4);
}

#[test]
fn a_quota_is_distinguished_from_a_rival_and_all_time_is_accounted_for() {
    if in_guest() {
        std::fs::write("/sys/fs/cgroup/cgroup.subtree_control", "+cpu").unwrap();
    }
    let cgroup = Cgroup::new();
    if in_guest() {
        cgroup.set("cgroup.subtree_control", "+cpu");
    }
    let [limited, ours, theirs] = ["limited", "ours", "theirs"].map(|name| cgroup.child(name));
    limited.limit_cpu(20);
    let watch = Watch::start(&format!("--why --slow 2ms --cgroup {}", cgroup.path));
    let ready = |cgroup: &Cgroup, steps: &str| {
        let steps = format!("thread; name spinner; {steps}; end");
        // The sleep gives it a whole quota to begin with.
        Load::paused(&format!("pin 1; {} sleep 200", cgroup.enter()), &steps)
    };
    // The quota also stops the main thread, as the process starts and ends.
    let mut held = ready(&limited, "spin 300; sleep 300; gate");
    let before = limited.throttled_ns();
    held.open_gate();
    held.at_gate();
    let throttled = limited.throttled_ns() - before;
    // Or it could be stopped again and again as it exits, after it has read its own clock.
    limited.limit_cpu(100);
    let held = held.finish_for("spinner");
    // They take turns however long the scheduler's slices are.
    let mut rival = ready(&theirs, "repeat 40; spin 20; sleep 1; end");
    let mut queued = ready(&ours, "repeat 25; spin 10; sleep 1; end; gate");
    let rival_pid = rival.pid();
    rival.open_gate();
    queued.open_gate();
    queued.at_gate();
    // Otherwise it would wait again as it exits, after it has read its own figures.
    rival.finish();
    let queued = queued.finish_for("spinner");
    let run = watch.stop();

    assert_within("cpu_limit", run.cause(&held, "cpu_limit"), throttled as f64, 10.0);
    let link = &run.stall(&held)["chain"][0];
    assert_eq!(
        json!([link["cause"], link["cgroup"]]),
        json!(["cpu_limit", limited.path]),
        "{link}"
    );
    assert!(link["limit"].text().contains(" 20000"), "{link}");

    assert_eq!(run.cause(&queued, "cpu_limit"), 0.0);
    assert_within(
        "cpu_queue",
        run.cause(&queued, "cpu_queue"),
        queued["runqueue_ns"].float(),
        10.0,
    );
    let is_behind_rival = |it: &&Value| it["chain"][0]["culprits"][0]["pid"] == rival_pid;
    assert!(run.stalls(&queued).iter().filter(|it| is_behind_rival(it)).count() > 10);
    let blamed = run.summary["interference"].list().iter();
    let blamed = blamed.filter(|it| it["cgroup"] == ours.path && it["culprit"] == theirs.path);
    let blamed = Vec::from_iter(blamed.filter(|it| it["resource"] == "cpu"));
    assert!((0.5..=1.0).contains(
        &(blamed[0]["ns"].float()
            / run.process(queued["pid"].int())["causes_ns"]["cpu_queue"].float())
    ));

    for report in [&held, &queued] {
        let row = run.thread(report["tid"].int());
        // A cause that this kernel cannot show is null.
        let sum: u64 =
            row["causes_ns"].as_object().unwrap().values().filter_map(Value::as_u64).sum();
        assert_eq!(row["causes_ns"]["running"], row["sched"]["cpu_ns"]);
        // A slice whose end the kernel withheld is left out, and a quota may stop it as it exits.
        let (unseen, life) = (run.summary["cpu_unseen_ns"].int(), report["life_ns"].int());
        let late = if report == &held { 100 * MS } else { stretched(10) * MS };
        assert!(
            (life - life / 50..life + life / 50 + late)
                .contains(&(sum + unseen.min(life.saturating_sub(sum)))),
            "{row} for {life}"
        );
    }
}
