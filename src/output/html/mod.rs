//! The HTML report: one offline page, built in one pass from a finely stepped analysis.
//!
//! Each part has a budget of bytes, and the budgets add up to less than 15 MB. A part that
//! outgrows its own becomes coarser, and records that so that the page can say it. Names reach the
//! page only as JSON. `page/types.d.ts` describes that JSON.
//!
//! The scripts in `page/` are plain modules typed with JSDoc, and building needs no Node.js. To check
//! a change, run `npm ci`, `npm run format` and `npm run lint` in `tests/browser`, then its `run`.

mod filtered;
mod machine;
mod markers;
mod names;
mod series;
mod slowest;
mod stacks;
mod tag;
mod template;
#[cfg(test)]
mod tests;

use std::io::{self, Write};
use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value, json};

use super::Output;
use super::clock::Time;
use super::text::{data_quality, replies};
use crate::model::{
    CallKind, Cause, Event, Figure, Kind, MILLISECOND, Nanos, Op, ProcessRow, Report, Run,
    Snapshot, weigh_losses,
};
use filtered::FilteredSeries;
use machine::MachineSeries;
use markers::Markers;
use series::Steps;

const KB: usize = 1000;
const MAX_STEPS: u64 = 5000;
const MAX_SERVERS: usize = 100;

pub struct Html {
    run: Arc<Run>,
    step: Nanos,
    machine: MachineSeries,
    filtered: FilteredSeries,
    markers: Markers,
    out: Box<dyn Write + Send>,
}

#[derive(Serialize)]
struct Data<'a> {
    run: Value,
    ops: &'static [Op],
    calls: Vec<Value>,
    causes: Vec<Value>,
    columns: Vec<Value>,
    findings: Vec<Value>,
    servers: Vec<Value>,
    #[serde(flatten)]
    machine: &'a MachineSeries,
    #[serde(flatten)]
    filtered: &'a FilteredSeries,
    #[serde(flatten)]
    markers: &'a Markers,
}

impl Html {
    /// The interval at which to analyse `span`: 1, 2 or 5 times a power of ten.
    pub fn step(span: Nanos) -> Nanos {
        let decades = (0..11).map(|power| MILLISECOND * 10u64.pow(power));
        let mut round = decades.flat_map(|decade| [decade, 2 * decade, 5 * decade]);
        round.find(|step| span.div_ceil(*step) <= MAX_STEPS).unwrap_or(span)
    }

    /// It takes itemised intervals as long as `step`, and writes the page with the summary. `run`
    /// has the interval that other formats would use.
    pub fn new(run: Arc<Run>, step: Nanos, end: Nanos, out: Box<dyn Write + Send>) -> Self {
        let steps = Steps { from: run.from, length: step.max(1) };
        let (machine, markers) = (MachineSeries::new(steps), Markers::new(steps, end));
        Self { filtered: FilteredSeries::new(steps, run.slow), machine, markers, run, step, out }
    }

    /// Takes counter readings with their times, which snapshots do not have.
    #[inline]
    pub fn event(&mut self, at: Nanos, event: &Event) {
        if let Event::Counters(readings) = event {
            self.machine.read_counters(at, readings);
        }
    }

    fn finish(&mut self, summary: &Snapshot) -> io::Result<()> {
        self.machine.finish(summary);
        self.filtered.finish(summary);
        self.markers.finish();
        let Run { features, filter, .. } = &*self.run;
        let run = json!({
            "version": env!("CARGO_PKG_VERSION"),
            "time": Time::new(self.run.unix_ns(0)),
            "clock_steps": Vec::from_iter(self.run.clock_steps.all().iter().map(|it| (it.at, it.ahead_ns))),
            "host": self.run.host,
            "kernel": self.run.kernel,
            "cpus": self.run.cpus,
            "slow": self.run.slow,
            "from": self.run.from,
            "to": summary.offset_ns + summary.duration_ns,
            "step": self.step,
            "interval": self.run.interval,
            "why": features.why,
            "sched": features.sched,
            "calls": features.calls,
            "stacks": features.stacks,
            "filter": {
                "pid": filter.pids,
                "device": filter.devices,
                "op": filter.ops,
                "comm": filter.comms,
                "cgroup": filter.cgroups,
            },
            "children": filter.children,
            "losses": Vec::from_iter(weigh_losses(summary).iter().map(|loss| {
                json!({ "what": format!("{} {}", loss.what, loss.how), "risk": loss.risk })
            })),
            "unwatched": summary.unwatched_ns(),
            "coarse": summary.coarse.then_some(data_quality::COARSE),
            "estimated": data_quality::estimated(summary),
            "missing": Vec::from_iter(self.run.missing.0.iter().map(|absence| {
                json!([absence.feature, absence.reason, absence.feature.gives()])
            })),
        });
        let call = |it: &CallKind| json!({ "name": it, "metadata": it.is_metadata() });
        let cause =
            |it: &Cause| json!({ "name": it, "label": it.row().label, "stall": it.is_stall() });
        let column =
            |it: Figure| json!({ "name": it, "heading": it.row().heading, "unit": it.row().unit });
        let server = |(row, replies): (&ProcessRow, _)| json!({ "comm": row.comm, "title": row.title, "pid": row.pid, "cgroup": row.cgroup, "service": row.service, "replies": replies });
        let data = Data {
            run,
            ops: Op::ALL,
            calls: CallKind::ALL.iter().map(call).collect(),
            causes: Cause::ALL.iter().map(cause).collect(),
            columns: Figure::measured(features.sched).map(column).collect(),
            findings: summary.findings.iter().map(markers::finding).collect(),
            servers: replies::servers(summary).into_iter().take(MAX_SERVERS).map(server).collect(),
            machine: &self.machine,
            filtered: &self.filtered,
            markers: &self.markers,
        };
        template::write(&mut self.out, &data)
    }
}

impl Output for Html {
    fn write(&mut self, report: &Report) -> io::Result<()> {
        match report {
            Report::Start(_) | Report::Finding(_) | Report::Revised(_) => {}
            Report::Slow(slow) => self.markers.slow(slow),
            Report::Stuck(stuck) => self.markers.stuck(stuck),
            Report::Stall(stall) => self.markers.stall(stall),
            Report::SlowReply(reply) => self.markers.reply(reply),
            Report::SlowCall(call) => self.filtered.add_slow_call(call, self.markers.call(call)),
            Report::Interval(snapshot) => {
                self.machine.add(snapshot, &mut self.filtered.names);
                self.filtered.add(snapshot);
            }
            Report::Summary(summary) => self.finish(summary)?,
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
