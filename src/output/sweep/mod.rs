//! The formats that a sweep is written in.
//!
//! Only JSON has a record for each run as it ends. The other formats wait for the whole sweep,
//! since the measure of throughput is chosen only then.

mod chart;
pub mod csv;
pub mod html;
pub mod json;
#[cfg(test)]
mod tests;
pub mod text;
mod wording;

pub use self::wording::{headline, progress};
