// The usual kind of lane: a stacked area chart over time.

import { stacked } from "./canvas.js";
import { between, bytes, percent } from "./units.js";

/** @import { Lane, Range } from "./types.d.ts" */

/** Pixels kept free for markers. */
export const MARKER_ROOM = 16;

/**
 * A lane of stacked layers, scaled to `full` or else to its highest column.
 * @template {Range} Item
 * @param {Lane} lane
 * @param {Item[]} columns
 * @param {[name: string, colour: string, value: (column: Item) => number][]} layers
 * @param {(value: number) => string} format
 * @param {number} [full]
 * @returns {Lane}
 */
export function chart(lane, columns, layers, format, full) {
  const used = layers.filter(([, , value]) => columns.some((column) => value(column) > 0));
  const heights = columns.map((c) => used.reduce((all, [, , value]) => all + (value(c) || 0), 0));
  const top = full ?? Math.max(0, ...heights);
  const free = lane.markers && !lane.isThread ? MARKER_ROOM : lane.height > 24 ? 4 : 2;
  return {
    legend: layers.length > 1 ? used.map(([name, ink]) => [name, ink]) : [],
    scale: top > 0 && lane.height > 24 ? [[format(top).replace(/\.0%/, "%"), free + 4]] : [],
    draw(surface) {
      stacked(
        surface,
        columns,
        used.map(([, ink, value]) => [ink, value]),
        top,
        lane.height - free,
      );
    },
    describe(time) {
      const column = columns.find(({ from, to }) => from <= time && time < to);
      if (!column) return [];
      return [
        between(column),
        ...used.flatMap(([name, , value]) =>
          value(column) ? `${name}: ${format(value(column))}` : [],
        ),
      ];
    },
    ...lane,
  };
}

/** @param {number} share */
export const ofAll = (share) => percent(share, Number.isFinite(share) ? 1 : 0);
/** @param {number} rate */
export const byteRate = (rate) => `${bytes(rate)}/s`;
