//! Chooses the count to run next.
//!
//! Repeats are interleaved, so that a time when the machine is slow does not fall on one count
//! alone.

use super::{ENOUGH, Goal, best_within_target, steps};
use crate::model::sweep::{Step, Trial};

/// A search tries no more different counts than this, and a list may hold no more.
pub const MOST_COUNTS: usize = 64;
/// Doubling stops here.
const HIGHEST_AUTO: u32 = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Counts {
    Auto,
    /// Each once, in the order in which to run them.
    List(Vec<u32>),
}

/// `None` when every count has had `repeat` runs.
pub fn next_count(counts: &Counts, repeat: u32, trials: &[Trial], goal: Goal) -> Option<u32> {
    let known = match counts {
        Counts::List(list) => list.clone(),
        Counts::Auto => {
            let Some((_, steps)) = steps(trials, goal) else { return Some(1) };
            if let Some(count) = search(&steps).filter(|_| steps.len() < MOST_COUNTS) {
                return Some(count);
            }
            steps.iter().map(|step| step.median.threads).collect()
        }
    };
    let runs = |count: &u32| trials.iter().filter(|trial| trial.threads == *count).count() as u32;
    known.into_iter().min_by_key(runs).filter(|count| runs(count) < repeat)
}

/// Doubles while the largest count is the best, then halves the gaps on either side of the best.
fn search(steps: &[Step]) -> Option<u32> {
    let best = best_within_target(steps)?;
    let count = best.median.threads;
    let Some(above) = steps.iter().find(|step| step.median.threads > count) else {
        return (count < HIGHEST_AUTO).then_some(count * 2);
    };
    let below = steps.iter().rfind(|step| step.median.threads < count);
    // Above the best there is something to find only if the next count went too far.
    let too_far = above.over_target || above.throughput < ENOUGH * best.throughput;
    [too_far.then_some(above), below].into_iter().flatten().find_map(|neighbour| {
        let other = neighbour.median.threads;
        // A closer look than this would be lost in the noise.
        (count.abs_diff(other) > (count / 8).max(1)).then_some(count.midpoint(other))
    })
}
