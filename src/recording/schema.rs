//! Version 1's tags, limits and field lists. Files depend on every number and every order here.
//!
//! The lists name each field of the model, so a change to the model stops the build until the
//! format has an answer for it.
//!
//! Besides the limits here, counts are below 2⁴⁸, slots below `MAX_SLOTS` and CPUs below
//! `MAX_CPUS`. A reader treats a chunk that exceeds a limit as damaged.

use std::sync::Arc;

use super::columns::{Column, ColumnReader, ColumnWriter, Malformed, Parsed, narrow, require};
use crate::model::{
    Audit, CallKind, Cause, Device, DeviceId, Difference, File, FileId, Frame, Kind, Loss, Name,
    Nanos, Op, Origin, PcieLink, Prior, Process, Reading, Reason, Slot, Stack, StackId, Thread,
    ThreadId, Timing,
};

/// Times and durations are below this, 18 years, so that sums of a few cannot overflow.
pub const MAX_TIME: Nanos = 1 << 59;
/// The most events in a section, and the most items in all of its lists together.
pub const MAX_ITEMS: usize = 1 << 19;

pub mod tag {
    pub const DEVICE: u8 = 0;
    pub const DEVICE_GONE: u8 = 1;
    pub const THREAD: u8 = 2;
    pub const THREAD_EXIT: u8 = 3;
    pub const FORGET_THREAD: u8 = 4;
    pub const FILE: u8 = 5;
    pub const FORGET_FILE: u8 = 6;
    pub const STACK: u8 = 7;
    pub const QUEUED: u8 = 8;
    pub const QUEUED_BEFORE: u8 = 9;
    pub const ISSUED: u8 = 10;
    pub const ISSUED_CHANGED: u8 = 11;
    pub const RETURNED: u8 = 12;
    pub const MERGED: u8 = 13;
    pub const COMPLETED: u8 = 14;
    pub const COMPLETED_CHANGED: u8 = 15;
    /// This and `TOTALS_SINCE` are an earlier form of `SUMS`. Only tests still write them.
    pub const TOTALS: u8 = 16;
    pub const SLEEP: u8 = 17;
    pub const SLEEP_IN_CALL: u8 = 18;
    pub const WAKE: u8 = 19;
    pub const CPU_IDLE: u8 = 20;
    pub const CPU_BUSY: u8 = 21;
    pub const CPU_OFFLINE: u8 = 22;
    pub const ON_CPU: u8 = 23;
    pub const OFF_CPU: u8 = 24;
    pub const PREEMPTED: u8 = 25;
    pub const CALL: u8 = 26;
    pub const GAP: u8 = 27;
    pub const RESUME: u8 = 28;
    pub const LOST: u8 = 29;
    pub const CLOCK: u8 = 30;
    pub const KERNEL_IO_WAIT: u8 = 31;
    pub const COUNTERS: u8 = 32;
    pub const AUDIT: u8 = 33;
    pub const CPU_UNSEEN: u8 = 34;
    // From here on an event keeps its fields after the planes, so that a reader that does not know
    // it can skip it.
    pub const SHARED: u8 = 35;
    pub const TOTALS_SINCE: u8 = 36;
    pub const WAIT_ENDED: u8 = 37;
    pub const NOTE: u8 = 38;
    pub const TITLE: u8 = 39;
    pub const SITE: u8 = 40;
    pub const LIGHT_SLEEP: u8 = 41;
    pub const SINCE: u8 = 42;
    pub const HELD: u8 = 43;
    pub const WOKEN: u8 = 44;
    pub const CALL_ENDED: u8 = 45;
    pub const SUMS: u8 = 46;
    pub const REPLY: u8 = 47;
    pub const REPLY_SUMS: u8 = 48;
    pub const ONE_WAY: u8 = 49;
    pub const UNANSWERED: u8 = 50;
    pub const STACKING: u8 = 51;
    pub const SETTINGS: u8 = 52;
    pub const SCHEDULING: u8 = 53;
    pub const CONTAINER: u8 = 54;
    pub const SUMMED_THREAD: u8 = 55;
    pub const SUMMED_CPU: u8 = 56;
    /// Added to a tag when the event has the time of the one before, which is then not stored.
    pub const SAME_TIME: u8 = 64;
}

/// Where the time since the previous event is stored.
#[inline]
pub fn time_column(tag: u8) -> Column {
    match tag {
        tag::QUEUED => Column::QueuedTime,
        tag::ISSUED | tag::ISSUED_CHANGED => Column::IssuedTime,
        tag::COMPLETED | tag::COMPLETED_CHANGED => Column::CompletedTime,
        tag::SLEEP | tag::SLEEP_IN_CALL | tag::OFF_CPU => Column::SleepTime,
        tag::WAKE => Column::WakeTime,
        tag::CPU_IDLE => Column::IdleTime,
        tag::CPU_BUSY | tag::ON_CPU => Column::BusyTime,
        _ => Column::OtherTime,
    }
}

/// What each stored number stands for, so that the model's enums are free to change order.
pub struct Kinds {
    pub ops: Vec<Op>,
    pub origins: Vec<Origin>,
    pub reasons: Vec<Reason>,
    pub causes: Vec<Cause>,
    pub losses: Vec<Loss>,
    pub calls: Vec<CallKind>,
}

/// What many requests have in common. It is stored once a section.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RequestTemplate {
    pub device: DeviceId,
    pub op: Op,
    pub origin: Origin,
    pub owner: Option<ThreadId>,
    pub flusher: Option<ThreadId>,
    pub file: Option<FileId>,
    pub via: Option<DeviceId>,
}

/// What many calls have in common. It is stored once a section.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct CallTemplate {
    pub thread: ThreadId,
    pub kind: CallKind,
    pub file: Option<FileId>,
    pub source: Option<FileId>,
    pub failed: bool,
    pub direct: bool,
    pub has_bytes: bool,
    pub has_stack: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct SectorRange {
    pub sector: u64,
    pub bytes: u32,
}

impl SectorRange {
    /// The sector at which a sequential workload continues.
    pub fn end(self) -> u64 {
        self.sector.wrapping_add(u64::from(self.bytes >> 9))
    }
}

#[derive(Default)]
pub struct FieldWriter {
    pub columns: ColumnWriter,
    /// The items of all lists so far.
    pub items: usize,
}

pub struct FieldReader<'a> {
    pub columns: ColumnReader<'a>,
    pub kinds: &'a Kinds,
    pub items: usize,
}

/// A value that is stored in [`Column::Rest`].
pub trait Field: Sized {
    fn put(&self, output: &mut FieldWriter);
    fn get(input: &mut FieldReader<'_>) -> Parsed<Self>;
}

/// A type that is stored as one number: how to get the number, and how to get the value back.
macro_rules! numbers {
    ($($type:ty: |$value:ident| $put:expr, |$number:ident, $input:pat_param| $get:expr;)+) => {$(
        impl Field for $type {
            fn put(&self, output: &mut FieldWriter) {
                let $value = *self;
                output.columns.put(Column::Rest, $put);
            }

            fn get(input: &mut FieldReader<'_>) -> Parsed<Self> {
                let $number = input.columns.get(Column::Rest)?;
                let $input = input;
                $get
            }
        }
    )+};
}

pub fn listed<T: Copy>(list: &[T], position: u64) -> Parsed<T> {
    list.get(narrow::<usize>(position)?).copied().ok_or(Malformed)
}

numbers! {
    u64: |value| value, |number, _| Ok(number);
    u32: |value| value.into(), |number, _| narrow(number);
    u16: |value| value.into(), |number, _| narrow(number);
    bool: |value| value.into(), |number, _| listed(&[false, true], number);
    f64: |value| value.to_bits(), |number, _| Ok(f64::from_bits(number));
    Slot: |slot| slot.0.into(), |number, _| narrow(number).map(Slot);
    DeviceId: |id| id.0.into(), |number, _| narrow(number).map(DeviceId);
    ThreadId: |id| id.0.into(), |number, _| narrow(number).map(ThreadId);
    FileId: |id| id.0.into(), |number, _| narrow(number).map(FileId);
    StackId: |id| id.0.into(), |number, _| narrow(number).map(StackId);
    Op: |kind| kind.index() as u64, |number, input| listed(&input.kinds.ops, number);
    Origin: |kind| kind.index() as u64, |number, input| listed(&input.kinds.origins, number);
    Loss: |kind| kind.index() as u64, |number, input| listed(&input.kinds.losses, number);
    CallKind: |kind| kind.index() as u64, |number, input| listed(&input.kinds.calls, number);
    Timing: |timing| match timing { Timing::Whole => 0, Timing::Total => 1, Timing::Unknown => 2 },
        |number, _| listed(&[Timing::Whole, Timing::Total, Timing::Unknown], number);
}

/// A struct that is stored as its fields, in the order given.
macro_rules! records {
    ($($type:ident { $($field:ident),+ })+) => {$(
        impl Field for $type {
            fn put(&self, output: &mut FieldWriter) {
                $(self.$field.put(output);)+
            }

            fn get(input: &mut FieldReader<'_>) -> Parsed<Self> {
                Ok(Self { $($field: Field::get(input)?),+ })
            }
        }
    )+};
}

records! {
    Device { id, name, mapper, disk, below, link }
    PcieLink { address, gigatransfers, lanes, max_gigatransfers, max_lanes, bytes_per_second }
    Process { pid, born }
    Thread { id, tid, comm, process, process_comm, ancestors, cgroup, kernel, own }
    File { id, path, device }
    Stack { kernel, user, truncated }
    Frame { function, module, offset, file, line }
    Reading { name, scope, unit, value, unavailable, multiplexed }
    Audit { checked, differences }
    Difference { device, op, count, diskstats_count, bytes, diskstats_bytes }
    Prior { age, device, retries }
    RequestTemplate { device, op, origin, owner, flusher, file, via }
    CallTemplate { thread, kind, file, source, failed, direct, has_bytes, has_stack }
}

impl Field for Name {
    fn put(&self, output: &mut FieldWriter) {
        output.columns.put_text(self);
    }

    fn get(input: &mut FieldReader<'_>) -> Parsed<Self> {
        input.columns.get_text().map(Arc::from)
    }
}

impl<T: Field> Field for Option<T> {
    fn put(&self, output: &mut FieldWriter) {
        self.is_some().put(output);
        if let Some(value) = self {
            value.put(output);
        }
    }

    fn get(input: &mut FieldReader<'_>) -> Parsed<Self> {
        bool::get(input)?.then(|| T::get(input)).transpose()
    }
}

impl<T: Field> Field for Vec<T> {
    fn put(&self, output: &mut FieldWriter) {
        output.items += self.len();
        (self.len() as u64).put(output);
        self.iter().for_each(|item| item.put(output));
    }

    fn get(input: &mut FieldReader<'_>) -> Parsed<Self> {
        let length = narrow(u64::get(input)?)?;
        input.items = input.items.saturating_add(length);
        require(input.items <= MAX_ITEMS)?;
        let mut list = Vec::with_capacity(length);
        for _ in 0..length {
            list.push(T::get(input)?);
        }
        Ok(list)
    }
}
