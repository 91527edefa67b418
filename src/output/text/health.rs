//! How far the figures can be trusted: losses, gaps, estimates, and the check against /proc/diskstats.

use std::cmp::Reverse;

use super::line::{Page, Tone};
use super::words::{counted, exact, list, ranked};
use crate::model::units::duration;
use crate::model::{Absence, Estimate, Loss, Missing, Nanos, Snapshot};

pub fn losses(page: &mut Page, snapshot: &Snapshot) {
    for (loss, count) in ranked(&snapshot.lost.causes, |count| count) {
        let (noun, why) = match loss {
            Loss::RequestDetail => ("request", "counted without thread or file: a ring was full"),
            Loss::RingFull => ("event", "dropped: a ring was full"),
            Loss::SkippedRuns => ("event", "that the kernel did not deliver"),
            Loss::Unpaired => ("request", "whose start or end was not seen"),
            Loss::TableFull => ("entry", "that did not fit in a table"),
            Loss::Names => ("name", "dropped: a ring was full"),
            Loss::Calls => ("system call", "left out to keep room for requests"),
            Loss::Stacks => ("stack", "past the rate limit"),
            Loss::Output => ("report", "that a blocked output could not take"),
            Loss::Recording => ("event", "missing from the recording"),
            Loss::Unknown => ("event", "that only a newer iowatch can read"),
            Loss::Unseen => ("request", "that /proc/diskstats has, but no event told of"),
            Loss::Switches => ("switch", "to idle that the kernel withheld"),
            Loss::History => ("wait", "counted low: it reached past a thread's history"),
            Loss::Markers => ("marker", "of a slow or failed request dropped: a ring was full"),
            Loss::Replies => ("reply", "not timed: too many were open at once, or a ring was full"),
            Loss::Unplaced => {
                ("request", "of unknown time, left out of any span that may not hold them")
            }
        };
        page.prose(Tone::Bad.of("LOST  "), Tone::Plain, &format!("{} {why}", counted(count, noun)));
    }
    if let gap @ 1.. = snapshot.gap_ns - snapshot.unwatched_ns() {
        let gap = duration(gap);
        let text = format!("{gap} with events missing; depth and waits cover only the rest");
        page.prose(Tone::Bad.of("GAP   "), Tone::Plain, &text);
    }
}

/// The longest of the times that a folder has nothing of. `clock` words an offset as a time.
pub fn unwatched(page: &mut Page, snapshot: &Snapshot, clock: impl Fn(Nanos) -> String) {
    const LISTED: usize = 3;
    let mut holes = snapshot.unwatched.clone();
    holes.sort_by_key(|hole| Reverse(hole.to_ns - hole.from_ns));
    let shorter = holes.split_off(holes.len().min(LISTED)).len() as u64;
    holes.sort_by_key(|hole| hole.from_ns);
    let phrases =
        holes.iter().map(|hole| format!("from {} to {}", clock(hole.from_ns), clock(hole.to_ns)));
    let phrases =
        phrases.chain((shorter > 0).then(|| format!("at {}", counted(shorter, "shorter time"))));
    if !holes.is_empty() {
        let (length, when) = (duration(snapshot.unwatched_ns()), list(phrases, "and"));
        let text = format!("{length}, {when}: nothing was watching, or nothing was kept");
        page.prose(Tone::Slow.of("NOT WATCHED "), Tone::Plain, &text);
    }
}

/// What figures from a folder's totals cannot tell.
pub const COARSE: &str = "percentiles are up to 7% high, or 25% for selected processes, and a process's threads are one row. A range that lies within one recording has full detail.";

/// The figures that come from samples, in words.
pub fn estimated(snapshot: &Snapshot) -> Option<String> {
    let figures = Vec::from_iter(snapshot.estimated.iter().filter_map(|figure| figure.words()));
    (!figures.is_empty()).then(|| list(figures, "and"))
}

/// What goes before a figure.
pub fn mark(snapshot: &Snapshot, figure: Estimate) -> &'static str {
    if snapshot.estimated.contains(&figure) { "~" } else { "" }
}

/// For the summary, which also says when all is well.
pub fn write(
    page: &mut Page,
    snapshot: &Snapshot,
    missing: &Missing,
    clock: impl Fn(Nanos) -> String,
) {
    page.gap();
    unwatched(page, snapshot, clock);
    if snapshot.coarse {
        page.prose(Tone::Faint.of("From totals: "), Tone::Faint, COARSE);
    }
    for Absence { feature, reason } in &missing.0 {
        let text = format!("{feature}: {reason}. Unknown: {}.", feature.gives());
        page.prose(Tone::Slow.of("MISSING "), Tone::Plain, &text);
    }
    losses(page, snapshot);
    if let Some(figures) = estimated(snapshot) {
        let text = format!(
            "{figures}, since short requests or waits were summed. --exact measures those too."
        );
        page.prose(Tone::Faint.of("Estimated: "), Tone::Faint, &text);
    }
    let mut well = Vec::new();
    if snapshot.cpu_unseen_ns > 0 {
        let unseen = duration(snapshot.cpu_unseen_ns);
        let text = format!(
            "{unseen} of CPU time, in which the kernel withheld a switch to idle; system I/O wait and CPU use cover only the rest"
        );
        page.prose(Tone::Slow.of("BLIND "), Tone::Plain, &text);
    } else if snapshot.lost.total == 0 && snapshot.gap_ns == 0 {
        well.push("Nothing was lost.".to_owned());
    }
    if let Some(audit) = &snapshot.diskstats {
        for row in &audit.differences {
            let amounts =
                |count, bytes| format!("{} of {} B", counted(count, "request"), exact(bytes));
            let ours = amounts(row.count, row.bytes);
            let kernels = amounts(row.diskstats_count, row.diskstats_bytes);
            let text =
                format!("{} {}: {ours}, but /proc/diskstats has {kernels}", row.device, row.op);
            page.prose(Tone::Bad.of("DIFF  "), Tone::Plain, &text);
        }
        if audit.differences.is_empty() && audit.checked > 0 {
            let devices = counted(audit.checked.into(), "device");
            well.push(format!("Counts and bytes agree with /proc/diskstats on {devices}."));
        }
    }
    if !well.is_empty() {
        page.prose("", Tone::Faint, &well.join(" "));
    }
}
