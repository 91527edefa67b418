// Stalls, slow calls and slow and stuck requests as one list in order of time, and how they relate.

import { data, run } from "./data.js";
import { foundBy } from "./find.js";
import { callName, isDevice, isOn, taskOf, taskWithId } from "./names.js";
import { isWaitFor } from "./filters.js";
import { isSlowCallIn } from "./thread_time.js";
import { duration, exact } from "./units.js";

/** @import { Finding, Marker, ThreadEvent, Range, Stall, StallMarker, View } from "./types.d.ts" */

/** @template {ThreadEvent} Item @param {string} id @param {Item} item @param {number} length */
const marking = (id, item, length, open = false) => ({
  id,
  item,
  from: item.at,
  to: item.at + length,
  open,
});

/** @param {string} id @param {Stall} it @returns {StallMarker} */
const stallMarker = (id, it) => ({
  kind: "stall",
  ...marking(id, it, it.latency_ns + (it.gap_ns ?? 0), it.ongoing),
});

const stalls = data.stalls.kept.map((item, i) => stallMarker(`w${i}`, item));

/** @type {Marker[]} */
export const markers = [
  ...stalls,
  ...data.slow_calls.kept.map(
    (it, i) => /** @type {const} */ ({ kind: "call", ...marking(`c${i}`, it, it.latency_ns) }),
  ),
  ...data.slow.kept.map(
    (it, i) => /** @type {const} */ ({ kind: "slow", ...marking(`r${i}`, it, it.latency_ns) }),
  ),
  ...data.stuck.kept.map(
    (it, i) => /** @type {const} */ ({ kind: "stuck", ...marking(`s${i}`, it, it.age_ns, true) }),
  ),
].sort((a, b) => a.from - b.from);

/** The longest wait of each finding. It may be too short to be among the markers. */
export const examples = data.findings.map(({ example }, i) => {
  if (!example) return undefined;
  const listed = stalls.find(
    ({ item }) => item.thread === example.thread && item.at === example.at,
  );
  // An example comes without a stack.
  if (listed?.open)
    Object.assign(listed, stallMarker(listed.id, { ...example, stack: listed.item.stack }));
  return listed ?? stallMarker(`f${i}`, example);
});

/** @param {View} view */
export const chosenMarker = (view) =>
  [...markers, ...examples].find((it) => it?.id === view.marker);

/** What `n` and `p` step through, in the order in which they are offered. */
export const MARKER_TYPES = ["Stalls", "Slow calls", "Slow requests"];

/** @param {Marker} marker */
export const typeOf = ({ kind }) => MARKER_TYPES[kind === "stall" ? 0 : kind === "call" ? 1 : 2];

/** @param {Marker} marker @param {Range} range */
export const overlaps = (marker, range) =>
  marker.from < range.to && (marker.open || range.from <= marker.to);

/** @param {Marker} marker @param {View} view @param {boolean} eachLayer */
function passes({ kind, item }, view, eachLayer) {
  const [found, { device, op }] = [foundBy(view.find), view];
  const isFound = !found || found.task(taskOf(item)) || found.path(item.file);
  if (kind === "call") return isFound && isSlowCallIn(view, item.device, item.targets);
  if (kind === "stall") return isFound && item.chain.some((link) => isWaitFor(view, link.targets));
  return (
    (isFound ||
      item.others.some((id) => found.task(taskWithId(id))) ||
      item.shares?.some(({ file }) => found.path(file))) &&
    (device ? isOn(item.device, device) : eachLayer || !isDevice(item.via)) &&
    (!op || item.op === op)
  );
}

/** The markers under way at any time in the view, and at least as slow as its threshold. @param {View} view */
export const markersIn = (view, eachLayer = false) =>
  markers.filter(
    (it) => overlaps(it, view) && it.to - it.from >= view.slow && passes(it, view, eachLayer),
  );

/**
 * Whether `inner` began within `outer`, in the same thread. Writeback is charged to a thread too, but
 * has nothing to do with what the thread is doing by then.
 * @param {Marker} inner
 * @param {Marker} outer
 */
export const isWithin = (inner, outer) =>
  !("flusher" in inner.item && inner.item.flusher) &&
  inner.item.thread !== null &&
  inner.item.thread === outer.item.thread &&
  outer.from <= inner.from &&
  (outer.open || inner.from <= outer.to);

/** The stall that belongs to a marker: the marker itself, the longest stall in a call, or the stall
 * that waited for a request. @param {Marker} marker */
export function stallOf(marker) {
  if (marker.kind === "stall") return marker;
  // A thread queues its request a moment before it goes to sleep.
  const asleep = { ...marker, from: Math.min(marker.to, marker.from + run.slow / 2) };
  const related = stalls.filter((it) =>
    marker.kind === "call" ? isWithin(it, marker) : isWithin(asleep, it),
  );
  return related.sort((a, b) => b.item.latency_ns - a.item.latency_ns).at(0);
}

/** The stall whose chain is drawn. @param {View} view */
export function chosenStall(view) {
  const marker = chosenMarker(view);
  return (marker && stallOf(marker)) ?? examples[Number(view.finding) - 1];
}

/** @param {Marker} marker */
export function markerTitle({ kind, item, id }) {
  if (kind === "call") return callName(item.call, item.stack);
  if (kind !== "stall") return `${kind} ${item.op}`;
  const what = id.startsWith("f") && item.latency_ns < run.slow ? "wait" : "stall";
  return item.call ? `${what} in ${callName(item.call, item.stack)}` : what;
}

/** @param {Marker} marker */
export const markerLength = ({ from, to, open }) => (open ? "≥ " : "") + duration(to - from);

/** Says which markers the page does not hold. @param {View} view */
export function missingMarkers(view) {
  const kinds = /** @type {const} */ ([
    [data.stalls, "stalls"],
    [data.slow, "slow requests"],
    [data.stuck, "stuck requests"],
    [data.slow_calls, "slow calls"],
  ]);
  const thinned = kinds
    .filter(([{ kept, total }]) => kept.length < total)
    .map(([{ kept, total }, name]) => `${exact(kept.length)} of ${exact(total)} ${name}`);
  return [
    thinned.length > 0 &&
      `The page holds ${thinned.join(" and ")}: the slowest of each stretch of time. Charts and tables count them all. `,
    view.slow < run.slow &&
      `Markers exist only from ${duration(run.slow)}; run iowatch report with a lower --slow for more. `,
  ]
    .filter(Boolean)
    .join("");
}

/** @param {View} view @returns {Finding | undefined} */
export const chosenFinding = (view) => data.findings[Number(view.finding) - 1];
