// Finds the timeline's events that match an entity or some words.

import { matcher } from "../words.js";
import { spanOf, TIER } from "./events.js";

/** @import { Bar, EventKind, Piece, Track, View } from "./events.js" */

const RECORDED = [TIER.schedule, TIER.collectives, TIER.device, TIER.host, TIER.python];
const ALL_TIERS = Object.values(TIER);

/** @typedef {[isMatch: boolean[], tiers: number[]]} Rule The kinds that match, and on which tracks. */

/** Returns the ways to match an entity, the most direct first. @param {Entity} sought @param {EventKind[]} kinds @returns {Rule[]} */
function rulesFor(sought, kinds) {
  /** @param {Entity} one */
  const isPart = (one) =>
    one === sought ||
    (sought.kind === "module" && one.kind === "module" && one.name.startsWith(`${sought.name}/`));
  const isIt = kinds.map(({ entity }) => entity === sought);
  const isInside = kinds.map(({ within }) => within.some(isPart));
  if (sought.kind === "finding") return [[isIt.map((one, at) => one || isInside[at]), RECORDED]];
  return [
    [isIt, RECORDED],
    [isInside, [TIER.device]],
    [isInside, [TIER.host]],
    [isInside, RECORDED],
    [isIt, ALL_TIERS],
  ];
}

/** @param {string} words @param {EventKind[]} kinds @returns {Rule[]} */
function rulesForWords(words, kinds) {
  const hasWords = matcher(words);
  const isMatch = kinds.map(({ entity }) => hasWords(`${entity.name}\n${entity.label}`));
  return [
    [isMatch, RECORDED],
    [isMatch, ALL_TIERS],
  ];
}

/** @param {Rule} rule @param {Track} track */
function holdsOn([isMatch, tiers], track) {
  return tiers.includes(track.tier) && [...track.kinds].some((kind) => isMatch[kind]);
}

/** Each thing counts once: an operator by its calls, and only if it has none by its kernels. */
export class Search {
  /** @param {Entity | string} sought @param {EventKind[]} kinds @param {View[]} views */
  constructor(sought, kinds, views) {
    const rules =
      typeof sought === "string" ? rulesForWords(sought, kinds) : rulesFor(sought, kinds);
    const tracks = views.flatMap((view) => view.pieces.flatMap((piece) => piece.tracks));
    this.sought = sought;
    this.rule = rules.find((rule) => tracks.some((track) => holdsOn(rule, track))) ?? rules[0];
    /** The kinds that are not dimmed, which include what a match launches. */
    this.isLit = kinds.map((_, at) => rules.some(([isMatch]) => isMatch[at]));
  }

  /** @param {Piece} piece */
  isIn(piece) {
    return piece.tracks.some((track) => holdsOn(this.rule, track));
  }

  /** Returns the matches on these tracks, in the order of time. @param {Track[]} tracks */
  matchesOn(tracks) {
    return tracks
      .filter((track) => holdsOn(this.rule, track))
      .flatMap((track) => this.onTrack(track))
      .sort((a, b) => spanOf(a).start - spanOf(b).start);
  }

  /** @param {Track} track */
  onTrack(track) {
    /** @type {Bar[]} */
    const bars = [];
    for (const row of track.rows.filter((one) => !one.merged)) {
      row.kind.forEach((kind, at) => {
        if (this.rule[0][kind]) bars.push({ row, at });
      });
    }
    if (typeof this.sought === "string" || track.tier < TIER.host) return bars;
    // A call inside another match is part of it.
    let reach = -Infinity;
    return bars
      .sort((a, b) => spanOf(a).start - spanOf(b).start)
      .filter((bar) => {
        const { start, end } = spanOf(bar);
        const isOutermost = start >= reach || end > reach;
        reach = Math.max(reach, end);
        return isOutermost;
      });
  }

  /** Tells whether thinning has taken out a match, as far as the page knows. @param {Piece} piece */
  lostSomeIn(piece) {
    return piece.dropped.some((kind) => this.rule[0][kind]);
  }
}
