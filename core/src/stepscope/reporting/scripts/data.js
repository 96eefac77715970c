// The page's data, and links to its entities.

import { element, part } from "./dom.js";

/** @type {PageData} */
const pageData = JSON.parse(part(document, "#data", HTMLScriptElement).text);

export const blocks = pageData.blocks;

/** @type {Entity[]} */
export const entities = pageData.entities.map(([id, name, label]) => ({
  id,
  kind: id.split("-")[0],
  name,
  label: label ?? name,
}));

export const entityById = new Map(entities.map((one) => [one.id, one]));

const LONGEST_LABEL = 200;
const LONGEST_TIP = 2000;

/** Returns a link that opens an entity's details. @param {Entity} entity @param {string} [text] */
export function linkTo(entity, text = entity.label.slice(0, LONGEST_LABEL)) {
  const title = entity.name.slice(0, LONGEST_TIP);
  return element("a", { class: "name", href: `#?details=${entity.id}`, title }, text);
}
