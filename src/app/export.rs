//! `--textfile` and `--listen`: metrics that are kept up to date during a run.
//!
//! A dropped interval would leave the counters wrong for ever. So this output must never block: it
//! only updates totals in memory, and other threads deal with disks and clients.

#[cfg(feature = "bench")]
pub mod bench;
mod server;
mod textfile;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;

use super::args::positive_duration;
use super::output_files;
use super::output_queue::NamedOutput;
use crate::model::{Nanos, Report, SECOND};
use crate::output::Output;
use crate::output::prometheus::Metrics;
use server::MetricsServer;
use textfile::Textfile;

/// Two scrapes at Prometheus's default interval.
const DEFAULT_LINGER: Nanos = 120 * SECOND;

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Prometheus")]
#[group(id = "export")]
pub struct Args {
    /// Write the metrics to this file every interval, for node_exporter's textfile collector
    #[arg(long, value_name = "FILE")]
    pub textfile: Option<PathBuf>,

    /// Serve /metrics and /healthz at this address; a port alone means 127.0.0.1
    #[arg(long, value_name = "ADDR", value_parser = server::address)]
    pub listen: Option<SocketAddr>,

    /// Keep a removed device's series this long; make it longer than a scrape interval [default:
    /// 2m]
    #[arg(long, value_name = "DURATION", value_parser = positive_duration, allow_hyphen_values = true)]
    pub linger: Option<Nanos>,
}

impl Args {
    /// Whether no export was asked for.
    pub fn is_empty(&self) -> bool {
        self.textfile.is_none() && self.listen.is_none()
    }

    pub fn protect_recording(&self, force: bool) -> Result<()> {
        self.textfile
            .iter()
            .try_for_each(|path| output_files::protect_recording("--textfile", path, force))
    }
}

/// Fails at once on a folder that cannot be written or an address that cannot be bound.
pub fn open(args: &Args) -> Result<Vec<NamedOutput>> {
    if args.is_empty() {
        return Ok(Vec::new());
    }
    let metrics = Metrics::new(args.linger.unwrap_or(DEFAULT_LINGER));
    let textfile =
        args.textfile.as_deref().map(|path| Textfile::open(path, metrics.clone())).transpose()?;
    let server =
        args.listen.map(|address| MetricsServer::open(address, metrics.clone())).transpose()?;
    Ok(vec![("the metrics".into(), Box::new(Export { metrics, textfile, server }))])
}

struct Export {
    metrics: Metrics,
    textfile: Option<Textfile>,
    server: Option<MetricsServer>,
}

impl Output for Export {
    fn write(&mut self, report: &Report) -> io::Result<()> {
        if self.metrics.add(report) {
            self.textfile.iter().for_each(Textfile::refresh);
            self.server.iter().for_each(|server| server.refresh(report));
        }
        match report {
            Report::Summary(_) => self.textfile.take().map_or(Ok(()), Textfile::close),
            _ => Ok(()),
        }
    }

    fn takes_markers(&self) -> bool {
        false
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
