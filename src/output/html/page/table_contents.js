// What each table holds for a view.

import { figure, identifier, buildTable, size, text, time, whole } from "./table_builder.js";
import {
  OPS,
  STALLS,
  all,
  data,
  groupsOf,
  observed,
  only,
  run,
  timeLost,
  totalOf,
} from "./data.js";
import { MARKER_TYPES, typeOf, markerLength, markerTitle, missingMarkers } from "./markers.js";
import { callName, deviceTitle, devices, fileName, isOn } from "./names.js";
import { processName, processes, threadKey, threadName, threads } from "./names.js";
import { serverTable, slowReplyTable } from "./replies.js";
import { distribution, hasLayers, latenciesIn, ownerIn, requestsIn } from "./requests.js";
import { caveats, notNarrowed } from "./filters.js";
import { callsIn, threadTimeIn, timeFilterNote } from "./thread_time.js";
import { count, duration, percent, seconds, whoIs } from "./units.js";
import { isEverything } from "./view.js";

/** @import { Marker, Task, Row, Tag, View } from "./types.d.ts" */
/** @import { Cell, Table } from "./table_builder.js" */

/** @param {View} view */
const slowNote = (view) =>
  view.slow === run.slow
    ? ""
    : `Slow means ${duration(run.slow)} or more here, whatever the threshold. `;

/** @param {View} view */
const callNote = (view) =>
  view.op ? `Calls have no operation, so this table is ${notNarrowed(view, ["op"])}. ` : "";

/** @param {View} view @param {Marker[]} shown @param {string} type */
function markerTable(view, shown, type) {
  const list = shown.filter((marker) => typeOf(marker) === type);
  const isStalls = type === "Stalls";
  const notes = [
    type === "Slow calls" && callNote(view),
    "Lists all that were under way at any time in the range. ",
    type === "Slow requests" &&
      hasLayers &&
      !view.device &&
      "To see requests at a lower layer, choose its device. ",
    missingMarkers(view),
  ];
  const table = buildTable(list, "Began", notes.filter(Boolean).join(""), {
    Began: ({ from }) => [from, `${seconds(from)} s`],
    What: (marker) => text(markerTitle(marker)),
    Latency: (marker) => [marker.to - marker.from, markerLength(marker)],
    Size: !isStalls && (({ item }) => size("bytes" in item ? item.bytes : null)),
    Device: !isStalls && (({ item }) => text("device" in item ? item.device : null)),
    Thread: ({ item }) => text(whoIs(item)),
    Root: isStalls && (({ item }) => text("ends" in item ? item.ends : null)),
    File: ({ item }) => text(item.file),
  });
  table.rows.forEach((row, i) => (row.marker = list[i].id));
  return table;
}

/** @param {View} view */
function deviceTable(view) {
  const seen = observed(view);
  const [series, latencies] = [requestsIn(view, { eachLayer: true }), latenciesIn(view, true)];
  const hasDepth = new Set(all.depth.rows.map(({ tag }) => tag.device));
  const used = new Set(series.rows.map(({ tag }) => tag.device));
  const rows = [...devices]
    .filter(([number, { name }]) =>
      view.device ? isOn(name, view.device) : hasDepth.has(number) || used.has(number),
    )
    .flatMap(([number, device]) => {
      const isIts = (/** @type {Tag} */ tag) => isOn(devices.get(tag.device)?.name, device.name);
      const depth = totalOf(
        only(all.depth, (tag) => tag.device === number),
        view,
      );
      const own = only(latencies, isIts);
      return groupsOf(only(series, isIts), view, ({ what }) => what).map(({ key, sums }) => {
        const counts = distribution(
          only(own, ({ what }) => what === key),
          view,
        );
        return { device, op: OPS[key], sums, depth, counts };
      });
    });

  /** @param {number} share @param {1 | 2} place @returns {(row: (typeof rows)[0]) => Cell} */
  const percentile = (share, place) => (row) => {
    const isWhole = isEverything(view) && !view.find.trim();
    const known = isWhole && row.device.percentiles.find(([op]) => op === row.op);
    if (known || row.sums.timed === 0) return time(known ? known[place] : null);
    const wanted = share * row.counts.reduce((total, amount) => total + amount);
    let below = 0;
    const edge = data.edges[row.counts.findIndex((amount) => (below += amount) >= wanted)];
    const bound = wanted > 0 ? Math.min(edge, row.sums.max) : row.sums.max;
    return [bound, `≤ ${duration(bound)}`];
  };
  const unfiltered = notNarrowed(view, ["op", "find"]);
  const note =
    `${caveats(view, series)}Slow means ${duration(run.slow)} or more. ` +
    `Depth and busy time are the whole device's${unfiltered && `, ${unfiltered}`}. A disk includes its partitions` +
    (hasLayers ? ", and a request counts at each layer that it passes." : ".");
  return buildTable(rows, "-Requests", note, {
    Device: ({ device }) => text(deviceTitle(device.name)),
    Op: ({ op }) => text(op),
    Requests: ({ sums }) => whole(sums.count),
    Bytes: ({ sums }) => size(sums.bytes),
    Slow: ({ sums }) => whole(sums.slow),
    Errors: ({ sums }) => whole(sums.errors),
    Mean: ({ sums }) => time(sums.time / sums.timed),
    p50: percentile(0.5, 1),
    p99: percentile(0.99, 2),
    Max: ({ sums }) => time(sums.timed > 0 ? sums.max : null),
    "Mean depth": ({ depth }) => figure(count)(depth.area / seen),
    Busy: ({ depth }) => [depth.busy, percent(depth.busy, seen)],
  });
}

/** @param {typeof all.requests} series @param {View} view @param {Row[]} rows */
function traffic(series, view, rows) {
  const [read, write] = ["read", "write"].map(
    (op) =>
      totalOf(
        series,
        view,
        rows.filter(({ tag }) => OPS[tag.what] === op),
      ).bytes,
  );
  return { read, write };
}

/** @param {View} view @param {boolean} byThread */
function taskTable(view, byThread) {
  const keyOf = byThread ? threadKey : (/** @type {Task} */ task) => task.process;
  const [times, requests] = [threadTimeIn(view), requestsIn(view, { byThread: true })];
  const ownerOf = ownerIn(view);
  /** @type {Map<number, { task: Task, sums: Partial<Record<string, number>> }>} */
  const tasks = new Map();
  for (const { key, tag, sums } of groupsOf(times, view, keyOf))
    tasks.set(key, { task: tag, sums });
  for (const { key, tag, sums, rows } of groupsOf(requests, view, (it) => keyOf(ownerOf(it)))) {
    const made = { requests: sums.count, slow: sums.slow, ...traffic(requests, view, rows) };
    tasks.set(key, { task: ownerOf(tag), sums: { ...tasks.get(key)?.sums, ...made } });
  }
  const rows = [...tasks.values()];
  /** @type {Record<string, ((row: (typeof rows)[0]) => Cell) | false>} */
  const figures = {};
  const formats = { count: whole, requests: whole, bytes: size, wait: time, cpu_time: time };
  for (const { name, heading, unit } of data.columns) {
    figures[heading] = ({ sums }) => formats[unit](sums[name] ?? 0);
    if (name !== "io_wait") continue;
    figures["Time lost"] = ({ sums }) => time(timeLost(sums));
    for (const cause of STALLS) {
      figures[cause] =
        rows.some(({ sums }) => sums[cause]) && (({ sums }) => time(sums[cause] ?? 0));
    }
  }
  const whose = timeFilterNote(view) && `The times shown are ${timeFilterNote(view)}. `;
  /** @param {Task} task */
  const nameOf = (task) => (byThread ? threadName(task) : processName(task.process));
  return buildTable(rows, "-Time lost", caveats(view, times, requests) + whose + slowNote(view), {
    Name: ({ task }) => text(nameOf(task).replace(/\/\d+( \(iowatch itself\))?$/, "$1")),
    PID: ({ task }) => identifier(processes.get(task.process)?.pid),
    TID: byThread && (({ task }) => identifier(threads.get(task.thread)?.tid)),
    ...figures,
    Service: ({ task }) => text(processes.get(task.process)?.service),
    Cgroup: !byThread && (({ task }) => text(processes.get(task.process)?.cgroup)),
  });
}

/** @param {View} view */
function fileTable(view) {
  const series = requestsIn(view, { byFile: true });
  const rows = groupsOf(series, view, ({ file }) => file).map((group) => ({
    ...group,
    ...traffic(series, view, group.rows),
  }));
  return buildTable(rows, "-Request time", caveats(view, series) + slowNote(view), {
    File: ({ key }) => text(fileName(key)),
    Requests: ({ sums }) => whole(sums.count),
    Slow: ({ sums }) => whole(sums.slow),
    Read: ({ read }) => size(read),
    Written: ({ write }) => size(write),
    "Request time": ({ sums }) => time(sums.time),
  });
}

/** @param {View} view */
function callTable(view) {
  const series = callsIn(view);
  const rows = groupsOf(series, view, ({ what, file }) => `${what} ${file}`);
  return buildTable(rows, "-Time", callNote(view) + caveats(view, series) + slowNote(view), {
    Call: ({ tag }) => text(callName(data.calls[tag.what].name).replace("()", "")),
    File: ({ tag }) => text(tag.file ? fileName(tag.file) : null),
    Count: ({ sums }) => whole(sums.count),
    Bytes: ({ sums }) => size(sums.bytes || null),
    Slow: ({ sums }) => whole(sums.slow),
    Errors: ({ sums }) => whole(sums.errors),
    Time: ({ sums }) => time(sums.time),
    Mean: ({ sums }) => time(sums.time / sums.count),
    Max: ({ sums }) => time(sums.max),
  });
}

/** @param {View} view @param {Marker[]} shown @returns {Map<string, () => Table>} */
export function tablesOf(view, shown) {
  const tables = new Map([
    ["Devices", () => deviceTable(view)],
    ["Processes", () => taskTable(view, false)],
    ["Threads", () => taskTable(view, true)],
    ["Files", () => fileTable(view)],
    ["Calls", () => callTable(view)],
  ]);
  for (const type of MARKER_TYPES) tables.set(type, () => markerTable(view, shown, type));
  if (!run.calls) ["Calls", "Slow calls"].forEach((name) => tables.delete(name));
  if (data.servers.length + data.slow_replies.total > 0) {
    tables.set("Replies", () => serverTable(view));
    tables.set("Slow replies", () => slowReplyTable(view));
  }
  return tables;
}
