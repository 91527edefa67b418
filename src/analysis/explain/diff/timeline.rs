//! A run's waits and requests over time, for the page's charts.

use crate::model::diff::{TimeStep, Timeline};
use crate::model::{Causes, Nanos, Snapshot};

/// `interval` must have been made with `Extra::Items`. `start` is where the run's first interval
/// began.
pub fn add_interval(timeline: &mut Timeline, interval: &Snapshot, start: Nanos) {
    let from = interval.offset_ns - start;
    let mut causes = Causes::default();
    let programs = interval.processes.iter().filter(|row| !row.kernel && !row.own);
    programs.for_each(|row| causes += row.activity.causes_ns);
    let items = interval.items.iter();
    let top = items.clone().flat_map(|it| &it.flows).filter(|flow| !flow.is_lower);
    let timed_requests = top.flat_map(|flow| flow.latencies.values()).sum();
    let traffic = interval.total.traffic;
    timeline.push(TimeStep {
        from,
        to: from + interval.duration_ns,
        causes,
        traffic,
        timed_requests,
    });

    // Some sleeps are known to be waits only when they end. Spread each over the steps that it
    // lasted.
    for late in items.flat_map(|it| &it.late).filter(|it| !it.thread.kernel && !it.thread.own) {
        let Some(last) = timeline.last_mut() else { return };
        let moved = late.ns.min(last.causes[late.cause]);
        last.causes[late.cause] -= moved;
        let (from, to) = (late.during.0.saturating_sub(start), late.during.1.saturating_sub(start));
        for step in timeline.iter_mut().rev().take_while(|it| it.to > from) {
            let overlap = step.to.min(to).saturating_sub(step.from.max(from));
            let share = overlap as f64 / (to - from).max(1) as f64;
            step.causes[late.cause] += (moved as f64 * share) as Nanos;
        }
    }
}
