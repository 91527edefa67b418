//! `iowatch top` in a real terminal: a tmux server of each test's own. They need root.

mod common;

use std::fs;
use std::path::Path;
use std::time::Instant;

use common::*;
use rustix::process::{Pid, kill_process};

/// A shell in an 80x24 terminal. It notes the terminal's settings, runs top, and prints its status.
struct Terminal {
    _server: Process,
    folder: Scratch,
}

impl Terminal {
    fn run_top(arguments: &str) -> Self {
        let folder = Scratch::new();
        let socket = folder.file("socket");
        let mut server = command(&format!("tmux -D -u -f /dev/null -S {socket}"));
        server.env_clear().env("PATH", "/usr/bin:/bin").env("LANG", "C.UTF-8");
        let terminal = Self { _server: Process::spawn(&mut server), folder };
        wait_until("tmux listens", || Path::new(&socket).exists());
        let script = terminal.folder.file("script");
        let steps = [
            format!("cd {}; stty -g >before", terminal.folder.path),
            format!("sh -c 'echo $$ >pid; exec {IOWATCH} top {arguments}'; status=$?"),
            "stty -g >after; echo \"status $status\"; exec cat".into(),
        ];
        fs::write(&script, steps.join("\n")).unwrap();
        terminal.tmux(&format!("new-session -d -x 80 -y 24 sh {script}"));
        terminal
    }

    fn tmux(&self, arguments: &str) -> String {
        run(&format!("tmux -N -u -S {} {arguments}", self.folder.file("socket")))
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.folder.file(name)).unwrap()
    }

    fn press(&self, keys: &str) {
        self.tmux(&format!("send-keys {keys}"));
    }

    /// Waits for a screen that `wanted` accepts.
    #[track_caller]
    fn until(&self, wanted: impl Fn(&str) -> bool) -> String {
        let start = Instant::now();
        loop {
            let screen = self.tmux("capture-pane -p");
            if wanted(&screen) {
                return screen;
            }
            assert!(start.elapsed() < PATIENCE, "the screen stayed as\n{screen}");
            std::thread::sleep(ms(50));
        }
    }

    #[track_caller]
    fn shows(&self, texts: &[&str]) -> String {
        self.until(|screen| texts.iter().all(|text| screen.contains(text)))
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.read("pid").trim().parse().unwrap()).unwrap()
    }

    #[track_caller]
    fn assert_restored(&self, status: u8) -> String {
        let screen = self.shows(&[&format!("status {status}")]);
        assert_eq!(self.read("before"), self.read("after"), "the terminal's settings");
        assert_eq!(self.tmux("display-message -p #{alternate_on},#{cursor_flag}"), "0,1\n");
        screen
    }
}

/// A disk on which the last of every ten writes is slow.
fn slow_disk() -> Disk {
    let disk = Disk::serial(16);
    disk.faults().add(Rule::delay(ms(300)).op(Op::Write).every(10));
    disk
}

fn write_thirty(disk: &Disk) {
    load(&format!("name orders; direct {}; write 0 4096 30", disk.path));
}

#[test]
fn live_it_shows_stalls_and_ends_with_the_summary() {
    let disk = slow_disk();
    let terminal =
        Terminal::run_top(&format!("--slow 250ms -i 200ms --comm orders -d {}", disk.name));
    terminal.shows(&["LIVE"]);
    write_thirty(&disk);
    terminal.press("3");
    // Each slow request is also a stall of its thread.
    let requests = format!("{}: slow write requests", disk.name);
    let counts = |screen: &str, root: &str| {
        let row = screen.lines().skip_while(|it| !it.contains("ROOT")).find(|it| it.contains(root));
        row.is_some_and(|row| row.contains(" orders ") && row.contains(" 3 "))
    };
    terminal
        .until(|screen| counts(screen, &format!("› {} ", disk.name)) && counts(screen, &requests));
    terminal.shows(&["INCIDENT   orders/", "Time lost", &format!("Latency of {}", disk.name)]);
    terminal.press("Enter");
    terminal.shows(&["STALL", "orders/", &format!("waiting for {}", disk.name)]);
    terminal.press("q Down Enter");
    terminal.shows(&["SLOW", "direct", "Longest 1 of 3"]);
    terminal.press("t v");
    terminal.shows(&["INCIDENT", "Esc back"]);
    terminal.press("q ?");
    terminal.shows(&["Keys and symbols"]);
    terminal.press("q / n o b o d y Enter");
    terminal.shows(&["PAUSED", "Nothing matches the filter."]);
    terminal.press("Space");
    terminal.shows(&["LIVE"]);
    terminal.press("q");
    assert!(terminal.assert_restored(0).contains("VERDICT"));
}

#[test]
fn a_recording_can_be_stepped_through_at_any_size() {
    let (disk, folder) = (slow_disk(), Scratch::new());
    let file = folder.file("night.iow");
    let options = format!("record -o {file} --slow 250ms -i 100ms -d {}", disk.name);
    let Watch(recorder) = Watch::spawn(&mut iowatch(&options));
    write_thirty(&disk);
    recorder.signal(Signal::INT);
    recorder.succeed();

    let terminal = Terminal::run_top(&file);
    terminal.press("3");
    terminal.shows(&["night.iow", "+100 ms  PAUSED", "1 of 2", "slow write requests"]);
    terminal.press("Right Right Left");
    terminal.shows(&["+200 ms  PAUSED"]);
    terminal.press("n n 2");
    terminal.shows(&["[2 Threads]", "orders/", "disk"]);
    for (columns, rows) in [(132, 43), (60, 10), (80, 24)] {
        terminal.tmux("resize-window -x 20 -y 4");
        terminal.shows(&["60x10"]);
        terminal.tmux(&format!("resize-window -x {columns} -y {rows}"));
        terminal.until(|screen| {
            let lines: Vec<&str> = screen.lines().collect();
            lines[0].chars().count() == columns && lines[rows - 1].starts_with("? help")
        });
    }
    terminal.press("C-c");
    terminal.assert_restored(0);
}

#[test]
fn a_recording_is_entered_at_a_time_and_what_follows_it_is_named() {
    let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/report/version1.iow");
    let folder = Scratch::new();
    let file = folder.file("joined");
    fs::write(&file, fs::read(sample).unwrap().repeat(2)).unwrap();
    let mut report = iowatch("report -i 100ms");
    let text = Process::spawn(report.arg(sample).env_remove("TZ")).succeed().stdout;
    let mut times = text.lines().filter_map(|line| line.split(' ').next()?.parse().ok());
    let time: jiff::civil::Time = times.next_back().unwrap();
    let earlier = |milliseconds| format!("{:.3}", time - ms(milliseconds));

    let terminal = Terminal::run_top(&format!("{file} -i 100ms --from {}", earlier(300)));
    terminal.shows(&[&earlier(200), "PAUSED", "gives the rest"]);
    terminal.press("q");
    assert!(terminal.assert_restored(0).contains("more than one"));
}

#[test]
fn a_history_shows_its_incidents_and_the_time_that_nothing_watched() {
    let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/report/history1");
    let terminal = Terminal::run_top(&format!("{sample} --from 2027-01-02T15:45:05Z"));
    terminal.shows(&["INCIDENT   api.service", "freezing", "PAUSED"]);
    terminal.press("Right Right Right");
    terminal.shows(&["NOT WATCHED"]);
    terminal.press("q");
    terminal.assert_restored(0);
}

#[test]
fn a_signal_restores_the_terminal() {
    let disk = Disk::plain(1);
    for signal in [Signal::TERM, Signal::INT, Signal::HUP] {
        let terminal = Terminal::run_top(&format!("-d {}", disk.name));
        terminal.shows(&["LIVE"]);
        kill_process(terminal.pid(), signal).unwrap();
        terminal.assert_restored(0);
    }
}

#[test]
fn it_ends_when_its_terminal_goes_away() {
    let disk = Disk::plain(1);
    let terminal = Terminal::run_top(&format!("-d {}", disk.name));
    terminal.shows(&["LIVE"]);
    let status = format!("/proc/{}/status", terminal.pid().as_raw_nonzero());
    terminal.tmux("kill-pane");
    wait_until("top ends", || {
        fs::read_to_string(&status).ok().is_none_or(|s| s.contains("zombie"))
    });
}

#[test]
fn a_refusal_is_one_line_that_stays_on_the_screen() {
    let screen = Terminal::run_top("missing.iow").assert_restored(1);
    assert!(screen.starts_with("iowatch: cannot read missing.iow"), "{screen}");
    let cases = [
        ("top", "needs a terminal"),
        ("top --from 1s", "need a recording"),
        ("top x.iow --sched", "for a live run"),
    ];
    for (arguments, remedy) in cases {
        let Ended { status, stderr, .. } = Process::spawn(&mut iowatch(arguments)).wait();
        assert_eq!((status.code(), stderr.lines().count()), (Some(2), 1), "{stderr}");
        assert!(stderr.contains(remedy), "{stderr}");
    }
}
