// Reads a bounded sample of a slice of an array, however large the array is.

import type { Grid } from "../common/HeatMap";
import type { Ranks } from "../common/ranks";
import { ask, replyOf } from "./api";
import type { Elements } from "./model";

const MOST_ALONG_SIDE = 160;
const MOST_ALONG_LINE = 1000;

/** Indices, as the source writes them. */
export interface Extent {
  first: number;
  last: number;
}

export interface Stride extends Extent {
  step: number;
  count: number;
}

export interface Shape {
  expression: string;
  isFortran: boolean;
  bounds: Extent[];
  /** The array has one dimension, with these bounds, and is shown as rows of `width` elements. */
  folded?: Extent & { width: number };
}

/** The dimensions that run down and across, and for each dimension the indices in view. */
export interface Slice {
  down: number | undefined;
  across: number;
  extents: Extent[];
}

export interface Sample {
  grid: Grid;
  rows: Stride;
  columns: Stride;
  /** The exact value, also of a 64-bit integer. */
  textAt: (row: number, column: number) => string;
}

const elementsOf = (expression: string, most: number) => ({ Elements: { expression, skip: 0, most } });

export async function shapeOf(rank: Ranks, expression: string, width: number): Promise<Shape> {
  const { dimensions, is_column_major: isFortran } = replyOf(
    (await ask(rank, elementsOf(expression, 0)))[0],
    "Array",
  );
  if (dimensions.some(([, length]) => length === 0)) throw new Error("the array is empty");
  const bounds = dimensions.map(([first, length]) => ({ first, last: first + length - 1 }));
  const [line] = bounds;
  if (!line || bounds.length > 1 || width < 2 || width > line.last - line.first)
    return { expression, isFortran, bounds };
  const rows = { first: 0, last: Math.floor((line.last - line.first) / width) };
  return { expression, isFortran, bounds: [rows, { first: 0, last: width - 1 }], folded: { ...line, width } };
}

/** As a matrix is printed: Fortran's first two dimensions, and C's last two. */
export function wholeOf({ bounds, isFortran }: Shape): Slice {
  const across = isFortran ? Math.min(1, bounds.length - 1) : bounds.length - 1;
  const down = across > 0 ? across - 1 : undefined;
  const extents = bounds.map((it, index) =>
    index === down || index === across ? it : { ...it, last: it.first },
  );
  return { down, across, extents };
}

function strideOver({ first, last }: Extent, most: number): Stride {
  const step = Math.ceil((last - first + 1) / most);
  const count = Math.floor((last - first) / step) + 1;
  return { first, last: first + (count - 1) * step, step, count };
}

/** `u[3][4]` or `u(3,4)` */
export function elementName({ expression, isFortran, folded }: Shape, at: number[]): string {
  const indices = folded ? [folded.first + (at[0] ?? 0) * folded.width + (at[1] ?? 0)] : at;
  const base = /^[\w.%>-]+$/.test(expression) ? expression : `(${expression})`;
  return isFortran ? `${base}(${indices})` : `${base}[${indices.join("][")}]`;
}

/** The indices in a subscript that the debugger has written. */
export function indicesIn({ folded }: Shape, subscript: string): number[] {
  const indices = subscript.match(/-?\d+/g)?.map(Number) ?? [];
  const offset = (indices[0] ?? 0) - (folded?.first ?? 0);
  return folded ? [Math.floor(offset / folded.width), offset % folded.width] : indices;
}

function section({ expression, isFortran }: Shape, picks: (Stride | number)[]): string {
  const written = picks.map((it) =>
    typeof it === "number" ? it : `${it.first}:${isFortran ? it.last : it.last + 1}:${it.step}`,
  );
  return isFortran ? `(${expression})(${written})` : `(${expression})[${written}]`;
}

function half(bits: number): number {
  const [sign, exponent, fraction] = [bits >> 15 ? -1 : 1, (bits >> 10) & 31, (bits & 1023) / 1024];
  if (exponent === 31) return fraction ? Number.NaN : sign * Infinity;
  return sign * (exponent ? (1 + fraction) * 2 ** (exponent - 15) : fraction * 2 ** -14);
}

/** x87's 80 bits, rounded to a double. */
function extended(view: DataView, at: number): number {
  const [fraction, top] = [view.getBigUint64(at, true), view.getUint16(at + 8, true)];
  const [sign, exponent] = [top >> 15 ? -1 : 1, top & 0x7fff];
  if (exponent === 0x7fff) return BigInt.asUintN(63, fraction) ? Number.NaN : sign * Infinity;
  return sign * (Number(fraction) / 2 ** 63) * 2 ** (exponent - 16383);
}

/** The shortest decimal that reads back as this single. */
function single(value: number): number {
  for (let digits = 6; digits < 9; digits++) {
    const short = Number(value.toPrecision(digits));
    if (Math.fround(short) === value) return short;
  }
  return Number(value.toPrecision(9));
}

/** A complex number counts with its magnitude. */
function decode({ dtype, bytes }: Elements): { value: number; text: string }[] {
  const view = new DataView(Uint8Array.from(bytes).buffer);
  const [kind, size] = [dtype[1], Number(dtype.slice(2))];
  const real = (at: number, size: number) => {
    if (size === 2) return half(view.getUint16(at, true));
    return size === 4
      ? single(view.getFloat32(at, true))
      : size === 8
        ? view.getFloat64(at, true)
        : extended(view, at);
  };
  return Array.from({ length: bytes.length / size }, (_, index) => {
    const at = index * size;
    if (kind === "f") return { value: real(at, size), text: `${real(at, size)}` };
    if (kind === "c") {
      const [re, im] = [real(at, size / 2), real(at + size / 2, size / 2)];
      return {
        value: Number.isNaN(re) || Number.isNaN(im) ? Number.NaN : Math.hypot(re, im),
        text: `(${re}, ${im})`,
      };
    }
    const unsigned = bytes.slice(at, at + size).reduceRight((sum, byte) => (sum << 8n) | BigInt(byte), 0n);
    const whole = kind === "i" ? BigInt.asIntN(8 * size, unsigned) : unsigned;
    return { value: Number(whole), text: `${whole}` };
  });
}

export async function sampleOf(rank: Ranks, shape: Shape, { down, across, extents }: Slice): Promise<Sample> {
  const none = { first: 0, last: 0 };
  const rows = strideOver(extents[down ?? -1] ?? none, MOST_ALONG_SIDE);
  const columns = strideOver(extents[across] ?? none, down === undefined ? MOST_ALONG_LINE : MOST_ALONG_SIDE);
  const { folded } = shape;
  const ofRow = ({ first: start, last: end, width }: NonNullable<Shape["folded"]>, row: number) => {
    const base = start + (rows.first + row * rows.step) * width;
    return section(shape, [
      { ...columns, first: base + columns.first, last: Math.min(base + columns.last, end) },
    ]);
  };
  const sections = folded
    ? Array.from({ length: rows.count }, (_, row) => ofRow(folded, row))
    : [
        section(
          shape,
          extents.map((it, index) => (index === down ? rows : index === across ? columns : it.first)),
        ),
      ];
  const answers = await ask(rank, ...sections.map((it) => elementsOf(it, rows.count * columns.count)));
  const parts = answers.map((it) => decode(replyOf(it, "Array")));
  const isRowByRow = down === undefined || down < across !== shape.isFortran;
  const at = (row: number, column: number) =>
    folded
      ? parts[row]?.[column]
      : parts[0]?.[isRowByRow ? row * columns.count + column : column * rows.count + row];
  const values = Array.from(
    { length: rows.count * columns.count },
    (_, index) => at(Math.floor(index / columns.count), index % columns.count)?.value,
  );
  return {
    grid: { rows: rows.count, columns: columns.count, values },
    rows,
    columns,
    textAt: (row, column) => at(row, column)?.text ?? "",
  };
}
