//! Polls the settings that a remedy may change: those of every cgroup that has been seen, and those
//! of threads that compete for a CPU.
//!
//! Another thread reads them, since reading about a stalled process can block.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, channel, sync_channel};
use std::thread;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::host::resource_controls;
use crate::model::{CgroupSettings, CpuState, Event, MILLISECOND, Name, Nanos, SECOND, ThreadId};

/// The limits below, on cgroups that are read again and on threads that are read, apply to each
/// period.
const PERIOD: Nanos = SECOND;
const CGROUPS_PER_PERIOD: usize = 8;
const THREADS_PER_PERIOD: usize = 32;
/// A thread that has run this long when it is switched out may have kept the next thread waiting.
const LONG_RUN: Nanos = MILLISECOND / 2;
/// A launcher moves a thread in one cgroup hierarchy after another, and then sets its policy. So a
/// thread that was read this soon after it started or moved is read again after this delay.
const REREAD_DELAY: Nanos = 200 * MILLISECOND;
/// The most queries that can wait for the reader.
const BACKLOG: usize = 4096;

enum SettingsQuery {
    Cgroup(Name),
    /// A pid and a tid.
    Thread(u32, u32),
    NextCgroups,
}

pub struct SettingsPoller {
    questions: SyncSender<SettingsQuery>,
    answers: Receiver<Event>,
    /// The cgroups that the reader has been asked about.
    cgroups: FxHashSet<Name>,
    /// With `--sched`: each user thread's pid and tid, and when it started, moved or was renamed.
    ids: Option<FxHashMap<ThreadId, (u32, u32, Nanos)>>,
    /// For each busy CPU, the thread that is running on it, and since when.
    running: Vec<Option<(ThreadId, Nanos)>>,
    /// The threads that have been asked about in this period, and when.
    asked: Vec<(ThreadId, Nanos)>,
    next_period: Nanos,
}

impl SettingsPoller {
    pub fn start(sched: bool) -> Self {
        let ((questions, asked), (answer, answers)) = (sync_channel(BACKLOG), channel());
        thread::spawn(move || {
            let mut reader = SettingsReader::default();
            asked.iter().flat_map(|it| reader.answer(it)).try_for_each(|it| answer.send(it))
        });
        Self::new(questions, answers, sched)
    }

    fn new(questions: SyncSender<SettingsQuery>, answers: Receiver<Event>, sched: bool) -> Self {
        let (cgroups, running, asked, next_period) = Default::default();
        let ids = sched.then(FxHashMap::default);
        Self { questions, answers, cgroups, ids, running, asked, next_period }
    }

    #[inline]
    pub fn see(&mut self, at: Nanos, event: &Event) {
        match *event {
            Event::Thread(ref thread) => {
                thread.cgroup.iter().for_each(|cgroup| self.watch(cgroup));
                let numbers = thread.process.pid.zip(thread.tid).filter(|_| !thread.kernel);
                if let Some((ids, (pid, tid))) = self.ids.as_mut().zip(numbers) {
                    ids.insert(thread.id, (pid, tid, at));
                }
            }
            Event::Note(_, ref note) => note.cgroup.iter().for_each(|cgroup| self.watch(cgroup)),
            Event::ThreadExit(id) => self.ids.iter_mut().for_each(|ids| _ = ids.remove(&id)),
            Event::OnCpu { thread, cpu } => self.switch(at, cpu as usize, thread),
            Event::SummedThread(ref sums) if sums.runnable >= LONG_RUN => {
                self.ask_about(at, sums.thread)
            }
            Event::SummedCpu { cpu, .. } => {
                self.running.get_mut(cpu as usize).into_iter().for_each(|last| *last = None)
            }
            Event::Cpu { cpu, state } if state != CpuState::Busy => {
                self.running.get_mut(cpu as usize).into_iter().for_each(|last| *last = None)
            }
            _ => {}
        }
    }

    #[inline]
    fn switch(&mut self, at: Nanos, cpu: usize, next: ThreadId) {
        if self.running.len() <= cpu {
            self.running.resize(cpu + 1, None);
        }
        let last = self.running[cpu].replace((next, at));
        if let Some((last, _)) = last.filter(|&(_, since)| at - since >= LONG_RUN) {
            [last, next].into_iter().for_each(|id| self.ask_about(at, id));
        }
    }

    fn ask_about(&mut self, now: Nanos, id: ThreadId) {
        let ids = self.ids.as_ref().filter(|_| self.asked.len() < THREADS_PER_PERIOD);
        let Some(&(pid, tid, changed)) = ids.and_then(|ids| ids.get(&id)) else { return };
        let last = self.asked.iter().rfind(|(asked, _)| *asked == id);
        if last.is_none_or(|&(_, at)| at < changed + REREAD_DELAY && now >= at + REREAD_DELAY) {
            self.asked.push((id, now));
            let _ = self.questions.try_send(SettingsQuery::Thread(pid, tid));
        }
    }

    fn watch(&mut self, cgroup: &Name) {
        if !self.cgroups.contains(cgroup)
            && self.questions.try_send(SettingsQuery::Cgroup(cgroup.clone())).is_ok()
        {
            self.cgroups.insert(cgroup.clone());
        }
    }

    /// Emits what the reader has found, and asks it for what is due.
    pub fn refresh(&mut self, now: Nanos, emit: &mut impl FnMut(Nanos, &Event)) {
        for event in self.answers.try_iter() {
            if let Event::Settings(settings) = &event
                && settings.files.is_none()
            {
                self.cgroups.remove(&settings.path);
            }
            emit(now, &event);
        }
        if now >= self.next_period {
            self.next_period = now + PERIOD;
            self.asked.clear();
            let _ = self.questions.try_send(SettingsQuery::NextCgroups);
        }
    }
}

#[derive(Default)]
struct SettingsReader {
    known: FxHashMap<Name, Arc<CgroupSettings>>,
    /// The cgroups to read again. The one that was read longest ago comes first.
    rotation: VecDeque<Name>,
}

impl SettingsReader {
    fn answer(&mut self, question: SettingsQuery) -> Vec<Event> {
        match question {
            SettingsQuery::Cgroup(path) => self.with_ancestors(&path),
            SettingsQuery::Thread(pid, tid) => {
                let Some(found) = resource_controls::of_thread(pid, tid) else { return Vec::new() };
                let mut events = self.with_ancestors(found.cgroup.as_deref().unwrap_or("/"));
                events.push(Event::Scheduling(Arc::new(found)));
                events
            }
            SettingsQuery::NextCgroups => {
                let due = Vec::from_iter(
                    self.rotation.drain(..self.rotation.len().min(CGROUPS_PER_PERIOD)),
                );
                due.into_iter().filter_map(|path| self.read(path, true)).collect()
            }
        }
    }

    fn with_ancestors(&mut self, path: &str) -> Vec<Event> {
        let all = Path::new(path).ancestors().filter(|it| it.parent().is_some());
        all.filter_map(|it| self.read(it.to_string_lossy().into(), false)).collect()
    }

    /// `None` if nothing has changed.
    fn read(&mut self, path: Name, is_from_rotation: bool) -> Option<Event> {
        let found = Arc::new(resource_controls::of_cgroup(path.clone()));
        let known = match found.files {
            Some(_) => self.known.insert(path.clone(), found.clone()),
            None => self.known.remove(&path),
        };
        if found.files.is_some() && (is_from_rotation || known.is_none()) {
            self.rotation.push_back(path);
        }
        (known.as_ref() != Some(&found)).then_some(Event::Settings(found))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recording::synthetic;

    #[test]
    fn a_thread_that_has_just_started_or_moved_is_read_once_more() {
        let ((questions, asked), (_answer, answers)) = (sync_channel(BACKLOG), channel());
        let mut controls = SettingsPoller::new(questions, answers, true);
        let mut readings = Vec::new();
        for time in (0..1000).step_by(10) {
            let at = time * MILLISECOND;
            if [0, 600].contains(&time) {
                controls.see(at, &synthetic::thread(1, "api"));
            }
            controls.see(at, &Event::OnCpu { thread: ThreadId(1), cpu: 0 });
            let threads = asked.try_iter().filter(|it| matches!(it, SettingsQuery::Thread(..)));
            readings.extend(threads.map(|_| time));
        }
        assert_eq!(readings, [10, 210, 600, 800]);
    }
}
