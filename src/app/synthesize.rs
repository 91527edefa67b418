//! `iowatch synthesize`: writes a recording of any size, and `iowatch repeat-history` a history of
//! any length, for scripts/bench.

use std::fs::File;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use crate::history::simulation;
use crate::model::Nanos;
use crate::recording::synthetic::{self, Workload};

#[derive(clap::Args)]
pub struct Args {
    recording: PathBuf,
    requests: u64,
    /// Threads that sleep on each request
    #[arg(long, default_value_t = 4)]
    waiters: u32,
    /// Requests that one more thread keeps open
    #[arg(long, default_value_t = 32)]
    depth: u32,
    #[arg(long, value_parser = super::args::positive_duration, default_value = "300us")]
    latency: Nanos,
}

pub fn run(Args { recording, requests, waiters, depth, latency }: Args) -> Result<ExitCode> {
    let workload = Workload { requests, waiters, depth, latency };
    synthetic::record(File::create(recording)?, &synthetic::run(), |emit| workload.generate(emit))?;
    Ok(ExitCode::SUCCESS)
}

#[derive(clap::Args)]
pub struct HistoryArgs {
    short: PathBuf,
    long: PathBuf,
    days: u64,
    incidents_a_day: u64,
}

pub fn history(
    HistoryArgs { short, long, days, incidents_a_day }: HistoryArgs,
) -> Result<ExitCode> {
    simulation::repeat(&short, &long, days, incidents_a_day, super::history::now())?;
    Ok(ExitCode::SUCCESS)
}
