//! Gathers stalls, slow calls and replies, and slow and stuck requests, each once.
//!
//! A marker is what the JSON output has, with what ties it to the timeline.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use super::KB;
use super::kept::Kept;
use super::series::Steps;
use super::stacks::Stacks;
use super::tag::REST;
use crate::model::{
    Finding, Name, Nanos, Op, RequestMarker, SlowCall, SlowReply, SlowRequest, Stack, Stall,
    StuckRequest, ThreadId, Who,
};
use crate::output::text::chains;

const STRETCHES: u64 = 500;

#[derive(Serialize)]
pub struct Markers {
    slow: Kept<Value>,
    stuck: Kept<Value>,
    slow_calls: Kept<Value>,
    stalls: Kept<Value>,
    slow_replies: Kept<Value>,
    #[serde(flatten)]
    stacks: Stacks,
    /// Those that were told of while they lasted, and whose end has not come.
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
            slow: Kept::new(1100 * KB),
            stuck: Kept::new(100 * KB),
            slow_calls: Kept::new(700 * KB),
            stalls: Kept::new(900 * KB),
            slow_replies: Kept::new(200 * KB),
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
                placed(call.began, &call.caller, bare),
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
        let marker = || placed(reply.began, &reply.who, reply);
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
        [slow, stuck, slow_calls, stalls, slow_replies].into_iter().for_each(Kept::fit);
    }

    fn keep_stall(&mut self, stall: &Stall) {
        let stack = self.stack(stall.stack.as_deref());
        self.stalls
            .offer(self.stretch(stall.began as i64), stall.latency_ns, || told(stall, stack));
    }

    fn stack(&mut self, stack: Option<&Stack>) -> u32 {
        stack.map_or(0, |it| self.stacks.number(it).map_or(REST, |index| index as u32 + REST + 1))
    }

    fn stretch(&self, at: i64) -> usize {
        self.stretches.index(at.max(0) as Nanos).min(STRETCHES) as usize
    }
}

pub fn finding(finding: &Finding) -> Value {
    with(json!(finding), json!({ "example": finding.example.as_ref().map(|it| told(it, 0)) }))
}

/// With each link's time, and the words that the text has for it.
fn told(stall: &Stall, stack: u32) -> Value {
    let links = stall.chain.links.iter().enumerate().map(|(index, link)| {
        let says = chains::link(&stall.chain, index);
        with(
            placed(link.during.0 as i64, &link.who, link),
            json!({ "to": link.during.1, "says": says, "targets": link.awaited }),
        )
    });
    let more = json!({ "chain": Vec::from_iter(links), "ends": chains::root(&stall.chain), "stack": stack });
    with(placed(stall.began as i64, &stall.who, Stall { stack: None, ..stall.clone() }), more)
}

fn request(request: &RequestMarker, marker: impl Serialize) -> Value {
    let number = |who: &Who| who.thread.map(|id| id.0);
    let others = request.flusher.iter().chain(request.shares.iter().map(|it| &it.owner));
    let others = Vec::from_iter(others.filter_map(number));
    with(placed(request.queued, &request.owner, marker), json!({ "others": others }))
}

/// Unlike a tid, `thread` is never reused.
fn placed(at: i64, who: &Who, marker: impl Serialize) -> Value {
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
