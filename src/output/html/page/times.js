// Parses times as the command line does, and formats offsets as times of day.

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
  [/^(d|days?)$/, DAY],
];
const AMOUNT = /(\d+\.?\d*|\.\d+) *([a-zµμ]+),? */gy;
const CLOCK =
  /^(\+?)(\d+)(?::([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?)? *(?:([ap])\.?m\.?)? *(z|utc|[+-]\d\d:?\d\d)?$/;
const DATE = /^(\d{4})(-?)(\d\d)\2(\d\d)(?:[t ,]+(?:at )?(.+))?$/;
const DAY_NAME = /^([a-z]+)(?:[ ,]+(?:at )?(.+))?$/;
const WEEKDAYS = ["sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday"];

/** @param {number} milliseconds Since 1970. */
const offsetOf = (milliseconds) => (milliseconds - STARTED) * 1e6 - LEAD;

/** How far the wall clock had been set ahead by then. @param {number} offset */
const aheadAt = (offset) => run.clock_steps.findLast(([at]) => at < offset)?.[1] ?? 0;

/** The wall clock may have been stepped during the run. `unset` turns a time into an offset, given
 * how far the clock was ahead. This returns the offsets at which the clock really was that far ahead.
 * @param {(ahead: number) => number} unset */
const onTheClock = (unset) =>
  [0, ...run.clock_steps.map(([, ahead]) => ahead)]
    .filter((ahead) => aheadAt(unset(ahead)) === ahead)
    .map(unset);

/** @param {number} offset */
const isoTime = (offset) =>
  new Date(STARTED + (offset + aheadAt(offset) + LEAD) / 1e6).toISOString().replace("T", " ");

/** `20:31:40.6 UTC`, with the date in a report on a folder. @param {number} offset */
export const timeOfDay = (offset) => `${isoTime(offset).slice(run.coarse ? 0 : 11, 21)} UTC`;

/** In seconds. */
const ROUND_SPANS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600, 43_200];

/** Round times in UTC, each with its label. Midnight is labelled with its date.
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
function parseAmount(text) {
  if (/^(\d+\.?\d*|\.\d+)$/.test(text)) return Number(text) * 1e9;
  const parts = [...text.matchAll(AMOUNT)];
  if (parts.map(([part]) => part).join("") !== text || !text) return NaN;
  const unit = (/** @type {string} */ name) => TIME_UNITS.find(([it]) => it.test(name))?.[1] ?? NaN;
  return parts.reduce((total, [, amount, name]) => total + Number(amount) * unit(name), 0);
}

/**
 * A time on a clock, such as `9:33`, `09:33:12.5 UTC` or `9pm`.
 * @param {string} text
 * @returns {{ time: number, precision: number, zones: (number | "local")[] } | undefined}
 *   `time` is since midnight. `zones` are the likeliest first, each as its distance ahead of UTC.
 */
function parseClock(text) {
  const [, plus, hours, minutes, seconds, half, zone] = CLOCK.exec(text) ?? [];
  if (plus || !(minutes || half) || Number(hours) > (half ? 12 : 23)) return undefined;
  const hour = half ? (Number(hours) % 12) + (half === "p" ? 12 : 0) : Number(hours);
  const [, sign, zoneHours = 0, zoneMinutes = 0] = /([+-])(\d\d):?(\d\d)/.exec(zone ?? "") ?? [];
  const ahead = (sign === "-" ? -60e9 : 60e9) * (Number(zoneHours) * 60 + Number(zoneMinutes));
  return {
    time: (hour * 3600 + Number(minutes ?? 0) * 60 + Number(seconds ?? 0)) * 1e9,
    precision: seconds?.includes(".") ? 0 : seconds ? 1e9 : minutes ? 60e9 : 3600e9,
    zones: zone ? [ahead] : ["local", 0],
  };
}

/** The day that a text begins with, as its midnight in UTC, and the rest of the text.
 * A weekday is the latest, today included. @param {string} text @returns {[number, string | undefined] | undefined} */
function parseDay(text) {
  const [, year, , month, day, afterDate] = DATE.exec(text) ?? [];
  // As in 20261225T031502.118Z.
  const withColons = afterDate?.replace(/^(\d\d)(\d\d)(\d\d)?(?!\d)/, (_, ...parts) =>
    parts.slice(0, 3).filter(Boolean).join(":"),
  );
  // Eight digits alone are a number of seconds.
  if (year && !/^\d+$/.test(text)) return [Date.parse(`${year}-${month}-${day}`), withColons];
  const [[, name, afterName], now] = [DAY_NAME.exec(text) ?? [], new Date()];
  const weekday = WEEKDAYS.findIndex((it) => name === it || name === it.slice(0, 3));
  const back =
    weekday < 0 ? ["today", "yesterday"].indexOf(name ?? "") : (now.getDay() - weekday + 7) % 7;
  if (back < 0) return undefined;
  return [Date.UTC(now.getFullYear(), now.getMonth(), now.getDate() - back), afterName];
}

/** What a clock's time on a day can mean. @param {number} midnight In UTC.
 * @param {NonNullable<ReturnType<typeof parseClock>>} clock @param {number | "local"} zone @returns {Range[]} */
function spansOf(midnight, { time, precision }, zone) {
  const asUtc = midnight + time / 1e6;
  if (Number.isNaN(asUtc)) return [];
  // Without its Z, a date is read as local.
  const local = Date.parse(new Date(Math.floor(asUtc)).toISOString().slice(0, -1));
  const zoneAhead = zone === "local" ? (Math.floor(asUtc) - local) * 1e6 : zone;
  const starts = onTheClock((ahead) => offsetOf(midnight) + time - zoneAhead - ahead);
  return starts.map((from) => ({ from, to: from + precision }));
}

/** What a text can mean, the likeliest first. `09:33` is a whole minute. @param {string} text @returns {Range[]} */
function meanings(text) {
  const point = (/** @type {number} */ at) => (Number.isNaN(at) ? [] : [{ from: at, to: at }]);
  if (text === "now") return point(offsetOf(Date.now()));
  if (text.endsWith("ago")) {
    const amount = text.slice(0, -3).trim();
    return /[a-z]/.test(amount) ? point(offsetOf(Date.now()) - parseAmount(amount)) : [];
  }
  const day = parseDay(text);
  if (day) {
    const clock = parseClock(day[1] ?? "0:00");
    const span = clock && { ...clock, precision: day[1] ? clock.precision : DAY };
    return span?.zones.flatMap((zone) => spansOf(day[0], span, zone)) ?? [];
  }
  const clock = parseClock(text);
  // Each day of the report, and two on either side for zones and for times just outside it.
  const first = Math.floor((STARTED * 1e6 + run.from) / DAY) - 2;
  const days = Array.from(
    { length: Math.ceil((run.to - run.from) / DAY) + 5 },
    (_, i) => ((first + i) * DAY) / 1e6,
  );
  const ofDay =
    clock?.zones.flatMap((zone) => days.flatMap((it) => spansOf(Math.round(it), clock, zone))) ??
    [];
  const [, plus, hours, minutes, seconds, half, zone] = CLOCK.exec(text) ?? [];
  if (!minutes && !half) return point(parseAmount(text.replace(/^\+ */, "")));
  const isOffset = !half && !zone && (plus || seconds || !clock);
  const offset = (Number(hours) * 3600 + Number(minutes) * 60 + Number(seconds ?? 0)) * 1e9;
  return [...ofDay, ...(isOffset ? point(offset) : [])];
}

/** Whether a comma could be a decimal mark or a thousands separator. @param {string} text */
export const isAmbiguous = (text) => /(?<![\d:.])[1-9]\d{0,2},\d{3}(?!\d)/.test(text);

/** The offset that a text stands for, or NaN. Of several meanings it takes the first that lies in the
 * report, or else the nearest. @param {string} text @param {"from" | "to"} end */
export function parseTime(text, end) {
  if (isAmbiguous(text)) return NaN;
  const spans = meanings(
    text
      .trim()
      .toLowerCase()
      .replace(/(?<=\d),(?=\d)/, "."),
  );
  const distance = (/** @type {Range} */ it) => Math.max(0, run.from - it.to, it.from - run.to);
  const span = spans.sort((a, b) => distance(a) - distance(b)).at(0);
  if (!span) return NaN;
  // The report may begin within the minute that was typed.
  const holdsStart = span.from <= run.from && run.from < span.to;
  return !holdsStart ? span.from : end === "from" ? run.from : Math.min(span.to, run.to);
}
