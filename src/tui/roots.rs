//! The Stalls tab: a row for each root, with all that has stalled on it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::bunches::{Bunch, Root};
use super::lists::{Extent, matches};
use super::view::View;
use crate::model::units::duration;
use crate::model::{Name, Nanos, Report};
use crate::output::text::line::{Line, Page, Tone};
use crate::output::text::markers::Headline;
use crate::output::text::words::exact;

pub struct Group<'a> {
    pub root: &'a Root,
    pub count: u64,
    pub total: Nanos,
    /// Those that were kept, the longest first, each with the offset of its interval.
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

pub fn passes(bunch: &Bunch, filter: &str) -> bool {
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
            [&*words(&bunch.root), &bunch.pid.map_or(String::new(), |it| it.to_string())],
        )
        || bunch.kept.iter().any(|it| has_it(&it.1))
}

/// The roots that pass the filter, stalls and then most time first, and the place of the chosen one.
pub fn groups(view: &View) -> (Vec<Group<'_>>, usize) {
    let mut groups = BTreeMap::<&Root, Group>::new();
    let bunches = view.history.bunches().filter(|(_, it)| it.count > 0 && passes(it, &view.filter));
    for (offset, bunch) in bunches {
        let (root, markers, victims) = (&bunch.root, Vec::new(), BTreeMap::new());
        let group =
            groups.entry(root).or_insert(Group { root, count: 0, total: 0, markers, victims });
        (group.count, group.total) =
            (group.count + bunch.count, group.total.saturating_add(bunch.total));
        group.markers.extend(bunch.kept.iter().map(|(length, report)| (*length, report, offset)));
        let lost = group.victims.entry(&bunch.comm).or_default();
        *lost = lost.saturating_add(bunch.total);
    }
    let mut groups = Vec::from_iter(groups.into_values());
    groups.iter_mut().for_each(|group| group.markers.sort_by_key(|it| Reverse(it.0)));
    groups.sort_by_key(|it| (!matches!(it.root, Root::Stall(_)), Reverse(it.total)));
    let chosen = groups.iter().position(|it| Some(it.root) == view.root.as_ref());
    (groups, chosen.unwrap_or(0))
}

pub fn write(page: &mut Page, view: &View, rows: usize) -> Extent {
    let (groups, chosen) = groups(view);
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
    if groups.is_empty() {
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
    let first = chosen.saturating_sub(rows / 2).min(groups.len().saturating_sub(rows));
    for (index, group) in groups.iter().enumerate().skip(first).take(rows) {
        let worst = group.victims.iter().max_by_key(|it| it.1).and_then(|it| it.0.as_deref());
        let more = (group.victims.len() > 1).then(|| format!(" +{}", group.victims.len() - 1));
        let tone = if matches!(group.root, Root::Stall(_)) { Tone::Strong } else { Tone::Plain };
        let cells = [
            tone.of(words(group.root)),
            Line::from(worst.unwrap_or("(unknown)")) + more.unwrap_or_default(),
            exact(group.count).into(),
            duration(group.total).into(),
            group.markers.first().map(|it| duration(it.0)).unwrap_or_default().into(),
        ];
        page.line(row(if index == chosen { "› " } else { "  " }, cells));
    }
    (groups.len().min(chosen + 1), groups.len(), view.history.markers_left_out())
}
