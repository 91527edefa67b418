//! Names what stops throughput from rising, and words the evidence.
//!
//! Threads that add no throughput must be waiting somewhere. So the best count is compared with a
//! larger one, and the limit is the place where the added threads gathered. Without a larger
//! count, only something that is plainly full can be named.

use super::best;
use crate::model::sweep::{Limit, Measure, Step, Trial, threads};
use crate::model::units;

/// Packet headers take a tenth to a fifth of a link. A link that seems to carry well over 100% is
/// emulated.
const FULL_LINK_PERCENT: std::ops::Range<f64> = 75.0..105.0;
const FULL_CPU_PERCENT: f64 = 90.0;
/// A place counts if at least this share of the added threads gathered there.
const GATHERED: f64 = 0.25;
const GIB: f64 = 1_073_741_824.0;

type Finding = (Limit, String);

pub fn find(steps: &[Step], measure: Measure) -> Finding {
    let Some(best) = best(steps.iter()) else {
        return (Limit::None, "The command had no throughput at any count.".into());
    };
    let count = best.median.threads;
    let larger = || steps.iter().filter(|step| step.median.threads > count);
    let Some(past) =
        larger().find(|step| step.median.threads >= 2 * count).or(larger().next_back())
    else {
        return bus(&best.median).or_else(|| full_cpus(&best.median)).unwrap_or_else(|| {
            let found = if steps.len() > 1 {
                "Throughput was still rising at"
            } else {
                "The only count was"
            };
            (Limit::None, format!("{found} {}; try more.", threads(count)))
        });
    };

    let (at, beyond) = (&best.median, &past.median);
    let (limit, evidence) = bus(at)
        .or_else(|| bus(beyond))
        .or_else(|| swap(beyond))
        .or_else(|| gathering(at, beyond))
        .or_else(|| deeper_queue(at, beyond))
        .or_else(|| full_cpus(beyond))
        .or_else(|| one_busy_thread(beyond))
        .unwrap_or_else(|| nothing_full(at, beyond));
    let change = format!(
        "From {count} to {}, throughput went from {} to {}.",
        threads(beyond.threads),
        measure.show(best.throughput),
        measure.show(past.throughput),
    );
    (limit, format!("{change} {evidence}"))
}

fn bus(trial: &Trial) -> Option<Finding> {
    let used = trial.pcie.as_ref().filter(|used| FULL_LINK_PERCENT.contains(&used.percent))?;
    let evidence = format!(
        "At {}, the PCIe link to {} carried {:.0}% of its {}/s, and packet headers need most of the rest.",
        threads(trial.threads),
        used.link.address,
        used.percent,
        units::bytes(used.link.bytes_per_second as f64),
    );
    Some((Limit::Bus, evidence))
}

fn swap(trial: &Trial) -> Option<Finding> {
    let share = trial.swap_bytes as f64 / trial.bytes.max(1) as f64;
    let evidence =
        format!("Memory ran short: {:.0}% of the bytes on devices were swap.", share * 100.0);
    (share >= 0.5).then_some((Limit::Memory, evidence))
}

fn gathering(at: &Trial, beyond: &Trial) -> Option<Finding> {
    let (before, after) = (at.mean_threads, beyond.mean_threads);
    let places = [
        (
            Limit::Cpu,
            "running or waiting for a CPU",
            before.running + before.runnable,
            after.running + after.runnable,
        ),
        (Limit::Device, "waiting for a device", before.device, after.device),
        (Limit::Journal, "waiting for the filesystem's journal", before.journal, after.journal),
    ];
    let (limit, place, from, to) =
        places.into_iter().max_by(|a, b| (a.3 - a.2).total_cmp(&(b.3 - b.2)))?;
    if to - from < GATHERED * f64::from(beyond.threads - at.threads) {
        return None;
    }
    let (limit, detail) = match limit {
        Limit::Cpu => processors(at, beyond),
        _ => (limit, device(at, beyond)),
    };
    let evidence =
        format!("The mean number of threads {place} rose from {from:.1} to {to:.1}. {detail}");
    Some((limit, evidence.trim_end().into()))
}

/// The added threads are on the CPUs, or queue for them.
fn processors(at: &Trial, beyond: &Trial) -> Finding {
    let (before, after) = (at.mean_threads, beyond.mean_threads);
    if after.running >= 1.25 * before.running && after.running - before.running >= 0.5 {
        return memory(at, beyond).unwrap_or_else(|| {
            let evidence = format!(
                "They kept {:.1} CPUs busy instead of {:.1} without doing more, as happens when \
                 threads spin on a lock or wait for memory.",
                after.running, before.running,
            );
            (Limit::Cpu, evidence)
        });
    }
    full_cpus(beyond).unwrap_or_else(|| {
        let evidence = format!(
            "They got {:.1} CPUs while others were idle, as under a CPU quota or an affinity mask.",
            after.running,
        );
        (Limit::Cpu, evidence)
    })
}

/// More CPU time gave no more work. Only counters can tell whether it went in waiting for memory.
fn memory(at: &Trial, beyond: &Trial) -> Option<Finding> {
    let traffic = |trial: &Trial| {
        let split = || {
            let read = trial.counter("memory_read_bytes_per_second")?;
            Some(read + trial.counter("memory_write_bytes_per_second")?)
        };
        trial.counter("memory_transfer_bytes_per_second").or_else(split)
    };
    let latency = |trial: &Trial| {
        trial.counter("memory_latency_ns").or_else(|| trial.counter("memory_latency_cycles"))
    };
    let (before, after) = (traffic(at)?, traffic(beyond)?);
    let slower = latency(beyond).zip(latency(at)).map(|(after, before)| after / before - 1.0);
    // Contention for a lock also keeps memory traffic level, but low, and does not make loads
    // slower.
    let strained = match slower {
        Some(slower) => slower >= 0.2 && after >= GIB,
        None => before >= 2.0 * GIB * at.mean_threads.running,
    };
    let evidence = format!(
        "Memory traffic went only from {}/s to {}/s{}.",
        units::bytes(before),
        units::bytes(after),
        slower
            .map(|slower| format!(", while its latency rose by {:.0}%", slower * 100.0))
            .unwrap_or_default(),
    );
    (strained && after < 1.25 * before).then_some((Limit::Memory, evidence))
}

/// A thread can submit more requests without waiting more, as with io_uring.
fn deeper_queue(at: &Trial, beyond: &Trial) -> Option<Finding> {
    let (from, to) = (at.outstanding, beyond.outstanding);
    let more_threads = f64::from(beyond.threads) / f64::from(at.threads);
    let evidence = format!(
        "The mean number of requests outstanding rose from {from:.1} to {to:.1}. {}",
        device(at, beyond),
    );
    (to >= 1.0 && to >= from * 1.0f64.midpoint(more_threads))
        .then(|| (Limit::Device, evidence.trim_end().into()))
}

/// A sentence on the device's depth and latency, or nothing if no device was used.
fn device(at: &Trial, beyond: &Trial) -> String {
    let (Some(name), Some((from, to)), Some((before, after))) =
        (&beyond.device, at.depth.zip(beyond.depth), at.p50_ns.zip(beyond.p50_ns))
    else {
        return String::new();
    };
    let [before, after] = [before, after].map(units::duration);
    format!(
        "The depth of {name} went from {from:.1} to {to:.1}, and median latency from {before} to {after}."
    )
}

fn full_cpus(trial: &Trial) -> Option<Finding> {
    let busy = trial.cpu_busy_percent.filter(|&busy| busy >= FULL_CPU_PERCENT)?;
    // CPUs that others keep busy are no limit to a command that hardly asks for one.
    let states = trial.mean_threads;
    let evidence = format!(
        "At {}, the CPUs were {busy:.0}% busy, and the command had {:.0}% of their time.",
        threads(trial.threads),
        trial.cpu_percent?,
    );
    (states.running + states.runnable >= 0.5 * f64::from(trial.threads))
        .then_some((Limit::Cpu, evidence))
}

fn one_busy_thread(trial: &Trial) -> Option<Finding> {
    let busy = trial.busiest_thread_percent;
    let evidence =
        format!("One thread was on a CPU {busy:.0}% of the time, and more did not relieve it.");
    (busy >= FULL_CPU_PERCENT).then_some((Limit::Cpu, evidence))
}

fn nothing_full(at: &Trial, beyond: &Trial) -> Finding {
    let (from, to) = (at.mean_threads.asleep, beyond.mean_threads.asleep);
    let evidence = if to - from >= GATHERED * f64::from(beyond.threads - at.threads) {
        format!(
            "The mean number of threads asleep outside I/O rose from {from:.1} to {to:.1}: look for \
             a lock, the network or another process."
        )
    } else {
        "No more threads were running or waiting than before: check that the command uses the count.".into()
    };
    (Limit::None, evidence)
}
