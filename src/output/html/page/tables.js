// Shows one table at a time, sorted.

import { byId, el, fill } from "./dom.js";
import { tablesOf } from "./table_contents.js";
import { byName, exact } from "./units.js";
import { choose } from "./view.js";

/** @import { Table } from "./table_builder.js" */
/** @import { Marker, View } from "./types.d.ts" */

const FIRST_ROWS = 50;
const MORE_ROWS = 500;
/** A cell with more characters may wrap. */
const LONG_TEXT = 40;

let rowLimit = FIRST_ROWS;
let lastContent = "";

/** @param {View} view @param {Marker[]} shown */
export function drawTables(view, shown) {
  const tables = tablesOf(view, shown);
  const chosen = tables.has(view.table) ? view.table : "Processes";
  const tabs = [...tables.keys()].map((name, i) => {
    const onclick = () => choose({ table: name, sort: "" });
    return el("button", { id: `tab-${i}`, ariaPressed: String(name === chosen), onclick }, name);
  });
  fill(byId("tabs"), ...tabs);
  const build = tables.get(chosen);
  const content = [chosen, view.sort, view.from, view.to, view.device, view.op, view.find].join();
  const isNew = content !== lastContent;
  if (isNew) rowLimit = FIRST_ROWS;
  if (build) drawTable(build(), view);
  // Sorting by a column far to the right must leave that column in view.
  if (isNew)
    byId("table-box").scrollTo({ top: 0, ...(!lastContent.startsWith(chosen) && { left: 0 }) });
  lastContent = content;
}

/** @param {Table} table @param {View} view */
function drawTable({ headings, rows, sort: usual, note }, view) {
  const columnOf = (/** @type {string} */ sort) => headings.indexOf(sort.replace(/^-/, ""));
  const sort = columnOf(view.sort) < 0 ? usual : view.sort;
  const [sorted, sign] = [columnOf(sort), sort.startsWith("-") ? -1 : 1];
  rows.sort((a, b) => {
    const [[left], [right]] = [a.cells[sorted], b.cells[sorted]];
    if (typeof left === "string") return sign * byName(left, String(right));
    return left === right ? 0 : left < Number(right) ? -sign : sign;
  });

  const kinds = headings.map((_, i) =>
    typeof rows[0]?.cells[i][0] === "number" ? "figure" : "name",
  );
  const head = headings.map((heading, i) => {
    const falling = i === sorted ? sign > 0 : kinds[i] === "figure";
    const onclick = () => choose({ sort: (falling ? "-" : "") + heading });
    const ariaSort = i !== sorted ? null : sign > 0 ? "ascending" : "descending";
    const button = el("button", { id: `sort-${i}`, onclick }, heading);
    return el("th", { className: kinds[i], scope: "col", ariaSort }, button);
  });
  const body = rows.slice(0, rowLimit).map(({ cells, marker }) => {
    const row = cells.map(([, text], i) => {
      const opens =
        marker && i === 0 && el("button", { id: `open-${marker}`, className: "link" }, text);
      return el("td", { className: text.length > LONG_TEXT ? "long" : kinds[i] }, opens || text);
    });
    if (!marker) return el("tr", {}, ...row);
    const className = marker === view.marker ? "opens chosen" : "opens";
    const onclick = () => choose({ marker });
    return el("tr", { className, onclick }, ...row);
  });
  fill(byId("table"), el("thead", {}, el("tr", {}, ...head)), el("tbody", {}, ...body));
  fill(byId("table-note"), rows.length === 0 && "Nothing in this selection. ", note);

  const more = byId("more-rows");
  more.hidden = rows.length <= rowLimit;
  fill(more, `Show more of ${exact(rows.length)} rows`);
  more.onclick = () => {
    rowLimit += MORE_ROWS;
    choose({});
  };
}
