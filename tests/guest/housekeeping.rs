//! A RAID array's background work has an origin and an owner, and can be a culprit.

use crate::common::*;
use crate::devices::*;

#[test]
fn a_check_is_charged_to_its_array_and_is_named_when_it_is_in_the_way() {
    let disks = [0, 1, 2, 3, 4].map(|number| {
        let slow = [
            ("irqmode", 2),
            ("completion_nsec", 10 * MS),
            ("hw_queue_depth", 4),
            ("submit_queues", 1),
        ];
        Null::new(&format!("nullb{number}"), &[&slow[..], &[("memory_backed", 1)]].concat())
    });
    // The parity array comes after the start, and so may its module.
    let mirror = Raid::sized("md0", 1, &["nullb0", "nullb1"], 8);
    let mut reader = Load::paused("direct /dev/md0", "repeat 1000000; read 7340032 4096; end");
    let mut watch = Watch::start("--calls --slow 10ms");
    let parity = Raid::sized("md1", 5, &["nullb2", "nullb3", "nullb4"], 2);
    watch.next("interval", |it| it["devices"].list().iter().any(|row| row["device"] == "md1"));
    let before = disks.each_ref().map(|disk| settled(&disk.name));
    // It reads from before the checks until after them.
    reader.open_gate();
    watch.next("slow_call", |_| true);
    for array in [&mirror, &parity] {
        let folder = format!("/sys/block/{}/md", array.name);
        set(&format!("{folder}/sync_speed_min"), 1_000_000);
        set(&format!("{folder}/sync_action"), "check");
    }
    let sizes = [2 * 8 * MIB, 3 * 2 * MIB];
    let read = |at: usize| (Diskstats::read(&disks[at].name) - before[at]).read.bytes;
    let is_idle = |array: &str| {
        std::fs::read_to_string(format!("/sys/block/{array}/md/sync_action")).unwrap() == "idle\n"
    };
    wait_until("both are checked", || {
        (0..5).map(read).sum::<u64>() >= sizes[0] + sizes[1] && is_idle("md0") && is_idle("md1")
    });
    drop(reader);
    let run = watch.stop();

    for (array, size) in ["md0", "md1"].into_iter().zip(sizes) {
        let owner = row(&run.summary["processes"], "comm", format!("({array} resync)"));
        assert_eq!((bytes_by(owner, "resync"), owner["bytes"].int()), (size, size));
    }
    let calls = run.markers("slow_call", "md0");
    let culprits = Vec::from_iter(calls.iter().flat_map(|call| call["culprits"].list()));
    assert!(!culprits.is_empty(), "{calls:?}");
    assert!(
        culprits.iter().all(|it| it["comm"] == "(md0 resync)" && it["origin"] == "resync"),
        "{culprits:?}"
    );
}
