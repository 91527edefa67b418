//! Makes a [`Stall`] from an episode that was long enough, and says which episodes the filters let
//! through.

use super::chains::{Step, WaitChain, disk_of_filesystem_sync, flushed_device};
use super::culprits::ComparisonCache;
use super::roots::FollowedWait;
use crate::analysis::measure::Measure;
use crate::analysis::measure::thread_account::ThreadAccount;
use crate::analysis::measure::thread_history::Stretch;
use crate::analysis::measure::timeline::Episode;
use crate::model::{AwaitedSetId, Cause, FileId, Op, Stall};

/// The part of an episode that has its worst cause.
fn first_step(episode: &Episode) -> Option<Step> {
    let (cause, (from, to)) = (episode.causes.worst()?, episode.during);
    let stretch = Stretch {
        from,
        to,
        ns: episode.causes[cause],
        cause,
        facts: episode.facts,
        is_many_short: false,
        is_summed: false,
    };
    Some(Step { thread: episode.thread, stretch })
}

/// Whether a remote server may have parked the request, while no client waits for this thread in
/// turn.
fn may_be_long_poll(step: &Step) -> bool {
    step.stretch.cause == Cause::Peer && !step.stretch.facts.matters
}

/// Follows an episode's chain. `None` if the episode is a bystander's, has no stall, or is filtered
/// out.
pub fn follow<'a>(episode: &'a Episode, measure: &'a Measure) -> Option<FollowedWait<'a>> {
    let victim = measure.threads.get(Some(episode.thread))?;
    let step = first_step(episode).filter(|_| !is_bystander(victim, measure))?;
    let chain = WaitChain::new(step, measure);
    let selected = selected_share(episode, &chain, measure);
    (selected > 0.0).then_some(FollowedWait { episode, chain, victim, selected })
}

/// Whether the wait is reported as a stall.
pub fn is_stall(
    FollowedWait { episode, chain, victim, selected }: &FollowedWait,
    measure: &Measure,
) -> bool {
    let earlier = episode.earlier.as_ref().map_or(0, |earlier| earlier.causes.stalled());
    victim.selected
        && !(episode.is_interrupted || may_be_long_poll(&chain.steps[0]))
        && (episode.causes.stalled() + earlier) as f64 * selected >= measure.run.slow as f64
}

/// Kernel threads and iowatch's own are not victims unless a filter names them. A kernel thread
/// waits on programs' behalf, and shows in their chains.
fn is_bystander(state: &ThreadAccount, measure: &Measure) -> bool {
    let filter = &measure.run.filter;
    let is_named = state.selected && !(filter.pids.is_empty() && filter.comms.is_empty());
    (state.thread.kernel || state.thread.own) && !is_named
}

/// The share of an episode that the filters on requests select. A wait that leads to a selected
/// device through other threads counts in full.
fn selected_share(episode: &Episode, chain: &WaitChain, measure: &Measure) -> f64 {
    let is_selected = |step: &Step| step.stretch.facts.awaited != AwaitedSetId::NONE;
    let flushes_selected = |step: &Step| {
        let flushed = match step.stretch.cause.is_on_device() {
            true => disk_of_filesystem_sync(&step.stretch, measure),
            false => flushed_device(step, measure).map(|(device, _)| device),
        };
        let stack = flushed.map(|device| measure.devices.stack(device));
        stack.into_iter().flatten().any(|device| measure.selects((device, Some(Op::Write))))
    };
    if !measure.run.filter.selects_requests()
        || chain.steps[1..].iter().any(is_selected)
        || chain.steps.last().is_some_and(flushes_selected)
    {
        return 1.0;
    }
    (episode.selected_ns as f64 / episode.causes.stalled().max(1) as f64).min(1.0)
}

pub fn of(
    FollowedWait { episode, chain, victim: state, .. }: &FollowedWait,
    comparisons: &mut ComparisonCache,
    measure: &Measure,
) -> Box<Stall> {
    let (mut chain, mut causes_ns) = (chain.to_report(comparisons, measure), episode.causes);
    let (mut began, mut began_earlier, mut gap_ns) = (episode.began, episode.began_earlier, None);
    if let Some(earlier) = &episode.earlier {
        (began, began_earlier, gap_ns) = (earlier.began, earlier.began_earlier, Some(earlier.gap));
        causes_ns += earlier.causes;
        chain.links[0].ns = causes_ns[chain.links[0].cause];
        chain.links[0].during.0 = began;
    }
    let latency_ns = (episode.ended - began).saturating_sub(gap_ns.unwrap_or(0));
    if measure.run.features.why {
        causes_ns.complete(Cause::Idle, latency_ns);
    }
    Box::new(Stall {
        began,
        who: chain.links[0].who.clone(),
        cgroup: state.thread.cgroup.clone(),
        latency_ns,
        ongoing: episode.ongoing,
        began_earlier,
        gap_ns,
        call: episode.facts.call,
        file: measure.files.path(episode.facts.file.get(FileId)).or(chain.links[0].file.clone()),
        causes_ns,
        chain,
        stack: None,
        in_slow_call: false,
    })
}
