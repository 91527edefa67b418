//! Each way down a stack of devices.

use super::script::*;
use crate::capture::decode::DiskFacts;
use crate::capture::wire::{Record, origin, start_record};
use crate::model::Loss;

#[test]
fn a_partition_has_its_own_name_and_counts_for_its_disk() {
    Script::on_each_kernel(&[("sda", plain_disk()), ("loop7", plain_disk())], |script| {
        for disk in [1, 2] {
            script.serve(Io { disk: disk << 8 | 3, ..Io::new(1, 0, READ, 2048, 512) }, ANN);
        }
        let expected = [
            "sda3 Read 2048+512, for ann, took 2, device 1",
            "loop7p3 Read 2048+512, for ann, took 2, device 1",
        ];
        assert_eq!(script.outcome(), expected);
        assert_eq!([script.counted("sda"), script.counted("loop7")], [(1, 512); 2]);
    });
}

#[test]
fn a_clone_keeps_its_owner_through_two_layers_and_a_worker() {
    let disks =
        [("sda", plain_disk()), ("dm-0", stacked_on(&["sda"])), ("dm-1", stacked_on(&["dm-0"]))];
    Script::on_each_kernel(&disks, |script| {
        let [bottom, middle, top] = [1, 2, 3].map(|n| Io::new(n, n as u32, WRITE, n * 100, 4096));
        script.bio_start(top, ANN).remap(top, 300, middle).bio_start(middle, WORKER);
        script.remap(middle, 200, bottom).serve(bottom, WORKER);
        script.bio_complete(middle).bio_complete(top);
        // Once the bio has ended, the same sectors are nobody's.
        script.serve(bottom, BOB);
        let expected = [
            "sda Write 100+4096, for ann, via dm-0, took 2, device 1",
            "dm-0 Write 200+4096, for ann, via dm-1, took 5, device 5",
            "dm-1 Write 300+4096, for ann, took 8, device 8",
            "sda Write 100+4096, for bob, took 2, device 1",
        ];
        assert_eq!(script.outcome(), expected);
    });
}

#[test]
fn a_resync_that_crosses_a_programs_bio_is_not_that_programs() {
    Script::on_each_kernel(&[("sda", plain_disk()), ("md0", stacked_on(&["sda"]))], |script| {
        let (bio, check) = (Io::new(1, 2, READ, 64, 4096), Io::new(2, 1, READ, 64, 65536));
        script.bio_start(bio, ANN).remap(bio, 64, Io::new(3, 1, READ, 64, 4096));
        let flags = origin::ORIGIN_RESYNC.0 as u8;
        script.put(Record::Start(start_record { flags, ..check.start(WORKER) }));
        script.issue(check).complete(check, FINAL, 0).bio_complete(bio);
        let outcome = script.outcome();
        assert!(outcome[0].starts_with("sda Read 64+65536, for (") && !outcome[0].contains("via"));
    });
}

#[test]
fn stripes_of_interleaved_bios_each_find_their_owner() {
    let disks =
        [("sda", plain_disk()), ("sdb", plain_disk()), ("md0", stacked_on(&["sda", "sdb1"]))];
    Script::on_each_kernel(&disks, |script| {
        let (ann, bob) = (Io::new(1, 3, READ, 0, 8192), Io::new(2, 3, READ, 16, 4096));
        let (first, third) = (Io::new(3, 1, READ, 50, 4096), Io::new(5, 1, READ, 58, 4096));
        let second = Io { disk: 2 << 8 | 1, ..Io::new(4, 0, READ, 50, 4096) };
        script.bio_start(ann, ANN).bio_start(bob, BOB);
        script.remap(ann, 0, first).remap(bob, 16, third);
        script.remap(ann, 8, Io { disk: 2 << 8, ..second });
        script.serve(third, WORKER).serve(second, WORKER).serve(first, WORKER);
        // The part that was split off ends too.
        script.bio_complete(second).bio_complete(ann).bio_complete(bob);
        let expected = [
            "sda Read 58+4096, for bob, via md0, took 2, device 1",
            "sdb1 Read 50+4096, for ann, via md0, took 2, device 1",
            "sda Read 50+4096, for ann, via md0, took 2, device 1",
            "md0 Read 0+8192, for ann, took 15, device 15",
            "md0 Read 16+4096, for bob, took 15, device 15",
        ];
        assert_eq!(script.outcome(), expected);
    });
}

#[test]
fn a_bio_that_is_sent_on_itself_counts_without_a_latency() {
    Script::on_each_kernel(&[("sda", plain_disk()), ("md0", stacked_on(&["sda"]))], |script| {
        let (top, bottom) = (Io::new(1001, 2, WRITE, 8, 512), Io::new(1, 1, WRITE, 108, 512));
        script.bio_start(top, ANN).remap(top, 8, Io { address: 1001, ..bottom }).serve(bottom, ANN);
        let outcome = script.outcome();
        assert_eq!(outcome[0], "md0 Write 8+512, for ann");
        assert!(outcome[1].starts_with("sda Write 108+512, for ann, via md0,"), "{outcome:?}");
        assert_eq!(outcome[2..], [lost(Loss::Unpaired, 1)]);
    });
}

#[test]
fn parity_that_carries_out_no_bio_is_still_below_its_array() {
    let disks =
        [("sda", plain_disk()), ("sdb", plain_disk()), ("md0", stacked_on(&["sda", "sdb"]))];
    Script::on_each_kernel(&disks, |script| {
        let (top, old_data) = (Io::new(1, 3, WRITE, 8, 4096), Io::new(2, 1, READ, 108, 4096));
        script.bio_start(top, ANN).remap(top, 8, old_data).serve(old_data, WORKER);
        script.serve(Io::new(3, 2, WRITE, 108, 4096), WORKER).bio_complete(top);
        let expected = [
            "sda Read 108+4096, for ann, via md0, took 2, device 1",
            "sdb Write 108+4096, for worker, via md0, took 2, device 1",
            "md0 Write 8+4096, for ann, took 8, device 8",
        ];
        assert_eq!(script.outcome(), expected);
    });
}

#[test]
fn a_driver_that_tells_of_no_remapping_is_found_by_the_stack() {
    let disks =
        [("sda", plain_disk()), ("new0", stacked_on(&["sda"])), ("new1", stacked_on(&["sda"]))];
    Script::on_each_kernel(&disks, |script| {
        let (top, bottom) = (Io::new(1, 2, READ, 8, 512), Io::new(2, 1, READ, 108, 512));
        // The second request is a program's own use of the disk, as is the last.
        script.bio_start(top, ANN).serve(bottom, ANN).serve(bottom, BOB);
        script.bio_complete(top).serve(bottom, ANN);
        let expected = [
            "sda Read 108+512, for ann, via new0, took 2, device 1",
            "sda Read 108+512, for bob, took 2, device 1",
            "new0 Read 8+512, for ann, took 7, device 7",
            "sda Read 108+512, for ann, took 2, device 1",
        ];
        assert_eq!(script.outcome(), expected);
    });
}

#[test]
fn a_request_that_multipath_hands_down_whole_is_below_it() {
    let multipath = DiskFacts { has_requests: true, ..stacked_on(&["sda"]) };
    Script::on_each_kernel(&[("sda", plain_disk()), ("dm-0", multipath)], |script| {
        let (top, clone) = (Io::new(1, 2, READ, 8, 4096), Io::new(2, 1, READ, 8, 4096));
        script.start(top, ANN).issue(top).issue(clone);
        script.complete(clone, FINAL, 0).complete(top, FINAL, 0);
        let expected = [
            "sda Read 8+4096, via dm-0, took 1, device 1",
            "dm-0 Read 8+4096, for ann, took 4, device 3",
        ];
        assert_eq!(script.outcome(), expected);
    });
}

#[test]
fn the_paths_of_an_nvme_namespace_share_its_row_and_its_partitions() {
    let namespace = DiskFacts { partitions: vec![(1, 2048..4096)], ..DiskFacts::default() };
    let disks = [("nvme0c0n1", plain_disk()), ("nvme0c1n1", plain_disk()), ("nvme0n1", namespace)];
    Script::on_each_kernel(&disks, |script| {
        script.serve(Io::new(1, 1, READ, 8, 512), ANN).serve(Io::new(2, 2, READ, 2048, 1024), BOB);
        let expected = [
            "nvme0n1 Read 8+512, for ann, took 2, device 1",
            "nvme0n1p1 Read 2048+1024, for bob, took 2, device 1",
        ];
        assert_eq!(script.outcome(), expected);
        assert_eq!(["nvme0c0n1", "nvme0c1n1"].map(|it| script.counted(it)), [(1, 512), (1, 1024)]);
    });
}
