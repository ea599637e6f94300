// What tracepoints have logged, over ranks and time.

import { useMemo, useState } from "preact/hooks";
import { type Cell, HeatMap, scaleOf } from "../common/HeatMap";
import { type Axis, type Line, Plot, WHOLE_STEPS } from "../common/Plot";
import { Choice, RankChip, Some } from "../common/parts";
import { placeText } from "../common/places";
import { Ranks } from "../common/ranks";
import { hue } from "../common/theme";
import { counted, duration, grouped, numberIn, rounded } from "../common/units";
import type { Point, Trace, Visit } from "./model";

const [MOST_ROWS, MOST_COLUMNS] = [128, 256];
const MOST_LINES = 6;
const VISIT: Axis = { name: "visit", text: grouped, steps: WHOLE_STEPS };
const VALUE: Axis = { name: "value", text: rounded };
const LOGARITHM: Axis = { name: "value", text: (power) => rounded(10 ** power), steps: WHOLE_STEPS };

/** One expression's value in a visit. */
interface Reading {
  hit: number;
  ms: number;
  ranks: Ranks;
  value: number;
}

/** Where a cell stands for several readings, it shows one that is not finite, or else the largest. */
function gridOf(readings: Reading[], hits: number[], all: Ranks) {
  const [first = 0, count] = [all.first, all.end - (all.first ?? 0)];
  const [tall, wide] = [Math.ceil(count / MOST_ROWS), Math.ceil(hits.length / MOST_COLUMNS)];
  const [rows, columns] = [Math.ceil(count / tall), Math.ceil(hits.length / wide)];
  const columnOf = new Map(hits.map((hit, index) => [hit, Math.floor(index / wide)]));
  const weight = ({ value }: Reading) => (Number.isNaN(value) ? Infinity : Math.abs(value));
  const cells = new Array<Reading | undefined>(rows * columns).fill(undefined);
  for (const reading of readings) {
    for (const [from, to] of reading.ranks.spans) {
      for (let row = Math.floor((from - first) / tall); row <= (to - first) / tall; row++) {
        const index = row * columns + (columnOf.get(reading.hit) ?? 0);
        const known = cells[index];
        if (!known || weight(reading) > weight(known)) cells[index] = reading;
      }
    }
  }
  const at = ({ row, column }: Cell) => {
    const reading = cells[row * columns + column];
    const ranks = reading?.ranks.within(new Ranks([[first + row * tall, first + (row + 1) * tall - 1]]));
    return reading && ranks && { ...reading, ranks };
  };
  return {
    grid: { rows, columns, values: cells.map((it) => it?.value) },
    at,
    isBinned: tall > 1 || wide > 1,
    rowName: (row: number) => (count > 999 ? `${first + row * tall}` : `rank ${first + row * tall}`),
    columnName: (column: number) => grouped(hits[column * wide] ?? 0),
  };
}

/** Whether ranks have different values in some visit. */
function differs(readings: Reading[]): boolean {
  const any = new Map(readings.map((it) => [it.hit, it.value]));
  return readings.some((it) => !Object.is(it.value, any.get(it.hit)));
}

/** A line for each of a few ranks, and else the envelope of all, with the picked rank in it. */
function linesOf(readings: Reading[], hits: number[], all: Ranks, picked: number | undefined): Line[] {
  const line = (label: string, colour: string, some: Reading[], choose = Math.max): Line => {
    const byHit = new Map<number, number>();
    for (const { hit, value } of some.filter((it) => Number.isFinite(it.value))) {
      byHit.set(hit, choose(value, byHit.get(hit) ?? value));
    }
    return { label, colour, points: hits.map((hit) => [hit, byHit.get(hit) ?? null]) };
  };
  const own = (rank: number, colour: string) =>
    line(
      `rank ${rank}`,
      colour,
      readings.filter((it) => it.ranks.has(rank)),
    );
  if (!differs(readings)) return [line(all.phrase(), "accent", readings)];
  if (all.count <= MOST_LINES) return [...all].map((rank, index) => own(rank, hue(index)));
  const envelope = [
    line("greatest finite", "hue-4", readings),
    line("least finite", "hue-1", readings, Math.min),
  ];
  return picked !== undefined && all.has(picked) ? [...envelope, own(picked, "fault")] : envelope;
}

interface Picking {
  rank: number | undefined;
  setRank: (rank: number | undefined) => void;
}

function Charts({ readings, name, rank, setRank }: Picking & { readings: Reading[]; name: string }) {
  const { hits, all } = useMemo(() => {
    const hits = [...new Set(readings.map((it) => it.hit))].sort((a, b) => a - b);
    return { hits, all: Ranks.union(readings.map((it) => it.ranks)) };
  }, [readings]);
  const { at, isBinned, ...map } = useMemo(() => gridOf(readings, hits, all), [readings, hits, all]);
  const { isLogarithmic } = useMemo(() => scaleOf({ values: readings.map((it) => it.value) }), [readings]);
  const lines = useMemo(() => {
    const drawn = isLogarithmic ? readings.map((it) => ({ ...it, value: Math.log10(it.value) })) : readings;
    return linesOf(drawn, hits, all, rank);
  }, [readings, hits, all, rank, isLogarithmic]);
  const broken = readings.filter((it) => !Number.isFinite(it.value));
  const earliest = broken.reduce((hit, it) => Math.min(hit, it.hit), Infinity);
  const describe = (cell: Cell) => {
    const it = at(cell);
    return it
      ? [`${name} = ${it.value}`, `${it.ranks.phrase()}, visit ${it.hit}, after ${duration(it.ms)}`]
      : ["nothing was logged"];
  };
  return (
    <>
      {broken.length > 0 && (
        <p class="alarm">
          The first logged <code>{name}</code> that is not finite is in visit {grouped(earliest)}, on{" "}
          {Ranks.union(broken.filter((it) => it.hit === earliest).map((it) => it.ranks)).phrase()}.
        </p>
      )}
      {hits.length > 1 && <Plot lines={lines} x={VISIT} y={isLogarithmic ? LOGARITHM : VALUE} height={220} />}
      {all.count > 1 && (
        <figure>
          <HeatMap
            {...map}
            height={Math.min(map.grid.rows * 20, 320)}
            describe={describe}
            onPick={(cell) => setRank(at(cell)?.ranks.first)}
          />
          <figcaption>
            Ranks run downwards, and visits to the right.
            {isBinned &&
              " A cell for several shows the value of largest magnitude, or one that is not finite."}
          </figcaption>
        </figure>
      )}
    </>
  );
}

function VisitRow({ visit }: { visit: Visit }) {
  return (
    <tr>
      <td>{grouped(visit.hit)}</td>
      <td>{duration(visit.ms)}</td>
      <td>
        <RankChip ranks={Ranks.parse(visit.ranks)} />
      </td>
      {visit.values.map((value, index) => (
        <td key={index} class="mono wrapped">
          {value}
        </td>
      ))}
      <td class="faint wrapped">
        {[
          visit.gpu && `GPU block (${visit.gpu.block}) thread (${visit.gpu.thread})`,
          visit.remark,
          visit.frames?.map(placeText).join(" ← "),
        ]
          .filter(Boolean)
          .join("; ")}
      </td>
    </tr>
  );
}

function PointView({ point, visits, rank, setRank }: Picking & { point: Point; visits: Visit[] }) {
  const series = useMemo(() => {
    const parsed = visits.map((visit) => ({ visit, ranks: Ranks.parse(visit.ranks) }));
    const readingsOf = (index: number) =>
      parsed.flatMap(({ visit: { hit, ms, values }, ranks }) => {
        const value = numberIn(values[index] ?? "");
        return value === undefined ? [] : [{ hit, ms, ranks, value }];
      });
    return point.expressions
      .map((name, index) => ({ name, readings: readingsOf(index) }))
      .filter((it) => it.readings.length > 1);
  }, [point, visits]);
  // A list usually begins with the loop's counter, and what is of interest comes after it.
  const [chosen, choose] = useState(
    () =>
      series.find((it) => it.readings.some((one) => !Number.isFinite(one.value))) ??
      series.find((it) => differs(it.readings)) ??
      series.at(-1),
  );
  const listed = useMemo(
    () => visits.filter((it) => rank === undefined || Ranks.parse(it.ranks).has(rank)),
    [visits, rank],
  );
  const columns = ["Visit", "After", "Ranks", ...point.expressions, point.with_stack ? "Stack" : ""];
  return (
    <div class="stacked point">
      <div class="row">
        <strong class="mono wrapped">{point.spec}</strong>
        <span class="faint grow">
          {counted(point.hits, "visit")}
          {point.dropped > 0 && `, of which ${grouped(point.dropped)} are not kept`}
        </span>
        {series.length > 1 && (
          <Choice
            label="Expression"
            options={series.map((it) => [it, it.name])}
            value={chosen}
            onChoose={choose}
          />
        )}
      </div>
      {point.problem && <p class="alarm">{point.problem}</p>}
      {chosen && <Charts {...chosen} rank={rank} setRank={setRank} />}
      {listed.length > 0 && (
        <details open={!chosen}>
          <summary class="link">The log{rank !== undefined && ` of rank ${rank}`}</summary>
          <table>
            <thead>
              <tr>
                {columns.map((name, index) => (
                  <th key={index}>{name}</th>
                ))}
              </tr>
            </thead>
            <tbody>
              <Some items={listed} most={12} columns={columns.length}>
                {(visit, index) => <VisitRow key={index} visit={visit} />}
              </Some>
            </tbody>
          </table>
        </details>
      )}
    </div>
  );
}

/** The verdict points to these, which would else hide behind "nothing was found". */
export function brokenExpressions({ points, visits }: Trace): string[] {
  const isBroken = (value: string) => !Number.isFinite(numberIn(value) ?? 0);
  const names = visits.flatMap(({ point, values }) =>
    values.flatMap((value, index) => (isBroken(value) && points[point]?.expressions[index]) || []),
  );
  return [...new Set(names)];
}

export function Tracepoints({ trace, ...picking }: Picking & { trace: Trace }) {
  const visits = useMemo(
    () => trace.points.map((_, index) => trace.visits.filter((it) => it.point === index)),
    [trace],
  );
  return trace.points.map((point, index) => (
    <PointView key={index} point={point} visits={visits[index] ?? []} {...picking} />
  ));
}
