//! The kernel's own counts for a device.

use std::ops::Sub;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub count: u64,
    pub bytes: u64,
    pub merges: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Diskstats {
    pub read: Counts,
    pub write: Counts,
    pub flush: Counts,
    pub discard: Counts,
    pub in_flight: u64,
    /// The sum of the reads' latencies.
    pub read_ms: u64,
}

impl Diskstats {
    /// `device` is the kernel's name, such as `loop3` or `dm-0`.
    #[track_caller]
    pub fn read(device: &str) -> Self {
        // The device's line of /proc/diskstats. That file is read a page at a time, and skips a
        // line when another test removes a device between two pages.
        let path = format!("/sys/class/block/{device}/stat");
        let text = std::fs::read_to_string(&path).expect(&path);
        let fields: Vec<u64> = text.split_whitespace().map(|f| f.parse().unwrap()).collect();
        let counts = |at: usize| Counts {
            count: fields[at],
            merges: fields[at + 1],
            bytes: fields[at + 2] * 512,
        };
        Self {
            read: counts(0),
            write: counts(4),
            in_flight: fields[8],
            read_ms: fields[3],
            discard: counts(11),
            flush: Counts { count: fields[15], ..Counts::default() },
        }
    }

    /// Under the names that the JSON gives them.
    pub fn ops(&self) -> [(&'static str, Counts); 4] {
        [
            ("read", self.read),
            ("write", self.write),
            ("flush", self.flush),
            ("discard", self.discard),
        ]
    }
}

impl Sub for Counts {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            count: self.count - earlier.count,
            bytes: self.bytes - earlier.bytes,
            merges: self.merges - earlier.merges,
        }
    }
}

impl Sub for Diskstats {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            read: self.read - earlier.read,
            write: self.write - earlier.write,
            flush: self.flush - earlier.flush,
            discard: self.discard - earlier.discard,
            in_flight: self.in_flight,
            read_ms: self.read_ms - earlier.read_ms,
        }
    }
}
