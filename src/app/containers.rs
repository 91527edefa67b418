//! Keeps the names and the volumes of containers up to date.
//!
//! Another thread reads them, since the runtimes store them on disks that may be stalled.

mod cgroup_argument;
pub mod privileged_reader;

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use indexmap::IndexSet;
use rustc_hash::FxHashMap;

use crate::host;
use crate::model::{Container, Event, MILLISECOND, Name, Nanos, SECOND, Services, Volume, cgroups};

/// How long to wait for a new container's name, so that its first marker has the name.
const NAME_TIMEOUT: Duration = Duration::from_millis(5);
/// How long to wait at the start for the containers' names, if `--cgroup` may be one of them.
const NAME_TIMEOUT_AT_START: Duration = Duration::from_secs(10);
/// The shortest and longest time between two readings of a container; the time doubles after each
/// reading. Containers are read again because a name can appear late, or change.
const PERIODS: (Nanos, Nanos) = (125 * MILLISECOND, 32 * SECOND);
/// The limit on running containers that are polled, and on ended ones whose names are kept.
const MOST_CONTAINERS: usize = 4096;

struct ContainerReading {
    cgroup: Name,
    name: Option<Name>,
    volumes: Option<Vec<Volume>>,
    exists: bool,
}

struct Schedule {
    period: Nanos,
    due: Nanos,
}

pub struct ContainerPoller {
    /// The containers that have been emitted as events, or are waiting in `unsent`.
    pub services: Services,
    unsent: Vec<Arc<Container>>,
    running: FxHashMap<Name, Schedule>,
    /// In the order in which they ended.
    ended: IndexSet<Name>,
    questions: Sender<Vec<Name>>,
    answers: Receiver<Vec<ContainerReading>>,
    is_asking: bool,
}

fn read(containers: Vec<Name>) -> Vec<ContainerReading> {
    if containers.is_empty() {
        return Vec::new();
    }
    let facts = privileged_reader::names(&containers)
        .into_iter()
        .zip(host::containers::volumes(&containers));
    let answer = |(cgroup, (name, volumes)): (Name, _)| ContainerReading {
        exists: host::cgroups::exists(&cgroup),
        cgroup,
        name,
        volumes,
    };
    containers.into_iter().zip(facts).map(answer).collect()
}

impl ContainerPoller {
    /// Starts the reader thread, which first reads the containers that are running now.
    pub fn start() -> Self {
        let ((questions, asked), (answer, answers)) = (channel(), channel());
        thread::spawn(move || {
            let mut all = [host::containers::running()].into_iter().chain(asked);
            all.try_for_each(|containers| answer.send(read(containers)))
        });
        Self::new(questions, answers)
    }

    fn new(questions: Sender<Vec<Name>>, answers: Receiver<Vec<ContainerReading>>) -> Self {
        let (services, unsent, running, ended) = Default::default();
        Self { services, unsent, running, ended, questions, answers, is_asking: true }
    }

    /// Returns the filter value for an argument of `--cgroup`, and the cgroups that it selects now.
    pub fn resolve(&mut self, argument: &str) -> Result<(String, Vec<String>)> {
        if !argument.starts_with('/') {
            self.take_answers(0, NAME_TIMEOUT_AT_START);
        }
        let resolved = cgroup_argument::resolve(argument, &self.services);
        ensure!(
            resolved.is_ok() || argument.starts_with('/') || !self.is_asking,
            "the files with containers' names do not answer, so {argument} is not known; give \
             --cgroup the container's id"
        );
        resolved
    }

    /// Looks for a new container in `event`. Call this before `event` is passed on.
    #[inline]
    pub fn see(&mut self, at: Nanos, event: &Event, emit: &mut impl FnMut(Nanos, &Event)) {
        let cgroup = match event {
            Event::Thread(thread) => &thread.cgroup,
            Event::Note(_, note) => &note.cgroup,
            _ => return,
        };
        if let Some(container) = cgroup.as_deref().and_then(cgroups::of_container)
            && !self.running.contains_key(container)
            && self.running.len() < MOST_CONTAINERS
        {
            self.running.insert(container.into(), Schedule { period: PERIODS.0, due: at });
            if !self.is_asking {
                self.ask(at);
                self.take_answers(at, NAME_TIMEOUT);
                self.emit_changes(at, emit);
            }
        }
    }

    /// Emits the changes, and asks the reader about the containers that are due.
    pub fn refresh(&mut self, now: Nanos, emit: &mut impl FnMut(Nanos, &Event)) {
        self.take_answers(now, Duration::ZERO);
        self.emit_changes(now, emit);
        if !self.is_asking {
            self.ask(now);
        }
    }

    fn emit_changes(&mut self, at: Nanos, emit: &mut impl FnMut(Nanos, &Event)) {
        self.unsent.drain(..).for_each(|container| emit(at, &Event::Container(container)));
    }

    fn ask(&mut self, now: Nanos) {
        let due = self.running.iter().filter(|(_, schedule)| schedule.due <= now);
        let due = Vec::from_iter(due.map(|(cgroup, _)| cgroup.clone()));
        self.is_asking = !due.is_empty() && self.questions.send(due).is_ok();
    }

    fn take_answers(&mut self, now: Nanos, timeout: Duration) {
        if self.is_asking
            && let Ok(answers) = self.answers.recv_timeout(timeout)
        {
            self.is_asking = false;
            answers.into_iter().for_each(|answer| self.take(now, answer));
        }
    }

    fn take(
        &mut self,
        now: Nanos,
        ContainerReading { cgroup, name, volumes, exists }: ContainerReading,
    ) {
        // A container that is being removed has no files or processes left, so keep its last
        // values.
        let known = self.services.container(&cgroup).map(|known| Container::clone(known));
        let known = known.unwrap_or(Container { cgroup: cgroup.clone(), ..Container::default() });
        let (name, volumes) =
            (name.or(known.name.clone()), volumes.unwrap_or(known.volumes.clone()));
        let container = Container { cgroup: cgroup.clone(), name, volumes };

        // A container that predates the run is read rarely, unless it has no name yet.
        let period = if container.name.is_some() { PERIODS.1 } else { PERIODS.0 };
        let period = self.running.get(&cgroup).map_or(period, |schedule| schedule.period);
        if exists || container.name.is_none() && period < PERIODS.1 {
            // Containers with the same period fall due together, so one reading of a list serves
            // all.
            let due = (now / period + 1) * period;
            self.ended.shift_remove(&cgroup);
            self.running.insert(cgroup, Schedule { period: PERIODS.1.min(2 * period), due });
        } else {
            self.running.remove(&cgroup);
            self.ended.insert(cgroup);
        }
        if container != known {
            self.define(container);
        }
        if self.ended.len() > MOST_CONTAINERS
            && let Some(cgroup) = self.ended.shift_remove_index(0)
            && self.services.container(&cgroup).is_some()
        {
            self.define(Container { cgroup, ..Container::default() });
        }
    }

    fn define(&mut self, container: Container) {
        let container = Arc::new(container);
        self.services.define(&container);
        self.unsent.push(container);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recording::synthetic;

    fn cgroup(number: usize) -> Name {
        format!("/docker/{number:064x}").into()
    }

    fn answer(number: usize, name: Option<&str>, exists: bool) -> ContainerReading {
        ContainerReading {
            cgroup: cgroup(number),
            name: name.map(Name::from),
            volumes: None,
            exists,
        }
    }

    fn emitted(containers: &mut ContainerPoller, now: Nanos) -> Vec<Option<Name>> {
        let mut names = Vec::new();
        containers.refresh(now, &mut |_, event| match event {
            Event::Container(container) => names.push(container.name.clone()),
            other => panic!("{other:?}"),
        });
        names
    }

    #[test]
    fn a_name_may_come_late_or_change_and_outlasts_its_container() {
        let ((questions, asked), (reply, answers)) = (channel(), channel());
        let mut containers = ContainerPoller::new(questions, answers);
        let Event::Thread(mut thread) = synthetic::thread(1, "api") else { panic!() };
        Arc::make_mut(&mut thread).cgroup = Some(format!("{}/workers", cgroup(1)).into());
        // The reader is stuck on the containers that ran at the start.
        containers.see(0, &Event::Thread(thread), &mut |_, event| panic!("{event:?}"));
        assert_eq!(emitted(&mut containers, 0), []);
        reply.send(Vec::new()).unwrap();
        let mut now = 0;
        for (name, exists, is_news) in [
            (None, true, false),
            (Some("shop"), true, true),
            (Some("shop"), true, false),
            (Some("store"), true, true),
            (None, false, false),
        ] {
            now += PERIODS.1;
            assert_eq!(emitted(&mut containers, now), []);
            assert_eq!(Vec::from_iter(asked.try_iter()), [[cgroup(1)]]);
            reply.send(vec![answer(1, name, exists)]).unwrap();
            let news = Vec::from_iter(is_news.then(|| name.map(Name::from)));
            assert_eq!(emitted(&mut containers, now), news);
        }
        assert_eq!(emitted(&mut containers, now + PERIODS.1), []);
        assert!(asked.try_recv().is_err());
        assert_eq!(containers.services.name(&cgroup(1)).as_deref(), Some("store"));
    }

    #[test]
    fn of_the_containers_that_have_ended_the_oldest_is_forgotten() {
        let ((questions, _asked), (reply, answers)) = (channel(), channel());
        let mut containers = ContainerPoller::new(questions, answers);
        reply
            .send((0..MOST_CONTAINERS + 2).map(|it| answer(it, Some("job"), it == 0)).collect())
            .unwrap();
        assert_eq!(emitted(&mut containers, 0).last(), Some(&None));
        let is_known = [0, 1, 2].map(|it| containers.services.container(&cgroup(it)).is_some());
        assert_eq!(is_known, [true, false, true]);
    }
}
