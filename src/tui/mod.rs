//! The full-screen view: reports and keys change a [`View`], and a frame is drawn from it.
//!
//! Only `terminal` does I/O, on a thread of its own. It never holds the view's lock while it
//! writes, so a frozen terminal cannot hold up whoever supplies the reports.

mod charts;
mod command_wrap;
mod filter;
mod interval_buffer;
mod keys;
mod layout;
mod marker_groups;
mod stalls_tab;
mod tabs;
mod terminal;
#[cfg(test)]
mod tests;
mod verdict_pane;
mod view;

pub use terminal::Screen;
pub use view::View;
