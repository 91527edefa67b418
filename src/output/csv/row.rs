//! The CSV's columns, and how each part of a report fills them.

use serde::Serialize;

use crate::model::units::printable;
use crate::model::{
    Activity, CallKind, Distribution, Figure, FindingKind, Kind, Name, Nanos, Op, Origin, Reason,
    Replies, RequestMarker, Waits, Who,
};
use crate::output::clock::Time;

/// Text from the system, safe to show in a terminal and to open in a spreadsheet.
#[derive(Clone, Serialize)]
pub struct CsvText(String);

impl CsvText {
    pub fn new(text: &str) -> Self {
        let text = printable(text);
        let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']);
        Self(if is_formula { format!("'{text}") } else { text })
    }
}

pub fn cell(name: &Option<Name>) -> Option<CsvText> {
    name.as_deref().map(CsvText::new)
}

/// The columns, in order. New ones go at the end.
#[derive(Clone, Default, Serialize)]
pub struct CsvRow {
    pub r#type: &'static str,
    pub span: Option<&'static str>,
    pub time: Option<Time>,
    pub offset_ns: Nanos,
    pub duration_ns: Option<Nanos>,
    pub device: Option<CsvText>,
    pub op: Option<Op>,
    pub pid: Option<u32>,
    pub tid: Option<u32>,
    pub comm: Option<CsvText>,
    pub cgroup: Option<CsvText>,
    pub origin: Option<Origin>,
    pub call: Option<CallKind>,
    pub file: Option<CsvText>,
    pub count: Option<u64>,
    pub bytes: Option<u64>,
    pub errors: Option<u64>,
    pub slow: Option<u64>,
    pub sector: Option<u64>,
    pub error: Option<CsvText>,
    pub latency_ns: Option<Nanos>,
    pub queue_ns: Option<Nanos>,
    pub device_ns: Option<Nanos>,
    pub p50_ns: Option<Nanos>,
    pub p90_ns: Option<Nanos>,
    pub p99_ns: Option<Nanos>,
    pub p999_ns: Option<Nanos>,
    pub max_ns: Option<Nanos>,
    pub depth: Option<f64>,
    pub depth_max: Option<u32>,
    pub io_wait_ns: Option<Nanos>,
    pub disk_wait_ns: Option<Nanos>,
    pub journal_wait_ns: Option<Nanos>,
    pub dirty_wait_ns: Option<Nanos>,
    pub async_wait_ns: Option<Nanos>,
    pub other_wait_ns: Option<Nanos>,
    pub io_wait_percent: Option<f64>,
    pub kernel_io_wait_percent: Option<f64>,
    pub cpu_ns: Option<Nanos>,
    pub runqueue_ns: Option<Nanos>,
    pub switches: Option<u64>,
    pub preemptions: Option<u64>,
    pub migrations: Option<u64>,
    pub gap_ns: Option<Nanos>,
    pub lost: Option<u64>,
    /// The cause of a loss, or of time spent.
    pub cause: Option<&'static str>,
    pub finding: Option<FindingKind>,
    pub name: Option<CsvText>,
    pub value: Option<f64>,
    pub text: Option<CsvText>,
    pub cpu_unseen_ns: Option<Nanos>,
    pub cause_ns: Option<Nanos>,
    pub ongoing: Option<bool>,
    pub title: Option<CsvText>,
    pub address: Option<CsvText>,
    pub unread_ns: Option<Nanos>,
    pub waiting: Option<u64>,
    pub parked: Option<u64>,
    pub service: Option<CsvText>,
    pub culprit_service: Option<CsvText>,
}

impl CsvRow {
    pub fn who(self, who: &Who) -> Self {
        let [comm, title, service] = [&who.comm, &who.title, &who.service].map(cell);
        Self { pid: who.pid, tid: who.tid, comm, title, service, ..self }
    }

    pub fn request(self, request: &RequestMarker) -> Self {
        Self {
            device: Some(CsvText::new(&request.device)),
            op: Some(request.op),
            cgroup: cell(&request.cgroup),
            origin: Some(request.origin),
            file: cell(&request.file),
            bytes: Some(request.bytes),
            sector: request.sector,
            error: cell(&request.error),
            depth: request.depth.map(f64::from),
            ..self.who(&request.owner)
        }
    }

    pub fn latencies(self, times: Option<&Distribution>) -> Self {
        let Some(times) = times else { return self };
        Self {
            latency_ns: Some(times.mean),
            p50_ns: Some(times.p50),
            p90_ns: Some(times.p90),
            p99_ns: Some(times.p99),
            p999_ns: Some(times.p999),
            max_ns: Some(times.max),
            ..self
        }
    }

    pub fn replies(self, replies: &Replies) -> Self {
        Self {
            count: Some(replies.count),
            slow: Some(replies.slow),
            waiting: Some(replies.waiting),
            parked: Some(replies.parked),
            ..self.latencies(replies.latency_ns.as_ref())
        }
    }

    pub fn wait(&mut self, reason: Reason) -> &mut Option<Nanos> {
        match reason {
            Reason::Disk => &mut self.disk_wait_ns,
            Reason::Journal => &mut self.journal_wait_ns,
            Reason::Dirty => &mut self.dirty_wait_ns,
            Reason::Async => &mut self.async_wait_ns,
            Reason::Other => &mut self.other_wait_ns,
        }
    }

    pub fn waits(mut self, waits: &Waits) -> Self {
        waits.iter().for_each(|(reason, &time)| *self.wait(reason) = Some(time));
        Self { io_wait_ns: Some(waits.io()), ..self }
    }

    pub fn amounts(self, count: u64, bytes: u64, slow: u64) -> Self {
        Self { count: Some(count), bytes: Some(bytes), slow: Some(slow), ..self }
    }

    pub fn activity(mut self, activity: &Activity) -> Self {
        for &figure in Figure::ALL {
            let cell = match figure {
                Figure::Requests => &mut self.count,
                Figure::Slow => &mut self.slow,
                Figure::IoWait => &mut self.io_wait_ns,
                Figure::Cpu => &mut self.cpu_ns,
                Figure::RunQueue => &mut self.runqueue_ns,
                // `bytes` holds the sum of these two.
                Figure::Read | Figure::Written => continue,
            };
            *cell = (figure.row().of)(activity);
        }
        let Activity { traffic, waits_ns, sched, .. } = activity;
        Self {
            bytes: Some(traffic.bytes),
            switches: sched.map(|sched| sched.switches),
            preemptions: sched.map(|sched| sched.preemptions),
            migrations: sched.map(|sched| sched.migrations),
            ..self.waits(waits_ns)
        }
    }
}
