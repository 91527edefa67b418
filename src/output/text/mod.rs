//! Text for people: markers as they happen, a block for each interval, and a summary.
//!
//! No line is wider than 80 columns. The modules below lay reports out as styled lines, which the
//! full-screen view uses too; this one decides what to print when, and adds the colour.

pub mod activity_tables;
mod calls;
pub mod chains;
pub mod data_quality;
pub mod devices;
mod hardware;
mod histogram;
pub mod interval;
pub mod line;
mod marker_limit;
pub mod markers;
mod relevance;
mod repeats;
pub mod replies;
pub mod stacks;
pub mod summary;
pub mod table;
#[cfg(test)]
mod tests;
pub mod verdict;
pub mod words;

use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use anstyle::{AnsiColor, Style};
use jiff::tz::TimeZone;

use self::line::{Page, Tone};
use self::marker_limit::MarkerLimit;
pub use self::relevance::Tables;
use self::repeats::RepeatCounter;
use super::Output;
use super::clock::Time;
use crate::model::{Nanos, Report, Run, SECOND, Snapshot, units};

pub const WIDTH: usize = 80;
/// The table's titles are repeated before they leave a small terminal.
const TITLES_EVERY_LINES: usize = 20;
/// While nothing happens, a line this often shows that iowatch is alive.
const IDLE_REMINDER: Nanos = 60 * SECOND;

pub struct Text {
    out: BufWriter<Box<dyn Write + Send>>,
    colour: bool,
    tables: Tables,
    zone: TimeZone,
    run: Option<Arc<Run>>,
    /// For slow requests, stuck requests, slow calls, stalls and slow replies. Each kind has its own
    /// limit, so that it cannot hide another.
    limits: [MarkerLimit; 5],
    repeats: RepeatCounter,
    /// The marker printed last, unless figures have come since.
    above: Option<Report>,
    /// `None` until the titles have been printed.
    lines_since_titles: Option<usize>,
    /// When the present idle stretch began, and when its latest line was printed.
    idle: Option<(Nanos, Nanos)>,
    /// The date that was printed last.
    day: String,
    /// Something has been printed since the last empty line.
    in_block: bool,
}

impl Text {
    pub fn new(out: Box<dyn Write + Send>, colour: bool, tables: Tables) -> Self {
        Self {
            out: BufWriter::new(out),
            colour,
            tables,
            zone: TimeZone::system(),
            run: None,
            limits: [5, 2, 3, 3, 3].map(MarkerLimit::new),
            repeats: RepeatCounter::default(),
            above: None,
            lines_since_titles: None,
            idle: None,
            day: String::new(),
            in_block: false,
        }
    }

    fn time(&self, run: &Run, offset: impl Into<i128>, format: &str) -> String {
        Time::new(run.unix_ns(offset)).local(&self.zone, format)
    }

    fn marker(&mut self, page: &mut Page, run: &Run, marker: &Report) {
        let clock = |offset| self.time(run, offset, "%T%.3f");
        match &self.above {
            Some(above) => markers::write_under(page, above, marker, clock),
            None => {
                self.begin_block(page);
                markers::write(page, marker, clock);
            }
        }
        self.repeats.shown(marker);
        (self.above, self.idle) = (Some(marker.clone()), None);
    }

    /// At the `end` of an interval, or with `None` of the run.
    fn release_markers(&mut self, page: &mut Page, run: &Run, end: Option<Nanos>) {
        let nouns = [
            "more slow request",
            "more stuck request",
            "more slow call",
            "more stall",
            "more slow reply",
        ];
        for (kind, noun) in nouns.into_iter().enumerate() {
            let (worst, hidden) = self.limits[kind].release();
            for marker in &worst {
                if !self.repeats.absorbs(marker) {
                    self.marker(page, run, marker);
                }
            }
            if hidden > 0 {
                let hidden = words::counted(hidden, noun);
                page.line(
                    Tone::Faint.of(format!("      {hidden} not shown; --format json has all")),
                );
            }
        }
        self.above = None;
        let (mut counts, zone) = (Page::new(WIDTH), &self.zone);
        let clock = |offset| Time::new(run.unix_ns(offset)).local(zone, "%T%.3f");
        self.repeats.write_counts(&mut counts, end, clock);
        if !counts.lines.is_empty() {
            self.begin_block(page);
            page.lines.append(&mut counts.lines);
        }
    }

    fn interval(&mut self, page: &mut Page, run: &Run, snapshot: &Snapshot) {
        let end = snapshot.offset_ns + snapshot.duration_ns;
        let time = self.time(run, end, if run.interval < SECOND { "%T%.3f" } else { "%T" });
        // A report on a folder can span days.
        let day =
            Some(self.time(run, end, "%A %F")).filter(|day| snapshot.coarse && *day != self.day);
        if let Some(day) = day {
            self.begin_block(page);
            page.line(Tone::Strong.of(&day));
            (self.day, self.idle) = (day, None);
        }
        if !snapshot.unwatched.is_empty() {
            self.idle = None;
            self.begin_block(page);
            return data_quality::unwatched(page, snapshot, |at| self.time(run, at, "%F %T"));
        }
        if !interval::is_idle(snapshot) {
            self.idle = None;
            self.begin_block(page);
            let titles = self.lines_since_titles.is_none_or(|lines| lines >= TITLES_EVERY_LINES);
            if interval::write(page, snapshot, &time, run.slow, titles) {
                self.lines_since_titles = Some(0);
            }
            return;
        }
        match self.idle {
            None => {
                self.begin_block(page);
                page.line(Tone::Faint.of(format!("{time}  no I/O")));
                self.idle = Some((snapshot.offset_ns, end));
            }
            Some((since, said)) if end.saturating_sub(said) >= IDLE_REMINDER => {
                let span = units::duration(end.saturating_sub(since));
                page.line(Tone::Faint.of(format!("{time}  no I/O for {span}")));
                self.idle = Some((since, end));
            }
            Some(_) => {}
        }
    }

    fn begin_block(&self, page: &mut Page) {
        if self.in_block || !page.lines.is_empty() {
            page.line("");
        }
    }

    fn print(&mut self, page: Page) -> io::Result<()> {
        print(&mut self.out, &page, self.colour)?;
        self.in_block = page.lines.last().map_or(self.in_block, |line| line.width() > 0);
        self.lines_since_titles = self.lines_since_titles.map(|lines| lines + page.lines.len());
        Ok(())
    }
}

pub fn print(out: &mut dyn Write, page: &Page, colour: bool) -> io::Result<()> {
    for line in &page.lines {
        for (tone, text) in line.spans() {
            let style = style(if colour { tone } else { Tone::Plain });
            write!(out, "{style}{text}{style:#}")?;
        }
        writeln!(out)?;
    }
    Ok(())
}

/// Only the terminal's own palette is used, so that it suits light and dark backgrounds alike.
fn style(tone: Tone) -> Style {
    match tone {
        Tone::Plain => Style::new(),
        Tone::Strong => Style::new().bold(),
        Tone::Faint => Style::new().dimmed(),
        Tone::Chart => AnsiColor::Cyan.on_default(),
        Tone::Good => AnsiColor::Green.on_default().bold(),
        Tone::Slow => AnsiColor::Yellow.on_default(),
        Tone::Bad => AnsiColor::Red.on_default().bold(),
    }
}

impl Output for Text {
    fn write(&mut self, report: &Report) -> io::Result<()> {
        if let Report::Start(run) = report {
            self.run = Some(run.clone());
        }
        let Some(run) = self.run.clone() else { return Ok(()) };
        let mut page = Page::new(WIDTH);
        let admitted = match report {
            Report::Start(_) | Report::Revised(_) => false,
            Report::Stall(stall) if stall.in_slow_call => false,
            _ if self.repeats.absorbs(report) => false,
            Report::Finding(finding) if finding.is_last_word => false,
            Report::Finding(finding) => {
                self.begin_block(&mut page);
                let clock = |at| self.time(&run, at, "%T%.3f");
                match finding.open {
                    true => verdict::block(&mut page, "INCIDENT", finding, clock),
                    false => verdict::headline(&mut page, "ENDED", finding),
                }
                (self.above, self.idle) = (None, None);
                false
            }
            Report::Slow(slow) => {
                self.limits[0].admits(report, slow.request.error.is_some(), slow.latency_ns)
            }
            Report::Stuck(stuck) => self.limits[1].admits(report, false, stuck.age_ns),
            Report::SlowCall(call) => self.limits[2].admits(report, false, call.latency_ns),
            Report::Stall(stall) => self.limits[3].admits(report, stall.ongoing, stall.latency_ns),
            Report::SlowReply(reply) => {
                self.limits[4].admits(report, reply.ongoing, reply.latency_ns)
            }
            Report::Interval(snapshot) => {
                self.release_markers(
                    &mut page,
                    &run,
                    Some(snapshot.offset_ns + snapshot.duration_ns),
                );
                self.interval(&mut page, &run, snapshot);
                false
            }
            Report::Summary(snapshot) => {
                self.release_markers(&mut page, &run, None);
                self.begin_block(&mut page);
                let time = self.time(&run, snapshot.offset_ns, "%F %T");
                let format = if snapshot.coarse { "%F %T" } else { "%T%.3f" };
                summary::write(&mut page, snapshot, &run, self.tables, &time, |at| {
                    self.time(&run, at, format)
                });
                false
            }
        };
        if admitted {
            self.marker(&mut page, &run, report);
        }
        self.print(page)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
