//! Histories that are written and read without a kernel.

use std::fs;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;

use jiff::tz::TimeZone;
use tempfile::TempDir;

use super::folder_layout::{self, FileKind, INCIDENTS};
use super::*;
use crate::analysis::Analysis;
use crate::model::{Filter, Finding, Incident, MILLISECOND, Nanos, Op, Report, SECOND, Snapshot};
use crate::output::prometheus::sample::incident;
use crate::recording::synthetic::{self, Workload};

const MINUTE: Nanos = 60 * SECOND;
const DAY: Nanos = 1440 * MINUTE;
/// A midnight in UTC.
const START: Nanos = 20_000 * DAY;
const ALL: (Nanos, Nanos) = (0, Nanos::MAX);
const ROOMY: RetentionLimits = RetentionLimits { size: 1 << 30, age: 30 * DAY };

/// The intervals of a busy run, and its summary.
fn busy(waiters: u32, filter: Filter) -> (Vec<TotalsSlice>, Arc<Snapshot>) {
    let mut analysis = Analysis::new(Arc::new(crate::model::Run { filter, ..synthetic::run() }));
    analysis.feed_history(0);
    let workload = Workload {
        requests: 3000,
        waiters,
        depth: 2,
        latency: 3 * MILLISECOND * Nanos::from(waiters),
    };
    workload.generate(|at, event| analysis.event(at, event));
    let mut reports = analysis.finish();
    let Some(Report::Summary(summary)) = reports.pop() else { panic!("no summary") };
    let slices = reports.iter().filter_map(|report| match report {
        Report::Interval(interval) => Some(TotalsSlice::of(interval)),
        _ => None,
    });
    (slices.collect(), summary)
}

fn sum(slices: impl IntoIterator<Item = TotalsSlice>) -> Snapshot {
    let mut total = TotalsSlice::default();
    slices.into_iter().for_each(|slice| total.add(&slice));
    total.snapshot(&synthetic::run(), &mut ReportIds::default())
}

/// The slice as it would be read back from a file.
fn stored(mut slice: TotalsSlice) -> TotalsSlice {
    slice.trim(totals_file::ROWS);
    serde_json::from_str(&serde_json::to_string(&slice).unwrap()).unwrap()
}

#[test]
fn stored_slices_add_up_to_the_summary_and_a_filter_gives_what_it_gives_live() {
    let cgroups = vec!["worker1.service".into(), "worker4.service".into()];
    for filter in [
        Filter::default(),
        Filter { cgroups, ..Filter::default() },
        Filter { ops: vec![Op::Write], ..Filter::default() },
    ] {
        let select = |mut slice: TotalsSlice| {
            assert!(slice.select(&filter));
            slice
        };
        let found = sum(busy(4, Filter::default()).0.into_iter().map(stored).map(select));
        let live = busy(4, filter.clone()).1;
        assert_eq!(
            (found.duration_ns, found.total.traffic),
            (live.duration_ns, live.total.traffic)
        );
        assert_eq!(found.files, live.files);
        for (op, row) in &live.devices[0].ops {
            let kept = &found.devices[0].ops[op];
            assert_eq!((kept.count, kept.bytes, kept.slow), (row.count, row.bytes, row.slow));
            let [kept, exact] = [kept, row].map(|row| row.latency_ns.as_ref().unwrap());
            assert_eq!((kept.mean, kept.max), (exact.mean, exact.max));
            let most = if filter.selects_threads() { 1.25 } else { 1.07 };
            assert!((0.99..most).contains(&(kept.p90 as f64 / exact.p90 as f64)), "{filter:?}");
        }
        if !filter.selects_requests() {
            assert_eq!((&found.processes, &found.cgroups), (&live.processes, &live.cgroups));
        }
    }
}

#[test]
fn merging_the_lightest_processes_changes_no_total_and_a_filter_knows_of_it() {
    let (slices, live) = busy(150, Filter::default());
    let mut slices = Vec::from_iter(slices.into_iter().map(stored));
    let found = sum(slices.clone());
    assert_eq!((&found.total, found.io_wait_ns), (&live.total, live.io_wait_ns));
    assert!(sum([slices[0].clone()]).processes.len() <= 2 * totals_file::ROWS);
    assert!(!slices[0].select(&Filter { pids: vec![1001], ..Filter::default() }));
}

struct TestHistory {
    store: Store,
    folder: TempDir,
    slice: TotalsSlice,
}

impl TestHistory {
    fn new(limits: RetentionLimits) -> Self {
        let folder = tempfile::tempdir_in("/dev/shm").unwrap();
        let mut slice = busy(2, Filter::default()).0.remove(0);
        slice.duration = 4 * SECOND;
        Self { store: Store::new(folder.path(), limits, START), folder, slice }
    }

    fn path(&self) -> &Path {
        self.folder.path()
    }

    fn save(&mut self, mut pending: PendingWrites, now: Nanos) {
        self.store.save(&synthetic::run(), &mut pending, 0, now).unwrap();
        self.store.make_room(0, &[], now).unwrap();
    }

    fn watch(&mut self, from: Nanos, slices: u64) {
        let mut pending = PendingWrites::default();
        let dated = |at| DatedSlice { from: from + at * 4 * SECOND, slice: self.slice.clone() };
        (0..slices).map(dated).for_each(|dated| pending.add_slice(dated));
        self.save(pending, from + slices * 4 * SECOND);
    }

    /// Stores an incident, with a recording of `bytes` unless that is zero.
    fn incident(&mut self, id: u64, at: Nanos, harm: Nanos, bytes: u64) {
        let (mut pending, span) = (PendingWrites::default(), (at, at + harm));
        let (from_ns, to_ns, evidence) = (span.0, span.1, "x".repeat(1000));
        pending
            .add_finding(Finding { from_ns, to_ns, evidence, ..incident(id, "api", harm) }, harm);
        if bytes > 0 {
            let path = recording_path(self.path(), id, at);
            let name = path.file_name().unwrap().to_str().unwrap().to_owned();
            self.store.make_room(bytes, &[], at).unwrap();
            create_private(&path).unwrap().set_len(bytes).unwrap();
            pending.add_recording(RecordingRow { name, span, harm });
        }
        self.save(pending, at);
    }

    fn size(&self) -> u64 {
        fs::read_dir(self.path())
            .unwrap()
            .map(|entry| entry.unwrap().metadata().unwrap().len())
            .sum()
    }

    fn read(&self) -> HistoryReader {
        HistoryReader::open(self.path()).unwrap().unwrap()
    }

    fn ids(&self) -> Vec<u64> {
        self.read().incidents(ALL).unwrap().all.iter().map(|it| it.finding.id).collect()
    }

    fn recorded(&self) -> Vec<u64> {
        let id = |entry: folder_layout::HistoryFile| {
            if let FileKind::Recording(id) = entry.kind { Some(id) } else { None }
        };
        folder_layout::list(self.path()).unwrap().into_iter().filter_map(id).collect()
    }
}

fn slices(history: &mut HistoryReader) -> Vec<DatedSlice> {
    let slice_indexes = history.slice_indexes(ALL).unwrap();
    slice_indexes.iter().flat_map(|index| history.slices(index, ALL).unwrap()).collect()
}

#[test]
fn slices_of_an_hour_ago_become_minutes_and_a_hole_stays_a_hole() {
    let mut writer = TestHistory::new(ROOMY);
    (0..65).for_each(|minute| writer.watch(START + minute * MINUTE, 15));
    writer.watch(START + 70 * MINUTE, 15);
    let history = &mut writer.read();
    assert_eq!(
        history.watched(),
        [(0, 65), (70, 71)].map(|(from, to)| (START + from * MINUTE, START + to * MINUTE))
    );
    let slices = slices(history);
    assert_eq!(slices.iter().filter(|dated| dated.slice.duration == MINUTE).count(), 5);
    let requests = |slices: Vec<TotalsSlice>| sum(slices).total.traffic.requests;
    let all = slices.into_iter().map(|dated| dated.slice).collect();
    assert_eq!(requests(all), 66 * 15 * requests(vec![writer.slice.clone()]));
}

#[test]
fn for_room_recordings_go_first_and_verdicts_last_and_a_storm_leaves_the_worst() {
    let limits = RetentionLimits { size: 1 << 20, ..ROOMY };
    let mut writer = TestHistory::new(limits);
    writer.watch(START, 15);
    writer.incident(1, START, 9 * SECOND, 200_000);
    for id in 2..30 {
        writer.incident(id, START + id * SECOND, id % 7 * MILLISECOND, 100_000);
        assert!(writer.size() <= limits.size, "{id}");
    }
    let recorded = writer.recorded();
    assert!(
        recorded.len() < 9 && [1, 6, 13, 20, 27].iter().all(|id| recorded.contains(id)),
        "{recorded:?}"
    );
    assert_eq!((writer.ids().len(), slices(&mut writer.read()).len()), (29, 15));

    for id in 30..1000 {
        writer.incident(id, START + id * SECOND, id % 7 * MILLISECOND, 0);
        assert!(writer.size() <= limits.size, "{id}");
    }
    let ids = writer.ids();
    assert!(
        writer.recorded().is_empty() && ids.contains(&1) && ids.contains(&6) && !ids.contains(&7)
    );
    assert!(writer.read().incidents(ALL).unwrap().complete_since > Some(START + 7 * SECOND));
}

#[test]
fn a_recording_is_worth_what_its_incident_has_grown_to_since() {
    let mut writer = TestHistory::new(RetentionLimits { size: 1 << 20, ..ROOMY });
    writer.incident(1, START, MILLISECOND, 200_000);
    writer.incident(1, START, MINUTE, 0);
    (2..12).for_each(|id| writer.incident(id, START + id * SECOND, 10 * MILLISECOND, 200_000));
    assert_eq!(writer.recorded()[0], 1);
}

#[test]
fn a_folder_that_is_deleted_is_made_again() {
    let mut writer = TestHistory::new(ROOMY);
    writer.incident(1, START, SECOND, 0);
    writer.watch(START, 1);
    fs::remove_dir_all(writer.path()).unwrap();
    writer.incident(2, START + SECOND, SECOND, 0);
    writer.watch(START + 4 * SECOND, 1);
    assert_eq!((writer.ids(), slices(&mut writer.read()).len()), (vec![2], 1));
    assert!(writer.read().is_being_written());
}

#[test]
fn what_is_too_old_goes_and_ids_go_on() {
    let mut writer = TestHistory::new(RetentionLimits { age: 2 * DAY - 30 * SECOND, ..ROOMY });
    for day in 0..4 {
        writer.incident(day + 1, START + day * DAY, SECOND, 100);
        writer.watch(START + day * DAY, 15);
    }
    assert_eq!(
        (writer.ids(), writer.recorded(), writer.read().watched().len()),
        (vec![3, 4], vec![3, 4], 3)
    );
    writer.watch(START + 9 * DAY, 1);
    assert_eq!(
        (writer.ids(), writer.recorded(), writer.read().watched().len()),
        (vec![], vec![], 1)
    );
    let TestHistory { store, folder, .. } = writer;
    store.close();
    assert_eq!(Store::new(folder.path(), ROOMY, START).claim().unwrap(), 4);
}

#[test]
fn a_damaged_file_costs_only_itself_and_the_writer_goes_on() {
    for (offset, length) in [(0, 100), (4096, 1 << 20), (30_000, 2000), (41_000, 1)] {
        let mut writer = TestHistory::new(ROOMY);
        (1..=40).for_each(|id| writer.incident(id, START + id * SECOND, SECOND, 1));
        [0, DAY].into_iter().for_each(|day| writer.watch(START + day, 90));
        let store = std::mem::replace(
            &mut writer.store,
            Store::new(writer.folder.path(), ROOMY, START + 2 * DAY),
        );
        store.close();
        for name in [INCIDENTS.to_owned(), folder_layout::totals_name(START)] {
            let file = fs::File::options().write(true).open(writer.path().join(name)).unwrap();
            file.write_all_at(&vec![0xa5; length], offset).unwrap();
        }
        let mut history = writer.read();
        let (read, slices) = (history.incidents(ALL).unwrap(), slices(&mut history));
        assert_eq!(slices.iter().filter(|dated| dated.from >= START + DAY).count(), 90);
        assert!(slices.iter().all(|dated| dated.slice == stored(writer.slice.clone())));
        let is_complete = [read.all.len() == 40, slices.len() == 180];
        assert_eq!(
            history.warnings.len(),
            is_complete.iter().filter(|whole| !**whole).count(),
            "{offset}"
        );
        assert_eq!(read.complete_since.is_some(), is_complete[0]);
        assert!(
            length > 2000 || offset == 0 || read.all.len() > 30 && slices.len() > 160,
            "{offset}"
        );

        assert_eq!(writer.store.claim().unwrap(), 40);
        writer.incident(41, START + 2 * DAY, SECOND, 0);
        assert_eq!(writer.ids().len(), read.all.len() + 1, "{offset}");
    }
}

#[test]
fn a_later_format_is_refused_and_left_as_it_is() {
    let mut writer = TestHistory::new(ROOMY);
    writer.incident(1, START, SECOND, 0);
    let TestHistory { store, folder, .. } = writer;
    store.close();
    let path = folder.path().join(INCIDENTS);
    rusqlite::Connection::open(&path).unwrap().pragma_update(None, "user_version", 2).unwrap();
    let before = fs::read(&path).unwrap();
    let read = HistoryReader::open(folder.path()).unwrap().unwrap().incidents(ALL).map(drop);
    for error in [read, Store::new(folder.path(), ROOMY, START).prepare(START)] {
        assert!(format!("{:#}", error.unwrap_err()).contains("format version 2"));
    }
    assert_eq!(fs::read(&path).unwrap(), before);
}

#[test]
fn a_folder_with_other_uses_keeps_its_mode_and_one_that_all_can_write_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let claim = |mode| {
        fs::set_permissions(&folder, PermissionsExt::from_mode(mode)).unwrap();
        let claimed = Store::new(folder.path(), ROOMY, START).prepare(START);
        claimed.ok().map(|()| folder.path().metadata().unwrap().permissions().mode() & 0o777)
    };
    assert_eq!(claim(0o777), Some(0o700));
    fs::write(folder.path().join("notes"), "").unwrap();
    assert_eq!([0o755, 0o777].map(claim), [Some(0o755), None]);
}

/// The recurrence of the last of some incidents, which start at these seconds after `START`.
fn recurs(starts: &[u64], zone: &TimeZone) -> (u64, Option<String>, Option<u64>) {
    let at = |&start: &u64| {
        let from_ns = START + start * SECOND;
        let finding = Finding { from_ns, to_ns: from_ns + SECOND, ..incident(1, "api", SECOND) };
        Incident { finding, unfinished: false, recurs: None, recordings: Vec::new() }
    };
    let mut all = Vec::from_iter(starts.iter().map(at));
    find_recurrences(&mut all, zone);
    let Some(found) = all.pop().unwrap().recurs else { return (1, None, None) };
    let days = found.days.zip(found.at).map(|(days, at)| format!("{days} at {at}"));
    (found.count, days, found.period_ns.map(|ns| ns / SECOND))
}

#[test]
fn recurrences_keep_an_hour_a_period_or_neither() {
    const NIGHT: u64 = 86_400;
    let nightly = |hour: u64, late: &[u64]| {
        Vec::from_iter((0..).zip(late).map(|(day, late)| day * NIGHT + hour + late))
    };
    for (starts, count, days, period) in [
        (vec![5], 1, None, None),
        (vec![5, 500], 2, None, None),
        (nightly(3 * 3600, &[7, 3, 200, 9, 12, 7]), 6, Some("6 at 03:00"), None),
        // Across midnight, with two stalls in one night, and one by day.
        (
            vec![86_350, 2 * NIGHT + 20, 2 * NIGHT + 90, 2 * NIGHT + 50_000, 3 * NIGHT + 10],
            5,
            Some("3 at 00:00"),
            None,
        ),
        (vec![0, 7 * NIGHT, 14 * NIGHT], 3, Some("3 at 00:00"), Some(7 * NIGHT)),
        (vec![0, 900, 1802, 2700], 4, None, Some(900)),
        (vec![0, 20, 3600, 3615, 3640, 7200, 7230], 7, None, Some(3600)),
        (Vec::from_iter((0..50).map(|hour| hour * 3600)), 50, None, Some(3600)),
        (vec![0, 900, 1500, 4000], 4, None, None),
    ] {
        assert_eq!(
            recurs(&starts, &TimeZone::UTC),
            (count, days.map(Into::into), period),
            "{starts:?}"
        );
    }
    // The clocks go back on the 23rd day, and the job keeps its hour.
    let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
    let starts = [21, 22, 23, 24].map(|day| day * NIGHT + if day < 23 { 3 } else { 4 } * 3600);
    assert_eq!(recurs(&starts, &zone), (4, Some("4 at 05:00".into()), None));
}

#[test]
fn incidents_at_random_times_hardly_ever_get_a_pattern() {
    let mut random = fastrand::Rng::with_seed(7);
    let has_pattern = |_: &u32| {
        let mut starts = Vec::from_iter((0..random.u32(3..40)).map(|_| random.u64(..7 * 86_400)));
        starts.sort_unstable();
        !matches!(recurs(&starts, &TimeZone::UTC), (_, None, None))
    };
    assert!((0..300).filter(has_pattern).count() <= 3);
}
