//! Waits for a CPU: when they are an incident, and who is to blame.

use super::*;
use crate::analysis::Analysis;
use crate::recording::synthetic;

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

#[test]
fn a_starved_job_loses_the_waits_at_both_ends_of_the_run_too() {
    let [verdict] = &incidents(Script::new(2).starves(), 3000)[..] else { panic!("not one") };
    assert_eq!((verdict.kind, verdict.culprit.as_ref().unwrap().pid), (K::Cpu, Some(2)));
    assert_eq!(verdict.held_ns / MS, 2996);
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
fn busy_cpus_are_not_surely_harmless_if_waits_for_them_are_not_followed() {
    for sched in [false, true] {
        let features = Features { sched, ..Features::default() };
        let mut analysis = Analysis::new(Arc::new(Run { features, cpus: 1, ..synthetic::run() }));
        analysis.event(0, &Event::Cpu { cpu: 0, state: CpuState::Busy });
        analysis.event(2000 * MS, &Event::Clock);
        let Some(Report::Summary(summary)) = analysis.finish().pop() else { panic!("no summary") };
        let verdict = &summary.findings[0];
        assert_eq!((verdict.kind, verdict.certain), (K::Cpu, sched), "{verdict:?}");
        assert_eq!(verdict.evidence.contains("--why would settle it"), !sched);
    }
}

#[test]
fn a_thread_that_got_its_cpu_unseen_did_not_wait_for_it() {
    for runnable in [false, true] {
        let (script, thread) = (&mut Script::new(1), ThreadId(1));
        script.idles(10, 1, EpollWait).at(1000, [Event::Wake { thread }]);
        script.at(1150, [Event::OffCpu { thread, runnable }]);
        script.at(1151, [Event::Wake { thread }]).at(1152, [Event::OnCpu { thread, cpu: 1 }]);
        let (stalls, snapshots) = script.idles(1153, 1, EpollWait).play(3000);
        let summary = snapshots.last().unwrap();
        assert!(stalls.iter().all(|stall| stall.ongoing));
        assert_eq!(summary.findings[0].kind, K::NotIoBound);
        assert_eq!(summary.total.sched.unwrap().runqueue_ns, (1 + u64::from(runnable)) * MS);
        assert_eq!(summary.lost.causes[Loss::Switches], 1);
    }
}
