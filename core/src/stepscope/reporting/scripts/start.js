// Brings the page's blocks to life, and ties each one's state to the address.

import { followAddress, onView, remember } from "./address.js";
import { drawCharts, fitCharts } from "./charts.js";
import { blocks } from "./data.js";
import { setUpDetails } from "./details.js";
import { parts } from "./dom.js";
import { Grid } from "./grid.js";
import { setUpTheme, themeListeners } from "./theme.js";
import { setUpTimeline } from "./timeline/input.js";

/** @param {HTMLElement} root */
function setUpGrid(root) {
  const grid = new Grid(root, /** @type {GridData} */ (blocks[root.id]));
  const [filter, sort] = [`${root.id}.filter`, `${root.id}.sort`];
  grid.onChange = () =>
    remember({ [filter]: grid.filter.value || null, [sort]: grid.order || null }, root);
  onView((state) => {
    grid.restore(state.get(filter) ?? "", state.get(sort) ?? "");
    if (state.has(filter) || state.has(sort))
      root.closest("details")?.toggleAttribute("open", true);
  });
}

/** @param {HTMLElement} root */
function setUpSwitch(root) {
  const choices = parts(root, ":scope > .choices input", HTMLInputElement);
  const key = choices[0].name;
  /** @param {number} chosen */
  const show = (chosen) => {
    choices[chosen].checked = true;
    for (const [at, option] of parts(root, ":scope > .option", HTMLElement).entries())
      option.hidden = at !== chosen;
  };
  for (const [at, choice] of choices.entries()) {
    choice.addEventListener("change", () => {
      show(at);
      drawCharts();
      remember({ [key]: at ? choice.value : null }, root);
    });
  }
  onView((state) => {
    const chosen = Math.max(
      choices.findIndex((one) => one.value === state.get(key)),
      0,
    );
    if (choices[chosen].checked) return;
    show(chosen);
    drawCharts();
  });
}

setUpTheme();
for (const root of parts(document, ".grid", HTMLElement)) setUpGrid(root);
for (const root of parts(document, ".switch", HTMLElement)) setUpSwitch(root);
for (const root of parts(document, ".timeline", HTMLElement)) setUpTimeline(root);
setUpDetails();
followAddress();

addEventListener("load", async () => {
  themeListeners.push(drawCharts, fitCharts);
  await drawCharts();
  document.body.dataset.ready = "";
});
