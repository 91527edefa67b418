//! Loads the BPF programs, drains their rings, and turns records into events in order of time.
//!
//! Everything happens in [`Capture::pump`], on the caller's thread, and nothing there waits for a
//! disk. When a ring overflows, the stream has a gap. Once there is room again, a survey of CPUs,
//! tasks and requests finds what is open, just as it does at the start. With `--light` the rings
//! stay empty, and everything comes as totals and notices. While threads are being summed, their
//! part of a span is known only at its end, so decoding waits until then.

mod btf;
mod decode;
mod diskstats_audit;
mod drain;
mod feature_probe;
mod hotplug;
mod kernel_frames;
mod kernel_functions;
mod kernel_support;
mod late_records;
mod live_host;
mod load_error;
mod long_requests;
mod losses;
mod mapped;
mod modules;
mod notices;
mod peer_owners;
mod programs;
mod replies;
mod request_totals;
mod rings;
#[cfg(feature = "bench")]
pub mod simulation;
mod survey;
mod survey_programs;
mod syscalls;
mod user_stacks;
mod wire;

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::host::cpus::Clock;
use crate::model::{Event, Feature, Features, MILLISECOND, Missing, Nanos, Process, SECOND};
use decode::Decoder;
use decode::Sink;
pub use decode::Spans;
use diskstats_audit::DiskstatsAround;
use drain::Backlog;
pub use kernel_functions::AbsentFunctions;
pub use kernel_support::{KernelSupport, Unsuitable, check_privileges};
use notices::{Notice, SharedRings};
use programs::{Programs, map_shared};

/// The deepest and the longest path of a cgroup that the programs can send.
pub const CGROUP_DEPTH: usize = wire::limit::CGROUP_DEPTH.0 as usize;
pub const CGROUP_PATH_BYTES: usize = wire::limit::CGROUP_PATH.0 as usize;

/// The checks that cost system calls are made no more often than this, however busy the rings are.
const CHECK_PERIOD: Nanos = 50 * MILLISECOND;

/// How often to look for requests that stay unanswered and writers that stay blocked, and the age
/// from which those are of interest.
const SOCKET_PERIOD: Nanos = 200 * MILLISECOND;
const SOCKET_AGE: Nanos = 100 * MILLISECOND;

/// How often counts are checked against diskstats during a run.
const AUDIT_PERIOD: Nanos = 5 * SECOND;

/// A span's sums are taken this long after its end, when the programs have finished adding to them.
const SUM_DELAY: Nanos = MILLISECOND / 2;

#[derive(Clone, Copy, Default)]
pub struct Options {
    pub features: Features,
    pub slow: Nanos,
    pub spans: Spans,
    /// Overrides the machine's budget of traced events for each CPU and span.
    pub budget: Option<u32>,
    /// A history keeps the latest events, which makes each event cost more.
    pub keeps_events: bool,
    /// Calls and stacks are taken only for processes given to [`Capture::watch`].
    pub selects_processes: bool,
    pub children: bool,
}

pub struct Capture {
    // It borrows the programs' rings, so it is dropped first.
    shared: SharedRings,
    programs: Programs,
    rings: rings::Rings,
    decoder: Decoder,
    hotplug: hotplug::Hotplug,
    losses: losses::Losses,
    modules: modules::Modules,
    totals: request_totals::TotalsTable,
    unsent: late_records::UnsentRecords,
    /// The time up to which everything that was summed or held back has been taken.
    taken_until: Nanos,
    /// Records that have been read from their rings, but are later than `taken_until`.
    backlog: Backlog,
    replies: Option<replies::ReplyTables>,
    peer_owners: peer_owners::PeerOwners,
    /// With `--light`.
    long_requests: Option<long_requests::LongRequestSurvey>,
    spans: Spans,
    slow: Nanos,
    stacks: Option<user_stacks::UserStacks>,
    frames: kernel_frames::KernelFrames,
    clock: Clock,
    diskstats_at_start: DiskstatsAround,
    next_checks: Nanos,
    next_sockets: Nanos,
    next_audit: Nanos,
    missing: Missing,
    /// How long to sleep, if the last drain stopped at an uncommitted record.
    backoff: Option<Nanos>,
}

/// Loads and attaches everything that `features` needs, and takes it down again.
pub fn try_features(features: Features) -> Result<Missing> {
    let options = Options { features, selects_processes: true, ..Options::default() };
    let mut capture = Capture::start(&options)?;
    capture.programs.follow_bios(true)?;
    Ok(capture.missing)
}

impl Capture {
    /// Loads and attaches the programs. Offsets count from the moment when all are attached.
    pub fn start(options: &Options) -> Result<Self> {
        kernel_support::check_privileges()?;
        let support = KernelSupport::probe()?;
        let (clock, mut hotplug) = (Clock::new(), hotplug::Hotplug::open()?);
        hotplug.check_disks(clock.now());
        let (mut programs, rings, missing) =
            Programs::start(options, support, &hotplug.cpus, hotplug.has_bio_disks)?;
        let mut modules = modules::Modules::default();
        modules.check().into_iter().for_each(|fields| programs.set_module_fields(fields));
        let settings = decode::Settings {
            features: options.features.without(&missing),
            missing: missing.clone(),
            slow: options.slow,
            spans: options.spans,
            starts_by_bio: !support.io_start,
            own_pid: std::process::id(),
        };
        let maps = &programs.skeleton.maps;
        let shared = SharedRings::open(&[
            &maps.disk_ring,
            &maps.shared_ring,
            &maps.marker_ring,
            &maps.late_ring,
        ])?;
        let totals = request_totals::TotalsTable::new(
            map_shared(&maps.totals)?,
            map_shared(&maps.totals_tags)?,
        );
        let unsent = late_records::UnsentRecords {
            threads: map_shared(&maps.summed_threads)?,
            requests: map_shared(&maps.pending_requests)?,
        };
        let (diskstats_at_start, start) = DiskstatsAround::around(|| {
            let (start, Spans { interval, end, step }) = (clock.now(), options.spans);
            programs.set_schedule(wire::schedule { start, interval, end, step });
            start
        });
        let replies = programs.has(Feature::Replies).then(|| replies::ReplyTables::open(&programs));
        let mut capture = Self {
            replies: replies.transpose()?,
            peer_owners: peer_owners::PeerOwners::default(),
            programs,
            rings,
            shared,
            decoder: Decoder::new(start, &settings, Box::new(live_host::LiveHost::new())),
            hotplug,
            losses: losses::Losses::default(),
            modules,
            totals,
            unsent,
            taken_until: 0,
            backlog: Backlog::new(),
            long_requests: options.features.light.then(long_requests::LongRequestSurvey::default),
            spans: options.spans,
            slow: options.slow,
            stacks: settings.features.stacks.then(user_stacks::UserStacks::start),
            frames: kernel_frames::KernelFrames::default(),
            clock,
            diskstats_at_start,
            next_checks: 0,
            next_sockets: 0,
            next_audit: start + AUDIT_PERIOD,
            missing,
            backoff: None,
        };
        if capture.long_requests.is_none() {
            capture.survey(true)?;
        }
        Ok(capture)
    }

    /// The present, as an offset.
    pub fn now(&self) -> Nanos {
        self.decoder.offset(self.clock.now())
    }

    /// The wanted features that this kernel refused.
    pub fn missing(&self) -> &Missing {
        &self.missing
    }

    pub fn cpus(&self) -> u32 {
        self.hotplug.cpus.len() as u32
    }

    /// Selects a process that was there at the start, for calls and stacks.
    pub fn watch(&self, pid: u32, children: bool) -> Option<Process> {
        let (_, process) = self.decoder.processes().find(pid)?;
        for tgid in self.decoder.processes().family(process, children) {
            self.programs.watch(tgid, true);
        }
        Some(process)
    }

    /// Selects the processes that `spawn` starts.
    pub fn watch_spawned<T>(&self, spawn: impl FnOnce() -> T) -> T {
        let own = self.decoder.processes().find(std::process::id());
        own.inspect(|&(tgid, _)| self.programs.watch(tgid, true));
        let spawned = spawn();
        own.inspect(|&(tgid, _)| self.programs.watch(tgid, false));
        spawned
    }

    /// Whether the process, or with `children` any descendant, is alive according to the events so
    /// far.
    pub fn is_alive(&self, process: Process, children: bool) -> bool {
        self.decoder.processes().family(process, children).next().is_some()
    }

    /// Whether no request is under way, and the next one to begin will end a [`Self::wait`].
    pub fn can_sleep_idle(&mut self) -> bool {
        self.decoder.is_quiet() && !self.is_summing() && self.rings.set_alarms()
    }

    fn is_summing(&self) -> bool {
        self.rings.summed_until() > self.taken_until || !self.backlog.is_empty()
    }

    /// Sleeps until the offset `until`, or until a ring, a device or `other` needs attention.
    pub fn wait(&self, until: Nanos, other: Option<BorrowedFd>) {
        if let Some(backoff) = self.backoff {
            return sleep(Duration::from_nanos(backoff));
        }
        if self.rings.is_filling() {
            return;
        }
        let signals = [self.hotplug.signal(), Some(self.shared.signal()), other];
        let mut signals: Vec<_> =
            signals.iter().flatten().map(|signal| PollFd::new(signal, PollFlags::IN)).collect();
        let until = match self.is_summing() {
            true => self.spans.around(until.saturating_sub(1)).end.saturating_add(SUM_DELAY),
            false => until,
        };
        let timeout =
            Timespec::try_from(Duration::from_nanos(until.saturating_sub(self.now()))).ok();
        // An error means that a signal arrived, which the caller will check.
        let _ = poll(&mut signals, timeout.as_ref());
        if self.hotplug.signal().is_some() && !signals[0].revents().is_empty() {
            self.hotplug.note_uevent();
        }
    }

    /// Emits the events up to the offset `until`, which must not lie in the future, and then what
    /// has been lost or has changed. Returns the offset reached.
    pub fn pump(&mut self, until: Nanos, emit: &mut Sink) -> Result<Nanos> {
        let now = self.clock.now();
        let has_uevent = self.hotplug.has_uevent();
        let checks_are_due = has_uevent || now >= self.next_checks;
        // Before the drain, so that a new device's hooks are on as early as they can be.
        let disks_changed = checks_are_due && self.hotplug.check_disks(now);
        if disks_changed {
            self.programs
                .follow_bios(self.hotplug.has_bio_disks || self.decoder.has_open_bios())?;
        }
        if let Some(long_requests) = &mut self.long_requests {
            if disks_changed {
                long_requests.forget_disks();
            }
            long_requests.take_if_due(&self.programs, self.clock, &mut self.shared.queue());
        }
        if let Some(fields) = (has_uevent || disks_changed).then(|| self.modules.check()).flatten()
        {
            self.programs.set_module_fields(fields);
        }
        // Diskstats is read before the sums, so that all that it counts is decoded before the
        // comparison.
        let minimum = (now >= self.next_audit).then(|| {
            diskstats_audit::minimum_so_far(&self.diskstats_at_start, &self.hotplug.removed)
        });
        let known = self.take_sums(minimum.is_some(), now);
        if let Some(minimum) = minimum {
            self.next_audit = now + AUDIT_PERIOD;
            self.shared.queue().push(self.clock.now(), Notice::Diskstats(minimum));
        }
        if checks_are_due {
            // What was summed a moment after an interval's end still counts for that interval.
            let until = self.decoder.time(until);
            self.fetch_replies(if now < until + CHECK_PERIOD { until } else { now });
        }
        if now >= self.next_sockets {
            self.next_sockets = now + SOCKET_PERIOD;
            for notice in self.survey_sockets(now - SOCKET_AGE) {
                self.shared.queue().push(self.clock.now(), notice);
            }
        }
        let until = self.decoder.time(until);
        if self.drain([known.min(until), until], emit) && self.decoder.is_in_open_gap() {
            self.decoder.resume_at(self.clock.now());
            self.survey(false)?;
        }
        if disks_changed {
            self.decoder.check_disks(emit);
        }
        if checks_are_due {
            self.next_checks = now + CHECK_PERIOD;
            self.do_periodic_checks(false, emit);
        }
        self.pass_on_stacks(emit);
        Ok(self.decoder.reached())
    }

    /// Ends the run at the offset `end`, or at the present if that is earlier. Returns the end.
    pub fn finish(mut self, end: Nanos, emit: &mut Sink) -> Nanos {
        let (ended, last) = DiskstatsAround::around(|| {
            self.check_presence(true);
            self.survey_cpus();
            let ended = self.clock.now().min(self.decoder.time(end));
            self.fetch_replies(ended);
            for notice in self.survey_sockets(ended) {
                self.fetch_names();
                self.shared.queue().bring_names_forward(ended);
                self.shared.queue().push(ended, notice);
            }
            self.unsent.take(Nanos::MAX, &mut self.shared.queue());
            self.take_totals(Nanos::MAX);
            let last = self.clock.now();
            self.retry(|this| this.drain([last.min(this.decoder.time(end)); 2], emit));
            self.hotplug.check_disks(last);
            self.decoder.check_disks(emit);
            self.do_periodic_checks(true, emit);
            last
        });
        self.pass_on_stacks(emit);
        let end = self.decoder.reached();
        // The audit runs to the instant between its two readings, which may be past the end.
        let whole =
            self.backoff.is_none() && self.retry(|this| this.drain([last; 2], &mut |_, _| {}));
        for event in self.stacks.take().into_iter().flat_map(user_stacks::UserStacks::finish) {
            emit(end, &event);
        }
        if whole {
            let audit = diskstats_audit::compare(
                &self.diskstats_at_start,
                &ended,
                &self.decoder.counted(),
                &self.hotplug.removed,
            );
            emit(end, &Event::Audit(Arc::new(audit)));
        }
        end
    }

    fn do_periodic_checks(&mut self, last: bool, emit: &mut Sink) {
        let skipped = self.losses.report(&self.programs, &self.rings, &self.decoder, last, emit);
        self.check_presence(skipped);
        self.decoder.tidy(emit);
        let (online, offline) = self.hotplug.check_cpus();
        online.into_iter().for_each(|cpu| self.programs.survey_cpu(cpu));
        offline.into_iter().for_each(|cpu| self.decoder.cpu_offline(cpu, emit));
    }

    fn pass_on_stacks(&mut self, emit: &mut Sink) {
        let Some(stacks) = &mut self.stacks else { return };
        self.decoder
            .stack_jobs()
            .for_each(|job| stacks.submit(job, &mut self.frames, &self.programs));
        stacks.ready().for_each(|event| emit(self.decoder.reached(), &event));
    }
}
