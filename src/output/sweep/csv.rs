//! A sweep as CSV: one row for each count. A cell that was not measured is empty.
//!
//! No cell holds text from the system, so none can start a formula.

use std::io::{self, Write};

use serde_json::{Value, json};

use crate::model::sweep::{Step, Sweep, Verdict};

pub fn write(out: &mut dyn Write, Sweep { verdict, .. }: &Sweep) -> io::Result<()> {
    // Buffered in memory, since the csv crate hides the kind of an I/O error, such as a closed
    // pipe.
    let mut table = csv::Writer::from_writer(Vec::new());
    table.write_record(row(verdict, &verdict.steps[0]).iter().map(|(title, _)| title))?;
    for step in &verdict.steps {
        table.write_record(row(verdict, step).into_iter().map(|(_, value)| match value {
            Value::Null => String::new(),
            Value::String(text) => text,
            value => value.to_string(),
        }))?;
    }
    out.write_all(&table.into_inner().map_err(|error| error.into_error())?)
}

/// The columns, in order. Those of `--counters` come last.
fn row(verdict: &Verdict, step: &Step) -> Vec<(&'static str, Value)> {
    let trial = &step.median;
    let mut row = vec![
        ("threads", json!(trial.threads)),
        ("runs", json!(step.runs)),
        ("throughput", json!(step.throughput)),
        ("lowest", json!(step.lowest)),
        ("highest", json!(step.highest)),
        ("measure", json!(verdict.measure)),
        ("bytes_per_second", json!(trial.bytes_per_second)),
        ("iops", json!(trial.iops)),
        ("p50_ns", json!(trial.p50_ns)),
        ("p99_ns", json!(trial.p99_ns)),
        ("depth", json!(trial.depth)),
        ("cpu_percent", json!(trial.cpu_percent)),
        ("cpu_busy_percent", json!(trial.cpu_busy_percent)),
        ("runqueue_mean_ns", json!(trial.runqueue_mean_ns)),
        ("runqueue_p99_ns", json!(trial.runqueue_p99_ns)),
        ("io_wait_percent", json!(trial.io_wait_percent)),
        ("duration_ns", json!(trial.duration_ns)),
        ("pcie_percent", json!(trial.pcie.as_ref().map(|used| used.percent))),
        ("over_target", json!(step.over_target)),
        ("best", json!(verdict.is_best(step))),
        ("limit", json!(verdict.limit)),
        ("noisy", json!(verdict.noisy)),
    ];
    let counters = verdict.steps[0].median.counters.iter();
    row.extend(counters.map(|figure| (figure.name, json!(trial.counter(figure.name)))));
    row
}
