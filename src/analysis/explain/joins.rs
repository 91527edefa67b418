//! Joins the parts that were sorted under two roots, and have one.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::clock::Clock;
use super::disks::DiskCause;
use super::parts::{Part, Parts, Sorted, clock};
use super::rules::{self, NOTABLE, share};
use super::waits::{Path, Service, Source};
use crate::model::{CallKind, FindingKind as Kind, Root};

impl<'a> Sorted<'a> {
    pub fn join(&mut self) {
        self.doubt_neighbours();
        self.name_roots();
        self.count_replies_once();
        self.blame_throttles();
        self.blame_reclaim();
        self.pass_on_blame();
    }

    /// A neighbour that is proven for only some of the time beside it is undetermined for all of
    /// it.
    fn doubt_neighbours(&mut self) {
        for (service, root) in
            Vec::from_iter(self.trouble.keys().filter(|it| it.1.kind == Kind::Neighbour).cloned())
        {
            let (proven, open) =
                ((service, root.clone()), (service, Source { kind: Kind::Unknown, ..root }));
            let times = [self.routine.get(&open), self.trouble.get(&proven)]
                .map(|it| it.map_or(0, |it| clock(it).total()));
            if rules::is_notable(times[0], times[0] + times[1]) {
                let mut parts = self.routine.remove(&open).unwrap_or_default();
                let disk = parts[0].disk.clone();
                let rest = self.trouble.remove(&proven).into_iter().flatten();
                parts.extend(rest.map(|part| Part { disk: disk.clone(), ..part }));
                self.trouble.entry(open).or_default().extend(parts);
            }
        }
    }

    /// Some waits lack the name of their mount or their limit. If others of the service's have one,
    /// and no two differ, it is theirs too.
    fn name_roots(&mut self) {
        let is_named = |root: &Source| root.note.mount.is_some() || root.note.cgroup.is_some();
        let unnamed = |(_, root): &&(Service, Source)| {
            matches!(root.kind, Kind::RemoteFs | Kind::Memory) && !is_named(root)
        };
        for key in Vec::from_iter(self.trouble.keys().filter(unnamed).cloned()) {
            let is_like = |(service, root): &&(Service, Source)| {
                let is_of_type = key.1.note.filesystem.iter().all(|it| {
                    root.note.filesystem.as_ref().is_some_and(|own| own.starts_with(&**it))
                });
                (*service, root.kind) == (key.0, key.1.kind) && is_named(root) && is_of_type
            };
            let named = BTreeSet::from_iter(
                self.trouble.keys().chain(self.routine.keys()).filter(is_like).cloned(),
            );
            if let Some(named) = named.first().filter(|_| named.len() == 1) {
                let parts = self.trouble.remove(&key).unwrap_or_default();
                self.trouble.entry(named.clone()).or_default().extend(parts);
            }
        }
    }

    /// Where a service is its own client, a late reply and the wait for that reply are one delay.
    fn count_replies_once(&mut self) {
        let own = self.trouble.iter_mut().filter(|((service, root), _)| root.party == service.id);
        for (_, parts) in own {
            let replies = parts.iter().filter(|it| it.wait.path.kind == Kind::Application);
            let replies = Clock::from_iter(replies.map(|it| it.during));
            parts.retain(|Part { wait, during, .. }| {
                wait.path.kind != Kind::Peer || !replies.has_most_of(*during)
            });
        }
    }

    /// A throttle shows only in the bios that it holds as a sleep begins. A wait for a device that
    /// had none of the waiter's requests, while its program was throttled, was for that throttle.
    fn blame_throttles(&mut self) {
        let program = |part: &Part| part.wait.waiter.as_ref().map(|(program, _)| *program);
        let throttles = self.trouble.iter().filter(|((_, root), _)| root.kind == Kind::IoLimit);
        let throttles = Vec::from_iter(throttles.map(|((_, root), parts)| {
            (
                root.clone(),
                BTreeSet::from_iter(parts.iter().map(program)),
                clock(parts),
                parts[0].wait.path.clone(),
            )
        }));
        let mut moved = Vec::new();
        for (root, programs, held, like) in &throttles {
            let is_throttled = |part: &mut Part| {
                let is_idle = |it: &DiskCause| {
                    !it.is_incident && it.requests.is_none() && like.device == Some(it.device)
                };
                part.disk.as_deref().is_some_and(is_idle)
                    && programs.contains(&program(part))
                    && held.has_most_of(part.during)
            };
            for ((service, _), parts) in self.trouble.iter_mut().chain(&mut self.routine) {
                moved.extend(parts.extract_if(.., is_throttled).map(|part| {
                    let path = Path {
                        kind: like.kind,
                        end: like.end,
                        note: like.note.clone(),
                        ..Path::clone(&part.wait.path)
                    };
                    (
                        (*service, root.clone()),
                        Part { disk: None, further: Some(path.into()), ..part },
                    )
                }));
            }
        }
        self.file_as_trouble(moved);
    }

    /// A service that is short of memory faults its own pages back in, wherever they are stored. A
    /// server that answers nobody is a root of its own.
    fn blame_reclaim(&mut self) {
        let keys = self.trouble.keys().filter(|(_, root)| root.kind == Kind::Memory);
        for key in Vec::from_iter(keys.cloned()) {
            let (held, like) =
                (clock(&self.trouble[&key]), self.trouble[&key][0].wait.path.clone());
            let is_refault = |Part { wait, during, .. }: &mut Part| {
                wait.path.call == Some(CallKind::PageFault)
                    && !wait.path.is_unanswered
                    && held.has_most_of(*during)
            };
            let remote = self
                .trouble
                .iter_mut()
                .filter(|((service, root), _)| *service == key.0 && root.kind == Kind::RemoteFs);
            let faults = remote.flat_map(|(_, parts)| parts.extract_if(.., is_refault));
            let faults = faults.map(|part| Part { further: Some(like.clone()), ..part });
            let moved = Vec::from_iter(faults.map(|part| (key.clone(), part)));
            self.file_as_trouble(moved);
        }
    }

    /// Where a chain breaks off at a program that was itself held up meanwhile, that is the root.
    fn pass_on_blame(&mut self) {
        let is_open_ended = |root: &Source| {
            matches!(root.kind, Kind::Lock | Kind::Application | Kind::Unknown)
                && root.device.is_none()
        };
        let clocks = |parts: &Parts| {
            let definite = parts.iter().filter(|((_, root), _)| !is_open_ended(root));
            Vec::from_iter(definite.map(|((service, root), parts)| {
                (service.id, root.clone(), clock(parts), parts[0].wait.path.clone())
            }))
        };
        if !self.trouble.keys().any(|(_, root)| is_open_ended(root)) {
            return;
        }
        let (troubles, routines, mut moved) =
            (clocks(&self.trouble), clocks(&self.routine), Vec::new());
        for ((service, root), parts) in
            self.trouble.iter_mut().filter(|((_, root), _)| is_open_ended(root))
        {
            parts.retain(|part @ Part { wait, during, .. }| {
                let holder =
                    wait.path.culprit.as_ref().map_or(service.id, |culprit| culprit.service);
                let party = if root.party != 0 { root.party } else { holder };
                // A thread that seems to compute can be spinning on a lock, or faulting in the pages
                // that it has had to reclaim.
                let may_spin =
                    (wait.path.kind, wait.path.end) == (Kind::Application, Root::Running);
                let may_thrash =
                    |root: &Source| wait.path.end == Root::Running && root.kind == Kind::Memory;
                let covers = |(id, root, clock, _): &&(u64, Source, Clock, Arc<Path>)| {
                    let least = match may_spin {
                        _ if may_thrash(root) => NOTABLE,
                        true => 1.0 - NOTABLE,
                        false => 0.5,
                    };
                    *id == party && share(clock.within(*during), during.1 - during.0) >= least
                };
                let is_thin = wait.path.is_doubtful || wait.path.kind == Kind::Peer || may_spin;
                let trouble = troubles.iter().find(covers).filter(|_| is_thin);
                let adds_to =
                    trouble.filter(|(_, root, ..)| party != service.id || may_thrash(root));
                moved.extend(adds_to.map(|(_, root, _, path)| {
                    let is_direct = party == service.id && path.is_direct;
                    let further = Some(Path { is_direct, ..Path::clone(path) }.into());
                    ((*service, root.clone()), Part { further, ..part.clone() })
                }));
                let is_own_work =
                    is_thin && party == service.id && wait.path.kind != Kind::Application;
                trouble.is_none() && !(is_own_work && routines.iter().any(|it| covers(&it)))
            });
        }
        self.file_as_trouble(moved);
    }

    /// Puts parts under their new roots, and forgets the roots that have none left.
    fn file_as_trouble(&mut self, moved: Vec<((Service, Source), Part<'a>)>) {
        moved.into_iter().for_each(|(key, part)| self.trouble.entry(key).or_default().push(part));
        for all in [&mut self.trouble, &mut self.routine] {
            all.retain(|_, parts| !parts.is_empty());
        }
    }
}
