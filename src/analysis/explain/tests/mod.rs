//! Causes, chains and findings, on scripted events. Times are in milliseconds.

mod diff;
mod incidents;
mod names;
mod remedies;
mod replies;
mod script;
mod sleeps;
mod sums;

use std::sync::Arc;

use proptest::prelude::*;

use self::script::{MS, Script};
use crate::analysis::Analysis;
use crate::model::*;
use crate::recording::synthetic;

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
fn each_of_two_thousand_in_a_queue_is_led_to_its_head() {
    let script = &mut Script::new(2001);
    script.writes([0, 500], 2001);
    for id in 1..=2000 {
        let thread = ThreadId(id);
        let woken = Event::Woken { thread, by: ThreadId(id + 1), how: WakeKind::Plain };
        let turn = [woken, Event::Wake { thread }, Event::OnCpu { thread, cpu: id }];
        script
            .on_futex(0, id, 7)
            .0
            .extend(turn.map(|event| (503 * MS - 1000 * Nanos::from(id), event)));
    }
    let (stalls, _) = script.play(600);
    let ends = |stall: &Stall| (stall.chain.links.last().unwrap().who.thread, stall.chain.root);
    assert_eq!(
        Vec::from_iter(stalls.iter().map(ends)),
        [(Some(ThreadId(2001)), Root::Device); 2001]
    );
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
    let reported =
        Vec::from_iter(stalls.iter().map(|stall| (stall.who.tid, stall.latency_ns, stall.ongoing)));
    assert_eq!(reported, [(Some(2), 500 * MS, true)]);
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
    let ended = Vec::from_iter(stalls.iter().filter(|stall| !stall.ongoing));
    let reported =
        ended.iter().map(|stall| (stall.began, stall.causes_ns[Cause::Lock], stall.gap_ns));
    assert_eq!(Vec::from_iter(reported), [(0, 7700 * MS, Some(1300 * MS))]);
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
    let culprits = Vec::from_iter(
        link.culprits.iter().map(|culprit| (culprit.pid.unwrap(), culprit.device_ns / MS)),
    );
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
        let issue =
            script.0.iter_mut().rfind(|(_, event)| matches!(event, Event::Issued { .. })).unwrap();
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
    let said = Vec::from_iter(
        summary.findings.iter().map(|finding| (finding.steady, finding.lost_ns / MS)),
    );
    assert_eq!(said, [(true, 3000)]);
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
    use CallKind::{EpollWait, Futex, Sleep};
    let reply = Event::Reply(Reply { thread: Some(ThreadId(1)), latency: MS, ..Reply::default() });
    for (call, event, certain, words) in [
        (Sleep, None, true, "No incident came from a CPU"),
        (EpollWait, None, true, "No incident came from a CPU"),
        (Sleep, Some(Event::Gap), false, "missing for 100 ms"),
        (Futex, None, false, "1/1 for 999 ms in futex"),
        (Futex, Some(reply), true, "The longest of 1 replies took 1.00 ms"),
    ] {
        let script = &mut Script::new(1);
        script.idles(1, 1, call).at(400, event).at(500, [Event::Resume]);
        let verdict = script.play(1000).1.pop().unwrap().findings[0].clone();
        assert_eq!((verdict.kind, verdict.certain), (FindingKind::NotIoBound, certain));
        assert!(
            verdict.severity == Severity::Normal && verdict.evidence.contains(words),
            "{verdict:?}"
        );
    }
}

#[test]
fn a_history_that_has_been_dropped_is_counted_as_lost() {
    let script = &mut Script::new(2);
    script.on_mutex(0, 1, 7, 2);
    // Each stretch is as long as all that come after it together, so that no two can be merged.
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
    let woken = (end, Event::Woken { thread: ThreadId(1), by: thread, how: WakeKind::Plain });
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
        plans in prop::collection::vec(prop::collection::vec((0..8, 1..200_u64, 0..50_u64, 1..=3_u32), 0..12), 3),
    ) {
        let script = &mut Script::new(3);
        for (plan, id) in plans.into_iter().zip(1..) {
            let (mut now, thread) = (0, ThreadId(id));
            for (kind, length, rest, waker) in plan {
                let reclaim = Some(Hold { cause: Cause::Memory, note: None });
                let end = now + length;
                match kind {
                    0 => script.writes([now, end], id),
                    1 => script.on_futex(now, id, 7).wakes(end, id, Some(waker).filter(|&other| other != id)),
                    2 => script.on_lock(now, id, Some(waker)).wakes(end, id, None),
                    5 => script.on_mutex(now, id, waker, waker).wakes(end, id, Some(waker).filter(|&other| other != id)),
                    6 => script.awaits(now, id, Awaits::Reader).wakes(end, id, Some(waker).filter(|&other| other != id)),
                    7 => script.awaits(now, id, Awaits::Answer).wakes(end, id, Some(waker).filter(|&other| other != id)),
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
        let stalled: Nanos = intervals.iter().map(|interval| interval.total.causes_ns.stalled()).sum();
        prop_assert_eq!(stalled, summary.total.causes_ns.stalled());
        for stall in stalls {
            prop_assert_eq!(stall.causes_ns.total(), stall.latency_ns);
            prop_assert!(stall.chain.links.windows(2).all(|pair| pair[1].during.0 >= pair[0].during.0 && pair[1].during.1 <= pair[0].during.1));
        }
    }
}
