//! Compares a run that sums short events with a simultaneous run that traces every event.

use serde_json::Value;

use super::{Field, Run, Watch, assert_within, in_guest};

/// Emulation is too slow to use up the usual budget.
pub fn summing_options() -> &'static str {
    if in_guest() { "--budget 0" } else { "" }
}

/// Watches `work` with these options twice: summed, and with `--exact`.
pub fn summed_and_exact<T>(options: &str, work: impl FnOnce() -> T) -> ([Run; 2], T) {
    let watches = [options, &format!("{options} --exact")].map(Watch::start);
    let result = work();
    let [summed, exact] = watches.map(Watch::stop);
    assert!(summed.estimates("devices.depth.max"), "nothing was summed");
    assert!(exact.records.iter().all(|record| record["estimated"].is_null()));
    summed.assert_plausible();
    ([summed, exact], result)
}

impl Run {
    pub fn estimates(&self, figure: &str) -> bool {
        self.summary["estimated"].as_array().is_some_and(|all| all.contains(&Value::from(figure)))
    }
}

/// Both runs have the same figure at this JSON pointer in a row.
#[track_caller]
pub fn assert_agree([summed, exact]: [&Value; 2], pointer: &str, percent: f64) {
    let [summed, exact] = [summed, exact].map(|row| row.pointer(pointer).expect(pointer).float());
    assert!(exact > 0.0, "{pointer} is zero");
    assert_within(pointer, summed, exact, percent);
}
