//! One device's windows as one waiter sees them: which requests it waited for, which are others',
//! and what each would usually take.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::keyed_totals::KeyedTotals;
use super::rules::{self, FEW, Sample, is_notable, share};
use super::time_set::{TimeRange, TimeSet};
use crate::analysis::measure::Measure;
use crate::analysis::measure::device_load::{
    DeviceLoad, Load, LoadCell, RequestClass, UNOWNED, Usage,
};
use crate::model::{
    AwaitedRequests, CallKind, DeviceId, FindingKind, Name, Nanos, Op, Origin, Thread,
};

/// The processes of one program that waited for a device.
pub struct Waiter<'a> {
    pub program: u32,
    pub cgroup: Option<&'a Name>,
    /// The processes of the same program that use the device so much more that they count as
    /// neighbours.
    pub heavy_siblings: &'a [u32],
    /// They waited for pages to be written, or for a commit.
    pub syncs: bool,
    /// They waited for all of a filesystem's pages, and so for those of no known owner too.
    pub syncs_all: bool,
    /// They were throttled for dirtying pages, and so waited for no request.
    pub is_throttled: bool,
    /// They choose how many requests to keep in flight.
    pub is_async: bool,
    pub waited: &'a TimeSet,
    /// The times in which one of them was in a slow wait for pages or a commit.
    pub long_syncs: &'a [TimeRange],
}

impl<'a> Waiter<'a> {
    /// `wait_kinds` are the kind and the call of each wait.
    pub fn new(
        (program, thread): (u32, &'a Thread),
        wait_kinds: impl Iterator<Item = (FindingKind, Option<CallKind>)> + Clone,
        heavy_siblings: &'a [u32],
        waited: &'a TimeSet,
    ) -> Self {
        let meets = |kind| wait_kinds.clone().any(|(met, _)| met == kind);
        let calls = || wait_kinds.clone().filter_map(|(_, call)| call);
        let is_heavy = thread.process.pid.is_some_and(|pid| heavy_siblings.contains(&pid));
        Self {
            program,
            cgroup: thread.cgroup.as_ref(),
            heavy_siblings: if is_heavy { &[] } else { heavy_siblings },
            syncs: meets(FindingKind::Journal)
                || meets(FindingKind::Dirty)
                || calls().any(CallKind::awaits_writeback),
            syncs_all: calls().any(CallKind::flushes_filesystem),
            is_throttled: meets(FindingKind::Dirty),
            is_async: calls().any(CallKind::is_async),
            waited,
            long_syncs: &[],
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Awaited,
    /// The request is the waiter's own, but nobody waits for it.
    Background,
    Foreign,
}

/// Of the programs other than the waiter, the one that had most of a device's time.
pub struct Neighbour {
    pub program: u32,
    pub owner: Option<Arc<Thread>>,
    pub processes: usize,
    pub class: RequestClass,
    pub file: Option<Name>,
    /// If no one file stands out: the folder that holds most of the files, and how many files were
    /// used there.
    pub folder: Option<(Name, usize)>,
    pub share: f64,
    pub runner_up: Option<Name>,
}

/// The requests of the time that other times are compared with, by program and class.
pub struct Baseline(FxHashMap<(u32, RequestClass), Usage>);

impl Baseline {
    pub fn of<'a>(cells: impl Iterator<Item = &'a LoadCell>) -> Self {
        let mut sums = FxHashMap::<_, Usage>::default();
        for cell in cells.filter(|cell| cell.usage.count > 0) {
            *sums.entry((cell.key.program, cell.key.class)).or_default() += &cell.usage;
        }
        Self(sums)
    }

    /// What a figure of the cell would usually be. If the cell's size class is rare in the
    /// baseline, the nearest common class is used: a smaller request is expected to take no longer,
    /// and a larger one to take longer at most in proportion to its size.
    pub fn expected(
        &self,
        LoadCell { key, usage, .. }: &LoadCell,
        figure: fn(&Usage) -> Nanos,
    ) -> f64 {
        let known = |step: i8| {
            let size = key.class.size.checked_add_signed(step)?;
            Some((step, self.0.get(&(key.program, RequestClass { size, ..key.class }))?))
        };
        let nearest = || [0, 1, -1, 2, -2, 3, -3, 4, -4].into_iter().filter_map(known);
        let usual = nearest().find(|(_, usual)| usual.count >= FEW).or_else(|| nearest().next());
        let actual = figure(usage) as f64;
        usual.map_or(actual, |(step, usual)| {
            let by_size = usage.bytes as f64 / usual.bytes.max(1) as f64;
            let expected =
                figure(usual) as f64 * by_size.max(usage.count as f64 / usual.count as f64);
            if step == 0 { expected } else { expected.min(actual) }
        })
    }

    pub fn sample(&self, cell: &LoadCell) -> Sample {
        let expected = self.expected(cell, |usage| usage.latency);
        Sample { count: cell.usage.count as f64, time: cell.usage.latency as f64, expected }
    }
}

pub struct DeviceView<'a> {
    pub device: DeviceId,
    pub load: &'a DeviceLoad,
    pub waiter: &'a Waiter<'a>,
    /// The device's windows. The last entry holds the requests that are still open.
    windows: Vec<(TimeRange, &'a Load)>,
    /// The waiter also waits for shared requests. A filesystem does its bookkeeping for whoever
    /// writes, and a layer for all who use it.
    awaits_shared: bool,
    /// The pages of no known owner are taken to be the waiter's.
    awaits_unowned: bool,
    /// Some requests are known to be the waiter's.
    has_own: bool,
    /// The device has often been silent, and never went long without a silence. So it is slow, as
    /// opposed to having paused.
    pub is_slow: bool,
}

impl<'a> DeviceView<'a> {
    pub fn new(device: DeviceId, waiter: &'a Waiter<'a>, measure: &'a Measure) -> Option<Self> {
        let load = &measure.devices.get(device)?.load;
        let ended = load
            .windows
            .iter()
            .map(|window| ((window.from, window.to.min(measure.now)), &window.sum));
        let windows = ended.chain([((measure.now, measure.now), &load.open)]).collect();
        let mut view = Self {
            device,
            load,
            waiter,
            windows,
            awaits_shared: false,
            awaits_unowned: waiter.syncs_all,
            has_own: false,
            is_slow: false,
        };
        let own = || view.cells(view.all(), Role::Awaited);
        let (has_own, writes) =
            (own().next().is_some(), own().any(|cell| cell.key.class.op != Op::Read));
        (view.awaits_shared, view.has_own) = (waiter.syncs || writes || !has_own, has_own);
        view.is_slow = view.is_often_silent();
        // Pages with no known owner were dirtied before the run. A program that has dirtied at
        // least as much since then is the likeliest owner.
        view.awaits_unowned |= view.written_back(waiter.program) >= view.written_back(UNOWNED);
        Some(view)
    }

    fn written_back(&self, program: u32) -> u64 {
        let cells = self.windows.iter().flat_map(|(_, load)| &load.cells);
        let is_pages =
            |cell: &&LoadCell| matches!(cell.key.class.origin, Origin::Writeback | Origin::Sync);
        cells
            .filter(is_pages)
            .filter(|cell| cell.key.program == program)
            .map(|cell| cell.usage.bytes)
            .sum()
    }

    fn is_often_silent(&self) -> bool {
        let (mut all, mut run, mut longest_run) = (0, 0, 0);
        for (_, load) in &self.windows {
            let count: u64 = load.cells.iter().map(|cell| cell.usage.count).sum();
            run = if load.cells.iter().any(|cell| cell.usage.silent > 0) { 0 } else { run + count };
            (all, longest_run) = (all + count, longest_run.max(run));
        }
        rules::is_recurring(self.load.silences.len() as u64, all, longest_run)
    }

    /// Whether the cell's times show the device's speed, and not a pause.
    pub fn shows_device_speed(&self, cell: &LoadCell) -> bool {
        !cell.key.met_silence || self.is_slow && cell.usage.busy_time > 0
    }

    fn role(&self, LoadCell { key, owner, .. }: &LoadCell) -> Role {
        let waiter = self.waiter;
        // Pages that were dirtied before the run are known only by their cgroup.
        let is_cgroups = |owner: &Arc<Thread>| {
            owner.cgroup.as_ref() == waiter.cgroup
                && owner.tid.is_none()
                && key.class.origin == Origin::Writeback
        };
        let is_own = key.program == waiter.program
            && !key.pid.is_some_and(|pid| waiter.heavy_siblings.contains(&pid))
            || owner.as_ref().is_some_and(is_cgroups)
            || self.awaits_unowned
                && key.program == UNOWNED
                && key.class.origin == Origin::Writeback;
        match key.program {
            0 if self.awaits_shared => Role::Awaited,
            _ if !is_own => Role::Foreign,
            _ if key.class.origin == Origin::Writeback && !waiter.syncs => Role::Background,
            _ => Role::Awaited,
        }
    }

    pub fn all(&self) -> Range<usize> {
        0..self.windows.len()
    }

    pub fn window(&self, at: usize) -> TimeRange {
        self.windows[at].0
    }

    /// The windows that have the requests of that time.
    pub fn covering(&self, (from, to): TimeRange) -> Range<usize> {
        let start = self.windows.partition_point(|(during, _)| during.1 < from);
        start..self.windows.partition_point(|(during, _)| during.0 <= to).max(start)
    }

    pub fn cells(&self, range: Range<usize>, role: Role) -> impl Iterator<Item = &'a LoadCell> {
        let all = self.windows[range].iter().flat_map(|(_, load)| &load.cells);
        all.filter(move |cell| self.role(cell) == role)
    }

    pub fn usage(&self, range: Range<usize>, role: Role) -> Usage {
        self.cells(range, role).map(|cell| &cell.usage).sum()
    }

    /// From when the first request with that role was queued, to the end of the last window.
    pub fn during(&self, range: Range<usize>, role: Role) -> TimeRange {
        let to = self.windows[range.clone()].last().map_or(0, |(during, _)| during.1);
        (self.cells(range, role).map(|cell| cell.since).min().unwrap_or(to), to)
    }

    pub fn seconds(&self, range: Range<usize>) -> f64 {
        let ends = self.windows[range.clone()].first().zip(self.windows[range.clone()].last());
        let from = ends.map_or(0, |(first, _)| first.0.0).min(self.during(range, Role::Awaited).0);
        ends.map_or(0, |(_, last)| last.0.1 - from).max(1) as f64 / 1e9
    }

    /// From the start of the first window to the end of the last.
    pub fn length(&self, range: Range<usize>) -> Nanos {
        let ends = self.windows[range.clone()].first().zip(self.windows[range].last());
        ends.map_or(0, |(((from, _), _), ((_, to), _))| to - from)
    }

    /// Each cell with its share of the device's busy time. Flushes and a driver's refusals are
    /// caused by the bytes that came before, so their time is divided among the cells by bytes.
    fn busy_time(&self, range: Range<usize>) -> impl Iterator<Item = (&'a LoadCell, Nanos)> {
        let loads = || self.windows[range.clone()].iter().map(|&(_, load)| load);
        let cells = || loads().flat_map(|load| &load.cells);
        let sum = |op: Op| -> Usage {
            cells().filter(|cell| cell.key.class.op == op).map(|cell| &cell.usage).sum()
        };
        let (flushing, [read, written]) =
            (sum(Op::Flush).busy_time, [Op::Read, Op::Write].map(|op| sum(op).bytes));
        let refused: Nanos = loads().map(|load| load.refused).sum();
        let all = self.windows[range.clone()].iter().flat_map(|(_, load)| &load.cells);
        all.map(move |cell| {
            let Usage { busy_time, bytes, silent, .. } = cell.usage;
            let busy_time = if self.is_slow { busy_time } else { busy_time.saturating_sub(silent) };
            let for_refusals = refused as f64 * share(bytes, read + written);
            (
                cell,
                match cell.key.class.op {
                    Op::Flush if written > 0 => 0,
                    Op::Read => busy_time + for_refusals as Nanos,
                    Op::Write => {
                        busy_time
                            + (for_refusals + flushing as f64 * share(bytes, written)) as Nanos
                    }
                    _ => busy_time,
                },
            )
        })
    }

    /// The device's busy time for the waiter, and for others. Requests that are made for everyone
    /// count for neither.
    pub fn own_and_foreign_time(&self, range: Range<usize>) -> (Nanos, Nanos) {
        self.busy_time(range).fold((0, 0), |(own, foreign), (cell, busy_time)| {
            match self.role(cell) {
                Role::Foreign => (own, foreign + busy_time),
                _ if cell.key.program == 0 && self.has_own => (own, foreign),
                _ => (own + busy_time, foreign),
            }
        })
    }

    /// For how long the device was busy.
    pub fn busy(&self, range: Range<usize>) -> Nanos {
        self.busy_time(range).map(|(_, busy_time)| busy_time).sum()
    }

    /// The neighbour in those of the windows that the waits span. Whoever came before the first
    /// wait or after the last held nothing up, however much of the device it took.
    pub fn neighbour_during_waits(&self, range: Range<usize>) -> Option<Neighbour> {
        let waits = self.covering(self.waiter.waited.span());
        let [start, end] = [waits.start, waits.end].map(|at| at.clamp(range.start, range.end));
        self.neighbour(start..end).or_else(|| self.neighbour(range))
    }

    fn neighbour(&self, range: Range<usize>) -> Option<Neighbour> {
        let all = self.busy(range.clone());
        let foreign = Vec::from_iter(
            self.busy_time(range.clone()).filter(|&(cell, _)| self.role(cell) == Role::Foreign),
        );
        let programs =
            KeyedTotals::from_iter(foreign.iter().map(|&(cell, ns)| (cell.key.program, ns)))
                .ranked();
        let &(program, busy_time) = programs.first()?;
        let cells =
            |program| foreign.iter().copied().filter(move |&(cell, _)| cell.key.program == program);
        let pid = |cell: &LoadCell| cell.owner.as_ref().map(|owner| owner.process.pid);
        let pids = KeyedTotals::from_iter(cells(program).map(|(cell, ns)| (pid(cell), ns)));
        let files =
            KeyedTotals::from_iter(cells(program).map(|(cell, ns)| (cell.file.clone(), ns)));
        let (top, next) =
            (pids.top()?, programs.get(1).filter(|&&(_, time)| is_notable(time, busy_time)));
        // If no file has half of the time, no file is named.
        let file = files.top_above(busy_time / 2).flatten();
        let folder = file.is_none().then(|| common_folder(&files)).flatten().map(|folder| {
            let count = self.load.files.count(program, &folder, self.during(range, Role::Foreign));
            (folder, count)
        });
        Some(Neighbour {
            program,
            owner: cells(program).find(|(cell, _)| pid(cell) == top)?.0.owner.clone(),
            processes: pids.notable(),
            class: KeyedTotals::from_iter(cells(program).map(|(cell, ns)| (cell.key.class, ns)))
                .top()?,
            file,
            folder: folder.filter(|&(_, count)| count > 1),
            share: share(busy_time, all),
            runner_up: next.and_then(|next| {
                Some(cells(next.0).next()?.0.owner.as_ref()?.process_comm.clone())
            }),
        })
    }

    /// The operation that the waiter waited for most, and the waiter's cells with that operation.
    pub fn main_requests(
        &self,
        range: Range<usize>,
    ) -> Option<(Op, impl Iterator<Item = &'a LoadCell>)> {
        let times = self
            .cells(range.clone(), Role::Awaited)
            .map(|cell| (cell.key.class.op, cell.usage.latency));
        let op = KeyedTotals::from_iter(times).top()?;
        Some((op, self.cells(range, Role::Awaited).filter(move |cell| cell.key.class.op == op)))
    }

    /// The waiter's main requests in `range`. Their usual latency comes from the windows in
    /// `quickest`.
    pub fn requests(&self, range: Range<usize>, quickest: Range<usize>) -> Option<AwaitedRequests> {
        let (op, cells) = self.main_requests(range)?;
        let Usage { count, latency, .. } = cells.map(|cell| &cell.usage).sum();
        let like = self
            .cells(quickest, Role::Awaited)
            .filter(|cell| cell.key.class.op == op && self.shows_device_speed(cell));
        let usual: Usage = like.map(|cell| &cell.usage).sum();
        let (mean_ns, usual_ns) =
            (latency.checked_div(count)?, usual.latency.checked_div(usual.count));
        Some(AwaitedRequests { op, count, mean_ns, usual_ns })
    }
}

/// The deepest folder whose files had three quarters of the time, not counting `/`.
fn common_folder(files: &KeyedTotals<Option<Name>>) -> Option<Name> {
    let folders = files.by(|file| {
        let file = file.as_deref().unwrap_or_default();
        Vec::from_iter(file.match_indices('/').map(|(end, _)| Name::from(&file[..end])))
    });
    let enough = (files.sum(|_| true) / 4 * 3).max(1);
    let busiest = folders.ranked().into_iter().take_while(|&(_, time)| time >= enough);
    busiest
        .map(|(folder, _)| folder)
        .max_by_key(|folder| folder.len())
        .filter(|folder| !folder.is_empty())
}

/// The processes of a program that used the device far more than the program's other processes did
/// at the same time.
pub fn heavy_processes(program: u32, load: &DeviceLoad) -> Vec<u32> {
    let windows = load.windows.iter().map(|window| {
        let cells = window.sum.cells.iter().filter(move |cell| cell.key.program == program);
        (window.to, cells.filter_map(|cell| Some((cell.key.pid?, &cell.usage))))
    });
    let windows = Vec::from_iter(windows);
    // The ends of each process's first and last window.
    let mut spans = FxHashMap::<u32, TimeRange>::default();
    for (to, processes) in &windows {
        processes.clone().for_each(|(pid, _)| spans.entry(pid).or_insert((*to, *to)).1 = *to);
    }
    // A process that stops in the window in which another starts may never have overlapped with it.
    let overlap = |one, other| spans[&one].0 < spans[&other].1 && spans[&other].0 < spans[&one].1;

    // Each process's usage, how many windows it was in, and the end of the latest.
    let mut used = FxHashMap::<u32, (Usage, u64, Nanos)>::default();
    for (to, processes) in windows {
        let is_shared =
            |pid| processes.clone().any(|(other, _)| other != pid && overlap(pid, other));
        for (pid, usage) in processes.clone().filter(|&(pid, _)| is_shared(pid)) {
            let (sum, windows, latest) = used.entry(pid).or_default();
            *windows += u64::from(std::mem::replace(latest, to) != to);
            *sum += usage;
        }
    }
    let rates = |(pid, (sum, windows, _)): (u32, (Usage, u64, Nanos))| {
        (sum.busy_time / windows, sum.bytes / windows, sum.count, pid)
    };
    let mut ranked = Vec::from_iter(used.into_iter().map(rates));
    ranked.sort_by_key(|&rates| Reverse(rates));
    let is_drop = |[(busy_time, bytes, count, _), less]: &[(Nanos, u64, u64, u32); 2]| {
        !is_notable(less.0, *busy_time) && !is_notable(less.1, *bytes) && *count >= FEW
    };
    let heavy = ranked.array_windows().position(is_drop).map_or(0, |last| last + 1);
    ranked[..heavy].iter().map(|&(.., pid)| pid).collect()
}
