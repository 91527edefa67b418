//! Each distinct frame and stack once, within a budget of bytes.

use std::hash::Hash;

use rustc_hash::FxHashMap;
use serde::{Serialize, Serializer};

use super::template::size;
use crate::model::{Frame, Stack};

#[derive(Serialize)]
pub struct Stacks {
    frames: Numbered<Frame>,
    stacks: Numbered<FrameNumbers>,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
struct FrameNumbers {
    kernel: Vec<usize>,
    user: Vec<usize>,
    truncated: bool,
}

impl Stacks {
    pub fn new(budget: usize) -> Self {
        Self { frames: Numbered::new(budget * 2 / 3), stacks: Numbered::new(budget / 3) }
    }

    /// `None` for a new stack once the budget is spent.
    pub fn number(&mut self, stack: &Stack) -> Option<usize> {
        let mut numbers = |frames: &[Frame]| -> Option<Vec<usize>> {
            frames.iter().map(|frame| self.frames.number(frame)).collect()
        };
        let (kernel, user) = (numbers(&stack.kernel)?, numbers(&stack.user)?);
        self.stacks.number(&FrameNumbers { kernel, user, truncated: stack.truncated })
    }
}

/// It serialises as a list, in the order of the numbers.
struct Numbered<T> {
    numbers: FxHashMap<T, usize>,
    room: usize,
}

impl<T: Clone + Eq + Hash + Serialize> Numbered<T> {
    fn new(room: usize) -> Self {
        Self { numbers: FxHashMap::default(), room }
    }

    fn number(&mut self, item: &T) -> Option<usize> {
        if let Some(number) = self.numbers.get(item) {
            return Some(*number);
        }
        self.room = self.room.checked_sub(size(item) + 1)?;
        let number = self.numbers.len();
        self.numbers.insert(item.clone(), number);
        Some(number)
    }
}

impl<T: Serialize> Serialize for Numbered<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut items: Vec<_> = self.numbers.iter().collect();
        items.sort_by_key(|(_, number)| **number);
        serializer.collect_seq(items.into_iter().map(|(item, _)| item))
    }
}
