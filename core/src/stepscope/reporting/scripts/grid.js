// A table that sorts and filters. With `depths` it is a tree, whose siblings are sorted.

import { cellElement, contentOf } from "./cells.js";
import { button, element, swatch } from "./dom.js";
import { amount, matcher } from "./words.js";

const FIRST_ROWS = 12;
const MORE_ROWS = 100;
const OPEN_DEPTH = 1;
const FEW_COLUMNS = 7;
// In a filter, "rank 3" is that number in that column, and a lone "3" is in the first of them.
const NUMBERED = /\b(rank|step|device)\s+(\d+)\b/gi;
const byText = new Intl.Collator("en", { numeric: true }).compare;

/** @typedef {{ cells: Cell[], depth: number, children: GridNode[], open: boolean }} GridNode */

/** @param {Cell[][]} rows @param {number[]} depths */
function asTree(rows, depths) {
  /** @type {{ children: GridNode[] }[]} */
  const path = [{ children: [] }];
  rows.forEach((cells, at) => {
    const depth = Math.min(depths[at] ?? 0, path.length - 1);
    const node = { cells, depth, children: [], open: depth <= OPEN_DEPTH };
    path[depth].children.push(node);
    path.splice(depth + 1, Infinity, node);
  });
  return path[0].children;
}

export class Grid {
  /** The column to sort by, after "-" if the largest come first. */
  order = "";
  filter = element("input", { type: "search", placeholder: "Filter", autocomplete: "off" });
  body = element("tbody");
  status = element("span", { role: "status" });
  /** Is called when the reader sorts or filters. */
  onChange = () => {};

  /** @param {HTMLElement} root @param {GridData} data */
  constructor(root, { title, columns, rows, depths }) {
    this.columns = columns;
    this.shown = [...columns.keys()].filter((at) => !columns[at].unseen);
    this.isTree = depths !== null;
    this.count = rows.length;
    this.top = asTree(rows, depths ?? []);
    this.limit = this.isTree ? MORE_ROWS : FIRST_ROWS;
    this.headers = this.shown.map((at) => this.header(columns[at]));
    this.more = button({ class: "more" }, () => this.showMore(), "Show more");
    this.filter.setAttribute("aria-label", `Filter: ${title}`);
    this.filter.addEventListener("input", () => this.changed());
    const table = element(
      "table",
      {},
      element("thead", {}, element("tr", {}, ...this.headers)),
      this.body,
    );
    const region = {
      class: "scroller",
      role: "region",
      "aria-label": `${title}, a table`,
      tabindex: 0,
    };
    const notes = root.querySelectorAll(".cut");
    if ("filters" in root.dataset) root.querySelector(".caption")?.append(this.filter);
    root.append(
      element("div", region, table),
      element("p", { class: "aside" }, this.status, this.more),
      ...notes,
    );
    root.classList.toggle("roomy", this.shown.length <= FEW_COLUMNS);
    this.draw();
  }

  /** @param {string} filter @param {string} order */
  restore(filter, order) {
    if (filter === this.filter.value && order === this.order) return;
    this.filter.value = filter;
    this.order = order;
    this.draw();
  }

  changed() {
    this.draw();
    this.onChange();
  }

  showMore() {
    this.limit += Math.max(MORE_ROWS, this.limit);
    this.draw();
    if (this.more.hidden) this.body.closest("div")?.focus({ preventScroll: true });
  }

  /** @param {Column} column */
  header({ name, label, kind, colour }) {
    const [first, second] = kind === "number" ? [`-${name}`, name] : [name, `-${name}`];
    const sort = () => {
      this.order = this.order === first ? second : first;
      this.changed();
    };
    const sorts = button({}, sort, ...(colour ? [swatch(colour)] : []), label);
    return element("th", { scope: "col", class: kind, "data-column": name }, sorts);
  }

  /** What was not recorded comes last, in either direction. @param {GridNode[]} nodes */
  sorted(nodes) {
    const at = this.columns.findIndex(({ name }) => [name, `-${name}`].includes(this.order));
    if (at < 0) return nodes;
    const sign = this.order === this.columns[at].name ? 1 : -1;
    return nodes.toSorted((left, right) => {
      const [a, b] = [contentOf(left.cells[at])?.[0], contentOf(right.cells[at])?.[0]];
      if (a === undefined || b === undefined)
        return Number(a === undefined) - Number(b === undefined);
      return sign * (typeof a === "number" ? a - Number(b) : byText(a, String(b)));
    });
  }

  /** Returns the filter's test. It looks at whole and shortened names. @returns {((cells: Cell[]) => boolean) | null} */
  test() {
    const { columns } = this;
    const lead = columns[0]?.kind === "number" ? columns[0].name : "";
    const query = this.filter.value.trim().replace(/^\d+$/, (one) => `${lead} ${one}`);
    /** @type {[number, number][]} */
    const numbers = [];
    const words = query.replace(NUMBERED, (both, name, number) => {
      const at = columns.findIndex((one) => one.name === name.toLowerCase());
      if (at < 0) return both;
      numbers.push([at, Number(number)]);
      return "";
    });
    const hasWords = matcher(words);
    /** @param {Cell[]} cells */
    const texts = (cells) =>
      this.shown.flatMap((at) =>
        columns[at].kind === "number" ? [] : (contentOf(cells[at]) ?? []),
      );
    if (!query) return null;
    return (cells) =>
      numbers.every(([at, number]) => contentOf(cells[at])?.[0] === number) &&
      hasWords(texts(cells).join("\n"));
  }

  /** A filter keeps the way to each match. @param {GridNode[]} nodes @param {ReturnType<Grid["test"]>} test @returns {GridNode[]} */
  visible(nodes, test) {
    return this.sorted(nodes).flatMap((node) => {
      const below =
        node.children.length && (test || node.open) ? this.visible(node.children, test) : [];
      return !test || below.length || test(node.cells) ? [node, ...below] : [];
    });
  }

  draw() {
    const test = this.test();
    const nodes = this.visible(this.top, test);
    const shown = nodes.slice(0, this.limit);
    this.body.replaceChildren(...shown.map((node) => this.row(node, test !== null)));
    this.more.hidden = shown.length === nodes.length;
    const whole =
      shown.length === this.count ? "" : `${amount(shown.length)} of ${amount(this.count)} rows.`;
    this.status.textContent = test
      ? `${amount(shown.length)} of ${amount(nodes.length)} matching rows.`
      : whole;
    for (const header of this.headers) {
      const { column } = header.dataset;
      header.ariaSort =
        this.order === column ? "ascending" : this.order === `-${column}` ? "descending" : null;
    }
  }

  /** @param {GridNode} node @param {boolean} isFiltered */
  row(node, isFiltered) {
    const cells = this.shown.map((at) => cellElement(node.cells[at], this.columns[at]));
    if (this.isTree) {
      const twig = node.children.length && !isFiltered ? this.twig(node) : element("span");
      const style = `--depth: ${node.depth}`;
      cells[0].append(element("div", { class: "branch", style }, twig, ...cells[0].childNodes));
    }
    return element("tr", {}, ...cells);
  }

  /** @param {GridNode} node */
  twig(node) {
    const label = `Inside ${contentOf(node.cells[0])?.[1]}`;
    return button({ class: "twig", "aria-expanded": node.open, "aria-label": label }, (made) => {
      const at = made.closest("tr")?.sectionRowIndex ?? 0;
      node.open = !node.open;
      this.draw();
      this.body.rows[at].querySelector("button")?.focus();
    });
  }
}
