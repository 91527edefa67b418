//! The running totals of block devices, by kernel name.
//!
//! A device that takes over a removed device's name continues its series. A request is counted for
//! a disk or for its partition, never for both, so that summing over `device` is correct.

use std::collections::{BTreeMap, VecDeque};

use super::histogram::{RunningHistogram, seconds};
use crate::model::{
    DeviceId, DeviceRow, Distribution, Name, Nanos, OTHER, OpRow, PcieLink, PerOp, SECOND,
};

pub const DEVICE_LIMIT: usize = 128;
/// The maximum depth covers this long, so that a scrape every minute misses no peak.
const PEAK_WINDOW: Nanos = 60 * SECOND;

#[derive(Debug, Default)]
pub struct RequestCounters {
    pub count: u64,
    pub bytes: u64,
    pub errors: u64,
    pub slow: u64,
    pub retries: u64,
    pub queue_seconds: f64,
    pub device_seconds: f64,
    pub latency: RunningHistogram,
}

impl RequestCounters {
    fn add(&mut self, row: &OpRow) {
        let sum = |times: &Option<Distribution>| times.as_ref().map_or(0.0, |all| seconds(all.sum));
        self.count += row.count;
        self.bytes += row.bytes;
        self.errors += row.errors;
        self.slow += row.slow;
        self.retries += row.retries;
        self.queue_seconds += sum(&row.queue_ns);
        self.device_seconds += sum(&row.device_ns) + seconds(row.summed_device_ns);
        if let Some(latency) = &row.latency_ns {
            self.latency.add(latency);
        }
    }
}

#[derive(Debug, Default)]
pub struct DeviceCounters {
    pub mapper: Option<Name>,
    /// The devices that it is stacked on, with commas between them.
    pub below: String,
    pub pcie: Option<PcieLink>,
    pub ops: PerOp<RequestCounters>,
    pub busy_ns: Nanos,
    pub in_flight: u32,
    pub stuck: u32,
    /// A sliding maximum: times and depths, in which each depth is the highest since its time.
    peaks: VecDeque<(Nanos, u32)>,
    /// The latest device with this name. Only its removal makes the series expire.
    newest: Option<DeviceId>,
    removed: Option<Nanos>,
}

impl DeviceCounters {
    pub fn max_depth(&self) -> u32 {
        self.peaks.front().map_or(0, |&(_, depth)| depth)
    }

    fn add(&mut self, now: Nanos, row: &DeviceRow) {
        for (&op, requests) in &row.ops {
            self.ops[op].add(requests);
        }
        self.busy_ns += row.busy_ns;
        self.in_flight += row.in_flight;
        self.stuck += row.stuck;
        if let Some(max) = row.depth.and_then(|depth| depth.max) {
            while self.peaks.pop_back_if(|(_, lower)| *lower <= max).is_some() {}
            self.peaks.push_back((now, max));
        }
    }

    fn describe(&mut self, now: Nanos, row: &DeviceRow) {
        if self.newest <= Some(row.id) {
            self.newest = Some(row.id);
            self.mapper = row.mapper.as_ref().map(super::labels::label);
            self.below = row.below.join(",");
            self.pcie = row.pcie.clone();
            self.removed = row.removed.then_some(now);
        }
    }
}

#[derive(Debug, Default)]
pub struct DeviceTable {
    named: BTreeMap<Name, DeviceCounters>,
    /// The sum of the devices past the limit.
    other: Option<DeviceCounters>,
}

impl DeviceTable {
    pub fn iter(&self) -> impl Iterator<Item = (&str, &DeviceCounters)> + Clone {
        let named = self.named.iter().map(|(name, device)| (&**name, device));
        named.chain(self.other.iter().map(|device| (OTHER, device)))
    }

    /// Adds the interval that ended at `now`. `asked` holds the names given to `--device`.
    pub fn add(&mut self, now: Nanos, rows: &[DeviceRow], asked: &[String], linger: Nanos) {
        // A device with no row was idle.
        for device in self.named.values_mut().chain(&mut self.other) {
            (device.in_flight, device.stuck) = (0, 0);
            device.peaks.retain(|&(at, _)| now.saturating_sub(at) < PEAK_WINDOW);
        }
        for row in rows.iter().filter(|row| is_exported(row, rows, asked)) {
            if self.named.len() < DEVICE_LIMIT || self.named.contains_key(&row.device) {
                let device = self.named.entry(row.device.clone()).or_default();
                device.describe(now, row);
                device.add(now, row);
            } else {
                self.other.get_or_insert_default().add(now, row);
            }
        }
        self.named
            .retain(|_, device| device.removed.is_none_or(|at| now.saturating_sub(at) < linger));
    }
}

/// Partitions are left out, as node_exporter leaves them out. One that was asked for by name,
/// without its disk, takes the disk's place.
fn is_exported(row: &DeviceRow, rows: &[DeviceRow], asked: &[String]) -> bool {
    let is_asked = |name: &Name| asked.iter().any(|asked| **asked == **name);
    match &row.disk {
        Some(disk) => !asked.is_empty() && !is_asked(disk),
        None if asked.is_empty() || is_asked(&row.device) => true,
        None => !rows.iter().any(|part| part.disk.as_ref() == Some(&row.device)),
    }
}
