//! The lower half of the screen: processes, threads, the roots of stalls, or servers.

use std::cmp::Reverse;

use super::filter::matches;
use super::stalls_tab;
use super::view::{Extent, Tab, View};
use crate::model::units::duration;
use crate::model::{Activity, Figure, Name, ProcessRow, Replies, Unit, percent};
use crate::output::text::devices::rates;
use crate::output::text::line::{Line, Page, Tone};
use crate::output::text::replies;
use crate::output::text::table::{Column, Table};
use crate::output::text::words::{
    UNKNOWN, exact, main_cause, percentage, shown_name, task, unless_zero,
};

const ROOMY: usize = 100;

/// The processes or threads of the interval in view that pass the filter, in the chosen order.
/// Each has its name and its service.
pub fn owners(view: &View) -> Vec<(String, Option<&str>, &Activity)> {
    let Some(snapshot) = view.interval_in_view().map(|stored| &stored.snapshot) else {
        return Vec::new();
    };
    let mut rows = Vec::new();
    let mut add = |name: String, pid: Option<u32>, cgroup: &Option<Name>, service, activity| {
        let pid = pid.map(|pid| pid.to_string());
        let texts = [Some(&*name), pid.as_deref(), cgroup.as_deref(), service];
        if matches(&view.filter, texts.into_iter().flatten()) {
            rows.push((name, service, activity));
        }
    };
    // Beside the columns of --sched, a narrow screen would cut the id to keep "(exited)".
    let roomy = view.size.0 >= ROOMY || !view.run.features.sched;
    if view.tab == Tab::Threads {
        for row in &snapshot.threads {
            let name = task(shown_name(&row.who), row.who.tid, row.who.exited && roomy);
            add(name, row.who.pid, &row.cgroup, row.who.service.as_deref(), &row.activity);
        }
    } else {
        for row in &snapshot.processes {
            let name = task(row.title.as_ref().or(Some(&row.comm)), row.pid, row.exited && roomy);
            add(name, row.pid, &row.cgroup, row.service.as_deref(), &row.activity);
        }
    }
    rows.sort_by_key(|(.., activity)| Reverse(view.order.of(activity)));
    if view.reversed {
        rows.reverse();
    }
    rows
}

/// The servers of the interval in view that pass the filter.
pub fn servers(view: &View) -> Vec<(&ProcessRow, &Replies)> {
    let mut rows =
        view.interval_in_view().map_or(Vec::new(), |stored| replies::servers(&stored.snapshot));
    rows.retain(|(row, _)| {
        let more = row.cgroup.as_deref().into_iter().chain(row.service.as_deref());
        matches(&view.filter, [&*replies::name(row)].into_iter().chain(more))
    });
    rows
}

/// The tabs and the list under them, in at most `rows` lines.
pub fn write(page: &mut Page, view: &View, rows: usize) {
    let tabs =
        view.tabs().iter().fold(Line::default(), |line, &(tab, name)| match tab == view.tab {
            true => line + Tone::Strong.of(format!("[{name}] ")),
            false => line + Tone::Faint.of(format!(" {name}  ")),
        });
    let mut list = Page::new(page.width);
    let rows = rows.saturating_sub(1);
    let (shown, total, left_out) = match view.tab {
        Tab::Stalls => stalls_tab::write(&mut list, view, rows),
        Tab::Replies => reply_table(&mut list, view, rows.saturating_sub(1)),
        Tab::Processes | Tab::Threads => table(&mut list, view, rows.saturating_sub(1)),
    };
    let mut note = format!("{shown} of {}", exact(total as u64));
    if left_out > 0 {
        note += &format!(", {} smaller not kept", exact(left_out));
    }
    if !view.filter.is_empty() {
        note = format!("/{}  {note}", view.filter);
    }
    let room = page.width.saturating_sub(tabs.width());
    page.line(tabs + Tone::Faint.of(note).fit(room).right(room));
    page.lines.extend(list.lines);
}

fn reply_table(page: &mut Page, view: &View, rows: usize) -> Extent {
    let (servers, mut table) = (servers(view), replies::table());
    let first = view.scroll.min(servers.len().saturating_sub(1));
    for (row, replies) in servers.iter().skip(first).take(rows) {
        table.row_in(row.service.as_deref(), replies::cells(row, replies, view.run.slow));
    }
    table.lines(page.width).for_each(|line| page.line(line));
    (servers.len().min(first + rows), servers.len(), 0)
}

fn table(page: &mut Page, view: &View, rows: usize) -> Extent {
    let Some(stored) = view.interval_in_view() else { return (0, 0, 0) };
    let (title, left_out) = match view.tab {
        Tab::Threads => ("THREAD", stored.threads_left_out),
        _ => ("PROCESS", stored.processes_left_out),
    };
    let mut columns = vec![Column::Names(title)];
    let mut sorted = 0;
    let orders = view.orders();
    for &order in &orders {
        if order == view.order {
            sorted = columns.len();
        }
        let width = match order.row().unit {
            Unit::Count | Unit::Requests => 5,
            Unit::Bytes => 8,
            Unit::Wait => 7,
            Unit::CpuTime => 4,
        };
        columns.push(Column::Right(order.row().live_heading, width));
        columns.extend((order == Figure::IoWait).then_some(Column::Left("FOR", 7)));
    }
    let mut table = Table::new(columns);
    table.mark(sorted, if view.reversed { "▴" } else { "▾" });
    let (owners, snapshot) = (owners(view), &stored.snapshot);
    let first = view.scroll.min(owners.len().saturating_sub(1));
    for (name, service, activity) in owners.iter().skip(first).take(rows) {
        let mut cells = vec![Line::from(name)];
        for order in &orders {
            let value = order.of(activity);
            let [count, bytes] = rates(snapshot, value, value);
            cells.push(match order.row().unit {
                Unit::Wait if snapshot.light => UNKNOWN.into(),
                Unit::Wait => unless_zero(value, duration),
                Unit::Requests => count,
                Unit::Bytes => bytes,
                Unit::Count => unless_zero(value, exact),
                Unit::CpuTime => {
                    unless_zero(value, |cpu| percentage(percent(cpu, snapshot.duration_ns)))
                }
            });
            if *order == Figure::IoWait {
                cells.push(main_cause(&activity.causes_ns).unwrap_or_default().into());
            }
        }
        table.row_in(*service, cells);
    }
    table.lines(page.width).for_each(|line| page.line(line));
    (owners.len().min(first + rows), owners.len(), left_out as u64)
}
