//! Figures over time for a set of rows, within a budget of bytes.
//!
//! Nothing added is ever dropped, so totals stay exact. Past the budget, neighbouring steps merge
//! into wider cells. Past the limit on rows, the lightest merge under coarser tags.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};

use super::tag::Tag;
use super::template::size;
use crate::model::Nanos;

/// Less than a cell takes in the page. It bounds memory until the true size is measured.
const BYTES_PER_CELL: usize = 8;

/// The division of time that all series share.
#[derive(Clone, Copy)]
pub struct Steps {
    pub from: Nanos,
    pub length: Nanos,
}

impl Steps {
    pub fn index(self, at: Nanos) -> u64 {
        at.saturating_sub(self.from) / self.length
    }
}

type Row = BTreeMap<u64, Box<[f64]>>;
type Weight = fn(&[f64]) -> f64;

/// Columns add up, except one named `max`. There are at most 30.
pub struct Series {
    columns: Vec<&'static str>,
    steps: Steps,
    /// A cell spans 2 to this power of steps.
    shift: u32,
    rows: FxHashMap<Tag, Row>,
    cells: usize,
    budget: usize,
    limit: Option<(usize, Weight)>,
}

impl Series {
    pub fn new(columns: &[&'static str], steps: Steps, budget: usize) -> Self {
        let (columns, rows) = (columns.into(), FxHashMap::default());
        Self { columns, steps, shift: 0, rows, cells: 0, budget, limit: None }
    }

    /// Keeps about `rows` rows apart at most, preferring those whose cells weigh most.
    pub fn limited(self, rows: usize, weight: Weight) -> Self {
        Self { limit: Some((rows, weight)), ..self }
    }

    pub fn tags(&self) -> impl Iterator<Item = Tag> {
        self.rows.keys().copied()
    }

    pub fn add(&mut self, tag: Tag, at: Nanos, values: &[f64]) {
        self.merge(tag, self.steps.index(at) >> self.shift, values);
        self.bound();
    }

    /// Shares `values` evenly over a span. The share that falls before the first step is left out.
    pub fn spread(&mut self, tag: Tag, began: i64, ended: Nanos, values: &[f64]) {
        let Steps { from, length } = self.steps;
        let start = from.max(began.max(0) as Nanos);
        if start >= ended {
            return;
        }
        let (whole, width) = (ended as f64 - began as f64, length << self.shift);
        for cell in (start - from) / width..=(ended - 1 - from) / width {
            let left = from + cell * width;
            let share = (ended.min(left.saturating_add(width)) - start.max(left)) as f64 / whole;
            self.merge(tag, cell, &Vec::from_iter(values.iter().map(|value| value * share)));
        }
        self.bound();
    }

    /// Brings the true size within the budget.
    pub fn fit(&mut self) {
        while size(self) > self.budget {
            let mostly_tags = self.cells < 4 * self.rows.len();
            if !(mostly_tags && self.halve()) {
                if self.cells <= self.rows.len() {
                    break;
                }
                self.widen();
            }
        }
    }

    /// Merges up to half of the rows. False if it can merge none.
    pub fn halve(&mut self) -> bool {
        let Some((_, weight)) = self.limit else { return false };
        let (wanted, mut has_changed) = (self.rows.len() / 2, false);
        while self.rows.len() > wanted + wanted / 2 {
            let detailed = self.rows.iter().filter(|(tag, _)| tag.coarser() != **tag);
            let mut ranked: Vec<(f64, Tag)> = detailed
                .map(|(tag, row)| (row.values().map(|it| weight(it)).sum(), *tag))
                .collect();
            if ranked.is_empty() {
                break;
            }
            ranked.sort_by(|a, b| a.0.total_cmp(&b.0).then_with(|| a.1.cmp(&b.1)));
            ranked.truncate(self.rows.len() - wanted);
            let lightest = ranked.iter().filter_map(|(_, tag)| self.rows.remove_entry(tag));
            for (tag, row) in Vec::from_iter(lightest) {
                self.cells -= row.len();
                let tag = tag.coarser();
                row.into_iter().for_each(|(cell, values)| self.merge(tag, cell, &values));
            }
            has_changed = true;
        }
        has_changed
    }

    fn bound(&mut self) {
        if let Some((rows, weight)) = self.limit.filter(|limit| self.rows.len() > limit.0) {
            self.halve();
            // Rows that cannot be merged must not trigger another attempt at once.
            self.limit = Some((rows.max(self.rows.len() * 5 / 4), weight));
        }
        while self.cells > (self.budget / BYTES_PER_CELL).max(self.rows.len()) {
            self.widen();
        }
    }

    fn merge(&mut self, tag: Tag, cell: u64, values: &[f64]) {
        if values.iter().all(|&value| value == 0.0) {
            return;
        }
        let held = self.rows.entry(tag).or_default().entry(cell).or_insert_with(|| {
            self.cells += 1;
            vec![0.0; values.len()].into()
        });
        for ((held, new), name) in held.iter_mut().zip(values).zip(&self.columns) {
            *held = if *name == "max" { held.max(*new) } else { *held + new };
        }
    }

    fn widen(&mut self) {
        self.shift += 1;
        self.cells = 0;
        for (tag, row) in std::mem::take(&mut self.rows) {
            row.into_iter().for_each(|(cell, values)| self.merge(tag, cell / 2, &values));
        }
    }
}

/// Each row is its tag and its cells.
impl Serialize for Series {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut rows = Vec::from_iter(self.rows.iter().map(|(tag, row)| (tag, Cells(row))));
        rows.sort_by_key(|(tag, _)| *tag);
        let mut series = serializer.serialize_struct("Series", 3)?;
        series.serialize_field("columns", &self.columns)?;
        series.serialize_field("shift", &self.shift)?;
        series.serialize_field("rows", &rows)?;
        series.end()
    }
}

/// For each cell: its distance from the one before, a bit for each column that is not zero, and
/// those columns.
struct Cells<'a>(&'a Row);

impl Serialize for Cells<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut previous = 0;
        serializer.collect_seq(self.0.iter().flat_map(|(cell, values)| {
            let distance = cell - std::mem::replace(&mut previous, *cell);
            let bits = values.iter().rev().fold(0, |bits, &it| bits << 1 | u32::from(it != 0.0));
            let used = values.iter().copied().filter(|&value| value != 0.0);
            [distance as f64, bits.into()].into_iter().chain(used).map(CompactNumber)
        }))
    }
}

/// A number that serialises with few digits, to keep the page small.
struct CompactNumber(f64);

impl Serialize for CompactNumber {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0.fract() == 0.0 || self.0 > 1e5 {
            serializer.serialize_u64(self.0.round() as u64)
        } else {
            serializer.serialize_f32(self.0 as f32)
        }
    }
}
