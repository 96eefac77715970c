"use strict";

/** Children that are strings become text nodes. No script of ours writes HTML. */
function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

function button(attributes, onClick, ...children) {
  const made = element("button", { type: "button", ...attributes }, ...children);
  made.addEventListener("click", () => onClick(made));
  return made;
}

function swatch(colour) {
  return element("i", { class: "swatch", style: `background: ${colour}` });
}

function clamp(value, least, most) {
  return Math.min(Math.max(value, least), most);
}

/** Returns a test for texts that have each of the words, in any case. */
function matcher(query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  return (text) => words.every((word) => text.toLowerCase().includes(word));
}
