//! Which devices and operations each wait is for, so that `--device` and `--op` can select waits.
//!
//! A wait is for the requests that its thread has open, for as long as each is open: so a mirrored
//! write waits for the fast disk only briefly. If the thread has none open, the wait is for the
//! device of its file.

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::Measure;
use super::thread_history::{PackedId, StretchFacts};
use crate::model::{
    AwaitedSetId, CallKind, Cause, DeviceId, FileId, NoteId, Op, Origin, Request, ThreadId,
};

/// A device and an operation that a wait is for. The operation is `None` if it is unknown.
pub type AwaitedDevice = (DeviceId, Option<Op>);

/// Kept only for a run that selects or itemises by device and operation.
#[derive(Default)]
pub struct AwaitedDevices {
    of_thread: FxHashMap<ThreadId, Requester>,
    /// One thread may wait in libaio or io_uring for what another has submitted.
    of_process: FxHashMap<usize, Requester>,
    /// For an output that itemises waits: each set of awaited devices, in the order of its id.
    numbered: Option<IndexSet<Vec<AwaitedDevice>, FxBuildHasher>>,
    /// How many of the `numbered` sets the output has been given.
    reported: usize,
}

#[derive(Default)]
struct Requester {
    /// How many requests are open for each device and operation.
    open: Vec<(AwaitedDevice, u32)>,
    latest: Option<AwaitedDevice>,
    /// For a process: the threads that may still be asleep in libaio or io_uring.
    sleepers: Vec<ThreadId>,
}

impl Requester {
    /// Counts a request that opens or ends. Returns whether the set of awaited devices has changed.
    fn count(&mut self, device_op: AwaitedDevice, opens: bool) -> bool {
        let before = self.open.len();
        match self.open.iter_mut().find(|(known, _)| *known == device_op) {
            Some((_, count)) if opens => *count += 1,
            Some((_, count)) => *count -= 1,
            None => self.open.extend(opens.then_some((device_op, 1))),
        }
        self.open.retain(|&(_, count)| count > 0);
        self.open.len() != before
    }

    fn open(&self) -> Vec<AwaitedDevice> {
        self.open.iter().map(|&(device_op, _)| device_op).collect()
    }
}

impl AwaitedDevices {
    pub fn numbering() -> Self {
        Self { numbered: Some(IndexSet::default()), ..Self::default() }
    }

    pub fn take_new(&mut self) -> Vec<Vec<AwaitedDevice>> {
        let new = Vec::from_iter(self.numbered.iter().flatten().skip(self.reported).cloned());
        self.reported += new.len();
        new
    }

    pub fn forget(&mut self, thread: ThreadId) {
        self.of_thread.remove(&thread);
    }

    fn number(&mut self, mut awaited: Vec<AwaitedDevice>) -> AwaitedSetId {
        awaited.sort_unstable();
        awaited.dedup();
        let room = usize::from(u16::MAX - AwaitedSetId::FIRST);
        let index = self.numbered.as_mut().and_then(|all| match all.len() < room {
            true => Some(all.insert_full(awaited).0),
            false => all.get_index_of(&awaited),
        });
        index.map_or(AwaitedSetId::SELECTED, |index| {
            AwaitedSetId(index as u16 + AwaitedSetId::FIRST)
        })
    }
}

impl Measure {
    /// A request has begun, or ended. `is_flush_only` says that it came with no data, only to flush.
    #[inline(never)]
    pub(super) fn count_awaited(
        &mut self,
        request: &Request,
        process: Option<usize>,
        is_flush_only: bool,
        opens: bool,
    ) {
        let Some(all) = &mut self.awaited else { return };
        let own = (request.device, Some(request.op));
        let flush =
            (is_flush_only && request.op == Op::Write).then_some((request.device, Some(Op::Flush)));
        let count = |requester: &mut Requester| {
            requester.latest = if request.via.is_none() { Some(own) } else { requester.latest };
            let changed = requester.count(own, opens);
            let changed = flush.is_some_and(|flush| requester.count(flush, opens)) || changed;
            // The time from the end of its last request to its wake-up is charged to that request.
            changed && !requester.open.is_empty()
        };
        // Whoever dirtied pages does not wait for another thread's writeback of them.
        let is_written_back = matches!(request.origin, Origin::Writeback | Origin::Sync);
        let owner = request.owner.filter(|_| request.flusher.is_none() || !is_written_back);
        let mut affected = Vec::new();
        for thread in owner.into_iter().chain(request.flusher) {
            if self.threads.get(Some(thread)).is_some()
                && count(all.of_thread.entry(thread).or_default())
            {
                affected.push(thread);
            }
        }
        if let Some(requester) = process.map(|process| all.of_process.entry(process).or_default())
            && count(requester)
        {
            affected.append(&mut requester.sleepers);
        }
        affected.into_iter().for_each(|thread| self.update_awaited(thread));
    }

    /// Works out anew which devices a thread is waiting for, if it is waiting.
    #[inline(never)]
    pub(super) fn update_awaited(&mut self, thread: ThreadId) {
        let (Some(all), Some(state)) = (&mut self.awaited, self.threads.get(Some(thread))) else {
            return;
        };
        let Some(wait) =
            state.timeline.present(self.now).filter(|stretch| stretch.cause.is_stall())
        else {
            return;
        };
        let (mut open, latest) =
            all.of_thread.get(&thread).map(|own| (own.open(), own.latest)).unwrap_or_default();
        if wait.cause == Cause::Async {
            let process = all.of_process.entry(state.process).or_default();
            if !process.sleepers.contains(&thread) {
                process.sleepers.push(thread);
            }
            if open.is_empty() {
                open = process.open();
            }
        }
        let awaited = self.awaited_devices(wait.cause, &wait.facts, open, latest);
        let is_selected = awaited.iter().any(|&device_op| self.selects(device_op));
        let Some(all) = &mut self.awaited else { return };
        let number = if is_selected { all.number(awaited) } else { AwaitedSetId::NONE };
        self.threads.set_awaited(self.now, thread, number);
    }

    pub fn selects(&self, (device, op): AwaitedDevice) -> bool {
        let ops = &self.run.filter.ops;
        self.devices.is_selected(Some(device))
            && (ops.is_empty() || op.is_some_and(|op| ops.contains(&op)))
    }

    /// `open` has the devices of the thread's own open requests, and `latest` that of its latest
    /// request.
    fn awaited_devices(
        &self,
        cause: Cause,
        facts: &StretchFacts,
        mut open: Vec<AwaitedDevice>,
        latest: Option<AwaitedDevice>,
    ) -> Vec<AwaitedDevice> {
        let of_file = |id: PackedId| self.files.get(id.get(FileId))?.device;
        let named = self.note(facts.note.get(NoteId)).and_then(|note| note.device);
        let device = match cause {
            Cause::Swap | Cause::CpuLimit | Cause::CpuQueue => None,
            Cause::Memory => of_file(facts.subject),
            _ => named.or(of_file(facts.subject)).or(of_file(facts.file)),
        };
        let stack = device.map(|device| self.devices.stack(device)).unwrap_or_default();
        let awaits_own = matches!(
            cause,
            Cause::Disk | Cause::Async | Cause::IoLimit | Cause::Swap | Cause::Memory
        );
        if awaits_own && !open.is_empty() {
            if open.iter().any(|(device, _)| stack.contains(device)) {
                open.retain(|(device, _)| stack.contains(device));
            }
            return open;
        }
        if stack.is_empty() {
            // Under a throttle the thread's next request is being held back. Otherwise the device
            // must be busy to be awaited.
            let is_busy = |&(device, _): &AwaitedDevice| {
                self.devices.get(device).is_some_and(|state| state.depth.value() > 0)
            };
            let is_plausible = |device_op: &AwaitedDevice| {
                cause == Cause::IoLimit || (cause.is_on_device() && is_busy(device_op))
            };
            return latest.filter(is_plausible).into_iter().collect();
        }
        let op = match facts.call {
            _ if matches!(cause, Cause::Journal | Cause::Dirty) => Some(Op::Write),
            Some(call) if call.is_write() || call.is_sync() => Some(Op::Write),
            Some(call) if call.is_read() || call == CallKind::PageFault => Some(Op::Read),
            _ => None,
        };
        stack.into_iter().map(|device| (device, op)).collect()
    }
}
