const LEAST_DRAG = 4;

function timelineKeys(timeline) {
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
    enter: () => timeline.showSelected(),
  };
}

function listenToKeys(timeline, root, viewport) {
  const keys = timelineKeys(timeline);
  for (const one of root.querySelectorAll("[data-key]")) {
    one.addEventListener("click", keys[one.dataset.key]);
  }
  viewport.addEventListener("keydown", (event) => {
    const action = keys[event.key.toLowerCase()];
    const pressesButton = event.key === "Enter" && event.target !== viewport;
    if (!action || pressesButton || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  });
}

function listenToPointer(timeline, viewport) {
  let pressed = null;
  const isDrag = (event) => pressed && Math.abs(event.clientX - pressed.clientX) >= LEAST_DRAG;
  const range = (event) =>
    [pressed, event].map((one) => timeline.timeAt(one.clientX)).sort((a, b) => a - b);
  const release = () => {
    pressed = timeline.dragged = null;
    timeline.redraw();
  };
  const onCanvas = (type, listener) =>
    viewport.addEventListener(type, (event) => event.target.matches("canvas") && listener(event), {
      passive: false,
    });

  onCanvas("pointerdown", (event) => {
    if (event.button !== 0) return;
    pressed = event;
    event.target.setPointerCapture(event.pointerId);
  });
  onCanvas("pointermove", (event) => {
    if (isDrag(event)) {
      timeline.dragged = range(event);
      timeline.redraw();
    } else {
      const found = timeline.eventAt(event);
      event.target.title = found ? timeline.describe(found).join("\n") : "";
    }
  });
  onCanvas("pointerup", (event) => {
    if (isDrag(event)) timeline.show(...range(event));
    else if (pressed) timeline.select(timeline.eventAt(event));
    release();
  });
  onCanvas("pointercancel", release);
  onCanvas("dblclick", () => timeline.showAll());
  // A plain turn of the wheel is left to scroll the page.
  onCanvas("wheel", (event) => {
    const sideways = event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY);
    if (event.ctrlKey || event.metaKey) {
      timeline.zoom(Math.exp(clamp(event.deltaY, -50, 50) / 100), timeline.timeAt(event.clientX));
    } else if (sideways) {
      timeline.move((event.deltaX || event.deltaY) / event.target.clientWidth);
    } else return;
    event.preventDefault();
  });
}
