//! The file format: writes, reads and recovers recordings. docs/recording.md describes it.
//!
//! A recording holds the run and its whole, unfiltered stream of events, exactly. From the
//! outside in: `container` (MCAP), `batch`, `encode` and `decode`, `schema`, `columns`.

#[cfg(test)]
pub mod arbitrary;
mod batch;
mod clip_writer;
mod clips;
mod columns;
mod container;
mod decode;
mod encode;
pub mod header;
mod reader;
mod restate;
mod schema;
mod spool;
mod stream;
#[cfg(any(test, feature = "bench"))]
pub mod synthetic;
mod tail;
#[cfg(test)]
mod tests;
mod window;

pub use batch::Batcher;
pub use clip_writer::{ClipWriter, HIDDEN_ENDING, Progress};
pub use clips::{Clip, Clipper};
pub use reader::Recording;
pub use spool::{Spool, THREAD_NAME};
pub use stream::Stream;

/// The form of a time in the name of a file.
pub const STAMP: &str = "%Y%m%dT%H%M%S%.3fZ";
