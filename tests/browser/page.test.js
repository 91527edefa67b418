// The page for made-up reports, which src/output/html/tests.rs describes.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import {
  closeBrowser,
  dragOver,
  fragmentOf,
  goBack,
  launch,
  left,
  pointAt,
  range,
} from "./browser.js";
import { rows, table, text, visit, visitor } from "./browser.js";

const [story, large, empty] = ["story.html", "large.html", "empty.html"].map(visitor);
after(closeBrowser);

const SHOWN = `</script><!--<script><img src=x onerror="document.title='run'">\\u{202e}`;

test("names stay text wherever they are shown", () =>
  story(
    async (page) => {
      for (const part of [
        "#about",
        "#findings",
        "#case",
        "#lanes",
        "#details",
        "#services",
        "#flame",
      ]) {
        assert.ok((await text(page, part)).includes(SHOWN), part);
      }
      for (const name of [
        "Processes",
        "Threads",
        "Files",
        "Calls",
        "Stalls",
        "Slow requests",
        "Slow calls",
      ]) {
        await table(page, name);
        assert.ok((await text(page, "#table")).includes(SHOWN), name);
      }
      assert.equal(await page.locator("img").count(), 0);
      assert.ok((await page.title()).includes(SHOWN));
    },
    { fragment: "finding=1&marker=c0&device=sdb" },
  ));

test("dragging filters, the URL keeps the view, and back and reset undo it", () =>
  story(async (page) => {
    const requests = () => text(page, "#total-requests");
    assert.equal(await requests(), "81,000");
    await dragOver(page, 2.9, 1.1);
    assert.equal(await requests(), "40,500");
    await dragOver(page, 1.1, 1.9);
    await page.reload();
    assert.deepEqual([await range(page), await requests()], [[1, 2], "0"]);
    assert.deepEqual(await table(page, "Files"), []);
    await goBack(page);
    await goBack(page);
    assert.deepEqual(await range(page), [1, 3]);
    assert.equal(await requests(), "40,500");
    await page.click("#reset");
    assert.deepEqual(await range(page), [0, 3]);
  }));

test("a partition is not counted twice, and the selectors narrow the histogram", () =>
  story(async (page) => {
    await page.selectOption("#device", "sdb");
    assert.match(await text(page, "#histogram-note"), /^60 of 81,000 requests .* 30.0 ms or more/);
    await page.selectOption("#op", "flush");
    assert.match(await text(page, "#histogram-note"), /^0 of 1,000 requests/);
  }));

test("the threshold moves, and counts exactly", () =>
  story(
    async (page) => {
      await page.press("#threshold", "ArrowRight");
      assert.match(await text(page, "#histogram-note"), /^40 of .* 33.6 ms or more/);
      await page.press("#threshold", "ArrowLeft");
      await page.press("#threshold", "ArrowLeft");
      assert.match(await text(page, "#histogram-note"), /^200 of .* 29.4 ms or more/);
      assert.match(await text(page, "#missing"), /Markers exist only from 30.0 ms/);
    },
    { fragment: "device=sdb" },
  ));

test("a click on a call explains it", () =>
  story(async (page) => {
    await page.mouse.click(...(await pointAt(page, "Slow calls", 0.02)));
    const details = await text(page, "#details");
    assert.match(details, /836 ms waiting for the journal/);
    assert.match(
      details,
      /backup\/11406 \(exited\), writeback requests for \/data\/backup.tar: 94.0% of .*95.0%/,
    );
    assert.match(details, /commit_order orders.c:42/);
  }));

test("the keyboard zooms, moves, opens markers and sorts", () =>
  story(async (page) => {
    await page.keyboard.press("p");
    assert.match(await text(page, "#details"), /^stall in futex\(\), 920 ms/);
    for (const key of "++") await page.keyboard.press(key);
    for (let i = 0; i < 3; i++) await page.keyboard.press("ArrowRight");
    assert.deepEqual(await range(page), [2, 3]);
    await page.keyboard.press("0");
    await page.locator("th").getByText("Requests").focus();
    for (const first of ["60,000", "21,000"]) {
      await page.keyboard.press("Enter");
      assert.equal((await rows(page))[0].Requests, first);
    }
  }));

test("links, counters and losses are on the timeline", () =>
  story(async (page) => {
    assert.match(await text(page, "#lanes"), /PCIe, peak 8.3%\s+sdb: 8 GT\/s ×2, below its 16/);
    await page.mouse.move(...(await pointAt(page, "Memory read", 1.5)));
    assert.match(await text(page, "#tip"), /memory read: 954 MiB\/s/);
    assert.match(await text(page, "#steps"), /PCIe in is not available: this machine has no such/);
    assert.match(
      await text(page, "#findings"),
      /Lost 1,200 events because a buffer was full. A stall or its culprit may be missing.*Events are missing for 20.0 ms/s,
    );
  }));

test("the theme follows the system, and a change is remembered", async (context) => {
  const browser = await launch({ dark: true });
  context.after(() => browser.close());
  await visit(browser, left("story.html"), async (page) => {
    const paper = () =>
      page.evaluate(() => getComputedStyle(document.documentElement).backgroundColor);
    assert.equal(await paper(), "rgb(15, 19, 24)");
    await page.click("#theme");
    await page.reload();
    assert.equal(await paper(), "rgb(244, 245, 247)");
  });
});

test("the pages of a sweep and a diff remember the theme too", async () => {
  for (const name of ["sweep.html", "diff.html"]) {
    await visitor(name)(async (page) => {
      const scheme = () => page.evaluate(() => document.documentElement.style.colorScheme);
      await page.evaluate(() => localStorage.setItem("iowatch-theme", "dark"));
      await page.reload();
      assert.equal(await scheme(), "dark", name);
      await page.click("#theme");
      assert.equal(await scheme(), "light", name);
    });
  }
});

test("Esc and typing act on the control that has the focus, and on nothing else", () =>
  story(
    async (page) => {
      const fields = async () =>
        Object.fromEntries(new URLSearchParams((await fragmentOf(page)).slice(1)));
      const chosen = await fields();
      for (const [field, typed, left] of [
        ["#find", "backup", ""],
        ["#from", "2", "0"],
        ["#to", "nonsense", "2"],
      ]) {
        await page.fill(field, typed);
        await page.keyboard.press("Escape");
        assert.deepEqual([await page.inputValue(field), await text(page, "#found")], [left, ""]);
        assert.deepEqual(await fields(), chosen, field);
      }
      // The - and the 0 are also keys of the page.
      await page.locator("#device").pressSequentially("dm-0");
      await page.keyboard.press("Escape");
      assert.deepEqual(await fields(), { ...chosen, device: "dm-0" });
      await page.fill("#find", "nobody");
      await page.keyboard.press("Enter");
      await page.keyboard.press("n");
      assert.match(await text(page, "#message"), /no stall, slow call or slow request in this/);
    },
    { fragment: "from=0&to=2&marker=c0" },
  ));

test("a stall that has no stack shows that of its call", () =>
  story(async (page) => {
    await page.click("#finding-1");
    assert.match(await text(page, "#details"), /^stall.*Stack of the call.*commit_order/s);
  }));

test("From and To take what the command line takes, or say why not", () =>
  large(async (page) => {
    // The run began at 2027-01-15 08:00:00 UTC.
    for (const [typed, seconds] of [
      ["2", 2],
      ["4000ms", 4],
      [" 6 S ", 6],
      ["1m30s", 90],
      ["0,1 min", 6],
      ["+00:01:04", 64],
      ["08:02", 120],
      ["8:00:08 UTC", 8],
      ["2027-01-15T09:00:10+01:00", 10],
      ["20270115T080012.000Z", 12],
      ["8:04 AM", 240],
      ["2027-01-15 8:00:14", 14],
      ["2027-01-15", 0],
      ["", 0],
    ]) {
      await page.fill("#from", typed);
      await page.keyboard.press("Enter");
      assert.deepEqual(
        [await range(page), await text(page, "#message")],
        [[seconds, 1000], ""],
        typed,
      );
    }
    for (const [typed, why] of [
      ["5 parsecs", /is not a time/],
      ["-3s", /is not a time/],
      ["1,000ms", /ambiguous/],
      ["2h", /is outside this report, .*08:00:00.0 UTC to 08:16:40.0 UTC/],
      ["7:30 UTC", /is before this report/],
      ["9999 days ago", /is before this report/],
      ["yesterday noon", /is not a time/],
    ]) {
      await page.fill("#from", typed);
      await page.keyboard.press("Enter");
      assert.match(await text(page, "#message"), why);
      assert.equal(await text(page, "#total-requests"), "10,000,000");
    }
  }));

test("a zoom or a swipe over the histogram leaves the threshold alone", () =>
  story(async (page) => {
    await page.mouse.move(...(await pointAt(page, "Data transfer", 1.1)));
    await page.mouse.down();
    const { x, y } = await page.locator("#histogram").boundingBox();
    await page.mouse.move(x + 60, y + 40, { steps: 12 });
    await page.mouse.up();
    assert.deepEqual(await range(page), [1, 3]);
    assert.match(await text(page, "#histogram-note"), /30.0 ms or more/);
    // A finger that scrolls the page from the histogram, and from the slider, which jumps to it.
    const touch = { pointerType: "touch", clientX: x + 60, clientY: y + 40 };
    for (const part of ["#histogram", "#threshold"]) {
      await page.dispatchEvent(part, "pointerdown", touch);
      if (part === "#threshold") await page.fill(part, "0");
      await page.dispatchEvent(part, "pointercancel", touch);
    }
    assert.notEqual(await page.inputValue("#threshold"), "0");
    assert.match(await text(page, "#histogram-note"), /30.0 ms or more/);
    await page.locator("#histogram").click({ position: { x: 60, y: 40 } });
    assert.doesNotMatch(await text(page, "#histogram-note"), /30.0 ms or more/);
  }));

test("a call that has no name of its own goes by its stack", () =>
  story(async (page) => {
    const calls = (await table(page, "Slow calls")).map(({ What }) => What);
    assert.deepEqual(calls, ["fdatasync()", "swapoff()", "a system call"]);
    assert.doesNotMatch(await text(page, "body"), /other\(\)/);
  }));

test("a mangled URL shows the whole report", () =>
  story(async (page) => assert.deepEqual(await range(page), [0, 3]), {
    fragment:
      "from=x&to=1e99&op=%&slow_ns=-1&marker=z&table=constructor&sort=-&flame=1&device=2&finding=-1&link=9&zoom=%ff",
  }));

test("ten million requests add up, and the page says what it has aggregated", () =>
  large(async (page) => {
    assert.equal(await text(page, "#total-requests"), "10,000,000");
    assert.match(await text(page, "#steps"), /aggregates, in steps of/);
    assert.match(await text(page, "#missing"), /of 20,000 slow requests/);
    // Its only losses cannot matter.
    assert.equal(await page.locator("#findings .warning").count(), 0);
    assert.match(
      await text(page, "#quiet-notes"),
      /too few to change a conclusion: 10 context switches/,
    );
    await table(page, "Threads");
    assert.match(await text(page, "#table-note"), /aggregated as \(other\)/);
  }));

test("an empty report shows no figure that was not measured", () =>
  empty(async (page) => {
    assert.equal(await text(page, "#total-cpu"), "–");
    assert.doesNotMatch(await text(page, "body"), /NaN|undefined|Infinity/);
  }));
