//! Opens planned events with perf_event_open, and turns their counts into gains.
//!
//! When events outnumber the hardware's counters, the kernel gives each a share of the time. Its
//! count is then scaled up to the whole time, and marked.

use std::io;

use anyhow::{Result, anyhow, ensure};
use perf_event::events::Raw;
use perf_event::{Builder, Counter};
use rustix::io::Errno;

use super::plan::PlannedEvent;
use super::pmu::Encoding;
use crate::model::{MILLISECOND, Nanos};

/// An event that gets no turn on the hardware for this long is taken to be unavailable.
const STARVED: Nanos = 100 * MILLISECOND;

/// One event on one CPU, or in one thread and all that it starts.
pub struct Meter {
    event: PerfEvent,
    clock: Option<PerfEvent>,
    scale: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Gain {
    pub value: f64,
    pub multiplexed: bool,
}

#[derive(Clone, Copy)]
pub enum Scope {
    Cpu(u32),
    Thread(u32),
    /// A child of the calling thread, from when it executes a program.
    NextProgram,
}

pub fn on_cpus(sources: &[PlannedEvent]) -> Result<Vec<Meter>> {
    let pairs = sources.iter().flat_map(|source| source.cpus.iter().map(move |&cpu| (source, cpu)));
    let meter = |(source, cpu): (&PlannedEvent, u32)| {
        let open =
            |event| PerfEvent::open([event], Scope::Cpu(cpu)).map_err(|e| refusal(source, &e));
        let (event, clock) = (open(source.event)?, source.clock.map(open).transpose()?);
        Ok(Meter { event, clock, scale: source.scale })
    };
    pairs.map(meter).collect()
}

/// `sources` are the same event on each kind of core.
pub fn on_threads(sources: &[PlannedEvent], scopes: &[Scope]) -> Result<Vec<Meter>> {
    let mut meters = Vec::new();
    for &scope in scopes {
        match PerfEvent::open(sources.iter().map(|source| source.event), scope) {
            Ok(event) => meters.push(Meter { event, clock: None, scale: sources[0].scale }),
            Err(error) if Errno::from_io_error(&error) == Some(Errno::SRCH) => {}
            Err(error) => return Err(refusal(&sources[0], &error)),
        }
    }
    ensure!(!meters.is_empty(), "the watched processes ended before counting began");
    Ok(meters)
}

fn refusal(source: &PlannedEvent, error: &io::Error) -> anyhow::Error {
    match Errno::from_io_error(error) {
        Some(Errno::ACCESS | Errno::PERM) => {
            anyhow!("counting needs root, or CAP_PERFMON and kernel.perf_event_paranoid below 3")
        }
        Some(Errno::MFILE) => anyhow!("counting needs more open files; raise `ulimit -Hn`"),
        _ => anyhow!("the kernel refused an event of {}: {error}", source.pmu),
    }
}

impl Meter {
    /// The increase since the last read.
    pub fn read(&mut self) -> Result<Gain> {
        let clock = self.clock.as_mut().map(PerfEvent::read);
        let (event, _) = self.event.read()?;
        let Some((ticks, span)) = clock.transpose()? else {
            return Ok(Gain { value: event.value * self.scale, ..event });
        };
        ensure!(ticks.value > 0.0 || event.value == 0.0, "the unit's clock did not count");
        let value = event.value * span as f64 / ticks.value.max(1.0);
        Ok(Gain { value, multiplexed: event.multiplexed || ticks.multiplexed })
    }
}

/// One event, as a counter for each kind of core. A thread is on one kind at a time, so they take
/// turns. Most events have one counter.
struct PerfEvent {
    counters: Vec<Counter>,
    last: RawCounts,
}

#[derive(Clone, Copy, Debug, Default)]
struct RawCounts {
    count: u64,
    enabled: Nanos,
    running: Nanos,
}

impl PerfEvent {
    fn open(events: impl IntoIterator<Item = Encoding>, scope: Scope) -> io::Result<Self> {
        let open = |Encoding { kind, config }| {
            let mut builder =
                Builder::new(Raw::new(config[0]).config1(config[1]).config2(config[2]));
            builder.attrs_mut().type_ = kind;
            // Uncore units refuse any exclusion, and the kernel's work for a thread belongs in its
            // count.
            builder.include_kernel().include_hv().enabled(true);
            match scope {
                Scope::Cpu(cpu) => builder.any_pid().one_cpu(cpu as usize),
                Scope::Thread(thread) => builder.observe_pid(thread as i32).inherit(true),
                Scope::NextProgram => {
                    builder.observe_self().inherit(true).enabled(false).enable_on_exec(true)
                }
            };
            builder.build()
        };
        let counters = events.into_iter().map(open).collect::<io::Result<_>>()?;
        Ok(Self { counters, last: RawCounts::default() })
    }

    fn read(&mut self) -> Result<(Gain, Nanos)> {
        let mut now = RawCounts::default();
        for counter in &mut self.counters {
            let read = counter.read_count_and_time()?;
            now.count += read.count;
            now.enabled = now.enabled.max(read.time_enabled);
            now.running += read.time_running;
        }
        self.last.advance(now)
    }
}

impl RawCounts {
    /// The gain up to `now`, and the time that it covers.
    fn advance(&mut self, now: Self) -> Result<(Gain, Nanos)> {
        let enabled = now.enabled.saturating_sub(self.enabled);
        let running = now.running.saturating_sub(self.running);
        if running == 0 && enabled < STARVED {
            // Too short to have had a turn: the next gain covers this time too.
            return Ok((Gain { value: 0.0, multiplexed: enabled > 0 }, 0));
        }
        let count = now.count.saturating_sub(self.count) as f64;
        *self = now;
        ensure!(running > 0, "other users of perf events hold all of the hardware's counters");
        // The times of several counters are not read at one instant, so they differ a little.
        let multiplexed = running < enabled - enabled / 100;
        let value = if multiplexed { count * enabled as f64 / running as f64 } else { count };
        Ok((Gain { value, multiplexed }, enabled))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn advance(
        counts: &mut RawCounts,
        count: u64,
        enabled: u64,
        running: u64,
    ) -> Option<(f64, bool)> {
        let now =
            RawCounts { count, enabled: enabled * MILLISECOND, running: running * MILLISECOND };
        counts.advance(now).ok().map(|(gain, _)| (gain.value, gain.multiplexed))
    }

    #[test]
    fn each_span_is_scaled_by_its_own_share_of_the_hardware() {
        let counts = &mut RawCounts::default();
        assert_eq!(advance(counts, 100, 1000, 1000), Some((100.0, false)));
        assert_eq!(advance(counts, 150, 2000, 1250), Some((200.0, true)));
        assert_eq!(advance(counts, 150, 2000, 1250), Some((0.0, false)), "a sleeping thread");
    }

    #[test]
    fn a_span_without_a_turn_is_carried_over_if_short_and_unknown_if_long() {
        let counts = &mut RawCounts::default();
        assert_eq!(advance(counts, 0, 2, 0), Some((0.0, true)));
        assert_eq!(advance(counts, 30, 4, 2), Some((60.0, true)));
        assert_eq!(advance(counts, 30, 1004, 2), None);
        assert_eq!(advance(counts, 40, 2004, 1002), Some((10.0, false)));
    }
}
