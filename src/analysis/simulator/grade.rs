//! Grades a verdict against what was staged. It reads only iowatch's JSON, and imports nothing of
//! iowatch's, since the live trials in tests/score share it with the simulator.
//!
//! The verdict is the first finding, leaving out those whose victim is not part of the trial.
//!
//! With a trouble staged, the verdict is *right* if its kind, its culprit and its victim are true,
//! and its `held_ns` is within [`TOLERANCE`] of the time that the victims measured. It is *wrong*,
//! however unsure it is, if any of these holds:
//!
//! - It names a false kind, culprit or victim, or a time outside the tolerance.
//! - It is "not I/O-bound", and either is certain or the trouble is one of I/O.
//! - It is no incident, although the run shows a change.
//! - Another incident blames a second root for more than [`TOLERANCE`] of the time.
//! - It is certain, but lacks the victim or the culprit.
//!
//! Otherwise it is *undetermined*. A run that shows only the slow disk, or only the program's own
//! load, cannot tell how long the work would have taken anyway. There `held_ns` may be as much as
//! the whole time of the work.
//!
//! In a healthy trial, any incident is wrong, and so is any stall of the program. Without those,
//! the verdict is right if it is certain, and undetermined if not.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A trouble has bitten if the work took this many times as long as usual while it lasted.
pub const BITE: f64 = 1.5;
/// How far the time in a verdict may be from the truth.
pub const TOLERANCE: f64 = 0.25;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Truth {
    /// The cgroup that holds all that was staged. Nothing is known of victims outside it.
    pub scope: String,
    /// The cgroups that a trouble keeps waiting. The program's own is first.
    pub victims: Vec<String>,
    /// `None` in a healthy trial.
    pub root: Option<Root>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Root {
    /// The kinds of finding that are true of it.
    pub kinds: Vec<String>,
    /// The device, cgroup or mount that must be named.
    pub culprit: String,
    /// Others that may be named beside it, such as the disk that a limit is for.
    pub involved: Vec<String>,
    /// The culprit's processes, for a finding that names one without its cgroup.
    pub pids: BTreeSet<u64>,
    /// How long the victims were held up, by their own clock. `None` where they failed, and did not
    /// wait.
    pub held_ns: Option<u64>,
    /// `held_ns` plus what the work would have taken anyway. A run that holds nothing to compare
    /// with cannot tell the two apart.
    pub busy_ns: Option<u64>,
    pub is_io: bool,
    /// The run holds nothing to compare the trouble with, or the program caused the trouble itself.
    pub may_be_steady: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Grade {
    Right,
    Undetermined,
    /// The text says what was false.
    Wrong(String),
}

impl Truth {
    /// `findings` are the summary's, and `stalls` the run's `stall` records.
    pub fn grade(&self, findings: &[Value], stalls: &[Value]) -> Grade {
        let is_staged = |finding: &&Value| {
            let cgroup = finding["victim"]["cgroup"].as_str().unwrap_or_default();
            finding["victim"].is_null() || std::path::Path::new(cgroup).starts_with(&self.scope)
        };
        let findings = Vec::from_iter(findings.iter().filter(is_staged));
        let graded = match &self.root {
            Some(root) => self.grade_troubled(root, &findings),
            None => self.grade_healthy(&findings, stalls),
        };
        graded.unwrap_or_else(Grade::Wrong)
    }

    fn grade_healthy(&self, findings: &[&Value], stalls: &[Value]) -> Result<Grade, String> {
        if let Some(incident) = findings.iter().find(|finding| is_incident(finding)) {
            return Err(format!("an incident while healthy: {}", incident["text"]));
        }
        if let Some(stall) = stalls.iter().find(|stall| stall["cgroup"] == self.victims[0]) {
            return Err(format!("a stall while healthy: {}, {}", stall["comm"], stall["root"]));
        }
        let is_certain = findings.first().is_none_or(|verdict| verdict["certain"] == true);
        Ok(if is_certain { Grade::Right } else { Grade::Undetermined })
    }

    fn grade_troubled(&self, root: &Root, findings: &[&Value]) -> Result<Grade, String> {
        let verdict = findings.first().ok_or("nothing is said of the program")?;
        let wrong = |fault: &str| Err(format!("{fault}: {}", verdict["text"]));
        let is_certain = verdict["certain"] == true;
        if verdict["kind"] == "not_io_bound" {
            let is_false = is_certain || root.is_io;
            return if is_false { wrong("an all-clear") } else { Ok(Grade::Undetermined) };
        }
        let victim = &verdict["victim"]["cgroup"];
        if !victim.is_null() && !self.victims.iter().any(|cgroup| victim == cgroup) {
            return wrong("the victim");
        }
        if verdict["kind"] == "unknown" && !is_certain {
            return Ok(Grade::Undetermined);
        }
        if !root.has_kind(verdict) {
            return wrong("the root");
        }
        if !is_incident(verdict) && !root.may_be_steady {
            return wrong("taken for normal");
        }
        if !root.allows_culprit(verdict) {
            return wrong("the culprit");
        }
        if let Some(held) = root.held_ns.map(|held| held as f64) {
            // A trouble that comes twice may be reported twice.
            let same = findings.iter().filter(|finding| finding["victim"]["cgroup"] == *victim);
            let (ours, others): (Vec<&Value>, _) =
                same.partition(|finding| root.has_kind(finding) && root.allows_culprit(finding));
            let counts = |finding: &&Value| is_incident(finding) == is_incident(verdict);
            let reported: f64 = ours.into_iter().filter(counts).map(time).sum();
            let most = root.busy_ns.filter(|_| root.may_be_steady).map_or(held, |busy| busy as f64);
            if reported < held * (1.0 - TOLERANCE) || reported > most * (1.0 + TOLERANCE) {
                return wrong(&format!("{:.2} times the time", reported / held));
            }
            let is_rival = |other: &&Value| is_incident(other) && time(other) > held * TOLERANCE;
            if let Some(other) = others.into_iter().find(is_rival) {
                return Err(format!("a second root: {}", other["text"]));
            }
        }
        match (root.is_named_by(verdict) && !victim.is_null(), is_certain) {
            (true, _) => Ok(Grade::Right),
            (false, false) => Ok(Grade::Undetermined),
            (false, true) => wrong("certain, with no victim or no culprit"),
        }
    }
}

impl Root {
    fn has_kind(&self, finding: &Value) -> bool {
        self.kinds.iter().any(|kind| finding["kind"] == *kind)
    }

    fn has_process(&self, finding: &Value) -> bool {
        finding["culprit"]["pid"].as_u64().is_some_and(|pid| self.pids.contains(&pid))
    }

    fn is_named_by(&self, finding: &Value) -> bool {
        self.has_process(finding) || named(finding).any(|name| name == self.culprit)
    }

    /// Whether all that it says of the culprit is true.
    fn allows_culprit(&self, finding: &Value) -> bool {
        let culprit = &finding["culprit"];
        let is_true =
            |name| name == self.culprit || self.involved.iter().any(|other| other == name);
        (culprit["comm"].is_null() || !culprit["cgroup"].is_null() || self.has_process(finding))
            && named(finding).all(is_true)
    }
}

fn named(finding: &Value) -> impl Iterator<Item = &str> {
    ["device", "cgroup", "mount"].into_iter().filter_map(|field| finding["culprit"][field].as_str())
}

fn is_incident(finding: &Value) -> bool {
    finding["severity"] == "incident"
}

fn time(finding: &Value) -> f64 {
    finding["held_ns"].as_f64().expect("a finding has its time")
}

/// How many got each grade. It is shown in that order.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Score {
    pub right: u32,
    pub undetermined: u32,
    pub wrong: u32,
}

impl Score {
    pub fn add(&mut self, grade: &Grade) {
        match grade {
            Grade::Right => self.right += 1,
            Grade::Undetermined => self.undetermined += 1,
            Grade::Wrong(_) => self.wrong += 1,
        }
    }

    pub fn percent(self) -> Self {
        let total = (self.right + self.undetermined + self.wrong).max(1);
        let [right, undetermined, wrong] = [self.right, self.undetermined, self.wrong]
            .map(|part| (part * 100 + total / 2) / total);
        Self { right, undetermined, wrong }
    }
}

impl fmt::Display for Score {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:>5}{:>5}{:>5}", self.right, self.undetermined, self.wrong)
    }
}
