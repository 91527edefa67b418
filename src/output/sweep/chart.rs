//! Draws figures against the thread count. Counts are evenly spaced, whatever their values.

use crate::model::sweep::{Step, Verdict, threads};
use crate::output::plot::Plot;

const MOST_LABELS: usize = 9;

pub struct Chart<'a> {
    verdict: &'a Verdict,
    show: &'a dyn Fn(f64) -> String,
    plot: Plot,
}

impl<'a> Chart<'a> {
    /// The other arguments are those of [`Plot::new`].
    pub fn new(
        verdict: &'a Verdict,
        largest: f64,
        unit: f64,
        show: &'a dyn Fn(f64) -> String,
    ) -> Self {
        let mut chart = Self { verdict, show, plot: Plot::new(largest, unit, show) };
        let (every, half) = (verdict.steps.len().div_ceil(MOST_LABELS), chart.pitch() / 2.0);
        for (index, (x, step)) in chart.places().enumerate() {
            if verdict.is_best(step) {
                chart.plot.highlight((x - half, x + half), "best");
            }
            if index % every == 0 {
                chart.plot.tick(x, &step.median.threads.to_string());
            }
        }
        chart
    }

    fn pitch(&self) -> f64 {
        1.0 / self.verdict.steps.len() as f64
    }

    /// Each step, with the middle of its column.
    fn places(&self) -> impl Iterator<Item = (f64, &'a Step)> + use<'a> {
        let pitch = self.pitch();
        let place = move |(index, step)| (pitch * (index as f64 + 0.5), step);
        self.verdict.steps.iter().enumerate().map(place)
    }

    fn tip(&self, step: &Step, name: &str, value: f64) -> String {
        format!("{}, {name}: {}", threads(step.median.threads), (self.show)(value))
    }

    pub fn line(&mut self, ink: &str, name: &str, value: impl Fn(&Step) -> Option<f64>) {
        let mut previous = None;
        for (x, step) in self.places() {
            let Some(value) = value(step) else { continue };
            if let Some(previous) = previous.replace((x, value)) {
                self.plot.segment(ink, "line", previous, (x, value));
            }
            self.plot.dot(ink, (x, value), 4.0, &self.tip(step, name, value));
        }
        self.plot.key(ink, name);
    }

    /// Marks the slowest and fastest run of each count that has several.
    pub fn ranges(&mut self, ink: &str) {
        for (x, step) in self.places().filter(|(_, step)| step.runs > 1) {
            self.plot.segment(ink, "line", (x, step.lowest), (x, step.highest));
            for end in [step.lowest, step.highest] {
                self.plot.segment(ink, "line", (x - 0.015, end), (x + 0.015, end));
            }
        }
    }

    pub fn threshold(&mut self, name: &str, value: f64) {
        self.plot.segment("stall", "threshold", (0.0, value), (1.0, value));
        self.plot.key("stall", name);
    }

    /// A bar for each count, made of `parts`: colours with names, from the bottom up.
    pub fn stack<const N: usize>(
        &mut self,
        parts: [(&str, &str); N],
        values: impl Fn(&Step) -> [f64; N],
    ) {
        let half = (self.pitch() * 0.3).min(0.055);
        for (x, step) in self.places() {
            let mut below = 0.0;
            for ((ink, name), value) in parts.into_iter().zip(values(step)) {
                let tip = self.tip(step, name, value);
                self.plot.block(ink, (x - half, x + half), (below, below + value), &tip);
                below += value;
            }
        }
        parts.into_iter().for_each(|(ink, name)| self.plot.key(ink, name));
    }

    pub fn finish(self, title: &str) -> String {
        self.plot.finish(title, "threads")
    }
}
