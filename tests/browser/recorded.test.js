// The page for a real recording: 30 slow writes between the fifth and seventh second of ten.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { closeBrowser, dragOver, pointAt, range, table, text, visitor } from "./browser.js";

const recorded = visitor("recorded.html");
after(closeBrowser);

async function assertSlow(page, count) {
  assert.equal(await text(page, "#total-slow"), String(count));
  assert.match(await text(page, "#histogram-note"), new RegExp(`^${count} of `));
  assert.equal((await table(page, "Slow requests")).length, count);
  for (const name of ["Devices", "Processes", "Threads"]) {
    assert.equal((await table(page, name))[0].Slow, String(count), name);
  }
}

test("selecting the stall shows 30, and selecting the rest shows none", () =>
  recorded(async (page) => {
    const [, end] = await range(page);
    await dragOver(page, 4.98, 7);
    await assertSlow(page, 30);
    assert.match(await text(page, "#flame"), /main\s+commit_order/);
    for (const rest of [
      [0.02, 4.98],
      [7, end],
    ]) {
      await page.click("#reset");
      await dragOver(page, ...rest);
      await assertSlow(page, 0);
      assert.doesNotMatch(await text(page, "#flame"), /commit_order/);
    }
  }));

test("a click on a slow request leads to the calling function", () =>
  recorded(
    async (page) => {
      const queued = parseFloat((await table(page, "Slow requests"))[12].Began);
      await page.mouse.click(...(await pointAt(page, "Queue depth", queued)));
      const details = await text(page, "#details");
      assert.match(details, new RegExp(`^slow write, .*\\s+at ${queued} s`));
      assert.match(details, /Made by\s+pwrite.*waiting for the disk/s);
      assert.match(details, /commit_order orders\.c:\d+\s+main/);
    },
    { fragment: "from=5&to=7" },
  ));

test("the minute in which a report began is a time in it", () =>
  recorded(
    async (page) => {
      const [minute] = /\d\d:\d\d(?=:\d\d UTC)/.exec(await text(page, "#about"));
      for (const end of ["#from", "#to"]) {
        await page.fill(end, minute);
        await page.keyboard.press("Enter");
        assert.deepEqual([(await range(page))[0], await text(page, "#message")], [0, ""]);
      }
    },
    { fragment: "from=5" },
  ));

test("a server has its replies in one table, and the slow one in another", () =>
  visitor("replies.html")(async (page) => {
    const [server] = await table(page, "Replies");
    assert.deepEqual([server.Name, server.Replies, server.Slow], ["<b>api", "10", "1"]);
    const [slow, ...others] = await table(page, "Slow replies");
    assert.deepEqual([slow.Latency, others], [server.Max, []]);
    assert.match(`${slow.Thread} ${slow.Address}`, /^<b>api\/\d+ 127\.0\.0\.1:\d+$/);
  }));
