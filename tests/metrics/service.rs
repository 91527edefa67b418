//! The files that a service is made of: the systemd unit and the alert rules.

use std::fs;

use crate::common::*;
use crate::monitoring::*;

const UNIT: &str = include_str!("../../packaging/systemd/iowatch.service");
const DEFAULTS: &str = include_str!("../../packaging/systemd/iowatch.default");

fn settings(name: &str) -> impl Iterator<Item = &'static str> {
    UNIT.lines().filter_map(move |line| line.strip_prefix(name)?.strip_prefix('='))
}

/// iowatch as nobody, with these capabilities and no way to get others.
fn with_capabilities(capabilities: &[&str]) -> std::process::Command {
    let names: String =
        capabilities.iter().map(|name| name.to_lowercase().replace("cap_", ",+")).collect();
    let sets =
        ["inh-caps", "ambient-caps", "bounding-set"].map(|set| format!("--{set}=-all{names}"));
    let mut command = command(AS_NOBODY);
    command.arg("--no-new-privs").args(sets).arg(IOWATCH);
    command
}

#[test]
fn the_alert_rules_pass_their_tests() {
    let mut tests = promtool("test rules");
    Process::spawn(tests.arg(format!("{PACKAGING}/prometheus/alerts.test.yml"))).succeed();
}

#[test]
fn systemd_accepts_the_unit() {
    let folder = Scratch::new();
    let (unit, binary) = (folder.file("iowatch.service"), folder.file("iowatch"));
    std::os::unix::fs::symlink(IOWATCH, &binary).unwrap();
    fs::write(&unit, UNIT.replace("/usr/bin/iowatch", &binary)).unwrap();
    // A setting that systemd does not know is only a warning.
    let verified =
        Process::spawn(&mut command(&format!("systemd-analyze verify --man=no {unit}"))).succeed();
    assert!(!verified.stderr.contains("iowatch"), "{}", verified.stderr);
    run(&format!("systemd-analyze security --offline=true --threshold=25 {unit}"));
}

#[test]
fn the_units_capabilities_and_environment_are_enough() {
    let capabilities: Vec<_> =
        settings("AmbientCapabilities").flat_map(str::split_whitespace).collect();
    assert_eq!(Vec::from_iter(settings("CapabilityBoundingSet")), [capabilities.join(" ")]);
    let (disk, folder) = (Disk::serial(64), Scratch::new());
    let files = disk.mount(Fs::Ext4);
    disk.faults().add(Rule::delay(ms(20)).op(Op::Write));
    std::os::unix::fs::chown(&folder.path, Some(65534), None).unwrap();

    let commented = DEFAULTS
        .lines()
        .filter_map(|line| line.strip_prefix('#'))
        .filter(|line| line.starts_with("IOWATCH_"));
    let mut service = with_capabilities(&capabilities);
    for setting in settings("Environment").chain(commented) {
        let (name, value) = setting.split_once('=').unwrap();
        let value = value.replace("9477", "0").replace("/run/iowatch", &folder.path);
        service.env(name, value.replace("/var/lib/iowatch", &folder.file("history")));
    }
    let server = Server::iowatch(service.env("IOWATCH_SLOW", "20ms"));
    let status = fs::read_to_string(format!("/proc/{}/status", server.process.pid)).unwrap();
    assert!(
        status.contains("Uid:\t65534") && status.contains("CapEff:\t000000c000000000"),
        "{status}"
    );

    let before = disk.stats();
    load(&format!("name committer; open {}; commit 0 4096 5", files.file("log")));
    let gained = (disk.settle() - before).write.count as f64;
    let ended = server.terminate();
    let said = ended.stderr.lines().filter(|line| !line.starts_with("iowatch: incident "));
    assert_eq!((ended.stdout.as_str(), said.count()), ("", 1), "{ended:?}");
    let mut report = iowatch(&format!("report {} --format json", folder.file("history")));
    let kept = Run::new(Process::spawn(&mut report).succeed());
    assert_eq!(kept.op(&disk.name, "write")["count"].float(), gained);

    let text = fs::read_to_string(folder.file("iowatch.prom")).unwrap();
    assert_eq!(writes(&text, "requests_total", &disk), Some(gained));
    assert!(writes(&text, "slow_requests_total", &disk) >= Some(5.0));
    for reason in ["disk", "journal"] {
        let series = format!(
            r#"iowatch_process_io_wait_seconds_total{{comm="committer",reason="{reason}"}}"#
        );
        assert!(sample(&text, &series) >= Some(0.05), "{series} in {text}");
    }
}

/// tests/guest/systemd/names.rs shows what the unit's third is needed for.
#[test]
fn each_of_the_capabilities_to_trace_is_needed() {
    let all: Vec<_> = settings("AmbientCapabilities").flat_map(str::split_whitespace).collect();
    assert_eq!(all[2..], ["CAP_DAC_READ_SEARCH"]);
    for missing in &all[..2] {
        let rest: Vec<_> = all.iter().copied().filter(|name| name != missing).collect();
        let ended = Process::spawn(with_capabilities(&rest).args(["--duration", "100ms"])).wait();
        assert!(ended.status.code() == Some(1) && ended.stderr.contains(missing), "{ended:?}");
    }
}
