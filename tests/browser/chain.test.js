// The page of a real incident: api waits for indexer's lock, and that for a disk behind backup.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { closeBrowser, fragmentOf, goBack, isInView, lanes, pointAt } from "./browser.js";
import { range, rows, table, text, visitor } from "./browser.js";

const chain = visitor("chain.html");
after(closeBrowser);

const verdict = (page) =>
  page
    .locator("#findings")
    .getByRole("button", { name: /^indexer\.service \(indexer\/.* by a neighbour/ });
const openVerdict = (page) => verdict(page).click();
const hops = async (page) => names(await page.locator(".hop b").allTextContents());
const focused = (page) => page.evaluate(() => document.activeElement.id);
const names = (list) => list.map((name) => name.replace(/\/\d+.*|(?<=loop)\d+/, ""));
const threadLanes = async (page) => {
  const all = await lanes(page);
  return names(all.slice(all.indexOf("Threads") + 1)).sort();
};

test("one click on a finding shows its victim, its chain and its culprit", () =>
  chain(async (page) => {
    assert.match(
      await text(page, ".verdict"),
      /neighbour on loop\d+, backup.* s to .*Remedy: Limit backup/s,
    );
    await openVerdict(page);
    const [from, to] = await range(page);
    assert.ok(from > 0.5 && from < 1.1 && to > 2.5, `${from} to ${to}`);
    const sides = await page.locator(".sides > div").allInnerTexts();
    assert.match(
      sides[0],
      /^Victim.*indexer\/\d+.*indexer\.service.*Also.*api\/\d+ in api\.service for /s,
    );
    assert.match(sides[1], /indexer\/\d+ in pread\(.*index\.db\).*behind backup/s);
    assert.match(sides[2], /^Culprit.*backup\/\d+.*backup\.tar/s);
    assert.deepEqual(await hops(page), ["indexer", "loop", "backup"]);
    assert.ok(await isInView(page, "#case"));
    assert.ok((await page.locator(".hop").last().boundingBox()).y < 900);

    await page.click("#also-0");
    await page.click("#next");
    assert.deepEqual(await hops(page), ["api", "indexer", "loop", "backup"]);
    // A link in the finding's chain draws that chain, whichever stall was open.
    await page.click("#case-link-0");
    assert.deepEqual(await hops(page), ["indexer", "loop", "backup"]);
    await goBack(page);
    await page.click("#details-link-1");
    const [start, end] = await range(page);
    assert.ok(start > from && end - start < 0.6);
    await page.click("#details-link-1-own");
    assert.match(await text(page, "#details"), /^stall in pread.*indexer/s);
    await page.click("#details-culprit-0");
    assert.deepEqual(await threadLanes(page), ["backup"]);
  }));

test("the focus follows what opens, and N steps through the stalls that a culprit caused", () =>
  chain(async (page) => {
    await verdict(page).press("Enter");
    assert.equal(await focused(page), "case");
    await page.click("#culprit");
    assert.equal(await page.inputValue("#marker-type"), "Stalls it caused");
    const before = await text(page, "#position");
    await page.keyboard.press("n");
    assert.notEqual(await text(page, "#position"), before);
    assert.match(await text(page, "#details"), /Thread\s+(api|indexer).*behind backup/s);
    assert.equal(await focused(page), "details");
    await page.keyboard.press("Escape");
    assert.equal(await focused(page), "culprit");
    await page.keyboard.press("Escape");
    assert.equal(await focused(page), await verdict(page).getAttribute("id"));
  }));

test("a link finds only its own kind of thing, and a folder finds its files", () =>
  chain(async (page) => {
    await page.locator("#services").getByRole("button", { name: "api.service" }).click();
    assert.deepEqual([await threadLanes(page), await text(page, "#found")], [["api"], "1 process"]);
    const pidOf = (list, name) => list.find(({ Name }) => Name === name).PID;
    await page.keyboard.press("0");
    const logger = pidOf(await table(page, "Processes"), "logger");
    for (const [find, threads] of [
      ["api.service", ["api", "backup"]],
      ["File: api.service/", ["backup"]],
      [`pid:${logger}`, ["logger", "rotator"]],
      [`tid:${logger}`, ["logger"]],
    ]) {
      await page.fill("#find", find);
      assert.deepEqual(await threadLanes(page), threads, find);
    }
  }));

test("a finding's band opens it, and the services' chart has each cause", () =>
  chain(async (page) => {
    await page.mouse.click(...(await pointAt(page, "Findings", 1.8)));
    assert.match(await fragmentOf(page), /finding=1/);
    const largest = (service) =>
      page.locator(`.services [title="${service}.service"] + .bar i`).evaluateAll((parts) =>
        parts
          .sort((a, b) => b.offsetWidth - a.offsetWidth)[0]
          .title.split(" ")
          .at(-1),
      );
    assert.deepEqual([await largest("api"), await largest("indexer")], ["thread", "disk"]);
  }));

test("a filter narrows every part, or the part says that it does not", () =>
  chain(async (page) => {
    const partition = (await table(page, "Devices")).find(({ Device }) =>
      Device.endsWith("p2"),
    ).Device;
    await page.selectOption("#device", partition);
    assert.deepEqual(await threadLanes(page), ["rotator"]);
    assert.deepEqual(names((await table(page, "Stalls")).map(({ Thread }) => Thread)), ["rotator"]);
    assert.deepEqual(
      (await table(page, "Calls")).filter(({ File }) => /index|backup/.test(File)),
      [],
    );
    assert.doesNotMatch(
      (await text(page, "#flame")) + (await text(page, "#services")),
      /indexer|backup/,
    );
    for (const part of ["#findings-note", "#totals", "#lanes"]) {
      assert.match(await text(page, part), /not narrowed by Device/, part);
    }
    // It was stuck, and then slow.
    assert.deepEqual(
      (await table(page, "Slow requests")).map(({ What }) => What),
      ["slow write"],
    );

    await page.click("#reset");
    for (const [find, threads] of [
      ["index.db ", ["indexer"]],
      ["kup.ta", ["backup"]],
      ["logger.service", ["logger", "rotator"]],
      ["Rotator", ["rotator"]],
      ["nobody", []],
    ]) {
      await page.fill("#find", find);
      assert.deepEqual(await threadLanes(page), threads, find);
    }
    assert.match(await text(page, "#message"), /Find matches nothing/);
  }));

test("a device selects the part of a long stall that lies in the range", () =>
  chain(async (page) => {
    const devices = (await table(page, "Devices")).map(({ Device }) => Device);
    // The rotator waits for the second partition from 2.6 s to 3.8 s.
    await page.evaluate(
      () =>
        new Promise((done) => {
          addEventListener("hashchange", done, { once: true });
          location.hash = "from=3.3s&to=3.7s&find=rotator";
        }),
    );
    for (const [partition, lost] of [
      ["p2", "400 ms"],
      ["p1", "0 ns"],
    ]) {
      await page.selectOption(
        "#device",
        devices.find((name) => name.endsWith(partition)),
      );
      assert.equal(await text(page, "#total-lost"), lost, partition);
      assert.equal(await text(page, "#total-thread-wait"), lost, partition);
    }
  }));

test("Back undoes each choice in turn, and the URL holds them all", () =>
  chain(async (page) => {
    const state = async () => [
      await fragmentOf(page),
      ...(await Promise.all(
        ["#totals", "#table", "#details", "#flame", "#case"].map((it) => text(page, it)),
      )),
      ...(await Promise.all(["#op", "#find", "#device"].map((it) => page.inputValue(it)))),
    ];
    const states = [];
    for (const step of [
      () => openVerdict(page),
      () => page.selectOption("#op", "read"),
      async () => {
        await page.locator("#find").pressSequentially("indexer");
        await page.waitForFunction(() => location.hash.includes("find=indexer"));
      },
      () => table(page, "Files"),
      () => page.click("#sort-1"),
      () => page.locator("#flame").getByRole("button", { name: /^main/ }).click(),
    ]) {
      states.push(await state());
      await step();
      assert.notEqual(await fragmentOf(page), states.at(-1)[0]);
    }
    const last = await state();
    await page.reload();
    assert.deepEqual((await state()).slice(0, 4), last.slice(0, 4));
    for (const earlier of states.reverse()) {
      await goBack(page);
      assert.deepEqual(await state(), earlier);
    }
  }));

test("N steps through the stalls that are found, from any control that takes no text", () =>
  chain(async (page) => {
    await page.fill("#find", "api");
    await page.keyboard.press("Enter");
    const count = (await table(page, "Stalls")).length;
    for (const [index, control] of ["#tab-0", "#threshold", "#next"].entries()) {
      await page.focus(control);
      await page.keyboard.press(index === 1 ? "N" : "n");
      assert.equal(await text(page, "#position"), `${index + 1} of ${count}`);
      assert.match(await text(page, "#details"), /^stall in futex.*Thread\s+api/s);
    }
    await page.click("#previous");
    assert.equal(await text(page, "#position"), `2 of ${count}`);
  }));

test("each of the markers that overlap can be picked", () =>
  chain(async (page) => {
    const stalls = await table(page, "Stalls");
    const starts = (name) =>
      stalls.filter(({ Thread }) => Thread.startsWith(name)).map(({ Began }) => parseFloat(Began));
    // Which of api's stalls begins within a pointer's reach of indexer's differs from run to run.
    const pairs = starts("api").flatMap((api) => starts("indexer").map((it) => [api, it]));
    const apart = ([one, other]) => Math.abs(one - other);
    const [nearest] = pairs.sort((a, b) => apart(a) - apart(b));
    const began = (nearest[0] + nearest[1]) / 2;
    // Any number of backup's may be there too, so it clicks until the first comes round again.
    const [picked, place] = [new Map(), await pointAt(page, "Time lost", began)];
    for (;;) {
      await page.mouse.click(...place);
      const marker = await fragmentOf(page);
      if (picked.has(marker)) break;
      picked.set(marker, /Thread\s+(\w+)/.exec(await text(page, "#details"))[1]);
    }
    const threads = [...picked.values()];
    assert.ok(threads.includes("api") && threads.includes("indexer"), String(threads));
    assert.match(await text(page, "#details"), /Also at this time/);
  }));

test("the flame graph gives its figures by keyboard, and can be zoomed out of", () =>
  chain(async (page) => {
    await page.locator("#flame button").first().focus();
    await page.keyboard.press("ArrowDown");
    await page.keyboard.press("ArrowRight");
    assert.match(
      await text(page, "#flame-box"),
      /^(backup|indexer|rotator): [\d.]+ m?s \(\d+\.\d%\)$/,
    );
    await page.keyboard.press("Enter");
    assert.match(await fragmentOf(page), /zoom=/);
    assert.match(await text(page, "#flame-note"), /To zoom out/);
    for (const zoomOut of [
      () => page.keyboard.press("Escape"),
      () => page.click("#flame-out"),
      () => page.keyboard.press("+"),
    ]) {
      await page.locator("#flame button").nth(1).click();
      assert.match(await fragmentOf(page), /zoom=/);
      await zoomOut();
      assert.doesNotMatch(await fragmentOf(page), /zoom=/);
    }
  }));

for (const width of [1440, 1050, 400]) {
  test(`at ${width} px, details, the time axis and a table's names stay in view`, () =>
    chain(
      async (page) => {
        assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
        await page
          .locator(".lane.thin")
          .first()
          .evaluate((it) => it.scrollIntoView({ block: "center" }));
        assert.ok(await isInView(page, "#axis"));
        assert.equal(await isInView(page, "#bar"), width > 400);

        await table(page, "Stalls");
        await page.locator("#table tbody tr").nth(20).click();
        assert.ok(await isInView(page, "#details h2"));
        await page.click("#close");
        const box = page.locator("#table-box");
        await box.evaluate((it) => it.scrollTo(5000, 5000));
        const [outer, first] = [
          await box.boundingBox(),
          await box.locator("td").first().boundingBox(),
        ];
        assert.ok(Math.abs(outer.x - first.x) < 1);
        await table(page, "Slow requests");
        assert.deepEqual(await box.evaluate((it) => [it.scrollLeft, it.scrollTop]), [0, 0]);

        await openVerdict(page);
        assert.ok(await isInView(page, "#case h2"));
        assert.ok(await isInView(page, "#axis"));
        await page.click("#case-link-0");
        assert.ok(await isInView(page, ".hop canvas"));
      },
      { viewport: { width, height: 700 } },
    ));

  test(`at ${width} px, the labels of a sweep and a diff can be read`, async () => {
    for (const [name, says] of [
      ["sweep.html", /never reached a disk/],
      ["diff.html", /Slower\..*Remedy: Limit backup/s],
    ]) {
      const check = async (page) => {
        assert.match(await text(page, "#findings"), says);
        const labels = await page.$$eval("svg text", (all) =>
          all.map((it) => [
            it.getBoundingClientRect(),
            it.closest("figure").getBoundingClientRect(),
          ]),
        );
        const isLegible = ([{ height, left, right }, card]) =>
          height >= 13 && left >= card.left && right <= card.right;
        assert.ok(labels.length > 10 && labels.every(isLegible), name);
        assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
      };
      await visitor(name)(check, { viewport: { width, height: 700 } });
    }
  });
}

test("a diff draws both runs on the same axes", () =>
  visitor("diff.html")(async (page) => {
    const axes = (side) =>
      page
        .locator("figure", { hasText: `Threads held up, ${side}` })
        .locator("text")
        .allTextContents();
    assert.ok((await axes("before")).length > 4);
    assert.deepEqual(await axes("before"), await axes("after"));
  }));

test("names sort as people sort them", () =>
  visitor("stacked.html")(async (page) => {
    const isNull = (name) => name.startsWith("nullb");
    const order = ["nullb2", "nullb10", "nullb11"];
    assert.deepEqual(
      (await page.locator("#device option").allTextContents()).filter(isNull),
      order,
    );
    await table(page, "Devices");
    await page.click("#sort-0");
    assert.deepEqual(
      [...new Set((await rows(page)).map(({ Device }) => Device))].filter(isNull),
      order,
    );
  }));
