// Runs before the first paint, so that a dark page does not flash white.

import { restoreTheme } from "./stored_theme.js";

restoreTheme();
