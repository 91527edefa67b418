//! `iowatch sweep` on commands whose limits are known, and `--counters` on the units at hand.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::common::*;

fn sweep(options: &str, script: &str) -> Command {
    let mut sweep = iowatch(&format!("sweep {options} -- sh -c"));
    sweep.arg(script);
    sweep
}

/// The `step` records and the `sweep` record, with `threads` threads that each do `steps`.
#[track_caller]
fn sweep_load(options: &str, before: &str, steps: &str) -> (Vec<Value>, Value) {
    let mut sweep = iowatch(&format!("sweep --format json {options} --"));
    sweep.arg(program("load.c")).arg(format!("{before}; repeat {{}}; thread; {steps}; end; end"));
    let mut records = Process::spawn(&mut sweep).succeed().json();
    let verdict = records.pop().unwrap();
    assert!(verdict["type"] == "sweep" && records.iter().all(|record| record["type"] == "step"));
    (records, verdict)
}

fn answer(verdict: &Value) -> Value {
    json!([verdict["best_threads"], verdict["limit"], verdict["measure"]])
}

fn column(rows: &[Value], field: &str) -> Vec<u64> {
    rows.iter().map(|row| row[field].int()).collect()
}

fn warning<'a>(verdict: &'a Value, kind: &str) -> &'a str {
    row(&verdict["warnings"], "kind", kind)["text"].text()
}

/// The ids that a script wrote to `file` are those of no process.
#[track_caller]
fn assert_all_gone(file: &str, count: usize) {
    let pids = fs::read_to_string(file).unwrap();
    assert_eq!(pids.lines().count(), count);
    for pid in pids.lines() {
        assert!(!Path::new("/proc").join(pid).exists(), "{pid} is left");
    }
}

#[test]
fn a_disk_that_serves_one_request_at_a_time_is_the_limit() {
    let disk = Disk::serial(16);
    disk.faults().add(Rule::delay(ms(20)));
    let before = disk.settle();
    // With two threads the disk always has a request, however late a thread wakes.
    let options = format!("--threads 2,6 -d {}", disk.name);
    let (steps, verdict) = sweep_load(&options, &format!("direct {}", disk.path), "read 0 4096 40");

    assert_eq!(answer(&verdict), json!([2, "device", "device"]), "{verdict}");
    assert!(verdict["evidence"].text().contains(&disk.name));
    assert_eq!(column(&steps, "bytes"), [80 * 4096, 240 * 4096]);
    assert_eq!((disk.settle() - before).read.bytes, 320 * 4096);
    for (step, threads) in steps.iter().zip([2.0, 6.0]) {
        assert_within("IOPS", step["iops"].float(), 50.0, 15.0);
        assert_within("throughput", step["bytes_per_second"].float(), 50.0 * 4096.0, 15.0);
        assert_within("p50", step["p50_ns"].float(), threads * 20e6, 15.0);
        assert_within("depth", step["depth"].float(), threads, 15.0);
    }
}

#[test]
fn a_journal_that_is_always_committing_is_the_limit() {
    // Its journal takes 2,400 folders in one commit. A smaller one would hold up mkdir itself.
    let disk = Disk::serial(2048);
    let fs = disk.mount(Fs::Ext4);
    disk.faults().limit(2 * MIB);
    // Each new folder is a block for the journal, so larger commits save nothing. They are all
    // made first: workers that made their own would also queue for the parent folder's lock.
    let folders = "mkdir $(seq -f {}-%g $(({} * 200)))";
    let script = format!("cd {}; {folders}; for i in $(seq {{}}); do sync . & done; wait", fs.path);
    // At 8 threads, a run's fixed costs are far from the 5% that would make 12 the better count.
    let mut sweep = sweep("--format json --threads 2,8,12", &script);
    let verdict = Process::spawn(&mut sweep).succeed().json().pop().unwrap();
    assert_eq!(
        json!([verdict["limit"], verdict["measure"]]),
        json!(["journal", "thread-runs"]),
        "{verdict}"
    );
}

#[test]
fn auto_stops_at_the_latency_target_and_repeats_in_rounds() {
    let disk = Disk::serial(16);
    disk.faults().add(Rule::delay(ms(40)));
    let options = format!("--threads auto --repeat 2 --max-p99 70ms -d {}", disk.name);
    let (steps, verdict) = sweep_load(&options, &format!("direct {}", disk.path), "read 0 4096 8");

    assert_eq!(
        (column(&steps, "threads"), column(&steps, "round")),
        (vec![1, 2, 1, 2], vec![1, 1, 2, 2])
    );
    assert_eq!(
        (&verdict["best_threads"], &verdict["steps"][1]["over_target"]),
        (&json!(1), &json!(true))
    );
    assert_eq!(column(verdict["steps"].list(), "runs"), [2, 2]);
}

#[test]
fn fio_finds_the_hardware_queue_depth() {
    let disk = Disk::parallel(64);
    disk.set("queue/nr_requests", "4");
    disk.faults().add(Rule::delay(ms(50)));
    let fio = "fio --name=job --rw=randread --direct=1 --thread --numjobs={} --time_based --runtime=2 \
               --disk_util=0 --clocksource=clock_gettime";
    let line = format!(
        "sweep --format json --threads 2,4,8 -d {} -- {fio} --filename={}",
        disk.name, disk.path
    );
    let verdict = Process::spawn(&mut iowatch(&line)).succeed().json().pop().unwrap();

    assert_eq!(
        json!([verdict["best_threads"], verdict["limit"]]),
        json!([4, "device"]),
        "{verdict}"
    );
    // A step includes fio's start, so the nominal rate is only a ceiling.
    let steps = verdict["steps"].list();
    for (step, depth) in steps.iter().zip([2.0, 4.0, 4.0]) {
        let (mean, iops) = (step["depth"].float(), step["iops"].float());
        assert!(mean <= depth * 1.01 && iops <= depth / 0.050 * 1.05, "{step}");
        let share = |field: &str| step[field].float() / steps[1][field].float();
        assert_within("depth against that of 4 threads", share("depth"), depth / 4.0, 15.0);
        assert_within("IOPS against those of 4 threads", share("iops"), depth / 4.0, 15.0);
    }
}

#[test]
fn computing_on_two_cpus_is_bound_by_them_at_two_threads() {
    let mut sweep = iowatch("sweep --format json --threads 1,2,4 --repeat 3 -- taskset -c 0,1");
    sweep.arg(program("load.c")).arg("repeat {}; thread; hog 600; end; end");
    let verdict = Process::spawn(&mut sweep).succeed().json().pop().unwrap();
    assert_eq!(answer(&verdict), json!([2, "cpu", "thread-runs"]), "{verdict}");

    // Where the kernel withholds the switch to a thread, it seems to wait until its next one. Naps
    // keep that short, but would let more threads than CPUs do better.
    let (steps, _) =
        sweep_load("--threads 1,2,4 --repeat 1", "", "repeat 40; hog 15; sleep 0; end");
    assert_eq!(steps.len(), 3);
    for step in steps {
        assert_within("CPU time", step["cpu_ns"].float(), step["threads"].float() * 600e6, 10.0);
    }
}

#[test]
fn a_cached_read_is_measured_by_its_calls_and_gets_the_warning() {
    let disk = Disk::plain(64);
    let fs = disk.mount(Fs::Ext4);
    let file = fs.file("data");
    load(&format!("open {file}; write 0 1048576 16; fsync"));
    let reads = "repeat 8; read 0 1048576 16; end";
    let (steps, verdict) = sweep_load("--threads 1,2", &format!("open {file}"), reads);
    assert_eq!(verdict["measure"], "calls");
    assert!(warning(&verdict, "page_cache").contains("never reached a disk"));
    for step in &steps {
        let truth = step["threads"].float() * (128 * MIB) as f64;
        assert_within("bytes in calls", step["call_bytes"].float(), truth, 1.0);
    }

    // Emptying the cache before each run brings the disk back in.
    let mut cold = iowatch("sweep --format json --threads 1,2 --prepare");
    cold.arg(format!("dd if={file} iflag=nocache count=0 status=none")).args(["--", "cat", &file]);
    let verdict = Process::spawn(&mut cold).succeed().json().pop().unwrap();
    assert_eq!(verdict["measure"], "device", "{verdict}");
    assert!(column(verdict["steps"].list(), "bytes").iter().all(|&bytes| bytes >= 16 * MIB));
}

#[test]
fn the_count_reaches_the_command_and_prepare_without_a_shell_between() {
    let scratch = Scratch::new();
    let log = scratch.file("log");
    let mut sweep = iowatch("sweep --format csv --prepare");
    sweep.arg(format!("echo prepare {{}} >>{log}")).env("IOWATCH_THREADS", "3, 1");
    sweep.args([
        "--",
        "sh",
        "-c",
        r#"echo "$IOWATCH_THREADS $1" | tee -a "$0""#,
        &log,
        "-j{};$HOME *",
    ]);
    let ended = Process::spawn(&mut sweep).succeed();
    let expected = "prepare 3\n3 -j3;$HOME *\nprepare 1\n1 -j1;$HOME *\n";
    assert_eq!(fs::read_to_string(&log).unwrap(), expected);
    let counts: Vec<_> = ended.stdout.lines().map(|line| line.split(',').next().unwrap()).collect();
    assert_eq!(counts, ["threads", "1", "3"]);
    assert!(ended.stderr.contains("iowatch: [2/2] 1 thread: "), "{}", ended.stderr);
}

#[test]
fn a_failing_step_is_reported_and_keeps_the_earlier_ones() {
    let script = "test {} -lt 4 || { echo too many >&2; exit 3; }";
    let ended = Process::spawn(&mut sweep("--format json --threads 1,2,4,8", script)).wait();
    let message = "with 4 threads: sh failed (exit status: 3): too many";
    assert_eq!(ended.status.code(), Some(1));
    assert_eq!(ended.stderr.lines().last().unwrap(), format!("iowatch: {message}"));
    let verdict = ended.json().pop().unwrap();
    assert_eq!(
        (column(verdict["steps"].list(), "threads"), verdict["error"].text()),
        (vec![1, 2], message)
    );
}

/// Starts three processes that ignore SIGTERM: itself, a child, and an orphan in its own session.
fn stubborn(pids: &str) -> String {
    format!(
        "trap '' TERM INT; echo $$ >>{pids}; (setsid sleep 100 & echo $! >>{pids}); \
         sleep 100 & echo $! >>{pids}"
    )
}

#[test]
fn ctrl_c_leaves_no_process_and_keeps_the_results() {
    let scratch = Scratch::new();
    let (pids, page) = (scratch.file("pids"), scratch.file("sweep.html"));
    let script = format!("test {{}} = 1 && exit; {}; wait", stubborn(&pids));
    let process = Process::spawn(&mut sweep(&format!("--threads 1,2,3 -o {page}"), &script));
    wait_until("all three run", || {
        fs::read_to_string(&pids).is_ok_and(|pids| pids.lines().count() == 3)
    });
    process.signal(Signal::INT);
    let ended = process.wait();
    assert_all_gone(&pids, 3);
    assert_eq!((ended.status.code(), &*ended.stdout), (Some(1), ""));
    let page = fs::read_to_string(page).unwrap();
    assert!(page.contains("<svg") && page.contains("with 2 threads: interrupted"));
}

#[test]
fn ctrl_c_during_prepare_leaves_no_process() {
    let scratch = Scratch::new();
    let pids = scratch.file("pids");
    let script = format!("trap '' TERM; sleep 100 & echo $! >>{pids}; wait");
    let process = Process::spawn(
        iowatch("sweep --threads 1 --prepare").arg(script).args(["--", "true", "{}"]),
    );
    wait_until("it runs", || fs::read_to_string(&pids).is_ok_and(|pids| pids.ends_with('\n')));
    process.signal(Signal::INT);
    assert_eq!(process.wait().stderr, "iowatch: with 1 thread: interrupted\n");
    assert_all_gone(&pids, 1);
}

#[test]
fn no_process_outlives_its_step() {
    let scratch = Scratch::new();
    let pids = scratch.file("pids");
    // With 1 the shell leaves the others behind; with 2 it waits until --duration ends it.
    let script = format!("{}; test {{}} = 1 || wait", stubborn(&pids));
    let records = Process::spawn(&mut sweep("--format json --threads 1,2 --duration 2s", &script))
        .succeed()
        .json();
    assert_all_gone(&pids, 6);
    let ends: Vec<_> =
        records[..2].iter().map(|step| json!([step["stopped"], step["left_running"]])).collect();
    assert_eq!(ends, [json!([false, 2]), json!([true, 0])]);
    assert!(warning(&records[2], "left_running").contains("wait for them"));
}

#[test]
fn bad_input_gets_one_line_and_costs_no_earlier_result() {
    let scratch = Scratch::new();
    let (old, new) = (scratch.file("old.json"), scratch.file("new.json"));
    fs::write(&old, "earlier").unwrap();
    for (arguments, status, reason) in [
        ("--threads 1,0 -- true {}", 2, "a count must be at least 1"),
        ("--threads 1,,x -- true {}", 2, "'x' is not a count"),
        ("--threads 1 --threads auto -- true {}", 2, "cannot be mixed"),
        ("--threads 1 --duration 5 -- true {}", 2, "it needs a unit"),
        (&format!("--threads 1 -o {old} -- no-such-program {{}}"), 1, "no-such-program"),
        (&format!("--threads 1 -o {new} --prepare false -- true {{}}"), 1, "--prepare failed"),
        (&format!("--threads 1 -o {new}/x -- true {{}}"), 1, "cannot write"),
    ] {
        let ended = Process::spawn(&mut iowatch(&format!("sweep {arguments}"))).wait();
        assert_eq!(
            (ended.status.code(), ended.stderr.lines().count()),
            (Some(status), 1),
            "{ended:?}"
        );
        assert!(ended.stderr.contains(reason) && ended.stdout.is_empty(), "{ended:?}");
    }
    assert_eq!(fs::read_to_string(old).unwrap(), "earlier");
    assert!(!Path::new(&new).exists());

    let ended = Process::spawn(&mut iowatch("sweep --threads 1 -- true")).succeed();
    assert!(ended.stderr.starts_with("iowatch: warning: COMMAND has no {}"), "{ended:?}");
}

/// Each counter has a value or a reason, never both or neither.
#[track_caller]
fn assert_value_or_reason(counters: &Value) {
    assert!(counters.list().len() >= 8, "{counters}");
    for counter in counters.list() {
        assert_ne!(counter["value"].is_number(), counter["unavailable"].is_string(), "{counter}");
    }
}

#[test]
fn counters_reach_a_recordings_summary_and_sweep_steps() {
    let scratch = Scratch::new();
    // Each child's first touch of each page of the file is one fault.
    let touches = format!(
        "open {}; write 0 4096 2000; sleep 300; fork; poke 0 1 2000 4096; end",
        scratch.file("f")
    );
    let recording = scratch.file("recording");
    let mut record = iowatch(&format!("record -o {recording} --counters -i 100ms --"));
    Process::spawn(record.arg(program("load.c")).arg(&touches)).succeed();
    let mut report = iowatch(&format!("report {recording} --format json"));
    let summary = Run::new(Process::spawn(&mut report).succeed()).summary;
    assert_value_or_reason(&summary["counters"]);
    let faults = row(&summary["counters"], "name", "page_faults")["value"].float();
    assert_within("page faults", faults, 2000.0, 10.0);

    let (steps, _) = sweep_load("--threads 1 --counters", &touches, "sleep 1");
    assert_value_or_reason(&steps[0]["counters"]);
    let rate = row(&steps[0]["counters"], "name", "page_faults_per_second")["value"].float();
    assert_within("page faults", rate * steps[0]["duration_ns"].float() / 1e9, 2000.0, 15.0);
}
