//! Works out the reason and the cause of a sleep, from the facts that the programs gathered.

use rustc_hash::FxHashMap;

use super::cause_details::{NoteCache, NoteKey};
use super::emitter::Emitter;
use super::host::Host;
use super::names::Names;
use super::reclaims::Reclaims;
use super::sleep_stacks::StackSigns;
use crate::capture::syscalls::call_of_wait;
use crate::capture::wire::{
    self, awaits_mark, hold_kind, limit, sleep_kind, wait_facts, wait_mark,
};
use crate::host::limits::Limit;
use crate::model::{
    Awaits, COMPACTION, CallKind, Cause, Evidence, Frame, Hold, Name, Reason, Site,
};

#[derive(Default)]
pub struct WaitClassifier {
    /// Indexed as the programs index their table: by key modulo `KNOWN_FRAMES`.
    stacks: FxHashMap<u32, (u32, StackSigns)>,
    pub notes: NoteCache,
    reclaims: Reclaims,
}

/// What a sleep is for.
#[derive(Default)]
pub struct Diagnosis {
    pub reason: Option<Reason>,
    pub site: Site,
    /// The throttle that the thread waits for whenever the device has none of its requests.
    pub throttle: Option<Hold>,
}

/// A sleep, with what the decoder knows of its thread.
pub struct SleepFacts<'a> {
    pub tid: u32,
    pub how: sleep_kind,
    pub facts: &'a wait_facts,
    /// Its latest request, since it last woke, was for swap.
    pub swapping: bool,
}

impl WaitClassifier {
    pub fn add_stack(&mut self, key: u32, frames: &[Frame]) {
        self.stacks.insert(key % limit::KNOWN_FRAMES.0, (key, StackSigns::of(frames)));
    }

    #[inline]
    pub fn diagnose(
        &mut self,
        sleep: &SleepFacts,
        names: &mut Names,
        host: &mut dyn Host,
        out: &mut Emitter,
    ) -> Diagnosis {
        let facts = sleep.facts;
        let mut site = Site {
            call: call_of_wait(facts.call),
            file: names.files.id(facts.file),
            ..Site::default()
        };
        let reason = match sleep.how {
            sleep_kind::SLEEP_IO => Some(Reason::Disk),
            sleep_kind::SLEEP_BLOCKED => Some(Reason::Other),
            sleep_kind::SLEEP_ASYNC => Some(Reason::Async),
            sleep_kind::SLEEP_MAYBE_FILE => None,
            sleep_kind::SLEEP_STOPPED => {
                return Diagnosis {
                    site: self.stop(facts, names, host, out),
                    ..Diagnosis::default()
                };
            }
            _ => {
                site.object = (facts.subject ^ facts.subject >> 32) as u32;
                if facts.marks != 0 {
                    self.add_evidence(&mut site, facts, names, host, out);
                }
                return Diagnosis { site, ..Diagnosis::default() };
            }
        };
        let mut diagnosis = Diagnosis { reason, site, throttle: None };
        if facts.frames != 0
            || sleep.swapping
            || u32::from(facts.marks) & !wait_mark::MARK_DIRECT.0 != 0
        {
            self.find_cause(sleep, &mut diagnosis, names, host, out);
        }
        diagnosis
    }

    #[inline(never)]
    fn stop(
        &mut self,
        facts: &wait_facts,
        names: &mut Names,
        host: &mut dyn Host,
        out: &mut Emitter,
    ) -> Site {
        let signal = match facts.subject as i32 {
            libc::SIGSTOP => Some("SIGSTOP"),
            libc::SIGTSTP => Some("SIGTSTP"),
            libc::SIGTTIN => Some("SIGTTIN"),
            libc::SIGTTOU => Some("SIGTTOU"),
            _ => None,
        };
        let key = NoteKey {
            signal,
            frozen: names.pseudo_owners.path(facts.device),
            ..NoteKey::default()
        };
        let note = self.notes.find(key, None, names, host, out);
        let holder = names.threads.recent(facts.party);
        Site { cause: Some(Cause::Stopped), note, holder, ..Site::default() }
    }

    /// Adds what an interruptible sleep waits for.
    #[inline(never)]
    fn add_evidence(
        &mut self,
        site: &mut Site,
        facts: &wait_facts,
        names: &mut Names,
        host: &mut dyn Host,
        out: &mut Emitter,
    ) {
        let kinds = [
            (awaits_mark::AWAITS_MUTEX, Awaits::Mutex),
            (awaits_mark::AWAITS_CLIENT, Awaits::Client),
            (awaits_mark::AWAITS_ROOM, Awaits::Reader),
            (awaits_mark::AWAITS_ANSWER, Awaits::Answer),
        ];
        let address = names.addresses.get(facts.device).cloned();
        site.evidence = Evidence {
            awaits: kinds.into_iter().find(|&(mark, _)| facts.awaits(mark)).map(|(_, kind)| kind),
            is_handling_request: facts.awaits(awaits_mark::AWAITS_WITH_OPEN_REQUEST),
            is_sole: facts.awaits(awaits_mark::AWAITS_NOTHING_ELSE),
            is_again: facts.awaits(awaits_mark::AWAITS_AGAIN),
            is_local: address.as_ref().is_some_and(|address| address.is_local),
        };
        site.holder = names.threads.get(facts.party).map(|known| known.id);
        let key = NoteKey { address: address.map(|address| address.name), ..NoteKey::default() };
        site.note = self.notes.find(key, None, names, host, out);
    }

    #[inline(never)]
    fn find_cause(
        &mut self,
        sleep: &SleepFacts,
        Diagnosis { reason, site, throttle }: &mut Diagnosis,
        names: &mut Names,
        host: &mut dyn Host,
        out: &mut Emitter,
    ) {
        let (facts, no_signs) = (sleep.facts, StackSigns::default());
        let stack = self.stacks.get(&(facts.frames % limit::KNOWN_FRAMES.0));
        let stack =
            stack.filter(|(key, _)| *key == facts.frames).map_or(&no_signs, |(_, signs)| signs);
        if sleep.how == sleep_kind::SLEEP_BLOCKED || stack.reason == Some(Reason::Dirty) {
            *reason = stack.reason.or(*reason);
        }
        let Some(cause) = cause_of(sleep, *reason, site.call, stack) else { return };
        site.cause = Some(cause).filter(|&cause| Some(cause) != reason.map(Reason::cause));
        site.subject = names.files.id(facts.subject);

        let waiter = names.threads.get(sleep.tid).map(|known| known.thread.clone());
        let (waiter, own) = (waiter.as_deref(), waiter.as_ref().and_then(|it| it.cgroup.clone()));
        let party = |mark| facts.has(mark).then(|| names.pseudo_owners.path(facts.party));
        let (throttled, full) = (party(wait_mark::MARK_THROTTLED), party(wait_mark::MARK_AT_LIMIT));
        let name = stack
            .cause
            .filter(|&(by_stack, _)| by_stack == cause)
            .map(|(_, name)| name)
            .filter(|name| !name.is_empty());
        let marked = |mark| facts.has(mark).then_some(facts.device);
        let others = [wait_mark::MARK_FROZEN, wait_mark::MARK_SUSPENDED, wait_mark::MARK_REMOTE];
        let is_throttled_disk = !others.into_iter().any(|mark| facts.has(mark));
        let throttle_kind = Limit::Throttle(is_throttled_disk.then(|| wire::number(facts.device)));
        let mut key = NoteKey::default();
        match cause {
            Cause::Frozen => {
                (key.mounted, key.device) = (marked(wait_mark::MARK_FROZEN), Some(facts.device))
            }
            Cause::IoLimit => {
                let kind = if name == Some("io.cost") { Limit::Cost } else { Limit::Latency };
                key.limit = Some((kind, own, name.or(Some("io.latency or io.cost"))));
            }
            Cause::Dirty => key.limit = throttled.clone().map(|it| (throttle_kind, it, None)),
            Cause::Swap | Cause::Memory => {
                let binding =
                    full.filter(|_| self.reclaims.limit_binds(facts.party, out.now, host));
                key.limit = binding.map(|it| (Limit::Memory, it, None));
                key.function = name.map(Name::from);
            }
            Cause::RemoteFs => {
                (key.mounted, key.filesystem) = (marked(wait_mark::MARK_REMOTE), name)
            }
            Cause::Lock => {
                key.lock = lock_of(facts, site.call, sleep.how).or(name);
                key.function = stack.function.clone().filter(|_| reason.is_some());
                key.mounted = marked(wait_mark::MARK_REMOTE);
                if facts.has(wait_mark::MARK_HOLDER) {
                    site.holder = names.threads.find_or_infer(facts.party, host, out);
                }
            }
            Cause::Other => key.function = stack.function.clone(),
            _ => {}
        }
        site.note = self.notes.find(key, waiter, names, host, out);
        let waits_for_bios = matches!(sleep.how, sleep_kind::SLEEP_IO | sleep_kind::SLEEP_ASYNC)
            && !matches!(cause, Cause::Frozen | Cause::IoLimit | Cause::RemoteFs | Cause::Dirty);
        if let Some(cgroup) = throttled.filter(|_| waits_for_bios) {
            let key = NoteKey { limit: Some((throttle_kind, cgroup, None)), ..NoteKey::default() };
            let note = self.notes.find(key, waiter, names, host, out);
            *throttle = Some(Hold { cause: Cause::IoLimit, note });
        }
    }

    /// Describes reclaim or a quota. `cgroup` is the id of the cgroup whose limit caused it, or 0.
    pub fn hold(
        &mut self,
        kind: hold_kind,
        cgroup: u32,
        names: &mut Names,
        host: &mut dyn Host,
        out: &mut Emitter,
    ) -> Option<Hold> {
        let (cause, bound) = match kind {
            hold_kind::HOLD_RECLAIM | hold_kind::HOLD_COMPACTION => (Cause::Memory, Limit::Memory),
            hold_kind::HOLD_QUOTA => (Cause::CpuLimit, Limit::Quota),
            _ => return None,
        };
        if bound == Limit::Memory && cgroup != 0 {
            self.reclaims.limit_was_hit(cgroup, out.now);
        }
        let key = NoteKey {
            limit: (cgroup != 0).then(|| (bound, names.pseudo_owners.path(cgroup), None)),
            function: (kind == hold_kind::HOLD_COMPACTION).then(|| COMPACTION.into()),
            ..NoteKey::default()
        };
        Some(Hold { cause, note: self.notes.find(key, None, names, host, out) })
    }
}

/// `None` for an interruptible sleep that proves to be no wait.
fn cause_of(
    sleep: &SleepFacts,
    reason: Option<Reason>,
    call: Option<CallKind>,
    stack: &StackSigns,
) -> Option<Cause> {
    let (has, by_stack) = (|mark| sleep.facts.has(mark), stack.cause.map(|(cause, _)| cause));
    let Some(reason) = reason else {
        let locks = matches!(call, Some(CallKind::Flock | CallKind::Fcntl));
        // NFS waits interruptibly only between its requests, for the lock to be released.
        let by_stack = by_stack.filter(|_| !locks || stack.cause != Some((Cause::RemoteFs, "nfs")));
        return by_stack.or(locks.then_some(Cause::Lock));
    };
    if reason == Reason::Async {
        return Some(Cause::Async);
    }
    let locks = by_stack == Some(Cause::Lock)
        || has(wait_mark::MARK_HOLDER)
        || lock_of(sleep.facts, call, sleep.how).is_some();
    let signs = [
        (Cause::Frozen, has(wait_mark::MARK_FROZEN) || (has(wait_mark::MARK_SUSPENDED) && !locks)),
        (Cause::Swap, sleep.swapping && reason == Reason::Disk),
        (Cause::Memory, has(wait_mark::MARK_MEMSTALL) || has(wait_mark::MARK_RECLAIMING)),
        (Cause::Memory, has(wait_mark::MARK_REFAULT)),
        (Cause::RemoteFs, has(wait_mark::MARK_PAGE) && has(wait_mark::MARK_REMOTE)),
        (Cause::Lock, locks),
    ];
    let signs = signs.into_iter().filter(|&(_, holds)| holds).map(|(cause, _)| cause);
    signs.chain(by_stack).chain([reason.cause()]).min()
}

/// The kind of lock, if the facts show it.
fn lock_of(facts: &wait_facts, call: Option<CallKind>, how: sleep_kind) -> Option<&'static str> {
    match call.filter(|_| how == sleep_kind::SLEEP_MAYBE_FILE) {
        Some(CallKind::Flock) => Some("flock"),
        Some(CallKind::Fcntl) => Some("fcntl"),
        _ if facts.has(wait_mark::MARK_INODE_LOCK) => Some("inode"),
        _ => facts.has(wait_mark::MARK_ADDRESS_SPACE).then_some("address space"),
    }
}
