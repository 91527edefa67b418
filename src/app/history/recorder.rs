//! The collector thread's part of keeping a history. It touches no file, and never blocks.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;

use super::incident_log::IncidentLog;
use super::writer::{OpenedHistory, THREAD_NAME, WriterInbox};
use crate::app::output_queue::{NamedOutput, OutputQueues};
use crate::app::writer_thread::WriterThread;
use crate::history::{self, Slicer};
use crate::model::{Event, Finding, Nanos, Report, Run, SECOND};
use crate::recording::{Clip, ClipWriter, Clipper};

/// A recording begins this long before its incident, to show what was usual.
const LEAD_IN: Nanos = 5 * SECOND;
/// Analysis can find an incident up to twenty seconds after it began.
const WINDOW: Nanos = 25 * SECOND + LEAD_IN;
const MEMORY: u64 = 16 << 20;
/// How often the writer is woken when only a growing recording needs writing.
const WRITE_PERIOD: Nanos = 2 * SECOND;

/// A recording that has not ended.
struct OpenRecording {
    number: u64,
    /// The incident that began the recording, and the id and start of each incident that keeps it
    /// open.
    first: u64,
    incidents: BTreeMap<u64, Nanos>,
}

pub struct HistoryRecorder {
    run: Arc<Run>,
    folder: PathBuf,
    recording_bytes: u64,
    slicer: Slicer,
    clipper: Clipper,
    open: Option<OpenRecording>,
    shared: Arc<WriterInbox>,
    writer: WriterThread,
    /// Whether the writer has new work, and when it was last woken.
    has_news: bool,
    woken: Nanos,
    log: OutputQueues,
}

impl HistoryRecorder {
    /// With `logs_incidents`, incidents are also logged to standard error.
    pub fn start(opened: OpenedHistory, run: Arc<Run>, logs_incidents: bool) -> Result<Self> {
        let (folder, limits, shared) =
            (opened.folder.clone(), opened.limits, Arc::<WriterInbox>::default());
        let clipper = Clipper::new(&run, MEMORY);
        let clips = ClipWriter::new(run.clone(), clipper.queue.clone(), history::create_private);
        let writer = opened.writer(run.clone(), clips, shared.clone());
        let log: NamedOutput =
            ("the log".into(), Box::new(IncidentLog::new(&folder, shared.clone())));
        Ok(Self {
            run,
            writer: WriterThread::start(
                THREAD_NAME,
                format!("the history in {}", folder.display()),
                writer,
            )?,
            folder,
            recording_bytes: limits.recording_bytes(),
            slicer: Slicer::default(),
            clipper,
            open: None,
            shared,
            has_news: true,
            woken: 0,
            log: OutputQueues::new(Vec::from_iter(logs_incidents.then_some(log)), true),
        })
    }

    #[inline]
    pub fn event(&mut self, at: Nanos, event: &Event) {
        // `--light` finds no incidents, so it needs no recordings.
        if !self.run.features.light {
            self.clipper.event(at, event);
        }
    }

    /// Takes the reports that analysis has made since the last call. Returns how many the log
    /// dropped.
    pub fn take(&mut self, reports: &[Report]) -> u64 {
        for report in reports {
            match report {
                Report::Interval(interval) => {
                    for dated in self.slicer.add(&self.run, interval) {
                        self.shared.pending().add_slice(dated);
                        self.has_news = true;
                    }
                }
                Report::Finding(finding) | Report::Revised(finding) => {
                    self.store(finding);
                    self.record(finding, matches!(report, Report::Finding(_)));
                }
                _ => {}
            }
        }
        self.end_recording();
        let now = self.clipper.now();
        let has_batches = self.clipper.end_step(WINDOW)
            && (self.open.is_none() || now >= self.woken + WRITE_PERIOD);
        if std::mem::take(&mut self.has_news) || has_batches {
            self.writer.wake();
            self.woken = now;
        }
        let findings = reports
            .iter()
            .filter(|report| matches!(report, Report::Finding(_) | Report::Revised(_)));
        self.log.send(findings.cloned().collect())
    }

    fn unix(&self, offset: Nanos) -> Nanos {
        self.run.unix_ns(offset).max(0) as Nanos
    }

    fn store(&mut self, finding: &Finding) {
        // Computed from the start, so that a step of the wall clock cannot change the length.
        let from_ns = self.unix(finding.from_ns);
        let to_ns = from_ns + finding.to_ns.saturating_sub(finding.from_ns);
        let stored = Finding { from_ns, to_ns, example: None, ..finding.clone() };
        self.shared.pending().add_finding(stored, finding.harm(self.run.slow));
        self.has_news = true;
    }

    /// Keeps a recording open for as long as the incident is.
    fn record(&mut self, finding: &Finding, opened_or_closed: bool) {
        let id = finding.id;
        if finding.open && opened_or_closed {
            if self.open.is_none() {
                self.begin_recording(id, finding.from_ns);
            }
            self.open.iter_mut().for_each(|open| _ = open.incidents.insert(id, finding.from_ns));
        }
        if let Some(open) = self.open.as_mut().filter(|open| open.incidents.contains_key(&id)) {
            let harm = finding.harm(self.run.slow);
            self.clipper.with(open.number, |clip| clip.harm = clip.harm.max(harm));
            open.incidents.retain(|&other, _| other != id || finding.open);
        }
    }

    fn begin_recording(&mut self, first: u64, from: Nanos) {
        let (from, id) =
            (from.saturating_sub(LEAD_IN), first + self.shared.id_offset.get().unwrap_or(&0));
        // Named after the present time, since the same incident can open twice.
        let path = history::recording_path(&self.folder, id, self.unix(self.clipper.now()));
        let clip = Clip::new(path, String::new());
        let number = self.clipper.begin(clip, from, self.recording_bytes / 2);
        self.clipper.publish(number, false);
        self.open = Some(OpenRecording { number, first, incidents: BTreeMap::new() });
    }

    /// Ends the recording once its incidents have closed, or it is full. The incident that began a
    /// full recording gets no second one, but later incidents continue in a new recording.
    fn end_recording(&mut self) {
        let is_full = |number| self.clipper.with(number, |clip| clip.bytes >= self.recording_bytes);
        let is_over = |open: &mut OpenRecording| {
            open.incidents.is_empty() || is_full(open.number) != Some(false)
        };
        let Some(OpenRecording { number, first, mut incidents }) = self.open.take_if(is_over)
        else {
            return;
        };
        self.clipper.publish(number, true);
        incidents.remove(&first);
        if let Some((&first, &from)) = incidents.first_key_value() {
            self.begin_recording(first, from);
            self.open.iter_mut().for_each(|open| open.incidents.append(&mut incidents));
        }
    }

    /// Takes the last reports, and lets the writer finish.
    pub fn close(&mut self, reports: &[Report]) {
        self.take(reports);
        self.slicer.finish().into_iter().for_each(|dated| self.shared.pending().add_slice(dated));
        self.open.take().into_iter().for_each(|open| self.clipper.publish(open.number, true));
        self.writer.close();
    }

    /// Waits until everything is stored.
    pub fn finish(self) -> Result<()> {
        let stored = self.writer.finish();
        self.log.finish_with(&[]).and(stored)?;
        Ok(self.clipper.error.map_or(Ok(()), Err)?)
    }
}
