//! What a sweep measures and concludes. Field names are those of the JSON.

use std::sync::Arc;

use serde::Serialize;

use super::{CounterFigure, Lost, Name, Nanos, PcieLink, Run, units};

/// One run of the command. Rates and means cover `measured_ns`; totals cover `duration_ns`.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Trial {
    pub threads: u32,
    /// 1 for the first run at this count.
    pub round: u32,
    pub duration_ns: Nanos,
    /// The run without its idle start and end.
    pub measured_ns: Nanos,
    /// It was ended by `--duration`.
    pub stopped: bool,

    /// This and the next three describe the command's block requests.
    pub bytes_per_second: f64,
    pub iops: f64,
    pub p50_ns: Option<Nanos>,
    pub p99_ns: Option<Nanos>,
    /// The mean number of its requests that were queued or on a device.
    pub outstanding: f64,
    /// The device on which its requests spent most time. Its depth includes other programs'
    /// requests.
    pub device: Option<Name>,
    pub depth: Option<f64>,
    /// The busiest PCIe link that its requests crossed.
    pub pcie: Option<LinkUse>,

    /// This and the next two are percentages of all CPUs' time: the command's use, the whole
    /// machine's use, and system I/O wait.
    pub cpu_percent: Option<f64>,
    pub cpu_busy_percent: Option<f64>,
    pub io_wait_percent: Option<f64>,
    /// The CPU time of its busiest thread, as a percentage of `duration_ns`.
    pub busiest_thread_percent: f64,
    pub runqueue_mean_ns: Option<Nanos>,
    pub runqueue_p99_ns: Option<Nanos>,
    pub mean_threads: Occupancy,

    pub bytes: u64,
    pub metadata_bytes: u64,
    pub swap_bytes: u64,
    /// What it passed to read and write calls of any kind, whether or not a device was involved.
    pub call_bytes: Option<u64>,
    pub cpu_ns: Nanos,

    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub counters: Vec<CounterFigure>,
    pub lost: Lost,
    /// Processes that outlived it, and were ended.
    pub left_running: u32,
}

impl Trial {
    /// `amount` for each second of the whole run.
    pub fn per_second(&self, amount: f64) -> f64 {
        amount * 1e9 / self.duration_ns.max(1) as f64
    }

    pub fn counter(&self, name: &str) -> Option<f64> {
        self.counters.iter().find(|figure| figure.name == name)?.value
    }
}

/// How many of the command's threads were in each state, on average.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Occupancy {
    pub running: f64,
    /// Waiting for a CPU.
    pub runnable: f64,
    /// In any I/O wait but the journal's.
    pub device: f64,
    pub journal: f64,
    /// Asleep for any other reason.
    pub asleep: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct LinkUse {
    #[serde(flatten)]
    pub link: PcieLink,
    /// The share of the link's bandwidth that was used, in the busier direction.
    pub percent: f64,
}

/// The figure that a sweep takes as throughput.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Measure {
    Device,
    Calls,
    Runs,
    ThreadRuns,
    Cpu,
}

impl Measure {
    pub fn of(self, trial: &Trial) -> f64 {
        match self {
            Self::Device => trial.bytes_per_second,
            Self::Calls => trial.per_second(trial.call_bytes.unwrap_or(0) as f64),
            Self::Runs => trial.per_second(1.0),
            Self::ThreadRuns => trial.per_second(trial.threads.into()),
            Self::Cpu => trial.mean_threads.running,
        }
    }

    pub fn show(self, throughput: f64) -> String {
        match self {
            Self::Device | Self::Calls => format!("{}/s", units::bytes(throughput)),
            Self::Runs | Self::ThreadRuns if throughput < 1.0 / 60.0 => {
                format!("{}/h", units::count(throughput * 3600.0))
            }
            Self::Runs | Self::ThreadRuns => format!("{}/min", units::count(throughput * 60.0)),
            Self::Cpu => format!("{throughput:.3} CPUs"),
        }
    }

    /// Completes "Throughput is".
    pub fn meaning(self) -> &'static str {
        match self {
            Self::Device => "the bytes that the command read from and wrote to block devices",
            Self::Calls => "the bytes that the command passed to read and write calls",
            Self::Runs => "finished runs, taking the total work to be the same at every count",
            Self::ThreadRuns => "finished threads, taking each to do the same work at every count",
            Self::Cpu => "the CPU time that the command got, taking all of it to be useful",
        }
    }
}

/// The runs at one count.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Step {
    /// The throughput of the median run, in the sweep's measure. `lowest` and `highest` are those
    /// of the slowest run and the fastest.
    pub throughput: f64,
    pub lowest: f64,
    pub highest: f64,
    pub runs: u32,
    /// Its p99 is over `--max-p99`.
    pub over_target: bool,
    #[serde(flatten)]
    pub median: Trial,
}

impl Step {
    /// Half the range of its runs' throughput, as a percentage of the midpoint of that range.
    /// `None` for a single run.
    pub fn spread_percent(&self) -> Option<f64> {
        (self.runs > 1 && self.highest > 0.0)
            .then(|| (self.highest - self.lowest) / (self.highest + self.lowest) * 100.0)
    }
}

/// What keeps more threads from giving more throughput.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(into = "&str")]
pub enum Limit {
    Device,
    Cpu,
    Journal,
    Bus,
    Memory,
    None,
}

impl From<Limit> for &str {
    fn from(limit: Limit) -> Self {
        match limit {
            Limit::Device => "device",
            Limit::Cpu => "cpu",
            Limit::Journal => "journal",
            Limit::Bus => "bus",
            Limit::Memory => "memory",
            Limit::None => "none",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Warning {
    pub kind: WarningKind,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum WarningKind {
    Noise,
    PageCache,
    NoIo,
    Target,
    Short,
    Neighbours,
    Link,
    LeftRunning,
    Lost,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Verdict {
    /// `None` where no count meets the latency target, or nothing was done at any.
    pub best_threads: Option<u32>,
    pub limit: Limit,
    /// The figures behind `limit`, as sentences. They may hold names from the system.
    pub evidence: String,
    /// The runs disagree too much for the above to be more than a guess.
    pub noisy: bool,
    pub measure: Measure,
    pub max_p99_ns: Option<Nanos>,
    pub warnings: Vec<Warning>,
    /// In rising order of threads. There is at least one.
    pub steps: Vec<Step>,
}

impl Verdict {
    pub fn is_best(&self, step: &Step) -> bool {
        self.best_threads == Some(step.median.threads)
    }
}

/// A sweep that has ended.
#[derive(Clone, Debug, PartialEq)]
pub struct Sweep {
    /// As given, with its `{}`.
    pub command: Vec<String>,
    /// The settings and the machine of the first trial.
    pub run: Arc<Run>,
    pub verdict: Verdict,
    /// Why it ended before all of its runs were made.
    pub error: Option<String>,
}

/// `1 thread`, `4 threads`.
pub fn threads(count: u32) -> String {
    format!("{count} thread{}", if count == 1 { "" } else { "s" })
}
