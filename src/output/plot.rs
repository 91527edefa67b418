//! A chart as SVG, whose scale starts at zero.
//!
//! Heights are in pixels and widths in percent, so that labels keep their size at any width. A
//! horizontal position is a fraction from 0 to 1. Text must already be escaped, and `ink` names a
//! CSS colour variable.

use super::page::swatch;

const TOP: f64 = 20.0;
const BOTTOM: f64 = 200.0;
const HEIGHT: f64 = BOTTOM + 42.0;

pub struct Plot {
    /// The value at the upper edge.
    ceiling: f64,
    /// The SVG that is drawn behind the grid; `shapes` has the rest.
    ground: String,
    shapes: String,
    legend: String,
}

fn across(share: f64) -> String {
    format!("{:.2}%", share * 100.0)
}

impl Plot {
    /// `largest` is the most that will be drawn. Grid lines fall on round multiples of `unit`.
    pub fn new(largest: f64, unit: f64, show: &dyn Fn(f64) -> String) -> Self {
        let largest = if largest > 0.0 { largest } else { unit };
        let spacing = round_up(largest / unit / 5.0) * unit;
        let lines = (largest / spacing).ceil();
        let [ground, shapes, legend] = Default::default();
        let mut plot = Self { ceiling: lines * spacing, ground, shapes, legend };
        for value in (0..=lines as u32).map(|line| f64::from(line) * spacing) {
            let (y, label) = (plot.y(value), if value > 0.0 { show(value) } else { "0".into() });
            plot.shapes += &format!(
                r#"<line class="grid" x2="100%" y1="{y}" y2="{y}"/><text x="-8" y="{y}" class="scale">{label}</text>"#
            );
        }
        plot
    }

    fn y(&self, value: f64) -> f64 {
        (BOTTOM - (BOTTOM - TOP) * value / self.ceiling).round()
    }

    pub fn tick(&mut self, x: f64, label: &str) {
        self.shapes += &format!(r#"<text x="{}" y="{}">{label}</text>"#, across(x), BOTTOM + 18.0);
    }

    pub fn highlight(&mut self, (left, right): (f64, f64), label: &str) {
        let [x, width, middle] = [left, right - left, left.midpoint(right)].map(across);
        let (height, y) = (BOTTOM - TOP, TOP - 7.0);
        self.ground += &format!(
            r#"<rect class="best" x="{x}" y="{TOP}" width="{width}" height="{height}"/><text x="{middle}" y="{y}">{label}</text>"#
        );
    }

    pub fn key(&mut self, ink: &str, name: &str) {
        self.legend += &format!("<span>{}{name}</span>", swatch(ink));
    }

    /// Each end is a horizontal position and a value.
    pub fn segment(&mut self, ink: &str, class: &str, from: (f64, f64), to: (f64, f64)) {
        let (x1, y1, x2, y2) = (across(from.0), self.y(from.1), across(to.0), self.y(to.1));
        self.shapes += &format!(
            r#"<line class="{class}" style="stroke:var(--{ink})" x1="{x1}" y1="{y1}" x2="{x2}" y2="{y2}"/>"#
        );
    }

    pub fn dot(&mut self, ink: &str, (x, value): (f64, f64), radius: f64, tip: &str) {
        let (x, y) = (across(x), self.y(value));
        self.shapes += &format!(
            r#"<circle style="fill:var(--{ink})" cx="{x}" cy="{y}" r="{radius}"><title>{tip}</title></circle>"#
        );
    }

    pub fn block(
        &mut self,
        ink: &str,
        (left, right): (f64, f64),
        (low, high): (f64, f64),
        tip: &str,
    ) {
        let (x, width, y) = (across(left), across(right - left), self.y(high));
        let height = self.y(low) - y;
        if height > 0.0 {
            self.shapes += &format!(
                r#"<rect style="fill:var(--{ink})" x="{x}" y="{y}" width="{width}" height="{height}"><title>{tip}</title></rect>"#
            );
        }
    }

    /// `axis` is the label of the horizontal axis.
    pub fn finish(self, title: &str, axis: &str) -> String {
        let (Self { ground, shapes, legend, .. }, y) = (self, HEIGHT - 4.0);
        format!(
            r#"<figure class="card"><h2>{title}</h2><svg role="img" height="{HEIGHT}">{ground}{shapes}<text x="50%" y="{y}">{axis}</text><desc>{title}, by {axis}</desc></svg><p class="legend">{legend}</p></figure>"#
        )
    }
}

/// Rounds up to 1, 2 or 5 times a power of ten.
pub fn round_up(value: f64) -> f64 {
    let power = 10f64.powf(value.log10().floor());
    power * [1.0, 2.0, 5.0].into_iter().find(|digit| digit * power >= value).unwrap_or(10.0)
}
