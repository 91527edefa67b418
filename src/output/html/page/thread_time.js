// Which threads' time and calls a view selects. As in `iowatch report`, Device and Operation choose the waits
// for that device and operation, and the CPU time of the threads that made such requests.

import { all, data, firstActive, groupsOf, joined, only, run, timeLost } from "./data.js";
import { foundBy } from "./find.js";
import { OTHER_NUMBER, devices, isOn, taskOf, threadKey } from "./names.js";
import { isFoundBy, matchesDeviceAndOp, isWaitFor } from "./filters.js";

/** @import { Task, Series, View } from "./types.d.ts" */

/** @param {View} view */
const choosesRequests = (view) => Boolean(view.device || view.op);

/** The threads whose requests have rows of their own. */
const named = new Set(all.threadRequests.rows.map(({ tag }) => threadKey(tag)));

/** @param {View} view @returns {(task: Task) => number} */
function findStarts(view) {
  const [found, byRequests] = [foundBy(view.find), choosesRequests(view)];
  /** @type {Map<number, number>[]} */
  const [ofThread, ofProcess] = [new Map(), new Map()];
  /** @param {Task} task @param {number} time */
  const note = (task, time) => {
    ofThread.set(threadKey(task), Math.min(time, ofThread.get(threadKey(task)) ?? time));
    ofProcess.set(task.process, Math.min(time, ofProcess.get(task.process) ?? time));
  };
  if (byRequests || found?.hasFiles) {
    const series = found?.hasFiles ? all.allRequests : all.threadRequests;
    for (const row of series.rows.filter(({ tag }) => matchesDeviceAndOp(view, tag, true))) {
      const tasks = [row.tag, row.tag.sender].filter(
        (task) => task.thread && (!found || found.task(task) || found.file(row.tag.file)),
      );
      if (tasks.length === 0) continue;
      const first = firstActive(series, row, view) - view.from;
      const start = view.from + Math.floor(first / run.interval) * run.interval;
      for (const task of tasks) note(task, start);
    }
  }
  if (found?.hasFiles && !view.device && !view.op) {
    for (const row of all.allCalls.rows.filter(({ tag }) => found.file(tag.file))) {
      if (firstActive(all.allCalls, row, view) < view.to) note(row.tag, view.from);
    }
    for (const stall of data.stalls.kept.filter(({ file }) => found.path(file))) {
      if (stall.at < view.to && view.from < stall.at + stall.latency_ns) {
        note(taskOf(stall), view.from);
      }
    }
  }
  return (task) => {
    if (!byRequests && (!found || found.task(task))) return view.from;
    // A thread with its own row of times may be in "(other)" among the requests, or the reverse.
    const own =
      task.thread === OTHER_NUMBER ? ofProcess.get(task.process) : ofThread.get(task.thread);
    const isOther = !found && !named.has(threadKey(task));
    return (
      own ??
      ofThread.get(-task.process) ??
      (isOther ? ofProcess.get(OTHER_NUMBER) : null) ??
      Infinity
    );
  };
}

/** @type {WeakMap<View, ReturnType<typeof findStarts>>} */
const knownStarts = new WeakMap();

/** From when a thread's time counts in a view; never is Infinity. @param {View} view @param {Task} task */
function startOf(view, task) {
  const starts = knownStarts.get(view) ?? findStarts(view);
  knownStarts.set(view, starts);
  return starts(task);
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

/** The selected threads' time, from the series with the finest steps that can give it. @param {View} view */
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
export function timeFilterNote(view) {
  if (view.device || view.op) return "spent waiting for such requests";
  return foundBy(view.find)?.hasFiles ? "of the threads found, or that used the files found" : "";
}
