//! Scripts events, and plays them with `--why`. Times are in milliseconds.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::analysis::Analysis;
use crate::model::*;
use crate::recording::synthetic;

pub const MS: Nanos = MILLISECOND;
const DISK: DeviceId = DeviceId(0);

pub struct Script(pub Vec<(Nanos, Event)>);

impl Script {
    /// Threads 1 and up are named after their numbers, each a process, and run on their own CPUs.
    pub fn new(threads: u32) -> Self {
        let mut script = Self(vec![(0, synthetic::device(0, "sda"))]);
        for id in 1..=threads {
            script.born(0, id, id);
        }
        script
    }

    pub fn at(&mut self, at: Nanos, events: impl IntoIterator<Item = Event>) -> &mut Self {
        self.0.extend(events.into_iter().map(|event| (at * MS, event)));
        self
    }

    /// Defines a partition of the disk, with this id and number.
    pub fn partition(&mut self, id: u32) -> &mut Self {
        let (id, name, disk) = (DeviceId(id), format!("sda{id}").into(), Some(DISK));
        let device = Device { id, name, mapper: None, disk, below: Vec::new(), link: None };
        self.0.insert(1, (0, Event::Device(Arc::new(device))));
        self
    }

    pub fn born(&mut self, at: Nanos, id: u32, pid: u32) -> &mut Self {
        let comm = Name::from(id.to_string());
        let thread = Thread {
            id: ThreadId(id),
            tid: Some(pid),
            comm: comm.clone(),
            process: Process { pid: Some(pid), born: at },
            process_comm: comm,
            ancestors: Vec::new(),
            cgroup: Some(format!("/{pid}").into()),
            kernel: false,
            own: false,
        };
        self.at(
            at,
            [Event::Thread(Arc::new(thread)), Event::OnCpu { thread: ThreadId(id), cpu: id }],
        )
    }

    pub fn sleeps(&mut self, at: Nanos, id: u32, site: Site, reason: Option<Reason>) -> &mut Self {
        let thread = ThreadId(id);
        self.at(at, [Event::Site(thread, site), Event::OffCpu { thread, runnable: false }]);
        let waits = reason.is_some() || site.cause.is_some();
        self.at(at, waits.then_some(Event::Sleep { thread, reason, call: None }))
    }

    pub fn on_futex(&mut self, at: Nanos, id: u32, object: u32) -> &mut Self {
        self.sleeps(at, id, Site { call: Some(CallKind::Futex), object, ..Site::default() }, None)
    }

    pub fn on_lock(&mut self, at: Nanos, id: u32, holder: Option<u32>) -> &mut Self {
        let (cause, holder) = (Some(Cause::Lock), holder.map(ThreadId));
        self.sleeps(at, id, Site { cause, holder, ..Site::default() }, Some(Reason::Other))
    }

    pub fn on_mutex(&mut self, at: Nanos, id: u32, object: u32, owner: u32) -> &mut Self {
        let evidence = Evidence { awaits: Some(Awaits::Mutex), ..Evidence::default() };
        let (call, holder) = (Some(CallKind::Futex), Some(ThreadId(owner)));
        self.sleeps(at, id, Site { call, object, holder, evidence, ..Site::default() }, None)
    }

    /// A plain sleep, on the object that has the number of its call.
    pub fn in_call(&mut self, at: Nanos, id: u32, call: CallKind, evidence: Evidence) -> &mut Self {
        self.sleeps(
            at,
            id,
            Site { call: Some(call), object: call as u32, evidence, ..Site::default() },
            None,
        )
    }

    pub fn idles(&mut self, at: Nanos, id: u32, call: CallKind) -> &mut Self {
        self.in_call(at, id, call, Evidence::default())
    }

    /// It blocks in a call on one pipe or connection.
    pub fn awaits(&mut self, at: Nanos, id: u32, awaited: Awaits) -> &mut Self {
        let call = if awaited == Awaits::Answer { CallKind::Recv } else { CallKind::Write };
        self.in_call(
            at,
            id,
            call,
            Evidence { awaits: Some(awaited), is_sole: true, ..Evidence::default() },
        )
    }

    pub fn wakes(&mut self, at: Nanos, id: u32, by: Option<u32>) -> &mut Self {
        self.wakes_as(at, id, by, WakeKind::Plain)
    }

    pub fn wakes_as(&mut self, at: Nanos, id: u32, by: Option<u32>, how: WakeKind) -> &mut Self {
        let thread = ThreadId(id);
        self.at(at, by.map(|by| Event::Woken { thread, by: ThreadId(by), how }));
        self.at(at, [Event::Wake { thread }, Event::OnCpu { thread, cpu: id }])
    }

    /// Time passes ten times a second, as in a live run.
    pub fn ticks(&mut self, until: Nanos) -> &mut Self {
        (0..until).step_by(100).for_each(|at| _ = self.at(at, [Event::Clock]));
        self
    }

    pub fn request(&mut self, [from, to]: [Nanos; 2], id: u32, bytes: u32) -> &mut Self {
        let (slot, sector) = (Slot(id), 8);
        let request = Request {
            slot,
            device: DISK,
            op: Op::Write,
            origin: Origin::Direct,
            sector,
            bytes,
            owner: Some(ThreadId(id)),
            flusher: None,
            file: None,
            via: None,
            prior: Prior::default(),
        };
        self.at(from, [Event::Queued(request), Event::Issued { slot, sector, bytes }]);
        self.at(to, [Event::Completed { slot, bytes, errno: 0, timing: Timing::Whole }])
    }

    pub fn writes(&mut self, [from, to]: [Nanos; 2], id: u32) -> &mut Self {
        self.request([from, to], id, 4096).sleeps(from, id, Site::default(), Some(Reason::Disk));
        self.wakes(to, id, None)
    }

    /// Thread 2 has the CPU that thread 1 wants, but for a moment after one second and after two.
    pub fn starves(&mut self) -> &mut Self {
        let [job, rival] = [1, 2].map(ThreadId);
        let off = |thread| Event::OffCpu { thread, runnable: true };
        let on = |thread| Event::OnCpu { thread, cpu: 1 };
        self.at(0, [off(job), off(rival), on(rival)]);
        for at in [1000, 2000] {
            self.at(at, [off(rival), on(job)]).idles(at + 1, 1, CallKind::Sleep);
            self.at(at + 1, [on(rival)]).at(at + 2, [Event::Wake { thread: job }]);
        }
        self
    }

    pub fn reports(&mut self, end: Nanos) -> Vec<Report> {
        self.reports_on(BTreeMap::new(), end)
    }

    /// On a host that has these settings.
    pub fn reports_on(&mut self, settings: BTreeMap<String, String>, end: Nanos) -> Vec<Report> {
        let features = Features { sched: true, calls: true, why: true, ..Features::default() };
        let run =
            Run { features, settings, slow: 100 * MS, interval: 300 * MS, ..synthetic::run() };
        let mut analysis = Analysis::new(Arc::new(run));
        let mut events = self.0.clone();
        events.push((end * MS, Event::Clock));
        events.sort_by_key(|&(at, _)| at);
        events.iter().for_each(|(at, event)| analysis.event(*at, event));
        analysis.finish()
    }

    pub fn summary(&mut self, end: Nanos) -> Arc<Snapshot> {
        self.play(end).1.pop().unwrap()
    }

    /// The time with this cause of the thread with this id, in milliseconds.
    pub fn time(&mut self, id: u32, cause: Cause) -> Nanos {
        let summary = self.summary(5000);
        let row = summary.threads.iter().find(|row| row.who.thread == Some(ThreadId(id)));
        row.unwrap().activity.causes_ns[cause] / MS
    }

    pub fn play(&mut self, end: Nanos) -> (Vec<Stall>, Vec<Arc<Snapshot>>) {
        let (mut stalls, mut snapshots) = (Vec::new(), Vec::new());
        for report in self.reports(end) {
            match report {
                Report::Stall(stall) => stalls.push(*stall),
                Report::Interval(it) | Report::Summary(it) => snapshots.push(it),
                _ => {}
            }
        }
        (stalls, snapshots)
    }

    /// The chains of one thread's stalls, each as `1:thread:500 2:disk:500 device`.
    pub fn chains(&mut self, id: u32) -> Vec<String> {
        let link = |link: &Link| {
            format!("{}:{}:{} ", link.who.comm.as_deref().unwrap(), link.cause, link.ns / MS)
        };
        let own_stalls =
            self.play(5000).0.into_iter().filter(|stall| stall.who.thread == Some(ThreadId(id)));
        own_stalls
            .map(|stall| {
                String::from_iter(stall.chain.links.iter().map(link)) + stall.chain.root.name()
            })
            .collect()
    }
}
