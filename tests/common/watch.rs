//! Runs the iowatch binary and reads its JSON.

use std::process::Command;

use serde_json::Value;

use super::{Diskstats, Ended, Field, Load, Process, Signal, parse_json, row};

pub const IOWATCH: &str = env!("CARGO_BIN_EXE_iowatch");

/// iowatch with these arguments, separated by white space, as root would start it with no
/// options in the environment.
pub fn iowatch(arguments: &str) -> Command {
    let mut command = Command::new(IOWATCH);
    command.args(arguments.split_whitespace());
    for (name, _) in std::env::vars_os() {
        if ["IOWATCH_", "SUDO_"].iter().any(|start| name.to_string_lossy().starts_with(start)) {
            command.env_remove(name);
        }
    }
    command
}

/// By the kernel's version, which iowatch itself does not go by.
pub fn has_socket_tracepoints() -> bool {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    Vec::<u32>::from_iter(release.split(['.', '-']).map_while(|it| it.parse().ok())) >= vec![6, 3]
}

/// An iowatch that has attached.
pub struct Watch(pub Process);

impl Watch {
    /// Starts `iowatch --format json` with these further options.
    #[track_caller]
    pub fn start(options: &str) -> Self {
        Self::spawn(&mut iowatch(&format!("--format json {options}")))
    }

    /// Starts any command that prints iowatch's ready line, and waits for that line.
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        let mut process = Process::spawn(command);
        let ready = process.stderr.find(|line| line.starts_with("iowatch: watching"));
        assert!(ready.is_some(), "iowatch ended before it was ready");
        Self(process)
    }

    /// Waits for the next record of this type that `wanted` accepts.
    #[track_caller]
    pub fn next(&mut self, kind: &str, mut wanted: impl FnMut(&Value) -> bool) -> Value {
        let line = self.0.stdout.find(|line| {
            let record = parse_json(line);
            record["type"] == kind && wanted(&record)
        });
        parse_json(&line.expect("the record before iowatch ends"))
    }

    /// Lets a paused load go on, and waits for it and for iowatch, which was given its pid, to end.
    #[track_caller]
    pub fn follow(options: &str, load: Load) -> (Run, Vec<Value>) {
        let watch = Self::start(&format!("--pid {} {options}", load.pid()));
        let reports = load.finish();
        (watch.wait(), reports)
    }

    /// Ends it as Ctrl-C does.
    #[track_caller]
    pub fn stop(self) -> Run {
        self.0.signal(Signal::INT);
        self.wait()
    }

    /// Waits for it to end by itself, with success.
    #[track_caller]
    pub fn wait(self) -> Run {
        Run::new(self.0.succeed())
    }
}

/// The bytes of a row that have one of these origins, which are separated by spaces.
pub fn bytes_by(row: &Value, origins: &str) -> u64 {
    origins.split(' ').filter_map(|origin| row["origins"][origin]["bytes"].as_u64()).sum()
}

/// A stall's chain and root, as `waiter:thread holder:disk device`.
pub fn chain_of(stall: &Value) -> String {
    let link = |link: &Value| format!("{}:{} ", link["comm"].text(), link["cause"].text());
    String::from_iter(stall["chain"].list().iter().map(link)) + stall["root"].text()
}

/// Everything that a finished run printed.
pub struct Run {
    pub records: Vec<Value>,
    pub summary: Value,
    pub stderr: String,
}

impl Run {
    #[track_caller]
    pub fn new(ended: Ended) -> Self {
        let records = ended.json();
        let summary = records.last().cloned().unwrap_or_default();
        assert_eq!(summary["type"], "summary", "the last record; {}", ended.stderr);
        assert_eq!(records[0]["type"], "start", "the first record");
        Self { records, summary, stderr: ended.stderr }
    }

    /// The records of one type.
    pub fn all(&self, kind: &str) -> Vec<&Value> {
        self.records.iter().filter(|record| record["type"] == kind).collect()
    }

    /// The `slow`, `stuck` or `slow_call` records of one device.
    pub fn markers(&self, kind: &str, device: &str) -> Vec<&Value> {
        self.all(kind).into_iter().filter(|marker| marker["device"] == device).collect()
    }

    #[track_caller]
    pub fn device(&self, name: &str) -> &Value {
        row(&self.summary["devices"], "device", name)
    }

    /// `null` for an operation that was not used.
    #[track_caller]
    pub fn op(&self, device: &str, op: &str) -> &Value {
        &self.device(device)["ops"][op]
    }

    #[track_caller]
    pub fn thread(&self, tid: impl Into<u64>) -> &Value {
        row(&self.summary["threads"], "tid", tid.into())
    }

    #[track_caller]
    pub fn process(&self, pid: impl Into<u64>) -> &Value {
        row(&self.summary["processes"], "pid", pid.into())
    }

    /// The stalls of the thread that made a `load` report, as they were reported when they ended.
    pub fn stalls(&self, report: &Value) -> Vec<&Value> {
        let is_its = |it: &&Value| it["tid"] == report["tid"] && it["ongoing"] == false;
        self.all("stall").into_iter().filter(is_its).collect()
    }

    /// The longest of those.
    #[track_caller]
    pub fn stall(&self, report: &Value) -> &Value {
        let longest = self.stalls(report).into_iter().max_by_key(|it| it["latency_ns"].int());
        let Some(stall) = longest else { panic!("no stall: {}", self.thread(report["tid"].int())) };
        stall
    }

    /// The time with one cause of the thread that made a `load` report.
    #[track_caller]
    pub fn cause(&self, report: &Value, cause: &str) -> f64 {
        self.thread(report["tid"].int())["causes_ns"][cause].float()
    }

    /// The longest wait of such a thread's that has this cause, as the first link of its chain.
    #[track_caller]
    pub fn longest_link(&self, report: &Value, cause: &str) -> &Value {
        let links = self.stalls(report).into_iter().map(|stall| &stall["chain"][0]);
        let link = links.filter(|link| link["cause"] == cause).max_by_key(|link| link["ns"].int());
        link.unwrap_or_else(|| panic!("no {cause}: {}", self.thread(report["tid"].int())))
    }

    /// False on a kernel before 6.3, where the run must say so and give no replies.
    #[track_caller]
    pub fn sees_replies(&self) -> bool {
        let sees = has_socket_tracepoints();
        let missing =
            Vec::from_iter(self.summary["missing"].list().iter().map(|it| it["feature"].text()));
        assert_eq!(missing, if sees { &[][..] } else { &["replies"] });
        let has_none = |row: &Value| row["replies"].is_null() && row["causes_ns"]["peer"].is_null();
        assert!(sees || self.summary["processes"].list().iter().all(has_none));
        sees
    }

    /// The stalls that are no wait for a CPU, which any thread of a busy machine can have.
    pub fn stalls_asleep(&self) -> Vec<&Value> {
        let is_asleep = |it: &&Value| it["root"] != "cpu";
        self.all("stall").into_iter().filter(is_asleep).collect()
    }

    /// The kinds of the summary's findings, the most telling first.
    #[track_caller]
    pub fn findings(&self) -> Vec<&str> {
        self.summary["findings"].list().iter().map(|finding| finding["kind"].text()).collect()
    }

    /// Every operation's count and bytes equal what /proc/diskstats gained.
    #[track_caller]
    pub fn assert_counts(&self, device: &str, gained: Diskstats) {
        for (op, truth) in gained.ops() {
            let row = self.op(device, op);
            let counted =
                if row.is_null() { (0, 0) } else { (row["count"].int(), row["bytes"].int()) };
            let lost = &self.summary["lost"];
            assert_eq!(
                counted,
                (truth.count, truth.bytes),
                "{device} {op} count and bytes; lost {lost}"
            );
        }
    }
}
