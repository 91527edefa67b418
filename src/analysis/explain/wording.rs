//! Puts a story into words and fields: who was held up for how long by what, and the figures for it.

use super::cases::Case;
use super::disks::{DiskCause, Doubt};
use super::incidents::Story;
use super::remedies;
use super::rules::{exceeds, is_notable, share};
use super::tally::Tally;
use super::waits::{Party, Path};
use crate::analysis::measure::{Measure, cgroups};
use crate::model::units::{count, duration, task};
use crate::model::{
    AwaitedRequests, Between, Blamed, Detail, DeviceId, Feature, Finding, FindingKind as Kind,
    LockOnTheWay, Name, Note, Op, Origin, Root, Severity, Victim, VictimReplies,
};

/// The threads between, and the further victims, that are listed.
const THROUGH: usize = 8;
const ALSO: usize = 32;
/// The name of a culprit that is the filesystem, trimming what was deleted.
const DISCARDS: &str = "(discards)";

pub fn finding(story: &Story, measure: &Measure) -> Finding {
    let (case, (from_ns, to_ns)) = (&story.victims[0], story.during());
    // A victim at the far end of a chain has no evidence of its own on the device.
    let disk = story.victims.iter().find_map(|case| case.disk.as_ref()).map(|(_, disk)| &**disk);
    let kind = kind(story, disk);
    let paths = case.paths.by(|path| (path.kind == kind || disk.is_some()).then(|| path.clone()));
    let path =
        &paths.top().or(case.paths.top()).unwrap_or_else(|| Path::new(kind, Root::Unknown).into());
    let through = case.paths.by(|path| path.through.clone()).ranked().into_iter().take(THROUGH);
    let usual_ns = case
        .usual_reply
        .filter(|&usual| !story.is_incident || exceeds(case.replies.longest as f64, usual as f64));
    let (count, slow) = (case.replies.count, case.replies.slow);
    let worst_ns =
        case.replies.longest.max(if kind == Kind::Application { case.longest } else { 0 });
    let finding = Finding {
        detail: match (kind, path.end) {
            (Kind::RemoteFs, _) if case.mostly(|path| path.is_unanswered) => Some(Detail::Paused),
            (Kind::RemoteFs, _) => Some(Detail::Slower),
            (Kind::Application, Root::Running) => Some(Detail::Computing),
            (Kind::Application, _) => Some(Detail::Waiting),
            (Kind::Errors, _) => full_pool(story, measure).map(|_| Detail::Full),
            _ => disk.and_then(|disk| disk.detail),
        },
        victim: victim(case),
        also: story.victims[1..].iter().filter_map(victim).take(ALSO).collect(),
        culprit: Some(blamed(story, kind, path, disk, measure))
            .filter(|it| *it != Blamed::default()),
        replies: (worst_ns > 0).then_some(VictimReplies { count, slow, usual_ns, worst_ns }),
        requests: disk.and_then(|disk| disk.requests),
        lock: case
            .paths
            .by(|path| path.lock.clone())
            .top()
            .filter(|_| is_notable(case.paths.sum(|path| path.lock.is_some()), case.lost)),
        through: through
            .filter(|_| is_notable(2 * case.paths.sum(|it| !it.through.is_empty()), case.lost))
            .map(|it| it.0)
            .collect(),
        held_ns: case.held,
        lost_ns: case.lost,
        count: if kind == Kind::Errors {
            story.victims.iter().map(|it| it.count).sum()
        } else {
            case.count.max(1)
        },
        example: case.example.as_ref().map(|(_, example)| example.clone()),
        ..Finding::plain(kind, String::new(), String::new(), (from_ns, to_ns))
    };
    let finding = finding.with_severity(if story.is_incident {
        Severity::Incident
    } else {
        Severity::Bottleneck
    });
    let culprit = &finding.culprit.clone().unwrap_or_default();
    let words = Words { story, case, path, disk, finding: &finding, culprit, measure };
    let ((root, mut evidence), doubt) = (words.root(), words.doubt());
    evidence.extend([words.waits(), words.lock(), words.others()].into_iter().flatten());
    if let gap @ 1.. = measure.gap_so_far()
        && kind != Kind::Errors
    {
        evidence.push(format!("Events are missing for {}, which is not counted", duration(gap)));
    }
    if case.service.is_offspring {
        evidence.push(
            "It descends from the process that --pid selects; --children adds its figures".into(),
        );
    }
    evidence.extend(doubt.clone());
    Finding {
        text: words.headline(&root),
        evidence: evidence.join(". ") + ".",
        remedy: Some(remedies::remedy(&finding, path, disk, &measure.run)),
        commands: remedies::commands(&finding),
        certain: doubt.is_none(),
        ..finding.clone()
    }
}

fn kind(story: &Story, disk: Option<&DiskCause>) -> Kind {
    let (case, met) =
        (&story.victims[0], |kind| story.victims[0].paths.sum(|path| path.kind == kind));
    let is_own_work =
        |disk: &DiskCause| !disk.is_incident && disk.detail.is_none() && disk.kind != Kind::Unknown;
    match disk {
        Some(disk)
            if (is_own_work(disk) || disk.kind == Kind::Neighbour)
                && case.mostly(|it| it.kind == Kind::Dirty) =>
        {
            Kind::Dirty
        }
        // A journal's commit is only part of a sync.
        Some(disk)
            if is_own_work(disk) && disk.slowness < 1.0 && met(Kind::Journal) > case.lost / 3 =>
        {
            Kind::Journal
        }
        Some(disk) => disk.kind,
        None => case.paths.by(|path| Some(path.kind)).top().unwrap_or(story.root.kind),
    }
}

fn victim(case: &Case) -> Option<Victim> {
    let Party { who, cgroup, .. } = case.processes.top()?;
    let (threads, processes) = (case.threads.notable(), case.processes.notable());
    Some(Victim { pid: who.pid, comm: who.comm, cgroup, threads, processes, held_ns: case.held })
}

/// `api/812`, or `db.service (postgres/812 and 7 more)`.
fn name(victim: &Victim) -> String {
    let first = task(&victim.comm, victim.pid);
    let service = victim.cgroup.as_deref().filter(|it| cgroups::service(it).is_some());
    let service = service.and_then(|it| cgroups::container(it).or(cgroups::unit(it)));
    match (victim.processes - 1, service) {
        (0, _) => first,
        (more, Some(service)) => format!("{service} ({first} and {more} more)"),
        (more, None) => format!("{first} (and {more} more)"),
    }
}

fn full_pool(story: &Story, measure: &Measure) -> Option<DeviceId> {
    measure.devices.full_pool(story.root.device?, story.during())
}

fn blamed(
    story: &Story,
    kind: Kind,
    path: &Path,
    disk: Option<&DiskCause>,
    measure: &Measure,
) -> Blamed {
    let case = &story.victims[0];
    let is_named = |note: &Note| note.mount.is_some() || note.cgroup.is_some();
    let note = case
        .paths
        .by(|it| Some(it.note.clone()).filter(is_named))
        .top()
        .unwrap_or(path.note.clone());
    let percent = |share: f64| Some((share * 100.0) as u8);
    if let Some(DiskCause { device, neighbour, .. }) = disk {
        let on_device = Blamed { device: measure.devices.name(Some(*device)), ..Blamed::default() };
        let Some(neighbour) = neighbour.as_ref().filter(|_| kind != Kind::Unknown) else {
            return on_device;
        };
        let owner = neighbour.owner.as_ref();
        let (program, kernels) = (owner.filter(|it| !it.kernel), owner.filter(|it| it.kernel));
        return Blamed {
            pid: program.and_then(|owner| owner.process.pid),
            comm: match kernels {
                Some(_) if neighbour.class.op == Op::Discard => Some(DISCARDS.into()),
                // A worker of the kernel's does another's work.
                _ => {
                    owner.map(|it| it.process_comm.clone()).filter(|it| !it.starts_with("kworker/"))
                }
            },
            cgroup: program.and_then(|owner| owner.cgroup.clone()),
            file: neighbour.file.clone(),
            percent: percent(neighbour.share),
            ..on_device
        };
    }
    // Of the threads that take turns at a lock, the stranger has made them wait.
    let party = story.root.party;
    let is_alike = |other: &Path| kind != Kind::Application || other.end == path.end;
    let culprits = case.paths.by(|path| {
        path.culprit
            .clone()
            .filter(|it| is_alike(path) && (kind != Kind::Cpu || party == 0 || it.service == party))
    });
    let stranger = culprits
        .by(|it| (it.service != case.service.id).then(|| it.clone()))
        .top_above(culprits.sum(|_| true) / 20);
    let culprit = stranger
        .or(culprits.top())
        .filter(|_| kind != Kind::Cpu || case.mostly(|it| it.culprit.is_some()));
    let files = case.paths.by(|path| path.subject.clone());
    let pool = full_pool(story, measure).filter(|_| kind == Kind::Errors);
    Blamed {
        pid: culprit.as_ref().and_then(|it| it.who.pid),
        tid: culprit.as_ref().and_then(|it| it.who.tid),
        comm: culprit.as_ref().map(|it| it.who.comm.clone()),
        percent: percent(share(case.taken, case.lost))
            .filter(|_| kind == Kind::Cpu && culprit.is_some()),
        cgroup: note
            .cgroup
            .clone()
            .or(culprit.and_then(|it| it.cgroup).filter(|_| kind != Kind::Stopped)),
        device: measure.devices.name(pool.or(case.paths.by(|path| path.device).top())),
        file: story.root.file.clone().or(files.top_above(case.paths.sum(|_| true) / 4)),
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

fn thread(Between { pid, tid, comm }: &Between) -> String {
    task(comm, tid.or(*pid))
}

fn lock(kind: Option<&str>, place: &str, holder: Option<String>) -> String {
    let lock = match kind {
        Some("flock" | "fcntl" | "file") => format!("a file lock{place}"),
        Some("inode") => format!("the inode lock{place}"),
        Some("address space") => "the lock on its address space".into(),
        Some("futex") => "a mutex".into(),
        Some(kind) => format!("a {kind} of the kernel's"),
        None => "a lock".into(),
    };
    lock + &holder.map(|holder| format!(", held by {holder}")).unwrap_or_default()
}

struct Words<'a> {
    story: &'a Story,
    case: &'a Case,
    /// The one that most of the time took.
    path: &'a Path,
    disk: Option<&'a DiskCause>,
    finding: &'a Finding,
    culprit: &'a Blamed,
    measure: &'a Measure,
}

/// What held the victim up, and the sentences that show it.
type Said = (String, Vec<Option<String>>);

impl Words<'_> {
    fn headline(&self, root: &str) -> String {
        let (finding, held) = (self.finding, duration(self.case.held));
        let who = finding.victim.as_ref().map(name);
        if finding.kind == Kind::Errors {
            return format!("{root}{}.", who.map(|who| format!(", for {who}")).unwrap_or_default());
        }
        let (who, run) = (who.unwrap_or_default(), &self.measure.run);
        match finding
            .replies
            .as_ref()
            .filter(|_| self.case.has_late_replies() || finding.kind == Kind::Application)
        {
            _ if finding.steady => {
                let observed =
                    (self.measure.now - run.from).saturating_sub(self.measure.gap_so_far());
                format!("{who} spent {held} of {} on {root}.", duration(observed))
            }
            Some(VictimReplies { worst_ns, usual_ns, .. }) => {
                let usual = usual_ns.map(|ns| format!("; it usually takes {}", duration(ns)));
                let worst = duration(*worst_ns);
                format!(
                    "{who} answered in up to {worst} for {held}, held up by {root}{}.",
                    usual.unwrap_or_default()
                )
            }
            None => format!("{who} was held up for {held} by {root}."),
        }
    }

    /// `tar/3501`, or `fio/12 (and 15 more)`.
    fn who(&self) -> Option<String> {
        let Blamed { pid, tid, comm, .. } = self.culprit;
        let (first, comm) = (task(comm.as_deref()?, tid.or(*pid)), comm.as_ref()?);
        let named = self
            .case
            .paths
            .by(|it| it.culprit.clone().filter(|it| it.who.comm == *comm).map(|it| it.who.pid));
        Some(
            match self
                .disk
                .and_then(|it| it.neighbour.as_ref())
                .map_or(named.notable(), |it| it.processes)
            {
                0 | 1 => first,
                count => format!("{first} (and {} more)", count - 1),
            },
        )
    }

    /// `dm-3 (vg-pool, thin-pool)`.
    fn device(&self, id: Option<DeviceId>) -> String {
        let Some(state) = id.and_then(|id| self.measure.devices.get(id)) else {
            return "a device that was not seen".into();
        };
        let more = [state.device.mapper.as_deref(), state.layer.as_ref().map(|it| &*it.kind)];
        match Vec::from_iter(more.into_iter().flatten()).join(", ") {
            none if none.is_empty() => state.device.name.to_string(),
            more => format!("{} ({more})", state.device.name),
        }
    }

    fn root(&self) -> (String, Vec<String>) {
        let (root, sentences) =
            self.disk.map_or_else(|| self.off_device(), |it| self.on_device(it));
        (root, sentences.into_iter().flatten().collect())
    }

    fn on_device(&self, cause: &DiskCause) -> Said {
        let (disk, above, kind) =
            (self.device(Some(cause.device)), self.device(cause.above), self.finding.kind);
        let latency = cause.requests.map(|AwaitedRequests { op, mean_ns, usual_ns, .. }| {
            let against =
                if cause.detail == Some(Detail::Member) { "on a twin" } else { "usually" };
            let usual = usual_ns.map(|ns| format!(", against {} {against}", duration(ns)));
            format!(
                "The {} that it waited for took {} each{}",
                plural(op),
                duration(mean_ns),
                usual.unwrap_or_default()
            )
        });
        if let Some(neighbour) = &cause.neighbour {
            let suspect = neighbour.owner.as_ref().filter(|_| kind == Kind::Unknown);
            let who = self.who().or(suspect.map(|it| task(&it.process_comm, it.process.pid)));
            let root = match (neighbour.class.origin, neighbour.class.op, &who) {
                _ if kind == Kind::Unknown => format!("{disk}, or a neighbour on it"),
                (Origin::Resync, ..) => format!("a RAID check or rebuild on {disk}"),
                (_, Op::Discard, Some(who)) if self.culprit.pid.is_some() => {
                    format!("discards by {who} on {disk}")
                }
                (_, Op::Discard, _) => format!("the filesystem's discards on {disk}"),
                (.., Some(who)) if kind == Kind::Dirty => {
                    format!("the dirty pages of {who} on {disk}")
                }
                (.., Some(who)) => format!("a neighbour on {disk}, {who}"),
                (.., None) => format!("requests on {disk} whose owner is not known"),
            };
            let work = match neighbour.class.origin {
                Origin::Writeback => "writeback".into(),
                Origin::Swap => "swapping".into(),
                _ => plural(neighbour.class.op),
            };
            let (who, percent) = (who.unwrap_or("They".into()), (neighbour.share * 100.0) as u8);
            let rest = with(" of ", &neighbour.file) + &with("; next came ", &neighbour.runner_up);
            return (
                root,
                vec![
                    Some(format!(
                        "{who} took {percent}% of the device's time meanwhile, with {work}{rest}"
                    )),
                    latency,
                ],
            );
        }
        let rate = cause.rate.map(|rate| {
            format!(
                "It completed a flat {} requests a second, as it would under a cap",
                count(rate)
            )
        });
        let alone = Some("No other program's load rose with that".to_owned());
        match (kind, cause.detail) {
            (_, Some(Detail::Full)) => (
                format!("the pool {disk}, which is full"),
                vec![Some(format!("Writes to {above} wait for space in it"))],
            ),
            (_, Some(Detail::Member)) => {
                (format!("{disk}, a slow member of {above}"), vec![latency])
            }
            (_, Some(Detail::Amplified)) => {
                (format!("{disk}, which turns each request into several"), vec![latency])
            }
            (_, Some(Detail::Cap)) => {
                (format!("{disk}, which seems to be capped"), vec![latency, rate])
            }
            (_, Some(Detail::Slower)) => {
                (format!("{disk}, which slowed down"), vec![latency, alone, rate])
            }
            (_, Some(_)) if cause.is_silent => {
                (format!("{disk}, which has stopped answering"), vec![])
            }
            (_, Some(_)) => (format!("{disk}, which paused"), vec![latency]),
            (Kind::Journal, _) => {
                (format!("commits of the filesystem's journal on {disk}"), vec![latency])
            }
            (Kind::Queueing, _) => (
                format!("the queue for {disk}"),
                vec![
                    Some("Its requests waited longer for their turn than they were served".into()),
                    latency,
                ],
            ),
            (Kind::Dirty, _) => (
                "the limit on dirty pages".into(),
                vec![Some(format!(
                    "It wrote faster than {disk} takes data, so the kernel slowed it down"
                ))],
            ),
            _ if cause.slowness >= 1.0 => (
                format!("{disk}, which is slow"),
                vec![
                    latency,
                    Some(
                        "A healthy disk is quicker, and this one was no quicker at any time".into(),
                    ),
                ],
            ),
            _ => (
                format!(
                    "{} I/O on {disk}",
                    if self.path.is_direct { "its own" } else { "another program's" }
                ),
                vec![latency],
            ),
        }
    }

    fn off_device(&self) -> Said {
        let (case, note, who) = (self.case, &self.path.note, self.who());
        let Blamed { cgroup, device, file, mount, limit, address, percent, .. } = self.culprit;
        let limited = cgroup.as_ref().map(|cgroup| match limit {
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
                let usual = self.path.device.and_then(|it| self.measure.devices.usual_request(it));
                let usual = usual
                    .map(|(op, ns)| format!("; the device itself took {} a {op}", duration(ns)));
                (
                    format!("{whose} cgroup's I/O limit"),
                    vec![limited.map(|it| it + &usual.unwrap_or_default())],
                )
            }
            Kind::CpuLimit => (format!("{whose} cgroup's CPU quota"), vec![limited]),
            kind @ (Kind::Memory | Kind::Swap) => {
                let what = if kind == Kind::Swap { "swapping, under " } else { "" };
                let root = match cgroup {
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
                        format!("{who}, which had its CPU")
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
                let root = mount
                    .as_ref()
                    .map_or(format!("a {kind} filesystem"), |it| format!("the {kind} mount {it}"));
                let server = who.or(address.as_deref().map(String::from));
                let server = server.map_or("Its server".into(), |it| format!("Its server, {it},"));
                let how = match (self.finding.detail, case.lasts) {
                    _ if self.path.end == Root::Stopped => {
                        format!("was stopped{}", with(" by the freezing of ", &note.cgroup))
                    }
                    (Some(Detail::Paused), true) => "does not answer".into(),
                    (Some(Detail::Paused), false) => {
                        format!("did not answer for {}", duration(case.longest))
                    }
                    _ => {
                        format!("answers in {} on average", duration(case.lost / case.count.max(1)))
                    }
                };
                (root, vec![Some(format!("{server} {how}"))])
            }
            Kind::Stopped => {
                let root = match (cgroup, &note.signal, who) {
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
                        let threads = case.threads.notable();
                        (
                            format!("its client {who}"),
                            format!(
                                "{threads} of its threads waited for {agent}, which was waiting for its client {who}"
                            ),
                        )
                    }
                    (.., Some(agent)) => (
                        "its own waiting".into(),
                        format!("Its requests waited for {agent}, which was asleep"),
                    ),
                    _ => (
                        "its own waiting".into(),
                        "The threads that had its requests were asleep".into(),
                    ),
                };
                (root, vec![Some(did), Some("No disk, CPU or memory wait explains it".into())])
            }
            Kind::Errors => {
                let failures = |key: fn(&(Name, Op)) -> String| {
                    let mut all = Tally::default();
                    self.story
                        .victims
                        .iter()
                        .for_each(|it| all.absorb(&it.paths.by(|it| it.failure.as_ref().map(key))));
                    all
                };
                let errors = failures(|(error, _)| error.to_string()).ranked().into_iter();
                let errors =
                    Vec::from_iter(errors.map(|(name, count)| format!("{count} with {name}")));
                let op = failures(|(_, op)| plural(*op)).top().unwrap_or_default();
                let (count, disk) = (self.finding.count, self.device(self.path.device));
                let pool = full_pool(self.story, self.measure)
                    .map(|it| format!("The pool {} is full", self.device(Some(it))));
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

    fn waits(&self) -> Option<String> {
        let Finding { kind, count, through, lock, victim, replies, steady, .. } = self.finding;
        let (case, noun) = (
            self.case,
            if *kind == Kind::Application { ["reply", "replies"] } else { ["wait", "waits"] },
        );
        let mut text = match (kind, count) {
            (Kind::Errors, _) => return None,
            (_, ..=1) => format!("It was one {} of {}", noun[0], duration(case.longest)),
            _ => format!("It was {count} {} of up to {}", noun[1], duration(case.longest)),
        };
        if let Some(threads @ 2..) = victim.as_ref().map(|victim| victim.threads) {
            text += &format!(", by {threads} threads");
        }
        if let Some(first) =
            through.first().filter(|_| lock.is_none() && *kind != Kind::Application)
        {
            text += &format!(
                ", through {}{}",
                thread(first),
                if through.len() > 1 { " and others" } else { "" }
            );
        }
        if let Some(call) = case.paths.by(|path| path.call).top() {
            let files = case.paths.by(|path| path.file.clone().filter(|_| path.call == Some(call)));
            text += &files.top().map_or(format!(", in {call}"), |file| {
                format!(
                    ", in {call}({file}{})",
                    if files.notable() > 1 { " and others" } else { "" }
                )
            });
        }
        text += if case.lasts { ", and it goes on" } else { "" };
        if let Some(VictimReplies { usual_ns: Some(usual), slow: 0, .. }) =
            replies.as_ref().filter(|_| *steady)
        {
            text += &format!(". It answers in {}, and no reply was slow", duration(*usual));
        }
        Some(text)
    }

    fn lock(&self) -> Option<String> {
        let LockOnTheWay { lock: kind, file, holder } = self.finding.lock.as_ref()?;
        Some(format!(
            "That was under {}",
            lock(kind.as_deref(), &with(" on ", file), holder.as_ref().map(thread))
        ))
    }

    fn others(&self) -> Option<String> {
        let (first, more) = (self.finding.also.first()?, self.story.victims.len() - 2);
        let more = if more > 0 { format!(", and {more} more") } else { String::new() };
        Some(format!("It also held up {} for {}{more}", name(first), duration(first.held_ns)))
    }

    /// What is open, and what would settle it.
    fn doubt(&self) -> Option<String> {
        let (kind, run, is_thin) =
            (self.finding.kind, &self.measure.run, self.case.mostly(|it| it.is_doubtful));
        let (open, settles) = match (kind, self.disk.and_then(|disk| disk.doubt)) {
            (_, Some(Doubt::Neighbour)) => (
                "whether the device is slow, or the neighbour makes it so",
                "A second without that neighbour would settle it",
            ),
            (_, Some(Doubt::Pattern)) => (
                "whether the device slowed down, or the program's pattern changed and its reads now miss a cache",
                "Timing a read of the earlier blocks would settle it",
            ),
            (_, Some(Doubt::OwnLoad)) => (
                "whether the device slowed down, or the program asked more of it",
                "A time at the earlier load would settle it",
            ),
            (_, Some(Doubt::Cap)) => (
                "whether that is a cap, with which it is consistent",
                "The volume's provisioned rate and burst credit would settle it",
            ),
            (_, Some(Doubt::Layer)) => (
                "why that layer kept its requests from the disks below, as a full pool does",
                "`dmsetup status` or /proc/mdstat would settle it",
            ),
            (Kind::Unknown, _) if run.features.reasons_only => {
                ("the cause, which this recording lacks", "A new recording would have it")
            }
            (Kind::Unknown, _) if !run.features.why => {
                ("the cause", "--why and --stacks would say more")
            }
            (Kind::Unknown, _) => ("the cause", "--stacks would show where it waits"),
            (Kind::Lock, _) if self.case.mostly(|it| it.may_be_harmless && it.is_routine) => (
                "whether it is a standby, since it has waited from before the run",
                "--pid for it would count the wait as an incident",
            ),
            (Kind::Lock, _) if is_thin && !run.features.why => {
                ("what the holder was doing", "--why would show that")
            }
            (Kind::Lock, _) if is_thin => {
                ("what held the holder up", "--stacks would show the lock")
            }
            (Kind::Application, _) if is_thin => (
                "what those threads waited for",
                "The end of the wait, or the server's own log, would show that",
            ),
            (Kind::Peer, _) if is_thin => (
                "whether that server was slow, or this is a long poll",
                "iowatch on its machine would settle it",
            ),
            (Kind::RemoteFs, _) if self.culprit.mount.is_none() => {
                ("which mount it is", "`findmnt --target` with the file's path would show that")
            }
            (Kind::Backpressure, _) if is_thin => {
                ("who should read it", "`ss -p` or `lsof` would show that")
            }
            (Kind::Cpu, _) if is_thin => (
                "who had the CPU; it may be interrupts, or a hypervisor",
                "`mpstat -P ALL 1` would show those",
            ),
            (Kind::Neighbour, _) if self.culprit.comm.is_none() => (
                "who dirtied those pages, before the run",
                "A longer --duration would name the writer",
            ),
            (Kind::Neighbour, _) if run.missing.contains(Feature::Writeback) => {
                ("who dirtied pages, which this kernel hides", "`iowatch doctor` says why")
            }
            (Kind::Device | Kind::Journal | Kind::Dirty, _) if is_thin => {
                ("the wait's device", "--calls would name its file")
            }
            _ => return None,
        };
        Some(format!("Undetermined: {open}. {settles}"))
    }
}
