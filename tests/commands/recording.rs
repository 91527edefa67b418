//! `iowatch record` on a real kernel, and `iowatch report` on what it wrote.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::thread::sleep;

use serde_json::Value;

use crate::common::*;

const NOBODY: u32 = 65534;

fn record(options: &str) -> Watch {
    Watch::spawn(&mut iowatch(&format!("record --format json {options}")))
}

#[track_caller]
fn report(options: &str) -> Run {
    Run::new(Process::spawn(&mut iowatch(&format!("report --format json {options}"))).succeed())
}

fn writes(run: &Run, disk: &Disk) -> u64 {
    let devices = run.summary["devices"].list().iter();
    let row = devices.filter(|row| row["device"] == *disk.name);
    row.filter_map(|row| row["ops"]["write"]["count"].as_u64()).sum()
}

/// Waits for an interval that begins after everything so far, and returns a time within it.
fn next_quiet_interval(watch: &mut Watch) -> u64 {
    watch.0.stdout.so_far();
    let intervals = [(); 3].map(|()| watch.next("interval", |_| true));
    intervals[2]["offset_ns"].int()
}

#[test]
fn a_replay_without_privileges_equals_the_live_run() {
    let (disk, scratch) = (Disk::serial(64), Scratch::new());
    let mount = disk.mount(Fs::Ext4);
    disk.faults().add(Rule::delay(ms(40)).op(Op::Write).every(10));
    let file = scratch.file("run.iow");
    let mut command = iowatch(&format!(
        "record -o {file} --format json --slow 30ms --sched --stacks -d {}",
        disk.name
    ));
    let watch = Watch::spawn(command.env("SUDO_UID", "65534").env("SUDO_GID", "65534"));
    load(&format!("open {}/data; commit 0 4096 30; uncache; read 0 4096 30", mount.path));
    let live = watch.stop();
    assert!(!live.all("slow").is_empty() && !live.all("slow_call").is_empty());

    let written = fs::metadata(&file).unwrap();
    assert_eq!((written.mode() & 0o7777, written.uid(), written.gid()), (0o600, NOBODY, NOBODY));
    // The build folder may be closed to others.
    fs::copy(IOWATCH, scratch.file("iowatch")).unwrap();
    let mut command = command_as_nobody(&scratch, &format!("report {file} --format json"));
    let replayed = Run::new(Process::spawn(&mut command).succeed());
    assert_eq!(replayed.summary, live.summary);
    assert_eq!(replayed.records, live.records);
    assert_eq!(replayed.stderr, "");
}

fn command_as_nobody(scratch: &Scratch, arguments: &str) -> std::process::Command {
    let mut command = command(&format!("{} {arguments}", scratch.file("iowatch")));
    command.uid(NOBODY).gid(NOBODY).env_clear();
    command
}

#[test]
fn a_range_and_a_new_threshold_find_the_slow_writes() {
    let (disk, scratch) = (Disk::serial(16), Scratch::new());
    let file = scratch.file("run.iow");
    let mut watch = record(&format!("-o {file} --slow 1m -i 200ms -d {}", disk.name));
    let write = |count| load(&format!("direct {}; write 0 4096 {count}", disk.path));
    write(100);
    let from = next_quiet_interval(&mut watch);
    disk.faults().add(Rule::delay(ms(40)).op(Op::Write).times(30));
    let pid = write(30)["pid"].int();
    let to = next_quiet_interval(&mut watch);
    write(7);
    assert!(watch.stop().all("slow").is_empty());

    let during = report(&format!("{file} --from {from}ns --to {to}ns --slow 40ms"));
    assert_eq!((writes(&during, &disk), during.all("slow").len()), (30, 30));
    assert_eq!(during.summary["duration_ns"], to - from);
    assert_eq!(writes(&report(&format!("{file} --to {from}ns")), &disk), 100);
    assert_eq!(writes(&report(&format!("{file} --from {to}ns")), &disk), 7);
    assert_eq!(writes(&report(&format!("{file} --pid {pid}")), &disk), 30);
}

#[test]
fn an_existing_file_is_replaced_only_when_asked() {
    let (disk, scratch) = (Disk::plain(8), Scratch::new());
    let file = scratch.file("precious");
    fs::write(&file, "precious").unwrap();
    std::os::unix::fs::symlink(&file, scratch.file("link")).unwrap();
    for (options, why) in [
        (format!("-o {file}"), "--force"),
        (format!("-o {} --force", scratch.file("link")), "is a link"),
        (format!("-o {} --force", disk.path), "is a device"),
        (format!("-o {file} --force -d no-such-disk"), "no-such-disk"),
        (format!("-o {}", scratch.file("missing/x")), "cannot create"),
        (format!("-o {} --keep 1s", scratch.file("missing/x")), "cannot create"),
    ] {
        let ended = Process::spawn(&mut iowatch(&format!("record {options}"))).wait();
        assert!(!ended.status.success() && ended.stderr.contains(why), "{ended:?}");
        assert_eq!(fs::read_to_string(&file).unwrap(), "precious");
        assert_eq!(fs::read_dir(&scratch.path).unwrap().count(), 2);
    }
    let live = record(&format!("-o {file} --force --duration 100ms -d {}", disk.name)).wait();
    assert_eq!(report(&file).summary, live.summary);
    assert_eq!(fs::metadata(&file).unwrap().mode() & 0o777, 0o600);
}

#[test]
fn a_killed_recorder_loses_less_than_a_second() {
    let (disk, scratch) = (Disk::plain(8), Scratch::new());
    let file = scratch.file("run.iow");
    let watch = record(&format!("-o {file} -d {}", disk.name));
    load(&format!("direct {}; write 0 4096 500", disk.path));
    sleep(ms(if in_guest() { 4000 } else { 1000 }));
    watch.0.signal(Signal::KILL);
    watch.0.wait();
    let replayed = report(&file);
    assert_eq!(writes(&replayed, &disk), 500);
    assert!(replayed.stderr.contains("it is unfinished"), "{}", replayed.stderr);
}

#[test]
fn a_full_disk_ends_the_run_and_leaves_what_fitted() {
    let (disk, small) = (Disk::plain(64), Mount::at_scratch("-t tmpfs -o size=8m iowatch-small"));
    let file = format!("{}/run.iow", small.path);
    let mut watch = record(&format!("-o {file} -i 300ms -d {}", disk.name));
    load(&format!("direct {}; write 0 4096 50", disk.path));
    next_quiet_interval(&mut watch);
    // It fails for want of space, having taken what there was.
    fs::write(format!("{}/filler", small.path), vec![0; 8 << 20]).unwrap_err();
    load(&format!("direct {}; read 0 4096 2000", disk.path));
    let ended = watch.0.wait();
    assert_eq!(ended.status.code(), Some(1));
    assert!(ended.stderr.contains("No space left on device"), "{}", ended.stderr);
    assert_eq!(writes(&Run::new(ended), &disk), 50);
    let replayed = report(&file);
    assert_eq!(writes(&replayed, &disk), 50);
    assert!(replayed.stderr.contains("it is unfinished"), "{}", replayed.stderr);
}

#[test]
fn its_own_writes_are_labelled_and_a_stalled_disk_does_not_stall_capture() {
    let (disk, output) = (Disk::plain(8), Disk::parallel(64));
    let mount = output.mount(Fs::Ext4);
    let file = format!("{}/run.iow", mount.path);
    let mut watch = record(&format!("-o {file} -i 300ms -d {},{}", disk.name, output.name));
    next_quiet_interval(&mut watch);
    mount.sync();

    // From here on, the recorder's next write waits for the disk.
    run(&format!("mount -o remount,sync {}", mount.path));
    output.faults().add(Rule::hold().op(Op::Write));
    output.faults().wait_until_holding(1);
    load(&format!("direct {}; write 0 4096 200", disk.path));
    let is_ours = |row: &Value| row["device"] == *disk.name && !row["ops"]["write"].is_null();
    watch.next("interval", |interval| interval["devices"].list().iter().any(is_ours));
    output.faults().clear();

    let pid = watch.0.pid;
    let live = watch.stop();
    assert_eq!(writes(&live, &disk), 200);
    let own = live.process(pid);
    assert!(own["own"] == true && own["bytes"].int() > 0, "{own}");
    assert_eq!(report(&file).summary, live.summary);
}

#[test]
fn events_past_the_memory_limit_are_counted_alike_live_and_in_the_file() {
    let (disk, scratch) = (Disk::plain(64), Scratch::new());
    let (pipe, file) = (scratch.file("pipe"), scratch.file("run.iow"));
    run(&format!("mkfifo {pipe}"));
    let mut reader =
        Process::spawn(command("sh -c").arg(format!("exec 3<{pipe}; read _; cat <&3 >{file}")));
    let mut watch = record(&format!("-o {pipe} --max-memory 64K -i 200ms -d {}", disk.name));
    let before = disk.settle();
    let busy = Load::start(&format!("direct {}; repeat 1000000; read 0 4096 1000; end", disk.path));
    watch.next("interval", |interval| interval["lost"]["recording"].int() > 0);
    drop(busy);
    reader.send("\n");
    let gained = disk.settle() - before;
    next_quiet_interval(&mut watch);
    next_quiet_interval(&mut watch);
    let live = watch.stop();
    reader.succeed();
    live.assert_counts(&disk.name, gained);
    assert!(live.stderr.contains("because its disk stalled"), "{}", live.stderr);

    let replayed = report(&file);
    assert_eq!(replayed.summary["lost"]["recording"], live.summary["lost"]["recording"]);
    assert!(replayed.summary["gap_ns"].int() > 0);
    assert!(replayed.stderr.contains("its disk stalled"), "{}", replayed.stderr);
}

/// Waits for the flight recorder's next file, and returns its path and the whole message.
fn next_file(watch: &mut Watch) -> (String, String) {
    let line = watch.0.stderr.find(|line| line.starts_with("iowatch: wrote ")).unwrap();
    (line["iowatch: wrote ".len()..].split_once(": ").unwrap().0.to_owned(), line)
}

#[test]
fn the_flight_recorder_writes_for_a_slow_request_and_on_a_signal() {
    let (disk, scratch) = (Disk::serial(16), Scratch::new());
    let (old, other) =
        (scratch.file("stall-20200101T000000.000Z.iow"), scratch.file("stall-notes.iow"));
    for path in [&old, &other] {
        fs::write(path, vec![0; 8 << 20]).unwrap();
    }
    let keep = if in_guest() { 6 } else { 2 };
    let mut watch = record(&format!(
        "-o {} --keep {keep}s --after 1s --cooldown 1h --max-disk 8M --slow 400ms -i 200ms -d {}",
        scratch.file("stall.iow"),
        disk.name
    ));
    let files = || fs::read_dir(&scratch.path).unwrap().count();
    let slow_write =
        format!("direct {}; write 0 4096 20; write 1048576 4096; write 0 4096 3", disk.path);
    disk.faults().add(Rule::delay(ms(400)).offsets(MIB..2 * MIB));

    load(&format!("direct {}; write 0 4096 100", disk.path));
    let forgotten = next_quiet_interval(&mut watch) + (keep * 1000 + 1200) * MS;
    watch.next("interval", |interval| interval["offset_ns"].int() > forgotten);
    assert_eq!(files(), 2);

    let pid = load(&slow_write)["pid"].clone();
    let (file, message) = next_file(&mut watch);
    assert!(message.contains(&format!("a slow write on {}", disk.name)), "{message}");
    assert!(message.contains(&format!("deleted {old}")) && fs::exists(&other).unwrap());
    assert_eq!(fs::metadata(&file).unwrap().mode() & 0o777, 0o600);
    let window = report(&file);
    let [slow] = window.all("slow")[..] else { panic!("{:?}", window.records) };
    assert_eq!((writes(&window, &disk), &slow["pid"], &*window.stderr), (24, &pid, ""));
    let end = window.summary["offset_ns"].int() + window.summary["duration_ns"].int();
    assert!(end >= slow["offset_ns"].int() + 1400 * MS);

    load(&slow_write);
    next_quiet_interval(&mut watch);
    watch.0.signal(Signal::USR1);
    let (file, message) = next_file(&mut watch);
    assert!(message.contains("SIGUSR1"), "the cool-down did not hold: {message}");
    assert!(!report(&file).all("slow").is_empty());
    watch.stop();
    assert_eq!(files(), 3);
}

#[test]
fn the_flight_recorder_writes_while_a_request_is_stuck() {
    let (disk, scratch) = (Disk::parallel(16), Scratch::new());
    let mut watch =
        record(&format!("-o {}/new/ --keep 10s --after 0 -d {}", scratch.path, disk.name));
    disk.faults().add(Rule::hold().op(Op::Write));
    let writer = Load::start(&format!("direct {}; write 0 4096", disk.path));
    let (file, message) = next_file(&mut watch);
    assert!(message.contains("a stuck write"), "{message}");
    assert_eq!(report(&file).markers("stuck", &disk.name)[0]["pid"], writer.pid());
    disk.faults().clear();
    writer.finish();
    watch.stop();
}

#[test]
fn the_flight_recorder_writes_for_a_stall_and_for_a_slow_call_made_of_fast_requests() {
    let (disk, scratch) = (Disk::serial(64), Scratch::new());
    let fs = disk.mount(Fs::Ext4);
    let file = fs.file("data");
    load(&format!("direct {file}; write 0 {MIB} 4; fsync"));
    disk.set("queue/nr_requests", "4");
    disk.faults().add(Rule::delay(ms(10)).op(Op::Write));
    let options = "--keep 10s --after 0 --cooldown 0 --slow 500ms --calls --comm victim";
    let mut watch = record(&format!("-o {} {options}", scratch.path));

    load(&format!("name victim; open {file}; write 0 4096 100 16384; fsync"));
    let (recording, message) = next_file(&mut watch);
    assert!(message.contains("a slow fsync of victim/"), "{message}");
    assert_eq!(report(&recording).all("slow").len(), 0);

    load(&format!(
        "open {file}; flock; fork; name victim; open {file}; flock; end; sleep 700; funlock"
    ));
    let (recording, message) = next_file(&mut watch);
    assert!(message.contains("a stall of victim/"), "{message}");
    assert_eq!(report(&recording).all("stall")[0]["call"], "flock");
    watch.stop();
}
