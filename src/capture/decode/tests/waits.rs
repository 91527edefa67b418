//! The cause of a sleep, from its facts and its stack.

use super::script::*;
use crate::capture::notices::Notice;
use crate::capture::wire::{
    Record, cgroup_record, hold_kind, hold_record, sleep_kind, switch_flag, switch_record,
    wait_facts, wait_mark, wait_record,
};
use crate::model::{Cause, Event, Frame, Reason};

fn outcome(how: sleep_kind, marks: &[wait_mark], stack: &str) -> Option<(Option<Reason>, Cause)> {
    let script = &mut Script::new(false, &[]);
    let frame = |name: &str| Frame { function: Some(name.into()), ..Frame::default() };
    script.notice(Notice::Frames(1, stack.split(' ').map(frame).collect()));
    let marks = marks.iter().map(|mark| mark.0 as u16).sum();
    let facts = wait_facts { frames: 1, marks, ..Default::default() };
    script.put(Record::Wait(wait_record { tid: ANN, facts, ..Default::default() }));
    script.put(Record::Switch(switch_record {
        prev_tid: ANN,
        next_tid: BOB,
        sleep: how.0 as u8,
        ..Default::default()
    }));
    let mut named = None;
    script.events.iter().find_map(|(_, event)| match *event {
        Event::Site(_, site) => {
            named = site.cause;
            None
        }
        Event::Sleep { reason, .. } => Some((reason, named.or(reason.map(Reason::cause))?)),
        _ => None,
    })
}

#[test]
fn the_upper_cause_wins_and_the_reason_stays_as_the_kernel_flags_it() {
    use Cause::*;
    let (io, blocked) = (
        (sleep_kind::SLEEP_IO, Some(Reason::Disk)),
        (sleep_kind::SLEEP_BLOCKED, Some(Reason::Other)),
    );
    let doubtful = (sleep_kind::SLEEP_MAYBE_FILE, None);
    let journal = (sleep_kind::SLEEP_BLOCKED, Some(Reason::Journal));
    let remote_page = [wait_mark::MARK_PAGE, wait_mark::MARK_REMOTE];
    for ((how, reason), marks, stack, cause) in [
        (io, &[wait_mark::MARK_AT_LIMIT][..], "folio_wait_bit filemap_read", Disk),
        (io, &[wait_mark::MARK_REFAULT], "folio_wait_bit filemap_read", Memory),
        (io, &[wait_mark::MARK_MEMSTALL], "folio_wait_bit do_swap_page", Swap),
        (io, &[], "migration_entry_wait_on_locked do_swap_page", Memory),
        (io, &remote_page, "folio_wait_bit filemap_read", RemoteFs),
        (io, &[], "folio_wait_bit backing_file_read_iter fuse_file_read_iter", Disk),
        (io, &[], "rq_qos_wait blkcg_iolatency_throttle", IoLimit),
        (blocked, &[], "rpc_wait_bit_killable __rpc_execute nfs4_call_sync", RemoteFs),
        (blocked, &[], "rwsem_down_write_slowpath nfs_start_io_write", Lock),
        (blocked, &[], "wb_wait_for_completion nfsd_commit", Other),
        (blocked, &[wait_mark::MARK_FROZEN], "percpu_rwsem_wait", Frozen),
        (blocked, &[], "percpu_rwsem_wait cgroup_can_fork", Lock),
        (blocked, &[], "__down_common down xfs_buf_lock xfs_read_agf", Lock),
        (journal, &[], "__mutex_lock.constprop.0 __jbd2_log_wait_for_space", Journal),
        (doubtful, &[], "request_wait_answer fuse_simple_request", RemoteFs),
    ] {
        assert_eq!(outcome(how, marks, stack), Some((reason, cause)), "{stack}");
    }
    assert_eq!(outcome(doubtful.0, &[], "wait_for_partner fifo_open"), None);
}

#[test]
fn a_quota_that_stops_a_run_queue_holds_all_who_wait_there() {
    let script = &mut Script::with_features(crate::model::Features {
        sched: true,
        why: true,
        ..Default::default()
    });
    let flags = switch_flag::SWITCH_RUNNABLE.0 as u8;
    let preempt = |prev_tid, next_tid| {
        Record::Switch(switch_record { prev_tid, next_tid, flags, queue: 9, ..Default::default() })
    };
    let stop = |tid| {
        Record::Hold(hold_record {
            tid,
            hold: hold_kind::HOLD_QUOTA.0 as u16,
            ..Default::default()
        })
    };
    script.put(stop(ANN)).put(preempt(ANN, WORKER)).put(preempt(0, ANN));
    script.put(preempt(ANN, BOB)).put(stop(BOB)).put(preempt(BOB, 0));
    let held = script.events.iter().filter_map(|(at, event)| match event {
        Event::Held(thread, Some(_)) => Some((at / STEP, thread.0)),
        _ => None,
    });
    assert_eq!(Vec::from_iter(held), [(1, 1), (5, 2), (6, 1)]);
}

#[test]
fn a_full_cgroups_limit_is_named_unless_only_the_host_has_reclaimed() {
    for (is_host_short, was_hit, is_named) in
        [(false, false, true), (true, false, false), (true, true, true)]
    {
        HOST_IS_SHORT.set(is_host_short);
        let script = &mut Script::new(false, &[]);
        let mut cgroup =
            cgroup_record { id: 5, path_bytes: 2, path_whole: 1, ..Default::default() };
        cgroup.path[0] = b'a';
        script.notice(Notice::Cgroup(Box::new(cgroup)));
        if was_hit {
            let hold = hold_kind::HOLD_RECLAIM.0 as u16;
            script.put(Record::Hold(hold_record {
                tid: BOB,
                hold,
                cgroup: 5,
                ..Default::default()
            }));
        }
        let marks = (wait_mark::MARK_REFAULT.0 | wait_mark::MARK_AT_LIMIT.0) as u16;
        let facts = wait_facts { marks, party: 5, ..Default::default() };
        script.put(Record::Wait(wait_record { tid: ANN, facts, ..Default::default() }));
        let sleep = sleep_kind::SLEEP_IO.0 as u8;
        let switch = switch_record { prev_tid: ANN, next_tid: BOB, sleep, ..Default::default() };
        script.put(Record::Switch(switch));
        let sites = script.events.iter().filter_map(|(_, event)| match event {
            Event::Site(_, site) => Some((site.cause, site.note.is_some())),
            _ => None,
        });
        assert_eq!(Vec::from_iter(sites), [(Some(Cause::Memory), is_named)]);
    }
}
