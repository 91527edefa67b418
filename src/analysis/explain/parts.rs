//! Divides each recent wait into trouble and routine, and sorts the parts by service and root.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use super::clock::{Clock, During};
use super::disks::DiskCause;
use super::layers;
use super::load::{self, Waiter};
use super::rules::{self, FEW, NOTABLE, Sample, exceeds, is_most, share};
use super::waits::{Path, Series, Service, Source, Wait};
use crate::analysis::measure::Measure;
use crate::analysis::measure::windows::{Timings, Windows};
use crate::model::{DeviceId, FindingKind as Kind, LONG_WAIT, Nanos};

/// Of the programs that waited for a device lately, only so many are judged: those that waited
/// most.
const MOST_WAITERS: usize = 48;

/// Some of a wait.
#[derive(Clone)]
pub struct Part<'a> {
    pub wait: &'a Wait,
    pub during: During,
    pub disk: Option<Arc<DiskCause>>,
    /// In place of its own, which broke off: that of the program that it waited for.
    pub further: Option<Arc<Path>>,
    /// The wait was longer than usual.
    pub is_late: bool,
}

pub type Parts<'a> = BTreeMap<(Service, Source), Vec<Part<'a>>>;

#[derive(Default)]
pub struct Sorted<'a> {
    pub trouble: Parts<'a>,
    pub routine: Parts<'a>,
}

pub fn clock(parts: &[Part]) -> Clock {
    parts.iter().map(|part| part.during).collect()
}

/// The calmest stretch's mean and count, and each window against that mean.
fn against_usual(windows: &Windows<Timings>) -> (f64, f64, Vec<Sample>) {
    let at_pace = |mean: f64| {
        let sample = |it: Timings| Sample {
            count: it.count as f64,
            time: it.time as f64,
            expected: it.count as f64 * mean,
        };
        Vec::from_iter(windows.iter().map(|window| sample(window.sum)))
    };
    let samples = at_pace(1.0);
    let calm = Sample::sum(samples[rules::calmest(&samples)].to_vec());
    let mean = calm.time / calm.count.max(1.0);
    (mean, calm.count, at_pace(mean))
}

/// Each with the share of its time that is beyond the usual.
fn late_stretches(timings: &Windows<Timings>) -> Vec<(Range<Nanos>, f64)> {
    let ((_, known, samples), windows) = (against_usual(timings), Vec::from_iter(timings.iter()));
    let stretch = |range: Range<usize>| {
        (
            windows[range.start].from..windows[range.end - 1].to,
            Sample::sum(samples[range].to_vec()).excess(),
        )
    };
    // A call's waits differ in size, which is not known here, so it takes a larger change.
    let late = rules::late_stretches(&samples, known).into_iter().map(stretch);
    late.filter(|(_, excess)| *excess >= 1.0 - NOTABLE).collect()
}

pub fn usual_reply(service: Service, measure: &Measure) -> Option<Nanos> {
    let (mean, count, _) = against_usual(measure.reply_windows.get(&service.id)?);
    (count >= FEW as f64).then_some(mean as Nanos)
}

/// Whatever a program does to those who wait for it has one root.
fn root_of(source: &Source, disk: Option<&DiskCause>) -> Source {
    match disk {
        Some(disk) => {
            let party = disk.neighbour.as_ref().map_or(0, |neighbour| neighbour.program.into());
            let kind = if disk.kind == Kind::Queueing { Kind::Device } else { disk.kind };
            Source { device: Some(disk.device), party, ..Source::new(kind) }
        }
        None if source.party != 0 => {
            Source { party: source.party, ..Source::new(Kind::Application) }
        }
        None => source.clone(),
    }
}

/// The parts of one series, up to `until`.
struct Division<'a> {
    until: Nanos,
    usual_reply: Option<Nanos>,
    trouble: Vec<Part<'a>>,
    routine: Vec<Part<'a>>,
}

impl<'a> Sorted<'a> {
    pub fn add(
        &mut self,
        (service, source): &(Service, Source),
        series: &'a Series,
        until: Nanos,
        measure: &Measure,
    ) {
        let is_asked = source.kind == Kind::Application || !series.kept_waiting.is_empty();
        let usual_reply = is_asked.then(|| usual_reply(*service, measure)).flatten();
        let mut division =
            Division { until, usual_reply, trouble: Vec::new(), routine: Vec::new() };
        match source.device.filter(|_| source.kind == Kind::Device) {
            Some(device) => division.on_device(series, device, measure),
            None => division.off_device(series, source.kind, measure.run.slow),
        }
        division.add_what_kept_others_waiting(series);
        let cause = |part: &Part| part.disk.as_ref().map(Arc::as_ptr);
        for (parts, all) in
            [(division.trouble, &mut self.trouble), (division.routine, &mut self.routine)]
        {
            for like in parts.chunk_by(|one, next| cause(one) == cause(next)) {
                let root = root_of(source, like[0].disk.as_deref());
                all.entry((*service, root)).or_default().extend_from_slice(like);
            }
        }
    }
}

impl<'a> Division<'a> {
    fn is_late_reply(&self, length: Nanos) -> bool {
        self.usual_reply.is_none_or(|usual| exceeds(length as f64, usual as f64))
    }

    /// Adds the part that lies within `during`. A failed request may have taken no time.
    fn add(&mut self, is_trouble: bool, part: Part<'a>) {
        let (from, to) =
            (part.during.0.max(part.wait.during.0), part.during.1.min(part.wait.during.1));
        let is_failure = part.wait.path.kind == Kind::Errors && is_trouble && to <= self.until;
        let part = Part { during: (from, to.min(self.until)), ..part };
        if from < to.min(self.until) || is_failure {
            if is_trouble { &mut self.trouble } else { &mut self.routine }.push(part);
        }
    }

    /// Where the last `excess` of that much of a wait begins. The rest was needed anyway.
    fn cut(wait: &Wait, (from, to): During, excess: f64) -> Nanos {
        let (from, to) = (from.max(wait.during.0), to.min(wait.during.1));
        to - (to.saturating_sub(from) as f64 * excess) as Nanos
    }

    fn on_device(&mut self, series: &'a Series, device: DeviceId, measure: &Measure) {
        for (waits, layers::Causes { spells, own }) in
            by_waiter(series.waits.iter(), device, measure)
        {
            for wait in waits {
                let part = |during, disk: &Arc<DiskCause>, is_late| Part {
                    wait,
                    during,
                    disk: Some(disk.clone()),
                    further: None,
                    is_late,
                };
                let (mut from, to) = wait.during;
                let later = &spells[spells.partition_point(|(during, ..)| during.1 <= from)..];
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

    fn off_device(&mut self, series: &'a Series, kind: Kind, slow: Nanos) {
        let late =
            BTreeMap::from_iter(series.timings.iter().map(|(call, it)| (call, late_stretches(it))));
        for wait in &series.waits {
            let mut stretches = late.get(&wait.path.call).into_iter().flatten();
            let late = stretches
                .find(|(stretch, _)| stretch.contains(&wait.during.1))
                .map(|(_, excess)| *excess);
            let excess = match kind {
                _ if wait.path.is_routine => 0.0,
                Kind::Lock | Kind::RemoteFs if wait.longest < LONG_WAIT => late.unwrap_or(0.0),
                Kind::Application if self.is_late_reply(wait.longest) => {
                    1.0 - share(self.usual_reply.unwrap_or(0), wait.longest)
                }
                Kind::Application if wait.path.is_doubtful => continue,
                Kind::Application => 0.0,
                Kind::Device | Kind::Unknown if wait.longest < slow => 0.0,
                _ => 1.0,
            };
            let part = |during, is_late| Part { wait, during, disk: None, further: None, is_late };
            let cut = Self::cut(wait, wait.during, excess);
            self.add(false, part((wait.during.0, cut), excess > 0.0));
            self.add(true, part((cut, wait.during.1), late.is_some()));
        }
    }

    /// A program's own work is trouble too if it keeps others waiting: all of it, or while it does.
    fn add_what_kept_others_waiting(&mut self, series: &Series) {
        for program in BTreeSet::from_iter(series.kept_waiting.iter().map(|kept| kept.program)) {
            let is_own_work = |part: &Part| {
                !part.is_late && part.wait.waiter.as_ref().is_some_and(|(id, _)| *id == program)
            };
            let work: Clock =
                self.routine.iter().filter(|it| is_own_work(it)).map(|it| it.during).collect();
            let kept =
                series.kept_waiting.iter().filter(|it| it.program == program).map(|it| it.during);
            let kept = Vec::from_iter(
                kept.filter(|&(from, to)| is_most(work.within((from, to)), to - from)),
            );
            let is_all = is_most(Clock::from_iter(kept.clone()).within(work.span()), work.total());
            let unusual: Clock =
                kept.into_iter().filter(|(from, to)| self.is_late_reply(to - from)).collect();
            let keeps_waiting =
                |it: &mut Part| is_own_work(it) && (is_all || unusual.within(it.during) > 0);
            self.trouble.extend(self.routine.extract_if(.., keeps_waiting));
        }
    }
}

/// Groups waits by whose requests they were for, and finds the causes for each group.
fn by_waiter<'a>(
    waits: impl Iterator<Item = &'a Wait>,
    device: DeviceId,
    measure: &Measure,
) -> Vec<(Vec<&'a Wait>, layers::Causes)> {
    let mut heavy = BTreeMap::new();
    let mut groups = BTreeMap::<_, Vec<&Wait>>::new();
    for wait in waits {
        let Some(((program, thread), state)) =
            wait.waiter.as_ref().zip(measure.devices.get(device))
        else {
            continue;
        };
        let heavy =
            heavy.entry(*program).or_insert_with(|| load::heavy_processes(*program, &state.load));
        let is_heavy = thread.process.pid.is_some_and(|pid| heavy.contains(&pid));
        groups.entry((*program, is_heavy, wait.path.kind == Kind::Dirty)).or_default().push(wait);
    }
    let mut groups = Vec::from_iter(groups.into_values());
    groups.sort_by_cached_key(|waits| {
        Reverse(waits.iter().map(|it| it.during.1 - it.during.0).sum::<Nanos>())
    });
    let judge = |waits: Vec<&'a Wait>| {
        let ((program, thread), waited) =
            (waits[0].waiter.as_ref()?, waits.iter().map(|it| it.during).collect());
        let manners = waits.iter().map(|wait| (wait.path.kind, wait.path.call));
        let waiter = Waiter::new((*program, thread), manners, &heavy[program], &waited);
        let causes = layers::causes(device, &waiter, measure);
        Some((waits, causes))
    };
    groups.into_iter().take(MOST_WAITERS).filter_map(judge).collect()
}
