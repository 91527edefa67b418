//! Compares two runs. Their pids and their lengths differ, so things are matched by name, and time
//! is compared per request or per second.

mod changes;
mod compared_run;
mod slowdowns;
mod timeline;

use self::compared_run::{ComparedRun, Program};
use self::slowdowns::{Comparison, Slowdowns};
pub use self::timeline::add_interval;
use super::rules::{NOISE, SLIGHT};
use crate::model::diff::{Diff, Side, Trend};
use crate::model::units::duration;
use crate::model::{Cause, Finding, FindingKind, Kind, Run, Snapshot, WeighedLoss, weigh_losses};

/// Two runs of the same work differ by less than this factor, or by less than [`NOISE`].
const SLOWER: f64 = 1.5;
const MAX_FINDINGS: usize = 8;

pub struct Summary<'a> {
    pub name: &'a str,
    pub run: &'a Run,
    pub figures: &'a Snapshot,
}

fn is_slower(time: f64, usual: f64) -> bool {
    time >= (usual * SLOWER).max(usual + NOISE)
}

/// The slower run is the one whose slowdowns take the larger share of it. The programs that are in
/// both runs decide that, unless their slowdowns are slight beside the rest.
fn trend(runs: [(&ComparedRun, &Slowdowns); 2]) -> Trend {
    let held = |finding: &Finding| finding.held_ns.max(1);
    let all = runs.map(|(run, found)| run.per_second(found.all().map(held).sum()));
    let measured = runs.map(|(run, found)| run.per_second(found.measured.iter().map(held).sum()));
    let is_decisive = measured[0].max(measured[1]) >= SLIGHT * all[0].max(all[1]);
    match if is_decisive { measured } else { all } {
        [0.0, 0.0] => Trend::Same,
        [before, after] if after >= before => Trend::Slower,
        _ => Trend::Faster,
    }
}

pub fn compare(before: &Summary, after: &Summary) -> Diff {
    let (old, new) = (ComparedRun::new(before, after), ComparedRun::new(after, before));
    let comparisons = [
        Comparison { run: &old, other: &new, other_name: "now" },
        Comparison { run: &new, other: &old, other_name: "before" },
    ];
    let mut slowdowns = comparisons.each_ref().map(Comparison::slowdowns);
    let has_requests_in_both = |(name, program): (&String, &Program)| {
        program.requests.count > 0 && old.programs.get(name).is_some_and(|it| it.requests.count > 0)
    };
    if slowdowns.iter().all(|it| it.all().next().is_none())
        && !new.programs.iter().any(has_requests_in_both)
    {
        for (found, comparison) in slowdowns.iter_mut().zip(&comparisons) {
            found.circumstantial = comparison.slower_devices();
        }
    }
    let verdict = trend([(&old, &slowdowns[0]), (&new, &slowdowns[1])]);
    let found = slowdowns[usize::from(verdict != Trend::Faster)].all();
    let mut findings = Vec::from_iter(found.take(MAX_FINDINGS).cloned());
    let text = match (verdict, findings.first()) {
        (Trend::Slower, Some(first)) => format!("Slower. {}", first.text),
        (Trend::Faster, Some(first)) => format!("Faster. In the run before: {}", first.text),
        _ => "The same. No program waits much longer, or answers much more slowly, in either run."
            .into(),
    };
    let is_error = |it: &&Finding| it.kind == FindingKind::Errors;
    if !before.figures.findings.iter().any(|it| is_error(&it)) {
        findings.extend(after.figures.findings.iter().filter(is_error).cloned());
    }
    let side = |&Summary { name, run, figures }: &Summary| Side {
        name: name.into(),
        host: run.host.clone(),
        kernel: run.kernel.clone(),
        unix_ns: run.unix_ns(figures.offset_ns),
        offset_ns: figures.offset_ns,
        duration_ns: figures.duration_ns,
    };
    let slower = if verdict == Trend::Faster { &old } else { &new };
    let (changes, warnings) =
        (changes::between([&old, &new], slower, &findings), warnings(&old, &new));
    Diff { verdict, text, before: side(before), after: side(after), findings, changes, warnings }
}

fn warnings(old: &ComparedRun, new: &ComparedRun) -> Vec<String> {
    let mut all = Vec::new();
    for (one, other) in [(old, new), (new, old)] {
        let Summary { name, run, figures } = *one.summary;
        let lacks = |&it: &Cause| it.is_stall() && !run.knows(it) && other.summary.run.knows(it);
        let lacking = Vec::from_iter(Cause::ALL.iter().copied().filter(lacks).map(Kind::name));
        if !lacking.is_empty() {
            all.push(format!(
                "{name} did not record these causes, so they are not compared: {}.",
                lacking.join(", ")
            ));
        }
        if let unwatched @ 1.. = figures.unwatched_ns() {
            all.push(format!("Nothing was watching for {} of {name}.", duration(unwatched)));
        }
        if let gap @ 1.. = figures.gap_ns - figures.unwatched_ns() {
            all.push(format!("{name} has events missing for {}.", duration(gap)));
        }
        for WeighedLoss { what, how, risk, .. } in weigh_losses(figures) {
            all.extend(risk.map(|risk| format!("{name} lost {what} {how}. {risk}")));
        }
        if one.programs.is_empty() {
            all.push(format!("No program waited or made a request in {name}."));
        }
    }
    let filters = |run: &ComparedRun| {
        let filter = &run.summary.run.filter;
        (filter.selects_threads(), filter.selects_requests(), filter.ops.clone())
    };
    if filters(old) != filters(new) {
        all.push("The runs were recorded with different filters. --all ignores both.".into());
    }
    all
}
