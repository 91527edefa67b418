//! Turns a slice into the snapshot that outputs take.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};

use super::{
    DeviceTotals, FlowKey, OwnerKey, OwnerTotals, RequestTotals, TotalsSlice, grow, is_default,
};
use crate::model::{
    Activity, Cause, CgroupRow, DeviceId, DeviceRow, FileRow, Flow, Items, Level, Lost, Name,
    Nanos, OTHER, Op, OpRow, PerLoss, Place, Process, ProcessRow, Replies, Run, Snapshot, Thread,
    ThreadId, ThreadRow, Who, cgroups, latency_edge, percent, powers_of_two, ratio,
};

/// Assigns thread and device ids that stay the same in every snapshot of a report. All the threads
/// of a process share one id.
#[derive(Default)]
pub struct ReportIds {
    threads: IndexSet<OwnerIdentity>,
    devices: IndexSet<Name>,
}

/// A process, or else the name and the cgroup under which several processes were merged.
type OwnerIdentity = Result<Process, (Option<Name>, Option<Name>)>;

impl OwnerKey {
    fn identity(&self) -> OwnerIdentity {
        self.process.ok_or_else(|| (self.comm.clone(), self.cgroup.clone()))
    }
}

impl ReportIds {
    pub fn thread_of(&mut self, process: Process) -> ThreadId {
        ThreadId(self.threads.insert_full(Ok(process)).0 as u32)
    }

    /// `None` for the unknown owner.
    fn thread(&mut self, owner: &OwnerKey) -> Option<Thread> {
        let comm = owner.comm.clone()?;
        let id = ThreadId(self.threads.insert_full(owner.identity()).0 as u32);
        let merged = Process { pid: None, born: Nanos::MAX - Nanos::from(id.0) };
        Some(Thread {
            id,
            tid: None,
            comm: comm.clone(),
            process: owner.process.unwrap_or(merged),
            process_comm: comm,
            ancestors: Vec::new(),
            cgroup: owner.cgroup.clone(),
            kernel: owner.kernel,
            own: owner.own,
        })
    }
}

impl TotalsSlice {
    /// The caller must set the snapshot's offset.
    pub fn snapshot(&self, run: &Run, ids: &mut ReportIds) -> Snapshot {
        let mut causes = PerLoss::default();
        self.lost.iter().for_each(|(&loss, &count)| causes[loss] = count);
        let observed = self.duration.saturating_sub(self.gap);
        let device = |(name, device): (&Name, &DeviceTotals)| {
            let id = DeviceId(ids.devices.insert_full(name.clone()).0 as u32);
            DeviceRow { id, device: name.clone(), ..device.row(observed) }
        };
        let mut snapshot = Snapshot {
            light: run.features.light,
            coarse: true,
            duration_ns: self.duration,
            gap_ns: self.gap,
            io_wait_ns: self.io_wait,
            cpu_total_ns: self.cpu_total,
            cpu_busy_ns: self.cpu_busy,
            cpu_unseen_ns: self.cpu_unseen,
            kernel_io_wait_percent: percent(self.kernel_io_wait, self.kernel_known),
            devices: self.devices.iter().map(device).collect(),
            interference: self.interference.values().cloned().collect(),
            files: self.files(),
            lost: Lost { total: causes.total(), causes },
            estimated: self.estimated.clone(),
            ..Snapshot::default()
        };
        snapshot.devices.sort_by_key(|row| row.id);
        snapshot.interference.sort_by_key(|row| Reverse(row.ns));
        self.fill_owners(&mut snapshot, run.features.why, ids);
        snapshot
    }

    fn fill_owners(&self, snapshot: &mut Snapshot, why: bool, ids: &mut ReportIds) {
        let mut total = OwnerTotals::default();
        let (mut processes, mut cgroups) = (IndexMap::new(), IndexMap::new());
        for (owner, totals) in &self.owners {
            total += totals;
            if owner.comm.is_none() {
                snapshot.unowned += totals.activity(why).traffic;
                continue;
            }
            // A process that changed its name or cgroup is shown with those under which it was most
            // active.
            let new = || ((owner, totals), OwnerTotals::default());
            let (named, sum) = processes.entry(owner.identity()).or_insert_with(new);
            if totals.weight() > named.1.weight() {
                *named = (owner, totals);
            }
            *sum += totals;
            *cgroups.entry(&owner.cgroup).or_insert_with(OwnerTotals::default) += totals;
        }
        snapshot.total = total.activity(why);
        for ((owner, OwnerTotals { service, .. }), totals) in processes.into_values() {
            let Some(Thread { id, comm, process, cgroup, kernel, own, .. }) = ids.thread(owner)
            else {
                continue;
            };
            let (activity, service, pid) = (totals.activity(why), service.clone(), process.pid);
            let who = Who { thread: Some(id), pid, own, ..Who::default() };
            snapshot.threads.push(ThreadRow {
                who: Who { comm: Some(comm.clone()), service: service.clone(), ..who },
                process: Some(process),
                cgroup: cgroup.clone(),
                kernel,
                activity: activity.clone(),
                runqueue_delay_ns: None,
            });
            let (process, replies) = (Some(process), totals.replies());
            let row = ProcessRow { process, pid, comm, cgroup, service, ..ProcessRow::default() };
            snapshot.processes.push(ProcessRow { kernel, own, activity, replies, ..row });
        }
        snapshot.cgroups.extend(cgroups.into_iter().map(|(cgroup, totals)| CgroupRow {
            cgroup: cgroup.clone(),
            unit: cgroup.as_deref().and_then(cgroups::unit).map(Name::from),
            container: cgroup.as_deref().and_then(cgroups::container).map(Name::from),
            service: totals.service.clone(),
            activity: totals.activity(why),
            replies: totals.replies(),
        }));
        let rank = |it: &Activity| Reverse((it.io_wait_ns, it.traffic.bytes));
        snapshot.threads.sort_by_key(|row| rank(&row.activity));
        snapshot.processes.sort_by_key(|row| rank(&row.activity));
        snapshot.cgroups.sort_by_key(|row| rank(&row.activity));
    }

    fn files(&self) -> Vec<FileRow> {
        let mut files = BTreeMap::<_, FileRow>::new();
        for (route, requests) in self.owners.values().flat_map(OwnerTotals::top_flows) {
            let Some(file) = &route.file else { continue };
            let new = || FileRow { file: file.clone(), ..FileRow::default() };
            let row = files.entry(file).or_insert_with(new);
            row.traffic += requests.traffic();
            match route.op {
                Op::Read => grow(&mut row.read_bytes, requests.bytes),
                Op::Write => grow(&mut row.write_bytes, requests.bytes),
                Op::Flush | Op::Discard => {}
            }
        }
        let mut files = Vec::from_iter(files.into_values());
        files.sort_by_key(|row| Reverse(row.traffic.bytes));
        files
    }

    /// The itemised requests that the HTML page needs for its filters.
    pub fn items(&self, slow: Nanos, ids: &mut ReportIds) -> Items {
        let mut items = Items::default();
        for (owner, totals) in &self.owners {
            let payer = ids.thread(owner).map(Arc::new);
            for (FlowKey { device, op, is_lower, file }, requests) in &totals.flows {
                let disk = self.devices.get(device).and_then(|device| device.disk.clone());
                let mut latencies = BTreeMap::new();
                for (latency, count) in requests.latency.lower_ends() {
                    grow(latencies.entry(latency_edge(latency, slow)).or_default(), count);
                }
                items.flows.push(Flow {
                    place: Place { device: device.clone(), disk },
                    is_lower: *is_lower,
                    op: *op,
                    payer: payer.clone(),
                    sender: None,
                    file: file.clone(),
                    during: None,
                    traffic: requests.traffic(),
                    errors: requests.errors,
                    max_ns: requests.latency.max,
                    latencies,
                });
            }
            let Some(cgroup) = owner.cgroup.as_ref().filter(|it| &***it != OTHER) else { continue };
            let name = totals.service.clone().or(cgroups::service(cgroup).map(Name::from));
            items.services.extend(name.map(|name| (cgroup.clone(), name)));
        }
        items
    }
}

impl DeviceTotals {
    fn row(&self, observed: Nanos) -> DeviceRow {
        DeviceRow {
            mapper: self.mapper.clone(),
            disk: self.disk.clone(),
            below: self.below.clone(),
            depth: ratio(self.depth, observed).map(|mean| Level { mean, max: self.max_depth }),
            busy_ns: self.busy,
            in_flight: self.in_flight,
            stuck: self.stuck,
            ops: self.ops.iter().map(|(&op, requests)| (op, requests.row())).collect(),
            ..DeviceRow::default()
        }
    }
}

impl RequestTotals {
    fn row(&self) -> OpRow {
        let Self { count, bytes, errors, slow, retries, untimed, .. } = *self;
        let latency_ns = self.latency.distribution();
        OpRow {
            count,
            bytes,
            errors,
            slow,
            retries,
            untimed,
            histogram: latency_ns.as_ref().map_or_else(Vec::new, |all| powers_of_two(&all.bins)),
            latency_ns,
            queue_ns: self.queue.distribution(),
            device_ns: self.device.distribution(),
            summed_device_ns: if self.device.is_empty() { self.device.sum } else { 0 },
        }
    }
}

impl OwnerTotals {
    /// The flows at the top layer, so that a request through stacked devices counts once.
    fn top_flows(&self) -> impl Iterator<Item = (&FlowKey, &RequestTotals)> {
        self.flows.iter().filter(|(route, _)| !route.is_lower)
    }

    fn activity(&self, why: bool) -> Activity {
        let mut activity = Activity::default();
        for (route, requests) in self.top_flows() {
            let traffic = requests.traffic();
            activity.traffic += traffic;
            activity.ops[route.op] += traffic;
        }
        self.origins.iter().for_each(|(&origin, &traffic)| activity.origins[origin] = traffic);
        self.waits.iter().for_each(|(&reason, &ns)| activity.waits_ns[reason] = ns);
        self.causes.iter().for_each(|(&cause, &ns)| activity.causes_ns[cause] = ns);
        activity.io_wait_ns = activity.waits_ns.io();
        if why {
            let total = activity.causes_ns.total();
            activity.causes_ns.complete(Cause::Idle, total);
        }
        activity
    }

    fn replies(&self) -> Option<Box<Replies>> {
        let super::ReplyTotals { count, slow, parked, one_way, waiting, ref latency } =
            self.replies;
        let latency_ns = latency.distribution();
        let replies = Replies { count, slow, waiting, overdue: 0, parked, one_way, latency_ns };
        (!is_default(&self.replies)).then(|| replies.into())
    }
}
