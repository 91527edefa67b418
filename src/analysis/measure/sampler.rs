//! Samples short waits, so that the work of explaining them does not grow with their rate. Each
//! sampled wait represents those of its cause that were skipped before it, so the time still adds
//! up.
//!
//! First each thread samples its own waits, which keeps its total time exact. If that leaves too
//! many, a machine-wide sampler samples those again, which is right on average.

use super::windows::WINDOW;
use crate::model::{Cause, LONG_WAIT, MILLISECOND, Nanos, SparseMap};

/// The wait time that is skipped in one go is at most this, and at most the thread's wait time so
/// far divided by `SKIP_DIVISOR`.
const MAX_SKIPPED: Nanos = 32 * MILLISECOND;
const SKIP_DIVISOR: Nanos = 128;
/// While the machine is within its budget, no more than this is skipped in one go.
const MIN_SKIPPED: Nanos = MILLISECOND;
/// The machine-wide sampler aims at no more than this many waits in this time.
const BUDGET: (u32, Nanos) = (256, 100 * MILLISECOND);

/// The total time and the number of the waits that a sampled wait represents, itself included.
#[derive(Clone, Copy, Default)]
pub struct Weight {
    pub ns: Nanos,
    pub count: u32,
}

#[derive(Default)]
struct Skipped(SparseMap<Cause, (u32, u32)>);

impl Skipped {
    #[inline]
    fn accumulate(&mut self, cause: Cause, weight: Weight, least: Nanos) -> Option<Weight> {
        if weight.ns >= least {
            return Some(weight);
        }
        let skipped = &mut self.0[cause];
        *skipped = (skipped.0 + weight.ns as u32, skipped.1.saturating_add(weight.count));
        let (ns, count) = (Nanos::from(skipped.0) >= least).then(|| std::mem::take(skipped))?;
        Some(Weight { ns: ns.into(), count })
    }
}

#[derive(Default)]
pub struct ThreadSampler {
    total: Nanos,
    skipped: Skipped,
    /// The time and count of the waits that the kernel has summed. `summed_until` is when those
    /// sums end.
    summed: SparseMap<Cause, (u32, u32)>,
    summed_until: Nanos,
}

impl ThreadSampler {
    /// The thread's next short wait with this cause will also represent these summed waits, which
    /// lie between `from` and `to`.
    pub fn add_summed(
        &mut self,
        (from, to): (Nanos, Nanos),
        cause: Cause,
        Weight { ns, count }: Weight,
    ) {
        if from > self.summed_until + WINDOW {
            self.summed = SparseMap::default();
        }
        let summed = &mut self.summed[cause];
        *summed =
            ((Nanos::from(summed.0) + ns).min(2 * WINDOW) as u32, summed.1.saturating_add(count));
        self.summed_until = to;
    }

    /// A wait that comes a whole window after the sums does not represent them.
    #[inline]
    fn take_summed(&mut self, now: Nanos, cause: Cause, ns: Nanos) -> Weight {
        if now >= self.summed_until + WINDOW || ns >= LONG_WAIT || self.summed_until == 0 {
            return Weight { ns, count: 1 };
        }
        let (summed, count) = std::mem::take(&mut self.summed[cause]);
        Weight { ns: ns + Nanos::from(summed), count: count.saturating_add(1) }
    }
}

#[derive(Default)]
pub struct MachineSampler {
    least: Nanos,
    skipped: Skipped,
    /// How many waits have been sampled since `since`.
    chosen: u32,
    since: Nanos,
}

impl MachineSampler {
    /// The weight of a thread's wait of `ns` that ends `now`. `None` if the wait is skipped.
    #[inline]
    pub fn weigh(
        &mut self,
        now: Nanos,
        thread: &mut ThreadSampler,
        cause: Cause,
        ns: Nanos,
    ) -> Option<Weight> {
        let least = self.least.max(MIN_SKIPPED).min(thread.total / SKIP_DIVISOR);
        let weight = thread.take_summed(now, cause, ns);
        thread.total += weight.ns;
        let weight = thread.skipped.accumulate(cause, weight, least)?;
        let periods = (now - self.since) / BUDGET.1;
        if self.chosen >= BUDGET.0 {
            (self.least, self.chosen, self.since) =
                ((2 * self.least).clamp(weight.ns.min(MAX_SKIPPED), MAX_SKIPPED), 0, now);
        } else if periods > 0 {
            let spare = if self.chosen < BUDGET.0 / 2 { 2 * periods.min(16) } else { 0 };
            (self.least, self.chosen, self.since) = (self.least >> spare, 0, now);
        }
        let weight = self.skipped.accumulate(cause, weight, self.least)?;
        self.chosen += 1;
        Some(weight)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_short_waits_adds_up_for_each_program_from_few_of_them() {
        let (mut machine, mut random) = (MachineSampler::default(), fastrand::Rng::with_seed(1));
        let mut threads = Vec::from_iter((0..10_000).map(|_| ThreadSampler::default()));
        let (mut truth, mut estimate, mut chosen) = ([0; 2], [0; 2], 0);
        for step in 0..1_000_000 {
            let thread = random.usize(..threads.len());
            let program = usize::from(thread < 2000);
            let ns = random.u64(50_000..150_000) * (1 + 2 * program as u64);
            truth[program] += ns;
            if let Some(weight) = machine.weigh(step * 1000, &mut threads[thread], Cause::Disk, ns)
            {
                (estimate[program], chosen) = (estimate[program] + weight.ns, chosen + 1);
            }
        }
        assert!(chosen < 15_000, "{chosen}");
        assert!(
            (0..2).all(|program| estimate[program].abs_diff(truth[program]) < truth[program] / 20),
            "{estimate:?} for {truth:?}"
        );
    }
}
