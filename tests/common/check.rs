//! Units, comparisons and waiting.

use std::time::{Duration, Instant};

use serde_json::Value;

pub const KIB: u64 = 1024;
pub const MIB: u64 = 1024 * KIB;
/// A millisecond, in the nanoseconds of the JSON.
pub const MS: u64 = 1_000_000;
/// How long anything may take before a test gives up on it. Emulated guests are slow.
pub const PATIENCE: Duration = Duration::from_secs(90);

pub fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Under emulation, a time can be bounded only by cause and effect.
pub fn in_guest() -> bool {
    std::env::var_os("IOWATCH_TEST_GUEST").is_some()
}

/// For a thread whose own timing is the truth. That rests on its schedstat, which from Linux 6.12
/// can take a sleep for run-queue delay when the sleeper is moved to another CPU.
pub const PINNED: &str = "pin 0";

/// A delay in milliseconds, lengthened in a guest so that it still dwarfs the cost of a request.
pub fn stretched(milliseconds: u64) -> u64 {
    if in_guest() { 5 * milliseconds } else { milliseconds }
}

/// JSON values that must be there, and of the right type.
pub trait Field {
    fn int(&self) -> u64;
    fn float(&self) -> f64;
    fn text(&self) -> &str;
    fn list(&self) -> &[Value];
}

impl Field for Value {
    #[track_caller]
    fn int(&self) -> u64 {
        let Some(int) = self.as_u64() else { panic!("not an unsigned integer: {self}") };
        int
    }

    #[track_caller]
    fn float(&self) -> f64 {
        let Some(float) = self.as_f64() else { panic!("not a number: {self}") };
        float
    }

    #[track_caller]
    fn text(&self) -> &str {
        let Some(text) = self.as_str() else { panic!("not a string: {self}") };
        text
    }

    #[track_caller]
    fn list(&self) -> &[Value] {
        let Some(list) = self.as_array() else { panic!("not a list: {self}") };
        list
    }
}

/// The one row whose field `key` equals `value`.
#[track_caller]
pub fn row<'a>(rows: &'a Value, key: &str, value: impl Into<Value>) -> &'a Value {
    let value = value.into();
    let found: Vec<_> = rows.list().iter().filter(|row| row[key] == value).collect();
    assert!(found.len() == 1, "{} rows have {key} {value} in {rows}", found.len());
    found[0]
}

#[track_caller]
pub fn assert_within(what: &str, measured: f64, truth: f64, percent: f64) {
    assert!(
        (measured - truth).abs() <= truth.abs() * percent / 100.0,
        "{what}: {measured} is not within {percent}% of {truth}"
    );
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(ms(10));
    }
}
