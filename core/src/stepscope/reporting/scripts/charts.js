// Draws plotly's charts in the page's theme, and opens what a click on one points at.

import { BESIDE_A_SEARCH, openDetails } from "./address.js";
import { blocks, entities } from "./data.js";
import { parts } from "./dom.js";
import { goesToPaper, themeColours } from "./theme.js";

const CLEAR = "rgba(0,0,0,0)";
const NARROW = 440;
const LEGEND_ROW = 19;
const byTouch = matchMedia("(any-pointer: coarse)");

/** @type {Map<HTMLElement, string>} The ink that each chart is drawn in. */
const drawnIn = new Map();

/** @param {HTMLElement} root */
async function drawChart(root) {
  const { data, layout, links, links_by, steps } = /** @type {ChartData} */ (blocks[root.id]);
  const [colours, isNew, isNarrow] = [
    themeColours(),
    !drawnIn.has(root),
    root.clientWidth < NARROW,
  ];
  drawnIn.set(root, colours.ink);
  // Where the legend takes a row for each entry, that must not come out of the plot.
  const legend = layout.showlegend && isNarrow ? data.length * LEGEND_ROW : 0;
  root.style.height = `${layout.height + legend}px`;
  const themed = {
    ...layout,
    // A chart that can be dragged takes every touch, and the page would not scroll.
    ...((byTouch.matches || isNarrow) && { dragmode: false }),
    height: undefined,
    uirevision: "kept", // a new theme leaves the zoom as it is
    font: { family: colours.font, size: 12, color: colours.ink },
    paper_bgcolor: CLEAR,
    plot_bgcolor: CLEAR,
    hoverlabel: { ...layout.hoverlabel, bgcolor: colours.card, font: { color: colours.ink } },
    modebar: { bgcolor: colours.card, color: colours.muted, activecolor: colours.ink },
  };
  for (const one of data)
    if (one.type === "pie" && one.marker?.line) one.marker.line.color = colours.card;
  // Naming the buttons leaves out the one that uploads a chart.
  const modeBarButtons = [["zoomIn2d", "zoomOut2d", "resetScale2d"]];
  const tools =
    layout.xaxis && !layout.xaxis.fixedrange ? { modeBarButtons } : { displayModeBar: false };
  const chart = await Plotly.react(root, data, themed, {
    responsive: true,
    displaylogo: false,
    ...tools,
  });
  if (!isNew) return;
  // Plotly takes a swipe that scrolled the page for a click.
  let isSwipe = false;
  for (const type of ["pointerdown", "pointercancel"]) {
    root.addEventListener(type, () => {
      isSwipe = type === "pointercancel";
    });
  }
  chart.on("plotly_click", ({ points: [{ curveNumber, pointNumber }] }) => {
    const linked = links[curveNumber]?.[[pointNumber].flat()[links_by]] ?? null;
    const step = steps[[pointNumber].flat()[1 - links_by]];
    const more = step ? { ...BESIDE_A_SEARCH, find: null, step } : {};
    if (linked !== null && !isSwipe) openDetails(entities[linked], root, more);
  });
}

/** Lets each chart shrink to the paper's width, as there is no time to draw it anew. */
export function fitCharts() {
  for (const picture of parts(document, ".chart .main-svg", SVGSVGElement)) {
    const box = `0 0 ${picture.getAttribute("width")} ${picture.getAttribute("height")}`;
    if (goesToPaper()) picture.setAttribute("viewBox", box);
    else picture.removeAttribute("viewBox");
  }
}

/** Draws those that are shown, one at a time, so that the page answers in between. */
export async function drawCharts() {
  if (typeof Plotly === "undefined") return; // it is read last, and all are drawn then
  for (const root of parts(document, ".chart", HTMLElement)) {
    if (root.offsetParent === null || drawnIn.get(root) === themeColours().ink) continue;
    const drawn = drawChart(root);
    if (goesToPaper()) continue; // a printer does not wait
    await drawn;
    await new Promise((resume) => setTimeout(resume));
  }
}
