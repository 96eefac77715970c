const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const themeListeners = [];

function isDark() {
  const chosen = document.documentElement.dataset.theme;
  return chosen ? chosen === "dark" : prefersDark.matches;
}

/** The colours that charts and canvases cannot take from a style sheet. */
function themeColours() {
  const computed = (selector) => getComputedStyle(document.querySelector(selector));
  return {
    ink: computed("body").color,
    muted: computed("footer").color,
    card: computed(".bar").backgroundColor,
    font: computed("body").fontFamily,
    plain: isDark() ? "#3a4252" : "#dfe3ec",
  };
}

function setUpTheme(toggle) {
  const changed = () => {
    toggle.setAttribute("aria-pressed", isDark());
    for (const listener of themeListeners) listener();
  };
  toggle.addEventListener("click", () => {
    document.documentElement.dataset.theme = isDark() ? "light" : "dark";
    changed();
  });
  prefersDark.addEventListener("change", changed);
  changed();
}
