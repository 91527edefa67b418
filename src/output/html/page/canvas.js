// Drawing on canvases, in the style sheet's colours and at the screen's own resolution.

import { byId } from "./dom.js";
import { printable } from "./units.js";

/** @import { Range, Surface } from "./types.d.ts" */

/** @type {Map<string, string>} */
const inks = new Map();

/** A colour of the style sheet. Each is a light-dark() pair, which only an element can resolve. @param {string} name */
export function colour(name) {
  if (!inks.has(name)) {
    byId("ink").style.color = `var(--${name})`;
    inks.set(name, getComputedStyle(byId("ink")).color);
  }
  return inks.get(name) ?? "";
}

export const forgetColours = () => inks.clear();

/**
 * Clears a canvas, whose width then stands for `range`.
 * @param {HTMLCanvasElement} canvas
 * @param {number} width
 * @param {number} height
 * @param {Range} range
 * @returns {Surface}
 */
export function surfaceOf(canvas, width, height, range) {
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  canvas.style.height = `${height}px`;
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "11px system-ui, sans-serif";
  pen.textBaseline = "middle";
  const length = Math.max(1, range.to - range.from);
  return { pen, width, height, x: (time) => ((time - range.from) / length) * width };
}

/** Fills from `top` down over a range, on whole pixels so that neighbours leave no seam.
 * @param {Surface} surface @param {Range} range @param {number} top @param {number} height */
export function block({ pen, x }, range, top, height) {
  const left = Math.round(x(range.from));
  pen.fillRect(left, top, Math.max(1, Math.round(x(range.to)) - left), height);
}

/**
 * Stacks layers upward from the bottom, with `full` at `room` pixels.
 * @template {Range} Item
 * @param {Surface} surface
 * @param {Item[]} columns
 * @param {[colour: string, value: (column: Item) => number][]} layers
 * @param {number} full
 */
export function stacked(surface, columns, layers, full, room = surface.height - 4) {
  const filled = columns.map(() => 0);
  for (const [name, value] of layers) {
    surface.pen.fillStyle = colour(name);
    columns.forEach((column, i) => {
      const height = (value(column) / full) * room;
      if (!(height > 0)) return;
      filled[i] += height;
      block(surface, column, surface.height - filled[i], height);
    });
  }
}

/** @param {Surface} surface @param {string} text @param {number} x @param {number} y @param {CanvasTextAlign} align */
export function caption({ pen }, text, x, y, align = "left") {
  Object.assign(pen, { textAlign: align, fillStyle: colour("muted") });
  pen.fillText(text, x, y);
}

/** @param {Surface} surface @param {string} ink @param {[number, number]} from @param {[number, number]} to */
export function dashed({ pen }, ink, from, to) {
  pen.save();
  pen.strokeStyle = colour(ink);
  pen.setLineDash([4, 3]);
  pen.beginPath();
  pen.moveTo(Math.round(from[0]) + 0.5, Math.round(from[1]) + 0.5);
  pen.lineTo(Math.round(to[0]) + 0.5, Math.round(to[1]) + 0.5);
  pen.stroke();
  pen.restore();
}

/** Stripes over ranges of which nothing is known. @param {Surface} surface @param {Range[]} ranges */
export function hatch({ pen, x, width, height }, ranges) {
  if (ranges.length === 0) return;
  pen.save();
  pen.beginPath();
  for (const { from, to } of ranges) pen.rect(x(from), 0, Math.max(1, x(to) - x(from)), height);
  pen.clip();
  pen.beginPath();
  for (let left = -height; left < width; left += 6) {
    pen.moveTo(left, height);
    pen.lineTo(left + height, 0);
  }
  Object.assign(pen, { strokeStyle: colour("muted"), globalAlpha: 0.6 });
  pen.stroke();
  pen.restore();
}

/** The least of 1, 2 and 5 times a power of ten that is at least `value`. @param {number} value */
export function roundUp(value) {
  const decade = 10 ** Math.floor(Math.log10(value));
  return decade * ([1, 2, 5].find((multiple) => multiple * decade >= value) ?? 10);
}

/** Writes as much of a text as fits within a range. @param {Surface} surface @param {string} text @param {Range} range @param {number} y */
export function label({ pen, x, width }, text, range, y) {
  const left = Math.max(0, x(range.from)) + 6;
  const room = Math.min(width, x(range.to)) - left - 2;
  let shown = printable(text);
  for (let length = Math.min(shown.length, 200); pen.measureText(shown).width > room; length -= 2) {
    if (length < 2) return;
    shown = `${shown.slice(0, length - 1)}…`;
  }
  Object.assign(pen, { textAlign: "left", fillStyle: colour("text") });
  pen.fillText(shown, left, y);
}
