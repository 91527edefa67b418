//! The reasons to doubt a sweep's answer, each with what to do about it.

use super::measure::{Caching, caching, uses_devices, waits_for_io};
use super::{ENOUGH, best};
use crate::model::sweep::{Measure, Step, Trial, Verdict, Warning, WarningKind, threads};
use crate::model::{MILLISECOND, Nanos, PerLoss, units};

/// Starting a program takes a large part of a run that is shorter than this.
const SHORT_RUN: Nanos = 500 * MILLISECOND;
const NEIGHBOURS_PERCENT: f64 = 25.0;

/// A warning, if another count could just as well have come out best.
pub fn noise(steps: &[Step], best: &Step, measure: Measure) -> Option<Warning> {
    let steps: Vec<&Step> = steps.iter().filter(|step| !step.over_target).collect();
    let reason = unsteady_rival(&steps, best, measure).or_else(|| zigzag(&steps))?;
    let text =
        format!("Noise is too high to tell: {reason}. Use longer runs, or a higher --repeat.");
    Some(Warning { kind: WarningKind::Noise, text })
}

fn unsteady_rival(steps: &[&Step], best: &Step, measure: Measure) -> Option<String> {
    // How far the median may be from the truth: this shrinks as runs are added.
    let doubt = |step: &Step| (step.highest - step.lowest) / 2.0 / f64::from(step.runs).sqrt();
    let low = |step: &Step| step.throughput - doubt(step);
    let high = |step: &Step| step.throughput + doubt(step);
    let peak = steps.iter().copied().max_by(|a, b| a.throughput.total_cmp(&b.throughput))?;
    let rivalries = steps.iter().flat_map(|&other| match other.median.threads {
        count if count < best.median.threads && high(other) >= ENOUGH * low(peak) => {
            vec![other, peak]
        }
        count if count > best.median.threads && low(best) < ENOUGH * high(other) => {
            vec![other, best]
        }
        _ => vec![],
    });
    // A close call between steady counts is not noise: either would do.
    let spread = |step: &Step| step.spread_percent().unwrap_or(0.0);
    let worst = rivalries.max_by(|a, b| spread(a).total_cmp(&spread(b)));
    let worst = worst.filter(|step| spread(step) > (1.0 - ENOUGH) * 100.0)?;
    let [lowest, highest] = [worst.lowest, worst.highest].map(|rate| measure.show(rate));
    Some(format!("runs with {} gave from {lowest} to {highest}", threads(worst.median.threads)))
}

/// Without repeats, the one sign of noise is a count that does worse than those on both sides.
fn zigzag(steps: &[&Step]) -> Option<String> {
    let dips = |three: &&[&Step]| {
        three[1].runs == 1
            && three[1].throughput < 0.85 * three[0].throughput.min(three[2].throughput)
    };
    let dip = steps.windows(3).find(dips)?[1];
    Some(format!("throughput fell at {} and then rose again", threads(dip.median.threads)))
}

pub fn others(verdict: &Verdict, trials: &[Trial]) -> impl Iterator<Item = Warning> + use<> {
    let warnings = [
        (WarningKind::PageCache, page_cache(trials)),
        (WarningKind::NoIo, no_io(verdict, trials)),
        (WarningKind::Target, target(verdict)),
        (WarningKind::Short, short(trials)),
        (WarningKind::Neighbours, neighbours(&verdict.steps)),
        (WarningKind::Link, link(trials)),
        (WarningKind::LeftRunning, left_running(trials)),
        (WarningKind::Lost, lost(trials)),
    ];
    warnings.into_iter().filter_map(|(kind, text)| Some(Warning { kind, text: text? }))
}

fn page_cache(trials: &[Trial]) -> Option<String> {
    let asked: u64 = trials.iter().filter_map(|trial| trial.call_bytes).sum();
    let reached: u64 = trials.iter().map(|trial| trial.bytes).sum();
    let [asked, reached] = [asked, reached].map(|bytes| units::bytes(bytes as f64));
    let finding = match caching(trials)? {
        Caching::Whole => format!(
            "The work was served from the page cache, or from pipes or sockets, and never reached a \
             disk: devices saw {reached} of the {asked} read and written."
        ),
        Caching::Uneven => "The page cache served much more of some runs than of others, so they \
                            cannot be compared."
            .into(),
    };
    Some(format!(
        "{finding} To test a disk, use direct I/O, sync what is written, or empty the cache with --prepare."
    ))
}

fn no_io(verdict: &Verdict, trials: &[Trial]) -> Option<String> {
    let text = "Next to nothing reached a disk. If the command reads mapped files or uses io_uring, \
                the page cache served it.";
    let does_io = |trial| uses_devices(trial) || waits_for_io(trial);
    let by_bytes = verdict.measure == Measure::Calls;
    (!by_bytes && caching(trials).is_none() && !trials.iter().any(does_io)).then(|| text.into())
}

fn target(verdict: &Verdict) -> Option<String> {
    let target = units::duration(verdict.max_p99_ns?);
    let latencies =
        verdict.steps.iter().filter_map(|step| Some((step.median.p99_ns?, step.median.threads)));
    let Some((lowest, count)) = latencies.min() else {
        return Some("--max-p99 had no effect, since the command made no block requests.".into());
    };
    if verdict.steps.iter().all(|step| step.over_target) {
        let (lowest, count) = (units::duration(lowest), threads(count));
        return Some(format!(
            "No count keeps p99 within {target}. The lowest was {lowest}, with {count}."
        ));
    }
    let free = best(verdict.steps.iter()).filter(|step| step.over_target)?;
    Some(format!(
        "The target of {target} costs throughput: {} gave {}, with a p99 of {}.",
        threads(free.median.threads),
        verdict.measure.show(free.throughput),
        units::duration(free.median.p99_ns?),
    ))
}

fn short(trials: &[Trial]) -> Option<String> {
    let shortest =
        trials.iter().map(|trial| trial.duration_ns).min().filter(|&run| run < SHORT_RUN)?;
    let shortest = units::duration(shortest);
    Some(format!(
        "The shortest run took {shortest}, so starting up weighs heavily. Give the command more work."
    ))
}

fn neighbours(steps: &[Step]) -> Option<String> {
    // Other work matters only to a command that had to wait for a CPU.
    let delayed = |trial: &&Trial| trial.mean_threads.runnable > 0.1 * f64::from(trial.threads);
    let others = |trial: &Trial| Some(trial.cpu_busy_percent? - trial.cpu_percent?);
    let most = steps
        .iter()
        .map(|step| &step.median)
        .filter(delayed)
        .filter_map(others)
        .reduce(f64::max)?;
    (most >= NEIGHBOURS_PERCENT).then(|| {
        format!(
            "Other work, the kernel's and iowatch's included, took up to {most:.0}% of the CPUs while \
             the command waited for one."
        )
    })
}

fn link(trials: &[Trial]) -> Option<String> {
    let mut links = trials.iter().filter_map(|trial| Some(&trial.pcie.as_ref()?.link));
    let link = links
        .find(|link| link.gigatransfers < link.max_gigatransfers || link.lanes < link.max_lanes)?;
    Some(format!(
        "The PCIe link to {} trained at {} GT/s x{}, below its capability of {} GT/s x{}.",
        link.address, link.gigatransfers, link.lanes, link.max_gigatransfers, link.max_lanes,
    ))
}

fn left_running(trials: &[Trial]) -> Option<String> {
    let text = "The command ended before processes that it had started, and those were stopped. \
                Make it wait for them, or their work is not measured.";
    trials.iter().any(|trial| trial.left_running > 0).then(|| text.into())
}

fn lost(trials: &[Trial]) -> Option<String> {
    let mut lost = PerLoss::default();
    trials.iter().for_each(|trial| lost += trial.lost.causes);
    let causes = lost.iter().filter(|&(_, &count)| count > 0);
    let causes: Vec<String> = causes.map(|(cause, count)| format!("{cause} {count}")).collect();
    (!causes.is_empty()).then(|| {
        format!("Events were lost ({}), so some figures leave those out.", causes.join(", "))
    })
}
