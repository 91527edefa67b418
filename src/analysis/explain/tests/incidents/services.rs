//! What holds up a service: locks, limits, memory and its own threads, and for how long.

use super::*;

#[test]
fn a_disk_that_pauses_twice_makes_two_incidents_each_reported_as_it_opens_and_closes() {
    let script =
        &mut writer(60_000, |now| if [5000, 45_000].contains(&(now / 10 * 10)) { 1499 } else { 9 });
    let reported = script.reports(60_000).into_iter().filter_map(|report| match report {
        Report::Finding(it) => Some((it.id, it.open, it.from_ns / MS, it.detail)),
        _ => None,
    });
    let expected = [(1, true, 5000), (1, false, 5000), (2, true, 45_000), (2, false, 45_000)];
    assert_eq!(
        Vec::from_iter(reported),
        expected.map(|(id, open, from)| (id, open, from, Some(D::Paused)))
    );
    let mut found = Vec::from_iter(
        incidents(script, 60_000)
            .iter()
            .map(|finding| (finding.id, finding.open, finding.held_ns / MS)),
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
fn a_pool_behind_a_mutex_is_held_up_once_and_the_lock_stays_in_the_verdict() {
    let script = &mut server(13);
    script.writes([1000, 2700], 13);
    for id in 1..=12 {
        script.on_mutex(1000, id, 7, 13).wakes(2700, id, Some(13));
    }
    let [verdict] = &incidents(script, 3000)[..] else { panic!("not one") };
    let reported =
        (verdict.held_ns / MS, verdict.lost_ns / MS, verdict.victim.as_ref().unwrap().threads);
    assert_eq!(reported, (1700, 13 * 1700, 13));
    assert_eq!(verdict.lock.as_ref().unwrap().holder.as_ref().unwrap().comm, "13".into());
}

#[test]
fn late_replies_lead_to_the_client_that_ended_the_waits() {
    let (script, handling) =
        (&mut server(3), Evidence { is_handling_request: true, ..Evidence::default() });
    script.born(0, 4, 4).idles(900, 3, Poll).wakes(7000, 3, Some(4));
    for (id, waker) in [(1, 3), (2, 1)] {
        let end = 7000 + Nanos::from(id);
        script.in_call(1000, id, Futex, handling).wakes(end, id, Some(waker));
        script.at(end, [reply(id, end - 1000)]);
    }
    let [verdict] = &incidents(script, 8000)[..] else { panic!("not one") };
    assert_eq!(
        (verdict.kind, verdict.detail, verdict.certain),
        (K::Application, Some(D::Waiting), true)
    );
    assert_eq!(
        verdict.text,
        "db/1 was held up for 6.00 s by its client 4/4. Its replies took up to 6.00 s, against 2.00 ms usually."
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
    let said = script
        .summary(5000)
        .findings
        .iter()
        .map(|finding| (finding.kind, finding.severity))
        .collect::<Vec<_>>();
    assert_eq!(said, [(K::NotIoBound, Severity::Normal), (K::Lock, Severity::Bottleneck)]);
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
    assert_eq!(Vec::from_iter(findings.iter().map(|finding| finding.kind)), [K::IoLimit]);
}

#[test]
fn a_brief_limit_does_not_hide_a_disk_that_others_wait_for_longer() {
    let (script, note) = (&mut Script::new(4), Some(NoteId(1)));
    let limit = Note { cgroup: Some("/backup".into()), ..Note::default() };
    script.at(0, [Event::Note(NoteId(1), limit.into())]);
    script.sleeps(100, 1, Site { note, ..Site::default() }, Some(Reason::Dirty));
    for (turn, id) in (0..100).flat_map(|turn| (2..=4).map(move |id| (turn, id))) {
        let from = turn * 30 + Nanos::from(id) * 5;
        script.writes([from, from + 5], id).idles(from + 5, id, CallKind::Sleep);
        script.wakes(from + 29, id, None);
    }
    let findings = &script.wakes(300, 1, None).summary(3000).findings;
    assert_eq!(
        Vec::from_iter(findings.iter().map(|finding| finding.kind)),
        [K::IoLimit, K::Device]
    );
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
    let found = incidents(script, 2100)
        .iter()
        .map(|finding| (finding.kind, finding.lost_ns / MS))
        .collect::<Vec<_>>();
    assert_eq!(found, [(K::IoLimit, 2000)]);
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
        assert_eq!(
            Vec::from_iter(incidents(script, 4100).iter().map(|finding| finding.kind)),
            kinds
        );
    }
}
