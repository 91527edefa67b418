// The lanes about devices: queue depth with slow requests, bytes moved, and PCIe links.

import { byteRate, chart } from "./chart.js";
import { OPS, all, columnsOf, lengthOf, only, totalOf } from "./data.js";
import { deviceTitle, devices, isOn } from "./names.js";
import { requestsIn } from "./requests.js";
import { between, byName, count, exact, percent } from "./units.js";

/** @import { Column, Device, Lane, Marker, Range, View } from "./types.d.ts" */

const MAX_DEPTH_LANES = 4;

/** @param {string} name */
const depthOf = (name) => only(all.depth, ({ device }) => devices.get(device)?.name === name);

/** @param {string} name @param {Marker[]} shown */
const requestsOn = (name, shown) =>
  shown.filter(
    ({ kind, item }) => (kind === "slow" || kind === "stuck") && isOn(item.device, name),
  );

/** @param {string} name @param {Range} range @param {number} most @param {Marker[]} shown @returns {Lane} */
export function depthLane(name, range, most, shown) {
  const gaps = totalOf(all.system, range).gap > 0;
  const columns = columnsOf(depthOf(name), range, most).map((column) => {
    const seen = lengthOf(column) - (gaps ? totalOf(all.system, column).gap : 0);
    return { ...column, mean: column.sums.area / seen };
  });
  const markers = requestsOn(name, shown);
  const depth = chart(
    { title: "Queue depth", note: deviceTitle(name), height: 68, markers, ignores: ["op", "find"] },
    columns,
    [
      ["mean", "depth", (c) => c.mean],
      ["max", "depth-max", (c) => c.sums.max - c.mean],
    ],
    count,
  );
  /** @param {number} time */
  const describe = (time) =>
    columns
      .filter(({ from, to }) => from <= time && time < to)
      .flatMap((c) => [between(c), `mean ${count(c.mean)}, max ${exact(c.sums.max)}`]);
  if (markers.length > 0) depth.legend?.push(["slow", "slow"]);
  return { ...depth, describe };
}

/** Disks and layers, or the one that is chosen. @param {View} view @param {number} most @param {Marker[]} shown @returns {Lane[]} */
export function depthLanes(view, most, shown) {
  const { rows } = requestsIn({ ...view, device: "" }, { eachLayer: true });
  const used = [...new Set(rows.map(({ tag }) => devices.get(tag.device)?.name))];
  const isShown = (/** @type {Device} */ { name, disk }) => {
    if (view.device) return name === view.device;
    if (disk !== null && depthOf(disk).rows.length > 0) return false;
    const isUsed = used.some((it) => isOn(it, name)) || requestsOn(name, shown).length > 0;
    return isUsed || (!view.op && !view.find.trim() && depthOf(name).rows.length > 0);
  };
  const ranked = [...devices.values()]
    .filter(isShown)
    .map(({ name }) => ({
      name,
      slow: requestsOn(name, shown).length,
      area: totalOf(depthOf(name), view).area,
    }))
    .sort((a, b) => b.slow - a.slow || b.area - a.area);
  const names = ranked.slice(0, MAX_DEPTH_LANES).map(({ name }) => name);
  const lanes = names.sort(byName).map((name) => depthLane(name, view, most, shown));
  const note = `${ranked.length - lanes.length} more: choose one under Device`;
  return ranked.length > lanes.length
    ? [...lanes, { title: "Other devices", note, height: 0 }]
    : lanes;
}

/** Requests whose times are unknown cannot be drawn. @param {typeof all.requests} series @param {Range} range @param {number} most */
function transfers(series, range, most) {
  const [reads, writes] = ["read", "write"].map((op) =>
    columnsOf(
      only(series, ({ what, since }) => OPS[what] === op && !since),
      range,
      most,
    ),
  );
  return reads.map((read, i) => ({
    ...read,
    sums: { read: read.sums.bytes, write: writes[i].sums.bytes },
  }));
}

/** @param {"read" | "write"} op @returns {[string, string, (column: Column<"read" | "write">) => number]} */
const rateLayer = (op) => [op, op, (column) => (column.sums[op] * 1e9) / lengthOf(column)];

/** @param {Lane} lane @param {typeof all.requests} series @param {Range} range @param {number} most */
export const transferLane = (lane, series, range, most) =>
  chart(lane, transfers(series, range, most), [rateLayer("read"), rateLayer("write")], byteRate);

/** @param {View} view @param {number} most @returns {Lane[]} */
export function linkLanes(view, most) {
  const linked = [...devices.values()].filter(({ pcie }) => pcie);
  /** @param {number} number */
  const diskOf = (number) => linked.findLast(({ name }) => isOn(devices.get(number)?.name, name));
  const series = requestsIn(view, { eachLayer: true });
  const links = Map.groupBy(series.rows, ({ tag }) => diskOf(tag.device)?.pcie?.address);
  return [...links].flatMap(([address, rows]) => {
    const sharing = linked.filter(({ pcie }) => pcie?.address === address);
    const link = sharing[0]?.pcie;
    if (!link) return [];
    const reduced = link.lanes < link.max_lanes || link.gigatransfers < link.max_gigatransfers;
    const names = [...new Set(sharing.map(({ name, disk }) => disk ?? name))].join(", ");
    const could = reduced ? `, below its ${link.max_gigatransfers} GT/s ×${link.max_lanes}` : "";
    const note = `${names}: ${link.gigatransfers} GT/s ×${link.lanes}${could}`;
    // Each direction has the whole bandwidth, so the lesser is drawn in front of the greater.
    const columns = transfers({ ...series, rows }, view, most);
    const [read, write] = [rateLayer("read")[2], rateLayer("write")[2]];
    const peak = Math.max(...columns.map(read), ...columns.map(write));
    const format = (/** @type {number} */ rate) =>
      `${byteRate(rate)}, ${percent(rate, link.bytes_per_second)} of the link`;
    const lane = { title: `PCIe, peak ${percent(peak, link.bytes_per_second)}`, note, height: 68 };
    const both = chart(lane, columns, [rateLayer("read"), rateLayer("write")], format);
    const full = Math.max(link.bytes_per_second, peak);
    const { draw } = chart(
      lane,
      columns,
      [
        ["", "read", (c) => (read(c) <= write(c) ? read(c) : 0)],
        ["", "write", (c) => (read(c) <= write(c) ? write(c) - read(c) : write(c))],
        ["", "read", (c) => Math.max(0, read(c) - write(c))],
      ],
      format,
      full,
    );
    return [{ ...both, draw, scale: [[byteRate(full), 8]] }];
  });
}
