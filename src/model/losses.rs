//! Weighs what a span lost against what it saw: could the loss change a conclusion, and how?
//!
//! Some healthy kernels withhold a few events all the time. The harm that those can do has a bound,
//! and is weighed here. Any other loss may have hidden the one event that counts, so it always
//! matters, as does a gap (`Snapshot::gap_ns`).

use std::cmp::Reverse;

use super::{FindingKind, Loss, MILLISECOND, Nanos, SECOND, Snapshot};

/// What a request takes on a healthy spinning disk.
const SEEK: Nanos = 10 * MILLISECOND;

/// One kind of loss, in words.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WeighedLoss {
    pub loss: Loss,
    pub count: u64,
    /// What was lost, with the count: `10 context switches`.
    pub what: String,
    /// How it was lost, to follow `what` after a space: `that the kernel withheld`.
    pub how: &'static str,
    /// A sentence on what may be wrong. `None` if the loss is too small to change a conclusion.
    pub risk: Option<&'static str>,
}

/// Each kind of loss that the span has: those that matter first, then the largest.
pub fn weigh_losses(snapshot: &Snapshot) -> Vec<WeighedLoss> {
    let lost = snapshot.lost.causes.iter().filter(|&(_, &count)| count > 0);
    let mut all = Vec::from_iter(lost.map(|(loss, &count)| {
        let (one, many, how) = describe(loss);
        let what =
            format!("{} {}", indicatif::HumanCount(count), if count == 1 { one } else { many });
        WeighedLoss { loss, count, what, how, risk: risk(loss, snapshot) }
    }));
    all.sort_by_key(|weighed| (weighed.risk.is_none(), Reverse(weighed.count)));
    all
}

/// The noun for one and for many, and how they were lost.
fn describe(loss: Loss) -> (&'static str, &'static str, &'static str) {
    const FULL: &str = "because a buffer was full";
    match loss {
        Loss::RequestDetail => ("request's owner", "requests' owners", FULL),
        Loss::RingFull => ("event", "events", FULL),
        Loss::SkippedRuns => ("event", "events", "that the kernel did not deliver"),
        Loss::Unpaired => ("request's latency", "requests' latencies", "with no start or end seen"),
        Loss::TableFull => ("entry", "entries", "that did not fit in a table"),
        Loss::Names => ("name", "names", FULL),
        Loss::Calls => ("system call", "system calls", "left out to keep room for requests"),
        Loss::Stacks => ("stack", "stacks", "past the rate limit"),
        Loss::Output => ("report", "reports", "that a blocked output could not take"),
        Loss::Recording => ("event", "events", "missing from the recording"),
        Loss::Unknown => ("event", "events", "that only a newer iowatch can read"),
        Loss::Unseen => ("request", "requests", "that only /proc/diskstats counted"),
        Loss::Switches => ("context switch", "context switches", "that the kernel withheld"),
        Loss::Unplaced => ("request's time", "requests' times", "that a sum does not keep"),
        Loss::History => ("wait's start", "waits' starts", "older than a thread's kept history"),
        Loss::Markers => ("marker", "markers", FULL),
        Loss::Replies => {
            ("reply's time", "replies' times", "because too many were open, or a buffer was full")
        }
    }
}

fn risk(loss: Loss, snapshot: &Snapshot) -> Option<&'static str> {
    let if_many = |risk| requests_matter(snapshot).then_some(risk);
    match loss {
        Loss::Switches => risk_of_withheld_switches(snapshot),
        Loss::Unpaired => if_many("Percentiles may be wrong, and slow requests may be missing."),
        Loss::Unseen => if_many("Counts are too low, and slow requests may be missing."),
        Loss::SkippedRuns => if_many("Requests may be missing, and waits may read too long."),
        Loss::Unplaced => if_many("Counts are too low for any part of the run, but not the whole."),
        Loss::RequestDetail => {
            Some("Processes and files read too low, so a culprit may be missed.")
        }
        Loss::RingFull | Loss::Recording | Loss::Unknown => {
            Some("A stall or its culprit may be missing.")
        }
        Loss::TableFull => Some("Some requests or waits may lack an owner or a latency."),
        Loss::Names => Some("Some threads or files have no name, and their stalls may be missing."),
        Loss::Calls => Some("Calls read too low, and slow ones may be missing."),
        Loss::Stacks => Some("Some slow calls have no stack."),
        Loss::Output => Some("Markers or intervals are missing; the summary still counts them."),
        Loss::History => Some("A thread may have been held up for longer than is shown."),
        Loss::Markers => Some("Some slow or failed requests are counted but not listed."),
        Loss::Replies => Some("Slow replies may be missing."),
    }
}

/// Requests that were not timed matter if both of these hold:
/// - They are one in a hundred, of all requests or of one device's, which can move a 99th percentile.
/// - They could have held a program up for a tenth of the span, or a second, had each taken as long
///   as the slowest that was seen, and no less than a seek.
fn requests_matter(snapshot: &Snapshot) -> bool {
    let kinds = [Loss::Unpaired, Loss::Unseen, Loss::SkippedRuns, Loss::Unplaced];
    let lost =
        kinds.map(|kind| snapshot.lost.causes[kind]).into_iter().fold(0, u64::saturating_add);
    let rows = || snapshot.devices.iter().flat_map(|device| device.ops.values());
    let moves_p99 = |lost: u64, seen: u64| lost > 0 && lost.saturating_mul(100) >= seen;
    let slowest = rows().filter_map(|row| Some(row.latency_ns.as_ref()?.max)).fold(SEEK, u64::max);
    let mut audited = snapshot.diskstats.iter().flat_map(|audit| &audit.differences);
    (moves_p99(lost, snapshot.total.traffic.requests)
        || audited.any(|row| moves_p99(row.diskstats_count.saturating_sub(row.count), row.count))
        || rows().any(|row| moves_p99(row.untimed, row.count)))
        && lost.saturating_mul(slowest) >= (snapshot.duration_ns / 10).min(SECOND)
}

/// For `cpu_unseen_ns`, it is not known whether a CPU was idle. That bears on a verdict about the
/// CPUs and on system I/O wait. Each thread's own I/O wait is measured without it.
fn risk_of_withheld_switches(snapshot: &Snapshot) -> Option<&'static str> {
    let unseen = snapshot.cpu_unseen_ns;
    let tenth = snapshot.cpu_total_ns.saturating_add(unseen) / 10;
    let about_cpus = snapshot.findings.first().filter(|verdict| verdict.kind == FindingKind::Cpu);
    // System I/O wait needs a waiting thread, so it cannot exceed the threads' own.
    let hidden_io_wait = unseen.min(snapshot.total.io_wait_ns.saturating_sub(snapshot.io_wait_ns));
    if about_cpus.is_some_and(|verdict| !verdict.certain || unseen >= tenth) {
        Some("Waits for a CPU may be wrong, and the CPUs may have been idle.")
    } else {
        (hidden_io_wait > tenth)
            .then_some("System I/O wait may read too low, and CPU use too high.")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Audit, DeviceRow, Difference, Distribution, Finding, Kind, Op, OpRow};

    /// A second on two CPUs.
    fn losing(loss: Loss, count: u64) -> Snapshot {
        let mut snapshot =
            Snapshot { duration_ns: SECOND, cpu_total_ns: 2 * SECOND, ..Snapshot::default() };
        (snapshot.lost.total, snapshot.lost.causes[loss]) = (count, count);
        snapshot
    }

    fn matters(snapshot: &Snapshot) -> bool {
        weigh_losses(snapshot)[0].risk.is_some()
    }

    fn add_device(snapshot: &mut Snapshot, count: u64, untimed: u64, max: Nanos) {
        let latency_ns = Some(Distribution { max, ..Distribution::default() });
        let ops = [(Op::Read, OpRow { count, untimed, latency_ns, ..OpRow::default() })].into();
        snapshot.devices.push(DeviceRow { ops, ..DeviceRow::default() });
        snapshot.total.traffic.requests += count;
    }

    #[test]
    fn one_loss_matters_unless_its_harm_has_a_bound() {
        let minor = Loss::ALL.iter().copied().filter(|&loss| !matters(&losing(loss, 1)));
        let bounded =
            [Loss::SkippedRuns, Loss::Unpaired, Loss::Unseen, Loss::Switches, Loss::Unplaced];
        assert_eq!(Vec::from_iter(minor), bounded);
        assert_eq!(weigh_losses(&Snapshot::default()), []);
    }

    #[test]
    fn untimed_requests_are_weighed_against_the_others_and_the_time() {
        let weigh = |count, untimed, max| {
            let mut snapshot = losing(Loss::Unpaired, untimed);
            add_device(&mut snapshot, count, untimed, max);
            matters(&snapshot)
        };
        assert!(!weigh(3, 2, MILLISECOND), "a few on an idle disk");
        assert!(!weigh(50_000, 400, MILLISECOND), "under one in a hundred");
        assert!(weigh(50_000, 500, MILLISECOND));
        assert!(weigh(3, 1, 300 * MILLISECOND), "one on a slow disk");

        let mut snapshot = losing(Loss::Unpaired, 40);
        add_device(&mut snapshot, 50_000, 0, MILLISECOND);
        add_device(&mut snapshot, 40, 40, 0);
        assert!(matters(&snapshot), "a busy disk hides no other's losses");

        let mut snapshot = losing(Loss::Unseen, 40);
        add_device(&mut snapshot, 50_000, 0, MILLISECOND);
        assert!(!matters(&snapshot));
        let (device, op, [count, bytes, diskstats_bytes]) = ("sdb".into(), Op::Read, [0; 3]);
        let row = Difference { device, op, count, diskstats_count: 40, bytes, diskstats_bytes };
        snapshot.diskstats = Some(Audit { checked: 2, differences: vec![row] });
        assert!(matters(&snapshot), "nor a disk that went wholly unseen");
    }

    #[test]
    fn withheld_switches_matter_only_to_io_wait_and_to_a_verdict_about_cpus() {
        let half_blind =
            Snapshot { cpu_total_ns: SECOND, cpu_unseen_ns: SECOND, ..losing(Loss::Switches, 900) };
        assert!(!matters(&half_blind), "nobody waited");
        let mut waiting = half_blind.clone();
        waiting.total.io_wait_ns = SECOND / 2;
        assert!(matters(&waiting));
        assert!(!matters(&Snapshot { io_wait_ns: SECOND / 2, ..waiting }), "all of it was seen");

        let with_verdict = |snapshot: &Snapshot, kind, certain| {
            let verdict = Finding::plain(kind, String::new(), String::new(), (0, SECOND));
            matters(&Snapshot {
                findings: vec![Finding { certain, ..verdict }],
                ..snapshot.clone()
            })
        };
        let glimpse = Snapshot { cpu_unseen_ns: MILLISECOND, ..losing(Loss::Switches, 1) };
        assert!(with_verdict(&half_blind, FindingKind::Cpu, true));
        assert!(with_verdict(&glimpse, FindingKind::Cpu, false));
        assert!(!with_verdict(&glimpse, FindingKind::Cpu, true));
        assert!(!with_verdict(&half_blind, FindingKind::Lock, false));
    }
}
