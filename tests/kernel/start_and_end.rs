//! How a run starts and ends: with a command, a duration, a signal or a closed pipe.

use std::fs;

use crate::common::*;

#[test]
fn a_command_and_its_descendants_are_watched_and_give_the_status() {
    let disk = Disk::plain(16);
    let mut command = iowatch("--format json -- sh -c");
    command.arg(r#""$0" "$1" >&2; read -r _; exit 7"#).arg(program("load.c"));
    command.arg(format!("direct {}; write 0 4096 3; fork; write 0 4096 4; end", disk.path));
    let watch = Watch::spawn(&mut command);
    load(&format!("direct {}; write 65536 4096 20", disk.path));
    let ended = watch.0.wait();

    assert_eq!(ended.status.code(), Some(7), "{}", ended.stderr);
    assert_eq!(Run::new(ended).op(&disk.name, "write")["count"], 7);
}

#[test]
fn under_sudo_a_command_runs_as_the_calling_user_and_its_signal_shows_in_the_status() {
    let mut command = iowatch("--quiet -- sh -c");
    command.arg("id -u; id -g; id -G; kill -TERM $$");
    command.envs([("SUDO_UID", "65534"), ("SUDO_GID", "65534"), ("SUDO_USER", "nobody")]);
    let ended = Process::spawn(command.current_dir("/")).wait();

    assert_eq!((&*ended.stdout, &*ended.stderr), ("65534\n65534\n65534\n", ""));
    assert_eq!(ended.status.code(), Some(128 + 15));
}

#[test]
fn duration_and_interval_cut_the_run_and_output_takes_it() {
    let folder = Scratch::new();
    let file = folder.file("run.json");
    let options = format!("--format json --slow 500µs --duration 0.6s -i 200ms -o {file}");
    let mut ended = Watch::spawn(&mut iowatch(&options)).0.succeed();
    assert_eq!(ended.stdout, "");
    ended.stdout = fs::read_to_string(file).unwrap();
    let run = Run::new(ended);

    let start = &run.records[0];
    assert_eq!((start["schema"].int(), start["slow_ns"].int()), (1, 500_000));
    assert_eq!(start["kernel"], fs::read_to_string("/proc/sys/kernel/osrelease").unwrap().trim());
    let age = jiff::Timestamp::now().duration_since(start["time"].text().parse().unwrap());
    assert!(age.unsigned_abs() < PATIENCE, "{start}");
    let span = |it: &&serde_json::Value| (it["offset_ns"].int(), it["duration_ns"].int());
    let spans: Vec<_> = run.all("interval").iter().map(span).collect();
    assert_eq!(spans, [0, 200, 400].map(|offset| (offset * MS, 200 * MS)));
    assert_eq!(run.summary["duration_ns"], 600 * MS);
}

#[test]
fn sigterm_prints_the_summary() {
    let watch = Watch::start("");
    watch.0.signal(Signal::TERM);
    assert_eq!(watch.wait().all("summary").len(), 1);
}

#[test]
fn a_closed_pipe_ends_the_run_quietly() {
    let (reader, writer) = std::io::pipe().unwrap();
    let mut process = Process::spawn_to(&mut iowatch("--format json --interval 50ms"), writer);
    process.stderr.find(|line| line.starts_with("iowatch: watching")).expect("the ready line");
    drop(reader);
    assert_eq!(process.succeed().stderr.lines().count(), 1);
}
