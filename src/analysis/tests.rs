//! Compares analysis with brute-force models, which look at every nanosecond of a short run.

use std::sync::Arc;

use proptest::prelude::*;

use super::Analysis;
use crate::model::*;

const END: Nanos = 400;
const DISK: DeviceId = DeviceId(1);

fn run(interval: Nanos) -> Run {
    Run {
        started_unix_ns: 0,
        clock_steps: Default::default(),
        settings: Default::default(),
        kernel: String::new(),
        host: String::new(),
        cpus: 3,
        features: Features::default(),
        missing: Default::default(),
        slow: 50,
        interval,
        from: 0,
        filter: Filter::default(),
    }
}

fn device(id: u32, name: &str, disk: Option<DeviceId>, below: &[DeviceId]) -> Event {
    let (id, name, below) = (DeviceId(id), name.into(), below.to_vec());
    Event::Device(Arc::new(Device { id, name, mapper: None, disk, below, link: None }))
}

/// Threads 1 and 2 are one process; each of the others is its own.
fn thread(id: u32) -> Event {
    let pid = if id == 2 { 1 } else { id };
    Event::Thread(Arc::new(Thread {
        id: ThreadId(id),
        tid: Some(id),
        comm: "t".into(),
        process: Process { pid: Some(pid), born: 0 },
        process_comm: if pid == 1 { "t" } else { "u" }.into(),
        ancestors: Vec::new(),
        cgroup: None,
        kernel: false,
        own: false,
    }))
}

fn request(slot: u32, owner: u32) -> Request {
    Request {
        slot: Slot(slot),
        device: DISK,
        op: Op::Write,
        origin: Origin::Direct,
        sector: 8,
        bytes: 4096,
        owner: Some(ThreadId(owner)),
        flusher: None,
        file: None,
        via: None,
        prior: Prior::default(),
    }
}

fn life(request: Request, [queued, issued, done]: [Nanos; 3]) -> [(Nanos, Event); 3] {
    let Request { slot, sector, bytes, .. } = request;
    [
        (queued, Event::Queued(request)),
        (issued, Event::Issued { slot, sector, bytes }),
        (done, Event::Completed { slot, bytes, errno: 0, timing: Timing::Whole }),
    ]
}

struct Outcome {
    intervals: Vec<Arc<Snapshot>>,
    summary: Arc<Snapshot>,
    markers: Vec<Report>,
}

fn analyse(run: Run, mut events: Vec<(Nanos, Event)>, end: Nanos) -> Outcome {
    events.sort_by_key(|&(at, _)| at);
    let mut analysis = Analysis::new(Arc::new(run));
    let definitions = [device(1, "sda", None, &[])].into_iter().chain((1..=4).map(thread));
    for (at, event) in
        definitions.map(|event| (0, event)).chain(events).chain([(end, Event::Clock)])
    {
        analysis.event(at, &event);
    }
    let mut outcome =
        Outcome { intervals: Vec::new(), summary: Arc::default(), markers: Vec::new() };
    for report in analysis.finish() {
        match report {
            Report::Start(_) | Report::Stall(_) | Report::Finding(_) | Report::Revised(_) => {}
            Report::Interval(snapshot) => outcome.intervals.push(snapshot),
            Report::Summary(snapshot) => outcome.summary = snapshot,
            marker => outcome.markers.push(marker),
        }
    }
    outcome
}

/// Distinct rising times, taken in pairs as the spans in which something holds.
fn spans() -> impl Strategy<Value = Vec<[Nanos; 2]>> {
    let times = prop::collection::btree_set(0..END, 0..12);
    times.prop_map(|times| times.into_iter().collect::<Vec<_>>().as_chunks().0.to_vec())
}

fn holds(spans: &[[Nanos; 2]], at: Nanos) -> bool {
    spans.iter().any(|&[from, to]| (from..to).contains(&at))
}

fn span_of(snapshot: &Snapshot) -> std::ops::Range<Nanos> {
    snapshot.offset_ns..snapshot.offset_ns + snapshot.duration_ns
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn depth_is_the_count_at_each_instant(times in prop::collection::btree_set(1..END, 0..90).prop_map(Vec::from_iter).prop_shuffle(), interval in 7..END) {
        let mut lives: Vec<[Nanos; 3]> = times.as_chunks().0.to_vec();
        lives.iter_mut().for_each(|life| life.sort_unstable());
        let events = lives.iter().zip(0..).flat_map(|(&times, slot)| life(request(slot, 1), times));
        let outcome = analyse(run(interval), events.collect(), END);
        let depth = |at| lives.iter().filter(|&&[_, issued, done]| (issued..done).contains(&at)).count() as u32;
        for snapshot in outcome.intervals.iter().chain([&outcome.summary]) {
            let span = span_of(snapshot);
            let got = snapshot.devices.first().and_then(|row| row.depth).unwrap_or_default();
            prop_assert_eq!(got.max.unwrap_or(0), (span.start..=span.end).map(depth).max().unwrap());
            prop_assert_eq!(got.mean, f64::from(span.clone().map(depth).sum::<u32>()) / snapshot.duration_ns as f64);
            let done = lives.iter().filter(|life| life[2] > span.start && life[2] <= span.end).count();
            prop_assert_eq!(snapshot.total.traffic.requests, done as u64);
        }
        let slow = lives.iter().filter(|life| life[2] - life[0] >= 50).count();
        prop_assert_eq!(outcome.markers.len(), slow);
    }

    #[test]
    fn io_wait_is_the_lesser_of_waiters_and_idle_cpus(idle in [spans(), spans(), spans()], sleeps in [spans(), spans(), spans(), spans()], requests in spans(), interval in 7..END) {
        let reasons = [Reason::Async, Reason::Disk, Reason::Journal, Reason::Other];
        let mut events = Vec::new();
        for (spans, cpu) in idle.iter().zip(0..) {
            events.push((0, Event::Cpu { cpu, state: CpuState::Busy }));
            for &[from, to] in spans {
                events.extend([(from, Event::Cpu { cpu, state: CpuState::Idle }), (to, Event::Cpu { cpu, state: CpuState::Busy })]);
            }
        }
        for ((spans, reason), thread) in sleeps.iter().zip(reasons).zip((1..).map(ThreadId)) {
            for &[from, to] in spans {
                events.extend([(from, Event::Sleep { thread, reason: Some(reason), call: None }), (to, Event::Wake { thread })]);
            }
        }
        // The requests are thread 2's. They make the asynchronous sleeps of thread 1, in the same
        // process, count as I/O wait.
        events.extend(requests.iter().flat_map(|&[from, to]| life(request(0, 2), [from, from, to])));
        let outcome = analyse(run(interval), events, END);

        let waits = |index: usize, at| holds(&sleeps[index], at) && (index > 0 || holds(&requests, at));
        for snapshot in outcome.intervals.iter().chain([&outcome.summary]) {
            let lesser = |at| (0..3).filter(|&index| waits(index, at)).count().min(idle.iter().filter(|spans| holds(spans, at)).count());
            prop_assert_eq!(snapshot.io_wait_ns, span_of(snapshot).map(lesser).sum::<usize>() as u64);
            for (index, reason) in reasons.into_iter().enumerate() {
                let row = snapshot.threads.iter().find(|row| row.who.tid == Some(index as u32 + 1));
                let expected = span_of(snapshot).filter(|&at| waits(index, at)).count() as u64;
                prop_assert_eq!(row.map_or(0, |row| row.activity.waits_ns[reason]), expected);
            }
        }
    }

    #[test]
    fn percentiles_are_within_one_percent(exponents in prop::collection::vec(3.0..11.5f64, 1..200), slow in 1_000..SECOND) {
        let mut latencies: Vec<Nanos> = exponents.iter().map(|&exponent| 10f64.powf(exponent) as Nanos).chain([slow - 1, slow]).collect();
        latencies.sort_unstable();
        let events = latencies.iter().zip(0..).flat_map(|(&latency, slot)| life(request(slot, 1), [0, 0, latency]));
        let outcome = analyse(Run { slow, ..run(100 * SECOND) }, events.collect(), 400 * SECOND);
        let row = &outcome.summary.devices[0].ops[&Op::Write];
        let got = row.latency_ns.as_ref().unwrap();
        for (got, per_mille) in [(got.p50, 500), (got.p90, 900), (got.p99, 990), (got.p999, 999), (got.max, 1000)] {
            let exact = latencies[(latencies.len() * per_mille).div_ceil(1000) - 1];
            prop_assert!(got >= exact && got - exact <= exact / 100, "{got} for {exact}");
        }
        let above: u64 = got.bins.iter().filter(|bin| bin.le_ns >= slow).map(|bin| bin.count).sum();
        prop_assert_eq!(above, latencies.iter().filter(|&&latency| latency >= slow).count() as u64);
        prop_assert_eq!(row.histogram.iter().map(|bin| bin.count).sum::<u64>(), latencies.len() as u64);
    }
}

#[test]
fn a_stack_counts_each_byte_once_and_a_partition_in_its_disk() {
    let (partition, mapped) = (DeviceId(2), DeviceId(3));
    let mut events =
        vec![(0, device(2, "sda1", Some(DISK), &[])), (0, device(3, "dm-0", None, &[partition]))];
    events.extend(life(Request { device: mapped, ..request(0, 1) }, [1, 1, 9]));
    events
        .extend(life(Request { device: partition, via: Some(mapped), ..request(1, 1) }, [2, 3, 8]));
    for (devices, rows) in [
        (vec![], vec!["sda", "sda1", "dm-0"]),
        (vec!["sda"], vec!["sda", "sda1"]),
        (vec!["sda1"], vec!["sda1"]),
    ] {
        let filter = Filter {
            devices: devices.into_iter().map(String::from).collect(),
            ..Filter::default()
        };
        let summary = analyse(Run { filter, ..run(END) }, events.clone(), END).summary;
        assert_eq!(summary.devices.iter().map(|row| &*row.device).collect::<Vec<_>>(), rows);
        assert!(summary.devices.iter().all(|row| row.ops[&Op::Write].bytes == 4096));
        assert_eq!(
            (summary.total.traffic.bytes, summary.threads[0].activity.traffic.bytes),
            (4096, 4096)
        );
    }
}

#[test]
fn a_retried_request_is_timed_from_its_first_start() {
    let slot = Slot(0);
    let mut events = life(request(0, 1), [0, 10, 100]).to_vec();
    events.extend([
        (30, Event::Returned { slot, retry: true }),
        (70, Event::Issued { slot, sector: 12, bytes: 2048 }),
    ]);
    let Report::Slow(slow) = &analyse(run(END), events, END).markers[0] else {
        panic!("no marker")
    };
    assert_eq!((slow.latency_ns, slow.queue_ns, slow.device_ns), (100, Some(50), Some(50)));
    assert_eq!((slow.request.retries, slow.request.sector), (1, Some(8)));
}

#[test]
fn busy_time_that_ended_unseen_is_left_out_of_the_cpus_time() {
    let cpu = |state| Event::Cpu { cpu: 0, state };
    let events = vec![
        (0, cpu(CpuState::Idle)),
        (100, cpu(CpuState::Busy)),
        (250, Event::CpuUnseen { cpu: 0 }),
        (250, cpu(CpuState::Busy)),
    ];
    let times = |interval| {
        let summary = analyse(run(interval), events.clone(), END).summary;
        (summary.cpu_busy_ns, summary.cpu_unseen_ns)
    };
    assert_eq!(times(END), (150, 150));
    // An interval that has been reported is not revised.
    assert_eq!(times(200), (250, 50));
}

#[test]
fn a_thread_that_left_its_cpu_unseen_does_not_run_for_ever() {
    let on = |id| Event::OnCpu { thread: ThreadId(id), cpu: 0 };
    let events = vec![
        (0, on(1)),
        (100, on(2)),
        (150, Event::OffCpu { thread: ThreadId(2), runnable: false }),
        (200, on(3)),
        (300, Event::CpuUnseen { cpu: 0 }),
    ];
    let features = Features { sched: true, ..Features::default() };
    let summary = analyse(Run { features, ..run(END) }, events, END).summary;
    assert_eq!((summary.total.sched.unwrap().cpu_ns, summary.runnable.unwrap().max), (50, Some(1)));
}

#[test]
fn a_gap_is_left_out_of_depth_and_waits() {
    let thread = ThreadId(1);
    let mut events = life(request(0, 1), [0, 0, END + 1])[..2].to_vec();
    events.extend([
        (0, Event::Sleep { thread, reason: Some(Reason::Disk), call: None }),
        (100, Event::Gap),
        (300, Event::Resume),
    ]);
    let summary = analyse(run(END), events, END).summary;
    assert_eq!((summary.gap_ns, summary.total.io_wait_ns), (200, 100));
    assert_eq!(
        (summary.devices[0].depth, summary.devices[0].in_flight),
        (Some(Level { mean: 0.5, max: Some(1) }), 0)
    );
}

#[test]
fn exited_threads_past_the_limit_share_a_row_and_nothing_is_lost() {
    let mut events = Vec::new();
    for id in 10..10_010 {
        let at = Nanos::from(id);
        events.push((at, thread(id)));
        events.extend(life(request(0, id), [at; 3]));
        events.extend([
            (at, Event::ThreadExit(ThreadId(id))),
            (at, Event::ForgetThread(ThreadId(id))),
        ]);
    }
    let summary = analyse(run(SECOND), events, 20_000).summary;
    assert!(summary.threads.len() <= 2 * super::measure::table::ROW_LIMIT + 1);
    assert_eq!(summary.threads.last().unwrap().who.comm.as_deref(), Some(OTHER));
    assert_eq!(
        summary.threads.iter().map(|row| row.activity.traffic.requests).sum::<u64>(),
        10_000
    );
    assert_eq!(
        summary.processes.iter().map(|row| row.activity.traffic.requests).sum::<u64>(),
        10_000
    );
}

#[test]
fn a_wait_is_timed_by_the_clock_and_summed_over_threads() {
    for threads in [&[1][..], &[1, 2]] {
        let sleep = |&id| {
            (0, Event::Sleep { thread: ThreadId(id), reason: Some(Reason::Disk), call: None })
        };
        let summary = analyse(run(END), threads.iter().map(sleep).collect(), END).summary;
        let Finding { held_ns, lost_ns, text, .. } = &summary.findings[0];
        assert_eq!([*held_ns, *lost_ns], [400, 400 * threads.len() as Nanos]);
        assert!(text.starts_with("t/1 was held up for 400 ns"), "{text}");
    }
}

#[test]
fn totals_count_only_in_spans_that_hold_all_of_them() {
    let totals = |since, at, count| {
        let sums = Sums { untimed: count, bytes: count, ..Sums::new(DISK, Op::Read, since) };
        [(at, Event::Sums(Arc::new(sums)))]
    };
    let events = [totals(50, 150, 1), totals(100, 200, 10), totals(150, 350, 100)].concat();
    let Outcome { intervals, summary, .. } = analyse(Run { from: 100, ..run(100) }, events, END);
    let counts = |snapshot: &Arc<Snapshot>| {
        (snapshot.total.traffic.requests, snapshot.lost.causes[Loss::Unplaced])
    };
    assert_eq!(Vec::from_iter(intervals.iter().map(counts)), [(10, 1), (0, 0), (0, 100)]);
    assert_eq!((counts(&summary), summary.devices[0].ops[&Op::Read].count), ((110, 101), 110));
}

#[test]
fn what_the_kernel_withheld_is_counted_as_lost_once() {
    let short = |device: &str, count, diskstats_count| {
        let (device, op) = (device.into(), Op::Read);
        Difference {
            device,
            op,
            count,
            diskstats_count,
            bytes: count,
            diskstats_bytes: diskstats_count,
        }
    };
    let audit = Audit { checked: 2, differences: vec![short("sda", 10, 17), short("sdb", 5, 4)] };
    let events = vec![
        (10, Event::Lost { loss: Loss::Unseen, count: 3 }),
        (20, Event::CpuUnseen { cpu: 0 }),
        (END, Event::Audit(Arc::new(audit))),
    ];
    let Outcome { intervals, summary, .. } = analyse(run(100), events, END);
    let lost = summary.lost.causes;
    assert_eq!((lost[Loss::Unseen], lost[Loss::Switches], summary.lost.total), (7, 1, 8));
    assert_eq!(intervals.iter().map(|snapshot| snapshot.lost.total).sum::<u64>(), 8);
}
