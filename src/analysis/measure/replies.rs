//! Counts replies for their process and cgroup, and reports the slow ones. A long reply counts as a
//! reply time only if the server was working on the request or was held up; otherwise it was
//! parked.
//!
//! A long reply also counts if a server that answers others promptly had stopped watching the
//! connection, or if it relays the answer of another server that had not parked the request.

use std::ops::AddAssign;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::Measure;
use super::histogram::SparseHistogram;
use super::windows::{Sum, Timings};
use crate::model::{
    LONG_WAIT, Nanos, Replies, Reply, ReplySums, Report, SECOND, SlowReply, ThreadId,
};

#[derive(Clone, Default)]
pub struct ReplyCounts {
    slow: u64,
    parked: u64,
    one_way: u64,
    /// The number of the interval at whose end requests were unanswered; then how many were, and
    /// how many of those were already slow.
    waiting: (u64, [u64; 2]),
    latencies: SparseHistogram,
}

impl ReplyCounts {
    /// The counts as they stand at the end of the interval with this number.
    pub fn replies(&self, interval: u64) -> Replies {
        let Self { slow, parked, one_way, waiting: (counted_in, waiting), .. } = *self;
        let latency_ns = self.latencies.distribution();
        let count = parked.saturating_add(latency_ns.as_ref().map_or(0, |timed| timed.count));
        let [waiting, overdue] = if counted_in == interval { waiting } else { [0; 2] };
        Replies { count, slow, waiting, overdue, parked, one_way, latency_ns }
    }
}

impl AddAssign<&Self> for ReplyCounts {
    fn add_assign(&mut self, other: &Self) {
        self.slow += other.slow;
        self.parked += other.parked;
        self.one_way += other.one_way;
        self.waiting = match (self.waiting, other.waiting) {
            ((own, counts), (theirs, more)) if own == theirs => {
                (own, [counts[0] + more[0], counts[1] + more[1]])
            }
            (own, theirs) => own.max(theirs),
        };
        self.latencies.add(&other.latencies);
    }
}

/// A client's request that was unanswered when capture last listed such requests.
pub struct UnansweredRequest {
    reply: Reply,
    arrived: i64,
    /// How many similar requests it represents.
    count: u32,
    pub is_parked: bool,
    /// The thread of the server that keeps it waiting.
    pub delaying_thread: Option<ThreadId>,
    is_reported: bool,
}

/// A selected server's long reply, or a request that such a server has long left unanswered.
pub struct LateReply {
    /// The thread that read the request, or else the one that should have.
    pub thread: ThreadId,
    pub during: (Nanos, Nanos),
    pub is_open: bool,
}

/// Services past this many have no reply windows.
const MAX_SERVICES: usize = 4096;

/// Keyed by connection.
pub type UnansweredRequests = IndexMap<u32, UnansweredRequest, FxBuildHasher>;

impl Measure {
    fn reply_counts(&mut self, thread: Option<ThreadId>) -> Option<&mut ReplyCounts> {
        let state = self.threads.states.get_mut(thread?).filter(|state| state.selected)?;
        Some(state.activity.get_or_insert_default().replies.get_or_insert_default())
    }

    fn add_to_window(&mut self, thread: Option<ThreadId>, timings: Timings) {
        let Some(state) = self.threads.get(thread).filter(|_| self.counting) else { return };
        if self.reply_windows.len() < MAX_SERVICES
            || self.reply_windows.contains_key(&state.service)
        {
            self.reply_windows.entry(state.service).or_default().at(self.now).absorb(timings);
        }
    }

    fn late(&self, reply: &Reply, arrived: i64, is_open: bool) -> Option<LateReply> {
        let state = self.threads.get(reply.reader).or(self.threads.get(reply.thread))?;
        let during = (arrived.max(0) as Nanos, self.now);
        let is_wanted = (state.selected || state.is_descendant) && state.involved && self.counting;
        is_wanted.then_some(LateReply { thread: state.id, during, is_open })
    }

    /// The requests that have long been unanswered, the oldest first.
    pub fn late_open_requests(&self) -> Vec<LateReply> {
        let open = self.threads.shared.unanswered.values().filter(|open| !open.is_parked);
        let long = open.filter(|open| open.reply.latency >= LONG_WAIT);
        let mut late =
            Vec::from_iter(long.filter_map(|open| self.late(&open.reply, open.arrived, true)));
        late.sort_by_key(|reply| (reply.during, reply.thread));
        late
    }

    /// Whether the server had parked the request, and the thread that kept the request waiting.
    fn judge_reply(&self, reply: &Reply) -> (bool, Option<ThreadId>) {
        let (threads, after_reading) = (&self.threads, reply.latency - reply.unread);
        let Some(reader) = threads.get(reply.reader).or(threads.get(reply.thread)) else {
            return (false, None);
        };
        if reply.latency < LONG_WAIT || after_reading <= reply.unread {
            return (false, Some(reader.id));
        }
        let delaying_thread =
            threads.delaying_thread(reader.id, (self.now.saturating_sub(after_reading), self.now));
        let was_parked = threads
            .get(reply.thread)
            .and_then(|state| state.sleep.as_ref())
            .is_some_and(|sleep| sleep.was_parked);
        let is_unwatched =
            !reply.is_watched && threads.processes.server(reader.process).prompt.has_answered();
        let is_real =
            delaying_thread.is_some() || is_unwatched || (reply.is_relayed && !was_parked);
        (!is_real, delaying_thread.or(Some(reader.id)))
    }

    fn report_reply(&mut self, reply: &Reply, began: i64, ongoing: bool) {
        let state = self.threads.get(reply.thread);
        let is_selected =
            state.map_or(self.threads.selects_all(), |state| state.selected && state.involved);
        if self.counting && is_selected {
            let latency_ns = self.now.saturating_add_signed(-began);
            self.reports.push(Report::SlowReply(Box::new(SlowReply {
                began,
                connection: reply.connection,
                who: self.threads.who(reply.thread).unwrap_or_default(),
                cgroup: state.and_then(|state| state.thread.cgroup.clone()),
                address: self.note(reply.address).and_then(|note| note.address.clone()),
                latency_ns,
                unread_ns: if reply.unread == reply.latency { latency_ns } else { reply.unread },
                ongoing,
            })));
        }
    }

    pub(super) fn replied(&mut self, reply: &Reply) {
        let (now, slow, began) = (self.now, self.run.slow, self.now as i64 - reply.latency as i64);
        let open = self.threads.shared.unanswered.swap_remove(&reply.connection);
        let was_reported = open.is_some_and(|open| open.arrived == began && open.is_reported);
        let is_parked = !was_reported && self.judge_reply(reply).0;
        if let Some(state) = reply.thread.and_then(|id| self.threads.states.get_mut(id)) {
            let [earlier, last] = state.replied;
            state.replied = [if now - last >= LONG_WAIT { last } else { earlier }, now];
            let process = state.process;
            self.threads.processes.replied(now, process, reply.latency < LONG_WAIT);
        }
        if let Some(totals) = self.reply_counts(reply.thread) {
            totals.parked += u64::from(is_parked);
            if !is_parked {
                totals.slow += u64::from(reply.latency >= slow);
                totals.latencies.record_all(&[(reply.latency, 1)], reply.latency, reply.latency);
            }
        }
        if !is_parked {
            let (time, slow) = (reply.latency, u64::from(reply.latency >= slow));
            self.add_to_window(reply.thread, Timings { count: 1, time, longest: time, slow });
            let late = (time >= LONG_WAIT).then(|| self.late(reply, began, false));
            self.late_replies.extend(late.flatten());
        }
        if !is_parked && reply.latency >= slow {
            self.report_reply(reply, began, false);
        }
    }

    pub(super) fn summed_replies(&mut self, sums: &ReplySums) {
        let at_least = |least: Nanos| -> u64 {
            sums.latencies
                .iter()
                .filter(|(latency, _)| *latency >= least)
                .map(|&(_, count)| count)
                .sum()
        };
        let (count, slow) = (at_least(0), at_least(self.run.slow));
        let timings = Timings { count, time: sums.time, longest: sums.max, slow };
        self.add_to_window(Some(sums.thread), timings);
        if let Some(totals) = self.reply_counts(Some(sums.thread)) {
            totals.slow += slow;
            totals.latencies.record_all(&sums.latencies, sums.time, sums.max);
        }
    }

    pub(super) fn one_way(&mut self, thread: ThreadId) {
        self.reply_counts(Some(thread)).into_iter().for_each(|totals| totals.one_way += 1);
    }

    pub(super) fn unanswered(&mut self, listed: &[(Reply, u32)]) {
        let earlier = std::mem::take(&mut self.threads.shared.unanswered);
        let open = |&(reply, count): &(Reply, u32)| {
            let arrived = self.now as i64 - reply.latency as i64;
            let is_reported = earlier
                .get(&reply.connection)
                .is_some_and(|open| open.arrived == arrived && open.is_reported);
            let (is_parked, delaying_thread) = self.judge_reply(&reply);
            let is_parked = is_parked && !is_reported;
            (
                reply.connection,
                UnansweredRequest {
                    reply,
                    arrived,
                    count,
                    is_parked,
                    delaying_thread,
                    is_reported,
                },
            )
        };
        self.threads.shared.unanswered = listed.iter().map(open).collect();
        self.report_unanswered(self.run.slow.max(SECOND));
    }

    /// Reports, once, each request that has been open for `limit`.
    pub(super) fn report_unanswered(&mut self, limit: Nanos) {
        let mut due = Vec::new();
        for open in self.threads.shared.unanswered.values_mut().filter(|_| self.counting) {
            if open.reply.latency >= limit && !open.is_parked && !open.is_reported {
                open.is_reported = true;
                due.push((open.reply, open.arrived));
            }
        }
        due.into_iter().for_each(|(reply, arrived)| self.report_reply(&reply, arrived, true));
    }

    /// Counts the requests that are unanswered at the end of the interval with this number.
    pub(super) fn count_unanswered(&mut self, interval: u64) {
        let open = self.threads.shared.unanswered.values().filter(|open| !open.is_parked);
        for (reply, count) in Vec::from_iter(open.map(|open| (open.reply, u64::from(open.count)))) {
            let overdue = if reply.latency >= self.run.slow { count } else { 0 };
            if let Some(totals) = self.reply_counts(reply.thread) {
                *totals += &ReplyCounts {
                    waiting: (interval, [count, overdue]),
                    ..ReplyCounts::default()
                };
            }
        }
    }
}
