//! The devices with their sparklines, and the heat map. In both, a column is an interval.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use super::interval_buffer::StoredInterval;
use super::view::View;
use crate::model::units::duration;
use crate::model::{DeviceId, DeviceRow, Estimate, Nanos, OpRow, Snapshot};
use crate::output::text::data_quality::mark;
use crate::output::text::devices::{self, level, rates};
use crate::output::text::line::{Line, Page, Tone};
use crate::output::text::table::{Column, Table};
use crate::output::text::words::{counted, latency};

/// The columns at the left of the heat map that its labels take.
const LABELS: usize = 11;

/// The intervals in the heat map. The one in view is at the right, or as near the middle as can be.
fn window(view: &View) -> Range<usize> {
    let columns = view.size.0.saturating_sub(LABELS);
    let end = (view.index() + columns / 2 + 1).max(columns).min(view.buffer.intervals.len());
    end.saturating_sub(columns)..end
}

fn row(snapshot: &Snapshot, id: DeviceId) -> Option<&DeviceRow> {
    snapshot.devices.iter().find(|row| row.id == id)
}

/// The device's rows for the chosen op, or for all.
fn ops<'a>(
    view: &View,
    stored: &'a StoredInterval,
    id: DeviceId,
) -> impl Iterator<Item = &'a OpRow> + Clone + use<'a> {
    let chosen = view.op;
    let all = row(&stored.snapshot, id).into_iter().flat_map(|row| &row.ops);
    all.filter(move |(op, _)| chosen.is_none_or(|chosen| chosen == **op)).map(|(_, row)| row)
}

/// Those in use anywhere in the window, so that rows do not come and go with each step.
pub fn devices(view: &View) -> Vec<(Line, DeviceRow)> {
    let all = view.buffer.intervals.range(window(view)).flat_map(|stored| &stored.snapshot.devices);
    let latest: BTreeMap<DeviceId, &DeviceRow> = all.map(|row| (row.id, row)).collect();
    let rows: Vec<DeviceRow> = latest.into_values().cloned().collect();
    devices::tree(&rows).into_iter().map(|(label, row)| (label, row.clone())).collect()
}

/// The user's choice while it is in the window, or else the slowest, or else the busiest.
pub fn chosen(view: &View) -> Option<DeviceId> {
    let mut scores: BTreeMap<DeviceId, (u64, u64)> = BTreeMap::new();
    for row in view.buffer.intervals.range(window(view)).flat_map(|stored| &stored.snapshot.devices)
    {
        let (slow, count) = scores.entry(row.id).or_default();
        *slow += row.ops.values().map(|row| row.slow).sum::<u64>() + u64::from(row.stuck);
        *count += row.ops.values().map(|row| row.count).sum::<u64>();
    }
    let best = scores.iter().min_by_key(|(_, score)| Reverse(**score)).map(|(&id, _)| id);
    view.device.filter(|id| scores.contains_key(id)).or(best)
}

/// The titles, and at most `rows` devices, among them the chosen one.
pub fn device_table(page: &mut Page, view: &View, rows: usize) {
    let (devices, chosen) = (devices(view), chosen(view));
    let Some(now) = view.interval_in_view().filter(|_| !devices.is_empty()) else { return };
    let span = (page.width.saturating_sub(58) / 2).clamp(2, 40);
    let recent =
        view.buffer.intervals.range((view.index() + 1).saturating_sub(span)..=view.index());
    let mut table = Table::new([
        Column::Names("  DEVICE"),
        Column::Right("IOPS", 5),
        Column::Right("BYTES/s", 8),
        Column::Right("P99", 7),
        Column::Left("", span),
        Column::Right("DEPTH/MAX", 9),
        Column::Left("", span),
    ]);
    let place = devices.iter().position(|(_, row)| Some(row.id) == chosen).unwrap_or(0);
    for (label, DeviceRow { id, .. }) in
        devices.iter().skip((place + 1).saturating_sub(rows)).take(rows)
    {
        let p99 = |stored| {
            ops(view, stored, *id).filter_map(|row| Some(row.latency_ns.as_ref()?.p99)).max()
        };
        let depth = |stored: &StoredInterval| row(&stored.snapshot, *id).map(|row| row.depth);
        let sum = |amount: fn(&OpRow) -> u64| ops(view, now, *id).map(amount).sum();
        let count = sum(|row| row.count);
        let [iops, bytes] = rates(&now.snapshot, count, sum(|row| row.bytes));
        let latencies = recent.clone().map(|stored| {
            let nanos = p99(stored)?;
            Some((nanos as f64, if nanos >= view.run.slow { Tone::Slow } else { Tone::Chart }))
        });
        let depths = recent.clone().map(|stored| Some((depth(stored)??.mean, Tone::Chart)));
        table.row([
            Tone::Strong.of(if Some(*id) == chosen { "› " } else { "  " }) + label.clone(),
            iops,
            bytes,
            if count == 0 { Tone::Faint.of("-") } else { latency(p99(now), view.run.slow) },
            sparkline(latencies.collect(), 0.0).right(span),
            depth(now).map_or(Tone::Faint.of("-"), |depth| {
                level(depth, mark(&now.snapshot, Estimate::GreatestDepth)).into()
            }),
            sparkline(depths.collect(), 1.0).right(span),
        ]);
    }
    table.lines(page.width).for_each(|line| page.line(line));
}

/// From zero to the largest value, or to `least_top` if that is more. No value leaves a blank.
fn sparkline(values: Vec<Option<(f64, Tone)>>, least_top: f64) -> Line {
    const BARS: [&str; 8] = ["▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"];
    let top = values.iter().flatten().map(|(value, _)| *value).fold(least_top, f64::max);
    let bar =
        |(value, tone): (f64, Tone)| tone.of(BARS[((value / top * 7.0).round() as usize).min(7)]);
    values.into_iter().fold(Line::default(), |line, value| line + value.map_or(" ".into(), bar))
}

/// A title, `rows` bands of latency, and the time axis.
pub fn heat_map(page: &mut Page, view: &View, rows: usize) {
    let (devices, chosen) = (devices(view), chosen(view));
    let Some((_, device)) = devices.iter().find(|(_, row)| Some(row.id) == chosen) else { return };
    let intervals = view.buffer.intervals.range(window(view));
    let bins = |stored| ops(view, stored, device.id).flat_map(|row| &row.histogram);
    // The bucket that ends at 2^n, or just short of it, has power n.
    let power =
        |le_ns: Nanos| le_ns.saturating_sub(1).checked_ilog2().map_or(0, |n| n as usize + 1);
    let powers = intervals.clone().flat_map(bins).map(|bin| power(bin.le_ns));
    let (lowest, highest) = (powers.clone().min().unwrap_or(20), powers.max().unwrap_or(20));
    let step = (highest - lowest + 1).div_ceil(rows);
    // The slowest requests are in the top band, and any spare room is at the bottom.
    let lowest = (highest + 1).saturating_sub(rows * step);
    let column = |stored| {
        let mut counts = vec![0; rows];
        bins(stored).for_each(|bin| counts[(power(bin.le_ns) - lowest) / step] += bin.count);
        (counts, ops(view, stored, device.id).map(|row| row.slow).sum::<u64>())
    };
    let columns: Vec<(Vec<u64>, u64)> = intervals.clone().map(column).collect();
    let most = columns.iter().flat_map(|(counts, _)| counts).copied().max().unwrap_or(0);

    let op = view.op.map_or("all ops".into(), |op| op.to_string());
    let title = Tone::Strong.of(format!("Latency of {}, {op}", devices::name(device)));
    let scale = format!("░▒▓█ up to {}", counted(most, "request"));
    page.line(title.left(page.width.saturating_sub(scale.chars().count())) + Tone::Faint.of(scale));
    for band in (0..rows).rev() {
        let top = 2_u64.saturating_pow((lowest + (band + 1) * step - 1) as u32);
        let label = Tone::Faint.of(format!("≤ {:>7} │", duration(top)));
        page.line(columns.iter().fold(label, |line, (counts, slow)| {
            // The slow requests are the slowest ones, so they fill the bands from the top.
            let holds_slow = *slow > counts[band + 1..].iter().sum();
            line + if holds_slow { Tone::Slow } else { Tone::Chart }.of(shade(counts[band], most))
        }));
    }
    let label = Tone::Faint.of(format!("{:>9} └", "stalls"));
    page.line(window(view).zip(intervals).fold(label, |line, (index, stored)| {
        line + match stored {
            _ if index == view.index() => Tone::Strong.of("▲"),
            _ if stored.snapshot.gap_ns > 0 => Tone::Bad.of("?"),
            _ if !stored.groups.all.is_empty() => Tone::Slow.of("!"),
            _ => Tone::Faint.of("─"),
        }
    }));
}

/// On a logarithmic scale, so that a few slow requests show beside many quick ones.
fn shade(count: u64, most: u64) -> &'static str {
    let level = (count as f64).ln_1p() / (most as f64).ln_1p();
    [" ", "░", "▒", "▓", "█"][((level * 4.0).ceil() as usize).min(4)]
}
