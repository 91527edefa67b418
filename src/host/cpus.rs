//! Which CPUs are online, the kernel's own iowait, and the clock that BPF programs read.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use anyhow::{Context, Result, bail};
use rustix::time::{ClockId, clock_gettime};

use crate::model::{MAX_CPUS, Nanos, SECOND};

const ONLINE: &str = "/sys/devices/system/cpu/online";

/// Stays open, since it is read up to ten times a second.
pub struct Online(File);

impl Online {
    pub fn open() -> Result<Self> {
        File::open(ONLINE)
            .map(Self)
            .with_context(|| format!("cannot open {ONLINE} (is /sys mounted?)"))
    }

    pub fn read(&self) -> Vec<u32> {
        let mut list = [0; 4096];
        let length = self.0.read_at(&mut list, 0).unwrap_or(0);
        parse_list(&String::from_utf8_lossy(&list[..length])).unwrap_or_default()
    }
}

/// Reads a list such as `0-7,32-35,59`.
pub fn parse_list(list: &str) -> Result<Vec<u32>> {
    let mut numbers = Vec::new();
    for range in list.trim().split_terminator(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        match (first.parse::<u32>(), last.parse::<u32>()) {
            (Ok(first), Ok(last)) if last < MAX_CPUS => numbers.extend(first..=last),
            _ => bail!("cannot read the list {list}"),
        }
    }
    Ok(numbers)
}

/// The iowait of all CPUs since boot, from /proc/stat.
pub fn kernel_io_wait() -> Option<Nanos> {
    // Kept open: to open it each time would be a tenth of what an idle run costs.
    static STAT: LazyLock<Option<File>> = LazyLock::new(|| File::open("/proc/stat").ok());
    let mut totals = [0; 256];
    let length = STAT.as_ref()?.read_at(&mut totals, 0).ok()?;
    let ticks: u64 =
        str::from_utf8(&totals[..length]).ok()?.split_whitespace().nth(5)?.parse().ok()?;
    Some(ticks * (SECOND / rustix::param::clock_ticks_per_second()))
}

/// The kernel's monotonic clock, without the shift that a time namespace adds.
#[derive(Clone, Copy)]
pub struct Clock {
    shift: i64,
}

impl Clock {
    pub fn new() -> Self {
        let offsets = fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
        let mut fields =
            offsets.split_whitespace().skip(1).map_while(|field| field.parse::<i64>().ok());
        Self { shift: fields.next().unwrap_or(0) * SECOND as i64 + fields.next().unwrap_or(0) }
    }

    /// The CPU time that this thread has used.
    pub fn thread_time() -> Nanos {
        let time = clock_gettime(ClockId::ThreadCPUTime);
        (time.tv_sec * SECOND as i64 + time.tv_nsec) as Nanos
    }

    pub fn now(self) -> Nanos {
        let time = clock_gettime(ClockId::Monotonic);
        (time.tv_sec * SECOND as i64 + time.tv_nsec - self.shift) as Nanos
    }
}
