//! A sweep as one HTML page: the answer, charts and the table. It loads nothing from the network.

use std::io::{self, Write};
use std::iter::once;

use jiff::tz::TimeZone;

use super::chart::Chart;
use super::wording;
use crate::model::sweep::{Measure, Step, Sweep, Verdict};
use crate::model::{Nanos, units};
use crate::output::clock::Time;
use crate::output::page::{self, Page, escape, paragraph};

pub fn write(out: &mut dyn Write, sweep: &Sweep) -> io::Result<()> {
    let Sweep { verdict, run, .. } = sweep;
    let command = escape(&wording::command(sweep));
    let time = Time::new(run.unix_ns(0)).local(&TimeZone::UTC, "%F %T UTC");
    let machine =
        escape(&format!("{} · {time} · Linux {} · {} CPUs", run.host, run.kernel, run.cpus));
    let (headline, evidence) = (escape(&wording::headline(verdict)), escape(&verdict.evidence));
    let answer = format!("<h2>{headline}</h2><p>{evidence}</p>");
    let mut findings = page::finding("Answer", "accent", &answer, true);
    findings.extend(sweep.error.iter().map(|it| page::warning(&format!("Stopped early: {it}"))));
    findings.extend(verdict.warnings.iter().map(|warning| page::warning(&warning.text)));
    let charts =
        [Some(throughput(verdict)), latency(verdict), Some(states(verdict)), Some(load(verdict))];
    let charts: String = charts.into_iter().flatten().collect();
    let table = table(verdict);
    let notes = once(wording::method(verdict)).chain(wording::counter_notes(verdict));
    let notes: String = notes.map(|note| paragraph("remark", &note)).collect();
    let page = Page {
        command: "sweep",
        title: &command,
        about: &format!("<code>{command}</code><br>{machine}"),
        findings: &findings,
        body: &format!(
            r#"{charts}<section class="card whole"><div class="scrolls">{table}</div>{notes}</section>"#
        ),
    };
    page::write(out, &page)
}

fn largest(verdict: &Verdict, value: impl Fn(&Step) -> Option<f64>) -> f64 {
    verdict.steps.iter().filter_map(value).fold(0.0, f64::max)
}

fn throughput(verdict: &Verdict) -> String {
    let most = largest(verdict, |step| Some(step.highest));
    let unit = match verdict.measure {
        Measure::Device | Measure::Calls => 1024f64.powf(most.max(1.0).log(1024.0).floor()),
        Measure::Runs | Measure::ThreadRuns => 1.0 / 60.0,
        Measure::Cpu => 1.0,
    };
    let show = |rate| verdict.measure.show(rate);
    let mut chart = Chart::new(verdict, most, unit, &show);
    chart.ranges("read");
    chart.line("read", "throughput", |step| Some(step.throughput));
    chart.finish("Throughput")
}

fn latency(verdict: &Verdict) -> Option<String> {
    let p99 = |step: &Step| step.median.p99_ns.map(|nanos| nanos as f64);
    let most = Some(largest(verdict, p99)).filter(|&most| most > 0.0)?;
    // A target far above every count would flatten the lines.
    let target = verdict.max_p99_ns.map(|nanos| nanos as f64).filter(|&target| target < 3.0 * most);
    let show = |nanos: f64| units::duration(nanos.round() as Nanos);
    let mut chart = Chart::new(verdict, most.max(target.unwrap_or(0.0)), 1.0, &show);
    chart.line("read", "p50", |step| step.median.p50_ns.map(|nanos| nanos as f64));
    chart.line("write", "p99", p99);
    if let Some(target) = target {
        chart.threshold("target", target);
    }
    Some(chart.finish("Request latency"))
}

fn states(verdict: &Verdict) -> String {
    let parts = [
        ("running", "running"),
        ("cpu_queue", "waiting for a CPU"),
        ("disk", "for a device"),
        ("journal", "for the journal"),
        ("task", "asleep"),
    ];
    let values = |step: &Step| {
        let threads = step.median.mean_threads;
        [threads.running, threads.runnable, threads.device, threads.journal, threads.asleep]
    };
    let most = largest(verdict, |step| Some(values(step).iter().sum()));
    let mut chart = Chart::new(verdict, most, 1.0, &units::count);
    chart.stack(parts, values);
    chart.finish("What the threads were doing")
}

fn load(verdict: &Verdict) -> String {
    let link = |step: &Step| step.median.pcie.as_ref().map(|used| used.percent);
    let busiest_link = largest(verdict, link);
    let show = |percent: f64| format!("{percent:.0}%");
    let mut chart = Chart::new(verdict, busiest_link.max(100.0), 1.0, &show);
    chart.line("task", "all CPU use", |step| step.median.cpu_busy_percent);
    chart.line("running", "the command's", |step| step.median.cpu_percent);
    chart.line("read", "I/O wait", |step| step.median.io_wait_percent);
    if busiest_link > 0.0 {
        chart.line("discard", "PCIe link", link);
    }
    chart.finish("Use of the machine")
}

fn table(verdict: &Verdict) -> String {
    let mut columns = vec![wording::counts(verdict)];
    columns.extend(wording::figures(verdict).into_iter().chain(wording::hardware(verdict)));
    let spreads: Vec<_> = verdict.steps.iter().map(wording::spread).collect();
    if spreads.iter().any(Option::is_some) {
        let cells = spreads.into_iter().map(Option::unwrap_or_default).collect();
        columns.insert(2, wording::TableColumn { title: "SPREAD".into(), cells });
    }
    let titles: String =
        columns.iter().map(|column| format!("<th>{}</th>", column.title)).collect();
    let row = |(index, step): (usize, &Step)| {
        let class = if verdict.is_best(step) { r#" class="best""# } else { "" };
        let cells = columns.iter().map(|column| format!("<td>{}</td>", column.cells[index]));
        format!("<tr{class}>{}</tr>", cells.collect::<String>())
    };
    let rows: String = verdict.steps.iter().enumerate().map(row).collect();
    format!("<table><tr>{titles}</tr>{rows}</table>")
}
