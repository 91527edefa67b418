//! The comparison as a page: the verdict, both runs on the same axes, and the largest changes.

use std::io::{self, Write};

use jiff::tz::TimeZone;

use super::{describe, factor, figures, of_scope, sides};
use crate::model::diff::{Diff, Scope, TimeStep, Timeline, Trend};
use crate::model::{Cause, Finding, Kind, Nanos, ratio, units};
use crate::output::page::{self, Page, escape, paragraph, swatch};
use crate::output::plot::{Plot, round_up};

const SIDES: [&str; 2] = ["before", "after"];

pub fn write(out: &mut dyn Write, diff: &Diff, timelines: &[Timeline; 2]) -> io::Result<()> {
    let about = sides(diff).map(|(name, side)| {
        let about = escape(&describe(side, &TimeZone::UTC, "%F %T UTC").join(" · "));
        format!("{}<strong>{name}</strong> {about}", swatch(name))
    });
    let charts = [time_lost(timelines), latency(timelines), requests(timelines)].concat();
    let changes = String::from_iter(Scope::ALL.iter().map(|&scope| changes(diff, scope)));
    let page = Page {
        command: "diff",
        title: diff.verdict.name(),
        about: &about.join("<br>"),
        findings: &findings(diff),
        body: &(charts + &changes),
    };
    page::write(out, &page)
}

fn findings(diff: &Diff) -> String {
    let more = |finding: &Finding| {
        let remedy = finding.remedy.iter().filter(|_| diff.verdict != Trend::Faster);
        let shell = |before: &str, lines: &[String]| match lines {
            [] => String::new(),
            _ => format!("{before}<pre>{}</pre>", escape(&lines.join("\n"))),
        };
        let commands = shell("", &finding.commands) + &shell("<p>To undo that:</p>", &finding.undo);
        let remedy =
            remedy.map(|it| format!("<p><strong>Remedy:</strong> {}</p>{commands}", escape(it)));
        paragraph("", &finding.evidence) + &String::from_iter(remedy)
    };
    let first = diff.findings.first().filter(|_| diff.verdict != Trend::Same);
    let ink = if diff.verdict == Trend::Slower { "stall" } else { "good" };
    let verdict = format!("<h2>{}</h2>{}", escape(&diff.text), first.map(more).unwrap_or_default());
    let mut list = page::finding("Verdict", ink, &verdict, true);
    for finding in &diff.findings[usize::from(first.is_some())..] {
        let body = format!("<strong>{}</strong>{}", escape(&finding.text), more(finding));
        list += &page::finding("Also", "steady", &body, false);
    }
    list.extend(diff.warnings.iter().map(|it| page::warning(it)));
    list
}

/// A plot across which runs the time of the longer run, and that time.
fn over_time(timelines: &[Timeline; 2], largest: f64, show: &dyn Fn(f64) -> String) -> (Plot, f64) {
    let length =
        timelines.iter().filter_map(|it| it.last()).map(|it| it.to).max().unwrap_or(0).max(1);
    let (mut plot, length) = (Plot::new(largest, 1.0, show), length as f64);
    let unit = [3600e9, 60e9, 1.0].into_iter().find(|unit| length >= 4.0 * unit).unwrap_or(1.0);
    let spacing = round_up(length / unit / 4.0) * unit;
    for time in (0..=(length / spacing) as u32).map(|tick| f64::from(tick) * spacing) {
        let label = if time > 0.0 { units::duration(time as Nanos) } else { "0".into() };
        plot.tick(time / length, &label);
    }
    (plot, length)
}

fn largest(timelines: &[Timeline; 2], value: impl Fn(&TimeStep) -> Option<f64>) -> f64 {
    timelines.iter().flatten().filter_map(value).fold(0.0, f64::max)
}

/// One for each run.
fn time_lost(timelines: &[Timeline; 2]) -> String {
    let threads = |step: &TimeStep, ns: Nanos| ns as f64 / (step.to - step.from).max(1) as f64;
    let most = largest(timelines, |it| Some(threads(it, it.causes.stalled())));
    let chart = |(side, timeline): (&str, &Timeline)| {
        let (mut plot, length) = over_time(timelines, most, &units::count);
        let is_met =
            |&cause: &Cause| cause.is_stall() && timeline.iter().any(|it| it.causes[cause] > 0);
        let causes = Vec::from_iter(Cause::ALL.iter().copied().filter(is_met));
        for step in timeline {
            let (place, mut below) = ((step.from as f64 / length, step.to as f64 / length), 0.0);
            for &cause in &causes {
                let value = threads(step, step.causes[cause]);
                let tip = format!("{cause}: {}", units::count(value));
                plot.block(cause.name(), place, (below, below + value), &tip);
                below += value;
            }
        }
        for cause in causes {
            let all = units::duration(timeline.iter().map(|it| it.causes[cause]).sum());
            plot.key(cause.name(), &format!("{cause} {all}"));
        }
        plot.finish(&format!("Threads held up, {side}"), "time into the run")
    };
    SIDES.into_iter().zip(timelines).map(chart).collect()
}

fn both(
    timelines: &[Timeline; 2],
    title: &str,
    value: impl Fn(&TimeStep) -> Option<f64>,
    show: &dyn Fn(f64) -> String,
) -> String {
    let (mut plot, length) = over_time(timelines, largest(timelines, &value), show);
    for (side, timeline) in SIDES.into_iter().zip(timelines) {
        let mut previous = None;
        for step in timeline {
            let point = value(step).map(|it| (step.from.midpoint(step.to) as f64 / length, it));
            if let Some((from, to)) = previous.zip(point) {
                plot.segment(side, "line", from, to);
            }
            point.inspect(|it| plot.dot(side, *it, 2.0, &format!("{side}: {}", show(it.1))));
            previous = point;
        }
        plot.key(side, side);
    }
    plot.finish(title, "time into the run")
}

fn latency(timelines: &[Timeline; 2]) -> String {
    let mean = |it: &TimeStep| ratio(it.traffic.request_time_ns, it.timed_requests);
    both(timelines, "Mean latency of requests", mean, &|ns| units::duration(ns.round() as Nanos))
}

fn requests(timelines: &[Timeline; 2]) -> String {
    let rate = |it: &TimeStep| Some(ratio(it.traffic.requests, it.to - it.from)? * 1e9);
    both(timelines, "Requests a second", rate, &units::count)
}

fn changes(diff: &Diff, scope: Scope) -> String {
    let rows = String::from_iter(of_scope(diff, scope).map(|change| {
        // Like figures share an axis.
        let alike = of_scope(diff, scope).filter(|it| it.figure == change.figure);
        let most = alike.map(|it| it.before.max(it.after)).fold(0.0, f64::max);
        let (figure, shown) = figures(change);
        let bars = [change.before, change.after].into_iter().zip(SIDES).zip(shown);
        let bars = String::from_iter(bars.map(|((value, side), shown)| {
            let style = format!("background:var(--{side});width:{:.1}%", value / most * 62.0);
            format!(r#"<div class="bar" title="{side}"><i class="swatch" style="{style}"></i>{shown}</div>"#)
        }));
        let (name, factor) = (escape(&change.name), factor(change));
        format!(r#"<div class="change"><div><strong>{name}</strong> {figure}, {factor}</div><div>{bars}</div></div>"#)
    }));
    let key = String::from_iter(SIDES.map(|side| format!("<span>{}{side}</span>", swatch(side))));
    match rows.is_empty() {
        true => rows,
        false => format!(
            r#"<section class="card"><h2>By {scope} <span class="legend">{key}</span></h2>{rows}</section>"#
        ),
    }
}
