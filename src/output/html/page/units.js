// Quantities and names as people read them, in the same form as iowatch's text output.

/** @import { Range, Who } from "./types.d.ts" */

export const UNKNOWN = "–";
const GROUPED = new Intl.NumberFormat("en-US");

/**
 * @param {number} value
 * @param {string[]} units
 * @param {number[]} factors How many of each unit make the next; the last one repeats.
 */
function scaled(value, units, factors) {
  if (!Number.isFinite(value)) return UNKNOWN;
  let step = 0;
  for (; value >= 999.5 && step + 1 < units.length; step++) {
    value /= factors[Math.min(step, factors.length - 1)];
  }
  const whole = (step === 0 && Number.isInteger(value)) || value >= 99.95;
  return value.toFixed(whole ? 0 : value < 9.995 ? 2 : 1) + units[step];
}

/** @param {number} nanos */
export function duration(nanos) {
  const hours = nanos / 3600e9;
  if (hours >= 2) return hours < 100 ? scaled(hours, [" h"], []) : scaled(hours / 24, [" d"], []);
  return scaled(Math.round(nanos), [" ns", " µs", " ms", " s", " min"], [1e3, 1e3, 1e3, 60]);
}

/** Without the zeros after the point. @param {number} nanos */
export const roundDuration = (nanos) => duration(nanos).replace(/\.0+ /, " ");

/** @param {number} amount */
export const bytes = (amount) =>
  scaled(amount, [" B", " KiB", " MiB", " GiB", " TiB", " PiB"], [1024]);

/** @param {number} amount */
export const count = (amount) => scaled(amount, ["", "k", "M", "G", "T"], [1e3]);

/** @param {number} amount */
export const exact = (amount) => GROUPED.format(amount);

/** @param {number} amount @param {string} noun */
export const plural = (amount, noun) => `${exact(amount)} ${noun}${amount === 1 ? "" : "s"}`;

/** @param {number} part @param {number} whole */
export const percent = (part, whole) =>
  whole > 0 ? `${((100 * part) / whole).toFixed(1)}%` : UNKNOWN;

/** An offset in seconds, to the millisecond. @param {number} nanos */
export const seconds = (nanos) => String(Number((nanos / 1e9).toFixed(3)));

/** @param {Range} range */
export const between = (range) => `${seconds(range.from)} s to ${seconds(range.to)} s`;

/** @param {Who} who */
export function whoIs(who) {
  const id = who.tid ?? who.pid;
  const state = who.own ? " (iowatch itself)" : who.exited ? " (exited)" : "";
  return withId((id === who.pid && who.title) || (who.comm ?? "unknown"), id) + state;
}

/** @param {string} name @param {number | null | undefined} id */
export const withId = (name, id) => (typeof id === "number" ? `${name}/${id}` : name);

/** Orders names as people do: loop2 before loop10. */
export const byName = new Intl.Collator("en", { numeric: true }).compare;

/** Spells out the characters that would be invisible or reorder a line. @param {string} text */
export const printable = (text) =>
  text.replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]/gu, (character) => {
    return `\\u{${character.codePointAt(0)?.toString(16)}}`;
  });
