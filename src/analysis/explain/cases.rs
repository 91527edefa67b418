//! Decides which of the recent waits were trouble, and adds those up by root and by victim.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use super::clock::{Clock, During};
use super::disks::DiskCause;
use super::layers;
use super::load::{self, Waiter};
use super::rules::{self, CLOSING, FEW, NOTABLE, SLIGHT, Sample, exceeds, is_most, share};
use super::tally::Tally;
use super::waits::{Party, Path, Series, Service, Source, Wait, Waits};
use crate::analysis::measure::Measure;
use crate::analysis::measure::windows::{Sum, Timings, WINDOW, Windows};
use crate::model::{DeviceId, FindingKind as Kind, LONG_WAIT, Nanos, SECOND, Stall, ThreadId};

/// Of the programs that waited for a device lately, only so many are judged: those that waited most.
const MOST_WAITERS: usize = 48;

/// The time for which one root held up one service.
#[derive(Clone)]
pub struct Case {
    pub service: Service,
    pub during: During,
    pub held: Nanos,
    pub lost: Nanos,
    pub count: u64,
    pub longest: Nanos,
    pub lasts: bool,
    /// The part of `lost` in which the culprit had the CPU.
    pub taken: Nanos,
    pub threads: Tally<ThreadId>,
    pub processes: Tally<Party>,
    pub paths: Tally<Arc<Path>>,
    /// Each with the time lost that it accounts for.
    pub disk: Option<(Nanos, Arc<DiskCause>)>,
    pub example: Option<(Nanos, Arc<Stall>)>,
    /// Those that the service sent meanwhile, and what one usually takes.
    pub replies: Timings,
    pub usual_reply: Option<Nanos>,
}

fn keep_larger<T: Clone>(kept: &mut Option<(Nanos, T)>, other: Option<(Nanos, T)>) {
    *kept = [kept.take(), other].into_iter().flatten().max_by_key(|(ns, _)| *ns);
}

impl Case {
    pub fn absorb(&mut self, later: &Self) {
        self.during = (self.during.0.min(later.during.0), self.during.1.max(later.during.1));
        self.held = (self.held + later.held).min(self.during.1 - self.during.0);
        (self.lost, self.count) = (self.lost + later.lost, self.count + later.count);
        (self.longest, self.lasts) = (self.longest.max(later.longest), later.lasts);
        self.taken += later.taken;
        self.threads.absorb(&later.threads);
        self.processes.absorb(&later.processes);
        self.paths.absorb(&later.paths);
        keep_larger(&mut self.disk, later.disk.clone());
        keep_larger(&mut self.example, later.example.clone());
        self.replies.absorb(later.replies);
        self.usual_reply = self.usual_reply.or(later.usual_reply);
    }

    /// Whether that is so of most of its time.
    pub fn mostly(&self, holds: impl Fn(&Path) -> bool) -> bool {
        is_most(self.paths.sum(|path| holds(path)), self.paths.sum(|_| true))
    }

    pub fn has_late_replies(&self) -> bool {
        let Timings { count, time, slow, .. } = self.replies;
        slow > 0
            || self.usual_reply.is_some_and(|usual| exceeds(time as f64, (usual * count) as f64))
    }
}

/// Some of a wait.
#[derive(Clone)]
struct Part<'a> {
    wait: &'a Wait,
    during: During,
    disk: Option<Arc<DiskCause>>,
    /// In place of its own, which broke off: that of the program that it waited for.
    further: Option<Arc<Path>>,
    /// The wait was longer than usual. In a routine part: it has a part that is trouble, too.
    is_late: bool,
}

type Parts<'a> = BTreeMap<(Service, Source), Vec<Part<'a>>>;

fn clock(parts: &[Part]) -> Clock {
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
    rules::late_stretches(&samples, known).into_iter().map(stretch).collect()
}

struct Judge<'a> {
    measure: &'a Measure,
    range: During,
    trouble: Parts<'a>,
    routine: Parts<'a>,
    usual_replies: BTreeMap<u64, Option<Nanos>>,
}

/// The cases of the waits within `range`, each with its root and whether it is trouble.
pub fn judge(
    waits: &Waits,
    range: During,
    with_routine: bool,
    measure: &Measure,
) -> Vec<(Source, bool, Case)> {
    let (trouble, routine, usual_replies) = Default::default();
    let mut judge = Judge { measure, range, trouble, routine, usual_replies };
    for ((service, source), series) in &waits.0 {
        judge.divide(*service, source, series);
    }
    judge.doubt_neighbours();
    judge.name_roots();
    judge.pass_on_blame();
    let mut cases = Vec::new();
    for ((service, root), parts) in std::mem::take(&mut judge.trouble) {
        for stretch in judge.dense_stretches(&root, parts) {
            let case = judge.case(service, &root, &stretch);
            let rival = || case.paths.by(|path| Some(path.culprit.as_ref()?.service)).top();
            let party = if root.kind == Kind::Cpu { rival().unwrap_or(0) } else { root.party };
            cases.push((Source { party, ..root.clone() }, true, case));
        }
    }
    for ((service, root), parts) in
        std::mem::take(&mut judge.routine).into_iter().filter(|_| with_routine)
    {
        let case = judge.case(service, &root, &parts);
        cases.push((root, false, case));
    }
    cases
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

impl<'a> Judge<'a> {
    fn usual_reply(&mut self, service: Service) -> Option<Nanos> {
        let windows = self.measure.reply_windows.get(&service.id);
        *self.usual_replies.entry(service.id).or_insert_with(|| {
            let (mean, count, _) = against_usual(windows?);
            (count >= FEW as f64).then_some(mean as Nanos)
        })
    }

    /// Divides each wait into trouble and routine. Trouble is the end of a wait, since its start
    /// would have been needed anyway.
    fn divide(&mut self, service: Service, source: &Source, series: &'a Series) {
        let (range, slow) = (self.range, self.measure.run.slow);
        let waits =
            series.waits.iter().filter(|wait| wait.during.0 < range.1 || wait.during.1 <= range.1);
        let (mut trouble, mut routine) = (Vec::new(), Vec::new());
        let mut add = |wait: &'a Wait,
                       (from, to): During,
                       excess: f64,
                       disks: [Option<&Arc<DiskCause>>; 2],
                       is_late| {
            let (from, to) = (from.max(wait.during.0), to.min(wait.during.1).min(range.1));
            let cut = to - (to.saturating_sub(from) as f64 * excess) as Nanos;
            let part = |during, disk: Option<&Arc<DiskCause>>, is_late| Part {
                wait,
                during,
                disk: disk.cloned(),
                further: None,
                is_late,
            };
            routine.extend((from < cut).then(|| part((from, cut), disks[1], excess > 0.0)));
            if cut < to || source.kind == Kind::Errors {
                let is_trouble = disks[0].is_none_or(|disk| disk.is_incident);
                if is_trouble { &mut trouble } else { &mut routine }.push(part(
                    (cut, to),
                    disks[0],
                    is_late && is_trouble,
                ));
            }
        };
        let usual_reply = self.usual_reply(service);
        let is_late_reply =
            |length: Nanos| usual_reply.is_none_or(|usual| exceeds(length as f64, usual as f64));
        if let (Kind::Device, Some(device)) = (source.kind, source.device) {
            for (waits, causes) in by_waiter(waits, device, self.measure) {
                for wait in waits {
                    let (mut from, own) = (wait.during.0, Some(&causes.own));
                    let first = causes.spells.partition_point(|(during, ..)| during.1 <= from);
                    for (during, excess, cause) in
                        causes.spells[first..].iter().take_while(|it| it.0.0 < wait.during.1)
                    {
                        add(wait, (from, during.0), 0.0, [own; 2], false);
                        add(wait, *during, *excess, [Some(cause), own], true);
                        from = during.1;
                    }
                    add(
                        wait,
                        (from, wait.during.1),
                        f64::from(u8::from(causes.own.is_incident)),
                        [own; 2],
                        false,
                    );
                }
            }
        } else {
            let late = BTreeMap::from_iter(
                series.timings.iter().map(|(call, it)| (call, late_stretches(it))),
            );
            for wait in waits {
                let mut late = late.get(&wait.path.call).into_iter().flatten();
                let late =
                    late.find(|(stretch, _)| stretch.contains(&wait.during.1)).map(|it| it.1);
                let excess = match source.kind {
                    _ if wait.path.is_routine => 0.0,
                    Kind::Lock | Kind::RemoteFs if wait.longest < LONG_WAIT => late.unwrap_or(0.0),
                    Kind::Application if !is_late_reply(wait.longest) && wait.path.is_doubtful => {
                        continue;
                    }
                    Kind::Application if !is_late_reply(wait.longest) => 0.0,
                    Kind::Application => 1.0 - share(usual_reply.unwrap_or(0), wait.longest),
                    Kind::Device | Kind::Unknown if wait.longest < slow => 0.0,
                    _ => 1.0,
                };
                add(wait, wait.during, excess, [None; 2], late.is_some());
            }
        }

        // A service's own work is trouble too if it keeps others waiting: all of it, or while it does.
        for program in BTreeSet::from_iter(series.kept_waiting.iter().map(|kept| kept.program)) {
            let is_own_work = |it: &Part| {
                !it.is_late && it.wait.waiter.as_ref().is_some_and(|it| it.0 == program)
            };
            let work =
                Clock::from_iter(routine.iter().filter(|it| is_own_work(it)).map(|it| it.during));
            let kept =
                series.kept_waiting.iter().filter(|it| it.program == program).map(|it| it.during);
            let kept = Vec::from_iter(kept.filter(|&it| is_most(work.within(it), it.1 - it.0)));
            let is_all = is_most(Clock::from_iter(kept.clone()).within(work.span()), work.total());
            let unusual =
                Clock::from_iter(kept.into_iter().filter(|it| is_late_reply(it.1 - it.0)));
            trouble.extend(
                routine.extract_if(.., |it| {
                    is_own_work(it) && (is_all || unusual.within(it.during) > 0)
                }),
            );
        }
        for (parts, all) in [(trouble, &mut self.trouble), (routine, &mut self.routine)] {
            for like in parts.chunk_by(|one, next| {
                one.disk.as_ref().map(Arc::as_ptr) == next.disk.as_ref().map(Arc::as_ptr)
            }) {
                let root = root_of(source, like[0].disk.as_deref());
                all.entry((service, root)).or_default().extend_from_slice(like);
            }
        }
    }

    /// A neighbour that is proven for only some of the time beside it is undetermined for all of it.
    fn doubt_neighbours(&mut self) {
        for (service, root) in
            Vec::from_iter(self.trouble.keys().filter(|it| it.1.kind == Kind::Neighbour).cloned())
        {
            let (proven, open) =
                ((service, root.clone()), (service, Source { kind: Kind::Unknown, ..root }));
            let times = [self.routine.get(&open), self.trouble.get(&proven)]
                .map(|it| it.map_or(0, |it| clock(it).total()));
            if rules::is_notable(times[0], times[0] + times[1]) {
                let mut parts = self.routine.remove(&open).unwrap_or_default();
                let disk = parts[0].disk.clone();
                let rest = self.trouble.remove(&proven).into_iter().flatten();
                parts.extend(rest.map(|part| Part { disk: disk.clone(), ..part }));
                self.trouble.entry(open).or_default().extend(parts);
            }
        }
    }

    /// Some waits lack the name of their mount or their limit. If others of the service's have one,
    /// and no two differ, it is theirs too.
    fn name_roots(&mut self) {
        let is_named = |root: &Source| root.note.mount.is_some() || root.note.cgroup.is_some();
        let unnamed = |(_, root): &&(Service, Source)| {
            matches!(root.kind, Kind::RemoteFs | Kind::Memory) && !is_named(root)
        };
        for key in Vec::from_iter(self.trouble.keys().filter(unnamed).cloned()) {
            let is_like = |(service, root): &&(Service, Source)| {
                let is_of_type = key.1.note.filesystem.iter().all(|it| {
                    root.note.filesystem.as_ref().is_some_and(|own| own.starts_with(&**it))
                });
                (*service, root.kind) == (key.0, key.1.kind) && is_named(root) && is_of_type
            };
            let named = BTreeSet::from_iter(
                self.trouble.keys().chain(self.routine.keys()).filter(is_like).cloned(),
            );
            if let Some(named) = named.first().filter(|_| named.len() == 1) {
                let parts = self.trouble.remove(&key).unwrap_or_default();
                self.trouble.entry(named.clone()).or_default().extend(parts);
            }
        }
    }

    /// Where a chain breaks off at a program that was itself held up meanwhile, that is the root.
    fn pass_on_blame(&mut self) {
        let is_open_ended = |root: &Source| {
            matches!(root.kind, Kind::Lock | Kind::Application | Kind::Unknown)
                && root.device.is_none()
        };
        let clocks = |parts: &Parts| {
            let definite = parts.iter().filter(|((_, root), _)| !is_open_ended(root));
            Vec::from_iter(definite.map(|((service, root), parts)| {
                (service.id, root.clone(), clock(parts), parts[0].wait.path.clone())
            }))
        };
        if !self.trouble.keys().any(|(_, root)| is_open_ended(root)) {
            return;
        }
        let (troubles, routines, mut moved) =
            (clocks(&self.trouble), clocks(&self.routine), Vec::new());
        for ((service, root), parts) in
            self.trouble.iter_mut().filter(|((_, root), _)| is_open_ended(root))
        {
            parts.retain(|part @ Part { wait, during, .. }| {
                let holder =
                    wait.path.culprit.as_ref().map_or(service.id, |culprit| culprit.service);
                let party = if root.party != 0 { root.party } else { holder };
                let covers = |(id, _, clock, _): &&(u64, Source, Clock, Arc<Path>)| {
                    *id == party && is_most(clock.within(*during), during.1 - during.0)
                };
                let is_thin = wait.path.is_doubtful || wait.path.kind == Kind::Peer;
                let trouble = troubles.iter().find(covers).filter(|_| is_thin);
                moved.extend(trouble.filter(|_| party != service.id).map(|(_, root, _, path)| {
                    let further = Some(Path { is_direct: false, ..Path::clone(path) }.into());
                    ((*service, root.clone()), Part { further, ..part.clone() })
                }));
                let is_own_work =
                    is_thin && party == service.id && wait.path.kind != Kind::Application;
                trouble.is_none() && !(is_own_work && routines.iter().any(|it| covers(&it)))
            });
        }
        moved.into_iter().for_each(|(key, part)| self.trouble.entry(key).or_default().push(part));
    }

    /// Leaves out the short waits that are far apart, and divides the rest where they pause.
    fn dense_stretches(&self, root: &Source, mut parts: Vec<Part<'a>>) -> Vec<Vec<Part<'a>>> {
        let (held, run) = (clock(&parts), &self.measure.run);
        let second = SECOND.min(self.measure.now - run.from);
        parts.retain(|Part { wait, during: (from, to), is_late, .. }| {
            let around = [(to.saturating_sub(SECOND), *to), (*from, from + SECOND)]
                .map(|it| held.within(it));
            let is_dense =
                share(around[0].max(around[1]), second) >= if *is_late { SLIGHT } else { NOTABLE };
            is_dense || wait.longest >= run.slow || root.kind == Kind::Errors
        });
        parts.sort_by_key(|part| part.during);
        let (mut stretches, mut end) = (Vec::<Vec<Part>>::new(), 0);
        for part in parts {
            let is_later = part.during.0 >= end + CLOSING;
            end = end.max(part.during.1);
            match stretches.last_mut().filter(|_| !is_later) {
                Some(stretch) => stretch.push(part),
                None => stretches.push(vec![part]),
            }
        }
        stretches
    }

    fn case(&mut self, service: Service, root: &Source, parts: &[Part]) -> Case {
        let usual_reply = self.usual_reply(service);
        // A follower's wait lies within its leader's.
        let leaders = Clock::from_iter(
            parts.iter().filter(|it| !it.wait.path.is_follower).map(|it| it.during),
        );
        let held = if leaders.total() > 0 { leaders } else { clock(parts) };
        let (during, range) = (held.span(), self.range);
        let (threads, processes, paths, disk, example, mut replies): (_, _, _, _, _, Timings) =
            Default::default();
        // A reply comes a moment after the wait that delayed it.
        let is_meanwhile = |from: Nanos| {
            from + WINDOW > during.0.max(range.0) && from < (during.1 + WINDOW).min(range.1)
        };
        let windows =
            self.measure.reply_windows.get(&service.id).into_iter().flat_map(Windows::iter);
        windows
            .filter(|window| is_meanwhile(window.from))
            .for_each(|window| replies.absorb(window.sum));
        let [lost, count, longest, taken] = [0; 4];
        let mut case = Case {
            service,
            during,
            held: held.total(),
            lost,
            count,
            longest,
            lasts: false,
            taken,
            threads,
            processes,
            paths,
            disk,
            example,
            replies,
            usual_reply,
        };
        let (mut disks, mut last) = (BTreeMap::<_, (Nanos, Arc<DiskCause>)>::new(), None);
        for Part { wait, during: (from, to), disk, further, .. } in parts {
            // A wait counts once, however many parts it has, and a failure whatever its length.
            let is_counted = last.replace(std::ptr::from_ref(*wait))
                != Some(std::ptr::from_ref(*wait))
                && wait.during.1 <= range.1;
            let ns = to - from;
            let weight = if root.kind == Kind::Errors { wait.count } else { ns };
            (case.lost, case.count) =
                (case.lost + ns, case.count + if is_counted { wait.count } else { 0 });
            (case.longest, case.lasts) = (case.longest.max(wait.longest), case.lasts || wait.lasts);
            case.taken += (ns as f64 * wait.taken) as Nanos;
            if let Some(victim) = &wait.victim {
                case.threads.add(victim.id, weight);
                case.processes.add(Party::process(service.id, victim), weight);
            }
            case.paths.add(further.as_ref().unwrap_or(&wait.path).clone(), weight);
            if let Some(disk) = disk {
                let order = disks.len();
                let key = disks
                    .iter()
                    .find(|(_, (_, known))| Arc::ptr_eq(known, disk))
                    .map_or(order, |(key, _)| *key);
                disks.entry(key).or_insert((0, disk.clone())).0 += ns;
            }
            keep_larger(
                &mut case.example,
                wait.example.clone().map(|example| (wait.longest, example)),
            );
        }
        case.disk = disks.into_values().max_by_key(|(ns, _)| *ns);
        // A stop takes idle threads too, and they have lost nothing.
        case.lost = if root.kind == Kind::Stopped { case.held } else { case.lost };
        case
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
