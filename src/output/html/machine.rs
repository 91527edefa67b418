//! The series that no filter narrows: the CPUs, losses, queue depths and hardware counters.

use serde::Serialize;

use super::KB;
use super::names::Names;
use super::series::{Series, Steps};
use super::tag::Tag;
use crate::model::{FigureUnit, Nanos, Reading, Snapshot, counter_figures};

const SYSTEM: [&str; 6] = ["gap", "lost", "io_wait", "cpu_total", "cpu_busy", "runnable"];

#[derive(Serialize)]
pub struct MachineSeries {
    system: Series,
    depth: Series,
    counters: Series,
    /// The name and unit of each, in the order of their tags.
    counter_names: Vec<(&'static str, &'static str)>,
    #[serde(skip)]
    counters_read: Nanos,
    /// The counters that could not be read, with the reasons.
    unavailable: Vec<(&'static str, String)>,
}

impl MachineSeries {
    pub fn new(steps: Steps) -> Self {
        Self {
            system: Series::new(&SYSTEM, steps, 400 * KB),
            depth: Series::new(&["area", "busy", "max"], steps, 500 * KB),
            counters: Series::new(&["area", "time", "multiplexed"], steps, 300 * KB),
            counter_names: Vec::new(),
            counters_read: 0,
            unavailable: Vec::new(),
        }
    }

    pub fn add(&mut self, snapshot: &Snapshot, names: &mut Names) {
        let at = snapshot.middle();
        let seen = snapshot.duration_ns.saturating_sub(snapshot.gap_ns) as f64;
        let system = [
            snapshot.gap_ns,
            snapshot.lost.total,
            snapshot.io_wait_ns,
            snapshot.cpu_total_ns,
            snapshot.cpu_busy_ns,
            snapshot.runnable.map_or(0, |level| (level.mean * seen) as u64),
        ];
        let system = system.map(|value| value as f64);
        match snapshot.unwatched.first() {
            // It is one interval, however many steps it lasts.
            Some(hole) => {
                self.system.spread(Tag::default(), hole.from_ns as i64, hole.to_ns, &system)
            }
            None => self.system.add(Tag::default(), at, &system),
        }
        for row in &snapshot.devices {
            if let Some((device, depth)) = names.device_row(row).zip(row.depth) {
                let values = [
                    (depth.mean * seen).round(),
                    row.busy_ns as f64,
                    depth.max.map_or(0.0, f64::from),
                ];
                self.depth.add(Tag { device, ..Tag::default() }, at, &values);
            }
        }
    }

    /// A reading covers the time since the one before, which is many steps.
    pub fn read_counters(&mut self, at: Nanos, readings: &[Reading]) {
        let since = std::mem::replace(&mut self.counters_read, at);
        let span = at.saturating_sub(since);
        for figure in counter_figures(readings, span) {
            let Some(value) = figure.value else { continue };
            let unit = match figure.unit {
                FigureUnit::BytesPerSecond => "bytes_per_second",
                FigureUnit::PerSecond => "per_second",
                FigureUnit::Nanoseconds => "ns",
                FigureUnit::Cycles => "cycles",
                FigureUnit::Percent => "percent",
            };
            let names = &mut self.counter_names;
            let what = names.iter().position(|it| it.0 == figure.label).unwrap_or(names.len());
            names.extend((what == names.len()).then_some((figure.label, unit)));
            let seconds = span as f64 / 1e9;
            let values = [value, 1.0, f64::from(figure.multiplexed)].map(|level| level * seconds);
            let tag = Tag { what: what as u32, ..Tag::default() };
            self.counters.spread(tag, since as i64, at, &values);
        }
    }

    pub fn finish(&mut self, summary: &Snapshot) {
        let counters = counter_figures(&summary.counters, summary.duration_ns);
        let unread = counters.iter().filter(|figure| figure.value.is_none());
        self.unavailable = unread.map(|figure| (figure.label, figure.text())).collect();
        [&mut self.system, &mut self.depth, &mut self.counters].into_iter().for_each(Series::fit);
    }
}
