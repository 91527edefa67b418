//! Breaks each optional feature on purpose. Only that feature must be lost, every output must say
//! so, and requests must still be counted.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::common::*;

/// What to rename, and the features that must then go.
const BREAKS: &[(&str, &str)] = &[
    ("block_device.__bd_flags block_device.bd_partno", "partitions"),
    ("btf_trace_block_bio_remap", "stacked_devices"),
    ("btf_trace_block_bio_frontmerge", "merges"),
    ("bio.bi_end_io", "origins page_cache writeback direct_files deferred"),
    ("bvec_iter.bi_offset bvec_iter.bi_bvec_done", "page_cache writeback"),
    ("btf_trace_writeback_dirty_folio", "writeback"),
    ("dentry.d_parent", "files"),
    ("iomap_dio.iocb", "direct_files"),
    ("swait_queue.task", "deferred"),
    ("css_set.dfl_cgrp", "cgroups"),
    ("signal_struct.live", "processes ancestry earlier_waits replies"),
    ("task_struct.real_parent", "ancestry"),
    (
        "kallsyms_lookup_name",
        "origins page_cache writeback direct_files deferred wait_reasons wait_sites locks io_limits memory stops why mutexes backpressure replies",
    ),
    ("nameidata.name", "wait_sites locks io_limits memory stops why mutexes backpressure replies"),
    ("inode.i_flctx", "locks"),
    ("blkcg.blkg_list", "io_limits"),
    ("btf_trace_mm_vmscan_direct_reclaim_end", "memory"),
    ("btf_trace_sched_waking", "why mutexes backpressure replies"),
    ("btf_trace_signal_generate", "stops"),
    ("pid_namespace.idr", "mutexes"),
    ("file.f_mode", "backpressure replies"),
    ("btf_trace_sk_data_ready", "replies"),
    ("task_struct.io_uring", "async_waits"),
    ("task_struct.on_cpu", "earlier_waits"),
    ("blk_mq_tags.rqs", "earlier_requests"),
    ("request.ref", "missed_events"),
    ("btf_trace_sched_wakeup_new", "sched why mutexes backpressure replies"),
    ("btf_trace_sys_exit", "calls stacks"),
    ("mm_struct.exec_vm", "stacks"),
];

fn missing(record: &Value) -> String {
    Vec::from_iter(record["missing"].list().iter().map(|it| it["feature"].text())).join(" ")
}

/// Returns the features that were wanted.
#[track_caller]
fn assert_only_these_go(btf: &Btf, expected: &str) -> BTreeSet<String> {
    let (disk, folder) = (Disk::plain(64), Scratch::new());
    let fs = disk.mount(Fs::Ext4);
    let (file, metrics) = (fs.file("data"), folder.file("metrics.prom"));
    // Other processes' stacks are not this test's to take.
    let calls = if expected.contains("stacks") { "--stacks" } else { "--calls" };
    let options = format!("--format json --why {calls} -i 50ms --textfile {metrics}");
    let mut watch = Watch::spawn(&mut btf.iowatch(&options));
    let before = disk.settle();
    let writer =
        load(&format!("open {file}; write 0 65536; direct {file}; aio 0 4096 5; commit 0 4096"));
    let dirtier = load(&format!("open {file}; write {MIB} 8192"));
    fs.sync();
    let gained = disk.settle() - before;
    watch.next("interval", |_| true);
    wait_until("there are metrics", || {
        std::fs::read_to_string(&metrics).is_ok_and(|it| it.contains("feature_"))
    });
    let metrics = std::fs::read_to_string(&metrics).unwrap();
    let run = watch.stop();

    assert_eq!([missing(&run.records[0]), missing(&run.summary)], [expected; 2], "{}", run.stderr);
    run.assert_settled(&disk.name, gained);
    assert!(run.process(writer["pid"].int())["requests"].int() >= 7, "without {expected}");
    let line = run.stderr.lines().next().unwrap();
    assert!(expected.split(' ').all(|it| line.contains(&format!(" {it} ("))), "{line}");
    assert_eq!(run.stderr.lines().count(), 2, "{}", run.stderr);

    // Writeback is its dirtier's or nobody's, and never the flusher's.
    let has = |feature| !expected.split(' ').any(|it| it == feature);
    let processes = run.summary["processes"].list();
    let dirtied = processes
        .iter()
        .find(|row| row["pid"] == dirtier["pid"])
        .map_or(0, |row| bytes_by(row, "writeback sync"));
    assert_eq!(dirtied, if has("writeback") { 8192 } else { 0 }, "without {expected}");
    assert!(
        has("writeback") || run.summary["unowned"]["bytes"].int() >= 8192,
        "without {expected}"
    );

    let series = metrics
        .lines()
        .filter_map(|line| line.strip_prefix("iowatch_feature_available{feature=\""));
    let checked = series.map(|series| {
        let (feature, value) = series.split_once("\"} ").unwrap();
        assert_eq!(value, if has(feature) { "1" } else { "0" }, "{feature} without {expected}");
        feature.to_owned()
    });
    assert_eq!(
        metrics.contains("reason=\"journal\""),
        has("wait_reasons") && metrics.contains("reason=")
    );
    checked.collect()
}

#[test]
fn a_feature_whose_field_or_tracepoint_is_gone_is_dropped_alone() {
    let check = |breaks: &[(&str, &str)]| {
        let wanted = breaks
            .iter()
            .map(|(paths, expected)| assert_only_these_go(&Btf::read().rename(paths), expected));
        BTreeSet::from_iter(wanted.flatten())
    };
    let (first, second) = BREAKS.split_at(BREAKS.len() / 2);
    let wanted = std::thread::scope(|scope| {
        let other = scope.spawn(|| check(first));
        &check(second) | &other.join().unwrap()
    });
    let broken = BREAKS.iter().flat_map(|(_, features)| features.split(' '));
    assert_eq!(wanted, broken.chain(["namespace_ids"]).map(String::from).collect());
}

#[test]
fn so_is_one_that_the_verifier_refuses() {
    assert_only_these_go(&Btf::read().misplace("task_struct.cgroups"), "cgroups");
}

#[test]
fn ids_that_cannot_be_translated_into_a_namespace_are_unknown() {
    let (disk, btf) = (Disk::plain(16), Btf::read().rename("pid.numbers"));
    let options = format!("--format json --slow 0 -d {} --duration 2s", disk.name);
    let watch = Watch::spawn(&mut btf.iowatch_in("--pid --fork --mount-proc", &options));
    load(&format!("name reader; direct {}; read 0 4096 3", disk.path));
    let run = watch.wait();

    assert_eq!(missing(&run.summary), "namespace_ids mutexes");
    let marked = Vec::from_iter(run.all("slow").iter().map(|it| json!([it["comm"], it["pid"]])));
    assert_eq!(marked, vec![json!(["reader", null]); 3]);
}

#[test]
fn doctor_and_every_form_of_a_recording_say_what_is_missing() {
    let (folder, btf) = (Scratch::new(), Btf::read().rename("task_struct.io_uring"));
    let (file, reason) = (folder.file("run.iow"), "the kernel has no task_struct.io_uring");
    let doctor = Process::spawn(&mut btf.iowatch("doctor")).succeed().stdout;
    assert!(doctor.contains(&format!("no       Async waits       {reason}")), "{doctor}");

    let disk = Disk::serial(16);
    disk.faults().add(Rule::delay(ms(5)));
    let mut recorder = btf.iowatch(&format!("record -o {file} --"));
    recorder
        .arg(program("load.c"))
        .arg(format!("direct {}; read 0 4096; aio 0 4096 100", disk.path));
    let live = Process::spawn(&mut recorder).succeed().stdout;
    let report = |format: &str| run(&format!("{IOWATCH} report {file} --format {format}"));
    for text in [live, report("text")] {
        assert!(text.contains(&format!("MISSING async_waits: {reason}")), "{text}");
        // It did nothing but wait for I/O, which went unseen.
        assert!(!text.contains("ot I/O-bound"), "{text}");
    }
    assert!(report("html").contains(reason));
    let csv = report("csv");
    let rows = csv::Reader::from_reader(csv.as_bytes()).into_deserialize();
    let rows: Vec<std::collections::HashMap<String, String>> = rows.map(Result::unwrap).collect();
    assert_eq!(
        [&rows[1]["type"], &rows[1]["name"], &rows[1]["text"]],
        ["missing", "async_waits", reason]
    );
    let thread = rows.iter().rfind(|row| row["type"] == "thread").unwrap();
    assert_eq!([&thread["async_wait_ns"], &thread["journal_wait_ns"]], ["", "0"]);
}

#[test]
fn a_filter_that_needs_a_missing_feature_is_refused() {
    let own = std::process::id();
    for (path, options, words) in [
        ("css_set.dfl_cgrp", "--cgroup /".to_owned(), "--cgroup needs cgroups"),
        ("signal_struct.live", format!("--pid {own}"), "--pid needs processes"),
        ("task_struct.real_parent", format!("--pid {own} --children"), "--children needs ancestry"),
        (
            "btf_trace_sched_wakeup_new",
            "sweep --threads 1,2 -- true {}".into(),
            "sweep needs sched",
        ),
    ] {
        let btf = Btf::read().rename(path);
        let ended = Process::spawn(&mut btf.iowatch(&options)).wait();
        assert!(ended.status.code() == Some(1) && ended.stderr.contains(words), "{ended:?}");
    }
}
