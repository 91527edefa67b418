//! Which plain sleeps are waits, and for whom.

use super::script::{MS, Script};
use crate::model::CallKind::{Accept, EpollWait, Futex, Read, Sleep};
use crate::model::*;

const NONE: [&str; 0] = [];
const HANDLING_REQUEST: Evidence = Evidence {
    awaits: None,
    is_handling_request: true,
    is_sole: false,
    is_again: false,
    is_local: false,
};

#[test]
fn while_a_request_is_handled_the_part_in_which_the_waker_was_held_up_is_a_stall() {
    let script = |evidence| {
        let mut script = Script::new(2);
        script.writes([0, 150], 2).in_call(100, 1, Futex, evidence).idles(200, 2, EpollWait);
        script.wakes(400, 2, None).writes([400, 900], 2).wakes(1000, 1, Some(2));
        script
    };
    assert_eq!(script(Evidence::default()).chains(1), NONE);
    let script = &mut script(HANDLING_REQUEST);
    assert_eq!(script.chains(1), ["1:thread:550 2:disk:550 device"]);
    assert_eq!(
        [Cause::Thread, Cause::Idle, Cause::Running].map(|cause| script.time(1, cause)),
        [550, 350, 4100]
    );
    // The disk held both up.
    assert_eq!(script.summary(5000).interference, []);
}

#[test]
fn a_servers_thread_waits_for_a_stalled_one_only_while_it_handles_a_request() {
    for (evidence, stalls) in [(Evidence::default(), 0), (HANDLING_REQUEST, 1)] {
        let reply = Reply { thread: Some(ThreadId(1)), latency: MS, ..Reply::default() };
        let script = &mut Script::new(2);
        script.at(5, [Event::Reply(reply)]).in_call(10, 1, Futex, evidence);
        assert_eq!(script.writes([10, 500], 2).wakes(500, 1, Some(2)).chains(1).len(), stalls);
    }
}

/// As PostgreSQL's background writer is, beside a backend that a limit holds in every commit.
#[test]
fn a_sleeper_is_idle_if_its_stalled_waker_served_other_requests_meanwhile() {
    for (replies, apart, stalls) in [(1, 100, 1), (2, 0, 1), (5, 100, 0)] {
        let script = &mut Script::new(2);
        script.idles(10, 1, EpollWait);
        for turn in 0..5 {
            script.writes([10 + turn * 100, 109 + turn * 100], 2);
        }
        let reply = Reply { thread: Some(ThreadId(2)), latency: MS, ..Reply::default() };
        (0..replies).for_each(|turn| _ = script.at(509 - turn * apart, [Event::Reply(reply)]));
        assert_eq!(script.wakes(510, 1, Some(2)).chains(1).len(), stalls, "{replies} replies");
    }
}

#[test]
fn a_request_waits_for_the_stalled_thread_that_hands_its_work_on_to_an_idle_one() {
    for (by, chain) in [(Some(3), "1:thread:495 3:disk:495 device"), (None, "")] {
        let script = &mut Script::new(2);
        script.at(0, [Event::Reply(Reply { thread: Some(ThreadId(2)), ..Reply::default() })]);
        script
            .born(0, 3, 2)
            .on_futex(0, 2, 7)
            .in_call(0, 1, Futex, HANDLING_REQUEST)
            .writes([0, 495], 3);
        assert_eq!(script.wakes(496, 2, by).wakes(500, 1, Some(2)).chains(1).concat(), chain);
    }
}

#[test]
fn a_timer_a_signal_an_exit_or_a_thread_at_ease_is_no_answer() {
    let chains = |by, how| {
        Script::new(3).on_futex(0, 1, 7).writes([0, 500], 2).wakes_as(500, 1, by, how).chains(1)
    };
    assert_eq!(chains(Some(2), WakeKind::Plain), ["1:thread:500 2:disk:500 device"]);
    for (by, how) in
        [(None, WakeKind::Plain), (Some(3), WakeKind::Plain), (Some(2), WakeKind::NoAnswer)]
    {
        assert_eq!(chains(by, how), NONE, "{by:?} {how:?}");
    }
}

#[test]
fn a_pool_of_any_size_that_slept_before_its_waker_had_work_is_idle() {
    for (size, rests) in [(1, true), (1, false), (20, true), (20, false)] {
        let script = &mut Script::new(21);
        if rests {
            script.idles(0, 21, EpollWait).wakes(5, 21, None);
        }
        script.writes([5, 500], 21);
        (1..=size).for_each(|id| _ = script.on_futex(0, id, 7).wakes(500, id, Some(21)));
        assert_eq!(script.chains(size).len(), usize::from(!rests), "{size} {rests}");
    }
}

#[test]
fn many_short_waits_of_the_waker_are_no_evidence_but_a_few_long_ones_are() {
    for (each, waited) in [(10, 0), (100, 990)] {
        let script = &mut Script::new(2);
        (0..1000).step_by(each as usize).for_each(|at| _ = script.writes([at, at + each - 1], 2));
        assert_eq!(script.on_futex(0, 1, 7).wakes(1000, 1, Some(2)).time(1, Cause::Thread), waited);
    }
}

#[test]
fn only_a_writer_may_have_paused_before_its_stall() {
    for (call, pause, stalls) in [(Read, 40, 1), (Read, 400, 0), (Futex, 40, 0)] {
        let script = &mut Script::new(2);
        script.idles(0, 2, Sleep).wakes(pause, 2, None).writes([pause, 1000], 2);
        assert_eq!(
            script.idles(0, 1, call).wakes(1000, 1, Some(2)).chains(1).len(),
            stalls,
            "{call} {pause}"
        );
    }
}

#[test]
fn timed_slices_are_one_wait() {
    let script = &mut Script::new(2);
    script.writes([0, 1990], 2).ticks(2000);
    for slice in 0..40 {
        script.on_futex(slice * 50, 1, 7).wakes(slice * 50 + 49, 1, (slice == 39).then_some(2));
    }
    assert_eq!(script.chains(1), ["1:thread:1960 2:disk:1990 device"]);
    assert_eq!([Cause::Thread, Cause::Idle].map(|cause| script.time(1, cause)), [1960, 0]);
    let stall = script.play(5000).0.into_iter().find(|stall| stall.who.tid == Some(1)).unwrap();
    assert_eq!((stall.began, stall.latency_ns), (0, 1999 * MS));
}

#[test]
fn timed_slices_are_one_wait_whichever_of_their_events_are_withheld() {
    let thread = ThreadId(1);
    let (wake, runs) = (Event::Wake { thread }, Event::OnCpu { thread, cpu: 1 });
    // Where neither is seen, the millisecond between the two slices passes for sleep.
    for (seen, slept) in [(vec![wake], 1960), (vec![runs], 1960), (vec![], 1961)] {
        let script = &mut Script::new(2);
        script.writes([0, 1990], 2).ticks(2000);
        for slice in 0..40 {
            script.on_futex(slice * 50, 1, 7);
            match slice {
                30 => script.at(slice * 50 + 49, seen.clone()),
                _ => script.wakes(slice * 50 + 49, 1, (slice == 39).then_some(2)),
            };
        }
        assert_eq!(script.chains(1), [format!("1:thread:{slept} 2:disk:1990 device")], "{seen:?}");
    }
}

#[test]
fn slices_stay_one_wait_across_the_conditions_mutex_but_not_across_work() {
    let locks: fn(&mut Script, Nanos) =
        |script, at| _ = script.on_mutex(at, 1, 8, 3).wakes(at + 1, 1, Some(3));
    let names_no_owner: fn(&mut Script, Nanos) =
        |script, at| _ = script.on_futex(at, 1, 8).wakes(at + 1, 1, Some(3));
    let writes: fn(&mut Script, Nanos) = |script, at| _ = script.writes([at, at + 1], 1);
    for (between, slept) in
        [([locks, names_no_owner], 1800), ([locks, writes], 405), ([writes, locks], 405)]
    {
        let script = &mut Script::new(3);
        script.writes([0, 1995], 2).ticks(2000);
        for slice in 0..40 {
            script.on_futex(slice * 50, 1, 7).wakes(slice * 50 + 45, 1, (slice == 39).then_some(2));
        }
        between[0](script, 1546);
        between[1](script, 1548);
        assert_eq!(script.time(1, Cause::Thread), slept);
        assert_eq!(script.chains(1).len(), 1);
    }
}

#[test]
fn a_queue_for_a_mutex_leads_to_the_owner_that_computes() {
    let script = &mut Script::new(4);
    for id in 1..=3 {
        script.on_mutex(0, id, 7, 4).wakes(504 - Nanos::from(id), id, Some(id + 1));
    }
    let summary = script.summary(1000);
    let [finding] = &summary.findings[..] else { panic!("{:?}", summary.findings) };
    let held = finding.victim.iter().chain(&finding.also).map(|victim| victim.held_ns / MS);
    assert_eq!((finding.kind, finding.culprit.as_ref().unwrap().pid), (FindingKind::Lock, Some(4)));
    assert_eq!(Vec::from_iter(held), [503, 502, 501]);
    let blamed = summary.interference.iter().map(|row| (&*row.cgroup, &*row.culprit, row.ns / MS));
    assert_eq!(Vec::from_iter(blamed), [("/1", "/4", 503), ("/2", "/4", 502), ("/3", "/4", 501)]);
    assert_eq!(script.chains(1), ["1:lock:503 4:running:501 running"]);
}

#[test]
fn those_behind_an_owner_that_waits_for_work_are_idle_too() {
    for (call, chains) in [
        (Accept, &[][..]),
        (Sleep, &["1:lock:1000 2:idle:1000 idle", "1:lock:2000 2:idle:2000 idle"]),
    ] {
        let script = &mut Script::new(2);
        script.idles(0, 2, call).on_mutex(0, 1, 7, 2).ticks(2000).wakes(2000, 2, None);
        assert_eq!(script.wakes(2000, 1, Some(2)).chains(1), chains);
        assert_eq!(script.time(1, Cause::Lock), 1000 * chains.len() as Nanos);
    }
}

#[test]
fn a_mutex_that_has_changed_hands_is_put_down_to_its_new_owner() {
    let script = &mut Script::new(3);
    script.on_mutex(0, 1, 7, 3).on_mutex(0, 2, 7, 3).wakes(10, 2, Some(3)).writes([10, 4000], 2);
    assert_eq!(script.ticks(2000).chains(1)[0], "1:thread:990 2:disk:990 device");
}

#[test]
fn a_deadlock_on_mutexes_is_reported_while_nothing_wakes() {
    for threads in 1..=3 {
        let script = &mut Script::new(threads);
        (1..=threads).for_each(|id| _ = script.on_mutex(0, id, id, id % threads + 1));
        let links = String::from_iter((1..=threads).map(|id| format!("{id}:lock:1000 ")));
        assert_eq!(script.ticks(5000).chains(1), [links + "cycle"]);
        let verdict = script.summary(5000).findings[0].clone();
        assert_eq!(
            (verdict.kind, verdict.certain, verdict.lost_ns),
            (FindingKind::Lock, true, 5000 * MS)
        );
        assert_eq!(script.time(1, Cause::Lock), 5000);
    }
}

#[test]
fn so_is_one_that_has_only_just_closed() {
    let script = &mut Script::new(2);
    script.on_mutex(0, 1, 1, 2).on_mutex(50, 2, 2, 1);
    assert_eq!(script.ticks(5000).chains(1), ["1:lock:1000 2:lock:950 cycle"]);
}

#[test]
fn two_that_take_turns_on_a_futex_contend_for_it_unless_it_is_a_barrier() {
    for (how, waited) in [(WakeKind::Plain, 300), (WakeKind::Broadcast, 0)] {
        let script = &mut Script::new(2);
        script.on_futex(0, 2, 7).wakes_as(100, 2, Some(1), how);
        assert_eq!(
            script.on_futex(200, 1, 7).wakes_as(500, 1, Some(2), how).time(1, Cause::Lock),
            waited
        );
    }
}

#[test]
fn so_they_do_if_the_holder_sleeps_for_a_set_time_but_not_if_it_waits_for_work() {
    for (call, waited) in [(Sleep, 300), (Accept, 0)] {
        let script = &mut Script::new(2);
        script.on_futex(0, 2, 7).wakes(100, 2, Some(1)).idles(110, 2, call).on_futex(200, 1, 7);
        assert_eq!(script.wakes(499, 2, None).wakes(500, 1, Some(2)).time(1, Cause::Lock), waited);
    }
}

#[test]
fn a_writer_is_in_trouble_only_if_it_serves_or_its_reader_is_stalled() {
    let script = |awaited, serves: bool, is_stalled: bool| {
        let mut script = Script::new(2);
        script.at(
            0,
            serves.then(|| Event::Reply(Reply { thread: Some(ThreadId(1)), ..Reply::default() })),
        );
        if is_stalled {
            script.writes([0, 500], 2);
        }
        script.awaits(0, 1, awaited).wakes(500, 1, Some(2));
        assert_eq!(script.time(1, Cause::Backpressure), 500);
        script
    };
    assert_eq!(
        script(Awaits::Reader, false, true).chains(1),
        ["1:backpressure:500 2:disk:500 device"]
    );
    assert_eq!(
        script(Awaits::Reader, true, false).chains(1),
        ["1:backpressure:500 2:running:500 running"]
    );
    assert_eq!(
        script(Awaits::Reader, true, false).summary(1000).findings[0].kind,
        FindingKind::Backpressure
    );
    for mut script in [script(Awaits::Reader, false, false), script(Awaits::Client, true, false)] {
        assert_eq!(script.chains(1), NONE);
        assert!(script.summary(1000).findings.iter().all(|finding| finding.victim.is_none()));
    }
}

#[test]
fn a_wait_for_another_machine_is_a_stall_only_with_a_client_behind_it() {
    for (is_handling_request, chains) in [(true, &["1:peer:599 peer"][..]), (false, &[])] {
        let script = &mut Script::new(1);
        let asked = Evidence {
            awaits: Some(Awaits::Answer),
            is_sole: true,
            is_handling_request,
            ..Evidence::default()
        };
        // One answer takes two slices, and is followed by many that are prompt.
        script.in_call(0, 1, CallKind::Poll, asked).wakes(300, 1, None);
        script
            .in_call(301, 1, CallKind::Poll, Evidence { is_again: true, ..asked })
            .wakes(600, 1, None);
        (600..900).step_by(10).for_each(|at| {
            _ = script.in_call(at, 1, CallKind::Poll, asked).wakes(at + 10, 1, None)
        });
        assert_eq!(script.chains(1), chains);
        assert_eq!(script.time(1, Cause::Peer), 899);
    }
}
