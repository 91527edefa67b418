//! The table of columns: the figures of a thread, a process or a cgroup. The text's tables, `top`,
//! the CSV and the page all walk it, in this order.

use super::kinds::table;
use super::{Activity, Kind, Op};

table! {
    /// The names are those in the page's data.
    Figure: FigureRow {
        Requests = "requests" {
            heading: "Requests",
            live_heading: "IOPS",
            unit: Unit::Requests,
            of: |activity| Some(activity.traffic.requests),
        }
        Read = "read" {
            heading: "Read",
            live_heading: "READ/s",
            unit: Unit::Bytes,
            of: |activity| Some(activity.ops[Op::Read].bytes),
        }
        Written = "write" {
            heading: "Written",
            live_heading: "WRITE/s",
            unit: Unit::Bytes,
            of: |activity| Some(activity.ops[Op::Write].bytes),
        }
        Slow = "slow" {
            heading: "Slow",
            live_heading: "SLOW",
            unit: Unit::Count,
            of: |activity| Some(activity.traffic.slow),
        }
        IoWait = "io_wait" {
            heading: "I/O wait",
            live_heading: "WAIT",
            unit: Unit::Wait,
            of: |activity| Some(activity.io_wait_ns),
        }
        Cpu = "cpu" {
            heading: "CPU",
            live_heading: "CPU",
            unit: Unit::CpuTime,
            of: |activity| activity.sched.map(|sched| sched.cpu_ns),
        }
        RunQueue = "runqueue" {
            heading: "Run queue",
            live_heading: "DELAY",
            unit: Unit::Wait,
            of: |activity| activity.sched.map(|sched| sched.runqueue_ns),
        }
    }
}

pub struct FigureRow {
    pub heading: &'static str,
    /// The heading in `top`, which shows one interval.
    pub live_heading: &'static str,
    pub unit: Unit,
    /// Reads the figure. `None` if the figure needs `--sched`, and that is off.
    pub of: fn(&Activity) -> Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Count,
    /// For one interval, this and `Bytes` are shown as rates.
    Requests,
    Bytes,
    Wait,
    /// For one interval, this is shown as a share of the interval.
    CpuTime,
}

impl Figure {
    /// The figures that a run has, depending on whether it has `--sched`.
    pub fn measured(sched: bool) -> impl Iterator<Item = Self> + Clone {
        let has = move |figure: &Self| sched || (figure.row().of)(&Activity::default()).is_some();
        Self::ALL.iter().copied().filter(has)
    }

    pub fn of(self, activity: &Activity) -> u64 {
        (self.row().of)(activity).unwrap_or(0)
    }
}
