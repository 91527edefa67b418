//! The words for what the evidence leaves open.

use super::super::disk_causes::Doubt;
use super::Wording;
use crate::model::{Feature, FindingKind as Kind};

impl Wording<'_> {
    /// A sentence on what is undetermined, and how to find out.
    pub(super) fn doubt(&self) -> Option<String> {
        let (kind, run, lacks_evidence) =
            (self.finding.kind, &self.measure.run, self.impact.mostly(|path| path.is_doubtful));
        let (open, next_step) = match (kind, self.disk.and_then(|disk| disk.doubt)) {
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
            (Kind::Unknown, _) if run.missing.contains(Feature::WaitSites) => {
                ("the cause, which this run lacks", "A run that has wait_sites would say more")
            }
            (Kind::Unknown, _) if !run.features.why => {
                ("the cause", "--why and --stacks would say more")
            }
            (Kind::Unknown, _) => ("the cause", "--stacks would show where it waits"),
            (Kind::Lock, _)
                if self.impact.mostly(|path| path.may_be_harmless && path.is_routine) =>
            {
                (
                    "whether it is a standby, since it has waited from before the run",
                    "--pid for it would count the wait as an incident",
                )
            }
            (Kind::Lock, _) if lacks_evidence && !run.features.why => {
                ("what the holder was doing", "--why would show that")
            }
            (Kind::Lock, _) if lacks_evidence => {
                ("what held the holder up", "--stacks would show the lock")
            }
            (Kind::Application, _) if lacks_evidence => (
                "what those threads waited for",
                "The end of the wait, or the server's own log, would show that",
            ),
            (Kind::Peer, _) if lacks_evidence => (
                "whether that server was slow, or this is a long poll",
                "iowatch on its machine would settle it",
            ),
            (Kind::RemoteFs, _) if self.culprit.mount.is_none() => {
                ("which mount it is", "`findmnt --target` with the file's path would show that")
            }
            (Kind::Backpressure, _) if lacks_evidence => {
                ("who should read it", "`ss -p` or `lsof` would show that")
            }
            (Kind::Cpu, _) if lacks_evidence => (
                "who had the CPU; it may be interrupts, or a hypervisor",
                "`mpstat -P ALL 1` would show those",
            ),
            (Kind::Cpu, _)
                if self.finding.steady && self.impact.mostly(|path| path.is_unjudged) =>
            {
                (
                    "whether it is a job that gives way, since it has hardly been seen to run",
                    "--pid for it would count the wait as an incident",
                )
            }
            (Kind::Neighbour, _) if self.culprit.comm.is_none() => (
                "who dirtied those pages, before the run",
                "A longer --duration would name the writer",
            ),
            (Kind::Neighbour, _) if run.missing.contains(Feature::Writeback) => {
                ("who dirtied pages, which this kernel hides", "`iowatch doctor` says why")
            }
            (Kind::Device | Kind::Journal | Kind::Dirty, _) if lacks_evidence => {
                ("the wait's device", "--calls would name its file")
            }
            (Kind::Device, _)
                if self.finding.steady
                    && self.impact.replies.slow > 0
                    && self
                        .disk
                        .is_some_and(|disk| disk.slowness < 1.0 && disk.detail.is_none()) =>
            {
                (
                    "whether the disk has always taken that long, since some replies were slow",
                    "`iowatch diff` with a recording of a good time would settle it",
                )
            }
            _ => return None,
        };
        Some(format!("Undetermined: {open}. {next_step}"))
    }
}
