//! The words for every root that is not on a device.

use super::super::keyed_totals::KeyedTotals;
use super::{RootWording, Wording, lock, plural, thread, with};
use crate::model::units::duration;
use crate::model::{Blamed, Detail, FindingKind as Kind, Name, Op, Root};

impl Wording<'_> {
    pub(super) fn off_device(&self) -> RootWording {
        let (impact, note, who) = (self.impact, &self.path.note, self.who());
        let Blamed { cgroup, path: file, mount, limit, address, percent, .. } = self.culprit;
        let (device, label) = (&self.blamed_device(), self.cgroup(cgroup));
        let limited = label.as_ref().map(|cgroup| match limit {
            Some(limit) => format!("{cgroup} has {limit}"),
            None => format!("The limit is that of {cgroup}, or of one above it"),
        });
        let victims = self.finding.victim.as_ref().and_then(|victim| victim.cgroup.as_deref());
        let is_own =
            cgroup.as_deref().zip(victims).is_none_or(|(limited, own)| own.starts_with(limited));
        let whose = if is_own { "its" } else { "another" };
        let other_end = |role: &str| {
            let did = match self.path.end {
                Root::Running => "was computing meanwhile",
                Root::Idle => "was asleep meanwhile, and not held up itself",
                Root::Cycle => "was waiting for the waiter: a deadlock",
                _ => return vec![],
            };
            vec![Some(format!("The {role} {did}"))]
        };
        match self.finding.kind {
            Kind::IoLimit => {
                let usual =
                    self.path.device.and_then(|device| self.measure.devices.usual_request(device));
                let usual = usual
                    .map(|(op, ns)| format!("; the device itself took {} a {op}", duration(ns)));
                (
                    format!("{whose} cgroup's I/O limit"),
                    vec![limited.map(|text| text + &usual.unwrap_or_default())],
                )
            }
            Kind::CpuLimit => (format!("{whose} cgroup's CPU quota"), vec![limited]),
            kind @ (Kind::Memory | Kind::Swap) => {
                let what = if kind == Kind::Swap { "swapping, under " } else { "" };
                let root = match cgroup {
                    _ if self.finding.detail == Some(Detail::Compaction) => {
                        "the compaction of memory, for pages that lie together".into()
                    }
                    Some(_) => format!("{what}{whose} cgroup's memory limit"),
                    None => format!("{what}a shortage of memory"),
                };
                let pages = match (kind, device) {
                    (Kind::Swap, Some(device)) => Some(format!("The swap is on {device}")),
                    _ => file.as_ref().map(|file| format!("It read back evicted pages of {file}")),
                };
                (root, vec![limited, pages])
            }
            Kind::Cpu => match who.zip(*percent) {
                Some((who, percent)) => {
                    let root = if self.finding.steady {
                        format!("waiting for a CPU, which it shares with {who}")
                    } else {
                        let is_realtime = self.finding.detail == Some(Detail::Realtime);
                        let how = if is_realtime { " at a real-time priority" } else { "" };
                        format!("{who}, which had its CPU{how}")
                    };
                    (root, vec![Some(format!("{who} had that CPU for {percent}% of the wait"))])
                }
                None => {
                    let own = "Its own threads had the CPUs that it can use".to_owned();
                    ("waiting for a CPU".into(), vec![Some(own).filter(|_| self.doubt().is_none())])
                }
            },
            Kind::RemoteFs => {
                let kind = note.filesystem.as_deref().unwrap_or("remote");
                let root = mount.as_ref().map_or(format!("a {kind} filesystem"), |mount| {
                    format!("the {kind} mount {mount}")
                });
                let server = who.or(address.as_deref().map(String::from));
                let server =
                    server.map_or("Its server".into(), |name| format!("Its server, {name},"));
                let how = match (self.finding.detail, impact.is_ongoing) {
                    _ if self.path.end == Root::Stopped => {
                        format!(
                            "was stopped{}",
                            with(" by the freezing of ", &self.cgroup(&note.cgroup))
                        )
                    }
                    (Some(Detail::Paused), true) => "does not answer".into(),
                    (Some(Detail::Paused), false) => {
                        format!("did not answer for {}", duration(impact.longest))
                    }
                    _ => {
                        format!(
                            "answers in {} on average",
                            duration(impact.lost / impact.count.max(1))
                        )
                    }
                };
                (root, vec![Some(format!("{server} {how}"))])
            }
            Kind::Stopped => {
                let root = match (&label, &note.signal, who) {
                    (Some(cgroup), ..) => format!("the freezing of {cgroup}"),
                    (_, Some(signal), Some(who)) => format!("{signal} from {who}"),
                    (_, Some(signal), None) => signal.to_string(),
                    (_, None, Some(who)) => format!("a debugger, {who}"),
                    (_, None, None) => "being stopped".into(),
                };
                (root, vec![])
            }
            Kind::Backpressure => {
                let who = who.map(|who| format!(", read by {who}")).unwrap_or_default();
                let what = if address.is_some() { "connection" } else { "pipe or socket" };
                (format!("a full {what}{}{who}", with(" to ", address)), other_end("reader"))
            }
            Kind::Peer => (
                format!(
                    "answers from {}{}",
                    who.unwrap_or("a server".into()),
                    with(" at ", address)
                ),
                other_end("server"),
            ),
            Kind::Frozen => match (mount, device) {
                (Some(mount), _) => (format!("{mount}, which was frozen"), vec![]),
                (None, Some(device)) if note.filesystem.is_some() => {
                    (format!("the filesystem on {device}, which was frozen"), vec![])
                }
                (None, Some(device)) => (format!("{device}, which was suspended"), vec![]),
                (None, None) => ("a frozen filesystem".into(), vec![]),
            },
            Kind::Lock | Kind::Unknown
                if note.lock.is_some() || self.finding.kind == Kind::Lock =>
            {
                let place = with(" on ", file) + &with(", at the server ", address);
                (lock(note.lock.as_deref(), &place, who), other_end("holder"))
            }
            Kind::Application => {
                let agent = self.path.through.first().map(thread);
                let (root, did) = match (self.path.end, who, agent) {
                    (Root::Running, Some(who), _) => {
                        ("its own computing".into(), format!("Its thread {who} was computing"))
                    }
                    (_, Some(who), Some(agent)) => {
                        let threads = impact.threads.notable();
                        (
                            format!("its client {who}"),
                            format!(
                                "{threads} of its threads waited for {agent}, which was waiting for its client {who}"
                            ),
                        )
                    }
                    (.., Some(agent)) => (
                        "sleeps in its own code".into(),
                        format!("Its requests waited for {agent}, which was asleep"),
                    ),
                    _ => (
                        "sleeps in its own code".into(),
                        "The threads that had its requests were asleep".into(),
                    ),
                };
                (root, vec![Some(did), Some("No disk, CPU or memory wait explains it".into())])
            }
            Kind::Errors => {
                let failures = |key: fn(&(Name, Op)) -> String| {
                    let mut all = KeyedTotals::default();
                    self.problem.victims.iter().for_each(|victim| {
                        all.absorb(&victim.paths.by(|path| path.failure.as_ref().map(key)))
                    });
                    all
                };
                let errors = failures(|(error, _)| error.to_string()).ranked().into_iter();
                let errors =
                    Vec::from_iter(errors.map(|(name, count)| format!("{count} with {name}")));
                let op = failures(|(_, op)| plural(*op)).top().unwrap_or_default();
                let (count, disk) = (self.finding.count, self.device(self.path.device));
                let pool = self
                    .problem
                    .full_pool(self.measure)
                    .map(|pool| format!("The pool {} is full", self.device(Some(pool))));
                let all = format!("{}, mostly {op}{}", errors.join(", "), with(" of ", file));
                (
                    format!(
                        "{count} request{} failed on {disk}",
                        if count == 1 { "" } else { "s" }
                    ),
                    vec![Some(all), pool],
                )
            }
            Kind::Device | Kind::Journal | Kind::Dirty => {
                ("I/O on a device that was not seen".into(), vec![])
            }
            _ => match &note.function {
                Some(function) => (format!("a wait in the kernel's {function}"), vec![]),
                None => ("a wait whose cause is not known".into(), vec![]),
            },
        }
    }
}
