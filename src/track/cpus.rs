//! Which CPUs are idle and which are busy.

use crate::model::{CpuState, Event, MAX_CPUS, Nanos};

#[derive(Default)]
pub struct CpuTracker {
    /// Each CPU's state, and when that state began. A CPU whose state is unknown counts as offline.
    states: Vec<(CpuState, Nanos)>,
    idle: u64,
    busy: u64,
    in_gap: bool,
}

impl CpuTracker {
    #[inline]
    pub fn idle(&self) -> u64 {
        self.idle
    }

    #[inline]
    pub fn busy(&self) -> u64 {
        self.busy
    }

    #[inline]
    pub fn in_gap(&self) -> bool {
        self.in_gap
    }

    #[inline]
    pub fn set(&mut self, now: Nanos, cpu: u32, state: CpuState) {
        if cpu >= MAX_CPUS {
            return;
        }
        if cpu as usize >= self.states.len() {
            self.states.resize(cpu as usize + 1, (CpuState::Offline, now));
        }
        let (before, _) = std::mem::replace(&mut self.states[cpu as usize], (state, now));
        for (count, counted) in [(&mut self.idle, CpuState::Idle), (&mut self.busy, CpuState::Busy)]
        {
            *count = *count + u64::from(state == counted) - u64::from(before == counted);
        }
    }

    pub fn busy_since(&self, cpu: u32) -> Option<Nanos> {
        let &(state, since) = self.states.get(cpu as usize)?;
        (state == CpuState::Busy).then_some(since)
    }

    /// In a gap every state becomes unknown.
    pub fn set_gap(&mut self, in_gap: bool) {
        if in_gap {
            *self = Self::default();
        }
        self.in_gap = in_gap;
    }

    pub(super) fn as_events(&self) -> impl Iterator<Item = Event> {
        let known =
            self.states.iter().zip(0..).filter(|((state, _), _)| *state != CpuState::Offline);
        let states = known.map(|(&(state, _), cpu)| Event::Cpu { cpu, state });
        self.in_gap.then_some(Event::Gap).into_iter().chain(states)
    }
}
