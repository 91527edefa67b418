//! Adds up the waiting that each cgroup caused each other one.
//!
//! A wait is put down to another cgroup for as long as that had the disk or the CPU meanwhile, or
//! if its thread had the lock or ended the sleep. Only so much is looked at for each wait, so on a
//! very busy machine the figures are low.

use super::chains::{Step, device_of, question};
use super::culprits;
use crate::analysis::measure::history::Stretch;
use crate::analysis::measure::spans::Spans;
use crate::analysis::measure::table::{Row, Table};
use crate::analysis::measure::{Measure, Span};
use crate::model::{Cause, Interference, Name, Nanos, OTHER, Resource, ThreadId};

/// A shorter wait is put down to no other cgroup.
const SHORTEST_BLAMED: Nanos = 50_000;

#[derive(Default)]
pub struct Blame(Spans<Table<(Name, Name, Resource), Interference>>);

impl Blame {
    /// The step stands for waits of `weight` in all.
    pub fn add(&mut self, step: &Step, weight: Nanos, measure: &Measure) {
        let (Stretch { from, to, ns, cause, facts, .. }, threads) =
            (step.stretch, &measure.threads);
        let Some(victim) = threads.get(Some(step.thread)).filter(|it| it.group != 0 && weight > 0)
        else {
            return;
        };
        let (mut left, most) = (if ns >= SHORTEST_BLAMED { ns } else { return }, 16 + ns / 20_000);
        let times = weight as f64 / ns as f64;
        let mut blame = |resource, culprit: Option<&Name>, ns: Nanos| {
            let (ns, cgroup) = (ns.min(left), victim.thread.cgroup.as_ref());
            let names = culprit.zip(cgroup).filter(|it| it.0 != it.1 && ns > 0);
            let Some((culprit, cgroup)) = names else { return };
            left -= ns;
            let (cgroup, culprit, ns) =
                (cgroup.clone(), culprit.clone(), (ns as f64 * times) as Nanos);
            let row = Interference { cgroup, culprit, resource, ns };
            for table in self.0.both() {
                table.add((row.cgroup.clone(), row.culprit.clone(), resource), &row);
            }
        };
        let cgroup = |id| threads.info(id).filter(|it| !it.kernel)?.cgroup.as_ref();
        match cause {
            Cause::Lock => blame(Resource::Lock, cgroup(facts.by.get(ThreadId)), ns),
            Cause::Thread | Cause::Peer | Cause::Backpressure if step.stretch.holds_up() => {
                blame(Resource::Thread, cgroup(facts.by.get(ThreadId)), ns)
            }
            Cause::CpuQueue => {
                let Some(cpu) = facts.place.get(|cpu| cpu) else { return };
                for (thread, ns) in threads.book.slices(cpu, (from, to)).take(most as usize) {
                    blame(Resource::Cpu, cgroup(Some(thread)), ns);
                }
            }
            // Being throttled for dirtying pages is a process's own doing.
            Cause::Disk | Cause::Journal | Cause::Async
                if measure.history.is_shared(victim.group, from) =>
            {
                let device = device_of(&step.stretch, measure);
                let Some(question) = device.and_then(|it| question(step, it, measure)) else {
                    return;
                };
                let answer = culprits::on_disk(&question, measure);
                for program in answer.programs.iter().filter(|it| !it.kernel) {
                    let share = program.device_ns as f64 / answer.ns.max(1) as f64;
                    blame(Resource::Disk, program.cgroup.as_ref(), (ns as f64 * share) as Nanos);
                }
            }
            _ => {}
        }
    }

    pub fn rows(&self, span: Span) -> Vec<Interference> {
        self.0.get(span).rows()
    }

    pub fn clear(&mut self, span: Span) {
        self.0.clear(span);
    }
}

impl Row for Interference {
    fn absorb(&mut self, later: &Self) {
        self.ns += later.ns;
    }

    fn weight(&self) -> (u64, u64) {
        (self.ns, 0)
    }

    fn anonymous(self) -> Self {
        Self { cgroup: OTHER.into(), culprit: OTHER.into(), resource: Resource::Other, ..self }
    }
}
