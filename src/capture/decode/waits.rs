//! Works out the reason and the cause of a sleep, from the facts that the programs gathered.

use rustc_hash::FxHashMap;

use super::host::Host;
use super::names::Names;
use super::notes::{Clues, Notes};
use super::out::Out;
use super::reclaims::Reclaims;
use super::stacks::Reading;
use crate::capture::syscalls::call_of_wait;
use crate::capture::wire::{self, hold_kind, limit, plain_mark, sleep_kind, wait_facts, wait_mark};
use crate::host::limits::Limit;
use crate::model::{
    Awaits, COMPACTION, CallKind, Cause, Evidence, Frame, Hold, Name, Reason, Site,
};

#[derive(Default)]
pub struct Waits {
    /// By the place that the programs give to a stack's key.
    stacks: FxHashMap<u32, (u32, Reading)>,
    pub notes: Notes,
    reclaims: Reclaims,
}

#[derive(Default)]
pub struct Diagnosis {
    pub reason: Option<Reason>,
    pub site: Site,
    /// What holds it whenever the device has none of its requests.
    pub throttle: Option<Hold>,
}

/// A sleep, with what the decoder knows of its thread.
pub struct Sleep<'a> {
    pub tid: u32,
    pub how: sleep_kind,
    pub facts: &'a wait_facts,
    /// Its latest request, since it last woke, was for swap.
    pub swapping: bool,
}

impl Waits {
    pub fn add_stack(&mut self, key: u32, frames: &[Frame]) {
        self.stacks.insert(key % limit::KNOWN_FRAMES.0, (key, Reading::of(frames)));
    }

    #[inline]
    pub fn diagnose(
        &mut self,
        it: &Sleep,
        names: &mut Names,
        host: &mut dyn Host,
        out: &mut Out,
    ) -> Diagnosis {
        let facts = it.facts;
        let mut site = Site {
            call: call_of_wait(facts.call),
            file: names.files.id(facts.file),
            ..Site::default()
        };
        let reason = match it.how {
            sleep_kind::SLEEP_IO => Some(Reason::Disk),
            sleep_kind::SLEEP_BLOCKED => Some(Reason::Other),
            sleep_kind::SLEEP_ASYNC => Some(Reason::Async),
            sleep_kind::SLEEP_DOUBTFUL => None,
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
            || it.swapping
            || u32::from(facts.marks) & !wait_mark::MARK_DIRECT.0 != 0
        {
            self.look_closer(it, &mut diagnosis, names, host, out);
        }
        diagnosis
    }

    #[inline(never)]
    fn stop(
        &mut self,
        facts: &wait_facts,
        names: &mut Names,
        host: &mut dyn Host,
        out: &mut Out,
    ) -> Site {
        let signal = match facts.subject as i32 {
            libc::SIGSTOP => Some("SIGSTOP"),
            libc::SIGTSTP => Some("SIGTSTP"),
            libc::SIGTTIN => Some("SIGTTIN"),
            libc::SIGTTOU => Some("SIGTTOU"),
            _ => None,
        };
        let clues =
            Clues { signal, frozen: names.stand_ins.path(facts.device), ..Clues::default() };
        let note = self.notes.find(clues, None, names, host, out);
        let holder = names.threads.recent(facts.party);
        Site { cause: Some(Cause::Stopped), note, holder, ..Site::default() }
    }

    /// For a plain sleep.
    #[inline(never)]
    fn add_evidence(
        &mut self,
        site: &mut Site,
        facts: &wait_facts,
        names: &mut Names,
        host: &mut dyn Host,
        out: &mut Out,
    ) {
        let kinds = [
            (plain_mark::PLAIN_MUTEX, Awaits::Mutex),
            (plain_mark::PLAIN_TO_CLIENT, Awaits::Client),
            (plain_mark::PLAIN_FULL, Awaits::Reader),
            (plain_mark::PLAIN_ASKED, Awaits::Answer),
        ];
        let address = names.addresses.get(facts.device).cloned();
        site.evidence = Evidence {
            awaits: kinds.into_iter().find(|&(mark, _)| facts.shows(mark)).map(|(_, kind)| kind),
            is_handling_request: facts.shows(plain_mark::PLAIN_IN_HAND),
            is_sole: facts.shows(plain_mark::PLAIN_SOLE),
            is_again: facts.shows(plain_mark::PLAIN_AGAIN),
            is_local: address.as_ref().is_some_and(|address| address.is_local),
        };
        site.holder = names.threads.get(facts.party).map(|known| known.id);
        let clues = Clues { address: address.map(|address| address.name), ..Clues::default() };
        site.note = self.notes.find(clues, None, names, host, out);
    }

    #[inline(never)]
    fn look_closer(
        &mut self,
        it: &Sleep,
        Diagnosis { reason, site, throttle }: &mut Diagnosis,
        names: &mut Names,
        host: &mut dyn Host,
        out: &mut Out,
    ) {
        let (facts, unread) = (it.facts, Reading::default());
        let stack = self.stacks.get(&(facts.frames % limit::KNOWN_FRAMES.0));
        let stack = stack.filter(|(key, _)| *key == facts.frames).map_or(&unread, |(_, it)| it);
        if it.how == sleep_kind::SLEEP_BLOCKED || stack.reason == Some(Reason::Dirty) {
            *reason = stack.reason.or(*reason);
        }
        let Some(cause) = cause_of(it, *reason, site.call, stack) else { return };
        site.cause = Some(cause).filter(|&cause| Some(cause) != reason.map(Reason::cause));
        site.subject = names.files.id(facts.subject);

        let waiter = names.threads.get(it.tid).map(|known| known.thread.clone());
        let (waiter, own) = (waiter.as_deref(), waiter.as_ref().and_then(|it| it.cgroup.clone()));
        let party = |mark| facts.has(mark).then(|| names.stand_ins.path(facts.party));
        let (throttled, full) = (party(wait_mark::MARK_THROTTLED), party(wait_mark::MARK_AT_LIMIT));
        let name =
            stack.cause.filter(|it| it.0 == cause).map(|it| it.1).filter(|it| !it.is_empty());
        let marked = |mark| facts.has(mark).then_some(facts.device);
        let others = [wait_mark::MARK_FROZEN, wait_mark::MARK_SUSPENDED, wait_mark::MARK_REMOTE];
        let is_throttled_disk = !others.into_iter().any(|mark| facts.has(mark));
        let throttle_kind = Limit::Throttle(is_throttled_disk.then(|| wire::number(facts.device)));
        let mut clues = Clues::default();
        match cause {
            Cause::Frozen => {
                (clues.mounted, clues.device) = (marked(wait_mark::MARK_FROZEN), Some(facts.device))
            }
            Cause::IoLimit => {
                let kind = if name == Some("io.cost") { Limit::Cost } else { Limit::Latency };
                clues.limit = Some((kind, own, name.or(Some("io.latency or io.cost"))));
            }
            Cause::Dirty => clues.limit = throttled.clone().map(|it| (throttle_kind, it, None)),
            Cause::Swap | Cause::Memory => {
                let binding =
                    full.filter(|_| self.reclaims.limit_binds(facts.party, out.now, host));
                clues.limit = binding.map(|it| (Limit::Memory, it, None));
                clues.function = name.map(Name::from);
            }
            Cause::RemoteFs => {
                (clues.mounted, clues.filesystem) = (marked(wait_mark::MARK_REMOTE), name)
            }
            Cause::Lock => {
                clues.lock = lock_of(facts, site.call, it.how).or(name);
                clues.function = stack.function.clone().filter(|_| reason.is_some());
                clues.mounted = marked(wait_mark::MARK_REMOTE);
                if facts.has(wait_mark::MARK_HOLDER) {
                    site.holder = names.threads.find_or_infer(facts.party, host, out);
                }
            }
            Cause::Other => clues.function = stack.function.clone(),
            _ => {}
        }
        site.note = self.notes.find(clues, waiter, names, host, out);
        let waits_for_bios = matches!(it.how, sleep_kind::SLEEP_IO | sleep_kind::SLEEP_ASYNC)
            && !matches!(cause, Cause::Frozen | Cause::IoLimit | Cause::RemoteFs | Cause::Dirty);
        if let Some(cgroup) = throttled.filter(|_| waits_for_bios) {
            let clues = Clues { limit: Some((throttle_kind, cgroup, None)), ..Clues::default() };
            let note = self.notes.find(clues, waiter, names, host, out);
            *throttle = Some(Hold { cause: Cause::IoLimit, note });
        }
    }

    /// A hold by the limit of the cgroup with this id, or by none if that is 0.
    pub fn hold(
        &mut self,
        kind: hold_kind,
        cgroup: u32,
        names: &mut Names,
        host: &mut dyn Host,
        out: &mut Out,
    ) -> Option<Hold> {
        let (cause, bound) = match kind {
            hold_kind::HOLD_RECLAIM | hold_kind::HOLD_COMPACTION => (Cause::Memory, Limit::Memory),
            hold_kind::HOLD_QUOTA => (Cause::CpuLimit, Limit::Quota),
            _ => return None,
        };
        if bound == Limit::Memory && cgroup != 0 {
            self.reclaims.limit_was_hit(cgroup, out.now);
        }
        let clues = Clues {
            limit: (cgroup != 0).then(|| (bound, names.stand_ins.path(cgroup), None)),
            function: (kind == hold_kind::HOLD_COMPACTION).then(|| COMPACTION.into()),
            ..Clues::default()
        };
        Some(Hold { cause, note: self.notes.find(clues, None, names, host, out) })
    }
}

/// `None` for an interruptible sleep that proves to be no wait.
fn cause_of(
    it: &Sleep,
    reason: Option<Reason>,
    call: Option<CallKind>,
    stack: &Reading,
) -> Option<Cause> {
    let (has, by_stack) = (|mark| it.facts.has(mark), stack.cause.map(|(cause, _)| cause));
    let Some(reason) = reason else {
        let locks = matches!(call, Some(CallKind::Flock | CallKind::Fcntl));
        // NFS waits interruptibly only between its requests, for the lock to be given up.
        let by_stack = by_stack.filter(|_| !locks || stack.cause != Some((Cause::RemoteFs, "nfs")));
        return by_stack.or(locks.then_some(Cause::Lock));
    };
    if reason == Reason::Async {
        return Some(Cause::Async);
    }
    let locks = by_stack == Some(Cause::Lock)
        || has(wait_mark::MARK_HOLDER)
        || lock_of(it.facts, call, it.how).is_some();
    let signs = [
        (Cause::Frozen, has(wait_mark::MARK_FROZEN) || (has(wait_mark::MARK_SUSPENDED) && !locks)),
        (Cause::Swap, it.swapping && reason == Reason::Disk),
        (Cause::Memory, has(wait_mark::MARK_MEMSTALL) || has(wait_mark::MARK_RECLAIMING)),
        (Cause::Memory, has(wait_mark::MARK_REFAULT)),
        (Cause::RemoteFs, has(wait_mark::MARK_PAGE) && has(wait_mark::MARK_REMOTE)),
        (Cause::Lock, locks),
    ];
    let signs = signs.into_iter().filter(|&(_, holds)| holds).map(|(cause, _)| cause);
    signs.chain(by_stack).chain([reason.cause()]).min()
}

/// The kind of lock, where the facts tell.
fn lock_of(facts: &wait_facts, call: Option<CallKind>, how: sleep_kind) -> Option<&'static str> {
    match call.filter(|_| how == sleep_kind::SLEEP_DOUBTFUL) {
        Some(CallKind::Flock) => Some("flock"),
        Some(CallKind::Fcntl) => Some("fcntl"),
        _ if facts.has(wait_mark::MARK_INODE_LOCK) => Some("inode"),
        _ => facts.has(wait_mark::MARK_ADDRESS_SPACE).then_some("address space"),
    }
}
