//! Merges the parts of waits that were classified under two roots, but really have one.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::disk_causes::DiskCause;
use super::recent_waits::{RootKey, ServiceKey, WaitPath};
use super::rules::{self, NOTABLE, share};
use super::time_set::TimeSet;
use super::wait_parts::{ClassifiedWaits, PartsByRoot, WaitPart, covered_time};
use crate::model::{CallKind, FindingKind as Kind, Root};

impl<'a> ClassifiedWaits<'a> {
    pub fn join(&mut self) {
        self.demote_unproven_neighbours();
        self.fill_in_root_names();
        self.count_replies_once();
        self.blame_throttles();
        self.blame_reclaim();
        self.extend_broken_chains();
    }

    /// If a neighbour is proven to be the culprit for only some of the time that it was active, all
    /// of that time becomes undetermined.
    fn demote_unproven_neighbours(&mut self) {
        for (service, root) in Vec::from_iter(
            self.trouble.keys().filter(|(_, root)| root.kind == Kind::Neighbour).cloned(),
        ) {
            let (proven, open) =
                ((service, root.clone()), (service, RootKey { kind: Kind::Unknown, ..root }));
            let times = [self.routine.get(&open), self.trouble.get(&proven)]
                .map(|parts| parts.map_or(0, |parts| covered_time(parts).total()));
            if rules::is_notable(times[0], times[0] + times[1]) {
                let mut parts = self.routine.remove(&open).unwrap_or_default();
                let disk = parts[0].disk.clone();
                let rest = self.trouble.remove(&proven).into_iter().flatten();
                parts.extend(rest.map(|part| WaitPart { disk: disk.clone(), ..part }));
                self.trouble.entry(open).or_default().extend(parts);
            }
        }
    }

    /// Some waits lack the name of their mount or their limit. If the service's other such waits
    /// all have the same name, these get that name too.
    fn fill_in_root_names(&mut self) {
        let is_named = |root: &RootKey| root.note.mount.is_some() || root.note.cgroup.is_some();
        let unnamed = |(_, root): &&(ServiceKey, RootKey)| {
            matches!(root.kind, Kind::RemoteFs | Kind::Memory) && !is_named(root)
        };
        for key in Vec::from_iter(self.trouble.keys().filter(unnamed).cloned()) {
            let is_like = |(service, root): &&(ServiceKey, RootKey)| {
                let is_of_type = key.1.note.filesystem.iter().all(|kind| {
                    root.note.filesystem.as_ref().is_some_and(|own| own.starts_with(&**kind))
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
            let replies = parts.iter().filter(|part| part.wait.path.kind == Kind::Application);
            let replies = TimeSet::from_iter(replies.map(|part| part.during));
            parts.retain(|WaitPart { wait, during, .. }| {
                wait.path.kind != Kind::Peer || !replies.has_most_of(*during)
            });
        }
    }

    /// A throttle is seen only if it holds a bio when a sleep begins. So if a program was
    /// throttled, its waits meanwhile for a device that had none of its requests were for the
    /// throttle too.
    fn blame_throttles(&mut self) {
        let program = |part: &WaitPart| part.wait.waiter.as_ref().map(|(program, _)| *program);
        let throttles = self.trouble.iter().filter(|((_, root), _)| root.kind == Kind::IoLimit);
        let throttles = Vec::from_iter(throttles.map(|((_, root), parts)| {
            (
                root.clone(),
                BTreeSet::from_iter(parts.iter().map(program)),
                covered_time(parts),
                parts[0].wait.path.clone(),
            )
        }));
        let mut moved = Vec::new();
        for (root, programs, held, like) in &throttles {
            let is_throttled = |part: &mut WaitPart| {
                let is_idle = |cause: &DiskCause| {
                    !cause.is_incident
                        && cause.requests.is_none()
                        && like.device == Some(cause.device)
                };
                part.disk.as_deref().is_some_and(is_idle)
                    && programs.contains(&program(part))
                    && held.has_most_of(part.during)
            };
            for ((service, _), parts) in self.trouble.iter_mut().chain(&mut self.routine) {
                moved.extend(parts.extract_if(.., is_throttled).map(|part| {
                    let path = WaitPath {
                        kind: like.kind,
                        end: like.end,
                        note: like.note.clone(),
                        ..WaitPath::clone(&part.wait.path)
                    };
                    (
                        (*service, root.clone()),
                        WaitPart { disk: None, substitute_path: Some(path.into()), ..part },
                    )
                }));
            }
        }
        self.add_to_trouble(moved);
    }

    /// When a service is short of memory, its page faults on a remote filesystem belong to that
    /// shortage. The exception is a server that answers nobody, which is a root of its own.
    fn blame_reclaim(&mut self) {
        let keys = self.trouble.keys().filter(|(_, root)| root.kind == Kind::Memory);
        for key in Vec::from_iter(keys.cloned()) {
            let (held, like) =
                (covered_time(&self.trouble[&key]), self.trouble[&key][0].wait.path.clone());
            let is_refault = |WaitPart { wait, during, .. }: &mut WaitPart| {
                wait.path.call == Some(CallKind::PageFault)
                    && !wait.path.is_unanswered
                    && held.has_most_of(*during)
            };
            let remote = self
                .trouble
                .iter_mut()
                .filter(|((service, root), _)| *service == key.0 && root.kind == Kind::RemoteFs);
            let faults = remote.flat_map(|(_, parts)| parts.extract_if(.., is_refault));
            let faults =
                faults.map(|part| WaitPart { substitute_path: Some(like.clone()), ..part });
            let moved = Vec::from_iter(faults.map(|part| (key.clone(), part)));
            self.add_to_trouble(moved);
        }
    }

    /// If a chain breaks off at a program that was itself held up meanwhile, whatever held that
    /// program up is the root.
    fn extend_broken_chains(&mut self) {
        let is_open_ended = |root: &RootKey| {
            matches!(root.kind, Kind::Lock | Kind::Application | Kind::Unknown)
                && root.device.is_none()
        };
        let covered_times = |parts: &PartsByRoot| {
            let definite = parts.iter().filter(|((_, root), _)| !is_open_ended(root));
            Vec::from_iter(definite.map(|((service, root), parts)| {
                (service.id, root.clone(), covered_time(parts), parts[0].wait.path.clone())
            }))
        };
        if !self.trouble.keys().any(|(_, root)| is_open_ended(root)) {
            return;
        }
        let (troubles, routines, mut moved) =
            (covered_times(&self.trouble), covered_times(&self.routine), Vec::new());
        for ((service, root), parts) in
            self.trouble.iter_mut().filter(|((_, root), _)| is_open_ended(root))
        {
            parts.retain(|part @ WaitPart { wait, during, .. }| {
                let holder =
                    wait.path.culprit.as_ref().map_or(service.id, |culprit| culprit.service);
                let party = if root.party != 0 { root.party } else { holder };
                // A thread that seems to compute can be spinning on a lock, or faulting in the pages
                // that it has had to reclaim.
                let may_spin =
                    (wait.path.kind, wait.path.end) == (Kind::Application, Root::Running);
                let may_thrash =
                    |root: &RootKey| wait.path.end == Root::Running && root.kind == Kind::Memory;
                let covers =
                    |(id, root, covered_time, _): &&(u64, RootKey, TimeSet, Arc<WaitPath>)| {
                        let least = match may_spin {
                            _ if may_thrash(root) => NOTABLE,
                            true => 1.0 - NOTABLE,
                            false => 0.5,
                        };
                        *id == party
                            && share(covered_time.within(*during), during.1 - during.0) >= least
                    };
                let lacks_evidence =
                    wait.path.is_doubtful || wait.path.kind == Kind::Peer || may_spin;
                let trouble = troubles.iter().find(covers).filter(|_| lacks_evidence);
                let adds_to =
                    trouble.filter(|(_, root, ..)| party != service.id || may_thrash(root));
                moved.extend(adds_to.map(|(_, root, _, path)| {
                    let is_direct = party == service.id && path.is_direct;
                    let substitute_path =
                        Some(WaitPath { is_direct, ..WaitPath::clone(path) }.into());
                    ((*service, root.clone()), WaitPart { substitute_path, ..part.clone() })
                }));
                let is_own_work =
                    lacks_evidence && party == service.id && wait.path.kind != Kind::Application;
                trouble.is_none()
                    && !(is_own_work && routines.iter().any(|routine| covers(&routine)))
            });
        }
        self.add_to_trouble(moved);
    }

    /// Puts parts under their new roots, and forgets the roots that have none left.
    fn add_to_trouble(&mut self, moved: Vec<((ServiceKey, RootKey), WaitPart<'a>)>) {
        moved.into_iter().for_each(|(key, part)| self.trouble.entry(key).or_default().push(part));
        for all in [&mut self.trouble, &mut self.routine] {
            all.retain(|_, parts| !parts.is_empty());
        }
    }
}
