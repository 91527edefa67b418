// What was recorded, the selection's totals, and the time that each service lost.

import { OPS, STALLS, all, coarseness, groupsOf, lengthOf, only, run, sum } from "./data.js";
import { observed, timeLost, totalOf } from "./data.js";
import { action, bar, byId, el, fill, legend, remark } from "./dom.js";
import { foundBy } from "./finder.js";
import { findingItems } from "./findings.js";
import { OTHER, REST, processes } from "./names.js";
import {
  distribution,
  firstSlowBucket,
  latenciesIn,
  requestSeries,
  requestsIn,
} from "./requests.js";
import { notNarrowed } from "./selection.js";
import { threadTimeIn, timeIn, whoseTime } from "./tasks.js";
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
import { choose } from "./view.js";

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

  const findings = findingItems();
  const { total, ...causes } = run.lost;
  const gaps = totalOf(all.system, run).gap;
  // The series has rounded its sums.
  const gap = gaps > run.unwatched * 1.001 ? gaps - run.unwatched : 0;
  if (run.unwatched > 0) {
    const text = ` Nothing was watching, or nothing was kept, for ${duration(run.unwatched)}, hatched on the timeline.`;
    findings.push(el("li", { className: "warning" }, el("b", {}, "Not watched:"), text));
  }
  if (run.coarse) {
    const text = ` ${run.coarse} Here, choosing a device or an operation hides all waits. Times are in UTC.`;
    findings.push(el("li", { className: "warning" }, el("b", {}, "From totals:"), text));
  }
  if (total > 0 || gap > 0) {
    const lost = Object.entries(causes).flatMap(([cause, amount]) =>
      amount > 0 ? `${exact(amount)} ${cause.replaceAll("_", " ")}` : [],
    );
    findings.push(
      el(
        "li",
        { className: "warning" },
        el("b", {}, "This report is incomplete."),
        total > 0 && ` Lost: ${lost.join(", ")}.`,
        gap > 0 && ` Events are missing for ${duration(gap)}, hatched on the timeline.`,
      ),
    );
  }
  if (run.estimated) {
    const text = ` ${run.estimated}, since short requests or waits were summed.`;
    findings.push(el("li", { className: "warning" }, el("b", {}, "Estimated:"), text));
  }
  for (const [feature, reason, gives] of run.missing) {
    const title = el("b", {}, `Recorded without ${feature}:`);
    findings.push(el("li", { className: "warning" }, title, ` ${reason}. Unknown: ${gives}.`));
  }
  fill(byId("findings"), ...findings);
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
  const [whose, unmet] = [whoseTime(view) || "summed over threads", notNarrowed(view)];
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
      unmet || `${percent(system.io_wait, system.cpu_total)} of CPU time`,
    ],
    [
      "cpu",
      "CPU busy",
      percent(system.cpu_busy, system.cpu_total),
      unmet || `of ${plural(run.cpus, "CPU")}`,
    ],
  ];
  const used = [requestSeries(view, { byThread: true }), all.threadTime];
  const hasRest = used.some(({ rows }) =>
    rows.some(({ tag }) => tag.thread === REST || tag.file === REST),
  );
  const doubt = foundBy(view.find)
    ? "Find cannot see into it, so these figures may be short."
    : times !== all.time && "Whose times count here is therefore approximate.";
  fill(
    byId("totals-note"),
    coarseness(series.shift > times.shift ? series : times, view),
    hasRest && doubt && `The least active threads or files are aggregated as (other). ${doubt}`,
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

/** A unit, a container or a cgroup; or else all processes of one name. @param {number} number */
function serviceOf(number) {
  const process = processes.get(number);
  return process?.kernel ? "(kernel threads)" : (process?.service ?? process?.comm ?? OTHER);
}

/** @param {View} view */
export function drawServices(view) {
  const series = threadTimeIn(view);
  const services = groupsOf(series, view, ({ process }) => serviceOf(process))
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
    const name = key.startsWith("(")
      ? key
      : action(`service-${i}`, () => choose({ find: key }), key);
    return [el("div", { title: key }, name), parts, el("span", {}, duration(timeLost(sums)))];
  });
  const causes = STALLS.filter((cause) => shown.some(({ sums }) => sums[cause] > 0));
  const note = (whoseTime(view) && `All the time ${whoseTime(view)}. `) + coarseness(series, view);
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
