// A table of numbers as colours. What is not finite has a colour outside the scale, and a mark.

import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { blankCanvas, type Hint, Swatch, Tooltip, useSize } from "./parts";
import { type Palette, usePalette } from "./theme";
import { rounded } from "./units";

export interface Grid {
  rows: number;
  columns: number;
  /** Row by row. Undefined where there is none. */
  values: ArrayLike<number | undefined>;
}

export interface Cell {
  row: number;
  column: number;
}

/** Viridis, whose lightness rises evenly, at nine points. */
const SCALE = [0x440154, 0x472d7b, 0x3b528b, 0x2c728e, 0x21918c, 0x28ae80, 0x5ec962, 0xaddc30, 0xfde725];
const SHADES = Array.from({ length: 129 }, (_, step) => {
  const [from = 0, to = from, part] = [SCALE[step >> 4], SCALE[(step >> 4) + 1], (step & 15) / 16];
  const mixed = (shift: number) =>
    Math.round(((from >> shift) & 255) * (1 - part) + ((to >> shift) & 255) * part);
  return `rgb(${mixed(16)} ${mixed(8)} ${mixed(0)})`;
});
const MOST_RINGS = 40;
/** Positive values that span a larger factor get a logarithmic scale. */
const WIDE = 1e4;

export function scaleOf({ values }: Pick<Grid, "values">) {
  let [low, high, nans, infinities] = [Infinity, -Infinity, 0, 0];
  for (let index = 0; index < values.length; index++) {
    const value = values[index];
    if (value === undefined) continue;
    if (Number.isFinite(value)) [low, high] = [Math.min(low, value), Math.max(high, value)];
    else if (Number.isNaN(value)) nans++;
    else infinities++;
  }
  const isLogarithmic = low > 0 && high / low > WIDE;
  const warp = isLogarithmic ? Math.log : (value: number) => value / 2;
  const share = (value: number) => (high > low ? (warp(value) - warp(low)) / (warp(high) - warp(low)) : 0.5);
  return { low, high, nans, infinities, isLogarithmic, share };
}

type Scale = ReturnType<typeof scaleOf>;

function draw(
  pen: CanvasRenderingContext2D,
  grid: Grid,
  scale: Scale,
  [width, height]: [number, number],
  palette: Palette,
) {
  const [across, down] = [width / grid.columns, height / grid.rows];
  const [nan, infinite] = [palette("nan"), palette("infinite")];
  const hasText = across >= 54 && down >= 17;
  const gap = Math.min(across, down) >= 12 ? 1 : 0;
  const broken: [x: number, y: number, colour: string][] = [];
  [pen.font, pen.textAlign, pen.textBaseline] = [`11px ${palette("mono")}`, "center", "middle"];
  for (let index = 0; index < grid.rows * grid.columns; index++) {
    const value = grid.values[index];
    if (value === undefined) continue;
    const [column, row] = [index % grid.columns, Math.floor(index / grid.columns)];
    const [x, y] = [Math.round(column * across), Math.round(row * down)];
    const shade = Number.isFinite(value) ? Math.round(scale.share(value) * 128) : -1;
    const colour = SHADES[shade] ?? (Number.isNaN(value) ? nan : infinite);
    pen.fillStyle = colour;
    pen.fillRect(
      x,
      y,
      Math.max(1, Math.round((column + 1) * across) - x - gap),
      Math.max(1, Math.round((row + 1) * down) - y - gap),
    );
    if (shade < 0) broken.push([x + (across - gap) / 2, y + (down - gap) / 2, colour]);
    if (!hasText) continue;
    pen.fillStyle = shade > 72 || colour === infinite ? "#10151c" : "#fff";
    pen.fillText(rounded(value, across >= 66 ? 5 : 3), x + across / 2, y + down / 2, across - 6);
  }
  if (hasText) return;
  const reach = Math.min(across, down, 20) / 4;
  for (const [x, y, colour] of broken) {
    pen.beginPath();
    if (reach >= 2) {
      for (const side of [reach, -reach]) {
        pen.moveTo(x - reach, y - side);
        pen.lineTo(x + reach, y + side);
      }
    } else if (broken.length <= MOST_RINGS) {
      pen.arc(x, y, 9, 0, 2 * Math.PI);
    } else {
      // So many make a region, which a texture sets off.
      if ((Math.floor(x / 3) + Math.floor(y / 3)) % 3 === 0) pen.rect(x, y, 0.1, 0.1);
    }
    [pen.strokeStyle, pen.lineWidth] = ["#fff", reach < 2 && broken.length <= MOST_RINGS ? 5 : 1.5];
    pen.stroke();
    if (pen.lineWidth < 5) continue;
    [pen.strokeStyle, pen.lineWidth] = [colour, 2.5];
    pen.stroke();
  }
}

interface Props {
  grid: Grid;
  /** Without it, the map fills the height that its parent gives it. */
  height?: number;
  rowName: (row: number) => string;
  columnName: (column: number) => string;
  describe: (cell: Cell) => string[];
  /** A click gives one cell twice, and a drag two corners. */
  onPick?: (from: Cell, to: Cell) => void;
}

export function HeatMap({ grid, height: fixed, rowName, columnName, describe, onPick }: Props) {
  const [box, { width, height }] = useSize<HTMLDivElement>();
  const canvas = useRef<HTMLCanvasElement>(null);
  const [hint, setHint] = useState<Hint & { cell: Cell }>();
  const [start, setStart] = useState<Cell>();
  const palette = usePalette();
  const scale = useMemo(() => scaleOf(grid), [grid]);
  useLayoutEffect(() => {
    const pen = blankCanvas(canvas.current, width, height);
    if (pen) draw(pen, grid, scale, [width, height], palette);
  }, [grid, scale, width, height, palette]);

  const part = (at: number, length: number, count: number) =>
    Math.max(0, Math.min(count - 1, Math.floor((at / length) * count)));
  const under = (event: MouseEvent) => ({
    row: part(event.offsetY, height, grid.rows),
    column: part(event.offsetX, width, grid.columns),
  });
  const ticks = (count: number, most: number) => {
    const step = 2 ** Math.max(0, Math.ceil(Math.log2(count / Math.max(most, 1))));
    return Array.from({ length: Math.ceil(count / step) }, (_, index) => index * step);
  };
  const percent = (at: number, count: number) => `${(100 * at) / count}%`;
  const dragged = start &&
    hint && {
      left: percent(Math.min(start.column, hint.cell.column), grid.columns),
      top: percent(Math.min(start.row, hint.cell.row), grid.rows),
      width: percent(Math.abs(start.column - hint.cell.column) + 1, grid.columns),
      height: percent(Math.abs(start.row - hint.cell.row) + 1, grid.rows),
    };
  return (
    <div class="heat-map">
      <div ref={box} class="cells-box" style={fixed ? { height: `${fixed}px`, flex: "none" } : {}}>
        <canvas
          ref={canvas}
          aria-label="Heat map"
          onMouseMove={(event) => setHint({ event, cell: under(event), lines: describe(under(event)) })}
          onMouseLeave={() => setHint(undefined)}
          onPointerDown={(event) => {
            event.currentTarget.setPointerCapture(event.pointerId);
            setStart(under(event));
          }}
          onPointerUp={(event) => {
            if (start) onPick?.(start, under(event));
            setStart(undefined);
          }}
        />
        {dragged && <div class="dragged" style={dragged} />}
        {ticks(grid.rows, height / 17).map((row) => (
          <span key={row} class="row-name" style={{ top: percent(row + 0.5, grid.rows) }}>
            {rowName(row)}
          </span>
        ))}
        {ticks(grid.columns, width / Math.max(54, 8 * columnName(grid.columns - 1).length + 16)).map(
          (column) => (
            <span key={column} class="column-name" style={{ left: percent(column + 0.5, grid.columns) }}>
              {columnName(column)}
            </span>
          ),
        )}
      </div>
      <div class="row key">
        {scale.low <= scale.high && (
          <span>
            {rounded(scale.low)}
            <span
              class="ramp"
              style={{ background: `linear-gradient(90deg, ${SHADES.filter((_, it) => it % 16 === 0)})` }}
            />
            {rounded(scale.high)} {scale.isLogarithmic && "(logarithmic)"}
          </span>
        )}
        {scale.nans > 0 && (
          <span>
            <Swatch colour="nan" /> NaN
          </span>
        )}
        {scale.infinities > 0 && (
          <span>
            <Swatch colour="infinite" /> infinite
          </span>
        )}
      </div>
      <Tooltip hint={start ? undefined : hint} />
    </div>
  );
}
