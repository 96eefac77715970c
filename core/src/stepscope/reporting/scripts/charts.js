const CLEAR = "rgba(0,0,0,0)";
const NARROW = 440;
const LEGEND_ROW = 19;

function drawChart(root, { data, layout }) {
  const colours = themeColours();
  const zooms = layout.xaxis && !layout.xaxis.fixedrange;
  // Where the legend takes a row for each entry, that must not come out of the plot.
  const legend = layout.showlegend && root.clientWidth < NARROW ? data.length * LEGEND_ROW : 0;
  root.style.height = `${layout.height + legend}px`;
  const themed = {
    ...layout,
    height: undefined,
    uirevision: "kept", // a new theme leaves the zoom as it is
    font: { family: colours.font, size: 12, color: colours.ink },
    paper_bgcolor: CLEAR,
    plot_bgcolor: CLEAR,
    hoverlabel: { ...layout.hoverlabel, bgcolor: colours.card, font: { color: colours.ink } },
    modebar: { bgcolor: colours.card, color: colours.muted, activecolor: colours.ink },
  };
  for (const one of data) if (one.type === "pie" && one.marker?.line) one.marker.line.color = colours.card;
  // Naming the buttons leaves out the one that uploads a chart.
  const modeBarButtons = [["zoomIn2d", "zoomOut2d", "resetScale2d"]];
  const tools = zooms ? { modeBarButtons } : { displayModeBar: false };
  return Plotly.react(root, data, themed, { responsive: true, displaylogo: false, ...tools });
}

/** Draws those that are shown, one at a time, so that the page answers in between. */
async function drawCharts(within, figures) {
  for (const root of within.querySelectorAll(".chart")) {
    if (root.offsetParent === null) continue;
    await drawChart(root, figures[root.id]);
    await new Promise((resume) => setTimeout(resume));
  }
}

function setUpSwitch(root, figures) {
  const options = root.querySelectorAll(":scope > .option");
  root.querySelector(".choices").addEventListener("change", ({ target }) => {
    options.forEach((option, at) => (option.hidden = at !== Number(target.value)));
    if (window.Plotly) drawCharts(root, figures);
  });
}
