//! `iowatch demo`: its verdict against the staged program's own clock, and what it leaves behind.

use std::fs::{self, File};
use std::path::Path;

use crate::common::*;

/// The seconds in the duration that follows `words`.
fn seconds_after(words: &str, text: &str) -> f64 {
    let mut rest = text.split_once(words).expect(text).1.split(' ');
    let number: f64 = rest.next().unwrap().parse().unwrap();
    if rest.next() == Some("ms") { number / 1e3 } else { number }
}

fn start() -> (Process, String) {
    let mut demo = Process::spawn(&mut iowatch("demo"));
    let first = demo.stdout.find(|line| line.contains("loop")).expect("the disk's name");
    let disk = first.split([' ', ',']).find(|word| word.starts_with("loop")).unwrap().to_owned();
    assert!(is_attached(&disk));
    (demo, disk)
}

fn is_attached(disk: &str) -> bool {
    Path::new(&format!("/sys/block/{disk}/loop")).exists()
}

#[test]
fn the_demo_blames_its_backup_for_the_time_that_its_database_lost() {
    let (demo, disk) = start();
    let text = demo.succeed().stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    let verdict = text.split_once("VERDICT INCIDENT database/").expect(&text).1;
    assert!(verdict.contains(&format!("by a neighbour on {disk}, backup/")), "{text}");
    let (held, lost) = (seconds_after("held up for ", verdict), seconds_after("lost ", verdict));
    assert_within("the time held", held, lost, 25.0);
    wait_until("the disk is removed", || !is_attached(&disk));
}

#[test]
fn an_interrupted_demo_removes_its_disk() {
    let (demo, disk) = start();
    demo.signal(Signal::INT);
    assert!(demo.wait().stderr.contains("the demo was interrupted"));
    wait_until("the disk is removed", || !is_attached(&disk));
}

#[test]
fn the_demos_database_writes_to_no_other_disk_or_file() {
    let (disk, scratch) = (Disk::plain(1), Scratch::new());
    let file = scratch.file("data");
    fs::write(&file, "kept").unwrap();
    for path in [&disk.path, &file] {
        let input = File::options().read(true).write(true).open(path).unwrap();
        let output = iowatch("demo-program database").stdin(input).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stderr).contains("only `iowatch demo`"));
    }
    assert_eq!(fs::read_to_string(&file).unwrap(), "kept");
}
