// Draws the ruler and the tracks, each on a canvas of its own.

import { clamp, instant } from "../words.js";
import { startedBy } from "./events.js";

/**
 * @import { Colours } from "../theme.js"
 * @import { Bar, EventKind, Row } from "./events.js"
 * @typedef {object} Scene One moment of the timeline.
 * @property {number} from
 * @property {number} to
 * @property {number} whole The length of the whole step, which sets the unit.
 * @property {EventKind[]} kinds
 * @property {boolean[] | undefined} isLit
 * @property {Bar | null} selected
 * @property {number[] | null} dragged
 * @property {Colours} colours
 */

export const ROW = 18;
export const PADDING = 2;
export const RULER = 24;
const LETTER = 6.2;

/** @param {string} colour */
function inkOn(colour) {
  const [red, green, blue] = [1, 3, 5].map((at) => parseInt(colour.slice(at, at + 2), 16));
  return 0.299 * red + 0.587 * green + 0.114 * blue > 115 ? "#0b0e14" : "#ffffff";
}

/** Clears a canvas, and returns a pen that counts in the page's pixels. @param {HTMLCanvasElement} canvas */
export function penFor(canvas) {
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.scale(devicePixelRatio, devicePixelRatio);
  return pen;
}

export class Painter {
  /** @param {HTMLCanvasElement} canvas @param {Scene} scene */
  constructor(canvas, scene) {
    this.scene = scene;
    this.width = canvas.clientWidth;
    this.height = canvas.clientHeight;
    this.scale = this.width / (scene.to - scene.from);
    this.pen = penFor(canvas);
    this.pen.font = `11px ${scene.colours.font}`;
    this.pen.textBaseline = "middle";
  }

  /** @param {number} time */
  x(time) {
    return (time - this.scene.from) * this.scale;
  }

  /** @param {string} colour @param {number} alpha @param {[number, number, number, number]} box */
  fill(colour, alpha, ...box) {
    this.pen.fillStyle = colour;
    this.pen.globalAlpha = alpha;
    this.pen.fillRect(...box);
  }

  /** @param {string} colour @param {number} alpha @param {number} width */
  line(colour, alpha, width) {
    Object.assign(this.pen, { strokeStyle: colour, globalAlpha: alpha, lineWidth: width });
  }

  ticks() {
    const least = Math.max(90 / this.scale, 1);
    const power = 10 ** Math.floor(Math.log10(least));
    const gap = ([1, 2, 5].find((factor) => factor * power >= least) ?? 10) * power;
    const first = Math.ceil(this.scene.from / gap);
    const length = Math.floor(this.scene.to / gap) - first + 1;
    return { gap, times: Array.from({ length }, (_, at) => (first + at) * gap) };
  }

  ruler() {
    const { gap, times } = this.ticks();
    for (const time of times) {
      const text = instant(time, this.scene.whole, gap);
      this.fill(this.scene.colours.muted, 1, Math.round(this.x(time)), 4, 1, RULER);
      if (this.x(time) + 4 + this.pen.measureText(text).width > this.width) continue;
      this.pen.fillText(text, this.x(time) + 4, RULER / 2);
    }
    this.overlays();
  }

  /** @param {Row[]} rows */
  track(rows) {
    for (const time of this.ticks().times) {
      this.fill(this.scene.colours.muted, 0.15, Math.round(this.x(time)), 0, 1, this.height);
    }
    for (const [at, row] of rows.entries()) this.row(row, PADDING + at * ROW);
    this.overlays();
  }

  /** @param {Row} row @param {number} top */
  row(row, top) {
    const { from, to, selected } = this.scene;
    // Only merged blocks may overlap, so in other rows one earlier event can reach into sight.
    const first = row.merged ? 0 : Math.max(startedBy(row, from) - 1, 0);
    for (let at = first; at < row.start.length && row.start[at] <= to; at++) this.bar(row, at, top);
    if (row.merged) this.hatch(top);
    if (selected?.row === row) this.outline(selected, top);
  }

  /** @param {Row} row @param {number} at @param {number} top */
  bar(row, at, top) {
    const { kinds, isLit, colours } = this.scene;
    const end = row.start[at] + row.length[at];
    const [left, right] = [
      Math.max(this.x(row.start[at]), -1),
      Math.min(this.x(end), this.width + 1),
    ];
    if (right < 0) return;
    const { entity, category } = kinds[row.kind[at]];
    const [colour, lit] = [category?.[1] ?? colours.plain, isLit?.[row.kind[at]]];
    const alpha = lit === false ? 0.2 : 1;
    // Widths stay true below a pixel, so that many short events do not look like a busy device.
    const width = right - left > 4 ? right - left - 1 : Math.max(right - left, lit ? 1.5 : 0.2);
    const transfer = row.transfer?.[at] ?? -1;
    const waitsUntil = category?.[2] ? right : transfer < 0 ? left : this.x(end - transfer);
    const waited = clamp(waitsUntil - left, 0, width);
    if (waited) this.fill(colour, alpha * (category?.[2] ? 0.12 : 0.3), left, top, waited, ROW - 1);
    if (waited < width) this.fill(colour, alpha, left + waited, top, width - waited, ROW - 1);
    if (waited > 3) {
      this.line(colour, alpha, 1);
      this.pen.strokeRect(left + 0.5, top + 0.5, width - 1, ROW - 2);
    }
    const letters = Math.floor((width - 5) / LETTER);
    if (letters < 3 || row.merged) return;
    const text =
      entity.label.length > letters ? `${entity.label.slice(0, letters - 1)}…` : entity.label;
    this.pen.fillStyle = alpha < 1 || waited > LETTER * 3 ? colours.ink : inkOn(colour);
    this.pen.globalAlpha = Math.max(alpha, 0.55);
    this.pen.fillText(text, left + 4, top + ROW / 2, width - 5);
  }

  /** @param {number} top */
  hatch(top) {
    this.line(this.scene.colours.card, 0.8, 1.5);
    this.pen.beginPath();
    for (let left = -ROW; left < this.width; left += 6) {
      this.pen.moveTo(left, top + ROW - 1);
      this.pen.lineTo(left + ROW, top);
    }
    this.pen.stroke();
  }

  /** @param {Bar} bar @param {number} top */
  outline({ row, at }, top) {
    const ends = [row.start[at], row.start[at] + row.length[at]];
    const [left, right] = ends.map((time) => clamp(this.x(time), -4, this.width + 4));
    this.line(this.scene.colours.ink, 1, 2);
    this.pen.strokeRect(left, top, Math.max(right - left, 1), ROW - 1);
  }

  /** Dims the time before the step's window, and marks the range that is being dragged. */
  overlays() {
    const { from, dragged, colours } = this.scene;
    if (from < 0) {
      this.fill(colours.card, 0.3, 0, 0, Math.min(this.x(0), this.width), this.height);
      this.fill(colours.ink, 1, this.x(0), 0, 1, this.height);
    }
    if (dragged) {
      const [left, right] = dragged.map((time) => this.x(time));
      this.fill(colours.ink, 0.18, left, 0, right - left, this.height);
    }
  }
}
