//! The events that keep their fields after the planes, as plain numbers.
//!
//! An optional number is 0, or its value plus one. Optional text is its length in that form, and
//! then a number for each byte.

use std::sync::Arc;

use super::columns::{Malformed, Parsed, narrow, require};
use super::schema::{Kinds, MAX_TIME, listed, tag};
use crate::model::{
    DeviceId, Event, FileId, Hold, Kind, MAX_SLOTS, Name, Nanos, Note, NoteId, Share, Site, Slot,
    Sums, ThreadId, role_in,
};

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

/// Adds an event's fields, and returns its tag; `None` if it is not one of these.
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
            fields.extend(shares.iter().flat_map(|it| {
                let origin = it.origin.index() as u64;
                [it.bytes.into(), origin, thread(it.owner), thread(it.flusher), file(it.file)]
            }));
            Some(tag::SHARED)
        }
        Event::TotalsSince(since) => put(tag::TOTALS_SINCE, &[since]),
        Event::WaitEnded { thread } => put(tag::WAIT_ENDED, &[thread.0.into()]),
        Event::Note(id, ref note) => {
            let Note { function, lock, mount, filesystem, cgroup, limit, device } = &**note;
            fields.extend([id.0.into(), optional(device.map(|id| id.0))]);
            for text in [function, lock, mount, filesystem, cgroup, limit] {
                put_text(fields, text);
            }
            Some(tag::NOTE)
        }
        Event::Title(id, ref title) => {
            fields.push(id.0.into());
            put_text(fields, title);
            Some(tag::TITLE)
        }
        Event::Site(id, it) => put(
            tag::SITE,
            &[
                id.0.into(),
                kind(it.call),
                file(it.file),
                kind(it.cause),
                note(it.note),
                file(it.subject),
                thread(it.holder),
                it.object.into(),
                it.mutex.into(),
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
        Event::Woken { thread, by } => put(tag::WOKEN, &[thread.0.into(), by.0.into()]),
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
                ref latencies,
                time,
                max,
                device_time,
            } = **sums;
            fields.extend([
                device.0.into(),
                op.index() as u64,
                thread(owner),
                since,
                bytes,
                errors,
            ]);
            fields.extend([untimed, time, max, device_time, latencies.len() as u64]);
            fields.extend(latencies.iter().flat_map(|&(latency, count)| [latency, count]));
            Some(tag::SUMS)
        }
        _ => None,
    }
}

/// What is left of an event's fields. A later version may add more, which stay unread.
struct Fields<'a>(&'a [u64]);

impl Fields<'_> {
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

    /// Small enough for very many to be added up.
    fn amount(&mut self, bits: u32) -> Parsed<u64> {
        let amount = self.number::<u64>()?;
        require(amount <= 1 << bits).map(|()| amount)
    }

    fn thread(&mut self) -> Parsed<ThreadId> {
        self.number().map(ThreadId)
    }
}

fn time(time: Nanos) -> Parsed<Nanos> {
    require(time < MAX_TIME).map(|()| time)
}

/// The mirror of [`write`].
pub fn read(tag: u8, fields: &[u64], kinds: &Kinds) -> Parsed<Event> {
    let it = &mut Fields(fields);
    Ok(match tag {
        tag::SHARED => {
            let slot = it.number().map(Slot)?;
            require(slot.0 < MAX_SLOTS)?;
            let share = |fields: &[u64; 5]| {
                let it = &mut Fields(fields);
                Ok(Share {
                    bytes: it.number()?,
                    origin: listed(&kinds.origins, it.number()?)?,
                    owner: it.optional()?.map(ThreadId),
                    flusher: it.optional()?.map(ThreadId),
                    file: it.optional()?.map(FileId),
                })
            };
            Event::Shared {
                slot,
                shares: it.0.as_chunks().0.iter().map(share).collect::<Parsed<_>>()?,
            }
        }
        tag::TOTALS_SINCE => Event::TotalsSince(time(it.number()?)?),
        tag::WAIT_ENDED => Event::WaitEnded { thread: it.thread()? },
        tag::NOTE => Event::Note(
            NoteId(it.number()?),
            Arc::new(Note {
                device: it.optional()?.map(DeviceId),
                function: it.text()?,
                lock: it.text()?,
                mount: it.text()?,
                filesystem: it.text()?,
                cgroup: it.text()?,
                limit: it.text()?,
            }),
        ),
        // The first recorders kept free text.
        tag::TITLE => {
            Event::Title(it.thread()?, it.text()?.and_then(|text| role_in(&text)).map(Name::from))
        }
        tag::SITE => Event::Site(
            it.thread()?,
            Site {
                call: it.kind(&kinds.calls)?,
                file: it.optional()?.map(FileId),
                cause: it.kind(&kinds.causes)?,
                note: it.optional()?.map(NoteId),
                subject: it.optional()?.map(FileId),
                holder: it.optional()?.map(ThreadId),
                object: it.number()?,
                mutex: listed(&[false, true], it.number()?)?,
            },
        ),
        tag::LIGHT_SLEEP => Event::Sleep {
            thread: it.thread()?,
            reason: None,
            call: it.optional()?.map(time).transpose()?,
        },
        tag::SINCE => Event::Since(it.thread()?, it.optional()?.map(time).transpose()?),
        tag::HELD => {
            let (thread, cause) = (it.thread()?, it.kind(&kinds.causes)?);
            let note = it.optional()?.map(NoteId);
            Event::Held(thread, cause.map(|cause| Hold { cause, note }))
        }
        tag::WOKEN => Event::Woken { thread: it.thread()?, by: it.thread()? },
        tag::SUMS => Event::Sums(Arc::new(Sums {
            device: DeviceId(it.number()?),
            op: listed(&kinds.ops, it.number()?)?,
            owner: it.optional()?.map(ThreadId),
            since: time(it.number()?)?,
            bytes: it.amount(52)?,
            errors: it.amount(40)?,
            untimed: it.amount(40)?,
            time: it.amount(52)?,
            max: it.amount(52)?,
            device_time: it.amount(52)?,
            latencies: (0..it.number::<u32>()?)
                .map(|_| Ok((it.amount(52)?, it.amount(40)?)))
                .collect::<Parsed<_>>()?,
        })),
        _ => Event::CallEnded(time(it.number()?)?),
    })
}
