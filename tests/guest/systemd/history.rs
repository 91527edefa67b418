//! The unit as it is shipped: three incidents and a restart, and then the questions of the next morning.
//!
//! With `IOWATCH_TEST_SAMPLE=FOLDER` set inside the guest, the test copies the history there. That
//! is how to make the sample in tests/report for a new version of the format.

use std::thread::sleep;

use serde_json::Value;

use super::Systemd;
use crate::common::*;
use crate::devices::*;

const JOURNAL: &str = "journalctl -u iowatch -o cat";

fn await_service(systemd: &Systemd, starts: usize) {
    wait_until("the service has totals", || {
        sleep(ms(1000));
        systemd.shell("find /var/lib/iowatch/ -name 'totals-*.sqlite'").lines().count() >= starts
    });
}

/// Those that held up api.service for a second. Emulation makes others.
fn incidents(systemd: &Systemd) -> Vec<Value> {
    let list = systemd
        .shell("iowatch history --from '1h ago' --cgroup api.service --slow 1s --format json");
    list.lines().map(parse_json).collect()
}

fn await_closed(systemd: &Systemd, kind: &str, count: usize) {
    let is_closed = |it: &&Value| it["kind"] == kind && it["open"] == false;
    let has_closed = |_| {
        sleep(ms(2000));
        incidents(systemd).iter().filter(is_closed).count() >= count
    };
    assert!((0..10).any(has_closed), "{}", systemd.shell(&format!("iowatch history; {JOURNAL}")));
}

#[test]
#[ignore = "systemd takes over the guest"]
fn the_unit_remembers_who_stalled_whom() {
    let disk =
        Null::new("nullb0", &[("irqmode", 2), ("completion_nsec", 10 * MS), ("hw_queue_depth", 1)]);
    set("/sys/block/nullb0/queue/scheduler", "none");
    let (systemd, device) = (Systemd::boot(), format!("/dev/{}", disk.name));
    systemd.shell("systemctl start iowatch");
    await_service(&systemd, 1);
    let forever = |steps| format!("direct {device}; {steps}");
    let api = forever("repeat 1000000; read 0 4096; sleep 50; end".to_owned());
    let backup = forever("thread; repeat 1000000; read 0 65536; end; end;".repeat(8) + "join");
    systemd.shell(&format!("systemd-run --unit api load 'name api; {api}'; sleep 6"));
    let back_up = format!(
        "systemd-run --unit backup load 'name tar; {backup}'; sleep 6; systemctl stop backup"
    );

    systemd.shell(&back_up);
    await_closed(&systemd, "neighbour", 1);
    systemd.shell("systemctl freeze api; sleep 3; systemctl thaw api");
    await_closed(&systemd, "stopped", 1);
    systemd.shell("systemctl restart iowatch");
    await_service(&systemd, 2);
    systemd.shell(&format!("sleep 4; {back_up}"));
    await_closed(&systemd, "neighbour", 2);

    let (all, journal) = (incidents(&systemd), systemd.shell(JOURNAL));
    let list = systemd.shell("iowatch history --from yesterday");
    println!("{list}\n{journal}");
    let [first, _, last] = &all[..] else { panic!("{all:#?}") };
    for incident in [first, last] {
        let (id, culprit) = (&incident["id"], &incident["culprit"]);
        assert!(
            culprit["service"] == "backup.service" && culprit["device"] == *disk.name,
            "{incident}"
        );
        for event in ["opened", "closed"] {
            let is_its = |line: &&str| {
                line.starts_with(&format!("iowatch: incident {id} {event}: api.service"))
            };
            let lines = Vec::from_iter(journal.lines().filter(is_its));
            assert!(
                lines.len() == 1 && lines[0].contains("backup.service had nullb0"),
                "{id} {event}"
            );
        }
        let in_full = systemd.shell(&format!("iowatch history --id {id}"));
        assert!(
            in_full.contains("systemctl set-property") && in_full.contains("iowatch report"),
            "{in_full}"
        );
    }
    assert!(
        list.contains("backup.service had nullb0; 2nd time")
            && list.contains("Nothing was watching")
    );

    let report =
        systemd.shell("iowatch report /var/lib/iowatch --from '1h ago' --format json | tail -1");
    let summary = parse_json(&report);
    assert!(summary["findings"].list().iter().any(|it| it["id"] == last["id"]));
    assert_eq!(summary["unwatched"].list().len(), 2);
    assert!(row(&summary["cgroups"], "service", "backup.service")["bytes"].int() > 10 * MIB);
    systemd.shell("iowatch report /var/lib/iowatch --from 'yesterday 03:00' -o /srv/night.html");
    assert_eq!(systemd.shell("stat -Lc %a /var/lib/iowatch").trim(), "700");
    systemd.shell("systemctl stop api iowatch");
    assert!(!systemd.shell(JOURNAL).contains("Failed"));
    if let Ok(sample) = std::env::var("IOWATCH_TEST_SAMPLE") {
        run(&format!("cp -r {} {sample}", systemd.path("/var/lib/private/iowatch")));
    }
}
