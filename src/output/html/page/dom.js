// Builds elements. Every string becomes a text node here, so no name can become markup.

import { printable } from "./units.js";

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {Child[]} children
 */
export function el(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  if (element.title) element.title = printable(element.title);
  fill(element, ...children);
  return element;
}

/**
 * Replaces an element's children. The focus stays with the child that has the same id.
 * @param {HTMLElement} parent
 * @param {Child[]} children
 */
export function fill(parent, ...children) {
  const focused = parent.contains(document.activeElement) && document.activeElement?.id;
  const nodes = children.flatMap((child) =>
    child ? [typeof child === "string" ? printable(child) : child] : [],
  );
  parent.replaceChildren(...nodes);
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** An input or a select. @param {string} id */
export const control = (id) => /** @type {HTMLInputElement} */ (byId(id));

/** @param {Child[]} children */
export const remark = (...children) => el("p", { className: "remark" }, ...children);

/** A button that looks like a link. @param {string} id @param {() => void} onclick @param {Child[]} children */
export const action = (id, onclick, ...children) =>
  el("button", { id, className: "link", onclick }, ...children);

/** @param {[string, Child][]} pairs Pairs without a value are left out. */
export const facts = (pairs) =>
  el(
    "dl",
    {},
    ...pairs.flatMap(([name, value]) => (value ? [el("dt", {}, name), el("dd", {}, value)] : [])),
  );

/** A bar of parts in proportion. @param {[title: string, colour: string, amount: number][]} parts */
export function bar(parts) {
  const blocks = parts.map(([title, ink, amount]) => {
    const part = Object.assign(swatch(ink), { title: printable(title) });
    part.style.flexGrow = String(amount);
    return part;
  });
  return el("div", { className: "bar" }, ...blocks);
}

/** A block in one of the style sheet's colours. @param {string} colour */
export function swatch(colour) {
  const block = el("i", { className: "swatch" });
  block.style.background = `var(--${colour})`;
  return block;
}

/** @param {[name: string, colour: string][]} entries */
export const legend = (entries) =>
  el(
    "span",
    { className: "legend" },
    ...entries.map(([name, colour]) => el("span", {}, swatch(colour), name)),
  );

/** Shows lines beside the pointer, or hides them. @param {MouseEvent} at @param {string[]} lines */
export function tip(at, lines) {
  const box = byId("tip");
  box.hidden = lines.length === 0;
  fill(box, ...lines.map((line) => el("div", {}, line)));
  const room = document.documentElement.clientWidth - box.offsetWidth - 8;
  box.style.left = `${Math.max(0, Math.min(at.clientX + 14, room))}px`;
  box.style.top = `${Math.min(at.clientY + 16, innerHeight - box.offsetHeight - 8)}px`;
}
