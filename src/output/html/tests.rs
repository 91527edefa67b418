//! The page's data for made-up reports. Where IOWATCH_TEST_PAGES names a folder, the tests called
//! `for_the_browser` leave their pages there for tests/browser.

use proptest::prelude::*;

use super::series::Series;
use super::slowest::Slowest;
use super::tag::{Tag, Task};
use super::*;
use crate::model::*;
use crate::output::samples::{self, MS, SLOW};

const MARKUP: &str = "</script><!--<script><img src=x onerror=\"document.title='run'\">\u{202e}";

fn page(name: &str, span: Nanos, step: Nanos, reports: impl Iterator<Item = Report>) -> String {
    let Report::Start(run) = samples::start() else { unreachable!() };
    let run = Arc::new(Run { interval: step, host: MARKUP.into(), ..Run::clone(&run) });
    let open = |out| {
        let mut html = Html::new(run, step, span, out);
        html.event(span, &Event::Counters(samples::whole("").counters.into()));
        html
    };
    let page = samples::written(open, reports);
    if let Some(folder) = std::env::var_os("IOWATCH_TEST_PAGES") {
        std::fs::write(std::path::Path::new(&folder).join(name), &page).unwrap();
    }
    page
}

fn data(page: &str) -> Value {
    let (_, rest) = page.split_once(r#"type="application/json">"#).unwrap();
    serde_json::from_str(rest.split_once("</script>").unwrap().0).unwrap()
}

/// One column of every cell of a series, as the page holds it.
fn column(series: &Value, name: &str) -> Vec<f64> {
    let place = series["columns"].as_array().unwrap().iter().position(|it| it == name).unwrap();
    let mut found = Vec::new();
    for row in series["rows"].as_array().unwrap() {
        let mut numbers = row[1].as_array().unwrap().iter();
        while let Some(bits) = numbers.nth(1).and_then(Value::as_u64) {
            for bit in (0..32).filter(|bit| bits >> bit & 1 == 1) {
                let value = numbers.next().unwrap().as_f64().unwrap();
                found.extend((bit == place).then_some(value));
            }
        }
    }
    found
}

/// `bins` are pairs of a latency and a count.
fn flow(device: &str, op: Op, payer: &Arc<Thread>, file: &str, bins: &[(Nanos, u64)]) -> Flow {
    let requests = bins.iter().map(|it| it.1).sum();
    let slow = bins.iter().filter(|it| it.0 >= SLOW).map(|it| it.1).sum();
    let request_time_ns = bins.iter().map(|it| it.0 * it.1).sum();
    let bytes = if op == Op::Flush { 0 } else { requests * 4096 };
    Flow {
        place: Place { device: device.into(), disk: (device == "sdb1").then(|| "sdb".into()) },
        is_lower: device == "sdb1",
        op,
        payer: Some(payer.clone()),
        sender: None,
        file: Some(file.into()),
        during: None,
        traffic: Traffic { requests, bytes, slow, request_time_ns },
        errors: 0,
        max_ns: bins[bins.len() - 1].0,
        latencies: bins.iter().map(|it| (latency_edge(it.0, SLOW), it.1)).collect(),
    }
}

/// The items that go with the samples' busy interval.
fn itemised(snapshot: Snapshot) -> Snapshot {
    let (victim, backup) = (samples::thread(MARKUP, 11410), samples::thread("backup", 11406));
    let file = format!("/data/{MARKUP}.db");
    let slow = [(200_000, 9_900), (SLOW - 1, 70), (SLOW, 10), (50 * MS, 20)];
    let mut flows = vec![flow("sdb", Op::Flush, &victim, &file, &[(3 * MS, 500)])];
    for device in ["dm-0", "sdb1"] {
        flows.push(flow(device, Op::Write, &victim, &file, &slow));
        flows.push(flow(device, Op::Write, &backup, "/data/backup.db", &[(100_000, 30_000)]));
    }
    let place = Place { device: "sdb".into(), disk: None };
    let (io_wait_ns, mut causes_ns) = (900 * MS, Causes::default());
    causes_ns[Cause::Disk] = io_wait_ns;
    let awaited = AwaitedSetId(AwaitedSetId::FIRST);
    let waits = vec![WaitItem { thread: victim.clone(), awaited, io_wait_ns, causes_ns }];
    let awaited = vec![vec![(place.clone(), Some(Op::Write))]];
    let calls = vec![CallItem {
        thread: victim,
        call: CallKind::Fdatasync,
        file: Some(file.into()),
        place: Some(place),
        count: 2,
        bytes: 0,
        errors: 0,
        slow: 1,
        time_ns: 960 * MS,
        max_ns: 957 * MS,
    }];
    let items = Items { flows, calls, waits, awaited, ..Items::default() };
    Snapshot { items: Some(items.into()), ..snapshot }
}

fn total(series: &Value, name: &str) -> f64 {
    column(series, name).iter().sum()
}

#[test]
fn steps_are_round_and_few() {
    let spans = [0, 5 * SECOND, 5 * SECOND + 1, 10 * SECOND + 1, 3600 * SECOND];
    assert_eq!(spans.map(Html::step), [MS, MS, 2 * MS, 5 * MS, SECOND]);
}

#[test]
fn for_the_browser_names_full_of_markup_stay_data() {
    let mut reports = samples::story(MARKUP);
    reports.truncate(3);
    let mut chained = samples::chained(MARKUP);
    chained.chain.links[2].awaited = AwaitedSetId(AwaitedSetId::FIRST);
    reports.push(Report::Stall(chained.into()));
    let entry = Frame { function: Some("__x64_sys_swapoff".into()), ..Frame::default() };
    let stack = Stack { kernel: vec![entry], ..Stack::default() };
    for (began, stack) in [(2000, Some(stack.into())), (2010, None)] {
        let (began, call) = ((began * MS) as i64, CallKind::Other);
        reports
            .push(Report::SlowCall(SlowCall { began, call, stack, ..samples::stall("a") }.into()));
    }
    let mut summary = Snapshot { duration_ns: 3 * SECOND, ..samples::whole(MARKUP) };
    let (comm, cgroup) = (Name::from(MARKUP), Some(Name::from(MARKUP)));
    let finding = &mut summary.findings[0];
    finding.culprit = Some(Blamed { pid: Some(11406), file: cgroup.clone(), ..Blamed::default() });
    finding.victim = Some(Victim {
        pid: Some(4121),
        comm,
        service: cgroup.clone(),
        cgroup,
        threads: 1,
        processes: 1,
        held_ns: 0,
    });
    finding.example = Some(samples::chained(MARKUP).into());
    // Its example is not among the markers, and lies within the first slow call.
    let example = Stall { who: samples::stall(MARKUP).caller, ..samples::chained(MARKUP) };
    let second = Finding { example: Some(example.into()), ..finding.clone() };
    summary.findings.insert(1, second);
    let intervals =
        [itemised(samples::whole(MARKUP)), samples::idle(1), itemised(samples::busy(MARKUP, 2))];
    reports.extend(intervals.map(|snapshot| Report::Interval(snapshot.into())));
    reports.push(Report::Summary(summary.into()));
    let page = page("story.html", 3 * SECOND, SECOND, reports.into_iter());
    assert_eq!(page.matches("<script").count(), 2);
    assert!(!page.contains("<img") && !page.contains("<!--"));
    assert_eq!(data(&page)["slow"]["kept"][0]["comm"], MARKUP);
}

#[test]
fn for_the_browser_a_run_of_no_length_has_a_page() {
    let page = page("empty.html", 0, MS, [Report::Summary(Arc::default())].into_iter());
    assert_eq!(data(&page)["requests"]["rows"], json!([]));
}

/// One of 1,000 steps, with 10,000 requests, a long-named crowd, and a storm of slow calls.
fn crowded(step: u64) -> Vec<Report> {
    let mut snapshot = samples::whole("orders");
    (snapshot.offset_ns, snapshot.gap_ns, snapshot.lost) = (step * SECOND, 0, Lost::default());
    let disk = snapshot.devices.pop().unwrap();
    let named =
        |id| DeviceRow { id: DeviceId(id), device: format!("nvme{id}n1").into(), ..disk.clone() };
    snapshot.devices = (0..4).map(named).collect();

    let (row, mut items) = (snapshot.threads.remove(0), Items::default());
    snapshot.threads.clear();
    for n in 0..100 {
        let id = if n < 90 { n } else { step as u32 * 10 + n };
        let thread = Arc::new(Thread {
            process: row.process.unwrap(),
            ..Thread::clone(&samples::thread("orders", id))
        });
        let bins =
            Vec::from_iter((n / 8..n / 8 + 10).map(|n| ((4 + n as u64 % 4) << (12 + n / 4), 10)));
        let (device, op) = (format!("nvme{}n1", n % 4), Op::ALL[n as usize / 4 % 2]);
        items.flows.push(flow(&device, op, &thread, &format!("/{}/{id}", "<".repeat(200)), &bins));
        snapshot.threads.push(ThreadRow { who: Who::new(&thread, None, false), ..row.clone() });
    }
    snapshot.items = Some(items.into());

    let mut reports = Vec::new();
    for n in 0..20 {
        let began = (step * SECOND + n * MS) as i64;
        let Report::Slow(mut slow) = samples::slow("orders", SLOW + n) else { unreachable!() };
        slow.request.queued = began;
        slow.request.device = "nvme0n1".into();
        let mut call = SlowCall { began, ..samples::stall("orders") };
        let stack = Arc::make_mut(call.stack.as_mut().unwrap());
        stack.user[1].function = Some(format!("commit_{step}_{n}").into());
        reports.extend([Report::Slow(slow), Report::SlowCall(call.into())]);
    }
    reports.push(Report::Interval(snapshot.into()));
    reports
}

#[test]
fn for_the_browser_ten_million_requests_fit_and_still_add_up() {
    let mut summary = Snapshot { duration_ns: 1000 * SECOND, ..Snapshot::default() };
    (summary.lost.total, summary.lost.causes[Loss::Switches]) = (10, 10);
    let reports = (0..1000).flat_map(crowded).chain([Report::Summary(summary.into())]);
    let page = page("large.html", 1000 * SECOND, SECOND, reports);
    assert!(page.len() < 15_000_000, "{}", page.len());
    let data = data(&page);
    let of_requests = ["requests", "thread_requests", "file_requests", "all_requests"];
    for series in of_requests.into_iter().chain(["latency", "all_latency"]) {
        assert_eq!(total(&data[series], "count"), 1e7, "{series}");
    }
    assert_eq!(total(&data["thread_time"], "journal"), 100_000.0 * 836e6);
    assert_eq!(total(&data["waits"], "journal"), 20_000.0 * 836e6);
    assert_eq!(data["slow"]["total"], 20_000);
}

#[test]
fn a_marker_reported_while_under_way_is_listed_once() {
    let Report::Slow(slow) = samples::slow("a", 3 * SECOND) else { unreachable!() };
    let stuck = |queued| {
        let request = RequestMarker { queued, ..slow.request.clone() };
        Report::Stuck(StuckRequest { request, age_ns: SECOND, issued: true }.into())
    };
    let stall =
        |began, ongoing| Report::Stall(Stall { began, ongoing, ..samples::chained("a") }.into());
    let reports = [
        stuck(slow.request.queued),
        stuck(7),
        stall(1, true),
        stall(2, true),
        Report::Slow(slow.clone()),
        stall(1, false),
        Report::Summary(Arc::default()),
    ];
    let data = data(&page("once.html", 4 * SECOND, SECOND, reports.into_iter()));
    let each = |list: &str, field: &str| {
        json!(Vec::from_iter(data[list]["kept"].as_array().unwrap().iter().map(|it| &it[field])))
    };
    assert_eq!([each("slow", "was_stuck"), each("stuck", "at")], [json!([true]), json!([7])]);
    assert_eq!(each("stalls", "ongoing"), json!([false, true]));
}

#[test]
fn a_wait_for_a_thread_is_drawn_over_the_time_that_it_took() {
    let mut last = samples::busy("a", 2);
    last.threads[0].activity.causes_ns[Cause::Thread] = 1500 * MS;
    let late = LateWaitItem {
        cause: Cause::Thread,
        thread: samples::thread("a", 11410),
        during: (750 * MS, 2250 * MS),
        ns: 1500 * MS,
        awaited: Default::default(),
    };
    last.items = Some(Items { late: vec![late], ..Items::default() }.into());
    let reports = [Report::Interval(last.into()), Report::Summary(Arc::default())];
    let data = data(&page("late.html", 3 * SECOND, SECOND, reports.into_iter()));
    assert_eq!(column(&data["thread_time"], "thread"), [250e6, 1000e6, 250e6]);
}

#[test]
fn a_storm_of_markers_does_not_hide_a_lone_one() {
    let mut kept = Slowest::new(10_000);
    kept.offer(0, 1, || 1);
    (1000..9000).for_each(|latency| kept.offer(1, latency, || latency));
    kept.offer(2, 2, || 2);
    let kept = serde_json::to_value(&kept).unwrap();
    let latencies: Vec<u64> = serde_json::from_value(kept["kept"].clone()).unwrap();
    assert_eq!(kept["total"], 8002);
    assert!(latencies.len() <= 40 && [1, 2, 8999].iter().all(|one| latencies.contains(one)));
}

#[test]
fn a_span_is_shared_among_its_steps_from_the_first() {
    let mut series = Series::new(&["time"], Steps { from: 100, length: 10 }, 1000);
    series.spread(Tag::default(), 85, 125, &[400.0]);
    assert_eq!(column(&serde_json::to_value(&series).unwrap(), "time"), [100.0, 100.0, 50.0]);
}

proptest! {
    #![proptest_config(crate::model::seeded(32))]

    #[test]
    fn a_series_keeps_its_budget_its_sum_and_its_maximum(
        cells in prop::collection::vec((0..60u32, 0..5000u64, 1..1_000_000u32), 1..500),
        budget in 300..5000usize,
    ) {
        let steps = Steps { from: 0, length: 1 };
        let mut series = Series::new(&["sum", "max"], steps, budget).limited(20, |cell| cell[0]);
        for &(key, at, value) in &cells {
            let task = Task { thread: key + 2, process: key / 4 + 2 };
            series.add(Tag { task, ..Tag::default() }, at, &[value.into(); 2]);
        }
        series.fit();
        prop_assert!(template::size(&series) <= budget);
        let series = serde_json::to_value(&series).unwrap();
        let values = cells.iter().map(|cell| f64::from(cell.2));
        prop_assert_eq!(total(&series, "sum"), values.clone().sum::<f64>());
        prop_assert_eq!(column(&series, "max").into_iter().reduce(f64::max), values.reduce(f64::max));
    }
}
