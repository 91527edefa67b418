//! The verdict for the interval in view, and the time that was lost in it.

use super::command_wrap::wrap_command;
use super::view::View;
use crate::model::units::duration;
use crate::model::{Finding, FindingKind, Kind, Report, Snapshot};
use crate::output::text::line::{Line, Page, Tone};
use crate::output::text::words::ranked;
use crate::output::text::{markers, verdict};

/// The latest incident that is no longer current.
fn earlier(view: &View) -> Option<&Finding> {
    let before = view.buffer.intervals.range(..view.index()).rev();
    before.filter_map(|it| it.snapshot.findings.first()).find(|it| !it.steady)
}

/// Takes `usual_rows`, so that what is below holds still, or up to `most_rows` to show a remedy.
pub fn write(
    page: &mut Page,
    view: &View,
    snapshot: &Snapshot,
    usual_rows: usize,
    most_rows: usize,
) {
    // The rest of the width is for the mark that more follows.
    let mut pane = Page::new(page.width.saturating_sub(2));
    let (mut rows, mut commands) = (usual_rows, Vec::new());
    match snapshot.findings.first() {
        None => {
            let text = if snapshot.coarse {
                "No incident is stored for this interval."
            } else {
                "Too little was seen to tell."
            };
            pane.line(Tone::Strong.of(verdict::label("VERDICT") + text))
        }
        Some(first) => {
            verdict::headline(&mut pane, &verdict::severity(first), first);
            if let Some(stall) = earlier(view).filter(|_| first.steady) {
                let text = format!("Until {}: {}", view.time(stall.to_ns, "%T"), stall.text);
                pane.prose(Tone::Faint.of(verdict::label("earlier")), Tone::Plain, &text);
            } else if first.kind == FindingKind::NotIoBound {
                pane.prose(verdict::label(""), Tone::Plain, &first.evidence);
            } else {
                first.remedy.iter().for_each(|it| pane.prose(verdict::label(""), Tone::Plain, it));
                (rows, commands) = (most_rows, command_lines(&first.commands, false, page.width));
            }
        }
    }
    let mut lines = pane.lines;
    // Half a command must never be on the screen.
    if lines.len() + commands.len() <= rows {
        lines.append(&mut commands);
    } else if !commands.is_empty() {
        lines.push(Tone::Faint.of(verdict::label("") + "Press v for the commands."));
    }
    if lines.len() > rows {
        lines.truncate(rows);
        let last = lines.pop().unwrap_or_default();
        lines.push(last + Tone::Faint.of(" …"));
    }
    lines.resize(lines.len().max(usual_rows), Line::default());
    page.lines.extend(lines);
}

/// Shell commands that can be pasted from a screen of this width. Those that `undo` are comments.
fn command_lines(commands: &[String], undo: bool, width: usize) -> Vec<Line> {
    let (tone, lead) = if undo { (Tone::Faint, "# undo: ") } else { (Tone::Strong, "") };
    let margin = Line::from(verdict::label(""));
    let lines = commands.iter().flat_map(|command| {
        let whole = margin.clone() + tone.of(format!("{lead}{command}"));
        if whole.width() <= width {
            return vec![whole];
        }
        let Some(parts) = wrap_command(command, width.saturating_sub(lead.len())) else {
            let text = "Widen the terminal to see the command.";
            return vec![(margin.clone() + Tone::Faint.of(text)).fit(width)];
        };
        // A backslash does not continue a comment, so each line of one has its own mark.
        let leads = [lead].into_iter().chain(std::iter::repeat(if undo { "#       " } else { "" }));
        leads.zip(parts).map(|(lead, part)| tone.of(format!("{lead}{part}"))).collect()
    });
    lines.collect()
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
pub fn all_findings(page: &mut Page, view: &View) {
    let current = view.interval_in_view().map_or(&[][..], |it| &it.snapshot.findings);
    let no_incident = current.first().is_none_or(|it| it.steady);
    let earlier = earlier(view).filter(|_| no_incident).map(|it| (it, "earlier".into()));
    for (finding, word) in current.iter().map(|it| (it, verdict::severity(it))).chain(earlier) {
        page.gap();
        let prose = Finding { commands: Vec::new(), undo: Vec::new(), ..finding.clone() };
        verdict::block(page, &word, &prose, |offset| view.time(offset, "%T%.3f"));
        page.lines.extend(command_lines(&finding.commands, false, page.width));
        page.lines.extend(command_lines(&finding.undo, true, page.width));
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
