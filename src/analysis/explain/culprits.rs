//! Lists who had the disk, or the CPU, during one wait.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::device_view::{self, DeviceView, Waiter};
use super::rules::{is_most, is_notable};
use super::time_set::{TimeRange, TimeSet, overlap};
use super::{device_stacks, disk_causes};
use crate::analysis::measure::Measure;
use crate::analysis::measure::disk_history::CompletedRequest;
use crate::analysis::measure::thread_account::ThreadAccount;
use crate::analysis::measure::windows::WINDOW;
use crate::model::{
    CallKind, Cause, Culprit, DeviceId, FileId, FindingKind, Kind, Nanos, Op, Origin, Per, PerOp,
    PerOrigin, Process, Rival, ThreadId,
};

const CULPRIT_LIMIT: usize = 8;
/// A program with more than this many pairs of a process and a file has one entry for all of them.
const MAX_LISTED_APART: usize = 3;
/// In each 100 ms window, a device's load is compared for at most this many stalls. Later stalls
/// reuse the results.
const MAX_COMPARISONS: usize = 8;

/// A wait for a device.
#[derive(Clone, Copy)]
pub struct DiskWait<'a> {
    pub device: DeviceId,
    pub during: TimeRange,
    pub waiter: &'a ThreadAccount,
    pub call: Option<CallKind>,
    /// The file whose pages it reads or syncs.
    pub file: Option<FileId>,
    pub cause: Cause,
}

impl DiskWait<'_> {
    /// Whether the wait is for this very request, whoever owns it.
    fn is_for(&self, served: &CompletedRequest, measure: &Measure) -> bool {
        let flusher = measure.threads.info(served.flusher);
        flusher.is_some_and(|flusher| flusher.process == self.waiter.thread.process)
            || if self.call.is_some_and(CallKind::flushes_filesystem) {
                let device = |file| measure.files.get(file)?.device;
                let devices = device(self.file).zip(device(served.file));
                writes_pages(served) && devices.is_none_or(|(synced, written)| synced == written)
            } else {
                self.file.is_some() && served.file == self.file && served.origin != Origin::Direct
            }
    }

    /// Whether a request that the wait is for counts as the waiter's, though another owns it. A
    /// read of the waiter's file does. Dirty pages stay their dirtier's, and where no dirtier is
    /// known they are the waiter's only if they are of the one file that it uses.
    fn adopts(&self, served: &CompletedRequest, measure: &Measure) -> bool {
        let waiter = &self.waiter.thread;
        // Of pages that were dirtied before the run, at most the cgroup is known.
        let dirtier = measure.threads.info(served.owner);
        let is_anothers = dirtier.is_some_and(|it| it.tid.is_some() || it.cgroup != waiter.cgroup);
        !writes_pages(served)
            || waiter.kernel
            || !is_anothers && !self.call.is_some_and(CallKind::flushes_filesystem)
    }
}

fn writes_pages(served: &CompletedRequest) -> bool {
    served.op == Op::Write && matches!(served.origin, Origin::Writeback | Origin::Sync)
}

/// What the disks under the device did meanwhile.
#[derive(Default)]
pub struct DiskUse {
    pub bytes: u64,
    pub own_bytes: u64,
    /// The length of the time that was looked at, or the disks' total busy time if that is more.
    pub ns: Nanos,
    /// The disks' history covers only the end of the wait.
    pub partial: bool,
    /// Ordered by share of the busy time. Empty if the others held nobody up.
    pub culprits: Vec<Culprit>,
}

/// The results of the latest comparisons, by device and program, and the window that they were made
/// in.
#[derive(Default)]
pub struct ComparisonCache {
    window: Nanos,
    made: usize,
    behind: FxHashMap<(DeviceId, u32), bool>,
    heavy: FxHashMap<(DeviceId, u32), Vec<u32>>,
}

impl ComparisonCache {
    /// The processes of the waiter's own program that use the device so much more that they count
    /// as neighbours.
    fn heavy_siblings(
        &mut self,
        DiskWait { device, waiter, .. }: &DiskWait,
        measure: &Measure,
    ) -> Vec<u32> {
        if self.window != measure.now / WINDOW {
            *self = Self { window: measure.now / WINDOW, ..Self::default() };
        }
        let device = measure.devices.whole(*device);
        let heavy = || {
            measure
                .devices
                .get(device)
                .map(|state| device_view::heavy_processes(waiter.program, &state.load))
        };
        let heavy = self
            .heavy
            .entry((device, waiter.program))
            .or_insert_with(|| heavy().unwrap_or_default());
        if waiter.thread.process.pid.is_some_and(|pid| heavy.contains(&pid)) {
            Vec::new()
        } else {
            heavy.clone()
        }
    }

    /// False if the device itself caused the wait, or if the wait was no longer than it would have
    /// been without the others. A wait that `is_for_others_pages` is longer for them on any device.
    fn may_be_behind(
        &mut self,
        disk_wait: &DiskWait,
        heavy_siblings: &[u32],
        is_for_others_pages: bool,
        measure: &Measure,
    ) -> bool {
        let DiskWait { device, during, waiter, call, cause, .. } = *disk_wait;
        let (device, length) = (measure.devices.whole(device), during.1 - during.0);
        if self.made < MAX_COMPARISONS {
            let (wait_kind, waited) =
                ((FindingKind::of(cause), call), TimeSet::from_iter([during]));
            let waiter = Waiter::new(
                (waiter.program, &waiter.thread),
                [wait_kind].into_iter(),
                heavy_siblings,
                &waited,
            );
            let periods = device_stacks::causes(device, &waiter, measure).periods;
            let is_mostly = |behind: bool| {
                let like = periods.iter().filter(|(.., cause)| cause.neighbour.is_some() == behind);
                is_most(like.map(|(period, ..)| overlap(*period, during)).sum(), length)
            };
            let mut views = measure
                .devices
                .bottom(device)
                .into_iter()
                .filter_map(|disk| DeviceView::new(disk, &waiter, measure));
            let is_behind = is_mostly(true)
                || !is_mostly(false)
                    && (is_for_others_pages
                        || views.any(|view| disk_causes::may_have_queued(&view, length)));
            self.made += 1;
            self.behind.insert((device, waiter.program), is_behind);
        }
        self.behind.get(&(device, waiter.program)).is_none_or(|&is_behind| is_behind)
    }
}

#[derive(Default)]
struct DiskUser {
    owner: Option<ThreadId>,
    bytes: PerOrigin<u64>,
    origins: PerOrigin<Nanos>,
    time: PerOp<Nanos>,
}

type DiskUsers = FxHashMap<(Option<Process>, Option<FileId>), DiskUser>;

fn largest<K: Kind, const N: usize>(table: &Per<K, u64, N>) -> K {
    table.iter().max_by_key(|&(_, amount)| amount).map_or(K::ALL[0], |(kind, _)| kind)
}

pub fn on_disk(
    disk_wait: &DiskWait,
    comparisons: &mut ComparisonCache,
    measure: &Measure,
) -> DiskUse {
    let DiskWait { device, during: (from, to), waiter, .. } = *disk_wait;
    let process = |id| measure.threads.info(id).map(|thread| thread.process);
    let heavy_siblings = comparisons.heavy_siblings(disk_wait, measure);
    let (mut disk_use, mut users, mut since) = (DiskUse::default(), DiskUsers::default(), from);
    let bottom = measure.devices.bottom(device);
    let histories =
        bottom.into_iter().filter_map(|disk| measure.disk_history.between(disk, (from, to)));
    let mut histories =
        Vec::from_iter(histories.map(|(recent, partial)| (Vec::from_iter(recent), partial)));
    // The waiter may have used only some of the disks under a volume.
    let is_used = |recent: &[CompletedRequest]| {
        recent.iter().any(|it| it.program == waiter.program || disk_wait.is_for(it, measure))
    };
    if histories.iter().any(|(recent, _)| is_used(recent)) {
        histories.retain(|(recent, _)| is_used(recent));
    }
    let mut others_pages_ns = 0;
    for (recent, partial) in histories {
        let earliest = recent.iter().map(|served| served.from).min();
        since = since.max(earliest.filter(|_| partial).unwrap_or(from));
        for served in recent {
            (disk_use.bytes, disk_use.ns) =
                (disk_use.bytes + served.bytes, disk_use.ns + served.busy_time);
            let owner = process(served.owner);
            let is_heavy_sibling = owner
                .and_then(|process| process.pid)
                .is_some_and(|pid| heavy_siblings.contains(&pid));
            let is_awaited = disk_wait.is_for(&served, measure);
            let is_own = served.program == waiter.program && !is_heavy_sibling
                || owner == Some(waiter.thread.process)
                || is_awaited && disk_wait.adopts(&served, measure);
            disk_use.own_bytes += if is_own { served.bytes } else { 0 };
            if !is_own && served.program != 0 {
                others_pages_ns += if is_awaited && owner.is_some() { served.busy_time } else { 0 };
                let user = users.entry((owner, served.file)).or_default();
                user.owner = user.owner.or(served.owner);
                user.bytes[served.origin] += served.bytes;
                user.origins[served.origin] += served.busy_time;
                user.time[served.op] += served.busy_time;
            }
        }
    }
    (disk_use.partial, disk_use.ns) = (since > from, disk_use.ns.max(to - since));
    let others = users.values().map(|user| user.time.total()).sum();
    let is_for_others_pages = is_notable(others_pages_ns, disk_use.ns);
    if is_notable(others, disk_use.ns)
        && comparisons.may_be_behind(disk_wait, &heavy_siblings, is_for_others_pages, measure)
    {
        disk_use.culprits = culprits(users, measure);
    }
    disk_use
}

/// Lists the users as culprits. The processes of one name in one cgroup are listed together.
fn culprits(users: DiskUsers, measure: &Measure) -> Vec<Culprit> {
    let threads = &measure.threads;
    let mut users = Vec::from_iter(users);
    users.retain(|(_, user)| user.time.total() + user.bytes.total() > 0);
    users.sort_unstable_by_key(|(key, user)| {
        (Reverse((user.time.total(), user.bytes.total())), *key)
    });
    let mut programs = indexmap::IndexMap::<_, Vec<Culprit>, rustc_hash::FxBuildHasher>::default();
    for ((process, file), DiskUser { owner, bytes, origins, time }) in users {
        let state = threads.get(owner);
        let thread = state.map(|state| &state.thread);
        programs
            .entry(thread.map(|thread| (&thread.cgroup, &thread.process_comm)))
            .or_default()
            .push(Culprit {
                pid: process.and_then(|process| process.pid),
                comm: thread.map(|thread| thread.process_comm.clone()),
                service: state.and_then(|state| state.service_name.clone()),
                exited: state.is_some_and(|state| threads.processes.has_exited(state.process)),
                file: measure.files.path(file),
                origin: largest(if bytes.total() > 0 { &bytes } else { &origins }),
                op: largest(&time),
                bytes: bytes.total(),
                device_ns: time.total(),
                processes: 1,
            });
    }
    let time = |entries: &[Culprit]| entries.iter().map(|entry| entry.device_ns).sum::<Nanos>();
    let mut programs = Vec::from_iter(programs.into_values());
    programs.sort_by_key(|entries| Reverse(time(entries)));
    let listed = |mut entries: Vec<Culprit>| {
        if entries.len() > MAX_LISTED_APART {
            let processes =
                rustc_hash::FxHashSet::from_iter(entries.iter().map(|entry| entry.pid)).len();
            let (bytes, device_ns) =
                (entries.iter().map(|entry| entry.bytes).sum(), time(&entries));
            entries = vec![Culprit { bytes, device_ns, processes, ..entries.swap_remove(0) }];
        }
        entries
    };
    programs.into_iter().flat_map(listed).take(CULPRIT_LIMIT).collect()
}

/// A process that had a CPU, represented by one of its threads.
pub struct OnCpu<'a> {
    pub thread: &'a ThreadAccount,
    pub ns: Nanos,
    /// The CPU time of all the processes of its program.
    program_ns: Nanos,
}

impl OnCpu<'_> {
    /// A sort key: the program that had the CPU longest comes first, and within a program the
    /// process that had it longest.
    pub fn rank(&self) -> impl Ord + use<> {
        (
            Reverse(self.program_ns),
            self.thread.program,
            Reverse(self.ns),
            self.thread.thread.process,
        )
    }
}

/// The processes that had a CPU during a wait. They are not sorted, since a busy CPU has hundreds
/// and most callers want one.
pub fn on_cpu(cpu: u32, during: TimeRange, waiter: ThreadId, measure: &Measure) -> Vec<OnCpu<'_>> {
    let threads = &measure.threads;
    let (mut rivals, mut programs) = (FxHashMap::default(), FxHashMap::<_, Nanos>::default());
    for (id, ns) in threads
        .shared
        .cpus
        .slices(cpu, during)
        .into_iter()
        .filter(|&(id, ns)| id != waiter && ns > 0)
    {
        let Some(state) = threads.get(Some(id)) else { continue };
        rivals.entry(state.process).or_insert((&**state, 0)).1 += ns;
        *programs.entry(state.program).or_default() += ns;
    }
    let rivals = rivals.into_values();
    rivals.map(|(thread, ns)| OnCpu { thread, ns, program_ns: programs[&thread.program] }).collect()
}

/// As [`on_cpu`], but sorted and cut short for a marker.
pub fn rivals(cpu: u32, during: TimeRange, waiter: ThreadId, measure: &Measure) -> Vec<Rival> {
    let rival = |OnCpu { thread: state, ns: cpu_ns, .. }| Rival {
        pid: state.thread.process.pid,
        comm: state.thread.process_comm.clone(),
        exited: measure.threads.processes.has_exited(state.process),
        cgroup: state.thread.cgroup.clone(),
        service: state.service_name.clone(),
        cpu_ns,
    };
    let mut all = on_cpu(cpu, during, waiter, measure);
    all.sort_by_cached_key(OnCpu::rank);
    all.into_iter().take(CULPRIT_LIMIT).map(rival).collect()
}
