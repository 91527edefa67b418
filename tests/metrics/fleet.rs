//! From slow writes to an alert and a dashboard, through a real Prometheus, which scrapes iowatch
//! both directly (native histograms) and through node_exporter (classic ones).

use crate::common::*;
use crate::monitoring::*;

const DASHBOARD: &str = include_str!("../../packaging/grafana/dashboard.json");
const MANUAL: &str = include_str!("../../docs/metrics.md");

#[test]
fn thirty_slow_writes_reach_queries_the_alert_and_the_dashboard() {
    let (disk, textfiles, storage) = (Disk::serial(16), Scratch::new(), Scratch::new());
    let group = Cgroup::new();
    let (name, file) = (&disk.name, textfiles.file("iowatch.prom"));
    let options =
        format!("--format json --slow 150ms -i 200ms -d {name} --listen 0 --textfile {file}");
    let iowatch = Server::iowatch(&mut iowatch(&options));
    let exporter = Server::node_exporter(&textfiles.path);
    let jobs = [("iowatch", iowatch.address.as_str()), ("node", exporter.address.as_str())];
    let prometheus = Server::prometheus(&storage, &jobs);
    wait_until("both are scraped", || prometheus.values("iowatch_build_info") == [1.0, 1.0]);

    // The device's series are born with slow requests in them, the hard case for an alert.
    disk.faults().add(Rule::delay(ms(150)).op(Op::Write).every(10));
    load(&format!("{} name writer; direct {}; write 0 4096 300", group.enter(), disk.path));
    let writes = format!(r#"{{device="{name}",op="write"}}"#);
    let values = |query: String| prometheus.values(&query);
    wait_until("all writes are scraped", || {
        values(format!("iowatch_requests_total{writes}")) == [300.0, 300.0]
    });
    assert_eq!(values(format!("iowatch_slow_requests_total{writes}")), [30.0, 30.0]);

    let firing = |alert| {
        format!(
            r#"ALERTS{{alertstate="firing",alertname{alert}}} and on (device) iowatch_device_info"#
        )
    };
    wait_until("the alert fires for both", || {
        values(firing(r#"="IowatchSlowRequests""#)).len() == 2
    });
    assert_eq!(values(firing(r#"!="IowatchSlowRequests""#)).len(), 0);

    let incident =
        format!(r#"ALERTS{{alertname="IowatchIncident",culprit="{name}",victim="writer"}}"#);
    wait_until("the incident's alert fires for both", || values(incident.clone()).len() == 2);

    let joined = format!(
        "iowatch_request_bytes_total{writes} / on (device) group_left node_disk_written_bytes_total"
    );
    assert_eq!(values(joined), [1.0, 1.0]);

    let cgroup = |name, label| {
        values(format!(r#"iowatch_cgroup_{name}{{cgroup="{}",{label}}}"#, group.path))
    };
    assert_eq!(cgroup("slow_requests_total", r#"op="write""#), [30.0, 30.0]);
    assert_eq!(cgroup("request_bytes_total", r#"op="write""#), [300.0 * 4096.0; 2]);
    for seconds in [
        cgroup("request_seconds_total", r#"op="write""#),
        cgroup("io_wait_seconds_total", r#"reason="disk""#),
    ] {
        assert!(seconds.len() == 2 && seconds.iter().all(|&seconds| seconds >= 4.4), "{seconds:?}");
    }

    let dashboard = parse_json(DASHBOARD);
    let targets = dashboard["panels"].list().iter().flat_map(|panel| panel["targets"].list());
    for (query, (_, instance)) in targets.flat_map(|it| jobs.map(|job| (it["expr"].text(), job))) {
        let query = query
            .replace("$instance", instance)
            .replace("$device", name)
            .replace("$__rate_interval", "1m");
        let series = prometheus.query(&query);
        assert!(
            !series.is_empty() && series.iter().all(|it| it["value"][1] != "NaN"),
            "{query}: {series:?}"
        );
    }
    for variable in dashboard["templating"]["list"].list().iter().filter(|it| it["type"] == "query")
    {
        let arguments =
            variable["query"].text().trim_start_matches("label_values(").trim_end_matches(')');
        let (selector, label) = arguments.rsplit_once(", ").unwrap();
        let series = prometheus.query(&selector.replace("$instance", &iowatch.address));
        assert!(series[0]["metric"][label].is_string(), "{arguments}");
    }
    let examples = MANUAL.split("```promql").nth(1).unwrap().split("```").next().unwrap();
    for query in examples.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        // A loop device has no PCIe link.
        assert_eq!(prometheus.query(query).is_empty(), query.contains("pcie"), "{query}");
    }

    let native =
        values(format!("histogram_quantile(0.99, iowatch_request_duration_seconds{writes})"));
    let classic = values(format!(
        "histogram_quantile(0.99, iowatch_request_duration_seconds_bucket{writes})"
    ));
    let run = Run::new(iowatch.terminate());
    let own = run.op(name, "write")["latency_ns"]["p99"].float() / 1e9;
    assert_eq!((native.len(), classic.len()), (1, 1));
    assert_within("p99 from native buckets", native[0], own, 10.0);
    let bucket = |seconds: f64| [0.1, 0.25, 0.5, 1.0, 2.5].partition_point(|&end| end < seconds);
    assert_eq!(bucket(classic[0]), bucket(own), "{classic:?} against {own}");
}
