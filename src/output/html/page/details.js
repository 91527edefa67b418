// The chosen marker: what it was, where its time went, its chain, and its stack.

import { chainList } from "./chain.js";
import { data, run, sum } from "./data.js";
import { action, bar, byId, el, facts, fill, legend, remark } from "./dom.js";
import { showTimeline } from "./focus.js";
import { chosenMarker, typeOf, isWithin, markerLength, markerTitle } from "./markers.js";
import { markers, stallOf } from "./markers.js";
import { OTHER_NUMBER } from "./names.js";
import { markersNear } from "./pointer.js";
import { bytes, duration, exact, percent, plural, seconds, whoIs } from "./units.js";
import { around, choose } from "./view.js";

/** @import { Causes, Frame, Marker, Request, SlowCall, StallMarker, View } from "./types.d.ts" */

const MAX_LINKS = 5;

/** @param {string} path */
const lastPart = (path) => path.slice(path.lastIndexOf("/") + 1);

/** @param {Frame} frame */
export function frameName({ function: name, module, offset }) {
  if (name !== null || module === undefined) return name ?? "(unknown)";
  return lastPart(module) + (offset === undefined ? "" : `+0x${offset.toString(16)}`);
}

/** @param {[name: string, colour: string, nanos: number][]} parts */
function breakdown(parts) {
  const used = parts.filter(([, , nanos]) => nanos > 0);
  const key = legend(used.map(([name, ink, nanos]) => [`${duration(nanos)} ${name}`, ink]));
  return el("div", {}, bar(used), key);
}

/** @param {Causes} causes @param {number} whole */
function byCause(causes, whole) {
  /** @type {[string, string, number][]} */
  const parts = data.causes.map(({ name, label }) => [label, name, causes[name] ?? 0]);
  const rest = whole - sum(parts.map(([, , nanos]) => nanos));
  return breakdown([...parts, ["running, runnable or idle", "running", rest]]);
}

/** @param {Request} request */
const requestFacts = (request) =>
  facts([
    ["Error", request.error],
    ["Thread", whoIs(request)],
    ["Sent by", request.flusher && whoIs(request.flusher)],
    ["File", request.file],
    [
      "Request",
      `${bytes(request.bytes)}, ${request.origin}${request.sector === null ? "" : `, sector ${request.sector}`}`,
    ],
    [
      "Device",
      `${request.device}${request.via ? ` for ${request.via}` : ""}${request.depth === null ? "" : `, at depth ${request.depth}`}`,
    ],
    ["Retries", request.retries > 0 && exact(request.retries)],
    ["Service", request.service],
    ["Cgroup", request.cgroup],
  ]);

/** @param {SlowCall} call */
function culpritsOf(call) {
  const share = (/** @type {number} */ part) =>
    `${bytes(part)} (${percent(part, call.served_bytes)})`;
  const culprits = call.culprits.map((culprit) => {
    const what = `${culprit.origin} requests${culprit.file ? ` for ${culprit.file}` : ""}`;
    const time = `${percent(culprit.device_ns ?? 0, call.served_ns)} of the device's time`;
    return el(
      "li",
      {},
      el("b", {}, whoIs(culprit)),
      `, ${what}: ${time}, ${share(culprit.bytes ?? 0)}`,
    );
  });
  const when = call.culprits_partial ? "In its last part" : "Meanwhile";
  const theirs = sum(call.culprits.map(({ device_ns = 0 }) => device_ns));
  return [
    call.served_bytes > 0 &&
      el(
        "p",
        {},
        `${when} the disk served ${bytes(call.served_bytes)}, of which ${share(call.own_bytes)} for this process.`,
      ),
    culprits.length > 0 &&
      el("h3", {}, theirs * 2 > call.served_ns ? "It waited behind" : "The disk also served"),
    culprits.length > 0 && el("ul", { className: "culprits" }, ...culprits),
  ];
}

/** @param {number[]} numbers */
function frameList(numbers) {
  const items = numbers.map((number) => {
    const frame = data.frames[number];
    const line = frame.line === undefined ? "" : `:${frame.line}`;
    const place = frame.file ? frame.file + line : frame.function && frame.module;
    const where = place && el("small", { title: place }, lastPart(place));
    return el("li", {}, el("code", {}, frameName(frame)), " ", where);
  });
  return el("ol", { className: "stack" }, ...items);
}

/** Why a marker has no stack. @param {Marker} marker */
function whyNoStack({ kind, item, from, to, open }) {
  if (!run.stacks) return "Record with --stacks to see the calling code.";
  if (kind !== "stall") return "No stack was taken for this call.";
  if (!item.call) return "Stacks are taken in slow calls, and this wait was in none.";
  if (to - from < run.slow)
    return `Stacks are taken only in calls of ${duration(run.slow)} or more.`;
  if (open) return "The call had not returned, so its stack is not known.";
  const isCut = data.slow_calls.kept.length < data.slow_calls.total;
  return isCut
    ? "The page has no stack for this stall. It may be among the slow calls that were left out: report a shorter range."
    : "No stack was taken for this stall.";
}

/** The marker's own stack, or else that of the call that it is part of.
 * @param {Marker} marker @param {Marker | undefined} [call] */
function stackOf(marker, call) {
  const [own, ofCall] = [marker, call].map((it) => (it && "stack" in it.item ? it.item.stack : 0));
  const stack = own > OTHER_NUMBER ? own : ofCall || own;
  if (stack === OTHER_NUMBER)
    return [remark("The page had no room for this stack. Report a shorter range to see it.")];
  if (stack === 0) return [remark(whyNoStack(call ?? marker))];
  const { kernel, user, truncated } = data.stacks[stack - OTHER_NUMBER - 1];
  return [
    el("h3", {}, `${stack === own ? "Stack" : "Stack of the call"}, innermost first`),
    kernel.length > 0 &&
      el(
        "details",
        {},
        el("summary", {}, plural(kernel.length, "kernel frame")),
        frameList(kernel),
      ),
    frameList(user),
    truncated && remark("Truncated: the outer frames are unknown."),
  ];
}

/** @param {Marker} marker */
const linkTo = (marker) =>
  action(
    `to-${marker.id}`,
    () => choose({ marker: marker.id }),
    `${markerTitle(marker)}, ${markerLength(marker)}`,
  );

/** @param {string} title @param {Marker[]} list */
function related(title, list) {
  const items = list
    .slice(0, MAX_LINKS)
    .map((it) => el("li", {}, linkTo(it), " ", el("small", {}, whoIs(it.item))));
  const more = list.length > MAX_LINKS && remark(`and ${exact(list.length - MAX_LINKS)} more`);
  return list.length > 0 && el("div", {}, el("h3", {}, `${title} `), el("ul", {}, ...items), more);
}

/** @param {StallMarker | undefined} stall @param {View} view */
const chainOf = (stall, view) =>
  stall ? [el("h3", {}, "Chain"), chainList(stall, view, "details")] : [];

/** @param {Marker} marker @param {View} view */
function detailsOf(marker, view) {
  const [{ kind, item }, stall] = [marker, stallOf(marker)];
  const call = markers.find((it) => it.kind === "call" && it !== marker && isWithin(marker, it));
  if (kind === "stall" || kind === "call") {
    const made = markers.filter((it) => typeOf(it) === "Slow requests" && isWithin(it, marker));
    return [
      facts([
        ["Thread", whoIs(item)],
        ["File", item.file],
        ["Size", kind === "call" && item.bytes !== null && bytes(item.bytes)],
        ["Device", kind === "call" && item.device],
        ["Service", item.service],
        ["Cgroup", item.cgroup],
        ["Note", marker.open && "It had not ended when the recording last saw it."],
        [
          "Note",
          kind === "stall" &&
            item.began_earlier &&
            "It was under way already when the recording first saw it.",
        ],
        [
          "Note",
          kind === "stall" &&
            !!item.gap_ns &&
            `Events are missing for ${duration(item.gap_ns)} of it.`,
        ],
      ]),
      byCause(item.causes_ns, item.latency_ns),
      ...chainOf(stall, view),
      kind === "stall" && related("Part of", call ? [call] : []),
      related("Its slow requests", made),
      ...(kind === "call" ? culpritsOf(item) : []),
      ...stackOf(marker, kind === "stall" ? call : undefined),
    ];
  }
  const behind = run.calls
    ? "No slow call in this page made this request."
    : "Record with --stacks to see the call and the code behind it.";
  return [
    kind === "stuck"
      ? el("p", {}, `At that age it was still ${item.issued ? "on the device" : "in the queue"}.`)
      : breakdown([
          ["in the queue", "cpu_queue", item.queue_ns ?? 0],
          ["on the device", "depth", item.device_ns ?? 0],
        ]),
    kind === "slow" && item.was_stuck && el("p", {}, "It was reported as stuck before it ended."),
    requestFacts(item),
    related("Waited for in", stall ? [stall] : []),
    ...(call?.kind === "call"
      ? [
          related("Made by", [call]),
          byCause(call.item.causes_ns, call.item.latency_ns),
          ...culpritsOf(call.item),
          ...stackOf(call),
        ]
      : [remark(behind)]),
  ];
}

/** @param {Marker} marker */
function zoomTo(marker) {
  choose(around(marker));
  showTimeline();
}

/** @param {View} view @param {Marker[]} shown */
export function drawDetails(view, shown) {
  const [marker, details] = [chosenMarker(view), byId("details")];
  document.body.classList.toggle("with-details", Boolean(marker));
  if (details.dataset.marker !== view.marker) details.scrollTop = byId("side").scrollTop = 0;
  details.dataset.marker = view.marker;
  if (!marker) {
    const hint = "Click a marker ▼ on the timeline, or press N, to see its chain and its stack.";
    fill(details, el("h2", {}, "Details"), remark(markers.length > 0 ? hint : "Nothing was slow."));
    return;
  }
  const heading = el(
    "h2",
    {},
    `${markerTitle(marker)}, ${markerLength(marker)}`,
    el(
      "small",
      {},
      `at ${seconds(marker.from)} s `,
      action("zoom-marker", () => zoomTo(marker), "Zoom"),
      " ",
      action("close", () => choose({ marker: "" }), "Close"),
    ),
  );
  const alike = shown.filter((it) => it !== marker && typeOf(it) === typeOf(marker));
  const near = markersNear(alike, Math.max(view.from, marker.from));
  fill(details, heading, ...detailsOf(marker, view), related("Also at this time", near));
}
