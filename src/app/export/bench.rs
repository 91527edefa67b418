//! `iowatch bench-metrics`: serves metrics with every table full, for scripts/bench to scrape.

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::server::MetricsServer;
use crate::model::Report;
use crate::output::prometheus::sample;

/// Runs until it is killed. The cached body is dropped every 20 ms, so a scraper that pauses
/// between requests pays for the encoding each time, as Prometheus does.
pub fn run() -> Result<ExitCode> {
    let server = MetricsServer::open(([127, 0, 0, 1], 0).into(), sample::at_the_bound())?;
    loop {
        server.refresh(&Report::Interval(Arc::default()));
        std::thread::sleep(Duration::from_millis(20));
    }
}
