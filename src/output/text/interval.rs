//! The block printed for each interval: a heading, the devices, and who waited.

use std::cmp::Reverse;

use super::activity_tables::{by_demand_for_cpu, cgroup};
use super::devices::{self, Amounts};
use super::line::{Line, Page, Tone};
use super::words::{main_cause, percentage, thread};
use super::{data_quality, replies};
use crate::model::units::duration;
use crate::model::{Cause, Estimate, Nanos, Snapshot, ThreadRow, percent};

const WAITERS: usize = 3;
/// System I/O wait from which the figure is highlighted.
const NOTABLE_PERCENT: f64 = 10.0;

/// Whether there is nothing to show. With `--sched`, CPU use counts as activity.
pub fn is_idle(snapshot: &Snapshot) -> bool {
    let ran = snapshot.total.sched.is_some_and(|sched| sched.cpu_ns > snapshot.duration_ns / 20);
    snapshot.devices.iter().all(|row| {
        row.ops.is_empty()
            && row.depth.is_none_or(|it| it.max.map_or(it.mean == 0.0, |max| max == 0))
    }) && snapshot.total.io_wait_ns + snapshot.gap_ns == 0
        && !data_quality::has_serious_loss(snapshot)
        && !ran
        && !replies::are_late(snapshot)
        && !snapshot.threads.iter().any(|row| is_waiter(row, snapshot))
}

/// The whole machine's I/O wait and CPU use.
pub fn system(snapshot: &Snapshot) -> Vec<Line> {
    if snapshot.light {
        return vec![
            format!("kernel's iowait {}", percentage(snapshot.kernel_io_wait_percent)).into(),
        ];
    }
    let io_wait = snapshot.io_wait_percent();
    let tone = if io_wait >= Some(NOTABLE_PERCENT) { Tone::Slow } else { Tone::Plain };
    let kernel = format!(" (kernel's {})", percentage(snapshot.kernel_io_wait_percent));
    let mark = data_quality::mark(snapshot, Estimate::SystemIoWait);
    let mut phrases = vec![
        tone.of(format!("I/O wait {mark}{}", percentage(io_wait))) + Tone::Faint.of(kernel),
        format!("CPU {}", percentage(snapshot.cpu_busy_percent())).into(),
    ];
    if snapshot.runnable.is_some() {
        phrases.push(format!("runnable {}", devices::level(snapshot.runnable, "")).into());
    }
    if !snapshot.estimated.is_empty() {
        phrases.push(Tone::Faint.of("summed; ~ is estimated"));
    }
    phrases
}

/// Returns whether it printed the table's titles, which it does only if `titles` asks for them.
pub fn write(page: &mut Page, snapshot: &Snapshot, time: &str, slow: Nanos, titles: bool) -> bool {
    page.flow(Tone::Strong.of(time) + "  ", "  ", system(snapshot));
    let table = devices::table(snapshot, slow, Amounts::PerSecond);
    let titles = titles && !table.is_empty();
    table.lines(page.width).skip(usize::from(!titles)).for_each(|line| page.line(line));
    devices::troubles(page, snapshot);
    replies::interval(page, snapshot);
    waiters(page, snapshot);
    runners(page, snapshot);
    busiest_cgroups(page, snapshot);
    data_quality::serious_losses(page, snapshot);
    titles
}

/// Leaves out waits for a CPU, which `runners` shows, and the routine sleeps of kernel threads.
fn waited(row: &ThreadRow) -> Nanos {
    let causes = &row.activity.causes_ns;
    let named = causes.stalled() - causes[Cause::Other] - causes[Cause::CpuQueue];
    if row.kernel { row.activity.io_wait_ns } else { named.max(row.activity.io_wait_ns) }
}

/// Threads that waited for less than 1% of the interval are not worth a line.
fn is_waiter(row: &ThreadRow, snapshot: &Snapshot) -> bool {
    waited(row) > snapshot.duration_ns / 100
}

fn waiters(page: &mut Page, snapshot: &Snapshot) {
    let mut waiters = Vec::from_iter(snapshot.threads.iter().filter(|it| is_waiter(it, snapshot)));
    waiters.sort_by_key(|row| Reverse(waited(row)));
    let mut waiters = waiters.into_iter();
    let mut phrases: Vec<String> = waiters.by_ref().take(WAITERS).map(waiter).collect();
    match waiters.count() {
        0 => {}
        more => phrases.push(format!("{more} more")),
    }
    if !phrases.is_empty() {
        page.flow(Tone::Faint.of("waiting: "), ", ", phrases);
    }
}

/// With `--sched`: the threads that wanted a CPU most, for 1% of the interval or more.
fn runners(page: &mut Page, snapshot: &Snapshot) {
    let busiest = by_demand_for_cpu(snapshot).into_iter().take(WAITERS);
    let busy =
        busiest.filter(|(_, sched)| sched.cpu_ns + sched.runqueue_ns > snapshot.duration_ns / 100);
    let phrases = busy.map(|(row, sched)| {
        let [cpu, delay] = [sched.cpu_ns, sched.runqueue_ns].map(duration);
        format!("{} {cpu} + {delay} delay", thread(&row.who))
    });
    let phrases: Vec<String> = phrases.collect();
    if !phrases.is_empty() {
        page.flow(Tone::Faint.of("running: "), ", ", phrases);
    }
}

/// With `--light`: the cgroups that made most requests, unless there is only the root.
fn busiest_cgroups(page: &mut Page, snapshot: &Snapshot) {
    let mut rows = Vec::from_iter(snapshot.cgroups.iter().filter(|_| snapshot.light));
    if rows.iter().all(|row| row.cgroup.as_deref() == Some("/")) {
        return;
    }
    rows.sort_by_key(|row| Reverse(row.activity.traffic.requests));
    let phrases = rows.into_iter().take(WAITERS).map(|row| {
        let share = percent(row.activity.traffic.requests, snapshot.total.traffic.requests);
        format!("{} {}", cgroup(row), percentage(share))
    });
    page.flow(Tone::Faint.of("requests: "), ", ", phrases);
}

fn waiter(row: &ThreadRow) -> String {
    let (mut causes, whole) = (row.activity.causes_ns, waited(row));
    (causes[Cause::Other], causes[Cause::CpuQueue]) = (0, 0);
    let cause = main_cause(&causes).unwrap_or_default();
    let mixed = causes.worst().is_some_and(|worst| causes[worst] < whole - whole / 10);
    format!(
        "{} {} {}{cause}",
        thread(&row.who),
        duration(whole),
        if mixed { "mostly " } else { "" }
    )
}
