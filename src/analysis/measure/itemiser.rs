//! Itemises each interval's requests, waits and calls, for an output that asks for that.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::awaited_devices::AwaitedDevices;
use super::{Measure, Span, cgroups};
use crate::model::{
    Call, CallItem, CallKind, DeviceId, FileId, Flow, Items, Name, Nanos, Op, Place, Request,
    Snapshot, Sums, Thread, ThreadId, Traffic, latency_edge,
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Route {
    device: DeviceId,
    is_lower: bool,
    op: Op,
    payer: Option<ThreadId>,
    sender: Option<ThreadId>,
    file: Option<FileId>,
    since: Option<Nanos>,
}

#[derive(Default)]
pub struct Itemiser {
    flows: FxHashMap<Route, Flow>,
    calls: FxHashMap<(ThreadId, CallKind, Option<FileId>), CallItem>,
}

/// How a request ended.
#[derive(Clone, Copy)]
pub struct Outcome {
    pub latency: Option<Nanos>,
    pub failed: bool,
}

impl Measure {
    /// From now on, intervals have their [`Items`].
    pub fn itemise(&mut self) {
        self.itemise_flows();
        self.awaited = Some(Box::new(AwaitedDevices::numbering()));
        self.threads.shared.late = Some(Vec::new());
    }

    /// As [`Self::itemise`], but without waits, which cost more.
    pub fn itemise_flows(&mut self) {
        self.items = Some(Itemiser::default());
    }

    /// For a request with several owners, `traffic` counts the request itself only for the first
    /// owner.
    #[cold]
    pub(super) fn itemise_request(
        &mut self,
        request: &Request,
        payer: Option<ThreadId>,
        traffic: Traffic,
        outcome: Outcome,
    ) {
        let slow = self.run.slow;
        let Some(flow) = self.flow(self.route(request, payer)) else { return };
        flow.traffic += traffic;
        flow.errors += traffic.requests * u64::from(outcome.failed);
        if let Some(latency) = outcome.latency.filter(|_| traffic.requests > 0) {
            flow.max_ns = flow.max_ns.max(latency);
            *flow.latencies.entry(latency_edge(latency, slow)).or_default() += 1;
        }
    }

    /// Itemises requests of which only sums by cgroup are known.
    pub(super) fn itemise_sums(
        &mut self,
        sums: &Sums,
        payer: Option<ThreadId>,
        span: Span,
        traffic: Traffic,
    ) {
        let (device, op) = (sums.device, sums.op);
        let is_lower = self.devices.has_selected_above(device);
        let since = (span == Span::Total).then_some(sums.since);
        self.add_sums(
            Route { device, is_lower, op, payer, sender: None, file: None, since },
            sums,
            traffic,
        );
    }

    /// Itemises one thread's summed requests. `like` is a typical one.
    pub(super) fn itemise_like(
        &mut self,
        like: &Request,
        payer: Option<ThreadId>,
        sums: &Sums,
        traffic: Traffic,
    ) {
        self.add_sums(self.route(like, payer), sums, traffic);
    }

    fn add_sums(&mut self, route: Route, sums: &Sums, traffic: Traffic) {
        let slow = self.run.slow;
        let Some(flow) = self.flow(route) else { return };
        flow.traffic += traffic;
        flow.errors = flow.errors.saturating_add(sums.errors);
        flow.max_ns = flow.max_ns.max(sums.latency.max);
        for &(latency, count) in &sums.latency.counts {
            *flow.latencies.entry(latency_edge(latency, slow)).or_default() += count;
        }
    }

    #[cold]
    pub(super) fn itemise_call(&mut self, call: &Call, device: Option<DeviceId>, slow: bool) {
        let Some(mut items) = self.items.take() else { return };
        let id = call.file.or(call.source);
        if let Some(thread) = self.selected(Some(call.thread)) {
            let item =
                items.calls.entry((call.thread, call.kind, id)).or_insert_with(|| CallItem {
                    thread: thread.clone(),
                    call: call.kind,
                    file: self.files.path(id),
                    place: device.and_then(|device| self.place(device)),
                    count: 0,
                    bytes: 0,
                    errors: 0,
                    slow: 0,
                    time_ns: 0,
                    max_ns: 0,
                });
            item.count += 1;
            item.bytes = item.bytes.saturating_add(call.bytes.unwrap_or(0));
            item.errors += u64::from(call.failed);
            item.slow += u64::from(slow);
            item.time_ns = item.time_ns.saturating_add(call.latency);
            item.max_ns = item.max_ns.max(call.latency);
        }
        self.items = Some(items);
    }

    /// Takes the items of the interval that has just ended. `rows` is that interval's snapshot.
    pub fn take_items(&mut self, rows: &Snapshot) -> Option<Box<Items>> {
        self.items.as_ref()?;
        for request in self.open_requests() {
            let payer = self.threads.payer(request.owner, request.flusher);
            if payer.is_some() || !self.run.filter.selects_threads() {
                self.flow(self.route(&request, payer));
            }
        }
        let Itemiser { flows, calls } = self.items.replace(Itemiser::default())?;
        let waits = self.threads.take_wait_items();
        let awaited = self.awaited.as_mut().map(|awaited| awaited.take_new()).unwrap_or_default();
        let named = |(device, op)| Some((self.place(device)?, op));
        let awaited = Vec::from_iter(
            awaited.into_iter().map(|set| set.into_iter().filter_map(named).collect()),
        );
        let late = self.threads.shared.late.as_mut().map(std::mem::take).unwrap_or_default();
        let service = |cgroup: &Name| {
            // Programs that were started by hand share iowatch's cgroup, so that cgroup names no
            // service.
            let path = cgroups::service(cgroup)
                .filter(|_| Some(cgroup) != self.threads.own_cgroup.as_ref())?;
            Some((cgroup.clone(), self.service_name(path).unwrap_or_else(|| path.into())))
        };
        Some(Box::new(Items {
            flows: BTreeMap::from_iter(flows).into_values().collect(),
            calls: BTreeMap::from_iter(calls).into_values().collect(),
            waits,
            awaited,
            late,
            services: rows.cgroups.iter().filter_map(|row| service(row.cgroup.as_ref()?)).collect(),
        }))
    }

    fn route(&self, request: &Request, payer: Option<ThreadId>) -> Route {
        let Request { device, op, file, flusher, .. } = *request;
        let sender = flusher.filter(|_| flusher != payer && self.selected(flusher).is_some());
        let is_lower = self.is_lower(request);
        Route { device, is_lower, op, payer, sender, file, since: None }
    }

    fn flow(&mut self, route: Route) -> Option<&mut Flow> {
        if !self.items.as_ref()?.flows.contains_key(&route) {
            let thread = |id| self.threads.get(id).map(|state| state.thread.clone());
            let flow = Flow {
                place: self.place(route.device)?,
                is_lower: route.is_lower,
                op: route.op,
                payer: thread(route.payer),
                sender: thread(route.sender),
                file: self.files.path(route.file),
                during: route.since.map(|since| (since, self.now)),
                traffic: Traffic::default(),
                errors: 0,
                max_ns: 0,
                latencies: BTreeMap::new(),
            };
            self.items.as_mut()?.flows.insert(route, flow);
        }
        self.items.as_mut()?.flows.get_mut(&route)
    }

    fn selected(&self, id: Option<ThreadId>) -> Option<&Arc<Thread>> {
        self.threads.get(id).filter(|state| state.selected).map(|state| &state.thread)
    }

    fn place(&self, id: DeviceId) -> Option<Place> {
        let device = &self.devices.get(id)?.device;
        Some(Place { device: device.name.clone(), disk: self.devices.name(device.disk) })
    }
}
