//! `--format prometheus` and `--textfile`.

use std::fs;

use crate::common::*;
use crate::monitoring::*;

fn wait_for_writes(file: &str, disk: &Disk, count: f64) {
    wait_until("the textfile has the writes", || {
        fs::read_to_string(file)
            .is_ok_and(|text| writes(&text, "requests_total", disk) == Some(count))
    });
}

#[test]
fn one_snapshot_has_what_diskstats_gained() {
    let disk = Disk::serial(16);
    disk.faults().add(Rule::delay(ms(300)).op(Op::Write).every(50));
    let options =
        format!("--format prometheus --slow 300ms -i 100ms --duration 60s -d {} --", disk.name);
    let script = format!("direct {}; write 0 8192 100", disk.path);
    let before = disk.stats();
    let mut command = iowatch(&options);
    command.args(["sh", "-c", r#""$0" "$1" >/dev/null"#]).arg(program("load.c")).arg(script);
    // Under sudo the command would run as the caller, who cannot open the disk.
    command.env_remove("SUDO_UID").env_remove("SUDO_GID").env_remove("SUDO_USER");
    let text = Process::spawn(&mut command).succeed().stdout;
    let gained = (disk.stats() - before).write;

    check_metrics(&text);
    let names = [
        "requests_total",
        "request_duration_seconds_count",
        "request_bytes_total",
        "slow_requests_total",
    ];
    let expected = [gained.count, 100, gained.bytes, 2].map(|count| Some(count as f64));
    assert_eq!(names.map(|name| writes(&text, name, &disk)), expected, "{text}");
    assert!(writes(&text, "request_duration_seconds_sum", &disk).unwrap() >= 0.6);
    assert_eq!(sample(&text, "iowatch_slow_threshold_seconds"), Some(0.3));
}

#[test]
fn without_a_duration_it_prints_after_one_interval() {
    let text = Process::spawn(&mut iowatch("--format prometheus -i 200ms")).succeed().stdout;
    check_metrics(&text);
    assert_eq!(text.matches("# TYPE iowatch_build_info").count(), 1);
    assert!(sample(&text, "iowatch_cpu_seconds_total").unwrap() > 0.0);
}

#[test]
fn node_exporter_serves_it_whole_while_it_is_rewritten() {
    let (disk, folder) = (Disk::serial(16), Scratch::new());
    disk.faults().add(Rule::delay(ms(5)).op(Op::Write));
    let file = folder.file("iowatch.prom");
    // A service's umask must not keep node_exporter out.
    let mut strict = command("sh -c");
    strict.args([
        r#"umask 077; exec "$@""#,
        "sh",
        IOWATCH,
        "--interval",
        "10ms",
        "--textfile",
        &file,
    ]);
    let mut writer =
        Load::start(&format!("name a\"b\\n\x1b; direct {}; gate; write 0 4096 300", disk.path));
    writer.at_gate();
    let watch = Watch::spawn(strict.args(["--format", "json", "--pid", &writer.pid().to_string()]));
    wait_until("there is a textfile", || fs::exists(&file).unwrap());
    let exporter = Server::node_exporter(&folder.path);

    writer.open_gate();
    let mut counts = vec![0.0];
    wait_until("node_exporter has all the writes", || {
        let text = exporter.metrics();
        assert_eq!(sample(&text, "node_textfile_scrape_error"), Some(0.0));
        assert!(text.contains("iowatch_cgroup_info"), "the end of the file is missing: {text}");
        counts.extend(writes(&text, "requests_total", &disk));
        counts.last() == Some(&300.0)
    });
    counts.dedup();
    assert!(counts.is_sorted() && counts.len() > 5, "{counts:?}");

    let tid = writer.finish()[0]["tid"].int();
    let run = watch.wait();
    check_metrics(&fs::read_to_string(&file).unwrap());
    assert_eq!(fs::read_dir(&folder.path).unwrap().count(), 1);
    let labels = format!(r#"comm="a\"b\\n\\u{{1b}}",pid="{tid}",reason="disk",tid="{tid}""#);
    let text = exporter.metrics();
    run.assert_timed(&disk.name, "write");
    let timed = 300.0 - run.op(&disk.name, "write")["untimed"].float();
    assert_eq!(writes(&text, "request_duration_seconds_count", &disk), Some(timed));
    let wait = sample(&text, &format!("iowatch_thread_io_wait_seconds_total{{{labels}}}"));
    let summary = run.thread(tid)["waits_ns"]["disk"].float() / 1e9;
    assert_within("the thread's wait", wait.expect(&text), summary, 0.001);
}

#[test]
fn a_full_folder_keeps_the_old_file_and_loses_no_count() {
    let (disk, small) = (Disk::plain(16), Mount::at_scratch("-t tmpfs -o size=512k tmpfs"));
    let (file, filler) = (small.file("iowatch.prom"), small.file("filler"));
    let options = format!("-i 50ms -d {} --textfile {file}", disk.name);
    let mut watch = Watch::start(&options);
    load(&format!("direct {}; write 0 4096 10", disk.path));
    wait_for_writes(&file, &disk, 10.0);

    // A write in progress frees the old file's room afterwards, so fill it until one fails.
    let mut filling = fs::File::create(&filler).unwrap();
    wait_until("iowatch warns", || {
        std::io::copy(&mut std::io::repeat(0), &mut filling).unwrap_err();
        watch.0.stderr.so_far().contains("no space left")
    });
    load(&format!("direct {}; write 0 4096 5", disk.path));
    assert_refused(&options, 1, "no space left");
    let old = fs::read_to_string(&file).unwrap();
    check_metrics(&old);
    assert_eq!(writes(&old, "requests_total", &disk), Some(10.0));

    filling.set_len(0).unwrap();
    wait_for_writes(&file, &disk, 15.0);
    let stderr = watch.stop().stderr;
    assert_eq!(stderr.matches("no space left").count(), 1, "{stderr}");
    assert!(stderr.contains("up to date again"), "{stderr}");
    assert_eq!(fs::read_dir(&small.path).unwrap().count(), 2);
}

#[test]
fn a_folder_that_hangs_holds_up_nothing_else() {
    let (disk, home) = (Disk::plain(16), Disk::plain(32));
    let folder = home.mount(Fs::Ext4);
    let file = folder.file("iowatch.prom");
    let options = format!("-q -i 10ms -d {} --listen 0 --textfile {file}", disk.name);
    let server = Server::iowatch(&mut iowatch(&options));

    let frozen = undo(|| drop(command("fsfreeze --unfreeze").arg(&folder.path).output()));
    run(&format!("fsfreeze --freeze {}", folder.path));
    load(&format!("direct {}; repeat 100; write 0 4096; sleep 10; end", disk.path));
    wait_until("the server has the writes", || {
        writes(&server.metrics(), "requests_total", &disk) == Some(100.0)
    });
    assert_eq!(sample(&server.metrics(), r#"iowatch_lost_total{cause="output"}"#), Some(0.0));
    drop(frozen);
    wait_for_writes(&file, &disk, 100.0);
    server.terminate();
}

#[test]
fn a_bad_path_is_refused_at_the_start() {
    let (folder, read_only) = (Scratch::new(), Mount::at_scratch("-t tmpfs -o ro tmpfs"));
    let pipe = folder.file("pipe.prom");
    run(&format!("mkfifo {pipe}"));
    assert_refused(&format!("--textfile {}", folder.file("no/iowatch.prom")), 1, "does not exist");
    assert_refused(&format!("--textfile {}", folder.path), 1, "is a folder");
    assert_refused(&format!("--textfile {pipe}"), 1, "not a regular file");
    assert_refused(&format!("--textfile {}", read_only.file("iowatch.prom")), 1, "read-only");
}
