// Draws the lanes on one time axis, with their markers, and a chain from lane to lane.

import { MARKER_ROOM } from "./chart.js";
import { all, columnsOf, data, selectionStep, lengthOf, run } from "./data.js";
import { byId, el, fill, legend } from "./dom.js";
import { lanesOf } from "./lanes.js";
import { clockTicks } from "./times.js";
import { caption, colour, hatch, label, roundUp, surfaceOf } from "./canvas.js";
import { laneOf, plotBox } from "./pointer.js";
import { notNarrowed } from "./filters.js";
import { threadsIn } from "./thread_time.js";
import { exact, roundDuration, seconds } from "./units.js";
import { choose } from "./view.js";

/** @import { Lane, Marker, Surface, View } from "./types.d.ts" */

const MORE_THREADS = 30;

let threadLimit = 10;

/** @param {View} view @param {number} width @returns {number[]} The ticks. */
function drawAxis(view, width) {
  const length = Math.max(1, lengthOf(view));
  // A report on a folder can span days, so its axis shows times of day.
  const ticks = run.coarse
    ? clockTicks(view, length / (width / 90))
    : offsetTicks(view, length / (width / 70));
  const axis = surfaceOf(/** @type {HTMLCanvasElement} */ (byId("axis")), width, 20, view);
  for (const [tick, label] of ticks) {
    const x = axis.x(tick);
    const align = x < 20 ? "left" : x > width - 20 ? "right" : "center";
    caption(axis, label, x, 10, align);
  }
  return ticks.map(([tick]) => tick);
}

/** @param {View} view @param {number} least The least time between two.
 * @returns {[number, string][]} */
function offsetTicks(view, least) {
  const spacing = Math.max(1e6, roundUp(least));
  const ticks = [];
  for (let n = Math.ceil(view.from / spacing); n * spacing <= view.to; n++) ticks.push(n * spacing);
  return ticks.map((tick) => [tick, `${seconds(tick)} s`]);
}

/** @param {View} view @param {Marker[]} shown */
export function drawTimeline(view, shown) {
  const { width } = plotBox();
  const ticks = drawAxis(view, width);
  const gaps = columnsOf(all.system, view, width).filter((c) => c.sums.gap > 0);
  const threads = threadsIn(view);
  /** @type {[HTMLElement, Required<Lane>["hop"]][]} */
  const hops = [];
  const rows = lanesOf(view, width, shown, threads.slice(0, threadLimit)).map((lane) => {
    const title = el("b", { title: lane.title }, lane.title);
    const note = lane.note && el("small", {}, lane.note);
    const unfiltered = notNarrowed(view, lane.ignores ?? []);
    const notes = [
      note,
      lane.legend && legend(lane.legend),
      unfiltered && el("small", { className: "unfiltered" }, unfiltered),
    ];
    if (lane.height === 0)
      return el("div", { className: "lane heading" }, title, el("div", {}, ...notes));
    const ariaLabel = `${lane.title} ${lane.note ?? ""}`.trim();
    const canvas = el("canvas", { role: "img", ariaLabel });
    const surface = surfaceOf(canvas, width, lane.height, view);
    surface.pen.fillStyle = colour("grid");
    for (const tick of ticks) surface.pen.fillRect(Math.round(surface.x(tick)), 0, 1, lane.height);
    lane.draw?.(surface);
    hatch(surface, gaps);
    drawMarkers(surface, lane, view.marker);
    laneOf.set(canvas, lane);
    if (lane.hop) hops.push([canvas, lane.hop]);
    const marks = (lane.scale ?? []).map(([text, y]) => {
      const mark = el("small", {}, text);
      mark.style.top = `${Math.min(lane.height - 7, Math.max(7, y))}px`;
      return mark;
    });
    const className = lane.hop ? "lane hop" : lane.isThread ? "lane thin" : "lane";
    const plot = el("div", { className: "plot" }, canvas, ...marks);
    return el("div", { className }, el("div", {}, title, ...notes), plot);
  });
  fill(byId("lanes"), ...rows);
  drawHops(view, hops);
  byId("more-threads").hidden = threads.length <= threadLimit;
  fill(byId("more-threads"), `Show more of ${exact(threads.length)} threads`);
}

/** A frame around each link's time, and an arrow to it from the one above.
 * @param {View} view @param {[HTMLElement, Required<Lane>["hop"]][]} hops */
function drawHops(view, hops) {
  const canvas = /** @type {HTMLCanvasElement} */ (byId("hops"));
  const [origin, plot] = [byId("timeline").getBoundingClientRect(), plotBox()];
  const boxes = hops.map(([lane]) => lane.getBoundingClientRect());
  const surface = surfaceOf(
    canvas,
    plot.width,
    (boxes.at(-1)?.bottom ?? origin.top) - origin.top + 1,
    view,
  );
  canvas.style.left = `${plot.left - origin.left}px`;
  canvas.style.width = `${plot.width}px`;
  const { pen, x, width } = surface;
  hops.forEach(([, hop], i) => {
    if (hop.to < view.from || hop.from > view.to) return;
    const [top, height] = [boxes[i].top - origin.top + 1, boxes[i].height - 2];
    const [left, right] = [Math.max(1, x(hop.from)), Math.min(width - 1, x(hop.to))];
    Object.assign(pen, { strokeStyle: colour("text"), lineWidth: hop.chosen ? 3 : 1.5 });
    pen.strokeRect(left, top, Math.max(2, right - left), height);
    // The words go beside the frame, on the side that has more room.
    const room = pen.measureText(hop.label).width + 12;
    const start = width - right > room ? right + 4 : left > room ? left - room - 4 : left + 4;
    Object.assign(pen, { fillStyle: colour("card"), globalAlpha: 0.9 });
    if (hop.label) pen.fillRect(start, top + 3, room, 16);
    pen.globalAlpha = 1;
    const pixels = { ...surface, x: (/** @type {number} */ at) => at };
    label(pixels, hop.label, { from: start, to: start + room }, top + 11);
    if (i === 0) return;
    const [middle, above] = [(left + right) / 2, boxes[i - 1].bottom - origin.top - 9];
    const arrow = new Path2D(`M${middle} ${above}V${top + 3}m-4 -2l4 7l4 -7z`);
    Object.assign(pen, { strokeStyle: colour("card"), lineWidth: 5, lineJoin: "round" });
    pen.stroke(arrow);
    Object.assign(pen, { strokeStyle: colour("text"), fillStyle: colour("text"), lineWidth: 1.5 });
    pen.stroke(arrow);
    pen.fill(arrow);
  });
}

/** A ▼ where each marker began, and a line for as long as it lasted.
 * @param {Surface} surface @param {Lane} lane @param {string} chosen */
function drawMarkers({ pen, x, width, height }, { markers = [], isThread }, chosen) {
  const inks = { slow: "slow", stuck: "text", call: "call", stall: "depth" };
  /** @param {Marker} marker @param {number} size */
  const pointer = (marker, size) => {
    const left = Math.max(0, x(marker.from));
    pen.fill(
      new Path2D(`M${left - size} ${isThread ? 0 : 2}h${2 * size}l${-size} ${2 * size + 2}z`),
    );
  };
  let drawn = -Infinity;
  for (const marker of markers) {
    pen.fillStyle = colour(inks[marker.kind]);
    const [left, y] = [x(marker.from), isThread ? 0 : MARKER_ROOM - 4];
    pen.fillRect(left, y, Math.max(1, x(marker.to) - left), 1.5);
    for (let dash = Math.max(0, x(marker.to)); marker.open && dash < width; dash += 6) {
      pen.fillRect(dash, y, 3, 1.5);
    }
    if (marker.kind !== "stuck" && left - drawn < 1) continue;
    drawn = left;
    pointer(marker, isThread ? 2.5 : 4);
  }
  const marked = markers.find(({ id }) => id === chosen);
  if (marked) {
    Object.assign(pen, { fillStyle: colour("text"), globalAlpha: 0.14 });
    pen.fillRect(x(marked.from), 0, Math.max(1, x(marked.to) - x(marked.from)), height);
    pen.globalAlpha = 1;
    pointer(marked, 6);
  }
}

export function setUpTimeline() {
  byId("more-threads").onclick = () => {
    threadLimit += MORE_THREADS;
    choose({});
  };
  const finer = run.step > 1e6 ? " For finer steps, run iowatch report with --from and --to." : "";
  const unread = data.unavailable.map(([counter, why]) => ` The counter for ${counter} is ${why}.`);
  fill(
    byId("steps"),
    `Charts and tables show aggregates, in steps of ${roundDuration(selectionStep)}; markers are exact.${finer}`,
    ...unread,
  );
}
