//! A SCSI disk that is busy, fails, stops answering, or vanishes with requests in flight.

use std::time::Instant;

use serde_json::Value;

use crate::common::*;
use crate::devices::*;

/// The bits of scsi_debug's `opts`.
const MEDIUM_ERROR: u32 = 0x2;
const TIMEOUT: u32 = 0x4;
const TRANSPORT_ERROR: u32 = 0x10;
const HOST_BUSY: u32 = 0x8000;
/// The first of the ten sectors that `MEDIUM_ERROR` makes unreadable.
const BAD_SECTOR: u64 = 0x1234;

fn markers_of<'a>(run: &'a Run, kind: &str, pid: u64) -> Vec<&'a Value> {
    run.all(kind).into_iter().filter(|marker| marker["pid"] == pid).collect()
}

fn retries(markers: &[&Value]) -> u64 {
    markers.iter().map(|marker| marker["retries"].int()).sum()
}

#[test]
fn a_request_that_is_tried_again_counts_once_and_is_timed_from_its_first_start() {
    let disk = Scsi::new();
    let watch = Watch::start(&format!("--slow 0 -d {}", disk.name));
    let before = settled(&disk.name);
    // Every fifth command meets the fault, repeats included.
    let phases = [(HOST_BUSY, 20, 4), (TRANSPORT_ERROR, 20, 4), (TIMEOUT, 6, 1)];
    let readers = phases.map(|(fault, reads, _)| {
        disk.set("device/timeout", if fault == TIMEOUT { 1 } else { 60 });
        disk.inject("every_nth", 5);
        disk.inject("opts", fault);
        let reader = load(&format!("direct /dev/{}; read 0 4096 {reads}", disk.name));
        disk.inject("opts", 0);
        reader
    });
    let gained = settled(&disk.name) - before;
    let run = watch.stop();

    assert_eq!(gained.read.count, 46);
    run.assert_settled(&disk.name, gained);
    let reads = run.op(&disk.name, "read");
    assert_eq!((reads["errors"].int(), reads["untimed"].int()), (0, 0), "{reads}");
    assert_eq!(reads["retries"], retries(&run.all("slow")));
    for ((fault, count, repeats), reader) in phases.into_iter().zip(&readers) {
        let markers = markers_of(&run, "slow", reader["pid"].int());
        assert_eq!((markers.len(), retries(&markers)), (count, repeats), "fault {fault:#x}");
    }

    let pid = readers[2]["pid"].int();
    let timed_out = markers_of(&run, "slow", pid).into_iter().find(|m| m["retries"] != 0).unwrap();
    let latency = timed_out["latency_ns"].int();
    assert!((990 * MS..=readers[2]["io_ns"].int()).contains(&latency), "{timed_out}");
    run.assert_plausible();
}

#[test]
fn a_medium_error_is_named_and_a_partly_completed_request_counts_once() {
    let disk = Scsi::new();
    let watch = Watch::start(&format!("--slow 0 -d {}", disk.name));
    let before = settled(&disk.name);
    disk.inject("opts", MEDIUM_ERROR);
    // The disk serves the sectors before the bad one, and the rest is then tried on its own.
    let first = BAD_SECTOR / 8 * 8;
    read_block(&disk.name, (first - 8) * 512).unwrap();
    let error = read_block(&disk.name, first * 512).unwrap_err();
    assert_eq!(error.raw_os_error(), Some(libc::ENODATA));
    let gained = settled(&disk.name) - before;
    let run = watch.stop();

    assert_eq!((gained.read.count, gained.read.bytes), (2, 8192));
    run.assert_settled(&disk.name, gained);
    assert_eq!(run.op(&disk.name, "read")["errors"], 1);
    let markers = run.markers("slow", &disk.name).into_iter();
    let seen: Vec<_> =
        markers.map(|m| (m["sector"].int(), m["bytes"].int(), m["error"].as_str())).collect();
    assert_eq!(seen, [(first - 8, 4096, None), (first, 4096, Some("ENODATA"))]);
}

#[test]
fn a_disk_that_vanishes_with_requests_in_flight_ends_them_all() {
    let disk = Scsi::new();
    disk.set("device/queue_depth", 2);
    disk.set("queue/nomerges", 2);
    // In jiffies, so two seconds.
    disk.inject("delay", 500);
    let mut watch = Watch::start("--slow 0");
    let began = Instant::now();
    let results = std::thread::scope(|scope| {
        let name = &disk.name;
        let readers = [0, 1, 2, 3, 4, 5].map(|n| scope.spawn(move || read_block(name, n * MIB)));
        watch.next("stuck", |_| true);
        disk.set("device/delete", 1);
        readers.map(|reader| reader.join().unwrap())
    });
    let longest = began.elapsed().as_nanos() as u64;
    let run = watch.stop();

    let failed = results.iter().filter(|result| result.is_err()).count();
    assert!((1..=4).contains(&failed), "{results:?}");
    let device = run.device(&disk.name);
    assert_eq!(device["removed"], true);
    assert_eq!((device["in_flight"].int(), device["stuck"].int()), (0, 0), "{device}");
    assert_eq!(device["depth"]["max"], 2);
    let reads = run.op(&disk.name, "read");
    assert_eq!((reads["count"].int(), reads["errors"].int()), (6, failed as u64), "{reads}");
    for marker in run.markers("slow", &disk.name).iter().filter(|marker| marker["op"] == "read") {
        let result = &results[(marker["sector"].int() * 512 / MIB) as usize];
        assert_eq!(marker["error"].is_null(), result.is_ok(), "{marker}");
        assert!((900 * MS..=longest).contains(&marker["latency_ns"].int()), "{marker}");
    }
}
