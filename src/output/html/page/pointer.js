// Turns the pointer over the timeline into tips, zooms and choices.

import { MARKER_ROOM } from "./chart.js";
import { lengthOf } from "./data.js";
import { byId, tip } from "./dom.js";
import { markerLength, markerTitle } from "./markers.js";
import { seconds, whoIs } from "./units.js";
import { choose, current } from "./view.js";

/** @import { Lane, Marker } from "./types.d.ts" */

/** A press that moves fewer pixels than this is a click. */
const DRAG = 4;
/** A marker's ▼ can be hit from this many pixels away. */
const REACH = 7;

/** @type {WeakMap<EventTarget, Lane>} */
export const laneOf = new WeakMap();

export const plotBox = () => byId("axis").getBoundingClientRect();

/** The markers whose ▼ a click at `time` would hit, the nearest first. @param {Marker[]} list @param {number} time */
export function markersNear(list, time) {
  const reach = (REACH * lengthOf(current)) / plotBox().width;
  const away = (/** @type {Marker} */ it) => Math.abs(Math.max(current.from, it.from) - time);
  return list.filter((it) => away(it) <= reach).sort((a, b) => away(a) - away(b));
}

/** @param {MouseEvent} event */
function timeAt(event) {
  const { left, width } = plotBox();
  return (
    current.from + Math.min(1, Math.max(0, (event.clientX - left) / width)) * lengthOf(current)
  );
}

/** The markers whose ▼ is under the mouse, or else those whose line is. @param {MouseEvent} event */
function markersAt(event) {
  const lane = event.target && laneOf.get(event.target);
  const isBelow = lane?.draw && !lane.isThread && event.offsetY > MARKER_ROOM + 4;
  if (!lane?.markers || isBelow) return [];
  const time = timeAt(event);
  const near = markersNear(lane.markers, time);
  const under = lane.markers.filter(({ from, to, open }) => from <= time && (open || time <= to));
  return near.length > 0 ? near : under.reverse();
}

/** What a click would do. Where markers overlap, each click picks the next. @param {MouseEvent} event */
function clickAt(event) {
  const here = markersAt(event);
  const next = here[(here.findIndex(({ id }) => id === current.marker) + 1) % here.length];
  if (next) return () => choose({ marker: next.id });
  return event.target && laneOf.get(event.target)?.open?.(timeAt(event), event.offsetY);
}

/** @param {PointerEvent} event */
function hover(event) {
  const lane = event.target && laneOf.get(event.target);
  const [marker, ...more] = markersAt(event);
  byId("lanes").classList.toggle("on-marker", Boolean(clickAt(event)));
  if (event.buttons !== 0) return tip(event, []);
  if (!marker) return tip(event, lane?.describe?.(timeAt(event), event.offsetY) ?? []);
  const what = `${markerTitle(marker)}, ${markerLength(marker)}`;
  const others = more.length > 0 ? [`and ${more.length} more here: click again for the next`] : [];
  tip(event, [`${seconds(marker.from)} s`, what, whoIs(marker.item), ...others]);
}

/** A chain's lanes come and go, but the one that is clicked stays under the pointer.
 * @param {HTMLCanvasElement} canvas @param {() => void} click */
function clickWithoutScrolling(canvas, click) {
  const [{ top }, { finding }] = [canvas.getBoundingClientRect(), current];
  click();
  const drawn = [...byId("lanes").querySelectorAll("canvas")];
  const again = drawn.find(({ ariaLabel }) => ariaLabel === canvas.ariaLabel);
  if (again && finding === current.finding) scrollBy(0, again.getBoundingClientRect().top - top);
}

/** @param {PointerEvent} press */
function drag(press) {
  if (press.button !== 0 || !(press.target instanceof HTMLCanvasElement)) return;
  const [canvas, band] = [press.target, byId("band")];
  const click = clickAt(press);
  const dragging = new AbortController();
  const isDrag = (/** @type {PointerEvent} */ event) =>
    Math.abs(event.clientX - press.clientX) >= DRAG;
  const stop = () => {
    dragging.abort();
    band.hidden = true;
  };
  /** @param {PointerEvent} event */
  const follow = (event) => {
    const { left, right } = plotBox();
    const reached = Math.min(right, Math.max(left, event.clientX));
    const origin = byId("timeline").getBoundingClientRect().left;
    band.hidden = !isDrag(event);
    band.style.left = `${Math.min(reached, press.clientX) - origin}px`;
    band.style.width = `${Math.abs(reached - press.clientX)}px`;
  };
  /** @param {PointerEvent} event */
  const release = (event) => {
    stop();
    tip(event, []);
    if (isDrag(event)) choose({ from: timeAt(press), to: timeAt(event) });
    else if (click) clickWithoutScrolling(canvas, click);
  };
  addEventListener("pointermove", follow, { signal: dragging.signal });
  addEventListener("pointerup", release, { signal: dragging.signal });
  addEventListener("pointercancel", stop, { signal: dragging.signal });
}

export function setUpPointer() {
  const timeline = byId("timeline");
  timeline.onpointerdown = drag;
  timeline.onpointermove = hover;
  timeline.onpointerleave = (event) => tip(event, []);
}
