// Times as the command line takes them, and as the clock showed them.

import { run } from "./data.js";

/** @import { Range } from "./types.d.ts" */

const STARTED = Date.parse(run.time.slice(0, 19) + "Z");
/** The nanoseconds of that second that had passed when the run began. */
const LEAD = Number(run.time.slice(19, -1)) * 1e9;
const DAY = 86_400e9;

/** @type {[RegExp, number][]} */
const TIME_UNITS = [
  [/^(ns|nsecs?|nanos?|nanoseconds?)$/, 1],
  [/^([uµμ]s|[uµμ]secs?|micros?|microseconds?)$/, 1e3],
  [/^(ms|msecs?|millis?|milliseconds?)$/, 1e6],
  [/^(s|secs?|seconds?)$/, 1e9],
  [/^(m|mins?|minutes?)$/, 60e9],
  [/^(h|hrs?|hours?)$/, 3600e9],
];
const AMOUNT = /(\d+\.?\d*|\.\d+) *([a-zµμ]+),? */gy;
const CLOCK = /^(\+?)(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))? *(z|utc)?$/;
const DATED =
  /^(\d{4})-?(\d\d)-?(\d\d)[t ](\d\d):?(\d\d)(?::?(\d\d)(\.\d+)?)? *(z|utc|[+-]\d\d:?\d\d)?$/;

/** @param {number} milliseconds Since 1970. */
const offsetOf = (milliseconds) => (milliseconds - STARTED) * 1e6 - LEAD;

/** How far the wall clock had been set ahead by then. @param {number} offset */
const aheadAt = (offset) => run.clock_steps.findLast(([at]) => at < offset)?.[1] ?? 0;

/** The offsets that `unset` gives for each setting of the clock, where that setting held.
 * @param {(ahead: number) => number} unset */
const onTheClock = (unset) => [
  ...[0, ...run.clock_steps.map(([, ahead]) => ahead)]
    .filter((ahead) => aheadAt(unset(ahead)) === ahead)
    .map(unset),
  NaN,
];

/** @param {number} offset */
const isoTime = (offset) =>
  new Date(STARTED + (offset + aheadAt(offset) + LEAD) / 1e6).toISOString().replace("T", " ");

/** `20:31:40.6 UTC`, with the date in a report on a folder. @param {number} offset */
export const timeOfDay = (offset) => `${isoTime(offset).slice(run.coarse ? 0 : 11, 21)} UTC`;

/** In seconds. */
const ROUND_SPANS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600, 43_200];

/** Round times in UTC, each with its label. Midnight goes by its date.
 * @param {Range} range @param {number} least The least time between two.
 * @returns {[number, string][]} */
export function clockTicks(range, least) {
  const round = ROUND_SPANS.map((seconds) => seconds * 1e9).find((span) => span >= least);
  const spacing = round ?? Math.ceil(least / DAY) * DAY;
  const midnight = offsetOf(STARTED - (STARTED % (DAY / 1e6)));
  const first = midnight + Math.ceil((range.from - midnight) / spacing) * spacing;
  return Array.from({ length: Math.floor((range.to - first) / spacing) + 1 }, (_, index) => {
    const tick = first + index * spacing;
    // Half a second keeps rounding from giving the second before.
    const [date, time] = isoTime(tick + 5e8).split(/[ .]/);
    return [tick, time === "00:00:00" ? date : time.slice(0, spacing < 60e9 ? 8 : 5)];
  });
}

/** `1m30s`, `500 ms`, or a number of seconds. @param {string} text */
function amountIn(text) {
  if (/^(\d+\.?\d*|\.\d+)$/.test(text)) return Number(text) * 1e9;
  const parts = [...text.matchAll(AMOUNT)];
  if (parts.map(([part]) => part).join("") !== text || !text) return NaN;
  const unit = (/** @type {string} */ name) => TIME_UNITS.find(([it]) => it.test(name))?.[1] ?? NaN;
  return parts.reduce((total, [, amount, name]) => total + Number(amount) * unit(name), 0);
}

/** What a text can mean, the likeliest first. @param {string} text */
function meanings(text) {
  const clock = CLOCK.exec(text);
  if (clock) {
    const [, plus, hours, minutes, rest, utc] = clock;
    const time = (Number(hours) * 3600 + Number(minutes) * 60 + Number(rest ?? 0)) * 1e9;
    if (plus || Number(hours) > 23) return [time];
    const [here, inUtc] = [new Date(STARTED).getTimezoneOffset() * 60e9, 0].map((shift) => {
      const midnight = offsetOf(Math.floor(STARTED / 86_400e3) * 86_400e3);
      return onTheClock((ahead) => {
        // The first such time from the start on, which is printed cut to the second.
        const since = midnight + time + shift - ahead - (run.from - 1e9);
        return run.from - 1e9 + since - Math.floor(since / DAY) * DAY;
      });
    });
    return utc ? inUtc : [...here, ...inUtc, ...(rest ? [time] : [])];
  }
  const dated = DATED.exec(text);
  if (!dated) return [amountIn(text.replace(/^\+ */, ""))];
  const [, year, month, day, hours, minutes, whole = "00", fraction = "0", zone] = dated;
  const zones = zone ? [zone.replace(/z|utc/, "Z").replace(/(\d\d):?(\d\d)/, "$1:$2")] : ["", "Z"];
  const stamp = `${year}-${month}-${day}T${hours}:${minutes}:${whole}`;
  return zones.flatMap((it) =>
    onTheClock((ahead) => offsetOf(Date.parse(stamp + it)) + Number(fraction) * 1e9 - ahead),
  );
}

/** Whether it has a comma that could as well group thousands. @param {string} text */
export const isAmbiguous = (text) => /(?<![\d:.])[1-9]\d{0,2},\d{3}(?!\d)/.test(text);

/** The offset that a text stands for, if possible one in the report; NaN for none. @param {string} text */
export function momentIn(text) {
  if (isAmbiguous(text)) return NaN;
  const found = meanings(
    text
      .trim()
      .toLowerCase()
      .replace(/,(?=\d)/, "."),
  );
  return found.find((time) => time > run.from - 1e9 && time <= run.to + 1e9) ?? found[0];
}
