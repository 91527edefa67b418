//! What requests alone can say, with `--light` or where the waits went unseen: whether a disk was
//! slow, and whose requests it had. Such a finding names no victim and blames nobody.

use crate::model::units::duration;
use crate::model::{DeviceRow, Finding, FindingKind, OpRow, Run, Snapshot, percent};

fn sum(row: &DeviceRow, figure: fn(&OpRow) -> u64) -> u64 {
    row.ops.values().map(figure).sum()
}

fn name(row: &DeviceRow) -> String {
    let by_mapper = row.mapper.as_ref().map(|mapper| format!("{mapper} ({})", row.device));
    by_mapper.unwrap_or(row.device.to_string())
}

/// The device with the most stuck requests, or else slow ones, if any has one.
pub fn worst_device(summary: &Snapshot) -> Option<&DeviceRow> {
    let trouble = |row: &&DeviceRow| (row.stuck, sum(row, |op| op.slow));
    summary.devices.iter().rev().max_by_key(trouble).filter(|row| trouble(row) > (0, 0))
}

/// `limitation` is a sentence that says why no more is known.
pub fn finding(summary: &Snapshot, run: &Run, limitation: &str, remedy: &str) -> Finding {
    let disks = || summary.devices.iter().filter(|row| row.disk.is_none());
    let worst = worst_device(summary);
    let slow = duration(run.slow);
    let requests = |count: u64| format!("{count} request{}", if count == 1 { "" } else { "s" });
    let mut evidence = Vec::new();
    let text = match worst {
        Some(row) if row.stuck > 0 => {
            format!("{} has {} stuck.", name(row), requests(row.stuck.into()))
        }
        Some(row) => {
            let longest = row.ops.values().filter_map(|op| Some(op.latency_ns.as_ref()?.max)).max();
            evidence.extend(longest.map(|ns| format!("The longest took {}.", duration(ns))));
            let (count, all) = (sum(row, |op| op.slow), requests(sum(row, |op| op.count)));
            format!("{} took {slow} or more for {count} of {all}.", name(row))
        }
        None => format!("No request was seen to take {slow}."),
    };
    let busiest = summary.cgroups.iter().max_by_key(|row| row.activity.traffic.request_time_ns);
    if let Some(row) =
        busiest.filter(|_| run.features.light && worst.is_some() && disks().count() == 1)
        && let Some(cgroup) = row.cgroup.as_ref().filter(|path| &***path != "/")
        && let Some(share) =
            percent(row.activity.traffic.request_time_ns, summary.total.traffic.request_time_ns)
    {
        let who = row.service.as_deref().map_or(format!("The cgroup {cgroup}"), String::from);
        evidence.push(format!("{who} had {share:.0}% of the requests' time."));
    }
    for row in disks().filter(|row| run.features.light && sum(row, |op| op.untimed) > 0) {
        evidence.push(format!(
            "The kernel did not time the requests of {}; see its queue/iostats.",
            row.device
        ));
    }
    evidence.push(limitation.into());
    let span = (summary.offset_ns, summary.offset_ns + summary.duration_ns);
    Finding {
        certain: false,
        remedy: Some(remedy.into()),
        ..Finding::plain(FindingKind::Unknown, text, evidence.join(" "), span)
    }
}
