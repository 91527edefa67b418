//! Decides whether a cgroup's memory limit is the cause of reclaim, or has merely been reached.
//! Page cache fills any cgroup sooner or later, and its pages may then be taken because the whole
//! machine is short.

use rustc_hash::FxHashMap;

use super::host::Host;
use crate::model::{MILLISECOND, Nanos, SECOND};

/// Reclaim explains the waits for this long after it.
const RECENT: Nanos = 2 * SECOND;
/// The host is asked no more often than this.
const FRESH: Nanos = 100 * MILLISECOND;

#[derive(Default)]
pub struct Reclaims {
    /// When each cgroup's limit last made a thread reclaim, by the cgroup's id.
    at_limit: FxHashMap<u32, Nanos>,
    /// When the host was last found to have reclaimed, and when it may be asked again.
    on_host: Option<Nanos>,
    next_look: Nanos,
}

impl Reclaims {
    pub fn limit_was_hit(&mut self, cgroup: u32, now: Nanos) {
        if self.at_limit.insert(cgroup, now).is_none() {
            self.at_limit.retain(|_, &mut at| now - at < RECENT);
        }
    }

    /// Whether a wait for memory is caused by the limit of this cgroup, which is nearly full.
    pub fn limit_binds(&mut self, cgroup: u32, now: Nanos, host: &mut dyn Host) -> bool {
        let is_recent = |at: Option<Nanos>| at.is_some_and(|at| now - at < RECENT);
        if is_recent(self.at_limit.get(&cgroup).copied()) {
            return true;
        }
        if now >= self.next_look {
            self.next_look = now + FRESH;
            self.on_host = host.has_reclaimed().then_some(now).or(self.on_host);
        }
        !is_recent(self.on_host)
    }
}
