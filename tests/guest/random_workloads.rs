//! Random writers and readers on random filesystems on each kind of stack. Every process must be
//! charged what it really did, and all together what the top devices' diskstats say.
//!
//! `IOWATCH_TEST_SEED` chooses other workloads.

use std::any::Any;

use fastrand::Rng;
use serde_json::Value;

use crate::common::*;
use crate::devices::*;

const STACKS: [&str; 8] =
    ["plain", "linear", "crypt", "striped", "raid1", "raid5", "dm-raid", "bcache"];
const SIZE: u64 = 320;
const BLOCK: u64 = 4096;
/// The blocks of the file that readers share.
const STORED: u64 = 512;

/// The top device, and all that must outlive it, from the top down.
fn build(stack: &str, rng: &mut Rng) -> (String, Vec<Box<dyn Any>>) {
    let member = |at| {
        let disk = Null::new(
            &format!("nullb{at}"),
            &[
                ("size", SIZE + 8),
                ("memory_backed", 1),
                ("irqmode", 2),
                ("completion_nsec", MS / 2),
                ("hw_queue_depth", 4),
                ("submit_queues", 1),
            ],
        );
        set(
            &format!("/sys/block/{}/queue/scheduler", disk.name),
            rng.choice(["none", "mq-deadline"]).unwrap(),
        );
        disk
    };
    let members = Box::new([0, 1, 2].map(member));
    let mapper = |table: &str| {
        let mapper = Mapper::new("mix", SIZE, table);
        (mapper.name.clone(), Box::new(mapper) as Box<dyn Any>)
    };
    let raid = |level, members: &[&str], size| {
        ("md0".to_owned(), Box::new(Raid::sized("md0", level, members, size)) as Box<dyn Any>)
    };
    let (name, top) = match stack {
        "plain" => return ("nullb0".into(), vec![members]),
        "linear" => mapper("linear /dev/nullb0 2048"),
        "crypt" => mapper(&format!("crypt aes-xts-plain64 {KEY} 0 /dev/nullb0 0")),
        "striped" => mapper("striped 2 128 /dev/nullb0 0 /dev/nullb1 0"),
        "dm-raid" => mapper("raid raid1 2 0 nosync 2 - /dev/nullb0 - /dev/nullb1"),
        "raid1" => raid(1, &["nullb0", "nullb1"], SIZE),
        "raid5" => raid(5, &["nullb0", "nullb1", "nullb2"], SIZE / 2),
        _ => {
            let bcache = Bcache::new("nullb0", "nullb1");
            (bcache.name.clone(), Box::new(bcache) as Box<dyn Any>)
        }
    };
    (name, vec![top, members])
}

/// A script, and the bytes that it moves with these origins.
fn worker(number: u64, fs: &Mount, rng: &mut Rng) -> (String, &'static str, u64) {
    let (own, stored) = (fs.file(&format!("own{number}")), fs.file("stored"));
    let (blocks, count) = (rng.u64(1..=16), rng.u64(1..=12));
    let (bytes, anywhere) = (blocks * BLOCK, rng.u64(0..STORED - 16 * 12) * BLOCK);
    let (script, origins) = match rng.u8(0..6) {
        0 | 1 => (format!("open {own}; write 0 {bytes} {count}"), "sync writeback"),
        2 => (format!("open {own}; write 0 {bytes} {count}; fsync"), "sync writeback"),
        // Some kernels pass it through the cache on btrfs.
        3 => (format!("direct {own}; write 0 {bytes} {count}"), "direct sync writeback"),
        4 => {
            let way = rng.choice(["read", "aio", "uring"]).unwrap();
            (format!("direct {stored}; {way} {anywhere} {bytes} {count}"), "direct")
        }
        _ => {
            load(&format!("direct {own}; write 0 {}; fsync; uncache", bytes * count));
            (format!("open {own}; read 0 {bytes} {count}"), "read readahead")
        }
    };
    (script, origins, bytes * count)
}

#[test]
fn each_process_is_charged_what_it_did_and_all_add_up_to_the_top_device() {
    let seed = std::env::var("IOWATCH_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut rng = Rng::with_seed(seed);
    modprobe("-a dm-crypt dm-raid mq-deadline");
    // With a bio-based device there from the start, no hook comes late.
    let anchor = Zram::new();
    anchor.resize(1);
    let mut watch = Watch::start("-i 100ms --slow 1h");
    let mut rounds = Vec::new();
    for stack in STACKS {
        let (top, _layers) = build(stack, &mut rng);
        // Making XFS writes 64 MiB, too much for emulated ciphers and parity.
        let kinds = [Fs::Ext4, Fs::Btrfs, Fs::Xfs];
        let kind =
            kinds[rng.usize(..if ["crypt", "raid5", "bcache"].contains(&stack) { 2 } else { 3 })];
        let fs = Mount::new(&format!("/dev/{top}"), kind, "");
        load(&format!("direct {}; write 0 {}; fsync; uncache", fs.file("stored"), STORED * BLOCK));
        let plans = Vec::from_iter((0..rng.u64(6..10)).map(|number| worker(number, &fs, &mut rng)));
        fs.sync();
        let mut loads = Vec::from_iter(plans.iter().map(|(script, ..)| Load::paused("", script)));
        // Both dm and md count a bio in dm-raid's line, and bcache's lacks writes that bypass its
        // cache. There the members have to tell.
        let counted = match stack {
            "dm-raid" => (vec!["nullb0", "nullb1"], "nullb0"),
            "bcache" => (vec![&*top], "nullb0"),
            _ => (vec![&*top], &*top),
        };
        let (from, before) = quiet_moment(&mut watch, &counted, &anchor.name);
        loads.iter_mut().for_each(Load::open_gate);
        let pids = Vec::from_iter(loads.into_iter().map(|load| load.finish()[0]["pid"].int()));
        fs.sync();
        let (to, after) = quiet_moment(&mut watch, &counted, &anchor.name);
        let moved = after - before;
        rounds.push((format!("seed {seed}, {kind:?} on {stack}"), from..to, moved, pids, plans));
        run(&format!("umount {}", fs.path));
    }
    let run = watch.stop();
    assert_eq!(run.device("bcache0")["below"], serde_json::json!(["nullb0", "nullb1"]));

    assert_eq!(
        run.op("bcache0", "write")["untimed"]
            .int()
            .saturating_sub(run.summary["lost"]["skipped_runs"].int()),
        0
    );
    for (what, span, moved, pids, plans) in rounds {
        let intervals =
            run.all("interval").into_iter().filter(|it| span.contains(&it["offset_ns"].int()));
        let (mut owned, mut unowned, mut markers) = (0, 0, 0);
        for interval in intervals {
            owned += interval["processes"].list().iter().map(|row| row["bytes"].int()).sum::<u64>();
            let marked =
                interval["devices"].list().iter().filter(|row| row["device"] == anchor.name);
            markers += marked.filter_map(|row| row["ops"]["read"]["count"].as_u64()).sum::<u64>();
            unowned += interval["unowned"]["bytes"].int();
        }
        let lost = &run.summary["lost"];
        // From Linux 7.0 the kernel can skip the event that tells whose a bio is, or which layer's.
        // Each that is declared for this round, a little late, may cost one bio.
        let late = span.start..span.end + 1000 * MS;
        let near =
            run.all("interval").into_iter().filter(|it| late.contains(&it["offset_ns"].int()));
        let doubt = near.map(|it| it["lost"]["skipped_runs"].int()).sum::<u64>() * MIB;
        let counted = owned + unowned - markers * BLOCK;
        assert!(counted.abs_diff(moved) <= doubt, "{what}: {counted} of {moved}; lost {lost}");
        for (pid, (script, origins, bytes)) in pids.into_iter().zip(plans) {
            let process = run.process(pid);
            assert!(
                bytes_by(process, origins).abs_diff(bytes) <= doubt,
                "{what}: {script}: {process}"
            );
        }
    }
}

/// An offset between two intervals, and the bytes read from some devices and written to one by
/// then. A read of `marker` shows which interval is the present one.
fn quiet_moment(
    watch: &mut Watch,
    (read, written): &(Vec<&str>, &str),
    marker: &str,
) -> (u64, u64) {
    let moved = || {
        read.iter().map(|name| settled(name).read.bytes).sum::<u64>() + settled(written).write.bytes
    };
    let mut moment = (0, 0);
    wait_until("the device is quiet", || {
        let before = moved();
        read_block(marker, 0).unwrap();
        let is_marked = |row: &Value| row["device"] == marker && row["ops"]["read"].is_object();
        let interval = watch.next("interval", |it| it["devices"].list().iter().any(is_marked));
        moment = (interval["offset_ns"].int() + interval["duration_ns"].int(), before);
        moved() == before
    });
    moment
}
