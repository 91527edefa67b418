//! JSON lines: one object for each report, with `type` first.
//!
//! The model's structs carry the field names. This adds times and the figures derived from others.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use super::Output;
use super::clock::Time;
use crate::model::{
    Cause, CounterFigure, Kind, Missing, Nanos, Op, Reason, Report, Run, Snapshot, counter_figures,
};

/// Raised when a field changes its meaning or goes away, but not when one is added.
pub const SCHEMA: u32 = 1;
const BUFFER_BYTES: usize = 64 << 10;

pub struct Json {
    out: BufWriter<Box<dyn Write + Send>>,
    run: Option<Arc<Run>>,
}

#[derive(Serialize)]
struct JsonLine<T> {
    r#type: &'static str,
    time: Time,
    #[serde(flatten)]
    body: T,
}

#[derive(Serialize)]
struct JsonStart<'a> {
    schema: u32,
    version: &'static str,
    kernel: &'a str,
    host: &'a str,
    cpus: u32,
    slow_ns: Nanos,
    interval_ns: Nanos,
    features: Vec<&'static str>,
    missing: &'a Missing,
    filter: JsonFilter<'a>,
}

#[derive(Serialize)]
struct JsonFilter<'a> {
    pids: &'a [u32],
    children: bool,
    devices: &'a [String],
    ops: &'a [Op],
    comms: &'a [String],
    cgroups: &'a [String],
}

#[derive(Serialize)]
struct JsonMarker<T> {
    offset_ns: i64,
    #[serde(flatten)]
    marker: T,
}

#[derive(Serialize)]
struct JsonSnapshot<'a> {
    io_wait_percent: Option<f64>,
    cpu_busy_percent: Option<f64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    counter_figures: Vec<CounterFigure>,
    #[serde(skip_serializing_if = "Option::is_none")]
    missing: Option<Missing>,
    #[serde(flatten)]
    snapshot: &'a Snapshot,
}

impl<'a> From<&'a Run> for JsonStart<'a> {
    fn from(run: &'a Run) -> Self {
        let Run { features, filter, .. } = run;
        let features = [
            ("sched", features.sched),
            ("calls", features.calls),
            ("stacks", features.stacks),
            ("counters", features.counters),
            ("why", features.has_all_of_why()),
            ("chains", features.why),
            ("exact", !(features.sums || features.light)),
            ("light", features.light),
        ];
        Self {
            schema: SCHEMA,
            version: env!("CARGO_PKG_VERSION"),
            kernel: &run.kernel,
            host: &run.host,
            cpus: run.cpus,
            slow_ns: run.slow,
            interval_ns: run.interval,
            features: features.into_iter().filter_map(|(name, on)| on.then_some(name)).collect(),
            missing: &run.missing,
            filter: JsonFilter {
                pids: &filter.pids,
                children: filter.children,
                devices: &filter.devices,
                ops: &filter.ops,
                comms: &filter.comms,
                cgroups: &filter.cgroups,
            },
        }
    }
}

impl Json {
    pub fn new(out: Box<dyn Write + Send>) -> Self {
        Self { out: BufWriter::with_capacity(BUFFER_BYTES, out), run: None }
    }

    fn line(&mut self, r#type: &'static str, at: i128, body: impl Serialize) -> io::Result<()> {
        let time = Time::new(self.run.as_ref().map_or(at, |run| run.unix_ns(at)));
        let line = JsonLine { r#type, time, body };
        match self.run.as_deref().filter(|run| run.features.light || !run.missing.0.is_empty()) {
            None => serde_json::to_writer(&mut self.out, &line)?,
            Some(run) => {
                let mut line = serde_json::to_value(line)?;
                blank_unknown(&mut line, run);
                serde_json::to_writer(&mut self.out, &line)?;
            }
        }
        self.out.write_all(b"\n")
    }

    /// For something that began before the run, `time` is exact and the offset is zero.
    fn marker(&mut self, r#type: &'static str, at: i64, marker: impl Serialize) -> io::Result<()> {
        self.line(r#type, at.into(), JsonMarker { offset_ns: at.max(0), marker })
    }

    fn figures(&mut self, r#type: &'static str, snapshot: &Snapshot) -> io::Result<()> {
        let figures = JsonSnapshot {
            io_wait_percent: snapshot.io_wait_percent(),
            cpu_busy_percent: snapshot.cpu_busy_percent(),
            counter_figures: counter_figures(&snapshot.counters, snapshot.duration_ns),
            missing: self
                .run
                .as_ref()
                .filter(|_| r#type == "summary")
                .map(|run| run.missing.clone()),
            snapshot,
        };
        self.line(r#type, snapshot.offset_ns.into(), figures)
    }
}

/// Replaces with null the zeros and empty tables of figures that this run cannot measure.
fn blank_unknown(value: &mut Value, run: &Run) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| blank_unknown(item, run)),
        Value::Object(fields) => {
            for (name, field) in fields {
                match name.as_str() {
                    "waits_ns" => {
                        let unknown =
                            Reason::ALL.iter().filter(|reason| !run.knows(reason.cause()));
                        unknown.for_each(|reason| field[reason.name()] = Value::Null);
                    }
                    "causes_ns" => {
                        let listed =
                            Cause::ALL.iter().filter(|it| run.features.why || !it.needs_why());
                        listed
                            .filter(|&&it| !run.knows(it))
                            .for_each(|it| field[it.name()] = Value::Null);
                    }
                    name if run.lacks(name) => *field = Value::Null,
                    _ => blank_unknown(field, run),
                }
            }
        }
        _ => {}
    }
}

impl Output for Json {
    fn write(&mut self, report: &Report) -> io::Result<()> {
        match report {
            Report::Start(run) => {
                self.run = Some(run.clone());
                self.line("start", 0, JsonStart::from(&**run))
            }
            Report::Slow(slow) => self.marker("slow", slow.request.queued, slow),
            Report::Stuck(stuck) => self.marker("stuck", stuck.request.queued, stuck),
            Report::SlowCall(call) => self.marker("slow_call", call.began, call),
            Report::Stall(stall) => self.marker("stall", stall.began as i64, stall),
            Report::SlowReply(reply) => self.marker("slow_reply", reply.began, reply),
            Report::Finding(finding) => self.marker("finding", finding.from_ns as i64, finding),
            Report::Revised(_) => Ok(()),
            Report::Interval(snapshot) => self.figures("interval", snapshot),
            Report::Summary(snapshot) => self.figures("summary", snapshot),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::output::samples::{HOSTILE, story, written};

    fn records() -> Vec<Value> {
        let text = written(Json::new, story(HOSTILE));
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[test]
    fn every_report_is_one_line_with_its_type() {
        let records = records();
        let types: Vec<&Value> = records.iter().map(|record| &record["type"]).collect();
        assert_eq!(
            types,
            ["start", "slow", "stuck", "slow_call", "stall", "slow_reply", "interval", "summary"]
        );
        assert_eq!(
            (&records[0]["schema"], &records[0]["slow_ns"]),
            (&json!(1), &json!(30_000_000))
        );
        assert_eq!(records[1]["comm"], HOSTILE);
        assert_eq!(records[7]["io_wait_percent"], 23.0);
    }

    #[test]
    fn a_request_is_dated_when_it_was_queued_even_before_the_run() {
        let when = |record: &Value| json!([record["time"], record["offset_ns"]]);
        assert_eq!(when(&records()[1]), json!(["2027-01-15T08:00:00.250000Z", 250_000_000]));
        assert_eq!(when(&records()[2]), json!(["2027-01-15T07:59:58.250000Z", 0]));
    }
}
