// The panel with an entity's details: its whole name, its rows in the tables, and its relations.

import { go, onView } from "./address.js";
import { entityIn, longText, nodesOf, withBar } from "./cells.js";
import { blocks, entities, entityById, linkTo } from "./data.js";
import { button, element, part } from "./dom.js";
import { Grid } from "./grid.js";
import { amount, duration } from "./words.js";

/** @type {Record<string, string>} */
const KIND_TITLES = { block: "Block of layers", gap: "Idle gap" };
const CUT = "The page holds only a part of this table, so rows may be missing.";
const IN_NO_TABLE = "No table of this page has it. The timeline says what each event is part of.";
const NO_ROOM =
  "The page has room for the origins of the largest only. The command stepscope work has them all.";

const relations = /** @type {RelationsData | undefined} */ (blocks.relations);
const relationsOf = new Map(relations?.records.map((one) => [entities[one.entity], one]));
const grids = /** @type {GridData[]} */ (
  Object.values(blocks).filter((one) => Object(one).subjects)
);

/** @param {string} title @param {string} over */
function caption(title, over) {
  return element(
    "div",
    { class: "caption" },
    element("h3", {}, title),
    " ",
    element("span", { class: "over aside" }, over),
  );
}

/** Returns one row of a table as a list of facts. @param {Column[]} columns @param {Cell[]} cells */
function facts(columns, cells) {
  const known = [...columns.entries()].filter(
    ([at, column]) => cells[at] !== null || column.absent !== "-",
  );
  const items = known.map(([at, column]) =>
    element(
      "div",
      { class: column.kind },
      element("dt", {}, column.label),
      element("dd", {}, ...nodesOf(cells[at], column)),
    ),
  );
  return element("dl", {}, ...items);
}

/** Returns what the tables say of an entity: first the single rows that are about it, then the rest. @param {Entity} entity */
function rowsAbout(entity) {
  /** @type {[HTMLElement[], HTMLElement[]]} */
  const [own, further] = [[], []];
  for (const grid of grids) {
    for (const [place, [name, title]] of grid.subjects.entries()) {
      const subject = grid.columns.findIndex((one) => one.name === name);
      const rows = grid.rows
        .filter((cells) => entityIn(cells[subject]) === entity)
        .map((cells) => cells.toSpliced(subject, 1));
      if (!rows.length) continue;
      const columns = grid.columns.toSpliced(subject, 1);
      const root = element("div", { class: "grid" }, caption(title, grid.over));
      if (rows.length === 1 && place === 0 && grid.has_facts) {
        root.append(facts(columns, rows[0]));
        own.push(root);
      } else {
        const some = grid.is_cut ? [element("p", { class: "cut aside" }, CUT)] : [];
        root.append(...some);
        new Grid(root, { ...grid, title, columns, rows, depths: null });
        further.push(root);
      }
    }
  }
  return { own, further };
}

/** @param {string} title @param {RelationRow[]} rows */
function relationList(title, rows) {
  /** @type {[label: string, at: 2 | 3][]} */
  const sides = [
    ["Device", 3],
    ["Host", 2],
  ];
  const times = sides.filter(([, at]) => rows.some((row) => row[at]));
  const whole = times.length ? rows.reduce((sum, row) => sum + row[times[0][1]], 0) : 0;
  const heads = [...times.map(([label]) => label), "Calls"].map((one) =>
    element("th", { class: "number", scope: "col" }, one),
  );
  const body = rows.map((row) => {
    const [to, calls] = row;
    const cells = [...times.map(([, at]) => duration(row[at])), amount(calls)].map((one) =>
      element("td", { class: "number" }, one),
    );
    if (whole && rows.length > 1) withBar(cells[0], row[times[0][1]] / whole);
    return element(
      "tr",
      {},
      element("td", {}, typeof to === "number" ? linkTo(entities[to]) : longText(to, to)),
      ...cells,
    );
  });
  const head = element(
    "thead",
    {},
    element("tr", {}, element("th", { scope: "col" }, title), ...heads),
  );
  return element(
    "table",
    { class: "relation", "aria-label": title },
    head,
    element("tbody", {}, ...body),
  );
}

/** @param {Entity} entity */
function related(entity) {
  const record = relationsOf.get(entity);
  if (!relations || !record) {
    const mayHaveSome =
      relations?.is_cut && ["kernel", "operator", "module", "layer"].includes(entity.kind);
    return mayHaveSome ? [element("p", { class: "note" }, NO_ROOM)] : [];
  }
  const lists = record.lists.map(([title, rows]) => relationList(title, rows));
  return [
    element(
      "div",
      { class: "grid" },
      caption("In the program", relations.over[record.rank]),
      ...lists,
    ),
  ];
}

/** @param {HTMLElement} name */
function copyButton(name) {
  /** @param {HTMLButtonElement} made */
  const copy = async (made) => {
    getSelection()?.selectAllChildren(name);
    try {
      await navigator.clipboard.writeText(name.textContent);
      made.textContent = "Copied";
    } catch {
      made.textContent = "Selected: press Ctrl+C"; // a page from plain HTTP has no clipboard
    }
  };
  return button({ class: "copy" }, copy, "Copy the name");
}

/** A finding may name no events at all. @param {Entity} entity */
function mayBeInTimeline(entity) {
  const timeline = /** @type {TimelineData | undefined} */ (blocks["step-timeline"]);
  if (!timeline || entity.kind !== "finding" || relationsOf.has(entity)) return Boolean(timeline);
  const number = entities.indexOf(entity);
  return timeline.kinds.some(([own, , within]) => own === number || within.includes(number));
}

/** @param {Entity} entity */
function detailsOf(entity) {
  const kind = relationsOf.get(entity)?.title ?? KIND_TITLES[entity.kind] ?? entity.kind;
  const name = element("h2", { id: "details-title" }, entity.name);
  const href = `#timeline?find=${entity.id}`;
  const show = mayBeInTimeline(entity)
    ? [element("a", { class: "show", href }, "Show in timeline")]
    : [];
  const { own, further } = rowsAbout(entity);
  const known = [...own, ...related(entity), ...further];
  return [
    element("p", { class: "kind aside" }, kind),
    name,
    element("p", { class: "actions" }, ...show, copyButton(name)),
    ...(known.length ? known : [element("p", { class: "note" }, IN_NO_TABLE)]),
  ];
}

export function setUpDetails() {
  const panel = part(document, "#details", HTMLElement);
  const close = () => go({ details: null });
  /** @type {string | null} */
  let shown = null;
  /** @type {Element | null} */
  let opener = null;
  onView((state) => {
    const id = state.get("details");
    if (id === shown) return;
    if (shown === null) opener = document.activeElement;
    shown = id;
    panel.hidden = id === null;
    if (id === null) {
      panel.replaceChildren();
      if (opener instanceof HTMLElement) opener.focus({ preventScroll: true });
      return;
    }
    const entity = entityById.get(id);
    const absent = element(
      "h2",
      { id: "details-title" },
      "This page does not have what the link points at.",
    );
    panel.replaceChildren(
      button({ class: "close" }, close, "Close"),
      ...(entity ? detailsOf(entity) : [absent]),
    );
    panel.scrollTop = 0;
    panel.focus({ preventScroll: true });
  });
  addEventListener("keydown", (event) => {
    if (event.key === "Escape" && shown !== null) close();
  });
}
