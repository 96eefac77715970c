// Numbers in words, as Python's `wording` gives them, and the search for words in a text.

/** @type {[size: number, name: string][]} */
const UNITS = [
  [1e9, "s"],
  [1e6, "ms"],
  [1e3, "us"],
  [1, "ns"],
];

/** @param {number} value @param {number} least @param {number} most */
export function clamp(value, least, most) {
  return Math.min(Math.max(value, least), most);
}

/** @param {number} time */
function unitOf(time) {
  return UNITS.find(([size]) => Math.abs(time) >= size * 0.9995) ?? UNITS[3];
}

/** @param {number} time */
export function duration(time) {
  const [size, unit] = unitOf(time);
  const digits = Math.abs(time / size) < 9.995 ? 2 : Math.abs(time / size) < 99.95 ? 1 : 0;
  return time ? `${fixed(time / size, size > 1 ? digits : 0)} ${unit}` : "0";
}

/** Rounds an exact half to the even digit, as Python does. @param {number} value @param {number} digits */
function fixed(value, digits) {
  const isHalf = (value * 2 ** (digits + 1)) % 2 === 1;
  const below = Math.floor(value * 10 ** digits);
  return (isHalf && below % 2 === 0 ? below / 10 ** digits : value).toFixed(digits);
}

/**
 * Returns an instant in the unit of a whole span, with the digits that tell it from its neighbours.
 * @param {number} time @param {number} span @param {number} resolution
 */
export function instant(time, span, resolution) {
  const [size, unit] = unitOf(span);
  const digits = clamp(Math.ceil(Math.log10(size / Math.max(resolution, 1))), 0, 9);
  return `${(time / size).toFixed(digits).replace(/^-(?=[0.]+$)/, "")} ${unit}`;
}

/** @param {number} count */
export function amount(count) {
  return count.toLocaleString("en");
}

/**
 * Returns a test for texts that have each of the words, in any case.
 * @param {string} query
 * @returns {(text: string) => boolean}
 */
export function matcher(query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  return (text) => words.every((word) => text.toLowerCase().includes(word));
}
