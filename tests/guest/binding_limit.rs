//! Of the limits that apply to a thread, only the one that holds it back is named.

use serde_json::{Value, json};

use crate::common::*;
use crate::devices::*;

/// The cgroup and the limit that a thread's longest wait for an I/O limit names.
#[track_caller]
fn named(run: &Run, report: &Value) -> Value {
    let link = run.longest_link(report, "io_limit");
    json!([link["cgroup"], link["limit"]])
}

#[test]
fn a_slices_tight_limit_is_named_and_not_a_loose_one_or_one_for_another_disk() {
    let (disk, other) = (Null::new("nullb0", &[]), Null::delayed("nullb1", 50, 16));
    set("/sys/fs/cgroup/cgroup.subtree_control", "+io");
    let slice = Cgroup::new();
    slice.set("cgroup.subtree_control", "+io");
    let [loose, elsewhere] = ["loose", "elsewhere"].map(|name| slice.child(name));
    slice.limit_iops(&disk.name, 5);
    loose.limit_iops(&disk.name, 5000);
    elsewhere.limit_iops(&other.name, 2);
    let watch = Watch::start(&format!("--slow 20ms --cgroup {}", slice.path));
    let read = |cgroup: &Cgroup, disk: &Null| {
        Load::start(&format!("{} direct /dev/{}; read 0 4096 8", cgroup.enter(), disk.name))
    };
    // The last reads a slow disk without a limit, while its cgroup is throttled on the other.
    let readers = [read(&loose, &disk), read(&elsewhere, &disk), read(&loose, &other)];
    let readers = readers.map(|reader| reader.finish().remove(0));
    let run = watch.stop();

    for reader in &readers[..2] {
        let named = named(&run, reader);
        assert!(named[0] == slice.path && named[1].text().contains("riops=5 "), "{named}");
    }
    assert_eq!(run.cause(&readers[2], "io_limit"), 0.0);
}

#[test]
#[ignore = "it has a guest of its own"]
fn in_version_1_a_parents_throttle_does_not_bind() {
    let disk = Null::delayed("nullb0", 50, 16);
    let mount = "mount -t tmpfs none /sys/fs/cgroup; mkdir /sys/fs/cgroup/blkio; \
        mount -t cgroup -o blkio none /sys/fs/cgroup/blkio";
    Process::spawn(command("sh -ec").arg(mount)).succeed();
    let parent = Cgroup::new();
    let child = parent.child("child");
    parent.limit_iops(&disk.name, 5);
    let mut watch = Watch::start(&format!("--slow 20ms --cgroup {}", parent.path));
    let read = |cgroup: &Cgroup, count: u32| {
        Load::start(&format!("{} direct /dev/{}; read 0 4096 {count}", cgroup.enter(), disk.name))
    };
    // The limit is in use from before the child's reads until after them.
    let held = read(&parent, 1_000_000);
    let held_pid = watch.next("stall", |it| it["chain"][0]["cause"] == "io_limit")["pid"].clone();
    let free = read(&child, 12).finish().remove(0);
    assert_eq!(held_pid, held.pid());
    drop(held);
    let watched = watch.stop();
    let path = parent.path.clone();
    drop((child, parent));
    run("umount --recursive /sys/fs/cgroup");

    assert_eq!(named(&watched, &json!({ "tid": held_pid }))[0], path);
    assert_eq!(watched.cause(&free, "io_limit"), 0.0);
}
