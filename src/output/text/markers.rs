//! The SLOW, STUCK, STALL and REPLY blocks: a headline, and under it what is known about the cause.

use super::line::{INDENT, Line, Page, Tone};
use super::words::{counted, percentage, purpose, ranked, size, thread};
use super::{chains, stacks};
use crate::model::units::duration;
use crate::model::{
    Cause, Causes, Chain, Nanos, Op, Report, RequestMarker, ShareRow, SlowCall, SlowReply, Stall,
    percent,
};

/// How many other owners of one request are named.
const SHARERS: usize = 3;

/// What every marker has.
pub struct Headline {
    pub label: Line,
    /// When it began, as an offset.
    pub began: i64,
    pub latency: Nanos,
    /// Who waited, for what, and where.
    pub phrases: Vec<Line>,
}

impl Headline {
    /// `None` for a report that is not a marker.
    pub fn new(report: &Report) -> Option<Self> {
        let mut headline = match report {
            Report::Slow(slow) => {
                Self::of_request(Tone::Slow.of("SLOW "), &slow.request, slow.latency_ns)
            }
            Report::Stuck(stuck) => {
                Self::of_request(Tone::Bad.of("STUCK"), &stuck.request, stuck.age_ns)
            }
            Report::SlowCall(call) => Self::of_call(call),
            Report::Stall(stall) => Self::of_stall(stall),
            Report::SlowReply(reply) => Self::of_reply(reply),
            _ => return None,
        };
        let service = report.service().map(|service| Tone::Faint.of(format!("in {service}")));
        headline.phrases.extend(service);
        Some(headline)
    }

    fn of_request(label: Line, request: &RequestMarker, latency: Nanos) -> Self {
        let RequestMarker { op, device, bytes, .. } = request;
        let what = match bytes {
            0 => format!("{op} on {device}"),
            _ => format!("{op} {} on {device}", size(*bytes)),
        };
        let shared = request.op == Op::Flush && request.owner.comm.is_none();
        let owner = if shared { "(shared)".into() } else { thread(&request.owner) };
        let mut phrases = vec![Tone::Strong.of(owner), what.into()];
        phrases.extend(request.error.iter().map(|error| Tone::Bad.of(format!("failed: {error}"))));
        Self { label, began: request.queued, latency, phrases }
    }

    fn of_call(call: &SlowCall) -> Self {
        let mut what = chains::call(call.call, call.file.as_deref());
        what.extend(call.device.iter().map(|device| format!(" on {device}")));
        Self {
            label: Tone::Bad.of("STALL"),
            began: call.began,
            latency: call.latency_ns,
            phrases: vec![Tone::Strong.of(thread(&call.caller)), what.into()],
        }
    }

    fn of_stall(stall: &Stall) -> Self {
        let call = stall.call.map(|call| chains::call(call, stall.file.as_deref()).into());
        let lasts = stall.ongoing.then(|| Tone::Bad.of("still waiting"));
        let earlier = stall.began_earlier.then(|| "began earlier".into());
        let gap =
            stall.gap_ns.map(|gap| format!("plus {} with events missing", duration(gap)).into());
        let phrases = [Some(Tone::Strong.of(thread(&stall.who))), call, lasts, earlier, gap];
        Self {
            label: Tone::Bad.of("STALL"),
            began: stall.began as i64,
            latency: stall.latency_ns,
            phrases: phrases.into_iter().flatten().collect(),
        }
    }

    fn of_reply(reply: &SlowReply) -> Self {
        let address = reply.address.as_ref().map(|address| format!("on {address}").into());
        let lasts = reply.ongoing.then(|| Tone::Bad.of("still unanswered"));
        let unread = match reply.unread_ns {
            _ if reply.ongoing && reply.unread_ns == reply.latency_ns => {
                Some("not read yet".into())
            }
            unread if unread >= reply.latency_ns / 10 => {
                Some(format!("unread for {}", duration(unread)).into())
            }
            _ => None,
        };
        let phrases = [Some(Tone::Strong.of(thread(&reply.who))), address, lasts, unread];
        Self {
            label: Tone::Slow.of("REPLY"),
            began: reply.began,
            latency: reply.latency_ns,
            phrases: phrases.into_iter().flatten().collect(),
        }
    }

    pub fn write(self, page: &mut Page, clock: impl Fn(i64) -> String) {
        let lead = self.lead(&clock(self.began));
        let mut phrases = self.phrases.into_iter();
        let first = lead + phrases.next().unwrap_or_default();
        page.line(first);
        // What does not fit beside the name goes under the label, where a long path has more room.
        for phrase in phrases {
            match page.lines.pop_if(|line| line.width() + 2 + phrase.width() <= page.width) {
                Some(line) => page.line(line + "  " + phrase),
                None => page.flow(INDENT, "", [phrase]),
            }
        }
    }

    /// The part before the phrases. `time` is `began` on the wall clock.
    pub fn lead(&self, time: &str) -> Line {
        let latency = Tone::Strong.of(duration(self.latency)).right(8);
        self.label.clone() + " " + Tone::Faint.of(time) + " " + latency + "  "
    }
}

/// Whether two markers are of one kind, and about the same work by the same thread.
pub fn alike(one: &Report, other: &Report) -> bool {
    fn work(request: &RequestMarker) -> impl PartialEq {
        let RequestMarker { owner, device, op, origin, file, error, retries, shares, .. } = request;
        (owner, device, op, origin, file, error, retries, shares)
    }
    match (one, other) {
        (Report::Slow(a), Report::Slow(b)) => work(&a.request) == work(&b.request),
        (Report::Stuck(a), Report::Stuck(b)) => work(&a.request) == work(&b.request),
        (Report::SlowCall(a), Report::SlowCall(b)) => {
            (&a.caller, a.call, &a.file) == (&b.caller, b.call, &b.file)
        }
        (Report::Stall(a), Report::Stall(b)) => {
            (&a.who, a.call, &a.file) == (&b.who, b.call, &b.file)
        }
        (Report::SlowReply(a), Report::SlowReply(b)) => {
            (a.who.pid, &a.address) == (b.who.pid, &b.address)
        }
        _ => false,
    }
}

/// As [`write`], but does not repeat what the marker `above` has just shown.
pub fn write_under(
    page: &mut Page,
    above: &Report,
    report: &Report,
    clock: impl Fn(i64) -> String,
) {
    match (above, report) {
        _ if !alike(above, report) => write(page, report, clock),
        (_, Report::Slow(slow)) => same_as_above(page, report, &slow.request, clock),
        (_, Report::Stuck(stuck)) => same_as_above(page, report, &stuck.request, clock),
        _ => write(page, report, clock),
    }
}

fn same_as_above(
    page: &mut Page,
    report: &Report,
    request: &RequestMarker,
    clock: impl Fn(i64) -> String,
) {
    let Some(headline) = Headline::new(report) else { return };
    let RequestMarker { bytes, depth, sector, .. } = request;
    let mut text = String::from("same as above");
    text.extend((*bytes > 0).then(|| format!(", {}", size(*bytes))));
    text.extend(depth.filter(|&it| it > 0).map(|depth| format!(", depth {depth}")));
    text.extend(sector.map(|sector| format!(", sector {sector}")));
    page.line(headline.lead(&clock(headline.began)) + Tone::Faint.of(text));
}

/// Writes a marker's block. `clock` formats an offset as a time of day.
pub fn write(page: &mut Page, report: &Report, clock: impl Fn(i64) -> String) {
    let Some(headline) = Headline::new(report) else { return };
    headline.write(page, clock);
    match report {
        Report::Slow(slow) => {
            let split = slow.queue_ns.zip(slow.device_ns).map(|(queue, device)| {
                format!("queue {} + device {}", duration(queue), duration(device))
            });
            request(page, &slow.request, split);
        }
        Report::Stuck(stuck) => {
            let place = if stuck.issued { "still on the device" } else { "still in the queue" };
            request(page, &stuck.request, Some(place.into()));
        }
        Report::SlowCall(call) => slow_call(page, call),
        Report::Stall(stall) => {
            if stall.causes_ns.iter().filter(|(_, time)| **time > stall.latency_ns / 20).count() > 1
            {
                page.flow(INDENT, ", ", causes(&stall.causes_ns, stall.latency_ns, false));
            }
            chains::write(page, &stall.chain);
            stall.stack.iter().for_each(|stack| stacks::write(page, stack));
        }
        _ => {}
    }
}

fn request(page: &mut Page, request: &RequestMarker, time: Option<String>) {
    let phrases = [
        time,
        request.depth.filter(|&it| it > 0).map(|depth| format!("depth {depth}")),
        request.sector.map(|sector| format!("sector {sector}")),
        (request.retries > 0).then(|| counted(request.retries.into(), "retry")),
        request.via.as_ref().map(|via| format!("via {via}")),
        purpose(request.origin, request.file.as_deref()).filter(|_| request.op != Op::Flush),
        request.flusher.as_ref().map(|flusher| format!("flushed by {}", thread(flusher))),
    ];
    page.flow(INDENT, ", ", phrases.into_iter().flatten());
    if let Some((_, others)) = request.shares.split_first() {
        let named = others.iter().take(SHARERS).map(|ShareRow { owner, file, bytes, .. }| {
            let file = file.as_ref().map(|file| format!(" in {file}")).unwrap_or_default();
            format!("{} of {}{file}", size(*bytes), thread(owner))
        });
        let rest = (others.len() > SHARERS).then(|| format!("{} more", others.len() - SHARERS));
        page.flow(format!("{INDENT}includes: "), ", ", named.chain(rest));
    }
}

/// The causes that took more than a hundredth of `whole`, longest first.
fn causes(causes: &Causes, whole: Nanos, is_sync: bool) -> impl Iterator<Item = String> {
    let notable = ranked(causes, |nanos| nanos).into_iter().filter(move |it| it.1 > whole / 100);
    notable.map(move |(cause, nanos)| {
        let why = match cause {
            Cause::Other if is_sync => "waiting for flusher threads",
            _ => cause.row().label,
        };
        format!("{} {why}", duration(nanos))
    })
}

fn slow_call(page: &mut Page, call: &SlowCall) {
    let rest = call.latency_ns.saturating_sub(call.causes_ns.total());
    let rest =
        (rest >= call.latency_ns / 10).then(|| format!("{} not in I/O wait", duration(rest)));
    let causes = causes(&call.causes_ns, call.latency_ns, call.call.is_sync());
    page.flow(INDENT, ", ", causes.chain(rest));
    // Where the chain is only the call's wait for its device, the lines below say more.
    let says_more = |chain: &&Chain| !chain.links[0].cause.is_on_device();
    if let Some(chain) = call.chain.as_ref().filter(says_more) {
        // The call's own culprits on that device follow, and cover all of its time.
        let is_same_device = chain.links.last().is_some_and(|last| last.device == call.device);
        match is_same_device && !call.culprits.is_empty() {
            true => chains::write_links(page, chain),
            false => chains::write(page, chain),
        }
    }

    let when = if call.culprits_partial { "near its end" } else { "meanwhile" };
    if !chains::behind(page, &call.culprits, call.served_ns) && call.own_bytes > 0 {
        let share = percentage(percent(call.own_bytes, call.served_bytes));
        page.line(format!("{INDENT}its own requests were {share} of the bytes served {when}"));
    }
    call.stack.iter().for_each(|stack| stacks::write(page, stack));
}
