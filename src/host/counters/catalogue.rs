//! Which events make up each counter, on which processors.
//!
//! An event that a driver names in sysfs is used wherever it appears. A raw encoding means
//! different things on different processors, so it is used only on those that the kernel's event
//! tables (tools/perf/pmu-events) list it for.
//!
//! The encodings are from the tables of Linux 6.12. Those give the L3 latency of Zen 5 in
//! nanoseconds, and that of Zen 4 in core cycles; both are taken as nanoseconds here. AMD calls the
//! memory traffic of Zen 1 to 3 approximate, and its eight events are always multiplexed.

use crate::model::counter::*;

/// Processors that share raw encodings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Processor {
    /// And Cascade Lake.
    SkylakeServer,
    IceLakeServer,
    /// And Emerald Rapids.
    SapphireRapids,
    GraniteRapids,
    SierraForest,
    /// And Clearwater Forest. Only their memory controllers are known.
    GrandRidge,
    /// And the first Zen.
    Zen2,
    Zen3,
    Zen4,
    Zen5,
    Other,
}

impl Processor {
    pub fn identify(vendor: &str, family: u32, model: u32) -> Self {
        match (vendor, family, model) {
            ("GenuineIntel", 6, 0x55) => Self::SkylakeServer,
            ("GenuineIntel", 6, 0x6a | 0x6c) => Self::IceLakeServer,
            ("GenuineIntel", 6, 0x8f | 0xcf) => Self::SapphireRapids,
            ("GenuineIntel", 6, 0xad | 0xae) => Self::GraniteRapids,
            ("GenuineIntel", 6, 0xb6 | 0xdd) => Self::GrandRidge,
            ("GenuineIntel", 6, 0xaf) => Self::SierraForest,
            ("AuthenticAMD", 23, _) => Self::Zen2,
            ("AuthenticAMD", 25, 0x00..=0x0f | 0x20..=0x2f | 0x40..=0x5f) => Self::Zen3,
            ("AuthenticAMD", 25, _) => Self::Zen4,
            ("AuthenticAMD", 26, _) => Self::Zen5,
            _ => Self::Other,
        }
    }
}

#[derive(Clone, Debug)]
pub enum EventSpec {
    /// Described in the unit's `events` folder.
    Named(&'static str),
    /// The event's terms, and what one count stands for.
    Raw(String, f64),
    /// Terms that add a queue's length at every tick of a clock, and terms that count those ticks.
    /// Together they give the nanoseconds that entries spent in the queue.
    Occupancy { queue: String, clock: &'static str },
}

/// One way to count something: the sum of `events` over every unit of the `families`.
#[derive(Clone, Debug)]
pub struct EventSet {
    pub families: &'static [&'static str],
    pub events: Vec<EventSpec>,
}

#[derive(Clone, Debug)]
pub struct CounterSpec {
    pub name: &'static str,
    pub unit: &'static str,
    /// It can follow threads, where other counters see only the whole machine.
    pub follows_threads: bool,
    /// The first set whose units and named events the machine has is used.
    pub event_sets: Vec<EventSet>,
    /// The reason to give when the machine has none of the sets.
    pub missing: &'static str,
}

const CACHE_LINE: f64 = 64.0;

pub fn wanted(processor: Processor) -> Vec<CounterSpec> {
    let mut wanted = memory(processor);
    wanted.extend(latency(processor));
    wanted.extend(pcie(processor));
    wanted.extend(threads());
    wanted
}

fn named(families: &'static [&'static str], names: &[&'static str]) -> EventSet {
    EventSet { families, events: names.iter().map(|name| EventSpec::Named(name)).collect() }
}

fn raw(families: &'static [&'static str], terms: &[impl ToString], scale: f64) -> EventSet {
    let events = terms.iter().map(|terms| EventSpec::Raw(terms.to_string(), scale)).collect();
    EventSet { families, events }
}

fn memory(processor: Processor) -> Vec<CounterSpec> {
    let missing = "the kernel shows no memory controller (uncore_imc, amd_umc or amd_df)";
    let bytes = |name, event_sets| CounterSpec {
        name,
        unit: BYTES,
        follows_threads: false,
        event_sets,
        missing,
    };
    if matches!(processor, Processor::Zen2 | Processor::Zen3) {
        let channels: Vec<String> = (0..8)
            .map(|channel| format!("event={:#x},umask=0x38", 0x07 + 0x40 * channel))
            .collect();
        return vec![bytes(MEMORY_TRANSFER, vec![raw(&["amd_df"], &channels, CACHE_LINE)])];
    }
    let direction = |name,
                     [cas, cas0, cas1, client, free, free_server]: [&'static str; 6],
                     [amd_mask, intel_mask]: [u8; 2]| {
        // These have two sub-channels, of which older kernels' `cas` covers only the first.
        if matches!(
            processor,
            Processor::GraniteRapids | Processor::SierraForest | Processor::GrandRidge
        ) {
            let terms = [5, 6].map(|event| format!("event={event},umask={intel_mask}"));
            return bytes(name, vec![raw(&["uncore_imc"], &terms, CACHE_LINE)]);
        }
        let mut event_sets = vec![
            named(&["uncore_imc"], &[cas0, cas1]),
            named(&["uncore_imc"], &[cas]),
            named(&["uncore_imc"], &[client]),
            named(&["uncore_imc_free_running"], &[free]),
            named(&["uncore_imc_free_running"], &[free_server]),
        ];
        if matches!(processor, Processor::Zen4 | Processor::Zen5) {
            event_sets.push(raw(
                &["amd_umc"],
                &[format!("event=0x0a,rdwrmask={amd_mask}")],
                CACHE_LINE,
            ));
        }
        bytes(name, event_sets)
    };
    let read = [
        "cas_count_read",
        "cas_count_read_sch0",
        "cas_count_read_sch1",
        "data_reads",
        "data_read",
        "read",
    ];
    let write = [
        "cas_count_write",
        "cas_count_write_sch0",
        "cas_count_write_sch1",
        "data_writes",
        "data_write",
        "write",
    ];
    vec![direction(MEMORY_READ, read, [1, 0xcf]), direction(MEMORY_WRITE, write, [2, 0xf0])]
}

/// The time that loads spent beyond the last-level cache, and the number of those loads.
fn latency(processor: Processor) -> [CounterSpec; 2] {
    let intel = |filter: &str, clock| {
        let queue = EventSpec::Occupancy { queue: format!("event=0x36,{filter}"), clock };
        let time = EventSet { families: &["uncore_cha"], events: vec![queue] };
        Some((NANOSECONDS, time, raw(&["uncore_cha"], &[format!("event=0x35,{filter}")], 1.0)))
    };
    let amd = |unit, time: &str, scale, loads: &str| {
        Some((unit, raw(&["amd_l3"], &[time], scale), raw(&["amd_l3"], &[loads], 1.0)))
    };
    let known = match processor {
        Processor::SkylakeServer => intel("umask=0x21,config1=0x4043300000000", "event=0x00"),
        Processor::IceLakeServer => intel("umask=0xc817fe01", "event=0x00"),
        Processor::SapphireRapids | Processor::GraniteRapids => {
            intel("umask=0xc817fe01", "event=0x01")
        }
        Processor::SierraForest => intel("umask=0xc827fe01", "event=0x01"),
        Processor::Zen2 => amd(CYCLES, "event=0x90", 16.0, "event=0x9a,umask=0x3f"),
        Processor::Zen3 => amd(CYCLES, "event=0x90", 16.0, "event=0x9a,umask=0xff"),
        Processor::Zen4 | Processor::Zen5 => {
            let all = "umask=0x3f,enallcores=1,enallslices=1,sliceid=3,threadmask=3";
            amd(NANOSECONDS, &format!("event=0xac,{all}"), 10.0, &format!("event=0xad,{all}"))
        }
        Processor::GrandRidge | Processor::Other => None,
    };
    let (unit, time, loads, missing) = match known {
        Some((unit, time, loads)) => {
            (unit, vec![time], vec![loads], "the kernel shows no cache unit (uncore_cha or amd_l3)")
        }
        None => (NANOSECONDS, vec![], vec![], "no latency events are known for this processor"),
    };
    [(MEMORY_LOAD_TIME, unit, time), (MEMORY_LOADS, EVENTS, loads)].map(
        |(name, unit, event_sets)| CounterSpec {
            name,
            unit,
            follows_threads: false,
            event_sets,
            missing,
        },
    )
}

/// What devices write to memory, and what they read from it.
fn pcie(processor: Processor) -> [CounterSpec; 2] {
    [(PCIE_IN, 0x01, 0xf), (PCIE_OUT, 0x04, 0xe)].map(|(name, intel_mask, amd_direction)| {
        let intel = |ports: u32| {
            let terms = format!("event=0x83,umask={intel_mask},ch_mask={ports},fc_mask=7");
            vec![raw(&["uncore_iio"], &[terms], 4.0)]
        };
        let event_sets = match processor {
            Processor::SkylakeServer => intel(0x0f),
            Processor::IceLakeServer
            | Processor::SapphireRapids
            | Processor::GraniteRapids
            | Processor::SierraForest => intel(0xff),
            Processor::Zen4 => {
                // Each of four I/O units, to the memory of its own socket and of the other.
                let terms = |unit: u32, socket: u32| {
                    format!("event={:#x},umask={:#x}", 0x81f + 0x40 * unit, socket | amd_direction)
                };
                let units = (0..4).flat_map(|unit| [terms(unit, 0x7f0), terms(unit, 0xbf0)]);
                vec![raw(&["amd_df"], &units.collect::<Vec<_>>(), CACHE_LINE)]
            }
            _ => vec![],
        };
        let missing = if event_sets.is_empty() {
            "no PCIe events are known for this processor"
        } else {
            "the kernel shows no I/O unit (uncore_iio or amd_df)"
        };
        CounterSpec { name, unit: BYTES, follows_threads: false, event_sets, missing }
    })
}

fn threads() -> [CounterSpec; 3] {
    let events = |name, event_sets, missing| CounterSpec {
        name,
        unit: EVENTS,
        follows_threads: true,
        event_sets,
        missing,
    };
    let cache = |name, x86, arm| {
        let event_sets = vec![
            named(&["cpu", "cpu_core", "cpu_atom"], &[x86]),
            named(&["armv8_*", "armv9_*"], &[arm]),
        ];
        events(
            name,
            event_sets,
            "the kernel shows no cache events; most virtual machines hide them",
        )
    };
    // The software unit describes nothing in sysfs. This is PERF_COUNT_SW_PAGE_FAULTS.
    let faults = raw(&["software"], &["config=2"], 1.0);
    [
        cache(CACHE_REFERENCES, "cache-references", "ll_cache_rd"),
        cache(CACHE_MISSES, "cache-misses", "ll_cache_miss_rd"),
        events(PAGE_FAULTS, vec![faults], "the kernel has no perf events (CONFIG_PERF_EVENTS)"),
    ]
}
