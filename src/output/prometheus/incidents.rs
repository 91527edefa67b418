//! Counts incidents, and the time for which each culprit has held up each victim.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use super::histogram::seconds;
use super::labels::label;
use super::series_limit::{LimitedSeries, SeriesValue};
use crate::model::{Finding, FindingKind, Kind, Name, Nanos, OTHER, Per};

pub const INCIDENT_LIMIT: usize = 128;
/// For this many of the latest incidents, the time already counted is remembered.
const REMEMBERED: usize = 4096;

/// The label values `kind`, `victim` and `culprit`.
pub type IncidentKey = (&'static str, Name, Name);

#[derive(Debug, Default)]
pub struct HeldTime {
    pub seconds: f64,
    /// How often the incident was reported. This gives weight to I/O errors, which hold nobody up.
    reports: u64,
}

impl AddAssign<&Self> for HeldTime {
    fn add_assign(&mut self, other: &Self) {
        self.seconds += other.seconds;
        self.reports += other.reports;
    }
}

impl SeriesValue for HeldTime {
    fn weight(&self) -> f64 {
        self.seconds + self.reports as f64 / 1e3
    }
}

#[derive(Debug, Default)]
struct CountedIncident {
    /// The time counted so far, by victim.
    held: BTreeMap<Name, Nanos>,
    /// The incident's series, while it is open.
    open: Vec<IncidentKey>,
}

#[derive(Debug)]
pub struct IncidentCounters {
    pub count: Per<FindingKind, u64, { FindingKind::ALL.len() }>,
    pub held: LimitedSeries<IncidentKey, HeldTime>,
    /// By id.
    counted: BTreeMap<u64, CountedIncident>,
    /// The increments since the last interval.
    gains: Vec<(IncidentKey, HeldTime)>,
}

impl IncidentCounters {
    pub fn new(linger: Nanos) -> Self {
        let held = LimitedSeries::new(INCIDENT_LIMIT, linger, (OTHER, OTHER.into(), OTHER.into()));
        Self { count: Per::default(), held, counted: BTreeMap::new(), gains: Vec::new() }
    }

    /// Adds the current state of an incident. Counters cannot fall, so a later revision subtracts
    /// nothing.
    pub fn add(&mut self, finding: &Finding) {
        self.count[finding.kind] += u64::from(!self.counted.contains_key(&finding.id));
        let counted = self.counted.entry(finding.id).or_default();
        let culprit = label(&finding.culprit_name().unwrap_or_else(|| "(unknown)".into()));
        let others = finding.also.iter().map(|victim| (victim.name(), victim.held_ns));
        counted.open.clear();
        for (victim, held) in [(finding.victim_name(), finding.held_ns)].into_iter().chain(others) {
            let key = (finding.kind.name(), label(&victim), culprit.clone());
            let known = counted.held.entry(victim).or_default();
            let gain = held.saturating_sub(*known);
            *known += gain;
            counted.open.extend(finding.open.then(|| key.clone()));
            self.gains.push((key, HeldTime { seconds: seconds(gain), reports: 1 }));
        }
        if self.counted.len() > REMEMBERED {
            let closed = self.counted.extract_if(.., |_, counted| counted.open.is_empty());
            closed.take(1).for_each(drop);
        }
    }

    /// Applies the increments. Call it at the end of each interval. Returns whether there were any.
    pub fn advance(&mut self, now: Nanos, duration: Nanos) -> bool {
        let has_gains = !self.gains.is_empty();
        self.held.add(now, duration, self.gains.drain(..));
        has_gains
    }

    /// Whether each series has an open incident. The shared series covers incidents without their
    /// own.
    pub fn open(&self) -> impl Iterator<Item = (&IncidentKey, bool)> {
        let mut open = BTreeMap::from_iter(self.held.iter().map(|(key, _)| (key, false)));
        let shared = self.held.iter().last().map(|(key, _)| key);
        for key in self.counted.values().flat_map(|counted| &counted.open) {
            let has_series_yet =
                open.contains_key(key) || self.gains.iter().all(|(gain, _)| gain != key);
            let series = open.get_key_value(key).map(|(&key, _)| key).or(shared);
            open.extend(series.filter(|_| has_series_yet).map(|key| (key, true)));
        }
        open.into_iter()
    }
}
