// What the timeline says of the event that the reader picked, with links to all that it is part of.

import { linkTo } from "../data.js";
import { button, element } from "../dom.js";
import { amount, duration, instant } from "../words.js";
import { callsByCollective, launchedIn, launchOf, spanOf, TIER } from "./events.js";

/** @import { Bar, EventKind, View } from "./events.js" */

/** @type {Record<string, string>} */
const WITHIN = {
  operator: "In",
  kernel: "Runs as",
  module: "Module",
  layer: "Layer",
  block: "Part of",
  collective: "Collective",
  finding: "Finding",
};

/** Returns an event's name and a line of facts. @param {Bar} bar @param {EventKind} kind @param {View} view */
export function describe(bar, { entity, category, remark }, view) {
  const [{ row, at }, { start, length }] = [bar, spanOf(bar)];
  const [wait, transfer] = [row.wait?.[at] ?? -1, row.transfer?.[at] ?? -1];
  const facts = [
    `${duration(length)} from ${instant(start, view.end - view.begun, length / 100)}`,
    wait >= 0 ? `waits ${duration(wait)}, transfers ${duration(transfer)}` : category?.[0],
    view.pieces.length > 1 && row.track.tier > TIER.schedule && `rank ${row.track.piece.rank}`,
    row.track.plane,
    row.track.name,
    remark,
  ];
  const name = row.merged ? `${amount(row.merged[at])} merged events` : entity.name;
  return { name, facts: facts.filter(Boolean).join(" · ") };
}

/** Returns the events that one leads to, each with the words for a button. @param {Bar} bar @param {View} view @returns {[string, Bar][]} */
export function leadsOf(bar, view) {
  const [launch, launched] = [launchOf(bar), launchedIn(bar)];
  if (launch) return [["Go to its launch", launch]];
  if (launched.length > 1)
    return [[`Go to the first of ${amount(launched.length)} that it launches`, launched[0]]];
  if (launched.length) return [["Go to what it launches", launched[0]]];
  const number = bar.row.collective?.[bar.at] ?? -1;
  const calls =
    number < 0 ? [] : callsByCollective(view.pieces.flatMap((piece) => piece.tracks)).get(number);
  /** @param {Bar} call */
  const waitOf = ({ row, at }) => row.wait?.[at] ?? -1;
  return (calls ?? [])
    .filter(({ row }) => row.track !== bar.row.track)
    .sort((a, b) => waitOf(a) - waitOf(b))
    .map((call) => {
      const waits =
        waitOf(call) > 0 ? ` waits ${duration(waitOf(call))}` : waitOf(call) ? "" : " came last";
      return [`Rank ${call.row.track.piece.rank}${waits}`, call];
    });
}

/** @param {Bar} bar @param {EventKind} kind @param {View} view @param {(bar: Bar) => void} goTo */
export function selectionOf(bar, kind, view, goTo) {
  const { name, facts } = describe(bar, kind, view);
  const links = Object.entries(WITHIN).flatMap(([one, label]) => {
    const own = kind.within.filter((entity) => entity.kind === one);
    const path = own.flatMap((entity, at) => [
      at ? (one === "operator" ? " › " : ", ") : " ",
      linkTo(entity),
    ]);
    return own.length
      ? [element("span", {}, element("span", { class: "aside" }, label), ...path)]
      : [];
  });
  const source = kind.source ? [element("span", { class: "aside" }, kind.source)] : [];
  const leads = leadsOf(bar, view).map(([words, next]) => button({}, () => goTo(next), words));
  return [
    element("b", {}, bar.row.merged ? name : linkTo(kind.entity, name)),
    element("p", { class: "aside" }, facts),
    element("p", { class: "within" }, ...links, ...source, ...leads),
  ];
}
