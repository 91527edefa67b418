//! How two runs differ. Field names are those of the JSON.

use serde::Serialize;

use super::kinds::kinds;
use super::{Causes, Finding, Kind, Nanos, Traffic};

kinds! {
    Trend {
        Same = "same",
        Slower = "slower",
        Faster = "faster",
    }
}

kinds! {
    Scope {
        Cause = "cause",
        Device = "device",
        Process = "process",
        Call = "call",
        File = "file",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Diff {
    pub verdict: Trend,
    /// The verdict, as a sentence.
    pub text: String,
    pub before: Side,
    pub after: Side,
    /// What explains the verdict, the main finding first. All are findings of the slower run.
    pub findings: Vec<Finding>,
    /// First those of the findings' victims and culprits, and then the rest by `weight`.
    pub changes: Vec<Change>,
    /// What limits the comparison.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Side {
    /// The file and the range, as on the command line.
    pub name: String,
    pub host: String,
    pub kernel: String,
    /// The wall-clock time at `offset_ns`.
    #[serde(skip)]
    pub unix_ns: i128,
    pub offset_ns: Nanos,
    pub duration_ns: Nanos,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Change {
    pub scope: Scope,
    pub name: String,
    /// The name of what changed, which ends in its unit: `_ns`, `_ns_per_second`,
    /// `bytes_per_second` or `_per_second`.
    pub figure: String,
    pub before: f64,
    pub after: f64,
    /// How much time the change accounts for, in nanoseconds a second.
    #[serde(skip)]
    pub weight: f64,
}

/// A run in equal steps of time, for the page's charts.
pub type Timeline = Vec<TimeStep>;

pub struct TimeStep {
    /// Counted from the start of the compared range.
    pub from: Nanos,
    pub to: Nanos,
    /// The time of all threads by cause, without the kernel's threads and iowatch's.
    pub causes: Causes,
    pub traffic: Traffic,
    /// How many of the requests have a known latency.
    pub timed_requests: u64,
}
