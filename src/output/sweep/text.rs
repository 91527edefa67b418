//! A sweep for a terminal: the table, a plot of throughput, and the answer last.

use std::io::{self, Write};
use std::iter::once;

use super::wording::{self, TableColumn};
use crate::model::sweep::{Step, Sweep, Verdict};
use crate::output::text::line::{Line, Page, Tone};
use crate::output::text::print;

const WIDTH: usize = 80;
/// No more hardware columns than this fit side by side.
const HARDWARE_COLUMNS: usize = 4;
const BAR_COLUMNS: usize = 40;

pub fn write(out: &mut dyn Write, sweep: &Sweep, colour: bool) -> io::Result<()> {
    let verdict = &sweep.verdict;
    let mut page = Page::new(WIDTH);
    page.prose(Tone::Strong.of("Sweep  "), Tone::Plain, &wording::command(sweep));
    table(&mut page, verdict, &wording::figures(verdict));
    for columns in wording::hardware(verdict).chunks(HARDWARE_COLUMNS) {
        table(&mut page, verdict, columns);
    }
    for note in wording::counter_notes(verdict) {
        page.prose("", Tone::Faint, &note);
    }
    page.gap();
    plot(&mut page, verdict);
    page.prose("", Tone::Faint, &wording::method(verdict));

    page.gap();
    let sure = !verdict.noisy && verdict.best_threads.is_some();
    page.prose("", if sure { Tone::Good } else { Tone::Slow }, &wording::headline(verdict));
    page.prose("", Tone::Plain, &verdict.evidence);
    page.gap();
    for warning in &verdict.warnings {
        page.prose(Tone::Slow.of("Warning  "), Tone::Plain, &warning.text);
    }
    if let Some(error) = &sweep.error {
        page.prose(Tone::Bad.of("Stopped  "), Tone::Plain, error);
    }
    page.lines.pop_if(|line| line.width() == 0);
    print(out, &page, colour)
}

fn table(page: &mut Page, verdict: &Verdict, columns: &[TableColumn]) {
    let steps = verdict.steps.iter();
    let tones = steps.map(|step| if verdict.is_best(step) { Tone::Strong } else { Tone::Plain });
    let tones: Vec<Tone> = once(Tone::Faint).chain(tones).collect();
    let mut rows = vec![Vec::new(); tones.len()];
    for column in once(&wording::counts(verdict)).chain(columns) {
        let texts = once(&column.title).chain(&column.cells);
        let cells: Vec<Line> = texts.zip(&tones).map(|(text, tone)| tone.of(text)).collect();
        let width = cells.iter().map(Line::width).max().unwrap_or(0);
        rows.iter_mut().zip(cells).for_each(|(row, cell)| row.push(cell.right(width)));
    }
    let roomy = rows[0].iter().map(Line::width).sum::<usize>() + 2 * columns.len() <= page.width;
    let gap = if roomy { "  " } else { " " };
    page.gap();
    for row in rows {
        page.line(row.into_iter().reduce(|line, cell| line + gap + cell).unwrap_or_default());
    }
}

fn plot(page: &mut Page, verdict: &Verdict) {
    let peak = verdict.steps.iter().map(|step| step.throughput).fold(f64::MIN_POSITIVE, f64::max);
    for step in &verdict.steps {
        let count = Line::from(step.median.threads.to_string()).right("THREADS".len());
        let bar = Tone::Chart.of(bar(step.throughput / peak)).left(BAR_COLUMNS);
        let rate = Line::from(verdict.measure.show(step.throughput)).right(11);
        let spread = wording::spread(step).map(|spread| Line::from(spread).right(6));
        page.line(count + " │" + bar + rate + spread.unwrap_or_default() + remark(verdict, step));
    }
}

fn bar(share: f64) -> String {
    let eighths = (share * (BAR_COLUMNS * 8) as f64).round() as usize;
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}

fn remark(verdict: &Verdict, step: &Step) -> Line {
    match () {
        () if verdict.is_best(step) => Tone::Good.of("  ← best"),
        () if step.over_target => Tone::Slow.of("  p99 too high"),
        () => Line::default(),
    }
}
