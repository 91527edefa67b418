//! The incidents of a history: as a list, in full, as JSON lines and as CSV.

use std::cmp::Reverse;
use std::io::{self, BufWriter, Write};

use jiff::tz::TimeZone;
use serde::Serialize;

use super::clock::Time;
use super::csv::CsvText;
use super::text::line::{Line, Page, Tone};
use super::text::words::counted;
use super::text::{self, WIDTH, verdict};
use crate::model::units::{duration, shell_word};
use crate::model::{FindingKind, Incident, Nanos, Recurrence, SECOND};

const DAY: Nanos = 86_400 * SECOND;
/// At most this many unwatched periods are listed, the longest ones.
const UNWATCHED: usize = 5;

/// Times are since the Unix epoch.
pub struct Listing {
    pub incidents: Vec<Incident>,
    pub span: (Nanos, Nanos),
    /// When the history begins, if that is after the start of the span.
    pub begins: Option<Nanos>,
    pub unwatched: Vec<(Nanos, Nanos)>,
    /// Some incidents before this time are no longer stored.
    pub lacks_until: Option<Nanos>,
    pub is_damaged: bool,
    /// How many the filters have left out.
    pub left_out: usize,
    pub now: Nanos,
    pub zone: TimeZone,
}

impl Listing {
    /// A weekday is enough for a time within the last six days.
    fn when(&self, time: Nanos) -> String {
        let is_recent = (self.now.saturating_sub(6 * DAY)..=self.now).contains(&time);
        Time::new(time.into()).local(&self.zone, if is_recent { "%a %T" } else { "%F %T" })
    }
}

fn ordinal(number: u64) -> String {
    let ending = match (number % 100, number % 10) {
        (11..=13, _) => "th",
        (_, 1) => "st",
        (_, 2) => "nd",
        (_, 3) => "rd",
        _ => "th",
    };
    format!("{number}{ending}")
}

/// `6th night at 03:00`, `4th time, every 15.0 min`.
fn recurrence(Recurrence { count, days, at, period_ns }: &Recurrence) -> String {
    let every = match *period_ns {
        Some(ns) if ns > DAY * 3 / 2 => format!(", every {:.0} days", ns as f64 / DAY as f64),
        Some(ns) => format!(", every {}", duration(ns)),
        None => String::new(),
    };
    match days.zip(at.as_deref()) {
        Some((days, at)) => {
            let noun = if ("06:00".."22:00").contains(&at) { "day" } else { "night" };
            format!("{} {noun} at {at}{every}", ordinal(days))
        }
        None => format!("{} time{every}", ordinal(*count)),
    }
}

fn why(Incident { finding, unfinished, recurs, .. }: &Incident) -> String {
    let state = match finding.open {
        true => Some("it goes on".to_owned()),
        false => unfinished.then(|| "it went on when watching ended".to_owned()),
    };
    let others = Some(finding.also.len() as u64).filter(|&others| others > 0);
    let others = others.map(|count| format!("{} held up", counted(count, "other")));
    let notes = [others, recurs.as_ref().map(recurrence), state].into_iter().flatten();
    notes.fold(finding.reason(), |text, note| format!("{text}; {note}"))
}

pub fn text(out: &mut dyn Write, listing: &Listing, colour: bool) -> io::Result<()> {
    let mut rows = vec![["ID", "WHEN", "HELD", "WHO", "WHY"].map(|title| Tone::Faint.of(title))];
    rows.extend(listing.incidents.iter().map(|incident| {
        let finding = &incident.finding;
        let (when, held) = (listing.when(finding.from_ns), duration(finding.held_ns));
        [finding.id.to_string(), when, held, finding.victim_name().to_string(), why(incident)]
            .map(Line::from)
    }));
    let width = |column: usize| rows.iter().map(|row| row[column].width()).max().unwrap_or(0);
    let widths = [0, 1, 2, 3].map(|column| width(column) + 2);
    let mut page = Page::new(WIDTH);
    for [cells @ .., why] in rows.into_iter().filter(|_| !listing.incidents.is_empty()) {
        let start = cells
            .into_iter()
            .zip(widths)
            .fold(Line::default(), |line, (cell, width)| line + cell.left(width));
        // Never truncate the line, since its end holds the reason.
        page.command(0, start + why);
    }
    notes(&mut page, listing);
    print(out, &page, colour)
}

/// Adds notes on what the list does not cover.
fn notes(page: &mut Page, listing: &Listing) {
    let between = |(from, to)| format!("from {} to {}", listing.when(from), listing.when(to));
    let mut notes = Vec::new();
    if listing.incidents.is_empty() {
        notes.push(format!(
            "No incident is stored {}{}.",
            between(listing.span),
            if listing.left_out > 0 { " for those victims" } else { "" }
        ));
    }
    if listing.left_out > 0 {
        notes.push(format!(
            "The filters leave out {}.",
            counted(listing.left_out as u64, "incident")
        ));
    }
    if listing.is_damaged {
        notes.push("Incidents may be missing. `iowatch report` on the folder finds those that have a recording.".into());
    }
    notes.extend(listing.begins.map(|start| {
        format!("Before {} nothing was watching, or nothing is kept.", listing.when(start))
    }));
    let mut longest = listing.unwatched.clone();
    longest.sort_by_key(|(from, to)| Reverse(to - from));
    let shorter = longest.split_off(longest.len().min(UNWATCHED));
    longest.sort_unstable();
    let unwatched = |&(from, to): &(Nanos, Nanos)| {
        format!("Nothing was watching {} ({}).", between((from, to)), duration(to - from))
    };
    notes.extend(longest.iter().map(unwatched));
    if !shorter.is_empty() {
        notes.push(format!("Nor at {}.", counted(shorter.len() as u64, "shorter time")));
    }
    notes.extend(listing.lacks_until.map(|until| {
        format!("Some incidents before {} are no longer stored.", listing.when(until))
    }));
    if !notes.is_empty() {
        page.gap();
    }
    notes.iter().for_each(|note| page.prose("", Tone::Plain, note));
}

pub fn in_full(out: &mut dyn Write, listing: &Listing, colour: bool) -> io::Result<()> {
    let mut page = Page::new(WIDTH);
    for incident @ Incident { finding, recordings, .. } in &listing.incidents {
        let title = format!("Incident {}: {}", finding.id, why(incident));
        page.prose("", Tone::Strong, &title);
        page.gap();
        let word = if finding.withdrawn { "WITHDRAWN" } else { "INCIDENT" };
        verdict::block(&mut page, word, finding, |at| {
            Time::new(at.into()).local(&listing.zone, "%F %T%.3f")
        });
        // The evidence names one other victim, and only counts the rest.
        for victim in finding.also.iter().filter(|_| finding.also.len() > 1) {
            let text = format!("{} was held up for {}.", victim.name(), duration(victim.held_ns));
            page.prose(Tone::Faint.of(verdict::label("also")), Tone::Plain, &text);
        }
        page.gap();
        page.line(if recordings.is_empty() {
            "No recording of it is kept."
        } else {
            "To see its recording:"
        });
        for path in recordings {
            let (path, id) = (shell_word(&path.to_string_lossy()), finding.id);
            page.command(2, format!("iowatch report {path} -o incident-{id}.html").into());
        }
    }
    if listing.incidents.is_empty() {
        notes(&mut page, listing);
    }
    print(out, &page, colour)
}

fn print(out: &mut dyn Write, page: &Page, colour: bool) -> io::Result<()> {
    let mut out = BufWriter::new(out);
    text::print(&mut out, page, colour)?;
    out.flush()
}

pub fn json(out: &mut dyn Write, listing: &Listing) -> io::Result<()> {
    #[derive(Serialize)]
    struct IncidentLine<'a> {
        r#type: &'static str,
        time: Time,
        end_time: Time,
        #[serde(flatten)]
        incident: &'a Incident,
    }
    let mut out = BufWriter::new(out);
    for incident in &listing.incidents {
        let [time, end_time] =
            [incident.finding.from_ns, incident.finding.to_ns].map(|at| Time::new(at.into()));
        serde_json::to_writer(
            &mut out,
            &IncidentLine { r#type: "finding", time, end_time, incident },
        )?;
        out.write_all(b"\n")?;
    }
    out.flush()
}

pub fn csv(out: &mut dyn Write, listing: &Listing) -> io::Result<()> {
    type IncidentRow = (u64, Time, Time, Nanos, FindingKind, bool, bool, [Option<CsvText>; 4]);
    const COLUMNS: &[u8] =
        b"id,time,end_time,held_ns,kind,certain,open,victim,culprit,recurs,text\n";
    let mut table = csv::WriterBuilder::new().has_headers(false).from_writer(COLUMNS.to_vec());
    for Incident { finding, recurs, .. } in &listing.incidents {
        let [time, end] = [finding.from_ns, finding.to_ns].map(|at| Time::new(at.into()));
        let (victim, culprit, recurs) =
            (finding.victim_name(), finding.culprit_name(), recurs.as_ref().map(recurrence));
        let words = [Some(&*victim), culprit.as_deref(), recurs.as_deref(), Some(&finding.text)];
        let words = words.map(|text| text.map(CsvText::new));
        table.serialize::<IncidentRow>((
            finding.id,
            time,
            end,
            finding.held_ns,
            finding.kind,
            finding.certain,
            finding.open,
            words,
        ))?;
    }
    out.write_all(&table.into_inner().map_err(|error| error.into_error())?)
}
