//! Events, identities and snapshots: the vocabulary that every other module shares. No I/O.
//!
//! Capture or a recording produces [`Event`]s, analysis turns them into [`Report`]s, and outputs
//! print those. Times are nanoseconds from the start of the run.

mod call_kinds;
mod causes;
pub mod cgroups;
mod clock_steps;
mod columns;
mod counters;
pub mod diff;
mod distribution;
mod event;
mod features;
mod finding;
mod finding_labels;
mod id_map;
mod identity;
mod incident;
mod instant_bitmap;
mod interval_items;
mod kinds;
mod losses;
mod marker;
mod reply;
mod roles;
mod run;
mod services;
mod settings;
mod snapshot;
mod sparse_map;
mod stall;
mod sums;
pub mod sweep;
pub mod units;
mod wait_site;

pub use call_kinds::*;
pub use causes::*;
pub use clock_steps::*;
pub use columns::*;
pub use counters::*;
pub use distribution::*;
pub use event::*;
pub use features::*;
pub use finding::*;
pub use id_map::IdMap;
pub use identity::*;
pub use incident::*;
pub use instant_bitmap::{INSTANT, InstantBitmap};
pub use interval_items::*;
pub use kinds::*;
pub use losses::*;
pub use marker::*;
pub use reply::*;
pub use roles::role_in;
pub use run::*;
pub use services::*;
pub use settings::*;
pub use snapshot::*;
pub use sparse_map::SparseMap;
pub use stall::*;
pub use sums::*;
pub use wait_site::*;

pub type Nanos = u64;

pub const MILLISECOND: Nanos = 1_000_000;
pub const SECOND: Nanos = 1_000_000_000;

/// Text from the system. It is valid UTF-8 but may hold control characters, which each output
/// must neutralise in its own way.
pub type Name = std::sync::Arc<str>;

/// The name of a row that stands for everything past a table's limit.
pub const OTHER: &str = "(other)";

/// What analysis tells the outputs, in this order: one `Start`, anything else, one `Summary`.
#[derive(Clone, Debug, PartialEq)]
pub enum Report {
    Start(std::sync::Arc<Run>),
    Slow(Box<SlowRequest>),
    Stuck(Box<StuckRequest>),
    SlowCall(Box<SlowCall>),
    Stall(Box<Stall>),
    SlowReply(Box<SlowReply>),
    /// An incident, as it stands when it opens or closes. The summary repeats it.
    Finding(Box<Finding>),
    /// An incident that has changed between opening and closing, for the outputs that keep count of
    /// incidents.
    Revised(Box<Finding>),
    Interval(std::sync::Arc<Snapshot>),
    Summary(std::sync::Arc<Snapshot>),
}

impl Report {
    /// The service of a marker's thread.
    pub fn service(&self) -> Option<&str> {
        let who = match self {
            Self::Slow(slow) => &slow.request.owner,
            Self::Stuck(stuck) => &stuck.request.owner,
            Self::SlowCall(call) => &call.caller,
            Self::Stall(stall) => &stall.who,
            Self::SlowReply(reply) => &reply.who,
            _ => return None,
        };
        who.service.as_deref()
    }
}

/// Settings for a property test that runs the same cases every time.
#[cfg(test)]
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(7);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
