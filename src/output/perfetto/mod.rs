//! A Perfetto trace: slow requests, calls and stalls as slices, chains as arrows, and each
//! interval's figures as counters.
//!
//! Slices on one track must not overlap, so each gets a free lane; Perfetto draws lanes of the same
//! name as one track. A slice's arguments are the fields of its JSON record.

mod proto;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufWriter, Write};

use prost::Message;
use rustc_hash::FxHashMap;
use serde::Serialize;
use serde_json::Value;

use super::Output;
use crate::model::{Name, Nanos, Op, Report, RequestMarker, Snapshot, Stall, Who, percent};
use proto::{
    Clock, ClockSnapshot, CounterDescriptor, DebugAnnotation, ProcessDescriptor, Trace,
    TracePacket, TrackDescriptor, TrackEvent,
};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum TrackGroup {
    System,
    Device(Name),
    Process(Option<u32>),
}

/// A group, and a name within it.
type Track = (TrackGroup, String);
/// Each counter's value and unit.
type CounterValues = BTreeMap<Track, (f64, &'static str)>;

pub struct Perfetto {
    out: BufWriter<Box<dyn Write + Send>>,
    uuids: u64,
    arrows: u64,
    groups: FxHashMap<TrackGroup, u64>,
    /// For each lane of a track: the end of its latest slice, and its uuid.
    lanes: FxHashMap<Track, BTreeSet<(Nanos, u64)>>,
    counter_tracks: FxHashMap<Track, u64>,
    /// The counters that are not zero.
    raised: CounterValues,
}

impl Perfetto {
    pub fn new(out: Box<dyn Write + Send>) -> Self {
        Self {
            out: BufWriter::new(out),
            uuids: 0,
            arrows: 0,
            groups: FxHashMap::default(),
            lanes: FxHashMap::default(),
            counter_tracks: FxHashMap::default(),
            raised: CounterValues::new(),
        }
    }

    fn packet(&mut self, packet: TracePacket) -> io::Result<()> {
        let packet = TracePacket { trusted_packet_sequence_id: 1, ..packet };
        self.out.write_all(&Trace { packet }.encode_to_vec())
    }

    fn event(&mut self, at: Nanos, kind: i32, track: u64, event: TrackEvent) -> io::Result<()> {
        let track_event = Some(TrackEvent { r#type: kind, track_uuid: track, ..event });
        self.packet(TracePacket { timestamp: Some(at), track_event, ..TracePacket::default() })
    }

    fn describe(&mut self, track: TrackDescriptor) -> io::Result<()> {
        self.packet(TracePacket { track_descriptor: Some(track), ..TracePacket::default() })
    }

    /// Returns the group's uuid. Writes its descriptor on first use, and again if `comm` names its
    /// process.
    fn group(&mut self, group: &TrackGroup, comm: Option<&str>) -> io::Result<u64> {
        let uuid = *self.groups.entry(group.clone()).or_insert(self.uuids + 1);
        if uuid <= self.uuids && comm.is_none() {
            return Ok(uuid);
        }
        self.uuids = self.uuids.max(uuid);
        let mut track = TrackDescriptor { uuid, ..TrackDescriptor::default() };
        match group {
            TrackGroup::System => track.name = Some("System".into()),
            TrackGroup::Device(name) => track.name = Some(format!("Device {name}")),
            TrackGroup::Process(None) => track.name = Some("Processes with no known pid".into()),
            &TrackGroup::Process(Some(pid)) => {
                let process_name = comm.map(str::to_owned);
                track.process = Some(ProcessDescriptor { pid: pid as i32, process_name });
            }
        }
        self.describe(track).map(|()| uuid)
    }

    fn add_track(&mut self, (group, name): &Track, unit: Option<&str>) -> io::Result<u64> {
        let parent_uuid = Some(self.group(group, None)?);
        self.uuids += 1;
        let (uuid, name) = (self.uuids, Some(name.clone()));
        let counter = unit.map(|unit| CounterDescriptor { unit_name: unit.into() });
        self.describe(TrackDescriptor { uuid, name, parent_uuid, counter, process: None })?;
        Ok(uuid)
    }

    /// Writes a slice; `span` is its start and length. One that began before the run is drawn from
    /// zero.
    fn slice(
        &mut self,
        track: Track,
        name: String,
        span: (i64, Nanos),
        fields: impl Serialize,
    ) -> io::Result<()> {
        self.slice_with_arrows(track, name, span, fields, (None, None))
    }

    /// Like [`Self::slice`], with the ids of an outgoing and an incoming arrow.
    fn slice_with_arrows(
        &mut self,
        track: Track,
        name: String,
        (began, length): (i64, Nanos),
        fields: impl Serialize,
        (from, to): (Option<u64>, Option<u64>),
    ) -> io::Result<()> {
        let (start, end) = (began.max(0) as Nanos, length.saturating_add_signed(began));
        let lanes = self.lanes.entry(track.clone()).or_default();
        // Slices arrive in order of their ends, so taking the tightest fit needs the fewest lanes.
        let free = lanes.range(..=(start, u64::MAX)).next_back().copied();
        let lane = match free.and_then(|free| lanes.take(&free)) {
            Some((_, lane)) => lane,
            None => self.add_track(&track, None)?,
        };
        self.lanes.entry(track).or_default().insert((end, lane));
        let debug_annotations = annotation(None, serde_json::to_value(fields)?).dict_entries;
        let event = TrackEvent {
            name: Some(name),
            debug_annotations,
            flow_ids: Vec::from_iter(from),
            ..TrackEvent::default()
        };
        if length == 0 {
            return self.event(start, proto::INSTANT, lane, event);
        }
        self.event(start, proto::SLICE_BEGIN, lane, event)?;
        // The arrow points to the slice's end. An arrow cannot go back in time, and the awaited
        // work may have begun after the wait did.
        let terminating_flow_ids = Vec::from_iter(to);
        self.event(
            end,
            proto::SLICE_END,
            lane,
            TrackEvent { terminating_flow_ids, ..TrackEvent::default() },
        )
    }

    /// Each link of the chain is a slice of its thread, with an arrow to the thread that waited for
    /// it.
    fn stall(&mut self, stall: &Stall) -> io::Result<()> {
        let (links, first_arrow) = (&stall.chain.links, self.arrows);
        self.arrows += links.len() as u64;
        for (index, link) in links.iter().enumerate().rev() {
            let arrow = |to: usize| first_arrow + to as u64 + 1;
            let arrows =
                (index.checked_sub(1).map(arrow), (index + 1 < links.len()).then(|| arrow(index)));
            let name = link.cause.to_string();
            if index == 0 {
                let track = thread_track(
                    &link.who,
                    if stall.ongoing { "ongoing stalls" } else { "stalls" },
                );
                self.slice_with_arrows(
                    track,
                    name,
                    (stall.began as i64, stall.latency_ns),
                    stall,
                    arrows,
                )?;
            } else {
                let span = (link.during.0 as i64, link.during.1 - link.during.0);
                self.slice_with_arrows(
                    thread_track(&link.who, "waited for"),
                    name,
                    span,
                    link,
                    arrows,
                )?;
            }
        }
        Ok(())
    }

    fn request(
        &mut self,
        track: &str,
        request: &RequestMarker,
        length: Nanos,
        fields: impl Serialize,
    ) -> io::Result<()> {
        let name = match &request.owner.comm {
            Some(comm) => format!("{} by {comm}", request.op),
            None => request.op.to_string(),
        };
        let track = (TrackGroup::Device(request.device.clone()), track.to_owned());
        self.slice(track, name, (request.queued, length), fields)
    }

    /// Writes the counters that have changed. A counter that is not in `values` has fallen to zero.
    fn set_counters(&mut self, at: Nanos, mut values: CounterValues) -> io::Result<()> {
        values.retain(|_, (value, _)| *value != 0.0);
        let before = std::mem::replace(&mut self.raised, values.clone());
        for (track, &(_, unit)) in &before {
            values.entry(track.clone()).or_insert((0.0, unit));
        }
        for (track, (value, unit)) in values {
            if before.get(&track) == Some(&(value, unit)) {
                continue;
            }
            let uuid = match self.counter_tracks.get(&track) {
                Some(&uuid) => uuid,
                None => self.add_track(&track, Some(unit))?,
            };
            self.counter_tracks.insert(track, uuid);
            let event = TrackEvent { double_counter_value: Some(value), ..TrackEvent::default() };
            self.event(at, proto::COUNTER, uuid, event)?;
        }
        Ok(())
    }

    fn interval(&mut self, snapshot: &Snapshot) -> io::Result<()> {
        if snapshot.gap_ns > 0 || snapshot.lost.total > 0 {
            let span = (snapshot.offset_ns as i64, snapshot.duration_ns);
            let fields = serde_json::json!({ "gap_ns": snapshot.gap_ns, "lost": snapshot.lost });
            let name = if snapshot.unwatched.is_empty() { "events missing" } else { "not watched" };
            self.slice((TrackGroup::System, "losses".into()), name.into(), span, fields)?;
        }
        if !snapshot.estimated.is_empty() {
            let span = (snapshot.offset_ns as i64, snapshot.duration_ns);
            let fields = serde_json::json!({ "estimated": snapshot.estimated });
            self.slice((TrackGroup::System, "estimates".into()), "summed".into(), span, fields)?;
        }
        self.set_counters(snapshot.offset_ns, counters(snapshot))
    }

    fn summary(&mut self, summary: &Snapshot) -> io::Result<()> {
        self.set_counters(summary.offset_ns + summary.duration_ns, CounterValues::new())?;
        for process in &summary.processes {
            let group = TrackGroup::Process(process.pid);
            if self.groups.contains_key(&group) {
                self.group(&group, Some(&process.comm))?;
            }
        }
        for finding in &summary.findings {
            let span = (finding.from_ns as i64, finding.to_ns - finding.from_ns);
            self.slice(
                (TrackGroup::System, "findings".into()),
                finding.text.clone(),
                span,
                finding,
            )?;
        }
        Ok(())
    }
}

fn thread_track(who: &Who, what: &str) -> Track {
    let comm = who.comm.as_deref().unwrap_or("unknown");
    let tid = who.tid.map(|tid| format!(" {tid}")).unwrap_or_default();
    (TrackGroup::Process(who.pid), format!("{comm}{tid}: {what}"))
}

fn counters(snapshot: &Snapshot) -> CounterValues {
    let mut counters = CounterValues::new();
    // Rows that share a name, such as threads with no known id, add up.
    let mut add = |track: Track, value: Option<f64>, unit| {
        counters.entry(track).or_insert((0.0, unit)).0 += value.unwrap_or_default();
    };
    add((TrackGroup::System, "I/O wait".into()), snapshot.io_wait_percent(), "%");
    add((TrackGroup::System, "CPU busy".into()), snapshot.cpu_busy_percent(), "%");
    for device in &snapshot.devices {
        let track = |name: String| (TrackGroup::Device(device.device.clone()), name);
        add(track("mean depth".into()), device.depth.map(|depth| depth.mean), "requests");
        add(
            track("max depth".into()),
            device.depth.and_then(|depth| depth.max).map(f64::from),
            "requests",
        );
        for (op, row) in &device.ops {
            add(track(format!("{op} requests")), snapshot.per_second(row.count), "/s");
            add(track(format!("{op} transfer")), snapshot.per_second(row.bytes), "B/s");
            let p99 = row.latency_ns.as_ref().map(|latency| latency.p99 as f64 / 1e6);
            add(track(format!("{op} p99 latency")), p99, "ms");
            if let (Some(link), None, Op::Read | Op::Write) = (&device.pcie, &device.disk, op) {
                let rate = snapshot.per_second(row.bytes);
                let share = rate.map(|rate| link.percent(rate));
                add((TrackGroup::System, format!("PCIe {} {op}", link.address)), share, "%");
            }
        }
    }
    for thread in &snapshot.threads {
        let share = |time| percent(time, snapshot.duration_ns - snapshot.gap_ns);
        for (reason, &time) in thread.activity.waits_ns.iter().filter(|&(_, &time)| time > 0) {
            add(thread_track(&thread.who, &format!("{reason} wait")), share(time), "%");
        }
        for (cause, &time) in
            thread.activity.causes_ns.iter().filter(|&(it, &time)| it.is_stall() && time > 0)
        {
            add(thread_track(&thread.who, &format!("stalled: {cause}")), share(time), "%");
        }
        if let Some(sched) = thread.activity.sched {
            add(thread_track(&thread.who, "on a CPU"), share(sched.cpu_ns), "%");
            add(thread_track(&thread.who, "run queue"), share(sched.runqueue_ns), "%");
        }
    }
    for process in &snapshot.processes {
        let Some(replies) = &process.replies else { continue };
        let track = |what: &str| (TrackGroup::Process(process.pid), what.to_owned());
        add(track("replies"), snapshot.per_second(replies.count), "/s");
        add(
            track("slowest reply"),
            replies.latency_ns.as_ref().map(|it| it.max as f64 / 1e6),
            "ms",
        );
        add(track("unanswered"), Some(replies.waiting as f64), "requests");
    }
    counters
}

fn annotation(name: Option<String>, value: Value) -> DebugAnnotation {
    let mut annotated = DebugAnnotation { name, ..DebugAnnotation::default() };
    match value {
        Value::Null => {}
        Value::Bool(value) => annotated.bool_value = Some(value),
        Value::Number(number) if number.is_u64() => annotated.uint_value = number.as_u64(),
        Value::Number(number) => annotated.double_value = number.as_f64(),
        Value::String(text) => annotated.string_value = Some(text),
        Value::Array(items) => {
            annotated.array_values = items.into_iter().map(|item| annotation(None, item)).collect();
        }
        Value::Object(fields) => {
            let known = fields.into_iter().filter(|(_, value)| {
                !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty())
            });
            annotated.dict_entries =
                known.map(|(name, value)| annotation(Some(name), value)).collect();
        }
    }
    annotated
}

impl Output for Perfetto {
    fn write(&mut self, report: &Report) -> io::Result<()> {
        match report {
            Report::Start(run) => {
                let after_steps = run.clock_steps.all().into_iter().map(|step| step.at + 1);
                [0].into_iter().chain(after_steps).try_for_each(|offset| {
                    let wall = run.unix_ns(offset) as u64;
                    let clocks = vec![
                        Clock { clock_id: proto::CLOCK_BOOTTIME, timestamp: offset },
                        Clock { clock_id: proto::CLOCK_REALTIME, timestamp: wall },
                    ];
                    let clock_snapshot = Some(ClockSnapshot { clocks });
                    self.packet(TracePacket { clock_snapshot, ..TracePacket::default() })
                })
            }
            Report::Slow(slow) => {
                self.request("slow requests", &slow.request, slow.latency_ns, slow)
            }
            Report::Stuck(stuck) => {
                self.request("stuck requests", &stuck.request, stuck.age_ns, stuck)
            }
            Report::SlowCall(call) => {
                let track = thread_track(&call.caller, "slow calls");
                self.slice(track, call.call.to_string(), (call.began, call.latency_ns), call)
            }
            Report::Stall(stall) => self.stall(stall),
            Report::SlowReply(reply) => {
                let track = if reply.ongoing { "unanswered requests" } else { "slow replies" };
                let name = reply.address.as_deref().unwrap_or("reply").to_owned();
                let span = (reply.began, reply.latency_ns);
                self.slice((TrackGroup::Process(reply.who.pid), track.into()), name, span, reply)
            }
            Report::Finding(_) | Report::Revised(_) => Ok(()),
            Report::Interval(snapshot) => self.interval(snapshot),
            Report::Summary(summary) => self.summary(summary),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{DeviceRow, OpRow, PcieLink, SECOND};

    #[test]
    fn a_links_counter_adds_up_its_disks_but_not_their_partitions() {
        let disk = DeviceRow {
            pcie: Some(PcieLink {
                address: "0000:01:00.0".into(),
                gigatransfers: 2.5,
                lanes: 1,
                max_gigatransfers: 2.5,
                max_lanes: 1,
                bytes_per_second: 1000,
            }),
            ops: [(Op::Read, OpRow { bytes: 250, ..OpRow::default() })].into(),
            ..DeviceRow::default()
        };
        let partition = DeviceRow { disk: Some("sda".into()), ..disk.clone() };
        let devices = vec![disk.clone(), disk, partition];
        let counters = counters(&Snapshot { duration_ns: SECOND, devices, ..Snapshot::default() });
        assert_eq!(counters[&(TrackGroup::System, "PCIe 0000:01:00.0 read".into())], (50.0, "%"));
    }
}
