use std::sync::Arc;

use jiff::tz::TimeZone;
use proptest::prelude::*;
use ratatui::crossterm::event::KeyCode;

use super::View;
use super::layout::frame;
use crate::model::{
    Finding, FindingKind, Op, Report, SECOND, Snapshot, Stall, StuckRequest, units,
};
use crate::output::samples::*;

fn new(recording: Option<&str>) -> View {
    let Report::Start(run) = start() else { unreachable!() };
    let mut view = View::new(run, recording.map(Into::into));
    view.zone = TimeZone::UTC;
    view
}

/// Thirty seconds: idle at first, and with stalls in the twenty-first.
fn half_minute(recording: Option<&str>, name: &str) -> View {
    let mut view = new(recording);
    for second in 0..30 {
        let mut snapshot = if second < 5 { idle(second) } else { busy(name, second) };
        if second == 20 {
            story(name).into_iter().take(4).for_each(|marker| view.report(marker));
            snapshot.findings =
                vec![Finding { example: Some(chained(name).into()), ..finding(name) }];
        } else {
            let (text, evidence) = ("Nothing is wrong.".into(), "No thread waited.".into());
            snapshot.findings =
                vec![Finding::plain(FindingKind::NotIoBound, text, evidence, (0, 0))];
            for row in snapshot.devices.iter_mut().filter_map(|row| row.ops.get_mut(&Op::Write)) {
                row.histogram.truncate(2);
                row.latency_ns.as_mut().unwrap().p99 = 200_000;
                row.slow = 0;
            }
        }
        view.report(Report::Interval(Arc::new(snapshot)));
    }
    view
}

/// Presses each of `keys`, and gives the screen. A line feed is Enter.
fn press(view: &mut View, keys: &str) -> String {
    for key in keys.chars() {
        view.key(match key {
            '\n' => KeyCode::Enter.into(),
            '\x1b' => KeyCode::Esc.into(),
            key => KeyCode::Char(key).into(),
        });
    }
    let lines = frame(view);
    let rows = lines.iter().map(|line| line.spans().map(|(_, text)| text).collect::<String>());
    rows.collect::<Vec<_>>().join("\n")
}

#[track_caller]
fn assert_shows(screen: &str, wanted: &str) {
    assert!(screen.contains(wanted), "no {wanted:?} in\n{screen}");
}

#[test]
fn the_screens_at_80_by_24() {
    let mut view = half_minute(None, "orders");
    let screens = ["", "N3", "\n", "l", "\x1bv", "\x1b?"].map(|keys| press(&mut view, keys));
    insta::assert_snapshot!(screens.join(&format!("\n{}\n", "=".repeat(80))));
}

#[test]
fn a_remedy_and_its_commands_get_the_room_that_they_need() {
    let file = "/sys/fs/cgroup/system.slice/nightly-backup.service/io.max";
    let verdict = Finding {
        remedy: Some("Limit the backup, or move it away. ".repeat(5) + "That is all."),
        commands: vec![format!("echo '8:16 wbps=20000000' > {file}")],
        undo: vec![format!("echo '8:16 wbps=max' > {file}")],
        ..finding("orders")
    };
    let mut view = new(None);
    view.report(Report::Interval(Snapshot { findings: vec![verdict], ..busy("orders", 0) }.into()));
    let command = format!("That is all.\necho '8:16 wbps=20000000' > \\\n{file}\n");
    let screen = press(&mut view, "");
    for wanted in [&command, "Latency of sdb", "orders/11410", "backup/11406", "q quit"] {
        assert_shows(&screen, wanted);
    }
    let undo = format!("# undo: echo '8:16 wbps=max' > \\\n#       {file}\n");
    assert_shows(&press(&mut view, "v"), &(command + &undo));
    view.size = (80, 17);
    let screen = press(&mut view, "\x1b");
    assert!(screen.contains("Press v for") && !screen.contains("echo"), "{screen}");
}

#[test]
fn servers_have_a_tab_where_replies_were_timed() {
    assert_shows(&press(&mut half_minute(None, "orders"), "4"), "replies need Linux 6.3");
    let Report::Start(mut run) = start() else { unreachable!() };
    Arc::make_mut(&mut run).features.why = true;
    let mut view = View::new(run, None);
    view.report(Report::Interval(Arc::new(busy("orders", 0))));
    let screen = press(&mut view, "4");
    let row = screen.lines().skip_while(|line| !line.contains("SERVER")).nth(1).unwrap();
    let cells = Vec::from_iter(row.split_whitespace()).join(" ");
    assert_eq!(cells, "orders/11410 103 2.00 ms 900 ms 900 ms 1 2 3", "{screen}");
}

#[test]
fn a_pause_holds_the_view_while_reports_go_on() {
    let mut view = half_minute(None, "orders");
    assert_shows(&press(&mut view, " "), "+30.0 s  PAUSED");
    view.report(Report::Interval(Arc::new(idle(30))));
    assert_shows(&press(&mut view, ""), "+30.0 s  PAUSED");
    assert_shows(&press(&mut view, "hhl"), "+29.0 s  PAUSED");
    assert_shows(&press(&mut view, "g"), "+1.00 s  PAUSED");
    assert_shows(&press(&mut view, "n"), "+21.0 s  PAUSED");
    assert_shows(&press(&mut view, " "), "+31.0 s  LIVE");
}

#[test]
fn a_recording_plays_at_its_own_pace_and_stops_at_its_end() {
    let mut view = half_minute(Some("night.iow"), "orders");
    view.report(Report::Summary(Arc::default()));
    assert_shows(&press(&mut view, " "), "+1.00 s  PLAYING");
    (0..25).for_each(|_| view.tick(SECOND / 10));
    assert_shows(&press(&mut view, ""), "+3.00 s  PLAYING");
    view.tick(100 * SECOND);
    assert_shows(&press(&mut view, ""), "+30.0 s  PAUSED");
}

#[test]
fn lists_sort_and_filter() {
    let mut view = half_minute(None, "orders");
    let mut names = |keys| {
        let screen = press(&mut view, keys);
        let rows = screen
            .lines()
            .skip_while(|line| !line.contains("WAIT"))
            .filter(|line| line.contains("/114"));
        rows.map(|line| line.split('/').next().unwrap()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(names(""), "orders backup");
    assert_eq!(names("s"), "backup orders");
    assert_eq!(names("r"), "orders backup");
    assert_eq!(names("2/BACK\n"), "backup");
    assert_eq!(names("\x1b/11410\n"), "orders");
}

/// The rows of the Stalls tab, with single spaces.
fn roots(view: &mut View, keys: &str) -> Vec<String> {
    let screen = press(view, keys);
    let rows = screen.lines().skip_while(|line| !line.contains("ROOT")).skip(1);
    let words =
        |row: &str| Vec::from_iter(row.trim_start_matches('›').split_whitespace()).join(" ");
    rows.take_while(|row| !row.is_empty()).map(words).collect()
}

#[test]
fn a_flood_is_one_row_under_the_stalls_and_is_counted_whole() {
    let mut view = new(None);
    for n in 0..1000 {
        let Report::Slow(mut slow) = slow("flood", if n == 7 { 9 * SECOND } else { SECOND }) else {
            unreachable!()
        };
        slow.request.owner.pid = Some(n % 100);
        view.report(Report::Slow(slow));
    }
    view.report(Report::SlowCall(Box::new(stall("victim"))));
    let rows = [
        "sdb, behind backup victim 1 957 ms 957 ms",
        "sdb: slow write requests flood 1,000 16.8 min 9.00 s",
    ];
    assert_eq!(roots(&mut view, "3"), rows);
    assert_eq!(roots(&mut view, "/victim\n"), rows[..1]);
    assert_shows(&press(&mut view, "\x1bj\n"), "9.00 s  flood/");
}

#[test]
fn what_was_told_while_it_lasted_counts_once() {
    let mut view = new(None);
    let Report::Slow(slow) = slow("orders", 3 * SECOND) else { unreachable!() };
    let stuck = StuckRequest { request: slow.request.clone(), age_ns: SECOND, issued: true };
    view.report(Report::Stuck(stuck.into()));
    view.report(Report::Stall(
        Stall { ongoing: true, latency_ns: 500 * MS, ..chained("api") }.into(),
    ));
    view.report(Report::Interval(Arc::new(idle(0))));
    view.report(Report::Slow(slow));
    view.report(Report::Stall(chained("api").into()));
    let rows = [
        "sdb, behind backup api 1 920 ms 920 ms",
        "sdb: slow write requests orders 1 3.00 s 3.00 s",
    ];
    assert_eq!(roots(&mut view, "3"), rows);
}

fn crowded(second: u64, threads: usize) -> Report {
    let snapshot = busy("orders", second);
    let mut threads = vec![snapshot.threads[0].clone(); threads];
    threads.push(snapshot.threads[1].clone());
    Report::Interval(Arc::new(Snapshot { threads, ..snapshot }))
}

#[test]
fn a_crowded_interval_keeps_the_leaders_of_every_order() {
    let mut view = new(None);
    view.report(crowded(0, 5000));
    let screen = press(&mut view, "2sss");
    assert_shows(&screen, "backup/11406");
    assert_shows(&screen, "of 101, 4,900 smaller not kept");
}

#[test]
fn the_buffer_is_bounded_and_a_recording_is_read_as_the_cursor_moves() {
    let mut view = new(Some("night.iow"));
    let mut second = 0;
    while view.has_room() {
        view.report(crowded(second, 99));
        second += 1;
        assert!(second < 1000, "the buffer grows without bound");
    }
    assert_shows(&press(&mut view, ""), "+1.00 s");
    press(&mut view, "G");
    assert!(view.has_room());
    (second..2000).for_each(|second| view.report(crowded(second, 99)));
    assert!(view.buffer.intervals.len() < 1000);
    assert_eq!(view.take_rewind(), None);
    press(&mut view, "g");
    assert_eq!(view.take_rewind(), Some(0));
}

proptest! {
    #![proptest_config(crate::model::seeded(60))]

    #[test]
    fn any_keys_at_any_size_give_a_frame_of_plain_text_that_fits(
        keys in "[ hlgGnNdDojksSrvt123/?\n\x1b]{0,30}",
        size in prop_oneof![(0..200usize, 0..60usize), (58..82usize, 9..26usize)],
        empty in prop::bool::weighted(0.1),
    ) {
        let mut view = if empty { new(None) } else { half_minute(Some(HOSTILE), HOSTILE) };
        view.size = size;
        for row in press(&mut view, &keys).split('\n') {
            prop_assert_eq!(units::printable(row), row);
        }
        prop_assert!(frame(&view).iter().all(|line| line.width() <= size.0));
    }
}

#[test]
fn a_long_warning_is_shown_whole() {
    let mut view = half_minute(None, "db");
    view.size = (80, 24);
    view.warning = Some(format!("{}and its end", "a long warning ".repeat(8)));
    let screen = press(&mut view, "");
    assert_eq!(screen.lines().count(), 24);
    assert!(screen.ends_with("and its end"), "{screen}");
}
