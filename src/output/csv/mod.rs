//! CSV: one rectangular table, in which `type` says what a row is and `span` what it covers.
//!
//! A cell that does not apply, or was not measured, is empty. Text never starts a formula.

mod row;

use std::io::{self, Write};
use std::sync::Arc;

pub use self::row::CsvText;
use self::row::{CsvRow, cell};
use super::Output;
use super::clock::Time;
use super::text::chains;
use crate::model::{Causes, Kind, Reason, Report, Run, Snapshot, Stall};

pub struct Csv {
    out: csv::Writer<Box<dyn Write + Send>>,
    run: Option<Arc<Run>>,
}

impl Csv {
    pub fn new(out: Box<dyn Write + Send>) -> Self {
        Self { out: csv::Writer::from_writer(out), run: None }
    }

    fn put(&mut self, mut row: CsvRow) -> io::Result<()> {
        if let Some(run) = &self.run {
            if row.r#type == "origin" && run.lacks("origins") {
                return Ok(());
            }
            row.origin.take_if(|_| run.lacks("origin"));
            row.io_wait_ns.take_if(|_| run.lacks("io_wait_ns"));
            row.cpu_unseen_ns.take_if(|_| run.lacks("cpu_unseen_ns"));
            for &reason in Reason::ALL.iter().filter(|reason| !run.knows(reason.cause())) {
                *row.wait(reason) = None;
            }
        }
        // The library's own conversion would hide a closed pipe behind another kind of error.
        self.out.serialize(row).map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error,
            other => io::Error::other(format!("{other:?}")),
        })
    }

    fn row(&self, r#type: &'static str, offset: impl Into<i128> + Copy) -> CsvRow {
        let time = self.run.as_ref().map(|run| Time::new(run.unix_ns(offset)));
        CsvRow {
            r#type,
            time,
            offset_ns: offset.into().try_into().unwrap_or(0),
            ..CsvRow::default()
        }
    }

    /// Writes a row for each cause that has any time. The identifying columns are copied from `of`.
    fn causes(&mut self, r#type: &'static str, of: &CsvRow, causes: &Causes) -> io::Result<()> {
        let CsvRow { span, time, offset_ns, duration_ns, pid, tid, comm, cgroup, service, .. } =
            of.clone();
        let names = CsvRow {
            r#type,
            span,
            time,
            offset_ns,
            duration_ns,
            pid,
            tid,
            comm,
            cgroup,
            service,
            ..CsvRow::default()
        };
        causes.iter().filter(|(_, nanos)| **nanos > 0).try_for_each(|(cause, &nanos)| {
            self.put(CsvRow { cause: Some(cause.name()), cause_ns: Some(nanos), ..names.clone() })
        })
    }

    fn put_with_causes(
        &mut self,
        row: CsvRow,
        r#type: &'static str,
        causes: &Causes,
    ) -> io::Result<()> {
        self.put(row.clone())?;
        self.causes(r#type, &row, causes)
    }

    fn stall(&mut self, stall: &Stall) -> io::Result<()> {
        let Stall { chain, began, .. } = stall;
        self.put(CsvRow {
            cgroup: cell(&stall.cgroup),
            call: stall.call,
            file: cell(&stall.file),
            latency_ns: Some(stall.latency_ns),
            cause: Some(chain.links[0].cause.name()),
            cause_ns: Some(chain.links[0].ns),
            ongoing: Some(stall.ongoing),
            name: Some(CsvText::new(chain.root.name())),
            text: Some(CsvText::new(&chains::sentence(chain))),
            ..self.row("stall", *began).who(&stall.who)
        })?;
        chain.links.iter().try_for_each(|link| {
            self.put(CsvRow {
                call: link.call,
                file: cell(&link.file),
                device: cell(&link.device),
                cgroup: cell(&link.note.cgroup),
                address: cell(&link.note.address),
                cause: Some(link.cause.name()),
                cause_ns: Some(link.ns),
                ..self.row("link", *began).who(&link.who)
            })
        })
    }

    fn snapshot(&mut self, span: &'static str, snapshot: &Snapshot) -> io::Result<()> {
        let duration_ns = Some(snapshot.duration_ns);
        let base = CsvRow { span: Some(span), duration_ns, ..self.row("", snapshot.offset_ns) };
        let row = |r#type| CsvRow { r#type, ..base.clone() };
        let total = snapshot.total.traffic;
        let measured = |nanos| Some(nanos).filter(|_| snapshot.cpu_total_ns > 0);
        self.put(CsvRow {
            io_wait_ns: measured(snapshot.io_wait_ns),
            io_wait_percent: snapshot.io_wait_percent(),
            kernel_io_wait_percent: snapshot.kernel_io_wait_percent,
            cpu_ns: measured(snapshot.cpu_busy_ns),
            cpu_unseen_ns: Some(snapshot.cpu_unseen_ns),
            gap_ns: Some(snapshot.gap_ns),
            lost: Some(snapshot.lost.total),
            ..row("system").amounts(total.requests, total.bytes, total.slow)
        })?;
        self.devices(row("device"), snapshot)?;
        self.owners(row, snapshot)?;
        for call in snapshot.calls.iter().flatten() {
            self.put(CsvRow {
                call: Some(call.call),
                file: cell(&call.file),
                count: Some(call.count),
                bytes: call.bytes,
                errors: Some(call.errors),
                slow: Some(call.slow),
                ..row("call").latencies(Some(&call.latency_ns))
            })?;
        }
        for reading in &snapshot.counters {
            let scope = reading.scope.iter().map(|scope| format!(" {scope}"));
            self.put(CsvRow {
                name: Some(CsvText::new(&scope.fold(reading.name.to_string(), |a, b| a + &b))),
                value: reading.value,
                text: Some(CsvText::new(reading.unavailable.as_ref().unwrap_or(&reading.unit))),
                ..row("counter")
            })?;
        }
        for (cause, &count) in snapshot.lost.causes.iter().filter(|(_, count)| **count > 0) {
            self.put(CsvRow { cause: Some(cause.name()), lost: Some(count), ..row("lost") })?;
        }
        for hole in &snapshot.unwatched {
            let duration_ns = Some(hole.to_ns - hole.from_ns);
            self.put(CsvRow {
                span: Some(span),
                duration_ns,
                ..self.row("unwatched", hole.from_ns)
            })?;
        }
        for figure in &snapshot.estimated {
            self.put(CsvRow { name: Some(CsvText::new(figure.name())), ..row("estimated") })?;
        }
        for finding in &snapshot.findings {
            let parts = [Some(&finding.text), Some(&finding.evidence), finding.remedy.as_ref()];
            let parts = Vec::from_iter(
                parts.into_iter().flatten().chain(&finding.commands).map(String::as_str),
            );
            let text = Some(CsvText::new(&parts.join(" ")));
            let (name, cause_ns) =
                (Some(CsvText::new(finding.severity.name())), Some(finding.held_ns));
            self.put(CsvRow {
                finding: Some(finding.kind),
                name,
                cause_ns,
                text,
                service: finding.victim.as_ref().and_then(|victim| cell(&victim.service)),
                culprit_service: finding
                    .culprit
                    .as_ref()
                    .and_then(|culprit| cell(&culprit.service)),
                ..row("finding")
            })?;
        }
        Ok(())
    }

    fn devices(&mut self, base: CsvRow, snapshot: &Snapshot) -> io::Result<()> {
        for device in &snapshot.devices {
            let base = CsvRow {
                device: Some(CsvText::new(&device.device)),
                name: cell(&device.mapper),
                depth: device.depth.map(|depth| depth.mean),
                depth_max: device.depth.and_then(|depth| depth.max),
                ..base.clone()
            };
            for (&op, row) in &device.ops {
                let figures = base.clone().amounts(row.count, row.bytes, row.slow);
                self.put(CsvRow {
                    op: Some(op),
                    errors: Some(row.errors),
                    queue_ns: row.queue_ns.as_ref().map(|times| times.mean),
                    device_ns: row.device_ns.as_ref().map(|times| times.mean),
                    ..figures.latencies(row.latency_ns.as_ref())
                })?;
            }
            if device.ops.is_empty() {
                self.put(base.amounts(0, 0, 0))?;
            }
        }
        Ok(())
    }

    fn owners(
        &mut self,
        row: impl Fn(&'static str) -> CsvRow,
        snapshot: &Snapshot,
    ) -> io::Result<()> {
        for thread in &snapshot.threads {
            let figures = row("thread").who(&thread.who).activity(&thread.activity);
            let row = CsvRow { cgroup: cell(&thread.cgroup), ..figures };
            self.put_with_causes(row, "thread_cause", &thread.activity.causes_ns)?;
        }
        for process in &snapshot.processes {
            let named = |r#type| CsvRow {
                title: cell(&process.title),
                pid: process.pid,
                comm: Some(CsvText::new(&process.comm)),
                cgroup: cell(&process.cgroup),
                service: cell(&process.service),
                ..row(r#type)
            };
            let figures = named("process").activity(&process.activity);
            self.put_with_causes(figures, "process_cause", &process.activity.causes_ns)?;
            process
                .replies
                .iter()
                .try_for_each(|it| self.put(named("process_replies").replies(it)))?;
        }
        for group in &snapshot.cgroups {
            let name = || cell(&group.container).or(cell(&group.unit));
            let named = |r#type| CsvRow {
                cgroup: cell(&group.cgroup),
                name: name(),
                service: cell(&group.service),
                ..row(r#type)
            };
            let figures = named("cgroup").activity(&group.activity);
            self.put_with_causes(figures, "cgroup_cause", &group.activity.causes_ns)?;
            group
                .replies
                .iter()
                .try_for_each(|it| self.put(named("cgroup_replies").replies(it)))?;
        }
        for interference in &snapshot.interference {
            self.put(CsvRow {
                cgroup: Some(CsvText::new(&interference.cgroup)),
                name: Some(CsvText::new(&interference.culprit)),
                service: cell(&interference.service),
                culprit_service: cell(&interference.culprit_service),
                cause: Some(interference.resource.name()),
                cause_ns: Some(interference.ns),
                ..row("interference")
            })?;
        }
        for (origin, traffic) in snapshot.total.origins.iter().filter(|(_, t)| t.requests > 0) {
            let figures = row("origin").amounts(traffic.requests, traffic.bytes, traffic.slow);
            self.put(CsvRow { origin: Some(origin), ..figures })?;
        }
        for file in &snapshot.files {
            let traffic = file.traffic;
            let figures = row("file").amounts(traffic.requests, traffic.bytes, traffic.slow);
            self.put(CsvRow { file: Some(CsvText::new(&file.file)), ..figures })?;
        }
        Ok(())
    }
}

impl Output for Csv {
    fn write(&mut self, report: &Report) -> io::Result<()> {
        match report {
            Report::Start(run) => {
                self.run = Some(run.clone());
                self.put(CsvRow {
                    name: Some(CsvText::new(&run.host)),
                    text: Some(CsvText::new(&run.kernel)),
                    latency_ns: Some(run.slow),
                    ..self.row("start", 0)
                })?;
                run.missing.0.iter().try_for_each(|absence| {
                    self.put(CsvRow {
                        name: Some(CsvText::new(absence.feature.name())),
                        text: Some(CsvText::new(&absence.reason)),
                        ..self.row("missing", 0)
                    })
                })
            }
            Report::Slow(slow) => self.put(CsvRow {
                latency_ns: Some(slow.latency_ns),
                queue_ns: slow.queue_ns,
                device_ns: slow.device_ns,
                ..self.row("slow", slow.request.queued).request(&slow.request)
            }),
            Report::Stuck(stuck) => self.put(CsvRow {
                latency_ns: Some(stuck.age_ns),
                ..self.row("stuck", stuck.request.queued).request(&stuck.request)
            }),
            Report::Stall(stall) => self.stall(stall),
            Report::SlowReply(reply) => self.put(CsvRow {
                cgroup: cell(&reply.cgroup),
                address: cell(&reply.address),
                latency_ns: Some(reply.latency_ns),
                unread_ns: Some(reply.unread_ns),
                ongoing: Some(reply.ongoing),
                ..self.row("slow_reply", reply.began).who(&reply.who)
            }),
            Report::Finding(_) | Report::Revised(_) => Ok(()),
            Report::SlowCall(call) => self.put_with_causes(
                CsvRow {
                    device: cell(&call.device),
                    cgroup: cell(&call.cgroup),
                    call: Some(call.call),
                    file: cell(&call.file),
                    bytes: call.bytes,
                    latency_ns: Some(call.latency_ns),
                    ..self.row("slow_call", call.began).who(&call.caller).waits(&call.waits_ns)
                },
                "call_cause",
                &call.causes_ns,
            ),
            Report::Interval(snapshot) => self.snapshot("interval", snapshot),
            Report::Summary(snapshot) => self.snapshot("summary", snapshot),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::output::samples::{HOSTILE, start, story, written};

    /// The reader refuses a row whose length is not the header's.
    fn rows(name: &str) -> Vec<HashMap<String, String>> {
        let text = written(Csv::new, story(name));
        csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect()
    }

    #[test]
    fn figures_land_in_their_columns() {
        let rows = rows("orders");
        let cells = |r#type: &str, columns: &str| {
            let row = rows.iter().rfind(|row| row["type"] == r#type).unwrap();
            columns.split(' ').map(|column| &*row[column]).collect::<Vec<_>>().join(",")
        };
        assert_eq!(cells("slow", "span comm sector latency_ns error"), ",orders,2048,50000000,");
        assert_eq!(cells("stuck", "time offset_ns"), "2027-01-15T07:59:58.250000Z,0");
        assert_eq!(cells("slow_call", "call journal_wait_ns bytes"), "fdatasync,836000000,");
        assert_eq!(cells("device", "span device op count depth_max"), "summary,sdb,flush,500,32");
        assert_eq!(cells("thread", "tid dirty_wait_ns cpu_ns"), "11406,400000000,");
        assert_eq!(cells("stall", "call cause name ongoing"), "futex,thread,device,false");
        assert_eq!(cells("link", "comm cause device"), "indexer,disk,sdb");
        assert_eq!(cells("thread_cause", "tid cause cause_ns"), "11406,dirty,400000000");
        assert_eq!(cells("slow_reply", "address unread_ns"), "/run/orders,300000000");
        assert_eq!(cells("process_replies", "comm count waiting parked"), "orders,103,2,3");
        assert_eq!(cells("lost", "cause lost"), "ring_full,1200");
    }

    #[test]
    fn no_name_becomes_a_formula_or_a_control_code() {
        for name in [HOSTILE, "+1", "-1", "@SUM(A1)", " =1", "\t=1", "\r=1"] {
            for cell in rows(name).iter().flat_map(HashMap::values) {
                assert!(!cell.trim_start().starts_with(['=', '+', '-', '@']), "{cell}");
                assert!(!cell.contains(char::is_control), "{cell:?}");
            }
        }
        assert_eq!(rows("=1+1")[1]["comm"], "'=1+1");
    }

    #[test]
    fn a_closed_pipe_is_distinguished_from_other_errors() {
        let (_, closed) = io::pipe().unwrap();
        let mut csv = Csv::new(Box::new(closed));
        let error = std::iter::repeat_with(|| csv.write(&start())).find_map(Result::err);
        assert_eq!(error.unwrap().kind(), io::ErrorKind::BrokenPipe);
    }
}
