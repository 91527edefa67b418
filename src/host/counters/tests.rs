//! Plans on sysfs trees laid out as the kernel's drivers define them, and real counts on the units
//! that every machine has.

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::catalogue::{EventSet, EventSpec};
use super::plan::PlannedEvent;
use super::*;
use crate::model::counter::*;

/// A machine with CPUs 0 and 1 on one socket, and 2 and 3 on another.
struct Sysfs(TempDir);

impl Sysfs {
    fn new() -> Self {
        let sys = Self(tempfile::tempdir().unwrap());
        sys.write("devices/system/cpu/online", "0-3");
        for cpu in 0..4 {
            let path = format!("devices/system/cpu/cpu{cpu}/topology/physical_package_id");
            sys.write(&path, &(cpu / 2).to_string());
        }
        sys
    }

    fn write(&self, path: &str, text: &str) {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    }

    /// `files` holds `path:content` words.
    fn pmu(self, name: &str, files: &str) -> Self {
        for (path, text) in files.split_whitespace().map(|file| file.split_once(':').unwrap()) {
            self.write(&format!("bus/event_source/devices/{name}/{path}"), text);
        }
        self
    }

    fn plan(&self, processor: Processor, name: &str) -> Result<Vec<PlannedEvent>, String> {
        let wanted = catalogue::wanted(processor).into_iter().find(|wanted| wanted.name == name);
        PmuTopology::read(self.0.path())
            .sources(&wanted.unwrap())
            .map_err(|error| format!("{error:#}"))
    }

    fn configs(&self, processor: Processor, name: &str) -> Vec<u64> {
        self.plan(processor, name).unwrap().iter().map(|source| source.event.config[0]).collect()
    }
}

const UNCORE: &str = "type:20 cpumask:0,2 format/event:config:0-7 format/umask:config:8-15";

fn sized(event: &str, terms: &str) -> String {
    format!("events/{event}:{terms} events/{event}.scale:6.103515625e-5 events/{event}.unit:MiB")
}

#[test]
fn intel_memory_is_counted_on_every_channel_of_every_socket_once() {
    let imc = format!("{UNCORE} {}", sized("cas_count_read", "event=0x04,umask=0x0f"));
    let free = format!("{UNCORE} {}", sized("read", "event=0xff,umask=0x20"));
    let sys = Sysfs::new()
        .pmu("uncore_imc_0", &imc)
        .pmu("uncore_imc_1", &format!("{imc} type:21"))
        .pmu("uncore_imc_free_running_0", &free);
    let sources = sys.plan(Processor::IceLakeServer, MEMORY_READ).unwrap();
    let planned: Vec<_> = sources.iter().map(|s| (s.event.kind, s.event.config, s.scale)).collect();
    assert_eq!(planned, [(20, [0x0f04, 0, 0], 64.0), (21, [0x0f04, 0, 0], 64.0)]);

    let sockets = PmuTopology::read(sys.0.path()).by_socket(&sources);
    let places: Vec<_> =
        sockets.iter().map(|(name, s)| (name.as_deref(), &s[1].cpus[..])).collect();
    assert_eq!(places, [(Some("socket 0"), &[0][..]), (Some("socket 1"), &[2][..])]);
}

#[test]
fn intel_memory_events_are_found_under_each_drivers_names() {
    let halves = [
        ("cas_count_write_sch0", "event=0x05,umask=0xf0"),
        ("cas_count_write_sch1", "event=0x06,umask=0xf0"),
    ];
    for (pmu, events, configs) in [
        ("uncore_imc_0", &halves[..], &[0xf005, 0xf006][..]),
        ("uncore_imc", &[("data_writes", "event=0x02")], &[0x02]),
        ("uncore_imc_free_running_1", &[("data_write", "event=0xff,umask=0x30")], &[0x30ff]),
    ] {
        let events: Vec<_> = events.iter().map(|(name, terms)| sized(name, terms)).collect();
        let sys = Sysfs::new().pmu(pmu, UNCORE).pmu(pmu, &events.join(" "));
        assert_eq!(sys.configs(Processor::Other, MEMORY_WRITE), configs);
    }
}

#[test]
fn both_sub_channels_count_even_where_the_driver_names_only_the_first() {
    let older = format!("{UNCORE} {}", sized("cas_count_read", "event=0x05,umask=0xcf"));
    let sys = Sysfs::new().pmu("uncore_imc_0", &older);
    for model in [0xad, 0xae, 0xaf, 0xb6, 0xdd] {
        let processor = Processor::identify("GenuineIntel", 6, model);
        assert_eq!(sys.configs(processor, MEMORY_READ), [0xcf05, 0xcf06]);
        assert_eq!(sys.configs(processor, MEMORY_WRITE), [0xf005, 0xf006]);
        assert!(sys.plan(processor, MEMORY_READ).unwrap().iter().all(|it| it.scale == 64.0));
    }
    assert_eq!(sys.configs(Processor::identify("GenuineIntel", 6, 0x8f), MEMORY_READ), [0xcf05]);
}

#[test]
fn intel_latency_and_pcie_fields_land_where_the_formats_put_them() {
    let sys = Sysfs::new()
        .pmu("uncore_cha_0", &format!("{UNCORE} format/umask:config:8-15,32-63"))
        .pmu(
            "uncore_iio_0",
            &format!("{UNCORE} format/ch_mask:config:36-47 format/fc_mask:config:48-50"),
        )
        .pmu("uncore_iio_free_running_0", UNCORE);
    let time = sys.plan(Processor::SapphireRapids, MEMORY_LOAD_TIME).unwrap().remove(0);
    assert_eq!((time.event.config[0], time.clock.unwrap().config[0]), (0x00c8_17fe_0000_0136, 1));
    assert_eq!(sys.configs(Processor::SapphireRapids, MEMORY_LOADS), [0x00c8_17fe_0000_0135]);
    assert_eq!(sys.configs(Processor::SapphireRapids, PCIE_IN), [0x0007_0ff0_0000_0183]);
    assert_eq!(sys.configs(Processor::SapphireRapids, PCIE_OUT), [0x0007_0ff0_0000_0483]);

    let skylake = Sysfs::new().pmu("uncore_cha_0", UNCORE);
    let loads = skylake.plan(Processor::SkylakeServer, MEMORY_LOADS).unwrap();
    assert_eq!(loads[0].event.config, [0x2135, 0x0004_0433_0000_0000, 0]);
}

#[test]
fn amd_events_are_encoded_without_names_from_the_driver() {
    let zen2 = Sysfs::new().pmu("amd_df", &format!("{UNCORE} format/event:config:0-7,32-35,59-60"));
    let channels = zen2.configs(Processor::identify("AuthenticAMD", 23, 0x31), MEMORY_TRANSFER);
    assert_eq!((channels.len(), channels[0], channels[7]), (8, 0x3807, 0x1_0000_38c7));

    let umc = "type:20 format/event:config:0-7 format/rdwrmask:config:8-9";
    let l3 = "cpumask:0-3 format/enallslices:config:46 format/enallcores:config:47 \
              format/sliceid:config:48-50 format/threadmask:config:56-57";
    let df = "format/event:config:0-7,32-37 format/umask:config:8-15,24-27";
    let sys = Sysfs::new()
        .pmu("amd_umc_0", &format!("{umc} cpumask:0"))
        .pmu("amd_umc_1", &format!("{umc} cpumask:2"))
        .pmu("amd_l3", &format!("{UNCORE} {l3}"))
        .pmu("amd_df", &format!("{UNCORE} {df}"));
    let zen4 = Processor::identify("AuthenticAMD", 25, 0x11);
    assert_eq!(sys.configs(zen4, MEMORY_WRITE), [0x20a, 0x20a]);
    assert_eq!(sys.configs(zen4, MEMORY_LOAD_TIME), [0x0303_c000_0000_3fac]);
    assert_eq!(sys.configs(zen4, PCIE_OUT)[..2], [0x8_0700_fe1f, 0x8_0b00_fe1f]);
    let sockets = PmuTopology::read(sys.0.path()).by_socket(&sys.plan(zen4, MEMORY_READ).unwrap());
    assert_eq!(
        sockets.iter().map(|(_, s)| &*s[0].pmu).collect::<Vec<_>>(),
        ["amd_umc_0", "amd_umc_1"]
    );
}

#[test]
fn a_hybrid_processor_counts_each_kind_of_core_on_its_own_cpus() {
    let core = "format/event:config:0-7 format/umask:config:8-15 events/cache-misses:event=0x2e,umask=0x41";
    let sys = Sysfs::new()
        .pmu("cpu_core", &format!("{core} type:4 cpus:0-1"))
        .pmu("cpu_atom", &format!("{core} type:10 cpus:2-3"));
    let sources = sys.plan(Processor::Other, CACHE_MISSES).unwrap();
    let planned: Vec<_> = sources.iter().map(|s| (s.event.kind, &s.cpus[..])).collect();
    assert_eq!(planned, [(10, &[2, 3][..]), (4, &[0, 1][..])]);
}

#[test]
fn what_cannot_be_encoded_is_refused_with_the_reason() {
    let sys = Sysfs::new().pmu("uncore_cha_0", UNCORE).pmu("uncore_iio_0", UNCORE);
    let reason = |processor, name| sys.plan(processor, name).unwrap_err();
    let icelake = Processor::IceLakeServer;
    assert_eq!(
        reason(icelake, MEMORY_LOADS),
        "uncore_cha_0: umask=0xc817fe01 does not fit in its field"
    );
    assert_eq!(reason(icelake, PCIE_IN), "uncore_iio_0: it has no field named ch_mask");
    assert_eq!(reason(Processor::Other, PCIE_IN), "no PCIe events are known for this processor");
}

#[test]
fn a_machine_without_units_gives_reasons_and_no_values() {
    let topology = PmuTopology::read(Sysfs::new().0.path());
    let readings =
        Counters::open_wanted(&topology, &catalogue::wanted(Processor::Zen4), None).read();
    assert_eq!(readings.len(), 9);
    assert!(readings.iter().all(|r| r.value.is_none() && r.unavailable.is_some()), "{readings:?}");
}

fn value(counters: &mut Counters, name: &str) -> f64 {
    let readings: Vec<_> = counters.read().into_iter().filter(|r| &*r.name == name).collect();
    assert!(!readings.is_empty());
    readings.iter().map(|r| r.value.unwrap_or_else(|| panic!("{r:?}"))).sum()
}

#[test]
fn page_faults_of_later_children_match_the_kernels_own_count() {
    let script = "read go; dd if=/dev/zero of=/dev/null bs=1M count=1 status=none; echo; read end";
    let mut shell = Command::new("sh")
        .args(["-c", script])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let process = Process::new(shell.id() as i32).unwrap();
    let faults =
        || process.stat().map(|s| s.minflt + s.majflt + s.cminflt + s.cmajflt).unwrap() as f64;
    while process.stat().unwrap().state != 'S' {
        std::thread::sleep(Duration::from_millis(5));
    }
    let (mut counters, before) = (Counters::open(&[shell.id()], None), faults());
    shell.stdin.as_ref().unwrap().write_all(b"\n").unwrap();
    std::io::Read::read_exact(shell.stdout.as_mut().unwrap(), &mut [0]).unwrap();
    let (counted, truth) = (value(&mut counters, PAGE_FAULTS), faults() - before);
    // The kernel's count also has the few pages that exec fills in without a trap.
    assert!(truth > 256.0 && (truth - counted).abs() < 20.0, "{counted} against {truth}");
    assert!(value(&mut counters, PAGE_FAULTS) < 20.0, "a reading is the gain since the last");
    shell.wait().unwrap();
}

#[test]
fn a_command_is_counted_from_its_start_and_its_parent_is_not() {
    let script = "dd if=/dev/zero of=/dev/null bs=1M count=1 status=none; echo; read end";
    let mut command = Command::new("sh");
    command.args(["-c", script]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut counters = Counters::open(&[], Some(&mut command));
    std::hint::black_box(vec![1_u8; 1 << 20]);
    let mut shell = command.spawn().unwrap();
    std::io::Read::read_exact(shell.stdout.as_mut().unwrap(), &mut [0]).unwrap();
    let stat = Process::new(shell.id() as i32).unwrap().stat().unwrap();
    let truth = (stat.minflt + stat.majflt + stat.cminflt + stat.cmajflt) as f64;
    // The kernel's count also has the faults between fork and exec.
    let counted = value(&mut counters, PAGE_FAULTS);
    assert!(counted > 256.0 && (0.0..60.0).contains(&(truth - counted)), "{counted} of {truth}");
    shell.wait().unwrap();
}

/// Counts `event` on every CPU for a while. Gives the count for each CPU, and bounds on the
/// nanoseconds for which it counted.
fn count_on_cpus(families: &'static [&'static str], event: EventSpec) -> (f64, [f64; 2]) {
    let event_sets = vec![EventSet { families, events: vec![event] }];
    let wanted = [CounterSpec {
        name: "it",
        unit: EVENTS,
        follows_threads: false,
        event_sets,
        missing: "absent",
    }];
    let topology = PmuTopology::read(Path::new("/sys"));
    let cpus = topology.sources(&wanted[0]).unwrap()[0].cpus.len();
    let outer = Instant::now();
    let mut counters = Counters::open_wanted(&topology, &wanted, None);
    let inner = Instant::now();
    std::thread::sleep(Duration::from_millis(200));
    let least = inner.elapsed();
    let count = value(&mut counters, "it") / cpus as f64;
    (count, [least.as_nanos() as f64 * 0.99, outer.elapsed().as_nanos() as f64 * 1.01])
}

#[cfg(target_arch = "x86_64")]
#[test]
fn the_msr_unit_counts_what_the_time_stamp_counter_does() {
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    let now = || (unsafe { std::arch::x86_64::_rdtsc() }, Instant::now());
    let before = now();
    let (count, [least, most]) = count_on_cpus(&["msr"], EventSpec::Named("tsc"));
    let after = now();
    let rate = (after.0 - before.0) as f64 / (after.1 - before.1).as_nanos() as f64;
    assert!((least * rate..most * rate).contains(&count), "{count} at {rate} for {least}..{most}");
}

#[test]
fn a_queue_that_always_holds_one_entry_is_occupied_for_the_whole_span() {
    // The CPU clock, measured against itself, gains one at every tick.
    let always_one = EventSpec::Occupancy { queue: "config=0".into(), clock: "config=0" };
    let (occupied, [least, most]) = count_on_cpus(&["software"], always_one);
    assert!((least..most).contains(&occupied), "{occupied} for {least}..{most}");
}
