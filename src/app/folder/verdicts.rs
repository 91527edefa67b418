//! The findings of a report on a folder.
//!
//! Stored findings take precedence, since the live run knew more than a recording of a few seconds
//! can. A replay adds their example stalls, and any incidents that were never stored.

use std::cmp::Reverse;

use anyhow::Result;

use super::extent::Span;
use crate::history::HistoryReader;
use crate::model::units::duration;
use crate::model::{Filter, Finding, FindingKind, Nanos, Run, Severity, Snapshot};
use crate::output::text::words::counted;

const MOST_FINDINGS: usize = 64;
/// Programs that wait for I/O for more than 1/5 of the time may be I/O-bound.
const IO_BOUND_DIVISOR: Nanos = 5;

#[derive(Default)]
pub struct Verdicts {
    /// Their times are since the Unix epoch.
    incidents: Vec<Finding>,
    /// The folder is a history, so its incidents already have ids.
    is_history: bool,
    /// The history may have dropped incidents of this time. `left_out` counts those that the
    /// filters hide.
    may_be_incomplete: bool,
    left_out: u64,
}

/// Whether two findings, with times from the same origin, describe the same incident.
fn are_same(one: &Finding, other: &Finding) -> bool {
    let has_victim = one.victims().any(|it| other.victims().any(|known| known.comm == it.comm));
    one.from_ns <= other.to_ns
        && other.from_ns <= one.to_ns
        && (one.kind, one.severity) == (other.kind, other.severity)
        && (has_victim || one.victim.is_none())
}

fn moved(finding: &Finding, by: i128) -> Finding {
    let [from_ns, to_ns] =
        [finding.from_ns, finding.to_ns].map(|at| (i128::from(at) + by).max(0) as Nanos);
    Finding { from_ns, to_ns, ..finding.clone() }
}

impl Verdicts {
    pub fn stored(history: &mut HistoryReader, span: Span, filter: &Filter) -> Result<Self> {
        let stored = history.incidents(span)?;
        let mut incidents =
            Vec::from_iter(stored.all.into_iter().map(|it| it.finding).filter(|it| !it.withdrawn));
        let all = incidents.len();
        incidents.retain_mut(|finding| finding.narrow(filter));
        let first = history.watched().first().map_or(0, |span| span.0);
        let may_be_incomplete = stored.complete_since.is_none_or(|since| since > span.0.max(first));
        Ok(Self {
            left_out: (all - incidents.len()) as u64,
            incidents,
            is_history: true,
            may_be_incomplete,
        })
    }

    pub fn earliest(&self) -> Nanos {
        self.incidents.iter().map(|it| it.from_ns).min().unwrap_or(Nanos::MAX)
    }

    /// Adds the incidents that a replay found, at offsets from `origin`. An incident that is not
    /// stored is added only if the replay is the only source, or the history may be incomplete.
    pub fn add_replayed(&mut self, replayed: Vec<Finding>, origin: Nanos, is_only_source: bool) {
        for finding in replayed.iter().map(|it| moved(it, origin.into())) {
            let id = if self.is_history { 0 } else { self.incidents.len() as u64 + 1 };
            match self
                .incidents
                .iter_mut()
                .find(|known| known.example.is_none() && are_same(known, &finding))
            {
                Some(known) => known.example = finding.example,
                None if is_only_source || self.may_be_incomplete => {
                    self.incidents.push(Finding { id, ..finding })
                }
                None => {}
            }
        }
    }

    /// The incidents, with times as offsets from `origin`, the worst first.
    pub fn at_offsets(&self, origin: Nanos, slow: Nanos) -> Vec<Finding> {
        let mut all =
            Vec::from_iter(self.incidents.iter().map(|it| moved(it, -i128::from(origin))));
        all.sort_by_key(|finding| Reverse(finding.harm(slow)));
        all
    }

    /// The history's id for a finding from one recording's replay, or 0 if the finding is not
    /// stored.
    pub fn id_of(&self, finding: &Finding, run: &Run) -> u64 {
        let finding = moved(finding, run.unix_ns(finding.from_ns) - i128::from(finding.from_ns));
        self.incidents
            .iter()
            .find(|stored| are_same(stored, &finding))
            .map_or(0, |stored| stored.id)
    }

    /// Adds to the findings of one recording's replay the stored incidents that the replay missed.
    pub fn complete(&self, findings: &mut Vec<Finding>, run: &Run) {
        findings.iter_mut().for_each(|finding| finding.id = self.id_of(finding, run));
        let origin = (run.unix_ns(run.from) - i128::from(run.from)).max(0) as Nanos;
        let mut missed = self.at_offsets(origin, run.slow);
        missed.retain(|stored| findings.iter().all(|found| found.id != stored.id));
        if !missed.is_empty() {
            findings.retain(|finding| finding.severity != Severity::Normal);
            findings.splice(..0, missed);
            findings.sort_by_key(|finding| {
                Reverse((finding.severity == Severity::Incident).then(|| finding.harm(run.slow)))
            });
        }
    }

    /// The summary's findings. `findings` must come from [`Self::at_offsets`].
    pub fn summarise(
        &self,
        mut findings: Vec<Finding>,
        summary: &Snapshot,
        run: &Run,
    ) -> Vec<Finding> {
        findings.truncate(MOST_FINDINGS);
        if findings.is_empty() {
            findings.push(self.no_incident(summary, run));
        }
        findings
    }

    fn no_incident(&self, summary: &Snapshot, run: &Run) -> Finding {
        let span = (summary.offset_ns, summary.offset_ns + summary.duration_ns);
        let (unwatched, observed) = (summary.unwatched_ns(), summary.duration_ns - summary.gap_ns);
        let plain = |kind, text: &str, evidence: String, certain| Finding {
            certain,
            ..Finding::plain(kind, text.into(), evidence, span)
        };
        if unwatched == summary.duration_ns {
            let evidence = "The folder has neither totals nor a recording of it.".into();
            return plain(
                FindingKind::Unknown,
                "Nothing was watching at that time.",
                evidence,
                false,
            );
        }
        let programs = || summary.processes.iter().filter(|row| !row.kernel && !row.own);
        let waited: Nanos = programs().map(|row| row.activity.io_wait_ns).sum();
        let is_io_bound = waited > observed / IO_BOUND_DIVISOR;
        let mut sentences = Vec::from_iter(programs().next().filter(|_| waited > 0).map(|top| {
            let (time, longest) = (duration(observed), duration(top.activity.io_wait_ns));
            format!(
                "The most that a process waited for I/O in {time} was {longest} ({}).",
                top.name()
            )
        }));
        let doubts = [
            (unwatched > 0, format!("Nothing was watching for {}.", duration(unwatched))),
            (
                summary.gap_ns > unwatched,
                format!("Waits were not followed for {}.", duration(summary.gap_ns - unwatched)),
            ),
            (run.features.light, "--light follows no waits, so it finds no incident.".into()),
            (!run.missing.0.is_empty(), "This kernel hides some waits or replies.".into()),
            (self.may_be_incomplete, "Some incidents of this time are no longer stored.".into()),
            (
                self.left_out > 0 && run.filter.selects_requests(),
                format!("The filters leave out {}.", counted(self.left_out, "incident")),
            ),
            (
                is_io_bound,
                "Bottlenecks are not stored; a live run would say whether that is one.".into(),
            ),
        ];
        let certain = doubts.iter().all(|(applies, _)| !applies);
        sentences
            .extend(doubts.into_iter().filter(|(applies, _)| *applies).map(|(_, doubt)| doubt));
        let kind = if is_io_bound || run.features.light {
            FindingKind::Unknown
        } else {
            FindingKind::NotIoBound
        };
        let text = if certain { "There was no incident." } else { "No incident is known." };
        plain(kind, text, sentences.join(" "), certain)
    }
}
