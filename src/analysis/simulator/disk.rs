//! A simulated disk: when it takes each request, and when it answers.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use fastrand::Rng;

use crate::model::{Nanos, SECOND};

#[derive(Clone, Debug)]
pub struct Design {
    /// How many requests it works on at once.
    pub servers: u32,
    /// How many it holds at once. Others wait in the block layer.
    pub tags: u32,
    /// A server's time for any request, and on top of that for each KiB.
    pub seek: Nanos,
    pub per_kib: Nanos,
    /// The share of small requests that its cache answers, in a tenth of `seek`.
    pub cached: f64,
    /// Each time is multiplied by e to the power of up to this, either way.
    pub noise: f64,
    pub cap: Option<Cap>,
    /// Within these times its servers take this many times as long.
    pub slow: Vec<(Range<Nanos>, f64)>,
    /// Within these times it answers nothing.
    pub pauses: Vec<Range<Nanos>>,
}

/// A limit on requests a second, as a cloud volume has.
#[derive(Clone, Debug)]
pub struct Cap {
    pub iops: f64,
    /// Outside these times it has burst credit, and no limit.
    pub during: Vec<Range<Nanos>>,
}

pub struct Disk {
    design: Design,
    /// When each tag and each server is next free.
    tags: BinaryHeap<Reverse<Nanos>>,
    servers: BinaryHeap<Reverse<Nanos>>,
    /// When the cap next lets a request through.
    next_token: Nanos,
}

impl Disk {
    pub fn new(design: Design) -> Self {
        let free = |count: u32| BinaryHeap::from(vec![Reverse(0); count as usize]);
        Self { tags: free(design.tags), servers: free(design.servers), next_token: 0, design }
    }

    /// When a request is issued, and when it completes. Requests must come in order of time.
    pub fn submit(&mut self, now: Nanos, bytes: u32, rng: &mut Rng) -> (Nanos, Nanos) {
        let design = &self.design;
        let issued = now.max(self.tags.pop().expect("a disk has a tag").0);
        let mut start = issued;
        if let Some(cap) = &design.cap
            && let Some(capped) = cap.during.iter().find(|during| during.contains(&issued))
        {
            start = start.max(self.next_token).min(capped.end);
            self.next_token = start + (SECOND as f64 / cap.iops) as Nanos;
        }
        let noise = ((rng.f64() - rng.f64()) * design.noise).exp();
        let is_cached = bytes <= 16 << 10 && rng.f64() < design.cached;
        let mut work = design.seek / 10;
        if !is_cached {
            start = start.max(self.servers.pop().expect("a disk has a server").0);
            work = design.seek + design.per_kib * Nanos::from(bytes >> 10);
        }
        let slowness = design.slow.iter().find(|(during, _)| during.contains(&start));
        let slowness = slowness.map_or(1.0, |&(_, times)| times);
        let mut done = start + (work as f64 * noise * slowness) as Nanos;
        for pause in &design.pauses {
            if start < pause.end && done > pause.start {
                done += pause.end - start.max(pause.start);
            }
        }
        if !is_cached {
            self.servers.push(Reverse(done));
        }
        self.tags.push(Reverse(done));
        (issued, done)
    }
}
