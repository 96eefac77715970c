// A table's cells: their values, their texts and their elements.

import { entities, linkTo } from "./data.js";
import { button, element, withCode } from "./dom.js";
import { clamp } from "./words.js";

const UNCUT_LENGTH = 22;
const WITH_A_BAR = ["share", "roof_share", "delay_share"];

/** @param {Cell} cell */
export function entityIn(cell) {
  return cell && typeof cell === "object" && "to" in cell ? entities[cell.to] : null;
}

/** Returns a cell's value and the text to show for it. @param {Cell} cell @returns {[number | string, string] | null} */
export function contentOf(cell) {
  if (cell === null || Array.isArray(cell)) return cell;
  if (typeof cell === "string") return [cell, cell];
  return cell.as ? contentOf(cell.as) : [entities[cell.to].name, entities[cell.to].label];
}

/** @param {Cell} cell @param {Column} column @returns {(Node | string)[]} */
export function nodesOf(cell, column) {
  const [entity, content] = [entityIn(cell), contentOf(cell)];
  if (!content) return [column.kind === "prose" ? "" : column.absent];
  const [value, text] = content;
  if (entity) return [text === entity.label ? linkTo(entity) : linkTo(entity, text)];
  if (column.kind === "prose") return withCode(String(value));
  const isLong = column.kind === "text" && (value !== text || text.length > UNCUT_LENGTH);
  return [isLong ? longText(String(value), text) : text];
}

/** @param {Cell} cell @param {Column} column */
export function cellElement(cell, column) {
  const made = element(
    "td",
    { class: column.kind, "data-label": column.label },
    ...nodesOf(cell, column),
  );
  const value = contentOf(cell)?.[0];
  if (typeof value === "number") {
    made.dataset.value = String(value);
    if (WITH_A_BAR.includes(column.name)) withBar(made, value);
  }
  return made;
}

/** @param {HTMLElement} cell @param {number} share */
export function withBar(cell, share) {
  cell.classList.add("share");
  cell.style.setProperty("--share", `${100 * clamp(share, 0, 1)}%`);
}

/** Returns a text that a click shows whole. @param {string} whole @param {string} short */
export function longText(whole, short) {
  /** @param {HTMLButtonElement} made */
  const toggle = (made) => {
    const opens = made.getAttribute("aria-expanded") === "false";
    if (!opens && !getSelection()?.isCollapsed) return; // the reader selects it, to copy it
    made.setAttribute("aria-expanded", String(opens));
    made.textContent = opens ? whole : short;
  };
  return button({ class: "name", "aria-expanded": false, title: whole }, toggle, short);
}
