//! Works out which events to open for a counter, from sysfs alone.
//!
//! A counter is planned whole or not at all: a sum over some of the units would be too low.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::catalogue::{CounterSpec, EventSet, EventSpec};
use super::pmu::{self, Encoding, Pmu};
use crate::host::cpus::parse_list;
use crate::model::Name;

pub struct PmuTopology {
    cpu_dir: PathBuf,
    pmus: Vec<Pmu>,
}

/// One event of one unit.
#[derive(Clone, Debug, PartialEq)]
pub struct PlannedEvent {
    pub pmu: String,
    pub event: Encoding,
    pub scale: f64,
    /// For an occupancy, the clock whose ticks it counts in.
    pub clock: Option<Encoding>,
    /// The CPUs to open it on, to cover the machine.
    pub cpus: Vec<u32>,
}

impl PmuTopology {
    /// `sys` is where sysfs is mounted.
    pub fn read(sys: &Path) -> Self {
        let pmus = pmu::all(&sys.join("bus/event_source/devices"));
        Self { cpu_dir: sys.join("devices/system/cpu"), pmus }
    }

    pub fn sources(&self, wanted: &CounterSpec) -> Result<Vec<PlannedEvent>> {
        let usable = wanted
            .event_sets
            .iter()
            .find_map(|event_set| Some((event_set, self.units(event_set)?)));
        let (event_set, units) = usable.context(wanted.missing)?;
        let pairs =
            units.iter().flat_map(|&pmu| event_set.events.iter().map(move |event| (pmu, event)));
        pairs
            .map(|(pmu, event)| self.source(pmu, event).with_context(|| pmu.name.clone()))
            .collect()
    }

    /// The units of an event set, if there are some and each has the named events.
    fn units(&self, event_set: &EventSet) -> Option<Vec<&Pmu>> {
        let in_family = |pmu: &&Pmu| event_set.families.iter().any(|family| pmu.is(family));
        let units: Vec<&Pmu> = self.pmus.iter().filter(in_family).collect();
        let complete = event_set.events.iter().all(|event| match event {
            EventSpec::Named(name) => units.iter().all(|pmu| pmu.terms(name).is_some()),
            _ => true,
        });
        (complete && !units.is_empty()).then_some(units)
    }

    fn source(&self, pmu: &Pmu, event: &EventSpec) -> Result<PlannedEvent> {
        let (terms, scale, clock) = match event {
            EventSpec::Named(name) => (pmu.terms(name).unwrap_or_default(), pmu.scale(name)?, None),
            EventSpec::Raw(terms, scale) => (terms.clone(), *scale, None),
            EventSpec::Occupancy { queue, clock } => (queue.clone(), 1.0, Some(pmu.encode(clock)?)),
        };
        let cpus = match pmu.cpus()? {
            Some(cpus) => cpus,
            None => parse_list(&fs::read_to_string(self.cpu_dir.join("online"))?)?,
        };
        ensure!(!cpus.is_empty(), "none of its CPUs is online");
        Ok(PlannedEvent { pmu: pmu.name.clone(), event: pmu.encode(&terms)?, scale, clock, cpus })
    }

    /// `sources` divided among the sockets that they cover. A single socket gets no name.
    pub fn by_socket(&self, sources: &[PlannedEvent]) -> Vec<(Option<Name>, Vec<PlannedEvent>)> {
        let cpus = sources.iter().flat_map(|source| &source.cpus);
        let sockets: BTreeSet<u32> = cpus.map(|&cpu| self.socket(cpu)).collect();
        let part = |&socket: &u32| {
            let mut sources = sources.to_vec();
            for source in &mut sources {
                source.cpus.retain(|&cpu| self.socket(cpu) == socket);
            }
            sources.retain(|source| !source.cpus.is_empty());
            ((sockets.len() > 1).then(|| format!("socket {socket}").into()), sources)
        };
        sockets.iter().map(part).collect()
    }

    fn socket(&self, cpu: u32) -> u32 {
        let path = self.cpu_dir.join(format!("cpu{cpu}/topology/physical_package_id"));
        fs::read_to_string(path).ok().and_then(|id| id.trim().parse().ok()).unwrap_or(0)
    }
}
