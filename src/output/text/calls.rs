//! With `--calls`: the system calls, and how they became the requests that reached the devices.

use std::cmp::Reverse;

use super::activity_tables::top;
use super::line::{Line, Page, Tone};
use super::table::{Column, Table};
use super::words::{counted, exact, latency, percentage, size, unless_zero};
use crate::model::units::duration;
use crate::model::{CallRow, Layer, Layers, Nanos, Origin, Snapshot, Traffic};

pub fn write(page: &mut Page, snapshot: &Snapshot, slow: Nanos) {
    let columns = ["COUNT", "BYTES", "TIME", "MEAN", "MAX"].map(|title| Column::Right(title, 0));
    let table =
        Table::new([Column::Left("CALL", 0), Column::Names("FILE")].into_iter().chain(columns));
    let calls = snapshot.calls.as_deref().unwrap_or_default();
    top(page, table, "row", calls, |row| {
        vec![
            row.call.to_string().into(),
            row.file.as_deref().unwrap_or("-").into(),
            exact(row.count).into(),
            unless_zero(row.bytes.unwrap_or(0), size),
            duration(row.time_ns).into(),
            latency(Some(row.latency_ns.mean), slow),
            latency(Some(row.latency_ns.max), slow),
        ]
    });
    let sum = |count: fn(&CallRow) -> u64| calls.iter().map(count).sum();
    let troubles = [(sum(|row| row.slow), "slow call"), (sum(|row| row.errors), "failed call")];
    let troubles = troubles.iter().filter(|(count, _)| *count > 0);
    let troubles: Vec<_> = troubles.map(|&(n, noun)| Tone::Slow.of(counted(n, noun))).collect();
    if !troubles.is_empty() {
        page.flow("", ", ", troubles);
    }
    if let Some(layers) = &snapshot.layers {
        reads(page, layers);
        writes(page, layers);
        if layers.unsized_calls > 0 {
            let calls = counted(layers.unsized_calls, "call");
            let text = format!(
                "{calls} (asynchronous submissions and page faults) moved data without saying \
                 how much, so the bytes asked for leave them out."
            );
            page.gap();
            page.prose("", Tone::Faint, &text);
        }
    }
}

fn reads(page: &mut Page, layers: &Layers) {
    let Layer { calls, asked_bytes, device, .. } = layers.read;
    if calls + device.requests == 0 {
        return;
    }
    let mut text = format!(
        "Programs made {} for {}. The devices served {} for {}.",
        counted(calls, "read call"),
        size(asked_bytes),
        counted(device.requests, "read"),
        size(device.bytes),
    );
    if layers.cache_hit_percent.is_some() {
        let hits = percentage(layers.cache_hit_percent);
        text += &format!(" The page cache held {hits} of the bytes that calls read through it.");
    }
    page.gap();
    page.prose(Tone::Strong.of("Reads   "), Tone::Plain, &text);
    parts(page, by_origin(&layers.read));
}

fn writes(page: &mut Page, layers: &Layers) {
    let Layer { calls, asked_bytes, mut device, .. } = layers.write;
    device += layers.shared_journal;
    if calls + layers.syncs + device.requests == 0 {
        return;
    }
    let syncs = match layers.syncs {
        0 => String::new(),
        syncs => format!(", and {}", counted(syncs, "sync call")),
    };
    let times = layers.write_amplification.map(|times| format!(", {times:.2} times as much"));
    let mut text = format!(
        "Programs made {} for {}{syncs}. The devices took {} for {}{}.",
        counted(calls, "write call"),
        size(asked_bytes),
        counted(device.requests, "write"),
        size(device.bytes),
        times.unwrap_or_default(),
    );
    if device.bytes < asked_bytes {
        text += " The rest is still in the page cache, or was overwritten or deleted there.";
    }
    page.gap();
    page.prose(Tone::Strong.of("Writes  "), Tone::Plain, &text);
    let mut rows = by_origin(&layers.write);
    rows.push((layers.shared_journal, "journal: the filesystem's log, shared by all"));
    let flushes = Traffic { requests: layers.flushes, ..Traffic::default() };
    rows.push((flushes, "flushes of the devices' caches, besides"));
    parts(page, rows);
}

fn by_origin(layer: &Layer) -> Vec<(Traffic, &'static str)> {
    let explained = layer.origins.iter().map(|(origin, &traffic)| {
        let why = match origin {
            Origin::Direct => "direct: data that bypassed the page cache",
            Origin::Read => "read: data that the page cache lacked",
            Origin::Readahead => "readahead: data fetched in advance",
            Origin::Sync => "sync: data that sync calls pushed out",
            Origin::Writeback => "writeback: data written in the background",
            Origin::Journal => "journal: the filesystem's log of its changes",
            Origin::Metadata => "metadata: inodes, folders and free-space maps",
            Origin::Swap => "swap: memory moved to or from the disk",
            Origin::Discard => "discard: space given back to the device",
            Origin::Resync => "resync: the check or rebuild of a RAID array",
            Origin::Other => "other: of no known origin",
        };
        (traffic, why)
    });
    let mut rows: Vec<_> = explained.collect();
    rows.sort_by_key(|(traffic, _)| Reverse(traffic.requests));
    rows
}

fn parts(page: &mut Page, rows: Vec<(Traffic, &str)>) {
    for (traffic, why) in
        rows.into_iter().filter(|(traffic, _)| traffic.requests + traffic.bytes > 0)
    {
        let requests = Line::from(exact(traffic.requests)).right(16);
        page.line(requests + unless_zero(traffic.bytes, size).right(10) + "  " + why);
    }
}
