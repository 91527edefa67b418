//! The table of devices, drawn as lsblk draws a stack: each layer under the one that it rests on.

use super::data_quality;
use super::line::{Line, Page, Tone};
use super::table::{Column, Table};
use super::words::{UNKNOWN, counted, exact, latency, list, size, unless_zero};
use crate::model::{DeviceRow, Estimate, Level, Loss, Name, Nanos, Snapshot, units};

/// How a table gives requests and bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Amounts {
    PerSecond,
    Total,
}

fn supports(row: &DeviceRow) -> impl Iterator<Item = &Name> {
    row.disk.iter().chain(&row.below)
}

/// Each row once, with its label. A device on several others comes under the first of them.
pub fn tree(rows: &[DeviceRow]) -> Vec<(Line, &DeviceRow)> {
    let parent = |row: &DeviceRow| {
        supports(row).find_map(|name| {
            let named = (0..rows.len()).filter(|&index| rows[index].device == *name);
            named.min_by_key(|&index| rows[index].removed != row.removed)
        })
    };
    let parents: Vec<Option<usize>> = rows.iter().map(parent).collect();
    // A row's path from its root sorts it into place. Reused names can make a loop, hence `take`.
    let path = |index| {
        let up = std::iter::successors(Some(index), |&index: &usize| parents[index]);
        let mut path: Vec<usize> = up.take(rows.len()).collect();
        path.reverse();
        (path, index)
    };
    let mut paths: Vec<_> = (0..rows.len()).map(path).collect();
    paths.sort();
    let labelled = paths.into_iter().map(|(path, index)| {
        let branch = path.len().checked_sub(2).map(|level| format!("{}└", " ".repeat(level)));
        (Tone::Faint.of(branch.unwrap_or_default()) + name(&rows[index]), &rows[index])
    });
    labelled.collect()
}

/// `dm-0 vg-root`.
pub fn name(row: &DeviceRow) -> String {
    let mapper = row.mapper.as_ref().map(|mapper| format!(" {mapper}")).unwrap_or_default();
    format!("{}{mapper}{}", row.device, if row.removed { " (gone)" } else { "" })
}

/// `3.2/32`: the mean, and the maximum after its `mark`.
pub fn level(level: Option<Level>, mark: &str) -> String {
    let Some(Level { mean, max }) = level else { return UNKNOWN.into() };
    let max = max.map_or(UNKNOWN.into(), |max| format!("{mark}{max}"));
    if mean < 99.95 { format!("{mean:.1}/{max}") } else { format!("{mean:.0}/{max}") }
}

/// Requests and bytes for each second of the span.
pub fn rates(snapshot: &Snapshot, count: u64, bytes: u64) -> [Line; 2] {
    let rate = |amount, format: fn(f64) -> String| {
        unless_zero(amount, |amount| snapshot.per_second(amount).map_or(UNKNOWN.into(), format))
    };
    // An interval that is not quite a second would give some counts a decimal and others none.
    let requests = |rate: f64| units::count(if rate >= 10.0 { rate.round() } else { rate });
    [rate(count, requests), rate(bytes, units::bytes)]
}

pub fn table(snapshot: &Snapshot, slow: Nanos, amounts: Amounts) -> Table {
    let [count, bytes] = match amounts {
        Amounts::PerSecond => ["IOPS", "BYTES/s"],
        Amounts::Total => ["COUNT", "BYTES"],
    };
    let mut table = Table::new([
        Column::Names("DEVICE"),
        Column::Left("OP", 7),
        Column::Right(count, 5),
        Column::Right(bytes, 8),
        Column::Right("P50", 7),
        Column::Right("P99", 7),
        Column::Right("MAX", 7),
        Column::Right("DEPTH/MAX", 9),
    ]);
    for (label, device) in tree(&snapshot.devices) {
        let mut once = Some((
            label,
            Line::from(level(device.depth, data_quality::mark(snapshot, Estimate::GreatestDepth))),
        ));
        for (op, row) in &device.ops {
            let (label, depth) = once.take().unwrap_or_default();
            let [count, bytes] = match amounts {
                Amounts::PerSecond => rates(snapshot, row.count, row.bytes),
                Amounts::Total => [exact(row.count).into(), unless_zero(row.bytes, size)],
            };
            let times = row.latency_ns.as_ref().map(|times| [times.p50, times.p99, times.max]);
            let [p50, p99, max] = [0, 1, 2].map(|at| latency(times.map(|times| times[at]), slow));
            table.row([label, op.to_string().into(), count, bytes, p50, p99, max, depth]);
        }
        // Nothing selected completed, but its depth shows neighbours and requests that hang.
        if let Some((label, depth)) = once {
            let blanks = std::iter::repeat_n(Tone::Faint.of("-"), 6);
            table.row([label].into_iter().chain(blanks).chain([depth]));
        }
    }
    table
}

/// Counts the stuck, failed, slow, retried and untimed requests, which have no column.
pub fn troubles(page: &mut Page, snapshot: &Snapshot) {
    let negligible = data_quality::minor_loss(snapshot, Loss::Unpaired);
    let mut phrases = Vec::new();
    for (_, device) in tree(&snapshot.devices) {
        let mut note = |count: u64, tone: Tone, noun: &str| {
            if count > 0 {
                phrases.push(tone.of(format!("{} on {}", counted(count, noun), device.device)));
            }
        };
        note(device.stuck.into(), Tone::Bad, "stuck request");
        for (op, row) in &device.ops {
            note(row.errors, Tone::Bad, &format!("failed {op}"));
            note(row.slow, Tone::Slow, &format!("slow {op}"));
            note(row.retries, Tone::Slow, &format!("{op} retry"));
            if row.untimed > negligible {
                note(row.untimed, Tone::Plain, &format!("untimed {op}"));
            }
        }
    }
    if !phrases.is_empty() {
        page.flow("", ", ", phrases);
    }
}

/// Names every device that a stacked one rests on; the tree shows only the first.
pub fn layers(page: &mut Page, snapshot: &Snapshot) {
    let stacked = snapshot.devices.iter().filter(|row| !row.below.is_empty());
    let mut sentences: Vec<String> =
        stacked.map(|row| format!("{} is on {}.", name(row), list(&row.below, "and"))).collect();
    if snapshot.devices.iter().any(|row| supports(row).next().is_some()) {
        sentences.push("Each layer has a row; the totals below count a byte once.".into());
        page.prose("", Tone::Faint, &sentences.join(" "));
    }
}
