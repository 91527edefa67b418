//! The metrics of hand-made intervals.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use prometheus_client::encoding::prometheus_protobuf::prometheus_data_model::MetricFamily;
use prost::Message;

use super::devices::DEVICE_LIMIT;
use super::sample::{self, device};
use super::{Metrics, MetricsEncoding};
use crate::model::*;

const LINGER: Nanos = 10 * SECOND;

fn started(filter: Filter) -> Metrics {
    let metrics = Metrics::new(LINGER);
    metrics.add(&Report::Start(Arc::new(Run { filter, ..sample::run() })));
    metrics
}

/// Adds the interval that ends at this second.
fn add(metrics: &Metrics, second: u64, snapshot: Snapshot) {
    let (offset_ns, duration_ns) = ((second - 1) * SECOND, SECOND);
    metrics.add(&Report::Interval(Arc::new(Snapshot { offset_ns, duration_ns, ..snapshot })));
}

fn with(devices: impl IntoIterator<Item = DeviceRow>) -> Snapshot {
    Snapshot { devices: devices.into_iter().collect(), ..Default::default() }
}

/// Each series, without its `iowatch_`. None may appear twice.
fn scrape(metrics: &Metrics) -> BTreeMap<String, f64> {
    let text = String::from_utf8(metrics.encode(MetricsEncoding::Text).unwrap()).unwrap();
    let mut series = BTreeMap::new();
    for line in text.lines().filter(|line| !line.starts_with('#')) {
        let (name, value) = line.strip_prefix("iowatch_").unwrap().rsplit_once(' ').unwrap();
        assert_eq!(series.insert(name.to_owned(), value.parse().unwrap()), None, "{line}");
    }
    series
}

fn writes(metrics: &Metrics, device: &str) -> Option<f64> {
    scrape(metrics).get(&format!(r#"requests_total{{device="{device}",op="write"}}"#)).copied()
}

#[test]
fn a_cgroup_keeps_its_series_when_it_gets_a_name() {
    let metrics = started(Filter::default());
    for (second, name) in [(1, "0123456789ab"), (2, "shop")] {
        let mut row = CgroupRow {
            cgroup: Some("/a".into()),
            service: Some(name.into()),
            ..Default::default()
        };
        row.activity.waits_ns[Reason::Disk] = SECOND;
        add(&metrics, second, Snapshot { cgroups: vec![row], ..Default::default() });
    }
    add(&metrics, 3, Snapshot::default());
    let series = scrape(&metrics);
    assert_eq!(series[r#"cgroup_io_wait_seconds_total{cgroup="/a",reason="disk"}"#], 2.0);
    assert_eq!(series[r#"cgroup_info{cgroup="/a",unit="",container_id="",service="shop"}"#], 1.0);
}

#[test]
fn intervals_add_up_and_untimed_requests_stay_out_of_the_histogram() {
    let metrics = started(Filter::default());
    let mut row = device(1, "sda", &[Op::Write], &[MILLISECOND, MILLISECOND + 1, 100 * SECOND]);
    let op = row.ops.get_mut(&Op::Write).unwrap();
    (op.count, op.untimed) = (5, 2);
    add(&metrics, 1, with([row.clone()]));
    add(&metrics, 2, with([row.clone()]));
    metrics.add(&Report::Summary(Arc::new(with([row]))));

    let series = scrape(&metrics);
    let get = |suffix: &str, le: &str| {
        series[&format!(r#"request_duration_seconds_{suffix}{{device="sda",op="write"{le}}}"#)]
    };
    let buckets = ["0.0005", "0.001", "0.0025", "60", "+Inf"];
    assert_eq!(buckets.map(|le| get("bucket", &format!(r#",le="{le}""#))), [0., 2., 4., 4., 6.]);
    assert_eq!((get("count", ""), get("sum", "")), (6.0, 200.004000002));
    assert_eq!(writes(&metrics, "sda"), Some(10.0));
    assert_eq!(series[r#"request_errors_total{device="sda",op="flush"}"#], 0.0);
}

#[test]
fn native_buckets_hold_each_latency() {
    let metrics = started(Filter::default());
    let latencies = [0, 1_000, 1_001, 1_080, 50 * MILLISECOND, SECOND, SECOND + 1, 90 * SECOND];
    add(&metrics, 1, with([device(1, "sda", &[Op::Read], &latencies)]));

    let body = metrics.encode(MetricsEncoding::Protobuf).unwrap();
    let mut body = &body[..];
    let mut families = std::iter::from_fn(|| MetricFamily::decode_length_delimited(&mut body).ok());
    let family = families.find(|it| it.name == "iowatch_request_duration_seconds").unwrap();
    let histogram = family.metric[0].histogram.as_ref().unwrap();
    assert_eq!((histogram.sample_count, histogram.zero_count, histogram.bucket.len()), (8, 1, 22));

    let (mut index, mut count, mut deltas) = (0, 0, histogram.positive_delta.iter());
    let mut expected = latencies[1..].iter().map(|&latency| latency as f64 / 1e9);
    let end = |index: i32| 2f64.powf(f64::from(index) / f64::from(1 << histogram.schema));
    for span in &histogram.positive_span {
        index += span.offset;
        for _ in 0..span.length {
            count += deltas.next().unwrap();
            for _ in 0..count {
                let latency = expected.next().unwrap();
                assert!(end(index - 1) < latency && latency <= end(index), "{latency} in {index}");
            }
            index += 1;
        }
    }
    assert_eq!(expected.next(), None);
}

#[test]
fn a_request_counts_for_a_disk_or_its_partition_but_not_both() {
    let disk = device(1, "sda", &[Op::Write], &[1, 2]);
    let part = DeviceRow { disk: Some("sda".into()), ..device(2, "sda1", &[Op::Write], &[1]) };
    let cases: [(&[&str], _); 4] = [
        (&[], (Some(2.0), None)),
        (&["sda"], (Some(2.0), None)),
        (&["sda", "sda1"], (Some(2.0), None)),
        (&["sda1"], (None, Some(1.0))),
    ];
    for (asked, expected) in cases {
        let devices = asked.iter().map(|name| name.to_string()).collect();
        let metrics = started(Filter { devices, ..Default::default() });
        add(&metrics, 1, with([disk.clone(), part.clone()]));
        assert_eq!((writes(&metrics, "sda"), writes(&metrics, "sda1")), expected, "{asked:?}");
    }
}

#[test]
fn a_removed_device_expires_unless_its_name_is_taken_over() {
    let metrics = started(Filter::default());
    let live = |id, name| device(id, name, &[Op::Write], &[1]);
    let gone = |id, name| DeviceRow { removed: true, ..live(id, name) };
    add(&metrics, 1, with([gone(1, "sda"), gone(2, "sdb"), live(3, "sdb")]));
    add(&metrics, 2, with([gone(2, "sdb")]));
    add(&metrics, 10, with([]));
    assert_eq!((writes(&metrics, "sda"), writes(&metrics, "sdb")), (Some(1.0), Some(3.0)));
    add(&metrics, 20, with([]));
    assert_eq!((writes(&metrics, "sda"), writes(&metrics, "sdb")), (None, Some(3.0)));
}

#[test]
fn a_peak_of_depth_shows_for_a_minute_and_stuck_requests_only_while_stuck() {
    let metrics = started(Filter::default());
    let deep = |max, stuck| {
        with([DeviceRow {
            depth: Some(Level { mean: 1.0, max: Some(max) }),
            stuck,
            ..device(1, "sda", &[], &[])
        }])
    };
    let steps =
        [(1, deep(32, 2)), (30, deep(4, 1)), (60, with([])), (61, with([])), (90, with([]))];
    let seen = steps.map(|(second, snapshot)| {
        add(&metrics, second, snapshot);
        let series = scrape(&metrics);
        (series[r#"queue_depth_max{device="sda"}"#], series[r#"stuck_requests{device="sda"}"#])
    });
    assert_eq!(seen, [(32.0, 2.0), (32.0, 1.0), (32.0, 0.0), (4.0, 0.0), (0.0, 0.0)]);
}

#[test]
fn names_stay_text_and_those_that_print_alike_share_a_series() {
    let metrics = started(Filter::default());
    let names = ["a\"b\\c\nd", "\x1b[2J", "\\u{1b}[2J", OTHER];
    let row = |comm: &str| ProcessRow {
        comm: comm.into(),
        activity: sample::activity(),
        ..Default::default()
    };
    add(&metrics, 1, Snapshot { processes: names.map(row).into(), ..Default::default() });
    let series = scrape(&metrics);
    let wait =
        |comm| series[&format!(r#"process_io_wait_seconds_total{{comm="{comm}",reason="disk"}}"#)];
    assert_eq!([r#"a\"b\\c\nd"#, r"\\u{1b}[2J", OTHER].map(wait), [0.25, 0.5, 0.25]);
    assert!(
        !series.keys().any(|name| name.contains(r#"reason="other""#) || name.starts_with("thread"))
    );
}

#[test]
fn an_unavailable_hardware_counter_has_no_series() {
    let metrics = started(Filter::default());
    let counters = vec![sample::reading("cycles", Some(5.0)), sample::reading("misses", None)];
    for second in [1, 2] {
        add(&metrics, second, Snapshot { counters: counters.clone(), ..Default::default() });
    }
    let mut series = scrape(&metrics);
    series.retain(|name, _| name.starts_with("hardware"));
    let name = r#"hardware_events_total{event="cycles",scope="",unit="events"}"#;
    assert_eq!(series, BTreeMap::from([(name.to_owned(), 10.0)]));
}

#[test]
fn the_manual_lists_every_metric_and_states_the_bound() {
    let manual = include_str!("../../../docs/metrics.md");
    let metrics = sample::at_the_bound();
    let series = scrape(&metrics);
    let bound = format!("**{},{:03}**", series.len() / 1000, series.len() % 1000);
    assert!(manual.contains(&bound), "the bound is {bound}");

    let text = String::from_utf8(metrics.encode(MetricsEncoding::Text).unwrap()).unwrap();
    let names = text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    let listed = manual
        .split('`')
        .filter(|word| word.starts_with("iowatch_") && !word.contains(['(', '{', ' ']));
    assert_eq!(BTreeSet::from_iter(names), BTreeSet::from_iter(listed));

    // Nothing is lost past the limit, and nothing is added to the bound.
    assert_eq!(
        writes(&metrics, OTHER),
        Some(sample::latencies().len() as f64 * DEVICE_LIMIT as f64)
    );
    add(&metrics, 2, sample::crowd("new"));
    assert_eq!(scrape(&metrics).len(), series.len());
}

#[test]
fn the_time_for_which_a_figure_was_estimated_is_counted() {
    let metrics = started(Filter::default());
    for second in 1..=3 {
        let estimated = (second != 2).then_some(Estimate::Files).into_iter().collect();
        add(&metrics, second, Snapshot { estimated, ..Default::default() });
    }
    assert_eq!(scrape(&metrics)[r#"estimated_seconds_total{figure="files"}"#], 2.0);
}

#[test]
fn an_incident_counts_once_and_its_time_as_it_grows() {
    let metrics = started(Filter::default());
    let labels = r#"{kind="neighbour",victim="api",culprit="backup"}"#;
    for (second, id, held, open, expected) in [
        (1, 7, 2, true, [1.0, 2.0, 1.0]),
        (2, 7, 5, true, [1.0, 5.0, 1.0]),
        (3, 7, 4, false, [1.0, 5.0, 0.0]),
        (4, 8, 1, true, [2.0, 6.0, 1.0]),
    ] {
        let finding = Finding { open, ..sample::incident(id, "api", held * SECOND) };
        metrics.add(&Report::Revised(finding.into()));
        add(&metrics, second, Snapshot::default());
        let series = scrape(&metrics);
        let names = [
            r#"incidents_total{kind="neighbour"}"#.to_owned(),
            format!("incident_held_seconds_total{labels}"),
            format!("incident_open{labels}"),
        ];
        assert_eq!(names.map(|name| series[&name]), expected, "{second}");
    }
}
