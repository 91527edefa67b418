// The latency heat map: how many requests completed at each time with each latency.

import { columnsOf, data } from "./data.js";
import { block, colour, dashed } from "./canvas.js";
import { bucketFloor, latenciesIn, latencyAxis } from "./requests.js";
import { between, duration, plural, roundDuration } from "./units.js";

/** @import { Lane, View } from "./types.d.ts" */

const HEAT_HEIGHT = 150;
const HEAT_LEVELS = 6;

/** @param {View} view @param {number} width @returns {Lane} */
export function heatLane(view, width) {
  const y = (/** @type {number} */ latency) =>
    Math.round(HEAT_HEIGHT * (1 - latencyAxis.place(latency)));
  const series = latenciesIn(view);
  const byBucket = Map.groupBy(series.rows, ({ tag }) => tag.bucket);
  const bands = [...byBucket].map(([bucket, rows]) => ({
    bucket,
    top: y(data.edges[bucket]),
    bottom: y(bucketFloor(bucket)),
    columns: columnsOf(series, view, width / 5, rows).filter(({ sums }) => sums.count > 0),
  }));
  const most = Math.max(
    0,
    ...bands.flatMap(({ columns }) => Math.max(0, ...columns.map((c) => c.sums.count))),
  );
  const level = (/** @type {number} */ amount) =>
    Math.round(((HEAT_LEVELS - 1) * Math.log(amount)) / Math.log(Math.max(most, 8)));
  return {
    title: "Latency",
    note: "at completion",
    legend: [...new Set([1, most])]
      .filter(() => most > 0)
      .map((amount) => [plural(amount, "request"), `heat-${level(amount)}`]),
    height: HEAT_HEIGHT,
    scale: latencyAxis.ticks.map((tick) => [roundDuration(tick), y(tick)]),
    draw(surface) {
      surface.pen.fillStyle = colour("grid");
      for (const tick of latencyAxis.ticks) surface.pen.fillRect(0, y(tick), width, 1);
      const shades = Array.from({ length: HEAT_LEVELS }, (_, i) => colour(`heat-${i}`));
      for (const { top, bottom, columns } of bands) {
        for (const column of columns) {
          surface.pen.fillStyle = shades[level(column.sums.count)];
          block(surface, column, top, Math.max(2, bottom - top));
        }
      }
      dashed(surface, "slow", [0, y(view.slow)], [width, y(view.slow)]);
    },
    describe(time, at) {
      const band = bands.find(({ top, bottom }) => top <= at && at < Math.max(bottom, top + 2));
      const column = band?.columns.find(({ from, to }) => from <= time && time < to);
      if (!band || !column) return [];
      const latencies = `${duration(bucketFloor(band.bucket))} to ${duration(data.edges[band.bucket])}`;
      return [between(column), `${plural(column.sums.count, "request")} took ${latencies}`];
    },
  };
}
