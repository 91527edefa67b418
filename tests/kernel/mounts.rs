//! A file is shown with the path that its user sees, and a dead mount does not block iowatch.

use crate::bad_input::assert_refused;
use crate::common::*;

#[test]
fn each_mount_namespace_gives_its_own_path_and_an_exited_thread_hides_none() {
    let (disk, scratch) = (Disk::plain(32), Scratch::new());
    run(&format!("mkfs.ext4 -q {}", disk.path));
    let mut watch = Watch::start(&format!("--slow 0 -i 100ms -d {}", disk.name));
    let start = |volume: &str, steps: &str| {
        let (point, load) = (scratch.file(volume), program("load.c"));
        std::fs::create_dir(&point).unwrap();
        let script = format!(r#"mount {} {point} && exec "$0" "$1""#, disk.path);
        let steps = format!("name {volume}; direct {point}/{volume}; write 0 4096; {steps}");
        Load(Process::spawn(command("unshare --mount sh -c").arg(script).arg(load).arg(steps)))
    };
    let is_its = |marker: &serde_json::Value, volume: &str| {
        marker["comm"] == volume && marker["origin"] == "direct"
    };
    // The first has gone, with its namespace, by the time that its file is looked up.
    watch.0.signal(Signal::STOP);
    start("gone", "").finish();
    watch.0.signal(Signal::CONT);
    assert_ne!(watch.next("slow", |it| is_its(it, "gone"))["file"], scratch.file("gone/gone"));
    for volume in ["volA", "volB"] {
        let user = start(volume, "gate");
        let marker = watch.next("slow", |it| is_its(it, volume));
        assert_eq!(marker["file"], scratch.file(&format!("{volume}/{volume}")));
        user.finish();
    }
}

/// iowatch, beside a FUSE mount whose daemon never answers.
fn beside_a_dead_mount(source: &str, point: &str, arguments: &str) -> std::process::Command {
    let options = "fd=9,rootmode=40000,user_id=0,group_id=0";
    let script = format!(
        r#"exec 9<>/dev/fuse && mount -ic -o {options} {source} {point} && exec "$0" "$@""#
    );
    let mut command = command("unshare --mount sh -c");
    command.args([&script, IOWATCH]).args(arguments.split_whitespace());
    command
}

#[test]
fn a_device_that_is_named_by_a_dead_mount_is_not_waited_for() {
    let (disk, scratch) = (Disk::plain(16), Scratch::new());
    let (point, on_disk) = (&scratch.path, format!("-t fuseblk {}", disk.path));
    let mut remote = beside_a_dead_mount("-t fuse dead", point, &format!("-d {point}"));
    assert_refused(&mut remote, 1, &["does not answer", "not on a block device"]);
    let mut below = beside_a_dead_mount(&on_disk, point, &format!("-d {point}/folder"));
    assert_refused(&mut below, 1, &["does not answer", &format!("--device {}", disk.name)]);
    disk.settle();
    let options = format!("--format json --duration 10ms -d {point}");
    let run = Watch::spawn(&mut beside_a_dead_mount(&on_disk, point, &options)).wait();
    assert_eq!(run.records[0]["filter"]["devices"][0], disk.name, "{}", run.records[0]);
}
