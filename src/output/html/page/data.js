// The report's data, and sums over ranges of it. Cells are never split: a sum covers whole ones.

import { byId } from "./dom.js";
import { between, duration } from "./units.js";

/** @import { Column, Data, Packed, Range, Row, Series, Tag } from "./types.d.ts" */

/** @type {Data} */
export const data = JSON.parse(byId("data").textContent ?? "");
export const run = data.run;

export const OPS = data.ops;
/** The causes that hold a thread up. */
export const STALLS = data.causes.filter(({ stall }) => stall).map(({ name }) => name);

/** @param {number[]} fields @returns {Tag} */
function tagOf(fields) {
  const [what = 0, device = 0, lower = 0, bucket = 0, thread = 0, process = 0, file = 0] = fields;
  const [stack = 0, since = 0] = fields.slice(9);
  const sender = { thread: fields[7] ?? 0, process: fields[8] ?? 0 };
  return { what, device, lower, bucket, thread, process, file, sender, stack, since };
}

/** @template {string} Name @param {Packed<Name>} packed @returns {Series<Name>} */
const unpacked = (packed) => ({
  ...packed,
  rows: packed.rows.map(([fields, numbers]) => ({ tag: tagOf(fields), numbers })),
});

export const all = {
  system: unpacked(data.system),
  depth: unpacked(data.depth),
  counters: unpacked(data.counters),
  requests: unpacked(data.requests),
  threadRequests: unpacked(data.thread_requests),
  fileRequests: unpacked(data.file_requests),
  allRequests: unpacked(data.all_requests),
  latency: unpacked(data.latency),
  allLatency: unpacked(data.all_latency),
  fileCalls: unpacked(data.file_calls),
  allCalls: unpacked(data.all_calls),
  time: unpacked(data.time),
  threadTime: unpacked(data.thread_time),
  targetTime: unpacked(data.target_time),
  waits: unpacked(data.waits),
};

/** @param {{ shift: number }} series */
export const cellWidth = (series) => run.step * 2 ** series.shift;

/** Selections are multiples of this, so that the totals match them exactly. */
export const selectionStep = Math.max(
  ...[all.system, all.depth, all.requests, all.latency, all.time].map(cellWidth),
);

/** The smallest range of whole cells around `range`. @param {Range} range @param {number} width */
export function widened(range, width) {
  return {
    from: run.from + Math.floor((range.from - run.from) / width) * width,
    to: Math.min(run.to, run.from + Math.ceil((range.to - run.from) / width) * width),
  };
}

/** Says so where a series is too coarse for the range. @param {{ shift: number }} series @param {Range} range */
export function coarseness(series, range) {
  const covered = widened(range, cellWidth(series));
  if (covered.from === range.from && covered.to === range.to) return "";
  return `Aggregated in steps of ${duration(cellWidth(series))}, so this covers ${between(covered)}. `;
}

/**
 * Calls `visit` with each cell of a row that lies in a range, and with each of its figures.
 * @param {{ shift: number }} series
 * @param {Row} row
 * @param {Range} range
 * @param {(cell: number, column: number, value: number) => void} visit
 */
function eachFigure(series, { numbers, from = -Infinity, mask = -1, finer = 0 }, range, visit) {
  const width = cellWidth(series);
  const first = Math.floor((Math.max(range.from, from) - run.from) / width);
  const end = Math.max(first + 1, Math.ceil((range.to - run.from) / width));
  for (let at = 0, own = 0; at < numbers.length;) {
    own += numbers[at++];
    const cell = own >> finer;
    if (cell >= end) break;
    for (let bits = numbers[at++]; bits > 0; bits &= bits - 1, at++) {
      if (cell >= first && bits & -bits & mask)
        visit(cell, 31 - Math.clz32(bits & -bits), numbers[at]);
    }
  }
}

/** When a row first has anything in a range. @param {{ shift: number }} series @param {Row} row @param {Range} range */
export function firstActive(series, row, range) {
  let first = Infinity;
  eachFigure(series, row, range, (cell) => (first = Math.min(first, cell)));
  return Math.max(range.from, run.from + first * cellWidth(series));
}

/**
 * Divides `range` into at most about `most` columns, and sums `rows` in each.
 * @template {string} Name
 * @param {Series<Name>} series
 * @param {Range} range
 * @param {number} most
 * @returns {Column<Name>[]}
 */
export function columnsOf(series, range, most, rows = series.rows) {
  const width = cellWidth(series);
  const first = Math.floor((range.from - run.from) / width);
  const end = Math.max(first + 1, Math.ceil((range.to - run.from) / width));
  const group = Math.ceil((end - first) / Math.max(1, Math.floor(most)));
  const length = Math.ceil((end - first) / group);
  const size = series.columns.length;
  const max = series.columns.findIndex((name) => name === "max");
  const sums = new Array(length * size).fill(0);
  /** @param {number} cell @param {number} column @param {number} value */
  const add = (cell, column, value) => {
    const at = Math.floor((cell - first) / group) * size + column;
    sums[at] = column === max ? Math.max(sums[at], value) : sums[at] + value;
  };
  for (const row of rows) eachFigure(series, row, range, add);
  return Array.from({ length }, (_, column) => {
    const named = /** @type {Record<Name, number>} */ ({});
    series.columns.forEach((name, i) => (named[name] = sums[column * size + i]));
    const cell = first + column * group;
    const to = Math.min(run.to, run.from + Math.min(end, cell + group) * width);
    return { from: run.from + cell * width, to, sums: named };
  });
}

/** @template {string} Name @param {Series<Name>} series @param {Range} range */
export const totalOf = (series, range, rows = series.rows) =>
  columnsOf(series, range, 1, rows)[0].sums;

/** @template {string} Name @param {Series<Name>} series @param {(tag: Tag) => unknown} keeps */
export const only = (series, keeps) => ({
  ...series,
  rows: series.rows.filter(({ tag }) => keeps(tag)),
});

/** The rows of series that have the same columns, in the widest of their cells.
 * @template {string} Name @param {Series<Name>[]} parts @returns {Series<Name>} */
export function joined(...parts) {
  const shift = Math.max(...parts.map((part) => part.shift));
  const rows = parts.flatMap((part) =>
    part.rows.map((row) => ({ ...row, finer: shift - part.shift })),
  );
  return { columns: parts[0].columns, shift, rows };
}

/**
 * The rows gathered by a key, for the keys that have anything in the range.
 * @template {string} Name
 * @template Key
 * @param {Series<Name>} series
 * @param {Range} range
 * @param {(tag: Tag) => Key} keyOf
 */
export const groupsOf = (series, range, keyOf) =>
  [...Map.groupBy(series.rows, ({ tag }) => keyOf(tag))]
    .map(([key, rows]) => ({ key, tag: rows[0].tag, rows, sums: totalOf(series, range, rows) }))
    .filter(({ sums }) => series.columns.some((name) => name !== "open" && sums[name] > 0));

/** The time in a range for which no events are missing. @param {Range} range */
export const observed = (range) => lengthOf(range) - totalOf(all.system, range).gap;

/** The time for which threads were held up. @param {Partial<Record<string, number>>} sums */
export const timeLost = (sums) => sum(STALLS.map((cause) => sums[cause] ?? 0));

/** @param {Range} range */
export const lengthOf = (range) => range.to - range.from;

/** @param {number[]} values */
export const sum = (values) => values.reduce((total, value) => total + value, 0);
