// The theme that the reader chose. A browser may refuse to store it, and it then lasts until a reload.

const THEME_KEY = "stepscope.theme";

export function restoreTheme() {
  try {
    const theme = localStorage.getItem(THEME_KEY);
    if (theme) document.documentElement.dataset.theme = theme;
  } catch {}
}

/** @param {"light" | "dark"} theme */
export function chooseTheme(theme) {
  document.documentElement.dataset.theme = theme;
  try {
    localStorage.setItem(THEME_KEY, theme);
  } catch {}
}
