//! The latest batches, bounded by time and by size, from which a clip takes what came before its
//! trigger.

use std::collections::VecDeque;
use std::sync::Arc;

use super::batch::Batch;
use crate::model::Nanos;

pub struct RecentBatches {
    batches: VecDeque<Arc<Batch>>,
    bytes: u64,
    limit: u64,
}

impl RecentBatches {
    pub fn new(limit: u64) -> Self {
        Self { batches: VecDeque::new(), bytes: 0, limit }
    }

    pub fn push(&mut self, batch: Arc<Batch>) {
        self.bytes += batch.size() as u64;
        self.batches.push_back(batch);
    }

    /// Lets go of the batches that end before `oldest` or that no longer fit, but never of the
    /// last.
    pub fn trim(&mut self, oldest: Nanos) {
        while self.batches.len() > 1
            && let Some(first) = self
                .batches
                .pop_front_if(|first| first.head.end < oldest || self.bytes > self.limit)
        {
            self.bytes -= first.size() as u64;
        }
    }

    /// The batches from `from` on. Those that end before `needed` are left out past `room` bytes.
    pub fn since(&self, from: Nanos, needed: Nanos, room: u64) -> Vec<Arc<Batch>> {
        let mut bytes = 0;
        let is_wanted = |batch: &&Arc<Batch>| {
            bytes += batch.size() as u64;
            batch.head.end >= needed || batch.head.end >= from && bytes <= room
        };
        let mut batches = Vec::from_iter(self.batches.iter().rev().take_while(is_wanted).cloned());
        batches.reverse();
        batches
    }
}
