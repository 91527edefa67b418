//! Request-based drivers and I/O schedulers: counts equal /proc/diskstats on all of them.

use std::os::fd::AsRawFd;

use crate::common::*;
use crate::devices::*;

/// Reads one block with an NVMe command of our own, as `nvme read` does.
fn nvme_passthrough(name: &str) {
    const NVME_IOCTL_IO_CMD: libc::Ioctl = 0xC048_4E43;
    let mut block = [0u8; 512];
    let address = block.as_mut_ptr() as u64;
    // The words of struct nvme_passthru_cmd: opcode, namespace, then the buffer and its length.
    let mut words = [0u32; 18];
    (words[0], words[1]) = (2, 1);
    (words[6], words[7], words[9]) = (address as u32, (address >> 32) as u32, 512);
    let file = std::fs::File::open(format!("/dev/{name}")).unwrap();
    // SAFETY: `words` has the size that the request names, and `block` the length given in it.
    let status = unsafe { libc::ioctl(file.as_raw_fd(), NVME_IOCTL_IO_CMD, words.as_mut_ptr()) };
    assert_eq!(status, 0, "{}", std::io::Error::last_os_error());
}

#[test]
fn nvme_scsi_and_virtio_equal_diskstats_and_passthrough_commands_do_not_count() {
    let scsi = Scsi::new();
    let disks = [scratch_disk("nvme"), scratch_disk("virtio"), scsi.name.clone()];
    let watch = Watch::start("");
    let before = disks.each_ref().map(|disk| settled(disk));
    let pids = disks.each_ref().map(|disk| exercise(disk));
    nvme_passthrough(&disks[0]);
    std::fs::read(format!("/sys/block/{}/serial", disks[1])).unwrap();
    let commands = scsi.commands();
    scsi.set("device/rescan", 1);
    assert!(scsi.commands() > commands);
    let run = watch.stop();

    for ((disk, before), pid) in disks.iter().zip(before).zip(pids) {
        let gained = settled(disk) - before;
        assert!(gained.ops().iter().all(|(_, op)| op.count > 0), "{disk}: {gained:?}");
        run.assert_settled(disk, gained);
        assert_eq!(run.process(pid)["bytes"], gained.read.bytes + gained.write.bytes, "{disk}");
        assert_eq!(run.op(disk, "write")["untimed"], 0, "{disk}");
    }
    assert_eq!(run.summary["devices"].list().len(), 3, "{}", run.summary["devices"]);
    run.assert_plausible();
}

#[test]
fn flush_sequences_of_a_filesystem_equal_diskstats_with_and_without_fua() {
    // virtio has no FUA, so the kernel sends a flush before and after each commit record.
    let disks = [scratch_disk("nvme"), scratch_disk("virtio")];
    let mounts = disks.each_ref().map(|disk| {
        let options = "-q -F -b 4096 -E nodiscard,lazy_itable_init=0";
        run(&format!("mkfs.ext4 {options} /dev/{disk} 16m"));
        Mount::at_scratch(&format!("-t ext4 -o {EXT4_QUIET} /dev/{disk}"))
    });
    let watch = Watch::start("");
    let before = disks.each_ref().map(|disk| settled(disk));
    for mount in &mounts {
        let writer = |file| format!("thread; open {}; commit 0 4096 15; end", mount.file(file));
        load(&["a", "b", "c"].map(writer).join("; "));
    }
    let after = disks.each_ref().map(|disk| settled(disk));
    let run = watch.stop();

    for ((disk, before), after) in disks.iter().zip(before).zip(after) {
        assert!((after - before).flush.count >= 15, "{disk}: {:?}", after - before);
        run.assert_settled(disk, after - before);
    }
}

#[test]
fn the_paths_of_an_nvme_namespace_add_up_under_its_name() {
    let head = scratch_disk("multipath");
    let subsystem = head.trim_end_matches("n1");
    let is_path = |name: &String| name.starts_with(&format!("{subsystem}c"));
    let paths = Vec::from_iter(entries("/sys/block").into_iter().filter(is_path));
    assert_eq!(paths.len(), 2);
    set(&format!("/sys/block/{head}/device/iopolicy"), "round-robin");
    let folder = Scratch::new();
    std::os::unix::fs::symlink(format!("/dev/{head}"), folder.file("link")).unwrap();
    let watch = Watch::start(&format!("-d {}", folder.file("link")));
    let before = [settled(&paths[0]), settled(&paths[1])];
    let pid = exercise(&head);
    let partition = Partition::new(&head, 16);
    load(&format!("direct /dev/{}; write 0 4096 3", partition.name));
    let run = watch.stop();

    let gained = [0, 1].map(|path| settled(&paths[path]) - before[path]);
    assert!(gained.iter().all(|path| path.write.count > 0), "{gained:?}");
    for ((op, first), (_, second)) in gained[0].ops().into_iter().zip(gained[1].ops()) {
        let counted = (run.op(&head, op)["count"].int(), run.op(&head, op)["bytes"].int());
        assert_eq!(counted, (first.count + second.count, first.bytes + second.bytes), "{op}");
    }
    let bytes: u64 = gained.iter().map(|path| path.read.bytes + path.write.bytes).sum();
    assert_eq!(run.process(pid)["bytes"], bytes - 3 * 4096);
    assert_eq!(run.op(&partition.name, "write")["count"], 3);
    assert_eq!(run.summary["devices"].list().len(), 2, "{}", run.summary["devices"]);
    assert!(run.differences(&head).is_empty(), "{}", run.summary["diskstats"]);
}

#[test]
fn every_scheduler_keeps_counts_submitters_and_times() {
    modprobe("-a bfq kyber-iosched");
    let schedulers = ["none", "mq-deadline", "kyber", "bfq"];
    let disks = [0, 1, 2, 3].map(|number| Null::delayed(&format!("nullb{number}"), 10, 2));
    let watch = Watch::start("");
    let before = disks.each_ref().map(|disk| settled(&disk.name));
    let mut reports = Vec::new();
    for (disk, scheduler) in disks.iter().zip(schedulers) {
        set(&format!("/sys/block/{}/queue/scheduler", disk.name), scheduler);
        if scheduler == "bfq" {
            // With the usual four, it makes writers wait before their request exists.
            set(&format!("/sys/block/{}/queue/nr_requests", disk.name), 64);
        }
        // Neighbouring blocks, from several threads and in both orders, to merge in every way.
        let thread =
            |first: u64, stride: i64| format!("thread; write {first} 4096 12 {stride}; end");
        let rising = (0..6).map(|block| thread(block * 4096, 6 * 4096));
        let falling = (0..6).map(|block| thread(8 * MIB - block * 4096, -6 * 4096));
        let threads = Vec::from_iter(rising.chain(falling)).join("; ");
        let script = format!(
            "direct /dev/{0}; {threads}; join; open /dev/{0}; write 0 4096 64; fsync",
            disk.name
        );
        reports.push(load(&script));
    }
    let run = watch.stop();

    for (((disk, scheduler), report), before) in
        disks.iter().zip(schedulers).zip(reports).zip(before)
    {
        let gained = settled(&disk.name) - before;
        assert!(gained.write.merges > 0, "{scheduler}: {gained:?}");
        run.assert_settled(&disk.name, gained);
        assert_eq!(run.process(report["pid"].int())["bytes"], gained.write.bytes, "{scheduler}");
        let writes = run.op(&disk.name, "write");
        assert!(writes["device_ns"]["p50"].int() >= 10 * MS * 99 / 100, "{scheduler}: {writes}");
        // The disk holds two at once, so more than this would be time in the scheduler's queue.
        let on_device = writes["device_ns"]["mean"].float() * writes["count"].float();
        assert!(on_device <= 2.0 * report["life_ns"].float(), "{scheduler}: {writes}; {report}");
        assert_eq!(run.device(&disk.name)["depth"]["max"], 2, "{scheduler}");
        if scheduler != "none" {
            assert!(writes["queue_ns"]["p90"].int() >= 5 * MS, "{scheduler}: {writes}");
        }
    }
    run.assert_plausible();
}
