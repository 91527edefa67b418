//! The table of incidents. tests/common/scene.rs stages each with its twin, and tests/guest has those
//! that need a machine of their own.
//!
//! # Adding an incident
//!
//! Write a function like this one, and add its name to the list in `incidents!`.
//!
//! ```text
//! fn reads_under_a_limit(scene: &mut Scene) {
//!     let (disk, open) = disk(scene, Disk::serial, 1);
//!     scene.service.limit_iops(&disk.name, scene.either(10, 10_000));
//!     scene.victim(&open, "read 0 4096 10");
//!     scene.expect("io_limit", json!({ "cgroup": scene.service.path }));
//! }
//! ```
//!
//! It is staged twice in one recording: once with the trouble, and once as a healthy twin. The
//! verdict must have the expected kind, victim and culprit, and must not depend on `--interval`.
//! Its `lost_ns` must be within 20% of the extra time that the victim measured, compared with the
//! twin. The twin must have no incident.
//!
//! Emulation distorts times. So in a guest the time only has to fit in the victim's lifetime, the
//! twin may have incidents of other kinds, and a bottleneck only has to rank first among
//! bottlenecks.
//!
//! `IOWATCH_TEST_SEED` chooses which incidents are also staged in pairs.

use std::rc::Rc;

use serde_json::json;

use crate::common::*;

/// Makes a test of each, and a list of those before the `;`, which can share the machine.
macro_rules! incidents {
    ($($shares:ident),+; $($alone:ident),+) => {
        const SHARING: &[Incident] = &[$($shares),+];
        mod is_the_verdict {
            $(incidents!($shares);)+
            $(incidents!($alone);)+
        }
    };
    ($name:ident) => {
        #[test]
        fn $name() {
            crate::common::Stage::check(&[super::$name]);
        }
    };
}

incidents! {
    reads_under_a_limit, writes_under_a_parents_limit, a_slow_fuse_mount, a_pause_beside_a_logger,
    a_request_held_among_a_bystanders, a_device_that_slows_down_for_all,
    a_stall_beside_a_busy_disk, small_readers_that_outweigh_a_streamer,
    a_streamer_that_outweighs_small_readers, a_neighbour_where_requests_take_turns,
    a_neighbour_that_comes_late, a_neighbour_of_the_same_name, a_neighbour_of_a_whole_service,
    a_burst_of_writeback, a_storm_of_discards, a_file_lock_held_by_a_sleeper,
    a_mutex_held_behind_a_neighbour, a_pipe_from_a_throttled_reader, a_mutex_held_across_fuse,
    an_inode_held_across_a_pause, failing_reads;
    a_device_that_never_answers, a_busy_loop_under_a_quota, a_service_beside_a_busy_loop,
    a_service_beside_a_build, a_mutex_held_while_computing, a_file_lock_held_while_computing,
    ones_own_reads_of_a_slow_disk, small_synced_appends, writing_faster_than_the_disk,
    a_disk_that_slows_under_short_lived_processes, a_volume_that_is_capped, two_hogs_of_the_victims_name,
    a_sync_behind_anothers_copy,
    a_slow_sync_under_a_mutex_beside_busy_loops
}

#[test]
fn pairs_are_both_found() {
    let seed = std::env::var("IOWATCH_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut incidents = SHARING.to_vec();
    fastrand::Rng::with_seed(seed).shuffle(&mut incidents);
    for [one, other] in incidents.as_chunks().0.iter().take(5) {
        let stage = Stage::play(&[(*one, true), (*other, true)]);
        let findings = stage.findings("");
        for (scene, beside) in [(0, 1), (1, 0)].map(|it| (&stage.scenes[it.0], &stage.scenes[it.1]))
        {
            let its = findings.iter().find(|it| scene.as_victim(it).is_some());
            assert!(its.is_some_and(|it| scene.is_among(it)), "{:#}", json!(findings));
            let theirs =
                &findings.iter().find(|it| beside.is_among(it)).unwrap_or(&findings[0])["culprit"];
            for finding in findings.iter().filter(|it| scene.as_victim(it).is_some()) {
                let is_theirs =
                    |name| !theirs[name].is_null() && finding["culprit"][name] == theirs[name];
                assert!(
                    !["pid", "device", "mount", "cgroup"].into_iter().any(is_theirs),
                    "{finding:#}"
                );
            }
        }
    }
}

/// A disk that takes so many milliseconds for each request, and the step that opens it.
fn disk(scene: &mut Scene, make: fn(u64) -> Disk, delay: u64) -> (Rc<Disk>, String) {
    let disk = scene.keep(make(64));
    disk.faults().add(Rule::delay(ms(delay)));
    let open = format!("direct {}", disk.path);
    (disk, open)
}

/// A request now and then.
fn service(count: u64) -> String {
    format!("repeat {count}; read 0 4096; sleep 10; end")
}

/// So many threads that do these steps for ever.
fn threads(count: usize, steps: &str) -> String {
    format!("thread; repeat 1000000; {steps}; end; end;").repeat(count) + "join"
}

/// From `from` to `to`, the disk answers no request in this range of bytes.
fn pause(scene: &mut Scene, disk: &Rc<Disk>, [from, to]: [u64; 2], offsets: std::ops::Range<u64>) {
    let (held, freed) = (disk.clone(), disk.clone());
    scene.at(from, move || held.faults().add_first(Rule::hold().offsets(offsets)));
    scene.at(to, move || freed.faults().remove_first());
    scene.expect("device", json!({ "device": disk.name, "pid": null }));
}

fn expect_neighbour(scene: &mut Scene, disk: &Disk, name: &str) {
    let culprit = json!({ "comm": name, "cgroup": scene.outside.path, "device": disk.name });
    scene.expect("neighbour", culprit);
}

fn reads_under_a_limit(scene: &mut Scene) {
    let (disk, open) = disk(scene, Disk::serial, 1);
    scene.service.limit_iops(&disk.name, scene.either(10, 10_000));
    scene.victim(&open, "read 0 4096 10");
    scene.expect(
        "io_limit",
        json!({ "cgroup": scene.service.path, "device": disk.name, "limit": "*" }),
    );
}

fn writes_under_a_parents_limit(scene: &mut Scene) {
    let (disk, open) = disk(scene, Disk::serial, 1);
    // In version 1 a limit does not hold for the cgroups below.
    let limited = if scene.cgroup.is_unified() { &scene.cgroup } else { &scene.service }.clone();
    limited.limit_iops(&disk.name, scene.either(40, 10_000));
    scene.victim(&open, &"thread; write 0 4096 10; end;".repeat(3));
    scene.expect("io_limit", json!({ "cgroup": limited.path }));
    scene.expect_also("victim", json!({ "threads": 3 }));
}

fn a_slow_fuse_mount(scene: &mut Scene) {
    let remote = scene.keep(Remote::new());
    remote.faults.add(Rule::delay(ms(scene.either(40, 0))).op(Op::Read));
    scene.victim(&format!("direct {}", remote.path), &service(15));
    scene.expect("remote_fs", json!({ "mount": remote.path }));
}

fn a_pause_beside_a_logger(scene: &mut Scene) {
    let (disk, open) = disk(scene, Disk::serial, 1);
    scene.busy("logger", &open, &format!("write {MIB} 4096; sleep 50"));
    scene.victim(&open, &service(40));
    pause(scene, &disk, [300, 1000], 0..u64::MAX);
    // The logger meets the pause too, though later.
    scene.narrow();
}

fn a_request_held_among_a_bystanders(scene: &mut Scene) {
    let (disk, open) = disk(scene, Disk::parallel, 4);
    scene.busy("bystander", &open, &threads(4, &format!("read {MIB} 65536")));
    scene.victim(&open, &service(30));
    pause(scene, &disk, [200, 800], 0..MIB);
}

fn a_device_that_slows_down_for_all(scene: &mut Scene) {
    let (disk, open) = disk(scene, Disk::serial, 1);
    (0..3).for_each(|_| _ = scene.busy("reader", &open, &format!("read {MIB} 4096; sleep 10")));
    scene.victim(&open, &service(50));
    scene.expect("device", json!({ "device": disk.name, "pid": null }));
    let recovered = disk.clone();
    scene.at(450, move || disk.faults().add_first(Rule::delay(ms(30))));
    scene.at(1650, move || recovered.faults().remove_first());
    scene.narrow();
}

fn a_disk_that_slows_under_short_lived_processes(scene: &mut Scene) {
    let (disk, open) = disk(scene, Disk::serial, 1);
    scene.victim(&open, "repeat 45; fork; write 0 4096; end; join; sleep 10; end");
    scene.expect("device", json!({ "device": disk.name }));
    scene.expect_also("detail", json!("slower"));
    scene.at(400, move || disk.faults().add_first(Rule::delay(ms(60))));
    scene.with_children();
}

fn a_volume_that_is_capped(scene: &mut Scene) {
    let (disk, open) = disk(scene, Disk::parallel, 2);
    scene.victim(&open, &"thread; read 0 4096 250; end;".repeat(4));
    scene.expect("device", json!({ "device": disk.name }));
    scene.expect_also("detail", json!("cap"));
    scene.expect_also("certain", json!(false));
    scene.at(350, move || disk.faults().limit(300 * 4096));
}

fn two_hogs_of_the_victims_name(scene: &mut Scene) {
    let (disk, open) = disk(scene, Disk::serial, 1);
    disk.faults().limit(16 * MIB);
    let (before, hog) = (format!("{} {open}", scene.service.enter()), format!("read {MIB} {MIB}"));
    (0..2).for_each(|_| _ = scene.busy("victim", &before, scene.either(&hog, "sleep 50")));
    scene.victim(&open, &service(10));
    scene.expect("neighbour", json!({ "comm": "victim", "device": disk.name }));
}

fn a_sync_behind_anothers_copy(scene: &mut Scene) {
    let (disk, _) = disk(scene, Disk::serial, 0);
    let fs = scene.keep(Mount::new(&disk.path, Fs::Ext4, ""));
    let copy = format!("write 0 {} 12", scene.either(MIB, 4096));
    scene.other("copier", &format!("open {}", fs.file("copy")), &copy);
    scene.victim(&format!("open {}", fs.file("note")), "sleep 200; syncfs");
    disk.faults().limit(16 * MIB);
    scene.expect("neighbour", json!({ "comm": "copier", "file": fs.file("copy") }));
}

fn a_device_that_never_answers(scene: &mut Scene) {
    let (disk, open) = disk(scene, Disk::serial, 1);
    scene.victim(&open, &service(40));
    scene.expect("device", json!({ "device": disk.name }));
    let freed = disk.clone();
    scene.at(100, move || disk.faults().add_first(Rule::hold()));
    scene.at(1000, || {});
    scene.afterwards(move || freed.faults().clear());
    scene.lost(|_| 900e6);
}

fn a_stall_beside_a_busy_disk(scene: &mut Scene) {
    let ((stalling, open), (_, elsewhere)) =
        (disk(scene, Disk::serial, 1), disk(scene, Disk::serial, 3));
    scene.busy("bystander", &elsewhere, &threads(4, "read 0 65536"));
    scene.victim(&open, &service(40));
    pause(scene, &stalling, [200, 700], 0..u64::MAX);
}

/// Sixteen processes, and one that moves far more bytes, on a disk with this delay and bandwidth.
fn readers_and_a_streamer(scene: &mut Scene, delay: u64, bandwidth: u64, think: u64) -> Rc<Disk> {
    let (shared, open) = disk(scene, Disk::serial, delay);
    let (their_disk, elsewhere) = disk(scene, Disk::serial, delay);
    [&shared, &their_disk].iter().for_each(|it| it.faults().limit(bandwidth * MIB));
    let theirs = scene.either(&open, &elsewhere);
    // Readers that keep in step would leave the queue at one length, and nothing to compare.
    for think in (think..).step_by(2).take(16) {
        scene.busy("reader", theirs, &format!("read {MIB} 4096; sleep {think}"));
    }
    scene.busy("streamer", theirs, &format!("read 0 {MIB} 32"));
    scene.victim(&open, &service(15));
    shared
}

fn small_readers_that_outweigh_a_streamer(scene: &mut Scene) {
    let disk = readers_and_a_streamer(scene, 3, 1000, 0);
    expect_neighbour(scene, &disk, "reader");
    scene.narrow();
}

fn a_streamer_that_outweighs_small_readers(scene: &mut Scene) {
    let disk = readers_and_a_streamer(scene, 0, 16, 100);
    expect_neighbour(scene, &disk, "streamer");
    scene.narrow();
}

/// The twin's neighbour is as busy, on a disk that serves all at once.
fn a_neighbour_where_requests_take_turns(scene: &mut Scene) {
    let (disk, open) = disk(scene, scene.either(Disk::serial as fn(_) -> _, Disk::parallel), 5);
    let pid = scene.busy("hog", &open, &threads(8, &format!("read {MIB} 65536")));
    scene.victim(&open, &service(20));
    scene.expect("neighbour", json!({ "pid": pid, "device": disk.name }));
}

fn a_neighbour_that_comes_late(scene: &mut Scene) {
    let (disk, open) = disk(scene, Disk::serial, 1);
    disk.faults().limit(16 * MIB);
    scene.other("hog", &open, &format!("sleep 400; write {MIB} {} 3", scene.either(4 * MIB, 4096)));
    scene.victim(&open, &service(60));
    expect_neighbour(scene, &disk, "hog");
}

fn a_neighbour_of_the_same_name(scene: &mut Scene) {
    let (disk, open) = disk(scene, Disk::serial, 1);
    disk.faults().limit(16 * MIB);
    let steps = format!("write {MIB} {}; sleep 0", scene.either(MIB, 4096));
    let pid = scene.busy(
        "victim",
        &format!("{} {open}", scene.service.enter()),
        scene.either(&steps, "sleep 50"),
    );
    scene.victim(&open, &format!("sleep 400; {}", service(12)));
    scene.expect("neighbour", json!({ "pid": pid }));
}

fn a_neighbour_of_a_whole_service(scene: &mut Scene) {
    let (disk, open) = disk(scene, Disk::serial, 1);
    disk.faults().limit(16 * MIB);
    scene.busy("hog", &open, scene.either(&*format!("read {MIB} {MIB}"), "sleep 50"));
    for name in ["front", "worker", "worker"] {
        scene.victim(&format!("name {name}; {open}"), &service(10));
    }
    expect_neighbour(scene, &disk, "hog");
    scene.expect_also("victim", json!({ "processes": 3, "threads": 3 }));
}

fn a_burst_of_writeback(scene: &mut Scene) {
    let (disk, _) = disk(scene, Disk::serial, 0);
    let fs = scene.keep(Mount::new(&disk.path, Fs::Ext4, ""));
    let (log, archive) = (fs.file("log"), fs.file("backup.tar"));
    scene.victim(&format!("open {log}; commit 0 4096"), "repeat 30; commit 0 4096; sleep 10; end");
    let size = scene.either(MIB, 4096);
    scene.other(
        "backup",
        &format!("open {archive}"),
        &format!("sleep 100; write 0 {size} 12; fsync"),
    );
    disk.faults().limit(16 * MIB);
    scene.expect("neighbour", json!({ "comm": "backup", "file": archive }));
}

fn a_storm_of_discards(scene: &mut Scene) {
    let (disk, open) = disk(scene, Disk::serial, 1);
    disk.faults().add_first(Rule::delay(ms(40)).op(Op::Discard));
    scene.busy("fstrim", &open, scene.either(&*format!("trim {MIB} {MIB}"), "sleep 50"));
    scene.victim(&open, &service(20));
    expect_neighbour(scene, &disk, "fstrim");
    scene.expect_also("remedy", json!("Trim at a quiet time*"));
}

fn a_busy_loop_under_a_quota(scene: &mut Scene) {
    scene.service.limit_cpu(scene.either(20, 200));
    scene.victim(&format!("pin {}; sleep 200", scene.cpu), "spin 200");
    scene.needs_why = true;
    scene.expect("cpu_limit", json!({ "cgroup": scene.service.path, "limit": "cpu.*" }));
    let cgroup = scene.service.clone();
    scene.lost(move |_| cgroup.throttled_ns() as f64);
}

fn service_beside_loops(scene: &mut Scene, name: &str, count: usize) {
    let pin = format!("pin {}", scene.cpu);
    for _ in 0..count {
        scene.busy(name, &pin, scene.either("spin 1000", "sleep 50"));
    }
    scene.victim(&pin, "repeat 15; spin 20; sleep 2; end");
    scene.needs_why = true;
    scene.expect("cpu", json!({ "comm": name, "cgroup": scene.outside.path }));
    scene.lost(|reports| sum(reports, "runqueue_ns"));
}

fn a_service_beside_a_busy_loop(scene: &mut Scene) {
    service_beside_loops(scene, "miner", 1);
}

fn a_service_beside_a_build(scene: &mut Scene) {
    service_beside_loops(scene, "cc1", 4);
}

/// Another thread of the victim's does `holding` with a mutex, for which the main thread waits.
fn behind_a_mutex(scene: &mut Scene, before: &str, holding: &str) -> u32 {
    let holder = format!("thread; name holder; lock; tell go; {holding}; unlock; end");
    scene.needs_why = true;
    scene.victim(before, &format!("{holder}; await go; lock; unlock"))
}

/// The main thread reports last.
fn main_threads_wait(scene: &mut Scene) {
    scene.lost(|reports| reports[reports.len() - 1]["io_sleep_ns"].float());
}

fn a_mutex_held_while_computing(scene: &mut Scene) {
    let pid = behind_a_mutex(scene, "", scene.either("spin 500", "spin 1"));
    scene.expect("lock", json!({ "pid": pid, "comm": "holder" }));
    main_threads_wait(scene);
}

fn behind_a_file_lock(scene: &mut Scene, holding: &str) {
    let file = scene.keep(Scratch::new()).file("lock");
    let open = format!("open {file}");
    let pid = scene.other(
        "holder",
        &format!("{open}; flock"),
        &format!("{holding}; funlock; sleep 5000"),
    );
    scene.victim(&open, "flock");
    scene.needs_why = true;
    scene.expect("lock", json!({ "pid": pid, "file": file }));
}

fn a_file_lock_held_while_computing(scene: &mut Scene) {
    behind_a_file_lock(scene, scene.either("spin 500", "spin 1"));
}

fn a_file_lock_held_by_a_sleeper(scene: &mut Scene) {
    behind_a_file_lock(scene, scene.either("sleep 500", "sleep 1"));
}

/// The time that the holder and the waiter lost is the victim's, who is both.
fn a_mutex_held_behind_a_neighbour(scene: &mut Scene) {
    let (disk, open) = disk(scene, Disk::serial, 1);
    disk.faults().limit(16 * MIB);
    scene.busy("hog", &open, scene.either(&*format!("read {MIB} {MIB}"), "sleep 50"));
    behind_a_mutex(scene, &open, "read 0 4096 10");
    expect_neighbour(scene, &disk, "hog");
    scene.expect_also("through", json!([{ "comm": "holder" }]));
}

fn a_slow_sync_under_a_mutex_beside_busy_loops(scene: &mut Scene) {
    let (disk, _) = disk(scene, Disk::serial, 0);
    let (fs, pin) =
        (scene.keep(Mount::new(&disk.path, Fs::Ext4, "")), format!("pin {}", scene.cpu));
    (0..2).for_each(|_| _ = scene.busy("loop", &pin, scene.either("spin 1000", "sleep 50")));
    let open = format!("{pin}; direct {}; write 0 4096; fsync", fs.file("log"));
    scene.victim(
        &open,
        &"thread; repeat 3; lock; commit 0 4096; unlock; spin 5; end; end;".repeat(6),
    );
    disk.faults().add_first(Rule::delay(ms(scene.either(60, 0))).op(Op::Write));
    scene.needs_why = true;
    scene.expect("device", json!({ "device": disk.name }));
    scene.expect_also("lock", json!({ "lock": "futex" }));
}

fn a_mutex_held_across_fuse(scene: &mut Scene) {
    let remote = scene.keep(Remote::new());
    remote.faults.add(Rule::delay(ms(scene.either(500, 0))).op(Op::Read));
    behind_a_mutex(scene, &format!("direct {}", remote.path), "read 0 4096");
    scene.expect("remote_fs", json!({ "mount": remote.path }));
    scene.expect_also("through", json!([{ "comm": "holder" }]));
}

fn a_pipe_from_a_throttled_reader(scene: &mut Scene) {
    let (disk, open) = disk(scene, Disk::serial, 1);
    scene.outside.limit_iops(&disk.name, scene.either(10, 10_000));
    let producer = format!(
        "fork; name producer; {} sleep 50; read 0 4096 10; tell pipe; end",
        scene.outside.enter()
    );
    scene.victim(&open, &format!("{producer}; await pipe"));
    scene.needs_why = true;
    scene.expect("io_limit", json!({ "cgroup": scene.outside.path }));
    scene.expect_also("through", json!([{ "comm": "producer" }]));
    scene.lost(|reports| reports[0]["io_sleep_ns"].float());
    scene.narrow();
}

fn an_inode_held_across_a_pause(scene: &mut Scene) {
    let (disk, _) = disk(scene, Disk::serial, 0);
    let fs = scene.keep(Mount::new(&disk.path, Fs::Ext4, ""));
    let open = format!("direct {}", fs.file("data"));
    scene.other("appender", &format!("{open}; write 0 4096; fsync"), "sleep 100; write 4096 4096");
    scene.victim(&open, "sleep 200; truncate 65536");
    pause(scene, &disk, [0, 800], 0..u64::MAX);
    scene.needs_why = true;
    scene.expect_also("through", json!([{ "comm": "appender" }]));
    scene.narrow();
}

fn failing_reads(scene: &mut Scene) {
    let (disk, open) = disk(scene, Disk::serial, 1);
    disk.faults().add_first(Rule::fail().op(Op::Read).every(scene.either(4, 1000)));
    scene.victim(&open, "repeat 20; try 0 4096; sleep 10; end");
    scene.expect("errors", json!({ "device": disk.name }));
    scene.lost(|reports| sum(reports, "slow"));
}

/// The victim is its own cause, so all of its wait is lost, and its twin is not I/O-bound.
fn expect_steady(scene: &mut Scene, kind: &str, disk: &Disk) {
    scene.expect(kind, json!({ "device": disk.name, "pid": null }));
    scene.expect_also("steady", json!(true));
    scene.expect_also("severity", json!("bottleneck"));
    scene.lost(|reports| sum(reports, "io_sleep_ns"));
}

fn ones_own_reads_of_a_slow_disk(scene: &mut Scene) {
    let (disk, open) = disk(scene, Disk::serial, scene.either(30, 0));
    scene.victim(&open, &service(20));
    expect_steady(scene, "device", &disk);
}

fn small_synced_appends(scene: &mut Scene) {
    let (disk, _) = disk(scene, Disk::serial, 0);
    let fs = scene.keep(Mount::new(&disk.path, Fs::Ext4, ""));
    disk.faults().add_first(Rule::delay(ms(5)));
    scene.victim(
        &format!("open {}", fs.file("log")),
        scene.either("commit 0 4096 25", "write 0 4096 25"),
    );
    expect_steady(scene, "journal", &disk);
}

fn writing_faster_than_the_disk(scene: &mut Scene) {
    let (disk, _) = disk(scene, Disk::serial, 0);
    disk.set("bdi/max_bytes", &(4 * MIB).to_string());
    disk.set("bdi/strict_limit", "1");
    disk.faults().limit(16 * MIB);
    scene.victim(
        &format!("open {}", disk.path),
        &format!("write 0 65536 {}; fsync; sleep 100", scene.either(320, 1)),
    );
    expect_steady(scene, "dirty", &disk);
}
