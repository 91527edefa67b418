//! Made-up intervals for tests and benchmarks, up to one that fills every table.

use std::sync::Arc;

use super::Metrics;
use super::devices::DEVICE_LIMIT;
use super::incidents::INCIDENT_LIMIT;
use super::values::{CGROUP_LIMIT, INTERFERENCE_LIMIT, PROCESS_LIMIT, READING_LIMIT, THREAD_LIMIT};
use crate::model::*;

pub fn run() -> Run {
    Run {
        started_unix_ns: 0,
        clock_steps: Default::default(),
        settings: Default::default(),
        kernel: String::new(),
        host: String::new(),
        cpus: 2,
        features: Features { why: true, sums: true, ..Features::default() },
        missing: Default::default(),
        slow: 100 * MILLISECOND,
        interval: SECOND,
        from: 0,
        filter: Filter::default(),
    }
}

/// A device with one request of each of these rising latencies, for each of `ops`.
pub fn device(id: u32, name: &str, ops: &[Op], latencies: &[Nanos]) -> DeviceRow {
    let count = latencies.len() as u64;
    let times = latencies.last().map(|&max| Distribution {
        max,
        count,
        sum: latencies.iter().sum(),
        bins: latencies.iter().map(|&le_ns| Bin { le_ns, count: 1 }).collect(),
        ..Default::default()
    });
    let row = OpRow { count, bytes: count * 4096, latency_ns: times, ..Default::default() };
    DeviceRow {
        id: DeviceId(id),
        device: name.into(),
        ops: ops.iter().map(|&op| (op, row.clone())).collect(),
        ..DeviceRow::default()
    }
}

/// A quarter of a second in each kind of wait, and a request of each kind.
pub fn activity() -> Activity {
    let mut activity = Activity::default();
    activity.waits_ns.iter_mut().for_each(|(_, wait)| *wait = SECOND / 4);
    activity.causes_ns.iter_mut().for_each(|(_, time)| *time = SECOND / 16);
    let traffic = Traffic { requests: 1, bytes: 4096, slow: 1, request_time_ns: 123_456_789 };
    Op::ALL.iter().for_each(|&op| activity.ops[op] = traffic);
    activity
}

pub fn reading(name: &str, value: Option<f64>) -> Reading {
    let (name, unit) = (name.into(), "events".into());
    Reading { name, scope: None, unit, value, unavailable: None, multiplexed: false }
}

/// From a microsecond to a minute, in steps small enough to fill every native bucket.
pub fn latencies() -> Vec<Nanos> {
    std::iter::successors(Some(1_000), |&last| (last < 60 * SECOND).then(|| last * 27 / 25))
        .collect()
}

/// Twice as many of everything as the series limits allow, with names that start with `prefix`.
pub fn crowd(prefix: &str) -> Snapshot {
    let names =
        |limit: usize| (0..2 * limit as u32).map(|n| (n, Name::from(format!("{prefix}{n}"))));
    let link = |address| PcieLink {
        address,
        gigatransfers: 8.0,
        lanes: 4,
        max_gigatransfers: 16.0,
        max_lanes: 4,
        bytes_per_second: 3_938_461_538,
    };
    let (latencies, activity) = (latencies(), activity());
    let devices = names(DEVICE_LIMIT).map(|(id, name)| DeviceRow {
        pcie: Some(link(name.clone())),
        ..device(id, &name, Op::ALL, &latencies)
    });
    let latency_ns = device(0, "", &[Op::Read], &latencies).ops[&Op::Read].latency_ns.clone();
    let processes = names(PROCESS_LIMIT).map(|(_, comm)| ProcessRow {
        comm,
        replies: Some(Replies { latency_ns: latency_ns.clone(), ..Default::default() }.into()),
        activity: activity.clone(),
        ..Default::default()
    });
    let threads = names(THREAD_LIMIT).map(|(tid, comm)| ThreadRow {
        who: Who { pid: Some(1), tid: Some(tid), comm: Some(comm), ..Default::default() },
        activity: activity.clone(),
        ..Default::default()
    });
    // As long as the path of a container under Kubernetes.
    let cgroups = names(CGROUP_LIMIT).map(|(_, name)| CgroupRow {
        cgroup: Some(format!("/kubepods.slice/{name:0>170}.scope").into()),
        activity: activity.clone(),
        ..Default::default()
    });
    Snapshot {
        duration_ns: SECOND,
        devices: devices.collect(),
        processes: processes.collect(),
        threads: threads.collect(),
        cgroups: cgroups.collect(),
        interference: Vec::from_iter(names(INTERFERENCE_LIMIT).map(|(_, name)| {
            let cgroup = Name::from(format!("/kubepods.slice/{name:0>170}.scope"));
            Interference {
                culprit: cgroup.clone(),
                cgroup,
                service: None,
                culprit_service: None,
                resource: Resource::Disk,
                ns: SECOND,
            }
        })),
        counters: names(READING_LIMIT).map(|(_, name)| reading(&name, Some(1e9))).collect(),
        ..Default::default()
    }
}

/// An open incident, in which `backup` has held up `victim` for `held_ns`.
pub fn incident(id: u64, victim: &str, held_ns: Nanos) -> Finding {
    let (pid, comm, cgroup, service) = (None, victim.into(), None, None);
    Finding {
        id,
        open: true,
        held_ns,
        victim: Some(Victim { pid, comm, cgroup, service, threads: 1, processes: 1, held_ns }),
        culprit: Some(Blamed { comm: Some("backup".into()), ..Blamed::default() }),
        ..Finding::plain(FindingKind::Neighbour, String::new(), String::new(), (0, held_ns))
    }
}

/// A run with every option that adds series, and every table full.
pub fn at_the_bound() -> Metrics {
    let features = Features {
        sched: true,
        calls: true,
        stacks: true,
        counters: true,
        why: true,
        sums: true,
        ..Features::default()
    };
    let filter = Filter { pids: vec![1], ..Default::default() };
    let metrics = Metrics::new(10 * SECOND);
    metrics.add(&Report::Start(Arc::new(Run { features, filter, ..run() })));
    for id in 0..2 * INCIDENT_LIMIT as u64 {
        metrics.add(&Report::Finding(incident(id, &format!("service{id}"), SECOND).into()));
    }
    metrics.add(&Report::Interval(Arc::new(crowd("n"))));
    metrics
}
