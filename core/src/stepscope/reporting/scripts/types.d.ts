// The data that Python puts into the page. Times are in nanoseconds, and an entity is its number.

type EntityNumber = number;

interface PageData {
  blocks: Record<string, unknown>;
  entities: [id: string, name: string, label?: string][];
}

interface Entity {
  id: string;
  kind: string;
  name: string;
  label: string;
}

type Plain = string | [value: number | string, text: string];
type Cell = null | Plain | { to: EntityNumber; as?: Plain };

interface Column {
  name: string;
  label: string;
  kind: "number" | "text" | "prose";
  colour: string | null;
  unseen: boolean;
  absent: string;
}

interface GridData {
  title: string;
  over: string;
  columns: Column[];
  rows: Cell[][];
  depths: number[] | null;
  subjects: [column: string, title: string][];
  has_facts: boolean;
  is_cut: boolean;
}

type RelationRow = [to: EntityNumber | string, calls: number, host: number, device: number];

interface RelationsData {
  records: {
    entity: EntityNumber;
    title: string | null;
    rank: number;
    lists: [title: string, rows: RelationRow[]][];
  }[];
  over: Record<number, string>;
  is_cut: boolean;
}

interface ChartData {
  data: { type?: string; marker?: { line?: { color?: string } } }[];
  layout: {
    height: number;
    showlegend?: boolean;
    hoverlabel?: object;
    xaxis?: { fixedrange?: boolean };
  };
  links: (EntityNumber | null)[][];
  links_by: number;
  steps: string[];
}

interface PlotlyChart extends HTMLElement {
  on(
    name: "plotly_click",
    listener: (event: {
      points: { curveNumber: number; pointNumber: number | number[] }[];
    }) => void,
  ): void;
}

declare const Plotly: {
  react(root: HTMLElement, data: object[], layout: object, config: object): Promise<PlotlyChart>;
};

/** One row of a track, as a column for each field. A column has -1 where an event lacks it. */
interface RowData {
  start: number[]; // each since the one before
  length: number[];
  kind: number[];
  merged?: number[];
  launch?: number[]; // counts the events of the piece
  wait?: number[];
  transfer?: number[];
  collective?: number[];
}

interface TrackData {
  plane: string;
  name: string;
  tier: number;
  folded: boolean;
  rows: RowData[];
}

/** One rank in one step. */
interface PieceData {
  rank: number;
  thinning: string | null;
  dropped: number[]; // the kinds that have events in merged blocks too
  tracks: TrackData[];
}

interface ViewData {
  step: number;
  entity: EntityNumber;
  begun: number;
  end: number;
  path: [category: number, share: string][];
  pieces: PieceData[];
}

interface Lane {
  rank: number;
  entity: EntityNumber;
  open: boolean;
  title: string;
  doubt: string | null;
}

type Category = [name: string, colour: string, isWait: boolean];

interface TimelineData {
  lanes: Lane[];
  views: ViewData[];
  kinds: [EntityNumber, category: number, within: EntityNumber[], remark: number, source: number][];
  texts: (string | null)[];
  categories: (Category | null)[];
}
