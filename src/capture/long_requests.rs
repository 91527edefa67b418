//! With `--light` a request is seen only when it ends, so the disks' tags are searched periodically
//! for requests that are taking long.

use super::notices::{Notice, Notices};
use super::programs::Programs;
use super::wire::{self, limit};
use crate::host::cpus::Clock;
use crate::host::devices::Block;
use crate::model::{MILLISECOND, Nanos};

const PERIOD: Nanos = 250 * MILLISECOND;
/// With very many tags, the pause between searches is this many times a search's CPU time.
const PAUSE: Nanos = 100;

#[derive(Default)]
pub struct LongRequestSurvey {
    disks: Option<Vec<Block>>,
    next: Nanos,
}

impl LongRequestSurvey {
    /// Call this when disks may have come or gone.
    pub fn forget_disks(&mut self) {
        self.disks = None;
    }

    pub fn take_if_due(&mut self, programs: &Programs, clock: Clock, notices: &mut Notices) {
        if clock.now() < self.next {
            return;
        }
        let in_use = |disk: &Block| disk.has_requests() && disk.sectors() > 0;
        let disks =
            self.disks.get_or_insert_with(|| Block::disks().into_iter().filter(in_use).collect());
        let (began, mut long) = (Clock::thread_time(), Vec::new());
        for found in disks.iter().flat_map(|disk| programs.survey_requests(disk)) {
            if wire::age(found.age) >= Some(limit::LONG_REQUEST.0.into()) {
                long.push(found.address);
                notices.push(found.time, Notice::Found(found));
            }
        }
        notices.push(clock.now(), Notice::LongRequests(long));
        self.next = clock.now() + PERIOD.max(PAUSE * (Clock::thread_time() - began));
    }
}
