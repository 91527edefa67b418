//! Events to columns. `decode` mirrors every prediction that is made here.
//!
//! A section depends on nothing outside itself. Within it, requests are numbered in the order of
//! their first mention, and later events name them by the step from the last one, which is small.

use std::io;

use rustc_hash::FxHashMap;

use super::columns::{Column, MAX_SECTION_BYTES, difference};
use super::schema::{
    CallTemplate, Field, FieldWriter, MAX_ITEMS, RequestTemplate, SectorRange, tag, time_column,
};
use super::skippable_events;
use crate::model::{Call, CpuState, Event, Kind, Nanos, Prior, Request, Slot, ThreadId, Timing};

#[derive(Clone, Copy)]
struct NumberedRequest {
    number: u64,
    extent: SectorRange,
    owner: Option<ThreadId>,
}

#[derive(Default)]
pub struct SectionEncoder {
    output: FieldWriter,
    events: usize,
    now: Nanos,
    /// The time from the previous event to the one being added.
    step: Nanos,
    open: FxHashMap<Slot, NumberedRequest>,
    numbered: u64,
    last_issued: u64,
    last_ended: u64,
    freed: Vec<Slot>,
    /// Each template's number, and its latest extent.
    request_templates: FxHashMap<RequestTemplate, (u64, SectorRange)>,
    call_templates: FxHashMap<CallTemplate, u64>,
    /// The thread that the next scheduler event most likely names.
    thread: Option<ThreadId>,
    /// A reused buffer for the fields of a skippable event.
    fields: Vec<u64>,
}

impl SectionEncoder {
    pub fn new(start: Nanos) -> Self {
        Self { now: start, ..Self::default() }
    }

    /// Like [`Self::new`], but reuses the buffers, since the kernel would have to zero new pages.
    pub fn restart(&mut self, start: Nanos) {
        let mut columns = std::mem::take(&mut self.output.columns);
        columns.clear();
        *self = Self::new(start);
        self.output.columns = columns;
    }

    pub fn events(&self) -> usize {
        self.events
    }

    /// Whether the section has reached half of a reader's limits. Any one further event still fits.
    pub fn is_full(&self) -> bool {
        self.events.max(self.output.items) >= MAX_ITEMS / 2
            || self.output.columns.rest_bytes() >= MAX_SECTION_BYTES / 2
    }

    pub fn compress(&self, out: &mut Vec<u8>) -> io::Result<()> {
        self.output.columns.compress(out)
    }

    pub fn push(&mut self, at: Nanos, event: &Event) {
        self.step = at.saturating_sub(self.now);
        self.now += self.step;
        self.events += 1;
        match *event {
            Event::Device(ref device) => self.tag(tag::DEVICE).field(&**device),
            Event::DeviceGone(id) => self.tag(tag::DEVICE_GONE).field(&id),
            Event::Thread(ref thread) => self.tag(tag::THREAD).field(&**thread),
            Event::ThreadExit(id) => self.tag(tag::THREAD_EXIT).field(&id),
            Event::ForgetThread(id) => self.tag(tag::FORGET_THREAD).field(&id),
            Event::File(ref file) => self.tag(tag::FILE).field(&**file),
            Event::ForgetFile(id) => self.tag(tag::FORGET_FILE).field(&id),
            Event::Stack(id, ref stack) => self.tag(tag::STACK).field(&id).field(&**stack),
            Event::Queued(ref request) => self.queued(request),
            Event::Issued { slot, sector, bytes } => {
                self.issued(slot, SectorRange { sector, bytes })
            }
            Event::Returned { slot, retry } => self.tag(tag::RETURNED).field(&slot).field(&retry),
            Event::Merged { slot, into } => {
                self.end(slot);
                self.tag(tag::MERGED).field(&into)
            }
            Event::Completed { slot, bytes, errno, timing } => {
                let usual = (self.end(slot).bytes, 0, Timing::Whole);
                if (bytes, errno, timing) == usual {
                    self.tag(tag::COMPLETED)
                } else {
                    self.tag(tag::COMPLETED_CHANGED).field(&bytes).field(&errno).field(&timing)
                }
            }
            Event::Sleep { thread, reason: Some(reason), call } => {
                self.thread(thread).put(Column::Reason, reason.index() as u64);
                match call.map(|began| difference(began, self.now)) {
                    Some(age) => self.tag(tag::SLEEP_IN_CALL).put(Column::CallTime, age),
                    None => self.tag(tag::SLEEP),
                }
            }
            Event::Wake { thread } => self.tag(tag::WAKE).thread(thread),
            Event::Cpu { cpu, state } => {
                let tag = match state {
                    CpuState::Idle => tag::CPU_IDLE,
                    CpuState::Busy => tag::CPU_BUSY,
                    CpuState::Offline => tag::CPU_OFFLINE,
                };
                self.tag(tag).put(Column::Cpu, cpu.into())
            }
            Event::CpuUnseen { cpu } => self.tag(tag::CPU_UNSEEN).put(Column::Cpu, cpu.into()),
            Event::OnCpu { thread, cpu } => {
                self.tag(tag::ON_CPU).thread(thread).put(Column::Cpu, cpu.into())
            }
            Event::OffCpu { thread, runnable } => {
                self.tag(if runnable { tag::PREEMPTED } else { tag::OFF_CPU }).thread(thread)
            }
            Event::Call(ref call) => self.call(call),
            Event::Gap => self.tag(tag::GAP),
            Event::Resume => self.tag(tag::RESUME),
            Event::Lost { loss, count } => self.tag(tag::LOST).field(&loss).field(&count),
            Event::Clock => self.tag(tag::CLOCK),
            Event::KernelIoWait { io_wait, span } => {
                self.tag(tag::KERNEL_IO_WAIT).field(&io_wait).field(&span)
            }
            Event::Counters(ref readings) => self.tag(tag::COUNTERS).field(&readings.to_vec()),
            Event::Audit(ref audit) => self.tag(tag::AUDIT).field(&**audit),
            Event::Shared { .. }
            | Event::WaitEnded { .. }
            | Event::Note(..)
            | Event::Title(..)
            | Event::Site(..)
            | Event::Sleep { reason: None, .. }
            | Event::Since(..)
            | Event::Held(..)
            | Event::Woken { .. }
            | Event::Sums(_)
            | Event::SummedThread(_)
            | Event::SummedCpu { .. }
            | Event::Reply(_)
            | Event::ReplySums(_)
            | Event::OneWay(_)
            | Event::Unanswered(_)
            | Event::Stacking(..)
            | Event::Settings(_)
            | Event::Scheduling(_)
            | Event::Container(_)
            | Event::CallEnded(_) => self.in_tail(event),
        };
    }

    #[inline]
    fn put(&mut self, column: Column, number: u64) -> &mut Self {
        self.output.columns.put(column, number);
        self
    }

    fn field(&mut self, field: &impl Field) -> &mut Self {
        field.put(&mut self.output);
        self
    }

    #[inline(always)]
    fn tag(&mut self, tag: u8) -> &mut Self {
        match self.step {
            0 => self.put(Column::Tag, (tag | tag::SAME_TIME).into()),
            step => self.put(Column::Tag, tag.into()).put(time_column(tag), step),
        }
    }

    fn in_tail(&mut self, event: &Event) -> &mut Self {
        self.fields.clear();
        let Some(tag) = skippable_events::write(event, &mut self.fields) else { return self };
        self.output.items += self.fields.len();
        self.output.columns.put_in_tail(tag, &self.fields);
        self.tag(tag)
    }

    fn thread(&mut self, thread: ThreadId) -> &mut Self {
        let expected = self.thread.replace(thread) == Some(thread);
        self.put(Column::Thread, if expected { 0 } else { u64::from(thread.0) + 1 })
    }

    fn queued(&mut self, request: &Request) -> &mut Self {
        let Request { slot, device, op, origin, sector, bytes, owner, flusher, file, via, prior } =
            *request;
        let reused = self.freed.pop() == Some(slot);
        self.put(Column::Slot, if reused { 0 } else { u64::from(slot.0) + 1 });

        let template = RequestTemplate { device, op, origin, owner, flusher, file, via };
        let extent = SectorRange { sector, bytes };
        let new = self.request_templates.len() as u64 + 1;
        let (number, latest) =
            self.request_templates.entry(template).or_insert((new, SectorRange::default()));
        let (number, previous) = (*number, std::mem::replace(latest, extent));
        if number == new {
            self.put(Column::RequestTemplate, 0).field(&template);
        } else {
            self.put(Column::RequestTemplate, number);
        }
        // Nearly all requests are aligned to 4 KiB, so the low bits get a column of their own.
        self.put(Column::Page, difference(previous.end() >> 3, sector >> 3));
        self.put(Column::SectorInPage, sector & 7);
        self.put(Column::Bytes, if bytes == previous.bytes { 0 } else { u64::from(bytes) + 1 });

        self.numbered += 1;
        self.open.insert(slot, NumberedRequest { number: self.numbered, extent, owner });
        self.thread = flusher.or(owner);
        if prior == Prior::default() {
            self.tag(tag::QUEUED)
        } else {
            self.tag(tag::QUEUED_BEFORE).field(&prior)
        }
    }

    /// Writes a reference to the request in `slot`, as the difference from number `last`. A request
    /// that was queued before the section began gets its number here.
    fn refer(&mut self, column: Column, last: u64, slot: Slot) -> &mut NumberedRequest {
        let output = &mut self.output;
        let new = self.numbered + 1;
        let unseen = NumberedRequest { number: new, extent: SectorRange::default(), owner: None };
        let request = self.open.entry(slot).or_insert(unseen);
        if request.number == new {
            self.numbered = new;
            output.columns.put(column, 0);
            slot.put(output);
        } else {
            output.columns.put(column, difference(last, request.number) + 1);
        }
        request
    }

    fn issued(&mut self, slot: Slot, extent: SectorRange) -> &mut Self {
        let request = self.refer(Column::Issued, self.last_issued, slot);
        let queued = std::mem::replace(&mut request.extent, extent);
        self.last_issued = request.number;
        if extent == queued {
            return self.tag(tag::ISSUED);
        }
        self.tag(tag::ISSUED_CHANGED).field(&difference(queued.sector, extent.sector));
        self.field(&extent.bytes)
    }

    fn end(&mut self, slot: Slot) -> SectorRange {
        let request = *self.refer(Column::Ended, self.last_ended, slot);
        self.open.remove(&slot);
        self.freed.push(slot);
        self.last_ended = request.number;
        self.thread = request.owner;
        request.extent
    }

    fn call(&mut self, call: &Call) -> &mut Self {
        let Call { thread, kind, file, source, latency, bytes, failed, direct, stack } = *call;
        let (has_bytes, has_stack) = (bytes.is_some(), stack.is_some());
        let template =
            CallTemplate { thread, kind, file, source, failed, direct, has_bytes, has_stack };
        let new = self.call_templates.len() as u64 + 1;
        match *self.call_templates.entry(template).or_insert(new) {
            number if number == new => self.put(Column::CallTemplate, 0).field(&template),
            number => self.put(Column::CallTemplate, number),
        };
        if let Some(bytes) = bytes {
            self.put(Column::CallBytes, bytes);
        }
        if let Some(stack) = stack {
            self.field(&stack);
        }
        self.tag(tag::CALL).put(Column::CallTime, latency)
    }
}

/// Writes sums as earlier recorders did: their start, if it was known, and then the totals.
#[cfg(test)]
impl SectionEncoder {
    pub fn push_earlier_totals(&mut self, since: Option<Nanos>, [count, bytes, errors]: [u64; 3]) {
        self.step = 0;
        if let Some(since) = since {
            self.output.columns.put_in_tail(tag::TOTALS_SINCE, &[since]);
            self.tag(tag::TOTALS_SINCE).events += 1;
        }
        self.tag(tag::TOTALS).field(&0_u32).field(&crate::model::Op::Read);
        self.field(&count).field(&bytes).field(&errors).events += 1;
    }
}
