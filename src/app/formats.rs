//! Opens a destination in one of the formats that are written as reports arrive.

use std::env;
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::Path;

use anyhow::{Context, Result};

use super::args::StreamFormat;
use super::output_files;
use crate::output::Output;
use crate::output::csv::Csv;
use crate::output::json::Json;
use crate::output::prometheus::Prometheus;
use crate::output::text::Text;

/// Standard output, for no path or for `-`, and whether it may be coloured. A file is emptied, so
/// [`output_files::protect_recording`] comes first.
pub fn destination(path: Option<&Path>) -> Result<(Box<dyn Write + Send>, bool)> {
    open_with(path, |path| output_files::open_private(path, true))
}

fn open_with(
    path: Option<&Path>,
    create: impl Fn(&Path) -> io::Result<File>,
) -> Result<(Box<dyn Write + Send>, bool)> {
    if let Some(path) = output_files::unless_stdout(path) {
        let file = create(path).with_context(|| format!("cannot write to '{}'", path.display()))?;
        return Ok((Box::new(file), false));
    }
    let plain = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
        || env::var_os("TERM").is_some_and(|term| term == "dumb");
    Ok((Box::new(io::stdout()), io::stdout().is_terminal() && !plain))
}

/// What to call the destination in a message.
pub fn name(path: Option<&Path>) -> String {
    output_files::unless_stdout(path)
        .map_or("standard output".into(), |path| path.display().to_string())
}

pub fn open(format: StreamFormat, path: Option<&Path>) -> Result<Box<dyn Output>> {
    let (out, colour) = match format {
        // Metrics name no files, and their reader is another user.
        StreamFormat::Prometheus => open_with(path, |path| File::create(path))?,
        _ => destination(path)?,
    };
    Ok(match format {
        StreamFormat::Text => Box::new(Text::new(out, colour)),
        StreamFormat::Json => Box::new(Json::new(out)),
        StreamFormat::Csv => Box::new(Csv::new(out)),
        StreamFormat::Prometheus => Box::new(Prometheus::new(out)),
    })
}
