//! Makes a long history out of a short one, for scripts/bench. The short history's totals are
//! repeated without a break. Its worst incident is repeated at regular times, with its recording.

use std::path::Path;

use anyhow::{Context, Result};

use super::{
    DatedSlice, HistoryReader, PendingWrites, RecordingRow, RetentionLimits, Store, recording_path,
};
use crate::model::{Finding, Nanos, Run, SECOND};
use crate::recording::synthetic;

const MINUTE: Nanos = 60 * SECOND;
const DAY: Nanos = 1440 * MINUTE;

/// The long history ends at the midnight before `now`. Its first day is written slice by slice, as
/// a live run would write it. Later days are mostly written as whole minutes, into which the slices
/// would be merged anyway.
pub fn repeat(
    short: &Path,
    long: &Path,
    days: u64,
    incidents_a_day: u64,
    now: Nanos,
) -> Result<()> {
    let (all, mut history) =
        ((0, Nanos::MAX), HistoryReader::open(short)?.context("it holds no history")?);
    let index = history.slice_indexes(all)?.pop().context("it has no totals")?;
    let mut slices = history.slices(&index, all)?;
    slices.retain(|dated| dated.slice.duration == 4 * SECOND);
    let mut minute = slices.first().context("it has no whole slice")?.slice.clone();
    slices.iter().cycle().skip(1).take(14).for_each(|dated| minute.add(&dated.slice));
    let stored = history.incidents(all)?;
    let incident = stored.all.iter().map(|it| &it.finding).max_by_key(|it| it.held_ns);
    let incident = incident.context("it has no incident")?;
    let recording =
        stored.recordings.iter().max_by_key(|row| row.harm).context("it has no recording")?;

    let start = now / DAY * DAY - days * DAY;
    let run = Run { started_unix_ns: start as i64, ..index.run.clone() };
    let mut store = Store::new(long, RetentionLimits { size: u64::MAX / 2, age: 8 * DAY }, start);
    let (mut pending, mut slices, mut id) = (PendingWrites::default(), slices.iter().cycle(), 0);
    for from in (start..start + days * DAY).step_by(MINUTE as usize) {
        if from < start + DAY || from % DAY >= DAY - 61 * MINUTE {
            for (part, DatedSlice { slice, .. }) in (0..15).zip(&mut slices) {
                pending
                    .add_slice(DatedSlice { from: from + part * 4 * SECOND, slice: slice.clone() });
            }
        } else {
            pending.add_slice(DatedSlice { from, slice: minute.clone() });
        }
        if (from - start) % (DAY / incidents_a_day) == 30 * MINUTE {
            id += 1;
            let moved = |at: Nanos| at - recording.span.0 + from;
            let (from_ns, to_ns) = (moved(incident.from_ns), moved(incident.to_ns));
            pending
                .add_finding(Finding { id, from_ns, to_ns, ..incident.clone() }, incident.held_ns);
            let path = recording_path(long, id, from);
            synthetic::copy(
                &short.join(&recording.name),
                &path,
                from as i64 - recording.span.0 as i64,
            )?;
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            pending.add_recording(RecordingRow {
                name,
                span: (from, moved(recording.span.1)),
                harm: recording.harm,
            });
        }
        store.save(&run, &mut pending, 0, from)?;
    }
    store.close();
    Ok(())
}
