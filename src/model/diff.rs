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
    /// What accounts for the change, most first. Their times are those of the slower run.
    pub findings: Vec<Finding>,
    /// Largest first, by the time that each makes up.
    pub changes: Vec<Change>,
    /// What limits the comparison.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Side {
    /// As it was given.
    pub name: String,
    pub host: String,
    pub kernel: String,
    #[serde(skip)]
    /// The wall-clock time at `offset_ns`.
    pub unix_ns: i128,
    pub offset_ns: Nanos,
    pub duration_ns: Nanos,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Change {
    pub scope: Scope,
    pub name: String,
    /// It ends in its unit: `_ns`, `_ns_per_second`, `bytes_per_second` or `_per_second`.
    pub figure: String,
    pub before: f64,
    pub after: f64,
    /// The time that it makes up, in nanoseconds a second.
    #[serde(skip)]
    pub weight: f64,
}

/// How a run went, for drawing.
pub type Course = Vec<Moment>;

pub struct Moment {
    /// From the start of what is compared.
    pub from: Nanos,
    pub to: Nanos,
    /// Those of programs.
    pub causes: Causes,
    pub traffic: Traffic,
    /// The requests whose latencies are known.
    pub timed: u64,
}
