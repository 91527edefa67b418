//! `iowatch history`: lists the incidents of a history, or shows one in full.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::{ValueEnum, ValueHint};
use jiff::tz::TimeZone;

use super::now;
use crate::app::args::Selection;
use crate::app::folder::{self, FolderExtent};
use crate::app::time_argument::TimeArgument;
use crate::app::{UsageError, formats, replay, say};
use crate::history::{StoredIncidents, find_recurrences};
use crate::model::{Incident, Nanos, SECOND};
use crate::output::incident_list::{self, Listing};

pub const DEFAULT_FOLDER: &str = "/var/lib/iowatch";

#[derive(ValueEnum, Clone, Copy)]
enum Format {
    Text,
    Json,
    Csv,
}

#[derive(clap::Args)]
#[group(id = "list")]
#[command(mut_arg("interval", |refused| refused.hide(true)), mut_arg("children", |refused| refused.hide(true)))]
#[command(mut_arg("slow", |slow| slow.help("Only incidents that held their victim up for at least this long")))]
#[command(mut_arg("pid", |pid| pid.help("Only incidents that held up these processes")))]
#[command(mut_arg("device", |device| device.help("Only incidents that were blamed on these devices")))]
pub struct Args {
    /// The folder given to --history [default: IOWATCH_HISTORY, or else /var/lib/iowatch]
    #[arg(value_hint = ValueHint::DirPath)]
    folder: Option<PathBuf>,

    /// Show this incident in full
    #[arg(long, value_name = "N")]
    id: Option<u64>,

    /// Only from this time on: yesterday, "yesterday 03:00", "2h ago", 2027-01-15
    #[arg(long, value_name = "TIME", value_parser = TimeArgument::parse, allow_hyphen_values = true)]
    from: Option<TimeArgument>,

    /// Only up to this time
    #[arg(long, value_name = "TIME", value_parser = TimeArgument::parse, allow_hyphen_values = true)]
    to: Option<TimeArgument>,

    /// The format; json prints one incident on each line
    #[arg(long, value_enum, ignore_case = true, default_value = "text")]
    format: Format,

    #[command(flatten)]
    selection: Selection,
}

pub fn run(Args { folder, id, from, to, format, selection }: Args) -> Result<ExitCode> {
    ensure!(
        selection.interval.is_none() && !selection.children,
        UsageError("--interval and --children do not apply to a list of incidents".into())
    );
    let kept = std::env::var_os("IOWATCH_HISTORY").filter(|folder| !folder.is_empty());
    let folder = folder.or(kept.map(PathBuf::from)).unwrap_or_else(|| DEFAULT_FOLDER.into());
    let (shown, zone) = (folder.display(), TimeZone::system());
    let filter = replay::filter(&selection)?;
    ensure!(
        folder.exists() || folder.to_string_lossy().parse::<u64>().is_err(),
        UsageError(format!("{shown} is no folder; for one incident, write --id {shown}"))
    );
    let Some(mut history) = folder::history(&folder)? else {
        bail!(
            "{shown} holds no history; `iowatch --history FOLDER` keeps one, as the service does"
        );
    };
    let StoredIncidents { mut all, mut recordings, complete_since, last_id } =
        history.incidents((0, Nanos::MAX)).with_context(|| format!("cannot read {shown}"))?;
    find_recurrences(&mut all, &zone);
    let watched = history.watched();
    let spans =
        watched.iter().copied().chain(all.iter().map(|it| (it.finding.from_ns, it.finding.to_ns)));
    let extent =
        FolderExtent::of(spans, history.is_being_written()).unwrap_or(FolderExtent::at(now()));
    let (span, mut warnings) = extent.locate(from, to, &zone)?;
    let watched_span = match history.is_being_written() {
        // The latest totals are not written yet, so that time is not unwatched.
        true => (span.0, span.1.min(watched.last().map_or(0, |last| last.1))),
        // Report the time since the last run as unwatched, or a dead service would look like a
        // quiet machine.
        false if to.is_none() && now() > span.1 + SECOND => (span.0, now()),
        false => span,
    };
    // Verdicts are kept longer than totals, so the time before the first totals may have been
    // watched.
    let first = watched.first().map_or(extent.span.1, |first| first.0);

    match id {
        Some(id) => {
            all.retain(|it| it.finding.id == id);
            let why = if id <= last_id { "; it is too old, or had to make room" } else { "" };
            ensure!(!all.is_empty(), "{shown} has no incident {id}{why}");
        }
        None => all.retain(|Incident { finding, .. }| {
            !finding.withdrawn
                && finding.to_ns >= span.0
                && (to.is_none() || finding.from_ns < span.1)
        }),
    }
    let in_range = all.len();
    all.retain_mut(|incident| {
        incident.finding.narrow(&filter) && incident.finding.held_ns >= selection.slow.unwrap_or(0)
    });
    recordings.retain(|row| folder.join(&row.name).exists());
    for Incident { finding, recordings: paths, .. } in &mut all {
        let holding = recordings
            .iter()
            .filter(|row| row.span.0 <= finding.to_ns && finding.from_ns <= row.span.1);
        paths.extend(holding.map(|row| folder.join(&row.name)));
    }

    let listing = Listing {
        begins: Some(extent.span.0).filter(|&start| start > span.0),
        unwatched: folder::holes(&watched, (watched_span.0.max(first), watched_span.1)),
        is_damaged: complete_since.is_none(),
        lacks_until: complete_since.filter(|&since| since > span.0.max(extent.span.0)),
        left_out: in_range - all.len(),
        incidents: all,
        span,
        now: now(),
        zone,
    };
    warnings.append(&mut history.warnings);
    warnings.iter().for_each(|warning| say(format_args!("warning: {shown}: {warning}")));
    let (mut out, colour) = formats::destination(None)?;
    match format {
        Format::Text if id.is_some() => incident_list::in_full(&mut out, &listing, colour),
        Format::Text => incident_list::text(&mut out, &listing, colour),
        Format::Json => incident_list::json(&mut out, &listing),
        Format::Csv => incident_list::csv(&mut out, &listing),
    }
    .and_then(|()| out.flush())
    .context("cannot write the list")?;
    Ok(ExitCode::SUCCESS)
}
