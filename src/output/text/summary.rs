//! The summary, from the devices up to the programs. The verdict is last, just above the prompt.

use super::devices::{self, Amounts};
use super::line::{Line, Page, Tone};
use super::relevance::{Relevant, Tables};
use super::words::{counted, list, percentage};
use super::{activity_tables, calls, data_quality, hardware, histogram, replies, verdict};
use crate::model::units::duration;
use crate::model::{Filter, Nanos, Run, Snapshot, percent};

/// `time` is when the span began, and `clock` formats an offset as a time of day.
pub fn write(
    page: &mut Page,
    snapshot: &Snapshot,
    run: &Run,
    tables: Tables,
    time: &str,
    clock: impl Fn(Nanos) -> String,
) {
    let title = format!("── Summary of {} from {time} ", duration(snapshot.duration_ns));
    let rule = "─".repeat(page.width.saturating_sub(Line::from(&title).width()));
    page.line(Tone::Strong.of(title + &rule));
    let machine = [
        run.host.clone(),
        format!("Linux {}", run.kernel),
        counted(run.cpus.into(), "CPU"),
        format!("slow from {}", duration(run.slow)),
    ];
    let setting = machine.into_iter().chain(selection(&run.filter));
    page.flow("", ", ", setting.map(|phrase| Tone::Faint.of(phrase)));

    match tables {
        Tables::Relevant => relevant_tables(page, snapshot, run),
        Tables::All => all_tables(page, snapshot, run),
    }
    data_quality::write(page, snapshot, &run.missing, tables, &clock);
    if tables == Tables::Relevant {
        page.line(
            Tone::Faint.of("--tables all adds the other devices, processes, files and histograms."),
        );
    }
    verdict::write(page, &snapshot.findings, clock);
}

fn relevant_tables(page: &mut Page, snapshot: &Snapshot, run: &Run) {
    let relevant = Relevant::of(snapshot, run);
    let rows = &relevant.rows;
    devices::table(rows, run.slow, Amounts::Total).write(page);
    no_requests(page, snapshot);
    devices::troubles(page, rows);
    if relevant.histogram {
        histogram::write_most_telling(page, rows, run.slow);
    }
    if relevant.links {
        hardware::links(page, rows);
    }
    hardware::counters(page, snapshot);
    if !snapshot.light {
        activity_tables::processes(page, rows);
    }
    activity_tables::cgroups(page, rows);
    activity_tables::files(page, rows);
    calls::write(page, snapshot, run.slow);
    activity_tables::scheduling(page, snapshot);
    activity_tables::waiters(page, rows);
    replies::summary(page, &relevant.servers, run.slow);
    if relevant.system {
        system(page, snapshot);
    }
}

fn no_requests(page: &mut Page, snapshot: &Snapshot) {
    if snapshot.devices.iter().all(|row| row.ops.is_empty()) {
        page.gap();
        page.line("No requests completed.");
    }
}

fn all_tables(page: &mut Page, snapshot: &Snapshot, run: &Run) {
    devices::table(snapshot, run.slow, Amounts::Total).write(page);
    no_requests(page, snapshot);
    devices::troubles(page, snapshot);
    devices::layers(page, snapshot);
    histogram::write(page, snapshot, run.slow);
    hardware::links(page, snapshot);
    hardware::counters(page, snapshot);
    if !snapshot.light {
        activity_tables::processes(page, snapshot);
    }
    activity_tables::cgroups(page, snapshot);
    activity_tables::files(page, snapshot);
    // With calls, the reconciliation of the two layers gives the origins.
    if snapshot.layers.is_none() && !snapshot.light {
        activity_tables::origins(page, snapshot);
    }
    calls::write(page, snapshot, run.slow);
    activity_tables::scheduling(page, snapshot);
    activity_tables::waiters(page, snapshot);
    replies::summary(page, snapshot, run.slow);
    system(page, snapshot);
}

/// One phrase for each filter in force.
pub fn selection(filter: &Filter) -> Vec<String> {
    let descendants = if filter.children { " with descendants" } else { "" };
    let lists = [
        ("pid ", list(&filter.pids, "and"), descendants),
        ("", list(&filter.devices, "and"), ""),
        ("", list(&filter.ops, "and"), " requests"),
        ("threads named ", list(&filter.comms, "or"), ""),
        ("cgroup ", list(&filter.cgroups, "and"), ""),
    ];
    let used = lists.into_iter().filter(|(_, items, _)| !items.is_empty());
    used.map(|(before, items, after)| format!("only {before}{items}{after}")).collect()
}

fn system(page: &mut Page, snapshot: &Snapshot) {
    let (seen, unseen) = (snapshot.cpu_total_ns, snapshot.cpu_unseen_ns);
    let seen = percent(seen, seen + unseen).filter(|&seen| seen < 90.0);
    let caveat = seen.map(|seen| format!(", in the {seen:.0}% of their time that was seen"));
    let text = format!(
        "System I/O wait was {} ({} of all CPUs' time; the kernel's iowait read {}). \
         The CPUs were {} busy{}.",
        duration(snapshot.io_wait_ns),
        percentage(snapshot.io_wait_percent()),
        percentage(snapshot.kernel_io_wait_percent),
        percentage(snapshot.cpu_busy_percent()),
        caveat.unwrap_or_default(),
    );
    page.gap();
    match snapshot.io_wait_percent() {
        Some(_) => page.prose("", Tone::Plain, &text),
        None if snapshot.light => {
            let text = format!(
                "The kernel's iowait read {}. With --light, threads, files, waits, and devices such \
                 as dm and md are not followed.",
                percentage(snapshot.kernel_io_wait_percent)
            );
            page.prose("", Tone::Plain, &text)
        }
        None => page.line("System I/O wait is unknown."),
    }
}
