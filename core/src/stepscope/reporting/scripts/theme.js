// The light or dark theme, for what cannot take its colours from a style sheet. Paper is light.

import { part } from "./dom.js";
import { chooseTheme } from "./stored_theme.js";

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const onPaper = matchMedia("print");
const LIGHT = {
  ink: "#1a202b",
  muted: "#586173",
  card: "#ffffff",
  plain: "#dfe3ec",
  focus: "#5b34d6",
};
const DARK = {
  ink: "#e5e8ee",
  muted: "#a0a8b8",
  card: "#191d25",
  plain: "#3a4252",
  focus: "#b19bff",
};

/** @type {(() => void)[]} */
export const themeListeners = [];
let isPrinting = false;

function isDark() {
  const chosen = document.documentElement.dataset.theme;
  return chosen ? chosen === "dark" : prefersDark.matches;
}

export function goesToPaper() {
  return isPrinting || onPaper.matches;
}

/** @typedef {ReturnType<typeof themeColours>} Colours */
export function themeColours() {
  const font = getComputedStyle(document.body).fontFamily;
  return { ...(isDark() && !goesToPaper() ? DARK : LIGHT), font };
}

export function setUpTheme() {
  const toggle = part(document, "#theme", HTMLButtonElement);
  const changed = () => {
    toggle.setAttribute("aria-pressed", String(isDark()));
    for (const listener of themeListeners) listener();
  };
  toggle.addEventListener("click", () => {
    chooseTheme(isDark() ? "light" : "dark");
    changed();
  });
  for (const type of ["beforeprint", "afterprint"]) {
    addEventListener(type, () => {
      isPrinting = type === "beforeprint";
      changed();
    });
  }
  for (const query of [prefersDark, onPaper]) query.addEventListener("change", changed);
  changed();
}
