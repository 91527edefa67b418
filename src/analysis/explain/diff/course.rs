//! How a run went over time.

use crate::model::diff::{Course, Moment};
use crate::model::{Causes, Nanos, Snapshot};

/// `interval` must have its items. `start` is where the run's first interval began.
pub fn add_moment(course: &mut Course, interval: &Snapshot, start: Nanos) {
    let from = interval.offset_ns - start;
    let mut causes = Causes::default();
    let programs = interval.processes.iter().filter(|row| !row.kernel && !row.own);
    programs.for_each(|row| causes += row.activity.causes_ns);
    let items = interval.items.iter();
    let top = items.clone().flat_map(|it| &it.flows).filter(|flow| !flow.is_lower);
    let timed = top.flat_map(|flow| flow.latencies.values()).sum();
    let traffic = interval.total.traffic;
    course.push(Moment { from, to: from + interval.duration_ns, causes, traffic, timed });

    // Such a wait goes where it lay, and not where it ended.
    for late in items.flat_map(|it| &it.late).filter(|it| !it.thread.kernel && !it.thread.own) {
        let Some(last) = course.last_mut() else { return };
        let moved = late.ns.min(last.causes[late.cause]);
        last.causes[late.cause] -= moved;
        let (from, to) = (late.during.0.saturating_sub(start), late.during.1.saturating_sub(start));
        for moment in course.iter_mut().rev().take_while(|it| it.to > from) {
            let overlap = moment.to.min(to).saturating_sub(moment.from.max(from));
            let share = overlap as f64 / (to - from).max(1) as f64;
            moment.causes[late.cause] += (moved as f64 * share) as Nanos;
        }
    }
}
