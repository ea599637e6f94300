// One expression over all ranks: bars for numbers, and a strip of colours for anything else.

import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import type { Value } from "./model";
import { blankCanvas, type Hint, Tooltip, useSize } from "./parts";
import { Ranks } from "./ranks";
import { hue, type Palette, usePalette } from "./theme";
import { numberIn, rounded, shortened } from "./units";

export interface Share {
  ranks: Ranks;
  text: string;
  number: number | undefined;
  colour: string;
  isOdd: boolean;
  note?: string;
}

/** A test for being ten times further from the median of `numbers` than most of them are. */
function fence(numbers: number[]): (value: number) => boolean {
  const at = (values: number[], share: number) =>
    Float64Array.from(values).sort()[Math.floor((values.length - 1) * share)] ?? 0;
  const median = at(numbers, 0.5);
  const usual = at(
    numbers.map((it) => Math.abs(it - median)),
    0.75,
  );
  return (value) => numbers.length > 3 && Math.abs(value - median) > 10 * usual;
}

/** The values with their colours, the odd ones first: not finite, far out, or apart from a large majority. */
export function sharesOf(values: readonly Value[]): Share[] {
  const parsed = values.map((it) => ({
    ranks: Ranks.parse(it.ranks),
    text: it.value,
    number: it.number ?? numberIn(it.value),
    note: it.note,
  }));
  parsed.sort((a, b) => b.ranks.count - a.ranks.count);
  const total = parsed.reduce((sum, it) => sum + it.ranks.count, 0);
  const hasMajority = total > 2 && (parsed[0]?.ranks.count ?? 0) >= (total * 2) / 3;
  const finite = parsed.flatMap((it) =>
    it.number !== undefined && Number.isFinite(it.number) ? [it.number] : [],
  );
  const isFarOut = fence(finite);
  const areNumbers = parsed.every((it) => it.number !== undefined);
  const shares = parsed.map((it, index) => {
    const isBroken = it.number !== undefined && !Number.isFinite(it.number);
    const isOdd = isBroken || (hasMajority ? index > 0 : it.number !== undefined && isFarOut(it.number));
    return { ...it, isOdd, colour: isBroken ? "nan" : isOdd ? "fault" : hue(areNumbers ? 0 : index) };
  });
  return shares.sort((a, b) => Number(b.isOdd) - Number(a.isOdd));
}

/** The least and the greatest finite value, if all are numbers. */
export function rangeOf(shares: readonly Share[]): [number, number] | undefined {
  let [low, high] = [Infinity, -Infinity];
  for (const { number } of shares) {
    if (number === undefined) return undefined;
    if (Number.isFinite(number)) [low, high] = [Math.min(low, number), Math.max(high, number)];
  }
  return low <= high ? [low, high] : undefined;
}

export function rangeText([low, high]: [number, number], text: (value: number) => string = rounded): string {
  return `${text(low)} … ${text(high)}`;
}

function draw(
  pen: CanvasRenderingContext2D,
  shares: Share[],
  size: number,
  [width, height]: [number, number],
  palette: Palette,
) {
  const range = rangeOf(shares);
  const step = width / size;
  const gap = step >= 12 ? 2 : step >= 4 ? 1 : 0;
  const level = (number: number | undefined) => {
    if (!range || number === undefined || !Number.isFinite(number)) return 1;
    return range[0] === range[1]
      ? 0.4
      : 0.2 + (0.8 * (number / 2 - range[0] / 2)) / (range[1] / 2 - range[0] / 2);
  };
  // The odd ones come last and have a least width, so that one among many thousands still shows.
  for (const share of shares.toReversed()) {
    pen.fillStyle = palette(share.colour);
    const top = height * (1 - level(share.number));
    for (const [first, last] of share.ranks.spans) {
      const pieces = gap ? last - first + 1 : 1;
      const across = Math.max(gap ? step - gap : (last - first + 1) * step, share.isOdd ? 2 : 1);
      for (let piece = 0; piece < pieces; piece++) {
        pen.fillRect(Math.min((first + piece) * step, width - across), top, across, height - top);
      }
    }
  }
}

interface Props {
  shares: Share[];
  /** How many ranks the job has. */
  size: number;
  height: number;
  onPick?: (rank: number) => void;
}

export function Spread({ shares, size: claimed, height, onPick }: Props) {
  const [box, { width }] = useSize<HTMLDivElement>();
  const canvas = useRef<HTMLCanvasElement>(null);
  const [hint, setHint] = useState<Hint>();
  const palette = usePalette();
  const size = useMemo(
    () => shares.reduce((end, it) => Math.max(end, it.ranks.end), claimed),
    [shares, claimed],
  );
  useLayoutEffect(() => {
    const pen = blankCanvas(canvas.current, width, height);
    if (pen) draw(pen, shares, size, [width, height], palette);
  }, [shares, size, width, height, palette]);

  // Where a pixel covers many ranks, an odd one among them is the one that is meant.
  const under = ({ offsetX }: MouseEvent) => {
    const rankAt = (x: number) => Math.max(0, Math.min(size - 1, Math.floor((x / width) * size)));
    const near = new Ranks([
      size > width / 4 ? [rankAt(offsetX - 2), rankAt(offsetX + 2)] : [rankAt(offsetX), rankAt(offsetX)],
    ]);
    const share = shares.find((it) => it.ranks.meets(near));
    return share && { share, rank: share.ranks.within(near).first ?? 0 };
  };
  return (
    <div ref={box} class="spread" style={{ height: `${height}px` }}>
      <canvas
        ref={canvas}
        aria-label="The value on each rank"
        onMouseMove={(event) => {
          const found = under(event);
          setHint(found && { event, lines: [`rank ${found.rank}`, shortened(found.share.text, 200)] });
        }}
        onMouseLeave={() => setHint(undefined)}
        onClick={(event) => {
          const found = under(event);
          if (found) onPick?.(found.rank);
        }}
      />
      <Tooltip hint={hint} />
    </div>
  );
}
