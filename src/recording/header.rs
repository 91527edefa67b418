//! The JSON message that says what a recording is: its format version, its run, and the names that
//! its numbers for operations, reasons and the like stand for.
//!
//! `StoredHeader` lists its fields. `from_ns` and `first_event` say where in the run the file
//! begins.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::schema::{Kinds, MAX_TIME};
use crate::model::{
    Absence, CallKind, Cause, Feature, Features, Filter, Kind, Loss, MAX_CPUS, MILLISECOND,
    Missing, Nanos, Op, Origin, Reason, Run,
};

const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
struct StoredHeader {
    version: u64,
    started_unix_ns: i64,
    kernel: String,
    host: String,
    cpus: u32,
    sched: bool,
    calls: bool,
    stacks: bool,
    counters: bool,
    #[serde(default)]
    why: bool,
    #[serde(default)]
    sums: bool,
    /// Pairs of a missing feature and the reason. The earliest recorders did not start if any was
    /// missing.
    #[serde(default)]
    missing: Vec<(String, String)>,
    slow_ns: Nanos,
    interval_ns: Nanos,
    from_ns: Nanos,
    first_event: u64,
    filter: StoredFilter,
    #[serde(default)]
    settings: BTreeMap<String, String>,
    ops: Vec<String>,
    origins: Vec<String>,
    reasons: Vec<String>,
    /// The causes of losses.
    causes: Vec<String>,
    /// The causes of waits. The earliest recorders knew only those that are also `reasons`.
    #[serde(default)]
    wait_causes: Vec<String>,
    call_kinds: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct StoredFilter {
    pids: Vec<u32>,
    children: bool,
    devices: Vec<String>,
    ops: Vec<String>,
    comms: Vec<String>,
    cgroups: Vec<String>,
}

pub struct Header {
    pub run: Run,
    /// How many events of the run came before the file's first. Zero, except in a flight recording.
    pub first_event: u64,
    pub kinds: Kinds,
}

fn names<K: Kind>(kinds: &[K]) -> Vec<String> {
    kinds.iter().map(|kind| kind.name().to_owned()).collect()
}

/// A name from a later version is read as `unknown`.
fn kinds<K: Kind>(names: &[String], unknown: K) -> Vec<K> {
    names.iter().map(|name| K::from_name(name).unwrap_or(unknown)).collect()
}

/// An unknown operation is an error, since there is no "other" operation to count it under.
fn ops(names: &[String]) -> Result<Vec<Op>> {
    let op = |name: &String| {
        Op::from_name(name).with_context(|| {
            format!("it was written by a newer iowatch, which knows {name:.40}; upgrade to read it")
        })
    };
    names.iter().map(op).collect()
}

pub fn write(run: &Run, first_event: u64) -> serde_json::Result<Vec<u8>> {
    let Run {
        started_unix_ns,
        clock_steps: _,
        kernel,
        host,
        cpus,
        features,
        missing,
        slow,
        interval,
        from,
        filter,
        settings,
    } = run.clone();
    let Features { sched, calls, stacks, counters, why, sums, light: _ } = features;
    let Filter { pids, children, devices, ops, comms, cgroups } = filter;
    serde_json::to_vec(&StoredHeader {
        version: VERSION,
        started_unix_ns,
        kernel,
        host,
        cpus,
        sched,
        calls,
        stacks,
        counters,
        why,
        sums,
        missing: missing.0.into_iter().map(|it| (it.feature.to_string(), it.reason)).collect(),
        slow_ns: slow,
        interval_ns: interval,
        from_ns: from,
        first_event,
        filter: StoredFilter { pids, children, devices, ops: names(&ops), comms, cgroups },
        settings,
        ops: names(Op::ALL),
        origins: names(Origin::ALL),
        reasons: names(Reason::ALL),
        wait_causes: names(Cause::ALL),
        causes: names(Loss::ALL),
        call_kinds: names(CallKind::ALL),
    })
}

pub fn read(json: &[u8]) -> Result<Header> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u64,
    }
    const UNREADABLE: &str = "its header is not one that iowatch writes";
    match serde_json::from_slice::<Versioned>(json).context(UNREADABLE)?.version {
        VERSION => {}
        0 => bail!(UNREADABLE),
        newer => bail!(
            "it has format version {newer}, and this iowatch reads version {VERSION}; \
             upgrade to read it"
        ),
    }
    let stored: StoredHeader = serde_json::from_slice(json).context(UNREADABLE)?;
    ensure!(
        stored.cpus <= MAX_CPUS
            && (10 * MILLISECOND..MAX_TIME).contains(&stored.interval_ns)
            && stored.slow_ns.max(stored.from_ns) < MAX_TIME
            && (0..i64::MAX - MAX_TIME as i64).contains(&stored.started_unix_ns),
        "its header claims an impossible time or number of CPUs"
    );
    let StoredFilter { pids, children, devices, ops, comms, cgroups } = stored.filter;
    let StoredHeader { sched, calls, stacks, counters, why, sums, .. } = stored;
    let absence =
        |(name, reason): (String, _)| Some(Absence { feature: Feature::from_name(&name)?, reason });
    let features = Features { sched, calls, stacks, counters, why, sums, light: false };
    let mut missing = Missing(stored.missing.into_iter().filter_map(absence).collect());
    // Every recorder knew the causes that are also reasons, although the earliest did not list
    // them.
    let is_known = |cause: Cause| {
        stored.wait_causes.contains(&cause.to_string())
            || Reason::ALL.iter().any(|it| it.cause() == cause)
    };
    let later =
        Cause::ALL.iter().filter(|&&cause| !is_known(cause)).filter_map(|cause| cause.row().needs);
    for feature in BTreeSet::from_iter(later.filter(|&feature| features.wants(feature))) {
        missing
            .0
            .push(Absence { feature, reason: "an earlier iowatch made this recording".into() });
    }
    Ok(Header {
        run: Run {
            started_unix_ns: stored.started_unix_ns,
            clock_steps: Default::default(),
            kernel: stored.kernel,
            host: stored.host,
            cpus: stored.cpus,
            features,
            missing,
            slow: stored.slow_ns,
            interval: stored.interval_ns,
            from: stored.from_ns,
            filter: Filter { pids, children, devices, ops: self::ops(&ops)?, comms, cgroups },
            settings: stored.settings,
        },
        first_event: stored.first_event,
        kinds: Kinds {
            ops: self::ops(&stored.ops)?,
            origins: kinds(&stored.origins, Origin::Other),
            reasons: kinds(&stored.reasons, Reason::Other),
            causes: kinds(&stored.wait_causes, Cause::Other),
            losses: kinds(&stored.causes, Loss::Unknown),
            calls: kinds(&stored.call_kinds, CallKind::Other),
        },
    })
}
