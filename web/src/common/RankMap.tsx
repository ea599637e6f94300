// Every rank as a cell, in a tile for its node.

import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { blankCanvas, type Hint, Tooltip, useSize } from "./parts";
import { Ranks } from "./ranks";
import { type Palette, usePalette } from "./theme";
import { counted, shortened } from "./units";

export interface Group {
  ranks: Ranks;
  colour: string;
  /** Follows "rank 3". */
  label: string;
}

export interface Host {
  name: string;
  ranks: Ranks;
}

/** Beyond any real job. A report from elsewhere may claim more. */
export const MOST_RANKS = 1 << 22;
const CELLS = [34, 26, 18, 13, 9, 6, 4, 3, 2, 1];
const NUMBERED_FROM = 26;
const NAMED_FROM = 9;
/** A group with at most so many ranks gets rings around cells that are too small to be noticed. */
const MOST_RINGS = 24;

interface Layout {
  cell: number;
  columns: number;
  tilesAcross: number;
  tile: { width: number; height: number; top: number };
  height: number;
}

function layoutWith(cell: number, hosts: readonly Host[], width: number): Layout {
  const fullest = hosts.reduce((most, host) => Math.max(most, host.ranks.count), 1);
  const isNamed = cell >= NAMED_FROM;
  const [gap, top] = [isNamed ? 16 : Math.max(cell, 2), isNamed && hosts[0]?.name ? 18 : 0];
  // Powers of two line up with how programs split their domains.
  const fitting = 2 ** Math.floor(Math.log2(Math.max(width / cell, 1)));
  const compact = fullest <= 8 ? fullest : 2 ** Math.ceil(Math.log2(fullest) / 2 + 0.5);
  const columns = Math.min(fullest, fitting, hosts.length > 1 ? compact : Infinity);
  const tile = {
    width: Math.max(columns * cell, top ? 72 : 0) + gap,
    height: Math.ceil(fullest / columns) * cell + top + (isNamed ? 8 : gap),
    top,
  };
  const tilesAcross = Math.max(1, Math.floor((width + gap) / tile.width));
  return { cell, columns, tilesAcross, tile, height: Math.ceil(hosts.length / tilesAcross) * tile.height };
}

function corner({ tile, tilesAcross }: Layout, host: number): [number, number] {
  return [(host % tilesAcross) * tile.width, Math.floor(host / tilesAcross) * tile.height + tile.top];
}

function rankAt(layout: Layout, hosts: readonly Host[], x: number, y: number) {
  const across = Math.floor(x / layout.tile.width);
  const index = Math.floor(y / layout.tile.height) * layout.tilesAcross + across;
  const [[left, top], host] = [corner(layout, index), hosts[index]];
  const [column, row] = [Math.floor((x - left) / layout.cell), Math.floor((y - top) / layout.cell)];
  if (!host || across >= layout.tilesAcross || column >= layout.columns || row < 0) return undefined;
  let place = row * layout.columns + column;
  for (const [first, last] of host.ranks.spans) {
    if (place <= last - first) return { rank: first + place, host };
    place -= last - first + 1;
  }
  return undefined;
}

interface Props {
  hosts: readonly Host[];
  /** The first that has a rank gives its colour. */
  groups: readonly Group[];
  picked?: number;
  /** The others are faded. */
  lit?: Ranks;
  tallest?: number;
  onPick: (rank: number, event: MouseEvent) => void;
}

/** Around a cell. That of the picked rank has no colour of its own. */
interface Ring {
  x: number;
  y: number;
  colour?: string;
  rank: number;
  host: Host;
}

function draw(pen: CanvasRenderingContext2D, layout: Layout, props: Omit<Props, "onPick">, palette: Palette) {
  const { hosts, groups, picked, lit } = props;
  const { cell, columns } = layout;
  const side = cell - (cell >= 18 ? 3 : cell >= 4 ? 1 : 0);
  const groupOf = new Int32Array(hosts.reduce((end, host) => Math.max(end, host.ranks.end), 0)).fill(-1);
  for (const [index, group] of [...groups.entries()].reverse()) {
    for (const [first, last] of group.ranks.spans) groupOf.fill(index, first, last + 1);
  }
  const [colours, unknown] = [groups.map((it) => palette(it.colour)), palette("hue-none")];
  const rings: Ring[] = [];
  const looksAlike = (rank: number, next: number) =>
    groupOf[next] === groupOf[rank] && next !== picked && lit?.has(next) === lit?.has(rank);
  const paint = (rank: number, x: number, y: number, group: Group | undefined, colour: string) => {
    pen.fillStyle = colour;
    pen.beginPath();
    // A rank at fault is round, so that it does not differ by colour alone.
    pen.roundRect(x, y, side, side, group?.colour === "fault" ? side / 2 : side / 6);
    pen.fill();
    if (cell < NUMBERED_FROM) return;
    pen.fillStyle = palette(group ? `on-${group.colour}` : "faint") || "#10151c";
    pen.fillText(`${rank}`, x + side / 2, y + side / 2 + 0.5, side - 4);
  };
  pen.textBaseline = "middle";
  pen.font = `500 11px ${palette("sans")}`;
  hosts.forEach((host, index) => {
    const [left, top] = corner(layout, index);
    if (layout.tile.top) {
      [pen.fillStyle, pen.textAlign, pen.globalAlpha] = [palette("faint"), "left", 1];
      pen.fillText(shortened(host.name, Math.floor((layout.tile.width - 8) / 6.5)), left, top - 9);
    }
    pen.textAlign = "center";
    let [place, current] = [0, ""];
    for (const [first, last] of host.ranks.spans) {
      for (let rank = first; rank <= last; ) {
        const [x, y] = [left + (place % columns) * cell, top + Math.floor(place / columns) * cell];
        const number = groupOf[rank] ?? -1;
        const [group, colour] = [groups[number], colours[number] ?? unknown];
        const isRare = group !== undefined && group.ranks.count <= MOST_RINGS;
        // Cells that touch and look alike are one rectangle.
        const room = side < cell || isRare ? 1 : Math.min(last - rank + 1, columns - (place % columns));
        let length = 1;
        while (length < room && looksAlike(rank, rank + length)) length++;
        if (lit) pen.globalAlpha = lit.has(rank) ? 1 : 0.35;
        if (cell >= NAMED_FROM) paint(rank, x, y, group, colour);
        else {
          if (colour !== current) pen.fillStyle = current = colour;
          pen.fillRect(x, y, side * length, side);
          if (isRare && rings.length < 8 * MOST_RINGS) rings.push({ x, y, colour, rank, host });
        }
        if (rank === picked) rings.push({ x, y, rank, host });
        place += length;
        rank += length;
      }
    }
  });
  [pen.globalAlpha, pen.lineWidth] = [1, 2];
  for (const { x, y, colour } of rings) {
    const reach = cell >= NAMED_FROM ? 0.5 : 6;
    pen.beginPath();
    pen.roundRect(
      x - reach,
      y - reach,
      side + 2 * reach,
      side + 2 * reach,
      cell >= NAMED_FROM ? side / 5 : 99,
    );
    for (const [width, stroke] of colour
      ? [[6, palette("card")] as const, [3, colour] as const]
      : [[2, palette("text")] as const]) {
      [pen.lineWidth, pen.strokeStyle] = [width, stroke];
      pen.stroke();
    }
  }
  return rings.filter((it) => it.colour);
}

/** Room for the rings of cells at the edge. */
const MARGIN = 8;

export function RankMap(props: Props) {
  const { groups, picked, lit, tallest = 520, onPick } = props;
  const [box, { width }] = useSize<HTMLDivElement>();
  const canvas = useRef<HTMLCanvasElement>(null);
  const rings = useRef<Ring[]>([]);
  const [hint, setHint] = useState<Hint>();
  const palette = usePalette();
  const hosts = useMemo(
    () => props.hosts.map((host) => ({ ...host, ranks: host.ranks.within(Ranks.below(MOST_RANKS)) })),
    [props.hosts],
  );
  const layout = useMemo(() => {
    const layouts = CELLS.filter((cell) => cell <= tallest / 5).map((cell) =>
      layoutWith(cell, hosts, width - 2 * MARGIN),
    );
    return layouts.find((it) => it.height <= tallest) ?? layoutWith(1, hosts, width - 2 * MARGIN);
  }, [hosts, width, tallest]);
  useLayoutEffect(() => {
    const pen = blankCanvas(canvas.current, width, Math.min(layout.height, 8000) + MARGIN);
    pen?.translate(MARGIN, MARGIN);
    rings.current = pen ? draw(pen, layout, { hosts, groups, picked, lit }, palette) : [];
  }, [layout, width, hosts, groups, picked, lit, palette]);

  const under = (event: MouseEvent) => {
    const [x, y] = [event.offsetX - MARGIN, event.offsetY - MARGIN];
    const isTiny = layout.cell < 4;
    return (
      rings.current.find((it) => isTiny && Math.hypot(it.x - x, it.y - y) < MARGIN) ??
      rankAt(layout, hosts, x, y)
    );
  };
  const hover = (event: MouseEvent) => {
    const found = under(event);
    if (!found) return setHint(undefined);
    const { rank, host } = found;
    const label = groups.find((group) => group.ranks.has(rank))?.label ?? "";
    setHint({ event, lines: [`rank ${rank}${host.name && ` on ${host.name}`}`, label] });
  };
  const count = hosts.reduce((sum, host) => sum + host.ranks.count, 0);
  return (
    <div ref={box} class="rank-map">
      <canvas
        ref={canvas}
        aria-label={`A map of ${counted(count, "rank")} on ${counted(hosts.length, "node")}`}
        onMouseMove={hover}
        onMouseLeave={() => setHint(undefined)}
        onClick={(event) => {
          const found = under(event);
          if (found) onPick(found.rank, event);
        }}
      />
      <Tooltip hint={hint} />
    </div>
  );
}
