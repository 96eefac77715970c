// The address holds the view, as in #kernels?details=kernel-3fa9c1: a section, and each part's state.

/** @typedef {Record<string, string | null>} Patch A null takes its key out. */

// Browsers refuse to change the address too often, so a zoom or a filter is written after a rest.
const REST_MS = 150;
// A new search in the timeline starts without the range and the event of the one before.
export const BESIDE_A_SEARCH = { search: null, from: null, to: null, pick: null };

/** @type {((state: URLSearchParams) => void)[]} */
const viewListeners = [];
let current = parsed(location.hash);
let resting = 0;

/** @param {string} hash */
function parsed(hash) {
  const [section, ...rest] = hash.slice(1).split("?");
  return { section, state: new URLSearchParams(rest.join("?")) };
}

function written() {
  const state = String(current.state);
  return `#${current.section}${state && `?${state}`}`;
}

/** @param {Patch} patch */
function patchState(patch) {
  for (const [key, value] of Object.entries(patch)) {
    if (value === null) current.state.delete(key);
    else current.state.set(key, value);
  }
}

function flush() {
  if (resting) history.replaceState(true, "", written());
  clearTimeout(resting);
  resting = 0;
}

function announce() {
  for (const listener of viewListeners) listener(current.state);
}

function scrollToSection() {
  const section = document.getElementById(current.section);
  if (!section?.matches("section")) return;
  // What was sought in the timeline, and the event found, must both be in sight.
  const timeline = current.state.has("find") ? section.querySelector(".timeline") : null;
  (timeline ?? section).scrollIntoView();
  const target = timeline?.querySelector(".viewport") ?? section;
  if (target instanceof HTMLElement && !current.state.has("details")) {
    target.focus({ preventScroll: true });
  }
}

/** Calls the listener with each view that the reader goes to. @param {(state: URLSearchParams) => void} listener */
export function onView(listener) {
  viewListeners.push(listener);
}

/** Writes a change that is shown already, with no step for Back. @param {Patch} patch @param {Element} source */
export function remember(patch, source) {
  if (!current.state.has("details")) current.section = source.closest("section")?.id ?? "";
  patchState(patch);
  clearTimeout(resting);
  resting = setTimeout(flush, REST_MS);
}

/** Goes to another view, which Back undoes. @param {Patch} patch @param {string} [section] */
export function go(patch, section = current.section) {
  flush();
  patchState(patch);
  current.section = section;
  if (written() !== location.hash) history.pushState(true, "", written());
  announce();
  flush();
}

/** @param {Entity} entity @param {Element} source @param {Patch} more */
export function openDetails(entity, source, more = {}) {
  go({ details: entity.id, ...more }, source.closest("main section")?.id);
}

/** A link's address has only what it changes. @param {MouseEvent} event */
function follow(event) {
  const link = event.target instanceof Element ? event.target.closest('a[href^="#"]') : null;
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const { section, state } = parsed(link.getAttribute("href") ?? "");
  const patch = {
    details: null,
    ...(state.has("find") && BESIDE_A_SEARCH),
    ...Object.fromEntries(state),
  };
  go(patch, section || link.closest("main section")?.id);
  if (section) scrollToSection();
}

export function followAddress() {
  const arrive = () => {
    clearTimeout(resting);
    resting = 0;
    current = parsed(location.hash);
    // The browser restores the scroll of a view that the reader has been to.
    const isKnown = history.state;
    announce();
    if (!isKnown) scrollToSection();
  };
  document.addEventListener("click", follow);
  addEventListener("popstate", arrive);
  arrive();
  history.replaceState(true, "");
}
