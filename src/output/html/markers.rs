//! Gathers stalls, slow calls and replies, and slow and stuck requests, each once.
//!
//! A marker has the fields of the JSON output, plus its time and thread for the timeline.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use super::KB;
use super::series::Steps;
use super::slowest::Slowest;
use super::stacks::Stacks;
use super::tag::OTHER_NUMBER;
use crate::model::{
    Finding, Name, Nanos, Op, RequestMarker, SlowCall, SlowReply, SlowRequest, Stack, Stall,
    StuckRequest, ThreadId, Who,
};
use crate::output::text::chains;

const STRETCHES: u64 = 500;

#[derive(Serialize)]
pub struct Markers {
    slow: Slowest<Value>,
    stuck: Slowest<Value>,
    slow_calls: Slowest<Value>,
    stalls: Slowest<Value>,
    slow_replies: Slowest<Value>,
    #[serde(flatten)]
    stacks: Stacks,
    /// Markers that were reported while under way, and have not ended yet.
    #[serde(skip)]
    open_requests: BTreeMap<(i64, Name, Op), Vec<StuckRequest>>,
    #[serde(skip)]
    open_stalls: BTreeMap<(Nanos, Option<ThreadId>), Stall>,
    #[serde(skip)]
    open_replies: BTreeMap<(i64, u32), SlowReply>,
    #[serde(skip)]
    stretches: Steps,
}

impl Markers {
    pub fn new(steps: Steps, end: Nanos) -> Self {
        Self {
            slow: Slowest::new(1100 * KB),
            stuck: Slowest::new(100 * KB),
            slow_calls: Slowest::new(700 * KB),
            stalls: Slowest::new(900 * KB),
            slow_replies: Slowest::new(200 * KB),
            stacks: Stacks::new(800 * KB),
            open_requests: BTreeMap::new(),
            open_stalls: BTreeMap::new(),
            open_replies: BTreeMap::new(),
            stretches: Steps { length: end.saturating_sub(steps.from) / STRETCHES + 1, ..steps },
        }
    }

    pub fn slow(&mut self, slow: &SlowRequest) {
        let identity = slow.request.identity();
        let mut alike = self.open_requests.remove(&identity).unwrap_or_default();
        let was_stuck = alike.pop().is_some();
        self.open_requests.extend((!alike.is_empty()).then_some((identity, alike)));
        self.slow.offer(self.stretch(slow.request.queued), slow.latency_ns, || {
            with(request(&slow.request, slow), json!({ "was_stuck": was_stuck }))
        });
    }

    pub fn stuck(&mut self, stuck: &StuckRequest) {
        self.open_requests.entry(stuck.request.identity()).or_default().push(stuck.clone());
    }

    /// Returns the number of its stack.
    pub fn call(&mut self, call: &SlowCall) -> u32 {
        let stack = self.stack(call.stack.as_deref());
        self.slow_calls.offer(self.stretch(call.began), call.latency_ns, || {
            let bare = SlowCall { stack: None, chain: None, ..call.clone() };
            with(
                with_time_and_thread(call.began, &call.caller, bare),
                json!({ "stack": stack, "targets": call.awaited }),
            )
        });
        stack
    }

    pub fn stall(&mut self, stall: &Stall) {
        let key = (stall.began, stall.who.thread);
        if stall.ongoing {
            self.open_stalls.insert(key, stall.clone());
        } else {
            self.open_stalls.remove(&key);
            self.keep_stall(stall);
        }
    }

    pub fn reply(&mut self, reply: &SlowReply) {
        if reply.ongoing {
            self.open_replies.insert(reply.identity(), reply.clone());
        } else {
            self.open_replies.remove(&reply.identity());
            self.keep_reply(reply);
        }
    }

    fn keep_reply(&mut self, reply: &SlowReply) {
        let marker = || with_time_and_thread(reply.began, &reply.who, reply);
        self.slow_replies.offer(self.stretch(reply.began), reply.latency_ns, marker);
    }

    pub fn finish(&mut self) {
        for stuck in std::mem::take(&mut self.open_requests).into_values().flatten() {
            let stretch = self.stretch(stuck.request.queued);
            self.stuck.offer(stretch, stuck.age_ns, || request(&stuck.request, &stuck));
        }
        std::mem::take(&mut self.open_stalls).values().for_each(|stall| self.keep_stall(stall));
        std::mem::take(&mut self.open_replies).values().for_each(|reply| self.keep_reply(reply));
        let Self { slow, stuck, slow_calls, stalls, slow_replies, .. } = self;
        [slow, stuck, slow_calls, stalls, slow_replies].into_iter().for_each(Slowest::fit);
    }

    fn keep_stall(&mut self, stall: &Stall) {
        let stack = self.stack(stall.stack.as_deref());
        self.stalls.offer(self.stretch(stall.began as i64), stall.latency_ns, || {
            stall_marker(stall, stack)
        });
    }

    fn stack(&mut self, stack: Option<&Stack>) -> u32 {
        stack.map_or(0, |it| {
            self.stacks.number(it).map_or(OTHER_NUMBER, |index| index as u32 + OTHER_NUMBER + 1)
        })
    }

    fn stretch(&self, at: i64) -> usize {
        self.stretches.index(at.max(0) as Nanos).min(STRETCHES) as usize
    }
}

pub fn finding(finding: &Finding) -> Value {
    with(
        json!(finding),
        json!({ "example": finding.example.as_ref().map(|it| stall_marker(it, 0)) }),
    )
}

/// A stall, with each link's time and its description from the text output.
fn stall_marker(stall: &Stall, stack: u32) -> Value {
    let links = stall.chain.links.iter().enumerate().map(|(index, link)| {
        let says = chains::link(&stall.chain, index);
        with(
            with_time_and_thread(link.during.0 as i64, &link.who, link),
            json!({ "to": link.during.1, "says": says, "targets": link.awaited }),
        )
    });
    let more = json!({ "chain": Vec::from_iter(links), "ends": chains::root(&stall.chain), "stack": stack });
    with(
        with_time_and_thread(
            stall.began as i64,
            &stall.who,
            Stall { stack: None, ..stall.clone() },
        ),
        more,
    )
}

fn request(request: &RequestMarker, marker: impl Serialize) -> Value {
    let number = |who: &Who| who.thread.map(|id| id.0);
    let others = request.flusher.iter().chain(request.shares.iter().map(|it| &it.owner));
    let others = Vec::from_iter(others.filter_map(number));
    with(with_time_and_thread(request.queued, &request.owner, marker), json!({ "others": others }))
}

/// Adds `at` and `thread` to a marker. Unlike a tid, `thread` is never reused.
fn with_time_and_thread(at: i64, who: &Who, marker: impl Serialize) -> Value {
    let mut marker = with(json!(marker), json!({ "at": at, "thread": who.thread.map(|id| id.0) }));
    if let Some(Value::Object(causes)) = marker.get_mut("causes_ns") {
        causes.retain(|_, ns| *ns != 0);
    }
    marker
}

/// Adds the fields of one object to another.
fn with(mut object: Value, more: Value) -> Value {
    if let (Some(object), Value::Object(more)) = (object.as_object_mut(), more) {
        object.extend(more);
    }
    object
}
