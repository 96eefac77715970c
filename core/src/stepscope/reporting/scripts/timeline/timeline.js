// The timeline's state: its step, ranks, range, search and event. Times count from the step's window.

import { entities, entityById, linkTo } from "../data.js";
import { element, part, parts, swatch } from "../dom.js";
import { themeColours } from "../theme.js";
import { amount, clamp, instant } from "../words.js";
import { barAt, kindsOf, launchedIn, launchOf, nearest, spanOf, unpacked } from "./events.js";
import { Search } from "./search.js";
import { selectionOf } from "./selection.js";
import { Stage } from "./stage.js";

/** @import { Bar, View } from "./events.js" */

const NARROWEST = 20; // nanoseconds
const MOST_LAUNCH_LINES = 40;
const AROUND_A_MATCH = 2; // times its length, on either side

export class Timeline {
  from = 0;
  to = 0;
  /** @type {number[]} */
  ranks = [];
  /** @type {Search | null} */
  search = null;
  /** @type {Bar[]} */
  matches = [];
  /** @type {Bar | null} */
  selected = null;
  /** The time that moving up and down keeps to. */
  anchor = 0;
  /** @type {Bar[][]} */
  launches = [];
  /** @type {number[] | null} */
  dragged = null;
  frame = 0;

  /** @param {HTMLElement} root @param {TimelineData} data */
  constructor(root, data) {
    this.root = root;
    this.data = data;
    this.kinds = kindsOf(data);
    /** @type {View[]} */
    this.views = data.views.map((view) => ({ ...view, pieces: view.pieces.map(unpacked) }));
    this.view = this.views[0];
    this.stage = new Stage(root, () => this.redraw());
    this.steps = part(root, "select", HTMLSelectElement);
    this.words = part(root, "input[type=search]", HTMLInputElement);
    this.boxes = parts(root, ".lanes input", HTMLInputElement);
    this.opening = data.lanes.filter((lane) => lane.open).map((lane) => lane.rank);
  }

  /** @param {string} selector */
  part(selector) {
    return part(this.root, selector, HTMLElement);
  }

  /** The state as the address has it. What is as the page opens is null. */
  get state() {
    const { view, selected, search } = this;
    const isWhole = this.from <= view.begun && this.to >= view.end;
    return {
      step: view === this.views[0] ? null : String(view.step),
      ranks: String(this.ranks) === String(this.opening) ? null : this.ranks.join("_"),
      find: typeof search?.sought === "object" ? search.sought.id : null,
      search: typeof search?.sought === "string" ? search.sought : null,
      from: isWhole ? null : this.from.toFixed(),
      to: isWhole ? null : this.to.toFixed(),
      pick: selected && `${selected.row.track.piece.rank}_${selected.row.first + selected.at}`,
    };
  }

  /** @param {URLSearchParams} state */
  restore(state) {
    const view = this.views.find(({ step }) => String(step) === state.get("step")) ?? this.views[0];
    const sought = entityById.get(state.get("find") ?? "") ?? state.get("search");
    this.search = sought ? new Search(sought, this.kinds, this.views) : null;
    this.words.value = typeof sought === "string" ? sought : "";
    this.selected = null;
    this.open(view, state.get("ranks")?.split("_").map(Number) ?? this.opening);
    const [from, to] = ["from", "to"].map((key) => parseFloat(state.get(key) ?? ""));
    if (Number.isFinite(from - to)) this.show(from, to);
    else this.showAll();
    const [rank, number] = (state.get("pick") ?? "").split("_").map((one) => parseInt(one, 10));
    const piece = view.pieces.find((one) => one.rank === rank);
    const picked = piece && barAt(piece, number);
    if (picked) this.reveal(picked);
    else if (sought && typeof sought === "object" && !state.has("from")) this.locate(sought);
  }

  /** @param {View} view @param {number[]} wanted */
  open(view, wanted) {
    const { lanes, categories } = this.data;
    const known = view.pieces.filter(({ rank }) => wanted.includes(rank));
    const pieces = known.length ? known : view.pieces.slice(0, 1);
    const isNew = view !== this.view;
    this.view = view;
    this.ranks = pieces.map(({ rank }) => rank);
    this.steps.value = String(view.step);
    for (const box of this.boxes) {
      box.checked = this.ranks.includes(Number(box.value));
      box.disabled = !view.pieces.some(({ rank }) => rank === Number(box.value));
    }
    this.stage.arrange(
      pieces,
      view.pieces[0],
      lanes.length > 1 ? new Map(lanes.map((one) => [one.rank, one.title])) : null,
    );
    const shares = view.path.map(([at, share]) => {
      const [name, colour, isWait] = categories[at] ?? [];
      return element(
        "span",
        { class: isWait ? "wait" : "" },
        swatch(colour ?? ""),
        `${name} ${share}`,
      );
    });
    this.part(".path").replaceChildren(element("b", {}, "Critical path"), ...shares);
    const doubts = pieces.flatMap(({ rank, thinning }) => [
      lanes.find((lane) => lane.rank === rank)?.doubt,
      thinning && (lanes.length > 1 ? `Rank ${rank}. ${thinning}` : thinning),
    ]);
    this.part(".doubts").replaceChildren(
      ...doubts.flatMap((one) => (one ? [element("p", { class: "note" }, one)] : [])),
    );
    this.matches = this.search?.matchesOn(this.stage.tracks) ?? [];
    this.select(
      !isNew && this.selected && this.stage.drawn.has(this.selected.row.track)
        ? this.selected
        : null,
    );
    if (isNew) this.showAll();
  }

  /** @param {string} words */
  seek(words) {
    this.search = words.trim() ? new Search(words, this.kinds, this.views) : null;
    this.words.value = words;
    this.matches = this.search?.matchesOn(this.stage.tracks) ?? [];
    this.select(this.selected);
  }

  /** Goes to a step and to ranks that have the entity, and to its longest match. @param {Entity} sought */
  locate(sought) {
    const [{ search }, views] = [this, [this.view, ...this.views]];
    const lane = this.data.lanes.find((one) => entities[one.entity] === sought);
    const step = this.views.find((one) => entities[one.entity] === sought);
    if (lane || step) {
      this.search = null;
      const view =
        step ?? views.find(({ pieces }) => pieces.some(({ rank }) => rank === lane?.rank));
      this.open(view ?? this.view, lane ? [...this.ranks, lane.rank] : this.ranks);
      return;
    }
    const places = views.flatMap((view) =>
      view.pieces.filter((one) => search?.isIn(one)).map(({ rank }) => ({ view, rank })),
    );
    const place = places.find(({ rank }) => this.ranks.includes(rank)) ?? places[0];
    if (!place) return;
    this.open(place.view, [...this.ranks, place.rank]);
    const longest = this.matches.reduce((best, next) =>
      spanOf(next).length > spanOf(best).length ? next : best,
    );
    this.reveal(longest);
    this.showSelected(AROUND_A_MATCH);
  }

  /** @param {number} from @param {number} to */
  show(from, to) {
    const { begun, end } = this.view;
    const whole = Math.max(end - begun, NARROWEST);
    const span = clamp(to - from, NARROWEST, whole);
    this.from = clamp((from + to - span) / 2, begun, begun + whole - span);
    this.to = this.from + span;
    const [first, last] = [this.from, this.to].map((time) => instant(time, whole, span / 100));
    const early =
      this.from < 0 && this.data.lanes.length === 1
        ? " Before 0, the host is ahead of the device."
        : "";
    const range = this.part(".range");
    range.textContent = `${first} to ${last}.${early}`;
    Object.assign(range.dataset, { from: this.from, to: this.to });
    this.redraw();
  }

  showAll() {
    this.show(this.view.begun, this.view.end);
  }

  /** @param {number} margin How many times its length to show on either side. */
  showSelected(margin) {
    if (!this.selected) return;
    const { start, end, length } = spanOf(this.selected);
    this.show(start - margin * length, end + margin * length);
  }

  /** @param {number} factor */
  zoom(factor, around = (this.from + this.to) / 2) {
    this.show(around + (this.from - around) * factor, around + (this.to - around) * factor);
  }

  /** @param {number} share */
  move(share) {
    const by = share * (this.to - this.from);
    this.show(this.from + by, this.to + by);
  }

  /** @param {Bar | null} bar @param {number} [anchor] */
  select(bar, anchor) {
    this.selected = bar;
    const hint = element(
      "p",
      { class: "aside" },
      "Pick an event to see its name, and where it comes from.",
    );
    /** @param {Bar} next */
    const goTo = (next) => {
      this.reveal(next);
      this.stage.viewport.focus({ preventScroll: true });
    };
    this.part(".selection").replaceChildren(
      ...(bar ? selectionOf(bar, this.kindOf(bar), this.view, goTo) : [hint]),
    );
    const launched = bar ? [bar, ...launchedIn(bar).slice(0, MOST_LAUNCH_LINES)] : [];
    this.launches = launched
      .map((work) => [launchOf(work), work].filter((one) => one !== null))
      .filter((pair) => pair.length > 1);
    if (bar) {
      const { start, end } = spanOf(bar);
      this.anchor = anchor ?? (Math.max(start, this.from) + Math.min(end, this.to)) / 2;
    }
    this.countMatches();
    this.redraw();
  }

  /** @param {Bar} bar */
  kindOf({ row, at }) {
    return this.kinds[row.kind[at]];
  }

  /** Selects an event, and brings its rank, its time and its row into sight. @param {Bar} bar @param {number} [anchor] */
  reveal(bar, anchor) {
    const { track } = bar.row;
    if (!this.stage.drawn.has(track)) this.open(this.view, [...this.ranks, track.piece.rank]);
    const { start, end } = spanOf(bar);
    if (start > this.to || end < this.from)
      this.move((start - this.from) / (this.to - this.from) - 0.4);
    this.select(bar, anchor);
    this.stage.bringIntoSight(bar.row);
  }

  /** @param {1 | -1} way */
  selectBeside(way) {
    if (!this.selected) return this.selectBelow(1);
    const { row, at } = this.selected;
    this.reveal({ row, at: clamp(at + way, 0, row.start.length - 1) });
  }

  /** Picks the nearest event on the next row that has one in sight, so that the range stays. @param {1 | -1} way */
  selectBelow(way) {
    const { selected, from, to } = this;
    const rows = way > 0 ? this.stage.rows : this.stage.rows.reverse();
    const time = clamp(selected ? this.anchor : from, from, to);
    for (const row of rows.slice(selected ? rows.indexOf(selected.row) + 1 : 0)) {
      const { at } = nearest(row, time);
      const found = [at, at + 1, at - 1].find(
        (one) => row.start[one] <= to && row.start[one] + row.length[one] >= from,
      );
      if (found !== undefined) return this.reveal({ row, at: found }, time);
    }
  }

  get matchNumber() {
    return this.matches.findIndex(
      ({ row, at }) => row === this.selected?.row && at === this.selected.at,
    );
  }

  /** @param {1 | -1} way */
  stepThroughMatches(way) {
    const { matches, matchNumber } = this;
    if (!matches.length) return;
    const time = this.selected ? spanOf(this.selected).start : this.from;
    const before = matches.filter((one) => spanOf(one).start < time).length;
    const next = matchNumber < 0 ? before - Number(way < 0) : matchNumber + way;
    const bar = matches[(next + matches.length) % matches.length];
    this.reveal(bar);
    const share = spanOf(bar).length / (this.to - this.from);
    if (share < 0.005 || share > 0.6) this.showSelected(AROUND_A_MATCH);
  }

  countMatches() {
    const { search, matches, matchNumber, view } = this;
    this.part(".matches").hidden = !search;
    if (!search) return;
    const { sought } = search;
    this.part(".sought").replaceChildren(
      typeof sought === "string" ? `“${sought}”` : linkTo(sought),
    );
    const shown = view.pieces.filter(({ rank }) => this.ranks.includes(rank));
    const count = `${amount(matches.length)} ${matches.length === 1 ? "match" : "matches"} in step ${view.step}`;
    const thinned = shown.some((piece) => search.lostSomeIn(piece))
      ? ", and more in the hatched blocks"
      : "";
    const found = `${matchNumber < 0 ? "" : `${amount(matchNumber + 1)} of `}${count}${thinned}.`;
    this.part(".count").textContent = matches.length ? found : this.whyNone(search);
  }

  /** @param {Search} search */
  whyNone(search) {
    const steps = this.views.filter(({ pieces }) => pieces.some((one) => search.isIn(one)));
    if (steps.includes(this.view)) return "No match on these ranks. Another rank has one.";
    if (steps.length) return `No match in this step. Step ${steps[0].step} has one.`;
    const isThinned = this.views.some(({ pieces }) => pieces.some(({ thinning }) => thinning));
    const ranks = this.data.lanes.length > 1 ? " and ranks" : "";
    const flags = ranks ? "--steps and --rank pick" : "--steps picks";
    return `No match in the steps${ranks} that this page holds${isThinned ? ", unless in the hatched blocks" : ""}. ${flags} others.`;
  }

  redraw() {
    this.frame ||= requestAnimationFrame(() => this.paint());
  }

  paint() {
    this.frame = 0;
    const { view, from, to, kinds, selected, dragged } = this;
    const isLit = this.matches.length ? this.search?.isLit : undefined;
    const scene = {
      from,
      to,
      whole: view.end - view.begun,
      kinds,
      isLit,
      selected,
      dragged,
      colours: themeColours(),
    };
    this.stage.paint(scene, this.launches);
  }
}
