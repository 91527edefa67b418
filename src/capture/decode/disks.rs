//! Gives ids to disks and partitions, and finds how they are stacked.
//!
//! A disk is known by its sequence number, so one that reuses a name or a device number is new. A
//! record's *disk key* is that number above 8 bits of partition number.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::emitter::Emitter;
use super::host::Host;
use crate::capture::wire::{self, disk_record};
use crate::host::devices::Number;
use crate::host::diskstats::Counts;
use crate::model::{Device, DeviceId, Event, IdMap, Op, PerOp, nvme_namespace};

/// How many removed disks stay known, for their last requests and for the audit.
const REMOVED_LIMIT: usize = 1024;

#[derive(Default)]
pub struct Disks {
    by_sequence: IdMap<u32, Disk>,
    by_number: FxHashMap<Number, u32>,
    /// For a disk or partition, the devices that are stacked on it.
    holders: FxHashMap<DeviceId, Vec<DeviceId>>,
    removed: VecDeque<u32>,
    /// The requests that forgotten disks had completed.
    forgotten: FxHashMap<String, PerOp<Counts>>,
    /// The shortfalls against diskstats that have been reported.
    unseen: FxHashMap<String, u64>,
    removals: u32,
    last_id: u32,
}

struct Disk {
    name: String,
    device: Arc<Device>,
    partitions: FxHashMap<u8, DeviceId>,
    /// For one path of an NVMe namespace: the namespace, whose device it shares.
    namespace: Option<u32>,
    /// A request on a namespace's path names no partition, so the partition is found by sector.
    extents: Vec<(u8, Range<u64>)>,
    /// A device above that passes whole requests down, which no remap record shows.
    via: Option<DeviceId>,
    counted: PerOp<Counts>,
    removed: bool,
}

/// The device that a request is for, its whole disk, and any request-based device above.
#[derive(Clone, Copy)]
pub struct ResolvedDevice {
    pub device: DeviceId,
    pub disk: DeviceId,
    pub via: Option<DeviceId>,
}

impl Disks {
    pub fn announce(&mut self, record: &disk_record, host: &dyn Host, out: &mut Emitter) {
        self.add(record.sequence, &wire::name(&record.name), host, out);
        self.by_number.insert(wire::number(record.dev), record.sequence);
    }

    fn add(&mut self, sequence: u32, name: &str, host: &dyn Host, out: &mut Emitter) {
        if self.by_sequence.contains_key(&sequence) {
            return;
        }
        let replaced =
            self.by_sequence.iter().filter(|(_, disk)| !disk.removed && disk.name == name);
        let replaced = Vec::from_iter(replaced.map(|(&sequence, _)| sequence));
        replaced.into_iter().for_each(|sequence| self.remove(sequence, out));
        let known_as = nvme_namespace(name);
        let namespace =
            known_as.as_ref().and_then(|namespace| self.add_by_name(namespace, host, out));
        let device = match namespace.and_then(|namespace| self.by_sequence.get(&namespace)) {
            Some(namespace) => namespace.device.clone(),
            None => Arc::new(self.new_device(known_as.as_deref().unwrap_or(name), None)),
        };
        let disk = Disk {
            name: name.into(),
            device: device.clone(),
            partitions: FxHashMap::default(),
            namespace,
            extents: Vec::new(),
            via: None,
            counted: PerOp::default(),
            removed: false,
        };
        self.by_sequence.insert(sequence, disk);
        if namespace.is_none()
            && !(self.is_present(sequence, host) && self.describe(sequence, host, out))
        {
            out.emit(Event::Device(device));
        }
    }

    fn add_by_name(&mut self, name: &str, host: &dyn Host, out: &mut Emitter) -> Option<u32> {
        let (sequence, number) = host.identity(name)?;
        self.by_number.extend(number.map(|number| (number, sequence)));
        self.add(sequence, name, host, out);
        Some(sequence)
    }

    fn new_device(&mut self, name: &str, disk: Option<DeviceId>) -> Device {
        self.last_id += 1;
        let id = DeviceId(self.last_id);
        Device { id, name: name.into(), mapper: None, disk, below: Vec::new(), link: None }
    }

    /// Whether the disk's name still refers to this disk.
    fn is_present(&self, sequence: u32, host: &dyn Host) -> bool {
        let identity = self.by_sequence.get(&sequence).and_then(|disk| host.identity(&disk.name));
        identity.is_some_and(|(present, _)| present == sequence)
    }

    /// Brings a disk's description up to date. True if it changed, and so was emitted.
    fn describe(&mut self, sequence: u32, host: &dyn Host, out: &mut Emitter) -> bool {
        let Some(disk) = self.by_sequence.get(&sequence) else { return false };
        let (facts, known) = (host.facts(&disk.name), disk.device.clone());
        let mut below = Vec::new();
        for lower in &facts.below {
            below.extend(self.device_of(lower, host, out));
            let lower = host.identity(lower).and_then(|(it, _)| self.by_sequence.get_mut(&it));
            if let Some(lower) = lower {
                lower.via = facts.has_requests.then_some(known.id);
            }
        }
        if !below.is_empty() {
            self.release(known.id, &known.below);
        }
        below.iter().for_each(|&lower| self.holders.entry(lower).or_default().push(known.id));
        // A device that is being taken down has lost its table, but not yet its name.
        if below.is_empty() {
            below.clone_from(&known.below);
        }
        let (mapper, link) =
            (facts.mapper.or(known.mapper.clone()), known.link.clone().or(facts.link));
        let device = Arc::new(Device { mapper, below, link, ..(*known).clone() });
        let Some(disk) = self.by_sequence.get_mut(&sequence) else { return false };
        (disk.extents, disk.device) = (facts.partitions, device.clone());
        let changed = device != known;
        if changed {
            out.emit(Event::Device(device));
        }
        changed
    }

    /// The id of a disk or partition that the host has.
    pub fn device_of(
        &mut self,
        name: &str,
        host: &dyn Host,
        out: &mut Emitter,
    ) -> Option<DeviceId> {
        let (disk, partition) = host.disk_and_partition(name)?;
        let sequence = self.add_by_name(&disk, host, out)?;
        Some(self.partition(sequence, partition, out)?.device)
    }

    /// The device that a record's disk key and sector refer to.
    #[inline(always)]
    pub fn resolve(
        &mut self,
        disk_key: u32,
        sector: Option<u64>,
        out: &mut Emitter,
    ) -> Option<ResolvedDevice> {
        let disk = self.by_sequence.get(&(disk_key >> 8))?;
        if disk_key as u8 == 0 && disk.namespace.is_none() {
            return Some(ResolvedDevice {
                device: disk.device.id,
                disk: disk.device.id,
                via: disk.via,
            });
        }
        let Some(namespace) = disk.namespace else {
            return self.partition(disk_key >> 8, disk_key as u8, out);
        };
        let extents = &self.by_sequence.get(&namespace)?.extents;
        let extent = extents
            .iter()
            .find(|(_, sectors)| sector.is_some_and(|sector| sectors.contains(&sector)));
        self.partition(namespace, extent.map_or(0, |&(number, _)| number), out)
    }

    #[inline(never)]
    fn partition(
        &mut self,
        sequence: u32,
        number: u8,
        out: &mut Emitter,
    ) -> Option<ResolvedDevice> {
        let disk = self.by_sequence.get(&sequence)?;
        let whole = ResolvedDevice { device: disk.device.id, disk: disk.device.id, via: disk.via };
        if let Some(&device) =
            if number == 0 { Some(&whole.disk) } else { disk.partitions.get(&number) }
        {
            return Some(ResolvedDevice { device, ..whole });
        }
        let joint = if disk.name.ends_with(|c: char| c.is_ascii_digit()) { "p" } else { "" };
        let device = self.new_device(&format!("{}{joint}{number}", disk.name), Some(whole.disk));
        let resolved = ResolvedDevice { device: device.id, ..whole };
        self.by_sequence.get_mut(&sequence)?.partitions.insert(number, device.id);
        out.emit(Event::Device(Arc::new(device)));
        Some(resolved)
    }

    /// The device of a disk key, if it has an id already, or else its disk.
    pub fn known_device(&self, disk_key: u32) -> Option<DeviceId> {
        let disk = self.by_sequence.get(&(disk_key >> 8))?;
        Some(disk.partitions.get(&(disk_key as u8)).copied().unwrap_or(disk.device.id))
    }

    /// Changes whenever a disk is removed, since its device number may then be reused.
    pub fn version(&self) -> u32 {
        self.removals
    }

    #[inline]
    pub fn holders(&self, device: DeviceId) -> Option<&[DeviceId]> {
        if self.holders.is_empty() { None } else { self.holders.get(&device).map(Vec::as_slice) }
    }

    fn release(&mut self, holder: DeviceId, below: &[DeviceId]) {
        for lower in below {
            let Some(holders) = self.holders.get_mut(lower) else { continue };
            holders.retain(|&it| it != holder);
            if holders.is_empty() {
                self.holders.remove(lower);
            }
        }
    }

    pub fn with_number(&self, number: Number) -> Option<DeviceId> {
        Some(self.by_sequence.get(self.by_number.get(&number)?)?.device.id)
    }

    pub fn has_gone(&self, disk_key: u32) -> bool {
        self.by_sequence.get(&(disk_key >> 8)).is_some_and(|disk| disk.removed)
    }

    pub fn name(&self, disk_key: u32) -> Option<&str> {
        self.by_sequence.get(&(disk_key >> 8)).map(|disk| &*disk.name)
    }

    #[inline]
    pub fn count(&mut self, disk_key: u32, op: Op, requests: u64, bytes: u64) {
        if let Some(disk) = self.by_sequence.get_mut(&(disk_key >> 8)) {
            disk.counted[op].requests += requests;
            disk.counted[op].bytes += bytes;
        }
    }

    /// The completed requests by disk name, since a loop device keeps its counts in diskstats when
    /// it gets a new file.
    pub fn counted(&self) -> FxHashMap<String, PerOp<Counts>> {
        let mut counted = self.forgotten.clone();
        for disk in self.by_sequence.values() {
            *counted.entry(disk.name.clone()).or_default() += disk.counted;
        }
        counted
    }

    /// By how much the shortfall against diskstats has grown. `minimum` is the fewest requests that
    /// each disk can have completed. Its `open` requests may be among them, and will be counted
    /// once they are found to have ended.
    pub fn audit(&mut self, minimum: Vec<(String, u64)>, open: impl Iterator<Item = u32>) -> u64 {
        let mut counted = self.counted();
        for name in open.filter_map(|disk_key| self.name(disk_key)) {
            counted.entry(name.into()).or_default()[Op::Read].requests += 1;
        }
        let mut growth = 0;
        for (name, minimum) in minimum {
            let ours =
                counted.get(&name).map_or(0, |ops| ops.iter().map(|(_, it)| it.requests).sum());
            if minimum > ours {
                let known = self.unseen.entry(name).or_default();
                growth += (minimum - ours).saturating_sub(*known);
                *known = (minimum - ours).max(*known);
            }
        }
        growth
    }

    /// Finds the disks that have gone, been renamed or been given another table.
    pub fn check(&mut self, host: &dyn Host, out: &mut Emitter) {
        let mut present: Vec<_> = self
            .by_sequence
            .iter()
            .filter(|(_, disk)| !disk.removed)
            .map(|(&sequence, _)| sequence)
            .collect();
        present.sort_unstable();
        for sequence in present {
            let Some(disk) = self.by_sequence.get(&sequence) else { continue };
            if !self.is_present(sequence, host) {
                self.remove(sequence, out);
            } else if disk.namespace.is_none() {
                self.describe(sequence, host, out);
            }
        }
    }

    fn remove(&mut self, sequence: u32, out: &mut Emitter) {
        let Some(disk) = self.by_sequence.get_mut(&sequence) else { return };
        disk.removed = true;
        self.removals = self.removals.wrapping_add(1);
        let (id, below) = (disk.device.id, disk.device.below.clone());
        if disk.namespace.is_none() {
            disk.partitions.values().chain([&id]).for_each(|&id| out.emit(Event::DeviceGone(id)));
            self.by_sequence
                .values_mut()
                .for_each(|lower| lower.via = lower.via.filter(|&via| via != id));
        }
        self.release(id, &below);
        self.removed.push_back(sequence);
        if self.removed.len() > REMOVED_LIMIT {
            let oldest = self.removed.pop_front();
            self.by_number.retain(|_, sequence| Some(*sequence) != oldest);
            if let Some(disk) = oldest.and_then(|oldest| self.by_sequence.swap_remove(&oldest)) {
                *self.forgotten.entry(disk.name).or_default() += disk.counted;
            }
        }
    }
}
