//! The verdict for the interval in view, and the time that was lost in it.

use super::view::View;
use crate::model::units::duration;
use crate::model::{Finding, FindingKind, Kind, Report, Snapshot};
use crate::output::text::line::{Line, Page, Tone};
use crate::output::text::words::ranked;
use crate::output::text::{markers, verdict};

const TOO_WIDE: &str = "Widen the terminal to see the command.";

/// The latest incident that is no longer current.
fn earlier(view: &View) -> Option<&Finding> {
    let before = view.history.moments.range(..view.index()).rev();
    before.filter_map(|it| it.snapshot.findings.first()).find(|it| !it.steady)
}

/// Always `rows` lines, so that what is below holds still.
pub fn write(page: &mut Page, view: &View, snapshot: &Snapshot, rows: usize) {
    // The rest of the width is for the mark that more follows.
    let mut lines = Page::new(page.width.saturating_sub(2));
    match snapshot.findings.first() {
        None => {
            let text = if snapshot.coarse {
                "No incident is stored for this interval."
            } else {
                "Too little was seen to tell."
            };
            lines.line(Tone::Strong.of(verdict::label("VERDICT") + text))
        }
        Some(first) => {
            verdict::headline(&mut lines, &verdict::severity(first), first);
            match earlier(view).filter(|_| first.steady) {
                Some(stall) => {
                    let text = format!("Until {}: {}", view.time(stall.to_ns, "%T"), stall.text);
                    lines.prose(Tone::Faint.of(verdict::label("earlier")), Tone::Plain, &text);
                }
                None => {
                    let clear = (first.kind == FindingKind::NotIoBound).then_some(&first.evidence);
                    for text in first.remedy.iter().chain(clear) {
                        lines.prose(verdict::label(""), Tone::Plain, text);
                    }
                    if !first.commands.is_empty() {
                        lines.line(Tone::Faint.of(verdict::label("") + "v shows the command."));
                    }
                }
            }
        }
    }
    if lines.lines.len() > rows {
        lines.lines.truncate(rows);
        let last = lines.lines.pop().unwrap_or_default();
        lines.lines.push(last + Tone::Faint.of(" …"));
    }
    lines.lines.resize(rows, Line::default());
    page.lines.extend(lines.lines);
}

/// One line: the causes that fit, largest first.
pub fn time_lost(page: &mut Page, snapshot: &Snapshot) {
    let causes = &snapshot.total.causes_ns;
    let all = match causes.stalled() {
        0 if snapshot.light => Tone::Faint.of("is not followed with --light"),
        0 => Tone::Faint.of("none"),
        lost => Tone::Strong.of(duration(lost)) + ":",
    };
    let stalls = ranked(causes, |nanos| nanos).into_iter().filter(|it| it.0.is_stall());
    let mut parts =
        stalls.map(|(cause, ns)| Line::from(format!("  {} {}", duration(ns), cause.name())));
    let mut line = Line::from("Time lost ") + all;
    for part in parts.by_ref() {
        if line.width() + part.width() + 2 > page.width {
            line = line + Tone::Faint.of(" …");
            break;
        }
        line = line + part;
    }
    page.line(line);
}

/// Each finding in full, with its longest wait.
pub fn sheet(page: &mut Page, view: &View) {
    let current = view.moment().map_or(&[][..], |it| &it.snapshot.findings);
    let is_calm = current.first().is_none_or(|it| it.steady);
    let earlier = earlier(view).filter(|_| is_calm).map(|it| (it, "earlier".into()));
    for (finding, word) in current.iter().map(|it| (it, verdict::severity(it))).chain(earlier) {
        page.gap();
        verdict::block(page, &word, finding, |offset| view.time(offset, "%T%.3f"));
        // The screen would cut it.
        for line in page.lines.iter_mut().filter(|line| line.width() > page.width) {
            *line = Tone::Faint.of(verdict::label("") + TOO_WIDE).fit(page.width);
        }
        if let Some(stall) = &finding.example {
            page.gap();
            page.line(Tone::Faint.of("Its longest wait:"));
            let report = Report::Stall(Box::new((**stall).clone()));
            markers::write(page, &report, |offset| view.time(offset, "%T%.3f"));
        }
    }
    if page.lines.is_empty() {
        page.line("Too little was seen to tell.");
    }
}
