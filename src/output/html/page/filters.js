// The rules by which Device, Operation and Find narrow rows, which are those of `iowatch report`,
// and the notes for the parts that a filter cannot narrow.

import { OPS, coarseness, data, run } from "./data.js";
import { foundBy } from "./find.js";
import { OTHER_NUMBER, devices, isOn } from "./names.js";

/** @import { Filter, Series, Tag, View } from "./types.d.ts" */

/** @type {Filter[]} */
export const FILTERS = ["device", "op", "find"];
const FILTER_NAMES = { device: "Device", op: "Operation", find: "Find" };
const EITHER = new Intl.ListFormat("en-GB", { type: "disjunction" });

/** With no device chosen, a request counts at its top layer, unless `eachLayer`.
 * @param {View} view @param {Tag} tag */
export const matchesDeviceAndOp = (view, tag, eachLayer = false) =>
  (!view.op || OPS[tag.what] === view.op) &&
  (view.device ? isOn(devices.get(tag.device)?.name, view.device) : eachLayer || !tag.lower) &&
  (!tag.since || run.from + (tag.since - 1) * run.step >= view.from);

/** Whether a wait for a set of targets is for the chosen device and operation. @param {View} view @param {number} number */
export const isWaitFor = ({ device, op }, number) =>
  (!device && !op) ||
  (data.targets[number - 2] ?? []).some(
    ([its, itsOp]) => (!op || itsOp === op) && (!device || isOn(devices.get(its)?.name, device)),
  );

/** @param {View} view @returns {(tag: Tag) => boolean} */
export function isFoundBy(view) {
  const found = foundBy(view.find);
  return (tag) => !found || found.task(tag) || found.task(tag.sender) || found.file(tag.file);
}

/** Names the chosen filters among `ignored`. @param {View} view @param {Filter[]} ignored */
export function notNarrowed(view, ignored = FILTERS) {
  const chosen = ignored.filter((filter) => view[filter].trim()).map((it) => FILTER_NAMES[it]);
  return chosen.length > 0 ? `not narrowed by ${EITHER.format(chosen)}` : "";
}

/** Says what detail the series have lost to fit in the page, if the view is affected. @param {View} view @param {Series<string>[]} used */
export function caveats(view, ...used) {
  const isOther = (/** @type {Tag} */ { thread, file }) =>
    thread === OTHER_NUMBER || file === OTHER_NUMBER;
  const coarsest = used.reduce((a, b) => (a.shift < b.shift ? b : a));
  const rest = used.some(({ rows }) => rows.some(({ tag }) => isOther(tag)));
  return (
    coarseness(coarsest, view) +
    (rest
      ? "The least active rows are aggregated as (other). A listed row's early figures may be in (other) too. "
      : "")
  );
}
