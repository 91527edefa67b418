//! Decides when and how a test disk answers each request, and logs what it did.
//!
//! A request is never answered early. Waiting blocks no other request unless the disk is serial.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, Weak};
use std::time::{Duration, Instant};

use super::{PATIENCE, wait_until};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Read,
    Write,
    Flush,
    /// Discards, and writes of zeroes.
    Discard,
}

#[derive(Clone, Copy, Debug)]
enum Action {
    Delay(Duration),
    Fail,
    Hold,
}

/// What to do with which requests: all of them, until narrowed. The first rule that fits is used.
#[derive(Clone, Debug)]
pub struct Rule {
    action: Action,
    op: Option<Op>,
    offsets: Range<u64>,
    every: u64,
    times: u64,
    seen: u64,
}

impl Rule {
    pub fn delay(delay: Duration) -> Self {
        Self::new(Action::Delay(delay))
    }

    /// Fails with EIO.
    pub fn fail() -> Self {
        Self::new(Action::Fail)
    }

    /// Holds until [`Faults::release`]. A held flush or discard stops the loop device's worker.
    pub fn hold() -> Self {
        Self::new(Action::Hold)
    }

    fn new(action: Action) -> Self {
        Self { action, op: None, offsets: 0..u64::MAX, every: 1, times: u64::MAX, seen: 0 }
    }

    pub fn op(self, op: Op) -> Self {
        Self { op: Some(op), ..self }
    }

    /// Only requests that start in this range of bytes.
    pub fn offsets(self, offsets: Range<u64>) -> Self {
        Self { offsets, ..self }
    }

    /// Only the last of each `every` requests that fit.
    pub fn every(self, every: u64) -> Self {
        Self { every, ..self }
    }

    /// Only so many times.
    pub fn times(self, times: u64) -> Self {
        Self { times, ..self }
    }

    fn choose(&mut self, op: Op, offset: u64) -> Option<Action> {
        if self.op.is_some_and(|only| only != op) || !self.offsets.contains(&offset) {
            return None;
        }
        self.seen += 1;
        (self.seen.is_multiple_of(self.every) && self.seen / self.every <= self.times)
            .then_some(self.action)
    }
}

/// A request that the disk has answered.
#[derive(Clone, Copy, Debug)]
pub struct Served {
    pub op: Op,
    pub offset: u64,
    pub bytes: u64,
    /// A rule applied to it.
    pub chosen: bool,
    pub failed: bool,
    pub arrived: Instant,
}

/// Sends the reply; the argument says whether the request succeeds.
type Answer = Box<dyn FnOnce(bool) + Send>;

struct Pending {
    served: Served,
    action: Option<Action>,
    answer: Answer,
}

#[derive(Default)]
struct State {
    rules: Vec<Rule>,
    bytes_per_second: Option<u64>,
    busy_until: Option<Instant>,
    /// By the time that each is due, then by arrival.
    pending: BTreeMap<(Instant, u64), Pending>,
    arrivals: u64,
    served: Vec<Served>,
    closed: bool,
}

pub struct Faults {
    serial: bool,
    state: Mutex<State>,
    changed: Condvar,
}

thread_local! {
    static MADE_BY_THIS_TEST: RefCell<Vec<Weak<Faults>>> = const { RefCell::new(Vec::new()) };
}

pub(super) fn clear_all() {
    MADE_BY_THIS_TEST
        .with_borrow(|all| all.iter().filter_map(Weak::upgrade).for_each(|f| f.clear()));
}

impl Faults {
    pub(super) fn new(serial: bool) -> Arc<Self> {
        let faults = Arc::new(Self { serial, state: Mutex::default(), changed: Condvar::new() });
        MADE_BY_THIS_TEST.with_borrow_mut(|all| all.push(Arc::downgrade(&faults)));
        let timer = faults.clone();
        std::thread::spawn(move || timer.answer_when_due());
        faults
    }

    pub fn add(&self, rule: Rule) {
        self.state().rules.push(rule);
    }

    /// It goes before the others.
    pub fn add_first(&self, rule: Rule) {
        self.state().rules.insert(0, rule);
    }

    /// Also answers everything that is waiting.
    pub fn remove_first(&self) {
        self.state().rules.remove(0);
        self.release();
    }

    /// Reads and writes share this bandwidth, on top of any delay.
    pub fn limit(&self, bytes_per_second: u64) {
        self.state().bytes_per_second = Some(bytes_per_second);
    }

    #[track_caller]
    pub fn wait_until_holding(&self, count: usize) {
        let held = |pending: &&Pending| matches!(pending.action, Some(Action::Hold));
        wait_until("the disk holds the requests", || {
            self.state().pending.values().filter(held).count() >= count
        });
    }

    /// Answers everything that is waiting. The rules stay.
    pub fn release(&self) {
        let mut state = self.state();
        let now = Instant::now();
        let pending = std::mem::take(&mut state.pending).into_iter();
        state.pending = pending.map(|((_, arrival), request)| ((now, arrival), request)).collect();
        state.busy_until = None;
        self.changed.notify_one();
    }

    /// Makes it a fast, healthy disk again.
    pub fn clear(&self) {
        self.state().rules.clear();
        self.state().bytes_per_second = None;
        self.release();
    }

    /// The requests answered since the last call.
    pub fn take_served(&self) -> Vec<Served> {
        std::mem::take(&mut self.state().served)
    }

    pub(super) fn close(&self) {
        self.state().closed = true;
        self.clear();
    }

    pub(super) fn submit(&self, op: Op, offset: u64, bytes: u64, answer: Answer) {
        let arrived = Instant::now();
        let mut state = self.state();
        if state.closed {
            return answer(true);
        }
        let action = state.rules.iter_mut().find_map(|rule| rule.choose(op, offset));
        let delay = if let Some(Action::Delay(delay)) = action { delay } else { Duration::ZERO };
        let transfer = match (op, state.bytes_per_second) {
            (Op::Read | Op::Write, Some(rate)) => {
                Duration::from_secs_f64(bytes as f64 / rate as f64)
            }
            _ => Duration::ZERO,
        };
        let transferred = state.busy_until.unwrap_or(arrived).max(arrived) + transfer;
        state.busy_until = Some(if self.serial { transferred + delay } else { transferred });
        let due = match action {
            // A forgotten request must not hang the machine for ever.
            Some(Action::Hold) => arrived + PATIENCE,
            _ => transferred + delay,
        };
        let failed = matches!(action, Some(Action::Fail));
        let served = Served { op, offset, bytes, chosen: action.is_some(), failed, arrived };
        let request = Pending { served, action, answer };
        if due == arrived {
            return Self::answer(state, request);
        }
        state.arrivals += 1;
        let key = (due, state.arrivals);
        state.pending.insert(key, request);
        self.changed.notify_one();
    }

    fn answer_when_due(&self) {
        loop {
            let mut state = self.state();
            let next = state.pending.keys().next();
            match next.map(|(due, _)| due.saturating_duration_since(Instant::now())) {
                Some(Duration::ZERO) => {
                    let (_, request) = state.pending.pop_first().unwrap();
                    Self::answer(state, request);
                }
                None if state.closed => return,
                wait => drop(self.changed.wait_timeout(state, wait.unwrap_or(PATIENCE))),
            }
        }
    }

    fn answer(mut state: MutexGuard<State>, Pending { served, answer, .. }: Pending) {
        state.served.push(served);
        drop(state);
        answer(!served.failed);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}
