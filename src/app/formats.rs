//! Opens standard output or a file, and the writer for a streaming format on it.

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
use crate::output::text::{Tables, Text};

/// Opens the file, or standard output for no path or `-`. Also returns whether to use colour. The
/// file is truncated, so call [`output_files::protect_recording`] first.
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

pub fn open(format: StreamFormat, tables: Tables, path: Option<&Path>) -> Result<Box<dyn Output>> {
    let (out, colour) = match format {
        // Not a private file: metrics contain no paths, and another user must read them.
        StreamFormat::Prometheus => open_with(path, |path| File::create(path))?,
        _ => destination(path)?,
    };
    Ok(match format {
        StreamFormat::Text => Box::new(Text::new(out, colour, tables)),
        StreamFormat::Json => Box::new(Json::new(out)),
        StreamFormat::Csv => Box::new(Csv::new(out)),
        StreamFormat::Prometheus => Box::new(Prometheus::new(out)),
    })
}
