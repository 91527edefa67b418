// What was recorded, the selection's totals, and the time that each service lost.

import { OPS, STALLS, all, coarseness, groupsOf, lengthOf, only, run, sum } from "./data.js";
import { observed, timeLost, totalOf } from "./data.js";
import { findLink } from "./chain.js";
import { bar, byId, el, fill, legend, remark } from "./dom.js";
import { foundBy } from "./find.js";
import { findingItems } from "./findings.js";
import { OTHER_NUMBER, processes, serviceName } from "./names.js";
import {
  distribution,
  firstSlowBucket,
  latenciesIn,
  requestSeries,
  requestsIn,
} from "./requests.js";
import { notNarrowed } from "./filters.js";
import { threadTimeIn, timeIn, timeFilterNote } from "./thread_time.js";
import {
  bytes,
  count,
  duration,
  exact,
  percent,
  plural,
  printable,
  roundDuration,
} from "./units.js";

/** @import { View } from "./types.d.ts" */

const SERVICES = 8;

export function drawHeader() {
  const started = `${run.time.slice(0, 19).replace("T", " ")} UTC`;
  document.title = printable(`iowatch: ${run.host}, ${started}`);
  const filters = Object.entries(run.filter)
    .filter(([, values]) => values.length > 0)
    .map(([name, values]) => `--${name} ${values.join(",")}`);
  if (run.children) filters.push("--children");
  const about = [
    run.host,
    started,
    duration(run.to - run.from),
    `Linux ${run.kernel}`,
    plural(run.cpus, "CPU"),
  ];
  fill(byId("about"), [...about, filters.join(" ")].filter(Boolean).join(" · "));
  fill(byId("version"), `iowatch ${run.version}`);

  fill(byId("findings"), ...findingItems(), ...warnings());
  const harmless = run.losses.filter(({ risk }) => !risk).map(({ what }) => what);
  fill(
    byId("quiet-notes"),
    harmless.length > 0 && `Lost, but too few to change a conclusion: ${harmless.join("; ")}. `,
    run.estimated && `Estimated, since short requests or waits were summed: ${run.estimated}.`,
  );
}

/** What could make the findings wrong. */
function warnings() {
  /** @param {string} title @param {string} text */
  const warning = (title, text) =>
    el("li", { className: "warning" }, el("b", {}, title), ` ${text}`);
  const gaps = totalOf(all.system, run).gap;
  // The series has rounded its sums.
  const gap = gaps > run.unwatched * 1.001 ? gaps - run.unwatched : 0;
  return [
    run.unwatched > 0 &&
      warning(
        "Not watched:",
        `There is no data for ${duration(run.unwatched)}, hatched on the timeline. iowatch was not running, or its data was not kept.`,
      ),
    run.coarse &&
      warning(
        "From totals:",
        `${run.coarse} Here, choosing a device or an operation hides all waits. Times are in UTC.`,
      ),
    ...run.losses.map(({ what, risk }) => risk && warning(`Lost ${what}.`, risk)),
    gap > 0 &&
      warning(
        `Events are missing for ${duration(gap)}.`,
        "Stalls, waits and queue depth are unknown for that time, which is hatched on the timeline.",
      ),
    ...run.missing.map(([feature, reason, gives]) =>
      warning(`Recorded without ${feature}:`, `${reason}. Unknown: ${gives}.`),
    ),
  ];
}

/** @param {View} view */
export function drawTotals(view) {
  const [series, times] = [requestsIn(view), timeIn(view)];
  const [system, requests, time] = [
    totalOf(all.system, view),
    totalOf(series, view),
    totalOf(times, view),
  ];
  const moved = totalOf(
    only(series, ({ what }) => ["read", "write"].includes(OPS[what])),
    view,
  ).bytes;
  const slow =
    view.slow === run.slow
      ? requests.slow
      : sum(distribution(latenciesIn(view), view).slice(firstSlowBucket(view.slow)));
  const watched = run.unwatched > 0 ? observed(view) : lengthOf(view);
  const perSecond = (/** @type {number} */ amount) => (amount * 1e9) / watched;
  const failed = requests.errors > 0 ? `, ${exact(requests.errors)} failed` : "";
  const untimed =
    requests.count > requests.timed ? `, ${exact(requests.count - requests.timed)} untimed` : "";
  const worst = requests.timed > 0 ? `, worst ${duration(requests.max)}` : "";
  const [whose, unfiltered] = [timeFilterNote(view) || "summed over threads", notNarrowed(view)];
  const tiles = [
    ["lost", "Time lost", duration(timeLost(time)), whose],
    ["thread-wait", "Thread I/O wait", duration(time.io_wait), whose],
    ["slow", "Slow requests", exact(slow), `≥ ${roundDuration(view.slow)}${worst}`],
    [
      "requests",
      "Requests",
      exact(requests.count),
      `${count(perSecond(requests.count))}/s${failed}${untimed}`,
    ],
    ["bytes", "Transferred", bytes(moved), `${bytes(perSecond(moved))}/s`],
    [
      "io-wait",
      "System I/O wait",
      duration(system.io_wait),
      unfiltered || `${percent(system.io_wait, system.cpu_total)} of CPU time`,
    ],
    [
      "cpu",
      "CPU busy",
      percent(system.cpu_busy, system.cpu_total),
      unfiltered || `of ${plural(run.cpus, "CPU")}`,
    ],
  ];
  const used = [requestSeries(view, { byThread: true }), all.threadTime];
  const hasOther = used.some(({ rows }) =>
    rows.some(({ tag }) => tag.thread === OTHER_NUMBER || tag.file === OTHER_NUMBER),
  );
  const doubt = foundBy(view.find)
    ? "Find cannot search (other), so these figures may be too low."
    : times !== all.time && "The filtered times are therefore approximate.";
  fill(
    byId("totals-note"),
    coarseness(series.shift > times.shift ? series : times, view),
    hasOther && doubt && `The least active threads or files are aggregated as (other). ${doubt}`,
  );
  fill(
    byId("totals"),
    ...tiles.map(([id, name, value, note]) =>
      el(
        "div",
        {},
        el("span", {}, name),
        el("b", { id: `total-${id}` }, value),
        el("small", {}, note),
      ),
    ),
  );
}

/** @param {View} view */
export function drawServices(view) {
  const series = threadTimeIn(view);
  const services = groupsOf(series, view, ({ process }) => serviceName(processes.get(process)))
    .filter(({ sums }) => timeLost(sums) > 0)
    .sort((a, b) => timeLost(b.sums) - timeLost(a.sums));
  const rest = services.splice(services.length > SERVICES ? SERVICES - 1 : SERVICES);
  const sums = totalOf(
    series,
    view,
    rest.flatMap(({ rows }) => rows),
  );
  const shown = [...services, ...(rest.length > 0 ? [{ key: `(${rest.length} more)`, sums }] : [])];
  const most = Math.max(...shown.map(({ sums }) => timeLost(sums)));
  const rows = shown.flatMap(({ key, sums }, i) => {
    const causes = STALLS.filter((cause) => sums[cause] > 0);
    const parts = bar(causes.map((it) => [`${duration(sums[it])} ${it}`, it, sums[it]]));
    parts.style.width = `${(100 * timeLost(sums)) / most}%`;
    parts.role = "img";
    parts.ariaLabel = causes.map((it) => `${duration(sums[it])} ${it}`).join(", ");
    const name = findLink(`service-${i}`, "service", key, key);
    return [el("div", { title: key }, name), parts, el("span", {}, duration(timeLost(sums)))];
  });
  const causes = STALLS.filter((cause) => shown.some(({ sums }) => sums[cause] > 0));
  const note =
    (timeFilterNote(view) && `All the time ${timeFilterNote(view)}. `) + coarseness(series, view);
  fill(
    byId("services"),
    el("h2", {}, "Time lost, by service and cause"),
    rows.length > 0
      ? el("div", { className: "services" }, ...rows)
      : remark("None in this selection."),
    legend(causes.map((cause) => [cause, cause])),
    note && remark(note),
  );
}
