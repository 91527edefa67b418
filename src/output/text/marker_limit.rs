//! Limits the markers printed in one interval, so that a flood does not bury the figures.
//!
//! In each interval the first few of each kind pass at once. Of the rest, the worst from each of a
//! few sources are held until the interval ends, and the others are only counted.

use super::markers::alike;
use crate::model::{Nanos, Report};

const WORST: usize = 3;

pub struct MarkerLimit {
    at_once: u64,
    seen: u64,
    /// Worst first, and no two alike. A failure is worse than any delay.
    held: Vec<((bool, Nanos), Report)>,
}

impl MarkerLimit {
    pub fn new(at_once: u64) -> Self {
        Self { at_once, seen: 0, held: Vec::new() }
    }

    /// Whether to show `marker` now.
    pub fn admits(&mut self, marker: &Report, failed: bool, latency: Nanos) -> bool {
        self.seen += 1;
        if self.seen <= self.at_once {
            return true;
        }
        let place = self.held.partition_point(|(held, _)| *held >= (failed, latency));
        if place < WORST && !self.held[..place].iter().any(|(_, worse)| alike(worse, marker)) {
            self.held.retain(|(_, lesser)| !alike(lesser, marker));
            self.held.insert(place, ((failed, latency), marker.clone()));
            self.held.truncate(WORST);
        }
        false
    }

    /// Ends the interval, giving the markers held and the number that will never be shown.
    pub fn release(&mut self) -> (Vec<Report>, u64) {
        let late = std::mem::take(&mut self.seen).saturating_sub(self.at_once);
        let hidden = late - self.held.len() as u64;
        (self.held.drain(..).map(|(_, marker)| marker).collect(), hidden)
    }
}
