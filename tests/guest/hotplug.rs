//! Devices that appear, vanish, and take over the name or number of an earlier one.

use serde_json::{Value, json};

use crate::common::*;
use crate::devices::*;

/// For each row with this name: its mapper name, whether it was removed, and its reads.
fn lives(run: &Run, name: &str) -> Value {
    let rows = run.summary["devices"].list().iter().filter(|row| row["device"] == name);
    rows.map(|row| json!([row["mapper"], row["removed"], row["ops"]["read"]["count"]])).collect()
}

fn read_blocks(name: &str, count: u64) {
    (0..count).for_each(|block| read_block(name, block * 4096).unwrap());
}

#[test]
fn a_device_that_reuses_a_name_or_a_number_gets_a_row_of_its_own() {
    let below = scratch_disk("virtio");
    let target = format!("linear /dev/{below} 0");
    let first = Mapper::new("first", 16, &target);
    let name = first.name.clone();
    let keeper = Mapper::new("keeper", 16, &target);
    let watch = Watch::start("");
    read_blocks(&name, 3);
    drop(first);
    let second = Mapper::new("second", 16, &target);
    assert_eq!(second.name, name);
    read_blocks(&name, 5);

    // These follow each other faster than iowatch can look at them.
    let (mut numbers, mut counts) = (Vec::new(), Vec::new());
    let mut last = None;
    for (name, reads) in [("nullb0", 2), ("nullb0", 4), ("nullb7", 6)] {
        drop(last.take());
        last = Some(Null::new(name, &[]));
        numbers.push(std::fs::read_to_string(format!("/sys/block/{name}/dev")).unwrap());
        read_blocks(name, reads);
        // The kernel has read it too, looking for partitions.
        counts.push(Diskstats::read(name).read.count);
    }
    let run = watch.stop();
    drop(keeper);

    assert!(numbers.iter().all(|number| *number == numbers[0]), "{numbers:?}");
    assert_eq!(lives(&run, &name), json!([["first", true, 3], ["second", false, 5]]));
    assert_eq!(lives(&run, "nullb0"), json!([[null, true, counts[0]], [null, true, counts[1]]]));
    assert_eq!(lives(&run, "nullb7"), json!([[null, false, counts[2]]]));
    assert_eq!(run.summary["diskstats"]["differences"], json!([]));
}

#[test]
fn hooks_for_bio_based_devices_are_attached_only_while_there_is_one() {
    let zram = Zram::new();
    let watch = Watch::start("");
    let without = Holdings::of(watch.0.pid);
    zram.resize(16);
    await_hooks(&watch, &without);
    let script = format!("direct /dev/{}; write 0 8192 20; read 0 4096 30", zram.name);
    let pid = load(&script)["pid"].int();
    let (name, gained) = (zram.name.clone(), settled(&zram.name));
    drop(zram);
    wait_until("the hooks are detached", || Holdings::of(watch.0.pid).links == without.links);
    let run = watch.stop();

    assert_eq!((gained.write.count, gained.read.count), (20, 30));
    run.assert_settled(&name, gained);
    assert_eq!(run.process(pid)["requests"], 50);
    assert_eq!(run.op(&name, "write")["untimed"], 0);
    run.assert_plausible();
}

#[test]
fn an_nvme_disk_is_unplugged_under_load_and_comes_back() {
    let name = scratch_disk("nvme");
    let watch = Watch::start("");
    let done = std::thread::scope(|scope| {
        let before = Diskstats::read(&name);
        // The scope waits for the readers even after a panic, so they must end in any case.
        let began = std::time::Instant::now();
        let read = move |name| began.elapsed() < PATIENCE && read_block(name, 0).is_ok();
        let name = name.as_str();
        let reader = move || (0..).take_while(|_| read(name)).count() as u64;
        let readers = [scope.spawn(reader), scope.spawn(reader)];
        wait_until("the load runs", || (Diskstats::read(name) - before).read.count > 100);
        set(&format!("/sys/block/{name}/device/device/remove"), 1);
        readers.map(|reader| reader.join().unwrap()).iter().sum::<u64>()
    });
    set("/sys/bus/pci/rescan", 1);
    wait_until("the disk is back", || read_block(&name, 0).is_ok());
    let gained = settled(&name);
    let run = watch.stop();

    let rows =
        Vec::from_iter(run.summary["devices"].list().iter().filter(|row| row["device"] == *name));
    let [old, new] = rows[..] else { panic!("{}", run.summary["devices"]) };
    assert_eq!((&old["removed"], &new["removed"]), (&json!(true), &json!(false)));
    let reads = &old["ops"]["read"];
    assert_eq!(reads["count"].int() - reads["errors"].int(), done, "{old}");
    assert_eq!(old["in_flight"], 0);
    assert_eq!(new["ops"]["read"]["count"], gained.read.count);
    run.assert_plausible();
}
