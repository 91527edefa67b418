//! Translates one recording's markers for a report on its folder. That report has other time
//! offsets, and one thread id for all the threads of a process.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::history::ReportIds;
use crate::model::{
    AwaitedSetId, Chain, Finding, Nanos, Process, Report, RequestMarker, Stall, Thread, ThreadId,
    Who,
};

pub struct MarkerTranslator {
    offset_change: i64,
    processes: FxHashMap<ThreadId, Process>,
}

impl MarkerTranslator {
    pub fn new(offset_change: i64) -> Self {
        Self { offset_change, processes: FxHashMap::default() }
    }

    pub fn note_process(&mut self, thread: ThreadId, process: Process) {
        self.processes.insert(thread, process);
    }

    fn time(&self, at: Nanos) -> Nanos {
        at.saturating_add_signed(self.offset_change)
    }

    fn who(&self, who: &mut Who, ids: &mut ReportIds) {
        let process = who.thread.and_then(|thread| self.processes.get(&thread));
        who.thread = process.map(|&process| ids.thread_of(process));
    }

    fn request(&self, request: &mut RequestMarker, ids: &mut ReportIds) {
        request.queued += self.offset_change;
        let others =
            request.flusher.iter_mut().chain(request.shares.iter_mut().map(|it| &mut it.owner));
        others.chain([&mut request.owner]).for_each(|who| self.who(who, ids));
    }

    fn chain(&self, chain: &mut Chain, ids: &mut ReportIds) {
        for link in &mut chain.links {
            (link.during, link.awaited) =
                ((self.time(link.during.0), self.time(link.during.1)), AwaitedSetId::NONE);
            self.who(&mut link.who, ids);
        }
    }

    fn stall(&self, stall: &mut Stall, ids: &mut ReportIds) {
        stall.began = self.time(stall.began);
        self.who(&mut stall.who, ids);
        self.chain(&mut stall.chain, ids);
    }

    pub fn marker(&self, mut marker: Report, ids: &mut ReportIds) -> Report {
        match &mut marker {
            Report::Slow(slow) => self.request(&mut slow.request, ids),
            Report::Stuck(stuck) => self.request(&mut stuck.request, ids),
            Report::Stall(stall) => self.stall(stall, ids),
            Report::SlowCall(call) => {
                (call.began, call.awaited) = (call.began + self.offset_change, AwaitedSetId::NONE);
                let id = ids.thread_of(call.thread.process);
                call.thread = Arc::new(Thread { id, ..Thread::clone(&call.thread) });
                self.who(&mut call.caller, ids);
                call.chain.iter_mut().for_each(|chain| self.chain(chain, ids));
            }
            Report::SlowReply(reply) => {
                reply.began += self.offset_change;
                self.who(&mut reply.who, ids);
            }
            Report::Start(_)
            | Report::Finding(_)
            | Report::Revised(_)
            | Report::Interval(_)
            | Report::Summary(_) => {}
        }
        marker
    }

    pub fn finding(&self, finding: &Finding, ids: &mut ReportIds) -> Finding {
        let mut finding = finding.clone();
        (finding.from_ns, finding.to_ns) = (self.time(finding.from_ns), self.time(finding.to_ns));
        finding.example.iter_mut().for_each(|stall| self.stall(Arc::make_mut(stall), ids));
        finding
    }
}

/// When a live run would have reported a marker or a finding.
pub fn reported_at(report: &Report) -> Nanos {
    match report {
        Report::Slow(slow) => slow.latency_ns.saturating_add_signed(slow.request.queued),
        Report::Stuck(stuck) => stuck.age_ns.saturating_add_signed(stuck.request.queued),
        Report::Stall(stall) => stall.began + stall.latency_ns,
        Report::SlowCall(call) => call.latency_ns.saturating_add_signed(call.began),
        Report::SlowReply(reply) => reply.latency_ns.saturating_add_signed(reply.began),
        Report::Finding(finding) | Report::Revised(finding) => {
            if finding.open {
                finding.from_ns
            } else {
                finding.to_ns
            }
        }
        Report::Start(_) | Report::Interval(_) | Report::Summary(_) => 0,
    }
}
