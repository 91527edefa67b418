// The bar of controls, and the keys that do the same.

import { OPS, all, run } from "./data.js";
import { byId, control, el, fill } from "./dom.js";
import { foundBy } from "./finder.js";
import { FAMILIES, chosenMarker, familyOf, markersIn } from "./markers.js";
import { isAmbiguous, momentIn } from "./moments.js";
import { deviceTitle, devices } from "./names.js";
import { between, byName, exact, seconds } from "./units.js";
import { back, choose, current, move, reset, stepsBack } from "./view.js";

/** @import { Marker, View } from "./types.d.ts" */

const ENDS = /** @type {const} */ (["from", "to"]);

/** The markers of the chosen one's kind, or else of the first kind that has any. @param {View} view @param {Marker[]} shown */
function steppedThrough(view, shown) {
  const chosen = chosenMarker(view);
  const first = FAMILIES.find((family) => shown.some((it) => familyOf(it) === family));
  const family = chosen ? familyOf(chosen) : (first ?? FAMILIES[0]);
  const list = shown.filter((it) => familyOf(it) === family);
  return { family, list, chosen, index: list.findIndex((it) => it === chosen) };
}

/** @param {1 | -1} direction */
function nextMarker(direction) {
  const { list, chosen, index } = steppedThrough(current, markersIn(current));
  // One that is not in the list still has a place in time.
  const before = chosen ? list.filter(({ from }) => from < chosen.from).length : 0;
  const next = list.at(
    (index < 0 ? before + Math.min(0, direction) : index + direction) % list.length,
  );
  if (next) choose({ marker: next.id }, "step");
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
      "Find matches nothing here. It takes a thread, a process, an id, a service, a cgroup or a file.",
  );
  const { family, list, index } = steppedThrough(view, shown);
  for (const option of byId("family").querySelectorAll("option")) {
    option.disabled = !shown.some((it) => familyOf(it) === option.value);
  }
  control("family").value = family;
  fill(byId("position"), `${index < 0 ? "–" : exact(index + 1)} of ${exact(list.length)}`);
  control("previous").disabled = control("next").disabled = list.length === 0;
}

/** @param {"from" | "to"} end */
function readEnd(end) {
  const text = control(end).value.trim();
  const time = text ? momentIn(text) : run[end];
  const isOutside = end === "from" ? time >= run.to : time <= run.from;
  if (Number.isNaN(time) || isOutside) {
    control(end).ariaInvalid = "true";
    const why = isOutside
      ? `is outside this report, which runs from ${between(run)}`
      : isAmbiguous(text)
        ? "is ambiguous. Leave the comma out, or write a point"
        : "is not a time. Write an offset, such as 500ms or 1m30s, a time of day, such as 19:49:22.5, or a date and time";
    return fill(byId("message"), `“${text}” ${why}.`);
  }
  const range = { from: current.from, to: current.to, [end]: time };
  // An end typed beyond the other one takes that one along.
  if (range.from >= range.to)
    Object.assign(range, end === "from" ? { to: run.to } : { from: run.from });
  choose(range);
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

/** @param {KeyboardEvent} event */
function press(event) {
  const [key, { target }] = [event.key.toLowerCase(), event];
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (target instanceof HTMLInputElement && target.type !== "range") {
    // Leaving the field gives the keys back to the page.
    if (key === "enter") target.dispatchEvent(new Event("change"));
    if (key === "enter" || key === "escape") target.blur();
    return;
  }
  const isSliding = target instanceof HTMLInputElement && key.startsWith("arrow");
  if (!Object.hasOwn(KEYS, key) || isSliding) return;
  event.preventDefault();
  KEYS[key]?.();
}

export function setUpControls() {
  for (const end of ENDS) control(end).onchange = () => readEnd(end);
  control("op").onchange = () => choose({ op: control("op").value });
  control("device").onchange = () => choose({ device: control("device").value });
  control("find").oninput = () => choose({ find: control("find").value }, "find");
  control("family").onchange = () =>
    choose({
      marker: markersIn(current).find((it) => familyOf(it) === control("family").value)?.id ?? "",
    });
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
    "family",
    FAMILIES.filter((family) => run.calls || family !== "Slow calls"),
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
  addEventListener("keydown", press);
  // What sticks under the bar needs its height.
  new ResizeObserver(() =>
    document.documentElement.style.setProperty("--bar-height", `${byId("bar").offsetHeight}px`),
  ).observe(byId("bar"));
}
