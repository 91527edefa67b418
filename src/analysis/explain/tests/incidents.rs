//! Incidents: their roots, their victims, their time, and how sure they are.

use std::sync::Arc;

use super::script::{MS, Script};
use crate::model::CallKind::{EpollWait, Futex, Poll, Syncfs};
use crate::model::{Detail as D, FindingKind as K, *};

/// Thread 1 writes back to back, each taking as many milliseconds as `latency` says for its start.
fn writer(end: Nanos, latency: impl Fn(Nanos) -> Nanos) -> Script {
    let (mut script, mut now) = (Script::new(1), 0);
    while now < end {
        script.writes([now, now + latency(now)], 1);
        now += latency(now) + 1;
    }
    script.ticks(end);
    script
}

fn incidents(script: &mut Script, end: Nanos) -> Vec<Finding> {
    script.summary(end).findings.iter().filter(|it| !it.steady).cloned().collect()
}

fn reads(script: &mut Script) -> &mut Script {
    for (_, event) in &mut script.0 {
        if let Event::Queued(request) = event {
            request.op = Op::Read;
        }
    }
    script
}

#[test]
fn a_disk_that_pauses_twice_makes_two_incidents_each_told_as_it_opens_and_closes() {
    let script =
        &mut writer(60_000, |now| if [5000, 45_000].contains(&(now / 10 * 10)) { 1499 } else { 9 });
    let told = script.reports(60_000).into_iter().filter_map(|report| match report {
        Report::Finding(it) => Some((it.id, it.open, it.from_ns / MS, it.detail)),
        _ => None,
    });
    let expected = [(1, true, 5000), (1, false, 5000), (2, true, 45_000), (2, false, 45_000)];
    assert_eq!(
        Vec::from_iter(told),
        expected.map(|(id, open, from)| (id, open, from, Some(D::Paused)))
    );
    let mut found = Vec::from_iter(
        incidents(script, 60_000).iter().map(|it| (it.id, it.open, it.held_ns / MS)),
    );
    found.sort_unstable();
    assert_eq!(found, [(1, false, 1499), (2, false, 1499)]);
}

#[test]
fn an_incident_that_outlasts_what_is_recent_stays_one_and_is_counted_once() {
    let script = &mut writer(100_000, |now| if (4000..94_000).contains(&now) { 35 } else { 10 });
    let [slower] = &incidents(script, 100_000)[..] else { panic!("not one") };
    assert_eq!((slower.kind, slower.detail, slower.certain), (K::Device, Some(D::Slower), true));
    let AwaitedRequests { mean_ns, usual_ns, .. } = slower.requests.unwrap();
    assert_eq!((mean_ns.div_ceil(MS), usual_ns), (35, Some(10 * MS)));
    assert!(slower.held_ns.abs_diff(2500 * 25 * MS) < 1000 * MS, "{}", slower.text);

    let script = &mut Script::new(2);
    script.on_lock(0, 1, Some(2)).wakes(70_000, 1, Some(2)).ticks(80_000);
    let [lock] = &incidents(script, 80_000)[..] else { panic!("not one") };
    assert_eq!([lock.held_ns / MS, lock.lost_ns / MS, lock.count], [70_000, 70_000, 1]);
}

#[test]
fn reads_that_may_have_left_a_cache_are_not_certainly_the_devices_doing() {
    let script = &mut writer(4000, |now| if now < 2000 { 1 } else { 12 });
    let verdict = incidents(reads(script), 4000).remove(0);
    assert_eq!((verdict.kind, verdict.certain), (K::Device, false));
    assert!(verdict.evidence.contains("pattern changed"), "{}", verdict.evidence);
}

#[test]
fn a_disk_that_is_slow_throughout_is_named_at_its_latency() {
    for latency in [30, 300] {
        let verdict = writer(4000, |_| latency).summary(4000).findings[0].clone();
        assert_eq!((verdict.severity, verdict.kind), (Severity::Bottleneck, K::Device));
        assert!(verdict.text.contains("sda, which is slow"), "{}", verdict.text);
        assert_eq!(verdict.requests.unwrap().mean_ns, latency * MS);
    }
}

#[test]
fn with_no_contrast_a_busy_neighbour_is_undetermined() {
    let script = &mut Script::new(2);
    for turn in 0..50 {
        script
            .request([turn * 40, turn * 40 + 40], 2, 1 << 20)
            .writes([turn * 40 + 1, turn * 40 + 41], 1);
    }
    let verdict = script.summary(2001).findings[0].clone();
    assert_eq!(
        (verdict.kind, verdict.certain, verdict.culprit.unwrap().pid),
        (K::Unknown, false, None)
    );
    assert!(verdict.evidence.contains("without that neighbour"), "{}", verdict.evidence);
}

#[test]
fn a_sync_waits_for_whoever_dirtied_the_pages_unless_it_writes_them_itself() {
    for (flusher, culprit) in [(None, Some(2)), (Some(ThreadId(1)), None)] {
        let script = &mut Script::new(2);
        (0..20).for_each(|turn| _ = script.request([turn * 50, turn * 50 + 50], 2, 1 << 20));
        for (_, event) in &mut script.0 {
            if let Event::Queued(request) = event {
                (request.origin, request.flusher) = (Origin::Writeback, flusher);
            }
        }
        let site = Site { call: Some(Syncfs), ..Site::default() };
        script.sleeps(0, 1, site, Some(Reason::Other)).wakes(1000, 1, None);
        let verdict = script.summary(1100).findings[0].clone();
        assert_eq!((verdict.culprit.unwrap().pid, verdict.held_ns / MS), (culprit, 1000));
    }
}

/// Threads 1 to `count` are one process, which has answered promptly.
fn server(count: u32) -> Script {
    let mut script = Script::new(0);
    (1..=count).for_each(|id| _ = script.born(0, id, 1));
    for (_, event) in &mut script.0 {
        if let Event::Thread(thread) = event {
            *thread = Arc::new(Thread { process_comm: "db".into(), ..Thread::clone(thread) });
        }
    }
    (0..100).for_each(|at| _ = script.at(at * 10, [reply(1, 2)]));
    script
}

fn reply(id: u32, milliseconds: Nanos) -> Event {
    let (thread, latency) = (Some(ThreadId(id)), milliseconds * MS);
    Event::Reply(Reply { thread, reader: thread, connection: id, latency, ..Reply::default() })
}

#[test]
fn a_pool_behind_a_mutex_is_held_up_once_and_the_lock_stays_in_the_verdict() {
    let script = &mut server(13);
    script.writes([1000, 2700], 13);
    for id in 1..=12 {
        script.on_mutex(1000, id, 7, 13).wakes(2700, id, Some(13));
    }
    let [verdict] = &incidents(script, 3000)[..] else { panic!("not one") };
    let told =
        (verdict.held_ns / MS, verdict.lost_ns / MS, verdict.victim.as_ref().unwrap().threads);
    assert_eq!(told, (1700, 13 * 1700, 13));
    assert_eq!(verdict.lock.as_ref().unwrap().holder.as_ref().unwrap().comm, "13".into());
}

#[test]
fn late_replies_lead_to_the_client_that_ended_the_waits() {
    let (script, in_hand) = (&mut server(3), Evidence { in_hand: true, ..Evidence::default() });
    script.born(0, 4, 4).idles(900, 3, Poll).wakes(7000, 3, Some(4));
    for (id, waker) in [(1, 3), (2, 1)] {
        let end = 7000 + Nanos::from(id);
        script.in_call(1000, id, Futex, in_hand).wakes(end, id, Some(waker));
        script.at(end, [reply(id, end - 1000)]);
    }
    let [verdict] = &incidents(script, 8000)[..] else { panic!("not one") };
    assert_eq!(
        (verdict.kind, verdict.detail, verdict.certain),
        (K::Application, Some(D::Waiting), true)
    );
    assert_eq!(
        verdict.text,
        "db/1 answered in up to 6.00 s for 6.00 s, held up by its client 4/4; it usually takes 2.00 ms."
    );
}

#[test]
fn late_replies_lead_to_the_thread_that_was_computing() {
    let script = &mut server(2);
    let unread = Reply {
        thread: Some(ThreadId(1)),
        latency: 600 * MS,
        unread: 600 * MS,
        ..Reply::default()
    };
    script.idles(1000, 1, EpollWait).wakes(1600, 1, None).at(1600, [Event::Reply(unread)]);
    let verdict = incidents(script, 2000).remove(0);
    assert_eq!((verdict.kind, verdict.detail), (K::Application, Some(D::Computing)));
    assert_eq!((verdict.culprit.unwrap().comm, verdict.held_ns / MS), (Some("2".into()), 598));
}

#[test]
fn a_standby_is_no_incident_and_ranks_below_the_all_clear() {
    let script = &mut Script::new(2);
    let (call, cause, holder) = (Some(CallKind::Flock), Some(Cause::Lock), Some(ThreadId(2)));
    script.idles(0, 2, CallKind::Sleep).sleeps(
        0,
        1,
        Site { call, cause, holder, ..Site::default() },
        None,
    );
    script.at(0, [Event::Since(ThreadId(1), None)]);
    let said =
        script.summary(5000).findings.iter().map(|it| (it.kind, it.severity)).collect::<Vec<_>>();
    assert_eq!(said, [(K::NotIoBound, Severity::Normal), (K::Lock, Severity::Bottleneck)]);
}

#[test]
fn a_job_is_an_incident_only_if_it_is_starved_and_by_a_stranger() {
    for (wait, waker, is_incident) in [(15, None, false), (45, None, true), (45, Some(2), false)] {
        let (script, [job, rival]) = (&mut Script::new(2), [1, 2].map(ThreadId));
        for at in (0..3000).step_by(50) {
            script
                .at(at, [Event::OffCpu { thread: rival, runnable: false }])
                .idles(at, 1, EpollWait);
            let woken = |by| Event::Woken { thread: job, by: ThreadId(by), how: WakeKind::Plain };
            script
                .at(at + 1, waker.map(woken))
                .at(at + 1, [Event::Wake { thread: job }, Event::OnCpu { thread: rival, cpu: 1 }]);
            script.at(
                at + 1 + wait,
                [
                    Event::OffCpu { thread: rival, runnable: false },
                    Event::OnCpu { thread: job, cpu: 1 },
                ],
            );
        }
        let verdict = script.summary(3000).findings[0].clone();
        assert_eq!((verdict.kind, !verdict.steady), (K::Cpu, is_incident));
        assert_eq!(verdict.culprit.unwrap().pid, Some(2));
    }
}

#[test]
fn a_supervisor_that_a_stalled_job_wakes_is_no_victim_and_a_reader_of_a_pipe_is() {
    for (call, also) in [(EpollWait, 0), (CallKind::Read, 1)] {
        let script = &mut writer(1000, |_| 9);
        script.born(0, 2, 2).idles(1000, 2, call).writes([1000, 3000], 1).wakes(3000, 2, Some(1));
        let [verdict] = &incidents(script, 3100)[..] else { panic!("not one") };
        assert_eq!((verdict.victim.as_ref().unwrap().pid, verdict.also.len()), (Some(1), also));
    }
}

/// Thread 1 waits so many milliseconds for each of a reply's 30 writes.
fn answer_after_writes(script: &mut Script, mut now: Nanos, latency: Nanos) -> Nanos {
    for _ in 0..30 {
        script.writes([now, now + latency], 1);
        now += latency;
    }
    script.at(now, [reply(1, 30 * latency)]);
    now
}

#[test]
fn replies_that_are_always_slow_are_an_incident_only_if_the_disk_is_slow() {
    for (latency, severity) in [(5, Severity::Bottleneck), (40, Severity::Incident)] {
        let script = &mut Script::new(1);
        let end = (0..20).fold(0, |now, _| answer_after_writes(script, now, latency));
        let verdict = script.summary(end + 1).findings[0].clone();
        assert_eq!((verdict.kind, verdict.severity), (K::Device, severity), "{}", verdict.text);
        assert_eq!(verdict.certain, severity == Severity::Incident, "{}", verdict.evidence);
    }
}

#[test]
fn a_writer_that_waits_for_the_flusher_is_not_its_own_neighbour() {
    let script = &mut Script::new(2);
    (0..20).for_each(|turn| _ = script.request([turn * 50, turn * 50 + 50], 1, 4 << 20));
    for (_, event) in &mut script.0 {
        match event {
            Event::Queued(request) => request.origin = Origin::Writeback,
            Event::Thread(thread) if thread.id == ThreadId(2) => {
                *thread = Arc::new(Thread { kernel: true, ..Thread::clone(thread) });
            }
            _ => {}
        }
    }
    let site = Site { call: Some(CallKind::Write), ..Site::default() };
    script.sleeps(0, 1, site, Some(Reason::Other)).writes([0, 1000], 2).wakes(1000, 1, Some(2));
    let verdict = script.summary(1100).findings[0].clone();
    assert_eq!((verdict.kind, verdict.severity), (K::Device, Severity::Bottleneck));
    assert!(verdict.evidence.contains("in write"), "{}", verdict.evidence);
}

#[test]
fn long_requests_that_come_all_along_beside_quick_ones_are_no_incident() {
    for (every, severity) in [(500, Severity::Bottleneck), (50_000, Severity::Incident)] {
        let script = &mut server(2);
        (100..1000).for_each(|at| _ = script.at(at * 10, [reply(1, 2)]));
        script.idles(0, 1, EpollWait);
        (400..10_000).step_by(every).for_each(|at| _ = script.at(at, [reply(2, 350)]));
        let verdict = script.summary(10_000).findings[0].clone();
        assert_eq!((verdict.kind, verdict.severity), (K::Application, severity), "{every}");
    }
}

#[test]
fn one_commit_behind_a_neighbours_data_stays_an_incident_though_later_ones_are_quick() {
    let script = &mut Script::new(2);
    (50..400).for_each(|turn| _ = script.request([turn * 20, turn * 20 + 20], 2, 1 << 20));
    let site = Site { call: Some(CallKind::Fsync), ..Site::default() };
    for at in (0..8000).step_by(50).filter(|at| !(1001..1400).contains(at)) {
        let end = if at == 1000 { 1390 } else { at + 10 };
        script.request([end - 10, end], 1, 4096);
        script.sleeps(at, 1, site, Some(Reason::Disk)).wakes(end, 1, None);
    }
    let [verdict] = &incidents(script, 8000)[..] else { panic!("not one") };
    assert_eq!((verdict.kind, verdict.culprit.as_ref().unwrap().pid), (K::Neighbour, Some(2)));
    assert!((330..=390).contains(&(verdict.held_ns / MS)), "{}", verdict.text);
}

#[test]
fn a_rival_is_no_incident_to_a_server_that_mostly_waits_behind_its_own_threads() {
    for (own_turns, is_incident) in [(3, false), (0, true)] {
        let script = &mut server(2);
        script.born(0, 3, 3).idles(0, 2, EpollWait).idles(0, 3, EpollWait);
        for turn in 100..400 {
            let rival = ThreadId(if turn % 4 < own_turns { 2 } else { 3 });
            let off = |thread, runnable| Event::OffCpu { thread, runnable };
            let on = |thread| Event::OnCpu { thread, cpu: 1 };
            let wake = Event::Wake { thread: rival };
            script.at(turn * 10, [wake, off(ThreadId(1), true), on(rival)]);
            script.at(turn * 10 + 9, [off(rival, false), on(ThreadId(1))]);
        }
        let verdict = script.summary(4000).findings[0].clone();
        assert_eq!((verdict.kind, !verdict.steady), (K::Cpu, is_incident), "{}", verdict.text);
    }
}

fn held(id: u32, cause: Option<Cause>) -> [Event; 1] {
    [Event::Held(ThreadId(id), cause.map(|cause| Hold { cause, note: None }))]
}

#[test]
fn a_server_that_computes_between_reclaims_is_short_of_memory() {
    for (reclaim, kind) in [(4, K::Memory), (0, K::Application)] {
        let script = &mut server(1);
        for at in (1000..3000).step_by(10).filter(|_| reclaim > 0) {
            script.at(at, held(1, Some(Cause::Memory))).at(at + reclaim, held(1, None));
        }
        let [verdict] = &incidents(script.at(3000, [reply(1, 2000)]), 3100)[..] else {
            panic!("not one")
        };
        assert_eq!(
            (verdict.kind, verdict.held_ns / MS / 100),
            (kind, 19 + reclaim / 4),
            "{}",
            verdict.text
        );
    }
}

#[test]
fn a_writer_that_a_limit_holds_gets_no_finding_for_a_trifle_beside_it() {
    let (script, note) = (&mut Script::new(1), Some(NoteId(1)));
    let limit = Note { cgroup: Some("/backup".into()), ..Note::default() };
    script.at(0, [Event::Note(NoteId(1), limit.into())]).writes([10, 20], 1);
    script.sleeps(100, 1, Site { note, ..Site::default() }, Some(Reason::Dirty));
    let findings = &script.wakes(2900, 1, None).summary(3000).findings;
    assert_eq!(Vec::from_iter(findings.iter().map(|it| it.kind)), [K::IoLimit]);
}

#[test]
fn a_wait_for_an_idle_disk_belongs_to_the_throttle_that_holds_the_service() {
    let script = &mut server(2);
    for id in [1, 2] {
        script.writes([900, 901], id).request([1000, 1001], id, 4096);
        script.sleeps(1000, id, Site::default(), Some(Reason::Disk)).wakes(2000, id, None);
    }
    script
        .at(1000, held(1, Some(Cause::IoLimit)))
        .at(2000, held(1, None))
        .at(2000, [reply(2, 1000)]);
    let found =
        incidents(script, 2100).iter().map(|it| (it.kind, it.lost_ns / MS)).collect::<Vec<_>>();
    assert_eq!(found, [(K::IoLimit, 2000)]);
}

#[test]
fn a_starved_job_loses_the_waits_at_both_ends_of_the_run_too() {
    let (script, [job, rival]) = (&mut Script::new(2), [1, 2].map(ThreadId));
    let off = |thread, runnable| Event::OffCpu { thread, runnable };
    let on = |thread| Event::OnCpu { thread, cpu: 1 };
    script.at(0, [off(job, true), off(rival, true), on(rival)]);
    for at in [1000, 2000] {
        script.at(at, [off(rival, true), on(job)]).idles(at + 1, 1, CallKind::Sleep);
        script.at(at + 1, [on(rival)]).at(at + 2, [Event::Wake { thread: job }]);
    }
    let [verdict] = &incidents(script, 3000)[..] else { panic!("not one") };
    assert_eq!((verdict.kind, verdict.culprit.as_ref().unwrap().pid), (K::Cpu, Some(2)));
    assert_eq!(verdict.held_ns / MS, 2996);
}

#[test]
fn a_disk_is_slow_if_every_third_write_takes_very_long() {
    let (script, mut now) = (&mut Script::new(1), 0);
    for latency in [150, 1, 1].repeat(20) {
        script.writes([now, now + latency], 1);
        now += latency;
    }
    let verdict = script.summary(now + 1).findings[0].clone();
    assert!(verdict.text.contains("which is slow"), "{}", verdict.text);
}

#[test]
fn a_fault_on_a_remote_file_belongs_to_the_shortage_of_memory_around_it() {
    let (fault, both) = (CallKind::PageFault, &[K::Memory, K::RemoteFs][..]);
    // In the last case the server answers nobody.
    for (call, each, kinds) in
        [(fault, 200, &[K::Memory][..]), (CallKind::Read, 200, both), (fault, 2000, both)]
    {
        let script = &mut server(2);
        let site = Site { call: Some(call), cause: Some(Cause::RemoteFs), ..Site::default() };
        script.at(1000, held(1, Some(Cause::Memory))).at(4000, held(1, None));
        for from in (1500..3500).step_by(each as usize) {
            script.sleeps(from, 2, site, None).wakes(from + each - 1, 2, None);
        }
        assert_eq!(Vec::from_iter(incidents(script, 4100).iter().map(|it| it.kind)), kinds);
    }
}

#[test]
fn a_thread_that_was_never_seen_to_run_is_not_surely_a_job_that_gives_way() {
    let (script, [thread, rival]) = (&mut Script::new(2), [1, 2].map(ThreadId));
    let (off, on) = (
        |thread| Event::OffCpu { thread, runnable: true },
        |thread| Event::OnCpu { thread, cpu: 1 },
    );
    script.at(0, [off(thread), off(rival), on(rival)]).at(2900, [off(rival), on(thread)]);
    let verdict = script.summary(2901).findings[0].clone();
    assert_eq!((verdict.kind, verdict.certain), (K::Cpu, false), "{}", verdict.evidence);
}

#[test]
fn a_programs_failed_write_comes_before_those_that_are_nobodys() {
    let script = &mut Script::new(1);
    for at in [1000, 9000, 9010, 9020] {
        script.request([at, at + 1], 1, 4096);
    }
    for (at, event) in &mut script.0 {
        match event {
            Event::Queued(request) if *at > 1000 * MS => request.owner = None,
            Event::Completed { errno, .. } => *errno = 5,
            _ => {}
        }
    }
    let found = incidents(script, 9100);
    assert_eq!(
        Vec::from_iter(found.iter().map(|it| (it.count, it.victim.is_some()))),
        [(1, true), (3, false)]
    );
}

#[test]
fn a_disk_that_takes_very_long_over_each_of_many_requests_has_not_paused() {
    let script = &mut Script::new(32);
    for (at, id) in (0..10).flat_map(|round| (1..=32).map(move |id| (round * 351, id))) {
        script.writes([at, at + 350], id);
    }
    let verdict = script.summary(3510).findings[0].clone();
    assert_eq!(verdict.kind, K::Device, "{}", verdict.text);
    assert_ne!(verdict.detail, Some(D::Paused), "{}", verdict.text);
    assert_eq!(verdict.requests.unwrap().mean_ns, 350 * MS);
}

/// Thread 2 has the disk for 40 ms at a time, from `came` on. Each of 1's writes ends right after one
/// of those, though now and then that is seen late.
fn in_step_with_a_neighbour(came: Nanos) -> Script {
    let mut script = Script::new(2);
    // The first are a little late by themselves.
    (0..came / 10)
        .for_each(|turn| _ = script.writes([turn * 10, turn * 10 + 1 + turn / 60 * 2], 1));
    for turn in 0..25 {
        let (from, late) = (came + turn * 42, if turn % 5 == 2 { 5 } else { 0 });
        script.request([from, from + 41], 2, 1 << 20).writes([from + 10, from + 42 + late], 1);
    }
    script
}

#[test]
fn a_neighbour_is_found_through_jitter_and_from_when_it_came() {
    for came in [0, 1000] {
        let verdict = in_step_with_a_neighbour(came).summary(came + 1100).findings[0].clone();
        assert_eq!((verdict.kind, verdict.certain), (K::Neighbour, true), "{}", verdict.text);
        assert!(verdict.from_ns >= came * MS, "{}", verdict.from_ns);
    }
}

#[test]
fn a_process_is_no_neighbour_of_its_successor_and_shows_what_is_usual() {
    for handover in (300..400).step_by(10) {
        let script = &mut Script::new(3);
        for (_, event) in &mut script.0 {
            if let Event::Thread(thread) = event
                && thread.id == ThreadId(3)
            {
                let successor = Arc::make_mut(thread);
                (successor.process_comm, successor.cgroup) = ("1".into(), Some("/1".into()));
            }
        }
        (0..handover).step_by(5).for_each(|at| _ = script.writes([at, at + 2], 1));
        for from in (handover..).step_by(20).take(60) {
            script.request([from, from + 17], 2, 1 << 20).writes([from + 1, from + 19], 3);
        }
        let verdict = script.summary(1600).findings[0].clone();
        let usual = verdict.requests.and_then(|requests| Some(requests.usual_ns? / MS));
        assert_eq!((verdict.kind, usual), (K::Neighbour, Some(2)), "at {handover}");
    }
}

#[test]
fn a_wait_for_a_place_in_a_queue_that_another_fills_is_that_ones_doing() {
    let script = &mut Script::new(2);
    (0..200).for_each(|turn| _ = script.request([turn * 10, turn * 10 + 10], 2, 1 << 16));
    for from in (0..20).map(|turn| turn * 100) {
        script.sleeps(from, 1, Site::default(), Some(Reason::Disk));
        script.request([from + 81, from + 91], 1, 4096).wakes(from + 91, 1, None);
    }
    let verdict = script.summary(2001).findings[0].clone();
    assert_eq!((verdict.kind, verdict.culprit.unwrap().pid), (K::Neighbour, Some(2)));
    assert_eq!(verdict.held_ns.div_ceil(10 * MS), 162);
}
