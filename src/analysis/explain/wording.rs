//! Puts a group of cases into words: who lost what to whom, and the figures behind that.

use super::cases::{Case, Requests};
use super::findings::Group;
use super::remedies;
use crate::analysis::measure::{Measure, cgroups};
use crate::model::units::{duration, task};
use crate::model::{
    Between, Blamed, Feature, Finding, FindingKind, Name, Nanos, Op, Origin, Root, Victim, percent,
};

const THROUGH: usize = 8;

pub fn finding(group: &Group, observed: Nanos, measure: &Measure) -> Finding {
    let Group { source, case, .. } = group;
    let victim = case.processes.top().map(|top| Victim {
        pid: top.pid,
        comm: top.comm.clone(),
        cgroup: group.cgroup.clone(),
        threads: case.threads.notable(),
        processes: case.processes.notable(),
    });
    let culprit = blamed(group, measure);
    let words = Words { group, case, culprit: &culprit, measure };
    let ((root, mut evidence), doubt) = (words.root(), words.doubt());
    let who = victim.as_ref().map(name);
    let text = match source.kind {
        FindingKind::Errors => {
            root + &who.map(|who| format!(", for {who}")).unwrap_or_default() + "."
        }
        _ => {
            let (who, lost, observed) =
                (who.unwrap_or_default(), duration(case.lost), duration(observed));
            match case.threads.notable() {
                1 => format!("{who} lost {lost} of {observed} to {root}."),
                threads => {
                    format!("{who} lost {lost} over {threads} threads, in {observed}, to {root}.")
                }
            }
        }
    };
    let through = case
        .through
        .ranked()
        .into_iter()
        .take(if case.through.total() >= case.lost / 10 { THROUGH } else { 0 });
    let through = Vec::from_iter(through.map(|(it, _)| it.clone()));
    evidence.extend(words.waits(&through));
    if let gap @ 1.. = measure.gap_so_far()
        && source.kind != FindingKind::Errors
    {
        evidence.push(format!("Events are missing for {}, which is not counted.", duration(gap)));
    }
    if group.is_offspring {
        evidence.push(
            "It descends from the process that --pid selects; --children adds its figures.".into(),
        );
    }
    evidence.extend(doubt.map(Into::into));
    Finding {
        kind: source.kind,
        detail: (source.kind == FindingKind::RemoteFs)
            .then(|| if case.was_unanswered() { "paused" } else { "slower" }),
        text,
        evidence: evidence.join(" "),
        remedy: Some(remedies::remedy(group, &culprit, measure)),
        commands: remedies::commands(group, &culprit),
        victim,
        culprit: Some(culprit).filter(|it| *it != Blamed::default()),
        through,
        lost_ns: case.lost,
        count: case.count.max(1),
        from_ns: case.from,
        to_ns: case.to,
        certain: doubt.is_none(),
        steady: source.steady,
        example: case.example.as_ref().map(|it| it.1.clone()),
    }
}

/// `api/812`, or `db.service (postgres/812 and 7 more)`.
fn name(victim: &Victim) -> String {
    let first = task(&victim.comm, victim.pid);
    let service = victim.cgroup.as_deref().filter(|it| cgroups::service(it).is_some());
    match (
        victim.processes - 1,
        service.and_then(|it| cgroups::container(it).or(cgroups::unit(it))),
    ) {
        (0, _) => first,
        (more, Some(service)) => format!("{service} ({first} and {more} more)"),
        (more, None) => format!("{first} (and {more} more)"),
    }
}

fn blamed(Group { source, case, .. }: &Group, measure: &Measure) -> Blamed {
    let (top, party, note) = (case.culprits.top(), source.culprit.as_ref(), &source.note);
    let device = source.device.or(case.devices.top().copied());
    // Of many files, none is to blame.
    let most = if source.kind == FindingKind::Errors {
        case.count
    } else {
        case.taken.0.max(case.lost / 2)
    };
    Blamed {
        pid: top.and_then(|it| it.pid),
        tid: top.and_then(|it| it.tid),
        comm: top.map(|it| it.comm.clone()).or(party.map(|it| it.comm.clone())),
        cgroup: note.cgroup.clone().or(party.and_then(|it| it.cgroup.clone())),
        device: measure.devices.name(device),
        file: case.files.above(most / 2).cloned(),
        mount: note.mount.clone(),
        limit: note.limit.clone(),
        address: note.address.clone(),
    }
}

fn with(before: &str, name: &Option<Name>) -> String {
    name.as_ref().map(|name| format!("{before}{name}")).unwrap_or_default()
}

fn plural(op: Op) -> String {
    if op == Op::Flush { "flushes".into() } else { format!("{op}s") }
}

struct Words<'a> {
    group: &'a Group,
    case: &'a Case,
    culprit: &'a Blamed,
    measure: &'a Measure,
}

impl Words<'_> {
    /// `tar/3501`, or `fio/12 (and 15 more)`.
    fn who(&self) -> Option<String> {
        let Blamed { pid, tid, comm, .. } = self.culprit;
        let first = task(comm.as_deref()?, tid.or(*pid));
        Some(match self.case.culprits.notable() {
            0 | 1 => first,
            count => format!("{first} (and {} more)", count - 1),
        })
    }

    /// What the time was lost to, and the sentences that show it.
    fn root(&self) -> (String, Vec<String>) {
        let (source, case, who) = (&self.group.source, self.case, self.who());
        let Blamed { cgroup, device, file, mount, limit, address, .. } = self.culprit;
        let disk = device.as_deref().unwrap_or("a device that was not seen");
        let limited = cgroup.as_ref().map(|cgroup| match limit {
            Some(limit) => format!("{cgroup} has {limit}"),
            None => format!("The limit is that of {cgroup}, or of one above it"),
        });
        let whose = if case.through.total() > case.lost / 4 * 3 { "a" } else { "its" };
        let share = percent(case.taken.0, case.taken.1).unwrap_or(0.0);
        let next = with("; next came ", &self.group.runner_up);
        let (root, sentences) = match source.kind {
            FindingKind::Neighbour | FindingKind::Dirty if case.taken.1 > 0 => {
                let (root, work) = self.neighbour(who.as_deref(), disk);
                let who = who.as_deref().unwrap_or("They");
                let took =
                    format!("{who} took {share:.0}% of the device's time meanwhile{work}{next}");
                (root, vec![Some(took), self.latency(true)])
            }
            FindingKind::Device if !source.steady => {
                let root = match case.is_silent {
                    true => format!("{disk}, which has stopped answering"),
                    false => format!("{disk}, which paused or slowed down"),
                };
                let alone = "No other program's load explains it".to_owned();
                (root, vec![self.latency(false), Some(alone)])
            }
            FindingKind::Journal => {
                let part = percent(case.journal, case.lost).unwrap_or(0.0);
                let commits = format!("{part:.0}% of that was waiting for commits");
                (
                    format!("the filesystem's journal on {disk}"),
                    vec![Some(commits), self.latency(false)],
                )
            }
            FindingKind::Queueing => {
                let part = percent(case.queued, case.lost).unwrap_or(0.0);
                let queued =
                    format!("Its requests spent {part:.0}% of their time waiting for their turn");
                (format!("the queue for {disk}"), vec![Some(queued), self.latency(false)])
            }
            FindingKind::Dirty => {
                let why =
                    format!("It wrote faster than {disk} takes data, so the kernel slowed it down");
                ("the limit on dirty pages".into(), vec![Some(why)])
            }
            FindingKind::Device | FindingKind::Neighbour | FindingKind::NotIoBound => {
                let usual = "Neither a neighbour nor a change of pace explains that".to_owned();
                let usual = Some(usual).filter(|_| device.is_some());
                (
                    format!(
                        "{} I/O on {disk}",
                        if whose == "a" { "another thread's" } else { "its own" }
                    ),
                    vec![self.latency(false), usual],
                )
            }
            FindingKind::IoLimit => {
                let usual =
                    case.devices.top().and_then(|&it| self.measure.devices.usual_request(it));
                let usual = usual
                    .map(|(op, ns)| format!("; the device itself took {} a {op}", duration(ns)));
                (
                    format!("{whose} cgroup's I/O limit"),
                    vec![limited.map(|it| it + &usual.unwrap_or_default())],
                )
            }
            FindingKind::CpuLimit => (format!("{whose} cgroup's CPU quota"), vec![limited]),
            FindingKind::Memory | FindingKind::Swap => {
                let what = if source.kind == FindingKind::Swap { "swapping, under " } else { "" };
                let root = match cgroup {
                    Some(_) => format!("{what}{whose} cgroup's memory limit"),
                    None => format!("{what}a shortage of memory"),
                };
                let pages = match (source.kind, device) {
                    (FindingKind::Swap, Some(device)) => Some(format!("The swap is on {device}")),
                    _ => file.as_ref().map(|file| format!("It read back evicted pages of {file}")),
                };
                (root, vec![limited, pages])
            }
            FindingKind::Cpu => match who {
                Some(who) => {
                    let had = format!("{who} had that CPU for {share:.0}% of the wait{next}");
                    (format!("{who}, which had its CPU"), vec![Some(had)])
                }
                None => {
                    let own = "Its own threads had the CPUs that it can use".to_owned();
                    ("waiting for a CPU".into(), vec![Some(own).filter(|_| self.doubt().is_none())])
                }
            },
            FindingKind::RemoteFs => {
                let kind = source.note.filesystem.as_deref().unwrap_or("remote");
                let root = match mount {
                    Some(mount) => format!("the {kind} mount {mount}"),
                    None => format!("a {kind} filesystem"),
                };
                let server = who.or(address.as_deref().map(String::from));
                let server = server.map_or("Its server".into(), |it| format!("Its server, {it},"));
                let how = match (case.was_unanswered(), case.lasts) {
                    (true, true) => "does not answer".into(),
                    (true, false) => format!("did not answer for {}", duration(case.longest)),
                    (false, _) => format!(
                        "is slow: it answers, in {} on average",
                        duration(case.lost / case.count.max(1))
                    ),
                };
                (root, vec![Some(format!("{server} {how}"))])
            }
            FindingKind::Stopped => {
                let root = match (cgroup, &source.note.signal, who) {
                    (Some(cgroup), ..) => format!("the freezing of {cgroup}"),
                    (_, Some(signal), Some(who)) => format!("{signal} from {who}"),
                    (_, Some(signal), None) => signal.to_string(),
                    (_, None, Some(who)) => format!("a debugger, {who}"),
                    (_, None, None) => "being stopped".into(),
                };
                (root, vec![])
            }
            FindingKind::Backpressure => {
                let who = who.map(|who| format!(", read by {who}")).unwrap_or_default();
                let what = if address.is_some() { "connection" } else { "pipe or socket" };
                (
                    format!("a full {what}{}{who}", with(" to ", address)),
                    vec![self.other_end("reader")],
                )
            }
            FindingKind::Peer => {
                let who = who.unwrap_or("a server".into());
                (
                    format!("waiting for answers from {who}{}", with(" at ", address)),
                    vec![self.other_end("server")],
                )
            }
            FindingKind::Frozen => match (mount, device) {
                (Some(mount), _) => (format!("{mount}, which was frozen"), vec![]),
                (None, Some(device)) if source.note.filesystem.is_some() => {
                    (format!("the filesystem on {device}, which was frozen"), vec![])
                }
                (None, Some(device)) => (format!("{device}, which was suspended"), vec![]),
                (None, None) => ("a frozen filesystem".into(), vec![]),
            },
            FindingKind::Lock => self.lock(who),
            FindingKind::Errors => {
                let errors = case
                    .errors
                    .ranked()
                    .into_iter()
                    .map(|(name, count)| format!("{count} with {name}"));
                let op = case
                    .work
                    .top()
                    .map(|it| format!(", mostly {}", plural(it.0)))
                    .unwrap_or_default();
                let noun = if case.count == 1 { "request" } else { "requests" };
                let all = Vec::from_iter(errors).join(", ") + &op + &with(" of ", file);
                (format!("{} {noun} failed on {disk}", case.count), vec![Some(all)])
            }
            FindingKind::Unknown => match &source.note.function {
                Some(function) => (format!("a wait in the kernel's {function}"), vec![]),
                None => ("a wait whose cause is not known".into(), vec![]),
            },
        };
        (root, sentences.into_iter().flatten().map(|it| it + ".").collect())
    }

    /// The root, and what the neighbour's requests were.
    fn neighbour(&self, who: Option<&str>, disk: &str) -> (String, String) {
        let work = self.case.work.top().copied();
        let root = match (work, who) {
            (Some((_, Origin::Resync)), _) => format!("a RAID check or rebuild on {disk}"),
            (Some((Op::Discard, _)), Some(who)) if self.culprit.pid.is_some() => {
                format!("discards by {who} on {disk}")
            }
            (Some((Op::Discard, _)), _) => format!("the filesystem's discards on {disk}"),
            (_, Some(who)) if self.group.source.kind == FindingKind::Dirty => {
                format!("the dirty pages of {who} on {disk}")
            }
            (_, Some(who)) => format!("a neighbour on {disk}, {who}"),
            (_, None) => format!("requests on {disk} whose owner is not known"),
        };
        let what = work.map(|(op, origin)| match origin {
            Origin::Writeback => "writeback".into(),
            Origin::Swap => "swapping".into(),
            _ => plural(op),
        });
        (
            root,
            what.map(|it| format!(", with {it}{}", with(" of ", &self.culprit.file)))
                .unwrap_or_default(),
        )
    }

    /// What the holder, reader or server did meanwhile.
    fn other_end(&self, role: &str) -> Option<String> {
        let did = match self.case.roots.top()? {
            Root::Running => "was computing meanwhile",
            Root::Idle => "was asleep meanwhile, and not held up itself",
            Root::Cycle => "was waiting for the waiter: a deadlock",
            _ => return None,
        };
        Some(format!("The {role} {did}"))
    }

    fn lock(&self, who: Option<String>) -> (String, Vec<Option<String>>) {
        let file =
            with(" on ", &self.culprit.file) + &with(", at the server ", &self.culprit.address);
        let lock = match self.group.source.note.lock.as_deref() {
            Some("flock" | "fcntl" | "file") => format!("a file lock{file}"),
            Some("inode") => format!("the inode lock{file}"),
            Some("address space") => "the lock on its address space".into(),
            Some("futex") => "a mutex".into(),
            Some(kind) => format!("a {kind} of the kernel's"),
            None => "a lock".into(),
        };
        (
            lock + &who.map(|who| format!(", held by {who}")).unwrap_or_default(),
            vec![self.other_end("holder")],
        )
    }

    /// With `against_alone`, also what they would have taken.
    fn latency(&self, against_alone: bool) -> Option<String> {
        let Requests { count, latency, due } = self.case.requests;
        // Where it mostly waited before it had a request, their latency would mislead.
        let count = if latency >= self.case.lost / 2 { count } else { 0 };
        let [mean, alone] = [latency, due].map(|sum| sum.checked_div(count).map(duration));
        let alone = alone.filter(|_| against_alone && due < latency / 2);
        let alone = alone.map(|due| format!(", where {due} would do")).unwrap_or_default();
        Some(format!("The requests that it waited for took {} each{alone}", mean?))
    }

    fn waits(&self, through: &[Between]) -> Option<String> {
        let case = self.case;
        let longest = duration(case.longest.min(case.lost));
        let mut text = match case.count {
            _ if self.group.source.kind == FindingKind::Errors => return None,
            ..=1 => format!("It was one wait of {longest}"),
            count => format!("It was {count} waits of up to {longest}"),
        };
        if let Some(first) = through.first() {
            text += &format!(", through {}", task(&first.comm, first.tid));
            text += if through.len() > 1 { " and others" } else { "" };
        }
        match case.calls.above(case.lost / 4) {
            Some((call, Some(file))) => text += &format!(", in {call}({file})"),
            Some((call, None)) => text += &format!(", in {call}"),
            None => {}
        }
        Some(text + if case.lasts { ", and it goes on." } else { "." })
    }

    /// Why it is not certain, and what would settle it.
    fn doubt(&self) -> Option<&'static str> {
        let (source, case, run) = (&self.group.source, self.case, &self.measure.run);
        let is_thin = case.doubtful > case.lost / 4 * 3;
        Some(match source.kind {
            FindingKind::Unknown if run.features.reasons_only => {
                "This recording has no causes; a new one would."
            }
            FindingKind::Unknown if !run.features.why => "--why and --stacks would say more.",
            FindingKind::Unknown => "--stacks would show where it waits.",
            FindingKind::Lock if is_thin && !run.features.why => {
                "--why would show what the holder was doing."
            }
            FindingKind::Lock if is_thin => {
                "What held the holder up was not seen; --stacks would show the lock."
            }
            FindingKind::Peer if is_thin => {
                "Whether that server was slow, or is a long poll, can be seen only on its machine."
            }
            FindingKind::Backpressure if is_thin => "Who should read it was not found.",
            FindingKind::Cpu if is_thin => {
                "Who had the CPU was not seen: it may be interrupts, or a hypervisor."
            }
            FindingKind::Neighbour if source.culprit.is_none() => {
                "Pages that were dirtied before the run have no owner; a longer --duration would name it."
            }
            FindingKind::Neighbour if run.missing.contains(Feature::Writeback) => {
                "This kernel hides who dirtied pages; `iowatch doctor` says why."
            }
            FindingKind::Neighbour if is_thin => {
                "Its requests were hardly seen with the device to themselves; a --duration that covers a quiet time would settle it."
            }
            FindingKind::Device if is_thin && !source.steady => {
                "Only its own requests slowed, and not by much, as when they stop hitting a cache; --calls would show whether its work changed."
            }
            FindingKind::Device | FindingKind::Journal | FindingKind::Dirty if is_thin => {
                "The wait's device is inferred or unknown; --calls would name its file."
            }
            _ => return None,
        })
    }
}
