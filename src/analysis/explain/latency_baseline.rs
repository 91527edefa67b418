//! What a service's replies, or the waits in one call, usually take, and when they took longer.

use std::ops::Range;

use super::rules::{self, FEW, SLIGHT, Sample, exceeds, is_most};
use super::time_set::TimeRange;
use crate::analysis::measure::Measure;
use crate::analysis::measure::windows::{Timings, WINDOW, Windows};
use crate::model::Nanos;

/// The mean and the count of the quickest stretch, and each window compared with that mean. Calls
/// and replies ask for different amounts of work, which are not known here, so the stretch must be
/// longer than a moment.
fn against_usual(windows: &Windows<Timings>) -> (f64, f64, Vec<Sample>) {
    let against_mean = |mean: f64| {
        let sample = |timings: Timings| Sample {
            count: timings.count as f64,
            time: timings.time as f64,
            expected: timings.count as f64 * mean,
        };
        Vec::from_iter(windows.iter().map(|window| sample(window.sum)))
    };
    let samples = against_mean(1.0);
    let shortest = (samples.len() as f64 * SLIGHT) as usize;
    let quickest = Sample::sum(samples[rules::quickest_stretch(&samples, shortest)].to_vec());
    let mean = quickest.time / quickest.count.max(1.0);
    (mean, quickest.count, against_mean(mean))
}

/// The stretches that took longer than usual, each with the share of its time that is beyond the
/// usual.
pub fn late_stretches(timings: &Windows<Timings>) -> Vec<(Range<Nanos>, f64)> {
    let ((_, known, samples), windows) = (against_usual(timings), Vec::from_iter(timings.iter()));
    let stretch = |range: Range<usize>| {
        (
            windows[range.start].from..windows[range.end - 1].to,
            Sample::sum(samples[range].to_vec()).excess(),
        )
    };
    rules::late_stretches(&samples, known).into_iter().map(stretch).collect()
}

/// The usual reply time of a service that has sent more than a few replies.
pub struct ReplyBaseline<'a> {
    windows: &'a Windows<Timings>,
    pub mean: Nanos,
}

impl<'a> ReplyBaseline<'a> {
    pub fn of(service: u64, measure: &'a Measure) -> Option<Self> {
        let windows = measure.reply_windows.get(&service)?;
        let (mean, count, _) = against_usual(windows);
        (count >= FEW as f64).then_some(Self { windows, mean: mean as Nanos })
    }

    /// Keeps the waits that are too long to be chance, or came while all replies were late.
    pub fn retain_unusual(&self, waits: &mut Vec<TimeRange>) {
        let late = late_stretches(self.windows);
        waits.retain(|&(from, to)| {
            rules::stands_out(to - from, self.mean) && !self.is_heavy_request((from, to))
                || late.iter().any(|(stretch, _)| stretch.contains(&to))
                    && !self.is_recurring(to - from)
        });
    }

    /// Whether replies that take about this long have come all along.
    fn is_recurring(&self, length: Nanos) -> bool {
        let (mut count, mut all, mut run, mut longest_run) = (0, 0, 0, 0);
        for window in self.windows.iter() {
            let has_one = !exceeds(length as f64, window.sum.longest as f64);
            run = if has_one { 0 } else { run + 1 };
            (count, all, longest_run) = (count + u64::from(has_one), all + 1, longest_run.max(run));
        }
        count >= FEW && !is_most(longest_run, all) && rules::is_unbroken(count, all, longest_run)
    }

    /// Whether a reply is one of the long requests that the service always has, and was not seen to
    /// keep the quick ones waiting.
    pub fn is_heavy_request(&self, (from, to): TimeRange) -> bool {
        let answered_meanwhile =
            || self.windows.iter().any(|window| from <= window.from && window.to <= to);
        (to - from < 2 * WINDOW || answered_meanwhile()) && self.is_recurring(to - from)
    }
}
