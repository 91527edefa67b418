//! Prometheus metrics: the running totals of a run, and their text and protobuf forms.
//!
//! The number of series is bounded whatever runs, and no counter falls while its series exists.
//! The lock on the totals is held only to compute, never across I/O.

mod devices;
mod families;
mod histogram;
mod incidents;
mod labels;
#[cfg(any(test, feature = "bench"))]
pub mod sample;
mod series_limit;
#[cfg(test)]
mod tests;
mod values;

use std::fmt;
use std::io::{self, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, prometheus_protobuf, prometheus_text};
use prometheus_client::registry::Registry;

use super::Output;
use crate::model::{Nanos, Report};
use values::MetricValues;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MetricsEncoding {
    Text,
    /// The only one that can carry native histograms.
    Protobuf,
}

impl MetricsEncoding {
    pub fn content_type(self) -> &'static str {
        match self {
            Self::Text => prometheus_text::CONTENT_TYPE,
            Self::Protobuf => {
                "application/vnd.google.protobuf; proto=io.prometheus.client.MetricFamily; encoding=delimited"
            }
        }
    }
}

/// A handle on one run's totals. Clones share them.
#[derive(Clone, Debug)]
pub struct Metrics(Arc<Mutex<MetricValues>>);

impl Metrics {
    /// A series outlives its device by `linger`. A series in a full table is kept for at least that
    /// long.
    pub fn new(linger: Nanos) -> Self {
        Self(Arc::new(Mutex::new(MetricValues::new(linger))))
    }

    /// Returns whether the report changed the metrics. The summary's figures only repeat the
    /// intervals'.
    pub fn add(&self, report: &Report) -> bool {
        match report {
            Report::Start(run) => self.totals().start(run),
            Report::Interval(interval) => self.totals().add(interval),
            // The finding shows in the metrics after the next interval.
            Report::Finding(finding) | Report::Revised(finding) => {
                self.totals().incidents.add(finding);
                return false;
            }
            Report::Summary(_) => return self.totals().finish(),
            _ => return false,
        }
        true
    }

    pub fn encode(&self, encoding: MetricsEncoding) -> io::Result<Vec<u8>> {
        let mut registry = Registry::with_prefix("iowatch");
        registry.register_collector(Box::new(self.clone()));
        match encoding {
            MetricsEncoding::Text => {
                let mut text = String::new();
                prometheus_text::encode(&mut text, &registry).map_err(io::Error::other)?;
                Ok(text.into_bytes())
            }
            MetricsEncoding::Protobuf => {
                prometheus_protobuf::encode_to_vec(&registry).map_err(io::Error::other)
            }
        }
    }

    fn totals(&self) -> MutexGuard<'_, MetricValues> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Collector for Metrics {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        families::encode(&self.totals(), encoder)
    }
}

/// Prints the metrics once, when the run ends.
pub struct Prometheus {
    metrics: Metrics,
    out: Box<dyn Write + Send>,
}

impl Prometheus {
    pub fn new(out: Box<dyn Write + Send>) -> Self {
        // Nobody has seen the series before the end, so none may expire.
        Self { metrics: Metrics::new(Nanos::MAX), out }
    }
}

impl Output for Prometheus {
    fn write(&mut self, report: &Report) -> io::Result<()> {
        self.metrics.add(report);
        match report {
            Report::Summary(_) => self.out.write_all(&self.metrics.encode(MetricsEncoding::Text)?),
            _ => Ok(()),
        }
    }

    fn takes_markers(&self) -> bool {
        false
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
