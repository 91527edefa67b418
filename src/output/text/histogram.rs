//! Latency histograms. Rows end at powers of two and at the slow threshold, so counts are exact.

use std::cmp::Reverse;

use super::devices;
use super::line::{Line, Page, Tone};
use super::words::{counted, exact, percentage};
use crate::model::units::duration;
use crate::model::{Bin, DeviceRow, Distribution, Nanos, Op, OpRow, Snapshot, percent};

/// Besides one for each op, histograms that hold slow requests are drawn up to this many in all.
const MOST: usize = 6;

/// The durations from `from` to `to`.
struct Row {
    from: Nanos,
    to: Nanos,
    count: u64,
}

/// Each device and op that has latencies: most slow requests first, then most requests.
fn candidates(snapshot: &Snapshot) -> Vec<(&DeviceRow, Op, &OpRow)> {
    let has_row = |name| snapshot.devices.iter().any(|row| row.device == name);
    // A partition's requests are in its disk's row too.
    let whole = snapshot.devices.iter().filter(|row| !row.disk.clone().is_some_and(has_row));
    let mut all: Vec<(&DeviceRow, Op, &OpRow)> = whole
        .flat_map(|device| device.ops.iter().map(move |(&op, row)| (device, op, row)))
        .filter(|(.., row)| row.latency_ns.is_some())
        .collect();
    all.sort_by_key(|(.., row)| Reverse((row.slow, row.count)));
    all
}

/// One histogram: that of the requests which the verdict is about, or else the first candidate.
pub fn write_most_telling(page: &mut Page, snapshot: &Snapshot, slow: Nanos) {
    let all = candidates(snapshot);
    let blamed = snapshot.findings.first().and_then(|verdict| {
        let (device, op) = (verdict.culprit.as_ref()?.device.as_ref()?, verdict.requests?.op);
        all.iter().find(|candidate| candidate.0.device == *device && candidate.1 == op)
    });
    if let Some((device, op, row)) = blamed.or(all.first()) {
        page.gap();
        one(page, &format!("{} {op}", devices::name(device)), row, slow);
    }
}

/// For each op, the device where it was slow most often, or else most used; then other slow ones.
pub fn write(page: &mut Page, snapshot: &Snapshot, slow: Nanos) {
    let (mut chosen, mut rest) = (Vec::<(&DeviceRow, Op, &OpRow)>::new(), Vec::new());
    for entry in candidates(snapshot) {
        let first = chosen.iter().all(|(_, op, _)| *op != entry.1);
        if first { &mut chosen } else { &mut rest }.push(entry);
    }
    let extra = rest.iter().take_while(|(.., row)| row.slow > 0).count().min(MOST - chosen.len());
    chosen.extend(rest.drain(..extra));
    chosen.sort_by_key(|(device, op, _)| (device.id, *op));
    for (device, op, row) in chosen {
        page.gap();
        one(page, &format!("{} {op}", devices::name(device)), row, slow);
    }
    if !rest.is_empty() {
        let more = counted(rest.len() as u64, "more histogram");
        page.line(Tone::Faint.of(format!("{more} not shown; choose with --device")));
    }
}

fn one(page: &mut Page, title: &str, row: &OpRow, slow: Nanos) {
    let Some(latency) = &row.latency_ns else { return };
    let mean = |times: &Distribution| duration(times.mean);
    let mut phrases = vec![Tone::Strong.of(title), format!("mean {}", mean(latency)).into()];
    if let Some((queue, device)) = row.queue_ns.as_ref().zip(row.device_ns.as_ref()) {
        phrases.push(format!("(queue {}, device {})", mean(queue), mean(device)).into());
    }
    page.flow("", "  ", phrases);

    let rows = rows(&latency.bins, slow);
    let most = rows.iter().map(|row| row.count).max().unwrap_or(1);
    let digits = exact(most).len();
    let mut previous: Option<&Row> = None;
    for this in &rows {
        let is_slow = this.from >= slow;
        if is_slow && slow > 0 && previous.is_none_or(|row| row.from < slow) {
            let share = percentage(percent(row.slow, latency.count));
            let text = format!("slow from {}: {} ({share})", duration(slow), exact(row.slow));
            page.line(Tone::Slow.of(format!("  {} {text}", "┄".repeat(17))));
        } else if previous.is_some_and(|row| row.to < this.from) {
            page.line(Tone::Faint.of("⋮").right(11));
        }
        let range = format!("{:>9} – {:>7}  ", duration(this.from), duration(this.to));
        let figures = Line::from(range) + Line::from(exact(this.count)).right(digits) + " ";
        let bar = bar(this.count, most, page.width.saturating_sub(figures.width()));
        page.line(figures + if is_slow { Tone::Slow } else { Tone::Chart }.of(bar));
        previous = Some(this);
    }
}

/// The occupied rows, in rising order.
fn rows(bins: &[Bin], slow: Nanos) -> Vec<Row> {
    let mut rows: Vec<Row> = Vec::new();
    for bin in bins {
        let power = bin.le_ns.checked_next_power_of_two().unwrap_or(Nanos::MAX);
        let (from, to) = match bin.le_ns >= slow {
            true => (slow.max(power / 2), power),
            false => (power / 2, power.min(slow)),
        };
        match rows.last_mut() {
            Some(row) if (row.from, row.to) == (from, to) => row.count += bin.count,
            _ => rows.push(Row { from, to, count: bin.count }),
        }
    }
    rows
}

/// `most` fills `width` columns. Anything above zero is visible.
fn bar(count: u64, most: u64, width: usize) -> String {
    const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
    let eighths = (count as f64 / most as f64 * (width * 8) as f64).ceil() as usize;
    "█".repeat(eighths / 8) + EIGHTHS[eighths % 8]
}
