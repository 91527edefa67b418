//! The verdict on a real database, under filters, and as people read it.

use std::thread::sleep;

use serde_json::json;

use crate::common::*;

/// Runs a program of Debian's PostgreSQL as nobody, since it refuses root.
fn postgres(line: &str, cgroup: &Cgroup) -> Process {
    let versions = std::fs::read_dir("/usr/lib/postgresql").expect("PostgreSQL");
    let programs =
        versions.map(|it| it.unwrap().path().join("bin")).filter(|it| it.join("postgres").exists());
    let nobody = "setpriv --reuid 65534 --regid 65534 --clear-groups";
    let script = format!(
        "{} exec {nobody} {}/{line}",
        cgroup.enter_in_shell(),
        programs.max().unwrap().display()
    );
    Process::spawn(command("sh -c").arg(script).current_dir("/"))
}

#[test]
fn tar_is_the_neighbour_of_all_of_postgresqls_backends_through_the_one_that_flushes() {
    let (disk, cgroup, scratch) = (Disk::serial(256), Cgroup::new(), Scratch::new());
    let (fs, [service, clients]) =
        (disk.mount(Fs::Ext4), ["db", "clients"].map(|it| cgroup.child(it)));
    let (data, socket) = (fs.file("data"), &fs.path);
    std::os::unix::fs::chown(socket, Some(65534), None).unwrap();
    postgres(&format!("initdb --no-sync --wal-segsize 1 -A trust {data}"), &service).succeed();
    let mut server =
        postgres(&format!("postgres -D {data} -k {socket} -h '' -c autovacuum=off"), &service);
    server.stderr.find(|line| line.contains("ready to accept")).expect("a server");
    let pgbench = |options| postgres(&format!("pgbench -h {socket} {options} postgres"), &clients);
    pgbench("-i").succeed();
    load(&format!("open {}; write 0 {MIB} 48", scratch.file("source")));
    fs.sync();
    disk.set("bdi/max_bytes", &(8 * MIB).to_string());
    disk.set("bdi/strict_limit", "1");
    disk.faults().limit(24 * MIB);
    disk.faults().add(Rule::delay(ms(1)));

    let recording = scratch.file("run.iow");
    let watch = Watch::spawn(&mut iowatch(&format!(
        "record --why --cgroup {} -o {recording}",
        service.path
    )));
    let bench = pgbench("-n -N -c 8 -T 4");
    sleep(ms(1500));
    let mut tar = Process::spawn(&mut command(&format!(
        "tar -cf {} -C {} source",
        fs.file("backup.tar"),
        scratch.path
    )));
    bench.succeed();
    watch.0.signal(Signal::INT);
    watch.0.succeed();
    disk.faults().clear();
    wait_until("tar ends", || !tar.is_running());
    server.signal(Signal::QUIT);
    server.wait();

    let report = |options: &str| {
        let mut report = iowatch(&format!("report --format json {recording} {options}"));
        Run::new(Process::spawn(&mut report).succeed())
    };
    let whole = report("");
    let verdict = &whole.summary["findings"][0];
    println!("{}\n  {}", verdict["text"], verdict["evidence"]);
    let said = json!([
        verdict["kind"],
        verdict["victim"]["cgroup"],
        verdict["culprit"]["pid"],
        verdict["through"][0]["comm"]
    ]);
    assert_eq!(said, json!(["neighbour", service.path, tar.pid, "postgres"]), "{verdict:#}");
    // Each of the eight clients waits for all of the 2.5 s, of which commits would take a little anyway.
    assert!(verdict["victim"]["processes"].int() >= 8, "{verdict:#}");
    assert!((10_000 * MS..25_000 * MS).contains(&verdict["lost_ns"].int()), "{verdict:#}");
    assert!((1500 * MS..2700 * MS).contains(&verdict["held_ns"].int()), "{verdict:#}");
    let before = report("--to 1400ms");
    assert!(!before.findings().contains(&"neighbour"), "{:#}", before.summary["findings"]);
}

#[test]
fn an_idle_parent_gets_its_childs_stall_and_no_other_disk() {
    let (disk, elsewhere) = (Disk::serial(16), Disk::serial(16));
    elsewhere.faults().add(Rule::delay(ms(5)));
    disk.faults().add(Rule::delay(ms(400)).every(20));
    let _bystander = Load::start(&format!("direct {}; read 0 4096 4000", elsewhere.path));
    let parent =
        Load::paused(&format!("direct {}", disk.path), "fork; name child; read 0 4096 20; end");
    let (run, reports) = Watch::follow("", parent);

    let verdict = &run.summary["findings"][0];
    let said = json!([verdict["kind"], verdict["victim"]["pid"], verdict["culprit"]["device"]]);
    assert_eq!(said, json!(["device", reports[0]["pid"], disk.name]), "{verdict:#}");
    assert!(verdict["evidence"].text().contains("--children"), "{verdict:#}");
    assert!(!run.findings().contains(&"not_io_bound") && run.all("stall").is_empty());
    let mut tables = run.records.iter().filter_map(|it| it["devices"].as_array()).flatten();
    assert!(tables.all(|row| row["device"] != *elsewhere.name));
}

#[test]
fn text_tells_a_finding_as_it_arises_folds_its_stalls_and_ends_on_it() {
    let (disk, cgroup) = (Disk::serial(16), Cgroup::new());
    cgroup.limit_iops(&disk.name, 10);
    let setup = format!("name restore; {} direct {}", cgroup.enter(), disk.path);
    let mut reader = Load::paused(&setup, "read 0 4096 1000");
    let mut watch = Watch::spawn(&mut iowatch(&format!("--slow 30ms --pid {}", reader.pid())));
    reader.open_gate();
    let found = watch.0.stdout.find(|line| line.starts_with("INCIDENT")).expect("a finding");
    watch.0.signal(Signal::INT);
    let text = watch.0.succeed().stdout;

    assert!(found.contains("restore/"), "{text}");
    assert!(text.matches("STALL ").count() <= 3 && text.contains(" repeats, "), "{text}");
    let (_, verdict) = text.split_once("VERDICT").unwrap();
    let words = Vec::from_iter(verdict.split_whitespace()).join(" ");
    for part in ["by its cgroup's I/O limit.", &cgroup.path, "# undo: echo"] {
        assert!(words.contains(part) && verdict.lines().count() < 24, "no {part} in {text}");
    }
}
