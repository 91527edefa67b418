//! Which reply times mean something. Thread 1 serves, and thread 2 is its client.

use super::script::{MS, Script};
use crate::model::CallKind::{EpollWait, Futex, Recv};
use crate::model::*;

const SERVER: Option<ThreadId> = Some(ThreadId(1));

fn reply(milliseconds: Nanos, is_watched: bool) -> Reply {
    let (connection, latency) = (Recv as u32, milliseconds * MS);
    Reply { thread: SERVER, reader: SERVER, connection, latency, is_watched, ..Reply::default() }
}

fn prompt() -> Event {
    Event::Reply(Reply { connection: 0, ..reply(1, true) })
}

/// The server's count, slow, waiting and parked; and the lengths of its slow replies.
fn counted(script: &mut Script, end: Nanos) -> ([u64; 4], Vec<(Nanos, bool)>) {
    let summary = script.summary(end);
    let replies = summary.processes.iter().find_map(|row| row.replies.clone()).unwrap();
    assert_eq!(summary.cgroups.iter().find_map(|row| row.replies.as_ref()), Some(&replies));
    let slow = script.reports(end).into_iter().filter_map(|report| match report {
        Report::SlowReply(reply) => Some((reply.latency_ns / MS, reply.ongoing)),
        _ => None,
    });
    ([replies.count, replies.slow, replies.waiting, replies.parked], slow.collect())
}

/// The client asks at 100 ms, and gets its answer at 600. Returns whether that was a wait, on which
/// both ends must agree.
fn is_real(script: &mut Script, is_watched: bool) -> bool {
    script
        .awaits(100, 2, Awaits::Answer)
        .wakes(600, 2, Some(1))
        .at(600, [Event::Reply(reply(500, is_watched))]);
    let ([_, slow, _, parked], reported) = counted(script, 1000);
    assert_eq!(
        (slow + parked, reported.len() as u64, script.time(2, Cause::Peer)),
        (1, slow, slow * 500)
    );
    assert_eq!(script.chains(2).len() as u64, slow);
    slow == 1
}

#[test]
fn an_event_loop_that_is_idle_or_answers_others_has_parked_the_request() {
    assert!(!is_real(Script::new(2).idles(101, 1, EpollWait).wakes(599, 1, None), true));
    let busy = &mut Script::new(2);
    (0..600).step_by(10).for_each(|at| _ = busy.at(at, [prompt()]));
    assert!(!is_real(busy, true));
}

#[test]
fn one_that_computes_or_has_a_stalled_worker_has_not() {
    assert!(is_real(Script::new(2).at(50, [prompt()]), true));
    let script = &mut Script::new(2);
    script.born(0, 3, 1).writes([102, 598], 3).idles(101, 1, EpollWait).wakes(599, 1, None);
    (0..600).step_by(10).for_each(|at| _ = script.at(at, [prompt()]));
    assert!(is_real(script, true));
    assert_eq!(script.chains(2), ["2:peer:500 3:disk:496 device"]);
}

#[test]
fn a_thread_that_waits_on_a_condition_keeps_the_request_unless_nothing_is_ever_prompt() {
    for was_prompt in [true, false] {
        let script = &mut Script::new(2);
        script.at(50, was_prompt.then(prompt));
        script.in_call(
            101,
            1,
            Futex,
            Evidence { is_handling_request: true, ..Evidence::default() },
        );
        assert_eq!(is_real(script.wakes(599, 1, None), false), was_prompt);
    }
}

#[test]
fn a_short_wait_that_the_servers_read_ends_is_one_for_the_answer() {
    let script = &mut Script::new(2);
    let (awaits, is_sole, is_local) = (Some(Awaits::Answer), true, true);
    let evidence = Evidence { awaits, is_sole, is_local, ..Evidence::default() };
    script.in_call(100, 2, Recv, evidence).wakes_as(110, 2, Some(1), WakeKind::NoAnswer);
    assert_eq!(script.time(2, Cause::Peer), 10);
}

#[test]
fn an_unanswered_request_is_reported_once_and_counts_as_waiting_only_while_it_is_open() {
    let script = &mut Script::new(1);
    script.idles(0, 1, EpollWait);
    for at in (200..=2000).step_by(200) {
        let unread = Reply { unread: at * MS, reader: None, ..reply(at, true) };
        script.at(
            at,
            [Event::Unanswered(
                [(unread, 3), (Reply { connection: 0, ..reply(at, true) }, 5)].into(),
            )],
        );
    }
    assert_eq!(counted(script, 2000), ([0, 0, 3, 0], vec![(1000, true)]));
    let verdict = script.summary(2000).findings[0].clone();
    assert_eq!((verdict.kind, verdict.certain), (FindingKind::Application, false));
    script.at(2100, [Event::Reply(reply(2100, true))]);
    assert_eq!(counted(script, 3000), ([1, 1, 0, 0], vec![(1000, true), (2100, false)]));
}

#[test]
fn sums_and_single_replies_make_one_distribution() {
    let sums = ReplySums {
        thread: ThreadId(1),
        latencies: vec![(2 * MS, 90), (8 * MS, 9)],
        time: 250 * MS,
        max: 8 * MS,
    };
    let summary = Script::new(1)
        .at(1, [Event::ReplySums(sums.into())])
        .at(700, [Event::Reply(reply(50, false))])
        .summary(900);
    let times = summary.processes[0].replies.clone().unwrap().latency_ns.unwrap();
    assert_eq!(
        [times.count, times.mean, times.p50 / MS, times.p99 / MS, times.max],
        [100, 3 * MS, 2, 8, 50 * MS]
    );
}
