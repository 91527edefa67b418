//! The sentences and table cells that the text and HTML forms of a sweep share.

use std::collections::BTreeMap;

use crate::model::sweep::{Limit, Step, Sweep, Trial, Verdict, threads};
use crate::model::{Nanos, units};
use crate::output::text::words::{UNKNOWN, list, percentage};

/// A title, and a cell for each step.
pub struct TableColumn {
    pub title: String,
    pub cells: Vec<String>,
}

fn column(verdict: &Verdict, title: &str, cell: impl Fn(&Step) -> String) -> TableColumn {
    TableColumn { title: title.to_uppercase(), cells: verdict.steps.iter().map(cell).collect() }
}

/// The cell for a figure with no request or wait to measure.
const NONE: &str = "-";

fn duration(nanos: Option<Nanos>) -> String {
    nanos.map_or(NONE.into(), units::duration)
}

pub fn counts(verdict: &Verdict) -> TableColumn {
    column(verdict, "threads", |step| step.median.threads.to_string())
}

pub fn figures(verdict: &Verdict) -> Vec<TableColumn> {
    let of = |title, cell: fn(&Trial) -> String| column(verdict, title, |step| cell(&step.median));
    vec![
        column(verdict, "throughput", |step| verdict.measure.show(step.throughput)),
        of("iops", |trial| units::count(trial.iops.round())),
        of("p50", |trial| duration(trial.p50_ns)),
        of("p99", |trial| duration(trial.p99_ns)),
        of("depth", |trial| trial.depth.map_or(NONE.into(), |depth| format!("{depth:.1}"))),
        of("cpu", |trial| percentage(trial.cpu_percent)),
        of("runq", |trial| duration(trial.runqueue_mean_ns)),
        of("iowait", |trial| percentage(trial.io_wait_percent)),
        of("time", |trial| units::duration(trial.duration_ns)),
    ]
}

/// The use of the PCIe link, and the counters that have a value. Often there are none.
pub fn hardware(verdict: &Verdict) -> Vec<TableColumn> {
    let trials = || verdict.steps.iter().map(|step| &step.median);
    let link = |step: &Step| percentage(step.median.pcie.as_ref().map(|used| used.percent));
    let linked = trials().any(|trial| trial.pcie.is_some());
    let mut columns = Vec::from_iter(linked.then(|| column(verdict, "PCIe link", link)));
    for figure in &verdict.steps[0].median.counters {
        if trials().any(|trial| trial.counter(figure.name).is_some()) {
            let cell = |step: &Step| {
                let own = step.median.counters.iter().find(|own| own.name == figure.name);
                let mark = if own.is_some_and(|own| own.multiplexed) { "~" } else { "" };
                let value = own.and_then(|own| own.value).map(|value| figure.unit.show(value));
                value.map_or(UNKNOWN.into(), |value| format!("{mark}{value}"))
            };
            columns.push(column(verdict, figure.label, cell));
        }
    }
    columns
}

/// Which counters are missing and why, and which are scaled.
pub fn counter_notes(verdict: &Verdict) -> Vec<String> {
    let figures = || verdict.steps.iter().flat_map(|step| &step.median.counters);
    let mut missing: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for figure in figures() {
        let Some(reason) = &figure.unavailable else { continue };
        let labels = missing.entry(reason).or_default();
        if !labels.contains(&figure.label) {
            labels.push(figure.label);
        }
    }
    let note = |(reason, labels)| format!("{}: not available, as {reason}", list(labels, "and"));
    let scaled = figures().any(|figure| figure.multiplexed);
    let scaled = scaled.then(|| "~ marks a count scaled up from a part of the time".into());
    missing.into_iter().map(note).chain(scaled).collect()
}

pub fn spread(step: &Step) -> Option<String> {
    step.spread_percent().map(|spread| format!("±{}", percentage(Some(spread))))
}

/// The answer in one sentence.
pub fn headline(verdict: &Verdict) -> String {
    let target = verdict.max_p99_ns.map(|p99| format!(" with p99 within {}", units::duration(p99)));
    let target = target.unwrap_or_default();
    let Some(best) = verdict.steps.iter().find(|step| verdict.is_best(step)) else {
        return format!("No count gives any throughput{target}.");
    };
    let lead = if verdict.noisy { "Too noisy to tell. Best guess" } else { "Best" };
    let limit = if verdict.limit == Limit::None { "none reached" } else { verdict.limit.into() };
    let (count, rate) = (threads(best.median.threads), verdict.measure.show(best.throughput));
    format!("{lead}{target}: {count}, at {rate}. Limit: {limit}.")
}

pub fn method(verdict: &Verdict) -> String {
    let repeated = verdict.steps.iter().any(|step| step.runs > 1);
    let runs =
        if repeated { " Each count shows its median run, and ± half the range." } else { "" };
    format!("Throughput is {}.{runs}", verdict.measure.meaning())
}

/// The command, with quotes around the words that need them.
pub fn command(sweep: &Sweep) -> String {
    let word = |word: &String| {
        // A shell leaves the placeholder alone.
        let bare = word.replace("{}", "0");
        if units::shell_word(&bare) == bare { word.clone() } else { units::shell_word(word) }
    };
    sweep.command.iter().map(word).collect::<Vec<_>>().join(" ")
}

/// One finished run, in the figures that do not depend on the others.
pub fn progress(trial: &Trial) -> String {
    let round = if trial.round > 1 { format!(", run {}", trial.round) } else { String::new() };
    let io = match trial.p99_ns {
        None => "no disk I/O".into(),
        p99 => format!("{}/s, p99 {}", units::bytes(trial.bytes_per_second), duration(p99)),
    };
    let (time, cpu) = (units::duration(trial.duration_ns), percentage(trial.cpu_percent));
    format!("{}{round}: {time}, {io}, CPU {cpu}", threads(trial.threads))
}
