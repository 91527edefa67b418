//! Writes a sweep's results to their destination, and its warnings to standard error.
//!
//! A file is opened before the first run, so that a bad path fails at once. Its old contents stay
//! until there is a result to replace them.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::args::{Args, Format};
use crate::app::{formats, output_files, say};
use crate::model::sweep::{Sweep, Trial};
use crate::output::sweep::{csv, headline, html, json, text};

pub struct SweepOutput {
    format: Format,
    quiet: bool,
    file: Option<OutputFile>,
}

struct OutputFile {
    path: PathBuf,
    file: File,
    created: bool,
    written: bool,
}

impl SweepOutput {
    pub fn open(args: &Args) -> Result<Self> {
        let path = output_files::unless_stdout(args.output.as_deref());
        if let Some(path) = path {
            output_files::protect_recording("-o", path, args.force)?;
            output_files::warning_for_iow_ending(path).into_iter().for_each(say);
        }
        let format = args.format.or_else(|| path.and_then(by_ending)).unwrap_or(Format::Text);
        let open = |path: &Path| {
            let created = !path.exists();
            let file = output_files::open_private(path, false);
            let file = file.with_context(|| format!("cannot write to '{}'", path.display()))?;
            anyhow::Ok(OutputFile { path: path.into(), file, created, written: false })
        };
        Ok(Self { format, quiet: args.quiet, file: path.map(open).transpose()? })
    }

    pub fn step(&mut self, trial: &Trial) -> Result<()> {
        if self.format == Format::Json { self.send(|out| json::step(out, trial)) } else { Ok(()) }
    }

    pub fn finish(mut self, sweep: &Sweep) -> Result<()> {
        let format = self.format;
        let on_screen = self.file.is_none() && !self.quiet && io::stdout().is_terminal();
        let (_, colour) = formats::destination(None)?;
        let sent = self.send(|out| match format {
            Format::Text => text::write(out, sweep, on_screen && colour),
            Format::Json => json::write(out, sweep),
            Format::Csv => csv::write(out, sweep),
            Format::Html => html::write(out, sweep),
        });
        if !(on_screen && format == Format::Text) {
            sweep
                .verdict
                .warnings
                .iter()
                .for_each(|warning| say(format_args!("warning: {}", warning.text)));
            if !self.quiet {
                say(headline(&sweep.verdict));
            }
        }
        sent
    }

    fn send(&mut self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let mut bytes = Vec::new();
        write(&mut bytes)?;
        match &mut self.file {
            Some(target) => target
                .write(&bytes)
                .with_context(|| format!("cannot write to '{}'", target.path.display())),
            None if self.quiet && self.format == Format::Text => Ok(()),
            None => io::stdout().write_all(&bytes).context("cannot write to standard output"),
        }
    }
}

/// The format that the extension stands for. Warns if a sweep does not have that format.
fn by_ending(path: &Path) -> Option<Format> {
    match output_files::FileFormat::of(path)? {
        output_files::FileFormat::Json => Some(Format::Json),
        output_files::FileFormat::Csv => Some(Format::Csv),
        output_files::FileFormat::Html => Some(Format::Html),
        other => {
            say(format_args!(
                "warning: {} is written as text, not as {}; a sweep has text, json, csv and html",
                path.display(),
                other.name()
            ));
            None
        }
    }
}

impl OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        if !std::mem::replace(&mut self.written, true) && self.file.metadata()?.is_file() {
            self.file.set_len(0)?;
        }
        self.file.write_all(bytes)
    }
}

impl Drop for OutputFile {
    fn drop(&mut self) {
        if self.created && !self.written {
            // At worst an empty file stays.
            let _ = fs::remove_file(&self.path);
        }
    }
}
