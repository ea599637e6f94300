// Lines over time or over ranks, drawn by uPlot.

import { useEffect } from "preact/hooks";
import uPlot from "uplot";
import { useSize } from "./parts";
import { usePalette } from "./theme";

export interface Line {
  label: string;
  colour: string;
  /** Ascending in x. A null leaves a gap. */
  points: readonly (readonly [x: number, y: number | null])[];
  width?: number;
  dash?: number[];
  isFilled?: boolean;
}

export interface Axis {
  name: string;
  text: (value: number) => string;
  /** The distances that ticks may have. */
  steps?: number[];
}

const series = (base: number, factors: number[]) =>
  Array.from({ length: 14 }, (_, power) => factors.map((factor) => factor * base ** power)).flat();

export const WHOLE_STEPS = series(10, [1, 2, 5]);
export const BYTE_STEPS = series(1024, [1, 2, 4, 8, 16, 32, 64, 128, 256, 512]);
export const TIME_STEPS = [
  ...[1, 2, 5, 10, 20, 50, 100, 200, 500],
  ...[1, 2, 5, 10, 30, 60, 120, 300, 600, 1800].map((seconds) => seconds * 1000),
  ...WHOLE_STEPS.map((hours) => hours * 3_600_000),
];

interface Props {
  lines: readonly Line[];
  x: Axis;
  y: Axis;
  height?: number;
  fromZero?: boolean;
}

/** Dragging zooms in, a double click zooms out, and a click on a label hides its line. */
export function Plot({ lines, x, y, height = 300, fromZero = false }: Props) {
  const [box, { width }] = useSize<HTMLDivElement>();
  const palette = usePalette();
  useEffect(() => {
    if (!box.current || width === 0 || lines.length === 0) return;
    const axis = ({ text, steps }: Axis): uPlot.Axis => ({
      stroke: palette("faint"),
      font: `12px ${palette("sans")}`,
      grid: { stroke: palette("rule"), width: 1 },
      ticks: { show: false },
      values: (_, ticks) => ticks.map((tick) => (tick === null ? "" : text(tick))),
      ...(steps && { incrs: steps }),
    });
    const shown = (it: Axis) => (_: uPlot, value: number | null | undefined) =>
      value == null ? "" : it.text(value);
    const tables = lines.map(
      ({ points }): uPlot.AlignedData => [points.map((it) => it[0]), points.map((it) => it[1])],
    );
    const range: uPlot.Range.Function = (_, least, most) => {
      if (fromZero) return [0, most * 1.06 || 1];
      return least || most ? uPlot.rangeNum(least, most, 0.1, true) : [-1, 1];
    };
    const options: uPlot.Options = {
      width,
      height,
      padding: [10, 40, 0, 0],
      scales: { x: { time: false }, y: { range } },
      axes: [
        { ...axis(x), space: 90, size: 32 },
        { ...axis(y), size: 72 },
      ],
      cursor: { y: false },
      series: [
        { label: x.name, value: shown(x) },
        ...lines.map((line) => ({
          label: line.label,
          stroke: palette(line.colour),
          width: line.width ?? 1.75,
          dash: line.dash,
          fill: line.isFilled ? `${palette(line.colour)}1c` : undefined,
          points: { show: line.points.length <= 32 && !line.dash, size: 6, fill: palette(line.colour) },
          value: shown(y),
        })),
      ],
    };
    const plot = new uPlot(options, uPlot.join(tables), box.current);
    return () => plot.destroy();
  }, [box, lines, x, y, width, height, fromZero, palette]);
  return <div ref={box} class="plot" style={{ minHeight: `${height}px` }} />;
}
