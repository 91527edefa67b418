//! A replay from a checkpoint, wherever that is put, equals a replay from the start.

use std::sync::Arc;

use proptest::collection::vec;
use proptest::option::of;
use proptest::prelude::*;
use proptest::sample::select;

use super::Checkpointer;
use crate::analysis::Analysis;
use crate::model::*;
use crate::recording::synthetic;

const THREADS: u32 = 4;

/// The ids are so few that events keep colliding, in any order, as they do when some are missed.
fn event() -> impl Strategy<Value = Event> {
    let (thread, slot) = (|| (0..THREADS).prop_map(ThreadId), || (0..3_u32).prop_map(Slot));
    let (cpu, bytes, flag) = (|| 0..2_u32, || select(&[512_u32, 4096][..]), any::<bool>);
    let state = select(&[CpuState::Idle, CpuState::Busy, CpuState::Offline][..]);
    let timing = select(&[Timing::Whole, Timing::Whole, Timing::Total, Timing::Unknown][..]);
    let request = (slot(), 0..2_u32, select(Op::ALL), bytes(), of(thread()), of(thread()));
    prop_oneof![
        6 => request.prop_map(|(slot, device, op, bytes, owner, flusher)| Event::Queued(Request {
            slot, op, bytes, owner, flusher,
            device: DeviceId(device), origin: Origin::Direct, sector: 8, file: None, via: None,
            prior: Prior::default(),
        })),
        8 => (slot(), 0..99_u64, bytes()).prop_map(|(slot, sector, bytes)| Event::Issued { slot, sector, bytes }),
        2 => (slot(), vec((bytes(), of(thread())), 1..3)).prop_map(|(slot, parts)| {
            let share = |(bytes, owner)| Share { bytes, owner, origin: Origin::Sync, flusher: None, file: None };
            Event::Shared { slot, shares: parts.into_iter().map(share).collect() }
        }),
        1 => thread().prop_map(|thread| Event::WaitEnded { thread }),
        3 => (slot(), flag()).prop_map(|(slot, retry)| Event::Returned { slot, retry }),
        1 => (slot(), of(slot())).prop_map(|(slot, into)| Event::Merged { slot, into }),
        4 => (slot(), bytes(), timing).prop_map(|(slot, bytes, timing)| Event::Completed { slot, bytes, errno: 0, timing }),
        5 => (thread(), select(Reason::ALL)).prop_map(|(thread, reason)| Event::Sleep { thread, reason: Some(reason), call: None }),
        4 => thread().prop_map(|thread| Event::Wake { thread }),
        5 => (thread(), cpu()).prop_map(|(thread, cpu)| Event::OnCpu { thread, cpu }),
        4 => (thread(), flag()).prop_map(|(thread, runnable)| Event::OffCpu { thread, runnable }),
        4 => (cpu(), state).prop_map(|(cpu, state)| Event::Cpu { cpu, state }),
        1 => cpu().prop_map(|cpu| Event::CpuUnseen { cpu }),
        4 => Just(Event::Resume),
        2 => prop_oneof![thread().prop_map(Event::ThreadExit), Just(Event::Gap), Just(Event::Clock)],
    ]
}

/// Leaves out the figures that depend on what ended before the checkpoint. A reader gets those
/// right by starting earlier.
fn reports(
    run: &Run,
    with_stalls: bool,
    events: impl Iterator<Item = (Nanos, Event)>,
) -> Vec<Report> {
    let mut analysis = Analysis::new(Arc::new(run.clone()));
    events.for_each(|(at, event)| analysis.event(at, &event));
    let mut reports = analysis.finish();
    reports.retain(|report| with_stalls || !matches!(report, Report::Stall(_)));
    reports.retain(|report| !matches!(report, Report::Finding(_) | Report::Revised(_)));
    for report in &mut reports {
        match report {
            Report::Interval(snapshot) | Report::Summary(snapshot) => {
                let snapshot = Arc::make_mut(snapshot);
                snapshot.runqueue_ns = None;
                snapshot.threads.iter_mut().for_each(|row| row.runqueue_delay_ns = None);
                snapshot.findings.clear();
            }
            Report::Slow(slow) => slow.request.depth = None,
            Report::Stuck(stuck) => stuck.request.depth = None,
            Report::Stall(stall) => {
                stall.causes_ns = Causes::default();
                stall.chain = Chain { links: Vec::new(), root: Root::Unknown };
            }
            _ => {}
        }
    }
    reports
}

#[test]
fn a_batch_repeats_the_containers_of_its_threads_and_a_checkpoint_all() {
    let container = |digit: &str, name: Option<&str>| {
        let (cgroup, name) = (format!("/docker/{}", digit.repeat(64)).into(), name.map(Name::from));
        Event::Container(Arc::new(Container { cgroup, name, volumes: Vec::new() }))
    };
    let Event::Thread(mut thread) = synthetic::thread(1, "api") else { panic!("no thread") };
    Arc::make_mut(&mut thread).cgroup = Some(format!("/docker/{}/a", "a".repeat(64)).into());
    let (thread, shop, idle) =
        (Event::Thread(thread), container("a", Some("shop")), container("b", Some("idle")));
    let mut checkpointer = Checkpointer::new(false);
    for event in [&thread, &shop, &idle, &container("c", Some("gone")), &container("c", None)] {
        checkpointer.event(0, event);
    }
    checkpointer.begin(1);
    checkpointer.event(1, &Event::Wake { thread: ThreadId(1) });
    assert_eq!(checkpointer.end(), [shop.clone(), thread.clone()]);
    checkpointer.begin(2);
    checkpointer.make_checkpoint();
    assert_eq!(checkpointer.end(), [shop, idle, thread]);
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn a_replay_from_any_checkpoint_equals_a_replay_from_the_start(
        steps in vec((2..40 * MILLISECOND, event()), 1..60),
        sched in any::<bool>(),
    ) {
        let devices = [synthetic::device(0, "sda"), synthetic::device(1, "sdb")];
        let threads = (0..THREADS).map(|id| synthetic::thread(id, "t"));
        let mut events = Vec::from_iter(devices.into_iter().chain(threads).map(|event| (0, event)));
        let (defined, mut now, mut in_gap) = (events.len(), 0, false);
        for (step, event) in steps.into_iter().chain([(2 * SECOND, Event::Clock)]) {
            // Nothing that runs or waits is followed in a gap.
            if in_gap && !matches!(event, Event::Resume | Event::Clock | Event::ThreadExit(_)) {
                continue;
            }
            in_gap = event == Event::Gap || (in_gap && event != Event::Resume);
            now += step;
            events.push((now, event));
        }
        let features = Features { sched, ..Features::default() };
        // How much of such a sleep was a wait depends on requests that have ended.
        let is_async = |it: &Event| matches!(it, Event::Sleep { reason: Some(Reason::Async), .. });
        let with_stalls = !events.iter().any(|(_, event)| is_async(event));
        for cut in defined..events.len() {
            let (before, after) = events.split_at(cut);
            let now = before[cut - 1].0;
            let mut checkpointer = Checkpointer::new(sched);
            before.iter().for_each(|(at, event)| checkpointer.event(*at, event));
            let open = checkpointer.begin(now);
            checkpointer.make_checkpoint();
            let checkpoint = checkpointer.end().into_iter().chain(open).map(|event| (now, event));

            let run = Run { features, from: now + 1, slow: MILLISECOND, ..synthetic::run() };
            let from_start = reports(&run, with_stalls, events.iter().cloned());
            let from_checkpoint = reports(&run, with_stalls, checkpoint.chain(after.iter().cloned()));
            prop_assert_eq!(from_checkpoint, from_start, "cut at {}", cut);
        }
    }
}
