//! Adds up the recent waits by root and by victim.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::disk_causes::DiskCause;
use super::keyed_totals::KeyedTotals;
use super::latency_baseline::ReplyBaseline;
use super::recent_waits::{NamedTask, RecentWaits, RootKey, ServiceKey, WaitPath};
use super::request_rates;
use super::rules::{CLOSE_AFTER, FEW, LARGE_REQUEST, NOTABLE, SLIGHT, exceeds, is_most, share};
use super::time_set::{TimeRange, TimeSet};
use super::wait_parts::{ClassifiedWaits, WaitPart, covered_time};
use crate::analysis::measure::Measure;
use crate::analysis::measure::windows::{Sum, Timings, WINDOW, Windows};
use crate::model::{CallKind, FindingKind as Kind, Nanos, Op, SECOND, Stall, ThreadId};

/// The time for which one root held up one service.
#[derive(Clone, Default)]
pub struct Impact {
    pub service: ServiceKey,
    pub during: TimeRange,
    pub held: Nanos,
    pub lost: Nanos,
    pub count: u64,
    pub longest: Nanos,
    pub is_ongoing: bool,
    /// The part of `lost` in which the culprit had the CPU.
    pub culprit_cpu: Nanos,
    pub threads: KeyedTotals<ThreadId>,
    pub processes: KeyedTotals<NamedTask>,
    pub paths: KeyedTotals<Arc<WaitPath>>,
    /// The main cause on a device, with the lost time that it accounts for. `example` comes with
    /// its own length.
    pub disk: Option<(Nanos, Arc<DiskCause>)>,
    pub example: Option<(Nanos, Arc<Stall>)>,
    /// The replies that the service sent meanwhile. `usual_reply` is how long one usually takes.
    pub replies: Timings,
    pub usual_reply: Option<Nanos>,
    /// Under a shortage of memory, the bytes that it read meanwhile.
    pub reread: u64,
}

fn keep_larger<T: Clone>(kept: &mut Option<(Nanos, T)>, other: Option<(Nanos, T)>) {
    *kept = [kept.take(), other].into_iter().flatten().max_by_key(|(ns, _)| *ns);
}

impl Impact {
    pub fn absorb(&mut self, later: &Self) {
        self.during = (self.during.0.min(later.during.0), self.during.1.max(later.during.1));
        self.held = (self.held + later.held).min(self.during.1 - self.during.0);
        (self.lost, self.count) = (self.lost + later.lost, self.count + later.count);
        (self.longest, self.is_ongoing) = (self.longest.max(later.longest), later.is_ongoing);
        (self.culprit_cpu, self.reread) =
            (self.culprit_cpu + later.culprit_cpu, self.reread + later.reread);
        self.threads.absorb(&later.threads);
        self.processes.absorb(&later.processes);
        self.paths.absorb(&later.paths);
        keep_larger(&mut self.disk, later.disk.clone());
        keep_larger(&mut self.example, later.example.clone());
        self.replies.absorb(later.replies);
        self.usual_reply = self.usual_reply.or(later.usual_reply);
    }

    /// Whether `holds` is true for the paths of most of the time.
    pub fn mostly(&self, holds: impl Fn(&WaitPath) -> bool) -> bool {
        is_most(self.paths.sum(|path| holds(path)), self.paths.sum(|_| true))
    }

    pub fn may_be_idle(&self) -> bool {
        self.mostly(|path| path.may_be_harmless) && !self.has_late_replies()
    }

    pub fn has_late_replies(&self) -> bool {
        let Timings { count, time, slow, .. } = self.replies;
        slow > 0
            || self.usual_reply.is_some_and(|usual| exceeds(time as f64, (usual * count) as f64))
    }
}

/// The impacts of the waits within `range`, each with its root and whether it is trouble.
pub fn judge(
    waits: &RecentWaits,
    range: TimeRange,
    with_routine: bool,
    measure: &Measure,
) -> Vec<(RootKey, bool, Impact)> {
    let (mut sorted, mut impacts) = (ClassifiedWaits::default(), Vec::new());
    waits.0.iter().for_each(|(key, series)| sorted.add(key, series, range.1, measure));
    sorted.join();
    for ((service, root), parts) in sorted.trouble {
        for stretch in dense_stretches(&root, parts, measure) {
            let impact = add_up(service, &root, &stretch, range, measure);
            let rival = || impact.paths.by(|path| Some(path.culprit.as_ref()?.service)).top();
            let party = if root.kind == Kind::Cpu { rival().unwrap_or(0) } else { root.party };
            let is_trouble = !is_limited_bulk_work(&impact, &root, &stretch, measure);
            impacts.push((RootKey { party, ..root.clone() }, is_trouble, impact));
        }
    }
    for ((service, root), parts) in sorted.routine.into_iter().filter(|_| with_routine) {
        let impact = add_up(service, &root, &parts, range, measure);
        impacts.push((root, false, impact));
    }
    impacts
}

fn programs(parts: &[WaitPart]) -> BTreeSet<u32> {
    parts.iter().filter_map(|part| Some(part.wait.waiter.as_ref()?.0)).collect()
}

/// Whether a limit is doing what it was set for: holding back work that serves no clients, and that
/// would take all of the disk or the CPU. Such work never pauses, or moves large blocks, or has
/// many requests in flight.
fn is_limited_bulk_work(
    impact: &Impact,
    root: &RootKey,
    parts: &[WaitPart],
    measure: &Measure,
) -> bool {
    let limited =
        root.note.cgroup.as_deref().filter(|_| matches!(root.kind, Kind::IoLimit | Kind::CpuLimit));
    let own = impact.processes.top().and_then(|process| process.cgroup);
    let is_within = limited
        .zip(own)
        .is_some_and(|(limited, own)| std::path::Path::new(&*own).starts_with(limited));
    let is_server = measure.reply_windows.contains_key(&impact.service.id);
    if !is_within
        || is_server
        || !impact.mostly(|path| path.is_direct)
        || !is_most(impact.held, impact.during.1 - impact.during.0)
    {
        return false;
    }
    if root.kind == Kind::CpuLimit {
        return impact.mostly(|path| path.is_cpu_hog);
    }
    let moved =
        request_rates::of_programs(&programs(parts), |op| op != Op::Flush, impact.during, measure);
    let is_large = moved.count > 0 && moved.bytes >= moved.count * LARGE_REQUEST;
    let is_deep = impact.lost >= FEW * impact.held
        || impact.mostly(|path| path.call.is_some_and(CallKind::is_async));
    is_large || is_deep && !impact.mostly(|path| path.call.is_some_and(CallKind::is_sync))
}

/// Drops the short waits that are far apart, and splits the rest into groups wherever there is a
/// long pause.
fn dense_stretches<'a>(
    root: &RootKey,
    mut parts: Vec<WaitPart<'a>>,
    measure: &Measure,
) -> Vec<Vec<WaitPart<'a>>> {
    let (held, run) = (covered_time(&parts), &measure.run);
    let second = SECOND.min(measure.now - run.from);
    parts.retain(|WaitPart { wait, during: (from, to), is_late, .. }| {
        let around = [(to.saturating_sub(SECOND), *to), (*from, from + SECOND)]
            .map(|second| held.within(second));
        let is_dense =
            share(around[0].max(around[1]), second) >= if *is_late { SLIGHT } else { NOTABLE };
        is_dense || wait.longest >= run.slow || root.kind == Kind::Errors
    });
    parts.sort_by_key(|part| part.during);
    let (mut stretches, mut end) = (Vec::<Vec<WaitPart>>::new(), 0);
    for part in parts {
        let is_later = part.during.0 >= end + CLOSE_AFTER;
        end = end.max(part.during.1);
        match stretches.last_mut().filter(|_| !is_later) {
            Some(stretch) => stretch.push(part),
            None => stretches.push(vec![part]),
        }
    }
    stretches
}

fn add_up(
    service: ServiceKey,
    root: &RootKey,
    parts: &[WaitPart],
    range: TimeRange,
    measure: &Measure,
) -> Impact {
    // A follower waits for another thread of its service, so its wait lies within that thread's.
    let leaders: TimeSet =
        parts.iter().filter(|part| !part.wait.path.is_follower).map(|part| part.during).collect();
    let held = if leaders.total() > 0 { leaders } else { covered_time(parts) };
    let (during, usual_reply) =
        (held.span(), ReplyBaseline::of(service.id, measure).map(|usual| usual.mean));
    let mut impact =
        Impact { service, during, held: held.total(), usual_reply, ..Impact::default() };
    // A reply comes a moment after the wait that delayed it.
    let meanwhile = during.0.max(range.0) / WINDOW * WINDOW..(during.1 + WINDOW).min(range.1);
    let windows = measure.reply_windows.get(&service.id).into_iter().flat_map(Windows::iter);
    windows
        .filter(|window| meanwhile.contains(&window.from))
        .for_each(|window| impact.replies.absorb(window.sum));

    let (mut disks, mut last) = (Vec::<(Nanos, Arc<DiskCause>)>::new(), None);
    for &WaitPart { wait, during: (from, to), ref disk, ref substitute_path, .. } in parts {
        // A wait counts once, however many parts it has. A failure counts the same whatever its
        // length.
        let is_new = last.replace(wait).is_none_or(|last| !std::ptr::eq(last, wait));
        let (ns, is_counted) = (to - from, is_new && wait.during.1 <= range.1);
        let weight = if root.kind == Kind::Errors { wait.count } else { ns };
        impact.count += if is_counted { wait.count } else { 0 };
        (impact.lost, impact.culprit_cpu) =
            (impact.lost + ns, impact.culprit_cpu + (ns as f64 * wait.culprit_cpu) as Nanos);
        let is_reply_among_waits = substitute_path.is_some() && wait.path.kind == Kind::Application;
        impact.longest = impact.longest.max(if is_reply_among_waits { 0 } else { wait.longest });
        impact.is_ongoing |= wait.is_ongoing;
        if let Some(victim) = &wait.victim {
            impact.threads.add(victim.id, weight);
            impact.processes.add(NamedTask::process(service.id, victim), weight);
        }
        impact.paths.add(substitute_path.as_ref().unwrap_or(&wait.path).clone(), weight);
        if let Some(disk) = disk {
            match disks.iter_mut().rfind(|(_, known)| Arc::ptr_eq(known, disk)) {
                Some((time, _)) => *time += ns,
                None => disks.push((ns, disk.clone())),
            }
        }
        keep_larger(&mut impact.example, wait.example.clone().map(|stall| (wait.longest, stall)));
    }
    impact.disk = disks.into_iter().max_by_key(|(ns, _)| *ns);
    if root.kind == Kind::Memory {
        impact.reread =
            request_rates::of_programs(&programs(parts), |op| op == Op::Read, during, measure)
                .bytes;
    }
    // A stop also holds idle threads, which have lost nothing.
    impact.lost = if root.kind == Kind::Stopped { impact.held } else { impact.lost };
    impact
}
