//! Wall-clock times, as outputs write them.

use std::fmt;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Serialize, Serializer};

/// A wall-clock time. It displays as RFC 3339 in UTC, at a fixed width so that it sorts as text.
#[derive(Clone, Copy, Debug)]
pub struct Time(Timestamp);

impl Time {
    pub fn new(unix_ns: i128) -> Self {
        // The sum of a few 64-bit counts of nanoseconds is always within jiff's range of years.
        Self(Timestamp::from_nanosecond(unix_ns).unwrap_or_default())
    }

    /// The local time in `zone`, in a `strftime` format.
    pub fn local(self, zone: &TimeZone, format: &str) -> String {
        zone.to_datetime(self.0).strftime(format).to_string()
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.6}", self.0)
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
