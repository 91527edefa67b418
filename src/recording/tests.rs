use std::fs::{self, File};
use std::io::Read;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use proptest::prelude::*;
use tempfile::NamedTempFile;

use super::arbitrary;
use super::batch::{Batch, BatchHeader};
use super::columns::{Column, ColumnWriter, expand};
use super::decode::decode;
use super::encode::SectionEncoder;
use super::schema::{MAX_TIME, tag};
use super::stream::ReadWarning;
use super::synthetic::{self, Workload};
use super::*;
use crate::model::{
    Call, CallKind, ClockStep, Event, Kind, Loss, MAX_CPUS, MAX_SLOTS, MILLISECOND, Nanos, Origin,
    Prior, Reason, Request, SECOND, Slot, StackId, ThreadId,
};

type Events = Vec<(Nanos, Event)>;

/// About `seconds` of light work.
fn workload(seconds: u64) -> Events {
    let mut events = Vec::new();
    let workload = Workload { requests: seconds * 40, waiters: 2, depth: 2, latency: SECOND / 10 };
    workload.generate(|at, event| events.push((at, event.clone())));
    events
}

fn batches(events: &Events) -> Vec<Batch> {
    let mut batcher = Batcher::new(&synthetic::run());
    let mut batches = Vec::new();
    for (at, event) in events {
        if batcher.push(*at, event) {
            batches.extend(batcher.finish_batch().unwrap());
        }
    }
    batches.extend(batcher.finish_batch().unwrap());
    batches
}

fn file_of(batches: &[Batch]) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    let mut writer = mcap_file::McapWriter::new(file.as_file(), &synthetic::run(), 0).unwrap();
    batches.iter().for_each(|batch| writer.write(batch).unwrap());
    writer.finish().unwrap();
    file
}

fn file_with(bytes: &[u8]) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    file
}

fn read(
    file: &NamedTempFile,
    from: Nanos,
    to: Option<Nanos>,
) -> Result<(Events, Vec<ReadWarning>), String> {
    let recording = Recording::open(file.path()).map_err(|error| format!("{error:#}"))?;
    let from = from.max(recording.run().from);
    let mut stream = EventStream::new(recording, from, to).unwrap();
    let (mut all, mut some) = (Vec::new(), Vec::new());
    while stream.next(&mut some).unwrap() {
        all.append(&mut some);
    }
    assert!(all.is_sorted_by_key(|&(at, _)| at));
    assert_eq!(all.last().unwrap().1, Event::Clock);
    Ok((all, stream.faults().to_vec()))
}

/// For each request that is seen from end to end: when it completed, its latency, its time on the
/// device, its sector and its owner's name. It panics on an id that was not defined.
fn completions(events: &Events) -> Vec<(Nanos, Nanos, Nanos, u64, String)> {
    let mut open = std::collections::HashMap::new();
    let mut names = std::collections::HashMap::new();
    let (mut devices, mut files, mut done) = (Vec::new(), Vec::new(), Vec::new());
    for &(at, ref event) in events {
        match event {
            Event::Device(device) => devices.push(device.id),
            Event::File(file) => files.push(file.id),
            Event::Thread(thread) => drop(names.insert(thread.id, thread.comm.to_string())),
            Event::Queued(request) => {
                assert!(
                    devices.contains(&request.device) && files.contains(&request.file.unwrap())
                );
                open.insert(request.slot, (request, at - request.prior.age, 0));
            }
            Event::Issued { slot, .. } => {
                let (request, _, issued) = open.get_mut(slot).unwrap();
                *issued = at - request.prior.device;
            }
            Event::Completed { slot, .. } => {
                let (request, queued, issued) = open.remove(slot).unwrap();
                let name = names[&request.owner.unwrap()].clone();
                done.push((at, at - queued, at - issued, request.sector, name));
            }
            Event::Gap => open.clear(),
            _ => {}
        }
    }
    done
}

fn lost(events: &Events) -> u64 {
    let count = |(_, event): &(Nanos, Event)| match event {
        Event::Lost { loss: Loss::Recording, count } => *count,
        _ => 0,
    };
    events.iter().map(count).sum()
}

/// What was read is the original, less exactly the spans that the faults name.
#[track_caller]
fn assert_only_faults_are_missing(original: &Events, read: &Events, faults: &[ReadWarning]) {
    let is_missing = |at: Nanos| {
        faults.iter().any(|fault| match *fault {
            ReadWarning::Damaged { from, to, .. } | ReadWarning::Stalled { from, to, .. } => {
                from < at && at <= to
            }
            ReadWarning::Unfinished { end } => end < at,
            ReadWarning::More { .. } | ReadWarning::Newer => unreachable!(),
        })
    };
    let mut expected = completions(original);
    expected.retain(|completion| !is_missing(completion.0));
    assert_eq!(completions(read), expected, "{faults:?}");
    if faults.is_empty() {
        assert_eq!(read, original);
    }
}

proptest! {
    #![proptest_config(crate::model::seeded(64))]

    #[test]
    fn any_stream_comes_back_exactly(events in arbitrary::stream()) {
        let file = file_of(&batches(&events));
        prop_assert_eq!(read(&file, 0, None).unwrap(), (events, Vec::new()));
    }

    #[test]
    fn any_stream_can_be_entered_at_any_batch(events in arbitrary::stream(), skip in 0..4_usize) {
        let batches = batches(&events);
        let (dropped, kept) = batches.split_at(skip.min(batches.len() - 1));
        let missing: u64 = dropped.iter().map(|batch| batch.head.count).sum();
        let (read, faults) = read(&file_of(kept), 0, None).unwrap();
        prop_assert_eq!(faults.len(), usize::from(missing > 0));
        prop_assert_eq!(lost(&read), missing + lost(&events[missing as usize..].to_vec()));
    }

    /// Edits the data behind a valid checksum, as a forged file would.
    #[test]
    fn forged_sections_keep_the_limits(events in arbitrary::stream(), edits in any::<[(usize, u8); 24]>()) {
        let mut encoder = SectionEncoder::new(0);
        events.iter().for_each(|(at, event)| encoder.push(*at, event));
        let mut frame = Vec::new();
        encoder.compress(&mut frame).unwrap();
        for (position, byte) in edits {
            let mut section = expand(&frame).unwrap();
            let position = position % section.len();
            section[position] = byte;
            for (at, event) in decoded(&zstd::bulk::compress(&section, 1).unwrap()).unwrap_or_default() {
                prop_assert!(at < MAX_TIME);
                match event {
                    Event::Queued(Request { slot, .. })
                    | Event::Issued { slot, .. }
                    | Event::Returned { slot, .. }
                    | Event::Merged { slot, .. }
                    | Event::Completed { slot, .. } => prop_assert!(slot.0 < MAX_SLOTS),
                    Event::Cpu { cpu, .. } | Event::OnCpu { cpu, .. } => prop_assert!(cpu < MAX_CPUS),
                    _ => {}
                }
            }
        }
    }
}

fn decoded(frame: &[u8]) -> Option<Events> {
    let kinds = header::read(&header::write(&synthetic::run(), 0).unwrap()).unwrap().kinds;
    let mut events = Vec::new();
    decode(frame, 0, &kinds, &mut None, &mut events).ok().map(|()| events)
}

#[test]
fn the_totals_of_earlier_recorders_are_read_as_sums_since_their_start_or_the_gap() {
    let mut encoder = SectionEncoder::new(0);
    encoder.push(10, &Event::Gap);
    encoder.push(30, &Event::Clock);
    encoder.push_earlier_totals(None, [1, 512, 0]);
    encoder.push_earlier_totals(Some(20), [2, 1024, 1]);
    let mut frame = Vec::new();
    encoder.compress(&mut frame).unwrap();
    let events = decoded(&frame).unwrap();
    let sums = events.iter().filter_map(|(at, event)| match event {
        Event::Sums(sums) => Some([*at, sums.since, sums.untimed, sums.bytes, sums.errors]),
        _ => None,
    });
    assert_eq!(Vec::from_iter(sums), [[30, 10, 1, 512, 0], [30, 20, 2, 1024, 1]]);
    assert_eq!(events.len(), encoder.events());
}

#[test]
fn a_file_cut_anywhere_gives_everything_before_the_cut() {
    let events = workload(3);
    let bytes = fs::read(file_of(&batches(&events))).unwrap();
    let (mut opened, mut most) = (false, 0);
    for length in (0..bytes.len()).step_by(7) {
        match read(&file_with(&bytes[..length]), 0, None) {
            Ok((read, faults)) => {
                assert_only_faults_are_missing(&events, &read, &faults);
                assert!(read.len() >= most && faults.len() <= 1);
                (opened, most) = (true, read.len());
            }
            Err(error) => assert!(!opened && error.starts_with("it is "), "{length}: {error}"),
        }
    }
    assert_eq!(most, events.len());
}

#[test]
fn a_flipped_bit_costs_at_most_its_batch_and_is_counted() {
    let events = workload(3);
    let batches = batches(&events);
    let bytes = fs::read(file_of(&batches)).unwrap();
    let mut damaged = 0;
    for offset in (0..bytes.len()).step_by(5) {
        let mut bytes = bytes.clone();
        bytes[offset] ^= 1 << (offset % 8);
        let Ok((read, faults)) = read(&file_with(&bytes), 0, None) else {
            assert!(offset < 28, "only the magic and the profile are vital, not byte {offset}");
            continue;
        };
        assert_only_faults_are_missing(&events, &read, &faults);
        match faults[..] {
            [ReadWarning::Damaged { from, to, events }] => {
                let head = batches.iter().map(|batch| batch.head).find(|head| head.start == from);
                assert_eq!(head.map(|head| (head.end, head.count)), Some((to, events)));
                assert_eq!(lost(&read), events);
                damaged += 1;
            }
            [ReadWarning::Unfinished { end }] => assert_eq!(end, events.last().unwrap().0),
            _ => assert_eq!(faults, []),
        }
    }
    assert!(damaged > 100);
}

#[test]
fn batches_that_repeat_or_are_of_another_run_are_not_read() {
    let events = workload(3);
    let mut batches = batches(&events);
    let mut foreign = batches[3].clone();
    foreign.head.run += 1;
    batches.splice(2..2, [batches[0].clone(), foreign]);
    assert_eq!(read(&file_of(&batches), 0, None).unwrap(), (events, vec![]));
}

#[test]
fn a_range_is_entered_late_and_knows_what_was_open() {
    let events = workload(120);
    let file = file_of(&batches(&events));
    for from in [0, 1, 2, 17, 61, 99].map(|seconds| seconds * SECOND + 123) {
        let to = from + 2 * SECOND;
        let (read, faults) = read(&file, from, Some(to)).unwrap();
        let within = |events| {
            Vec::from_iter(
                completions(events).into_iter().filter(|done| (from..to).contains(&done.0)),
            )
        };
        assert_eq!((within(&read), faults), (within(&events), vec![]));
        assert_eq!(read.last().unwrap().0, to);
        assert!(read.len() < events.len() / 5, "{} of {} events", read.len(), events.len());
    }
}

#[test]
fn a_range_gets_the_stacks_that_come_after_it() {
    let call = |id| {
        Event::Call(Call {
            thread: ThreadId(0),
            kind: CallKind::Fsync,
            file: None,
            source: None,
            latency: 1,
            bytes: None,
            failed: false,
            direct: false,
            stack: Some(StackId(id)),
        })
    };
    let stack = |id| Event::Stack(StackId(id), Arc::default());
    let events = [call(1), Event::Clock, call(2), stack(2), stack(1), Event::Clock];
    let events: Events = (1..).map(|second| second * SECOND).zip(events).collect();
    let to = 2 * SECOND;
    let (read, _) = read(&file_of(&batches(&events)), 0, Some(to)).unwrap();
    assert_eq!(read, [(SECOND, call(1)), (to, stack(1)), (to, Event::Clock)]);
}

#[test]
fn a_retried_request_keeps_its_past_in_the_state_section() {
    let mut events = workload(1);
    events.truncate(
        events.iter().position(|(_, event)| matches!(event, Event::Queued(_))).unwrap() + 1,
    );
    let Some(&(0, Event::Queued(request))) = events.last() else { panic!() };
    let issued = Event::Issued { slot: Slot(0), sector: 8, bytes: 512 };
    let retry = Event::Returned { slot: Slot(0), retry: true };
    events.extend([(10, issued.clone()), (30, retry), (100, issued.clone())]);
    events.extend([(SECOND, Event::Clock), (SECOND + 1, Event::Clock)]);
    let (read, _) = read(&file_of(&batches(&events)[1..]), 0, None).unwrap();
    let prior = Prior { age: SECOND, device: SECOND - 80, retries: 1 };
    let state = Event::Queued(Request { sector: 8, bytes: 512, prior, ..request });
    assert_eq!(read[read.len() - 3..][..2], [(SECOND, state), (SECOND, issued)]);
}

fn write_all(writer: &mut ClipWriter) {
    writer.write(writer.backlog()).into_iter().for_each(|progress| _ = progress.outcome.unwrap());
}

fn clip_writer(clipper: &Clipper) -> ClipWriter {
    ClipWriter::new(Arc::new(synthetic::run()), clipper.queue.clone(), |path| {
        File::create_new(path)
    })
}

#[test]
fn a_clip_has_its_window_and_is_a_whole_recording_each_time_that_it_has_grown() {
    let events = workload(30);
    for (memory, least_lead) in [(1 << 30, 5 * SECOND), (4000, 0)] {
        let folder = tempfile::tempdir().unwrap();
        let (path, mut clipper) =
            (folder.path().join("a.iow"), Clipper::new(&synthetic::run(), memory));
        let (mut writer, mut number) = (clip_writer(&clipper), None);
        for second in events.chunk_by(|one, next| one.0 / SECOND == next.0 / SECOND) {
            second.iter().for_each(|(at, event)| clipper.event(*at, event));
            if second[0].0 >= 10 * SECOND {
                let clip = Clip::new(path.clone(), String::new());
                let number = *number.get_or_insert_with(|| clipper.begin(clip, 0, u64::MAX));
                write_all(&mut writer);
                clipper.publish(number, false);
                write_all(&mut writer);
                let file = NamedTempFile::new().unwrap();
                std::fs::copy(&path, &file).unwrap();
                let from = Recording::open(&path).unwrap().run().from;
                assert!((least_lead..=6 * SECOND).contains(&(10 * SECOND - from)), "{from}");
                let (read, faults) = read(&file, 0, None).unwrap();
                let mut expected = completions(&events);
                expected.retain(|done| done.0 > from && done.0 <= clipper.now());
                assert_eq!((completions(&read), faults), (expected, vec![]));
            }
            clipper.end_step(5 * SECOND);
        }
        assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 1);
    }
}

#[test]
fn while_the_disk_takes_nothing_the_least_harmful_clips_give_way() {
    let folder = tempfile::tempdir().unwrap();
    let mut clipper = Clipper::new(&synthetic::run(), 40_000);
    for (index, second) in
        (0..).zip(workload(200).chunk_by(|one, next| one.0 / SECOND == next.0 / SECOND))
    {
        second.iter().for_each(|(at, event)| clipper.event(*at, event));
        let harm = if index == 7 { SECOND } else { index };
        let number =
            clipper.begin(Clip::new(folder.path().join(index.to_string()), String::new()), 0, 0);
        clipper.with(number, |clip| clip.harm = harm);
        clipper.publish(number, true);
        clipper.end_step(SECOND);
        assert!(clipper.queue.lock().waiting_bytes() < 100_000);
    }
    write_all(&mut clip_writer(&clipper));
    assert!(folder.path().join("7").exists() && clipper.queue.lock().dropped > 0);
}

#[test]
fn a_stalled_writer_drops_whole_batches_and_says_so() {
    let events = workload(200);
    let (mut pipe, out) = std::io::pipe().unwrap();
    let out = File::from(OwnedFd::from(out));
    let mut writer = BackgroundWriter::start(out, Arc::new(synthetic::run()), 20_000).unwrap();
    let mut batches = batches(&events);
    let last = batches.pop().unwrap();
    let dropped: u64 = batches.into_iter().map(|batch| writer.send(batch)).sum();
    writer.lift_limit();
    assert_eq!(writer.send(last), 0);
    let drain = std::thread::spawn(move || {
        let mut bytes = Vec::new();
        pipe.read_to_end(&mut bytes).map(|_| bytes)
    });
    writer.finish(|| {}).unwrap();
    let (read, faults) = read(&file_with(&drain.join().unwrap().unwrap()), 0, None).unwrap();
    assert!(dropped > 0 && matches!(faults[0], ReadWarning::Stalled { .. }));
    assert_eq!(lost(&read), dropped);
    assert_only_faults_are_missing(&events, &read, &faults);
}

#[test]
fn absurd_sizes_are_refused_before_they_are_allocated() {
    let bomb = zstd::bulk::compress(&vec![0; columns::MAX_SECTION_BYTES + 1], 1).unwrap();
    assert!(expand(&bomb).is_err());
    let section = |numbers: &[(Column, u64)]| {
        let (mut sink, mut frame) = (ColumnWriter::default(), Vec::new());
        numbers.iter().for_each(|&(column, number)| sink.put(column, number));
        sink.compress(&mut frame).unwrap();
        decoded(&frame)
    };
    let counters = (Column::Tag, (tag::COUNTERS | tag::SAME_TIME).into());
    assert!(section(&[counters, (Column::Rest, 0)]).is_some());
    assert!(section(&[counters, (Column::Rest, 1 << 40)]).is_none());
    let clock = (Column::Tag, tag::CLOCK.into());
    assert!(section(&[clock, (Column::OtherTime, MILLISECOND)]).is_some());
    assert!(section(&[clock, (Column::OtherTime, MAX_TIME)]).is_none());
    let endless =
        Batch { head: BatchHeader { end: MAX_TIME, ..BatchHeader::default() }, ..Batch::default() };
    assert!(Batch::from_bytes(&endless.to_bytes()).is_none());
}

#[test]
fn headers_from_the_future_or_with_absurd_values_are_refused() {
    let json = String::from_utf8(header::write(&synthetic::run(), 0).unwrap()).unwrap();
    assert_eq!(header::read(json.as_bytes()).unwrap().run, synthetic::run());
    for (from, to, why) in [
        ("\"version\":1", "\"version\":2", "format version 2"),
        ("\"discard\"", "\"teleport\"", "newer iowatch, which knows teleport"),
        ("\"cpus\":4", "\"cpus\":4000000", "impossible"),
        ("\"interval_ns\":1000000000", "\"interval_ns\":0", "impossible"),
    ] {
        let error = header::read(json.replace(from, to).as_bytes()).err().unwrap().to_string();
        assert!(error.contains(why), "{error}");
    }
}

#[test]
fn events_and_names_of_a_later_version_are_skipped_or_become_other() {
    let json = String::from_utf8(header::write(&synthetic::run(), 0).unwrap()).unwrap();
    let later = ["journal", "stacks\",\"output", "fsync", "swap"]
        .iter()
        .fold(json, |json, name| json.replace(name, &format!("new_{name}")));
    let kinds = header::read(later.as_bytes()).unwrap().kinds;
    assert_eq!(kinds.reasons[Reason::Journal.index()], Reason::Other);
    assert_eq!(kinds.losses[Loss::Stacks.index()], Loss::Unknown);
    assert_eq!(kinds.calls[CallKind::Fsync.index()], CallKind::Other);
    assert_eq!(kinds.origins[Origin::Swap.index()], Origin::Other);

    // Two events that nobody knows yet, between two that are known, and fields after the planes.
    let (mut sink, mut frame) = (ColumnWriter::default(), Vec::new());
    for (tag, step) in [(tag::CLOCK, 5), (60, 7), (150 | tag::SAME_TIME, 0), (tag::CLOCK, 1)] {
        sink.put(Column::Tag, tag.into());
        if step > 0 {
            sink.put(Column::OtherTime, step);
        }
    }
    sink.compress(&mut frame).unwrap();
    let section = [expand(&frame).unwrap(), b"their fields".into()].concat();
    let head = BatchHeader {
        run: synthetic::run().started_unix_ns,
        count: 4,
        end: 13,
        ..BatchHeader::default()
    };
    let batch =
        Batch { head, state: Vec::new(), events: zstd::bulk::compress(&section, 1).unwrap() };
    let skipped = (12, Event::Lost { loss: Loss::Unknown, count: 1 });
    let events = vec![(5, Event::Clock), skipped.clone(), skipped, (13, Event::Clock)];
    assert_eq!(read(&file_of(&[batch]), 0, None).unwrap(), (events, vec![ReadWarning::Newer]));
}

#[test]
fn a_batch_that_claims_more_time_than_any_recorder_gives_it_is_damaged() {
    let mut batcher = Batcher::new(&synthetic::run());
    (1..1000).for_each(|second| _ = batcher.push(second * SECOND, &Event::Clock));
    let (_, faults) = read(&file_of(&[batcher.finish_batch().unwrap().unwrap()]), 0, None).unwrap();
    assert_eq!(faults, [ReadWarning::Damaged { from: 0, to: 999 * SECOND, events: 999 }]);
}

#[test]
fn every_step_of_the_clock_is_read_back() {
    let (run, file) = (synthetic::run(), NamedTempFile::new().unwrap());
    let steps = [(2, 3600), (3, -7), (40, 0)]
        .map(|(at, ahead)| ClockStep { at: at * SECOND, ahead_ns: ahead * SECOND as i64 });
    steps.into_iter().for_each(|step| run.clock_steps.push(step));
    let mut writer = mcap_file::McapWriter::new(file.as_file(), &run, 0).unwrap();
    let mut batcher = Batcher::new(&run);
    for (at, event) in workload(60) {
        if batcher.push(at, &event) {
            batcher.finish_batch().unwrap().iter().for_each(|batch| writer.write(batch).unwrap());
        }
    }
    writer.finish().unwrap();
    assert_eq!(Recording::open(file.path()).unwrap().run().clock_steps.all(), steps);
}

#[test]
fn of_a_title_that_was_recorded_whole_only_a_known_role_is_read() {
    let mut events = workload(1);
    let titles = ["npm run deploy admin hunter2", "postgres: walsender hunter2"];
    let last = events.last().unwrap().0;
    events.extend(titles.map(|title| (last, Event::Title(ThreadId(1), Some(title.into())))));
    let (events, _) = read(&file_of(&batches(&events)), 0, None).unwrap();
    let titles = events.iter().filter_map(|(_, event)| match event {
        Event::Title(_, title) => Some(title.as_deref()),
        _ => None,
    });
    assert_eq!(Vec::from_iter(titles), [None, Some("postgres: walsender")]);
}
