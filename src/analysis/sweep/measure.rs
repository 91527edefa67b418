//! Decides which figure to take as throughput, from what the command was seen to do.
//!
//! Bytes that reach a device come first. Failing those, bytes in read and write calls. A command
//! that moves no data is judged by how its running time and CPU time change with the count.

use super::by_count;
use crate::model::sweep::{Measure, Trial};

const MIB: f64 = 1_048_576.0;

pub fn choose(trials: &[Trial]) -> Measure {
    let on_devices = trials.iter().filter(|trial| uses_devices(trial)).count();
    if caching(trials).is_some() {
        Measure::Calls
    } else if on_devices * 2 > trials.len() {
        Measure::Device
    } else {
        kind_of_work(trials)
    }
}

/// Whether `bytes` is more than a program reads just to start, or in passing while it computes.
fn is_bulk(bytes: u64, trial: &Trial) -> bool {
    bytes as f64 >= 8.0 * MIB && bytes as f64 >= 16.0 * MIB * trial.cpu_ns as f64 / 1e9
}

/// Whether its own block requests were a real part of the run, so that their bytes measure its
/// work.
pub fn uses_devices(trial: &Trial) -> bool {
    let request_time = trial.outstanding * trial.measured_ns as f64;
    let weighty = is_bulk(trial.bytes, trial) || request_time > 0.05 * trial.duration_ns as f64;
    // Changes to metadata are written by the journal's thread; the command only reads a little.
    let through_journal = trial.metadata_bytes * 2 >= trial.bytes
        && trial.mean_threads.journal > trial.mean_threads.device;
    weighty && trial.bytes > 0 && !through_journal
}

/// Whether waiting for I/O was a real part of the run, and a larger one than computing.
pub fn waits_for_io(trial: &Trial) -> bool {
    let threads = trial.mean_threads;
    threads.device + threads.journal > threads.running.max(0.25)
}

/// How much of what the command read and wrote went no further than memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caching {
    /// Nearly all, in every run.
    Whole,
    /// Much more in some runs than in others.
    Uneven,
}

pub fn caching(trials: &[Trial]) -> Option<Caching> {
    // A run that mostly waits for I/O is bound by it, whatever else it reads.
    if trials.iter().all(waits_for_io) {
        return None;
    }
    // The share that reached a device. It is low for a pipeline too, but steady and not near zero.
    let share = |trial: &Trial| {
        let asked = trial.call_bytes.filter(|&bytes| is_bulk(bytes, trial))?;
        Some((trial.bytes as f64 / asked as f64).min(1.0))
    };
    let shares: Vec<f64> = trials.iter().filter_map(share).collect();
    let (least, most) = shares.iter().fold((1.0, 0.0), |(a, b), &s| (s.min(a), s.max(b)));
    match () {
        () if shares.len() * 2 < trials.len() => None,
        () if most < 0.1 => Some(Caching::Whole),
        () => (least < most / 2.0).then_some(Caching::Uneven),
    }
}

/// Chooses between a fixed total of work, a fixed amount for each thread, and a fixed running time.
fn kind_of_work(trials: &[Trial]) -> Measure {
    // The quickest run at each count is the one least disturbed.
    let quickest = |runs: Vec<_>| runs.into_iter().min_by_key(|trial: &&Trial| trial.duration_ns);
    let runs: Vec<&Trial> = by_count(trials).into_values().filter_map(quickest).collect();
    let (first, last) = (runs[0], runs[runs.len() - 1]);
    let time = |trial: &&Trial| trial.duration_ns as f64 / first.duration_ns.max(1) as f64;
    let timed = runs.iter().map(time).all(|time| (0.9..1.1).contains(&time));
    // Threads that each have a fixed amount of work cannot finish sooner when there are more of
    // them.
    let sooner = runs.iter().map(time).any(|time| time < 0.75);
    let idle = runs.iter().all(|trial| trial.mean_threads.running < 0.1 && !waits_for_io(trial));
    let more_threads = f64::from(last.threads) / f64::from(first.threads);
    let more_cpu = last.cpu_ns as f64 / first.cpu_ns.max(1) as f64;
    // Where threads mostly wait for I/O, starting up is much of their CPU time and hides its growth.
    let waiting = runs.iter().copied().all(waits_for_io);
    let more_work = if waiting { more_cpu.max(time(&last)) } else { more_cpu };

    if trials.iter().any(|trial| trial.stopped) || (timed && !idle) {
        Measure::Cpu
    } else if !sooner && more_work >= more_threads.powf(0.75) {
        Measure::ThreadRuns
    } else {
        Measure::Runs
    }
}
