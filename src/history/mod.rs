//! The folder of `--history`: incidents with their verdicts, recordings around those, and totals for
//! all the time between. docs/history.md describes its files. Times here are since the Unix epoch.

mod database;
mod files;
mod incidents;
mod reader;
mod recurrence;
mod retention;
#[cfg(feature = "bench")]
pub mod simulation;
mod slice;
mod store;
#[cfg(test)]
mod tests;
mod totals;

pub use files::{create_private, is_database, recording_path};
pub use incidents::RecordingRow;
pub use reader::{History, Incidents, Stretch};
pub use recurrence::find_recurrences;
pub use retention::Limits;
pub use slice::{Slice, Slicer, StandIns};
pub use store::{Pending, Store};
pub use totals::Dated;
