//! Finds the process that no event names: the reader of a pipe or a socket that stays full, and the
//! server of a request that has never been read.

use rustc_hash::FxHashMap;

use super::programs::Programs;
use super::wire::owner;
use crate::host::cpus::Clock;
use crate::model::Nanos;

/// A search looks at every open file, and searches get at most one part in this many of the time.
const SHARE_OF_TIME: Nanos = 100;

#[derive(Default)]
pub struct PeerOwners {
    /// By key, for as long as they are wanted. An owner that was not found has the id 0.
    known: FxHashMap<u32, owner>,
    next_search: Nanos,
}

impl PeerOwners {
    /// What is known of the `wanted` keys, after a search for the new ones if there is time.
    pub fn find(
        &mut self,
        wanted: impl Iterator<Item = u32>,
        programs: &Programs,
        clock: Clock,
    ) -> &FxHashMap<u32, owner> {
        let (earlier, mut new) = (std::mem::take(&mut self.known), Vec::new());
        for key in wanted {
            match earlier.get(&key) {
                Some(&owner) => _ = self.known.insert(key, owner),
                None => new.push(key),
            }
        }
        new.sort_unstable();
        new.dedup();
        new.truncate(super::wire::limit::WANTED_OWNERS.0 as usize);
        let began = clock.now();
        if !new.is_empty() && began >= self.next_search {
            self.known.extend(programs.survey_owners(&new));
            self.next_search = began + (clock.now() - began) * SHARE_OF_TIME;
        }
        &self.known
    }
}
