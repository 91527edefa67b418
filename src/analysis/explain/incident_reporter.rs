//! Reports each incident when it opens and when it closes, and counts how long cgroups kept each
//! other waiting.

use std::collections::BTreeMap;

use super::findings;
use super::problems::Problem;
use super::recent_waits::{RootKey, ServiceKey};
use super::rules::CLOSE_AFTER;
use super::time_set::overlap;
use crate::analysis::measure::interval_and_total::IntervalAndTotal;
use crate::analysis::measure::table::{Row, Table};
use crate::analysis::measure::windows::WINDOW;
use crate::analysis::measure::{Measure, Span};
use crate::model::{Finding, FindingKind, Interference, Name, Nanos, Report, Resource};

/// How many reported incidents are remembered, with their ids.
const CAPACITY: usize = 4096;

struct ReportedIncident {
    root: RootKey,
    victim: ServiceKey,
    finding: Finding,
    /// How much of each victim's lost time has already been added to the interference.
    counted: BTreeMap<ServiceKey, Nanos>,
}

#[derive(Default)]
pub struct IncidentReporter {
    reported: Vec<ReportedIncident>,
    last_id: u64,
    interference: IntervalAndTotal<Table<(Name, Name, Resource), Interference>>,
}

impl IncidentReporter {
    /// The index of the reported incident that is this problem. More evidence may have given the
    /// incident another root since it was reported.
    fn find(&self, problem: &Problem, problems: &[Problem]) -> Option<usize> {
        let during =
            |reported: &ReportedIncident| (reported.finding.from_ns, reported.finding.to_ns);
        let is_same = |reported: &ReportedIncident, problem: &Problem| {
            problem.is_incident
                && reported.root == problem.root
                && problem.is_near(during(reported))
        };
        let had_other_root = |reported: &ReportedIncident| {
            reported.finding.open
                && reported.victim == problem.victims[0].service
                && overlap(during(reported), problem.during()) > 0
                && !problems.iter().any(|other| is_same(reported, other))
        };
        let same = self.reported.iter().rposition(|reported| is_same(reported, problem));
        same.or_else(|| {
            self.reported.iter().rposition(had_other_root).filter(|_| problem.is_incident)
        })
    }

    /// A problem's finding, with its id if it has been reported. At the `end` of a run, an incident
    /// is closed as soon as nobody is held up.
    pub fn finding(
        &self,
        problem: &Problem,
        problems: &[Problem],
        end: bool,
        measure: &Measure,
    ) -> Finding {
        let id = self.find(problem, problems).map_or(0, |at| self.reported[at].finding.id);
        let open = problem.during().1 + if end { 2 * WINDOW } else { CLOSE_AFTER } > measure.now;
        Finding { id, open, is_last_word: end, ..findings::finding(problem, measure) }
    }

    /// Makes ids continue after an earlier run's last `id`.
    pub fn number_after(&mut self, id: u64) {
        self.last_id = id;
    }

    pub fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    /// Reports the incidents that have opened, changed, closed or been withdrawn. `problems` must
    /// have all the incidents that went on after `since`.
    pub fn report_incidents(
        &mut self,
        problems: &[Problem],
        since: Nanos,
        end: bool,
        measure: &mut Measure,
    ) {
        let mut seen = Vec::new();
        for problem in problems {
            let (mut finding, at) =
                (self.finding(problem, problems, end, measure), self.find(problem, problems));
            let (root, victim) = (problem.root.clone(), problem.victims[0].service);
            let at = at.unwrap_or_else(|| {
                finding.id = self.next_id();
                let finding = Finding { open: true, ..finding.clone() };
                measure.reports.push(Report::Finding(finding.clone().into()));
                self.reported.push(ReportedIncident {
                    root: root.clone(),
                    victim,
                    finding,
                    counted: BTreeMap::new(),
                });
                self.reported.len() - 1
            });
            let reported = &mut self.reported[at];
            // A wait that is known only at its end can show that an incident had not closed after
            // all.
            if reported.finding.open != finding.open {
                measure.reports.push(Report::Finding(finding.clone().into()));
            } else if reported.finding != finding {
                measure.reports.push(Report::Revised(finding.clone().into()));
            }
            (reported.root, reported.victim, reported.finding) = (root, victim, finding);
            self.count(at, problem, measure);
            seen.push(at);
        }
        let unseen = self.reported.iter_mut().enumerate().filter(|(at, _)| !seen.contains(at));
        for (_, ReportedIncident { finding, .. }) in unseen {
            let was_open = std::mem::take(&mut finding.open);
            if was_open || finding.to_ns >= since && !finding.withdrawn {
                finding.evidence = "Later evidence did not bear this out.".into();
                (finding.withdrawn, finding.certain, finding.is_last_word) = (true, false, end);
                let report = if was_open { Report::Finding } else { Report::Revised };
                measure.reports.push(report(finding.clone().into()));
            }
        }
        self.reported.drain(..self.reported.len().saturating_sub(CAPACITY));
    }

    fn count(&mut self, at: usize, problem: &Problem, measure: &Measure) {
        let ReportedIncident { finding, counted, .. } = &mut self.reported[at];
        let resource = match finding.kind {
            FindingKind::Neighbour | FindingKind::Dirty => Resource::Disk,
            FindingKind::Cpu => Resource::Cpu,
            FindingKind::Lock => Resource::Lock,
            _ => Resource::Thread,
        };
        let culprit = finding.culprit.as_ref().and_then(|culprit| culprit.cgroup.as_ref());
        for impact in &problem.victims {
            let cgroup = impact.processes.top().and_then(|process| process.cgroup);
            let Some((cgroup, culprit)) =
                cgroup.zip(culprit.cloned()).filter(|(one, other)| one != other)
            else {
                continue;
            };
            // A limit is not interference. It is named by its cgroup, which may be a parent of the
            // victim's.
            if finding.culprit.as_ref().is_some_and(|blamed| blamed.comm.is_none()) {
                continue;
            }
            let counted = counted.entry(impact.service).or_default();
            let ns = impact.lost.saturating_sub(*counted);
            *counted += ns;
            let [service, culprit_service] =
                [&cgroup, &culprit].map(|path| measure.service_name(path));
            let row = Interference { cgroup, culprit, service, culprit_service, resource, ns };
            for table in self.interference.both().into_iter().filter(|_| ns > 0) {
                table.add((row.cgroup.clone(), row.culprit.clone(), resource), &row);
            }
        }
    }

    pub fn interference(&self, span: Span) -> Vec<Interference> {
        self.interference.get(span).rows()
    }

    pub fn begin_interval(&mut self) {
        self.interference.clear(Span::Interval);
    }
}

impl Row for Interference {
    fn absorb(&mut self, later: &Self) {
        self.ns += later.ns;
    }

    fn update(&mut self, later: &Self) {
        self.service.clone_from(&later.service);
        self.culprit_service.clone_from(&later.culprit_service);
    }

    fn weight(&self) -> (u64, u64) {
        (self.ns, 0)
    }

    fn anonymous(self) -> Self {
        Self::rest(self.ns)
    }
}
