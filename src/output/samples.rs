//! Made-up reports for the tests of outputs: a database that stalls beside a backup.

use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use super::Output;
use crate::model::*;

pub const MS: Nanos = MILLISECOND;
pub const SLOW: Nanos = 30 * MS;
/// A name with a formula, control codes and wide characters, to test escaping and column widths.
pub const HOSTILE: &str = "=1+1,\"\x1b[2J\n\u{202e}数据库❤\u{fe0f}";

/// What the output made by `open` writes for `reports`, which follow a `Start`.
pub fn written<O: Output>(
    open: impl FnOnce(Box<dyn Write + Send>) -> O,
    reports: impl IntoIterator<Item = Report>,
) -> String {
    struct SharedBuffer(Arc<Mutex<Vec<u8>>>);
    impl Write for SharedBuffer {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0.lock().unwrap().write(bytes)
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let bytes = Arc::default();
    let mut output = open(Box::new(SharedBuffer(Arc::clone(&bytes))));
    for report in [start()].into_iter().chain(reports) {
        output.write(&report).unwrap();
    }
    output.flush().unwrap();
    String::from_utf8(bytes.lock().unwrap().clone()).unwrap()
}

pub fn start() -> Report {
    Report::Start(Arc::new(Run {
        started_unix_ns: 1_800_000_000 * SECOND as i64,
        clock_steps: Default::default(),
        settings: Default::default(),
        kernel: "6.12.0".into(),
        host: "db1".into(),
        cpus: 4,
        features: Features { sched: true, calls: true, stacks: true, ..Features::default() },
        missing: Default::default(),
        slow: SLOW,
        interval: SECOND,
        from: 0,
        filter: Filter::default(),
    }))
}

/// One report of every kind after `Start`. The victim, its file and its cgroup are called `name`.
pub fn story(name: &str) -> Vec<Report> {
    let stuck = StuckRequest { request: request(name, -2), age_ns: 2500 * MS, issued: true };
    vec![
        slow(name, 50 * MS),
        Report::Stuck(Box::new(stuck)),
        Report::SlowCall(Box::new(stall(name))),
        Report::Stall(Box::new(chained(name))),
        Report::SlowReply(Box::new(late_reply(name))),
        Report::Interval(Arc::new(busy(name, 0))),
        Report::Summary(Arc::new(whole(name))),
    ]
}

fn late_reply(name: &str) -> SlowReply {
    SlowReply {
        began: 200 * MS as i64,
        connection: 1,
        who: who(name, 4127),
        cgroup: None,
        address: Some(format!("/run/{name}").into()),
        latency_ns: 900 * MS,
        unread_ns: 300 * MS,
        ongoing: false,
    }
}

fn who(comm: &str, id: u32) -> Who {
    Who::new(&thread(comm, id), None, false)
}

pub fn thread(comm: &str, id: u32) -> Arc<Thread> {
    Arc::new(Thread {
        id: ThreadId(id),
        tid: Some(id),
        comm: comm.into(),
        process: Process { pid: Some(id), born: 0 },
        process_comm: comm.into(),
        ancestors: Vec::new(),
        cgroup: None,
        kernel: false,
        own: false,
    })
}

fn request(name: &str, second: i64) -> RequestMarker {
    RequestMarker {
        queued: second * SECOND as i64 + 250 * MS as i64,
        device: "sdb".into(),
        op: Op::Write,
        sector: Some(2048),
        bytes: 4096,
        depth: Some(32),
        retries: 0,
        error: None,
        owner: who(name, 11410),
        flusher: Some(who("kworker/u8:2", 87)),
        origin: Origin::Writeback,
        cgroup: Some(name.into()),
        file: Some(format!("/data/{name}.db").into()),
        via: Some("dm-0".into()),
        shares: Vec::new(),
    }
}

pub fn slow(name: &str, latency_ns: Nanos) -> Report {
    let (queue_ns, device_ns) = (Some(MS), Some(latency_ns - MS));
    Report::Slow(Box::new(SlowRequest {
        request: request(name, 0),
        latency_ns,
        queue_ns,
        device_ns,
    }))
}

fn waits(disk: Nanos, journal: Nanos, dirty: Nanos) -> Waits {
    let mut waits = Waits::default();
    (waits[Reason::Disk], waits[Reason::Journal], waits[Reason::Dirty]) = (disk, journal, dirty);
    waits
}

fn causes(waits: Waits) -> Causes {
    let mut causes = Causes::default();
    waits.iter().for_each(|(reason, &wait)| causes[reason.cause()] = wait);
    causes
}

/// A thread waits for a mutex, whose holder waits for a file lock, whose holder waits for the disk.
pub fn chained(name: &str) -> Stall {
    let link = |who, cause, call, file: Option<&str>| Link {
        who,
        cause,
        ns: 900 * MS,
        cgroup_label: None,
        during: (30 * MS, 930 * MS),
        call: Some(call),
        file: file.map(Name::from),
        device: None,
        note: Note::default(),
        holder: None,
        daemon: None,
        sender: None,
        reader: None,
        peer: None,
        culprits: Vec::new(),
        served_ns: None,
        rivals: Vec::new(),
        awaited: Default::default(),
    };
    let links = vec![
        link(who(name, 4121), Cause::Thread, CallKind::Futex, None),
        Link {
            note: Note { lock: Some("flock".into()), ..Note::default() },
            ..link(who(name, 4118), Cause::Lock, CallKind::Flock, Some("/data/jobs.lock"))
        },
        Link {
            device: Some("sdb".into()),
            culprits: stall(name).culprits,
            served_ns: Some(950 * MS),
            ..link(who("indexer", 3977), Cause::Disk, CallKind::Fdatasync, Some(name))
        },
    ];
    let mut causes_ns = Causes::default();
    causes_ns[Cause::Thread] = 900 * MS;
    causes_ns.complete(Cause::Idle, 920 * MS);
    Stall {
        began: 20 * MS,
        who: who(name, 4121),
        cgroup: Some(name.into()),
        latency_ns: 920 * MS,
        ongoing: false,
        began_earlier: false,
        gap_ns: None,
        call: Some(CallKind::Futex),
        file: None,
        causes_ns,
        chain: Chain { links, root: Root::Device },
        stack: None,
        in_slow_call: false,
    }
}

pub fn stall(name: &str) -> SlowCall {
    let frame = |function: &str| Frame { function: Some(function.into()), ..Frame::default() };
    let in_libc = |function| Frame { module: Some("/lib/libc.so.6".into()), ..frame(function) };
    let caller =
        Frame { file: Some("src/orders.c".into()), line: Some(42), ..frame("commit_order") };
    let user =
        [in_libc("fdatasync"), caller, frame("handle_request"), frame("main"), frame("_start")];
    let kernel = ["__schedule", "jbd2_log_wait_commit", "ext4_sync_file"].map(frame).into();
    SlowCall {
        began: 20 * MS as i64,
        thread: thread(name, 11410),
        caller: who(name, 11410),
        cgroup: None,
        call: CallKind::Fdatasync,
        file: Some(format!("/data/{name}.db-wal").into()),
        device: Some("sdb".into()),
        bytes: None,
        awaited: Default::default(),
        latency_ns: 957 * MS,
        waits_ns: waits(112 * MS, 836 * MS, 0),
        causes_ns: causes(waits(112 * MS, 836 * MS, 0)),
        chain: None,
        served_ns: 950 * MS,
        served_bytes: 100 << 20,
        own_bytes: 5 << 20,
        culprits: vec![Culprit {
            processes: 1,
            pid: Some(11406),
            comm: Some("backup".into()),
            service: None,
            exited: true,
            file: Some("/data/backup.tar".into()),
            origin: Origin::Writeback,
            op: Op::Write,
            bytes: 95 << 20,
            device_ns: 893 * MS,
        }],
        culprits_partial: false,
        stack: Some(Arc::new(Stack { kernel, user: user.into(), truncated: false })),
    }
}

/// `bins` are pairs of a duration and a count.
fn distribution(bins: &[(Nanos, u64)]) -> Distribution {
    let count: u64 = bins.iter().map(|(_, count)| count).sum();
    let sum = bins.iter().map(|(nanos, count)| nanos * count).sum();
    let (p50, max) = (bins[0].0, bins[bins.len() - 1].0);
    let bins = bins.iter().map(|&(le_ns, count)| Bin { le_ns, count }).collect();
    Distribution { mean: sum / count, p50, p90: p50, p99: max, p999: max, max, count, sum, bins }
}

fn op_row(bytes_each: u64, bins: &[(Nanos, u64)]) -> OpRow {
    let latency = distribution(bins);
    let bucket = |bin: &Bin| Bin { le_ns: bin.le_ns.next_power_of_two(), ..*bin };
    OpRow {
        count: latency.count,
        bytes: latency.count * bytes_each,
        slow: bins.iter().filter(|(nanos, _)| *nanos >= SLOW).map(|(_, count)| count).sum(),
        queue_ns: Some(distribution(&[(10_000, 1)])),
        device_ns: Some(distribution(&[(latency.mean - 10_000, 1)])),
        histogram: latency.bins.iter().map(bucket).collect(),
        latency_ns: Some(latency),
        ..OpRow::default()
    }
}

fn device(id: u32, name: &str) -> DeviceRow {
    let bins = [(100_000, 30_000), (200_000, 9_900), (SLOW - 1, 70), (SLOW, 10), (50 * MS, 20)];
    DeviceRow {
        id: DeviceId(id),
        device: name.into(),
        depth: Some(Level { mean: 3.2, max: Some(32) }),
        busy_ns: 900 * MS,
        ops: [(Op::Write, op_row(4096, &bins))].into(),
        ..DeviceRow::default()
    }
}

fn traffic(requests: u64) -> Traffic {
    Traffic { requests, bytes: requests * 4096, slow: requests / 2000, request_time_ns: 0 }
}

fn activity(requests: u64, origin: Origin, waits_ns: Waits) -> Activity {
    let traffic = traffic(requests);
    let mut activity = Activity {
        traffic,
        io_wait_ns: waits_ns.io(),
        waits_ns,
        causes_ns: causes(waits_ns),
        ..Activity::default()
    };
    (activity.ops[Op::Write], activity.origins[origin]) = (traffic, traffic);
    activity
}

pub fn idle(second: u64) -> Snapshot {
    Snapshot {
        offset_ns: second * SECOND,
        duration_ns: SECOND,
        cpu_total_ns: 4 * SECOND,
        ..Snapshot::default()
    }
}

/// An interval with the default options, on a volume that lies on a partition.
pub fn busy(name: &str, second: u64) -> Snapshot {
    let mut disk = device(2, "sdb");
    disk.ops.insert(Op::Flush, op_row(0, &[(3 * MS, 500)]));
    let mut snapshot = Snapshot {
        io_wait_ns: 920 * MS,
        cpu_busy_ns: 500 * MS,
        kernel_io_wait_percent: Some(2.5),
        devices: vec![
            DeviceRow {
                mapper: Some("vg-data".into()),
                below: vec!["sdb1".into()],
                ..device(0, "dm-0")
            },
            DeviceRow { disk: Some("sdb".into()), ..device(1, "sdb1") },
            disk,
        ],
        ..idle(second)
    };
    let owners = [
        (name, 11410, activity(10_000, Origin::Sync, waits(112 * MS, 836 * MS, 0))),
        ("backup", 11406, activity(30_000, Origin::Writeback, waits(0, 0, 400 * MS))),
    ];
    for (comm, id, activity) in owners {
        snapshot.total += &activity;
        let traffic = activity.traffic;
        let file = format!("/data/{comm}.db").into();
        snapshot
            .files
            .insert(0, FileRow { file, traffic, read_bytes: 0, write_bytes: traffic.bytes });
        snapshot.cgroups.push(CgroupRow {
            replies: None,
            cgroup: Some(format!("/system.slice/{comm}.service").into()),
            unit: Some(format!("{comm}.service").into()),
            container: (id == 11406).then(|| "0123456789ab".into()),
            service: Some(if id == 11406 {
                "0123456789ab".into()
            } else {
                format!("{comm}.service").into()
            }),
            activity: activity.clone(),
        });
        let (process, who) = (Some(thread(comm, id).process), who(comm, id));
        let row = ProcessRow { process, pid: Some(id), comm: comm.into(), ..ProcessRow::default() };
        let latency_ns = Some(distribution(&[(2 * MS, 99), (900 * MS, 1)]));
        let replies = Replies {
            count: 103,
            slow: 1,
            waiting: 2,
            parked: 3,
            latency_ns,
            ..Replies::default()
        };
        let replies = (comm == name).then(|| replies.into());
        snapshot.processes.push(ProcessRow { activity: activity.clone(), replies, ..row });
        snapshot.threads.push(ThreadRow { who, process, activity, ..ThreadRow::default() });
    }
    snapshot
}

/// A summary with every option on, and with losses.
pub fn whole(name: &str) -> Snapshot {
    let mut snapshot = busy(name, 0);
    snapshot.devices[2].pcie = Some(PcieLink {
        address: "0000:03:00.0".into(),
        gigatransfers: 8.0,
        lanes: 2,
        max_gigatransfers: 16.0,
        max_lanes: 4,
        bytes_per_second: 1_969_000_000,
    });
    let reading = |name: &str, value: Option<f64>| Reading {
        name: name.into(),
        scope: None,
        unit: counter::BYTES.into(),
        value,
        unavailable: value.is_none().then(|| "this machine has no such counter".into()),
        multiplexed: false,
    };
    snapshot.counters =
        vec![reading(counter::MEMORY_READ, Some(3e9)), reading(counter::PCIE_IN, None)];
    snapshot.runnable = Some(Level { mean: 0.6, max: Some(5) });
    snapshot.runqueue_ns = Some(distribution(&[(5_000, 900), (2 * MS, 100)]));
    snapshot.threads[0].runqueue_delay_ns = snapshot.runqueue_ns.clone().map(Box::new);
    snapshot.threads[0].activity.sched = Some(Sched {
        cpu_ns: 40 * MS,
        runqueue_ns: 10 * MS,
        sleep_ns: 950 * MS,
        switches: 20_000,
        preemptions: 12,
        migrations: 3,
    });
    snapshot.calls = Some(vec![CallRow {
        call: CallKind::Fdatasync,
        file: Some(format!("/data/{name}.db-wal").into()),
        count: 2,
        bytes: None,
        errors: 0,
        slow: 1,
        time_ns: 960 * MS,
        latency_ns: distribution(&[(3 * MS, 1), (957 * MS, 1)]),
    }]);
    let origins = [(Origin::Sync, traffic(20_000))].into();
    snapshot.layers = Some(Layers {
        read: Layer { calls: 50, asked_bytes: 1 << 20, ..Layer::default() },
        write: Layer {
            calls: 20_000,
            asked_bytes: 20_000 * 4096,
            device: traffic(20_000),
            origins,
        },
        syncs: 20_000,
        flushes: 500,
        shared_journal: traffic(20_000),
        cache_hit_percent: Some(100.0),
        write_amplification: Some(2.0),
        unsized_calls: 0,
    });
    snapshot.findings = vec![finding(name)];
    let difference = Difference {
        device: "sdb".into(),
        op: Op::Write,
        count: 40_000,
        diskstats_count: 40_002,
        bytes: 163_840_000,
        diskstats_bytes: 163_848_192,
    };
    snapshot.diskstats = Some(Audit { checked: 3, differences: vec![difference] });
    (snapshot.lost.total, snapshot.lost.causes[Loss::RingFull]) = (1200, 1200);
    snapshot.gap_ns = 20 * MS;
    snapshot
}

pub fn finding(name: &str) -> Finding {
    let text = format!("{name}/4121 was held up for 948 ms by a neighbour on sdb, backup/3501.");
    let evidence = "backup/3501 took 95% of the device's time meanwhile.".into();
    Finding {
        lost_ns: 948 * MILLISECOND,
        count: 1,
        held_ns: 948 * MILLISECOND,
        remedy: Some(format!("Move backup away from {name}.")),
        ..Finding::plain(FindingKind::Neighbour, text, evidence, (0, 948 * MILLISECOND))
    }
    .with_severity(Severity::Incident)
}
