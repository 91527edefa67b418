//! `iowatch bench`: the collector's speed and memory on simulated machines, for scripts/bench.

use std::io::Write;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use serde_json::json;

use crate::analysis::Analysis;
use crate::capture::simulation::{SPAN, Simulation, Size};
use crate::model::{Features, Report, Run, SECOND};
use crate::recording::synthetic;

/// Each machine is simulated for this many spans.
const SPANS: u64 = 3 * SECOND / SPAN;

struct Cost {
    percent_of_core: f64,
    /// This process's peak memory so far. It never falls, so smaller machines are measured first.
    peak_mib: f64,
}

pub fn run() -> Result<ExitCode> {
    let small = Size { cpus: 2, devices: 1, threads: 8, requests: 2500 };
    let usual = measure(small, true)?;
    let faster = measure(Size { requests: 25_000, ..small }, true)?;
    let exact = measure(small, false)?;
    let tenth = measure(Size { cpus: 26, devices: 6, threads: 10_000, requests: 10 }, true)?;
    let large = measure(Size { cpus: 256, devices: 64, threads: 100_000, requests: 10 }, true)?;
    let core = "% of a core";
    let figures = [
        json!({"name": "2 CPUs, 8 threads, 200,000 requests a second", "value": usual.percent_of_core, "unit": core, "at_most": 2}),
        json!({"name": "ten times the rate", "value": faster.percent_of_core, "unit": core, "at_most": 2}),
        json!({"name": "200,000 a second with --exact", "value": exact.percent_of_core, "unit": core}),
        json!({"name": "26 CPUs, 10,000 threads, 1 million a second", "value": tenth.percent_of_core, "unit": core}),
        json!({"name": "256 CPUs, 100,000 threads, 10 million a second", "value": large.percent_of_core, "unit": core, "at_most": 100}),
        json!({"name": "memory at 26 CPUs", "value": tenth.peak_mib, "unit": "MiB"}),
        json!({"name": "memory at 256 CPUs", "value": large.peak_mib, "unit": "MiB", "at_most": 256}),
        json!({"name": "time for ten times the input", "value": large.percent_of_core / tenth.percent_of_core, "unit": "times", "at_most": 11}),
        json!({"name": "memory for ten times the input", "value": large.peak_mib / tenth.peak_mib, "unit": "times", "at_most": 10}),
    ];
    figures.iter().try_for_each(|figure| writeln!(std::io::stdout(), "{figure}"))?;
    Ok(ExitCode::SUCCESS)
}

fn measure(size: Size, sums: bool) -> Result<Cost> {
    let features = Features { why: true, sums, ..Features::default() };
    let mut simulation = Simulation::new(size, features);
    let mut analysis =
        Analysis::new(Arc::new(Run { cpus: size.cpus as u32, features, ..synthetic::run() }));
    let mut spent = Duration::ZERO;
    for _ in 0..SPANS {
        simulation.run_span(|simulation, ends_span| {
            let began = Instant::now();
            simulation.drain(&mut |at, event| analysis.event(at, event), ends_span);
            analysis.reports().for_each(drop);
            spent += began.elapsed();
        });
    }
    let peak_kib = procfs::process::Process::myself()?.status()?.vmhwm.unwrap_or(0);
    let Some(Report::Summary(summary)) = analysis.finish().pop() else { bail!("no summary") };
    let owned = summary.total.traffic.requests - summary.unowned.requests;
    ensure!(
        owned == SPANS * size.threads * size.requests && summary.lost.total == 0,
        "requests or their owners were lost"
    );
    let percent_of_core = 100.0 * spent.div_duration_f64(Duration::from_nanos(SPANS * SPAN));
    Ok(Cost { percent_of_core, peak_mib: peak_kib as f64 / 1024.0 })
}
