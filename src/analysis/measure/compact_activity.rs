//! What a thread or a group of them did, stored compactly. It becomes an [`Activity`] only in a
//! report.

use std::ops::AddAssign;

use super::histogram::CoarseHistogram;
use super::replies::ReplyCounts;
use crate::model::{Activity, Cause, Nanos, Op, Origin, Reason, Sched, SparseMap, Traffic};

#[derive(Clone, Default)]
pub struct CompactActivity {
    pub traffic: SparseMap<(Op, Origin), Traffic>,
    pub waits: SparseMap<Reason, Nanos>,
    pub causes: SparseMap<Cause, Nanos>,
    /// Time in waits that `--device` or `--op` leaves out, which is not idle either.
    pub left_out: Nanos,
    /// With `--sched`. The histogram has the run-queue delays.
    pub sched: Option<Box<(Sched, CoarseHistogram)>>,
    pub replies: Option<Box<ReplyCounts>>,
}

impl CompactActivity {
    /// Whether it has anything besides `left_out`.
    pub fn has_figures(&self) -> bool {
        self.sched.is_some()
            || self.replies.is_some()
            || self.traffic.used().next().is_some()
            || self.causes.used().next().is_some()
    }

    /// Orders rows: by I/O wait, and then by bytes and other time.
    pub fn weight(&self) -> (u64, u64) {
        let stalled: Nanos =
            self.causes.used().filter(|(cause, _)| cause.is_stall()).map(|(_, ns)| ns).sum();
        let time = stalled + self.sched.as_ref().map_or(0, |sched| sched.0.cpu_ns);
        let bytes: u64 = self.traffic.used().map(|(_, traffic)| traffic.bytes).sum();
        let io_wait =
            self.waits.used().filter(|(reason, _)| reason.is_io()).map(|(_, ns)| ns).sum();
        (io_wait, bytes.saturating_add(time.saturating_sub(io_wait) >> 20))
    }

    /// With `why`, the time that has no other cause is idle.
    pub fn to_activity(&self, why: bool) -> Activity {
        let mut all =
            Activity { sched: self.sched.as_ref().map(|sched| sched.0), ..Activity::default() };
        for ((op, origin), traffic) in self.traffic.used() {
            all.traffic += traffic;
            all.ops[op] += traffic;
            all.origins[origin] += traffic;
        }
        self.waits.used().for_each(|(reason, time)| all.waits_ns[reason] = time);
        self.causes.used().for_each(|(cause, time)| all.causes_ns[cause] = time);
        all.io_wait_ns = all.waits_ns.io();
        if why {
            let observed = all.sched.map_or(0, |sched| sched.observed_ns());
            all.causes_ns.complete(Cause::Idle, observed.saturating_sub(self.left_out));
        }
        all
    }
}

impl AddAssign<&Self> for CompactActivity {
    fn add_assign(&mut self, other: &Self) {
        self.traffic += &other.traffic;
        self.waits += &other.waits;
        self.causes += &other.causes;
        self.left_out += other.left_out;
        if let Some(replies) = other.replies.as_deref() {
            **self.replies.get_or_insert_default() += replies;
        }
        if let Some((sched, delays)) = other.sched.as_deref() {
            let sums = self.sched.get_or_insert_default();
            sums.0 += *sched;
            sums.1.add(delays);
        }
    }
}
