//! `--history`, which keeps a history during a live run, and `iowatch history`, which lists one.

mod incident_log;
pub mod list;
mod recorder;
mod writer;

use std::path::PathBuf;

use clap::ValueHint;

use super::args::{positive_duration, size};
use crate::history::RetentionLimits;
use crate::model::{Nanos, SECOND, units};
pub use recorder::HistoryRecorder;
pub use writer::OpenedHistory;

const DEFAULT_SIZE: u64 = 1 << 30;
const DEFAULT_AGE: Nanos = 30 * 86_400 * SECOND;

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "History")]
#[group(id = "keeping")]
pub struct HistoryOptions {
    /// Keep a history in this folder: incidents, recordings of them, and totals for the time
    /// between
    #[arg(long, value_name = "FOLDER", value_hint = ValueHint::DirPath)]
    pub history: Option<PathBuf>,

    /// Keep the history within this size [default: 1GiB]
    #[arg(long, value_name = "SIZE", value_parser = history_size, requires = "history")]
    history_size: Option<u64>,

    /// Delete history that is older than this [default: 30d]
    #[arg(long, value_name = "DURATION", value_parser = history_age, allow_hyphen_values = true, requires = "history")]
    history_age: Option<Nanos>,
}

impl HistoryOptions {
    pub fn limits(&self) -> RetentionLimits {
        let size = self.history_size.unwrap_or(DEFAULT_SIZE);
        RetentionLimits { size, age: self.history_age.unwrap_or(DEFAULT_AGE) }
    }
}

fn history_size(text: &str) -> Result<u64, String> {
    let too_small =
        || format!("it must be at least {}", units::bytes(RetentionLimits::SMALLEST_SIZE as f64));
    Some(size(text)?).filter(|&bytes| bytes >= RetentionLimits::SMALLEST_SIZE).ok_or_else(too_small)
}

/// Refuses months: `3M` would be read as three minutes, and delete nearly the whole history.
fn history_age(text: &str) -> Result<Nanos, String> {
    if text.trim().ends_with('M') || text.to_lowercase().contains("mo") {
        return Err("write months as days, such as 90d, and minutes as min".into());
    }
    positive_duration(text)
}

/// The wall clock, since the Unix epoch.
pub fn now() -> Nanos {
    jiff::Timestamp::now().as_nanosecond().max(0) as Nanos
}
