// The timeline's lanes in order, and those about the findings and the whole machine.

import { byteRate, chart, ofAll } from "./chart.js";
import { all, columnsOf, data, lengthOf, run, totalOf } from "./data.js";
import { depthLanes, linkLanes, transferLane } from "./device_lanes.js";
import { findingColour, findingSpan, openFinding } from "./findings.js";
import { heatLane } from "./heat_map.js";
import { markersIn } from "./markers.js";
import { block, colour, label } from "./canvas.js";
import { requestsIn } from "./requests.js";
import { FILTERS } from "./filters.js";
import { chainLanes, lostLane, threadLanes } from "./thread_lanes.js";
import { between, count, duration, exact } from "./units.js";

/** @import { CounterUnit, Lane, Marker, View } from "./types.d.ts" */

/** Pixels to a column, and to a finding's band. */
const COLUMN = 2;
const BAND = 17;

/** Bands that do not overlap share a row. @param {View} view @returns {Lane[]} */
function findingLanes(view) {
  /** @type {{ index: number, row: number, from: number, to: number }[]} */
  const bands = [];
  data.findings.forEach((finding, index) => {
    const span = findingSpan(finding);
    if (!finding.victim && !finding.culprit) return;
    if (span.from > view.to || span.to < view.from) return;
    const taken = bands
      .filter((it) => it.from <= span.to && span.from <= it.to)
      .map((it) => it.row);
    let row = 0;
    while (taken.includes(row)) row++;
    bands.push({ index, row, ...span });
  });
  if (bands.length === 0) return [];
  const reach = lengthOf(view) / 300;
  /** @param {number} time @param {number} y */
  const bandAt = (time, y) =>
    bands.find(
      ({ row, from, to }) =>
        row === Math.floor((y - 2) / BAND) && from - reach <= time && time <= to + reach,
    );
  /** @type {Lane} */
  const lane = {
    title: "Findings",
    height: (Math.max(...bands.map(({ row }) => row)) + 1) * BAND + 4,
    ignores: FILTERS,
    draw(surface) {
      for (const band of bands) {
        const [finding, top] = [data.findings[band.index], band.row * BAND + 3];
        surface.pen.fillStyle = colour(findingColour(finding));
        surface.pen.globalAlpha = String(band.index + 1) === view.finding ? 0.5 : 0.25;
        block(surface, band, top, BAND - 2);
        surface.pen.globalAlpha = 1;
        block(surface, { from: band.from, to: band.from + reach }, top, BAND - 2);
        label(surface, `${band.index + 1}  ${finding.text}`, band, top + BAND / 2 - 0.5);
      }
    },
    describe(time, y) {
      const band = bandAt(time, y);
      return band ? [between(band), data.findings[band.index].text] : [];
    },
    open(time, y) {
      const band = bandAt(time, y);
      return band && (() => openFinding(band.index));
    },
  };
  return [lane];
}

/** @param {View} view @param {number} most */
function systemLanes(view, most) {
  const columns = columnsOf(all.system, view, most);
  const lanes = [
    chart(
      { title: "CPU and I/O wait", note: "whole machine", height: 56 },
      columns,
      [
        ["I/O wait", "disk", ({ sums }) => sums.io_wait / sums.cpu_total],
        ["CPU busy", "running", ({ sums }) => sums.cpu_busy / sums.cpu_total],
      ],
      ofAll,
      1,
    ),
  ];
  if (run.sched) {
    const mean = (/** @type {(typeof columns)[0]} */ c) =>
      c.sums.runnable / (lengthOf(c) - c.sums.gap);
    const lane = { title: "Runnable threads", note: `on ${run.cpus} CPUs`, height: 40 };
    lanes.push(chart(lane, columns, [["runnable", "depth-max", mean]], count));
  }
  if (run.losses.some(({ risk }) => risk)) {
    const lane = {
      title: "Losses",
      note:
        totalOf(all.system, run).gap > 0
          ? `hatched: ${run.unwatched ? "not watched" : "events missing"}`
          : "",
      height: 40,
    };
    lanes.push(chart(lane, columns, [["lost", "slow", ({ sums }) => sums.lost]], exact));
  }
  return lanes;
}

/** @param {View} view @param {number} most */
function counterLanes(view, most) {
  /** @type {Record<CounterUnit, (value: number) => string>} */
  const formats = {
    bytes_per_second: byteRate,
    per_second: (value) => `${count(value)}/s`,
    ns: duration,
    cycles: (value) => `${count(value)} cycles`,
    percent: (value) => ofAll(value / 100),
  };
  return all.counters.rows.map((row) => {
    const [name, unit] = data.counter_names[row.tag.what];
    const multiplexed = totalOf(all.counters, view, [row]).multiplexed > 0;
    return chart(
      {
        title: name[0].toUpperCase() + name.slice(1),
        note: multiplexed ? "multiplexed" : "",
        height: 40,
      },
      columnsOf(all.counters, view, most, [row]),
      [[name, "counter", ({ sums }) => sums.area / sums.time]],
      formats[unit],
    );
  });
}

/** @param {View} view @param {number} width @param {Marker[]} shown @param {Parameters<typeof threadLanes>[2]} threads @returns {Lane[]} */
export function lanesOf(view, width, shown, threads) {
  const most = width / COLUMN;
  const calls = shown.filter(({ kind }) => kind === "call");
  /** @type {Lane[]} */
  const callLanes = [{ title: "Slow calls", height: 22, markers: calls, ignores: ["op"] }];
  const machine = [...systemLanes(view, most), ...counterLanes(view, most)];
  return [
    ...findingLanes(view),
    lostLane(view, most, shown),
    ...(run.calls ? callLanes : []),
    ...chainLanes(view, most),
    heatLane(view, width),
    ...depthLanes(view, most, markersIn(view, true)),
    transferLane({ title: "Data transfer", height: 56 }, requestsIn(view), view, most),
    ...linkLanes(view, most),
    ...machine.map((lane) => ({ ...lane, ignores: FILTERS })),
    ...threadLanes(view, most, threads, shown),
  ];
}
