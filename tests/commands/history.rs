//! `--history` on a real kernel, and the commands that then read its folder.

use std::fs;
use std::ops::RangeInclusive;
use std::os::unix::fs::MetadataExt;
use std::time::Instant;

use serde_json::Value;

use crate::common::*;

/// A disk whose second MiB is slow, a cgroup for its users, and a folder for the history.
struct Machine {
    disk: Disk,
    cgroup: Cgroup,
    folder: String,
    scratch: Scratch,
}

impl Machine {
    fn new() -> Self {
        let (disk, scratch) = (Disk::parallel(16), Scratch::new());
        disk.faults().add(Rule::delay(ms(1200)).offsets(MIB..2 * MIB));
        Self { disk, cgroup: Cgroup::new(), folder: scratch.file("history"), scratch }
    }

    /// Other tests run meanwhile, so it looks only at this machine's, and not at waits for a CPU.
    fn watch(&self, options: &str) -> Watch {
        let Self { disk, cgroup, folder, .. } = self;
        Watch::start(&format!(
            "--history {folder} --cgroup {} -d {} {options}",
            cgroup.path, disk.name
        ))
    }

    fn work(&self, steps: &str) -> Load {
        Load::start(&format!(
            "name api; {} direct {}; {steps}",
            self.cgroup.enter(),
            self.disk.path
        ))
    }

    /// Returns the least and the most for which it can have been held up, by its own clock.
    fn stall(&self) -> RangeInclusive<f64> {
        let report =
            self.work("write 0 4096 50; write 1048576 4096; write 0 4096 49").finish().remove(0);
        ms(1200).as_nanos() as f64 * 0.9..=report["io_ns"].float()
    }
}

#[track_caller]
fn ask(question: &str) -> Ended {
    Process::spawn(&mut iowatch(question)).succeed()
}

/// Those of a second or more, since a crowded machine has shorter ones of its own.
#[track_caller]
fn incidents(folder: &str) -> Vec<Value> {
    ask(&format!("history {folder} --format json --slow 1s")).json()
}

#[track_caller]
fn report(options: &str) -> Run {
    Run::new(ask(&format!("report --format json {options}")))
}

#[track_caller]
fn hear(watch: &mut Watch, words: &str) -> String {
    watch.0.stderr.find(|line| line.contains(words)).expect("iowatch still runs")
}

#[test]
fn two_runs_answer_as_one_with_the_time_between_them_unwatched() {
    let machine = Machine::new();
    let (folder, name) = (&machine.folder, &machine.disk.name);
    let mut first = machine.watch("");
    let second = Process::spawn(&mut iowatch(&format!("--history {folder}"))).wait();
    assert!(
        second.status.code() == Some(1) && second.stderr.contains("another iowatch"),
        "{second:?}"
    );
    let held = machine.stall();
    let opened = hear(&mut first, "incident 1 opened: api is held up: ");
    assert!(
        opened.contains(name) && opened.contains(&format!("history {folder} --id 1")),
        "{opened}"
    );
    assert!(hear(&mut first, "incident 1 closed: api was held up for ").contains(name));
    let live = first.stop().summary["findings"][0].clone();

    std::thread::sleep(ms(1000));
    let mut again = machine.watch("");
    machine.stall();
    wait_until("it is listed while it lasts", || incidents(folder).len() == 2);
    let reported = again.next("finding", |_| true);
    wait_until("its totals can be read", || report(folder).op(name, "write")["count"] == 200);
    let copy = machine.scratch.file("copy");
    again.0.signal(Signal::STOP);
    run(&format!("cp -r {folder} {copy}"));
    again.0.signal(Signal::CONT);
    again.stop();

    let modes =
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().metadata().unwrap().mode());
    assert!(modes.chain([fs::metadata(folder).unwrap().mode()]).all(|mode| mode & 0o077 == 0));
    for folder in [folder, &copy] {
        let [one, other] = &incidents(folder)[..] else { panic!("{:?}", incidents(folder)) };
        for field in ["id", "kind", "victim", "culprit", "held_ns", "remedy"] {
            assert_eq!(one[field], live[field], "{field}");
        }
        assert!(held.contains(&one["held_ns"].float()), "{held:?} and {one}");
        assert!(
            other["id"] == reported["id"] && other["id"].int() > 1 && other["recurs"]["count"] == 2,
            "{other}"
        );
        let recorded = report(one["recordings"][0].text());
        assert_eq!((recorded.op(name, "write")["count"].int(), &*recorded.stderr), (100, ""));

        let whole = report(folder);
        assert_eq!(whole.op(name, "write")["bytes"], 200 * 4096);
        let [hole] = whole.summary["unwatched"].list() else { panic!("{}", whole.summary) };
        assert!(hole["to_ns"].int() - hole["from_ns"].int() >= 1000 * MS);
        let ids = Vec::from_iter(whole.summary["findings"].list().iter().map(|it| &it["id"]));
        assert!(ids.contains(&&one["id"]) && ids.contains(&&other["id"]), "{ids:?}");
        assert_eq!(
            whole
                .markers("slow", name)
                .iter()
                .filter(|it| it["latency_ns"].int() > 1000 * MS)
                .count(),
            2
        );

        let part = report(&format!(
            "{folder} --from {} --to {}",
            one["time"].text(),
            one["end_time"].text()
        ));
        assert!(
            part.summary["coarse"].is_null() && part.summary["findings"][0]["id"] == 1,
            "{}",
            part.summary
        );
    }
}

#[test]
fn a_killed_run_loses_less_than_five_seconds_and_its_incident_is_unfinished() {
    let machine = Machine::new();
    let (folder, name) = (&machine.folder, &machine.disk.name);
    machine.disk.faults().add(Rule::hold().offsets(2 * MIB..3 * MIB));
    let watch = machine.watch("");
    let stuck = machine.work("write 0 4096 70; write 2097152 4096");
    machine.disk.faults().wait_until_holding(1);
    std::thread::sleep(ms(7000));
    let list = ask(&format!("history {folder}")).stdout;
    assert!(list.contains("it goes on") && !list.contains("watching"), "{list}");
    watch.0.signal(Signal::KILL);
    watch.0.wait();
    machine.disk.faults().clear();
    stuck.finish();

    let (incident, whole) = (incidents(folder).remove(0), report(folder));
    assert!(
        incident["held_ns"].int() > 2000 * MS
            && incident["unfinished"] == true
            && incident["open"] == false,
        "{incident}"
    );
    assert!(
        whole.summary["duration_ns"].int() > 2000 * MS && whole.op(name, "write")["count"] == 70
    );
    assert_eq!(report(incident["recordings"][0].text()).markers("stuck", name).len(), 1);
}

/// `trouble` keeps the history from being written, until `cure`.
fn outlasts(
    mut machine: Machine,
    mount: &Mount,
    trouble: impl FnOnce(),
    cure: impl FnOnce(),
) -> String {
    machine.folder = mount.file("history");
    let mut watch = machine.watch("");
    trouble();
    machine.stall();
    hear(&mut watch, "incident 1 closed");
    watch.next("interval", |interval| interval["offset_ns"].int() > 5000 * MS);
    cure();
    wait_until("it is stored", || {
        incidents(&machine.folder)
            .iter()
            .any(|it| it["open"] == false && it["recordings"][0].is_string())
    });
    let (live, kept) = (watch.stop(), report(&machine.folder));
    assert_eq!(kept.op(&machine.disk.name, "write")["count"], 100);
    assert!(
        kept.summary["unwatched"].is_null()
            && kept.summary["duration_ns"] == live.summary["duration_ns"]
    );
    assert!(!kept.markers("slow", &machine.disk.name).is_empty() && live.summary["gap_ns"] == 0);
    live.stderr
}

#[test]
fn a_stalled_disk_holds_up_no_run_and_gets_its_incident_afterwards() {
    let disk = Disk::parallel(64);
    let mount = disk.mount(Fs::Ext4);
    let stall = || {
        disk.faults().add(Rule::hold());
        disk.faults().wait_until_holding(1);
    };
    outlasts(Machine::new(), &mount, stall, || disk.faults().clear());
}

#[test]
fn a_full_disk_is_reported_once_and_gets_its_incident_afterwards() {
    let mount = Mount::at_scratch("-t tmpfs -o size=4m iowatch-small");
    let filler = mount.file("filler");
    let fill = || assert!(fs::write(&filler, vec![1; 4 << 20]).is_err());
    let said = outlasts(Machine::new(), &mount, fill, || fs::remove_file(&filler).unwrap());
    assert_eq!(
        ["tries again", "written again"].map(|words| said.matches(words).count()),
        [1, 1],
        "{said}"
    );
}

#[test]
fn a_run_starts_on_a_disk_that_is_full_or_stalled_already() {
    let (disk, mut machine) = (Disk::parallel(64), Machine::new());
    let (stalled, full) =
        (disk.mount(Fs::Ext4), Mount::at_scratch("-t tmpfs -o size=1m iowatch-small"));
    assert!(fs::write(full.file("filler"), vec![1; 2 << 20]).is_err());
    disk.faults().add(Rule::hold().op(Op::Write));
    for mount in [&stalled, &full] {
        machine.folder = mount.file("history");
        let (mut watch, began) = (machine.watch("-i 200ms"), Instant::now());
        machine.work("write 0 4096 9").finish();
        watch.next("interval", |_| began.elapsed() > ms(500));
        disk.faults().clear();
        fs::remove_file(mount.file("filler")).ok();
        watch.stop();
        assert_eq!(report(&machine.folder).op(&machine.disk.name, "write")["count"], 9);
    }
}

#[test]
fn with_light_it_has_totals_and_claims_no_all_clear() {
    let machine = Machine::new();
    let watch =
        Watch::start(&format!("--light --history {} -d {}", machine.folder, machine.disk.name));
    machine.work("write 0 4096 30").finish();
    watch.stop();
    let kept = report(&machine.folder);
    assert_eq!(kept.op(&machine.disk.name, "write")["count"], 30);
    assert!(
        kept.summary["io_wait_ns"].is_null() && kept.summary["findings"][0]["certain"] == false
    );
}

#[test]
fn a_flight_recorder_holds_its_trigger_in_little_memory_and_its_folder_is_read_as_one() {
    let (machine, fast) = (Machine::new(), Disk::plain(16));
    let (folder, name) = (&machine.scratch.path, &machine.disk.name);
    let options =
        format!("--keep 5s --after 1s --max-memory 64K --slow 1s -d {name},{}", fast.name);
    for _ in 0..2 {
        let mut watch =
            Watch::spawn(&mut iowatch(&format!("record --format json -o {folder} {options}")));
        let _busy = Load::start(&format!(
            "direct {}; repeat 100000; read 0 4096 20; sleep 1; end",
            fast.path
        ));
        machine.stall();
        hear(&mut watch, "iowatch: wrote ");
        watch.stop();
    }
    let both = report(folder);
    assert_eq!(both.markers("slow", name).len(), 2);
    let is_pause = |it: &&Value| it["culprit"]["device"] == **name && it["severity"] == "incident";
    assert_eq!(
        both.summary["findings"].list().iter().filter(is_pause).count(),
        2,
        "{}",
        both.summary["findings"]
    );
    assert_eq!(both.summary["unwatched"].list().len(), 1);
}

#[test]
fn a_flight_recorder_leaves_no_empty_file_on_a_full_disk() {
    let mount = Mount::at_scratch("-t tmpfs -o size=64k iowatch-small");
    assert!(fs::write(mount.file("filler"), vec![1; 1 << 20]).is_err());
    let mut watch =
        Watch::spawn(&mut iowatch(&format!("record --keep 5s --slow 1h -o {}", mount.path)));
    watch.0.signal(Signal::USR1);
    hear(&mut watch, "No space left");
    watch.0.signal(Signal::INT);
    assert_eq!(watch.0.wait().status.code(), Some(1));
    assert_eq!(fs::read_dir(&mount.path).unwrap().count(), 1);
}
