//! Causes, chains and findings, on scripted events. Times are in milliseconds.

use std::sync::Arc;

use proptest::prelude::*;

use crate::analysis::Analysis;
use crate::model::*;
use crate::recording::synthetic;

const MS: Nanos = MILLISECOND;
const DISK: DeviceId = DeviceId(0);

struct Script(Vec<(Nanos, Event)>);

impl Script {
    /// Threads 1 and up are named after their numbers, each a process, and run on their own CPUs.
    fn new(threads: u32) -> Self {
        let mut script = Self(vec![(0, synthetic::device(0, "sda"))]);
        for id in 1..=threads {
            script.born(0, id, id);
        }
        script
    }

    fn at(&mut self, at: Nanos, events: impl IntoIterator<Item = Event>) -> &mut Self {
        self.0.extend(events.into_iter().map(|event| (at * MS, event)));
        self
    }

    fn born(&mut self, at: Nanos, id: u32, pid: u32) -> &mut Self {
        let comm = Name::from(id.to_string());
        let thread = Thread {
            id: ThreadId(id),
            tid: Some(pid),
            comm: comm.clone(),
            process: Process { pid: Some(pid), born: at },
            process_comm: comm,
            ancestors: Vec::new(),
            cgroup: Some(format!("/{pid}").into()),
            kernel: false,
            own: false,
        };
        self.at(
            at,
            [Event::Thread(Arc::new(thread)), Event::OnCpu { thread: ThreadId(id), cpu: id }],
        )
    }

    fn sleeps(&mut self, at: Nanos, id: u32, site: Site, reason: Option<Reason>) -> &mut Self {
        let thread = ThreadId(id);
        self.at(at, [Event::Site(thread, site), Event::OffCpu { thread, runnable: false }]);
        let waits = reason.is_some() || site.cause.is_some();
        self.at(at, waits.then_some(Event::Sleep { thread, reason, call: None }))
    }

    fn on_futex(&mut self, at: Nanos, id: u32, object: u32) -> &mut Self {
        self.sleeps(at, id, Site { call: Some(CallKind::Futex), object, ..Site::default() }, None)
    }

    fn on_lock(&mut self, at: Nanos, id: u32, holder: Option<u32>) -> &mut Self {
        let (cause, holder) = (Some(Cause::Lock), holder.map(ThreadId));
        self.sleeps(at, id, Site { cause, holder, ..Site::default() }, Some(Reason::Other))
    }

    fn wakes(&mut self, at: Nanos, id: u32, by: Option<u32>) -> &mut Self {
        let thread = ThreadId(id);
        self.at(at, by.map(|by| Event::Woken { thread, by: ThreadId(by) }));
        self.at(at, [Event::Wake { thread }, Event::OnCpu { thread, cpu: id }])
    }

    fn request(&mut self, [from, to]: [Nanos; 2], id: u32, bytes: u32) -> &mut Self {
        let (slot, sector) = (Slot(id), 8);
        let request = Request {
            slot,
            device: DISK,
            op: Op::Write,
            origin: Origin::Direct,
            sector,
            bytes,
            owner: Some(ThreadId(id)),
            flusher: None,
            file: None,
            via: None,
            prior: Prior::default(),
        };
        self.at(from, [Event::Queued(request), Event::Issued { slot, sector, bytes }]);
        self.at(to, [Event::Completed { slot, bytes, errno: 0, timing: Timing::Whole }])
    }

    fn writes(&mut self, [from, to]: [Nanos; 2], id: u32) -> &mut Self {
        self.request([from, to], id, 4096).sleeps(from, id, Site::default(), Some(Reason::Disk));
        self.wakes(to, id, None)
    }

    fn play(&mut self, end: Nanos) -> (Vec<Stall>, Vec<Arc<Snapshot>>) {
        let features = Features { sched: true, calls: true, why: true, ..Features::default() };
        let run = Run { features, slow: 100 * MS, interval: 300 * MS, ..synthetic::run() };
        let mut analysis = Analysis::new(Arc::new(run));
        self.at(end, [Event::Clock]).0.sort_by_key(|&(at, _)| at);
        self.0.iter().for_each(|(at, event)| analysis.event(*at, event));
        let (mut stalls, mut snapshots) = (Vec::new(), Vec::new());
        for report in analysis.finish() {
            match report {
                Report::Stall(stall) => stalls.push(*stall),
                Report::Interval(it) | Report::Summary(it) => snapshots.push(it),
                _ => {}
            }
        }
        (stalls, snapshots)
    }

    /// Those of one thread's stalls, each as `1:thread:500 2:disk:500 device`.
    fn chains(&mut self, id: u32) -> Vec<String> {
        let link =
            |it: &Link| format!("{}:{}:{} ", it.who.comm.as_deref().unwrap(), it.cause, it.ns / MS);
        let its = self.play(5000).0.into_iter().filter(|it| it.who.thread == Some(ThreadId(id)));
        its.map(|it| String::from_iter(it.chain.links.iter().map(link)) + it.chain.root.name())
            .collect()
    }
}

#[test]
fn only_the_part_in_which_the_waker_was_held_up_is_a_stall() {
    let script = &mut Script::new(2);
    script.writes([0, 150], 2).on_futex(100, 1, 7).writes([400, 900], 2).wakes(1000, 1, Some(2));
    assert_eq!(script.chains(1), ["1:thread:550 2:disk:550 device"]);
    let summary = script.play(5000).1.pop().unwrap();
    let causes =
        summary.threads.iter().find(|it| it.who.tid == Some(1)).unwrap().activity.causes_ns;
    assert_eq!(
        [Cause::Thread, Cause::Idle, Cause::Running].map(|it| causes[it] / MS),
        [550, 350, 4100]
    );
    let blamed = &summary.interference[0];
    assert_eq!((&*blamed.cgroup, &*blamed.culprit, blamed.ns), ("/1", "/2", 550 * MS));
}

#[test]
fn a_sleep_that_a_timer_or_a_thread_at_ease_ends_is_idle() {
    for by in [None, Some(3)] {
        assert_eq!(
            Script::new(3).on_futex(0, 1, 7).writes([0, 500], 2).wakes(500, 1, by).chains(1),
            [""; 0]
        );
    }
}

#[test]
fn a_queue_of_waiters_leads_to_the_one_that_was_held_up() {
    let script = &mut Script::new(41);
    script.writes([0, 500], 41);
    for id in 1..=40 {
        script.on_futex(0, id, 7).wakes(541 - Nanos::from(id), id, Some(id + 1));
    }
    assert_eq!(script.chains(1), ["1:thread:500 41:disk:500 device"]);
}

#[test]
fn a_pool_that_waits_for_work_is_told_from_a_crowd_that_waits_for_a_flush() {
    // When the waker's write begins, the time between two wake-ups, and the stalls of the last.
    for (write, apart, stalls) in [(0, 0, 1), (200, 0, 0), (0, 2, 0)] {
        let script = &mut Script::new(0);
        script.born(0, 21, 1).writes([write, 500], 21);
        (1..=20).for_each(|id| _ = script.born(0, id, 1).on_futex(0, id, 7));
        (1..=20).for_each(|id| _ = script.wakes(500 + apart * Nanos::from(id), id, Some(21)));
        assert_eq!(script.chains(20).len(), stalls, "{write} {apart}");
    }
}

#[test]
fn a_chain_deeper_than_16_is_cut() {
    for (threads, end) in [(16, "16:disk:500 device"), (17, "16:thread:500 too_deep")] {
        let script = &mut Script::new(threads);
        script.writes([0, 500], threads);
        for id in 1..threads {
            script.on_futex(0, id, id).wakes(600 - Nanos::from(id), id, Some(id + 1));
        }
        assert!(script.chains(1)[0].ends_with(end), "{:?}", script.chains(1));
    }
}

#[test]
fn a_deadlock_is_a_cycle() {
    let chains = Script::new(2).on_lock(0, 1, Some(2)).on_lock(0, 2, Some(1)).chains(1);
    assert_eq!(chains, ["1:lock:5000 2:lock:5000 cycle"]);
}

#[test]
fn a_chain_that_lacks_evidence_ends_as_unknown() {
    let unknown = ["1:lock:500 unknown"];
    assert_eq!(
        Script::new(2).on_lock(0, 1, None).writes([0, 500], 2).wakes(500, 1, None).chains(1),
        unknown
    );
    // The holder's records were lost.
    let script = &mut Script::new(2);
    script.writes([0, 590], 2).at(50, [Event::Gap]).at(100, [Event::Resume]);
    assert_eq!(script.on_lock(100, 1, Some(2)).wakes(600, 1, Some(2)).chains(1), unknown);
    // It is asleep on a futex, and may be waiting for work.
    let chains = Script::new(2).on_futex(0, 2, 7).on_lock(0, 1, Some(2)).chains(1);
    assert_eq!(chains, ["1:lock:5000 2:idle:5000 unknown"]);
}

#[test]
fn a_wait_that_a_gap_cuts_is_not_said_to_have_ended() {
    let script = &mut Script::new(2);
    script.on_futex(0, 1, 7).writes([0, 900], 2).at(500, [Event::Gap]).at(600, [Event::Resume]);
    let stalls = script.wakes(900, 1, Some(2)).play(1000).0;
    let told = Vec::from_iter(stalls.iter().map(|it| (it.who.tid, it.latency_ns, it.ongoing)));
    assert_eq!(told, [(Some(2), 500 * MS, true)]);
}

#[test]
fn gaps_take_only_themselves_from_a_wait_that_outlasts_them() {
    let script = &mut Script::new(1);
    script.on_lock(0, 1, None);
    for [from, to] in [[3000, 3500], [6000, 6800]] {
        script.at(from, [Event::Gap]).at(to, [Event::Resume]).on_lock(to, 1, None);
        script.at(to, [Event::Since(ThreadId(1), None)]);
    }
    let (stalls, mut snapshots) = script.wakes(9000, 1, None).play(9500);
    let ended = Vec::from_iter(stalls.iter().filter(|it| !it.ongoing));
    let told = ended.iter().map(|it| (it.began, it.causes_ns[Cause::Lock], it.gap_ns));
    assert_eq!(Vec::from_iter(told), [(0, 7700 * MS, Some(1300 * MS))]);
    let verdict = snapshots.pop().unwrap().findings[0].clone();
    assert_eq!((verdict.kind, verdict.lost_ns), (FindingKind::Lock, 7700 * MS));
    assert!(verdict.evidence.contains("missing for 1.30 s"), "{}", verdict.evidence);
}

#[test]
fn a_holder_that_has_exited_is_followed_but_not_the_heir_to_its_id() {
    let holder = ThreadId(2);
    for (is_forgotten, expected) in
        [(false, "1:lock:900 2:disk:500 device"), (true, "1:lock:900 unknown")]
    {
        let script = &mut Script::new(2);
        script.on_lock(0, 1, Some(2)).writes([0, 500], 2).at(500, [Event::ThreadExit(holder)]);
        script.at(500, is_forgotten.then_some(Event::ForgetThread(holder)));
        script.born(500, 3, 2).on_lock(500, 3, None).wakes(900, 3, None);
        assert_eq!(script.wakes(900, 1, None).chains(1), [expected]);
    }
}

#[test]
fn culprits_are_ranked_by_the_devices_time_and_not_by_bytes() {
    let script = &mut Script::new(3);
    script.request([0, 20], 2, 1 << 20).request([0, 110], 3, 512).writes([0, 120], 1);
    let link = script.play(1000).0.remove(0).chain.links.remove(0);
    let culprits =
        Vec::from_iter(link.culprits.iter().map(|it| (it.pid.unwrap(), it.device_ns / MS)));
    assert_eq!((culprits, link.served_ns), (vec![(3, 90), (2, 20)], Some(120 * MS)));
}

#[test]
fn a_pause_is_the_devices_in_the_stall_as_in_the_finding_whoever_was_first_in_line() {
    let script = &mut Script::new(2);
    script.request([0, 700], 2, 4096).writes([10, 701], 1);
    let (stalls, mut snapshots) = script.play(1000);
    assert_eq!(stalls[0].chain.links[0].culprits, []);
    let verdict = snapshots.pop().unwrap().findings[0].clone();
    assert_eq!((verdict.kind, verdict.lost_ns / MS), (FindingKind::Device, 690));
    assert_eq!(verdict.culprit, Some(Blamed { device: Some("sda".into()), ..Blamed::default() }));
}

#[test]
fn a_drivers_refusal_is_put_down_to_the_burst_before_it_even_for_the_first_in_line() {
    let script = &mut Script::new(2);
    for tick in (0..1000).step_by(20) {
        script.request([tick + 1, tick + 2], 2, 1 << 20).writes([tick + 5, tick + 20], 1);
        let issue = script.0.iter_mut().rfind(|it| matches!(it.1, Event::Issued { .. })).unwrap();
        issue.0 = (tick + 19) * MS;
    }
    let verdict = script.play(1000).1.pop().unwrap().findings[0].clone();
    assert_eq!((verdict.kind, verdict.culprit.unwrap().pid), (FindingKind::Neighbour, Some(2)));
    assert_eq!(verdict.lost_ns.div_ceil(MS), 50 * 14);
}

#[test]
fn a_device_that_is_slow_from_the_first_request_has_not_paused() {
    let script = &mut Script::new(1);
    (0..20).for_each(|turn| _ = script.writes([turn * 151, turn * 151 + 150], 1));
    let summary = script.play(3100).1.pop().unwrap();
    let said = Vec::from_iter(summary.findings.iter().map(|it| (it.steady, it.lost_ns / MS)));
    assert_eq!(said, [(true, 3000)]);
}

#[test]
fn a_queue_for_a_mutex_leads_to_the_holder_that_computes() {
    let script = &mut Script::new(4);
    let site = Site { call: Some(CallKind::Futex), object: 7, mutex: true, ..Site::default() };
    for id in 1..=3 {
        script.sleeps(0, id, site, None).wakes(504 - Nanos::from(id), id, Some(id + 1));
    }
    let (stalls, mut snapshots) = script.play(1000);
    let said = |it: &Finding| (it.kind, it.culprit.as_ref().unwrap().pid, it.lost_ns / MS);
    let findings = Vec::from_iter(snapshots.pop().unwrap().findings.iter().map(said));
    assert_eq!(findings, [503, 502, 501].map(|lost| (FindingKind::Lock, Some(4), lost)));
    assert_eq!(stalls, []);
}

#[test]
fn short_waits_that_are_passed_over_still_add_up() {
    let script = &mut Script::new(1);
    (0..3000).for_each(|at| _ = script.writes([2 * at, 2 * at + 1], 1));
    let verdict = script.play(6000).1.pop().unwrap().findings[0].clone();
    assert!((2975..=3000).contains(&verdict.count) && verdict.steady, "{verdict:?}");
    assert_eq!(verdict.lost_ns, verdict.count * MS);
}

#[test]
fn processes_of_one_name_that_take_turns_on_a_cpu_have_no_culprit() {
    let script = &mut Script(Vec::new());
    for id in 1..=2 {
        let Event::Thread(thread) = synthetic::thread(id, "cc1") else { unreachable!() };
        let [process, parent] = [id, id + 10].map(|pid| Process { pid: Some(pid), born: 0 });
        let thread = Thread { process, ancestors: vec![parent], ..Thread::clone(&thread) };
        script.at(0, [Event::Thread(thread.into())]);
    }
    for turn in 0..100 {
        let thread = ThreadId(1 + turn as u32 % 2);
        script.at(turn * 10, [Event::OnCpu { thread, cpu: 0 }]);
        script.at(turn * 10 + 10, [Event::OffCpu { thread, runnable: true }]);
    }
    let verdict = script.play(1000).1.pop().unwrap().findings[0].clone();
    assert_eq!((verdict.kind, verdict.culprit, verdict.steady), (FindingKind::Cpu, None, true));
}

#[test]
fn the_all_clear_is_certain_only_if_nothing_was_missed() {
    for (gap, certain) in [(vec![], true), (vec![Event::Gap], false)] {
        let script = &mut Script::new(1);
        script.on_futex(1, 1, 7).at(400, gap).at(500, [Event::Resume]);
        let verdict = script.play(1000).1.pop().unwrap().findings[0].clone();
        assert_eq!((verdict.kind, verdict.certain), (FindingKind::NotIoBound, certain));
    }
}

#[test]
fn a_history_that_has_been_dropped_is_counted_as_lost() {
    let script = &mut Script::new(2);
    script.on_futex(0, 1, 7);
    // Each stretch is as long as all that come after it together, so that no two can be summed.
    let mut events = Vec::new();
    let (thread, end) = (ThreadId(2), 1_u64 << 58);
    for step in 0..200_u64 {
        let at = end - (end as f64 * 0.88_f64.powi(step as i32)) as u64;
        let site = Site {
            cause: Some(Cause::ALL[step as usize % 11]),
            object: step as u32,
            ..Site::default()
        };
        events.extend([(at, Event::Wake { thread }), (at, Event::Site(thread, site))]);
        events.push((at, Event::Sleep { thread, reason: None, call: None }));
    }
    let features = Features { sched: true, why: true, ..Features::default() };
    let mut analysis = Analysis::new(Arc::new(Run { features, interval: end, ..synthetic::run() }));
    let woken = (end, Event::Woken { thread: ThreadId(1), by: thread });
    for (at, event) in script.0.iter().chain(&events).chain([&woken]) {
        analysis.event(*at, event);
    }
    let Some(Report::Summary(summary)) = analysis.finish().pop() else { panic!("no summary") };
    assert_eq!(summary.lost.causes[Loss::History], 1);
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn causes_add_up_to_the_time_watched_and_stalls_to_their_intervals(
        plans in prop::collection::vec(prop::collection::vec((0..5, 1..200_u64, 0..50_u64, 1..=3_u32), 0..12), 3),
    ) {
        let script = &mut Script::new(3);
        for (plan, id) in plans.into_iter().zip(1..) {
            let (mut now, thread) = (0, ThreadId(id));
            for (kind, length, rest, waker) in plan {
                let reclaim = Some(Hold { cause: Cause::Memory, note: None });
                let end = now + length;
                match kind {
                    0 => script.writes([now, end], id),
                    1 => script.on_futex(now, id, 7).wakes(end, id, Some(waker).filter(|&it| it != id)),
                    2 => script.on_lock(now, id, Some(waker)).wakes(end, id, None),
                    3 => script.at(now, [Event::Held(thread, reclaim)]).at(end, [Event::Held(thread, None)]),
                    _ => script.at(now, [Event::OffCpu { thread, runnable: true }]).at(end, [Event::OnCpu { thread, cpu: id }]),
                };
                now = end + rest;
            }
        }
        let (stalls, mut intervals) = script.play(3000);
        let summary = intervals.pop().unwrap();
        for row in &summary.threads {
            prop_assert_eq!(row.activity.causes_ns.total(), 3000 * MS);
        }
        let stalled: Nanos = intervals.iter().map(|it| it.total.causes_ns.stalled()).sum();
        prop_assert_eq!(stalled, summary.total.causes_ns.stalled());
        for stall in stalls {
            prop_assert_eq!(stall.causes_ns.total(), stall.latency_ns);
            prop_assert!(stall.chain.links.windows(2).all(|it| it[1].during.0 >= it[0].during.0 && it[1].during.1 <= it[0].during.1));
        }
    }
}
