// What the reader has chosen. It lives in the URL's fragment, and each choice is a step in the
// browser's history. Whatever the fragment holds, the view is a valid one.

import { OPS, selectionStep, lengthOf, run } from "./data.js";
import { parseTime } from "./times.js";
import { devices } from "./names.js";
import { bucketFloor, firstSlowBucket } from "./requests.js";
import { seconds } from "./units.js";

/** @import { Range, View } from "./types.d.ts" */

const BLANK = {
  op: "",
  device: "",
  find: "",
  finding: "",
  marker: "",
  link: "",
  table: "",
  sort: "",
  flame: "",
  zoom: "",
};
const TEXTS = /** @type {(keyof typeof BLANK)[]} */ (Object.keys(BLANK));

/** @type {(view: View) => void} */
let onChange = () => {};
let urlTimer = 0;
let lastGesture = "";

/** @type {View} */
export let current = fromUrl();

/** The nearest range of whole steps within the report. @param {Range} range */
function snapped(range) {
  const steps = Math.max(1, Math.ceil(lengthOf(run) / selectionStep));
  const stepAt = (/** @type {number} */ time) =>
    time >= run.to - 5e5 ? steps : Math.round((time - run.from) / selectionStep);
  const first = Math.min(steps - 1, Math.max(0, stepAt(Math.min(range.from, range.to))));
  const last = Math.min(steps, Math.max(first + 1, stepAt(Math.max(range.from, range.to))));
  return {
    from: run.from + first * selectionStep,
    to: Math.min(run.to, run.from + last * selectionStep),
  };
}

/** @returns {View} */
function fromUrl() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const text = (/** @type {string} */ name) => fields.get(name) ?? "";
  const or = (/** @type {number} */ value, /** @type {number} */ otherwise) =>
    Number.isFinite(value) ? value : otherwise;
  const device = [...devices.values()].find((it) => [it.name, it.mapper].includes(text("device")));
  return {
    ...BLANK,
    ...Object.fromEntries(TEXTS.map((name) => [name, text(name)])),
    ...snapped({
      from: or(parseTime(text("from"), "from"), run.from),
      to: or(parseTime(text("to"), "to"), run.to),
    }),
    slow: bucketFloor(firstSlowBucket(or(parseFloat(text("slow_ns")), run.slow))),
    op: OPS.find((op) => op === text("op")) ?? "",
    device: device?.name ?? "",
  };
}

/** @param {View} view */
function urlOf(view) {
  const fields = new URLSearchParams();
  if (!isEverything(view)) {
    fields.set("from", seconds(view.from));
    fields.set("to", seconds(view.to));
  }
  if (view.slow !== run.slow) fields.set("slow_ns", String(view.slow));
  for (const name of TEXTS) if (view[name]) fields.set(name, view[name]);
  return `#${fields}`;
}

function saveUrl() {
  if (urlTimer) history.replaceState(history.state, "", urlOf(current));
  clearTimeout(urlTimer);
  urlTimer = 0;
}

/** @param {Range} range */
export const isEverything = (range) => range.from === run.from && range.to === run.to;

/** How many choices Back can undo. @returns {number} */
export const stepsBack = () => history.state?.depth ?? 0;

/**
 * Changes that follow each other under one `gesture`, such as typing, are one step.
 * @param {Partial<View>} changes
 */
export function choose(changes, gesture = "") {
  const next = { ...current, ...changes };
  Object.assign(next, snapped(next));
  const differs = (/** @type {keyof View} */ name) => next[name] !== current[name];
  // A box of the flame graph belongs to one selection, and a link to one chain.
  if (/** @type {const} */ (["from", "to", "device", "op", "find", "flame"]).some(differs)) {
    next.zoom = "";
  }
  if (differs("marker")) next.link = changes.link ?? "";
  if (urlOf(next) !== urlOf(current)) {
    if (gesture && gesture === lastGesture) {
      // Browsers refuse a stream of changes to the URL, such as a dragged slider would make.
      if (!urlTimer) history.replaceState(history.state, "", urlOf(next));
      urlTimer ||= setTimeout(saveUrl, 150);
    } else {
      saveUrl();
      history.pushState({ depth: stepsBack() + 1 }, "", urlOf(next));
    }
    lastGesture = gesture;
  }
  onChange((current = next));
}

/** A range with some room on both sides. @param {Range} range */
export function around(range) {
  const margin = Math.max(lengthOf(range) / 8, 2 * selectionStep);
  return { from: range.from - margin, to: range.to + margin };
}

/** Scales the range and moves it by a share of its length. @param {number} scale @param {number} shift */
export function move(scale, shift) {
  const length = lengthOf(current);
  const steps = Math.max(1, Math.round((length * scale) / selectionStep));
  const wanted = Math.min(lengthOf(run), steps * selectionStep);
  const offset = Math.sign(shift) * Math.max(selectionStep, Math.abs(shift) * length);
  const start = current.from + (length - wanted) / 2 + offset;
  const from = Math.max(run.from, Math.min(run.to - wanted, start));
  choose({ from, to: from + wanted }, shift ? "move" : "");
}

export function back() {
  saveUrl();
  if (stepsBack() > 0) history.back();
}

/** Clears the filters and closes the panels, then applies `changes`. @param {Partial<View>} changes */
export function reset(changes = {}) {
  const { table, sort, flame } = current;
  choose({ ...BLANK, table, sort, flame, from: run.from, to: run.to, slow: run.slow, ...changes });
}

/** @param {(view: View) => void} listener */
export function watch(listener) {
  onChange = listener;
  addEventListener("popstate", () => {
    clearTimeout(urlTimer);
    [urlTimer, lastGesture] = [0, ""];
    onChange((current = fromUrl()));
  });
  onChange(current);
}
