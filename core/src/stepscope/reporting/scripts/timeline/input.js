// Ties the timeline to the keyboard, the pointer and the address.

import { onView, openDetails, remember } from "../address.js";
import { blocks } from "../data.js";
import { parts } from "../dom.js";
import { themeListeners } from "../theme.js";
import { clamp } from "../words.js";
import { nearest } from "./events.js";
import { describe, leadsOf } from "./selection.js";
import { Timeline } from "./timeline.js";

const LEAST_DRAG = 4; // pixels
const NEAR_AN_EVENT = 2; // pixels

/** @param {Timeline} timeline @returns {Record<string, (() => void) | undefined>} */
function actionsOf(timeline) {
  /** @param {number} factor */
  const zoom = (factor) => () => timeline.zoom(factor);
  return {
    "+": zoom(0.5),
    "=": zoom(0.5),
    w: zoom(0.5),
    "-": zoom(2),
    s: zoom(2),
    a: () => timeline.move(-0.25),
    d: () => timeline.move(0.25),
    0: () => timeline.showAll(),
    arrowleft: () => timeline.selectBeside(-1),
    arrowright: () => timeline.selectBeside(1),
    arrowup: () => timeline.selectBelow(-1),
    arrowdown: () => timeline.selectBelow(1),
    enter: () => timeline.showSelected(0.25),
    n: () => timeline.stepThroughMatches(1),
    p: () => timeline.stepThroughMatches(-1),
    escape: () => {
      timeline.seek("");
      timeline.stage.viewport.focus({ preventScroll: true });
    },
    i: () =>
      timeline.selected && openDetails(timeline.kindOf(timeline.selected).entity, timeline.root),
    l: () => {
      const [lead] = timeline.selected ? leadsOf(timeline.selected, timeline.view) : [];
      if (lead) timeline.reveal(lead[1]);
    },
  };
}

/** @param {Timeline} timeline */
function listenToControls(timeline) {
  const { root, steps, words, boxes } = timeline;
  const [{ viewport }, actions] = [timeline.stage, actionsOf(timeline)];
  for (const one of parts(root, "[data-key]", HTMLElement)) {
    one.addEventListener("click", () => actions[one.dataset.key ?? ""]?.());
  }
  viewport.addEventListener("keydown", (event) => {
    const action = actions[event.key.toLowerCase()];
    const pressesButton = event.key === "Enter" && event.target !== viewport;
    const closesDetails =
      event.key === "Escape" && document.querySelector("#details:not([hidden])");
    if (!action || pressesButton || closesDetails || event.ctrlKey || event.metaKey || event.altKey)
      return;
    event.preventDefault();
    action();
  });
  steps.addEventListener("change", () => {
    timeline.open(
      timeline.views.find(({ step }) => String(step) === steps.value) ?? timeline.view,
      timeline.ranks,
    );
  });
  for (const box of boxes) {
    box.addEventListener("change", () => {
      timeline.open(
        timeline.view,
        boxes.filter((one) => one.checked).map((one) => Number(one.value)),
      );
    });
  }
  words.addEventListener("input", () => timeline.seek(words.value));
  words.addEventListener("keydown", (event) => {
    if (event.key === "Enter") timeline.stepThroughMatches(event.shiftKey ? -1 : 1);
  });
}

/** @param {Timeline} timeline */
function listenToPointer(timeline) {
  const { stage } = timeline;
  /** @type {PointerEvent | null} */
  let pressed = null;
  /** @param {MouseEvent} event */
  const timeAt = ({ clientX }) => {
    const { left, width } = stage.ruler.getBoundingClientRect();
    return timeline.from + clamp((clientX - left) / width, 0, 1) * (timeline.to - timeline.from);
  };
  /** @param {MouseEvent} event */
  const barUnder = (event) => {
    const row = stage.rowAt(event);
    const found = row && nearest(row, timeAt(event));
    return found &&
      found.away <= (NEAR_AN_EVENT * (timeline.to - timeline.from)) / stage.ruler.clientWidth
      ? found
      : null;
  };
  /** @param {PointerEvent} event */
  const draggedTo = (event) =>
    pressed && Math.abs(event.clientX - pressed.clientX) >= LEAST_DRAG
      ? [pressed, event].map(timeAt).sort((a, b) => a - b)
      : null;
  const release = () => {
    pressed = null;
    timeline.dragged = null;
    timeline.redraw();
  };
  /**
   * @template {keyof HTMLElementEventMap} Type
   * @param {Type} type
   * @param {(event: HTMLElementEventMap[Type], canvas: HTMLCanvasElement) => void} listener
   */
  const onCanvas = (type, listener) =>
    stage.viewport.addEventListener(
      type,
      (event) => event.target instanceof HTMLCanvasElement && listener(event, event.target),
      {
        passive: false,
      },
    );

  onCanvas("pointerdown", (event, canvas) => {
    if (event.button !== 0) return;
    pressed = event;
    canvas.setPointerCapture(event.pointerId);
  });
  onCanvas("pointermove", (event, canvas) => {
    timeline.dragged = draggedTo(event);
    if (pressed) return timeline.redraw();
    const bar = barUnder(event);
    canvas.title = bar
      ? Object.values(describe(bar, timeline.kindOf(bar), timeline.view)).join("\n")
      : "";
  });
  onCanvas("pointerup", (event) => {
    const range = draggedTo(event);
    if (range) timeline.show(range[0], range[1]);
    else if (pressed) timeline.select(barUnder(event), timeAt(event));
    release();
  });
  onCanvas("pointercancel", release);
  onCanvas("dblclick", () => timeline.showAll());
  // A plain turn of the wheel is left to scroll the page.
  onCanvas("wheel", (event, canvas) => {
    const sideways = event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY);
    if (event.ctrlKey || event.metaKey)
      timeline.zoom(Math.exp(clamp(event.deltaY, -50, 50) / 100), timeAt(event));
    else if (sideways) timeline.move((event.deltaX || event.deltaY) / canvas.clientWidth);
    else return;
    event.preventDefault();
  });
}

/** @param {Timeline} timeline */
function keepInAddress(timeline) {
  /** @type {string | null} */
  let kept = null;
  const keep = () => {
    const { state } = timeline;
    if (JSON.stringify(state) !== kept) remember(state, timeline.root);
    kept = JSON.stringify(state);
  };
  onView((state) => {
    const asked = JSON.stringify(
      Object.fromEntries(Object.keys(timeline.state).map((key) => [key, state.get(key)])),
    );
    if (asked === kept) return;
    kept = asked;
    timeline.restore(state);
    keep();
  });
  // These reach the root after the controls have acted on them.
  for (const type of ["click", "change", "input", "keydown", "pointerup", "dblclick", "wheel"]) {
    timeline.root.addEventListener(type, keep, { passive: true });
  }
}

/** @param {HTMLElement} root */
export function setUpTimeline(root) {
  const timeline = new Timeline(root, /** @type {TimelineData} */ (blocks[root.id]));
  listenToControls(timeline);
  listenToPointer(timeline);
  keepInAddress(timeline);
  for (const scrolled of [window, timeline.stage.viewport])
    scrolled.addEventListener("scroll", () => timeline.redraw());
  new ResizeObserver(() => timeline.redraw()).observe(timeline.stage.viewport);
  themeListeners.push(() => timeline.paint()); // at once, as a printer waits for no frame
}
