//! `iowatch diff` on real runs.

use serde_json::{Value, json};

use crate::common::*;

const VERSION_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/report/version1.iow");

#[track_caller]
fn diff(arguments: &str) -> Value {
    Process::spawn(&mut iowatch(&format!("diff --format json {arguments}")))
        .succeed()
        .json()
        .remove(0)
}

#[test]
fn runs_are_compared_across_restarts_lengths_and_ranges() {
    let (disk, scratch, cgroup) = (Disk::serial(64), Scratch::new(), Cgroup::new());
    let fs = disk.mount(Fs::Ext4);
    let file = fs.file("orders.db");
    load(&format!("direct {file}; write 0 {MIB} 8; fsync"));
    disk.faults().limit(16 * MIB);
    disk.faults().add(Rule::delay(ms(2)));
    let reads = |count: u64| {
        format!("name orders; direct {file}; repeat {count}; read 0 4096; sleep 5; end")
    };
    let record = |name: &str, script: &str| {
        let path = scratch.file(name);
        let mut record = iowatch(&format!("record --calls -d {} -o {path} --", disk.name));
        Process::spawn(record.arg(program("load.c")).arg(script)).succeed();
        path
    };
    let (monday, tuesday) = (record("monday", &reads(60)), record("tuesday", &reads(150)));
    let backup =
        format!("fork; name backup; direct {}; sleep 600; read 0 {MIB} 16; end", disk.path);
    let night = record("night", &format!("{backup}; {}", reads(110)));
    cgroup.limit_iops(&disk.name, 20);
    let limited = record("limited", &format!("{} {}", cgroup.enter(), reads(12)));
    disk.faults().add_first(Rule::delay(ms(10)));
    let worn = record("worn", &reads(40));

    let said = |before: &str, after: &str| {
        let diff = diff(&format!("{before} {after}"));
        let (first, culprit) = (&diff["findings"][0], &diff["findings"][0]["culprit"]);
        let culprit = [&culprit["comm"], &culprit["cgroup"], &culprit["device"]];
        json!([
            diff["verdict"],
            first["kind"],
            first["victim"]["comm"],
            culprit.iter().find(|it| !it.is_null())
        ])
    };
    let range = |range: &str| format!("{night}@{range}");
    for (before, after, expected) in [
        (&monday, &tuesday, json!(["same", null, null, null])),
        (&tuesday, &monday, json!(["same", null, null, null])),
        (&monday, &night, json!(["slower", "neighbour", "orders", "backup"])),
        (&night, &tuesday, json!(["faster", "neighbour", "orders", "backup"])),
        (&monday, &limited, json!(["slower", "io_limit", "orders", cgroup.path])),
        (&tuesday, &worn, json!(["slower", "device", "orders", disk.name])),
        (
            &range("..500ms"),
            &range("700ms..1.5s"),
            json!(["slower", "neighbour", "orders", "backup"]),
        ),
        (&monday, &range("0..500ms"), json!(["same", null, null, null])),
    ] {
        assert_eq!(said(before, after), expected, "{:#}", diff(&format!("{before} {after}")));
    }

    let changes = diff(&format!("{monday} {worn}"))["changes"].clone();
    for (scope, name, figure) in [
        ("device", &disk.name, "read_latency_ns"),
        ("process", &"orders".into(), "stalled_per_request_ns"),
        ("call", &format!("pread({file})"), "latency_ns"),
        ("file", &file, "latency_ns"),
    ] {
        let is_it =
            |it: &&Value| it["scope"] == scope && it["name"] == *name && it["figure"] == figure;
        let change = changes
            .list()
            .iter()
            .find(is_it)
            .unwrap_or_else(|| panic!("no {scope} in {changes:#}"));
        assert_within(scope, change["after"].float() - change["before"].float(), 8e6, 20.0);
    }
    let text = Process::spawn(&mut iowatch(&format!("diff {monday} {night}"))).succeed().stdout;
    assert!(text.contains("VERDICT    Slower. orders/") && text.contains("Limit backup"), "{text}");
}

#[test]
fn the_service_leads_and_a_backup_that_never_waits_has_a_row() {
    let (disk, scratch) = (Disk::serial(64), Scratch::new());
    let fs = disk.mount(Fs::Ext4);
    let (database, tar, night) =
        (fs.file("orders.db"), fs.file("backup.tar"), scratch.file("night"));
    disk.faults().limit(16 * MIB);
    let backup = format!("fork; name backup; open {tar}; write 0 {MIB} 12; end; join");
    let sync = format!("fork; name sync; open {tar}; syncfs; end");
    let orders = format!("name orders; open {database}; repeat 80; commit 0 4096; sleep 20; end");
    let mut record = iowatch(&format!("record --why -d {} -o {night} --", disk.name));
    Process::spawn(
        record
            .arg(program("load.c"))
            .arg(format!("fork; sleep 900; {backup}; {sync}; end; {orders}")),
    )
    .succeed();

    let ranges = format!("{night}@..800ms {night}@800ms..");
    let diff = diff(&ranges);
    let (first, rows) = (&diff["findings"][0], &diff["changes"]);
    assert_eq!(
        json!([diff["verdict"], first["victim"]["comm"], first["culprit"]["comm"]]),
        json!(["slower", "orders", "backup"]),
        "{diff:#}"
    );
    assert_eq!(
        json!([rows[0]["name"], rows[1]["name"], rows[1]["figure"], rows[1]["before"]]),
        json!(["orders", "backup", "bytes_per_second", 0.0]),
        "{diff:#}"
    );
    let bytes = rows[1]["after"].float() * diff["after"]["duration_ns"].float() / 1e9;
    assert_within("the backup's bytes", bytes, (12 * MIB) as f64, 2.0);
    let print = |format: &str| {
        Process::spawn(&mut iowatch(&format!("diff {ranges} --format {format}"))).succeed().stdout
    };
    let (text, page) = (print("text"), print("html"));
    assert!(
        text.lines().any(|line| line.split_whitespace().take(2).eq(["backup", "bytes"])),
        "{text}"
    );
    assert!(page.contains("<strong>backup</strong> bytes, new"), "{page}");
}

#[test]
fn format_1_is_compared_and_its_names_stay_text() {
    assert_eq!(diff(&format!("{VERSION_1} {VERSION_1}"))["verdict"], "same");
    let (scratch, ranges) = (Scratch::new(), format!("{VERSION_1}@..1s {VERSION_1}@1s.."));
    let text = Process::spawn(&mut iowatch(&format!("diff {ranges}"))).succeed().stdout;
    assert!(text.contains("<b>;") && !text.contains('\u{1b}'), "{text}");
    Process::spawn(&mut iowatch(&format!("diff {ranges} -o {}", scratch.file("diff.html"))))
        .succeed();
    let page = std::fs::read_to_string(scratch.file("diff.html")).unwrap();
    assert!(page.contains("&lt;/script&gt;") && page.matches("</script>").count() == 1, "{page}");
}

#[test]
fn bad_arguments_say_why_and_destroy_nothing() {
    let scratch = Scratch::new();
    let file = scratch.file("at@home.iow");
    std::fs::copy(VERSION_1, &file).unwrap();
    assert_eq!(diff(&format!("{file} {file}@0.."))["verdict"], "same");
    for (after, status, why) in [
        ("@5..7", 2, "needs a unit"),
        ("@1s", 2, "FROM..TO"),
        ("@1s..500ms", 2, "its end must be later than its start"),
        ("@1h..", 1, "outside"),
        (".missing", 1, "No such file"),
        (&format!(" -o {file}"), 2, "names one of the recordings"),
    ] {
        let ended = Process::spawn(&mut iowatch(&format!("diff {file} {file}{after}"))).wait();
        assert!(ended.status.code() == Some(status) && ended.stderr.contains(why), "{ended:?}");
    }
    assert_eq!(std::fs::read(file).unwrap(), std::fs::read(VERSION_1).unwrap());
}
