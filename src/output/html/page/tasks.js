// Whose time and calls a view selects. As in `iowatch report`, Device and Operation choose the waits
// that were for those, and the CPU time of the threads that made such requests.

import { all, data, firstActive, groupsOf, joined, only, run, timeLost } from "./data.js";
import { foundBy } from "./finder.js";
import { REST, devices, isOn, partyOf, threadKey } from "./names.js";
import { isFoundBy, isOnRoute, isWaitFor } from "./selection.js";

/** @import { Party, Series, View } from "./types.d.ts" */

/** @param {View} view */
const choosesRequests = (view) => Boolean(view.device || view.op);

/** Those whose requests have rows of their own. */
const named = new Set(all.threadRequests.rows.map(({ tag }) => threadKey(tag)));

/** @param {View} view @returns {(party: Party) => number} */
function findStarts(view) {
  const [found, byRequests] = [foundBy(view.find), choosesRequests(view)];
  /** @type {Map<number, number>[]} */
  const [ofThread, ofProcess] = [new Map(), new Map()];
  /** @param {Party} party @param {number} time */
  const note = (party, time) => {
    ofThread.set(threadKey(party), Math.min(time, ofThread.get(threadKey(party)) ?? time));
    ofProcess.set(party.process, Math.min(time, ofProcess.get(party.process) ?? time));
  };
  if (byRequests || found?.hasFiles) {
    const series = found?.hasFiles ? all.allRequests : all.threadRequests;
    for (const row of series.rows.filter(({ tag }) => isOnRoute(view, tag, true))) {
      const parties = [row.tag, row.tag.sender].filter(
        (party) => party.thread && (!found || found.party(party) || found.file(row.tag.file)),
      );
      if (parties.length === 0) continue;
      const first = firstActive(series, row, view) - view.from;
      const start = view.from + Math.floor(first / run.interval) * run.interval;
      for (const party of parties) note(party, start);
    }
  }
  if (found?.hasFiles && !view.device && !view.op) {
    for (const row of all.allCalls.rows.filter(({ tag }) => found.file(tag.file))) {
      if (firstActive(all.allCalls, row, view) < view.to) note(row.tag, view.from);
    }
    for (const stall of data.stalls.kept.filter(({ file }) => found.path(file))) {
      if (stall.at < view.to && view.from < stall.at + stall.latency_ns) {
        note(partyOf(stall), view.from);
      }
    }
  }
  return (party) => {
    if (!byRequests && (!found || found.party(party))) return view.from;
    // One that has a row here may be among the rest there, and the other way round.
    const own = party.thread === REST ? ofProcess.get(party.process) : ofThread.get(party.thread);
    const isRest = !found && !named.has(threadKey(party));
    return own ?? ofThread.get(-party.process) ?? (isRest ? ofProcess.get(REST) : null) ?? Infinity;
  };
}

/** @type {WeakMap<View, ReturnType<typeof findStarts>>} */
const knownStarts = new WeakMap();

/** From when a thread's time counts in a view; never is Infinity. @param {View} view @param {Party} party */
function startOf(view, party) {
  const starts = knownStarts.get(view) ?? findStarts(view);
  knownStarts.set(view, starts);
  return starts(party);
}

/** @template {string} Name @param {Series<Name>} series @param {View} view @returns {Series<Name>} */
const ofThreadsIn = (series, view) => ({
  ...series,
  rows: series.rows
    .map((row) => ({ ...row, from: startOf(view, row.tag) }))
    .filter(({ from }) => from < view.to),
});

/** A bit for each column of a thread's time that is no wait for a device. */
const CPU_COLUMNS = all.threadTime.columns.reduce(
  (mask, name, i) => mask | (["cpu", "runqueue", "running"].includes(name) ? 1 << i : 0),
  0,
);

/** @type {WeakMap<View, Series<string>>} */
const knownTimes = new WeakMap();

/** @param {View} view @returns {Series<string>} */
function findTimes(view) {
  const times = ofThreadsIn(all.threadTime, view);
  if (!choosesRequests(view)) return times;
  const waits = only(all.targetTime, ({ bucket }) => isWaitFor(view, bucket));
  const found = ofThreadsIn(waits, { ...view, device: "", op: "" });
  const onCpu = { ...times, rows: times.rows.map((row) => ({ ...row, mask: CPU_COLUMNS })) };
  return run.sched ? joined(found, onCpu) : found;
}

/** @param {View} view */
export function threadTimeIn(view) {
  const times = knownTimes.get(view) ?? findTimes(view);
  knownTimes.set(view, times);
  return times;
}

/** The same in all, in the finest steps that there are. @param {View} view */
export const timeIn = (view) =>
  choosesRequests(view) || foundBy(view.find) ? threadTimeIn(view) : all.time;

/** Most time lost first. @param {View} view */
export const threadsIn = (view) =>
  groupsOf(threadTimeIn(view), view, threadKey).sort(
    (a, b) => timeLost(b.sums) - timeLost(a.sums) || b.sums.cpu - a.sums.cpu,
  );

/** The time in slow calls. @param {View} view */
export function waitsIn(view) {
  const isFound = isFoundBy(view);
  return only(
    all.waits,
    (tag) => isFound(tag) && isSlowCallIn(view, devices.get(tag.device)?.name, tag.bucket),
  );
}

/** A slow call has its file's device, and the operations that it waited for.
 * @param {View} view @param {string | null | undefined} device @param {number} targets */
export const isSlowCallIn = (view, device, targets) =>
  isWaitFor(view, targets) || (!view.op && isOn(device, view.device));

/** @param {View} view */
export function callsIn(view) {
  const [found, isFound] = [foundBy(view.find), isFoundBy(view)];
  const series = found?.hasTasks ? all.allCalls : all.fileCalls;
  return only(
    series,
    (tag) => isFound(tag) && (!view.device || isOn(devices.get(tag.device)?.name, view.device)),
  );
}

/** Says what the filters mean for threads' time. @param {View} view */
export function whoseTime(view) {
  if (view.device || view.op) return "spent waiting for such requests";
  return foundBy(view.find)?.hasFiles ? "of the threads found, or that used the files found" : "";
}
