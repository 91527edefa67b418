//! What to do about a finding: the advice, and the shell commands that apply and undo it.
//! docs/remedies.md lists what is changed, and when there is no command.

mod advice;
mod cgroups;
mod cpu;
mod limits;
mod managers;
mod neighbours;

use super::disk_causes::DiskCause;
use super::impacts::Impact;
use super::problems::Problem;
use super::recent_waits::WaitPath;
use super::rules::CLOSE_AFTER;
use crate::analysis::measure::Measure;
use crate::model::units::shell_word;
use crate::model::{Blamed, Finding, FindingKind as Kind, Root};
use cgroups::{Cgroup, Setting};

#[derive(Default)]
pub struct Remedy {
    pub text: String,
    pub commands: Vec<String>,
    pub undo: Vec<String>,
}

impl Remedy {
    fn advice(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// Adds a step, if there is one. Steps are undone from the last to the first.
    fn then(mut self, step: Option<[Vec<String>; 2]>) -> Self {
        let [commands, undo] = step.unwrap_or_default();
        self.commands.extend(commands);
        self.undo.splice(..0, undo);
        self
    }
}

/// A finding, with the evidence behind it.
pub struct RemedyInput<'a> {
    pub finding: &'a Finding,
    pub culprit: &'a Blamed,
    pub problem: &'a Problem,
    pub impact: &'a Impact,
    /// The path of most of the wait time.
    pub path: &'a WaitPath,
    pub disk: Option<&'a DiskCause>,
    pub measure: &'a Measure,
}

impl<'a> RemedyInput<'a> {
    pub fn remedy(&self) -> Remedy {
        match self.finding.kind {
            Kind::Neighbour => self.for_neighbour(),
            Kind::Cpu => self.for_cpu(),
            Kind::IoLimit | Kind::CpuLimit | Kind::Memory | Kind::Swap => self.for_limit(),
            Kind::Frozen => self.thaw_filesystem(),
            Kind::Stopped => {
                self.resume(self.finding.victim.as_ref().and_then(|victim| victim.pid))
            }
            Kind::RemoteFs if self.path.end == Root::Stopped => self.resume(self.culprit.pid),
            _ => Remedy::advice(self.advice()),
        }
    }

    fn cgroup(&self, path: &'a str) -> Cgroup<'a> {
        Cgroup::new(path, self.measure)
    }

    /// The culprit's device by its mapper's name, if it has one.
    fn device(&self) -> &'a str {
        let name = self.culprit.device.as_ref();
        let state = self.measure.devices.all().find(|state| Some(&state.device.name) == name);
        state
            .and_then(|state| state.device.mapper.as_ref())
            .or(name)
            .map_or("the device", |name| name)
    }

    fn victims_cgroup(&self) -> Option<Cgroup<'a>> {
        Some(self.cgroup(self.finding.victim.as_ref()?.cgroup.as_deref()?))
    }

    /// Whether a limit on `cgroup` would hold a victim too.
    fn has_victim(&self, cgroup: Cgroup) -> bool {
        let mut victims = self.finding.victim.iter().chain(&self.finding.also);
        cgroup.path == "/"
            || victims
                .any(|victim| victim.cgroup.as_ref().is_some_and(|path| cgroup.contains(path)))
    }

    /// Whether the problem is recent enough that a pid still surely names the same process.
    fn is_recent(&self) -> bool {
        self.problem.during().1 + CLOSE_AFTER > self.measure.now
    }

    fn value(&self, name: &str) -> Option<&'a str> {
        self.measure.run.settings.get(name).map(String::as_str)
    }

    /// `vm.swappiness (now 60)`, or `sda's scheduler (now none)`.
    fn setting(&self, disk: Option<&str>, name: &str) -> String {
        let (key, shown) = match disk {
            Some(disk) => (format!("{disk}/{name}"), format!("{disk}'s {name}")),
            None => (name.into(), name.into()),
        };
        shown + &self.value(&key).map(|now| format!(" (now {now})")).unwrap_or_default()
    }

    /// `vm.dirty_bytes` or `vm.dirty_ratio`, whichever is in force.
    fn dirty_limit(&self) -> String {
        let has_bytes = self.value("vm.dirty_bytes").is_some_and(|bytes| bytes != "0");
        self.setting(None, if has_bytes { "vm.dirty_bytes" } else { "vm.dirty_ratio" })
    }

    fn thaw_filesystem(&self) -> Remedy {
        if self.path.note.filesystem.is_none() {
            let state = self.path.device.and_then(|id| self.measure.devices.get(id));
            let mapper = state
                .and_then(|state| state.device.mapper.as_deref())
                .filter(|_| self.impact.is_ongoing);
            let line = |verb| Some(vec![format!("dmsetup {verb} {}", shell_word(mapper?))]);
            return Remedy::advice("Finish what suspended it, or resume it.")
                .then(line("resume").zip(line("suspend")).map(Into::into));
        }
        // A name that was not UTF-8 has lost bytes, and would be another path.
        let mount = self
            .culprit
            .mount
            .as_ref()
            .filter(|mount| !mount.contains(char::REPLACEMENT_CHARACTER));
        let line = |verb, mount| vec![format!("fsfreeze --{verb} {}", shell_word(mount))];
        Remedy::advice(
            "Finish the snapshot or backup that froze it. Thawing it sooner spoils that copy.",
        )
        .then(mount.map(|mount| [line("unfreeze", mount), line("freeze", mount)]))
    }

    /// `pid` is that of the process that is stopped.
    fn resume(&self, pid: Option<u32>) -> Remedy {
        let (note, is_ongoing) = (&self.path.note, self.impact.is_ongoing);
        if let Some(cgroup) = note.cgroup.as_deref().map(|path| self.cgroup(path)) {
            return match is_ongoing {
                true => Remedy::advice(format!("Thaw {}.", cgroup.name())).then(cgroup.change(
                    Setting::Frozen,
                    Some(1),
                    Some(0),
                )),
                false => Remedy::advice(format!(
                    "Find what freezes {}, such as a snapshot or a commit of its container, and do that at a quiet time.",
                    cgroup.name()
                )),
            };
        }
        let signal = |name, pid| vec![format!("kill -{name} {pid}")];
        match note.signal {
            Some(_) if is_ongoing => Remedy::advice("Let it go on.")
                .then(pid.map(|pid| [signal("CONT", pid), signal("STOP", pid)])),
            Some(_) => Remedy::advice("Have the sender of that signal leave it alone."),
            None => Remedy::advice("Let it go on in the debugger, or detach that."),
        }
    }
}

/// To two significant digits.
fn round(value: f64) -> u64 {
    let step = 10_f64.powf((value.max(1.0).log10().floor() - 1.0).max(0.0));
    ((value / step).round() * step) as u64
}
