//! Makes a problem's finding: its kind, its victims, its culprit and its figures.

use super::disk_causes::DiskCause;
use super::impacts::Impact;
use super::problems::{Problem, is_normal_cpu_sharing};
use super::recent_waits::{NamedTask, WaitPath};
use super::remedies::{Remedy, RemedyInput};
use super::rules::{exceeds, is_notable, share, slowest_healthy};
use super::wording;
use crate::analysis::measure::Measure;
use crate::model::{
    Blamed, Detail, Finding, FindingKind as Kind, Note, Op, Root, Severity, Victim, VictimReplies,
};

/// How many threads between the victim and the root are listed, and how many further victims.
const MAX_THROUGH: usize = 8;
const MAX_OTHER_VICTIMS: usize = 32;
/// The culprit's name when the filesystem is trimming what was deleted.
const DISCARDS: &str = "(discards)";

pub fn finding(problem: &Problem, measure: &Measure) -> Finding {
    let (impact, (from_ns, to_ns)) = (&problem.victims[0], problem.during());
    // A victim at the far end of a chain has no evidence of its own on the device.
    let disk =
        problem.victims.iter().find_map(|impact| impact.disk.as_ref()).map(|(_, disk)| &**disk);
    let kind = kind(problem, disk);
    let paths = impact.paths.by(|path| (path.kind == kind || disk.is_some()).then(|| path.clone()));
    let path = &paths
        .top()
        .or(impact.paths.top())
        .unwrap_or_else(|| WaitPath::new(kind, Root::Unknown).into());
    let through =
        impact.paths.by(|path| path.through.clone()).ranked().into_iter().take(MAX_THROUGH);
    let usual_ns = impact.usual_reply.filter(|&usual| {
        !problem.is_incident || exceeds(impact.replies.longest as f64, usual as f64)
    });
    let (count, slow) = (impact.replies.count, impact.replies.slow);
    let worst_ns =
        impact.replies.longest.max(if kind == Kind::Application { impact.longest } else { 0 });
    let finding = Finding {
        detail: match (kind, path.end) {
            (Kind::RemoteFs, _) if impact.mostly(|path| path.is_unanswered) => Some(Detail::Paused),
            (Kind::RemoteFs, _) => Some(Detail::Slower),
            (Kind::Application, Root::Running) => Some(Detail::Computing),
            (Kind::Application, _) => Some(Detail::Waiting),
            (Kind::Memory, _) if impact.mostly(WaitPath::is_compaction) => Some(Detail::Compaction),
            (Kind::Errors, _) => problem.full_pool(measure).map(|_| Detail::Full),
            _ => disk.and_then(|disk| disk.detail),
        },
        victim: victim(impact, measure),
        also: problem.victims[1..]
            .iter()
            .filter_map(|other| victim(other, measure))
            .take(MAX_OTHER_VICTIMS)
            .collect(),
        culprit: Some(blamed(problem, kind, path, disk, measure))
            .filter(|culprit| *culprit != Blamed::default()),
        replies: (worst_ns > 0).then_some(VictimReplies { count, slow, usual_ns, worst_ns }),
        requests: disk.and_then(|disk| disk.requests),
        lock: impact
            .paths
            .by(|path| path.lock.clone())
            .top()
            .filter(|_| is_notable(impact.paths.sum(|path| path.lock.is_some()), impact.lost)),
        through: through
            .filter(|_| {
                is_notable(2 * impact.paths.sum(|path| !path.through.is_empty()), impact.lost)
            })
            .map(|(task, _)| task)
            .collect(),
        held_ns: impact.held,
        lost_ns: impact.lost,
        count: if kind == Kind::Errors {
            problem.victims.iter().map(|victim| victim.count).sum()
        } else {
            impact.count.max(1)
        },
        example: impact.example.as_ref().map(|(_, example)| example.clone()),
        ..Finding::plain(kind, String::new(), String::new(), (from_ns, to_ns))
    };
    let finding = finding.with_severity(if problem.is_incident {
        Severity::Incident
    } else {
        Severity::Bottleneck
    });
    let culprit = &finding.culprit.clone().unwrap_or_default();
    let facts = RemedyInput { finding: &finding, culprit, problem, impact, path, disk, measure };
    let realtime = (kind == Kind::Cpu && facts.has_realtime_rival()).then_some(Detail::Realtime);
    let Remedy { text: remedy, commands, undo } = facts.remedy();
    let finding = Finding { detail: finding.detail.or(realtime), ..finding };
    let (text, evidence, certain) = wording::describe(problem, path, disk, &finding, measure);
    Finding { text, evidence, certain, remedy: Some(remedy), commands, undo, ..finding }
}

/// An incident's `finding` again for each of its further victims, with that victim's own figures.
pub fn for_other_victims(first: &Finding, problem: &Problem, measure: &Measure) -> Vec<Finding> {
    let for_victim = |at: usize| {
        let mut problem = problem.clone();
        problem.victims[..=at].rotate_right(1);
        problem.is_incident &= !is_normal_cpu_sharing(&problem.root, &problem.victims[0], measure);
        Finding { id: first.id, open: first.open, ..finding(&problem, measure) }
    };
    (1..problem.victims.len()).take(MAX_OTHER_VICTIMS).map(for_victim).collect()
}

fn kind(problem: &Problem, disk: Option<&DiskCause>) -> Kind {
    let (impact, met) =
        (&problem.victims[0], |kind| problem.victims[0].paths.sum(|path| path.kind == kind));
    let is_own_work =
        |disk: &DiskCause| !disk.is_incident && disk.detail.is_none() && disk.kind != Kind::Unknown;
    // Blaming the journal implies that the disk is fine. That cannot be said once replies are slow.
    let is_quick = |disk: &DiskCause| {
        impact.replies.slow == 0
            && disk.slowness < 1.0
            && disk.requests.is_none_or(|requests| requests.mean_ns < slowest_healthy(0))
    };
    match disk {
        Some(disk)
            if (is_own_work(disk) || disk.kind == Kind::Neighbour)
                && impact.mostly(|path| path.kind == Kind::Dirty) =>
        {
            Kind::Dirty
        }
        // A journal's commit is only part of a sync.
        Some(disk)
            if is_own_work(disk) && is_quick(disk) && met(Kind::Journal) > impact.lost / 3 =>
        {
            Kind::Journal
        }
        Some(disk) => disk.kind,
        None => impact.paths.by(|path| Some(path.kind)).top().unwrap_or(problem.root.kind),
    }
}

fn victim(impact: &Impact, measure: &Measure) -> Option<Victim> {
    let NamedTask { who, cgroup, .. } = impact.processes.top()?;
    let (threads, processes) = (impact.threads.notable(), impact.processes.notable());
    let service = cgroup.as_deref().and_then(|cgroup| measure.service_name(cgroup));
    Some(Victim {
        pid: who.pid,
        comm: who.comm,
        cgroup,
        service,
        threads,
        processes,
        held_ns: impact.held,
    })
}

fn blamed(
    problem: &Problem,
    kind: Kind,
    path: &WaitPath,
    disk: Option<&DiskCause>,
    measure: &Measure,
) -> Blamed {
    let impact = &problem.victims[0];
    let is_named = |note: &Note| note.mount.is_some() || note.cgroup.is_some();
    let note = impact
        .paths
        .by(|path| Some(path.note.clone()).filter(is_named))
        .top()
        .unwrap_or(path.note.clone());
    let percent = |share: f64| Some((share * 100.0) as u8);
    if let Some(DiskCause { device, neighbour, .. }) = disk {
        let on_device = Blamed { device: measure.devices.name(Some(*device)), ..Blamed::default() };
        let Some(neighbour) = neighbour.as_ref().filter(|_| kind != Kind::Unknown) else {
            return on_device;
        };
        let owner = neighbour.owner.as_ref();
        let (program, kernel_thread) =
            (owner.filter(|thread| !thread.kernel), owner.filter(|thread| thread.kernel));
        let (cgroup, (folder, files)) =
            (program.and_then(|owner| owner.cgroup.clone()), neighbour.folder.clone().unzip());
        // `neighbour` describes one period only. It may have used more files in the other periods.
        let files = files.zip(folder.as_ref()).zip(measure.devices.get(*device)).map(
            |((seen, folder), state)| {
                state.load.files.count(neighbour.program, folder, problem.during()).max(seen)
            },
        );
        let path = neighbour.file.clone().or(folder);
        return Blamed {
            pid: program.and_then(|owner| owner.process.pid),
            comm: match kernel_thread {
                Some(_) if neighbour.class.op == Op::Discard => Some(DISCARDS.into()),
                // A kworker does work for others, so its name says nothing.
                _ => owner
                    .map(|thread| thread.process_comm.clone())
                    .filter(|comm| !comm.starts_with("kworker/")),
            },
            service: cgroup.as_deref().and_then(|cgroup| measure.service_name(cgroup)),
            path: path.map(|path| measure.threads.services.path_for(cgroup.as_deref(), &path)),
            files,
            cgroup,
            file: neighbour.file.clone(),
            percent: percent(neighbour.share),
            ..on_device
        };
    }
    // Among the threads that take turns at a lock, the one from another service is the culprit.
    let party = problem.root.party;
    let is_alike = |other: &WaitPath| kind != Kind::Application || other.end == path.end;
    let culprits = impact.paths.by(|path| {
        path.culprit.clone().filter(|task| {
            is_alike(path) && (kind != Kind::Cpu || party == 0 || task.service == party)
        })
    });
    let other_service = culprits
        .by(|task| (task.service != impact.service.id).then(|| task.clone()))
        .top_above(culprits.sum(|_| true) / 20);
    let culprit = other_service
        .or(culprits.top())
        .filter(|_| kind != Kind::Cpu || impact.mostly(|path| path.culprit.is_some()));
    let files = impact.paths.by(|path| path.subject.clone());
    let pool = problem.full_pool(measure).filter(|_| kind == Kind::Errors);
    let culprits_cgroup = culprit.as_ref().and_then(|task| task.cgroup.clone());
    let cgroup = note.cgroup.clone().or(culprits_cgroup.filter(|_| kind != Kind::Stopped));
    let file = problem.root.file.clone().or(files.top_above(impact.paths.sum(|_| true) / 4));
    // The file is one that the victim waited for, so its path is given as the victim sees it.
    let victims = impact.processes.top().and_then(|process| process.cgroup);
    Blamed {
        pid: culprit.as_ref().and_then(|task| task.who.pid),
        tid: culprit.as_ref().and_then(|task| task.who.tid),
        comm: culprit.as_ref().map(|task| task.who.comm.clone()),
        percent: percent(share(impact.culprit_cpu, impact.lost))
            .filter(|_| kind == Kind::Cpu && culprit.is_some()),
        service: cgroup.as_deref().and_then(|cgroup| measure.service_name(cgroup)),
        cgroup,
        device: measure.devices.name(pool.or(impact.paths.by(|path| path.device).top())),
        path: file.as_ref().map(|file| measure.threads.services.path_for(victims.as_deref(), file)),
        files: None,
        file,
        mount: note.mount.clone(),
        limit: note.limit.clone(),
        address: note.address.clone(),
    }
}
