//! Loads the BPF programs, drains their rings, and turns records into events in order of time.
//!
//! Everything happens in [`Capture::pump`], on the caller's thread, and nothing there waits for a
//! disk. When a ring overflows, the stream has a gap; once there is room again, a survey of CPUs,
//! tasks and requests restates what is open, just as it does at the start. With `--light` the rings
//! stay empty, and all comes as totals and notices. While threads are being summed, their part of a
//! span is known only at its end, so decoding stays behind until then.

mod btf;
mod decode;
mod diskstats_audit;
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
mod syscalls;
mod user_stacks;
mod wire;

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::host::cpus::Clock;
use crate::host::devices::Block;
use crate::model::{Event, Feature, Features, MILLISECOND, Missing, Nanos, Process, SECOND};
use decode::Decoder;
use decode::Sink;
pub use decode::Spans;
use diskstats_audit::DiskstatsAround;
pub use kernel_functions::AbsentFunctions;
pub use kernel_support::{KernelSupport, Unsuitable, check_privileges};
use notices::{Notice, Notices, SharedRings};
use programs::{Programs, map_shared};

/// The deepest and the longest path of a cgroup that the programs can spell.
pub const CGROUP_DEPTH: usize = wire::limit::CGROUP_DEPTH.0 as usize;
pub const CGROUP_PATH_BYTES: usize = wire::limit::CGROUP_PATH.0 as usize;

/// The checks that cost system calls are made no more often than this, however busy the rings are.
const CHECK_PERIOD: Nanos = 50 * MILLISECOND;

/// How often to look for requests that stay unanswered and writers that stay blocked, and the age
/// from which those are of interest.
const SOCKET_PERIOD: Nanos = 200 * MILLISECOND;
const SOCKET_AGE: Nanos = 100 * MILLISECOND;

/// How often counts are held against diskstats during a run.
const AUDIT_PERIOD: Nanos = 5 * SECOND;

/// From Linux 7.0 a program can be preempted in the middle of a record, perhaps by the collector
/// itself. The collector then sleeps, for twice as long each time, between these bounds.
const BACKOFF: (Nanos, Nanos) = (MILLISECOND / 20, 10 * MILLISECOND);
/// How long the start and the end of a run wait for such a program.
const PATIENCE: Nanos = 3 * SECOND;

/// A span's sums are taken this long after its end, when the programs have finished adding to them.
const SUM_DELAY: Nanos = MILLISECOND / 2;

#[derive(Clone, Copy, Default)]
pub struct Options {
    pub features: Features,
    pub slow: Nanos,
    pub spans: Spans,
    /// In place of the one that suits the machine.
    pub budget: Option<u32>,
    /// A history keeps the latest events, which makes each dearer.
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
    /// The time up to which all that was summed or held back has been taken.
    taken_until: Nanos,
    /// Records that have left their rings, and wait for that time to pass theirs.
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
    started: DiskstatsAround,
    next_checks: Nanos,
    next_sockets: Nanos,
    next_audit: Nanos,
    missing: Missing,
    /// How long to sleep, if the last drain was held up.
    backoff: Option<Nanos>,
}

/// Loads and attaches everything that `features` needs, and takes it down again.
pub fn try_features(features: Features) -> Result<Missing> {
    let options = Options { features, selects_processes: true, ..Options::default() };
    let mut capture = Capture::start(&options)?;
    capture.programs.follow_bios(true)?;
    Ok(capture.missing)
}

/// Records, each with its CPU.
type Backlog = VecDeque<(u32, wire::Words)>;

/// Empties the rings up to the time `until`, and decodes everything up to the time `known`, which
/// is no later. False if it had to stop short.
fn decode_rings(
    (rings, backlog): (&mut rings::Rings, &mut Backlog),
    notices: &mut Notices,
    decoder: &mut Decoder,
    [known, until]: [Nanos; 2],
    emit: &mut Sink,
) -> bool {
    while let Some((cpu, words)) = backlog.pop_front_if(|(_, words)| words[0] <= known) {
        decoder.record(cpu, words[0], &words, notices, emit);
    }
    let whole = rings.drain(until, |cpu, time, words| match time <= known && backlog.is_empty() {
        true => decoder.record(cpu, time, words, notices, emit),
        false => backlog.push_back((cpu, *words)),
    });
    if whole {
        decoder.catch_up(notices, known, emit);
    }
    whole
}

impl Capture {
    /// Offset zero is when this has attached everything.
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
        let (started, start) = DiskstatsAround::around(|| {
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
            started,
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

    /// Whether the process, or with `children` any descendant, is alive as far as events have told.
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
        // An error is a signal, which the caller will want to look at.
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
        // In this order, so that whatever diskstats has is counted by the time it is compared.
        let least = (now >= self.next_audit)
            .then(|| diskstats_audit::minimum_so_far(&self.started, &self.hotplug.removed));
        let known = self.take_sums(least.is_some(), now);
        if let Some(least) = least {
            self.next_audit = now + AUDIT_PERIOD;
            self.shared.queue().push(self.clock.now(), Notice::Diskstats(least));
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
        if self.drain([known.min(until), until], emit) && self.decoder.is_waiting_for_room() {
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
                &self.started,
                &ended,
                &self.decoder.counted(),
                &self.hotplug.removed,
            );
            emit(end, &Event::Audit(Arc::new(audit)));
        }
        end
    }

    /// Takes what the programs have summed and held back, and returns the time up to which that is
    /// all. With `--light` it does so once for each span, unless `all` so far is needed.
    fn take_sums(&mut self, all: bool, now: Nanos) -> Nanos {
        let (offset, summed_until) = (self.decoder.offset(now), self.rings.summed_until());
        let is_summing = summed_until > self.taken_until;
        let ended = self.decoder.time(self.spans.around(offset.saturating_sub(SUM_DELAY)).start);
        let has_ended_span = is_summing && ended > self.taken_until;
        if has_ended_span {
            self.unsent.take(ended, &mut self.shared.queue());
            self.taken_until = ended;
        }
        let is_due = match self.long_requests {
            Some(_) => all || self.totals.has_ended_span(self.spans, offset),
            None => self.totals.has_overflow(self.rings.lost(wire::loss::LOSS_RECORDS)),
        };
        if is_due || has_ended_span {
            self.take_totals(self.decoder.offset(ended));
        } else if self.long_requests.is_none() {
            self.totals.pass(offset);
        }
        if summed_until > self.taken_until { self.taken_until } else { now }
    }

    /// Threads' rows are taken if their spans end by the offset `ended`.
    fn take_totals(&mut self, ended: Nanos) {
        let times = [self.decoder.time(0), self.now(), ended];
        let Self { totals, spans, slow, decoder, shared, .. } = self;
        for (at, summed) in totals.take(*spans, *slow, times, |disk| decoder.has_gone(disk)) {
            shared.queue().push(decoder.time(at), Notice::RequestSums(Box::new(summed)));
        }
    }

    /// They count at the time `at`, or at the end of the run if that is earlier.
    fn fetch_replies(&mut self, at: Nanos) {
        let at = at.min(self.decoder.time(self.spans.end));
        for notice in self.replies.iter_mut().flat_map(replies::ReplyTables::take_sums) {
            self.shared.queue().push(at, notice);
        }
    }

    /// Looks for the requests and the blocked writers that are older than the time `before`. The
    /// notices may need names that the search itself has sent.
    fn survey_sockets(&mut self, before: Nanos) -> Vec<Notice> {
        let Self { replies, peer_owners, programs, decoder, clock, .. } = self;
        let open = replies.as_ref().map(|replies| replies.unanswered(programs, before));
        let full = Vec::from_iter(decoder.full_since(before));
        let unread = open.iter().flatten().filter(|it| it.reader == 0).map(|it| it.owner_key);
        let owners = peer_owners.find(unread.chain(full.iter().copied()), programs, *clock);
        let sole = |key| owners.get(&key).filter(|it| it.is_shared == 0).map(|it| (key, it.tgid));
        let owned = |it: wire::connection| (it, owners.get(&it.owner_key).map_or(0, |it| it.tgid));
        let readers = Some(Vec::from_iter(full.into_iter().filter_map(sole)));
        let readers = readers.filter(|readers| !readers.is_empty()).map(Notice::Readers);
        let open = open.map(|open| Notice::Unanswered(open.into_iter().map(owned).collect()));
        open.into_iter().chain(readers).collect()
    }

    /// Reads the ring buffers, and returns the time up to which it has.
    fn fetch_names(&mut self) -> Nanos {
        let fetched = self.shared.fetch(self.clock.now());
        self.shared.queue().name_frames(|addresses| self.frames.name(addresses, &self.programs));
        fetched
    }

    /// As [`decode_rings`].
    fn drain(&mut self, times @ [_, until]: [Nanos; 2], emit: &mut Sink) -> bool {
        // A record may need a name that was sent before it.
        let named = self.fetch_names().min(until);
        let Self { rings, backlog, shared, decoder, .. } = self;
        let times = times.map(|time| time.min(named));
        let whole = decode_rings((rings, backlog), &mut shared.queue(), decoder, times, emit)
            && named == until;
        self.backoff =
            (!whole).then(|| self.backoff.map_or(BACKOFF.0, |backoff| BACKOFF.1.min(2 * backoff)));
        if self.decoder.has_forgotten_files() {
            self.programs.forget_files();
        }
        whole
    }

    /// Tries until it succeeds or [`PATIENCE`] runs out.
    fn retry(&mut self, mut attempt: impl FnMut(&mut Self) -> bool) -> bool {
        let deadline = self.clock.now() + PATIENCE;
        while !attempt(self) {
            if self.clock.now() > deadline {
                return false;
            }
            sleep(Duration::from_nanos(self.backoff.unwrap_or(MILLISECOND)));
        }
        true
    }

    fn do_periodic_checks(&mut self, last: bool, emit: &mut Sink) {
        let skipped = self.losses.report(&self.programs, &self.rings, &self.decoder, last, emit);
        self.check_presence(skipped);
        self.decoder.tidy(emit);
        let (online, offline) = self.hotplug.check_cpus();
        online.into_iter().for_each(|cpu| self.programs.survey_cpu(cpu));
        offline.into_iter().for_each(|cpu| self.decoder.cpu_offline(cpu, emit));
    }

    /// Checks that old requests are really still open: a skipped run can hide an end.
    fn check_presence(&mut self, all: bool) {
        for check in self.decoder.presence_checks(all) {
            let absent = match check.bio_disk.as_deref().map(Block::new) {
                Some(disk) => self.losses.any_skipped() && disk.has_statistics() && disk.is_idle(),
                None => self.programs.is_absent(check.address, check.on_device),
            };
            if absent {
                let notice = Notice::Absent { address: check.address, since: check.since };
                self.shared.queue().push(self.clock.now(), notice);
            }
        }
    }

    fn pass_on_stacks(&mut self, emit: &mut Sink) {
        let Some(stacks) = &mut self.stacks else { return };
        self.decoder
            .stack_jobs()
            .for_each(|job| stacks.submit(job, &mut self.frames, &self.programs));
        stacks.ready().for_each(|event| emit(self.decoder.reached(), &event));
    }

    fn survey_cpus(&self) {
        self.hotplug.cpus.iter().for_each(|&cpu| self.programs.survey_cpu(cpu));
    }

    /// Restates the CPUs, the requests on devices, and the tasks that wait or run.
    fn survey(&mut self, first: bool) -> Result<()> {
        let began = self.clock.now();
        self.survey_cpus();
        if first {
            self.programs.survey_mutexes();
        }
        let listed = self.programs.survey_tasks(|| _ = self.shared.fetch(self.clock.now()))?;
        let busy =
            |disk: &&Block| disk.has_requests() && !(disk.has_statistics() && disk.is_idle());
        let found: Vec<_> = Block::disks()
            .iter()
            .filter(busy)
            .flat_map(|disk| self.programs.survey_requests(disk))
            .collect();
        if first {
            let listed_at = self.clock.now();
            self.retry(|this| this.fetch_names() >= listed_at);
        }
        // What the first survey finds to be older than the run counts from its very start.
        let (start, mut notices) = (self.decoder.time(0), self.shared.queue());
        if first {
            // At once, so that processes can be looked up before the first pump.
            self.decoder.take_task_list(&listed, &mut |_, _| {});
            notices.bring_names_forward(start);
        } else {
            notices.push(began, Notice::TaskList(listed.clone()));
        }
        for task in listed.iter().filter(|task| decode::is_active(task)) {
            notices.push(
                if first && task.wait_unseen != 0 { start } else { task.header.time },
                Notice::Task(*task),
            );
        }
        for request in found {
            let request = request.as_at(start).filter(|_| first).unwrap_or(request);
            notices.push(request.time, Notice::Found(request));
        }
        if self.programs.has(Feature::Processes) {
            notices.push(self.clock.now(), Notice::TaskListEnd { began, listed });
        }
        Ok(())
    }
}
