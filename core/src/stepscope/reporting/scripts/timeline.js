const NARROWEST = 20; // nanoseconds

/** The range and the selection of a timeline. Times count from the start of the step's window. */
class Timeline {
  constructor(root, views) {
    this.part = (selector) => root.querySelector(selector);
    this.ruler = this.part(".ruler canvas");
    this.ruler.style.height = `${RULER}px`;
    const [steps, viewport] = [this.part("select"), this.part(".viewport")];
    steps.addEventListener("change", () => this.open(views.find((one) => one.step == steps.value)));
    this.part("input").addEventListener("input", () => this.highlight());
    listenToKeys(this, root, viewport);
    listenToPointer(this, viewport);
    viewport.addEventListener("scroll", () => this.redraw());
    new ResizeObserver(() => this.redraw()).observe(viewport);
    themeListeners.push(() => this.redraw());
    this.open(views[0]);
  }

  open(view) {
    this.view = view;
    const parts = view.tracks.flatMap((track, at) => {
      const opensPlane = track.plane && track.plane !== view.tracks[at - 1]?.plane;
      const heading = opensPlane ? [element("div", { class: "plane" }, track.plane)] : [];
      return [...heading, this.build(track)];
    });
    this.part(".tracks").replaceChildren(...parts);
    const shares = view.path.map(([category, colour, share]) =>
      element("span", {}, swatch(colour), `${category} ${share}`),
    );
    this.part(".path").replaceChildren(element("b", {}, "Critical path"), ...shares);
    Object.assign(this.part(".thinning"), { textContent: view.thinning, hidden: !view.thinning });
    this.select(null);
    this.highlight();
    this.showAll();
  }

  build(track) {
    track.canvas = element("canvas");
    const fit = () => {
      track.shown = track.folded ? track.rows.slice(0, 1) : track.rows;
      track.height = track.shown.length * ROW + 2 * PADDING;
      track.canvas.style.height = `${track.height}px`;
    };
    const toggle = (made) => {
      track.folded = !track.folded;
      made.setAttribute("aria-expanded", !track.folded);
      fit();
      this.redraw();
    };
    fit();
    const attributes = { class: "label", title: track.name };
    const label =
      track.rows.length > 1
        ? button({ ...attributes, "aria-expanded": !track.folded }, toggle, track.name)
        : element("span", attributes, track.name);
    return element("div", { class: "track" }, label, track.canvas);
  }

  highlight() {
    const query = this.part("input").value.trim();
    const { names, labels } = this.view;
    const texts = query && names.map((name, at) => `${name}\n${labels[at] ?? ""}`);
    this.highlighted = query ? texts.map(matcher(query)) : null;
    this.redraw();
  }

  show(from, to) {
    const { begun } = this.view;
    const whole = Math.max(this.view.duration - begun, NARROWEST);
    const span = clamp(to - from, NARROWEST, whole);
    this.from = clamp((from + to - span) / 2, begun, begun + whole - span);
    this.to = this.from + span;
    const [first, last] = [this.from, this.to].map((time) => instant(time, this.view, span / 100));
    const early = this.from < 0 ? " Before 0, the host is ahead of the device." : "";
    const range = this.part(".range");
    range.textContent = `${first} to ${last}.${early}`;
    Object.assign(range.dataset, { from: this.from, to: this.to });
    this.redraw();
  }

  showAll() {
    this.show(this.view.begun, this.view.duration);
  }

  showSelected() {
    if (!this.selected) return;
    const { start, length } = this.spanOf(this.selected);
    this.show(start - length / 4, start + length * 1.25);
  }

  zoom(factor, around = (this.from + this.to) / 2) {
    this.show(around + (this.from - around) * factor, around + (this.to - around) * factor);
  }

  move(share) {
    const by = share * (this.to - this.from);
    this.show(this.from + by, this.to + by);
  }

  timeAt(clientX) {
    const { left, width } = this.ruler.getBoundingClientRect();
    return this.from + clamp((clientX - left) / width, 0, 1) * (this.to - this.from);
  }

  spanOf({ row, at }) {
    return { start: row.start[at], length: row.length[at] };
  }

  nearest(track, row, time) {
    const away = (at) => Math.max(row.start[at] - time, time - row.start[at] - row.length[at], 0);
    const at = row.start.reduce((best, _, next) => (away(next) < away(best) ? next : best), 0);
    return { track, row, at, away: away(at) };
  }

  eventAt({ target, clientX, offsetY }) {
    const track = this.view.tracks.find((one) => one.canvas === target);
    const row = track?.shown[Math.floor((offsetY - PADDING) / ROW)];
    const found = row && this.nearest(track, row, this.timeAt(clientX));
    return found?.away <= (2 * (this.to - this.from)) / target.clientWidth ? found : null;
  }

  describe({ track, row, at }) {
    const when = instant(row.start[at], this.view, row.length[at] / 100);
    const category = this.view.categories[row.category[at]]?.[0];
    const facts = [`${duration(row.length[at])} from ${when}`, category, track.plane, track.name];
    return [this.view.names[row.name[at]], facts.filter(Boolean).join(" · ")];
  }

  select(found) {
    this.selected = found;
    const [name, facts] = found ? this.describe(found) : ["", "Pick an event to see its name."];
    const shown = [element("b", {}, name), element("span", { class: "aside" }, facts)];
    this.part(".selection").replaceChildren(...shown);
    this.redraw();
  }

  selectBeside(step) {
    if (!this.selected) return this.selectBelow(1);
    const { row, at } = this.selected;
    this.reveal({ ...this.selected, at: clamp(at + step, 0, row.start.length - 1) });
  }

  selectBelow(step) {
    const rows = this.view.tracks.flatMap((track) => track.shown.map((row) => [track, row]));
    if (!rows.length) return;
    const own = rows.findIndex(([, row]) => row === this.selected?.row);
    const time = Math.max(this.selected ? this.spanOf(this.selected).start : this.from, this.from);
    this.reveal(this.nearest(...rows[clamp(own + step, 0, rows.length - 1)], time + 1));
  }

  reveal(found) {
    this.select(found);
    const { start, length } = this.spanOf(found);
    if (start > this.to || start + length < this.from) {
      this.move((start - this.from) / (this.to - this.from) - 0.5);
    }
    found.track.canvas.scrollIntoView({ block: "nearest" });
  }

  redraw() {
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      this.paint();
    });
  }

  /** Only tracks in sight are drawn, as there may be hundreds. */
  paint() {
    const { view, from, to, selected, highlighted, dragged } = this;
    const scene = { view, from, to, selected, highlighted, dragged, colours: themeColours() };
    const sight = this.part(".viewport").getBoundingClientRect();
    const visible = view.tracks.filter(({ canvas }) => {
      const { top, bottom } = canvas.getBoundingClientRect();
      return bottom >= sight.top - 200 && top <= sight.bottom + 200;
    });
    new Painter(this.ruler, RULER, scene).ruler();
    for (const track of visible) new Painter(track.canvas, track.height, scene).track(track.shown);
  }
}
