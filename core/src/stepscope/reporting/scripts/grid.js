const FIRST_ROWS = 12;
const MORE_ROWS = 100;
const UNCUT_LENGTH = 22;
const OPEN_DEPTH = 1;
const byText = new Intl.Collator("en", { numeric: true }).compare;

// A cell is null, a text, or a pair of its value and the text to show.
const valueOf = (cell) => (Array.isArray(cell) ? cell[0] : cell);
const textOf = (cell) => (Array.isArray(cell) ? cell[1] : (cell ?? "-"));

/** A table that sorts and filters. With `depths` it is a tree, whose siblings are sorted. */
class Grid {
  constructor(root, { columns, rows, depths }) {
    Object.assign(this, { root, columns, isTree: depths !== null, order: null });
    this.count = rows.length;
    this.top = Grid.asTree(rows, depths ?? []);
    this.limit = this.isTree ? MORE_ROWS : FIRST_ROWS;
    this.filter = root.querySelector("input");
    root.classList.toggle("roomy", columns.length <= 7);
    this.filter.addEventListener("input", () => this.draw());
    root.querySelector(".more").addEventListener("click", () => {
      this.limit += Math.max(MORE_ROWS, this.limit);
      this.draw();
    });
    this.headers = columns.map((column, at) => this.header(column, at));
    root.querySelector("thead").append(element("tr", {}, ...this.headers));
    this.draw();
  }

  static asTree(rows, depths) {
    const path = [{ children: [] }];
    rows.forEach((cells, at) => {
      const depth = Math.min(depths[at] ?? 0, path.length - 1);
      const node = { cells, depth, children: [], open: depth <= OPEN_DEPTH };
      path[depth].children.push(node);
      path.splice(depth + 1, Infinity, node);
    });
    return path[0].children;
  }

  header(column, at) {
    const mark = column.colour ? [swatch(column.colour)] : [];
    const sorts = button({}, () => this.sortBy(at), ...mark, column.label);
    return element("th", { scope: "col", class: column.kind, "data-column": column.name }, sorts);
  }

  sortBy(at) {
    const first = this.columns[at].kind === "number" ? -1 : 1;
    this.order = { at, sign: this.order?.at === at ? -this.order.sign : first };
    for (const header of this.headers) header.removeAttribute("aria-sort");
    this.headers[at].setAttribute("aria-sort", this.order.sign > 0 ? "ascending" : "descending");
    this.draw();
  }

  /** What was not recorded comes last, in either direction. */
  sorted(nodes) {
    if (!this.order) return nodes;
    const { at, sign } = this.order;
    const compare = this.columns[at].kind === "number" ? (a, b) => a - b : byText;
    return [...nodes].sort((left, right) => {
      const [a, b] = [valueOf(left.cells[at]), valueOf(right.cells[at])];
      return a === null || b === null ? (a === null) - (b === null) : sign * compare(a, b);
    });
  }

  /** A filter looks at whole and shortened names, and keeps the way to each match. */
  visible(nodes, matches) {
    return this.sorted(nodes).flatMap((node) => {
      if (!matches) return [node, ...(node.open ? this.visible(node.children) : [])];
      const below = this.visible(node.children, matches);
      return below.length || matches(this.searched(node)) ? [node, ...below] : [];
    });
  }

  searched({ cells }) {
    const isNumber = (at) => this.columns[at].kind === "number";
    const isId = (at) => ["rank", "step"].includes(this.columns[at].name);
    return cells.filter((_, at) => !isNumber(at) || isId(at)).flat().join("\n");
  }

  draw() {
    const query = this.filter.value.trim();
    const nodes = this.visible(this.top, query && matcher(query));
    const shown = nodes.slice(0, this.limit);
    this.root.querySelector("tbody").replaceChildren(...shown.map((node) => this.row(node, query)));
    this.root.querySelector(".more").hidden = shown.length === nodes.length;
    const [some, found, all] = [shown.length, nodes.length, this.count].map((count) =>
      count.toLocaleString("en"),
    );
    const whole = shown.length === this.count ? "" : `${some} of ${all} rows.`;
    this.root.querySelector("[role=status]").textContent = query
      ? `${some} of ${found} matching rows.`
      : whole;
  }

  row(node, isFiltered) {
    const cells = node.cells.map((cell, at) => Grid.cell(cell, this.columns[at]));
    if (this.isTree) {
      const twig = node.children.length && !isFiltered ? this.twig(node) : element("span");
      const style = `--depth: ${node.depth}`;
      cells[0].append(element("div", { class: "branch", style }, twig, ...cells[0].childNodes));
    }
    return element("tr", {}, ...cells);
  }

  twig(node) {
    const label = `Inside ${textOf(node.cells[0])}`;
    node.twig = button({ class: "twig", "aria-expanded": node.open, "aria-label": label }, () => {
      node.open = !node.open;
      this.draw();
      node.twig.focus();
    });
    return node.twig;
  }

  static cell(cell, column) {
    const [value, text] = [valueOf(cell), column.kind === "prose" ? (cell ?? "") : textOf(cell)];
    const made = element("td", { class: column.kind });
    if (column.kind === "number" && value !== null) {
      made.dataset.value = value;
      if (["share", "roof_share", "delay_share"].includes(column.name)) {
        made.classList.add("share");
        made.style.setProperty("--share", `${100 * clamp(value, 0, 1)}%`);
      }
    }
    const isLong = column.kind === "text" && value !== null;
    made.append(isLong && (value !== text || text.length > UNCUT_LENGTH) ? longName(value, text) : text);
    return made;
  }
}

function longName(whole, short) {
  const toggle = (made) => {
    const opens = made.getAttribute("aria-expanded") === "false";
    made.setAttribute("aria-expanded", opens);
    made.textContent = opens ? whole : short;
  };
  return button({ class: "name", "aria-expanded": false, title: whole }, toggle, short);
}
