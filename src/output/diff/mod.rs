//! The comparison of two runs, as text, as JSON and as a page.

pub mod html;

use std::io::{self, Write};

use jiff::tz::TimeZone;
use serde_json::json;

use super::clock::Time;
use super::json::SCHEMA;
use super::text::line::{Line, Page, Tone};
use super::text::table::{Column, Table};
use super::text::{self, verdict};
use crate::model::diff::{Change, Diff, Scope, Side, Trend};
use crate::model::{Kind, Nanos, units};

/// How many changes the text shows for processes, and for each other scope.
const PROCESS_ROWS: usize = 6;
const OTHER_ROWS: usize = 4;

fn sides(diff: &Diff) -> [(&'static str, &Side); 2] {
    [("before", &diff.before), ("after", &diff.after)]
}

fn start_time(side: &Side) -> Time {
    Time::new(side.unix_ns)
}

/// A run's name, length and start, host, and kernel.
fn describe(side: &Side, zone: &TimeZone, format: &str) -> [String; 4] {
    let span = format!(
        "{} from {}",
        units::duration(side.duration_ns),
        start_time(side).local(zone, format)
    );
    [side.name.clone(), span, side.host.clone(), format!("Linux {}", side.kernel)]
}

/// The label of a change's figure, and its values before and after with their units.
fn figures(Change { figure, before, after, .. }: &Change) -> (String, [String; 2]) {
    let time = |value| units::duration(value as Nanos);
    let show = |value: f64| match figure {
        _ if figure.ends_with("_ns") => time(value.round()),
        _ if figure.ends_with("_ns_per_second") => time(value.round()) + "/s",
        _ if figure.ends_with("bytes_per_second") => units::bytes(value) + "/s",
        _ => units::count(value) + "/s",
    };
    let name = figure.trim_end_matches("_per_second").trim_end_matches("_ns").replace('_', " ");
    (name, [*before, *after].map(show))
}

/// `×12.3`, `÷2.00`, `new` or `gone`.
fn factor(&Change { before, after, .. }: &Change) -> String {
    match (before, after) {
        (0.0, _) => "new".into(),
        (_, 0.0) => "gone".into(),
        _ if after > before => format!("×{}", units::count(after / before)),
        _ => format!("÷{}", units::count(before / after)),
    }
}

fn of_scope(diff: &Diff, scope: Scope) -> impl Iterator<Item = &Change> {
    diff.changes.iter().filter(move |change| change.scope == scope)
}

pub fn json(out: &mut dyn Write, diff: &Diff) -> io::Result<()> {
    let mut record = json!({ "type": "diff", "schema": SCHEMA });
    if let serde_json::Value::Object(fields) = serde_json::to_value(diff)? {
        fields.into_iter().for_each(|(name, field)| record[name] = field);
    }
    sides(diff).into_iter().for_each(|(name, side)| record[name]["time"] = json!(start_time(side)));
    writeln!(out, "{record}")
}

pub fn text(out: &mut dyn Write, diff: &Diff, colour: bool) -> io::Result<()> {
    let mut page = Page::new(text::WIDTH);
    for (name, side) in sides(diff) {
        page.flow(
            Tone::Faint.of(format!("{name:8} ")),
            ", ",
            describe(side, &TimeZone::system(), "%F %T"),
        );
    }
    for &scope in Scope::ALL {
        let title = scope.name().to_uppercase();
        let [before, after] = ["BEFORE", "AFTER"].map(|title| Column::Right(title, 10));
        let mut table = Table::new([
            Column::Names(&title),
            Column::Left("FIGURE", 13),
            before,
            after,
            Column::Right("", 6),
        ]);
        let rows = if scope == Scope::Process { PROCESS_ROWS } else { OTHER_ROWS };
        for change in of_scope(diff, scope).take(rows) {
            let (figure, [before, after]) = figures(change);
            table.row([change.name.clone(), figure, before, after, factor(change)].map(Line::from));
        }
        table.write(&mut page);
    }
    page.gap();
    diff.warnings
        .iter()
        .for_each(|it| page.prose(Tone::Slow.of(verdict::label("NOTE")), Tone::Plain, it));
    let first = diff.findings.first().filter(|_| diff.verdict != Trend::Same);
    verdict::others(&mut page, &diff.findings[usize::from(first.is_some())..]);
    page.gap();
    let tone = if diff.verdict == Trend::Slower { Tone::Bad } else { Tone::Good };
    page.prose(tone.of(verdict::label("VERDICT")), Tone::Strong, &diff.text);
    if let Some(first) = first {
        verdict::evidence(&mut page, first, diff.verdict == Trend::Slower);
    }
    text::print(out, &page, colour)
}
