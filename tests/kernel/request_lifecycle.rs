//! Requests with an unusual life cycle, and disks that come, go or have partitions.

use crate::common::*;

#[test]
fn a_partition_counts_in_its_own_row_and_its_disks_but_once_in_totals() {
    let disk = Disk::plain(32);
    let (first, second) = (format!("{}p1", disk.name), format!("{}p2", disk.name));
    run(&format!("addpart {} 1 2048 20480", disk.path));
    let watch = Watch::start(&format!("--slow 0 -d {}", disk.name));
    // The second appears while iowatch runs.
    run(&format!("addpart {} 2 32768 20480", disk.path));
    let before = [disk.settle(), settled(&first), settled(&second)];
    exercise(&first);
    let writer = load(&format!("direct /dev/{second}; write 4096 4096 7"));
    let run = watch.stop();

    let whole = disk.stats() - before[0];
    run.assert_settled(&disk.name, whole);
    for (partition, before) in [(&first, before[1]), (&second, before[2])] {
        run.assert_settled(partition, Diskstats::read(partition) - before);
        assert_eq!(run.device(partition)["disk"], disk.name.as_str());
    }
    let bytes = whole.read.bytes + whole.write.bytes + whole.discard.bytes;
    assert_eq!(run.summary["total"]["bytes"], bytes);
    assert_eq!(run.thread(writer["tid"].int())["bytes"], 7 * 4096);
    let sectors: Vec<_> = run.markers("slow", &second).iter().map(|m| m["sector"].int()).collect();
    assert_eq!(sectors, Vec::from_iter((1..=7).map(|block| 32768 + 8 * block)));
    run.assert_plausible();
}

#[test]
fn each_piece_of_a_split_request_counts_for_its_submitter() {
    let disk = Disk::plain(16);
    disk.set("queue/max_sectors_kb", "16");
    let watch = Watch::start(&format!("-d {}", disk.name));
    let before = disk.settle();
    let writer = load(&format!("direct {}; write 0 {MIB} 2", disk.path));
    let gained = disk.settle() - before;
    let run = watch.stop();

    assert!(gained.write.count >= 128, "{gained:?}");
    run.assert_settled(&disk.name, gained);
    let thread = run.thread(writer["tid"].int());
    assert_eq!((thread["requests"].int(), thread["bytes"].int()), (gained.write.count, 2 * MIB));
}

#[test]
fn failed_requests_are_counted_and_named() {
    let disk = Disk::parallel(16);
    disk.faults().add(Rule::fail().op(Op::Write).offsets(MIB..2 * MIB));
    let watch = Watch::start(&format!("--slow 0 -d {}", disk.name));
    let before = disk.settle();
    load(&format!("direct {}; write 0 4096 10", disk.path));
    for block in 0..3 {
        let script = format!("direct {}; write {} 4096", disk.path, MIB + block * 4096);
        assert!(Load::start(&script).0.wait().stderr.contains("Input/output error"));
    }
    let gained = disk.settle() - before;
    let run = watch.stop();

    run.assert_settled(&disk.name, gained);
    assert_eq!(run.op(&disk.name, "write")["errors"], 3);
    let failed = run.markers("slow", &disk.name).into_iter().filter(|m| !m["error"].is_null());
    let failed: Vec<_> = failed.map(|m| (m["sector"].int(), m["error"].text())).collect();
    assert_eq!(failed, [(2048, "EIO"), (2056, "EIO"), (2064, "EIO")]);
}

#[test]
fn a_disk_that_the_kernel_does_not_account_is_still_measured() {
    let disk = Disk::parallel(16);
    disk.set("queue/iostats", "0");
    disk.faults().add(Rule::delay(ms(20)).op(Op::Write));
    let watch = Watch::start(&format!("-d {}", disk.name));
    let before = disk.settle();
    let writer = load(&format!("direct {}; write 0 8192 15; commit 0 8192 5", disk.path));
    let run = watch.stop();

    assert_eq!((disk.stats() - before).write.count, 0);
    let writes = run.op(&disk.name, "write");
    // Each flush that a program asks for is also an empty write.
    assert_eq!((writes["count"].int(), writes["bytes"].int()), (25, 20 * 8192));
    assert_eq!(run.op(&disk.name, "flush")["count"], 5);
    assert_eq!(writes["untimed"], 0);
    assert!(writes["device_ns"]["p50"].int() >= 20 * MS * 99 / 100, "{writes}");
    assert!(writes["latency_ns"]["max"].int() <= writer["io_ns"].int(), "{writes}");
    assert_eq!(run.thread(writer["tid"].int())["bytes"], 20 * 8192);
    assert!(run.differences(&disk.name).is_empty(), "{}", run.summary["diskstats"]);
}

#[test]
fn requests_in_flight_at_the_start_are_stuck_and_then_timed_from_their_own_start() {
    let disk = Disk::parallel(16);
    let before = disk.settle();
    disk.faults().add(Rule::hold().op(Op::Read));
    let reads = "thread; read 8192 4096; end; thread; read 65536 4096; end";
    let began = std::time::Instant::now();
    let reader = Load::start(&format!("direct {}; {reads}", disk.path));
    disk.faults().wait_until_holding(2);
    let held = std::time::Instant::now();
    std::thread::sleep(ms(1200));

    let mut watch = Watch::start(&format!("-d {}", disk.name));
    let interval = watch.next("interval", |_| true);
    let device = row(&interval["devices"], "device", disk.name.as_str());
    assert_eq!((device["in_flight"].int(), device["stuck"].int()), (2, 2), "{device}");
    assert_within("depth", device["depth"]["mean"].float(), 2.0, 1.0);
    let at_least = held.elapsed().as_nanos() as u64;
    disk.faults().clear();
    reader.finish();
    let at_most = began.elapsed().as_nanos() as u64;
    let gained = disk.settle() - before;
    let run = watch.stop();

    run.assert_settled(&disk.name, gained);
    for (kind, time, least) in [("stuck", "age_ns", 1200 * MS), ("slow", "latency_ns", at_least)] {
        let markers = run.markers(kind, &disk.name);
        let mut sectors: Vec<_> = markers.iter().map(|marker| marker["sector"].int()).collect();
        sectors.sort();
        assert_eq!(sectors, [16, 128], "{kind}");
        for marker in markers {
            assert!(
                (least..=at_most).contains(&marker[time].int()),
                "{least}..{at_most}: {marker}"
            );
        }
    }
}

#[test]
fn a_disk_that_comes_and_goes_during_the_run_keeps_its_name_and_figures() {
    let watch = Watch::start("");
    let disk = Disk::plain(16);
    exercise(&disk.name);
    let (name, gained) = (disk.name.clone(), disk.settle());
    drop(disk);
    let run = watch.stop();

    run.assert_settled(&name, gained);
    assert_eq!(run.device(&name)["removed"], true);
}
