// The tracks on the page, and the lines that join events across them.

import { button, element, part } from "../dom.js";
import { goesToPaper } from "../theme.js";
import { callsByCollective, spanOf, TIER } from "./events.js";
import { PADDING, Painter, penFor, ROW, RULER } from "./painter.js";

/**
 * @import { Bar, Piece, Row, Track } from "./events.js"
 * @import { Scene } from "./painter.js"
 */

const NEARLY_IN_SIGHT = 200; // pixels
const NARROWEST_JOINED = 2; // pixels

/** Returns the tracks in order. Several ranks' tracks of one tier stand together. @param {Piece[]} pieces @param {Piece} first */
function arranged(pieces, first) {
  const own = pieces.flatMap((piece) => piece.tracks).filter((track) => track.tier > TIER.schedule);
  // The path and the schedule are of the whole job, and are stored with its first rank.
  const tracks = [...first.tracks.filter((track) => track.tier <= TIER.schedule), ...own];
  return pieces.length > 1 ? tracks.sort((a, b) => a.tier - b.tier) : tracks;
}

/** @param {Track} track */
function shownRows(track) {
  return track.folded ? track.rows.slice(0, 1) : track.rows;
}

export class Stage {
  /** @type {Map<Track, { canvas: HTMLCanvasElement, label: HTMLElement }>} */
  drawn = new Map();
  /** @type {Map<number, Bar[]>} */
  collectives = new Map();

  /** @param {HTMLElement} root @param {() => void} redraw */
  constructor(root, redraw) {
    this.viewport = part(root, ".viewport", HTMLElement);
    this.list = part(root, ".tracks", HTMLElement);
    this.ruler = part(root, ".ruler canvas", HTMLCanvasElement);
    this.joins = part(root, ".joins", HTMLCanvasElement);
    this.redraw = redraw;
    this.ruler.style.height = `${RULER}px`;
  }

  get tracks() {
    return [...this.drawn.keys()];
  }

  get rows() {
    return this.tracks.flatMap(shownRows);
  }

  /** @param {Piece[]} pieces @param {Piece} first @param {Map<number, string> | null} titles The ranks', if there are several. */
  arrange(pieces, first, titles) {
    this.drawn.clear();
    let above = "";
    const children = arranged(pieces, first).flatMap((track) => {
      const rank = track.tier > TIER.schedule ? titles?.get(track.piece.rank) : undefined;
      const isCalls = track.tier === TIER.collectives && rank;
      const heading = isCalls ? track.name : [rank, track.plane].filter(Boolean).join(" · ");
      const opens =
        heading && heading !== above ? [element("div", { class: "plane" }, heading)] : [];
      above = heading;
      return [...opens, this.build(track, isCalls ? rank : track.name)];
    });
    this.list.replaceChildren(...children);
    this.collectives = callsByCollective(this.tracks);
  }

  /** @param {Track} track @param {string} name */
  build(track, name) {
    const attributes = { class: "label", title: name };
    const toggle = () => this.fold(track, !track.folded);
    const label =
      track.rows.length > 1 ? button(attributes, toggle, name) : element("span", attributes, name);
    const canvas = element("canvas");
    this.drawn.set(track, { canvas, label });
    this.fold(track, track.folded);
    return element("div", { class: "track" }, label, canvas);
  }

  /** @param {Track} track @param {boolean} folded */
  fold(track, folded) {
    const own = this.drawn.get(track);
    if (!own) return;
    track.folded = folded;
    if (track.rows.length > 1) own.label.ariaExpanded = String(!folded);
    own.canvas.style.height = `${shownRows(track).length * ROW + 2 * PADDING}px`;
    this.redraw();
  }

  /** @param {MouseEvent} event @returns {Row | undefined} */
  rowAt({ target, offsetY }) {
    const track = this.tracks.find((one) => this.drawn.get(one)?.canvas === target);
    return track && shownRows(track)[Math.floor((offsetY - PADDING) / ROW)];
  }

  /** Returns where a row's middle is in the window. @param {Row} row */
  heightOf(row) {
    const top = this.drawn.get(row.track)?.canvas.getBoundingClientRect().top ?? NaN;
    return top + PADDING + (Math.max(shownRows(row.track).indexOf(row), 0) + 0.5) * ROW;
  }

  /** Unfolds a row, and scrolls the tracks to it. @param {Row} row */
  bringIntoSight(row) {
    if (!shownRows(row.track).includes(row)) this.fold(row.track, false);
    const [y, { top, bottom }] = [this.heightOf(row), this.viewport.getBoundingClientRect()];
    if (y < top + RULER + ROW || y > bottom - ROW)
      this.viewport.scrollTop += y - (top + bottom) / 2;
    // Where the tracks are as tall as they like, the page scrolls, once it is at the timeline.
    if (bottom - top < innerHeight) return;
    requestAnimationFrame(() => {
      const [now, box] = [this.heightOf(row), this.viewport.getBoundingClientRect()];
      const isAway = now < innerHeight * 0.2 || now > innerHeight * 0.6;
      if (isAway && box.top < innerHeight && box.bottom > 0) scrollBy(0, now - innerHeight * 0.4);
    });
  }

  /** Draws the tracks that are in sight, as there may be hundreds. @param {Scene} scene @param {Bar[][]} launches Pairs of a launch and its work. */
  paint(scene, launches) {
    const box = this.viewport.getBoundingClientRect();
    const { top, bottom } = goesToPaper()
      ? box
      : { top: Math.max(box.top, 0), bottom: Math.min(box.bottom, innerHeight) };
    if (bottom < top - NEARLY_IN_SIGHT) return;
    const visible = [...this.drawn].filter(([, { canvas }]) => {
      const own = canvas.getBoundingClientRect();
      return own.bottom >= top - NEARLY_IN_SIGHT && own.top <= bottom + NEARLY_IN_SIGHT;
    });
    new Painter(this.ruler, scene).ruler();
    for (const [track, { canvas }] of visible) new Painter(canvas, scene).track(shownRows(track));
    const ruler = this.ruler.getBoundingClientRect();
    const under = Math.max(ruler.bottom, top);
    const sizes = {
      left: ruler.left - box.left,
      top: under - box.top,
      width: ruler.width,
      height: Math.max(bottom - under, 0),
    };
    for (const [name, size] of Object.entries(sizes))
      this.joins.style.setProperty(name, `${size}px`);
    this.join(scene, launches, under);
  }

  /** @param {Scene} scene @param {Bar[][]} launches @param {number} top */
  join({ from, to, selected, colours }, launches, top) {
    const [pen, scale] = [penFor(this.joins), this.joins.clientWidth / (to - from)];
    /** @type {Map<Row, number>} */
    const heights = new Map();
    /** @param {Bar[]} bars @param {"start" | "end"} side @param {string} colour @param {number} width */
    const connect = (bars, side, colour, width) => {
      const points = bars.map((bar) => {
        if (!heights.has(bar.row)) heights.set(bar.row, this.heightOf(bar.row) - top);
        return [(spanOf(bar)[side] - from) * scale, heights.get(bar.row) ?? 0];
      });
      Object.assign(pen, { strokeStyle: colour, fillStyle: colour, lineWidth: width });
      pen.beginPath();
      for (const [x, y] of points) pen.lineTo(x, y);
      pen.stroke();
      for (const [x, y] of points)
        pen.fillRect(x - width - 1, y - width - 1, 2 * width + 2, 2 * width + 2);
    };
    for (const calls of this.collectives.values()) {
      const isSelected = calls.some(({ row, at }) => row === selected?.row && at === selected.at);
      const isSeen = calls
        .map(spanOf)
        .some(({ end, length }) => end >= from && end <= to && length * scale >= NARROWEST_JOINED);
      if (calls.length > 1 && (isSelected || isSeen))
        connect(calls, "end", colours.ink, isSelected ? 2 : 1);
    }
    for (const pair of launches) connect(pair, "start", colours.focus, 1.25);
  }
}
