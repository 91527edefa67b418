//! The file format: writes, reads and recovers recordings.
//!
//! A recording holds the run and its whole, unfiltered stream of events, exactly. These modules
//! define version 1 of the format, from the outside in:
//!
//! | Module | Defines |
//! |---|---|
//! | `mcap_file` | The MCAP file and its three channels |
//! | `header` | The JSON message that describes the run |
//! | `batch` | A batch of events, which can be read alone |
//! | `columns` | A batch's compressed sections, and what each of their columns holds |
//! | `schema`, `encode`, `decode`, `skippable_events` | The events' tags, and the order of their fields |
//!
//! # Extending the format
//!
//! Every later release must read version 1, which tests/report/version1.iow checks. A reader skips
//! what it does not know, so these changes need no new version:
//!
//! - A new JSON field, or a new name in any of the header's lists except `ops`.
//! - A new event, with an unused tag below 64. It must be stored as `skippable_events` describes,
//!   and must not change how other events are encoded.
//! - A new field at the end of a skippable event.

#[cfg(test)]
pub mod arbitrary;
mod background_writer;
mod batch;
mod checkpoint;
mod clip_writer;
mod clips;
mod columns;
mod decode;
mod encode;
pub mod header;
mod mcap_file;
mod reader;
mod recent_batches;
mod schema;
mod skippable_events;
mod stream;
#[cfg(any(test, feature = "bench"))]
pub mod synthetic;
#[cfg(test)]
mod tests;

pub use background_writer::{BackgroundWriter, THREAD_NAME};
pub use batch::Batcher;
pub use clip_writer::{ClipProgress, ClipWriter, HIDDEN_ENDING};
pub use clips::{Clip, Clipper};
pub use reader::Recording;
pub use stream::EventStream;

/// The form of a time in the name of a file.
pub const STAMP: &str = "%Y%m%dT%H%M%S%.3fZ";
