//! A cgroup as a remedy sees it: its place, its manager and its settings.

use std::path::Path;

use crate::analysis::measure::{Measure, cgroups};
use crate::model::{Op, UNLIMITED};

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
    /// A limit on a disk's reads or writes each second.
    Throttle(&'a str, Op, Unit),
    /// The CPU weight, in the unit of the mounted cgroup version.
    Weight,
    /// A CPU quota in microseconds, for each period of the given length.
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

impl Setting<'_> {
    /// The setting's controller, by its names in cgroup version 2 and version 1.
    pub fn controller(self) -> [&'static str; 2] {
        match self {
            Self::Throttle(..) => ["io", "blkio"],
            Self::Weight | Self::Quota(_) => ["cpu"; 2],
            Self::Memory(_) => ["memory"; 2],
            Self::Frozen => ["core"; 2],
        }
    }

    /// The setting's file, and its key in that file if it has one.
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
    pub measure: &'a Measure,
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

    pub fn last(self) -> &'a str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    pub fn contains(self, other: &str) -> bool {
        Path::new(other).starts_with(self.path)
    }

    /// The cgroup's ancestors from the top down, then itself. The root is left out.
    pub fn lineage(self) -> impl Iterator<Item = Self> {
        let ends = self.path.match_indices('/').map(|(at, _)| at).chain([self.path.len()]);
        ends.filter(|&end| end > 1).map(move |end| Self { path: &self.path[..end], ..self })
    }

    /// The runtime that manages this cgroup. Only its user can update a rootless container, so that
    /// is treated as any other cgroup.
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
        let mut above = self.lineage().filter(|ancestor| ancestor.path != self.path);
        self.measure.run.settings.get("init").is_some_and(|init| init == "systemd")
            && (self.last().ends_with(".slice") || cgroups::unit(self.last()).is_some())
            && above.all(|ancestor| ancestor.last().ends_with(".slice"))
    }

    /// Where the controller of a setting is mounted, and whether that is version 1.
    pub fn hierarchy(self, setting: Setting) -> Option<(&'a str, bool)> {
        let mount =
            |version, name| self.measure.run.settings.get(&format!("cgroup{version}/{name}"));
        let [unified, legacy] = setting.controller();
        let unified = mount(2, unified).map(|path| (&**path, false));
        unified.or(mount(1, legacy).map(|path| (&**path, true)))
    }

    pub fn is_legacy(self, setting: Setting) -> bool {
        self.hierarchy(setting).is_some_and(|(_, is_legacy)| is_legacy)
    }

    pub fn text(self, file: &str) -> Option<&'a str> {
        self.measure.settings.file(self.path, file)
    }

    pub fn number(self, file: &str) -> Value {
        self.text(file)?.parse().ok().filter(|&value| value < UNLIMITED)
    }

    /// Whether the setting's controller is enabled for this cgroup.
    pub fn has(self, setting: Setting) -> bool {
        setting == Setting::Frozen || self.text(&setting.file(self.is_legacy(setting)).0).is_some()
    }

    /// The setting's value when it was last read.
    pub fn value(self, setting: Setting) -> Value {
        let is_legacy = self.is_legacy(setting);
        let (file, key) = setting.file(is_legacy);
        let text = self.text(&file).unwrap_or_default();
        let word = match setting {
            Setting::Throttle(disk, ..) => {
                let line =
                    text.lines().find_map(|line| line.strip_prefix(disk)?.strip_prefix(' '))?;
                let value = |key: String| line.split(' ').find_map(|word| word.strip_prefix(&key));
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
        word.parse().ok().filter(|&value| value < UNLIMITED)
    }
}
