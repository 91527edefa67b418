//! When files begin and end, on scripted reports. Times are in milliseconds.

use super::*;
use crate::model::{Event, MILLISECOND as MS, SlowReply};
use crate::output::prometheus::sample::incident;
use crate::recording::{Recording, synthetic};

enum Cue {
    /// A marker of this length.
    Marker(Nanos),
    /// An incident that lasts, or closes, and began at this time.
    Lasts(Nanos),
    Closes(Nanos, Nanos),
    Signal,
}

/// The start and the end of each file, after a run of a minute.
fn files(args: Args, cues: &[(Nanos, Cue)]) -> Vec<(Nanos, Nanos)> {
    let folder = tempfile::tempdir().unwrap();
    let (run, series) = (Arc::new(synthetic::run()), FlightFiles::new(folder.path()).unwrap());
    let args = Args { keep: Some(10 * SECOND), ..args };
    let mut flight = FlightRecorder::new(run, series, args, 1 << 20, true).unwrap();
    for now in (100..=60_000).step_by(100) {
        flight.clipper.event(now * MS, &Event::Clock);
        let cues = || cues.iter().filter(|(at, _)| *at == now).map(|(_, cue)| cue);
        let finding = |from: Nanos, to: Nanos, open| {
            let finding = incident(from, "api", (to - from) * MS);
            Report::Finding(Finding { from_ns: from * MS, to_ns: to * MS, open, ..finding }.into())
        };
        let reports = cues().filter_map(|cue| match *cue {
            Cue::Marker(length) => Some(Report::SlowReply(Box::new(SlowReply {
                began: 0,
                connection: 0,
                who: Who::default(),
                cgroup: None,
                address: None,
                latency_ns: length * MS,
                unread_ns: 0,
                ongoing: false,
            }))),
            Cue::Lasts(from) => Some(finding(from, now, true)),
            Cue::Closes(from, to) => Some(finding(from, to, false)),
            Cue::Signal => None,
        });
        flight.step(&Vec::from_iter(reports), cues().any(|cue| matches!(cue, Cue::Signal)));
    }
    flight.finish().unwrap();
    let span = |entry: std::io::Result<std::fs::DirEntry>| {
        let recording = Recording::open(&entry.unwrap().path()).unwrap();
        (recording.run().from / MS, recording.end() / MS)
    };
    let mut spans = Vec::from_iter(std::fs::read_dir(&folder).unwrap().map(span));
    spans.sort_by_key(|&(_, end)| end);
    spans
}

fn ends(files: &[(Nanos, Nanos)]) -> Vec<Nanos> {
    files.iter().map(|&(_, end)| end).collect()
}

#[test]
fn a_cooldown_hides_a_like_stall_but_no_worse_one() {
    let cues = [(1000, 200), (10_000, 220), (20_000, 3000), (30_000, 1000)];
    let files = files(Args::default(), &cues.map(|(at, length)| (at, Cue::Marker(length))));
    assert_eq!(ends(&files), [6000, 25_000]);
}

#[test]
fn a_stall_that_outgrows_the_last_during_the_cooldown_gets_a_whole_file() {
    let cues = [
        (1000, Cue::Marker(2000)),
        (21_000, Cue::Marker(1000)),
        (22_000, Cue::Lasts(20_000)),
        (24_000, Cue::Lasts(20_000)),
        (45_000, Cue::Closes(20_000, 40_000)),
    ];
    let files = files(Args::default(), &cues);
    assert!(ends(&files) == [6000, 45_000] && files[1].0 < 20_000, "{files:?}");
}

#[test]
fn a_blip_does_not_cut_short_the_stall_that_follows_it() {
    let cues = [
        (1000, Cue::Marker(150)),
        (6000, Cue::Lasts(5400)),
        (15_400, Cue::Marker(9950)),
        (22_000, Cue::Closes(5400, 15_400)),
    ];
    assert_eq!(files(Args::default(), &cues), [(0, 22_000)]);
}

#[test]
fn markers_that_never_cease_make_one_file_for_each_cooldown() {
    let cues = Vec::from_iter((1..600).map(|step| (step * 100, Cue::Marker(100))));
    let args = Args { cooldown: Some(20 * SECOND), ..Args::default() };
    assert_eq!(ends(&files(args, &cues)), [5100, 30_100, 55_100]);
}

#[test]
fn signals_that_never_cease_put_off_no_file_and_each_is_in_one() {
    let cues = Vec::from_iter((10..50).map(|step| (step * 200, Cue::Signal)));
    let ends = ends(&files(Args::default(), &cues));
    for (at, _) in cues {
        assert!(ends.iter().any(|end| (at + 500..=at + 1500).contains(end)), "{at} in {ends:?}");
    }
}
