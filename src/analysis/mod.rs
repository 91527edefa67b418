//! Turns events into reports. `measure` says what happened, `explain` says why, and `sweep` compares
//! the runs of a sweep.
//!
//! It reads no clock and no file, so the same events always give the same reports. Intervals are
//! cut by event time, and the summary is their exact sum. Unknown ids and slots are ignored.

mod explain;
mod measure;
#[cfg(test)]
mod simulator;
pub mod sweep;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use crate::model::{Audit, Event, Nanos, Report, Run, Snapshot};
use explain::Explain;
pub use explain::diff;
pub use measure::filter::ThreadFilter;
use measure::{Measure, Span};

/// What an output wants of each interval besides its figures. Findings then have examples too.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extra {
    Items,
    Findings,
}

pub struct Analysis {
    extra: Option<Extra>,
    measure: Measure,
    explain: Explain,
    /// When the current interval ends.
    next_cut: Nanos,
    audit: Option<Arc<Audit>>,
}

impl Analysis {
    pub fn new(run: Arc<Run>) -> Self {
        let next_cut = if run.from == 0 { run.interval.max(1) } else { run.from };
        let (measure, explain) = (Measure::new(run), Explain::default());
        Self { extra: None, measure, explain, next_cut, audit: None }
    }

    pub fn add(&mut self, extra: Extra) {
        (self.extra, self.measure.gives_examples) = (Some(extra), true);
        if extra == Extra::Items {
            self.measure.itemise();
        }
    }

    /// Gives each interval what a history stores, and numbers findings on from `last_id`.
    pub fn feed_history(&mut self, last_id: u64) {
        self.measure.itemise_flows();
        self.explain.verdict.reporter.number_after(last_id);
    }

    pub fn event(&mut self, at: Nanos, event: &Event) {
        if at >= self.next_cut {
            self.cut_before(at, event);
        }
        if !self.measure.event(at, event) {
            self.other_event(event);
        }
        let Measure { threads, failures, late_replies, .. } = &self.measure;
        if !(threads.shared.ended.is_empty() && failures.is_empty() && late_replies.is_empty()) {
            self.explain.episodes(&mut self.measure);
        }
    }

    #[inline(never)]
    fn other_event(&mut self, event: &Event) {
        let Self { measure, explain, .. } = self;
        match event {
            Event::Call(call) => explain.call(call, measure),
            Event::Stack(id, stack) => explain.stack(*id, stack, &mut measure.reports),
            Event::Audit(audit) => {
                measure.audited(audit);
                self.audit = Some(audit.clone());
            }
            Event::Gap => {
                measure.find_ongoing(true);
                measure.threads.interrupt_waits(measure.now);
                explain.episodes(measure);
                measure.begin_gap();
            }
            Event::Clock => {
                measure.find_stuck();
                explain.release_stalls(measure.now, &mut measure.reports);
                measure.judge_sleeps(false);
                measure.find_ongoing(false);
                explain.episodes(measure);
                explain.verdict.tick(measure);
                if measure.now == self.next_cut {
                    self.cut(self.next_cut);
                }
            }
            _ => {}
        }
    }

    /// Ends the intervals that are over before an event at `at`. An interval includes its end, so
    /// that readings taken there fall in it. The first interval also includes its start, so the
    /// span before `run.from` must exclude its end. An itemised interval is treated the same way,
    /// since a reader may take any of them as the first.
    #[cold]
    fn cut_before(&mut self, at: Nanos, event: &Event) {
        let is_itemised = self.extra == Some(Extra::Items);
        let ends_here = |this: &Self| {
            at == this.next_cut && (!this.measure.counting || is_itemised) && !event.closes_span()
        };
        while at > self.next_cut || ends_here(self) {
            self.cut(self.next_cut);
        }
    }

    /// The reports that are ready.
    pub fn reports(&mut self) -> impl Iterator<Item = Report> {
        self.measure.reports.drain(..)
    }

    /// The remaining reports, ending with the last part of an interval and the summary.
    pub fn finish(mut self) -> Vec<Report> {
        if !self.measure.counting {
            self.cut(self.next_cut);
        }
        self.explain.release_all(&mut self.measure.reports);
        self.measure.judge_sleeps(true);
        self.measure.find_ongoing(true);
        self.explain.episodes(&mut self.measure);
        self.explain.verdict.report_incidents(true, &mut self.measure);
        let is_empty = |last: &Snapshot| {
            last.duration_ns == 0
                && last.lost.total == 0
                && last.interference.is_empty()
                && last.devices.iter().all(|row| row.ops.is_empty())
        };
        self.cut(self.measure.now);
        let Self { mut measure, mut explain, audit, .. } = self;
        measure.reports.pop_if(|last| matches!(last, Report::Interval(last) if is_empty(last)));
        measure.threads.count_quiet_sleep();
        let mut summary = measure.snapshot(Span::Total);
        summary.interference = explain.verdict.reporter.interference(Span::Total);
        summary.diskstats = audit.as_deref().cloned();
        summary.findings = explain.verdict.summary(&summary, &mut measure);
        if !measure.run.features.sched {
            summary.hide_sched();
        }
        measure.reports.push(Report::Summary(Arc::new(summary)));
        measure.reports
    }

    fn cut(&mut self, at: Nanos) {
        let measure = &mut self.measure;
        measure.end_interval(at);
        if measure.counting {
            let interference = self.explain.verdict.reporter.interference(Span::Interval);
            let mut interval = Snapshot { interference, ..measure.snapshot(Span::Interval) };
            interval.items = measure.take_items(&interval);
            if self.extra == Some(Extra::Findings) {
                interval.findings = self.explain.verdict.current(&interval, measure);
            }
            if !measure.run.features.sched {
                interval.hide_sched();
            }
            measure.reports.push(Report::Interval(Arc::new(interval)));
        }
        self.explain.verdict.reporter.begin_interval();
        measure.begin_interval();
        self.next_cut = at.saturating_add(measure.run.interval.max(1));
    }
}
