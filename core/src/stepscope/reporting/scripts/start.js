const pageData = JSON.parse(document.getElementById("data").textContent);

setUpTheme(document.getElementById("theme"));
for (const root of document.querySelectorAll(".grid")) new Grid(root, pageData[root.id]);
for (const root of document.querySelectorAll(".timeline")) new Timeline(root, pageData[root.id]);
for (const root of document.querySelectorAll(".switch")) setUpSwitch(root, pageData);

addEventListener("load", async () => {
  themeListeners.push(() => drawCharts(document, pageData));
  await drawCharts(document, pageData);
  document.body.dataset.ready = "";
});
