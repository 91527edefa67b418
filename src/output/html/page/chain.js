// A stall's chain as a list, in which each link leads to its time, its thread or its device.

import { action, el, facts, swatch } from "./dom.js";
import { findText } from "./find.js";
import { opensAsSheet, showTimeline } from "./focus.js";
import { chosenStall, markers } from "./markers.js";
import { callName, isDevice, taskOf, processes } from "./names.js";
import { culpritShares } from "./thread_lanes.js";
import { between, duration, percent, whoIs, withId } from "./units.js";
import { around, choose } from "./view.js";

/** @import { Link, StallMarker, View, Who } from "./types.d.ts" */

const ENDINGS = new Map([
  ["unknown", "What lies beyond is not known."],
  ["cycle", "That thread is in this chain already: a cycle."],
  ["too_deep", "The chain goes on, and is cut here."],
]);

/** A link that narrows the page to one thing, or plain text if the page has no data on that thing.
 * @param {string} id @param {Parameters<typeof findText>[0]} kind @param {string | number | null | undefined} name @param {string} label */
export function findLink(id, kind, name, label) {
  const find = findText(kind, name);
  return find ? action(id, () => choose({ find }), label) : label;
}

/** @param {string} id @param {Who} who */
export const taskLink = (id, who) =>
  findLink(id, who.tid ? "tid" : "pid", who.tid || who.pid, whoIs(who));

/** @param {Link} link @param {string} id */
function linkFacts(link, id) {
  const own = markers.find(
    ({ kind, item, from, to }) =>
      kind === "stall" && item.thread === link.thread && from < link.to && link.at < to,
  );
  const process = processes.get(taskOf(link).process);
  return facts([
    ["When", between({ from: link.at, to: link.to })],
    ["Process", process && withId(process.comm, process.pid)],
    ["Show", findLink(`${id}-find`, "tid", link.tid, "only this thread")],
    ["Open", own && action(`${id}-own`, () => choose({ marker: own.id }), "its own stall")],
  ]);
}

/** `place` keeps the ids of two lists apart. @param {StallMarker} stall @param {View} view @param {string} place */
export function chainList(stall, view, place) {
  const { chain, root } = stall.item;
  const isDrawn = chosenStall(view) === stall;
  // The open finding lists its own chain, also while the timeline draws another stall's.
  const marker = isDrawn ? view.marker : opensAsSheet() ? "" : stall.id;
  const items = chain.map((link, i) => {
    const [id, chosen] = [`${place}-link-${i}`, isDrawn && view.link === String(i + 1)];
    const open = () => {
      choose({ marker, link: String(i + 1), ...around({ from: link.at, to: link.to }) });
      showTimeline();
    };
    const call = link.call && callName(link.call).replace("()", () => `(${link.file ?? ""})`);
    const did = [duration(link.ns), link.says || (link.cause === "idle" ? "asleep" : link.cause)];
    return el(
      "li",
      { className: chosen ? "chosen" : "" },
      swatch(link.cause),
      action(id, open, whoIs(link)),
      call && ` in ${call}`,
      el("div", {}, did.join(" ")),
      chosen && place === "details" && linkFacts(link, id),
    );
  });
  const last = chain[chain.length - 1];
  const { device } = last;
  if (root === "device" && device && isDevice(device)) {
    const open = () => choose({ marker, device, table: "Devices", sort: "" });
    items.push(
      el("li", {}, swatch("depth"), action(`${place}-device`, open, device), ", the device"),
    );
  }
  for (const [i, { who, share }] of culpritShares(last).entries()) {
    const had = `${percent(Math.min(share, 1), 1)} of the ${who.cpu_ns ? "CPU" : "device"}'s time`;
    const name = taskLink(`${place}-culprit-${i}`, { ...who, tid: null });
    items.push(el("li", {}, swatch("slow"), "behind ", name, `, which had ${had}`));
  }
  if (ENDINGS.has(root)) items.push(el("li", {}, swatch("other"), ENDINGS.get(root)));
  return el("ol", { className: "chain" }, ...items);
}
