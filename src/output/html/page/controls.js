// The bar of controls, and the keys that do the same.

import { OPS, all, run } from "./data.js";
import { byId, control, el, fill } from "./dom.js";
import { foundBy } from "./find.js";
import { MARKER_TYPES, chosenMarker, typeOf, markers, markersIn } from "./markers.js";
import { showTimeline } from "./focus.js";
import { isAmbiguous, parseTime, timeOfDay } from "./times.js";
import { deviceTitle, devices, taskOf } from "./names.js";
import { culpritShares } from "./thread_lanes.js";
import { between, byName, exact, seconds } from "./units.js";
import { back, choose, current, move, reset, stepsBack } from "./view.js";

/** @import { Link, Marker, View } from "./types.d.ts" */

const ENDS = /** @type {const} */ (["from", "to"]);

const CAUSED = "Stalls it caused";

/** The stalls of others, in the view, that waited for what Find has found. @param {View} view */
function stallsCaused(view) {
  const found = foundBy(view.find);
  if (!found?.hasTasks) return [];
  /** @param {Link} link */
  const isCause = (link) =>
    found.task(taskOf(link)) || culpritShares(link).some(({ who }) => found.pid(who.pid));
  return markersIn({ ...view, find: "" }).filter(
    (it) => it.kind === "stall" && !found.task(taskOf(it.item)) && it.item.chain.some(isCause),
  );
}

/** The lists that N and P can step through, and the one in use: the list that has the chosen marker,
 * or else that of its type, or else the first that is not empty. @param {View} view @param {Marker[]} shown */
function steppedThrough(view, shown) {
  const chosen = chosenMarker(view);
  const lists = MARKER_TYPES.map((name) => ({
    name,
    list: shown.filter((it) => typeOf(it) === name),
  }));
  lists.splice(1, 0, { name: CAUSED, list: stallsCaused(view) });
  const used = lists.filter(({ list }) => list.length > 0);
  const { name, list } =
    used.find(({ list }) => chosen && list.includes(chosen)) ??
    used.find(({ name }) => chosen && name === typeOf(chosen)) ??
    used.at(0) ??
    lists[0];
  return { used, name, list, chosen, index: list.findIndex((it) => it === chosen) };
}

/** @param {1 | -1} direction */
function nextMarker(direction) {
  const { list, chosen, index } = steppedThrough(current, markersIn(current));
  // A marker that is not in the list still has a place in time.
  const before = chosen ? list.filter(({ from }) => from < chosen.from).length : 0;
  const next = list.at(
    (index < 0 ? before + Math.min(0, direction) : index + direction) % list.length,
  );
  if (next) return choose({ marker: next.id }, "step");
  const hint = markers.length > 0 ? " in this selection. Reset shows them all" : "";
  fill(byId("message"), `There is no stall, slow call or slow request${hint}.`);
}

/** @param {View} view @param {Marker[]} shown */
export function drawControls(view, shown) {
  for (const end of ENDS)
    Object.assign(control(end), { value: seconds(view[end]), ariaInvalid: null });
  for (const choice of /** @type {const} */ (["op", "device", "find"])) {
    if (control(choice).value !== view[choice]) control(choice).value = view[choice];
  }
  control("back").disabled = stepsBack() === 0;
  const found = foundBy(view.find);
  fill(byId("found"), found?.summary);
  fill(
    byId("message"),
    found?.summary === "" &&
      "Find matches nothing here. It takes a thread, a process, an id, a service, a cgroup, a file or a folder.",
  );
  const { used, name, list, index } = steppedThrough(view, shown);
  for (const option of byId("marker-type").querySelectorAll("option")) {
    option.disabled = !used.some((it) => it.name === option.value);
    option.hidden = option.disabled && option.value === CAUSED;
  }
  control("marker-type").value = name;
  fill(byId("position"), `${index < 0 ? "–" : exact(index + 1)} of ${exact(list.length)}`);
  control("previous").disabled = control("next").disabled = list.length === 0;
}

/** Applies the time that is typed in From or To, or says why it cannot. @param {"from" | "to"} end */
function readEnd(end) {
  const text = control(end).value.trim();
  const time = text ? parseTime(text, end) : run[end];
  const extent = `this report, which runs from ${between(run)} (${timeOfDay(run.from)} to ${timeOfDay(run.to)})`;
  const isOutside = end === "from" ? time >= run.to : time <= run.from;
  if (Number.isNaN(time) || isOutside) {
    control(end).ariaInvalid = "true";
    const why = isOutside
      ? `is outside ${extent}`
      : isAmbiguous(text)
        ? "is ambiguous. Leave the comma out, or write a point"
        : "is not a time. Write an offset, such as 500ms or 1m30s, a time of day, such as 19:49:22.5, or a date and time";
    return fill(byId("message"), `“${text}” ${why}.`);
  }
  const range = { from: current.from, to: current.to, [end]: time };
  // If the range would be empty, its other end moves to the report's edge.
  if (range.from >= range.to)
    Object.assign(range, end === "from" ? { to: run.to } : { from: run.from });
  choose(range);
  if (time < run.from - 1e9 || time > run.to + 1e9) {
    fill(byId("message"), `“${text}” is ${end === "from" ? "before" : "after"} ${extent}.`);
  }
}

/** @type {Record<string, (() => void) | undefined>} */
const KEYS = {
  arrowleft: () => move(1, -0.25),
  arrowright: () => move(1, 0.25),
  "+": () => move(0.5, 0),
  "=": () => move(0.5, 0),
  "-": () => move(2, 0),
  n: () => nextMarker(1),
  p: () => nextMarker(-1),
  "/": () => control("find").select(),
  escape: () => choose(current.marker ? { marker: "" } : { finding: "" }),
  backspace: back,
  0: () => reset(),
};

/** Enter keeps what is typed. Esc empties Find, and puts back the time in From or To. Both keys then
 * leave the field, so that the page's keys work again. @param {HTMLInputElement} field @param {KeyboardEvent} event */
function pressInField(field, event) {
  if (event.isComposing || (event.key !== "Enter" && event.key !== "Escape")) return;
  event.preventDefault();
  if (event.key === "Escape") choose(field.id === "find" ? { find: "" } : {});
  else field.dispatchEvent(new Event("change"));
  if (!field.ariaInvalid) field.blur();
}

/** Whether the arrow keys belong to an element: a slider, or a box that scrolls sideways. @param {Element} target */
function usesArrows(target) {
  const box = target.closest(".scrolls");
  return target instanceof HTMLInputElement || Boolean(box && box.scrollWidth > box.clientWidth);
}

/** A key goes to the page only if the control that has the focus has no use for it. @param {KeyboardEvent} event */
function press(event) {
  const [key, { target }] = [event.key.toLowerCase(), event];
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (target instanceof HTMLInputElement && target.type !== "range")
    return pressInField(target, event);
  // In a list, typing picks an option.
  const list = target instanceof Element && target.closest("select");
  if (list) return key === "escape" ? list.blur() : undefined;
  if (key.startsWith("arrow") && target instanceof Element && usesArrows(target)) return;
  if (!Object.hasOwn(KEYS, key)) return;
  event.preventDefault();
  KEYS[key]?.();
}

/** A list in which the pointer has picked an option gives the keys back to the page. */
function leaveListsAfterClicks() {
  let isByPointer = false;
  addEventListener("pointerdown", () => (isByPointer = true));
  addEventListener("keydown", () => (isByPointer = false));
  addEventListener("change", ({ target }) => {
    if (isByPointer && target instanceof HTMLSelectElement) target.blur();
  });
}

export function setUpControls() {
  for (const end of ENDS) control(end).onchange = () => readEnd(end);
  control("op").onchange = () => choose({ op: control("op").value });
  control("device").onchange = () => choose({ device: control("device").value });
  control("find").oninput = () => choose({ find: control("find").value }, "find");
  control("marker-type").onchange = () => {
    const { used } = steppedThrough(current, markersIn(current));
    choose({
      marker: used.find(({ name }) => name === control("marker-type").value)?.list[0].id ?? "",
    });
  };
  /** @param {string} id @param {string[]} values */
  const offer = (id, values, title = (/** @type {string} */ value) => value) =>
    byId(id).append(...values.map((value) => el("option", { value }, title(value))));
  const isUsed = (/** @type {number} */ op) => all.requests.rows.some(({ tag }) => tag.what === op);
  offer(
    "op",
    OPS.filter((op, i) => isUsed(i) || op === current.op),
  );
  offer("device", [...devices.values()].map(({ name }) => name).sort(byName), deviceTitle);
  offer(
    "marker-type",
    MARKER_TYPES.toSpliced(1, 0, CAUSED).filter((type) => run.calls || type !== "Slow calls"),
  );
  const buttons = {
    back: "backspace",
    reset: "0",
    "zoom-in": "+",
    "zoom-out": "-",
    next: "n",
    previous: "p",
  };
  for (const [id, key] of Object.entries(buttons)) byId(id).onclick = () => KEYS[key]?.();
  for (const id of ["zoom-in", "zoom-out"]) {
    byId(id).addEventListener("click", () => {
      // A bar that does not stick to the top can be far from the timeline.
      if (getComputedStyle(byId("bar")).position === "static") showTimeline(byId("bar"));
    });
  }
  addEventListener("keydown", press);
  leaveListsAfterClicks();
  // What sticks under the bar needs its height.
  new ResizeObserver(() =>
    document.documentElement.style.setProperty("--bar-height", `${byId("bar").offsetHeight}px`),
  ).observe(byId("bar"));
}
