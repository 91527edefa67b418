//! Draws trials from a seed. Each list is drawn from on its own, so no choice tells of another.

use std::fmt;

use fastrand::Rng;

use crate::noise::{NOISES, Noise};
use crate::programs::{PROGRAMS, Program};
use crate::troubles::{NONE, TROUBLES, Trouble};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Onset {
    Before,
    Within,
    Twice,
}

pub struct Plan {
    /// Its place among the trials of its seed.
    pub number: usize,
    pub program: &'static Program,
    pub trouble: &'static Trouble,
    /// How many times as long as usual a round should take.
    pub strength: f64,
    pub onset: Onset,
    pub noises: Vec<&'static Noise>,
    /// Chooses the disk and the filesystem.
    pub seed: u64,
}

/// All the cards in some order, again and again, so that each comes about as often.
fn deal<T: Clone>(mut cards: Vec<T>, mut rng: Rng) -> impl Iterator<Item = T> {
    let shuffled = move || {
        rng.shuffle(&mut cards);
        cards.clone()
    };
    std::iter::repeat_with(shuffled).flatten()
}

pub fn draw(seed: u64) -> impl Iterator<Item = Plan> {
    let mut rng = Rng::with_seed(seed);
    let programs = deal(Vec::from_iter(PROGRAMS), rng.fork());
    let troubles = deal(Vec::from_iter(TROUBLES.iter().chain([NONE; 3])), rng.fork());
    programs.zip(troubles).enumerate().map(move |(number, (program, trouble))| Plan {
        number,
        program,
        trouble,
        strength: (3.0 * 100_f64.powf(rng.f64())).round(),
        onset: [Onset::Before, Onset::Within, Onset::Twice][rng.usize(..3)],
        noises: NOISES.iter().filter(|_| rng.u8(..3) == 0).collect(),
        seed: rng.u64(..),
    })
}

/// The handful that CI stages. Each must bite if it has a trouble, and be right with `--why` and a
/// filter.
pub fn fixed() -> impl Iterator<Item = Plan> {
    let trials = [
        ("nginx", "none", Onset::Within, "standby"),
        ("redis", "reader", Onset::Within, "second-disk"),
        ("redis", "io-limit", Onset::Before, "log-reader"),
        ("tar", "lock", Onset::Twice, "short-lived"),
    ];
    trials.into_iter().enumerate().map(|(number, (program, trouble, onset, noise))| Plan {
        number,
        program: PROGRAMS.iter().find(|it| it.name == program).unwrap(),
        trouble: TROUBLES.iter().chain([NONE]).find(|it| it.name == trouble).unwrap(),
        strength: 30.0,
        onset,
        noises: NOISES.iter().filter(|it| it.name == noise).collect(),
        seed: 1,
    })
}

/// Each program in turn with no trouble and no noise, on another disk each time.
pub fn healthy(seed: u64) -> impl Iterator<Item = Plan> {
    let mut rng = Rng::with_seed(seed);
    PROGRAMS.iter().cycle().enumerate().map(move |(number, program)| Plan {
        number,
        program,
        trouble: NONE,
        strength: 1.0,
        onset: Onset::Within,
        noises: Vec::new(),
        seed: rng.u64(..),
    })
}

impl Plan {
    /// What a filter can choose it by.
    pub fn words(&self) -> Vec<String> {
        let mut words = vec![format!("{:03}", self.number)];
        words.extend([self.program.name, self.trouble.name].map(String::from));
        if !self.trouble.kinds.is_empty() {
            words.extend([
                format!("{}x", self.strength),
                format!("{:?}", self.onset).to_lowercase(),
            ]);
        }
        words.extend(self.noises.iter().map(|noise| noise.name.into()));
        words.push(if self.trouble.needs_guest { "guest" } else { "host" }.into());
        words
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(&self.words().join(" "))
    }
}
