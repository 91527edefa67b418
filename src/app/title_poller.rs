//! Keeps the titles of the watched processes up to date.
//!
//! Another thread reads them, since reading a stalled process's memory can block. Only processes
//! that a filter selects are read.

use std::collections::BTreeSet;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::analysis::ThreadFilter;
use crate::host::process_titles;
use crate::model::{Event, Filter, MILLISECOND, Name, Nanos, SECOND, Services, ThreadId};

/// How long to wait for a new process's title, so that its first marker has the title.
const TITLE_TIMEOUT: Duration = Duration::from_millis(5);
/// The shortest and longest time between two readings of a title; the time doubles after each
/// reading.
const PERIODS: (Nanos, Nanos) = (50 * MILLISECOND, SECOND);
const READS_AT_ONCE: usize = 64;

pub struct TitlePoller {
    filter: ThreadFilter,
    /// Keyed by the id of the main thread.
    processes: FxHashMap<ThreadId, WatchedProcess>,
    due: BTreeSet<(Nanos, ThreadId)>,
    requests: Sender<(ThreadId, u32)>,
    answers: Receiver<(ThreadId, Option<&'static str>)>,
    unanswered: usize,
}

struct WatchedProcess {
    pid: u32,
    period: Nanos,
    title: Option<Name>,
}

impl TitlePoller {
    /// `None` where no filter selects processes.
    pub fn start(filter: &Filter) -> Option<Self> {
        if !filter.selects_threads() {
            return None;
        }
        let ((requests, asked), (answer, answers)) = (channel(), channel());
        thread::spawn(move || {
            asked.iter().try_for_each(|(id, pid)| answer.send((id, process_titles::read(pid))))
        });
        let (processes, due, unanswered) = Default::default();
        Some(Self {
            filter: ThreadFilter::new(filter),
            processes,
            due,
            requests,
            answers,
            unanswered,
        })
    }

    /// Looks for a new or ended process in `event`. Call this after `event` has been passed on.
    #[inline]
    pub fn see(
        &mut self,
        at: Nanos,
        event: &Event,
        services: &Services,
        emit: &mut impl FnMut(Nanos, &Event),
    ) {
        match event {
            Event::Thread(main) if main.tid == main.process.pid && !main.kernel => {
                let service = main.cgroup.as_deref().and_then(|cgroup| services.name(cgroup));
                let is_selected = self.filter.selects(main, service.as_deref());
                let Some(pid) = main.tid.filter(|_| is_selected) else {
                    return drop(self.processes.remove(&main.id));
                };
                // Start afresh, since a known process may have called exec.
                let new = WatchedProcess { pid, period: PERIODS.0, title: None };
                match self.processes.insert(main.id, new) {
                    None => _ = self.due.insert((at, main.id)),
                    Some(WatchedProcess { title: Some(_), .. }) => {
                        emit(at, &Event::Title(main.id, None))
                    }
                    Some(_) => {}
                }
                if self.unanswered == 0 {
                    self.ask(main.id, pid);
                    let answer = self.answers.recv_timeout(TITLE_TIMEOUT);
                    answer.into_iter().for_each(|answer| self.take(at, answer, emit));
                }
            }
            Event::ThreadExit(id) => drop(self.processes.remove(id)),
            _ => {}
        }
    }

    /// Emits the titles that have changed, and asks the reader for those that are due.
    pub fn refresh(&mut self, now: Nanos, emit: &mut impl FnMut(Nanos, &Event)) {
        while let Ok(answer) = self.answers.try_recv() {
            self.take(now, answer, emit);
        }
        // Forget ended processes even while the reader is blocked.
        if self.due.len() > 2 * self.processes.len() + READS_AT_ONCE {
            self.due.retain(|(_, id)| self.processes.contains_key(id));
        }
        while self.unanswered < READS_AT_ONCE
            && let Some(&(due, id)) = self.due.first().filter(|&&(due, _)| due <= now)
        {
            self.due.remove(&(due, id));
            let Some(WatchedProcess { pid, period, .. }) = self.processes.get_mut(&id) else {
                continue;
            };
            self.due.insert((now + *period, id));
            *period = PERIODS.1.min(2 * *period);
            let pid = *pid;
            self.ask(id, pid);
        }
    }

    fn ask(&mut self, id: ThreadId, pid: u32) {
        self.unanswered += usize::from(self.requests.send((id, pid)).is_ok());
    }

    fn take(
        &mut self,
        at: Nanos,
        (id, title): (ThreadId, Option<&'static str>),
        emit: &mut impl FnMut(Nanos, &Event),
    ) {
        self.unanswered -= 1;
        let Some(watched) = self.processes.get_mut(&id) else { return };
        // An exiting process has no title, so keep the last one.
        if let Some(title) = title.filter(|&title| Some(title) != watched.title.as_deref()) {
            watched.title = Some(title.into());
            emit(at, &Event::Title(id, watched.title.clone()));
        }
    }
}
