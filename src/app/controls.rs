//! Keeps up to date the settings that a remedy may change: those of every cgroup that has been seen,
//! and those of the threads that compete for a CPU.
//!
//! They are read by another thread, since a process that stalls can block whoever asks about it.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, channel, sync_channel};
use std::thread;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::host::controls;
use crate::model::{CgroupSettings, CpuState, Event, MILLISECOND, Name, Nanos, SECOND, ThreadId};

/// In each such period, so many cgroups are read again in turn, and so many threads are read.
const PERIOD: Nanos = SECOND;
const CGROUPS: usize = 8;
const THREADS: usize = 32;
/// A thread that has run for this long when another gets its CPU may have kept that one waiting.
const SLICE: Nanos = MILLISECOND / 2;
/// A launcher moves a thread in one hierarchy after another, and sets its policy. So what is read
/// this soon after a thread has started or moved is read again this much later.
const SETTLING: Nanos = 200 * MILLISECOND;
/// The questions that may be unanswered.
const BACKLOG: usize = 4096;

enum Question {
    Cgroup(Name),
    /// Its pid and its tid.
    Thread(u32, u32),
    NextCgroups,
}

pub struct Controls {
    questions: SyncSender<Question>,
    answers: Receiver<Event>,
    /// The cgroups that the reader has been told of.
    cgroups: FxHashSet<Name>,
    /// With `--sched`: the pid and the tid of each thread that is a program's, and when it started,
    /// moved or was renamed.
    ids: Option<FxHashMap<ThreadId, (u32, u32, Nanos)>>,
    /// For each CPU that is not idle, the thread that got it last, and when.
    running: Vec<Option<(ThreadId, Nanos)>>,
    /// Those that have been asked about in this period, and when.
    asked: Vec<(ThreadId, Nanos)>,
    next_period: Nanos,
}

impl Controls {
    pub fn start(sched: bool) -> Self {
        let ((questions, asked), (answer, answers)) = (sync_channel(BACKLOG), channel());
        thread::spawn(move || {
            let mut reader = Reader::default();
            asked.iter().flat_map(|it| reader.answer(it)).try_for_each(|it| answer.send(it))
        });
        Self::new(questions, answers, sched)
    }

    fn new(questions: SyncSender<Question>, answers: Receiver<Event>, sched: bool) -> Self {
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
            Event::SummedThread(ref sums) if sums.runnable >= SLICE => {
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
        if let Some((last, _)) = last.filter(|&(_, since)| at - since >= SLICE) {
            [last, next].into_iter().for_each(|id| self.ask_about(at, id));
        }
    }

    fn ask_about(&mut self, now: Nanos, id: ThreadId) {
        let ids = self.ids.as_ref().filter(|_| self.asked.len() < THREADS);
        let Some(&(pid, tid, changed)) = ids.and_then(|ids| ids.get(&id)) else { return };
        let last = self.asked.iter().rfind(|(asked, _)| *asked == id);
        if last.is_none_or(|&(_, at)| at < changed + SETTLING && now >= at + SETTLING) {
            self.asked.push((id, now));
            let _ = self.questions.try_send(Question::Thread(pid, tid));
        }
    }

    fn watch(&mut self, cgroup: &Name) {
        if !self.cgroups.contains(cgroup)
            && self.questions.try_send(Question::Cgroup(cgroup.clone())).is_ok()
        {
            self.cgroups.insert(cgroup.clone());
        }
    }

    /// Passes on what has been read, and asks for what is due.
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
            let _ = self.questions.try_send(Question::NextCgroups);
        }
    }
}

#[derive(Default)]
struct Reader {
    known: FxHashMap<Name, Arc<CgroupSettings>>,
    /// The one that was read longest ago comes first.
    turns: VecDeque<Name>,
}

impl Reader {
    fn answer(&mut self, question: Question) -> Vec<Event> {
        match question {
            Question::Cgroup(path) => self.with_ancestors(&path),
            Question::Thread(pid, tid) => {
                let Some(found) = controls::of_thread(pid, tid) else { return Vec::new() };
                let mut events = self.with_ancestors(found.cgroup.as_deref().unwrap_or("/"));
                events.push(Event::Scheduling(Arc::new(found)));
                events
            }
            Question::NextCgroups => {
                let due = Vec::from_iter(self.turns.drain(..self.turns.len().min(CGROUPS)));
                due.into_iter().filter_map(|path| self.read(path, true)).collect()
            }
        }
    }

    fn with_ancestors(&mut self, path: &str) -> Vec<Event> {
        let all = Path::new(path).ancestors().filter(|it| it.parent().is_some());
        all.filter_map(|it| self.read(it.to_string_lossy().into(), false)).collect()
    }

    /// `None` if nothing has changed.
    fn read(&mut self, path: Name, had_turn: bool) -> Option<Event> {
        let found = Arc::new(controls::of_cgroup(path.clone()));
        let known = match found.files {
            Some(_) => self.known.insert(path.clone(), found.clone()),
            None => self.known.remove(&path),
        };
        if found.files.is_some() && (had_turn || known.is_none()) {
            self.turns.push_back(path);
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
        let mut controls = Controls::new(questions, answers, true);
        let mut readings = Vec::new();
        for time in (0..1000).step_by(10) {
            let at = time * MILLISECOND;
            if [0, 600].contains(&time) {
                controls.see(at, &synthetic::thread(1, "api"));
            }
            controls.see(at, &Event::OnCpu { thread: ThreadId(1), cpu: 0 });
            let threads = asked.try_iter().filter(|it| matches!(it, Question::Thread(..)));
            readings.extend(threads.map(|_| time));
        }
        assert_eq!(readings, [10, 210, 600, 800]);
    }
}
