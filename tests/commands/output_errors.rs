//! When an output or capture fails, iowatch says so at once, and everything else continues.

use std::fs;
use std::process::Command;

use crate::common::*;

/// Adds a command that runs until its standard input ends, and then writes `done` in `folder`.
fn with_work<'a>(command: &'a mut Command, folder: &Scratch, status: u8) -> &'a mut Command {
    let script = format!("read -r _; echo finished >done; exit {status}");
    command.args(["--", "sh", "-c", &script]).current_dir(&folder.path)
}

#[track_caller]
fn assert_finished(folder: &Scratch) {
    assert_eq!(fs::read_to_string(folder.file("done")).unwrap(), "finished\n");
}

#[track_caller]
fn hear(process: &mut Process, words: &[&str]) {
    let line = process.stderr.find(|line| words.iter().all(|word| line.contains(word)));
    assert!(line.is_some(), "{words:?} in {}", process.stderr.so_far());
}

/// Waits until `file` has been written anew several times, which takes as many intervals.
#[track_caller]
fn assert_kept_fresh(file: &str) {
    for _ in 0..3 {
        wait_until("there is a textfile", || fs::remove_file(file).is_ok());
    }
}

fn closed_pipe() -> std::io::PipeWriter {
    std::io::pipe().unwrap().1
}

#[test]
fn a_full_disk_ends_neither_the_command_nor_the_other_outputs() {
    let small = Mount::at_scratch("-t tmpfs -o size=4k iowatch-small");
    fs::write(small.file("filler"), [0; 4096]).unwrap();
    for (index, options) in ["--format json", "--format csv -q", "record"].into_iter().enumerate() {
        for status in [None, Some(0), Some(7)] {
            let (folder, full) = (Scratch::new(), small.file(&format!("{index}{status:?}")));
            let metrics = folder.file("a.prom");
            let mut command = iowatch(&format!("{options} -o {full} -i 20ms --textfile {metrics}"));
            if let Some(status) = status {
                with_work(&mut command, &folder, status);
            }
            let mut process = Process::spawn(&mut command);
            hear(&mut process, &[&full, "No space left", "the run goes on"]);
            assert_kept_fresh(&metrics);
            if status.is_none() {
                process.signal(Signal::INT);
            }
            let ended = process.wait();
            let last = ended.stderr.lines().last().unwrap();
            assert!(ended.status.code() == Some(1) && last.contains("No space left"), "{ended:?}");
            assert_eq!(last.contains("exit status: 7"), status == Some(7), "{last}");
            status.inspect(|_| assert_finished(&folder));
        }
    }
}

#[test]
fn a_limit_on_file_size_is_a_failure_like_any_other() {
    let folder = Scratch::new();
    let mut limited =
        command(&format!("prlimit --fsize=100 env -i {IOWATCH} --format json -o out"));
    let mut process = Process::spawn(with_work(&mut limited, &folder, 0));
    hear(&mut process, &["cannot write out", "too large"]);
    assert_eq!(process.wait().status.code(), Some(1));
    assert_finished(&folder);
}

#[test]
fn after_a_closed_pipe_the_command_runs_on_and_gives_the_status() {
    for options in ["--format json", "--format csv", "record --format json -o run.iow"] {
        let folder = Scratch::new();
        let mut command = iowatch(&format!("{options} -i 20ms --textfile a.prom"));
        let mut process = Process::spawn_to(with_work(&mut command, &folder, 7), closed_pipe());
        hear(&mut process, &["standard output", "Broken pipe"]);
        assert_kept_fresh(&folder.file("a.prom"));
        assert_eq!(process.wait().status.code(), Some(7), "{options}");
        assert_finished(&folder);
    }
}

#[test]
fn a_recording_outlasts_its_standard_output() {
    let (disk, folder) = (Disk::plain(8), Scratch::new());
    let file = folder.file("run.iow");
    let mut command = iowatch(&format!("record --format json -o {file} -d {}", disk.name));
    let mut process = Process::spawn_to(&mut command, closed_pipe());
    hear(&mut process, &["Broken pipe"]);
    load(&format!("direct {}; write 0 4096 20", disk.path));
    process.signal(Signal::INT);
    process.succeed();
    let mut report = iowatch(&format!("report --format json {file}"));
    assert_eq!(
        Run::new(Process::spawn(&mut report).succeed()).op(&disk.name, "write")["count"],
        20
    );
}

#[test]
fn duration_and_a_signal_still_end_the_command() {
    for (options, signal) in [("--duration 300ms", None), ("", Some(Signal::INT))] {
        let mut command = iowatch(&format!("--format json -o /dev/full {options} -- sleep 1000"));
        let mut process = Process::spawn(&mut command);
        hear(&mut process, &["No space left"]);
        signal.inspect(|&signal| process.signal(signal));
        // The command shares its standard error, which is read to the end.
        assert_eq!(process.wait().status.code(), Some(1));
    }
}

#[test]
fn when_capture_fails_the_summary_comes_and_the_command_runs_on() {
    let disk = Disk::plain(16);
    for options in ["--exact", "record -o run.iow"] {
        let folder = Scratch::new();
        let mut command = iowatch(&format!("{options} --format json -d {}", disk.name));
        let mut watch = Watch::spawn(with_work(&mut command, &folder, 0));
        watch.next("interval", |_| true);
        // After its rings overflow it must list the tasks anew, and has no descriptor for that.
        watch.0.signal(Signal::STOP);
        run(&format!("prlimit --pid {} --nofile=3", watch.0.pid));
        load(&format!("pin 0; direct {}; repeat 100; read 0 4096 1000; end", disk.path));
        watch.0.signal(Signal::CONT);
        hear(&mut watch.0, &["capture has failed", "the command goes on"]);
        watch.next("summary", |_| true);
        assert!(watch.0.is_running());
        assert_eq!(watch.0.wait().status.code(), Some(1));
        assert_finished(&folder);
    }
}
