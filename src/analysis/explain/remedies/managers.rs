//! A change to a cgroup as shell commands, for whatever manages that cgroup on this host.

use super::cgroups::{Cgroup, Memory, Runtime, Setting, Unit, Value};
use crate::model::units::shell_word;
use crate::model::{Op, UNLIMITED};

/// The period that a runtime's `--cpus` sets, in microseconds.
const PERIOD_OF_CPUS: u64 = 100_000;

impl Cgroup<'_> {
    /// The commands that change a setting `to` a value, and those that put it back. `None` if
    /// nothing on this host can change it, or if the cgroup's settings were never read.
    pub fn change(self, setting: Setting, from: Value, to: Value) -> Option<[Vec<String>; 2]> {
        self.hierarchy(setting)?;
        if setting != Setting::Frozen {
            self.measure.settings.changed(self.path)?;
        }
        let direct =
            |value| self.by_systemd(setting, value).or_else(|| self.by_file(setting, value));
        if let Some((apply, undo)) =
            self.by_runtime(setting, to).zip(self.by_runtime(setting, from))
        {
            // The runtime cannot undo these exactly: no number of shares gives back the exact
            // weight, and no number of bytes means "no limit".
            let is_lifted = matches!(setting, Setting::Throttle(.., Unit::Bytes)) && from.is_none();
            let is_rough = (setting == Setting::Weight || is_lifted) && !self.is_legacy(setting);
            let exact = direct(from).filter(|_| is_rough);
            let inner = format!("{}/container", self.path);
            let inner = Some(Cgroup::new(&inner, self.measure))
                .filter(|cgroup| is_rough && cgroup.has(setting));
            let inner = inner.and_then(|cgroup| cgroup.by_file(setting, cgroup.value(setting)));
            return Some([vec![apply], [undo].into_iter().chain(exact).chain(inner).collect()]);
        }
        let [mut apply, mut undo] = match self.by_systemd(setting, to) {
            Some(_) => Default::default(),
            None => self.enable(setting)?,
        };
        apply.push(direct(to)?);
        undo.insert(0, direct(from)?);
        Some([apply, undo])
    }

    /// The commands that enable a setting's controller for this cgroup by hand, if it lacks that
    /// controller; and the commands that undo them.
    pub fn enable(self, setting: Setting) -> Option<[Vec<String>; 2]> {
        let ((mount, is_legacy), [controller, _]) =
            (self.hierarchy(setting)?, setting.controller());
        if self.has(setting) {
            return Some(Default::default());
        }
        // systemd would take the controller away again.
        if is_legacy || self.lineage().any(Self::is_unit) {
            return None;
        }
        let line = |sign, below: Self| {
            let parent = &below.path[..below.path.len() - below.last().len()];
            let file = shell_word(&format!("{mount}{parent}cgroup.subtree_control"));
            format!("echo {sign}{controller} > {file}")
        };
        let lacking = Vec::from_iter(self.lineage().filter(|cgroup| !cgroup.has(setting)));
        let apply = lacking.iter().map(|&cgroup| line('+', cgroup)).collect();
        Some([apply, lacking.iter().rev().map(|&cgroup| line('-', cgroup)).collect()])
    }

    fn by_runtime(self, setting: Setting, value: Value) -> Option<String> {
        let (program, name) = match self.runtime()? {
            Runtime::Docker => ("docker", self.name()),
            Runtime::Podman => ("podman", self.name()),
            Runtime::Kubelet => return None,
        };
        let action = match (setting, value) {
            // Docker sets these only when it makes a container. podman has no value that means "no
            // limit".
            (Setting::Throttle(disk, op, unit), _) if program == "podman" => {
                let (unit, most) = match unit {
                    Unit::Bytes => ("bps", UNLIMITED),
                    Unit::Requests => ("iops", u32::MAX.into()),
                };
                let none = if self.is_legacy(setting) { 0 } else { most };
                let limit = shell_word(&format!("/dev/{disk}:{}", value.unwrap_or(none)));
                format!("update --device-{op}-{unit} {limit}")
            }
            (Setting::Weight, Some(shares)) if self.is_legacy(setting) => {
                format!("update --cpu-shares {shares}")
            }
            (Setting::Weight, Some(weight)) => {
                format!("update --cpu-shares {}", if weight > 1 { weight * 1024 / 100 } else { 2 })
            }
            // Docker refuses whichever of `--cpus` and `--cpu-quota` a container was not made with.
            (Setting::Quota(PERIOD_OF_CPUS), Some(time)) => {
                format!("update --cpus {}", time as f64 / PERIOD_OF_CPUS as f64)
            }
            (Setting::Quota(_), Some(time)) => format!("update --cpu-quota {time}"),
            // Neither runtime accepts a memory limit above the limit on memory and swap together.
            (Setting::Memory(Memory::Max), Some(bytes)) => {
                let both = self.swap().map_or("-1".into(), |swap| size(bytes + swap));
                format!("update --memory {} --memory-swap {both}", size(bytes))
            }
            (Setting::Frozen, Some(0)) => "unpause".into(),
            (Setting::Frozen, _) => "pause".into(),
            _ => return None,
        };
        Some(format!("{program} {action} {}", shell_word(&name)))
    }

    /// How much it may swap.
    fn swap(self) -> Value {
        let legacy =
            self.number("memory.memsw.limit_in_bytes").zip(self.number("memory.limit_in_bytes"));
        self.number("memory.swap.max").or(legacy.map(|(both, memory)| both.saturating_sub(memory)))
    }

    fn by_systemd(self, setting: Setting, value: Value) -> Option<String> {
        let (unit, is_legacy) =
            (self.is_unit().then(|| shell_word(self.last()))?, self.is_legacy(setting));
        let shown = value.map_or("infinity".into(), |number| number.to_string());
        let property = match setting {
            // On cgroup version 1, systemd cannot limit the number of requests.
            Setting::Throttle(.., Unit::Requests) if is_legacy => return None,
            Setting::Throttle(disk, op, unit) => {
                let op = if op == Op::Read { "Read" } else { "Write" };
                let unit = if unit == Unit::Bytes { "Bandwidth" } else { "IOPS" };
                format!("IO{op}{unit}Max=/dev/{disk} {shown}")
            }
            Setting::Weight if is_legacy => format!("CPUShares={shown}"),
            Setting::Weight => format!("CPUWeight={shown}"),
            Setting::Quota(period) => {
                let percent =
                    value.map(|time| format!("{}%", (time * 10_000 / period) as f64 / 100.0));
                format!("CPUQuota={}", percent.unwrap_or_default())
            }
            Setting::Memory(kind) => {
                format!(
                    "Memory{}={}",
                    ["Low", "High", "Max"][kind as usize],
                    value.map_or(shown, size)
                )
            }
            Setting::Frozen => {
                return Some(format!(
                    "systemctl {} {unit}",
                    if value == Some(0) { "thaw" } else { "freeze" }
                ));
            }
        };
        // A unit's name can begin with a dash, as the root slice's does.
        let unit = if unit.starts_with('-') { format!("-- {unit}") } else { unit };
        let property = if property.contains(' ') { shell_word(&property) } else { property };
        Some(format!("systemctl set-property --runtime {unit} {property}"))
    }

    fn by_file(self, setting: Setting, value: Value) -> Option<String> {
        let (mount, is_legacy) = self.hierarchy(setting)?;
        let (file, key) = setting.file(is_legacy);
        let none = match setting {
            _ if !is_legacy => "max",
            Setting::Throttle(..) => "0",
            _ => "-1",
        };
        let shown = value.map_or(none.into(), |number| number.to_string());
        let text = match setting {
            Setting::Throttle(disk, ..) => {
                let limit = key.map_or(shown.clone(), |key| format!("{key}={shown}"));
                match self.measure.run.settings.get(&format!("{disk}/dev")) {
                    Some(number) => format!("'{number} {limit}'"),
                    // The disk has appeared since the run began, so its number is not known.
                    None => {
                        format!("$(cat {}) {limit}", shell_word(&format!("/sys/block/{disk}/dev")))
                    }
                }
            }
            Setting::Memory(_) => value.map_or(shown, size),
            _ => shown,
        };
        // A name that was not UTF-8 has lost bytes, and would be another path.
        let file = Some(format!("{mount}{}/{file}", self.path));
        let file = file.filter(|path| !path.contains(char::REPLACEMENT_CHARACTER))?;
        Some(format!("echo {text} > {}", shell_word(&file)))
    }
}

/// A size in a form that the kernel, systemd and the runtimes all accept.
pub fn size(bytes: u64) -> String {
    match bytes % (1 << 20) {
        0 if bytes > 0 => format!("{}M", bytes >> 20),
        _ => bytes.to_string(),
    }
}
