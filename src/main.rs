//! iowatch: a system-wide I/O and scheduler observer for Linux.

mod analysis;
mod app;
mod capture;
mod history;
mod host;
mod model;
mod output;
mod recording;
mod symbols;
mod track;
mod tui;

fn main() -> std::process::ExitCode {
    app::main()
}
