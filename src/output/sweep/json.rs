//! A sweep as JSON lines: a `step` for each run as it ends, and a `sweep` last.

use std::io::{self, Write};

use serde::Serialize;

use crate::model::sweep::{Sweep, Trial, Verdict};
use crate::output::clock::Time;
use crate::output::json::SCHEMA;

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum SweepLine<'a> {
    Step(&'a Trial),
    Sweep {
        schema: u32,
        time: Time,
        kernel: &'a str,
        host: &'a str,
        cpus: u32,
        command: &'a [String],
        error: Option<&'a str>,
        #[serde(flatten)]
        verdict: &'a Verdict,
    },
}

pub fn step(out: &mut dyn Write, trial: &Trial) -> io::Result<()> {
    line(out, &SweepLine::Step(trial))
}

pub fn write(
    out: &mut dyn Write,
    Sweep { command, run, verdict, error }: &Sweep,
) -> io::Result<()> {
    let sweep = SweepLine::Sweep {
        schema: SCHEMA,
        time: Time::new(run.unix_ns(0)),
        kernel: &run.kernel,
        host: &run.host,
        cpus: run.cpus,
        command,
        error: error.as_deref(),
        verdict,
    };
    line(out, &sweep)
}

fn line(out: &mut dyn Write, line: &SweepLine) -> io::Result<()> {
    serde_json::to_writer(&mut *out, line)?;
    writeln!(out)
}
