//! Strategies for property tests: any event at all, in any order, with ids that often collide.

use std::sync::Arc;

use proptest::array::uniform8;
use proptest::collection::vec;
use proptest::option::of;
use proptest::prelude::*;
use proptest::sample::select;

use super::schema::MAX_TIME;
use crate::model::*;

/// Mostly one of a few small numbers, sometimes the largest, sometimes any.
fn number(largest: u64) -> impl Strategy<Value = u64> + Clone {
    prop_oneof![6 => 0..4_u64, 1 => Just(largest), 1 => 0..=largest]
}

fn small(largest: u32) -> impl Strategy<Value = u32> + Clone {
    number(largest.into()).prop_map(|number| number as u32)
}

fn name() -> impl Strategy<Value = Name> + Clone {
    vec(any::<char>(), 0..6).prop_map(|chars| String::from_iter(chars).into())
}

fn kind<K: Kind + std::fmt::Debug>() -> impl Strategy<Value = K> + Clone {
    select(K::ALL)
}

prop_compose! {
    fn link()(address in name(), speeds in [0.0..64.0, 0.0..64.0], lanes in any::<[u32; 2]>(),
        bytes_per_second in any::<u64>()) -> PcieLink {
        let ([gigatransfers, max_gigatransfers], [lanes, max_lanes]) = (speeds, lanes);
        PcieLink { address, gigatransfers, lanes, max_gigatransfers, max_lanes, bytes_per_second }
    }
}

prop_compose! {
    fn process()(pid in of(small(u32::MAX)), born in number(u64::MAX)) -> Process {
        Process { pid, born }
    }
}

prop_compose! {
    fn frame()(function in of(name()), module in of(name()), offset in of(any::<u64>()),
        file in of(name()), line in of(any::<u32>())) -> Frame {
        Frame { function, module, offset, file, line }
    }
}

prop_compose! {
    fn reading()(name in name(), scope in of(name()), unit in name(), value in of(-1e18..1e18),
        unavailable in of(name()), multiplexed in any::<bool>()) -> Reading {
        Reading { name, scope, unit, value, unavailable, multiplexed }
    }
}

prop_compose! {
    fn difference()(device in name(), op in kind(), counts in any::<[u64; 4]>()) -> Difference {
        let [count, diskstats_count, bytes, diskstats_bytes] = counts;
        Difference { device, op, count, diskstats_count, bytes, diskstats_bytes }
    }
}

prop_compose! {
    fn reply()(threads in [of(small(u32::MAX)), of(small(u32::MAX))], address in of(small(u32::MAX)),
        connection in small(u32::MAX), [unread, read] in [number(1 << 40), number(1 << 40)],
        [is_watched, is_relayed] in any::<[bool; 2]>()) -> Reply {
        let ([thread, reader], address) = (threads.map(|id| id.map(ThreadId)), address.map(NoteId));
        Reply { thread, reader, address, connection, latency: unread + read, unread, is_watched, is_relayed }
    }
}

prop_compose! {
    fn evidence()(awaits in of(select(&[Awaits::Mutex, Awaits::Reader, Awaits::Client, Awaits::Answer][..])),
        [is_handling_request, is_sole, is_again, is_local] in any::<[bool; 4]>()) -> Evidence {
        Evidence { awaits, is_handling_request, is_sole, is_again, is_local }
    }
}

fn event() -> impl Strategy<Value = Event> {
    let device = || small(u32::MAX).prop_map(DeviceId);
    let thread = || small(u32::MAX).prop_map(ThreadId);
    let file = || small(u32::MAX).prop_map(FileId);
    let stack = || small(u32::MAX).prop_map(StackId);
    let note = || small(u32::MAX).prop_map(NoteId);
    let slot = || small(MAX_SLOTS - 1).prop_map(Slot);
    let (cpu, bytes) = (|| small(MAX_CPUS - 1), || small(u32::MAX));
    let (time, count) = (|| number(MAX_TIME / 2), || number(1 << 40));
    let (flag, sector) = (any::<bool>, || number(u64::MAX));
    let prior = of((time(), time(), any::<u16>())).prop_map(|prior| {
        prior.map(|(age, device, retries)| Prior { age, device, retries }).unwrap_or_default()
    });
    let who = (of(thread()), of(thread()), of(file()), of(device()));
    let share = (bytes(), kind(), of(thread()), of(thread()), of(file())).prop_map(
        |(bytes, origin, owner, flusher, file)| Share { bytes, origin, owner, flusher, file },
    );
    let span = || number(1 << super::skippable_events::SPAN_BITS);
    let times = || {
        (vec((count(), count()), 0..3), count(), count()).prop_map(|(counts, sum, max)| Times {
            counts,
            sum,
            max,
        })
    };
    let instants = || any::<[u64; 8]>().prop_map(InstantBitmap);
    let by_thread = (span(), kind(), of(file()), of(device()), times(), times(), instants())
        .prop_map(|(length, origin, file, via, queue, device, on_device)| ThreadRequestSums {
            on_device,
            length,
            origin,
            file,
            via,
            queue,
            device,
        });
    let wait = (of(kind()), kind(), bytes(), span())
        .prop_map(|(reason, cause, count, time)| WaitSum { reason, cause, count, time });
    let timing = select(&[Timing::Whole, Timing::Whole, Timing::Total, Timing::Unknown][..]);
    let state = select(&[CpuState::Idle, CpuState::Busy, CpuState::Offline][..]);
    prop_oneof![
        1 => (device(), name(), of(name()), of(device()), vec(device(), 0..3), of(link())).prop_map(
            |(id, name, mapper, disk, below, link)| {
                Event::Device(Arc::new(Device { id, name, mapper, disk, below, link }))
            }),
        1 => (thread(), of(any::<u32>()), [name(), name()], process(), vec(process(), 0..3), of(name()), any::<[bool; 2]>())
            .prop_map(|(id, tid, [comm, process_comm], process, ancestors, cgroup, [kernel, own])| {
                Event::Thread(Arc::new(Thread { id, tid, comm, process, process_comm, ancestors, cgroup, kernel, own }))
            }),
        1 => (file(), name(), of(device()))
            .prop_map(|(id, path, device)| Event::File(Arc::new(File { id, path, device }))),
        1 => (stack(), vec(frame(), 0..3), vec(frame(), 0..3), flag()).prop_map(
            |(id, kernel, user, truncated)| Event::Stack(id, Arc::new(Stack { kernel, user, truncated }))),
        1 => prop_oneof![
            device().prop_map(Event::DeviceGone),
            (device(), name(), flag())
                .prop_map(|(id, kind, is_full)| Event::Stacking(id, Arc::new(Stacking { kind, is_full }))),
            thread().prop_map(Event::ThreadExit),
            thread().prop_map(Event::ForgetThread),
            file().prop_map(Event::ForgetFile),
            thread().prop_map(|thread| Event::WaitEnded { thread }),
            select(vec![Event::Gap, Event::Resume, Event::Clock, Event::CpuUnseen { cpu: 1 }]),
            (kind().prop_filter("it marks a later version", |&loss| loss != Loss::Unknown), count()).prop_map(|(loss, count)| Event::Lost { loss, count }),
            (time(), time()).prop_map(|(io_wait, span)| Event::KernelIoWait { io_wait, span }),
            vec(reading(), 0..3).prop_map(|readings| Event::Counters(readings.into())),
            (any::<u32>(), vec(difference(), 0..3))
                .prop_map(|(checked, differences)| Event::Audit(Arc::new(Audit { checked, differences }))),
        ],
        4 => (slot(), device(), kind(), kind(), sector(), bytes(), who, prior).prop_map(
            |(slot, device, op, origin, sector, bytes, (owner, flusher, file, via), prior)| {
                Event::Queued(Request { slot, device, op, origin, sector, bytes, owner, flusher, file, via, prior })
            }),
        4 => (slot(), sector(), bytes())
            .prop_map(|(slot, sector, bytes)| Event::Issued { slot, sector, bytes }),
        4 => (slot(), bytes(), prop_oneof![Just(0), any::<u16>()], timing)
            .prop_map(|(slot, bytes, errno, timing)| Event::Completed { slot, bytes, errno, timing }),
        1 => (slot(), vec(share, 0..3)).prop_map(|(slot, shares)| Event::Shared { slot, shares: shares.into() }),
        1 => (slot(), flag()).prop_map(|(slot, retry)| Event::Returned { slot, retry }),
        1 => (slot(), of(slot())).prop_map(|(slot, into)| Event::Merged { slot, into }),
        1 => (device(), kind(), of(thread()), time(), [count(), count(), count(), count()], times(), of(by_thread))
            .prop_map(|(device, op, owner, since, [bytes, errors, untimed, device_time], latency, by_thread)| {
                Event::Sums(Arc::new(Sums { device, op, owner, since, bytes, errors, untimed, latency, device_time, by_thread }))
            }),
        1 => prop_oneof![
            (thread(), cpu(), [span(), span(), span()], bytes(), vec(wait, 0..3), instants()).prop_map(
                |(thread, cpu, [running, runnable, asleep], turns, waits, waiting)| {
                    Event::SummedThread(Arc::new(SummedThread { thread, cpu, running, runnable, turns, asleep, waits, waiting }))
                }),
            (cpu(), span(), span(), instants()).prop_map(|(cpu, length, idle, instants)|
                Event::SummedCpu { cpu, length, idle: idle.min(length), instants: Arc::new(instants) }),
        ],
        1 => (thread(), of(kind()), of(time()))
            .prop_map(|(thread, reason, call)| Event::Sleep { thread, reason, call }),
        1 => prop_oneof![
            (note(), uniform8(of(name())), of(device())).prop_map(
                |(id, [function, lock, mount, filesystem, cgroup, limit, address, signal], device)| {
                    Event::Note(id, Arc::new(Note { function, lock, mount, filesystem, cgroup, limit, address, signal, device }))
                }),
            (thread(), of(Just(Name::from("nginx: worker")))).prop_map(|(id, title)| Event::Title(id, title)),
            (thread(), of(time())).prop_map(|(id, since)| Event::Since(id, since)),
            time().prop_map(Event::CallEnded),
            (name(), of(proptest::collection::btree_map(name(), name(), 0..3)))
                .prop_map(|(path, files)| Event::Settings(Arc::new(CgroupSettings { path, files }))),
            ([small(u32::MAX), small(u32::MAX), small(99)], kind(), of(name()), of((small(u32::MAX), -20..20))).prop_map(
                |([pid, tid, priority], policy, cgroup, autogroup)| {
                    Event::Scheduling(Arc::new(Scheduling { pid, tid, policy, priority, cgroup, autogroup }))
                }),
            (name(), of(name()), vec((name(), name()), 0..3)).prop_map(|(cgroup, name, paths)| {
                let volumes = paths.into_iter().map(|(on_host, inside)| Volume { on_host, inside }).collect();
                Event::Container(Arc::new(Container { cgroup, name, volumes }))
            }),
        ],
        1 => (thread(), of(kind()), [of(file()), of(file())], of(kind()), of(note()), of(thread()), small(u32::MAX), evidence()).prop_map(
            |(id, call, [file, subject], cause, note, holder, object, evidence)| {
                Event::Site(id, Site { call, file, cause, note, subject, holder, object, evidence })
            }),
        1 => (thread(), of((kind(), of(note()))))
            .prop_map(|(id, hold)| Event::Held(id, hold.map(|(cause, note)| Hold { cause, note }))),
        1 => (thread(), thread(), select(&[WakeKind::Plain, WakeKind::Broadcast, WakeKind::NoAnswer][..]))
            .prop_map(|(thread, by, how)| Event::Woken { thread, by, how }),
        1 => prop_oneof![
            reply().prop_map(Event::Reply),
            thread().prop_map(Event::OneWay),
            vec((reply(), small(u32::MAX)), 0..3).prop_map(|open| Event::Unanswered(open.into())),
            (thread(), vec((count(), count()), 0..3), count(), count()).prop_map(
                |(thread, latencies, time, max)| Event::ReplySums(Arc::new(ReplySums { thread, latencies, time, max }))),
        ],
        1 => thread().prop_map(|thread| Event::Wake { thread }),
        1 => (cpu(), state).prop_map(|(cpu, state)| Event::Cpu { cpu, state }),
        1 => (thread(), cpu()).prop_map(|(thread, cpu)| Event::OnCpu { thread, cpu }),
        1 => (thread(), flag()).prop_map(|(thread, runnable)| Event::OffCpu { thread, runnable }),
        2 => (thread(), kind(), of(file()), of(file()), time(), of(count()), flag(), flag(), of(stack()))
            .prop_map(|(thread, kind, file, source, latency, bytes, failed, direct, stack)| {
                Event::Call(Call { thread, kind, file, source, latency, bytes, failed, direct, stack })
            }),
    ]
}

/// Events with rising times, and a clock event at the end.
pub fn stream() -> impl Strategy<Value = Vec<(Nanos, Event)>> {
    vec((number(SECOND / 4), event()), 0..200).prop_map(|mut events| {
        events.push((0, Event::Clock));
        let mut now = 0;
        for (at, _) in &mut events {
            now += *at;
            *at = now;
        }
        events
    })
}
