//! With `--exact`, a collector that cannot keep up loses owners and depth, says so, and keeps counts, latency and
//! slow markers.

use std::io::Read;
use std::time::Instant;

use libbpf_rs::{MapCore, MapFlags};
use serde_json::Value;

use crate::common::*;

/// The requests that a CPU's ring holds, at three records each.
const RING_REQUESTS: u64 = (1 << 16) / 3;

fn transfers(gained: Diskstats) -> u64 {
    gained.read.count + gained.write.count
}

/// The device's figures are the kernel's, less at most `limit` requests that the summary reports.
#[track_caller]
fn assert_short_only_as_reported(run: &Run, device: &str, gained: Diskstats, limit: u64) {
    let differences = run.differences(device);
    if differences.is_empty() {
        return run.assert_settled(device, gained);
    }
    let mut missing = 0;
    for (op, truth) in [("read", gained.read), ("write", gained.write)] {
        let row = run.op(device, op);
        let reported = differences.iter().find(|difference| difference["op"] == op);
        let whole = |name: &str| reported.map_or(&row[name], |it| &it[format!("diskstats_{name}")]);
        assert_eq!(
            (whole("count").int(), whole("bytes").int()),
            (truth.count, truth.bytes),
            "{op}"
        );
        assert!(row["count"].int() <= truth.count && row["bytes"].int() <= truth.bytes, "{row}");
        missing += truth.count - row["count"].int();
    }
    assert!((1..=limit).contains(&missing), "{missing} are missing: {differences:?}");
    run.assert_nothing_left(device);
}

#[test]
fn a_collector_stopped_under_full_load_loses_only_detail_and_recovers() {
    let (fast, slow) = (Disk::for_floods(), Disk::parallel(16));
    slow.faults().add(Rule::hold().op(Op::Read));
    let mut watch = Watch::start("--exact --slow 5s");
    let before = [fast.settle(), slow.settle()];
    // The end of this wait is lost, as is the start of the two after it.
    let early = Load::start(&format!("direct {}; read 0 4096", slow.path));
    slow.faults().wait_until_holding(1);
    watch.next("interval", |_| true);

    watch.0.signal(Signal::STOP);
    let stopped = Instant::now();
    // One flood overfills the ring, however slow the machine is.
    while stopped.elapsed() < ms(15_000) {
        fast.flood("randrw", if in_guest() { 2 } else { 10 } * RING_REQUESTS);
    }
    let held_for = stopped.elapsed().as_nanos() as u64;
    slow.faults().release();
    let early = early.finish()[0]["tid"].int();
    let reads = "thread; read 8192 4096; end; thread; read 65536 4096; end";
    let late = Load::start(&format!("direct {}; {reads}", slow.path));
    slow.faults().wait_until_holding(2);
    watch.0.signal(Signal::CONT);

    watch.next("interval", |interval| interval["gap_ns"] != 0);
    let next = watch.next("interval", |interval| interval["gap_ns"] == 0);
    slow.faults().clear();
    let late = late.finish();
    let gained = [fast.settle() - before[0], slow.settle() - before[1]];
    let read_time = fast.statistic(READ_TIME);
    let run = watch.stop();

    // A host's kernel may withhold a few completions. In a gap nothing can make up for that, and the
    // summary must report the difference.
    let may_withhold = if in_guest() { 0 } else { transfers(gained[0]) / 1000 };
    assert_short_only_as_reported(&run, &fast.name, gained[0], may_withhold);
    run.assert_settled(&slow.name, gained[1]);
    let untimed = ["read", "write"].map(|op| run.op(&fast.name, op)["untimed"].int());
    let lost = &run.summary["lost"];
    assert!(
        untimed[0] + untimed[1] <= lost["unpaired"].int().min(may_withhold),
        "{untimed:?}, {lost}"
    );
    // Only those that its one ring held can have kept their detail, on any number of CPUs.
    let overflowed = transfers(gained[0]) - RING_REQUESTS - may_withhold;
    assert!(lost["request_detail"].int() >= overflowed, "{overflowed} overflowed: {lost}");
    // The kernel's own sum of their latencies, in milliseconds.
    let reads = run.op(&fast.name, "read");
    let spent = reads["latency_ns"]["mean"].float() * reads["count"].float() / MS as f64;
    assert_within("the reads' time", spent, read_time, 10.0);
    // It ended in the gap, after most of it.
    let marker = run.markers("slow", &slow.name).into_iter().find(|it| it["sector"] == 0);
    assert!(marker.is_some_and(|it| it["latency_ns"].int() >= held_for), "{marker:?}");
    run.assert_plausible();

    let device = row(&next["devices"], "device", slow.name.as_str());
    assert_within("depth after the gap", device["depth"]["mean"].float(), 2.0, 1.0);
    let others = next["devices"].list().iter().filter(|row| row["device"] == fast.name.as_str());
    others.for_each(|row| assert_eq!(row["depth"]["max"], 0, "{row}"));
    for waiter in &late[..2] {
        let waited = row(&next["threads"], "tid", waiter["tid"].int())["io_wait_ns"].float();
        assert_within("a wait after the gap", waited, next["duration_ns"].float(), 1.0);
    }
    assert!(next["threads"].list().iter().all(|thread| thread["tid"] != early), "{next}");
}

/// As if as many devices and spans as there is room for had met a full ring before. The last rows
/// are for what finds no room by its span.
fn fill(watch: &Watch, spare_rows: u32) {
    let tags = Holdings::of(watch.0.pid).map("totals_tags");
    for row in 0..tags.max_entries() - spare_rows {
        tags.update(&row.to_ne_bytes(), &2_u64.to_ne_bytes(), MapFlags::ANY).unwrap();
    }
}

fn reads_in(span: &Value, device: &str) -> u64 {
    let rows = span["devices"].list().iter().filter(|row| row["device"] == device);
    rows.filter_map(|row| row["ops"]["read"]["count"].as_u64()).sum()
}

#[test]
fn a_stopped_collector_puts_each_request_in_its_own_span_or_in_none() {
    let disk = Disk::for_floods();
    let options = format!("--exact --slow 1h -i 250ms -d {}", disk.name);
    let crowded = Watch::start(&options);
    fill(&crowded, 8192);
    let mut reader = Load::paused(
        &format!("pin 0; direct {}", disk.path),
        "repeat 4; read 0 512 100; gate; end",
    );
    let seconds = if in_guest() { 25 } else { 4 };
    let watch = Watch::start(&format!("{options} --duration {seconds}s"));
    let end = Instant::now() + ms(seconds * 1000);
    let before = disk.settle();
    [&watch, &crowded].iter().for_each(|it| it.0.signal(Signal::STOP));
    disk.flood("read", 25_000);
    let mut burst = |at: Instant| {
        std::thread::sleep(at.saturating_duration_since(Instant::now()));
        reader.open_gate();
        reader.at_gate();
        (disk.settle() - before).read.count
    };
    let within = burst(Instant::now() + ms(600));
    assert!(Instant::now() + ms(200) < end, "the flood outlasted the run");
    let all = burst(end + ms(200));
    [&watch, &crowded].iter().for_each(|it| it.0.signal(Signal::CONT));
    let (run, crowded) = (watch.wait(), crowded.stop());

    // A host's kernel may withhold a few completions, which the summary then declares.
    let unseen =
        |run: &Run| run.summary["lost"]["unseen"].int().min(if in_guest() { 0 } else { 100 });
    let counts =
        |run: &Run| Vec::from_iter(run.all("interval").iter().map(|it| reads_in(it, &disk.name)));
    let total = reads_in(&run.summary, &disk.name);
    assert!(
        run.summary["gap_ns"].int() > 0 && (within - unseen(&run)..=within).contains(&total),
        "{total} of {within}"
    );
    assert_eq!(counts(&run).iter().sum::<u64>(), total);
    // The burst stands alone, after a quiet interval.
    let last = counts(&run).into_iter().rev().skip_while(|&it| it == 0).take_while(|&it| it > 0);
    assert!((100 - unseen(&run)..=100).contains(&last.sum()), "{:?}", counts(&run));

    let (total, lost) = (reads_in(&crowded.summary, &disk.name), &crowded.summary["lost"]);
    assert!((all - unseen(&crowded)..=all).contains(&total), "{total} of {all}, {lost}");
    assert!(lost["unplaced"].int() >= 100, "{lost}");
    assert_eq!(counts(&crowded).iter().sum::<u64>() + lost["unplaced"].int(), total, "{lost}");
}

#[test]
fn what_a_full_table_cannot_hold_is_counted_as_lost() {
    let disk = Disk::for_floods();
    let mut watch = Watch::start("--exact --slow 1h");
    fill(&watch, 0);
    let before = disk.settle();
    watch.0.signal(Signal::STOP);
    disk.flood("read", 25_000);
    let made = (disk.settle() - before).read.count;
    watch.0.signal(Signal::CONT);
    // A run that never ends must learn of it too.
    watch.next("interval", |interval| interval["lost"]["unseen"] != 0);
    let run = watch.stop();

    let (counted, lost) = (run.op(&disk.name, "read")["count"].int(), &run.summary["lost"]);
    // Other disks' requests may have been turned away too.
    assert!(
        counted < made && counted + lost["table_full"].int() >= made,
        "{counted} of {made}, {lost}"
    );
    assert!(
        !in_guest() || counted + lost["table_full"].int() == made,
        "{counted} of {made}, {lost}"
    );
    assert_eq!(run.differences(&disk.name)[0]["diskstats_count"], made);
    assert!(lost["unseen"].int() >= made - counted, "{counted} of {made}, {lost}");
    assert!(!in_guest() || lost["unseen"] == made - counted, "{counted} of {made}, {lost}");
}

#[test]
fn a_blocked_standard_output_never_stops_capture() {
    let disk = Disk::plain(16);
    let folder = Scratch::new();
    let metrics = folder.file("iowatch.prom");
    let (mut pipe, end) = std::io::pipe().unwrap();
    let options = format!("--format json --slow 0 -i 200ms -d {} --textfile {metrics}", disk.name);
    let mut process = Process::spawn_to(&mut iowatch(&options), end);
    process.stderr.find(|line| line.starts_with("iowatch: watching")).expect("the ready line");
    let before = disk.settle();

    // Each round's markers are several times what the pipe holds.
    for round in 1..=3 {
        load(&format!("direct {}; write 0 4096 1000", disk.path));
        let series = format!("bytes_total{{device=\"{}\",op=\"write\"}} ", disk.name);
        wait_until("the textfile shows the round", || {
            let text = std::fs::read_to_string(&metrics).unwrap_or_default();
            let value = text.lines().find_map(|line| Some(line.split_once(&series)?.1));
            value.is_some_and(|value| value.parse() == Ok(f64::from(round * 1000 * 4096)))
        });
    }
    process.signal(Signal::INT);
    let mut stdout = String::new();
    pipe.read_to_string(&mut stdout).unwrap();
    let run = Run::new(Ended { stdout, ..process.succeed() });

    run.assert_settled(&disk.name, disk.settle() - before);
    run.assert_timed(&disk.name, "write");
    let printed = run.markers("slow", &disk.name).len() as u64;
    assert!(printed + run.summary["lost"]["output"].int() >= 3000, "{printed} markers");
}
