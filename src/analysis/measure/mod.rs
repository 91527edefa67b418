//! What happened: histograms, depth, markers, waits, and totals by owner.

mod activity_tables;
mod answer_tracker;
mod awaited_devices;
mod calls;
mod calls_vs_requests;
mod cgroup_request_sums;
mod compact_activity;
mod cpu_history;
pub mod cross_thread;
pub mod device_load;
mod device_load_updates;
pub mod devices;
pub mod disk_history;
mod errno;
pub mod files;
pub mod filter;
mod future_samples;
mod gaps;
mod gauge;
mod histogram;
pub mod interval_and_total;
mod itemiser;
mod lock_handoffs;
mod plain_sleeps;
mod processes;
mod replies;
mod request_shares;
mod requests;
pub mod sampler;
pub mod settings;
mod sleep_evidence;
mod system;
pub mod table;
pub mod thread_account;
pub mod thread_history;
mod thread_request_sums;
mod thread_time_sums;
pub mod threads;
pub mod timeline;
mod timeline_events;
mod used_files;
pub mod windows;

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::FxHashMap;

pub use crate::model::cgroups;
use crate::model::{
    Audit, Estimate, Event, Loss, Lost, NOTES, Name, Nanos, Note, NoteId, Op, PerLoss, Reading,
    Report, Run, SECOND, Snapshot, add_readings,
};
use crate::track::{self, Wait};
pub use calls::PendingSlowCall;
use interval_and_total::IntervalAndTotal;
pub use interval_and_total::Span;
pub use replies::LateReply;
pub use requests::Failure;
use windows::{Timings, Windows};

pub struct Measure {
    pub run: Arc<Run>,
    pub now: Nanos,
    /// When the current interval began.
    pub began: Nanos,
    /// False until `run.from`.
    pub counting: bool,
    pub devices: devices::Devices,
    pub threads: threads::Threads,
    pub files: files::Files,
    pub disk_history: disk_history::DiskHistory,
    pub settings: settings::KnownSettings,
    /// Keyed by id modulo [`NOTES`].
    notes: FxHashMap<u32, (NoteId, Arc<Note>)>,
    /// This and `late_replies` are for the caller to take.
    pub failures: Vec<Failure>,
    pub late_replies: Vec<LateReply>,
    /// Reply times, keyed by service.
    pub reply_windows: FxHashMap<u64, Windows<Timings>>,
    /// The reports that are ready for the outputs.
    pub reports: Vec<Report>,
    /// Each finding comes with an example stall.
    pub gives_examples: bool,
    items: Option<itemiser::Itemiser>,
    awaited: Option<Box<awaited_devices::AwaitedDevices>>,
    system: system::System,
    requests: track::RequestTracker<requests::RequestState>,
    calls: Option<calls::Calls>,
    /// When the next call really ended, if an [`Event::CallEnded`] has said so.
    call_ended: Option<Nanos>,
    /// No ongoing episode can have lasted long enough to be reported before this time.
    next_ongoing: Nanos,
    /// How many intervals have ended.
    intervals: u64,
    lost: IntervalAndTotal<PerLoss>,
    estimated: IntervalAndTotal<BTreeSet<Estimate>>,
    counters: IntervalAndTotal<Vec<Reading>>,
}

impl Measure {
    pub fn new(run: Arc<Run>) -> Self {
        Self {
            now: 0,
            began: 0,
            counting: run.from == 0,
            devices: devices::Devices::default(),
            threads: threads::Threads::new(&run),
            files: files::Files::default(),
            disk_history: disk_history::DiskHistory::new(run.features.calls),
            settings: settings::KnownSettings::default(),
            notes: FxHashMap::default(),
            failures: Vec::new(),
            late_replies: Vec::new(),
            reply_windows: FxHashMap::default(),
            reports: vec![Report::Start(run.clone())],
            gives_examples: false,
            items: None,
            awaited: run.filter.selects_requests().then(Box::default),
            system: system::System::default(),
            requests: track::RequestTracker::default(),
            calls: run.features.calls.then(calls::Calls::default),
            call_ended: None,
            next_ongoing: 0,
            intervals: 0,
            lost: IntervalAndTotal::default(),
            estimated: IntervalAndTotal::default(),
            counters: IntervalAndTotal::default(),
            run,
        }
    }

    /// Handles an event. Returns false for one that the caller must handle.
    #[inline(always)]
    pub fn event(&mut self, at: Nanos, event: &Event) -> bool {
        self.now = self.now.max(at);
        let (now, system) = (self.now, &mut self.system);
        match *event {
            Event::Queued(ref request) => self.queued(request),
            Event::Issued { slot, sector, bytes } => self.issued(slot, sector, bytes),
            Event::Returned { slot, retry } => self.returned(slot, retry),
            Event::Merged { slot, into } => self.merged(slot, into),
            Event::Completed { slot, bytes, errno, timing } => {
                self.completed(slot, bytes, errno, timing)
            }
            Event::Sums(ref sums) => match &sums.by_thread {
                Some(requests) => self.summed_by_thread(sums, requests),
                None => self.summed_by_cgroup(sums),
            },
            Event::Sleep { thread, reason, call } => {
                self.threads.sleep(now, thread, Wait { reason, call }, system);
                if self.awaited.is_some() {
                    self.update_awaited(thread);
                }
            }
            Event::Site(thread, ref site) => self.threads.states.set_site(thread, site),
            Event::Woken { thread, by, how } => {
                if self.threads.woken(now, thread, sleep_evidence::Waker { thread: by, how }) {
                    self.count_loss(Loss::History, 1);
                }
            }
            Event::Wake { thread } => self.threads.wake(now, thread, system),
            Event::Cpu { cpu, state } => system.set_cpu(now, cpu, state),
            Event::OnCpu { thread, cpu } => self.threads.on_cpu(now, thread, cpu, system),
            Event::OffCpu { thread, runnable } => {
                let is_switch_missing = self.threads.drop_unseen_run(now, thread, system);
                self.threads.off_cpu(now, thread, runnable, system);
                if is_switch_missing {
                    self.count_loss(Loss::Switches, 1);
                }
            }
            Event::Call(_) | Event::Stack(..) | Event::Clock | Event::Audit(_) | Event::Gap => {
                return false;
            }
            _ => self.rare_event(event),
        }
        true
    }

    #[inline(never)]
    fn rare_event(&mut self, event: &Event) {
        let now = self.now;
        match event {
            Event::Device(device) => self.devices.define(device, &self.run.filter, now),
            Event::DeviceGone(id) => {
                self.devices.remove(*id);
                self.disk_history.forget(*id);
                self.threads.shared.throttled.remove(id);
            }
            Event::Stacking(id, layer) => self.devices.set_layer(now, *id, layer),
            Event::Container(container) => self.threads.define_container(now, container),
            Event::Thread(thread) => self.threads.define(now, thread),
            Event::ThreadExit(id) => self.threads.exit(now, *id, &mut self.system),
            Event::ForgetThread(id) => {
                self.threads.forget(now, *id, &mut self.system);
                self.awaited.iter_mut().for_each(|awaited| awaited.forget(*id));
            }
            Event::File(file) => self.files.define(file),
            Event::ForgetFile(id) => {
                if let Some(calls) = &mut self.calls {
                    calls.flush_file(*id, &self.files);
                }
                self.files.forget(*id);
            }
            Event::Shared { slot, shares } => self.shared(*slot, shares),
            Event::Note(id, note) => _ = self.notes.insert(id.0 % NOTES, (*id, note.clone())),
            Event::Title(id, title) => self.threads.set_title(*id, title),
            Event::Settings(settings) => self.settings.set_cgroup(now, settings),
            Event::Scheduling(thread) => self.settings.set_thread(now, thread),
            Event::Held(id, hold) => {
                self.threads.hold(now, *id, *hold);
                self.update_awaited(*id);
            }
            Event::Since(id, since) => {
                self.threads.backdate(now, *id, *since);
                self.next_ongoing = now;
            }
            Event::SummedThread(sums) => self.summed_thread(sums),
            Event::SummedCpu { cpu, length, idle, instants } => {
                self.system.summed_cpu(now, *cpu, *length, *idle, **instants);
                self.mark_estimated([Estimate::SystemIoWait, Estimate::SystemIoWaitTime]);
            }
            Event::Reply(reply) => self.replied(reply),
            Event::ReplySums(sums) => self.summed_replies(sums),
            Event::OneWay(thread) => self.one_way(*thread),
            Event::Unanswered(open) => self.unanswered(open),
            Event::CallEnded(at) => self.call_ended = Some(*at),
            Event::WaitEnded { thread } => self.threads.end_wait(now, *thread, &mut self.system),
            Event::CpuUnseen { cpu } => {
                self.system.unseen(now, *cpu, self.began);
                self.threads.vacate(now, *cpu, &mut self.system);
                self.count_loss(Loss::Switches, 1);
            }
            Event::Resume => self.system.set_gap(now, false),
            Event::Lost { loss, count } => self.count_loss(*loss, *count),
            Event::KernelIoWait { io_wait, span } => {
                let cpus = self.run.features.light.then_some(self.run.cpus.into());
                self.system.kernel_io_wait(*io_wait, *span, cpus)
            }
            Event::Counters(readings) => {
                for sums in self.counters.both() {
                    add_readings(sums, readings);
                }
            }
            _ => {}
        }
    }

    /// Forgets what is open. The waits that are under way should have been explained first.
    pub fn begin_gap(&mut self) {
        self.requests.drain().for_each(|open| self.release(&open));
        self.threads.lose_track(self.now, &mut self.system);
        self.system.set_gap(self.now, true);
    }

    /// Merges the windows that ended before this time, since they are needed only to know what is
    /// usual.
    pub fn coarsen_windows(&mut self, before: Nanos) {
        self.devices.coarsen_windows(before);
        self.reply_windows.values_mut().for_each(|windows| windows.coarsen(before));
        self.reply_windows.retain(|_, windows| !windows.is_empty());
    }

    /// The time so far for which events are missing.
    pub fn gap_so_far(&self) -> Nanos {
        self.system.gap_so_far()
    }

    /// A cgroup's display name: its container's name, `namespace/pod/container` or short id, or
    /// else its unit. `None` for the root, a login, a slice, and any other plain cgroup.
    pub fn service_name(&self, cgroup: &str) -> Option<Name> {
        self.threads.services.name(cgroup)
    }

    pub fn note(&self, id: Option<NoteId>) -> Option<&Note> {
        let (known, note) = self.notes.get(&(id?.0 % NOTES))?;
        (Some(*known) == id).then_some(note)
    }

    /// Finds the waits that have become as old as a stuck request; at the `end` of the run or
    /// before a gap, those that are slow.
    pub fn find_ongoing(&mut self, end: bool) {
        if self.counting && (end || self.now > self.next_ongoing) {
            let limit = if end { self.run.slow } else { self.run.slow.max(SECOND) };
            self.next_ongoing = self.threads.find_ongoing(self.now, limit);
        }
    }

    /// Judges the plain sleeps that have lasted a while. At the `end` of the run, it also reports
    /// the slow ones, and the slow requests that servers have not answered.
    pub fn judge_sleeps(&mut self, end: bool) {
        let (slow, stuck) = (self.run.slow, self.run.slow.max(SECOND));
        if self.counting && self.run.features.why {
            self.threads.judge_lasting(
                self.now,
                if end { [0, slow] } else { [SECOND, stuck] },
                end,
            );
        }
        if end {
            self.report_unanswered(slow);
        }
    }

    /// Whether requests are seen only when they complete, with `--light` or in a gap. Nothing is
    /// then known of how they overlapped.
    #[inline]
    fn is_completion_only(&self) -> bool {
        self.run.features.light || self.system.in_gap()
    }

    fn mark_estimated<const N: usize>(&mut self, figures: [Estimate; N]) {
        self.estimated.both().into_iter().for_each(|estimated| estimated.extend(figures));
    }

    fn count_loss(&mut self, loss: Loss, count: u64) {
        for lost in self.lost.both() {
            lost[loss] = lost[loss].saturating_add(count);
        }
    }

    /// Counts as lost the requests that the latest comparison with diskstats finds missing, beyond
    /// those that earlier comparisons found.
    pub fn audited(&mut self, audit: &Audit) {
        let short = audit.differences.iter().map(|difference| {
            let in_part = u64::from(difference.diskstats_bytes > difference.bytes);
            difference.diskstats_count.saturating_sub(difference.count).max(in_part)
        });
        let short = short.fold(0, u64::saturating_add);
        self.count_loss(Loss::Unseen, short.saturating_sub(self.lost.total[Loss::Unseen]));
    }

    /// Ends the interval.
    pub fn end_interval(&mut self, at: Nanos) {
        self.now = at;
        self.system.end_interval(at);
        self.devices.end_interval(at);
        self.intervals += 1;
        self.count_unanswered(self.intervals);
        self.threads.end_interval(at);
        if let Some(calls) = &mut self.calls {
            calls.end_interval(&self.files);
        }
        self.files.end_interval();
    }

    /// Begins an interval. Whatever came before the first one is cleared from the totals.
    pub fn begin_interval(&mut self) {
        let span = if self.counting { Span::Interval } else { Span::Total };
        self.system.clear(span);
        self.devices.clear(span);
        self.threads.clear(span);
        self.files.rows.clear(span);
        if let Some(calls) = &mut self.calls {
            calls.clear(span);
        }
        self.lost.clear(span);
        self.estimated.clear(span);
        self.counters.clear(span);
        self.threads.shared.began = self.now;
        if !self.counting {
            self.items = self.items.take().map(|_| Default::default());
            self.threads.shared.late.iter_mut().for_each(Vec::clear);
            // The report on a part of a recording must not depend on how much earlier the reader
            // began.
            self.threads.reset_involved(&self.open_requests());
        }
        (self.counting, self.began) = (true, self.now);
    }

    pub fn snapshot(&self, span: Span) -> Snapshot {
        let offset_ns = if span == Span::Total { self.run.from } else { self.began };
        let causes = *self.lost.get(span);
        let mut snapshot = Snapshot {
            light: self.run.features.light,
            offset_ns,
            duration_ns: self.now - offset_ns,
            files: self.files.rows.get(span).rows(),
            counters: self.counters.get(span).clone(),
            lost: Lost { total: causes.total(), causes },
            estimated: self.estimated.get(span).clone(),
            ..Snapshot::default()
        };
        self.system.fill(span, self.run.features.sched, &mut snapshot);
        let observed = snapshot.duration_ns.saturating_sub(snapshot.gap_ns);
        snapshot.devices = self.devices.rows(span, observed, &self.run);
        self.threads.fill(span, self.intervals, &mut snapshot);
        if let Some(calls) = &self.calls {
            calls.fill(span, &mut snapshot);
            // Calls and requests are matched by their files.
            snapshot.layers.take_if(|_| self.run.missing.hides_files());
            // Reads that were not followed would pass for hits.
            let ops = &self.run.filter.ops;
            let blind = snapshot.gap_ns > 0 || !(ops.is_empty() || ops.contains(&Op::Read));
            if let Some(layers) = snapshot.layers.as_mut().filter(|_| blind) {
                layers.cache_hit_percent = None;
            }
        }
        snapshot
    }
}
