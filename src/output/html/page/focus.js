// Keeps the keyboard's focus, and the part of the page that is on the screen, with what opens.

import { byId } from "./dom.js";

/** @import { View } from "./types.d.ts" */

/** Each panel, after the field of the view that opens it. The first to open gets the focus. */
const PANELS = /** @type {const} */ ([
  ["finding", "case"],
  ["marker", "details"],
]);

/** With less of the timeline than this on the screen, a zoom scrolls to it. In pixels. */
const LEAST_TIMELINE = 250;

/** For each panel, the id of the control that opened it. @type {Map<string, string>} */
const openers = new Map();

/** @type {View | undefined} */
let drawnView;

/** Whether the screen is so narrow that panels open over the foot of it. As in layout.css. */
export const opensAsSheet = () => matchMedia("(width <= 1050px)").matches;

/** Calls `draw`. The focus then moves into a panel that has opened, or back out of one that has closed.
 * @param {View} view @param {() => void} draw */
export function drawWithFocus(view, draw) {
  const [before, focused] = [drawnView ?? view, document.activeElement];
  const focusedPanel = PANELS.find(([, id]) => byId(id).contains(focused))?.[1];
  // The bar's controls step through markers, so they must stay ready for the next press.
  const isInBar = byId("bar").contains(focused);
  drawnView = view;
  draw();
  const changed = PANELS.filter(([field]) => view[field] !== before[field]);
  const opened = changed.filter(([field]) => view[field]).map(([, id]) => id);
  if (isInBar) return;
  for (const id of opened) if (id !== focusedPanel) openers.set(id, focused?.id ?? "");
  const closed = changed.find(([field]) => !view[field])?.[1];
  if (opened.length > 0) byId(opened[0]).focus({ preventScroll: true });
  else if (closed && focusedPanel) {
    const opener = document.getElementById(openers.get(closed) ?? "");
    (opener ?? byId("timeline")).focus({ preventScroll: true });
  }
}

/** Scrolls `top` to the top of the screen, unless enough of the timeline can be seen already. */
export function showTimeline(top = byId("timeline")) {
  const sheets = PANELS.map(([, id]) => byId(id)).filter(
    (panel) => panel.offsetHeight > 0 && getComputedStyle(panel).position === "fixed",
  );
  const bottom = Math.min(innerHeight, ...sheets.map((it) => it.getBoundingClientRect().top));
  const start = byId("timeline").getBoundingClientRect().top;
  if (start < 0 || start > bottom - LEAST_TIMELINE) top.scrollIntoView({ block: "start" });
}
