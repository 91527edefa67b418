// Builds a table from its items, and a function for each column.

import { UNKNOWN, bytes, duration, exact } from "./units.js";

/** @typedef {[sortsAs: number | string, shown: string]} Cell */
/** @typedef {{ headings: string[], rows: { cells: Cell[], marker?: string }[], sort: string, note: string }} Table */

/** @param {string | null | undefined} value @returns {Cell} */
export const text = (value) => [value ?? "", value ?? UNKNOWN];
/** @param {(value: number) => string} format @returns {(value: number | null | undefined) => Cell} */
export const figure = (format) => (value) =>
  typeof value === "number" && Number.isFinite(value)
    ? [value, format(value)]
    : [-Infinity, UNKNOWN];
export const [whole, time, size, identifier] = [exact, duration, bytes, String].map(figure);

/**
 * @template Item
 * @param {Item[]} items
 * @param {string} sort The heading to sort by, after a minus sign for falling order.
 * @param {string} note
 * @param {Record<string, ((item: Item) => Cell) | false>} columns
 * @returns {Table}
 */
export function buildTable(items, sort, note, columns) {
  const used = Object.entries(columns).flatMap(([heading, cell]) =>
    cell ? [{ heading, cell }] : [],
  );
  const rows = items.map((item) => ({ cells: used.map(({ cell }) => cell(item)) }));
  return { headings: used.map(({ heading }) => heading), rows, sort, note };
}
