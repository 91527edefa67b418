//! Samples of when summed activity was going on. Sums do not say what overlapped, so the kernel
//! also samples the activity at evenly spaced instants, counted from the start of the run.

use super::Nanos;

/// The time from one instant to the next.
pub const INSTANT: Nanos = 1 << 18;
const WORDS: usize = 8;
const COUNT: u64 = 64 * WORDS as u64;

/// A bit for each instant, indexed by the instant's number modulo 512. A span of sums has fewer
/// instants than that.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct InstantBitmap(pub [u64; WORDS]);

impl InstantBitmap {
    pub fn add(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(word, more)| *word |= more);
    }

    /// The numbers of the marked instants after `from` and no later than `to`.
    pub fn within(self, from: Nanos, to: Nanos) -> impl Iterator<Item = u64> {
        let (first, last) = (from / INSTANT + 1, to / INSTANT);
        let places = |(word, base): (u64, u64)| {
            let rests = std::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)));
            rests
                .take_while(|&rest| rest != 0)
                .map(move |rest| base + u64::from(rest.trailing_zeros()))
        };
        let places = self.0.into_iter().zip((0..).step_by(64)).flat_map(places);
        places
            .map(move |place| first + place.wrapping_sub(first) % COUNT)
            .filter(move |&number| number <= last)
    }

    /// Marks the instants within these times, as the kernel would.
    #[cfg(any(test, feature = "bench"))]
    pub fn of(times: impl IntoIterator<Item = [Nanos; 2]>) -> Self {
        let mut words = [0; WORDS];
        for number in times.into_iter().flat_map(|[from, to]| from / INSTANT + 1..=to / INSTANT) {
            words[(number % COUNT / 64) as usize] |= 1 << (number % 64);
        }
        Self(words)
    }
}
