// For seeded random selections on real recordings, the page says what `iowatch report` says.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { after, test } from "node:test";
import { bytes, duration, exact } from "../../src/output/html/page/units.js";
import { closeBrowser, left, visitor } from "./browser.js";

after(closeBrowser);

const SELECTIONS = 16;

function report(name, options) {
  const line = ["report", left(`${name}.iow`), "--format", "json", "--quiet", ...options];
  const lines = execFileSync(process.env.IOWATCH, line, {
    encoding: "utf8",
    maxBuffer: 1 << 30,
    stdio: "pipe",
  });
  return JSON.parse(lines.trimEnd().split("\n").at(-1));
}

const sum = (rows, figure) => rows.reduce((all, row) => all + figure(row), 0);

/** A choice of filters: for the URL, and for the command line. */
function choose(whole, finds, random) {
  const pick = (list) => list[Math.floor(random() * list.length)];
  const [fields, options] = [{}, []];
  if (random() < 0.6) {
    // A whole number of the page's steps.
    const steps = Math.floor(whole.duration_ns / 2e7);
    const from = Math.floor(random() * (steps - 1));
    const to = from + 1 + Math.floor(random() * (steps - from - 1));
    Object.assign(fields, { from: `${from * 20}ms`, to: `${to * 20}ms` });
  }
  if (random() < 0.5) fields.device = pick(whole.devices).device;
  if (random() < 0.4) fields.op = pick(["read", "write"]);
  options.push(...Object.entries(fields).flatMap(([name, value]) => [`--${name}`, value]));
  if (finds && random() < 0.5) {
    const { comm, pid, cgroup } = pick(
      whole.processes.filter((it) => it.requests > 0 && !it.kernel && !it.own),
    );
    const [find, ...option] = pick(finds(comm, String(pid), cgroup));
    fields.find = find;
    options.push(...option);
  }
  return { fields, options };
}

/** The tiles, the notes under them, and every table's rows. */
const read = (page, fields) =>
  page.evaluate(
    async (fragment) => {
      await new Promise((done) => {
        addEventListener("hashchange", done, { once: true });
        location.hash = fragment;
      });
      const tables = {};
      for (const name of ["Devices", "Processes", "Threads", "Files", "Calls"]) {
        const tab = [...document.querySelectorAll("#tabs button")].find(
          (it) => it.textContent === name,
        );
        if (!tab) continue;
        tab.click();
        const more = document.getElementById("more-rows");
        for (let clicks = 0; !more.hidden && clicks < 20; clicks++) more.click();
        const cells = (row) => [...row.cells].map((cell) => cell.textContent);
        const [headings, ...rows] = [...document.querySelectorAll("#table tr")].map(cells);
        tables[name] = rows.map((row) => Object.fromEntries(row.map((it, i) => [headings[i], it])));
      }
      const tiles = [...document.querySelectorAll("#totals b")].map((it) => [
        it.id.slice(6),
        it.textContent,
      ]);
      return {
        tiles: Object.fromEntries(tiles),
        tables,
        note: document.getElementById("totals-note").textContent,
      };
    },
    String(new URLSearchParams(fields)),
  );

function compare({ tiles, tables, note }, { total, devices, calls }) {
  assert.match(note, /^$|aggregated as \(other\). The filtered times/);
  const moved = (total.ops.read?.bytes ?? 0) + (total.ops.write?.bytes ?? 0);
  assert.deepEqual(
    [tiles.requests, tiles.slow, tiles.bytes],
    [exact(total.requests), exact(total.slow), bytes(moved)],
  );
  if (!note) assert.equal(tiles["thread-wait"], duration(total.io_wait_ns));
  const column = (table, name) =>
    sum(tables[table], (row) => Number(row[name].replaceAll(",", "")));
  for (const table of ["Processes", "Threads", "Files"]) {
    assert.deepEqual(
      [column(table, "Requests"), column(table, "Slow")],
      [total.requests, total.slow],
      table,
    );
  }
  assert.deepEqual(
    tables.Devices.map(
      (row) => `${row.Device.split(" ")[0]} ${row.Op} ${row.Requests} ${row.Bytes}`,
    ).sort(),
    devices
      .flatMap(({ device, ops }) =>
        Object.entries(ops).map(
          ([op, it]) => `${device} ${op} ${exact(it.count)} ${bytes(it.bytes)}`,
        ),
      )
      .sort(),
  );
  return calls && [column("Calls", "Count"), sum(calls, ({ count }) => count)];
}

const byProcess = (comm, pid) => [
  [`${comm}/${pid} `, "--pid", pid],
  [pid, "--pid", pid],
];
const byAnything = (comm, pid, cgroup) => [
  ...byProcess(comm, pid),
  [` ${comm.toUpperCase()}`, "--comm", comm],
  [cgroup, "--cgroup", cgroup],
];

for (const [name, finds, count] of [
  ["chain", byAnything, 2 * SELECTIONS],
  ["stacked", byProcess, SELECTIONS],
  ["losses", byProcess, SELECTIONS],
  // Most of its processes are in (other), where Find cannot see them.
  ["crowd", null, 1],
]) {
  test(`the totals of ${name} are those of the report`, () =>
    visitor(`${name}.html`)(async (page) => {
      let seed = Number(process.env.IOWATCH_TEST_SEED ?? 1) * 7919;
      const random = () => (seed = (seed * 48271) % 2147483647) / 2147483647;
      const whole = report(name, []);
      assert.ok(whole.total.requests > 0);
      for (let round = 0; round <= count; round++) {
        const { fields, options } = round
          ? choose(whole, finds, random)
          : { fields: {}, options: [] };
        const shown = await read(page, { ...fields, round });
        assert.ok(name === "crowd" || !shown.note, shown.note);
        try {
          const calls = compare(shown, report(name, options));
          if (calls) assert.equal(...calls);
        } catch (error) {
          throw new Error(`with ${options.join(" ")}: ${error.message}`, { cause: error });
        }
      }
    }));
}
