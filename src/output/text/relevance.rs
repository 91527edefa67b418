//! Chooses the summary's tables and rows: those that bear on the verdict or answer an option.

use super::activity_tables::listed_processes;
use crate::model::{
    DeviceRow, Finding, FindingKind, Name, OpRow, ProcessRow, Run, Severity, Snapshot, Traffic,
};

/// Which tables the summary shows.
#[derive(clap::ValueEnum, Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tables {
    /// Those that bear on the verdict, or that another option asks for
    #[default]
    Relevant,
    /// Every table
    All,
}

/// The part of a summary that is shown by default.
pub struct Relevant {
    /// The summary, less the devices, processes, threads, cgroups and files that are not shown.
    pub rows: Snapshot,
    /// The summary with only the servers that are shown.
    pub servers: Snapshot,
    /// Whether the latency of requests is itself the question, and so gets a histogram.
    pub histogram: bool,
    /// Whether the PCIe links of the devices are shown.
    pub links: bool,
    /// Whether the whole machine's I/O wait and CPU use are shown.
    pub system: bool,
}

impl Relevant {
    pub fn of(summary: &Snapshot, run: &Run) -> Self {
        use FindingKind::*;
        let filter = &run.filter;
        let verdict = summary.findings.first().filter(|verdict| verdict.victim.is_some());
        let is_about =
            |kinds: &[FindingKind]| verdict.is_some_and(|verdict| kinds.contains(&verdict.kind));
        let about_latency = is_about(&[Device, Queueing]);
        let about_requests =
            about_latency || is_about(&[Neighbour, Journal, Dirty, IoLimit, Swap, Errors]);
        let is_incident = verdict.is_some_and(|verdict| verdict.severity == Severity::Incident);
        let chose_threads = filter.selects_threads();
        let chose_devices = filter.selects_requests() || summary.light;

        let mut rows = summary.clone();
        let blamed = summary.findings.first().and_then(|it| it.culprit.as_ref()?.device.as_ref());
        // With no device to blame, the busiest one shows what the storage was doing.
        let busiest = (summary.devices.iter().filter(|row| row.disk.is_none()))
            .max_by_key(|row| ops(row, |op| op.count))
            .filter(|_| blamed.is_none() && (verdict.is_none() || about_requests));
        rows.devices.retain(|row| {
            chose_devices
                || run.features.counters && row.pcie.is_some()
                || chose_threads && !row.ops.is_empty()
                || blamed == Some(&row.device)
                || busiest.is_some_and(|busiest| busiest.id == row.id && !row.ops.is_empty())
                || row.stuck > 0
                || ops(row, |op| op.slow + op.errors + op.retries) > 0
        });

        let is_party = |row: &ProcessRow| {
            verdict.is_some_and(|verdict| {
                is_victim(verdict, row.pid, Some(&row.comm), row.service.as_ref())
                    || is_culprit(verdict, row)
            })
        };
        let lists_all_processes = chose_threads || chose_devices && !about_requests;
        if !lists_all_processes {
            rows.processes.retain(|row| about_requests && is_party(row));
            rows.unowned = Traffic::default();
        }
        // Where requests are the cause, the table of processes may already have the victim's wait.
        let has_victim = verdict.filter(|_| about_requests).is_some_and(|verdict| {
            listed_processes(&rows)
                .any(|row| is_victim(verdict, row.pid, Some(&row.comm), row.service.as_ref()))
        });
        rows.threads.retain(|row| {
            let who = &row.who;
            chose_threads && !(has_victim && is_incident)
                || verdict.filter(|_| !has_victim).is_some_and(|verdict| {
                    is_victim(verdict, who.pid, who.comm.as_ref(), who.service.as_ref())
                        || who.tid.is_some() && verdict.through.iter().any(|it| it.tid == who.tid)
                })
        });
        rows.cgroups.retain(|_| summary.light || !filter.cgroups.is_empty());
        rows.files.retain(|_| chose_threads && !is_incident);

        let is_late =
            |row: &ProcessRow| row.replies.as_ref().is_some_and(|it| it.slow + it.overdue > 0);
        let servers = summary.processes.iter().filter(|row| row.replies.is_some());
        let servers = servers.filter(|row| chose_threads || is_party(row) || is_late(row));
        let has_slow = summary.devices.iter().any(|row| ops(row, |op| op.slow) > 0);
        Self {
            rows,
            servers: Snapshot { processes: servers.cloned().collect(), ..Snapshot::default() },
            histogram: about_latency || !is_incident && (chose_devices || has_slow),
            links: about_latency || run.features.counters,
            system: verdict.is_none() || is_about(&[Cpu]),
        }
    }
}

/// The sum of a count over a device's operations.
fn ops(device: &DeviceRow, count: impl Fn(&OpRow) -> u64) -> u64 {
    device.ops.values().map(count).sum()
}

/// A victim is a service or, outside any, the processes that have one name.
fn is_victim(
    verdict: &Finding,
    pid: Option<u32>,
    comm: Option<&Name>,
    service: Option<&Name>,
) -> bool {
    verdict.victim.as_ref().is_some_and(|victim| {
        pid.is_some() && pid == victim.pid
            || service == victim.service.as_ref()
                && victim.processes > 1
                && (service.is_some() || comm == Some(&victim.comm))
    })
}

/// A culprit may be many short-lived processes of one name, of which the verdict gives one.
fn is_culprit(verdict: &Finding, row: &ProcessRow) -> bool {
    verdict.culprit.as_ref().is_some_and(|culprit| {
        row.pid.is_some() && row.pid == culprit.pid
            || culprit.comm.as_ref() == Some(&row.comm) && culprit.service == row.service
    })
}
