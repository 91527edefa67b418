//! The options that several commands share, and the parsers of their values.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum, ValueHint};
use jiff::{Span, SpanRelativeTo};

use crate::capture::{CGROUP_DEPTH, CGROUP_PATH_BYTES};
use crate::host::cgroups;
use crate::model::{Features, Filter, Kind, MILLISECOND, Nanos, Op, SECOND};
use crate::output::text::Tables;

pub const DEFAULT_SLOW: Nanos = 100 * MILLISECOND;
pub const DEFAULT_INTERVAL: Nanos = SECOND;
const SHORTEST_INTERVAL: Nanos = 10 * MILLISECOND;
const SMALLEST_SIZE: u64 = 64 << 10;
/// Ten years. Sums of durations up to this cannot overflow.
const LONGEST_DURATION: Nanos = 3650 * 86_400 * SECOND;
/// The kernel cuts thread names to this many bytes.
const COMM_BYTES: usize = 15;

/// The filters, the slow threshold and the interval.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "What to count")]
pub struct Selection {
    /// Report each request, wait or call that takes at least this long; 0 reports all [default:
    /// 100ms]
    #[arg(long, value_name = "DURATION", value_parser = duration, allow_hyphen_values = true)]
    pub slow: Option<Nanos>,

    /// Report figures this often [default: 1s]
    #[arg(short, long, value_name = "DURATION", value_parser = interval, allow_hyphen_values = true)]
    pub interval: Option<Nanos>,

    /// Only these processes; a live run ends when they have all exited
    #[arg(short, long, value_delimiter = ',', value_parser = pids)]
    pub pid: Vec<Vec<u32>>,

    /// With --pid, include their descendants
    #[arg(long, requires = "pid")]
    pub children: bool,

    /// Only this device: sda, /dev/sda1, a symlink to a device, or any path on its filesystem
    #[arg(short, long, value_name = "DEV", value_delimiter = ',', value_parser = word)]
    pub device: Vec<String>,

    /// Only these operations
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = op())]
    pub op: Vec<Op>,

    /// Only threads or processes with these names
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = comm)]
    pub comm: Vec<String>,

    /// Only these cgroups and those below them: a path, a unit, a container, or NAMESPACE/POD
    #[arg(long, value_name = "CGROUP", value_delimiter = ',', value_parser = cgroup)]
    pub cgroup: Vec<String>,
}

impl Selection {
    /// The filter for these options. `devices` are the kernel names that `--device` was resolved
    /// to.
    pub fn filter(&self, devices: Vec<String>) -> Filter {
        Filter {
            pids: self.pid.concat(),
            children: self.children,
            devices,
            ops: self.op.clone(),
            comms: self.comm.clone(),
            cgroups: self.cgroup.clone(),
        }
    }
}

/// The optional parts of capture.
#[derive(Args, Clone, Copy, Debug, Default, PartialEq, Eq)]
#[command(next_help_heading = "More detail, at more cost")]
pub struct Probes {
    /// Add each thread's CPU time, run-queue delay, switches and migrations
    #[arg(long)]
    pub sched: bool,

    /// Add I/O system calls, and explain each slow one
    #[arg(long)]
    pub calls: bool,

    /// Like --calls, with kernel and user call stacks
    #[arg(long)]
    pub stacks: bool,

    /// Both --calls and --sched
    #[arg(long)]
    pub why: bool,

    /// Trace every request and wait, instead of summing short ones under load; each option above
    /// implies this
    #[arg(long)]
    pub exact: bool,

    /// Start summing at this many switches and requests on a CPU in 100 ms; for tests on slow
    /// machines
    #[arg(long, hide = true, value_name = "EVENTS")]
    pub budget: Option<u32>,

    /// Add hardware counters where the machine has them
    #[arg(long)]
    pub counters: bool,

    /// Only sum requests in the kernel: shows latency, slow requests and cgroups, but no threads,
    /// files or waits
    #[arg(long, help_heading = "Less detail, at less cost")]
    pub light: bool,
}

/// The options of every live run.
#[derive(Args, Clone, Debug, Default)]
pub struct LiveArgs {
    #[command(flatten)]
    pub selection: Selection,

    /// Stop after this long [default: until SIGINT or SIGTERM]
    #[arg(long, value_name = "DURATION", value_parser = positive_duration, allow_hyphen_values = true)]
    pub duration: Option<Nanos>,

    #[command(flatten)]
    pub probes: Probes,

    #[command(flatten)]
    pub history: super::history::HistoryOptions,

    /// Run this command, watch it and its descendants, and exit with its status
    #[arg(last = true, value_name = "COMMAND", value_hint = ValueHint::CommandWithArguments, help_heading = None)]
    pub command: Vec<OsString>,
}

impl LiveArgs {
    pub fn features(&self) -> Features {
        let Probes { sched, calls, stacks, why, exact, counters, light, budget: _ } = self.probes;
        let (sched, calls) = (sched || why, calls || stacks || why);
        let sums = !(exact || sched || calls || light || self.selection.slow == Some(0));
        Features { sched, calls, stacks, why: !light, sums, counters, light }
    }
}

/// The formats that can be written as reports arrive.
#[derive(ValueEnum, Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StreamFormat {
    #[default]
    Text,
    Json,
    Csv,
    Prometheus,
}

/// How much the text summary shows.
#[derive(Args, Clone, Copy, Debug, Default)]
pub struct SummaryOptions {
    /// Which tables the text summary shows
    #[arg(
        long,
        value_enum,
        value_name = "WHICH",
        ignore_case = true,
        default_value_t,
        help_heading = "Output"
    )]
    pub tables: Tables,
}

/// Where the reports of a live run go.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Output")]
pub struct Destination {
    /// The format; prometheus prints one snapshot and exits [default: text, whatever the file's
    /// extension]
    #[arg(long, value_enum, ignore_case = true)]
    pub format: Option<StreamFormat>,

    #[command(flatten)]
    pub summary: SummaryOptions,

    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,

    /// Let --output or --textfile overwrite a recording
    #[arg(long)]
    pub force: bool,

    /// Print nothing but warnings and errors
    #[arg(short, long)]
    pub quiet: bool,
}

/// Turns each decimal comma into a point. A comma that could be a thousands separator is an error.
pub fn decimal_points(text: &str) -> Result<String, String> {
    let runs = text.split_inclusive(|c: char| !(c.is_ascii_digit() || ",.:".contains(c)));
    let convert = |run: &str| {
        let Some((whole, rest)) = run.split_once(',') else { return Ok(run.to_owned()) };
        let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
        let leads = whole.len() <= 3 && whole.parse::<u16>().is_ok_and(|number| number > 0);
        match &rest[..digits] {
            "" => Ok(run.to_owned()),
            group if leads && digits == 3 => Err(format!(
                "{whole},{group} is ambiguous; write {whole}{group} or {whole}.{group}"
            )),
            _ => Ok(format!("{whole}.{rest}")),
        }
    };
    runs.map(convert).collect()
}

/// Joins the ids in `--pid 12 13` into one argument. clap could accept several values, but would
/// then also take the recording in `report --pid 12 night.iow` for a pid.
pub fn join_pids(arguments: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let is_id = |text: &str| text.parse::<u32>().is_ok() && !Path::new(text).is_file();
    let (mut arguments, mut joined) = (arguments.into_iter().peekable(), Vec::new());
    while let Some(mut argument) = arguments.next_if(|argument| argument != "--") {
        let text = argument.to_string_lossy().into_owned();
        let is_short = text.starts_with('-') && !text.starts_with("--");
        let option = text.trim_end_matches(|c: char| c.is_ascii_digit() || "=,".contains(c));
        if option == "--pid" || (is_short && matches!(option, "-p" | "-qp")) {
            if option == text {
                joined.push(argument);
                let Some(first) = arguments.next() else { break };
                argument = first;
            }
            while let Some(id) = arguments.next_if(|next| next.to_str().is_some_and(is_id)) {
                argument.extend([" ".into(), id]);
            }
        }
        joined.push(argument);
    }
    joined.into_iter().chain(arguments).collect()
}

/// Reads `30ms`, `0.03s`, `500µs`, `30 MS`, `1m30s` or `0`.
pub fn duration(text: &str) -> Result<Nanos, String> {
    // Keyboards give the micro sign or the Greek letter, and lower-casing can give either.
    let text = decimal_points(text)?.trim().to_lowercase().replace(['µ', 'μ'], "u");
    match text.parse::<f64>() {
        Ok(0.0) => return Ok(0),
        Ok(number) if number.is_finite() && number > 0.0 => {
            return Err(format!("it needs a unit, such as {text}ms or {text}s"));
        }
        _ => {}
    }
    let text = if text.starts_with('.') { format!("0{text}") } else { text };
    let parsed =
        text.parse::<Span>().and_then(|it| it.to_duration(SpanRelativeTo::days_are_24_hours()));
    let parsed =
        parsed.map_err(|_| "write a number and a unit (ns, us, ms, s, m, h or d), such as 30ms")?;
    match Nanos::try_from(parsed.as_nanos()) {
        Ok(nanos) if nanos <= LONGEST_DURATION => Ok(nanos),
        _ if parsed.is_negative() => Err("it cannot be negative".into()),
        _ => Err("it can be ten years at most".into()),
    }
}

pub fn positive_duration(text: &str) -> Result<Nanos, String> {
    Some(duration(text)?).filter(|&nanos| nanos > 0).ok_or("it must be more than zero".into())
}

/// Reads `500M`, `1.5 GiB` or `2gb`, all in powers of 1024.
pub fn size(text: &str) -> Result<u64, String> {
    const HOW: &str = "write a number and a unit (K, M, G or T), such as 500M";
    let text = decimal_points(text)?.trim().to_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).ok_or(HOW)?);
    let unit = unit.strip_suffix("ib").or(unit.strip_suffix('b')).unwrap_or(unit);
    let power = ["", "k", "m", "g", "t"].iter().position(|&known| known == unit).ok_or(HOW)?;
    let bytes = number.trim().parse::<f64>().map_err(|_| HOW)? * 1024f64.powi(power as i32);
    Some(bytes as u64)
        .filter(|&bytes| bytes >= SMALLEST_SIZE)
        .ok_or("it must be at least 64K".into())
}

fn interval(text: &str) -> Result<Nanos, String> {
    Some(duration(text)?)
        .filter(|&nanos| nanos >= SHORTEST_INTERVAL)
        .ok_or("it must be at least 10ms".into())
}

/// Also accepts white space between ids, as `pidof` and `pgrep` print them.
fn pids(text: &str) -> Result<Vec<u32>, String> {
    let pids: Option<Vec<u32>> =
        text.split_whitespace().map(|pid| pid.parse().ok().filter(|&pid| pid > 0)).collect();
    pids.filter(|pids| !pids.is_empty())
        .ok_or("a process id is a positive number; to select by name, use --comm".into())
}

fn word(text: &str) -> Result<String, String> {
    Some(text.trim().to_owned()).filter(|word| !word.is_empty()).ok_or("it is empty".into())
}

fn op() -> impl TypedValueParser<Value = Op> {
    PossibleValuesParser::new(Op::ALL.iter().map(|op| op.name()))
        .try_map(|name| Op::from_name(&name.to_lowercase()).ok_or("no such operation"))
}

fn comm(text: &str) -> Result<String, String> {
    let name = word(text)?;
    Ok(String::from_utf8_lossy(&name.as_bytes()[..name.len().min(COMM_BYTES)]).into_owned())
}

/// Accepts a path as /proc/PID/cgroup gives it, or a folder of the cgroup filesystem. A value that
/// could be the name of a unit or container gets no leading slash.
fn cgroup(text: &str) -> Result<String, String> {
    let text = PathBuf::from(word(text)?);
    let path =
        cgroups::MOUNTS.iter().find_map(|mount| text.strip_prefix(mount).ok()).unwrap_or(&text);
    let mut names = Vec::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => names.push(name.to_string_lossy()),
            Component::ParentDir => drop(names.pop().ok_or("it leads above the root cgroup")?),
            _ => {}
        }
    }
    let path = format!("/{}", names.join("/"));
    if names.len() > CGROUP_DEPTH || path.len() > CGROUP_PATH_BYTES {
        return Err(format!(
            "it can have {CGROUP_DEPTH} levels and {CGROUP_PATH_BYTES} bytes at most"
        ));
    }
    let may_be_name = matches!(text.components().next(), Some(Component::Normal(_)));
    Ok(if may_be_name && !names.is_empty() { names.join("/") } else { path })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_people_type_them() {
        for text in
            ["30ms", "0.03s", ".03s", "0,03s", "30 ms", "30MS", " 30000us", "30000µs", "30000μs"]
        {
            assert_eq!(duration(text), Ok(30 * MILLISECOND), "{text}");
        }
        assert_eq!(duration("1m30s"), Ok(90 * SECOND));
        assert_eq!(
            ["30d", "2 weeks"].map(duration),
            [30, 14].map(|days| Ok(days * 86_400 * SECOND))
        );
        assert_eq!(duration("0"), Ok(0));
    }

    #[test]
    fn bad_durations_say_why() {
        assert_eq!(duration("30"), Err("it needs a unit, such as 30ms or 30s".into()));
        assert_eq!(duration("-5ms"), Err("it cannot be negative".into()));
        assert_eq!(duration("999999h"), Err("it can be ten years at most".into()));
        for text in ["", "fast", "nan", "inf", "3 parsecs"] {
            assert!(duration(text).unwrap_err().contains("such as 30ms"), "{text}");
        }
    }

    #[test]
    fn a_comma_that_could_group_thousands_is_refused() {
        for text in ["1,000ms", "12,500 ms", "1m1,500s", "1,000,000us"] {
            assert!(duration(text).unwrap_err().contains("is ambiguous"), "{text}");
        }
        assert_eq!(duration("1,000ms"), Err("1,000 is ambiguous; write 1000 or 1.000".into()));
        let plain = ["0,030s", "1,5s", "1,0000s", "1m, 30s", "0:00:01,500"];
        assert_eq!(
            plain.map(duration),
            [30, 1500, 1000, 90_000, 1500].map(|it| Ok(it * MILLISECOND))
        );
    }

    #[test]
    fn sizes_are_read_as_people_type_them() {
        for text in ["1536M", "1.5G", "1,5G", "1.5 GiB", "1.5gb", " 1572864k", "1610612736B"] {
            assert_eq!(size(text), Ok(3 << 29), "{text}");
        }
        for text in ["", "500", "G", "1e3M", "5 parsecs", "nanG"] {
            assert!(size(text).unwrap_err().contains("such as 500M"), "{text}");
        }
        assert!(size("1,500M").unwrap_err().contains("is ambiguous"));
        assert_eq!(size("-1G"), Err("it must be at least 64K".into()));
    }

    #[test]
    fn ids_that_follow_a_pid_join_it() {
        for (given, joined) in [
            ("--pid 12 13 14 --why", "--pid|12 13 14|--why"),
            ("-p12 13 --pid=14 15", "-p12 13|--pid=14 15"),
            ("report -p 12 13 night.iow", "report|-p|12 13|night.iow"),
            ("--listen 9477 -- kill -p 12 13", "--listen|9477|--|kill|-p|12|13"),
            ("--pid", "--pid"),
        ] {
            let arguments = join_pids(given.split(' ').map(OsString::from));
            assert_eq!(arguments, Vec::from_iter(joined.split('|')));
        }
    }

    #[test]
    fn names_are_brought_to_the_kernels_form() {
        assert_eq!(comm("systemd-journald"), Ok("systemd-journal".into()));
        assert_eq!(pids("12 13\n14"), Ok(vec![12, 13, 14]));
        assert_eq!(cgroup("prod//db/"), Ok("prod/db".into()));
        for text in [
            "/a.slice/b/",
            "/a.slice//b",
            "/a.slice/b/.",
            "./a.slice/c/../b",
            "/sys/fs/cgroup/a.slice/b",
            "/sys/fs/cgroup/blkio/a.slice/b",
        ] {
            assert_eq!(cgroup(text), Ok("/a.slice/b".into()));
        }
    }
}
