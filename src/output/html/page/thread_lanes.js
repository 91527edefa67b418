// The lanes about threads' time, coloured by cause: in all, for each thread, and along a chain.

import { chart, ofAll } from "./chart.js";
import { STALLS, all, cellWidth, columnsOf, selectionStep, lengthOf, only, run } from "./data.js";
import { depthLane, transferLane } from "./device_lanes.js";
import { chosenFinding, chosenStall, markersIn } from "./markers.js";
import { callName, devices, isDevice, taskOf, processes, restsOn, threadName } from "./names.js";
import { FILTERS } from "./filters.js";
import { threadTimeIn, timeIn, timeFilterNote } from "./thread_time.js";
import { count, duration, percent, whoIs } from "./units.js";
import { choose } from "./view.js";

/** @import { Column, Culprit, Lane, Link, Marker, Row, Series, View } from "./types.d.ts" */

/** A process with a smaller share of a device or a CPU is not named as a culprit. */
const MIN_CULPRIT_SHARE = 0.1;

/** Pairs of a column and its colour. Without chains, only --sched knows of the CPU. */
const STATES = [
  ...STALLS.map((cause) => [cause, cause]),
  ...(run.why
    ? [["running", "running"]]
    : [
        ["runqueue", "cpu_queue"],
        ["cpu", "running"],
      ]),
];

/** @param {string[]} state @returns {[string, string, (column: Column<string>) => number]} */
const stateLayer = ([name, ink]) => [ink, ink, (column) => column.sums[name] / lengthOf(column)];

/** @param {View} view @param {number} most @param {Marker[]} shown */
export function lostLane(view, most, shown) {
  const markers = shown.filter(({ kind }) => kind === "stall");
  const lane = {
    title: "Time lost",
    note: timeFilterNote(view) || "threads held up",
    height: 72,
    markers,
  };
  const layers = STATES.filter(([name]) => STALLS.includes(name)).map(stateLayer);
  return chart(lane, columnsOf(timeIn(view), view, most), layers, count);
}

/** One thread fills its lane. @param {Lane} lane @param {Series<string>} series @param {View} view @param {number} most */
function stateLane(lane, series, view, most) {
  const columns = columnsOf(series, view, most);
  const threads = new Set(series.rows.map(({ tag }) => tag.thread));
  const isOne = threads.size === 1 && series.rows[0].tag.thread > 1;
  const drawn = chart(
    { ...lane, isThread: true },
    columns,
    STATES.map(stateLayer),
    ofAll,
    isOne ? 1 : undefined,
  );
  return { ...drawn, scale: [] };
}

/** A heading with the colours that the lanes use, and the lanes. @param {Lane} heading @param {Lane[]} lanes @returns {Lane[]} */
function section(heading, lanes) {
  const legend = [...new Map(lanes.flatMap((lane) => (lane.isThread && lane.legend) || []))];
  return [{ ...heading, legend }, ...lanes.map((lane) => ({ ...lane, legend: [], ignores: [] }))];
}

/** @param {View} view @param {number} most @param {{ tag: Row["tag"], rows: Row[] }[]} threads @param {Marker[]} shown */
export function threadLanes(view, most, threads, shown) {
  const stalls = Map.groupBy(shown, (it) => it.kind === "stall" && taskOf(it.item).thread);
  const times = threadTimeIn(view);
  const width = cellWidth(times);
  const notes = [
    threads.length === 0
      ? "none in this selection"
      : `share of time ${timeFilterNote(view)}`.trim(),
    !run.why && "record with --why to see every cause",
    width > selectionStep && `aggregated in steps of ${duration(width)}`,
  ];
  return section(
    { title: "Threads", note: notes.filter(Boolean).join("; "), height: 0 },
    threads.map(({ tag, rows }) => {
      const lane = { title: threadName(tag), height: 20, markers: stalls.get(tag.thread) };
      return stateLane(lane, { ...times, rows }, view, most);
    }),
  );
}

/** The processes that took a large share of the device or CPU that a link waited for. @param {Link} link */
export const culpritShares = (link) =>
  (link.culprits ?? [])
    .map((who) => ({
      who,
      share: (who.device_ns ?? who.cpu_ns ?? 0) / (link.served_ns ?? link.ns),
    }))
    .filter(({ share }) => share >= MIN_CULPRIT_SHARE)
    .slice(0, 3);

/** What a process did to the device, or with the CPU.
 * @param {Pick<Culprit, "pid" | "comm">} who @param {string | undefined} device @param {Lane["hop"]} hop @param {View} view @param {number} most */
function culpritLane(who, device, hop, view, most) {
  const isIts = (/** @type {Row["tag"]} */ tag) =>
    who.pid !== null && processes.get(tag.process)?.pid === who.pid;
  const requests = only(
    all.threadRequests,
    (tag) => isIts(tag) && restsOn(devices.get(tag.device)?.name, device ?? "") && !tag.lower,
  );
  const series = only(all.threadTime, isIts);
  const note = series.rows.length > 0 ? "in the way" : "in the way; not in this report";
  const lane = { title: whoIs({ ...who, tid: null }), note, height: 36, hop };
  return requests.rows.length > 0
    ? transferLane(lane, requests, view, most)
    : stateLane(lane, series, view, most);
}

/** The chosen stall from its thread down to the device and whoever was in the way. @param {View} view @param {number} most */
export function chainLanes(view, most) {
  const finding = chosenFinding(view);
  const links = chosenStall(view)?.item.chain ?? [];
  const last = links.at(-1);
  /** @type {Lane[]} */
  const lanes = links.map((link, i) => {
    const series = only(all.threadTime, ({ thread }) => thread === taskOf(link).thread);
    const what = [link.call && callName(link.call), `${duration(link.ns)} ${link.cause}`];
    const chosen = view.link === String(i + 1);
    const hop = { from: link.at, to: link.to, label: what.filter(Boolean).join(", "), chosen };
    const role = i === 0 ? "waits" : "waited for";
    const note = series.rows.length > 0 ? role : `${role}; not in this report`;
    const open = () => () => choose({ link: String(i + 1) });
    return stateLane({ title: whoIs(link), note, height: 36, hop, open }, series, view, most);
  });
  const span = last && { from: last.at, to: last.to };
  const device = last ? last.device : finding?.culprit?.device;
  if (device && isDevice(device)) {
    const requests = markersIn({ ...view, device, op: "", find: "" });
    // A device that is frozen or limited is shown, but the chain ends before it.
    const isRoot = chosenStall(view)?.item.root === "device";
    const hop = span && isRoot ? { ...span, label: "" } : undefined;
    lanes.push({
      ...depthLane(device, view, most, requests),
      title: device,
      note: "queue depth",
      hop,
    });
  }
  for (const { who, share } of last && span ? culpritShares(last) : []) {
    const label = `${percent(Math.min(share, 1), 1)} of the ${device ? "device's" : "CPU's"} time`;
    lanes.push(culpritLane(who, device, span && { ...span, label }, view, most));
  }
  const { pid, comm = null } = finding?.culprit ?? {};
  const drawn = [...links, ...(last ? culpritShares(last).map(({ who }) => who) : [])];
  if (pid && !drawn.some((who) => who.pid === pid)) {
    lanes.push(culpritLane({ pid, comm }, device, undefined, view, most));
  }
  if (lanes.length === 0) return [];
  const rest = { title: "Requests", height: 0 };
  return [...section({ title: "Chain", height: 0, ignores: FILTERS }, lanes), rest];
}
