//! The wording of figures and of names, so that each reads the same wherever it appears.

use super::line::{Line, Tone};
use crate::model::{Causes, Kind, Name, Nanos, Origin, Per, Who, units};

/// A figure that was not measured.
pub const UNKNOWN: &str = "?";

/// `1,234,567`.
pub fn exact(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}

/// `1 request`, `20,000 requests`, `2 flushes`, `3 retries`.
pub fn counted(count: u64, noun: &str) -> String {
    let number = exact(count);
    match noun.strip_suffix('y') {
        _ if count == 1 => format!("1 {noun}"),
        Some(stem) => format!("{number} {stem}ies"),
        None if noun.ends_with(['s', 'h']) => format!("{number} {noun}es"),
        None => format!("{number} {noun}s"),
    }
}

pub fn size(bytes: u64) -> String {
    units::bytes(bytes as f64)
}

/// `0%`, `0.4%`, `46%`, `99.6%`, `>99.9%`.
pub fn percentage(percent: Option<f64>) -> String {
    match percent {
        None => UNKNOWN.into(),
        Some(percent) if (0.05..9.95).contains(&percent) || (99.0..99.95).contains(&percent) => {
            format!("{percent:.1}%")
        }
        Some(percent) if (99.95..100.0).contains(&percent) => ">99.9%".into(),
        Some(percent) => format!("{percent:.0}%"),
    }
}

/// A cell that shows zero as a faint dash, so that other figures stand out.
pub fn unless_zero(value: u64, format: impl Fn(u64) -> String) -> Line {
    if value == 0 { Tone::Faint.of("-") } else { format(value).into() }
}

/// A latency, marked if it is slow.
pub fn latency(nanos: Option<Nanos>, slow: Nanos) -> Line {
    match nanos {
        None => UNKNOWN.into(),
        Some(nanos) if nanos >= slow => Tone::Slow.of(units::duration(nanos)),
        Some(nanos) => units::duration(nanos).into(),
    }
}

/// `backup/11406 (exited)`.
pub fn task(comm: Option<&Name>, id: Option<u32>, exited: bool) -> String {
    units::task(comm.map_or("(unknown)", |comm| comm), id) + if exited { " (exited)" } else { "" }
}

pub fn thread(who: &Who) -> String {
    // In a history's totals, one row with no tid stands for all of a process's threads.
    task(shown_name(who), who.tid.or(who.pid), who.exited)
}

/// A process's title stands for its main thread.
pub fn shown_name(who: &Who) -> Option<&Name> {
    who.title.as_ref().filter(|_| who.tid == who.pid).or(who.comm.as_ref())
}

/// `writeback of /data/backup.tar`.
pub fn purpose(origin: Origin, file: Option<&str>) -> Option<String> {
    match (origin, file) {
        (Origin::Other, file) => file.map(Into::into),
        (origin, None) => Some(origin.to_string()),
        (Origin::Direct, Some(file)) => Some(format!("direct I/O on {file}")),
        (origin, Some(file)) => Some(format!("{origin} of {file}")),
    }
}

/// The kinds whose `size` is not zero, largest first.
pub fn ranked<K: Kind, V: Copy, const N: usize, S: Ord + Default>(
    table: &Per<K, V, N>,
    size: impl Fn(V) -> S,
) -> Vec<(K, V)> {
    let all = table.iter().map(|(kind, &value)| (kind, value));
    let mut used: Vec<_> = all.filter(|&(_, value)| size(value) != S::default()).collect();
    used.sort_by_key(|&(_, value)| std::cmp::Reverse(size(value)));
    used
}

/// The cause of most of the time for which a thread was held up.
pub fn main_cause(causes: &Causes) -> Option<&'static str> {
    causes.worst().map(Kind::name)
}

/// `a`, `a and b`, `a, b and c`.
pub fn list<T: ToString>(items: impl IntoIterator<Item = T>, conjunction: &str) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    match &items[..] {
        [rest @ .., last] if !rest.is_empty() => {
            format!("{} {conjunction} {last}", rest.join(", "))
        }
        _ => items.concat(),
    }
}
