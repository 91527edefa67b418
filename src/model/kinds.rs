//! The closed sets of names that appear in options, JSON and metrics, and tables keyed by them.

use std::marker::PhantomData;
use std::ops::{AddAssign, Index, IndexMut};

use serde::{Serialize, Serializer};

/// An enum whose variants have fixed public names.
pub trait Kind: Copy + Eq + 'static {
    const ALL: &'static [Self];

    fn name(self) -> &'static str;

    /// The position in [`Kind::ALL`].
    fn index(self) -> usize;

    fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|kind| kind.name() == name)
    }
}

macro_rules! kinds {
    ($(#[$doc:meta])* $kind:ident { $($(#[$variant_doc:meta])* $variant:ident = $name:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $kind { $($(#[$variant_doc])* $variant,)+ }

        impl Kind for $kind {
            const ALL: &'static [Self] = &[$(Self::$variant,)+];

            fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)+ }
            }

            fn index(self) -> usize {
                self as usize
            }
        }

        impl std::fmt::Display for $kind {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.name())
            }
        }

        impl serde::Serialize for $kind {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.name())
            }
        }

        impl<'de> serde::Deserialize<'de> for $kind {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let name = String::deserialize(deserializer)?;
                Self::from_name(&name).ok_or_else(|| serde::de::Error::unknown_variant(&name, &[]))
            }
        }
    };
}
pub(super) use kinds;

/// A [`Kind`] with a row of facts for each variant, which its `row` method gives.
macro_rules! table {
    ($(#[$doc:meta])* $kind:ident: $row:ident { $($(#[$variant_doc:meta])* $variant:ident = $name:literal $facts:tt)+ }) => {
        $crate::model::kinds::kinds! { $(#[$doc])* $kind { $($(#[$variant_doc])* $variant = $name,)+ } }

        impl $kind {
            pub const fn row(self) -> $row {
                match self { $(Self::$variant => $row $facts,)+ }
            }
        }
    };
}
pub(super) use table;

kinds! {
    /// Operations, grouped as /proc/diskstats groups them.
    Op {
        Read = "read",
        Write = "write",
        Flush = "flush",
        Discard = "discard",
    }
}

kinds! {
    /// Why a request exists.
    Origin {
        Direct = "direct",
        Read = "read",
        Readahead = "readahead",
        Sync = "sync",
        Writeback = "writeback",
        Journal = "journal",
        Metadata = "metadata",
        Swap = "swap",
        Discard = "discard",
        /// The check, repair, rebuild or reshape of a RAID array.
        Resync = "resync",
        Other = "other",
    }
}

kinds! {
    /// What was lost, and why.
    Loss {
        /// Requests counted without their thread and file, because a ring was full.
        RequestDetail = "request_detail",
        /// Block and scheduler records dropped because a ring was full.
        RingFull = "ring_full",
        /// Runs of a program that the kernel skipped, because it had interrupted itself.
        SkippedRuns = "skipped_runs",
        /// Requests whose start or end was not seen, so that their latency is unknown.
        Unpaired = "unpaired",
        /// Entries that did not fit in a table.
        TableFull = "table_full",
        /// Names of threads, files or devices that did not fit in their ring.
        Names = "names",
        /// System calls left out to keep room for requests.
        Calls = "calls",
        /// Stacks past the rate limit.
        Stacks = "stacks",
        /// Markers and intervals that a blocked output could not take.
        Output = "output",
        /// Events that a stalled or damaged recording does not hold.
        Recording = "recording",
        /// Events in a recording that only a newer iowatch knows.
        Unknown = "unknown",
        /// Requests that /proc/diskstats counted, but for which no event came.
        Unseen = "unseen",
        /// Context switches that the kernel withheld.
        Switches = "switches",
        /// Requests that are in no interval, since they may have completed in any of several.
        Unplaced = "unplaced",
        /// Waits that began before the part of a thread's history that was still exact: the rest
        /// had been merged or dropped.
        History = "history",
        /// Slow or failed requests that were summed, since there was no room for their markers.
        Markers = "markers",
        /// Replies that were not timed: too many connections had a request open, or a ring was full.
        Replies = "replies",
    }
}

/// One value for each variant of `K`. It serialises as an object keyed by the variants' names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Per<K, V, const N: usize>([V; N], PhantomData<K>);

pub type PerOp<V> = Per<Op, V, { Op::ALL.len() }>;
pub type PerOrigin<V> = Per<Origin, V, { Origin::ALL.len() }>;
pub type PerLoss = Per<Loss, u64, { Loss::ALL.len() }>;

impl<K: Kind, V, const N: usize> Per<K, V, N> {
    pub fn iter(&self) -> impl Iterator<Item = (K, &V)> {
        K::ALL.iter().copied().zip(&self.0)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (K, &mut V)> {
        K::ALL.iter().copied().zip(&mut self.0)
    }
}

impl<K, const N: usize> Per<K, u64, N> {
    pub fn total(&self) -> u64 {
        self.0.iter().sum()
    }
}

impl<K, V: Default, const N: usize> Default for Per<K, V, N> {
    fn default() -> Self {
        Self(std::array::from_fn(|_| V::default()), PhantomData)
    }
}

impl<K: Kind, V, const N: usize> Index<K> for Per<K, V, N> {
    type Output = V;

    fn index(&self, kind: K) -> &V {
        &self.0[kind.index()]
    }
}

impl<K: Kind, V, const N: usize> IndexMut<K> for Per<K, V, N> {
    fn index_mut(&mut self, kind: K) -> &mut V {
        &mut self.0[kind.index()]
    }
}

impl<K, V: AddAssign + Copy, const N: usize> AddAssign for Per<K, V, N> {
    fn add_assign(&mut self, other: Self) {
        for (mine, theirs) in self.0.iter_mut().zip(other.0) {
            *mine += theirs;
        }
    }
}

impl<K: Kind, V: Serialize, const N: usize> Serialize for Per<K, V, N> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter().map(|(kind, value)| (kind.name(), value)))
    }
}
