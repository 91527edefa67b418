//! The formats that reports are written in, one file or folder each.

pub mod clock;
pub mod csv;
pub mod diff;
pub mod folded;
pub mod html;
pub mod incident_list;
pub mod json;
mod page;
pub mod perfetto;
mod plot;
pub mod prometheus;
#[cfg(test)]
pub mod samples;
pub mod sweep;
pub mod text;

use std::io;

use crate::model::Report;

/// Writes reports in one format. It owns its destination.
pub trait Output: Send {
    fn write(&mut self, report: &Report) -> io::Result<()>;

    /// Whether the output uses markers: the reports of single slow events.
    fn takes_markers(&self) -> bool {
        true
    }

    /// Called whenever no more reports are waiting, and at the end.
    fn flush(&mut self) -> io::Result<()>;
}
