//! `iowatch report` on a recording of format version 1, which every release must go on reading.
//!
//! version1.iow is a real run with `--sched --stacks --slow 30ms`, cut down to one disk and two
//! processes, with other names. Never write it anew.
//! `reader` makes 200 direct reads of 4 KiB in the first second.
//! After it, the other process, whose name and file are hostile, makes 20 direct writes of 8 KiB,
//! every fourth of which the disk delays by 40 ms.

#[path = "../common/mod.rs"]
mod common;
mod history;

use std::fs;
use std::process::Command;

use common::*;
use serde_json::Value;

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/report/version1.iow");
/// scripts/test sets it up.
const PYTHON: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/venv/bin/python");
const CHECK_PERFETTO: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/check_perfetto.py");
const HOSTILE_COMM: &str = "<b>;\"\n\u{1b}[2J";
const HOSTILE_FILE: &str = "/mnt/data/=1+1,\"</script>\n";

/// Under a cap on memory, so that believing an absurd size would fail.
fn try_report(file: &str, options: &str) -> Ended {
    let mut report = command("prlimit --data=268435456 env -i");
    Process::spawn(report.args([IOWATCH, "report", file]).args(options.split_whitespace())).wait()
}

#[track_caller]
fn report(options: &str) -> String {
    let ended = try_report(SAMPLE, options);
    assert!(ended.status.success() && ended.stderr.is_empty(), "{ended:?}");
    ended.stdout
}

#[track_caller]
fn json(options: &str) -> Run {
    Run::new(try_report(SAMPLE, &format!("--format json {options}")))
}

/// The reads, the writes and the slow markers.
fn counts(run: &Run) -> (u64, u64, usize) {
    let count = |op: &str| run.summary["total"]["ops"][op]["requests"].as_u64().unwrap_or(0);
    (count("read"), count("write"), run.all("slow").len())
}

#[test]
fn version_1_is_read_as_it_was_recorded() {
    let run = json("");
    assert_eq!((counts(&run), &*run.stderr), ((200, 20, 5), ""));
    assert_eq!(run.summary["total"]["bytes"], 200 * 4096 + 20 * 8192);
    let slow = run.all("slow");
    let column = |field: &str| Vec::from_iter(slow.iter().map(|slow| slow[field].int()));
    // As the live run printed them.
    assert_eq!(column("latency_ns"), [47500962, 59548232, 44433530, 42702720, 44959274]);
    assert_eq!(column("sector"), [18616, 18680, 18744, 18808, 18872]);
    let total = &run.summary["total"];
    assert_eq!((total["io_wait_ns"].int(), total["sched"]["switches"].int()), (362176304, 228));
    assert_eq!((slow[0]["comm"].text(), slow[0]["file"].text()), (HOSTILE_COMM, HOSTILE_FILE));
    let calls = run.all("slow_call");
    assert_eq!((calls.len(), calls[0]["call"].text()), (6, "pwrite"));
    assert!(calls[0]["stack"]["user"].list().iter().any(|frame| frame["function"] == "main"));
}

#[test]
fn ranges_filters_and_a_new_threshold_apply() {
    let writer = &json("").all("slow")[0]["pid"].int();
    for (options, expected) in [
        ("--to 1s", (200, 0, 0)),
        ("--from 1s --to 1h", (0, 20, 5)),
        ("--slow 0", (200, 20, 220)),
        ("--slow 1s", (200, 20, 0)),
        ("--op read", (200, 0, 0)),
        ("--comm reader", (200, 0, 0)),
        (&format!("--pid {writer}"), (0, 20, 5)),
        ("--cgroup /sample", (200, 20, 5)),
        ("-d /dev/loop0", (200, 20, 5)),
    ] {
        let run = json(options);
        assert_eq!((counts(&run), &*run.stderr), (expected, ""), "{options}");
    }
}

#[test]
fn a_time_as_any_output_prints_it_selects_that_moment() {
    let in_zone = |zone: &str, options: &[&str]| {
        let mut report = iowatch("report");
        Process::spawn(report.arg(SAMPLE).args(options).env("TZ", zone)).succeed()
    };
    let whole = json("");
    let third = whole.all("slow")[2];
    for zone in ["UTC0", "IST-5:30", "HST10"] {
        let part = |option, time| Run::new(in_zone(zone, &["--format", "json", option, time]));
        let text = in_zone(zone, &[]).stdout;
        let marker = text.lines().filter(|line| line.starts_with("SLOW")).nth(2).unwrap();
        let of_day = marker.split_whitespace().nth(1).unwrap();
        for (time, precision) in [(of_day, MS), (third["time"].text(), 1000)] {
            let (before, after) = (part("--to", time), part("--from", time));
            let begins = after.summary["offset_ns"].int();
            assert!((begins..begins + precision).contains(&third["offset_ns"].int()), "{time}");
            assert_eq!((before.summary["duration_ns"].int(), &*after.stderr), (begins, ""));
            assert_eq!(after.all("slow").last(), whole.all("slow").last());
        }
        assert_eq!(counts(&part("--from", "00:00:01")), (0, 20, 5));
    }
}

#[test]
fn what_follows_a_recording_is_named_and_can_be_cut_off_as_it_says() {
    let (scratch, sample) = (Scratch::new(), fs::read(SAMPLE).unwrap());
    let file = scratch.file("joined");
    for (rest, why) in [(&*sample, "more than one recording"), (b"notes\n", "6 bytes follow")] {
        fs::write(&file, [&sample, rest].concat()).unwrap();
        for options in ["", "--to 1s", "--from 1s -q"] {
            let run = Run::new(try_report(&file, &format!("--format json {options}")));
            assert_eq!(run.records, json(options).records);
            assert!(run.stderr.contains(why) && run.stderr.lines().count() == 1, "{}", run.stderr);
            let advice = run.stderr.split('`').nth(1).unwrap();
            assert_eq!(command(advice).arg(&file).output().unwrap().stdout, rest);
        }
        assert!(try_report(&file, "--from 1h").stderr.contains(why));
    }
}

#[test]
fn a_filter_that_matches_nothing_says_so() {
    for option in ["--device sdz", "--pid 4000000", "--comm nobody", "--cgroup /sam"] {
        let run = json(option);
        assert_eq!(counts(&run), (0, 0, 0));
        assert!(run.stderr.contains(&format!("nothing in it matches {option}")), "{}", run.stderr);
    }
    assert!(json("-d sdz").stderr.contains("it has loop0"));
}

#[test]
fn wrong_requests_are_refused_in_one_line() {
    let scratch = Scratch::new();
    let copy = scratch.file("copy.iow");
    fs::copy(SAMPLE, &copy).unwrap();
    for (options, status, why) in [
        ("--from 2s --to 1s", 2, "--to must be later"),
        ("--from 5", 2, "needs a unit"),
        ("--from 1h", 1, "which runs from 0 ns to"),
        ("-d /home", 2, "a name from its summary"),
        (&format!("-o {copy}"), 2, "the recording itself"),
        ("-o /dev/full --format perfetto", 1, "No space left"),
    ] {
        let ended = try_report(&copy, options);
        assert_eq!(
            (ended.status.code(), ended.stderr.lines().count()),
            (Some(status), 1),
            "{ended:?}"
        );
        assert!(ended.stderr.contains(why), "{ended:?}");
    }
    assert_eq!(fs::read(copy).unwrap(), fs::read(SAMPLE).unwrap());
}

/// Where each chunk starts.
fn chunks(bytes: &[u8]) -> Vec<usize> {
    let next = |&at: &usize| Some(at + 9 + usize::from_le_bytes(*bytes[at + 1..].first_chunk()?));
    std::iter::successors(Some(8), next).skip(1).take_while(|&at| bytes[at] == 6).collect()
}

#[test]
fn other_files_are_refused_in_one_line() {
    let (scratch, sample) = (Scratch::new(), fs::read(SAMPLE).unwrap());
    let [first, second, ..] = chunks(&sample)[..] else { panic!() };
    let mut newer = sample.clone();
    let version = sample.windows(11).position(|text| text == b"\"version\":1").unwrap();
    newer[version + 10] = b'2';
    let checksum = crc32fast::hash(&newer[first + 49..second]);
    newer[first + 33..][..4].copy_from_slice(&checksum.to_le_bytes());
    let mut huge = sample[..second].to_vec();
    for (at, size) in [(1, (1_u64 << 60) + 40), (25, 1 << 60), (41, 1 << 60)] {
        huge[first + at..][..8].copy_from_slice(&size.to_le_bytes());
    }
    let robot = [&sample[..17], b"\x04\0\0\0ros2"].concat();
    for (bytes, why) in [
        (&b""[..], "it is empty"),
        (b"{\"type\":\"start\"}\n", "it is not an iowatch recording"),
        (&robot, "it is an MCAP file, but"),
        (&sample[..40], "it is cut short"),
        (&newer, "it has format version 2"),
        (&huge, "it is cut short or damaged"),
    ] {
        fs::write(scratch.file("x"), bytes).unwrap();
        let ended = try_report(&scratch.file("x"), &format!("-o {}", scratch.file("x.html")));
        assert_eq!((ended.status.code(), ended.stderr.lines().count()), (Some(1), 1), "{ended:?}");
        assert!(ended.stderr.contains(why), "{ended:?}");
        assert!(!fs::exists(scratch.file("x.html")).unwrap());
    }
    for (path, why) in [(&*scratch.path, "a folder"), ("/dev/zero", "not a regular file")] {
        assert!(try_report(path, "").stderr.contains(why));
    }
}

#[test]
fn a_damaged_chunk_is_skipped_and_reported() {
    let (scratch, mut bytes) = (Scratch::new(), fs::read(SAMPLE).unwrap());
    // The first batch, which holds the reads and the definition of the disk.
    let end = chunks(&bytes)[2];
    bytes[end - 100] ^= 4;
    fs::write(scratch.file("x"), bytes).unwrap();
    let run = Run::new(try_report(&scratch.file("x"), "--format json"));
    assert!(run.stderr.contains("it is damaged from 0 ns to"), "{}", run.stderr);
    assert!(run.summary["lost"]["recording"].int() > 600 && run.summary["gap_ns"].int() > 0);
    assert_eq!((counts(&run), run.all("slow")), ((0, 20, 5), json("").all("slow")));
}

#[test]
fn the_ending_chooses_the_format() {
    let scratch = Scratch::new();
    for (name, format) in [
        ("a.txt", "text"),
        ("a.JSON", "json"),
        ("a.csv", "csv"),
        ("a.prom", "prometheus"),
        ("a.html", "html"),
        ("a.folded", "folded"),
    ] {
        assert_eq!(report(&format!("-o {}", scratch.file(name))), "");
        let written = fs::read_to_string(scratch.file(name)).unwrap();
        assert!(
            written.lines().count() > 1 && written == report(&format!("--format {format}")),
            "{name}"
        );
    }
    assert!(!report("").contains('\u{1b}'));
    assert!(!report("--format html").contains("\"</script>\n"));
}

#[test]
fn folded_stacks_add_up_to_the_waits() {
    let folded = report("--format folded");
    let lines = Vec::from_iter(folded.lines().map(|line| {
        let (stack, micros) = line.rsplit_once(' ').unwrap();
        (Vec::from_iter(stack.split(';')), micros.parse::<u64>().unwrap())
    }));
    let run = json("");
    let waits = run.summary["total"]["waits_ns"].as_object().unwrap().values();
    let total = waits.map(Value::int).sum::<u64>() / 1000;
    assert!(lines.iter().map(|line| line.1).sum::<u64>().abs_diff(total) <= lines.len() as u64);

    let (stack, micros) = lines.iter().max_by_key(|line| line.1).unwrap();
    assert_eq!(stack[..2], ["<b>:\"\\n\\u{1b}[2J"; 2]);
    let position = |wanted: fn(&&str) -> bool| stack.iter().position(wanted).unwrap();
    assert!(position(|frame| *frame == "main") < position(|frame| frame.ends_with("_[k]")));
    assert_eq!(stack.last(), Some(&"[disk]"));
    assert!((200_000..total).contains(micros));
}

#[test]
fn a_perfetto_trace_keeps_the_official_schema_and_holds_every_marker() {
    let scratch = Scratch::new();
    let trace = scratch.file("a.pftrace");
    report(&format!("--slow 0 -o {trace}"));
    let mut check = Command::new(PYTHON);
    check.args(["-B", CHECK_PERFETTO, &trace]);
    let found = Process::spawn(&mut check).succeed().json();
    let on = |track: &str| {
        Vec::from_iter(found.iter().filter(|event| event["track"].text().ends_with(track)))
    };

    let run = json("--slow 0");
    for (kind, track) in [("slow", "slow requests"), ("slow_call", "slow calls")] {
        let spans = |all: Vec<&Value>, start: &str, length: &str| {
            let mut spans =
                Vec::from_iter(all.iter().map(|one| (one[start].int(), one[length].int())));
            spans.sort_unstable();
            spans
        };
        assert_eq!(
            spans(on(track), "at", "length"),
            spans(run.all(kind), "offset_ns", "latency_ns")
        );
    }
    let write =
        on("slow calls").into_iter().find(|call| call["args"]["file"] == HOSTILE_FILE).unwrap();
    assert_eq!((write["group"].text(), write["name"].text()), (HOSTILE_COMM, "pwrite"));
    let reads = Vec::from_iter(
        on("read requests").iter().map(|rate| (rate["at"].int(), rate["value"].float())),
    );
    assert_eq!(reads, [(0, 200.0), (1000 * MS, 0.0)]);
}

#[test]
fn a_chain_is_an_arrow_in_a_perfetto_trace() {
    let scratch = Scratch::new();
    let [lock, recording, trace] = ["lock", "a.iow", "a.pftrace"].map(|name| scratch.file(name));
    let steps =
        format!("name holder; open {lock}; flock; fork; name waiter; open {lock}; flock; end");
    let mut record = iowatch(&format!("record -o {recording} --why --slow 200ms --"));
    Process::spawn(record.arg(program("load.c")).arg(steps + "; sleep 400; funlock")).succeed();
    assert!(try_report(&recording, &format!("-o {trace}")).status.success());
    let mut check = Command::new(PYTHON);
    let found = Process::spawn(check.args(["-B", CHECK_PERFETTO, &trace])).succeed().json();
    let with = |end: &str| {
        let ends = found.iter().filter(|it| !it[end][0].is_null());
        Vec::from_iter(ends.map(|it| (it["args"]["comm"].text(), it[end][0].int())))
    };
    let arrow = with("arrows_out")[0].1;
    assert_eq!([with("arrows_out"), with("arrows_in")], [[("holder", arrow)], [("waiter", arrow)]]);
}
