// Opens pages in headless Chromium, or in Firefox if TEST_BROWSER says so: the one on PATH, or the
// one that CHROMIUM or FIREFOX names.
// Playwright is held at 1.64 in package.json, since later versions need a newer Firefox than the ESR.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { chromium, firefox } from "playwright-core";

let shared;

/** With `dark`, the system seems to prefer that. */
export function launch({ dark = false } = {}) {
  const onPath = (name) =>
    execFileSync("sh", ["-c", `command -v ${name}`], { encoding: "utf8" }).trim();
  if (process.env.TEST_BROWSER === "firefox") {
    // That channel is a stock Firefox, driven through WebDriver BiDi.
    const executablePath = process.env.FIREFOX ?? onPath("firefox-esr");
    const firefoxUserPrefs = { "ui.systemUsesDarkTheme": Number(dark) };
    return firefox.launch({ executablePath, channel: "moz-firefox", firefoxUserPrefs });
  }
  const executablePath = process.env.CHROMIUM ?? onPath("chromium");
  const args = ["--disable-gpu", "--disable-quic", ...(dark ? ["--force-dark-mode"] : [])];
  return chromium.launch({ executablePath, args });
}

/** Runs `use` on the report at `path`. An error in the page fails it, and so does any fetch. */
export async function visit(browser, path, use, { fragment = "", ...options } = {}) {
  const viewport = { width: 1440, height: 900 };
  const page = await browser.newPage({ viewport, colorScheme: null, ...options });
  page.setDefaultTimeout(15_000);
  const url = pathToFileURL(path).href;
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
  page.on("request", (request) => request.url().startsWith(url) || faults.push(request.url()));
  try {
    await page.goto(`${url}#${fragment}`);
    assert.deepEqual(faults, []);
    await use(page);
    assert.deepEqual(faults, []);
  } finally {
    await page.close();
  }
}

/** One of the files that the Rust tests left. */
export function left(name) {
  assert.ok(process.env.IOWATCH_TEST_PAGES, "run these with tests/browser/run");
  return join(process.env.IOWATCH_TEST_PAGES, name);
}

/** Returns a function that visits one of those files. */
export const visitor = (name) => async (use, options) =>
  visit(await (shared ??= launch()), left(name), use, options);

export async function closeBrowser() {
  await (await shared)?.close();
}

export const text = (page, selector) => page.locator(selector).innerText();

/** The range shown, in seconds. */
export const range = (page) =>
  Promise.all(["#from", "#to"].map(async (end) => Number(await page.inputValue(end))));

/** Where a time is on the screen, in the row of markers of the first lane with that title. */
export async function pointAt(page, lane, time) {
  const canvas = page.getByRole("img", { name: lane }).first();
  await canvas.evaluate((it) => it.scrollIntoView({ block: "center" }));
  const box = await canvas.boundingBox();
  const [from, to] = await range(page);
  return [box.x + (box.width * (time - from)) / (to - from), box.y + 6];
}

export async function dragOver(page, from, to) {
  await page.mouse.move(...(await pointAt(page, "Data transfer", from)));
  await page.mouse.down();
  await page.mouse.move(...(await pointAt(page, "Data transfer", to)), { steps: 3 });
  await page.mouse.up();
}

/** Opens a table, and returns its rows as objects keyed by heading. */
export async function table(page, name) {
  await page.locator("#tabs").getByRole("button", { name, exact: true }).click();
  return rows(page);
}

export async function rows(page) {
  const [headings, ...cells] = await page.$$eval("#table tr", (rows) =>
    rows.map((row) => [...row.cells].map((cell) => cell.textContent)),
  );
  return cells.map((row) => Object.fromEntries(row.map((cell, i) => [headings[i], cell])));
}

/** Whether the middle of an element's top is on the screen, with nothing over it. */
export const isInView = (page, selector) =>
  page
    .locator(selector)
    .first()
    .evaluate((it) => {
      const { left, right, top, bottom } = it.getBoundingClientRect();
      const found = document.elementFromPoint(
        (left + right) / 2,
        Math.min(top + 8, (top + bottom) / 2),
      );
      return it.contains(found);
    });

/** The titles of the timeline's lanes, from the top. */
export const lanes = (page) => page.locator("#lanes .lane b").allTextContents();

export const fragmentOf = (page) => page.evaluate(() => location.hash);

/** Presses Back, and waits until the page has followed. */
export const goBack = (page) =>
  page.evaluate(
    () =>
      new Promise((done) => {
        addEventListener("popstate", () => setTimeout(done), { once: true });
        document.getElementById("back").click();
      }),
  );
