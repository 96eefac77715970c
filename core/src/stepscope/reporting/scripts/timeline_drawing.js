const ROW = 18;
const PADDING = 2;
const RULER = 24;
const LETTER = 6.2;
const UNITS = [[1e9, "s"], [1e6, "ms"], [1e3, "us"], [1, "ns"]];

const unitOf = (time) => UNITS.find(([size]) => Math.abs(time) >= size * 0.9995) ?? UNITS[3];

function duration(time) {
  const [size, unit] = unitOf(time);
  const digits = Math.abs(time / size) < 9.995 ? 2 : Math.abs(time / size) < 99.95 ? 1 : 0;
  return `${(time / size).toFixed(size > 1 ? digits : 0)} ${unit}`;
}

/** An instant in the unit of the whole step, with the digits that tell it from its neighbours. */
function instant(time, view, resolution) {
  const [size, unit] = unitOf(view.duration - view.begun);
  const digits = clamp(Math.ceil(Math.log10(size / Math.max(resolution, 1))), 0, 9);
  return `${(time / size).toFixed(digits)} ${unit}`;
}

function inkOn(colour) {
  const [red, green, blue] = [1, 3, 5].map((at) => parseInt(colour.slice(at, at + 2), 16));
  return 0.299 * red + 0.587 * green + 0.114 * blue > 115 ? "#0b0e14" : "#ffffff";
}

/** Draws one moment of a timeline: `scene` has its view, range, colours and selection. */
class Painter {
  constructor(canvas, height, scene) {
    Object.assign(this, scene, { height, width: canvas.clientWidth });
    canvas.width = this.width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    this.pen = canvas.getContext("2d");
    this.pen.scale(devicePixelRatio, devicePixelRatio);
    this.pen.font = `11px ${this.colours.font}`;
    this.pen.textBaseline = "middle";
    this.scale = this.width / (this.to - this.from);
  }

  x(time) {
    return (time - this.from) * this.scale;
  }

  fill(colour, alpha, ...box) {
    Object.assign(this.pen, { fillStyle: colour, globalAlpha: alpha });
    this.pen.fillRect(...box);
  }

  ticks() {
    const least = Math.max(90 / this.scale, 1);
    const power = 10 ** Math.floor(Math.log10(least));
    const gap = [1, 2, 5, 10].find((factor) => factor * power >= least) * power;
    const first = Math.ceil(this.from / gap);
    const length = Math.floor(this.to / gap) - first + 1;
    return { gap, times: Array.from({ length }, (_, at) => (first + at) * gap) };
  }

  ruler() {
    const { gap, times } = this.ticks();
    for (const time of times) {
      const text = instant(time, this.view, gap);
      this.fill(this.colours.muted, 1, Math.round(this.x(time)), 4, 1, RULER);
      if (this.x(time) + 4 + this.pen.measureText(text).width > this.width) continue;
      this.pen.fillText(text, this.x(time) + 4, RULER / 2);
    }
    this.overlays();
  }

  track(rows) {
    for (const time of this.ticks().times) {
      this.fill(this.colours.muted, 0.15, Math.round(this.x(time)), 0, 1, this.height);
    }
    rows.forEach((row, at) => this.row(row, PADDING + at * ROW));
    this.overlays();
  }

  row(row, top) {
    const { pen, view } = this;
    for (let at = 0; at < row.start.length && row.start[at] <= this.to; at++) {
      const right = Math.min(this.x(row.start[at] + row.length[at]), this.width + 1);
      if (right < 0) continue;
      const left = Math.max(this.x(row.start[at]), -1);
      const width = right - left;
      const colour = view.categories[row.category[at]]?.[1] ?? this.colours.plain;
      const isMatch = this.highlighted?.[row.name[at]];
      const alpha = isMatch === false ? 0.15 : 1;
      // Widths stay true below a pixel, so that many short events do not look like a busy device.
      const drawn = width > 4 ? width - 1 : Math.max(width, isMatch ? 1.5 : 0.2);
      this.fill(colour, alpha, left, top, drawn, ROW - 1);
      const letters = Math.floor((width - 6) / LETTER);
      if (letters >= 3 && !row.merged) {
        const label = view.labels[row.name[at]] ?? view.names[row.name[at]];
        const text = label.length > letters ? `${label.slice(0, letters - 1)}…` : label;
        pen.fillStyle = alpha < 1 ? this.colours.ink : inkOn(colour);
        pen.fillText(text, left + 4, top + ROW / 2, width - 6);
      }
    }
    if (row.merged) this.hatch(top);
    if (this.selected?.row === row) this.outline(row, this.selected.at, top);
  }

  hatch(top) {
    Object.assign(this.pen, { strokeStyle: this.colours.card, globalAlpha: 0.8, lineWidth: 1.5 });
    this.pen.beginPath();
    for (let left = -ROW; left < this.width; left += 6) {
      this.pen.moveTo(left, top + ROW - 1);
      this.pen.lineTo(left + ROW, top);
    }
    this.pen.stroke();
  }

  outline(row, at, top) {
    const ends = [row.start[at], row.start[at] + row.length[at]];
    const [left, right] = ends.map((time) => clamp(this.x(time), -4, this.width + 4));
    Object.assign(this.pen, { strokeStyle: this.colours.ink, globalAlpha: 1, lineWidth: 2 });
    this.pen.strokeRect(left, top, Math.max(right - left, 1), ROW - 1);
  }

  /** Dims the time before the step's window, and marks the range that is being dragged. */
  overlays() {
    if (this.from < 0) {
      this.fill(this.colours.card, 0.3, 0, 0, Math.min(this.x(0), this.width), this.height);
      this.fill(this.colours.ink, 1, this.x(0), 0, 1, this.height);
    }
    if (this.dragged) {
      const [left, right] = this.dragged.map((time) => this.x(time));
      this.fill(this.colours.ink, 0.18, left, 0, right - left, this.height);
    }
  }
}
