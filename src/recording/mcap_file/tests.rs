use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::fs;

use tempfile::NamedTempFile;

use super::*;
use crate::model::{Event, Nanos, Run, SECOND};
use crate::recording::{Batcher, EventStream, Recording, synthetic};

thread_local! {
    /// What this thread has allocated, less what it has freed.
    static HELD: Cell<isize> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every request goes to the system's allocator as it is, and counting allocates nothing.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HELD.set(HELD.get() + layout.size() as isize);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        HELD.set(HELD.get() - layout.size() as isize);
        // SAFETY: `alloc` had the block from the system's allocator, with this layout.
        unsafe { System.dealloc(block, layout) }
    }
}

/// One batch for each second, with a clock event at its end.
fn batches(run: &Run, seconds: u64) -> Vec<Batch> {
    let mut batcher = Batcher::new(run);
    let finish_batch = |second| {
        batcher.push(second * SECOND, &Event::Clock);
        batcher.finish_batch().unwrap().unwrap()
    };
    (1..=seconds).map(finish_batch).collect()
}

/// The part of run number `run` between two seconds, as the flight recorder would write it.
fn part(run: i64, from: u64, to: u64) -> Vec<u8> {
    let run = Run { started_unix_ns: run, from: from * SECOND, ..synthetic::run() };
    let mut bytes = Vec::new();
    let mut writer = McapWriter::new(&mut bytes, &run, from).unwrap();
    batches(&run, to)[from as usize..].iter().for_each(|batch| writer.write(batch).unwrap());
    writer.finish().unwrap();
    bytes
}

/// The recording's end, the times of its events from `from` on, and what follows it.
fn read(bytes: &[u8], from: Nanos, to: Option<Nanos>) -> (Nanos, Vec<Nanos>, Option<TrailingData>) {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    let recording = Recording::open(file.path()).unwrap();
    let end = recording.end();
    let mut stream = EventStream::new(recording, from, to).unwrap();
    let (mut times, mut events) = (Vec::new(), Vec::new());
    while stream.next(&mut events).unwrap() {
        times.extend(events.iter().map(|&(at, _)| at).filter(|&at| at >= from));
    }
    (end, times, stream.trailing_data())
}

#[test]
fn the_mcap_library_reads_what_is_written() {
    let (bytes, run) = (part(7, 0, 3), Run { started_unix_ns: 7, ..synthetic::run() });
    let messages = Vec::from_iter(mcap::MessageStream::new(&bytes).unwrap().map(Result::unwrap));
    let on = |topic| messages.iter().filter(move |message| message.channel.topic == topic);
    let expected = batches(&run, 3);
    assert_eq!(on("events").count(), expected.len() + 1);
    for (message, batch) in on("events").zip(expected) {
        assert_eq!((&*message.data, message.log_time), (&*batch.to_bytes(), 7 + batch.head.start));
    }
    let header = on("run").next().unwrap();
    assert_eq!(crate::recording::header::read(&header.data).unwrap().run, run);
    assert_eq!(mcap::Summary::read(&bytes).unwrap().unwrap().channels.len(), 3);
}

#[test]
fn a_day_of_batches_leaves_nothing_in_memory() {
    let batch = &batches(&synthetic::run(), 2)[1];
    let mut writer = McapWriter::new(io::sink(), &synthetic::run(), 0).unwrap();
    let before = HELD.get();
    (0..2 * 86_400).for_each(|_| writer.write(batch).unwrap());
    assert_eq!(HELD.get(), before);
}

#[test]
fn a_range_of_a_long_recording_is_found_without_reading_the_rest() {
    let bytes_read = || {
        let counts = fs::read_to_string("/proc/thread-self/io").unwrap();
        counts.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap()
    };
    let whole = part(1, 0, 40_000);
    for bytes in [&whole[..], &whole[..whole.len() - 5000], &whole.repeat(2)] {
        let before = bytes_read();
        let (_, times, _) = read(bytes, 30_000 * SECOND, Some(30_002 * SECOND));
        assert_eq!(times, [30_000, 30_001, 30_002].map(|second| second * SECOND));
        let read = bytes_read() - before;
        assert!(read < whole.len() / 4, "{read} of {} bytes", whole.len());
    }
}

#[test]
fn whatever_is_joined_to_a_recording_is_named_and_changes_nothing_in_it() {
    let (whole, other) = (part(1, 0, 20), part(2, 0, 50));
    let (overlapping, later) = (part(1, 10, 30), part(1, 40, 45));
    // Whole, cut in its footer, and cut in a batch.
    for first in [&whole[..], &whole[..whole.len() - 3], &whole[..whole.len() / 2]] {
        let seconds: [&[u8]; 7] = [
            &other,
            &other[..100],
            &whole,
            &overlapping,
            &later,
            &[&other[..], &whole].concat(),
            &[&later[..], &other, b"\n"].concat(),
        ];
        for (case, second) in seconds.into_iter().enumerate() {
            for (from, to) in [(0, None), (4 * SECOND, Some(6 * SECOND))] {
                let (end, times, nothing) = read(first, from, to);
                let rest = Some(TrailingData::Recording { offset: first.len() as u64 });
                assert_eq!(nothing, None);
                assert_eq!(read(&[first, second].concat(), from, to), (end, times, rest), "{case}");
            }
        }
    }
    let offset = whole.len() as u64;
    let unfinished = [&whole, &later[..later.len() / 2]].concat();
    assert_eq!(read(&unfinished, 0, None).2, Some(TrailingData::Recording { offset }));
    for tail in [&b"\n"[..], &[0; 100_000], mcap::MAGIC, &other[50..]] {
        let (end, times, _) = read(&whole, 0, None);
        let rest = Some(TrailingData::Other { offset, bytes: tail.len() as u64 });
        assert_eq!(read(&[&whole, tail].concat(), 0, None), (end, times, rest));
    }
}
