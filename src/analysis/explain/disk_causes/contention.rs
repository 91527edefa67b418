//! Whether the waiter's requests were queued behind others', where there is no quicker time to
//! compare with.

use std::ops::Range;

use crate::analysis::explain::device_view::{DeviceView, Role};
use crate::analysis::explain::rules::{
    self, CONTRAST, FEW, NOTABLE, SLIGHT, Sample, exceeds, is_most, share,
};
use crate::analysis::measure::device_load::{CompletionOrder, Usage};
use crate::model::{FindingKind as Kind, Nanos, Op, Origin};

use super::{CausePeriod, DiskCause, Doubt};

/// Whether requests end in order, each the same time after the one before.
pub fn is_evenly_spaced(order: &CompletionOrder) -> bool {
    order.count >= FEW
        && !rules::is_notable(order.overtaken, order.count)
        && share(order.busy_time_change, order.busy_time) < 1.0 / CONTRAST
}

/// `Some(true)` if requests end a steady time after the previous completion, as on a device that
/// serves one at a time. `Some(false)` if they end a steady time after their own issue. `None` if
/// neither time is much steadier.
pub fn serves_serially(order: &CompletionOrder) -> Option<bool> {
    let [busy_time, on_device] =
        [order.busy_time_change, order.device_time_change].map(|ns| ns as f64);
    let is_material = share(order.device_time_change, order.device_time) >= SLIGHT / CONTRAST;
    match order.count {
        ..FEW => None,
        _ if exceeds(busy_time, on_device) => Some(false),
        _ if rules::is_notable(order.overtaken, order.count) => None,
        _ => (exceeds(on_device, busy_time) && is_material).then_some(true),
    }
}

/// Whether the waiter's requests end right after the others' requests, when by chance they would
/// end anywhere between two of those. `drift` is the difference in latency between the two kinds.
/// This uses a mean, which one late completion does not upset, as it would a test for even spacing.
fn completes_right_after(own: &CompletionOrder, others: &Usage, drift: Nanos) -> bool {
    let (after, between) =
        (own.busy_time / own.count.max(1), others.busy_time / others.count.max(1));
    own.count >= FEW
        && [own, &others.order].iter().all(|order| !rules::is_notable(order.overtaken, order.count))
        && share(after, between) < NOTABLE / CONTRAST
        && exceeds(drift as f64, after as f64)
}

/// The share of their latency that the waiter's requests would have needed without the others'
/// load. `None` if the evidence does not tell.
pub fn uncontended_share(view: &DeviceView, range: Range<usize>) -> Option<f64> {
    let (own, ever) =
        (view.usage(range.clone(), Role::Awaited), view.usage(view.all(), Role::Awaited));
    let time = if view.is_slow { own.latency } else { own.latency.saturating_sub(own.silent) };
    let unloaded = ever.unloaded_latency as f64 / ever.unloaded_count.max(1) as f64;
    let count = own.count as f64;
    let sample = Sample { count, time: time as f64, expected: count * unloaded };
    if sample.is_late(ever.unloaded_count as f64) {
        return Some(1.0 - sample.excess());
    }
    let foreign = view.usage(view.all(), Role::Foreign);
    let all: Usage = [ever, foreign].iter().sum();
    // Requests of equal latency can stay in lockstep without queueing. Requests of two different
    // latencies cannot.
    let [one, other] = [ever, foreign].map(|usage| usage.latency / usage.count.max(1));
    let is_in_lockstep = is_evenly_spaced(&ever.order)
        && rules::is_notable(one.abs_diff(other), one.max(other))
        || completes_right_after(&ever.order, &foreign, one.abs_diff(other));
    let order =
        [serves_serially(&ever.order), serves_serially(&all.order), is_in_lockstep.then_some(true)];
    match ever.unloaded_count {
        FEW.. if sample.excess() < NOTABLE => Some(1.0),
        FEW.. if !exceeds(sample.time, sample.expected) => None,
        _ if order.contains(&Some(true)) || is_most(own.queued, time) => {
            Some(share(own.busy_time, time))
        }
        _ => order.contains(&Some(false)).then_some(1.0),
    }
}

/// The period in which the waiter was queued behind others' requests. `None` if the others held
/// nothing up.
pub fn behind_others(view: &DeviceView, range: Range<usize>) -> Option<CausePeriod> {
    let (during, own) =
        (view.during(range.clone(), Role::Foreign), view.usage(range.clone(), Role::Awaited));
    let (waiter, neighbour) = (view.waiter, view.neighbour_during_waits(range.clone())?);
    let (waited, (own_time, foreign_time)) =
        (waiter.waited.within(during), view.own_and_foreign_time(range.clone()));
    let foreign = view.usage(range.clone(), Role::Foreign);
    // If a few small requests fill a device's time, the device is slow, and their owner is not to
    // blame.
    let is_load = neighbour.class.op == Op::Discard
        || foreign_time <= rules::most_time_for(foreign.count, foreign.bytes);
    // Of two programs that use a device alike, either has more of it now and then, so the neighbour
    // must be clearly heavier.
    let is_heavier = exceeds(foreign_time as f64, own_time as f64) && foreign.count >= FEW
        || foreign.bytes > FEW * own.bytes;
    if !rules::is_notable(foreign_time, waited.saturating_sub(own.silent))
        || waited == 0
        || !is_heavier
        || !is_load
    {
        return None;
    }
    let is_direct = view
        .cells(range.clone(), Role::Awaited)
        .all(|cell| cell.key.class.origin == Origin::Direct);
    // A sync, a commit and a throttled writer also wait for data that is not their own.
    let covered = match waiter.syncs && neighbour.class.op == Op::Write {
        true if waiter.is_throttled => 0.0,
        true => share(own.latency, waited).max(1.0 - share(foreign_time, waited)),
        false if own.count == 0 => return None,
        // Direct I/O does not wait for others' pages, so the rest was the wait for a place in the
        // queue.
        false if is_direct && !waiter.is_async && !is_most(own.latency, waited) => {
            share(own.latency, waited)
        }
        false => 1.0,
    };
    let (kind, share) = match uncontended_share(view, range.clone()) {
        uncontended_share if exceeds(1.0, covered * uncontended_share.unwrap_or(1.0)) => {
            (Kind::Neighbour, 1.0 - covered * uncontended_share.unwrap_or(1.0))
        }
        Some(_) => return None,
        None => (Kind::Unknown, 1.0),
    };
    let cause = DiskCause {
        requests: view.requests(range, 0..0).filter(|_| is_most(own.latency, waited)),
        neighbour: Some(neighbour),
        doubt: (kind == Kind::Unknown).then_some(Doubt::Neighbour),
        ..DiskCause::new(kind, kind == Kind::Neighbour, view.device)
    };
    Some(CausePeriod { during, share, cause })
}

/// Whether a wait of this length may have been spent behind others' requests, when no comparison
/// has shown that yet.
pub fn may_have_queued(view: &DeviceView, length: Nanos) -> bool {
    let own = view.usage(view.all(), Role::Awaited);
    let all: Usage = [own, view.usage(view.all(), Role::Foreign)].iter().sum();
    match own.unloaded_latency.checked_div(own.unloaded_count) {
        Some(unloaded) => share(unloaded, length) < 1.0 - NOTABLE,
        None => serves_serially(&all.order) != Some(false),
    }
}
