//! What the clients saw by their own clock, and the truth that follows. Times are Unix seconds.
//!
//! The load generator repeats a small, fixed *round* of work, and its shell times each round. The
//! *usual* round is the median of a healthy second.
//!
//! - The time *held* is what the rounds took beyond the usual, during the trouble and for as long
//!   as they stayed late after it.
//! - A trouble has *bitten* if those rounds took [`BITE`] times the usual. If it has not, the trial
//!   counts as healthy.
//! - A trial is *spoilt*, and not graded, if other rounds were each [`HICCUP`] late and together
//!   lost more than [`TOLERANCE`] of the time held. It is also spoilt if the clients' requests
//!   failed and the disk's did not, or the reverse.

use std::ops::Range;
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};

use crate::grade::{BITE, Root, TOLERANCE, Truth};

/// The default of `--slow`. A round that is this late for no staged reason is the machine's doing.
const HICCUP: f64 = 0.1;

pub type Span = Range<f64>;

pub fn now() -> f64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

#[derive(Serialize, Deserialize)]
pub struct Round {
    from: f64,
    to: f64,
    pub failed: bool,
}

impl Round {
    pub fn seconds(&self) -> f64 {
        self.to - self.from
    }

    fn share_in(&self, span: &Span) -> f64 {
        (self.to.min(span.end) - self.from.max(span.start)).max(0.0) / self.seconds()
    }
}

#[derive(Serialize, Deserialize)]
pub struct Account {
    pub staged: Truth,
    /// The median of the healthy rounds.
    pub usual: f64,
    /// When the trouble was staged.
    pub troubled: Vec<Span>,
    pub rounds: Vec<Round>,
    /// When the disk failed a request.
    pub failures: Vec<f64>,
    /// Tried once the run was over.
    pub cure: Option<Cure>,
}

/// What a run should have seen.
pub struct Outcome {
    pub truth: Truth,
    /// How many times as long as usual the rounds took during the trouble.
    pub contrast: f64,
}

impl Account {
    /// The error says why nothing can be graded.
    pub fn outcome(&self, run: &Span) -> Result<Outcome, String> {
        let (mut taken, mut count, mut stray, mut failed) = (0.0, 0.0, 0.0, false);
        let mut is_troubled = false;
        for round in &self.rounds {
            let (share, late) = (round.share_in(run), round.seconds() - self.usual);
            let is_late = round.seconds() >= self.usual * BITE;
            // A trouble's backlog can outlast it.
            is_troubled = is_troubled && is_late
                || self.troubled.iter().any(|span| round.share_in(span) > 0.0);
            failed |= round.failed && share > 0.0;
            if is_troubled {
                (taken, count) = (taken + round.seconds() * share, count + share);
            } else if is_late && late >= HICCUP {
                stray += late * share;
            }
        }
        let contrast = if count > 0.0 { taken / count / self.usual } else { 1.0 };
        let held = if contrast >= BITE { taken - count * self.usual } else { 0.0 };
        let root = self.staged.root.clone().expect("what was staged");
        let root = match (self.failures.iter().any(|at| run.contains(at)), failed) {
            (true, true) => Some(root),
            (true, false) => return Err("the disk's errors did not reach the clients".into()),
            (false, true) => {
                return Err("the clients' requests failed, and the disk's did not".into());
            }
            _ if stray > held * TOLERANCE => {
                return Err(format!("something else cost the clients {stray:.2} s"));
            }
            _ => (held > 0.0).then_some(Root {
                held_ns: Some((held * 1e9) as u64),
                busy_ns: Some((taken * 1e9) as u64),
                ..root
            }),
        };
        Ok(Outcome { truth: Truth { root, ..self.staged.clone() }, contrast })
    }
}

/// A remedy, as it was tried.
#[derive(Serialize, Deserialize)]
pub struct Cure {
    pub commands: Vec<String>,
    /// When the program was healthy, in trouble, and in trouble with the remedy.
    pub spans: [Span; 3],
    /// What went wrong with a command, or with its undoing.
    pub fault: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub enum Effect {
    /// The clients won back at least half of the rounds that they had lost.
    Cured,
    /// They won back less than that.
    Weak,
    /// They did over a quarter fewer rounds than without the remedy.
    Worse,
    /// A line failed, or a setting was not put back.
    Faulty,
    /// The trouble did not bite again, and the remedy did no harm.
    Untried,
}

impl Cure {
    /// With the figures in words.
    pub fn effect(&self, rounds: &[Round]) -> (Effect, String) {
        let rate = |span: &Span| {
            let done: f64 = rounds.iter().filter(|it| !it.failed).map(|it| it.share_in(span)).sum();
            done / (span.end - span.start)
        };
        let [healthy, sick, treated] = self.spans.each_ref().map(rate);
        let effect = match &self.fault {
            Some(fault) => return (Effect::Faulty, fault.clone()),
            None if treated < sick * (1.0 - TOLERANCE) => Effect::Worse,
            None if sick * BITE > healthy => Effect::Untried,
            None if treated - sick >= (healthy - sick) / 2.0 => Effect::Cured,
            None => Effect::Weak,
        };
        (
            effect,
            format!("{healthy:.1} rounds a second fell to {sick:.1}, and came to {treated:.1}"),
        )
    }
}
