// The flame graph of wait time in the selection, by call stack or by thread. Callers are on top.

import { STALLS, data, groupsOf, run } from "./data.js";
import { frameName } from "./details.js";
import { byId, control, el, fill } from "./dom.js";
import {
  OTHER,
  OTHER_NUMBER,
  callName,
  processes,
  threadKey,
  threadName,
  threads,
} from "./names.js";
import { caveats } from "./filters.js";
import { threadTimeIn, waitsIn, timeFilterNote } from "./thread_time.js";
import { duration, percent, printable } from "./units.js";
import { choose, current } from "./view.js";

/** @import { Cause, Tag, View } from "./types.d.ts" */
/** @typedef {[name: string, kind: string][]} Path */
/** @typedef {{ name: string, kind: string, nanos: number, children: Map<string, Flame> }} Flame */

const FLAME_ROW = 20;
const MIN_PIXELS = 2;
const MAX_BOXES = 4000;

/** @param {Tag} tag @param {boolean} withKernel */
function stackPath(tag, withKernel) {
  const stack = data.stacks[tag.stack - OTHER_NUMBER - 1];
  /** @param {number[]} numbers @param {string} kind @returns {Path} */
  const outermostFirst = (numbers = [], kind = "user") =>
    numbers.toReversed().map((number) => [frameName(data.frames[number]), kind]);
  /** @type {Path} */
  const path = [[(threads.get(tag.thread) ?? processes.get(tag.process))?.comm ?? OTHER, "task"]];
  const lack = tag.stack === OTHER_NUMBER ? "(no room for the stack)" : "(no stack)";
  if (run.stacks && (!stack || stack.truncated)) path.push([stack ? "(truncated)" : lack, "task"]);
  path.push(...outermostFirst(stack?.user), [
    callName(data.calls[tag.what].name, tag.stack),
    "kernel",
  ]);
  if (withKernel) path.push(...outermostFirst(stack?.kernel, "kernel"));
  return path;
}

/** @param {Tag} tag @returns {Path} */
const threadPath = (tag) => [
  [processes.get(tag.process)?.comm ?? OTHER, "task"],
  [threadName(tag), "user"],
];

/** @param {[Path, Record<Cause, number>][]} paths */
function treeOf(paths) {
  /** @type {Flame} */
  const root = { name: "all", kind: "task", nanos: 0, children: new Map() };
  for (const [path, waits] of paths) {
    for (const cause of STALLS.filter((cause) => waits[cause] > 0)) {
      let node = root;
      root.nanos += waits[cause];
      for (const [name, kind] of [...path, [cause, cause]]) {
        const key = printable(`${kind} ${name}`);
        const child = node.children.get(key) ?? { name, kind, nanos: 0, children: new Map() };
        node.children.set(key, child);
        child.nanos += waits[cause];
        node = child;
      }
    }
  }
  return root;
}

/** @param {View} view */
export function drawFlame(view) {
  const usual = run.stacks && data.waits.rows.length > 0 ? "user" : "threads";
  const mode = ["user", "kernel", "threads"].includes(view.flame) && run.calls ? view.flame : usual;
  control("flame-mode").value = mode;
  const series = mode === "threads" ? threadTimeIn(view) : waitsIn(view);
  const groups = groupsOf(series, view, (it) => `${threadKey(it)} ${it.what} ${it.stack}`);
  const root = treeOf(
    groups.map(({ tag, sums }) => [
      mode === "threads" ? threadPath(tag) : stackPath(tag, mode === "kernel"),
      sums,
    ]),
  );
  const zoomed = view.zoom ? view.zoom.split("\n") : [];
  const graph = byId("flame");
  const least = MIN_PIXELS / graph.clientWidth;
  /** @type {HTMLElement[]} */
  const boxes = [];
  let depth = 0;

  /** @param {Flame} node @param {string[]} keys @param {number} left @param {number} share */
  const place = (node, keys, left, share) => {
    if (share < least || boxes.length >= MAX_BOXES) return;
    const title = `${node.name}: ${duration(node.nanos)} (${percent(node.nanos, root.nanos)})`;
    const onclick = () => choose({ zoom: keys.join("\n") });
    const tell = () => fill(byId("flame-box"), title);
    const box = el(
      "button",
      { ariaLabel: printable(title), onclick, onfocus: tell, onpointerenter: tell, tabIndex: -1 },
      share > 0.015 && node.name,
    );
    box.id = `flame-${encodeURIComponent(keys.join("\n").toWellFormed())}`;
    if (keys.length === 0) box.tabIndex = 0;
    Object.assign(box.dataset, { depth: keys.length, left, right: left + share });
    box.style.cssText = `left:${left * 100}%;width:${share * 100}%;top:${keys.length * FLAME_ROW}px;--ink:var(--${node.kind})`;
    boxes.push(box);
    depth = Math.max(depth, keys.length + 1);
    const onPath =
      keys.every((key, i) => key === zoomed[i]) && node.children.get(zoomed[keys.length]);
    box.classList.toggle("above", Boolean(onPath));
    if (onPath) return place(onPath, zoomed.slice(0, keys.length + 1), 0, 1);
    for (const [key, child] of [...node.children].sort((a, b) => b[1].nanos - a[1].nanos)) {
      const part = (share * child.nanos) / node.nanos;
      place(child, [...keys, key], left, part);
      left += part;
    }
  };
  if (root.nanos > 0) place(root, [], 0, 1);
  fill(
    byId("flame-box"),
    root.nanos > 0 && "Point at a box for its figures, or Tab to the graph and use the arrow keys.",
  );
  fill(graph, ...boxes);
  byId("flame-out").hidden = zoomed.length === 0;
  graph.style.height = `${depth * FLAME_ROW}px`;

  const byThreads = timeFilterNote(view) || "by threads";
  const what = mode === "threads" ? byThreads : `in calls of ${duration(run.slow)} or more`;
  fill(
    byId("flame-note"),
    caveats(view, series),
    `${duration(root.nanos)} lost ${what.replace(/^of/, "by")}. `,
    root.nanos > 0 &&
      "Click a box, or press Enter, to zoom in on it. To zoom out, click a box above it, or press Esc. ",
    !run.stacks && "Record with --stacks to see the code that waited.",
  );
}

function zoomOutOfFlame() {
  choose({ zoom: "" });
  byId("flame").querySelector("button")?.focus({ preventScroll: true });
}

/** The arrow keys move among the boxes, and Esc zooms out. @param {KeyboardEvent} event */
function moveInFlame(event) {
  if (event.key === "Escape" && current.zoom) {
    event.stopPropagation();
    return zoomOutOfFlame();
  }
  const boxes = [...byId("flame").querySelectorAll("button")].map((box) => {
    const [depth, left, right] = ["depth", "left", "right"].map((it) => Number(box.dataset[it]));
    return { box, depth, left, right };
  });
  const here = boxes.find(({ box }) => box === event.target);
  if (!here || !event.key.startsWith("Arrow")) return;
  const row = (/** @type {number} */ by) => boxes.filter(({ depth }) => depth === here.depth + by);
  const middle = (here.left + here.right) / 2;
  const next = {
    ArrowLeft: row(0).findLast(({ left }) => left < here.left),
    ArrowRight: row(0).find(({ left }) => left > here.left),
    ArrowUp: row(-1).find(({ left, right }) => left <= middle && middle <= right),
    ArrowDown: row(1).find(({ left }) => here.left - 1e-9 <= left && left < here.right - 1e-9),
  }[event.key];
  next?.box.focus();
  event.preventDefault();
  event.stopPropagation();
}

export function setUpFlame() {
  const mode = control("flame-mode");
  mode.hidden = !run.calls;
  mode.onchange = () => choose({ flame: mode.value });
  byId("flame-out").onclick = zoomOutOfFlame;
  byId("flame").onkeydown = moveInFlame;
}
