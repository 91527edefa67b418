//! A set of ranges of time, in which time that overlaps counts once.

use super::rules::is_most;
use crate::model::Nanos;

pub type TimeRange = (Nanos, Nanos);

pub fn overlap(one: TimeRange, other: TimeRange) -> Nanos {
    one.1.min(other.1).saturating_sub(one.0.max(other.0))
}

/// Disjoint ranges in order, each with the total time of all the ranges before it.
#[derive(Default)]
pub struct TimeSet(Vec<(TimeRange, Nanos)>);

impl FromIterator<TimeRange> for TimeSet {
    fn from_iter<I: IntoIterator<Item = TimeRange>>(stretches: I) -> Self {
        let (mut all, mut set) = (Vec::from_iter(stretches), Self::default());
        all.sort_unstable();
        for (from, to) in all {
            match set.0.last_mut() {
                Some((last, _)) if from <= last.1 => last.1 = last.1.max(to),
                _ => set.0.push(((from, to), set.total())),
            }
        }
        set
    }
}

impl TimeSet {
    pub fn stretches(&self) -> Vec<TimeRange> {
        self.0.iter().map(|&(stretch, _)| stretch).collect()
    }

    pub fn total(&self) -> Nanos {
        self.0.last().map_or(0, |&((from, to), before)| before + to - from)
    }

    /// From the start of the first range to the end of the last.
    pub fn span(&self) -> TimeRange {
        self.0.first().zip(self.0.last()).map_or((0, 0), |(first, last)| (first.0.0, last.0.1))
    }

    pub fn has_most_of(&self, during: TimeRange) -> bool {
        is_most(self.within(during), during.1 - during.0)
    }

    pub fn within(&self, (from, to): TimeRange) -> Nanos {
        let until = |time| {
            let begun = &self.0[..self.0.partition_point(|(stretch, _)| stretch.0 < time)];
            begun.last().map_or(0, |&((from, to), before)| before + to.min(time) - from)
        };
        until(to).saturating_sub(until(from))
    }
}
