//! How far the figures can be trusted: losses, gaps, estimates, and the check against /proc/diskstats.

use std::cmp::Reverse;

use super::line::{Page, Tone};
use super::relevance::Tables;
use super::words::{counted, exact, list};
use crate::model::units::duration;
use crate::model::{
    Absence, Difference, Estimate, Loss, Missing, Nanos, Snapshot, WeighedLoss, weigh_losses,
};

/// Whether any loss could change a conclusion.
pub fn has_serious_loss(snapshot: &Snapshot) -> bool {
    weigh_losses(snapshot).iter().any(|weighed| weighed.risk.is_some())
}

/// The count of one kind of loss if it is too small to change a conclusion, or else zero.
pub fn minor_loss(snapshot: &Snapshot, loss: Loss) -> u64 {
    let minor = weigh_losses(snapshot).into_iter().filter(|weighed| weighed.risk.is_none());
    minor.filter(|weighed| weighed.loss == loss).map(|weighed| weighed.count).sum()
}

/// The losses that could change a conclusion, each with what may be wrong.
pub fn serious_losses(page: &mut Page, snapshot: &Snapshot) {
    for WeighedLoss { what, how, risk, .. } in weigh_losses(snapshot) {
        if let Some(risk) = risk {
            page.prose(Tone::Bad.of("LOST  "), Tone::Plain, &format!("{what} {how}. {risk}"));
        }
    }
    if let gap @ 1.. = snapshot.gap_ns - snapshot.unwatched_ns() {
        let gap = duration(gap);
        let text = format!("{gap} with events missing. Depth and waits leave that time out.");
        page.prose(Tone::Bad.of("GAP   "), Tone::Plain, &text);
    }
}

/// The other losses: one line for all, or with every table a line for each kind.
fn minor_losses(page: &mut Page, snapshot: &Snapshot, tables: Tables) {
    let mut minor = weigh_losses(snapshot);
    minor.retain(|weighed| weighed.risk.is_none());
    let count = minor.iter().map(|weighed| weighed.count).fold(0, u64::saturating_add);
    if tables == Tables::All {
        for WeighedLoss { what, how, .. } in minor {
            let text = format!("{what} {how}: too few to change a conclusion");
            page.prose(Tone::Faint.of("lost  "), Tone::Faint, &text);
        }
    } else if count > 0 {
        let noun = if has_serious_loss(snapshot) { "other event" } else { "event" };
        let text = format!("Lost {}, too few to change a conclusion.", counted(count, noun));
        page.line(Tone::Faint.of(text));
    }
}

/// The longest stretches for which a history has no data. `clock` formats an offset as a time.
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
        let text = format!("{length}, {when}: iowatch was not running, or its data was not kept");
        page.prose(Tone::Slow.of("NOT WATCHED "), Tone::Plain, &text);
    }
}

/// The limits of figures that come from a history's totals.
pub const COARSE: &str = "percentiles are up to 7% high, or 25% for selected processes, and a process's threads are one row. A range that lies within one recording has full detail.";

/// The figures that come from samples, in words.
pub fn estimated(snapshot: &Snapshot) -> Option<String> {
    let figures = Vec::from_iter(snapshot.estimated.iter().filter_map(|figure| figure.words()));
    (!figures.is_empty()).then(|| list(figures, "and"))
}

/// The `~` that goes before a figure, if the figure is estimated.
pub fn mark(snapshot: &Snapshot, figure: Estimate) -> &'static str {
    if snapshot.estimated.contains(&figure) { "~" } else { "" }
}

/// For the summary. With every table, it also says when all is well.
pub fn write(
    page: &mut Page,
    snapshot: &Snapshot,
    missing: &Missing,
    tables: Tables,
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
    serious_losses(page, snapshot);
    minor_losses(page, snapshot, tables);
    if let Some(figures) = estimated(snapshot) {
        let text = format!(
            "{figures}, since short requests or waits were summed. --exact measures those too."
        );
        page.prose(Tone::Faint.of("Estimated: "), Tone::Faint, &text);
    }
    let (all, mut well) = (tables == Tables::All, Vec::new());
    if snapshot.cpu_unseen_ns > 0 && (all || minor_loss(snapshot, Loss::Switches) == 0) {
        let unseen = duration(snapshot.cpu_unseen_ns);
        let text = format!(
            "For {unseen} of CPU time it is not known whether the CPU was idle. System I/O wait \
             and CPU use leave that time out."
        );
        page.prose(Tone::Slow.of("BLIND "), Tone::Plain, &text);
    } else if snapshot.lost.total == 0 && snapshot.gap_ns == 0 {
        well.push("Nothing was lost.".to_owned());
    }
    if let Some(audit) = &snapshot.diskstats {
        // Requests that only /proc/diskstats counted are among the losses.
        let is_minor_loss = |row: &Difference| {
            (1..=minor_loss(snapshot, Loss::Unseen))
                .contains(&row.diskstats_count.saturating_sub(row.count))
        };
        for row in audit.differences.iter().filter(|row| all || !is_minor_loss(row)) {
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
    if all && !well.is_empty() {
        page.prose("", Tone::Faint, &well.join(" "));
    }
}
