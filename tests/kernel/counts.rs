//! Counts and bytes against /proc/diskstats, and depth and latency against fio.

use crate::common::*;

fn counts_equal_diskstats(scheduler: &str) {
    let disk = Disk::plain(128);
    disk.set("queue/scheduler", scheduler);
    let before = disk.settle();
    let mut watch = Watch::start(&format!("-i 100ms --device {}", disk.name));
    {
        let fs = disk.mount(Fs::Ext4);
        let commits = if in_guest() { 30 } else { 300 };
        let syncer =
            |n| format!("thread; open {}/{n}; commit 0 4096 {commits}; fsync; end;", fs.path);
        load(&(0..4).map(syncer).collect::<String>());
        let bulk = fs.file("bulk");
        load(&format!("open {bulk}; write 0 {MIB} 8; fsync; uncache; read 0 65536 128"));
        run(&format!("rm {bulk}"));
        fs.sync();
        run(&format!("fstrim {}", fs.path));
    }
    let batches = "--ioengine=libaio --iodepth=32 --iodepth_batch=16 --iodepth_batch_complete=16";
    fio(&format!("--filename={} --rw=rw --direct=1 --size=4m {batches}", disk.path));
    let gained = disk.settle() - before;
    watch.0.stdout.so_far();
    // The depth is back at zero if an interval can pass without any.
    watch.next("interval", |it| it["devices"].list().iter().all(|row| row["depth"]["max"] == 0));
    let run = watch.stop();

    assert!(
        gained.ops().iter().all(|(_, op)| op.count > 0) && gained.write.merges > 0,
        "{gained:?}"
    );
    run.assert_counts(&disk.name, gained);
    assert_eq!(run.device(&disk.name)["in_flight"], 0);
    for (op, _) in gained.ops() {
        run.assert_timed(&disk.name, op);
        let intervals = run.all("interval").into_iter().flat_map(|it| it["devices"].list());
        let sum: u64 = intervals.filter_map(|row| row["ops"][op]["bytes"].as_u64()).sum();
        assert_eq!(run.op(&disk.name, op)["bytes"], sum, "the intervals' {op} bytes");
    }
}

#[test]
fn counts_equal_diskstats_with_no_scheduler() {
    counts_equal_diskstats("none");
}

#[test]
fn counts_equal_diskstats_with_mq_deadline() {
    counts_equal_diskstats("mq-deadline");
}

#[test]
fn depth_is_fios() {
    let depths = [1, 8, 32];
    let disks = depths.map(|_| Disk::parallel(64));
    // Long beside the time that fio takes to refill the queue, in which the true depth is lower.
    let delay = stretched(150);
    let watch = Watch::start(&format!("--interval {}ms", 2 * delay));
    let jobs: Vec<_> = std::iter::zip(&disks, depths)
        .map(|(disk, depth)| {
            disk.set("queue/nomerges", "2");
            disk.faults().add(Rule::delay(ms(delay)));
            let size = format!("--iodepth={depth} --io_size={}k", depth * 4 * 16);
            let job = "--rw=randread --direct=1 --ioengine=libaio";
            Fio::start(&format!("--filename={} {job} {size}", disk.path))
        })
        .collect();
    jobs.into_iter().for_each(|job| drop(job.finish()));
    let run = watch.stop();

    for (disk, depth) in std::iter::zip(&disks, depths) {
        let rows = run.all("interval").into_iter().flat_map(|interval| interval["devices"].list());
        let rows = rows.filter(|row| row["device"] == *disk.name && row["busy_ns"] != 0);
        let mut means: Vec<f64> = rows.map(|row| row["depth"]["mean"].float()).collect();
        means.sort_by(f64::total_cmp);
        assert_within("the median interval's depth", means[means.len() / 2], depth.into(), 5.0);
        assert_eq!(run.device(&disk.name)["depth"]["max"], depth);
    }
}

#[test]
fn percentiles_are_fios() {
    let disk = Disk::serial(16);
    // fio's times include its system call, which takes milliseconds under emulation.
    let (delay, count) = if in_guest() { (250, 20) } else { (10, 200) };
    // Each percentile falls on a delay of its own.
    let delay_of = |rank: usize| match rank * 100 / count {
        _ if rank == count - 1 => 4 * delay,
        ..70 => delay,
        70..95 => 2 * delay,
        95.. => 3 * delay,
    };
    for rank in 0..count {
        let at = rank as u64 * 4096;
        disk.faults().add(Rule::delay(ms(delay_of(rank))).offsets(at..at + 1));
    }
    let logs = Scratch::new();
    let watch = Watch::start(&format!("--device {}", disk.name));
    let job = format!("--rw=randwrite --direct=1 --size={}k", 4 * count);
    fio(&format!("--filename={} {job} --write_lat_log={}", disk.path, logs.file("job")));
    let run = watch.stop();

    let log = std::fs::read_to_string(logs.file("job_lat.1.log")).unwrap();
    let latency = |line: &str| line.split(", ").nth(1).unwrap().parse().unwrap();
    let mut theirs: Vec<u64> = log.lines().map(latency).collect();
    theirs.sort();
    assert_eq!(theirs.len(), count);
    let rank = |percent: usize| (count * percent).div_ceil(100) - 1;
    let ours = &run.op(&disk.name, "write")["latency_ns"];
    assert_within("p50", ours["p50"].float(), theirs[rank(50)] as f64, 5.0);
    // Percentiles are promised to 1%.
    for (name, percent, error) in [("p50", 50, 1), ("p90", 90, 1), ("p99", 99, 1), ("max", 100, 0)]
    {
        let (least, most) = (delay_of(rank(percent)) * MS, theirs[rank(percent)]);
        let allowed = least * (100 - error) / 100..=most * (100 + error) / 100;
        assert!(allowed.contains(&ours[name].int()), "{name} of {ours} is outside {allowed:?}");
    }
}

#[test]
fn a_difference_from_diskstats_is_reported_with_both_figures() {
    let disk = Disk::plain(16);
    let watches =
        ["json", "text"].map(|format| Watch::spawn(&mut iowatch(&format!("--format {format}"))));
    for (accounted, count) in [("0", 7), ("1", 5)] {
        disk.set("queue/iostats", accounted);
        load(&format!("direct {}; write 0 4096 {count}", disk.path));
    }
    let [json, text] = watches;
    text.0.signal(Signal::INT);

    let expected = serde_json::json!({
        "device": disk.name, "op": "write",
        "count": 12, "bytes": 12 * 4096, "diskstats_count": 5, "diskstats_bytes": 5 * 4096,
    });
    assert_eq!(json.stop().differences(&disk.name), [&expected]);
    let text = text.0.succeed().stdout;
    assert!(text.contains(&format!("DIFF  {} write: 12 requests", disk.name)), "{text}");
    assert!(!text.contains("agree with"), "{text}");
}

#[test]
fn a_request_that_the_disk_declines_is_no_error() {
    // tmpfs cannot zero a range, so the loop device declines to, and the kernel writes zeroes.
    let disk = Disk::plain(64);
    let watches =
        ["", "--light"].map(|mode| Watch::start(&format!("{mode} --slow 0 -d {}", disk.name)));
    let before = disk.settle();
    run(&format!("blkdiscard --zeroout --length {MIB} {}", disk.path));
    assert!((disk.settle() - before).write.bytes > MIB, "it was not written again");
    run(&format!("mkfs.ext4 -q {}", disk.path));
    disk.settle();

    for run in watches.map(Watch::stop) {
        assert!(run.all("slow").iter().all(|marker| marker["error"].is_null()));
        assert!(run.op(&disk.name, "write")["bytes"].int() > MIB);
        for (op, figures) in run.device(&disk.name)["ops"].as_object().unwrap() {
            assert_eq!(figures["errors"], 0, "{op}");
        }
    }
}
