//! Requests with several owners or none of their own, and the waits that requests make.

use super::script::*;
use crate::capture::notices::Notice;
use crate::capture::wire::{
    Record, cgroup_record, dirty_record, origin, sleep_kind, start_flag, start_record,
    switch_record, wake_record, works_for_record,
};
use crate::model::Event;

fn write(address: u64, sector: u64, bytes: u32) -> Io {
    Io::new(address, 1, WRITE, sector, bytes)
}

fn works_for(tid: u32, works_for: u64) -> Record {
    Record::WorksFor(works_for_record { tid, works_for, ..Default::default() })
}

#[test]
fn merged_bios_keep_their_owners_and_bytes_that_none_explains_have_none() {
    Script::on_each_kernel(&[("sda", plain_disk())], |script| {
        let (grown, other) = (write(1, 0, 5120), write(2, 100, 1024));
        script.start(write(1, 2, 1024), ANN).start(write(2, 100, 512), ANN);
        script.merge_bio(write(3, 4, 512), BOB).merge_bio(write(4, 101, 512), BOB);
        script.merge_bio(write(5, 0, 1024), BOB).merge_bio(write(6, 8, 1024), ANN).tidy();
        script.issue(grown).issue(other).complete(grown, FINAL, 0).complete(other, FINAL, 0);
        let expected = [
            "sda Write 0+5120, for ann 2048 and bob 1536 and nobody 1536, took 8, device 2",
            "sda Write 100+1024, for ann 512 and bob 512, took 8, device 2",
        ];
        assert_eq!(script.outcome(), expected);
    });
}

#[test]
fn the_dirtiers_of_a_bios_extents_follow_it_down_a_stack() {
    let script = &mut Script::new(false, &[("sda", plain_disk()), ("dm-0", stacked_on(&["sda"]))]);
    for (file_region, tid) in [(1, ANN), (2, BOB)] {
        script.put(Record::Dirty(dirty_record { file_region, tid, ..Default::default() }));
    }
    let top = Io::new(1, 2, WRITE, 8, 4096);
    let flags = origin::ORIGIN_WRITEBACK.0 as u8;
    let start = start_record { flags, file_region: 1, ..top.start(WORKER) };
    script.put(Record::BioStart(start));
    for (sector, bytes, file_region) in [(8, 1024, 1), (10, 2048, 2), (14, 1024, 0)] {
        script.put(Record::Extent(start_record { sector, bytes, file_region, ..start }));
    }
    let (head, tail) = (write(2, 108, 2048), write(3, 112, 2048));
    script.remap(top, 8, head).remap(top, 12, tail).serve(head, WORKER).serve(tail, WORKER);
    let expected = [
        "sda Write 108+2048, for ann 1024 and bob 1024, via dm-0, took 2, device 1",
        "sda Write 112+2048, for bob 1024 and nobody 1024, via dm-0, took 2, device 1",
        "dm-0 Write 8+4096, for ann 1024 and bob 2048 and nobody 1024, took 12, device 12",
    ];
    assert_eq!(script.bio_complete(top).outcome(), expected);
}

#[test]
fn what_a_worker_does_for_a_cgroup_is_the_cgroups_or_else_nobodys() {
    let script = &mut Script::new(false, &[("sda", plain_disk())]);
    let mut cgroup = cgroup_record { id: 5, ..Default::default() };
    cgroup.path[..4].copy_from_slice(b"web\0");
    (cgroup.path_bytes, cgroup.path_whole) = (4, 1);
    script.notice(Notice::Cgroup(Box::new(cgroup)));
    let io = write(1, 8, 512);
    let flags = (origin::ORIGIN_DIRECT.0 | start_flag::START_FOR_CGROUP.0) as u8;
    // The name of the second was lost.
    for id in [5, 6] {
        script
            .put(works_for(WORKER, id))
            .put(Record::Start(start_record { flags, ..io.start(WORKER) }));
        script.issue(io).complete(io, FINAL, 0);
    }
    let expected = [
        "sda Write 8+512, for (cgroup web), took 2, device 1",
        "sda Write 8+512, took 2, device 1",
    ];
    assert_eq!(script.outcome(), expected);
}

#[test]
fn a_sleep_on_a_context_is_a_wait_while_that_context_has_requests_whoever_made_them() {
    let script = &mut Script::new(false, &[("sda", plain_disk())]);
    let why = sleep_kind::SLEEP_ASYNC.0 as u8;
    let sleep = switch_record { prev_tid: ANN, next_tid: BOB, sleep: why, ..Default::default() };
    script.put(works_for(ANN, 7)).put(Record::Switch(sleep));
    let io = write(1, 8, 512);
    let flags = start_flag::START_FOR_CONTEXT.0 as u8;
    for context in [8, 7] {
        script
            .put(works_for(BOB, context))
            .put(Record::Start(start_record { flags, ..io.start(BOB) }));
        script.issue(io).complete(io, FINAL, 0);
    }
    script.serve(io, BOB).put(Record::Wake(wake_record { tid: ANN, ..Default::default() }));
    let waits = script.events.iter().filter_map(|(at, event)| match event {
        Event::Sleep { .. } => Some((at / STEP, "begins")),
        Event::Wake { .. } => Some((at / STEP, "ends")),
        _ => None,
    });
    assert_eq!(Vec::from_iter(waits), [(8, "begins"), (10, "ends")]);
}
