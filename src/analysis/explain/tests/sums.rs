//! Compares work that the kernel has summed with the same work traced request by request.

use std::sync::Arc;

use super::script::{MS, Script};
use crate::model::*;

/// Thread 1 writes for 2 ms in each 4, in the first 100 ms. From `summed_from` on that is summed.
fn writer(summed_from: Nanos) -> Script {
    let mut script = Script::new(2);
    (0..summed_from).step_by(4).for_each(|at| _ = script.writes([at, at + 2], 1));
    let (count, thread) = ((100 - summed_from) / 4, ThreadId(1));
    if count == 0 {
        return script;
    }
    let times = |each| Times { counts: vec![(each, count)], sum: each * count, max: each };
    let time = 2 * MS * count;
    let waiting =
        InstantBitmap::of((summed_from..100).step_by(4).map(|at| [at * MS, (at + 2) * MS]));
    let requests = Sums {
        owner: Some(thread),
        bytes: 4096 * count,
        latency: times(2 * MS),
        device_time: time,
        by_thread: Some(ThreadRequestSums {
            length: 2 * time,
            origin: Origin::Direct,
            file: None,
            via: None,
            queue: times(0),
            device: times(2 * MS),
            on_device: waiting,
        }),
        ..Sums::new(DeviceId(0), Op::Write, summed_from * MS)
    };
    let (reason, turns) = (Some(Reason::Disk), count as u32);
    let waits = vec![WaitSum { reason, cause: Cause::Disk, count: turns, time }];
    let times = SummedThread {
        thread,
        cpu: 1,
        running: time,
        runnable: 0,
        turns,
        asleep: 0,
        waits,
        waiting,
    };
    script.at(summed_from, [Event::SummedThread(Arc::new(times)), Event::Sums(Arc::new(requests))]);
    script.at(100, [Event::OnCpu { thread, cpu: 1 }]);
    script
}

#[test]
fn sums_give_the_figures_of_records_and_name_those_that_are_estimated() {
    let figures = |summary: &Snapshot| {
        let (device, mut threads) = (&summary.devices[0], summary.threads.iter());
        let row = &threads.find(|row| row.who.thread == Some(ThreadId(1))).unwrap().activity;
        let writes = &device.ops[&Op::Write];
        let amounts = (
            writes.count,
            writes.bytes,
            writes.latency_ns.as_ref().map(|latency| latency.mean),
            device.depth.map(|depth| depth.mean),
        );
        (amounts, row.traffic, row.waits_ns, row.causes_ns)
    };
    let (singly, (_, spans)) = (writer(100).summary(900), writer(20).play(900));
    let summed = spans.last().unwrap();
    assert_eq!(figures(summed), figures(&singly));
    assert_eq!(figures(summed).2[Reason::Disk], 50 * MS);

    assert!(singly.estimated.is_empty());
    let marked = spans.iter().map(|span| span.estimated.contains(&Estimate::GreatestDepth));
    assert_eq!(Vec::from_iter(marked), [true, false, false, true]);
}

#[test]
fn a_chain_ends_in_waits_that_were_summed() {
    let chain = |from| writer(from).on_mutex(0, 2, 7, 1).wakes(101, 2, Some(1)).chains(2);
    assert_eq!(chain(20), chain(100));
    assert_eq!(chain(20).len(), 1);
}

#[test]
fn what_overlaps_is_counted_once_whether_it_is_summed_or_traced() {
    let figures = |from| {
        let script = &mut writer(from);
        // Thread 2 waits through half of each of those writes, and one CPU is idle throughout.
        (1..100).step_by(4).for_each(|at| _ = script.writes([at, at + 2], 2));
        let summary = script.at(0, [Event::Cpu { cpu: 0, state: CpuState::Idle }]).summary(900);
        [summary.devices[0].busy_ns, summary.io_wait_ns]
    };
    assert_eq!(figures(100), [75 * MS; 2]);
    assert!(figures(20).iter().all(|time| time.abs_diff(75 * MS) < MS), "{:?}", figures(20));
}
