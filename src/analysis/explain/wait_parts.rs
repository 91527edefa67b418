//! Divides each recent wait into trouble and routine, and groups the parts by service and root.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::device_stacks;
use super::device_view::{self, Waiter};
use super::disk_causes::DiskCause;
use super::latency_baseline::{ReplyBaseline, late_stretches};
use super::recent_waits::{KeptWaiting, RecentWait, RootKey, ServiceKey, WaitPath, WaitSeries};
use super::rules::{NOTABLE, exceeds, is_most, share};
use super::time_set::{TimeRange, TimeSet};
use crate::analysis::measure::Measure;
use crate::model::{DeviceId, FindingKind as Kind, LONG_WAIT, Nanos, SECOND};

/// Of the programs that waited for a device lately, only this many are judged: those that waited
/// most.
const MAX_WAITERS: usize = 48;

/// A part of a wait that is all trouble, or all routine.
#[derive(Clone)]
pub struct WaitPart<'a> {
    pub wait: &'a RecentWait,
    pub during: TimeRange,
    pub disk: Option<Arc<DiskCause>>,
    /// Replaces the wait's own path, which broke off, with the path of the program that it waited
    /// for.
    pub substitute_path: Option<Arc<WaitPath>>,
    /// The wait was longer than usual.
    pub is_late: bool,
}

impl WaitPart<'_> {
    /// Whether the wait was for the program's own requests to a healthy disk or to a server, or for
    /// a CPU that its own threads had.
    fn is_plain_work(&self) -> bool {
        let is_healthy = |disk: &DiskCause| disk.slowness < 1.0 && disk.doubt.is_none();
        self.disk
            .as_deref()
            .map_or(matches!(self.wait.path.kind, Kind::Cpu | Kind::Peer), is_healthy)
    }
}

pub type PartsByRoot<'a> = BTreeMap<(ServiceKey, RootKey), Vec<WaitPart<'a>>>;

#[derive(Default)]
pub struct ClassifiedWaits<'a> {
    pub trouble: PartsByRoot<'a>,
    pub routine: PartsByRoot<'a>,
}

pub fn covered_time(parts: &[WaitPart]) -> TimeSet {
    parts.iter().map(|part| part.during).collect()
}

/// The share of a reply, or of a wait for one, that is beyond the usual.
fn reply_excess(wait: &RecentWait, usual: Option<&ReplyBaseline>) -> f64 {
    let Some(usual) = usual else { return 1.0 };
    let (path, to) = (&wait.path, wait.during.1);
    let is_own_work = path.kind == Kind::Peer || path.through.is_empty();
    let is_heavy = || usual.is_heavy_request((to.saturating_sub(wait.longest), to));
    if !exceeds(wait.longest as f64, usual.mean as f64) || is_own_work && is_heavy() {
        return 0.0;
    }
    1.0 - share(usual.mean, wait.longest)
}

/// The root to group a part under. All the ways in which one program delays those who wait for it
/// share one root.
fn root_of(source: &RootKey, disk: Option<&DiskCause>) -> RootKey {
    match disk {
        Some(disk) => {
            let party = disk.neighbour.as_ref().map_or(0, |neighbour| neighbour.program.into());
            let kind = if disk.kind == Kind::Queueing { Kind::Device } else { disk.kind };
            RootKey { device: Some(disk.device), party, ..RootKey::new(kind) }
        }
        None if source.party != 0 => {
            RootKey { party: source.party, ..RootKey::new(Kind::Application) }
        }
        None => source.clone(),
    }
}

/// The parts of one series, up to `until`.
struct SeriesSplit<'a> {
    until: Nanos,
    trouble: Vec<WaitPart<'a>>,
    routine: Vec<WaitPart<'a>>,
}

impl<'a> ClassifiedWaits<'a> {
    pub fn add(
        &mut self,
        (service, source): &(ServiceKey, RootKey),
        series: &'a WaitSeries,
        until: Nanos,
        measure: &Measure,
    ) {
        let mut split = SeriesSplit { until, trouble: Vec::new(), routine: Vec::new() };
        match source.device.filter(|_| source.kind == Kind::Device) {
            Some(device) => split.on_device(series, device, measure),
            None => {
                // For a server on another machine, the waiter's own reply times show what is usual.
                let server = if source.party == 0 { service.id } else { source.party };
                let is_reply = matches!(source.kind, Kind::Application | Kind::Peer);
                let usual = is_reply.then(|| ReplyBaseline::of(server, measure)).flatten();
                split.off_device(series, source.kind, usual.as_ref(), measure.run.slow);
            }
        }
        if source.kind == Kind::Cpu {
            split.judge_cut_off_cpu_waits(measure.run.slow);
            split.excuse_lesser_rivals(measure.run.slow);
        }
        split.add_what_kept_others_waiting(series, measure);
        let cause = |part: &WaitPart| part.disk.as_ref().map(Arc::as_ptr);
        for (parts, all) in [(split.trouble, &mut self.trouble), (split.routine, &mut self.routine)]
        {
            for like in parts.chunk_by(|one, next| cause(one) == cause(next)) {
                let root = root_of(source, like[0].disk.as_deref());
                all.entry((*service, root)).or_default().extend_from_slice(like);
            }
        }
    }
}

impl<'a> SeriesSplit<'a> {
    /// Adds as much of `part` as lies within its wait and before `until`. A failed request is added
    /// even if it took no time.
    fn add(&mut self, is_trouble: bool, part: WaitPart<'a>) {
        let (from, to) =
            (part.during.0.max(part.wait.during.0), part.during.1.min(part.wait.during.1));
        let is_failure = part.wait.path.kind == Kind::Errors && is_trouble && to <= self.until;
        let part = WaitPart { during: (from, to.min(self.until)), ..part };
        if from < to.min(self.until) || is_failure {
            if is_trouble { &mut self.trouble } else { &mut self.routine }.push(part);
        }
    }

    /// The time at which the last `excess` share of a wait's part between `from` and `to` begins.
    /// The time before that was needed anyway.
    fn cut(wait: &RecentWait, (from, to): TimeRange, excess: f64) -> Nanos {
        let (from, to) = (from.max(wait.during.0), to.min(wait.during.1));
        to - (to.saturating_sub(from) as f64 * excess) as Nanos
    }

    fn on_device(&mut self, series: &'a WaitSeries, device: DeviceId, measure: &Measure) {
        for (waits, device_stacks::DeviceCauses { periods, own }) in
            by_waiter(series.waits.iter(), device, measure)
        {
            for wait in waits {
                let part = |during, disk: &Arc<DiskCause>, is_late| WaitPart {
                    wait,
                    during,
                    disk: Some(disk.clone()),
                    substitute_path: None,
                    is_late,
                };
                let (mut from, to) = wait.during;
                let later = &periods[periods.partition_point(|(during, ..)| during.1 <= from)..];
                for (during, excess, cause) in later.iter().take_while(|(during, ..)| during.0 < to)
                {
                    let cut = Self::cut(wait, *during, *excess);
                    self.add(own.is_incident, part((from, during.0), &own, false));
                    self.add(false, part((during.0, cut), &own, *excess > 0.0));
                    self.add(cause.is_incident, part((cut, during.1), cause, cause.is_incident));
                    from = during.1;
                }
                self.add(own.is_incident, part((from, to), &own, false));
            }
        }
    }

    fn off_device(
        &mut self,
        series: &'a WaitSeries,
        kind: Kind,
        usual: Option<&ReplyBaseline>,
        slow: Nanos,
    ) {
        let late = BTreeMap::from_iter(
            series.timings.iter().map(|(call, windows)| (call, late_stretches(windows))),
        );
        for wait in &series.waits {
            let mut stretches = late.get(&wait.path.call).into_iter().flatten();
            let late = stretches
                .find(|(stretch, _)| stretch.contains(&wait.during.1))
                .map(|(_, excess)| *excess)
                // The waits in one call differ in size, so only a larger change counts.
                .filter(|&excess| excess >= 1.0 - NOTABLE);
            let excess = match kind {
                _ if wait.path.is_routine => 0.0,
                Kind::Lock | Kind::RemoteFs if wait.longest < LONG_WAIT => late.unwrap_or(0.0),
                Kind::Application | Kind::Peer => match reply_excess(wait, usual) {
                    0.0 if kind == Kind::Application && wait.path.is_doubtful => continue,
                    excess => excess,
                },
                Kind::Device | Kind::Unknown if wait.longest < slow => 0.0,
                _ => 1.0,
            };
            let part = |during, is_late| WaitPart {
                wait,
                during,
                disk: None,
                substitute_path: None,
                is_late,
            };
            let cut = Self::cut(wait, wait.during, excess);
            self.add(false, part((wait.during.0, cut), excess > 0.0));
            self.add(true, part((cut, wait.during.1), late.is_some()));
        }
    }

    /// Where a service's long waits for a CPU are trouble, so are those that the start or the end of
    /// the run has cut off.
    fn judge_cut_off_cpu_waits(&mut self, slow: Nanos) {
        let long = self.trouble.iter().filter(|part| part.wait.longest >= slow);
        let Some(like) =
            long.max_by_key(|part| part.wait.longest).map(|part| part.wait.path.clone())
        else {
            return;
        };
        let is_like = |part: &mut WaitPart| part.wait.path.is_unjudged && part.wait.longest >= slow;
        self.trouble.extend(self.routine.extract_if(.., is_like).map(|part| WaitPart {
            substitute_path: part.wait.path.culprit.is_none().then(|| like.clone()),
            ..part
        }));
    }

    /// Makes short waits behind a rival routine, if the service waited longer for a CPU behind its
    /// own work. It would have waited anyway.
    fn excuse_lesser_rivals(&mut self, slow: Nanos) {
        let (rivals, own) = (covered_time(&self.trouble), covered_time(&self.routine));
        let is_lesser = |WaitPart { wait, during: (from, to), .. }: &mut WaitPart| {
            let around = (from.saturating_sub(SECOND / 2), *to + SECOND / 2);
            wait.longest < slow && rivals.within(around) < own.within(around)
        };
        self.routine.extend(self.trouble.extract_if(.., is_lesser));
    }

    /// A program's routine waits are trouble too while they keep others waiting for unusually long.
    /// If they do so all the time, all of them are trouble except those that are
    /// [`WaitPart::is_plain_work`].
    fn add_what_kept_others_waiting(&mut self, series: &WaitSeries, measure: &Measure) {
        let key = |kept: &KeptWaiting| (kept.program, kept.server);
        for (program, server) in BTreeSet::from_iter(series.kept_waiting.iter().map(key)) {
            let is_own_work = |part: &WaitPart| {
                !part.is_late && part.wait.waiter.as_ref().is_some_and(|(id, _)| *id == program)
            };
            let work: TimeSet = self
                .routine
                .iter()
                .filter(|part| is_own_work(part))
                .map(|part| part.during)
                .collect();
            let kept = series
                .kept_waiting
                .iter()
                .filter(|kept| key(kept) == (program, server))
                .map(|kept| kept.during);
            let mut kept = Vec::from_iter(kept.filter(|&during| work.has_most_of(during)));
            let is_all =
                is_most(TimeSet::from_iter(kept.clone()).within(work.span()), work.total());
            ReplyBaseline::of(server, measure).inspect(|usual| usual.retain_unusual(&mut kept));
            let unusual = TimeSet::from_iter(kept);
            let keeps_waiting = |part: &mut WaitPart| {
                is_own_work(part)
                    && (is_all && !part.is_plain_work() || unusual.within(part.during) > 0)
            };
            self.trouble.extend(self.routine.extract_if(.., keeps_waiting));
        }
    }
}

/// Groups waits by whose requests they were for, and finds the causes for each group.
fn by_waiter<'a>(
    waits: impl Iterator<Item = &'a RecentWait>,
    device: DeviceId,
    measure: &Measure,
) -> Vec<(Vec<&'a RecentWait>, device_stacks::DeviceCauses)> {
    let mut heavy = BTreeMap::new();
    let mut groups = BTreeMap::<_, Vec<&RecentWait>>::new();
    for wait in waits {
        let Some(((program, thread), state)) =
            wait.waiter.as_ref().zip(measure.devices.get(device))
        else {
            continue;
        };
        let heavy = heavy
            .entry(*program)
            .or_insert_with(|| device_view::heavy_processes(*program, &state.load));
        let is_heavy = thread.process.pid.is_some_and(|pid| heavy.contains(&pid));
        groups.entry((*program, is_heavy, wait.path.kind == Kind::Dirty)).or_default().push(wait);
    }
    let mut groups = Vec::from_iter(groups.into_values());
    groups.sort_by_cached_key(|waits| {
        Reverse(waits.iter().map(|wait| wait.during.1 - wait.during.0).sum::<Nanos>())
    });
    let judge = |waits: Vec<&'a RecentWait>| {
        let ((program, thread), waited) =
            (waits[0].waiter.as_ref()?, waits.iter().map(|wait| wait.during).collect());
        let wait_kinds = waits.iter().map(|wait| (wait.path.kind, wait.path.call));
        let mut waiter = Waiter::new((*program, thread), wait_kinds, &heavy[program], &waited);
        waiter.syncs |= waits.iter().any(|wait| wait.path.awaits_flusher);
        let long = waits
            .iter()
            .filter(|wait| waiter.syncs && wait.longest >= measure.run.slow.max(LONG_WAIT));
        let long_syncs = &TimeSet::from_iter(long.map(|wait| wait.during)).stretches();
        let causes = device_stacks::causes(device, &Waiter { long_syncs, ..waiter }, measure);
        Some((waits, causes))
    };
    groups.into_iter().take(MAX_WAITERS).filter_map(judge).collect()
}
