//! Lays the view out as one line for each row of the terminal.

use super::view::{Mode, Overlay, Tab, View};
use super::{charts, tabs, verdict_pane};
use crate::model::units::duration;
use crate::model::{Report, SECOND};
use crate::output::text::line::{Line, Page, Tone};
use crate::output::text::stacks;
use crate::output::text::{data_quality, interval, markers, summary, words};

const SMALLEST: (usize, usize) = (60, 10);
/// In a terminal with fewer rows, the list gets the heat map's room.
const ROWS_FOR_HEAT_MAP: usize = 22;
/// A heat map with fewer bands of latency shows too little to be drawn.
const LEAST_BANDS: usize = 2;
/// The tabs, the titles of the columns, and two rows.
const LEAST_LIST_ROWS: usize = 4;

const HELP: [(&str, &str); 17] = [
    ("v", "the verdict and the other findings in full, with their chains"),
    ("Space", "pause or resume"),
    ("← →", "one interval back or forward; with Shift, ten"),
    ("Home End", "the first interval; the newest"),
    ("n N", "the next or previous interval with a stall"),
    ("d D", "the next or previous device for the heat map"),
    ("o", "all ops, or one, in the devices' figures and the heat map"),
    ("1 2 3 4 Tab", "processes, threads, stalls by their root, or replies"),
    ("↑ ↓ PgUp PgDn", "scroll, or choose a root cause"),
    ("Enter", "open the root's longest stall; ← → for the others"),
    ("s S r", "sort by the next or previous column; reverse"),
    ("/ Esc", "filter the list by name, id, cgroup or file; clear it"),
    ("q", "quit"),
    ("", ""),
    ("P99", "99% of requests took no longer; for all ops, the slowest op's"),
    ("DEPTH/MAX", "requests on the device: the mean, and the most at once"),
    ("▲ ! ?", "the interval in view; one with stalls; one with events missing"),
];

pub fn frame(view: &View) -> Vec<Line> {
    let (width, height) = view.size;
    let mut page = Page::new(width);
    if width < SMALLEST.0 || height < SMALLEST.1 {
        let text = format!("iowatch top needs {}x{} or more. q quits.", SMALLEST.0, SMALLEST.1);
        page.prose("", Tone::Plain, &text);
        return page.lines;
    }
    match view.mode {
        Mode::Overlay(_, scroll) => {
            page.lines.extend(overlay(view).lines.into_iter().skip(scroll));
        }
        Mode::Main | Mode::Typing => main(&mut page, view),
    }
    let mut bottom = Page::new(width);
    match &view.warning {
        Some(warning) => bottom.prose("", Tone::Slow, warning),
        None => bottom.line(footer(view)),
    }
    bottom.lines.truncate(height / 2);
    page.lines.resize(height - bottom.lines.len(), Line::default());
    page.lines.append(&mut bottom.lines);
    page.lines
}

fn main(page: &mut Page, view: &View) {
    let height = view.size.1;
    page.line(title(view));
    match view.interval_in_view() {
        Some(stored) if !stored.snapshot.unwatched.is_empty() => {
            data_quality::unwatched(page, &stored.snapshot, |at| view.time(at, "%F %T"));
        }
        Some(stored) => {
            let snapshot = &stored.snapshot;
            let (mut figures, mut warnings) = (Page::new(page.width), Page::new(page.width));
            verdict_pane::time_lost(&mut figures, snapshot);
            figures.flow("", "  ", interval::system(snapshot));
            charts::device_table(&mut figures, view, (height / 8).max(1));
            data_quality::serious_losses(&mut warnings, snapshot);
            let missing = Vec::from_iter(view.run.missing.0.iter().map(|it| it.feature));
            if !missing.is_empty() {
                let missing = words::list(missing, "and");
                warnings.prose(Tone::Slow.of("MISSING "), Tone::Plain, &missing);
            }
            // The verdict has first call on the spare rows, then the heat map, then the list.
            let reserved = warnings.lines.len() + LEAST_LIST_ROWS + 1;
            let spare = |page: &Page| height.saturating_sub(page.lines.len() + reserved);
            let usual = (height / 8).clamp(1, 4);
            let most = spare(page).saturating_sub(figures.lines.len()).max(usual);
            verdict_pane::write(page, view, snapshot, usual, most);
            page.lines.append(&mut figures.lines);
            // The heat map has a title and an axis besides its bands.
            let bands = spare(page).saturating_sub(2).min(height / 6).min(12);
            if height >= ROWS_FOR_HEAT_MAP && bands >= LEAST_BANDS {
                charts::heat_map(page, view, bands);
            }
            page.lines.append(&mut warnings.lines);
        }
        None if view.ended => page.line("There is no interval to show."),
        None => page.line("Waiting for the first interval…"),
    }
    tabs::write(page, view, (height - 1).saturating_sub(page.lines.len()));
}

fn title(view: &View) -> Line {
    let mut status = match (&view.recording, view.cursor) {
        (None, None) => Tone::Good.of("LIVE"),
        (Some(_), None) if !view.ended => Tone::Good.of("READING"),
        _ if view.playing.is_some() => Tone::Good.of("PLAYING"),
        _ => Tone::Slow.of("PAUSED"),
    };
    if let Some(stored) = view.interval_in_view() {
        let end = stored.snapshot.offset_ns + stored.snapshot.duration_ns;
        let format = match view.run.interval {
            ..SECOND => "%T%.3f",
            // A folder's intervals can span days.
            _ if stored.snapshot.coarse => "%F %T",
            _ => "%T",
        };
        let time = view.time(end, format);
        status = Tone::Strong.of(time) + Tone::Faint.of(format!(" +{}  ", duration(end))) + status;
    }
    let source = view.recording.iter().chain([&view.run.host]).cloned();
    let source: Vec<String> = source.chain(summary::selection(&view.run.filter)).collect();
    let name = Tone::Strong.of("iowatch top  ");
    let room = view.size.0.saturating_sub(name.width() + status.width());
    name + Line::from(source.join(", ")).fit(room.saturating_sub(2)).left(room) + status
}

fn footer(view: &View) -> Line {
    let paused = view.cursor.is_some() && view.playing.is_none();
    let space = ("Space", if paused { "resume" } else { "pause" });
    let particular = if view.tab == Tab::Stalls { ("Enter", "chain") } else { ("s", "sort") };
    let main = [
        ("?", "help"),
        ("q", "quit"),
        ("v", "verdict"),
        space,
        ("←→", "time"),
        particular,
        ("/", "filter"),
        ("d", "device"),
    ];
    let (lead, keys) = match view.mode {
        Mode::Main => (Line::default(), &main[..]),
        Mode::Typing => {
            (format!("/{}▏  ", view.filter).into(), &[("Enter", "keep"), ("Esc", "clear")][..])
        }
        Mode::Overlay(Overlay::Markers { .. }, _) => {
            let keys = &[
                ("↑↓", "scroll"),
                ("←→", "longer, shorter"),
                ("t", "go to its time"),
                ("Esc", "back"),
            ];
            (Line::default(), &keys[..])
        }
        Mode::Overlay(..) => (Line::default(), &[("↑↓", "scroll"), ("Esc", "back")][..]),
    };
    keys.iter().fold(lead, |line, (key, meaning)| {
        let hint = Tone::Strong.of(key) + Tone::Faint.of(format!(" {meaning}  "));
        if line.width() + hint.width() <= view.size.0 { line + hint } else { line }
    })
}

/// All of the overlay that is open, however many rows that takes.
pub fn overlay(view: &View) -> Page {
    let mut page = Page::new(view.size.0);
    match &view.mode {
        Mode::Overlay(Overlay::Markers { title, all, place }, _) => {
            let title = format!("Longest {} of {} kept; {title}", place + 1, all.len());
            page.prose("", Tone::Faint, &title);
            page.gap();
            details(&mut page, view, &all[*place].0);
        }
        Mode::Overlay(Overlay::Findings, _) => verdict_pane::all_findings(&mut page, view),
        _ => {
            page.line(Tone::Strong.of("Keys and symbols"));
            page.gap();
            for (keys, meaning) in HELP {
                page.prose(Tone::Strong.of(keys).left(15), Tone::Plain, meaning);
            }
        }
    }
    page
}

fn details(page: &mut Page, view: &View, report: &Report) {
    markers::write(page, report, |offset| view.time(offset, "%T%.3f"));
    let (cgroup, stack) = match report {
        Report::Slow(slow) => (&slow.request.cgroup, None),
        Report::Stuck(stuck) => (&stuck.request.cgroup, None),
        Report::SlowCall(call) => (&call.cgroup, call.stack.as_deref()),
        Report::Stall(stall) => (&stall.cgroup, stall.stack.as_deref()),
        Report::SlowReply(reply) => (&reply.cgroup, None),
        _ => (&None, None),
    };
    if let Some(cgroup) = cgroup {
        page.line(format!("      cgroup {cgroup}"));
    }
    let Some(stack) = stack else { return };
    let user =
        if stack.truncated { "User stack (its outer frames are missing)" } else { "User stack" };
    for (title, frames) in [(user, &stack.user), ("Kernel stack", &stack.kernel)] {
        if !frames.is_empty() {
            page.gap();
            page.line(Tone::Strong.of(title));
            frames.iter().for_each(|frame| page.line(format!("  {}", stacks::located(frame))));
        }
    }
}
