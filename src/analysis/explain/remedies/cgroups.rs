//! A change to a cgroup as lines of shell, for whatever manages that cgroup on this host.

use std::path::Path;

use crate::analysis::measure::{Measure, cgroups};
use crate::model::Op;
use crate::model::units::shell_word;

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Requests,
    Bytes,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Memory {
    Low,
    High,
    Max,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Setting<'a> {
    /// Of reads or writes on a disk, in each second.
    Throttle(&'a str, Op, Unit),
    /// In the unit of the mounted version.
    Weight,
    /// Microseconds in each period of so many.
    Quota(u64),
    /// In bytes.
    Memory(Memory),
    /// 1 or 0.
    Frozen,
}

/// `None` is no limit.
pub type Value = Option<u64>;

#[derive(Clone, Copy, PartialEq)]
pub enum Runtime {
    Docker,
    Podman,
    Kubelet,
}

/// Version 1 says "no limit" with the largest multiple of a page.
const UNLIMITED: u64 = 1 << 62;

impl Setting<'_> {
    /// By its names in version 2 and version 1.
    fn controller(self) -> [&'static str; 2] {
        match self {
            Self::Throttle(..) => ["io", "blkio"],
            Self::Weight | Self::Quota(_) => ["cpu"; 2],
            Self::Memory(_) => ["memory"; 2],
            Self::Frozen => ["core", "freezer"],
        }
    }

    /// Its file, and its key there if it has one.
    pub fn file(self, is_legacy: bool) -> (String, Option<String>) {
        let either = |unified: &str, legacy: &str| if is_legacy { legacy } else { unified }.into();
        let file = match self {
            Self::Throttle(_, op, unit) => {
                let unit = if unit == Unit::Bytes { "bps" } else { "iops" };
                let key = format!("{}{unit}", if op == Op::Read { 'r' } else { 'w' });
                let file = either("io.max", &format!("blkio.throttle.{op}_{unit}_device"));
                return (file, (!is_legacy).then_some(key));
            }
            Self::Weight => either("cpu.weight", "cpu.shares"),
            Self::Quota(_) => either("cpu.max", "cpu.cfs_quota_us"),
            Self::Memory(Memory::Low) => "memory.low".into(),
            Self::Memory(Memory::High) => "memory.high".into(),
            Self::Memory(Memory::Max) => either("memory.max", "memory.limit_in_bytes"),
            Self::Frozen => "cgroup.freeze".into(),
        };
        (file, None)
    }
}

#[derive(Clone, Copy)]
pub struct Cgroup<'a> {
    pub path: &'a str,
    measure: &'a Measure,
}

impl<'a> Cgroup<'a> {
    pub fn new(path: &'a str, measure: &'a Measure) -> Self {
        Self { path, measure }
    }

    pub fn name(self) -> String {
        let label = self.measure.threads.services.label(self.path);
        if label == self.path && self.is_unit() { self.last().into() } else { label }
    }

    /// podman runs a container in a cgroup below that of its scope.
    fn is_service(self) -> bool {
        cgroups::service(self.path)
            .is_some_and(|service| ["", "/container"].contains(&&self.path[service.len()..]))
    }

    fn last(self) -> &'a str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    pub fn contains(self, other: &str) -> bool {
        Path::new(other).starts_with(self.path)
    }

    /// From the top down to itself, without the root.
    pub fn lineage(self) -> impl Iterator<Item = Self> {
        let ends = self.path.match_indices('/').map(|(at, _)| at).chain([self.path.len()]);
        ends.filter(|&end| end > 1).map(move |end| Self { path: &self.path[..end], ..self })
    }

    /// A rootless container is its user's to update, and so is treated as any other cgroup.
    pub fn runtime(self) -> Option<Runtime> {
        let has = |word| self.path.contains(word);
        match cgroups::container(self.path) {
            _ if has("kubepods") => Some(Runtime::Kubelet),
            _ if has("/user@") || has("conmon") || !self.is_service() => None,
            Some(_) if has("/libpod-") => Some(Runtime::Podman),
            Some(_) if has("/docker") => Some(Runtime::Docker),
            _ => None,
        }
    }

    /// Whether it is a unit or a slice of the system's systemd.
    pub fn is_unit(self) -> bool {
        let mut above = self.lineage().filter(|it| it.path != self.path);
        self.measure.run.settings.get("init").is_some_and(|init| init == "systemd")
            && (self.last().ends_with(".slice") || cgroups::unit(self.last()).is_some())
            && above.all(|it| it.last().ends_with(".slice"))
    }

    /// Where the controller of a setting is mounted, and whether that is version 1.
    fn hierarchy(self, setting: Setting) -> Option<(&'a str, bool)> {
        let mount =
            |version, name| self.measure.run.settings.get(&format!("cgroup{version}/{name}"));
        let [unified, legacy] = setting.controller();
        let unified = mount(2, unified).map(|it| (&**it, false));
        unified.or(mount(1, legacy).map(|it| (&**it, true)))
    }

    pub fn is_legacy(self, setting: Setting) -> bool {
        self.hierarchy(setting).is_some_and(|(_, is_legacy)| is_legacy)
    }

    pub fn text(self, file: &str) -> Option<&'a str> {
        self.measure.controls.file(self.path, file)
    }

    pub fn number(self, file: &str) -> Value {
        self.text(file)?.parse().ok().filter(|&it| it < UNLIMITED)
    }

    /// Whether the controller is enabled for it.
    pub fn has(self, setting: Setting) -> bool {
        setting == Setting::Frozen || self.text(&setting.file(self.is_legacy(setting)).0).is_some()
    }

    /// As it was last read.
    pub fn value(self, setting: Setting) -> Value {
        let is_legacy = self.is_legacy(setting);
        let (file, key) = setting.file(is_legacy);
        let text = self.text(&file).unwrap_or_default();
        let word = match setting {
            Setting::Throttle(disk, ..) => {
                let line = text.lines().find_map(|it| it.strip_prefix(disk)?.strip_prefix(' '))?;
                let value = |key: String| line.split(' ').find_map(|it| it.strip_prefix(&key));
                key.map_or(Some(line), |key| value(key + "="))?
            }
            Setting::Weight if text.is_empty() => {
                if is_legacy {
                    "1024"
                } else {
                    "100"
                }
            }
            Setting::Memory(Memory::Low) if text.is_empty() => "0",
            _ => text.split(' ').next()?,
        };
        word.parse().ok().filter(|&it| it < UNLIMITED)
    }

    /// The lines that change a setting `to` a value, and those that put it back. `None` if nothing on
    /// this host can, or if the setting would not have been read.
    pub fn change(self, setting: Setting, from: Value, to: Value) -> Option<[Vec<String>; 2]> {
        self.hierarchy(setting)?;
        if setting != Setting::Frozen {
            self.measure.controls.changed(self.path)?;
        }
        let direct =
            |value| self.by_systemd(setting, value).or_else(|| self.by_file(setting, value));
        if let Some((apply, undo)) =
            self.by_runtime(setting, to).zip(self.by_runtime(setting, from))
        {
            // No number of shares gives back just the weight that there was.
            let is_rough = setting == Setting::Weight && !self.is_legacy(setting);
            let exact = direct(from).filter(|_| is_rough);
            return Some([vec![apply], [undo].into_iter().chain(exact).collect()]);
        }
        let [mut apply, mut undo] = match self.by_systemd(setting, to) {
            Some(_) => Default::default(),
            None => self.enable(setting)?,
        };
        apply.push(direct(to)?);
        undo.insert(0, direct(from)?);
        Some([apply, undo])
    }

    /// The lines that give it a controller by hand, where it lacks that; and their reverse.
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
        let lacking = Vec::from_iter(self.lineage().filter(|it| !it.has(setting)));
        let apply = lacking.iter().map(|&it| line('+', it)).collect();
        Some([apply, lacking.iter().rev().map(|&it| line('-', it)).collect()])
    }

    fn by_runtime(self, setting: Setting, value: Value) -> Option<String> {
        let (program, name) = match self.runtime()? {
            Runtime::Docker => ("docker", self.name()),
            Runtime::Podman => ("podman", self.name()),
            Runtime::Kubelet => return None,
        };
        let action = match (setting, value) {
            // Docker sets these only when it makes a container. podman has no word for no limit, so
            // it gets the number that the kernel keeps for that.
            (Setting::Throttle(disk, op, unit), _) if program == "podman" => {
                let (unit, most) = match unit {
                    Unit::Bytes => ("bps", u64::MAX),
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
            // A container that was made with --cpus refuses --cpu-quota.
            (Setting::Quota(period), Some(time)) => {
                format!("update --cpus {}", (time * 1000).div_ceil(period) as f64 / 1e3)
            }
            // Neither takes more memory than its memory and swap together.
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
        let shown = value.map_or("infinity".into(), |it| it.to_string());
        let property = match setting {
            // On version 1 it sets no limit on requests.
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
        let shown = value.map_or(none.into(), |it| it.to_string());
        let text = match setting {
            Setting::Throttle(disk, ..) => {
                let limit = key.map_or(shown.clone(), |key| format!("{key}={shown}"));
                match self.measure.run.settings.get(&format!("{disk}/dev")) {
                    Some(number) => format!("'{number} {limit}'"),
                    // It has come since the run began.
                    None => {
                        format!("$(cat {}) {limit}", shell_word(&format!("/sys/block/{disk}/dev")))
                    }
                }
            }
            Setting::Memory(_) => value.map_or(shown, size),
            Setting::Frozen if is_legacy => return None,
            _ => shown,
        };
        // A name that was not UTF-8 has lost bytes, and would be another path.
        let file = Some(format!("{mount}{}/{file}", self.path));
        let file = file.filter(|it| !it.contains(char::REPLACEMENT_CHARACTER))?;
        Some(format!("echo {text} > {}", shell_word(&file)))
    }
}

/// As the kernel, systemd and the runtimes all read it.
pub fn size(bytes: u64) -> String {
    match bytes % (1 << 20) {
        0 if bytes > 0 => format!("{}M", bytes >> 20),
        _ => bytes.to_string(),
    }
}
