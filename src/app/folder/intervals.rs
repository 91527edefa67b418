//! Adds slices up into the intervals of a report. Each interval is preceded by its markers and
//! findings. A time without slices becomes one interval that is marked as unwatched.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::Result;

use super::extent::LEAST_HOLE;
use super::translate_markers::reported_at;
use crate::analysis::Extra;
use crate::history::{DatedSlice, ReportIds, TotalsSlice};
use crate::model::{Finding, Nanos, Report, Run, Snapshot, Unwatched};

/// How many processes and files keep their own rows: in an interval, and in the summary.
const ROWS: (usize, usize) = (256, 1024);

pub struct Intervals<'a> {
    run: Arc<Run>,
    extra: Option<Extra>,
    ids: ReportIds,
    /// Sorted by time.
    markers: VecDeque<Report>,
    findings: &'a [Finding],
    take: &'a mut dyn FnMut(Report) -> Result<()>,
    /// The interval that is being filled. It begins at `reached`, where the previous one ended.
    open: TotalsSlice,
    reached: Nanos,
    /// The number of that interval, counted from the start of the report.
    position: u64,
    total: TotalsSlice,
    unwatched: Vec<Unwatched>,
}

impl<'a> Intervals<'a> {
    pub fn new(
        run: Arc<Run>,
        extra: Option<Extra>,
        ids: ReportIds,
        mut markers: Vec<Report>,
        findings: &'a [Finding],
        take: &'a mut dyn FnMut(Report) -> Result<()>,
    ) -> Self {
        for finding in findings {
            markers.push(Report::Finding(Finding { open: true, ..finding.clone() }.into()));
            markers.extend((!finding.open).then(|| Report::Finding(finding.clone().into())));
        }
        markers.sort_by_key(reported_at);
        let (open, total, unwatched) = Default::default();
        Self {
            reached: run.from,
            position: 0,
            run,
            extra,
            ids,
            markers: markers.into(),
            findings,
            take,
            open,
            total,
            unwatched,
        }
    }

    pub fn add(&mut self, DatedSlice { from, slice }: DatedSlice) -> Result<()> {
        let from = from.saturating_sub(self.run.started_unix_ns as Nanos);
        let number = |at: Nanos| at.saturating_sub(self.run.from) / self.run.interval;
        let end = self.reached + self.open.duration;
        // Slices are placed by their midpoints, as on the HTML page, since a run's first slice is
        // short.
        let position = number(from + slice.duration / 2);
        if std::mem::replace(&mut self.position, position) != position || from > end + LEAST_HOLE {
            self.end_interval()?;
            self.skip_to(from)?;
        }
        self.open.add(&slice);
        self.open.trim(ROWS.0);
        Ok(())
    }

    fn end_interval(&mut self) -> Result<()> {
        let slice = std::mem::take(&mut self.open);
        if slice.duration == 0 {
            return Ok(());
        }
        self.total.add(&slice);
        self.total.trim(ROWS.1);
        let mut interval = slice.snapshot(&self.run, &mut self.ids);
        if self.extra == Some(Extra::Items) {
            interval.items = Some(slice.items(self.run.slow, &mut self.ids).into());
        }
        self.emit(interval)
    }

    fn skip_to(&mut self, to_ns: Nanos) -> Result<()> {
        if to_ns <= self.reached + LEAST_HOLE {
            return Ok(());
        }
        let (hole, length) = (Unwatched { from_ns: self.reached, to_ns }, to_ns - self.reached);
        self.unwatched.push(hole);
        let empty = TotalsSlice::default().snapshot(&self.run, &mut self.ids);
        self.emit(Snapshot { duration_ns: length, gap_ns: length, unwatched: vec![hole], ..empty })
    }

    fn emit(&mut self, mut interval: Snapshot) -> Result<()> {
        let (from, to) = (self.reached, self.reached + interval.duration_ns);
        (interval.offset_ns, self.reached) = (from, to);
        while let Some(marker) = self.markers.pop_front_if(|marker| reported_at(marker) <= to) {
            (self.take)(marker)?;
        }
        if self.extra == Some(Extra::Findings) {
            let current = self.findings.iter().filter(|it| it.from_ns < to && it.to_ns >= from);
            interval.findings = current.cloned().collect();
        }
        (self.take)(Report::Interval(interval.into()))
    }

    /// Returns the summary, which has no findings yet.
    pub fn finish(mut self, end: Nanos) -> Result<Snapshot> {
        self.end_interval()?;
        self.skip_to(end)?;
        self.markers.into_iter().try_for_each(&mut self.take)?;
        let mut summary = self.total.snapshot(&self.run, &mut self.ids);
        (summary.offset_ns, summary.unwatched) = (self.run.from, self.unwatched);
        summary.duration_ns = self.reached - self.run.from;
        summary.gap_ns += summary.unwatched_ns();
        Ok(summary)
    }
}
