//! An incident as a history folder stores it. Field names are those of the JSON.

use std::path::PathBuf;

use serde::Serialize;

use super::{Finding, Nanos};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Incident {
    /// Its times are since the Unix epoch.
    #[serde(flatten)]
    pub finding: Finding,
    /// It still lasted when the run ended or was killed, so it may have been longer.
    pub unfinished: bool,
    pub recurs: Option<Recurrence>,
    /// The files that hold it.
    #[serde(serialize_with = "as_text")]
    pub recordings: Vec<PathBuf>,
}

fn as_text<S: serde::Serializer>(paths: &[PathBuf], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(paths.iter().map(|path| path.to_string_lossy()))
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Recurrence {
    /// How many similar incidents there have been, this one included.
    pub count: u64,
    /// If they recur at one time of day: on how many days they did. `at` is that local time, as
    /// `03:00`.
    pub days: Option<u64>,
    pub at: Option<String>,
    pub period_ns: Option<Nanos>,
}
