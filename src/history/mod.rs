//! The folder of `--history`: incidents with their verdicts, recordings of those incidents, and
//! totals for all the time between. docs/history.md describes the files. Times here are since the
//! Unix epoch.

mod database;
mod folder_layout;
mod incidents_file;
mod reader;
mod recurrence;
mod retention;
#[cfg(feature = "bench")]
pub mod simulation;
mod slice;
mod store;
#[cfg(test)]
mod tests;
mod totals_file;

pub use folder_layout::{create_private, is_database, recording_path};
pub use incidents_file::RecordingRow;
pub use reader::{HistoryReader, SliceIndex, StoredIncidents};
pub use recurrence::find_recurrences;
pub use retention::RetentionLimits;
pub use slice::{ReportIds, Slicer, TotalsSlice};
pub use store::{PendingWrites, Store};
pub use totals_file::DatedSlice;
