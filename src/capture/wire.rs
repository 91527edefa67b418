//! The generated skeleton, and safe ways to read the records that bpf/shared.h includes.

use plain::Plain;

use crate::model::{Name, Nanos, Op, Origin, RAW_STATUS, WakeKind};

#[allow(
    warnings,
    clippy::all,
    clippy::undocumented_unsafe_blocks,
    reason = "libbpf-cargo generates it"
)]
mod skeleton {
    include!(concat!(env!("OUT_DIR"), "/iowatch.skel.rs"));
}

pub use skeleton::types::{
    address_record, any_record, awaits_mark, bio_complete_record, call_args, call_flag,
    call_record, casts, cgroup_record, complete_flag, complete_record, completion_only_record,
    connection, cpu_record, cpu_state, dirty_record, disk_record, features, file_record,
    fork_record, found_request, frames_record, function_role, hold_kind, hold_record, id_bucket,
    limit, loss, maps_record, module_fields, op, origin, owner, pending, pending_record,
    record_kind, remap_record, reply_flag, reply_record, reply_row, request_record, schedule,
    settings, shared_header, sleep_kind, stack_record, stamp_bits, start_flag, start_record,
    summed_thread, summed_thread_record, switch_flag, switch_record, task_record, task_state,
    thread_record, totals, totals_key, totals_part, wait_facts, wait_mark, wait_record, wake_kind,
    wake_record, works_for_record,
};
pub use skeleton::{IowatchSkel, IowatchSkelBuilder, OpenIowatchSkel};

macro_rules! plain {
    ($($wire:ty),+) => {$(
        // SAFETY: it is repr(C) and made only of integers, so any bytes are a valid value.
        unsafe impl Plain for $wire {}
    )+};
}

plain!(
    shared_header,
    thread_record,
    cgroup_record,
    disk_record,
    file_record,
    completion_only_record,
    maps_record,
    stack_record,
    frames_record,
    address_record,
    connection,
    owner,
    task_record
);
plain!(
    any_record,
    start_record,
    request_record,
    complete_record,
    bio_complete_record,
    remap_record,
    works_for_record
);
plain!(
    switch_record,
    wake_record,
    wait_record,
    hold_record,
    cpu_record,
    fork_record,
    dirty_record,
    call_record,
    reply_record,
    totals,
    totals_key,
    pending,
    pending_record,
    summed_thread,
    summed_thread_record
);

/// A slot of a CPU's ring.
pub type Words = [u64; size_of::<any_record>() / 8];

macro_rules! records {
    ($($variant:ident($wire:ty) = $kind:ident,)+) => {
        /// A record of a CPU's ring.
        #[derive(Clone, Copy, Debug)]
        #[allow(dead_code, reason = "a gap holds only its time, which the merge has read")]
        pub enum Record { $($variant($wire),)+ }

        impl Record {
            #[inline(always)]
            pub fn read(words: &Words) -> Option<Self> {
                // SAFETY: integers have no padding.
                let bytes = unsafe { plain::as_bytes(&words[..]) };
                match record_kind(read::<any_record>(bytes)?.kind.into()) {
                    $(record_kind::$kind => read(bytes).map(Self::$variant),)+
                    _ => None,
                }
            }

            /// The record as a program would write it at `time`, but without the lap.
            pub fn write(self, time: Nanos) -> Words {
                let mut words = Words::default();
                match self {$(
                    Self::$variant(mut record) => {
                        (record.time, record.kind) = (time, record_kind::$kind.0 as u8);
                        // SAFETY: bpf/shared.h allows no padding, and any bytes are valid integers.
                        unsafe {
                            let bytes = plain::as_bytes(&record);
                            plain::as_mut_bytes(&mut words[..])[..bytes.len()].copy_from_slice(bytes);
                        }
                    }
                )+}
                words
            }
        }
    };
}

records! {
    Start(start_record) = RECORD_START,
    Issue(request_record) = RECORD_ISSUE,
    Complete(complete_record) = RECORD_COMPLETE,
    Requeue(request_record) = RECORD_REQUEUE,
    Merge(request_record) = RECORD_MERGE,
    BioStart(start_record) = RECORD_BIO_START,
    BioComplete(bio_complete_record) = RECORD_BIO_COMPLETE,
    Remap(remap_record) = RECORD_REMAP,
    Extent(start_record) = RECORD_EXTENT,
    WorksFor(works_for_record) = RECORD_WORKS_FOR,
    Switch(switch_record) = RECORD_SWITCH,
    Wake(wake_record) = RECORD_WAKE,
    Wait(wait_record) = RECORD_WAIT,
    Hold(hold_record) = RECORD_HOLD,
    Cpu(cpu_record) = RECORD_CPU,
    Fork(fork_record) = RECORD_FORK,
    Dirty(dirty_record) = RECORD_DIRTY,
    Call(call_record) = RECORD_CALL,
    Reply(reply_record) = RECORD_REPLY,
    Gap(any_record) = RECORD_GAP,
}

/// `None` if `bytes` is too short.
#[inline(always)]
pub fn read<T: Plain + Default>(bytes: &[u8]) -> Option<T> {
    let mut value = T::default();
    plain::copy_from_bytes(&mut value, bytes).ok().map(|()| value)
}

#[inline]
pub fn to_op(field: impl Into<u32>) -> Op {
    match op(field.into()) {
        op::OP_READ => Op::Read,
        op::OP_FLUSH => Op::Flush,
        op::OP_DISCARD => Op::Discard,
        _ => Op::Write,
    }
}

#[inline]
pub fn to_origin(field: u8) -> Origin {
    match origin(u32::from(field) & start_flag::START_ORIGIN_MASK.0) {
        origin::ORIGIN_DIRECT => Origin::Direct,
        origin::ORIGIN_READ => Origin::Read,
        origin::ORIGIN_READAHEAD => Origin::Readahead,
        origin::ORIGIN_SYNC => Origin::Sync,
        origin::ORIGIN_WRITEBACK => Origin::Writeback,
        origin::ORIGIN_JOURNAL => Origin::Journal,
        origin::ORIGIN_METADATA => Origin::Metadata,
        origin::ORIGIN_SWAP => Origin::Swap,
        origin::ORIGIN_DISCARD => Origin::Discard,
        origin::ORIGIN_RESYNC => Origin::Resync,
        _ => Origin::Other,
    }
}

impl wait_facts {
    #[inline]
    pub fn has(&self, mark: wait_mark) -> bool {
        u32::from(self.marks) & mark.0 != 0
    }

    /// For the marks of an interruptible sleep.
    #[inline]
    pub fn awaits(&self, mark: awaits_mark) -> bool {
        u32::from(self.marks) & mark.0 != 0
    }
}

impl connection {
    /// When its open request arrived; 0 if it has none.
    pub fn since(&self) -> Nanos {
        if self.is_read() { self.request_arrived } else { self.arrived }
    }

    pub fn is_read(&self) -> bool {
        self.request_arrived != 0
    }
}

impl reply_record {
    pub fn has(&self, flag: reply_flag) -> bool {
        u32::from(self.flags) & flag.0 != 0
    }
}

#[inline]
pub fn to_wake_kind(field: u16) -> WakeKind {
    match wake_kind(field.into()) {
        wake_kind::WAKE_BROADCAST => WakeKind::Broadcast,
        wake_kind::WAKE_NO_ANSWER => WakeKind::NoAnswer,
        _ => WakeKind::Plain,
    }
}

impl start_record {
    #[inline]
    pub fn has(&self, flag: start_flag) -> bool {
        u32::from(self.flags) & flag.0 != 0
    }
}

impl cgroup_record {
    /// `None` if none of it could be read.
    pub fn path(&self) -> Option<String> {
        Some(path(&self.path, self.path_bytes, self.path_whole)).filter(|path| path != "…")
    }
}

impl complete_record {
    #[inline]
    pub fn has(&self, flag: complete_flag) -> bool {
        u32::from(self.flags) & flag.0 != 0
    }

    #[inline]
    pub fn op(&self) -> Op {
        to_op(u32::from(self.flags) & complete_flag::COMPLETE_OP_MASK.0)
    }
}

impl switch_record {
    #[inline]
    pub fn has(&self, flag: switch_flag) -> bool {
        u32::from(self.flags) & flag.0 != 0
    }
}

impl call_record {
    #[inline]
    pub fn has(&self, flag: call_flag) -> bool {
        u32::from(self.flags) & flag.0 != 0
    }
}

impl found_request {
    /// The request as it was at an earlier time; `None` if it had not begun then.
    pub fn as_at(self, time: Nanos) -> Option<Self> {
        let earlier = self.time.checked_sub(time)?;
        let then = |field| Some(to_age(age(field)?.checked_sub(earlier)?));
        let (age, device_age) = (then(self.age)?, then(self.device_age).unwrap_or(0));
        Some(Self { time, age, device_age, ..self })
    }
}

/// The errno of a completion's status.
#[inline]
pub fn errno(status: u8) -> u16 {
    /// The block statuses that every kernel numbers alike.
    const ERRNOS: [i32; 14] = {
        use libc::*;
        [
            0, EOPNOTSUPP, ETIMEDOUT, ENOSPC, ENOLINK, EREMOTEIO, EBADE, ENODATA, EILSEQ, ENOMEM,
            EIO, EREMCHG, EAGAIN, EBUSY,
        ]
    };
    match ERRNOS.get(usize::from(status)) {
        Some(&errno) => errno as u16,
        // Linux 5.15 passes a negative errno instead.
        None if status >= 128 => 256 - u16::from(status),
        None => RAW_STATUS + u16::from(status),
    }
}

const COARSE_AGE: u32 = 1 << limit::AGE_BITS.0;

/// Decodes a record's age field.
#[inline]
pub fn age(field: u32) -> Option<Nanos> {
    match field.checked_sub(COARSE_AGE) {
        Some(steps) => Some(Nanos::from(steps) << limit::AGE_SHIFT.0),
        None => field.checked_sub(1).map(Nanos::from),
    }
}

/// Encodes an age field, as `age_since` in bpf/disks.h does.
pub fn to_age(age: Nanos) -> u32 {
    let fine = u32::try_from(age + 1).ok().filter(|&field| field < COARSE_AGE);
    fine.unwrap_or(COARSE_AGE | (age >> limit::AGE_SHIFT.0) as u32)
}

/// A device number as the kernel packs it.
pub fn number(dev: u32) -> (u32, u32) {
    (dev >> 20, dev & 0xf_ffff)
}

/// A NUL-terminated name.
pub fn name(bytes: &[u8]) -> Name {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into()
}

/// A list of components, last first, as a path. One that lacks its start begins with `…`.
pub fn path(components: &[u8], length: u32, whole: impl Into<u32>) -> String {
    let components = components.get(..length as usize).unwrap_or_default();
    let mut path = String::from(if whole.into() == 0 { "…" } else { "" });
    for component in components.rsplit(|&byte| byte == 0).filter(|component| !component.is_empty())
    {
        path.push('/');
        path.push_str(&String::from_utf8_lossy(component));
    }
    if path.is_empty() { "/".into() } else { path }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_put_back_in_order() {
        assert_eq!(path(b"c\0b\0a\0junk", 6, 1_u32), "/a/b/c");
        assert_eq!(path(b"c\0b\0", 4, 0_u32), "…/b/c");
        assert_eq!(path(b"", 0, 1_u32), "/");
    }

    #[test]
    fn every_op_and_origin_of_the_model_has_a_value_here() {
        use crate::model::Kind;
        let all = 0..=u8::MAX;
        assert!(Op::ALL.iter().all(|&kind| all.clone().any(|it| to_op(it) == kind)));
        assert!(Origin::ALL.iter().all(|&kind| all.clone().any(|it| to_origin(it) == kind)));
    }

    #[test]
    fn an_age_is_exact_for_two_seconds_and_close_for_hours() {
        assert_eq!(
            [0, 1, 2_000_000_001].map(|it| age(to_age(it))),
            [0, 1, 2_000_000_001].map(Some)
        );
        for long in [(1 << 31) - 1, 1 << 31, 30_000_000_000_123] {
            assert!(long - age(to_age(long)).unwrap() < 17_000, "{long}");
        }
        assert_eq!(age(0), None);
    }

    #[test]
    fn statuses_become_errnos() {
        assert_eq!([0, 10, 7, -5i8 as u8, 17].map(errno), [0, 5, 61, 5, RAW_STATUS + 17]);
    }
}
