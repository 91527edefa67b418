//! The servers' reply times: a table for the summary and for `top`, and a line for an interval.

use std::cmp::Reverse;

use super::activity_tables;
use super::line::{Line, Page, Tone};
use super::table::{Column, Table};
use super::words::{counted, exact, latency, list, task, unless_zero};
use crate::model::units::duration;
use crate::model::{Nanos, ProcessRow, Replies, Snapshot};

const NAMED: usize = 3;

/// The processes that have replies, those that kept most clients waiting first.
pub fn servers(snapshot: &Snapshot) -> Vec<(&ProcessRow, &Replies)> {
    let all = snapshot.processes.iter().filter_map(|row| Some((row, row.replies.as_deref()?)));
    let mut all = Vec::from_iter(all);
    all.sort_by_key(|(_, replies)| Reverse((replies.slow + replies.overdue, replies.count)));
    all
}

pub fn name(row: &ProcessRow) -> String {
    task(row.title.as_ref().or(Some(&row.comm)), row.pid, row.exited)
}

pub fn table() -> Table {
    let titles = ["REPLIES", "P50", "P99", "MAX", "SLOW", "WAITING", "PARKED"];
    Table::new(
        [Column::Names("SERVER")].into_iter().chain(titles.map(|title| Column::Right(title, 4))),
    )
}

pub fn cells(row: &ProcessRow, replies: &Replies, slow: Nanos) -> Vec<Line> {
    let times = replies.latency_ns.as_ref().map(|times| [times.p50, times.p99, times.max]);
    let times = times.map_or([None; 3], |times| times.map(Some)).map(|time| latency(time, slow));
    let counts =
        [replies.slow, replies.waiting, replies.parked].map(|count| unless_zero(count, exact));
    [name(row).into(), unless_zero(replies.count, exact)]
        .into_iter()
        .chain(times)
        .chain(counts)
        .collect()
}

pub fn summary(page: &mut Page, snapshot: &Snapshot, slow: Nanos) {
    let has_times =
        |(_, replies): &(_, &Replies)| replies.latency_ns.is_some() || replies.waiting > 0;
    let (timed, untimed): (Vec<_>, Vec<_>) = servers(snapshot).into_iter().partition(has_times);
    let timed = timed.into_iter().map(|server| (server.0.service.as_deref(), server));
    activity_tables::top_in_services(page, table(), "server", timed, |(row, replies)| {
        cells(row, replies, slow)
    });
    if !untimed.is_empty() {
        let more = untimed.len().saturating_sub(NAMED) as u64;
        let names = untimed.iter().take(NAMED).map(|(row, _)| name(row));
        let names = list(names.chain((more > 0).then(|| counted(more, "more process"))), "and");
        let why = "each request was a long poll, or data that gets no answer";
        page.gap();
        page.prose("", Tone::Plain, &format!("No reply times for {names}: {why}."));
    }
}

/// Whether any server kept a client waiting.
pub fn are_late(snapshot: &Snapshot) -> bool {
    servers(snapshot).first().is_some_and(|(_, replies)| replies.slow + replies.overdue > 0)
}

/// A line for the servers that kept a client waiting.
pub fn interval(page: &mut Page, snapshot: &Snapshot) {
    let late =
        servers(snapshot).into_iter().filter(|(_, replies)| replies.slow + replies.overdue > 0);
    let phrases = Vec::from_iter(late.take(NAMED).map(|(row, replies)| {
        let slow = replies.latency_ns.as_ref().filter(|_| replies.slow > 0).map(|times| {
            format!(
                "{} of {} slow (up to {})",
                exact(replies.slow),
                exact(replies.count),
                duration(times.max)
            )
        });
        let waiting =
            (replies.overdue > 0).then(|| format!("{} unanswered", exact(replies.overdue)));
        format!("{} {}", name(row), list(slow.into_iter().chain(waiting), "and"))
    }));
    if !phrases.is_empty() {
        page.flow(Tone::Faint.of("replies: "), ", ", phrases);
    }
}
