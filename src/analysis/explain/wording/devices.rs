//! The words for a root on a device.

use super::super::disk_causes::DiskCause;
use super::super::rules::{is_notable, share};
use super::{RootWording, Wording, plural, with};
use crate::model::units::{count, duration, task};
use crate::model::{AwaitedRequests, Detail, FindingKind as Kind, Op, Origin};

impl Wording<'_> {
    fn commits(&self) -> Option<String> {
        let time = self.impact.paths.sum(|path| path.kind == Kind::Journal);
        let percent = (share(time, self.impact.lost) * 100.0) as u8;
        is_notable(time, self.impact.lost)
            .then(|| format!("{percent}% of the wait was for commits of the filesystem's journal"))
    }

    pub(super) fn on_device(&self, cause: &DiskCause) -> RootWording {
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
            let who =
                self.who().or(suspect.map(|thread| task(&thread.process_comm, thread.process.pid)));
            let files = self.culprits_files();
            let verb = match neighbour.class.op {
                Op::Read => Some(", reading "),
                Op::Write => Some(", writing to "),
                _ => None,
            };
            // The files are named once: in the headline if they fit its sentence.
            let verb = verb.filter(|_| kind == Kind::Neighbour && who.is_some());
            let doing = verb.map(|verb| with(verb, &files)).unwrap_or_default();
            let files = files.or(neighbour.file.clone()).filter(|_| verb.is_none());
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
                (.., Some(who)) => format!("a neighbour on {disk}, {who}{doing}"),
                (.., None) => format!("requests on {disk} whose owner is not known"),
            };
            let work = match neighbour.class.origin {
                Origin::Writeback => "writeback".into(),
                Origin::Swap => "swapping".into(),
                _ => plural(neighbour.class.op),
            };
            let (who, percent) = (who.unwrap_or("They".into()), (neighbour.share * 100.0) as u8);
            let rest = with(" of ", &files) + &with("; next came ", &neighbour.runner_up);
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
            _ if cause.is_unowned => (
                format!("writing dirty pages to {disk}"),
                vec![latency, Some("It is not known which program dirtied most of them".into())],
            ),
            _ => (
                format!(
                    "{} I/O on {disk}",
                    if self.path.is_direct { "its own" } else { "another program's" }
                ),
                vec![latency, self.commits()],
            ),
        }
    }
}
