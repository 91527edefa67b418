//! Puts a finding into words: who was held up for how long by what, and the figures for it.

mod devices;
mod doubts;
mod names;
mod others;

use super::disk_causes::DiskCause;
use super::impacts::Impact;
use super::problems::Problem;
use super::recent_waits::WaitPath;
use crate::analysis::measure::Measure;
use crate::model::units::{duration, task};
use crate::model::{
    Blamed, ChainLock, Finding, FindingKind as Kind, Name, Op, TaskName, VictimReplies,
};

/// A finding's text, its evidence, and whether it is certain. `path` is the path of most of the
/// wait time.
pub fn describe(
    problem: &Problem,
    path: &WaitPath,
    disk: Option<&DiskCause>,
    finding: &Finding,
    measure: &Measure,
) -> (String, String, bool) {
    let (impact, kind) = (&problem.victims[0], finding.kind);
    let culprit = &finding.culprit.clone().unwrap_or_default();
    let wording = Wording { problem, impact, path, disk, finding, culprit, measure };
    let ((root, mut evidence), doubt) = (wording.root(), wording.doubt());
    evidence.extend([wording.waits(), wording.lock(), wording.others()].into_iter().flatten());
    if let gap @ 1.. = measure.gap_so_far()
        && kind != Kind::Errors
    {
        evidence.push(format!("Events are missing for {}, which is not counted", duration(gap)));
    }
    if impact.service.is_descendant {
        evidence.push(
            "It descends from the process that --pid selects; --children adds its figures".into(),
        );
    }
    evidence.extend(doubt.clone());
    (wording.headline(&root), evidence.join(". ") + ".", doubt.is_none())
}

fn with(before: &str, name: &Option<Name>) -> String {
    name.as_ref().map(|name| format!("{before}{name}")).unwrap_or_default()
}

fn plural(op: Op) -> String {
    if op == Op::Flush { "flushes".into() } else { format!("{op}s") }
}

fn thread(TaskName { pid, tid, comm }: &TaskName) -> String {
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

struct Wording<'a> {
    problem: &'a Problem,
    impact: &'a Impact,
    /// The path of most of the wait time.
    path: &'a WaitPath,
    disk: Option<&'a DiskCause>,
    finding: &'a Finding,
    culprit: &'a Blamed,
    measure: &'a Measure,
}

/// What held the victim up, and the sentences that show it.
type RootWording = (String, Vec<Option<String>>);

impl Wording<'_> {
    fn headline(&self, root: &str) -> String {
        let (finding, held) = (self.finding, duration(self.impact.held));
        let who = finding.victim.as_ref().map(|victim| self.victim(victim));
        if finding.kind == Kind::Errors {
            return format!("{root}{}.", who.map(|who| format!(", for {who}")).unwrap_or_default());
        }
        let (who, run) = (who.unwrap_or_default(), &self.measure.run);
        match finding
            .replies
            .as_ref()
            .filter(|_| self.impact.has_late_replies() || finding.kind == Kind::Application)
        {
            _ if finding.steady => {
                let observed =
                    (self.measure.now - run.from).saturating_sub(self.measure.gap_so_far());
                format!("{who} spent {held} of {} on {root}.", duration(observed))
            }
            Some(VictimReplies { worst_ns, usual_ns, .. }) => {
                let usual = usual_ns.map(|ns| format!(", against {} usually", duration(ns)));
                let worst = duration(*worst_ns);
                format!(
                    "{who} was held up for {held} by {root}. Its replies took up to {worst}{}.",
                    usual.unwrap_or_default()
                )
            }
            None => format!("{who} was held up for {held} by {root}."),
        }
    }

    fn root(&self) -> (String, Vec<String>) {
        let (root, sentences) =
            self.disk.map_or_else(|| self.off_device(), |cause| self.on_device(cause));
        (root, sentences.into_iter().flatten().collect())
    }

    fn waits(&self) -> Option<String> {
        let Finding { kind, count, through, lock, victim, replies, steady, .. } = self.finding;
        let (impact, noun) = (
            self.impact,
            if *kind == Kind::Application { ["reply", "replies"] } else { ["wait", "waits"] },
        );
        let mut text = match (kind, count) {
            (Kind::Errors, _) => return None,
            (_, ..=1) => format!("It was one {} of {}", noun[0], duration(impact.longest)),
            _ => format!("It was {count} {} of up to {}", noun[1], duration(impact.longest)),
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
        if let Some(call) = impact.paths.by(|path| path.call).top() {
            let files =
                impact.paths.by(|path| path.file.clone().filter(|_| path.call == Some(call)));
            text += &files.top().map_or(format!(", in {call}"), |file| {
                format!(
                    ", in {call}({}{})",
                    self.victims_path(&file),
                    if files.notable() > 1 { " and others" } else { "" }
                )
            });
        }
        text += if impact.is_ongoing { ", and it goes on" } else { "" };
        if let Some(VictimReplies { usual_ns: Some(usual), slow: 0, .. }) =
            replies.as_ref().filter(|_| *steady)
        {
            text += &format!(". It answers in {}, and no reply was slow", duration(*usual));
        }
        Some(text)
    }

    fn lock(&self) -> Option<String> {
        let ChainLock { lock: kind, file, holder } = self.finding.lock.as_ref()?;
        let file = &file.as_ref().map(|file| self.victims_path(file));
        Some(format!(
            "That was under {}",
            lock(kind.as_deref(), &with(" on ", file), holder.as_ref().map(thread))
        ))
    }

    fn others(&self) -> Option<String> {
        let (first, more) = (self.finding.also.first()?, self.problem.victims.len() - 2);
        let more = if more > 0 { format!(", and {more} more") } else { String::new() };
        Some(format!(
            "It also held up {} for {}{more}",
            self.victim(first),
            duration(first.held_ns)
        ))
    }
}
