//! Tells of each incident when it opens and when it closes, and counts what cgroups cost each
//! other.

use std::collections::BTreeMap;

use super::clock::overlap;
use super::findings;
use super::incidents::Story;
use super::rules::CLOSING;
use super::waits::{Service, Source};
use crate::analysis::measure::spans::Spans;
use crate::analysis::measure::table::{Row, Table};
use crate::analysis::measure::windows::WINDOW;
use crate::analysis::measure::{Measure, Span};
use crate::model::{Finding, FindingKind, Interference, Name, Nanos, Report, Resource};

/// The closed incidents whose ids are remembered.
const ROOM: usize = 4096;

struct Told {
    root: Source,
    victim: Service,
    finding: Finding,
    /// What each victim's time has added to the interference.
    counted: BTreeMap<Service, Nanos>,
}

#[derive(Default)]
pub struct News {
    told: Vec<Told>,
    last_id: u64,
    interference: Spans<Table<(Name, Name, Resource), Interference>>,
}

impl News {
    /// More evidence may have given an incident another root since it was told.
    fn find(&self, story: &Story, stories: &[Story]) -> Option<usize> {
        let during = |told: &Told| (told.finding.from_ns, told.finding.to_ns);
        let is_it = |told: &Told, story: &Story| {
            story.is_incident && told.root == story.root && story.is_near(during(told))
        };
        let was_it = |told: &Told| {
            told.finding.open
                && told.victim == story.victims[0].service
                && overlap(during(told), story.during()) > 0
                && !stories.iter().any(|other| is_it(told, other))
        };
        let same = self.told.iter().rposition(|told| is_it(told, story));
        same.or_else(|| self.told.iter().rposition(was_it).filter(|_| story.is_incident))
    }

    /// A run's `end` shows an incident to be over as soon as nobody is held up.
    pub fn finding(
        &self,
        story: &Story,
        stories: &[Story],
        end: bool,
        measure: &Measure,
    ) -> Finding {
        let id = self.find(story, stories).map_or(0, |at| self.told[at].finding.id);
        let open = story.during().1 + if end { 2 * WINDOW } else { CLOSING } > measure.now;
        Finding { id, open, is_last_word: end, ..findings::finding(story, measure) }
    }

    /// Ids go on from those of an earlier run.
    pub fn number_after(&mut self, id: u64) {
        self.last_id = id;
    }

    pub fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    /// `stories` has all the incidents that went on after `since`.
    pub fn tell(&mut self, stories: &[Story], since: Nanos, end: bool, measure: &mut Measure) {
        let mut seen = Vec::new();
        for story in stories {
            let (mut finding, at) =
                (self.finding(story, stories, end, measure), self.find(story, stories));
            let (root, victim) = (story.root.clone(), story.victims[0].service);
            let at = at.unwrap_or_else(|| {
                finding.id = self.next_id();
                let finding = Finding { open: true, ..finding.clone() };
                measure.reports.push(Report::Finding(finding.clone().into()));
                self.told.push(Told {
                    root: root.clone(),
                    victim,
                    finding,
                    counted: BTreeMap::new(),
                });
                self.told.len() - 1
            });
            let told = &mut self.told[at];
            // A wait that is known only at its end can show that an incident had not closed after
            // all.
            if told.finding.open != finding.open {
                measure.reports.push(Report::Finding(finding.clone().into()));
            } else if told.finding != finding {
                measure.reports.push(Report::Revised(finding.clone().into()));
            }
            (told.root, told.victim, told.finding) = (root, victim, finding);
            self.count(at, story, measure);
            seen.push(at);
        }
        let unseen = self.told.iter_mut().enumerate().filter(|(at, _)| !seen.contains(at));
        for (_, Told { finding, .. }) in unseen {
            let was_open = std::mem::take(&mut finding.open);
            if was_open || finding.to_ns >= since && !finding.withdrawn {
                finding.evidence = "Later evidence did not bear this out.".into();
                (finding.withdrawn, finding.certain, finding.is_last_word) = (true, false, end);
                let report = if was_open { Report::Finding } else { Report::Revised };
                measure.reports.push(report(finding.clone().into()));
            }
        }
        self.told.drain(..self.told.len().saturating_sub(ROOM));
    }

    fn count(&mut self, at: usize, story: &Story, measure: &Measure) {
        let Told { finding, counted, .. } = &mut self.told[at];
        let resource = match finding.kind {
            FindingKind::Neighbour | FindingKind::Dirty => Resource::Disk,
            FindingKind::Cpu => Resource::Cpu,
            FindingKind::Lock => Resource::Lock,
            _ => Resource::Thread,
        };
        let culprit = finding.culprit.as_ref().and_then(|culprit| culprit.cgroup.as_ref());
        for case in &story.victims {
            let cgroup = case.processes.top().and_then(|process| process.cgroup);
            let Some((cgroup, culprit)) =
                cgroup.zip(culprit.cloned()).filter(|(one, other)| one != other)
            else {
                continue;
            };
            // A limit is named by its cgroup, which may be the parent of the victim's.
            if finding.culprit.as_ref().is_some_and(|it| it.comm.is_none()) {
                continue;
            }
            let counted = counted.entry(case.service).or_default();
            let ns = case.lost.saturating_sub(*counted);
            *counted += ns;
            let [service, culprit_service] = [&cgroup, &culprit].map(|it| measure.service_name(it));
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
