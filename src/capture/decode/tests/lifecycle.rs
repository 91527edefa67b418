//! Each row of "How a request is counted" in `decode::requests`, and records that go missing.

use super::script::*;
use crate::capture::notices::Notice;
use crate::capture::wire::{
    Record, any_record, file_record, found_request, limit, start_record, thread_record,
};
use crate::model::{Event, FileId, Loss, MAX_SLOTS, ThreadId};

fn on_sda(test: impl Fn(&mut Script)) {
    Script::on_each_kernel(&[("sda", plain_disk())], test);
}

fn write(address: u64, sector: u64, bytes: u32) -> Io {
    Io::new(address, 1, WRITE, sector, bytes)
}

#[test]
fn a_plain_request_has_its_owner_and_both_times() {
    on_sda(|script| {
        script.serve(write(1, 8, 4096), ANN);
        assert_eq!(script.outcome(), ["sda Write 8+4096, for ann, took 2, device 1"]);
        assert_eq!(script.counted("sda"), (1, 4096));
    });
}

#[test]
fn merged_requests_count_once_from_the_earlier_start() {
    on_sda(|script| {
        let (absorbed, both) = (write(1, 16, 4096), write(2, 8, 8192));
        script.start(absorbed, ANN).start(write(2, 8, 4096), BOB).merge(absorbed);
        script.issue(both).complete(both, FINAL, 0);
        assert_eq!(
            script.outcome(),
            ["sda Write 8+8192, for bob 4096 and ann 4096, took 4, device 1"]
        );
        assert_eq!(script.counted("sda"), (1, 8192));
    });
}

#[test]
fn a_request_keeps_its_owner_when_a_bio_is_merged_in_front() {
    on_sda(|script| {
        let grown = Io { first_bio: 77, ..write(1, 8, 8192) };
        script.start(write(1, 16, 4096), ANN).merge_bio(write(2, 8, 4096), ANN);
        script.issue(grown).complete(grown, FINAL, 0);
        assert_eq!(script.outcome(), ["sda Write 8+8192, for ann, took 3, device 1"]);
    });
}

#[test]
fn each_part_of_a_split_counts() {
    on_sda(|script| {
        let (head, tail) = (write(1, 8, 4096), write(2, 16, 512));
        script.start(head, ANN).start(tail, ANN).issue(head).issue(tail);
        script.complete(tail, FINAL, 0).complete(head, FINAL, 0);
        let expected = [
            "sda Write 16+512, for ann, took 3, device 1",
            "sda Write 8+4096, for ann, took 5, device 3",
        ];
        assert_eq!(script.outcome(), expected);
        assert_eq!(script.counted("sda"), (2, 4608));
    });
}

#[test]
fn a_request_completed_in_parts_counts_once_with_all_its_bytes() {
    on_sda(|script| {
        let (whole, rest) = (write(1, 8, 4096), write(1, 10, 3072));
        script.start(whole, ANN).issue(whole).complete(write(1, 8, 1024), PART, 0);
        script.requeue(rest).issue(rest).complete(rest, FINAL, 0);
        assert_eq!(script.outcome(), ["sda Write 8+4096, for ann, took 5, device 3, retries 1"]);
        assert_eq!(script.counted("sda"), (1, 4096));
    });
}

#[test]
fn a_write_that_needs_a_flush_includes_the_wait_for_it() {
    on_sda(|script| {
        let (data, flush) = (write(1, 8, 4096), Io::new(2, 1, FLUSH, u64::MAX, 0));
        script.start(data, ANN).issue(data).complete(data, DATA_DONE, 0);
        script.issue(flush).complete(flush, FINAL, 0).complete(write(1, 8, 0), FINAL, 0);
        let expected =
            ["sda Flush 0+0, took 1, device 1", "sda Write 8+4096, for ann, took 5, device 1"];
        assert_eq!(script.outcome(), expected);
        assert_eq!(script.counted("sda"), (2, 4096));
    });
}

#[test]
fn a_bare_flush_is_also_a_write_of_no_bytes() {
    on_sda(|script| {
        let (bare, flush) = (Io { first_bio: 77, ..write(1, 0, 0) }, Io::new(2, 1, FLUSH, 0, 0));
        script.start(bare, ANN).issue(flush).complete(flush, FINAL, 0);
        script.complete(bare, FINAL & !PART, 0);
        let expected =
            ["sda Flush 0+0, took 1, device 1", "sda Write 0+0, for ann, took 3, device 0"];
        assert_eq!(script.outcome(), expected);
    });
}

#[test]
fn a_requeued_request_counts_once_from_its_first_start() {
    on_sda(|script| {
        let io = write(1, 8, 4096);
        script.start(io, ANN).issue(io).requeue(io).issue(io).requeue(io).issue(io);
        script.complete(io, FINAL, 0);
        assert_eq!(script.outcome(), ["sda Write 8+4096, for ann, took 6, device 3, retries 2"]);
        assert_eq!(script.counted("sda"), (1, 4096));
    });
}

#[test]
fn a_failed_request_counts_and_names_its_error() {
    on_sda(|script| {
        let (io, medium_error) = (Io::new(1, 1, READ, 8, 4096), 7);
        script.start(io, ANN).issue(io).complete(io, FINAL, medium_error);
        let expected =
            format!("sda Read 8+4096, for ann, took 2, device 1, errno {}", libc::ENODATA);
        assert_eq!(script.outcome(), [expected]);
        assert_eq!(script.counted("sda"), (1, 4096));
    });
}

/// The programs write no record of a passthrough command, but it takes a request's address.
#[test]
fn a_passed_through_command_or_a_repeated_completion_counts_as_nothing() {
    on_sda(|script| {
        let io = write(1, 8, 4096);
        script.serve(io, ANN).requeue(io).complete(write(1, 8, 0), FINAL | EMPTY, 0);
        assert_eq!(script.outcome(), ["sda Write 8+4096, for ann, took 2, device 1"]);
        assert_eq!(script.counted("sda"), (1, 4096));
    });
}

#[test]
fn a_request_from_before_the_start_has_its_whole_latency_and_no_owner() {
    on_sda(|script| {
        let (disk, op) = (1 << 8, WRITE.into());
        let found = found_request { address: 1, sector: 8, disk, op, ..Default::default() };
        script.notice(Notice::Found(found_request {
            bytes: 512,
            age: 90_001,
            device_age: 60_001,
            ..found
        }));
        script.complete(write(1, 8, 512), FINAL, 0);
        // One that was still queued, one that no survey found, and one that the kernel did not time.
        let queued = Io { age: Some(40), ..write(2, 16, 512) };
        script.issue(queued).complete(queued, FINAL, 0);
        script.complete(Io { age: Some(70), ..write(3, 24, 512) }, FINAL, 0);
        script.complete(Io { age: None, ..write(4, 32, 512) }, FINAL, 0);
        let expected = [
            "sda Write 8+512, took 91, device 61",
            "sda Write 16+512, took 41, device 1",
            "sda Write 24+512, took 70",
            "sda Write 32+512",
            &lost(Loss::Unpaired, 1),
        ];
        assert_eq!(script.outcome(), expected);
        assert_eq!(script.counted("sda"), (4, 2048));
    });
}

#[test]
fn a_request_whose_end_was_missed_counts_without_a_latency() {
    on_sda(|script| {
        let first = write(1, 8, 4096);
        script.start(first, ANN).issue(first).serve(Io { first_bio: 77, ..write(1, 80, 512) }, BOB);
        let expected = [
            "sda Write 8+4096, for ann",
            "sda Write 80+512, for bob, took 2, device 1",
            &lost(Loss::Unpaired, 1),
        ];
        assert_eq!(script.outcome(), expected);
        assert_eq!(script.counted("sda"), (2, 4608));
    });
}

#[test]
fn a_request_that_completes_in_a_gap_keeps_its_bytes_and_the_kernels_latency() {
    on_sda(|script| {
        let io = write(1, 8, 4096);
        script.start(io, ANN).issue(io).complete(write(1, 8, 1024), PART, 0);
        script.put(Record::Gap(any_record::default()));
        script.complete(Io { age: Some(4), ..write(1, 10, 3072) }, FINAL, 0);
        script.complete(Io { age: None, ..write(2, 40, 512) }, FINAL, 0);
        script.decoder.resume_at(script.time + 1);
        script.serve(write(1, 80, 512), BOB);
        let expected = [
            "sda Write 10+3072, took 4",
            "sda Write 80+512, for bob, took 2, device 1",
            "sda Write totals 1, 1536",
            &lost(Loss::RequestDetail, 1),
            &lost(Loss::RequestDetail, 1),
        ];
        assert_eq!(script.outcome(), expected);
        assert_eq!(script.counted("sda"), (3, 5120));
    });
}

#[test]
fn a_request_that_finds_the_table_full_is_counted_without_detail() {
    let mut script = Script::new(false, &[("sda", plain_disk())]);
    for address in 1..=MAX_SLOTS.into() {
        script
            .start(write(address, 8, 512), ANN)
            .events
            .retain(|(_, it)| matches!(it, Event::Device(_)));
    }
    script.start(write(1 << 40, 8, 4096), ANN).complete(write(1 << 40, 8, 4096), FINAL, 0);
    let outcome = script.outcome();
    assert_eq!(outcome[0], "sda Write totals 1, 4096");
    assert!(outcome.contains(&lost(Loss::RequestDetail, 1)), "{outcome:?}");
    assert!(outcome.contains(&lost(Loss::TableFull, 2)), "{outcome:?}");
    assert_eq!(script.counted("sda"), (1, 4096));
}

#[test]
fn a_request_keeps_its_owner_and_file_however_many_others_come_and_go() {
    let mut script = Script::new(false, &[("sda", plain_disk())]);
    let file = |key| Notice::File(Box::new(file_record { key, ..Default::default() }));
    let io = write(1, 8, 4096);
    let start = start_record { file_region: 1 << limit::REGION_BITS.0, ..io.start(ANN) };
    script.notice(file(1)).put(Record::Start(start)).issue(io);
    for number in 2..20_000 {
        // Each takes the id of the one before, which has therefore exited.
        let mut thread = thread_record { tgid: ANN, born: number, ..Default::default() };
        thread.header.tid = ANN;
        script.notice(Notice::Thread(Box::new(thread))).notice(file(number));
    }
    let forgotten = |script: &mut Script, number| {
        [Event::ForgetThread(ThreadId(number)), Event::ForgetFile(FileId(number))]
            .map(|event| script.tidy().events.iter().any(|(_, it)| *it == event))
    };
    assert_eq!([1, 4].map(|number| forgotten(&mut script, number)), [[false; 2], [true; 2]]);
    assert!(script.complete(io, FINAL, 0).outcome()[0].starts_with("sda Write 8+4096, for ann,"));
    assert_eq!(forgotten(&mut script, 1), [true; 2]);
}
