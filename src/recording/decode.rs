//! Columns to events: the mirror of `encode`.
//!
//! The bytes may be anything. What comes out keeps the model's limits on slots, CPUs and times,
//! and a section is returned whole or not at all.

use std::sync::Arc;

use super::columns::{Column, ColumnReader, Malformed, Parsed, apply, expand, narrow, require};
use super::schema::{
    CallTemplate, Field, FieldReader, Kinds, MAX_ITEMS, MAX_TIME, RequestTemplate, SectorRange,
    listed, tag, time_column,
};
use super::skippable_events;
use crate::model::{
    Call, CpuState, Event, Loss, MAX_CPUS, MAX_SLOTS, Nanos, Prior, Request, Slot, Sums, ThreadId,
    Timing,
};

/// No real count of requests, bytes or losses in one event reaches this.
const MAX_COUNT: u64 = 1 << 48;

#[derive(Clone, Copy)]
struct NumberedRequest {
    slot: Slot,
    extent: SectorRange,
    owner: Option<ThreadId>,
}

struct SectionDecoder<'a> {
    input: FieldReader<'a>,
    now: Nanos,
    /// Request number n is at index n - 1. The same holds for the templates.
    requests: Vec<NumberedRequest>,
    last_issued: u64,
    last_ended: u64,
    freed: Vec<Slot>,
    request_templates: Vec<(RequestTemplate, SectorRange)>,
    call_templates: Vec<CallTemplate>,
    thread: Option<ThreadId>,
    totals_since: &'a mut Option<Nanos>,
}

/// Replaces the contents of `events` with those of the section in `frame`. Earlier recorders wrote
/// sums without their start, which `totals_since` carries from one section to the next.
pub fn decode(
    frame: &[u8],
    start: Nanos,
    kinds: &Kinds,
    totals_since: &mut Option<Nanos>,
    events: &mut Vec<(Nanos, Event)>,
) -> Parsed<()> {
    events.clear();
    if frame.is_empty() {
        return Ok(());
    }
    let section = expand(frame)?;
    let columns = ColumnReader::new(&section)?;
    let count = columns.events();
    require(count <= MAX_ITEMS && start < MAX_TIME)?;
    let mut decoder = SectionDecoder {
        input: FieldReader { columns, kinds, items: 0 },
        now: start,
        requests: Vec::new(),
        last_issued: 0,
        last_ended: 0,
        freed: Vec::new(),
        request_templates: Vec::new(),
        call_templates: Vec::new(),
        thread: None,
        totals_since,
    };
    events.reserve_exact(count);
    for _ in 0..count {
        let event = decoder.event()?;
        events.push((decoder.now, event));
    }
    require(decoder.input.columns.is_empty())
}

fn below(limit: u64, number: u64) -> Parsed<u64> {
    require(number < limit).map(|()| number)
}

fn slot(number: u64) -> Parsed<Slot> {
    Ok(Slot(below(MAX_SLOTS.into(), number)? as u32))
}

impl SectionDecoder<'_> {
    #[inline(always)]
    fn event(&mut self) -> Parsed<Event> {
        let stored: u8 = narrow(self.get(Column::Tag)?)?;
        let tag = stored & !tag::SAME_TIME;
        if tag == stored {
            let step = self.get(time_column(tag))?;
            self.now = below(MAX_TIME, self.now.saturating_add(step))?;
        }
        Ok(match tag {
            tag::QUEUED | tag::QUEUED_BEFORE => Event::Queued(self.queued(tag)?),
            tag::ISSUED | tag::ISSUED_CHANGED => self.issued(tag)?,
            tag::COMPLETED => {
                let NumberedRequest { slot, extent, .. } = self.end()?;
                Event::Completed { slot, bytes: extent.bytes, errno: 0, timing: Timing::Whole }
            }
            tag::SLEEP | tag::SLEEP_IN_CALL => Event::Sleep {
                thread: self.thread()?,
                reason: Some(listed(&self.input.kinds.reasons, self.get(Column::Reason)?)?),
                call: match tag {
                    tag::SLEEP => None,
                    _ => {
                        let age = apply(0, self.get(Column::CallTime)?);
                        Some(below(MAX_TIME, self.now.wrapping_sub(age))?)
                    }
                },
            },
            tag::WAKE => Event::Wake { thread: self.thread()? },
            tag::CPU_IDLE => Event::Cpu { cpu: self.cpu()?, state: CpuState::Idle },
            tag::CPU_BUSY => Event::Cpu { cpu: self.cpu()?, state: CpuState::Busy },
            tag::ON_CPU => Event::OnCpu { thread: self.thread()?, cpu: self.cpu()? },
            tag::OFF_CPU => Event::OffCpu { thread: self.thread()?, runnable: false },
            tag::PREEMPTED => Event::OffCpu { thread: self.thread()?, runnable: true },
            tag::CALL => Event::Call(self.call()?),
            _ => self.rare(tag)?,
        })
    }

    #[cold]
    fn rare(&mut self, tag: u8) -> Parsed<Event> {
        Ok(match tag {
            tag::DEVICE => Event::Device(Arc::new(self.field()?)),
            tag::DEVICE_GONE => Event::DeviceGone(self.field()?),
            tag::THREAD => Event::Thread(Arc::new(self.field()?)),
            tag::THREAD_EXIT => Event::ThreadExit(self.field()?),
            tag::FORGET_THREAD => Event::ForgetThread(self.field()?),
            tag::FILE => Event::File(Arc::new(self.field()?)),
            tag::FORGET_FILE => Event::ForgetFile(self.field()?),
            tag::STACK => Event::Stack(self.field()?, Arc::new(self.field()?)),
            tag::RETURNED => Event::Returned { slot: slot(self.field()?)?, retry: self.field()? },
            tag::MERGED => Event::Merged {
                slot: self.end()?.slot,
                into: self.field::<Option<u64>>()?.map(slot).transpose()?,
            },
            tag::COMPLETED_CHANGED => Event::Completed {
                slot: self.end()?.slot,
                bytes: self.field()?,
                errno: self.field()?,
                timing: self.field()?,
            },
            tag::TOTALS => {
                let (device, op) = (self.field()?, self.field()?);
                let mut amount = || below(MAX_COUNT, self.field()?);
                let (untimed, bytes, errors) = (amount()?, amount()?, amount()?);
                let since = self.totals_since.unwrap_or(self.now);
                Event::Sums(Arc::new(Sums {
                    untimed,
                    bytes,
                    errors,
                    ..Sums::new(device, op, since)
                }))
            }
            tag::TOTALS_SINCE => {
                let fields = self.input.columns.get_from_tail(tag, MAX_ITEMS - self.input.items)?;
                self.input.items += fields.len();
                *self.totals_since = Some(below(MAX_TIME, *fields.first().ok_or(Malformed)?)?);
                // Every stored event must yield an event, to keep the numbering. This one has no
                // effect.
                Event::Lost { loss: Loss::RequestDetail, count: 0 }
            }
            tag::CPU_OFFLINE => Event::Cpu { cpu: self.cpu()?, state: CpuState::Offline },
            tag::CPU_UNSEEN => Event::CpuUnseen { cpu: self.cpu()? },
            tag::GAP => {
                *self.totals_since = Some(self.now);
                Event::Gap
            }
            tag::RESUME => Event::Resume,
            tag::LOST => {
                Event::Lost { loss: self.field()?, count: below(MAX_COUNT, self.field()?)? }
            }
            tag::CLOCK => Event::Clock,
            tag::KERNEL_IO_WAIT => Event::KernelIoWait {
                io_wait: below(MAX_TIME, self.field()?)?,
                span: below(MAX_TIME, self.field()?)?,
            },
            tag::COUNTERS => Event::Counters(self.field::<Vec<_>>()?.into()),
            tag::AUDIT => Event::Audit(Arc::new(self.field()?)),
            tag::SHARED..=tag::SUMMED_CPU => self.with_tail(tag)?,
            _ => Event::Lost { loss: Loss::Unknown, count: 1 },
        })
    }

    fn with_tail(&mut self, tag: u8) -> Parsed<Event> {
        let input = &mut self.input;
        let fields = input.columns.get_from_tail(tag, MAX_ITEMS - input.items)?;
        input.items += fields.len();
        skippable_events::read(tag, &fields, input.kinds)
    }

    #[inline(always)]
    fn get(&mut self, column: Column) -> Parsed<u64> {
        self.input.columns.get(column)
    }

    /// The stored value, or `None` if the encoder's prediction was right.
    #[inline(always)]
    fn unexpected(&mut self, column: Column) -> Parsed<Option<u64>> {
        Ok(self.get(column)?.checked_sub(1))
    }

    fn field<T: Field>(&mut self) -> Parsed<T> {
        T::get(&mut self.input)
    }

    fn cpu(&mut self) -> Parsed<u32> {
        Ok(below(MAX_CPUS.into(), self.get(Column::Cpu)?)? as u32)
    }

    fn thread(&mut self) -> Parsed<ThreadId> {
        if let Some(id) = self.unexpected(Column::Thread)? {
            self.thread = Some(ThreadId(narrow(id)?));
        }
        self.thread.ok_or(Malformed)
    }

    #[inline(always)]
    fn queued(&mut self, tag: u8) -> Parsed<Request> {
        let freed = self.freed.pop().ok_or(Malformed);
        let slot = self.unexpected(Column::Slot)?.map_or(freed, slot)?;
        let position = match self.unexpected(Column::RequestTemplate)? {
            Some(position) => narrow(position)?,
            None => {
                let template = self.field()?;
                self.request_templates.push((template, SectorRange::default()));
                self.request_templates.len() - 1
            }
        };
        let (template, previous) = *self.request_templates.get(position).ok_or(Malformed)?;
        let RequestTemplate { device, op, origin, owner, flusher, file, via } = template;
        let page = apply(previous.end() >> 3, self.get(Column::Page)?);
        let sector = page << 3 | below(8, self.get(Column::SectorInPage)?)?;
        let bytes = self.unexpected(Column::Bytes)?.map_or(Ok(previous.bytes), narrow)?;
        let extent = SectorRange { sector, bytes };
        self.request_templates[position].1 = extent;
        self.requests.push(NumberedRequest { slot, extent, owner });
        self.thread = flusher.or(owner);
        let prior = if tag == tag::QUEUED { Prior::default() } else { self.field()? };
        require(prior.age.max(prior.device) < MAX_TIME)?;
        Ok(Request { slot, device, op, origin, sector, bytes, owner, flusher, file, via, prior })
    }

    /// The number of the request that `column` names.
    #[inline(always)]
    fn refer(&mut self, column: Column, last: u64) -> Parsed<u64> {
        let Some(step) = self.unexpected(column)? else {
            let slot = slot(self.field()?)?;
            self.requests.push(NumberedRequest {
                slot,
                extent: SectorRange::default(),
                owner: None,
            });
            return Ok(self.requests.len() as u64);
        };
        let number = apply(last, step);
        require((1..=self.requests.len() as u64).contains(&number)).map(|()| number)
    }

    #[inline(always)]
    fn issued(&mut self, tag: u8) -> Parsed<Event> {
        self.last_issued = self.refer(Column::Issued, self.last_issued)?;
        let request = &mut self.requests[self.last_issued as usize - 1];
        if tag == tag::ISSUED_CHANGED {
            request.extent.sector = apply(request.extent.sector, Field::get(&mut self.input)?);
            request.extent.bytes = Field::get(&mut self.input)?;
        }
        let SectorRange { sector, bytes } = request.extent;
        Ok(Event::Issued { slot: request.slot, sector, bytes })
    }

    #[inline(always)]
    fn end(&mut self) -> Parsed<NumberedRequest> {
        self.last_ended = self.refer(Column::Ended, self.last_ended)?;
        let request = self.requests[self.last_ended as usize - 1];
        self.freed.push(request.slot);
        self.thread = request.owner;
        Ok(request)
    }

    fn call(&mut self) -> Parsed<Call> {
        let template = match self.unexpected(Column::CallTemplate)? {
            Some(position) => listed(&self.call_templates, position)?,
            None => {
                let template = self.field()?;
                self.call_templates.push(template);
                template
            }
        };
        let CallTemplate { thread, kind, file, source, failed, direct, has_bytes, has_stack } =
            template;
        let bytes =
            has_bytes.then(|| below(MAX_COUNT, self.get(Column::CallBytes)?)).transpose()?;
        let stack = has_stack.then(|| self.field()).transpose()?;
        let latency = below(MAX_TIME, self.get(Column::CallTime)?)?;
        Ok(Call { thread, kind, file, source, latency, bytes, failed, direct, stack })
    }
}
