//! One interval's markers, grouped by their root cause and their process.
//!
//! A group counts all of its markers and keeps the worst few, so a flood takes one row and hides
//! nothing else.

use std::cmp::Reverse;

use crate::model::{Name, Nanos, Op, Report, RequestMarker, SlowCall, ThreadId, Who};
use crate::output::text::chains;

const MAX_GROUPS: usize = 40;
/// The longest markers that each group keeps.
const KEPT: usize = 5;

/// The root cause. Stalls sort before requests, which explain less.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Root {
    Stall(String),
    /// With the address.
    Replies(Option<Name>),
    /// With the error, for those that failed.
    Requests(Name, Op, Option<Name>),
}

/// The same for a marker that is reported while it lasts, and again when it ends.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Identity {
    Stall(Nanos, Option<ThreadId>),
    Request((i64, Name, Op)),
    Reply((i64, u32)),
}

pub struct MarkerGroup {
    pub root: Root,
    pub pid: Option<u32>,
    pub comm: Option<Name>,
    pub count: u64,
    pub total: Nanos,
    /// The longest first, each with its length.
    pub kept: Vec<(Nanos, Report)>,
}

#[derive(Default)]
pub struct MarkerGroups {
    pub all: Vec<MarkerGroup>,
    /// The markers of the groups that found no room.
    pub left_out: u64,
}

/// A marker's identity, and whether it is ongoing.
pub fn identify(report: &Report) -> Option<(Identity, bool)> {
    match report {
        Report::Slow(it) => Some((Identity::Request(it.request.identity()), false)),
        Report::Stuck(it) => Some((Identity::Request(it.request.identity()), true)),
        Report::Stall(it) => Some((Identity::Stall(it.began, it.who.thread), it.ongoing)),
        Report::SlowReply(it) => Some((Identity::Reply(it.identity()), it.ongoing)),
        _ => None,
    }
}

/// `None` for a report that is not a marker, and for a stall within a slow call.
fn classify(report: &Report) -> Option<(Root, &Who, Nanos)> {
    let of_request =
        |it: &RequestMarker| Root::Requests(it.device.clone(), it.op, it.error.clone());
    Some(match report {
        Report::Slow(it) => (of_request(&it.request), &it.request.owner, it.latency_ns),
        Report::Stuck(it) => (of_request(&it.request), &it.request.owner, it.age_ns),
        Report::SlowCall(it) => (Root::Stall(root_of_call(it)), &it.caller, it.latency_ns),
        Report::SlowReply(it) => (Root::Replies(it.address.clone()), &it.who, it.latency_ns),
        Report::Stall(it) if !it.in_slow_call => {
            (Root::Stall(chains::root(&it.chain)), &it.who, it.latency_ns)
        }
        _ => return None,
    })
}

/// A call that is slow by many short waits has no chain.
fn root_of_call(call: &SlowCall) -> String {
    let cause = call.causes_ns.worst().filter(|_| call.causes_ns.stalled() >= call.latency_ns / 2);
    match (&call.chain, cause, &call.device) {
        (Some(chain), ..) => chains::root(chain),
        (_, Some(cause), Some(device)) if cause.is_on_device() => {
            chains::device_root(device, &call.culprits, call.served_ns)
        }
        (_, Some(cause), _) => cause.row().label.into(),
        _ => "no wait was seen".into(),
    }
}

impl MarkerGroups {
    pub fn add(&mut self, report: Report) {
        let Some((root, who, length)) = classify(&report) else { return };
        let place = self.all.iter().position(|it| it.pid == who.pid && it.root == root);
        let place = place.unwrap_or(self.all.len());
        if place == self.all.len() {
            let (pid, comm) = (who.pid, who.comm.clone());
            self.all.push(MarkerGroup { root, pid, comm, count: 0, total: 0, kept: Vec::new() });
        }
        let group = &mut self.all[place];
        (group.count, group.total) = (group.count + 1, group.total.saturating_add(length));
        group.kept.insert(group.kept.partition_point(|it| it.0 >= length), (length, report));
        group.kept.truncate(KEPT);
        if self.all.len() > MAX_GROUPS {
            self.drop_smallest();
        }
    }

    /// Joins the smallest group to another of its root, or else leaves it out.
    fn drop_smallest(&mut self) {
        let shares_root = |index: usize| {
            self.all
                .iter()
                .enumerate()
                .any(|(at, it)| at != index && it.root == self.all[index].root)
        };
        let rank = |&index: &usize| {
            let MarkerGroup { root, total, .. } = &self.all[index];
            (Reverse(shares_root(index)), !matches!(root, Root::Requests(_, _, None)), *total)
        };
        let smallest = self.all.remove((0..self.all.len()).min_by_key(rank).unwrap_or(0));
        match self.all.iter_mut().find(|it| it.root == smallest.root) {
            Some(other) => {
                other.count += smallest.count;
                other.total = other.total.saturating_add(smallest.total);
            }
            None => self.left_out += smallest.count,
        }
    }

    /// Takes back a marker that was reported before its end.
    pub fn remove(&mut self, report: &Report) {
        let Some((root, who, length)) = classify(report) else { return };
        let its = self.all.iter_mut().filter(|it| it.root == root && it.count > 0);
        match its.max_by_key(|it| it.pid == who.pid) {
            Some(group) => {
                (group.count, group.total) = (group.count - 1, group.total.saturating_sub(length));
                group.kept.retain(|it| it.1 != *report);
            }
            None => self.left_out = self.left_out.saturating_sub(1),
        }
    }
}
