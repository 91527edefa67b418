//! `iowatch doctor`: tries each feature, and says what works, what does not, why, and what to do.
//!
//! A BPF feature is "ok" only if its programs were loaded and attached. A feature that could not be
//! tried is "untried", never working or broken.

use std::fs;
use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;

use super::formats;
use crate::capture::{self, AbsentFunctions, KernelSupport, Unsuitable};
use crate::host::devices::Block;
use crate::host::{counters, namespaces};
use crate::model::{Absence, Feature, Features, Kind, SECOND, counter_figures};
use crate::output::text::line::{Page, Tone};
use crate::output::text::{self, words};

const WIDTH: usize = 80;
const VERDICT_WIDTH: usize = 9;
const SUBJECT_WIDTH: usize = 18;
const LISTED_DISKS: usize = 8;

#[derive(clap::Args)]
pub struct Args {}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum CheckStatus {
    Works,
    Limited,
    Fails,
    Untried,
}

/// A status, with what the feature gives if it works, or else the cause and the remedy.
type CheckResult = (CheckStatus, String);

fn outcome(verdict: CheckStatus, detail: &str) -> CheckResult {
    (verdict, detail.to_owned())
}

fn owned((subject, outcome): (&str, CheckResult)) -> (String, CheckResult) {
    (subject.to_owned(), outcome)
}

fn tried<T>(result: &Result<T>, gives: &str) -> CheckResult {
    match result {
        Ok(_) => outcome(CheckStatus::Works, gives),
        Err(error) => (CheckStatus::Fails, format!("{error:#}")),
    }
}

pub fn run(Args {}: Args) -> Result<ExitCode> {
    let mut checks = Vec::new();
    let watches = try_capture(&mut checks);
    checks.extend(
        [("Process ids", process_ids()), ("Hierarchies", cgroups()), ("Disks", disks())].map(owned),
    );
    checks.extend(try_counters().into_iter().map(|outcome| owned(("--counters", outcome))));

    let (mut out, colour) = formats::destination(None)?;
    text::print(&mut out, &page(&checks, watches), colour)?;
    out.flush()?;
    Ok(if watches { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// True if a run with default options would start.
fn try_capture(checks: &mut Vec<(String, CheckResult)>) -> bool {
    let support = KernelSupport::probe();
    let (mut kernel, privileges) = (tried(&support, "has BTF and tracepoints"), privileges());
    let all = Features {
        sched: true,
        calls: true,
        stacks: true,
        why: true,
        sums: true,
        ..Features::default()
    };
    let (core, missing) = match (kernel.0, privileges.0) {
        (CheckStatus::Fails, _) => (None, Err("needs a suitable kernel")),
        (_, CheckStatus::Fails) => (None, Err("needs the privileges above")),
        _ => {
            let loaded = capture::try_features(all);
            let core = tried(&loaded, "counts, latency, depth, slow requests and waits");
            if loaded.as_ref().is_err_and(|error| error.is::<Unsuitable>()) {
                kernel = core;
                (None, Err("needs a suitable kernel"))
            } else {
                (Some(core), loaded.map_err(|_| "needs capture to work"))
            }
        }
    };
    let verdict = |feature: Feature| match missing.as_ref().map(|missing| missing.get(feature)) {
        Err(obstacle) => outcome(CheckStatus::Untried, obstacle),
        Ok(None) => outcome(CheckStatus::Works, feature.gives()),
        Ok(Some(Absence { reason, .. })) => {
            let is_kernels =
                support.as_ref().is_ok_and(|it| it.lacks(&[feature]).contains(feature));
            let advice = if is_kernels { "" } else { "; a newer iowatch may have it" };
            (CheckStatus::Fails, format!("{reason}; unknown: {}{advice}", feature.gives()))
        }
    };
    let core = core.unwrap_or_else(|| verdict(Feature::ALL[0]));
    checks.extend([("Kernel", kernel), ("Privileges", privileges), ("Capture", core)].map(owned));
    checks.extend(Feature::ALL.iter().map(|&feature| (subject(feature), verdict(feature))));
    checks.push(owned(("Functions", functions())));
    missing.is_ok()
}

/// The label of a feature's row: its option, or else its name in words.
fn subject(feature: Feature) -> String {
    let (initial, rest) = feature.name().split_at(1);
    match !matches!(feature, Feature::Sched | Feature::Calls | Feature::Stacks) {
        true if feature == Feature::Why => "Chains".into(),
        true if feature == Feature::IoLimits => "I/O limits".into(),
        true => initial.to_uppercase() + &rest.replace('_', " "),
        false => format!("--{feature}"),
    }
}

fn functions() -> CheckResult {
    let Ok(symbols) = fs::read_to_string("/proc/kallsyms") else {
        return outcome(CheckStatus::Untried, "needs /proc/kallsyms");
    };
    let AbsentFunctions { renamed, perhaps_inlined } = AbsentFunctions::from_symbols(&symbols);
    if !renamed.is_empty() {
        let detail = format!(
            "this kernel has no {}, so some origins and waits may show as other; a newer iowatch \
             may know their new names",
            words::list(renamed, "and")
        );
        return (CheckStatus::Limited, detail);
    }
    let detail = match words::list(perhaps_inlined, "and").as_str() {
        "" => "those known by name are all there".into(),
        inlined => format!("there, but for {inlined}, which a compiler may inline"),
    };
    (CheckStatus::Works, detail)
}

fn privileges() -> CheckResult {
    let lockdown = fs::read_to_string("/sys/kernel/security/lockdown").unwrap_or_default();
    if lockdown.contains("[confidentiality]") {
        return outcome(
            CheckStatus::Fails,
            "kernel lockdown forbids BPF to read kernel memory; boot with lockdown=integrity",
        );
    }
    if matches!(namespaces::user(), Ok(Some(_))) {
        return outcome(
            CheckStatus::Fails,
            "capabilities inside a user namespace do not count for BPF; run it on the host, or in \
             a container that shares the host's users (--userns=host)",
        );
    }
    tried(&capture::check_privileges(), "enough to load BPF programs")
}

fn process_ids() -> CheckResult {
    if !matches!(namespaces::pid(), Ok(Some(_))) {
        return outcome(CheckStatus::Works, "every process is visible");
    }
    outcome(
        CheckStatus::Limited,
        "this is a PID namespace, so processes outside it show without ids, user stacks or waits \
         that began before the run; share the host's (--pid=host) to see them",
    )
}

fn cgroups() -> CheckResult {
    cgroup_layout(&fs::read_to_string("/proc/self/cgroup").unwrap_or_default())
}

/// `hierarchies` is in the form of /proc/PID/cgroup.
fn cgroup_layout(hierarchies: &str) -> CheckResult {
    let controllers = || hierarchies.lines().filter_map(|line| line.split(':').nth(1));
    let unified = controllers().any(str::is_empty);
    let blkio = controllers().any(|names| names.split(',').any(|name| name == "blkio"));
    match (unified, blkio) {
        (true, false) => outcome(CheckStatus::Works, "version 2"),
        (true, true) => outcome(CheckStatus::Works, "hybrid: version 2, or else version 1's blkio"),
        (false, true) => outcome(CheckStatus::Works, "version 1, by the blkio hierarchy"),
        (false, false) => outcome(
            CheckStatus::Limited,
            "every thread shows under /; mount cgroup2, or version 1 with the blkio controller",
        ),
    }
}

fn disks() -> CheckResult {
    let in_use = |disk: &Block| disk.sectors() > 0 && disk.namespace().is_none();
    let disks: Vec<Block> = Block::disks().into_iter().filter(in_use).collect();
    if disks.is_empty() {
        return outcome(CheckStatus::Limited, "none is listed in /sys/block; is /sys mounted?");
    }
    let is_unaccounted = |disk: &&Block| disk.has_requests() && !disk.has_statistics();
    let mut unaccounted: Vec<String> =
        disks.iter().filter(is_unaccounted).map(|disk| disk.name.clone()).collect();
    if unaccounted.is_empty() {
        return (CheckStatus::Works, words::counted(disks.len() as u64, "device"));
    }
    if unaccounted.len() > LISTED_DISKS {
        let more = unaccounted.split_off(LISTED_DISKS).len();
        unaccounted.push(format!("{more} more"));
    }
    let detail = format!(
        "the kernel keeps no statistics for {}, so iowatch measures but cannot check itself \
         there; write 1 to /sys/block/DISK/queue/iostats",
        words::list(unaccounted, "and")
    );
    (CheckStatus::Limited, detail)
}

/// One outcome for the figures that can be counted, and one for each reason why others cannot.
fn try_counters() -> Vec<CheckResult> {
    let mut readings = counters::probe();
    // A counter may be zero after so short a probe, which would leave the ratios without a value.
    readings.iter_mut().for_each(|reading| reading.value = reading.value.and(Some(1.0)));
    let mut groups: Vec<(_, Vec<&str>)> = Vec::new();
    for figure in counter_figures(&readings, SECOND) {
        match groups.iter_mut().find(|(reason, _)| *reason == figure.unavailable) {
            Some((_, labels)) => labels.push(figure.label),
            None => groups.push((figure.unavailable, vec![figure.label])),
        }
    }
    groups.sort_by_key(|(reason, _)| reason.is_some());
    let describe = |(reason, labels)| match reason {
        None => (CheckStatus::Works, words::list(labels, "and")),
        Some(reason) => (CheckStatus::Fails, format!("{}: {reason}", words::list(labels, "and"))),
    };
    groups.into_iter().map(describe).collect()
}

fn page(checks: &[(String, CheckResult)], watches: bool) -> Page {
    let mut page = Page::new(WIDTH);
    let system = rustix::system::uname();
    page.line(Tone::Strong.of(format!(
        "iowatch {} on Linux {} ({})",
        env!("CARGO_PKG_VERSION"),
        system.release().to_string_lossy(),
        system.machine().to_string_lossy()
    )));
    page.gap();
    for (subject, (verdict, detail)) in checks {
        let verdict = match verdict {
            CheckStatus::Works => Tone::Good.of("ok"),
            CheckStatus::Limited => Tone::Slow.of("limited"),
            CheckStatus::Fails => Tone::Bad.of("no"),
            CheckStatus::Untried => Tone::Faint.of("untried"),
        };
        let lead = verdict.left(VERDICT_WIDTH) + Tone::Strong.of(subject).left(SUBJECT_WIDTH);
        page.prose(lead, Tone::Plain, detail);
    }
    page.gap();
    page.line(if watches {
        Tone::Good.of("iowatch can run here.")
    } else {
        Tone::Bad.of("iowatch cannot run like this; the first \"no\" says why.")
    });
    page
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cgroup_layout_follows_from_the_hierarchies() {
        for (hierarchies, layout) in [
            ("0::/user.slice\n", "version 2"),
            ("3:cpu,blkio:/\n1:name=systemd:/a:b\n0::/\n", "hybrid"),
            ("3:blkio:/docker\n1:name=systemd:/\n", "version 1"),
            ("2:memory:/blkio\n", "every thread shows under /"),
            ("", "every thread shows under /"),
        ] {
            assert!(cgroup_layout(hierarchies).1.starts_with(layout), "{hierarchies}");
        }
    }
}
