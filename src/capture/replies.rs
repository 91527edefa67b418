//! Fetches the replies that the programs have summed, and the requests that stay unanswered.

use std::collections::BTreeMap;
use std::mem::offset_of;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::load_error::LoadError;
use super::mapped::{self, Mapped, WORD};
use super::notices::Notice;
use super::programs::{Programs, map_shared};
use super::wire::{connection, limit, reply_row};
use crate::model::{Nanos, ReplySums, ThreadId};

const ROW_WORDS: usize = size_of::<reply_row>() / WORD;
const KEY: usize = offset_of!(reply_row, key) / WORD;
const TIME: usize = offset_of!(reply_row, time) / WORD;
const MAX: usize = offset_of!(reply_row, max) / WORD;
const BINS: usize = offset_of!(reply_row, bins) / WORD;
/// The words of a connection that have the arrival time of its request.
const ARRIVALS: [usize; 2] =
    [offset_of!(connection, arrived) / WORD, offset_of!(connection, request_arrived) / WORD];
const BIN_BITS: u32 = limit::REPLY_BIN_BITS.0;
/// A row that is found empty this many times in a row is freed.
const IDLE_FETCHES: u8 = 10;
/// The key of a row between its last use and its release. A program that has just matched the old
/// key may still add to the row.
const RETIRED: u64 = u64::MAX;

/// The programs' tables of summed replies and of connections.
pub struct ReplyTables {
    rows: Mapped,
    /// For each row: its latest key, and how often it has been found empty.
    keys: Vec<(u64, u8)>,
    connections: Mapped,
}

impl ReplyTables {
    pub fn open(programs: &Programs) -> Result<Self, LoadError> {
        let maps = &programs.skeleton.maps;
        let keys = vec![(0, 0); limit::REPLY_ROWS.0 as usize];
        Ok(Self {
            rows: map_shared(&maps.reply_rows)?,
            keys,
            connections: map_shared(&maps.connections)?,
        })
    }

    /// Reads and zeroes the sums, and returns a notice for each process.
    pub fn take_sums(&mut self) -> impl Iterator<Item = Notice> + use<> {
        let mut all = BTreeMap::<u32, (BTreeMap<Nanos, u64>, Nanos, Nanos)>::new();
        let rows = self.rows.words().as_chunks::<ROW_WORDS>().0;
        for (row, (key, idle)) in rows.iter().zip(&mut self.keys) {
            let present = row[KEY].load(Relaxed);
            match present {
                0 => continue,
                RETIRED => {}
                _ => *key = present,
            }
            let bins = row[BINS..][..1 << BIN_BITS].iter().zip(1_u64 << BIN_BITS..);
            let used = bins.filter(|(count, _)| count.load(Relaxed) > 0);
            let counts = Vec::from_iter(used.map(|(count, bin)| (bin, count.swap(0, Relaxed))));
            *idle = if counts.is_empty() { idle.saturating_add(1) } else { 0 };
            if !counts.is_empty() {
                let (tgid, exponent) = ((*key >> 24) as u32, *key as u8);
                let (latencies, time, longest) = all.entry(tgid).or_default();
                let max = row[MAX].swap(0, Relaxed);
                *time += row[TIME].swap(0, Relaxed);
                for (bin, count) in counts {
                    let [low, high] = [bin, bin + 1].map(|edge| edge << exponent >> BIN_BITS);
                    let max = max.clamp(low, high);
                    *latencies.entry(low.midpoint(high).min(max)).or_default() += count;
                    *longest = max.max(*longest);
                }
            }
            if present == RETIRED {
                row[KEY].store(0, Relaxed);
                *idle = 0;
            } else if *idle >= IDLE_FETCHES {
                row[KEY].store(RETIRED, Relaxed);
            }
        }
        all.into_iter().map(|(tgid, (latencies, time, max))| {
            let latencies = Vec::from_iter(latencies);
            Notice::ReplySums(
                tgid,
                Box::new(ReplySums { thread: ThreadId(0), latencies, time, max }),
            )
        })
    }

    /// The connections that have had a request open since the time `before`.
    pub fn unanswered(&self, programs: &Programs, before: Nanos) -> Vec<connection> {
        const ENTRIES: usize = limit::SURVEYED_CONNECTIONS.0 as usize;
        let entries = self.connections.words().as_chunks::<{ size_of::<connection>() / WORD }>().0;
        let is_old = |entry: &[AtomicU64; _]| {
            ARRIVALS.iter().any(|&word| (1..=before).contains(&entry[word].load(Relaxed)))
        };
        let found = entries.chunks(ENTRIES).enumerate().filter(|(index, entries)| {
            entries.iter().any(is_old) && programs.survey_connections(before, index * ENTRIES) > 0
        });
        let is_open = |it: &connection| it.is_open != 0 && (1..=before).contains(&it.since());
        found
            .flat_map(|(_, entries)| entries)
            .map(|entry| mapped::copy(entry))
            .filter(is_open)
            .collect()
    }
}
