//! Readings of hardware counters, and the rates and ratios that people read from them.
//!
//! Every reading is an amount, so that spans add up. A sum with an unknown part is unknown.

use serde::Serialize;

use super::{Name, Nanos, units};

/// The names of readings.
pub mod counter {
    pub const MEMORY_READ: &str = "memory_read";
    pub const MEMORY_WRITE: &str = "memory_write";
    /// Reads and writes together. It replaces `MEMORY_READ` and `MEMORY_WRITE` where the hardware
    /// cannot tell them apart.
    pub const MEMORY_TRANSFER: &str = "memory_transfer";
    /// The sum of the latencies of the loads in [`MEMORY_LOADS`].
    pub const MEMORY_LOAD_TIME: &str = "memory_load_time";
    /// Loads that missed the last cache and were timed. Some processors time only a sample.
    pub const MEMORY_LOADS: &str = "memory_loads";
    /// From devices to memory, as when a disk is read.
    pub const PCIE_IN: &str = "pcie_in";
    pub const PCIE_OUT: &str = "pcie_out";
    pub const CACHE_REFERENCES: &str = "cache_references";
    pub const CACHE_MISSES: &str = "cache_misses";
    pub const PAGE_FAULTS: &str = "page_faults";

    // The units of readings.
    pub const BYTES: &str = "bytes";
    pub const EVENTS: &str = "events";
    pub const NANOSECONDS: &str = "ns";
    pub const CYCLES: &str = "cycles";
}

/// What one counter gained over a span. Readings with the same `name` and `scope` add up.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Reading {
    pub name: Name,
    /// The part of the machine that it covers, where it has several.
    pub scope: Option<Name>,
    pub unit: Name,
    /// `None` where it could not be counted; `unavailable` then says why.
    pub value: Option<f64>,
    pub unavailable: Option<Name>,
    /// The counter shared its hardware with others, so the value is scaled up from a part of the span.
    pub multiplexed: bool,
}

impl Reading {
    fn absorb(&mut self, other: &Self) {
        self.value = self.value.zip(other.value).map(|(mine, theirs)| mine + theirs);
        self.unavailable = self.unavailable.take().or_else(|| other.unavailable.clone());
        self.multiplexed |= other.multiplexed;
    }
}

/// Adds a later span's readings to `total`.
pub fn add_readings(total: &mut Vec<Reading>, gains: &[Reading]) {
    for gain in gains {
        match total.iter_mut().find(|sum| sum.name == gain.name && sum.scope == gain.scope) {
            Some(sum) => sum.absorb(gain),
            None => total.push(gain.clone()),
        }
    }
}

/// A rate or a ratio for the whole machine.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CounterFigure {
    /// Ends in the unit: `memory_read_bytes_per_second`.
    pub name: &'static str,
    /// For people: `memory read`.
    #[serde(skip)]
    pub label: &'static str,
    #[serde(skip)]
    pub unit: FigureUnit,
    /// `None` where it could not be counted; `unavailable` then says why.
    pub value: Option<f64>,
    pub unavailable: Option<Name>,
    pub multiplexed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FigureUnit {
    BytesPerSecond,
    PerSecond,
    Nanoseconds,
    Cycles,
    Percent,
}

impl FigureUnit {
    /// `1.20 GiB/s`, `92 ns`.
    pub fn show(self, value: f64) -> String {
        match self {
            Self::BytesPerSecond => format!("{}/s", units::bytes(value)),
            Self::PerSecond => format!("{}/s", units::count(value)),
            Self::Nanoseconds => units::duration(value.round() as Nanos),
            Self::Cycles => format!("{value:.0} cycles"),
            Self::Percent => format!("{value:.1}%"),
        }
    }
}

impl CounterFigure {
    /// The value with its unit, or `not available: REASON`.
    pub fn text(&self) -> String {
        match self.value.map(|value| self.unit.show(value)) {
            Some(value) if self.multiplexed => format!("{value} (multiplexed)"),
            Some(value) => value,
            None => {
                format!("not available: {}", self.unavailable.as_deref().unwrap_or("no reading"))
            }
        }
    }
}

/// The figures that `readings`, which cover `span`, allow. Their order is fixed.
pub fn counter_figures(readings: &[Reading], span: Nanos) -> Vec<CounterFigure> {
    use FigureUnit::{BytesPerSecond, Cycles, Nanoseconds, PerSecond, Percent};
    use counter::*;

    let sum = |name: &str| {
        let mut scopes = readings.iter().filter(|reading| &*reading.name == name);
        let mut sum = scopes.next()?.clone();
        scopes.for_each(|scope| sum.absorb(scope));
        Some(sum)
    };
    // `per` names the reading to divide by; without one, it is the span in seconds.
    let figure = |name, label, unit, amount: &str, per: Option<&str>| {
        let mut amount = sum(amount)?;
        let (dividend, mut divisor) = (amount.value, Some(span as f64 / 1e9));
        if let Some(per) = per {
            let per = sum(per)?;
            amount.absorb(&per);
            divisor = per.value.map(|per| if unit == Percent { per / 100.0 } else { per });
        }
        let value = dividend.zip(divisor.filter(|&by| by > 0.0)).map(|(part, by)| part / by);
        let reason = amount.unavailable.unwrap_or_else(|| "nothing happened to measure".into());
        let unavailable = value.is_none().then_some(reason);
        Some(CounterFigure {
            name,
            label,
            unit,
            value,
            unavailable,
            multiplexed: amount.multiplexed,
        })
    };
    let bandwidth = |name, label, amount| figure(name, label, BytesPerSecond, amount, None);
    let (latency, latency_unit) = match sum(MEMORY_LOAD_TIME) {
        Some(time) if &*time.unit == CYCLES => ("memory_latency_cycles", Cycles),
        _ => ("memory_latency_ns", Nanoseconds),
    };
    let figures = [
        bandwidth("memory_read_bytes_per_second", "memory read", MEMORY_READ),
        bandwidth("memory_write_bytes_per_second", "memory write", MEMORY_WRITE),
        bandwidth("memory_transfer_bytes_per_second", "memory traffic", MEMORY_TRANSFER),
        figure(latency, "memory latency", latency_unit, MEMORY_LOAD_TIME, Some(MEMORY_LOADS)),
        bandwidth("pcie_in_bytes_per_second", "PCIe in", PCIE_IN),
        bandwidth("pcie_out_bytes_per_second", "PCIe out", PCIE_OUT),
        figure(
            "cache_references_per_second",
            "cache references",
            PerSecond,
            CACHE_REFERENCES,
            None,
        ),
        figure("cache_misses_per_second", "cache misses", PerSecond, CACHE_MISSES, None),
        figure(
            "cache_miss_percent",
            "cache miss rate",
            Percent,
            CACHE_MISSES,
            Some(CACHE_REFERENCES),
        ),
        figure("page_faults_per_second", "page faults", PerSecond, PAGE_FAULTS, None),
    ];
    figures.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::counter::*;
    use super::*;
    use crate::model::SECOND;

    fn reading(name: &str, scope: &str, unit: &str, value: Option<f64>) -> Reading {
        Reading {
            name: name.into(),
            scope: Some(scope.into()),
            unit: unit.into(),
            value,
            unavailable: value.is_none().then(|| "taken".into()),
            multiplexed: false,
        }
    }

    fn texts(readings: &[Reading]) -> Vec<String> {
        let figures = counter_figures(readings, 2 * SECOND);
        figures.iter().map(|figure| format!("{}: {}", figure.label, figure.text())).collect()
    }

    #[test]
    fn latency_is_weighted_by_loads_across_spans_and_sockets() {
        let span = |scope, time, loads| {
            [
                reading(MEMORY_LOAD_TIME, scope, NANOSECONDS, Some(time)),
                reading(MEMORY_LOADS, scope, EVENTS, Some(loads)),
            ]
        };
        let mut total = Vec::new();
        for gains in [span("0", 800.0, 10.0), span("0", 200.0, 1.0), span("1", 800.0, 9.0)] {
            add_readings(&mut total, &gains);
        }
        assert_eq!(total.len(), 4);
        assert_eq!(texts(&total), ["memory latency: 90 ns"]);
    }

    #[test]
    fn an_unknown_part_makes_the_sum_unknown() {
        let known = reading(MEMORY_READ, "0", BYTES, Some(4096.0));
        assert_eq!(texts(std::slice::from_ref(&known)), ["memory read: 2.00 KiB/s"]);
        let unknown = reading(MEMORY_READ, "1", BYTES, None);
        assert_eq!(texts(&[known, unknown]), ["memory read: not available: taken"]);
    }

    #[test]
    fn a_ratio_of_nothing_is_not_zero() {
        let cache = |references, misses| {
            let references = reading(CACHE_REFERENCES, "0", EVENTS, Some(references));
            texts(&[references, reading(CACHE_MISSES, "0", EVENTS, Some(misses))]).remove(2)
        };
        assert_eq!(cache(200.0, 50.0), "cache miss rate: 25.0%");
        assert_eq!(cache(0.0, 0.0), "cache miss rate: not available: nothing happened to measure");
    }
}
