//! `--calls`: counts, the two layers, and the explanation of slow calls.

use serde_json::{Value, json};

use crate::common::*;

#[test]
fn every_family_is_counted_by_call_and_file() {
    let disk = Disk::plain(64);
    let fs = disk.mount(Fs::Ext4);
    let (source, target) = (&fs.file("source"), &fs.file("target"));
    let steps =
        "write 0 4096 16; read 0 4096 9; fsync; fdatasync; fdatasync; aio 0 4096 3; uring 0 4096 4";
    let mut command = iowatch("--format json --calls -- sh -c");
    command.arg(r#""$0" "$1" >&2 && "$2" "$3" "$4""#).arg(program("load.c"));
    command.arg(format!("direct {source}; {steps}")).arg(program("calls.c")).args([source, target]);
    let run = Watch::spawn(&mut command).wait();

    let rows = run.summary["calls"].list();
    for (call, file, count, bytes) in [
        ("pwrite", source, 17, Some(16 * 4096)),
        ("pread", source, 9, Some(9 * 4096)),
        ("fsync", source, 1, None),
        ("fdatasync", source, 2, None),
        ("read", source, 2, Some(200)),
        ("readv", source, 3, Some(600)),
        ("preadv", source, 4, Some(800)),
        ("write", target, 5, Some(5 * 4096)),
        ("writev", target, 6, Some(1200)),
        ("pwritev", target, 7, Some(1400)),
        ("sendfile", target, 2, Some(600)),
        ("copy_file_range", target, 3, Some(1200)),
        ("splice", source, 4, Some(2000)),
        ("sync_file_range", target, 2, None),
    ] {
        let row = rows.iter().find(|row| row["call"] == call && row["file"] == **file);
        let row = row.unwrap_or_else(|| panic!("no {call} of {file} in {}", run.summary["calls"]));
        assert_eq!((row["count"].int(), row["bytes"].as_u64()), (count, bytes), "{row}");
        assert_eq!(row["errors"], u64::from(call == "pwrite"), "{row}");
        assert!((1..=row["time_ns"].int()).contains(&row["latency_ns"]["max"].int()), "{row}");
    }
    for (call, count) in [("syncfs", 1), ("msync", 3), ("io_submit", 3), ("io_uring_enter", 4)] {
        assert_eq!(row(&run.summary["calls"], "call", call)["count"], count, "{call}");
    }
    // The writes to pipes are left out.
    assert_eq!(row(&run.summary["calls"], "call", "write")["file"], **target);
}

#[test]
fn the_layers_explain_cache_hits_and_write_amplification() {
    let disk = Disk::plain(64);
    let fs = disk.mount(Fs::Ext4);
    let (data, log) = (fs.file("data"), fs.file("log"));
    load(&format!("direct {data}; write 0 {MIB}; open {log}; commit 0 512"));
    fs.sync();
    let steps =
        format!("open {data}; repeat 4; read 0 65536 16; end; open {log}; commit 512 512 40");
    let before = disk.settle();
    let (run, _) = Watch::follow(&format!("--calls -d {}", disk.name), Load::paused("", &steps));
    let gained = disk.settle() - before;

    let layers = &run.summary["layers"];
    let (read, write) = (&layers["read"], &layers["write"]);
    assert_eq!((read["calls"].int(), read["asked_bytes"].int()), (64, 4 * MIB), "{layers}");
    assert_eq!(read["device"]["bytes"], gained.read.bytes);
    assert_within("the hit share", layers["cache_hit_percent"].float(), 75.0, 1.0);
    assert_eq!((write["calls"].int(), write["asked_bytes"].int()), (40, 40 * 512), "{layers}");
    assert_eq!(write["origins"]["sync"]["bytes"], 40 * 4096);
    assert_eq!((layers["syncs"].int(), layers["flushes"].int()), (40, gained.flush.count));
    let written = write["device"]["bytes"].int() + layers["shared_journal"]["bytes"].int();
    assert_eq!(written, gained.write.bytes, "{layers}");
    let amplification = written as f64 / (40.0 * 512.0);
    assert_within("the amplification", layers["write_amplification"].float(), amplification, 0.1);
}

#[test]
fn a_slow_read_and_a_major_fault_are_each_explained() {
    let disk = Disk::serial(64);
    let fs = disk.mount(Fs::Ext4);
    let file = fs.file("data");
    load(&format!("direct {file}; write 0 {MIB}; fsync"));
    let delay = stretched(200);
    disk.faults().add(Rule::delay(ms(delay)).op(Op::Read));
    // The second of each finds the page in the cache.
    let steps = "repeat 2; read 0 4096; touch 524288 4096; end";
    let load = Load::paused(&format!("open {file}; random"), steps);
    let (run, reports) = Watch::follow("--calls --slow 150ms", load);

    let calls = run.all("slow_call");
    let kinds: Vec<_> = calls.iter().map(|call| call["call"].text()).collect();
    assert_eq!(kinds, ["pread", "page_fault"]);
    for call in &calls {
        assert_eq!((&call["tid"], call["file"].text()), (&reports[0]["tid"], &*file), "{call}");
        let disk = call["waits_ns"]["disk"].int();
        assert!((delay * MS * 95 / 100..=call["latency_ns"].int()).contains(&disk), "{call}");
        assert!(call["culprits"].list().is_empty() && call["stack"].is_null(), "{call}");
    }
    let latency: u64 = calls.iter().map(|call| call["latency_ns"].int()).sum();
    assert!((2 * delay * MS..=reports[0]["io_ns"].int()).contains(&latency));
}

#[test]
fn a_fault_that_waits_for_anothers_request_has_its_file() {
    let disk = Disk::parallel(128);
    // btrfs lets nobody change a page while it is written.
    let fs = disk.mount(Fs::Btrfs);
    let (written, read) = (fs.file("written"), fs.file("read"));
    load(&format!("direct {read}; write 0 65536; fsync; uncache; open {written}; write 0 4096"));
    let steps = format!("open {written}; poke 0 4096; gate; open {read}; touch 0 4096");
    let mut faulter = Load::paused("", &steps);
    let watch = Watch::start(&format!("--calls --slow 150ms --pid {}", faulter.pid()));
    let flusher = command(&format!("sync --file-system {}", fs.path));
    let reader = Load::command(&format!("open {read}; read 0 4096"));
    for (op, mut first) in [(Op::Write, flusher), (Op::Read, reader)] {
        disk.faults().add(Rule::hold().op(op));
        let first = Process::spawn(&mut first);
        disk.faults().wait_until_holding(1);
        faulter.open_gate();
        let stat = format!("/proc/{}/stat", faulter.pid());
        wait_until("it waits", || std::fs::read_to_string(&stat).unwrap().contains(") D "));
        std::thread::sleep(ms(stretched(100) + 200));
        disk.faults().clear();
        first.succeed();
        if op == Op::Write {
            faulter.at_gate();
        }
    }
    faulter.finish();
    let run = watch.wait();

    let faults = run.all("slow_call").into_iter().filter(|call| call["call"] == "page_fault");
    assert_eq!(
        Vec::from_iter(faults.map(|call| call["file"].as_str())),
        [Some(&*written), Some(&*read)]
    );
}

#[test]
fn reads_of_a_device_that_miss_the_cache_are_no_hits() {
    let disk = Disk::plain(16);
    let load = Load::paused(
        &format!("open {}; uncache; random", disk.path),
        "repeat 4; read 0 4096 8; end",
    );
    let (run, _) = Watch::follow(&format!("--calls -d {}", disk.name), load);
    assert_eq!(run.summary["layers"]["cache_hit_percent"], 75.0, "{}", run.summary["layers"]);
}

#[test]
fn a_sync_blames_whoever_dirtied_its_pages_and_keeps_its_own() {
    let disk = Disk::serial(128);
    let fs = disk.mount(Fs::Ext4);
    disk.faults().limit(24 * MIB);
    let (watch, unmount) =
        (Watch::start(&format!("--why -d {}", disk.name)), format!("umount {}", fs.path));
    // The step, and the mebibytes that another program and the caller have dirtied in one file.
    let cases = [
        ("syncfs", 8, 0),
        ("fsync", 8, 0),
        ("fdatasync", 9, 3),
        ("syncfs", 0, 8),
        (&*unmount, 8, 0),
    ];
    let played = Vec::from_iter(cases.iter().enumerate().map(|(number, &(step, theirs, own))| {
        let file = fs.file(&format!("data{number}"));
        let write = |from: u64, count: u64| match count {
            0 => String::new(),
            _ => format!("write {} {MIB} {count};", from * MIB),
        };
        let dirtier =
            load(&format!("name dirtier{number}; open {file}; {} sleep 1", write(0, theirs)));
        let open = if step == unmount { String::new() } else { format!("open {file};") };
        let write = format!("{open} {}", write(theirs, own));
        (file, dirtier, load(&format!("name syncer{number}; {write} {step}")))
    }));
    let run = watch.stop();

    for ((_, theirs, own), (file, dirtier, syncer)) in cases.into_iter().zip(played) {
        let calls = run.all("slow_call").into_iter().filter(|it| it["pid"] == syncer["pid"]);
        let call = calls.max_by_key(|call| call["latency_ns"].int()).expect("a slow call");
        // The rest of a mebibyte is metadata.
        assert_eq!(call["own_bytes"].int() / MIB, own, "{call}");
        let culprits = call["culprits"].list().iter().filter(|it| it["bytes"].int() >= MIB);
        let culprits = culprits.map(|it| json!([it["pid"], it["file"], it["bytes"]]));
        let expected = (theirs > 0).then(|| json!([dirtier["pid"], file, theirs * MIB]));
        assert_eq!(Vec::from_iter(culprits), Vec::from_iter(expected), "{call}");

        let expected = if theirs > 0 { &dirtier["pid"] } else { &Value::Null };
        let findings = run.summary["findings"].list().iter();
        let mut blaming =
            findings.filter(|it| it["victim"]["pid"] == syncer["pid"] && it["kind"] == "neighbour");
        let blamed = blaming.next().map_or(&Value::Null, |it| &it["culprit"]["pid"]);
        assert_eq!(blamed, expected, "{call}\n{}", run.summary["findings"]);
        // With a mix, the longest sleep may be for either's pages.
        if let Some(last) =
            call["chain"].as_array().and_then(|it| it.last()).filter(|_| own * theirs == 0)
        {
            assert_eq!(&last["culprits"][0]["pid"], expected, "{call}");
        }
    }
}

/// Watches SQLite commit for as long as `busy` says, given the number of commits so far.
fn watch_sqlite(fs: &Mount, mut busy: impl FnMut(u32) -> bool) -> (Run, Value) {
    let mut sqlite =
        Process::spawn(&mut command(&format!("sqlite3 -bail {}", fs.file("orders.db"))));
    let pid = sqlite.pid;
    let mut execute = |statements: &str| {
        sqlite.send(&format!("{statements}; SELECT 'done';\n"));
        sqlite.stdout.find(|line| line == "done\n").expect("SQLite's answer");
    };
    // Otherwise its log has an index in a mapped file, and may stall in a fault on that instead.
    execute("PRAGMA locking_mode = EXCLUSIVE");
    execute("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE orders(item)");
    let watch = Watch::start(&format!("--calls --slow 30ms --pid {pid}"));
    let mut longest = 0;
    for _ in (0..).take_while(|&commits| busy(commits)) {
        let start = std::time::Instant::now();
        execute("INSERT INTO orders VALUES (randomblob(100))");
        longest = longest.max(start.elapsed().as_nanos() as u64);
    }
    let run = watch.stop();

    let calls = run.all("slow_call").into_iter();
    let worst = calls.max_by_key(|call| call["latency_ns"].int()).expect("a slow call").clone();
    assert_eq!((worst["pid"].int(), worst["comm"].text()), (pid.into(), "sqlite3"));
    assert!(worst["latency_ns"].int() <= longest, "{worst} outlasts a commit of {longest} ns");
    assert_eq!(worst["file"], fs.file("orders.db-wal"));
    (run, worst)
}

#[test]
fn sqlite_stalls_behind_a_neighbour_who_is_named() {
    let disk = Disk::serial(128);
    let fs = disk.mount(Fs::Ext4);
    disk.faults().limit(8 * MIB);
    let tar = fs.file("backup.tar");
    let (mut backup, mut flush) = (Value::Null, None);
    let (run, worst) = watch_sqlite(&fs, |_| {
        let start = || {
            backup = load(&format!("name backup; open {tar}; write 0 {MIB} 12"));
            // This wakes the flusher thread now, as its timer would within half a minute.
            Process::spawn(&mut command(&format!("sync --file-system {}", fs.path)))
        };
        flush.get_or_insert_with(start).is_running()
    });

    // The flusher takes SQLite's log too, so the stall may come in the next write to that.
    assert!(["fsync", "fdatasync", "pwrite"].contains(&worst["call"].text()), "{worst}");
    let waits = &worst["waits_ns"];
    let explained = waits["disk"].int() + waits["journal"].int();
    assert!(explained >= 200 * MS && explained >= worst["latency_ns"].int() * 8 / 10, "{worst}");
    let culprit = &worst["culprits"][0];
    assert_eq!((&culprit["pid"], culprit["comm"].text()), (&backup["pid"], "backup"), "{worst}");
    assert_eq!((culprit["file"].text(), culprit["origin"].text()), (&*tar, "writeback"));
    assert_eq!(culprit["exited"], true);
    assert!(culprit["bytes"].int() >= worst["served_bytes"].int() * 9 / 10, "{worst}");
    assert_eq!(run.findings()[0], "neighbour", "{}", run.summary["findings"]);
    assert!(run.summary["findings"][0]["text"].text().contains("backup"));
}

#[test]
fn sqlite_alone_on_a_slow_disk_blames_nobody() {
    let disk = Disk::serial(128);
    let fs = disk.mount(Fs::Ext4);
    disk.faults().add(Rule::delay(ms(20)).op(Op::Write));
    let (run, worst) = watch_sqlite(&fs, |commits| commits < 5);

    assert!(["fsync", "fdatasync"].contains(&worst["call"].text()), "{worst}");
    for call in run.all("slow_call") {
        assert!(call["culprits"].list().is_empty(), "{call}");
    }
    assert!(!run.findings().contains(&"neighbour"), "{}", run.summary["findings"]);
}
