//! Groups impacts into problems (incidents and bottlenecks), and ranks those by harm.

use std::cmp::Reverse;

use super::impacts::Impact;
use super::recent_waits::{RootKey, WaitPath};
use super::rules::{self, CLOSE_AFTER, CONTRAST, LEAST_HARM, NOTABLE, is_notable, share};
use super::time_set::TimeRange;
use crate::analysis::measure::Measure;
use crate::model::{DeviceId, FindingKind as Kind, Nanos, Op, SECOND};

/// Past this many problems, the less harmful half is forgotten.
const CAPACITY: usize = 1024;

/// An incident with all its victims, or one service's bottleneck.
#[derive(Clone)]
pub struct Problem {
    pub root: RootKey,
    pub is_incident: bool,
    /// There is at least one.
    pub victims: Vec<Impact>,
}

#[derive(Clone, Default)]
pub struct Problems {
    all: Vec<Problem>,
    /// The longest that a forgotten incident held anyone up.
    pub forgotten: Nanos,
}

impl Problem {
    pub fn during(&self) -> TimeRange {
        let all = self.victims.iter().map(|impact| impact.during);
        all.reduce(|one, next| (one.0.min(next.0), one.1.max(next.1))).unwrap_or_default()
    }

    /// The longest that it held up any one victim.
    fn held(&self) -> Nanos {
        self.victims.iter().map(|impact| impact.held).max().unwrap_or(0)
    }

    pub fn full_pool(&self, measure: &Measure) -> Option<DeviceId> {
        measure.devices.full_pool(self.root.device?, self.during())
    }

    pub fn is_near(&self, (from, to): TimeRange) -> bool {
        let own = self.during();
        from < own.1 + CLOSE_AFTER && own.0 < to + CLOSE_AFTER
    }

    /// The time held up, weighted by how much it hurts. A failed request counts as a slow one. Time
    /// with late replies counts for more, since clients waited too. A stop counts for less, since
    /// the program may have had nothing to do.
    fn harm(&self, slow: Nanos) -> Nanos {
        let impact = &self.victims[0];
        let weight = match (self.root.kind, &impact.disk) {
            (Kind::Errors, _) => {
                return self
                    .victims
                    .iter()
                    .map(|impact| impact.count.saturating_mul(slow).max(impact.held))
                    .fold(0, Nanos::saturating_add);
            }
            _ if impact.has_late_replies() => CONTRAST,
            (Kind::Stopped, _) => 1.0 / CONTRAST,
            // A program that streams is bound by the disk however quick the disk is, so the weight
            // is the disk's slowness.
            (_, Some((_, disk))) if !self.is_incident => disk.slowness,
            _ if !self.is_incident => {
                share(impact.lost / impact.count.max(1), rules::slowest_healthy(0))
            }
            _ => 1.0,
        };
        (impact.held as f64 * weight) as Nanos
    }

    /// Whether this is a bottleneck that makes a service's replies slow, and takes more of that
    /// service's time than any of its incidents does while it lasts.
    fn outweighs_incidents(&self, all: &[Problem]) -> bool {
        let (own, held_share) = (&self.victims[0], |impact: &Impact| {
            share(impact.held, impact.during.1 - impact.during.0)
        });
        let incidents =
            all.iter().filter(|problem| problem.is_incident).flat_map(|problem| &problem.victims);
        let held_shares = incidents.filter(|impact| impact.service == own.service).map(held_share);
        !self.is_incident
            && rules::is_most(own.replies.slow, own.replies.count)
            && held_shares
                .reduce(f64::max)
                .is_some_and(|most| rules::exceeds(held_share(own), most))
    }

    /// A sort key: the greatest is reported first.
    fn rank(&self, all: &[Problem], slow: Nanos) -> impl Ord + use<> {
        let is_urgent = self.is_incident || self.outweighs_incidents(all);
        let impact = &self.victims[0];
        let is_idle =
            impact.may_be_idle() && !self.victims.iter().any(|victim| victim.service.is_descendant);
        let is_cpu_hog = !self.is_incident && self.root.kind == Kind::Cpu;
        let is_direct = impact.mostly(|path| path.is_direct);
        let is_server = !is_urgent && impact.replies.count > 0;
        let class = (
            !impact.service.is_descendant,
            !is_idle,
            !is_cpu_hog,
            is_urgent || is_direct,
            is_server,
        );
        // A failed write has lost data. One that has a known program ranks higher, since it shows
        // whose data.
        let is_write =
            |path: &WaitPath| path.failure.as_ref().is_some_and(|(_, op)| *op != Op::Read);
        let is_loss = self.victims.iter().any(|impact| impact.mostly(is_write));
        let is_open = !is_urgent && self.root.kind == Kind::Unknown && self.root.device.is_some();
        let loss = (is_loss, is_loss && impact.processes.top().is_some());
        (is_urgent, loss, is_open && !impact.service.is_descendant, class, self.harm(slow))
    }
}

impl Problems {
    pub fn add(&mut self, impacts: Vec<(RootKey, bool, Impact)>) {
        for (root, is_incident, impact) in impacts {
            let joins = |problem: &&mut Problem| {
                (problem.is_incident, &problem.root) == (is_incident, &root)
                    && if is_incident {
                        problem.is_near(impact.during)
                    } else {
                        problem.victims[0].service == impact.service
                    }
            };
            let Some(problem) = self.all.iter_mut().rev().find(joins) else {
                self.all.push(Problem { root, is_incident, victims: vec![impact] });
                continue;
            };
            match problem.victims.iter_mut().find(|known| known.service == impact.service) {
                Some(known) => known.absorb(&impact),
                None => problem.victims.push(impact),
            }
        }
    }

    /// A copy with only the problems that went on after this time.
    pub fn since(&self, time: Nanos, with_bottlenecks: bool) -> Self {
        let is_wanted = |problem: &&Problem| {
            problem.during().1 >= time && (problem.is_incident || with_bottlenecks)
        };
        Self { all: self.all.iter().filter(is_wanted).cloned().collect(), ..*self }
    }

    /// Forgets the incidents that closed without doing harm, and keeps the rest within `CAPACITY`.
    pub fn prune(&mut self, now: Nanos, measure: &Measure) {
        let is_over =
            |problem: &Problem| problem.is_incident && problem.during().1 + CLOSE_AFTER < now;
        self.all.retain(|problem| {
            !is_over(problem)
                || problem.victims.iter().any(|victim| matters(problem, victim, measure))
        });
        if self.all.len() > CAPACITY {
            self.all.sort_by_key(|problem| {
                Reverse((problem.root.kind == Kind::Errors, problem.is_incident, problem.held()))
            });
            let dropped = self.all.drain(CAPACITY / 2..).filter(|problem| problem.is_incident);
            self.forgotten = dropped.map(|problem| problem.held()).fold(self.forgotten, Nanos::max);
        }
    }

    /// The problems that matter, the worst first, each with its worst victim first. `is_io_bound`
    /// says that all programs together waited long for devices. The bottleneck on a device with the
    /// longest wait is then listed even if it is too small by itself.
    pub fn ranked(mut self, is_io_bound: bool, measure: &Measure) -> Vec<Problem> {
        let on_device = self
            .all
            .iter()
            .filter(|problem| problem.root.kind == Kind::Device && !problem.is_incident);
        let fallback =
            on_device.max_by_key(|problem| problem.held()).filter(|_| is_io_bound).cloned();
        let failing = Vec::from_iter(
            self.all
                .iter()
                .filter(|problem| problem.root.kind == Kind::Errors)
                .filter_map(|problem| problem.root.device),
        );
        self.all.retain_mut(|problem| {
            let mut victims = std::mem::take(&mut problem.victims);
            victims.retain(|impact| matters(problem, impact, measure));
            if victims.iter().any(|impact| !impact.service.is_descendant && !impact.may_be_idle()) {
                victims.retain(|impact| !impact.may_be_idle());
            }
            victims.sort_by_key(|impact| {
                let is_named = impact.processes.top().is_some();
                let is_direct = impact.mostly(|path| path.is_direct && !path.may_be_harmless);
                // The users of a remote mount rank above its daemon, which only serves them.
                let is_direct = (impact.mostly(|path| path.kind == Kind::RemoteFs), is_direct);
                Reverse((
                    !impact.service.is_descendant,
                    is_named,
                    impact.has_late_replies(),
                    is_direct,
                    impact.held,
                ))
            });
            problem.is_incident &=
                victims.iter().any(|impact| !is_normal_cpu_sharing(&problem.root, impact, measure));
            problem.victims = victims;
            // A layer passes on the failures of the disks under it.
            let passes_on = |top| {
                measure
                    .devices
                    .bottom(top)
                    .iter()
                    .any(|disk| *disk != top && failing.contains(disk))
            };
            !(problem.victims.is_empty()
                || problem.root.kind == Kind::Errors && problem.root.device.is_some_and(passes_on))
        });
        // A limit on I/O accounts for such waits too, since it holds back dirty pages.
        let accounts_for = |problem: &Problem, waits: &Problem| {
            problem.root.device.is_some()
                || problem.root.kind == Kind::IoLimit && problem.held() >= waits.held()
        };
        let fallback =
            fallback.filter(|waits| !self.all.iter().any(|problem| accounts_for(problem, waits)));
        self.all.extend(fallback);
        let ranks = Vec::from_iter(
            self.all.iter().map(|problem| problem.rank(&self.all, measure.run.slow)),
        );
        let mut ranked = Vec::from_iter(ranks.into_iter().zip(self.all));
        ranked.sort_by(|(one, _), (other, _)| other.cmp(one));
        ranked.into_iter().map(|(_, problem)| problem).collect()
    }
}

/// Whether a job that serves no clients, and that no filter asks about, merely gave way to others
/// now and then. That is what a scheduler is for.
pub fn is_normal_cpu_sharing(root: &RootKey, impact: &Impact, measure: &Measure) -> bool {
    let is_starved = rules::is_most(impact.held, SECOND.max(impact.during.1 - impact.during.0));
    root.kind == Kind::Cpu
        && !(is_starved || impact.replies.count > 0 || measure.run.filter.selects_threads())
}

fn matters(problem: &Problem, impact: &Impact, measure: &Measure) -> bool {
    let observed = (measure.now - measure.run.from).saturating_sub(measure.gap_so_far());
    let is_long =
        impact.longest >= measure.run.slow && impact.held >= LEAST_HARM.min(observed / 10);
    match problem.is_incident {
        true => {
            problem.root.kind == Kind::Errors
                || is_long
                || share(impact.held, observed.min(SECOND)) >= NOTABLE
        }
        false => is_notable(impact.held, observed) || is_long && impact.held >= impact.longest,
    }
}
