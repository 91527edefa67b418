//! Every format of one made-up sweep.

use std::sync::Arc;

use super::*;
use crate::model::sweep::{Limit, Measure, Step, Sweep, Trial, Verdict};
use crate::model::{MILLISECOND, Reading, Run, SECOND, counter, counter_figures};

fn sweep() -> Sweep {
    let reading = |name: &str, value: Option<f64>| Reading {
        name: name.into(),
        scope: None,
        unit: counter::EVENTS.into(),
        value,
        unavailable: value.is_none().then(|| "it has no unit".into()),
        multiplexed: true,
    };
    let readings = [reading(counter::MEMORY_READ, None), reading(counter::PAGE_FAULTS, Some(7.0))];
    let step = |(threads, mebibytes): (u32, f64)| {
        let throughput = mebibytes * 1_048_576.0;
        let median = Trial {
            threads,
            duration_ns: SECOND,
            bytes_per_second: throughput,
            iops: throughput / 4096.0,
            p99_ns: Some(u64::from(threads) * MILLISECOND),
            counters: counter_figures(&readings, SECOND),
            ..Default::default()
        };
        let (lowest, highest) = (throughput * 0.98, throughput * 1.02);
        Step { throughput, lowest, highest, runs: 3, over_target: threads > 2, median }
    };
    let verdict = Verdict {
        best_threads: Some(2),
        limit: Limit::Device,
        evidence: "The depth of <img src=x> went up.".into(),
        noisy: false,
        measure: Measure::Device,
        max_p99_ns: Some(3 * MILLISECOND),
        warnings: Vec::new(),
        steps: [(1, 100.0), (2, 200.0), (4, 200.0)].map(step).into(),
    };
    let run = Run {
        started_unix_ns: 0,
        clock_steps: Default::default(),
        settings: Default::default(),
        kernel: "6.1".into(),
        host: "<b>".into(),
        cpus: 2,
        features: Default::default(),
        missing: Default::default(),
        slow: SECOND,
        interval: SECOND,
        from: 0,
        filter: Default::default(),
    };
    let command = ["job", "-j{}", "</title><script>\x1b[2J"].map(String::from).into();
    Sweep { command, run: Arc::new(run), verdict, error: Some("it said <script>".into()) }
}

fn written(write: impl Fn(&mut Vec<u8>, &Sweep) -> std::io::Result<()>) -> String {
    let mut out = Vec::new();
    write(&mut out, &sweep()).unwrap();
    String::from_utf8(out).unwrap()
}

#[test]
fn text_has_the_tables_the_plot_and_the_answer() {
    let expected = r"Sweep  job -j{} $'</title><script>\e[2J'

THREADS  THROUGHPUT   IOPS  P50      P99  DEPTH  CPU  RUNQ  IOWAIT    TIME
      1   100 MiB/s  25.6k    -  1.00 ms      -    ?     -       ?  1.00 s
      2   200 MiB/s  51.2k    -  2.00 ms      -    ?     -       ?  1.00 s
      4   200 MiB/s  51.2k    -  4.00 ms      -    ?     -       ?  1.00 s

THREADS  PAGE FAULTS
      1         ~7/s
      2         ~7/s
      4         ~7/s
memory read: not available, as it has no unit
~ marks a count scaled up from a part of the time

      1 │████████████████████                      100 MiB/s ±2.0%
      2 │████████████████████████████████████████  200 MiB/s ±2.0%  ← best
      4 │████████████████████████████████████████  200 MiB/s ±2.0%  p99 too high
Throughput is the bytes that the command read from and wrote to block devices.
Each count shows its median run, and ± half the range.

Best with p99 within 3.00 ms: 2 threads, at 200 MiB/s. Limit: device.
The depth of <img src=x> went up.

Stopped  it said <script>
";
    let text = written(|out, sweep| text::write(out, sweep, false));
    assert_eq!(text, expected, "{text}");
}

#[test]
fn csv_leaves_what_is_unknown_empty() {
    let text = written(|out, sweep| csv::write(out, sweep));
    let rows: Vec<std::collections::HashMap<String, String>> =
        ::csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect();
    let column = |name: &str| rows.iter().map(|row| &*row[name]).collect::<Vec<_>>();
    assert_eq!(column("best"), ["false", "true", "false"]);
    assert_eq!(column("p99_ns"), ["1000000", "2000000", "4000000"]);
    assert_eq!(column("limit"), ["device"; 3]);
    assert_eq!([column("p50_ns"), column("memory_read_bytes_per_second")], [[""; 3]; 2]);
}

#[test]
fn html_keeps_names_as_text_and_draws_to_scale() {
    let page = written(|out, sweep| html::write(out, sweep));
    assert_eq!(page.matches("<script").count(), 1, "only the theme's");
    for markup in ["<script>", "<img", "<b>", "\x1b", "NaN"] {
        assert!(!page.contains(markup), "{markup}");
    }
    assert!(page.contains("&lt;/title&gt;&lt;script&gt;"));
    // The scale runs from 0 at y = 200 to 250 MiB/s at y = 20.
    for segment in [r#"x1="16.67%" y1="128" x2="50.00%" y2="56""#, r#"x2="83.33%" y2="56""#] {
        assert!(page.contains(segment), "{page}");
    }
}
