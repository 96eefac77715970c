// The timeline's events: unpacked from the page's data, and found by time, launch or collective.

import { entities } from "../data.js";

/** What a track holds, as Python's `Tier` numbers it. */
export const TIER = {
  path: 0,
  schedule: 1,
  collectives: 2,
  device: 3,
  host: 4,
  python: 5,
  echo: 6,
};

/**
 * @typedef {RowData & { first: number, track: Track }} Row `first` counts the piece's events before it.
 * @typedef {Omit<TrackData, "rows"> & { rows: Row[], kinds: Set<number>, piece: Piece }} Track
 * @typedef {Omit<PieceData, "tracks"> & { tracks: Track[] }} Piece
 * @typedef {Omit<ViewData, "pieces"> & { pieces: Piece[] }} View
 * @typedef {{ row: Row, at: number }} Bar One event.
 * @typedef {{ entity: Entity, category: Category | null, within: Entity[], remark: string | null, source: string | null }} EventKind
 */

/** @param {TimelineData} data @returns {EventKind[]} */
export function kindsOf({ kinds, categories, texts }) {
  return kinds.map(([entity, category, within, remark, source]) => ({
    entity: entities[entity],
    category: categories[category],
    within: within.map((one) => entities[one]),
    remark: texts[remark],
    source: texts[source],
  }));
}

/** @param {PieceData} data */
export function unpacked(data) {
  /** @type {Piece} */
  const piece = { ...data, tracks: [] };
  let first = 0;
  for (const one of data.tracks) {
    /** @type {Track} */
    const track = { ...one, rows: [], kinds: new Set(), piece };
    for (const row of one.rows) {
      for (let at = 1; at < row.start.length; at++) row.start[at] += row.start[at - 1];
      for (const kind of row.kind) track.kinds.add(kind);
      track.rows.push({ ...row, first, track });
      first += row.start.length;
    }
    piece.tracks.push(track);
  }
  return piece;
}

/** @param {Bar} bar */
export function spanOf({ row, at }) {
  return { start: row.start[at], end: row.start[at] + row.length[at], length: row.length[at] };
}

/** Returns how many of the row's events start by this time. @param {Row} row @param {number} time */
export function startedBy(row, time) {
  let [low, high] = [0, row.start.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (row.start[middle] <= time) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** Returns the row's event that is nearest to a time, and how far `away` it is. @param {Row} row @param {number} time */
export function nearest(row, time) {
  const next = startedBy(row, time);
  const [before, after] = [Math.max(next - 1, 0), Math.min(next, row.start.length - 1)].map(
    (at) => {
      const { start, end } = spanOf({ row, at });
      return { row, at, away: Math.max(start - time, time - end, 0) };
    },
  );
  return after.away < before.away ? after : before;
}

/** @param {Piece} piece @param {number} number @returns {Bar | null} */
export function barAt(piece, number) {
  for (const track of piece.tracks) {
    const row = track.rows.find(
      ({ first, start }) => first <= number && number < first + start.length,
    );
    if (row) return { row, at: number - row.first };
  }
  return null;
}

/** @param {Bar} bar */
export function launchOf({ row, at }) {
  return barAt(row.track.piece, row.launch?.[at] ?? -1);
}

/** Returns the device work that was launched within a host event, earliest first. @param {Bar} bar */
export function launchedIn(bar) {
  const [{ track }, { start, end }] = [bar.row, spanOf(bar)];
  if (track.tier !== TIER.host) return [];
  const inside = track.rows.slice(track.rows.indexOf(bar.row)).map((row) => ({
    least: row.first + startedBy(row, start - 1),
    beyond: row.first + startedBy(row, Math.max(end - 1, start)),
  }));
  /** @type {Bar[]} */
  const found = [];
  for (const row of track.piece.tracks.flatMap((one) => one.rows)) {
    row.launch?.forEach((launch, at) => {
      if (inside.some(({ least, beyond }) => least <= launch && launch < beyond))
        found.push({ row, at });
    });
  }
  return found.sort((a, b) => spanOf(a).start - spanOf(b).start);
}

/** Returns the calls of each collective on these tracks, by its number. @param {Track[]} tracks */
export function callsByCollective(tracks) {
  /** @type {Map<number, Bar[]>} */
  const found = new Map();
  for (const row of tracks.flatMap((track) => track.rows)) {
    row.collective?.forEach((number, at) => {
      if (number >= 0) found.set(number, [...(found.get(number) ?? []), { row, at }]);
    });
  }
  return found;
}
