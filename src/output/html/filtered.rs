//! The series that the page's filters narrow: requests, calls and threads' time.
//!
//! Each is kept at several levels of detail. The page takes the least detailed that a selection
//! allows, since that series has had the fewest rows and steps merged.

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::KB;
use super::names::Names;
use super::series::{Series, Steps};
use super::tag::{Tag, Task};
use super::template::size;
use crate::model::{
    Activity, CallItem, Cause, Causes, Figure, Flow, Items, Kind, Nanos, Op, Place, SlowCall,
    Snapshot, latency_edge,
};

const MAX_ROWS: usize = 4000;
const NAMES_BYTES: usize = 1000 * KB;
/// With this many names, those of rows that have been merged are forgotten.
const MOST_NAMES: usize = 100_000;

const REQUESTS: [&str; 8] = ["count", "bytes", "time", "timed", "max", "slow", "errors", "open"];
const CALLS: [&str; 6] = ["time", "count", "max", "bytes", "slow", "errors"];
/// A thread's time has these columns, and then one for each cause.
const FIGURES: [Figure; 3] = [Figure::IoWait, Figure::Cpu, Figure::RunQueue];

#[derive(Serialize)]
pub struct FilteredSeries {
    /// Latency bucket `i` holds what is above edge `i - 1` and up to edge `i`.
    edges: Vec<Nanos>,
    pub names: Names,
    requests: Series,
    thread_requests: Series,
    file_requests: Series,
    all_requests: Series,
    latency: Series,
    all_latency: Series,
    file_calls: Series,
    all_calls: Series,
    time: Series,
    thread_time: Series,
    /// The part of `thread_time` that was spent waiting for some device, by its set of targets.
    target_time: Series,
    /// Each set, from the first number on: devices, with their operations where those are known.
    targets: Vec<Vec<(u32, Option<Op>)>>,
    /// The time in slow calls, by stack.
    waits: Series,
    #[serde(skip)]
    steps: Steps,
}

impl FilteredSeries {
    pub fn new(steps: Steps, slow: Nanos) -> Self {
        // A microsecond of waiting weighs as much as a kilobyte.
        let requests = |kilobytes| {
            Series::new(&REQUESTS, steps, kilobytes * KB).limited(MAX_ROWS, |it| it[1] + it[2])
        };
        let calls =
            |kilobytes| Series::new(&CALLS, steps, kilobytes * KB).limited(MAX_ROWS, |it| it[0]);
        let names =
            FIGURES.map(Figure::name).into_iter().chain(Cause::ALL.iter().map(|it| it.name()));
        let columns = Vec::from_iter(names);
        let time = |kilobytes| Series::new(&columns, steps, kilobytes * KB);
        let stalled = |cell: &[f64]| {
            let causes = Cause::ALL.iter().zip(&cell[FIGURES.len()..]);
            causes.map(|(cause, ns)| if cause.is_stall() { *ns } else { 0.0 }).sum::<f64>()
                + cell[1] / 1000.0
        };
        Self {
            edges: edges(slow),
            names: Names::default(),
            requests: requests(800),
            thread_requests: requests(1000),
            file_requests: requests(600),
            all_requests: requests(700),
            latency: Series::new(&["count"], steps, 1400 * KB),
            all_latency: Series::new(&["count"], steps, 700 * KB).limited(2 * MAX_ROWS, |it| it[0]),
            file_calls: calls(400),
            all_calls: calls(400),
            time: time(400),
            thread_time: time(1200).limited(MAX_ROWS, stalled),
            target_time: time(700).limited(MAX_ROWS, stalled),
            targets: Vec::new(),
            waits: time(500).limited(MAX_ROWS, stalled),
            steps,
        }
    }

    pub fn add(&mut self, snapshot: &Snapshot) {
        let (at, none) = (snapshot.middle(), Items::default());
        let items = snapshot.items.as_deref().unwrap_or(&none);
        self.names.add_processes(snapshot, &items.services);
        self.add_time(snapshot, items);
        self.add_waits(items, at);
        items.flows.iter().for_each(|flow| self.add_flow(flow, at));
        items.calls.iter().for_each(|call| self.add_calls(call, at));
        if self.names.len() > MOST_NAMES {
            self.forget_names();
        }
    }

    /// `stack` is as a [`Tag`] has it.
    pub fn add_slow_call(&mut self, call: &SlowCall, stack: u32) {
        let place = call.device.clone().map(|device| Place { device, disk: None });
        let tag = Tag {
            what: call.call.index() as u32,
            device: place.map_or(0, |place| self.names.device(&place)),
            task: self.names.task(&call.thread),
            file: self.names.file(call.file.as_ref()),
            stack,
            bucket: call.awaited.0.into(),
            ..Tag::default()
        };
        let ended = call.latency_ns.saturating_add_signed(call.began);
        self.waits.spread(tag, call.began, ended, &time(&Activity::default(), &call.causes_ns));
    }

    pub fn finish(&mut self, summary: &Snapshot) {
        self.names.add_summary(summary);
        [&mut self.requests, &mut self.latency, &mut self.time].into_iter().for_each(Series::fit);
        self.named().into_iter().for_each(Series::fit);
        self.forget_names();
        while size(&self.names) > NAMES_BYTES && self.named().map(Series::halve).contains(&true) {
            self.forget_names();
        }
    }

    /// The series whose tags have threads or files.
    fn named(&mut self) -> [&mut Series; 9] {
        [
            &mut self.thread_requests,
            &mut self.file_requests,
            &mut self.all_requests,
            &mut self.all_latency,
            &mut self.file_calls,
            &mut self.all_calls,
            &mut self.thread_time,
            &mut self.target_time,
            &mut self.waits,
        ]
    }

    fn forget_names(&mut self) {
        let tags = Vec::from_iter(self.named().iter().flat_map(|series| series.tags()));
        self.names.keep_only(tags.into_iter());
    }

    fn add_time(&mut self, snapshot: &Snapshot, items: &Items) {
        let at = snapshot.middle();
        let mut all = snapshot.total.causes_ns;
        let mut rows = FxHashMap::from_iter(
            snapshot
                .threads
                .iter()
                .filter_map(|row| Some((row.who.thread?, row.activity.causes_ns))),
        );
        // A wait that was attributed late is spread over the time that it took, not put at its end.
        for late in &items.late {
            let Some(causes) = rows.get_mut(&late.thread.id) else { continue };
            let mut moved = Causes::default();
            moved[late.cause] = late.ns.min(causes[late.cause]);
            causes[late.cause] -= moved[late.cause];
            all[late.cause] = all[late.cause].saturating_sub(moved[late.cause]);
            let (values, task) =
                (time(&Activity::default(), &moved), self.names.task(&late.thread));
            let from = late.during.0.max(self.steps.from);
            let (from, to) = (from as i64, late.during.1.max(from + 1));
            self.time.spread(Tag::default(), from, to, &values);
            let tag = Tag { task, ..Tag::default() };
            self.thread_time.spread(tag, from, to, &values);
            if late.awaited.is_numbered() {
                self.target_time.spread(
                    Tag { bucket: late.awaited.0.into(), ..tag },
                    from,
                    to,
                    &values,
                );
            }
        }
        self.time.add(Tag::default(), at, &time(&snapshot.total, &all));
        for row in &snapshot.threads {
            let causes = row.who.thread.and_then(|id| rows.get(&id));
            let values = time(&row.activity, causes.unwrap_or(&row.activity.causes_ns));
            let tag = Tag { task: self.names.thread_row(row), ..Tag::default() };
            self.thread_time.add(tag, at, &values);
        }
    }

    fn add_waits(&mut self, items: &Items, at: Nanos) {
        for set in &items.awaited {
            self.targets
                .push(set.iter().map(|(place, op)| (self.names.device(place), *op)).collect());
        }
        for item in &items.waits {
            let (task, bucket) = (self.names.task(&item.thread), item.awaited.0.into());
            let activity = Activity { io_wait_ns: item.io_wait_ns, ..Activity::default() };
            let tag = Tag { task, bucket, ..Tag::default() };
            self.target_time.add(tag, at, &time(&activity, &item.causes_ns));
        }
    }

    fn add_flow(&mut self, flow: &Flow, at: Nanos) {
        let at = flow.during.map_or(at, |(_, until)| until.saturating_sub(1));
        let route = Tag {
            what: flow.op.index() as u32,
            device: self.names.device(&flow.place),
            lower: flow.is_lower,
            since: flow.during.map_or(0, |(since, _)| self.steps.index(since) as u32 + 1),
            ..Tag::default()
        };
        let [task, sender] = [&flow.payer, &flow.sender]
            .map(|thread| thread.as_ref().map_or(Task::default(), |it| self.names.task(it)));
        let file = self.names.file(flow.file.as_ref());
        let whole = Tag { task, sender, file, ..route };
        let (traffic, timed) = (flow.traffic, flow.latencies.values().sum());
        let is_open = traffic.requests == 0 && traffic.bytes == 0;
        let values = [
            traffic.requests,
            traffic.bytes,
            traffic.request_time_ns,
            timed,
            flow.max_ns,
            traffic.slow,
            flow.errors,
            is_open.into(),
        ];
        let values = values.map(|value| value as f64);
        if !is_open {
            self.requests.add(route, at, &values);
            self.file_requests.add(Tag { file, ..route }, at, &values);
        }
        self.thread_requests.add(Tag { file: 0, ..whole }, at, &values);
        self.all_requests.add(whole, at, &values);
        for (&edge, &count) in &flow.latencies {
            let bucket = self.edges.partition_point(|&it| it < edge) as u32;
            self.latency.add(Tag { bucket, ..route }, at, &[count as f64]);
            self.all_latency.add(Tag { bucket, ..whole }, at, &[count as f64]);
        }
    }

    fn add_calls(&mut self, item: &CallItem, at: Nanos) {
        let tag = Tag {
            what: item.call.index() as u32,
            device: item.place.as_ref().map_or(0, |place| self.names.device(place)),
            file: self.names.file(item.file.as_ref()),
            ..Tag::default()
        };
        let values = [item.time_ns, item.count, item.max_ns, item.bytes, item.slow, item.errors];
        let values = values.map(|value| value as f64);
        self.file_calls.add(tag, at, &values);
        self.all_calls.add(Tag { task: self.names.task(&item.thread), ..tag }, at, &values);
    }
}

/// The bucket edges of [`latency_edge`] up to over an hour, and one more for all above.
fn edges(slow: Nanos) -> Vec<Nanos> {
    let next = |&edge: &Nanos| (edge < 1 << 42).then(|| latency_edge(edge + 1, slow));
    let mut edges = Vec::from_iter(std::iter::successors(Some(latency_edge(0, slow)), next));
    edges.extend(slow.checked_sub(1).filter(|edge| Some(edge) > edges.last()));
    edges.push(Nanos::MAX);
    edges
}

/// The columns of a time series. Idle time is left out, since it is the remainder.
fn time(activity: &Activity, causes: &Causes) -> Vec<f64> {
    let causes = causes.iter().map(|(cause, &ns)| if cause == Cause::Idle { 0 } else { ns });
    FIGURES.iter().map(|it| it.of(activity)).chain(causes).map(|ns| ns as f64).collect()
}
