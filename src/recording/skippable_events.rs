//! The events that keep their fields after the planes, as plain numbers.
//!
//! Such an event has its tag and its time in the columns, like any other. After the last plane come
//! LEB128 numbers: the tag again, the number of fields, and the fields. So a reader can skip an
//! event, or trailing fields, that it does not know.
//!
//! An optional number is 0, or its value plus one. Optional text is its length in that form, and
//! then a number for each byte.

use std::sync::Arc;

use super::columns::{Malformed, Parsed, narrow, require};
use super::schema::{Kinds, MAX_TIME, listed, tag};
use crate::model::{
    Awaits, CgroupSettings, Container, DeviceId, Event, Evidence, FileId, Hold, InstantBitmap,
    Kind, MAX_CPUS, MAX_SLOTS, Name, Nanos, Note, NoteId, Policy, Reply, ReplySums, Scheduling,
    Share, Site, Slot, Stacking, SummedThread, Sums, ThreadId, ThreadRequestSums, Times, Volume,
    WaitSum, WakeKind, role_in,
};

/// A duration within one span of sums fits in this many bits.
pub const SPAN_BITS: u32 = 30;

/// A value is stored as its index in these lists.
const AWAITS: [Option<Awaits>; 5] =
    [None, Some(Awaits::Mutex), Some(Awaits::Reader), Some(Awaits::Client), Some(Awaits::Answer)];
const WAKE_KINDS: [WakeKind; 3] = [WakeKind::Plain, WakeKind::Broadcast, WakeKind::NoAnswer];

fn place<T: PartialEq>(list: &[T], item: T) -> u64 {
    list.iter().position(|listed| *listed == item).unwrap_or(0) as u64
}

fn bits<const N: usize>(flags: [bool; N]) -> u64 {
    flags.into_iter().zip(0..).map(|(flag, bit)| u64::from(flag) << bit).sum()
}

fn reply_fields(reply: &Reply) -> [u64; 7] {
    let Reply { thread, reader, address, connection, latency, unread, is_watched, is_relayed } =
        *reply;
    let [thread, reader] = [thread, reader].map(|id| optional(id.map(|id| id.0)));
    let address = optional(address.map(|id| id.0));
    [thread, reader, address, connection.into(), latency, unread, bits([is_watched, is_relayed])]
}

fn optional(number: Option<impl Into<u64>>) -> u64 {
    number.map_or(0, |number| number.into() + 1)
}

fn kind(kind: Option<impl Kind>) -> u64 {
    optional(kind.map(|kind| kind.index() as u64))
}

fn put_text(fields: &mut Vec<u64>, text: &Option<Name>) {
    fields.push(optional(text.as_ref().map(|text| text.len() as u64)));
    fields.extend(text.iter().flat_map(|text| text.bytes().map(u64::from)));
}

fn put_counts(fields: &mut Vec<u64>, counts: &[(Nanos, u64)]) {
    fields.push(counts.len() as u64);
    fields.extend(counts.iter().flat_map(|&(time, count)| [time, count]));
}

/// Appends an event's fields, and returns its tag. Returns `None` if the event is not skippable.
pub fn write(event: &Event, fields: &mut Vec<u64>) -> Option<u8> {
    let mut put = |tag, numbers: &[u64]| {
        fields.extend(numbers);
        Some(tag)
    };
    let (file, note) = (
        |id: Option<FileId>| optional(id.map(|id| id.0)),
        |id: Option<NoteId>| optional(id.map(|id| id.0)),
    );
    let thread = |id: Option<ThreadId>| optional(id.map(|id| id.0));
    match *event {
        Event::Shared { slot, ref shares } => {
            fields.push(slot.0.into());
            fields.extend(shares.iter().flat_map(|share| {
                let origin = share.origin.index() as u64;
                [
                    share.bytes.into(),
                    origin,
                    thread(share.owner),
                    thread(share.flusher),
                    file(share.file),
                ]
            }));
            Some(tag::SHARED)
        }
        Event::WaitEnded { thread } => put(tag::WAIT_ENDED, &[thread.0.into()]),
        Event::Note(id, ref note) => {
            let Note { function, lock, mount, filesystem, cgroup, limit, address, signal, device } =
                &**note;
            fields.extend([id.0.into(), optional(device.map(|id| id.0))]);
            for text in [function, lock, mount, filesystem, cgroup, limit, address, signal] {
                put_text(fields, text);
            }
            Some(tag::NOTE)
        }
        Event::Stacking(id, ref layer) => {
            fields.extend([id.0.into(), bits([layer.is_full])]);
            put_text(fields, &Some(layer.kind.clone()));
            Some(tag::STACKING)
        }
        Event::Settings(ref settings) => {
            put_text(fields, &Some(settings.path.clone()));
            fields.push(optional(settings.files.as_ref().map(|files| files.len() as u64)));
            for (file, text) in settings.files.iter().flatten() {
                [file, text].into_iter().for_each(|it| put_text(fields, &Some(it.clone())));
            }
            Some(tag::SETTINGS)
        }
        Event::Scheduling(ref thread) => {
            let Scheduling { pid, tid, policy, priority, ref cgroup, autogroup } = **thread;
            let (group, nice) = autogroup.unzip();
            fields.extend([pid.into(), tid.into(), policy.index() as u64, priority.into()]);
            fields.extend([optional(group), nice.unwrap_or(0).cast_unsigned().into()]);
            put_text(fields, cgroup);
            Some(tag::SCHEDULING)
        }
        Event::Container(ref container) => {
            let Container { cgroup, name, volumes } = &**container;
            put_text(fields, &Some(cgroup.clone()));
            put_text(fields, name);
            fields.push(volumes.len() as u64);
            for path in volumes.iter().flat_map(|Volume { on_host, inside }| [on_host, inside]) {
                put_text(fields, &Some(path.clone()));
            }
            Some(tag::CONTAINER)
        }
        Event::Title(id, ref title) => {
            fields.push(id.0.into());
            put_text(fields, title);
            Some(tag::TITLE)
        }
        Event::Site(id, site) => put(
            tag::SITE,
            &[
                id.0.into(),
                kind(site.call),
                file(site.file),
                kind(site.cause),
                note(site.note),
                file(site.subject),
                thread(site.holder),
                site.object.into(),
                // Unused. The earliest recorders stored a guess here, made from the futex's value.
                0,
                place(&AWAITS, site.evidence.awaits),
                bits([
                    site.evidence.is_handling_request,
                    site.evidence.is_sole,
                    site.evidence.is_again,
                    site.evidence.is_local,
                ]),
            ],
        ),
        Event::Sleep { thread, reason: None, call } => {
            put(tag::LIGHT_SLEEP, &[thread.0.into(), optional(call)])
        }
        Event::Since(id, since) => put(tag::SINCE, &[id.0.into(), optional(since)]),
        Event::Held(id, hold) => {
            let (cause, held_by) = (hold.map(|it| it.cause), hold.and_then(|it| it.note));
            put(tag::HELD, &[id.0.into(), kind(cause), note(held_by)])
        }
        Event::Woken { thread, by, how } => {
            put(tag::WOKEN, &[thread.0.into(), by.0.into(), place(&WAKE_KINDS, how)])
        }
        Event::Reply(ref reply) => put(tag::REPLY, &reply_fields(reply)),
        Event::OneWay(id) => put(tag::ONE_WAY, &[id.0.into()]),
        Event::ReplySums(ref sums) => {
            let ReplySums { thread, ref latencies, time, max } = **sums;
            fields.extend([thread.0.into(), time, max]);
            put_counts(fields, latencies);
            Some(tag::REPLY_SUMS)
        }
        Event::Unanswered(ref open) => {
            fields.push(open.len() as u64);
            for (reply, count) in open.iter() {
                fields.extend(reply_fields(reply).into_iter().chain([u64::from(*count)]));
            }
            Some(tag::UNANSWERED)
        }
        Event::CallEnded(at) => put(tag::CALL_ENDED, &[at]),
        Event::Sums(ref sums) => {
            let Sums {
                device,
                op,
                owner,
                since,
                bytes,
                errors,
                untimed,
                ref latency,
                device_time,
                ref by_thread,
            } = **sums;
            fields.extend([
                device.0.into(),
                op.index() as u64,
                thread(owner),
                since,
                bytes,
                errors,
            ]);
            fields.extend([untimed, latency.sum, latency.max, device_time]);
            put_counts(fields, &latency.counts);
            if let Some(ThreadRequestSums {
                length,
                origin,
                file: id,
                via,
                queue,
                device,
                on_device,
            }) = by_thread
            {
                fields.extend([
                    *length,
                    origin.index() as u64,
                    file(*id),
                    optional(via.map(|id| id.0)),
                ]);
                for times in [queue, device] {
                    fields.extend([times.sum, times.max]);
                    put_counts(fields, &times.counts);
                }
                fields.extend(on_device.0);
            }
            Some(tag::SUMS)
        }
        Event::SummedThread(ref sums) => {
            let SummedThread { thread, cpu, running, runnable, turns, asleep, ref waits, waiting } =
                **sums;
            fields.extend([thread.0.into(), cpu.into(), running, runnable, turns.into(), asleep]);
            fields.push(waits.len() as u64);
            for &WaitSum { reason, cause, count, time } in waits {
                fields.extend([kind(reason), cause.index() as u64, count.into(), time]);
            }
            fields.extend(waiting.0);
            Some(tag::SUMMED_THREAD)
        }
        Event::SummedCpu { cpu, length, idle, ref instants } => {
            put(tag::SUMMED_CPU, &[&[cpu.into(), length, idle], &instants.0[..]].concat())
        }
        _ => None,
    }
}

/// What is left of an event's fields. A later version may add more, which stay unread.
struct TailReader<'a>(&'a [u64]);

impl TailReader<'_> {
    fn number<T: TryFrom<u64>>(&mut self) -> Parsed<T> {
        narrow(*self.0.split_off_first().ok_or(Malformed)?)
    }

    fn optional<T: TryFrom<u64>>(&mut self) -> Parsed<Option<T>> {
        self.number::<u64>()?.checked_sub(1).map(narrow).transpose()
    }

    fn kind<K: Copy>(&mut self, list: &[K]) -> Parsed<Option<K>> {
        self.optional()?.map(|position| listed(list, position)).transpose()
    }

    fn text(&mut self) -> Parsed<Option<Name>> {
        let Some(length) = self.optional::<usize>()? else { return Ok(None) };
        let bytes = self.0.split_off(..length).ok_or(Malformed)?.iter().copied().map(narrow);
        let text = String::from_utf8(bytes.collect::<Parsed<_>>()?).map_err(|_| Malformed)?;
        Ok(Some(text.into()))
    }

    /// Reads a number of at most 2^`bits`, so that very many can be added up without overflow.
    fn amount(&mut self, bits: u32) -> Parsed<u64> {
        let amount = self.number::<u64>()?;
        require(amount <= 1 << bits).map(|()| amount)
    }

    fn thread(&mut self) -> Parsed<ThreadId> {
        self.number().map(ThreadId)
    }

    /// Reads a field that earlier recorders did not write. If it is absent, returns the default.
    fn added<T: Default>(&mut self, read: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.0.is_empty() { Ok(T::default()) } else { read(self) }
    }

    fn flags<const N: usize>(&mut self) -> Parsed<[bool; N]> {
        let bits = self.number::<u64>()?;
        Ok(std::array::from_fn(|bit| bits >> bit & 1 == 1))
    }

    fn latencies(&mut self) -> Parsed<Vec<(Nanos, u64)>> {
        (0..self.number::<u32>()?).map(|_| Ok((self.amount(52)?, self.amount(40)?))).collect()
    }

    fn cpu(&mut self) -> Parsed<u32> {
        let cpu = self.number()?;
        require(cpu < MAX_CPUS).map(|()| cpu)
    }

    fn instants(&mut self) -> Parsed<InstantBitmap> {
        let mut instants = InstantBitmap::default();
        for word in &mut instants.0 {
            *word = self.number()?;
        }
        Ok(instants)
    }

    fn times(&mut self) -> Parsed<Times> {
        Ok(Times { sum: self.amount(52)?, max: self.amount(52)?, counts: self.latencies()? })
    }

    fn sums(&mut self, kinds: &Kinds) -> Parsed<Sums> {
        let (device, op) = (DeviceId(self.number()?), listed(&kinds.ops, self.number()?)?);
        let (owner, since) = (self.optional()?.map(ThreadId), time(self.number()?)?);
        let (bytes, errors, untimed) = (self.amount(52)?, self.amount(40)?, self.amount(40)?);
        let (sum, max, device_time) = (self.amount(52)?, self.amount(52)?, self.amount(52)?);
        let latency = Times { counts: self.latencies()?, sum, max };
        let by_thread = self.added(|reader| {
            Ok(Some(ThreadRequestSums {
                length: reader.amount(SPAN_BITS)?,
                origin: listed(&kinds.origins, reader.number()?)?,
                file: reader.optional()?.map(FileId),
                via: reader.optional()?.map(DeviceId),
                queue: reader.times()?,
                device: reader.times()?,
                on_device: reader.instants()?,
            }))
        })?;
        Ok(Sums {
            device,
            op,
            owner,
            since,
            bytes,
            errors,
            untimed,
            latency,
            device_time,
            by_thread,
        })
    }

    fn summed_thread(&mut self, kinds: &Kinds) -> Parsed<SummedThread> {
        let wait = |reader: &mut Self| {
            let (reason, cause) =
                (reader.kind(&kinds.reasons)?, listed(&kinds.causes, reader.number()?)?);
            Ok(WaitSum { reason, cause, count: reader.number()?, time: reader.amount(SPAN_BITS)? })
        };
        Ok(SummedThread {
            thread: self.thread()?,
            cpu: self.cpu()?,
            running: self.amount(SPAN_BITS)?,
            runnable: self.amount(SPAN_BITS)?,
            turns: self.number()?,
            asleep: self.amount(SPAN_BITS)?,
            waits: (0..self.number::<u8>()?).map(|_| wait(self)).collect::<Parsed<_>>()?,
            waiting: self.instants()?,
        })
    }

    fn evidence(&mut self) -> Parsed<Evidence> {
        // A later version may know more.
        let awaits = AWAITS.get(self.number::<usize>()?).copied().flatten();
        let [is_handling_request, is_sole, is_again, is_local] = self.flags()?;
        Ok(Evidence { awaits, is_handling_request, is_sole, is_again, is_local })
    }

    fn reply(&mut self) -> Parsed<Reply> {
        let (thread, reader) = (self.optional()?.map(ThreadId), self.optional()?.map(ThreadId));
        let (address, connection) = (self.optional()?.map(NoteId), self.number()?);
        let (latency, unread) = (self.amount(52)?, self.amount(52)?);
        let [is_watched, is_relayed] = self.flags()?;
        require(unread <= latency)?;
        Ok(Reply { thread, reader, address, connection, latency, unread, is_watched, is_relayed })
    }
}

fn time(time: Nanos) -> Parsed<Nanos> {
    require(time < MAX_TIME).map(|()| time)
}

/// The mirror of [`write`].
pub fn read(tag: u8, fields: &[u64], kinds: &Kinds) -> Parsed<Event> {
    let reader = &mut TailReader(fields);
    Ok(match tag {
        tag::SHARED => {
            let slot = reader.number().map(Slot)?;
            require(slot.0 < MAX_SLOTS)?;
            let share = |fields: &[u64; 5]| {
                let reader = &mut TailReader(fields);
                Ok(Share {
                    bytes: reader.number()?,
                    origin: listed(&kinds.origins, reader.number()?)?,
                    owner: reader.optional()?.map(ThreadId),
                    flusher: reader.optional()?.map(ThreadId),
                    file: reader.optional()?.map(FileId),
                })
            };
            Event::Shared {
                slot,
                shares: reader.0.as_chunks().0.iter().map(share).collect::<Parsed<_>>()?,
            }
        }
        tag::WAIT_ENDED => Event::WaitEnded { thread: reader.thread()? },
        tag::NOTE => Event::Note(
            NoteId(reader.number()?),
            Arc::new(Note {
                device: reader.optional()?.map(DeviceId),
                function: reader.text()?,
                lock: reader.text()?,
                mount: reader.text()?,
                filesystem: reader.text()?,
                cgroup: reader.text()?,
                limit: reader.text()?,
                address: reader.added(TailReader::text)?,
                signal: reader.added(TailReader::text)?,
            }),
        ),
        tag::STACKING => {
            let (id, [is_full]) = (DeviceId(reader.number()?), reader.flags()?);
            Event::Stacking(
                id,
                Arc::new(Stacking { kind: reader.text()?.ok_or(Malformed)?, is_full }),
            )
        }
        tag::SETTINGS => {
            let (path, count) = (reader.text()?.ok_or(Malformed)?, reader.optional::<u32>()?);
            let mut file = |_| reader.text()?.zip(reader.text()?).ok_or(Malformed);
            let files = count.map(|count| (0..count).map(&mut file).collect()).transpose()?;
            Event::Settings(Arc::new(CgroupSettings { path, files }))
        }
        tag::SCHEDULING => Event::Scheduling(Arc::new(Scheduling {
            pid: reader.number()?,
            tid: reader.number()?,
            policy: listed(Policy::ALL, reader.number()?)?,
            priority: reader.number()?,
            autogroup: reader.optional()?.zip(Some(reader.number::<u32>()?.cast_signed())),
            cgroup: reader.text()?,
        })),
        tag::CONTAINER => {
            let (cgroup, name) = (reader.text()?.ok_or(Malformed)?, reader.text()?);
            let volumes = (0..reader.number::<u32>()?).map(|_| {
                let (on_host, inside) = reader.text()?.zip(reader.text()?).ok_or(Malformed)?;
                Ok(Volume { on_host, inside })
            });
            let volumes = volumes.collect::<Parsed<_>>()?;
            Event::Container(Arc::new(Container { cgroup, name, volumes }))
        }
        // The earliest recorders stored the title as free text.
        tag::TITLE => Event::Title(
            reader.thread()?,
            reader.text()?.and_then(|text| role_in(&text)).map(Name::from),
        ),
        tag::SITE => Event::Site(
            reader.thread()?,
            Site {
                call: reader.kind(&kinds.calls)?,
                file: reader.optional()?.map(FileId),
                cause: reader.kind(&kinds.causes)?,
                note: reader.optional()?.map(NoteId),
                subject: reader.optional()?.map(FileId),
                holder: reader.optional()?.map(ThreadId),
                object: reader.number()?,
                evidence: reader
                    .number::<u64>()
                    .and_then(|_| reader.added(TailReader::evidence))?,
            },
        ),
        tag::LIGHT_SLEEP => Event::Sleep {
            thread: reader.thread()?,
            reason: None,
            call: reader.optional()?.map(time).transpose()?,
        },
        tag::SINCE => Event::Since(reader.thread()?, reader.optional()?.map(time).transpose()?),
        tag::HELD => {
            let (thread, cause) = (reader.thread()?, reader.kind(&kinds.causes)?);
            let note = reader.optional()?.map(NoteId);
            Event::Held(thread, cause.map(|cause| Hold { cause, note }))
        }
        tag::WOKEN => Event::Woken {
            thread: reader.thread()?,
            by: reader.thread()?,
            how: *WAKE_KINDS
                .get(reader.added(TailReader::number::<usize>)?)
                .unwrap_or(&WakeKind::Plain),
        },
        tag::REPLY => Event::Reply(reader.reply()?),
        tag::ONE_WAY => Event::OneWay(reader.thread()?),
        tag::REPLY_SUMS => Event::ReplySums(Arc::new(ReplySums {
            thread: reader.thread()?,
            time: reader.amount(52)?,
            max: reader.amount(52)?,
            latencies: reader.latencies()?,
        })),
        tag::UNANSWERED => {
            let open =
                (0..reader.number::<u32>()?).map(|_| Ok((reader.reply()?, reader.number()?)));
            Event::Unanswered(open.collect::<Parsed<_>>()?)
        }
        tag::SUMS => Event::Sums(Arc::new(reader.sums(kinds)?)),
        tag::SUMMED_THREAD => Event::SummedThread(Arc::new(reader.summed_thread(kinds)?)),
        tag::SUMMED_CPU => {
            let (cpu, length, idle) = (reader.cpu()?, reader.amount(SPAN_BITS)?, reader.number()?);
            require(idle <= length)?;
            Event::SummedCpu { cpu, length, idle, instants: Arc::new(reader.instants()?) }
        }
        _ => Event::CallEnded(time(reader.number()?)?),
    })
}
