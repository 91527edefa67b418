//! The summary's tables of who waited and whose requests they were. Each gives only its top rows.

use std::cmp::Reverse;

use super::line::{Line, Page, Tone};
use super::table::{Column, Table};
use super::words::{
    UNKNOWN, counted, exact, percentage, ranked, shown_name, size, task, thread, unless_zero,
};
use crate::model::units::{self, duration};
use crate::model::{
    Activity, Causes, CgroupRow, Figure, FigureRow, Kind, PerOrigin, ProcessRow, Sched, Snapshot,
    ThreadRow, Unit, percent,
};

const TOP: usize = 5;
const CAUSE_COLUMNS: usize = 4;

/// Writes the first rows, and says how many more there are.
pub fn top<R>(
    page: &mut Page,
    table: Table,
    noun: &str,
    rows: impl IntoIterator<Item = R>,
    cells: impl Fn(R) -> Vec<Line>,
) {
    top_in_services(page, table, noun, rows.into_iter().map(|row| (None, row)), cells);
}

/// The same, for rows that each come with their service.
pub fn top_in_services<'a, R>(
    page: &mut Page,
    mut table: Table,
    noun: &str,
    rows: impl IntoIterator<Item = (Option<&'a str>, R)>,
    cells: impl Fn(R) -> Vec<Line>,
) {
    let mut rows = rows.into_iter();
    rows.by_ref().take(TOP).for_each(|(service, row)| table.row_in(service, cells(row)));
    table.write(page);
    match rows.count() as u64 {
        0 => {}
        more => {
            page.line(Tone::Faint.of(format!("and {}", counted(more, &format!("more {noun}")))))
        }
    }
}

/// The threads that were held up longest, with a column for each of the causes that matter most.
pub fn waiters(page: &mut Page, snapshot: &Snapshot) {
    // An idle machine's threads all sleep uninterruptibly, and wait for a CPU, now and then.
    let waited = |row: &&ThreadRow| {
        let stalled = row.activity.causes_ns.stalled();
        row.activity.io_wait_ns > 0 || (!row.kernel && stalled > snapshot.duration_ns / 100)
    };
    let mut rows = Vec::from_iter(snapshot.threads.iter().filter(waited));
    rows.sort_by_key(|row| {
        Reverse(if row.kernel { row.activity.io_wait_ns } else { row.activity.causes_ns.stalled() })
    });
    let mut sums = Causes::default();
    rows.iter().take(TOP).for_each(|row| sums += row.activity.causes_ns);
    let causes = ranked(&sums, |nanos| nanos).into_iter().map(|(cause, _)| cause);
    let causes = Vec::from_iter(causes.filter(|cause| cause.is_stall()).take(CAUSE_COLUMNS));
    let titles = ["stalled", Figure::IoWait.row().heading]
        .into_iter()
        .chain(causes.iter().map(|it| it.name()));
    let titles = Vec::from_iter(titles.map(str::to_uppercase));
    let columns = titles.iter().map(|title| Column::Right(title, 0));
    let table = Table::new([Column::Names("WAITING THREAD")].into_iter().chain(columns));
    let rows = rows.into_iter().map(|row| (row.who.service.as_deref(), row));
    top_in_services(page, table, "thread", rows, |row| {
        let Activity { causes_ns, io_wait_ns, .. } = &row.activity;
        let times = [causes_ns.stalled(), *io_wait_ns]
            .into_iter()
            .chain(causes.iter().map(|&it| causes_ns[it]));
        [thread(&row.who).into()]
            .into_iter()
            .chain(times.map(|it| unless_zero(it, duration)))
            .collect()
    });
}

/// The scheduler's figures have a table of their own.
fn activity_table(title: &'static str) -> Table {
    let column = |figure: Figure| {
        let FigureRow { heading, unit, .. } = figure.row();
        (heading.to_uppercase(), if unit == Unit::Count { 4 } else { 8 })
    };
    let columns = Vec::from_iter(Figure::measured(false).map(column));
    let columns = columns.iter().map(|(title, width)| Column::Right(title, *width));
    Table::new([Column::Names(title)].into_iter().chain(columns))
}

fn activity_cells(name: String, activity: &Activity, light: bool) -> Vec<Line> {
    let cell = |figure: Figure| {
        if light && figure == Figure::IoWait {
            return UNKNOWN.into();
        }
        let format = match figure.row().unit {
            Unit::Count | Unit::Requests => exact,
            Unit::Bytes => size,
            Unit::Wait | Unit::CpuTime => duration,
        };
        unless_zero(figure.of(activity), format)
    };
    [name.into()].into_iter().chain(Figure::measured(false).map(cell)).collect()
}

/// The rows that made requests, most bytes first.
fn by_bytes<R>(rows: &[R], activity: impl Fn(&R) -> &Activity) -> Vec<&R> {
    let mut rows: Vec<&R> = rows.iter().filter(|row| activity(row).traffic.requests > 0).collect();
    rows.sort_by_key(|row| Reverse(activity(row).traffic.bytes));
    rows
}

/// The processes that [`processes`] gives a row.
pub fn listed_processes(snapshot: &Snapshot) -> impl Iterator<Item = &ProcessRow> {
    by_bytes(&snapshot.processes, |row| &row.activity).into_iter().take(TOP)
}

pub fn processes(page: &mut Page, snapshot: &Snapshot) {
    let rows = by_bytes(&snapshot.processes, |row| &row.activity);
    let none = rows.is_empty();
    let rows = rows.into_iter().map(|row| (row.service.as_deref(), row));
    top_in_services(page, activity_table("PROCESS"), "process", rows, |row| {
        activity_cells(
            task(row.title.as_ref().or(Some(&row.comm)), row.pid, row.exited),
            &row.activity,
            snapshot.light,
        )
    });
    unowned(page, snapshot, none);
}

/// The line for requests with no owner. `alone` says that there is no table above it.
fn unowned(page: &mut Page, snapshot: &Snapshot, alone: bool) {
    let unowned = snapshot.unowned;
    if unowned.requests > 0 {
        if alone {
            page.gap();
        }
        let requests = counted(unowned.requests, "request");
        page.line(match unowned.bytes {
            0 => {
                Tone::Faint.of(format!("and {requests} with no owner and no data, such as flushes"))
            }
            bytes => format!("and {requests} for {} whose owner is unknown", size(bytes)).into(),
        });
    }
}

/// With one cgroup there is nothing to compare, unless it has a name worth knowing.
pub fn cgroups(page: &mut Page, snapshot: &Snapshot) {
    let rows = by_bytes(&snapshot.cgroups, |row| &row.activity);
    let none = rows.is_empty();
    if snapshot.light
        || rows.len() > 1
        || rows.iter().any(|row| row.unit.is_some() || row.container.is_some())
    {
        let cells = |row: &CgroupRow| activity_cells(cgroup(row), &row.activity, snapshot.light);
        top(page, activity_table("CGROUP"), "cgroup", rows, cells);
    }
    if snapshot.light {
        unowned(page, snapshot, none);
    }
}

pub fn cgroup(row: &CgroupRow) -> String {
    match (&row.container, row.service.as_ref().or(row.unit.as_ref()).or(row.cgroup.as_ref())) {
        (Some(id), name) if name == Some(id) => format!("container {id}"),
        (_, Some(name)) => name.to_string(),
        (_, None) => "(unknown)".into(),
    }
}

pub fn files(page: &mut Page, snapshot: &Snapshot) {
    let columns = [("REQUESTS", 8), ("READ", 8), ("WRITTEN", 8), ("SLOW", 4)];
    let columns = columns.map(|(title, width)| Column::Right(title, width));
    let table = Table::new([Column::Names("FILE")].into_iter().chain(columns));
    top(page, table, "file", &snapshot.files, |row| {
        vec![
            (&row.file).into(),
            exact(row.traffic.requests).into(),
            unless_zero(row.read_bytes, size),
            unless_zero(row.write_bytes, size),
            unless_zero(row.traffic.slow, exact),
        ]
    });
}

pub fn origins(page: &mut Page, snapshot: &Snapshot) {
    let columns = [("REQUESTS", 8), ("BYTES", 8), ("SHARE", 8), ("SLOW", 4)];
    let columns = columns.map(|(title, width)| Column::Right(title, width));
    let mut table = Table::new([Column::Names("ORIGIN")].into_iter().chain(columns));
    let total = &snapshot.total;
    let mut origins = PerOrigin::default();
    total.origins.used().for_each(|(origin, traffic)| origins[origin] = traffic);
    for (origin, traffic) in ranked(&origins, |traffic| (traffic.bytes, traffic.requests)) {
        let share = |bytes| percentage(percent(bytes, total.traffic.bytes));
        table.row([
            origin.name().into(),
            exact(traffic.requests).into(),
            unless_zero(traffic.bytes, size),
            unless_zero(traffic.bytes, share),
            unless_zero(traffic.slow, exact),
        ]);
    }
    table.write(page);
}

/// With `--sched`: the threads, by CPU time plus run-queue delay, largest first.
pub fn by_demand_for_cpu(snapshot: &Snapshot) -> Vec<(&ThreadRow, Sched)> {
    let scheduled = snapshot.threads.iter().filter_map(|row| Some((row, row.activity.sched?)));
    let mut rows: Vec<_> = scheduled.collect();
    rows.sort_by_key(|(_, sched)| Reverse(sched.cpu_ns + sched.runqueue_ns));
    rows
}

pub fn scheduling(page: &mut Page, snapshot: &Snapshot) {
    let titles = ["CPU", "USE", "DELAY", "P99", "SLICE", "SWITCH", "PREEMPT", "MOVE"];
    let columns = titles.map(|title| Column::Right(title, 0));
    let table = Table::new([Column::Names("RUNNING THREAD")].into_iter().chain(columns));
    let time = |nanos: Option<u64>| Line::from(nanos.map_or(UNKNOWN.into(), duration));
    let times = |count| unless_zero(count, |count| units::count(count as f64));
    top(page, table, "thread", by_demand_for_cpu(snapshot), |(row, sched)| {
        vec![
            task(shown_name(&row.who), row.who.tid, false).into(),
            unless_zero(sched.cpu_ns, duration),
            percentage(sched.utilisation_percent()).into(),
            unless_zero(sched.runqueue_ns, duration),
            time(row.runqueue_delay_ns.as_ref().map(|delays| delays.p99)),
            time(sched.mean_slice_ns()),
            times(sched.switches),
            times(sched.preemptions),
            times(sched.migrations),
        ]
    });
    let mut sentences = Vec::new();
    if let Some(runnable) = snapshot.runnable {
        let (mean, max) =
            (runnable.mean, runnable.max.map_or(UNKNOWN.into(), |max| max.to_string()));
        sentences.push(format!("Runnable threads: {mean:.1} on average, {max} at most."));
    }
    if let Some(delays) = &snapshot.runqueue_ns {
        let [p50, p99, max] = [delays.p50, delays.p99, delays.max].map(duration);
        sentences.push(format!("Run-queue delay: median {p50}, 99% within {p99}, longest {max}."));
    }
    sentences.iter().for_each(|sentence| page.prose("", Tone::Plain, sentence));
}
