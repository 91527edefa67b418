// The latency histogram of the selection, and the slider that moves the slow threshold over it.

import { OPS, coarseness, data, only, run, sum } from "./data.js";
import { byId, control, fill, legend, tip } from "./dom.js";
import { caption, colour, dashed, surfaceOf } from "./canvas.js";
import {
  bucketFloor,
  distribution,
  firstSlowBucket,
  latenciesIn,
  latencyAxis,
} from "./requests.js";
import { duration, exact, percent, plural, roundDuration } from "./units.js";
import { choose } from "./view.js";

/** @import { View } from "./types.d.ts" */

const BARS_HEIGHT = 104;
/** A finger that has moved this many pixels more across than down is dragging the slider. */
const SIDEWAYS = 8;

/** The thresholds at which counts are exact. */
const stops = data.edges
  .map((_, bucket) => bucketFloor(bucket))
  .filter(
    (floor, bucket) =>
      (bucket >= latencyAxis.low && bucket <= latencyAxis.high) || floor === run.slow,
  );

/** @param {number} place From 0 to 1. */
function chooseNearest(place) {
  const away = (/** @type {number} */ stop) => Math.abs(latencyAxis.place(stop) - place);
  choose({ slow: stops.reduce((best, stop) => (away(stop) < away(best) ? stop : best)) }, "slow");
}

/** @param {View} view */
export function drawHistogram(view) {
  const canvas = /** @type {HTMLCanvasElement} */ (byId("histogram"));
  const surface = surfaceOf(canvas, canvas.clientWidth, BARS_HEIGHT + 18, { from: 0, to: 1 });
  const { pen, width } = surface;
  const x = (/** @type {number} */ latency) => Math.round(latencyAxis.place(latency) * width);
  const series = latenciesIn(view);
  const byOp = OPS.map((_, op) =>
    distribution(
      only(series, ({ what }) => what === op),
      view,
    ),
  );
  const counts = data.edges.map((_, bucket) => sum(byOp.map((op) => op[bucket])));

  // Slow requests are few. On a linear scale they would not be seen.
  const tallest = Math.log1p(Math.max(...counts));
  const inks = OPS.map(colour);
  counts.forEach((amount, bucket) => {
    if (amount === 0) return;
    const left = x(bucketFloor(bucket));
    const barWidth = Math.max(1, x(data.edges[bucket]) - left - 1);
    const height = (Math.log1p(amount) / tallest) * (BARS_HEIGHT - 14);
    let top = BARS_HEIGHT;
    byOp.forEach((op, i) => {
      const part = (height * op[bucket]) / amount;
      pen.fillStyle = inks[i];
      pen.fillRect(left, (top -= part), barWidth, part);
    });
  });
  pen.fillStyle = colour("line");
  pen.fillRect(0, BARS_HEIGHT, width, 1);
  for (const tick of latencyAxis.ticks) {
    pen.fillRect(x(tick), BARS_HEIGHT, 1, 4);
    const centre = Math.min(width - 18, Math.max(18, x(tick)));
    caption(surface, roundDuration(tick), centre, BARS_HEIGHT + 12, "center");
  }
  if (tallest > 0) caption(surface, `${exact(Math.max(...counts))} (log scale)`, 0, 6);
  const edge = x(view.slow);
  Object.assign(pen, { fillStyle: colour("slow"), globalAlpha: 0.08 });
  pen.fillRect(edge, 0, width - edge, BARS_HEIGHT);
  pen.globalAlpha = 1;
  dashed(surface, "slow", [edge, 0], [edge, BARS_HEIGHT]);

  const [all, slow] = [sum(counts), sum(counts.slice(firstSlowBucket(view.slow)))];
  const share = all > 0 ? ` (${percent(slow, all)})` : "";
  const verdict = `${exact(slow)} of ${plural(all, "request")}${share} took ${duration(view.slow)} or more.`;
  fill(byId("histogram-note"), verdict, " ", coarseness(series, view));
  fill(byId("ops"), legend(OPS.filter((_, i) => sum(byOp[i]) > 0).map((op) => [op, op])));
  Object.assign(control("threshold"), {
    max: stops.length - 1,
    value: stops.filter((stop) => stop < view.slow).length,
    ariaValueText: duration(view.slow),
  });

  canvas.onpointerdown = (event) => {
    // A finger may only be scrolling, so it must tap.
    const isTouch = event.pointerType === "touch";
    canvas.onclick = isTouch ? (tap) => chooseNearest(tap.offsetX / width) : null;
    if (event.button !== 0 || isTouch) return;
    canvas.setPointerCapture(event.pointerId);
    chooseNearest(event.offsetX / width);
  };
  canvas.onpointermove = (event) => {
    if (event.pointerType === "touch") return;
    // A drag that began elsewhere only passes by.
    if (canvas.hasPointerCapture(event.pointerId)) return chooseNearest(event.offsetX / width);
    const bucket = data.edges.findIndex((top) => x(top) > event.offsetX);
    if (bucket < 0) return;
    const lines = OPS.flatMap((op, i) =>
      byOp[i][bucket] ? `${op}: ${exact(byOp[i][bucket])}` : [],
    );
    const range = `${duration(bucketFloor(bucket))} to ${duration(data.edges[bucket])}`;
    tip(event, lines.length > 0 ? [range, ...lines] : []);
  };
}

export function setUpHistogram() {
  const slider = control("threshold");
  const apply = () => choose({ slow: stops[slider.valueAsNumber] }, "slow");
  // The slider jumps to a finger at once, but the finger may only be scrolling. Its value waits
  // until the finger lifts or moves sideways.
  /** @type {PointerEvent | null} */
  let undecided = null;
  slider.onpointerdown = (event) => (undecided = event.pointerType === "touch" ? event : null);
  slider.onpointermove = ({ clientX, clientY }) => {
    if (!undecided) return;
    const [across, down] = [clientX - undecided.clientX, clientY - undecided.clientY].map(Math.abs);
    if (across > down + SIDEWAYS) undecided = null;
  };
  slider.oninput = () => {
    if (!undecided) apply();
  };
  slider.onpointercancel = () => {
    undecided = null;
    choose({});
  };
  slider.onpointerup = () => {
    if (undecided) apply();
    undecided = null;
    // The arrow keys stay the page's, unless the keyboard has led here.
    slider.blur();
  };
  byId("histogram").onpointerleave = (event) => tip(event, []);
}
