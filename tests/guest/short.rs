//! The short check, which scripts/kernels runs on every series and architecture.

use serde_json::{Value, json};

use crate::common::*;
use crate::devices::*;

#[test]
fn every_feature_loads_and_every_function_known_by_name_is_there() {
    modprobe("-a ext4 xfs btrfs raid1 raid10 raid456");
    let doctor = |command: &mut std::process::Command| {
        let advice = Process::spawn(command).succeed().stdout;
        Vec::from_iter(
            advice
                .replace("\n ", " ")
                .lines()
                .map(|line| Vec::from_iter(line.split_whitespace()).join(" ")),
        )
    };
    let checks = doctor(&mut iowatch("doctor"));
    let troubles = checks
        .iter()
        .filter(|check| ["no ", "limited ", "untried "].iter().any(|it| check.starts_with(it)));
    let too_old = "no Replies the kernel lacks the socket tracepoints of Linux 6.3; unknown: reply \
                   times, and waits for an answer";
    let expected = Vec::from_iter((!has_socket_tracepoints()).then_some(too_old));
    assert_eq!(Vec::from_iter(troubles.filter(|check| !check.contains("--counters"))), expected);
    for check in
        ["ok --stacks kernel and user stacks", "ok Functions those known by name are all there"]
    {
        assert!(checks.iter().any(|it| it == check), "{checks:#?}");
    }
}

#[test]
fn a_recorded_run_equals_diskstats_and_knows_owners_files_and_waits() {
    let disk =
        Null::new("nullb0", &[("memory_backed", 1), ("irqmode", 2), ("completion_nsec", 2 * MS)]);
    let fs = Mount::new(&format!("/dev/{}", disk.name), Fs::Ext4, "");
    let [cached, direct, log, recording] =
        [fs.file("cached"), fs.file("direct"), fs.file("log"), "/tmp/short.iow".into()];
    load(&format!("direct {direct}; write 0 65536; fsync"));
    fs.sync();
    let before = settled(&disk.name);
    let options = format!("--format json --why --stacks --counters --slow 1ms -d {}", disk.name);
    let mut watch = Watch::spawn(&mut iowatch(&format!("record -o {recording} --force {options}")));
    let dirtier = load(&format!("open {cached}; write 0 65536"));
    let reader = load(&format!("direct {direct}; read 0 4096 5; aio 0 4096 5; uring 0 4096 5"));
    // It stays until its mappings have been read, which under emulation can outlast its commits.
    let syncer = Load::paused(&format!("open {log}; commit 0 4096 5"), "close");
    watch.next("slow_call", |it| it["call"] == "fdatasync");
    let syncer = syncer.finish().remove(0);
    fs.sync();
    let gained = settled(&disk.name) - before;
    let live = watch.stop();

    // It fails if any other feature is missing.
    live.sees_replies();
    live.assert_settled(&disk.name, gained);
    let markers: Value = live.all("slow").into_iter().cloned().collect();
    let writeback = row(&markers, "file", cached);
    assert_eq!(
        json!([writeback["pid"], writeback["origin"]]),
        json!([dirtier["pid"], "writeback"])
    );
    assert_eq!(row(&live.summary["files"], "file", direct)["read_bytes"], 15 * 4096);
    let waits = |report: &Value| &live.thread(report["tid"].int())["waits_ns"];
    assert!(waits(&reader)["disk"] != 0 && waits(&reader)["async"] != 0, "{}", waits(&reader));
    assert!(waits(&syncer)["journal"] != 0, "{}", waits(&syncer));
    assert!(live.thread(syncer["tid"].int())["sched"]["cpu_ns"].int() > 0);

    let syncs =
        Vec::from_iter(live.all("slow_call").into_iter().filter(|it| it["call"] == "fdatasync"));
    assert!(syncs.len() == 5 && syncs.iter().all(|call| call["file"] == *log), "{syncs:?}");
    let has = |part: &str, function: &str| {
        syncs.iter().any(|call| {
            call["stack"][part]
                .as_array()
                .into_iter()
                .flatten()
                .any(|frame| frame["function"] == function)
        })
    };
    assert!(has("kernel", "ext4_sync_file") && has("user", "main"), "{syncs:?}");

    assert!(
        live.stalls(&syncer).iter().any(|it| it["root"] == "device"),
        "{:?}",
        live.stalls(&syncer)
    );

    let replayed = Run::new(
        Process::spawn(&mut iowatch(&format!("report {recording} --format json"))).succeed(),
    );
    assert_eq!(replayed.summary, live.summary);
}

#[test]
fn a_light_run_equals_diskstats_below_a_volume_which_it_refuses() {
    let disk = Null::delayed("nullb0", 2, 4);
    let volume = Mapper::new("light", 16, &format!("linear /dev/{} 0", disk.name));
    let refusal = Process::spawn(&mut iowatch(&format!("--light -d {}", volume.name))).wait();
    assert!(
        refusal.status.code() == Some(1) && refusal.stderr.contains("(nullb0)"),
        "{}",
        refusal.stderr
    );
    let before = settled(&disk.name);
    let watch = Watch::start("--light --slow 1h");
    load(&format!("direct /dev/{}; write 0 4096 20; aio 0 8192 10; commit 0 4096 3", volume.name));
    let gained = settled(&disk.name) - before;
    let run = watch.stop();

    assert_eq!(run.summary["missing"], json!([]));
    run.assert_counts(&disk.name, gained);
    assert_eq!(
        row(&run.summary["cgroups"], "cgroup", "/")["bytes"],
        gained.read.bytes + gained.write.bytes
    );
    let reads = run.op(&disk.name, "read");
    assert!(reads["latency_ns"]["p50"].int() >= 2 * MS * 97 / 100, "{reads}");
}
