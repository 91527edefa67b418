//! A history of format version 1, which every release must go on reading.
//!
//! history1/ is what tests/guest/systemd/history.rs left on Linux 6.1. Never write it anew.
//! backup.service holds up api.service, which is then frozen; iowatch restarts; the backup comes again.

use std::fs;

use serde_json::{Value, json};

use crate::common::*;

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/report/history1");

fn try_asking(question: &str) -> Ended {
    Process::spawn(iowatch(question).env("TZ", "UTC")).wait()
}

#[track_caller]
fn ask(question: &str) -> Ended {
    let ended = try_asking(question);
    assert!(ended.status.success(), "{ended:?}");
    ended
}

fn ids(findings: &[Value]) -> Vec<u64> {
    findings.iter().map(|finding| finding["id"].int()).collect()
}

fn copy() -> Scratch {
    let folder = Scratch::new();
    run(&format!("cp -r {SAMPLE}/. {}", folder.path));
    folder
}

#[test]
fn version_1_is_read_as_it_was_written_and_stays_as_it_is() {
    let list = ask(&format!("history {SAMPLE} --format json"));
    let reported = list.json().into_iter().map(|it| json!([it["kind"], it["time"], it["held_ns"]]));
    let expected = json!([
        ["neighbour", "2027-01-02T15:44:51.513424Z", 3_138_943_541_u64],
        ["stopped", "2027-01-02T15:45:05.003721Z", 3_177_937_316_u64],
        ["neighbour", "2027-01-02T15:45:28.318439Z", 3_179_430_374_u64],
    ]);
    assert_eq!((Value::from_iter(reported), &*list.stderr), (expected, ""));

    let whole = Run::new(ask(&format!("report {SAMPLE} --format json")));
    assert_eq!((ids(whole.summary["findings"].list()), &*whole.stderr), (vec![3, 2, 1], ""));
    assert_eq!(
        whole.summary["unwatched"],
        json!([{ "from_ns": 34_400_792_384_u64, "to_ns": 38_615_942_641_u64 }])
    );
    assert_eq!(whole.op("nullb0", "read")["count"], 1790);
    for (service, size) in [("api.service", 4096), ("backup.service", 65536)] {
        let row = row(&whole.summary["cgroups"], "service", service);
        assert_eq!(row["bytes"].int(), row["requests"].int() * size);
        let alone = Run::new(ask(&format!("report {SAMPLE} --format json --cgroup {service}")));
        assert_eq!(alone.op("nullb0", "read")["count"], row["requests"]);
    }
    assert_eq!(fs::read_dir(SAMPLE).unwrap().count(), 6);
}

#[test]
fn a_list_is_narrowed_by_time_victim_device_and_id() {
    for (options, expected) in [
        ("--from 15:45", &[2, 3][..]),
        ("--from 2027-01-02 --to 15:45:06", &[1, 2]),
        ("--cgroup api.service --device /dev/nullb0", &[1, 3]),
        ("--comm tar", &[]),
        ("--slow 3.15s", &[2, 3]),
        ("--id 2 --from 15:45:20", &[2]),
    ] {
        assert_eq!(
            ids(&ask(&format!("history {SAMPLE} --format json {options}")).json()),
            expected,
            "{options}"
        );
    }
    let text = ask(&format!("history {SAMPLE}")).stdout;
    assert!(
        text.contains("15:45:28  3.18 s  api.service  backup.service had nullb0; 2nd time\n"),
        "{text}"
    );
    assert!(text.contains("Nothing was watching from "), "{text}");
    assert_eq!(ask(&format!("history {SAMPLE} --format csv")).stdout.lines().count(), 4);
}

#[test]
fn ranges_add_up_and_one_that_nothing_watched_has_no_verdict() {
    let report = |range: &str| Run::new(ask(&format!("report {SAMPLE} --format json {range}")));
    let reads = ["--to 15:45:00", "--from 15:45:00"]
        .map(|it| report(it).summary["total"]["requests"].int());
    assert_eq!(reads[0] + reads[1], 1790);
    let before = report("--from 2027-01-01 --to 03:00").summary;
    assert_eq!(
        (&before["gap_ns"], &before["findings"][0]["kind"]),
        (&before["duration_ns"], &json!("unknown"))
    );
    let calm = report("--from 15:45:36 --to 15:45:45").summary;
    assert_eq!(calm["findings"][0]["severity"], "normal", "{calm}");

    let diff = ask(&format!("diff {SAMPLE}@15:45:36.. {SAMPLE}@15:44:44..15:45:00")).stdout;
    assert!(diff.contains("Slower. api.service"), "{diff}");
    for format in ["text", "csv", "prometheus", "html", "perfetto", "folded"] {
        let folder = Scratch::new();
        ask(&format!(
            "report {SAMPLE} --from 2027-01-01 --format {format} -o {}",
            folder.file("out")
        ));
        assert!(fs::metadata(folder.file("out")).unwrap().len() > 0, "{format}");
    }
}

#[test]
fn each_file_can_be_destroyed_and_the_others_still_answer() {
    for entry in fs::read_dir(SAMPLE).unwrap() {
        let (folder, name) = (copy(), entry.unwrap().file_name().into_string().unwrap());
        fs::write(folder.file(&name), [0x5a; 9000]).unwrap();
        let whole = Run::new(ask(&format!("report {} --format json", folder.path)));
        assert!(whole.stderr.contains(&name), "{name}: {}", whole.stderr);
        let incidents =
            whole.summary["findings"].list().iter().filter(|it| it["kind"] == "neighbour");
        assert_eq!(incidents.count(), 2, "{name}");
        let listed = ask(&format!("history {} --format json", folder.path)).json().len();
        assert_eq!(listed, if name == "incidents.sqlite" { 0 } else { 3 }, "{name}");
    }
}

#[test]
fn a_file_that_is_cut_short_gives_what_it_has_and_no_all_clear() {
    let (folder, range) = (copy(), "--from 2027-01-02T15:44:48Z --to 2027-01-02T15:45:00Z");
    run(&format!("truncate -s 30000 {}", folder.file("incident-1-20270102T154452.887Z.iow")));
    let part = Run::new(ask(&format!("report {} {range} --format json", folder.path)));
    assert!(
        part.summary["duration_ns"].int() >= 12_000 * MS && part.summary["findings"][0]["id"] == 1
    );
    for (size, listed) in [(20_480, 3), (0, 0)] {
        run(&format!("truncate -s {size} {}", folder.file("incidents.sqlite")));
        let list = ask(&format!("history {}", folder.path));
        assert_eq!(list.stdout.matches(" api.service  ").count(), listed, "{list:?}");
        assert!(
            listed > 0
                || list.stdout.contains("may be missing")
                    && list.stderr.contains("incidents.sqlite")
        );
    }
}

#[test]
fn wrong_questions_are_refused_in_one_line() {
    let (empty, kept) = (Scratch::new(), copy());
    let database = kept.file("incidents.sqlite");
    for (question, status, why) in [
        (format!("history {}", empty.path), 1, "holds no history"),
        (format!("history {}", empty.file("none")), 1, "--history FOLDER"),
        (format!("report {}", empty.path), 1, "no recording and no history"),
        ("history 3".into(), 2, "--id 3"),
        (format!("diff {SAMPLE}@2027-01-01..03:00 {SAMPLE}"), 1, "nothing was watching"),
        (format!("--history {} --history-age 6M", empty.path), 2, "months as days"),
        (format!("history {SAMPLE} --id 9"), 1, "no incident 9"),
        (format!("history {SAMPLE} --from tomorrow"), 2, "yesterday 03:00"),
        (format!("report {SAMPLE} --from 2999-01-01"), 2, "future"),
        (format!("report {SAMPLE} -o {database}"), 1, "would destroy"),
        (format!("--history {} --history-size 100K", empty.path), 2, "at least 512"),
        (format!("--history {database}"), 1, "name a folder"),
    ] {
        let Ended { status: ended, stderr, .. } = try_asking(&question);
        assert!(
            ended.code() == Some(status) && stderr.lines().count() == 1 && stderr.contains(why),
            "{question}: {stderr}"
        );
    }
}
