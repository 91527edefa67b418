//! Joins cases into incidents and bottlenecks, and ranks them by harm.

use std::cmp::Reverse;

use super::cases::Case;
use super::clock::During;
use super::rules::{self, CLOSING, CONTRAST, LEAST_HARM, NOTABLE, is_notable, share};
use super::waits::{Path, Source};
use crate::analysis::measure::Measure;
use crate::model::{DeviceId, FindingKind as Kind, Nanos, Op, SECOND};

/// Past this many, the lighter half is forgotten.
const ROOM: usize = 1024;

/// An incident with all its victims, or one service's bottleneck.
#[derive(Clone)]
pub struct Story {
    pub root: Source,
    pub is_incident: bool,
    /// There is at least one.
    pub victims: Vec<Case>,
}

#[derive(Clone, Default)]
pub struct Stories {
    all: Vec<Story>,
    /// The longest that a forgotten incident held anyone up.
    pub forgotten: Nanos,
}

impl Story {
    pub fn during(&self) -> During {
        let all = self.victims.iter().map(|case| case.during);
        all.reduce(|one, next| (one.0.min(next.0), one.1.max(next.1))).unwrap_or_default()
    }

    /// The longest that it held up any one victim.
    fn held(&self) -> Nanos {
        self.victims.iter().map(|case| case.held).max().unwrap_or(0)
    }

    pub fn full_pool(&self, measure: &Measure) -> Option<DeviceId> {
        measure.devices.full_pool(self.root.device?, self.during())
    }

    pub fn is_near(&self, (from, to): During) -> bool {
        let own = self.during();
        from < own.1 + CLOSING && own.0 < to + CLOSING
    }

    /// A failed request is as bad as a slow one. A late reply has kept a client waiting too, while
    /// a program that was stopped may have had nothing to do.
    fn harm(&self, slow: Nanos) -> Nanos {
        let case = &self.victims[0];
        let weight = match (self.root.kind, &case.disk) {
            (Kind::Errors, _) => {
                return self
                    .victims
                    .iter()
                    .map(|it| it.count.saturating_mul(slow).max(it.held))
                    .fold(0, Nanos::saturating_add);
            }
            _ if case.has_late_replies() => CONTRAST,
            (Kind::Stopped, _) => 1.0 / CONTRAST,
            // Whoever streams is bound by the disk, however quick that is.
            (_, Some((_, disk))) if !self.is_incident => disk.slowness,
            _ if !self.is_incident => {
                share(case.lost / case.count.max(1), rules::slowest_healthy(0))
            }
            _ => 1.0,
        };
        (case.held as f64 * weight) as Nanos
    }

    /// Whether this is a bottleneck that makes a service's replies slow, and takes more of that
    /// service's time than any of its incidents does while it lasts.
    fn outweighs_incidents(&self, all: &[Story]) -> bool {
        let (own, pace) = (&self.victims[0], |it: &Case| share(it.held, it.during.1 - it.during.0));
        let incidents = all.iter().filter(|story| story.is_incident).flat_map(|it| &it.victims);
        let paces = incidents.filter(|case| case.service == own.service).map(pace);
        !self.is_incident
            && rules::is_most(own.replies.slow, own.replies.count)
            && paces.reduce(f64::max).is_some_and(|most| rules::exceeds(pace(own), most))
    }

    /// The more, the sooner it is told.
    fn rank(&self, all: &[Story], slow: Nanos) -> impl Ord + use<> {
        let is_urgent = self.is_incident || self.outweighs_incidents(all);
        let case = &self.victims[0];
        let is_idle = case.may_be_idle() && !self.victims.iter().any(|it| it.service.is_offspring);
        let is_greedy = !self.is_incident && self.root.kind == Kind::Cpu;
        let is_direct = case.mostly(|path| path.is_direct);
        let serves = !is_urgent && case.replies.count > 0;
        let class =
            (!case.service.is_offspring, !is_idle, !is_greedy, is_urgent || is_direct, serves);
        // A write that fails has lost data, and a program's says whose.
        let is_write = |path: &Path| path.failure.as_ref().is_some_and(|(_, op)| *op != Op::Read);
        let is_loss = self.victims.iter().any(|case| case.mostly(is_write));
        let is_open = !is_urgent && self.root.kind == Kind::Unknown && self.root.device.is_some();
        let loss = (is_loss, is_loss && case.processes.top().is_some());
        (is_urgent, loss, is_open && !case.service.is_offspring, class, self.harm(slow))
    }
}

impl Stories {
    pub fn add(&mut self, cases: Vec<(Source, bool, Case)>) {
        for (root, is_incident, case) in cases {
            let joins = |story: &&mut Story| {
                (story.is_incident, &story.root) == (is_incident, &root)
                    && if is_incident {
                        story.is_near(case.during)
                    } else {
                        story.victims[0].service == case.service
                    }
            };
            let Some(story) = self.all.iter_mut().rev().find(joins) else {
                self.all.push(Story { root, is_incident, victims: vec![case] });
                continue;
            };
            match story.victims.iter_mut().find(|known| known.service == case.service) {
                Some(known) => known.absorb(&case),
                None => story.victims.push(case),
            }
        }
    }

    /// Only those that went on after this time.
    pub fn since(&self, time: Nanos, with_bottlenecks: bool) -> Self {
        let is_wanted =
            |story: &&Story| story.during().1 >= time && (story.is_incident || with_bottlenecks);
        Self { all: self.all.iter().filter(is_wanted).cloned().collect(), ..*self }
    }

    /// Forgets what has closed without doing harm, and keeps the rest within its room.
    pub fn tidy(&mut self, now: Nanos, measure: &Measure) {
        let is_over = |story: &Story| story.is_incident && story.during().1 + CLOSING < now;
        self.all.retain(|story| {
            !is_over(story) || story.victims.iter().any(|it| matters(story, it, measure))
        });
        if self.all.len() > ROOM {
            self.all.sort_by_key(|it| {
                Reverse((it.root.kind == Kind::Errors, it.is_incident, it.held()))
            });
            let dropped = self.all.drain(ROOM / 2..).filter(|story| story.is_incident);
            self.forgotten = dropped.map(|story| story.held()).fold(self.forgotten, Nanos::max);
        }
    }

    /// Those that matter, the worst first, each with its victims in that order too. With
    /// `is_io_bound`, programs waited for long between them, so the one that waited most is given
    /// in any case.
    pub fn ranked(mut self, is_io_bound: bool, measure: &Measure) -> Vec<Story> {
        let on_device =
            self.all.iter().filter(|story| story.root.kind == Kind::Device && !story.is_incident);
        let fallback = on_device.max_by_key(|story| story.held()).filter(|_| is_io_bound).cloned();
        let failing = Vec::from_iter(
            self.all
                .iter()
                .filter(|it| it.root.kind == Kind::Errors)
                .filter_map(|it| it.root.device),
        );
        self.all.retain_mut(|story| {
            let mut victims = std::mem::take(&mut story.victims);
            victims.retain(|case| matters(story, case, measure));
            if victims.iter().any(|case| !case.service.is_offspring && !case.may_be_idle()) {
                victims.retain(|case| !case.may_be_idle());
            }
            victims.sort_by_key(|case| {
                let is_named = case.processes.top().is_some();
                let is_direct = case.mostly(|path| path.is_direct && !path.may_be_harmless);
                // The daemon of a mount only serves those who use it.
                let is_direct = (case.mostly(|path| path.kind == Kind::RemoteFs), is_direct);
                Reverse((
                    !case.service.is_offspring,
                    is_named,
                    case.has_late_replies(),
                    is_direct,
                    case.held,
                ))
            });
            story.is_incident &=
                victims.iter().any(|case| !merely_yields(&story.root, case, measure));
            story.victims = victims;
            // A layer passes on the failures of the disks under it.
            let passes_on = |top| {
                measure.devices.bottom(top).iter().any(|it| *it != top && failing.contains(it))
            };
            !(story.victims.is_empty()
                || story.root.kind == Kind::Errors && story.root.device.is_some_and(passes_on))
        });
        // A limit on I/O accounts for such waits too, since it holds back dirty pages.
        let accounts_for = |story: &Story, waits: &Story| {
            story.root.device.is_some()
                || story.root.kind == Kind::IoLimit && story.held() >= waits.held()
        };
        let fallback = fallback.filter(|waits| !self.all.iter().any(|it| accounts_for(it, waits)));
        self.all.extend(fallback);
        let ranks = Vec::from_iter(self.all.iter().map(|it| it.rank(&self.all, measure.run.slow)));
        let mut ranked = Vec::from_iter(ranks.into_iter().zip(self.all));
        ranked.sort_by(|(one, _), (other, _)| other.cmp(one));
        ranked.into_iter().map(|(_, story)| story).collect()
    }
}

/// A job that nobody asks about gives way to others now and then: that is what a scheduler is for.
fn merely_yields(root: &Source, case: &Case, measure: &Measure) -> bool {
    let is_starved = rules::is_most(case.held, SECOND.max(case.during.1 - case.during.0));
    root.kind == Kind::Cpu
        && !(is_starved || case.replies.count > 0 || measure.run.filter.selects_threads())
}

fn matters(story: &Story, case: &Case, measure: &Measure) -> bool {
    let observed = (measure.now - measure.run.from).saturating_sub(measure.gap_so_far());
    let is_long = case.longest >= measure.run.slow && case.held >= LEAST_HARM.min(observed / 10);
    match story.is_incident {
        true => {
            story.root.kind == Kind::Errors
                || is_long
                || share(case.held, observed.min(SECOND)) >= NOTABLE
        }
        false => is_notable(case.held, observed) || is_long && case.held >= case.longest,
    }
}
