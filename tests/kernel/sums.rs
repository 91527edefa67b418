//! Under load the kernel sums short events. That must change no exact figure, and hide no long
//! event.

use std::thread::sleep;

use serde_json::json;

use crate::common::*;

/// Two observers read the clock one after the other, around waits of a few dozen microseconds.
const TWO_CLOCKS: f64 = 5.0;

#[test]
fn a_flood_of_reads_keeps_its_owners_their_waits_and_its_latency() {
    let disk = Disk::plain(320);
    let fs = disk.mount(Fs::Ext4);
    let files = ["one", "two"].map(|name| fs.file(name));
    files.iter().for_each(|file| drop(load(&format!("direct {file}; write 0 {MIB} 4"))));
    fs.sync();
    let ([one, two], rounds) = (&files, if in_guest() { 3 } else { 25 });
    let reader = |how| {
        let reads = format!("direct {one}; {how} 0 4096 600; direct {two}; {how} 0 16384 200");
        format!("fork; name {how}; repeat {rounds}; {reads}; end; end")
    };
    let (runs, (gained, readers)) = summed_and_exact(summing_options(), || {
        let before = disk.settle();
        let readers = Load::start(&["read", "aio", "uring"].map(reader).join("; ")).finish();
        (disk.settle() - before, readers)
    });

    let (summed, runs) = (&runs[0], runs.each_ref());
    summed.assert_settled(&disk.name, gained);
    assert_eq!(summed.summary["gap_ns"], 0);
    for reader in &readers[..3] {
        let threads = runs.map(|run| run.thread(reader["tid"].int()));
        let direct = &threads[0]["origins"]["direct"];
        let truth = [rounds * 800, rounds * (600 * 4096 + 200 * 16384)];
        assert_eq!(json!([direct["requests"], direct["bytes"]]), json!(truth), "{}", threads[0]);
        for figure in ["/io_wait_ns", "/request_time_ns"] {
            assert_agree(threads, figure, TWO_CLOCKS);
        }
        let ran = threads[0]["causes_ns"]["running"].float();
        assert_within("its time on a CPU", ran, threads[1]["causes_ns"]["running"].float(), 10.0);
    }
    let devices = runs.map(|run| run.device(&disk.name));
    for figure in ["latency_ns/mean", "latency_ns/p50", "latency_ns/p90", "device_ns/mean"] {
        assert_agree(devices, &format!("/ops/read/{figure}"), TWO_CLOCKS + 3.0);
    }
    assert_agree(devices.map(|it| &it["depth"]), "/max", 10.0);
    assert_agree(devices, "/busy_ns", 10.0);
    let on_device = |run: &Run| {
        json!(run.device(&disk.name)["depth"]["mean"].float() * run.summary["duration_ns"].float())
    };
    assert_agree(runs.map(on_device).each_ref(), "", TWO_CLOCKS);
    for file in &files {
        assert_agree(runs.map(|run| row(&run.summary["files"], "file", &**file)), "/bytes", 10.0);
    }
    assert!(["files", "io_wait_percent"].iter().all(|figure| summed.estimates(figure)));
}

#[test]
fn what_is_long_or_fails_has_its_record_among_what_is_summed() {
    let disk = Disk::parallel(16);
    let at = |mebibyte: u64| mebibyte * MIB..mebibyte * MIB + 4096;
    disk.faults().add(Rule::delay(ms(stretched(60))).offsets(at(8)));
    disk.faults().add(Rule::fail().offsets(at(9)));
    disk.faults().add(Rule::hold().offsets(at(10)));
    let mut watch = Watch::start(&format!("--budget 0 --slow {}ms", stretched(50)));
    let before = disk.settle();
    let busy = "read 0 4096 100";
    let (slow, failing, stuck) = (at(8).start, at(9).start, at(10).start);
    let round = format!("{busy}; read {slow} 4096; {busy}; try {failing} 4096");
    let reader = Load::start(&format!(
        "direct {}; repeat 5; {round}; end; {busy}; read {stuck} 4096; {busy}",
        disk.path
    ));
    let marker = watch.next("stuck", |marker| marker["device"] == disk.name);
    let lasting = watch.next("stall", |stall| stall["ongoing"] == true && stall["comm"] == "load");
    disk.faults().clear();
    let reader = reader.finish().remove(0);
    let gained = disk.settle() - before;
    let run = watch.stop();

    assert!(run.estimates("devices.depth.max"));
    run.assert_settled(&disk.name, gained);
    assert_eq!([&marker["tid"], &lasting["tid"]], [&reader["tid"]; 2]);
    assert_eq!(run.op(&disk.name, "read")["errors"], 5);
    let markers = run.markers("slow", &disk.name);
    let delayed = markers.iter().filter(|marker| marker["sector"] == slow / 512);
    assert_eq!(delayed.filter(|marker| marker["tid"] == reader["tid"]).count(), 5, "{markers:?}");
    let stalls = run.stalls(&reader);
    assert!(
        stalls.iter().filter(|it| chain_of(it) == "load:disk device").count() >= 6,
        "{stalls:?}"
    );
    assert_eq!(run.thread(reader["tid"].int())["requests"], gained.read.count);
    let longest = run.stall(&reader)["latency_ns"].float();
    assert_within("the longest stall", longest, reader["longest_ns"].float(), 5.0);
}

#[test]
fn a_chain_passes_through_threads_that_are_summed() {
    let disk = Disk::parallel(16);
    disk.faults().add(Rule::delay(ms(stretched(300))).offsets(8 * MIB..9 * MIB));
    let watch = Watch::start("--budget 0");
    let waiter = "thread; name waiter; repeat 500; await pipe; tell unix; end; await go; lock; end";
    let holder = "name holder; repeat 500; tell pipe; await unix; end; lock; tell go";
    let script = format!("direct {}; {waiter}; {holder}; read {} 4096; unlock", disk.path, 8 * MIB);
    let waiter = Load::start(&script).finish_for("waiter");
    let run = watch.stop();

    assert!(run.estimates("causes_ns"));
    assert_eq!(chain_of(run.stall(&waiter)), "waiter:thread holder:disk device");
}

#[test]
fn a_stopped_collector_loses_nothing_of_a_flood() {
    let disk = Disk::for_floods();
    let watch = Watch::start(&format!("{} -d {}", summing_options(), disk.name));
    let before = disk.settle();
    watch.0.signal(Signal::STOP);
    // Three times what its ring would hold singly.
    disk.flood("read", if in_guest() { 5000 } else { 1 << 16 });
    sleep(ms(200));
    watch.0.signal(Signal::CONT);
    let gained = disk.settle() - before;
    let run = watch.stop();

    run.assert_settled(&disk.name, gained);
    assert_eq!([&run.summary["gap_ns"], &run.summary["lost"]["request_detail"]], [0, 0]);
    let (owned, skipped) =
        (&run.summary["processes"][0]["requests"], &run.summary["lost"]["skipped_runs"]);
    assert!(owned.int() + skipped.int() >= gained.read.count, "{owned} of {gained:?}");
}

/// Among so many contexts, some agree in the hash that gives each its clock.
#[test]
fn a_sleep_on_an_empty_context_is_no_wait_whatever_other_contexts_have_open() {
    let disk = Disk::parallel(16);
    disk.faults().add(Rule::delay(ms(5)));
    let threads = |steps| format!("thread; {steps}; end;").repeat(30);
    let script =
        threads("name idle; repeat 50; park 4; end") + &threads("name busy; aio 0 4096 20");
    let watch = Watch::start("--budget 0 --comm idle,busy");
    let loads = [(); 4].map(|()| Load::start(&format!("direct {}; {script} join", disk.path)));
    loads.into_iter().for_each(|load| drop(load.finish()));
    let run = watch.stop();
    let waits = |name: &'static str| {
        let rows = run.summary["threads"].list().iter().filter(move |row| row["comm"] == name);
        Vec::from_iter(rows.map(|row| row["waits_ns"]["async"].int()))
    };
    assert_eq!(waits("idle"), [0; 120]);
    assert!(
        waits("busy").len() == 120 && waits("busy").iter().all(|&ns| ns > 0),
        "{:?}",
        waits("busy")
    );
}
