//! The Stalls tab: a row for each root cause, with the stalls that it caused.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::filter::matches;
use super::marker_groups::{MarkerGroup, Root};
use super::view::{Extent, View};
use crate::model::units::duration;
use crate::model::{Name, Nanos, Report};
use crate::output::text::line::{Line, Page, Tone};
use crate::output::text::markers::Headline;
use crate::output::text::words::exact;

pub struct RootRow<'a> {
    pub root: &'a Root,
    pub count: u64,
    pub total: Nanos,
    /// The markers that were kept, the longest first, each with the offset of its interval.
    pub markers: Vec<(Nanos, &'a Report, Nanos)>,
    victims: BTreeMap<&'a Option<Name>, Nanos>,
}

pub fn words(root: &Root) -> String {
    match root {
        Root::Stall(words) => words.clone(),
        Root::Replies(None) => "slow replies".into(),
        Root::Replies(Some(address)) => format!("{address}: slow replies"),
        Root::Requests(device, op, None) => format!("{device}: slow {op} requests"),
        Root::Requests(device, op, Some(error)) => format!("{device}: {op} requests, {error}"),
    }
}

pub fn passes(group: &MarkerGroup, filter: &str) -> bool {
    let has_it = |report: &Report| {
        let (file, cgroup) = match report {
            Report::Slow(slow) => (&slow.request.file, &slow.request.cgroup),
            Report::Stuck(stuck) => (&stuck.request.file, &stuck.request.cgroup),
            Report::SlowCall(call) => (&call.file, &call.cgroup),
            Report::Stall(stall) => (&stall.file, &stall.cgroup),
            Report::SlowReply(reply) => (&reply.address, &reply.cgroup),
            _ => return false,
        };
        let Some(Headline { label, phrases, .. }) = Headline::new(report) else { return false };
        let shown = phrases.iter().chain([&label]).flat_map(Line::spans).map(|(_, text)| text);
        matches(filter, shown.chain(file.as_deref()).chain(cgroup.as_deref()))
    };
    filter.is_empty()
        || matches(
            filter,
            [&*words(&group.root), &group.pid.map_or(String::new(), |it| it.to_string())],
        )
        || group.kept.iter().any(|it| has_it(&it.1))
}

/// The rows that pass the filter, and the index of the chosen one. Stalls come before requests and
/// replies, and then the most time comes first.
pub fn root_rows(view: &View) -> (Vec<RootRow<'_>>, usize) {
    let mut root_rows = BTreeMap::<&Root, RootRow>::new();
    let groups = view.buffer.groups().filter(|(_, it)| it.count > 0 && passes(it, &view.filter));
    for (offset, group) in groups {
        let (root, markers, victims) = (&group.root, Vec::new(), BTreeMap::new());
        let root_row =
            root_rows.entry(root).or_insert(RootRow { root, count: 0, total: 0, markers, victims });
        (root_row.count, root_row.total) =
            (root_row.count + group.count, root_row.total.saturating_add(group.total));
        root_row
            .markers
            .extend(group.kept.iter().map(|(length, report)| (*length, report, offset)));
        let lost = root_row.victims.entry(&group.comm).or_default();
        *lost = lost.saturating_add(group.total);
    }
    let mut root_rows = Vec::from_iter(root_rows.into_values());
    root_rows.iter_mut().for_each(|root_row| root_row.markers.sort_by_key(|it| Reverse(it.0)));
    root_rows.sort_by_key(|it| (!matches!(it.root, Root::Stall(_)), Reverse(it.total)));
    let chosen = root_rows.iter().position(|it| Some(it.root) == view.root.as_ref());
    (root_rows, chosen.unwrap_or(0))
}

pub fn write(page: &mut Page, view: &View, rows: usize) -> Extent {
    let (root_rows, chosen) = root_rows(view);
    let room = page.width.saturating_sub(30);
    let (for_root, for_victims) = (room * 2 / 3, room - room * 2 / 3);
    let row = |pointer: &str, [root, victims, count, total, longest]: [Line; 5]| {
        Tone::Strong.of(pointer)
            + root.fit(for_root).left(for_root + 2)
            + victims.fit(for_victims).left(for_victims)
            + count.right(8)
            + total.right(9)
            + longest.right(9)
    };
    if root_rows.is_empty() {
        page.line(Tone::Faint.of(match view.filter.is_empty() {
            true => format!("Nothing has taken {} or more.", duration(view.run.slow)),
            false => "Nothing matches the filter.".into(),
        }));
    } else if rows > 0 {
        page.line(row(
            "  ",
            ["ROOT", "WHO", "COUNT", "TIME", "LONGEST"].map(|it| Tone::Faint.of(it)),
        ));
    }
    let rows = rows.saturating_sub(1);
    let first = chosen.saturating_sub(rows / 2).min(root_rows.len().saturating_sub(rows));
    for (index, root_row) in root_rows.iter().enumerate().skip(first).take(rows) {
        let worst = root_row.victims.iter().max_by_key(|it| it.1).and_then(|it| it.0.as_deref());
        let more =
            (root_row.victims.len() > 1).then(|| format!(" +{}", root_row.victims.len() - 1));
        let tone = if matches!(root_row.root, Root::Stall(_)) { Tone::Strong } else { Tone::Plain };
        let cells = [
            tone.of(words(root_row.root)),
            Line::from(worst.unwrap_or("(unknown)")) + more.unwrap_or_default(),
            exact(root_row.count).into(),
            duration(root_row.total).into(),
            root_row.markers.first().map(|it| duration(it.0)).unwrap_or_default().into(),
        ];
        page.line(row(if index == chosen { "› " } else { "  " }, cells));
    }
    (root_rows.len().min(chosen + 1), root_rows.len(), view.buffer.markers_left_out())
}
