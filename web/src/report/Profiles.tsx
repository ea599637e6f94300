// Amounts by source line: of the heap, and of what Valgrind's profilers count.

import { useMemo, useState } from "preact/hooks";
import type { Location } from "../common/model";
import { type Line, Plot } from "../common/Plot";
import { Choice, Some } from "../common/parts";
import { fileAndLine, functionName } from "../common/places";
import { Ranks } from "../common/ranks";
import { hue } from "../common/theme";
import { bytes, counted, fileName, grouped } from "../common/units";
import { blamedRanks } from "./groups";
import { BYTES, TIME } from "./Memory";
import type { Heap, Printed, Profile, Report } from "./model";
import { summed } from "./processes";
import { Source } from "./Source";
import { OverRanks } from "./Values";

const MOST_LINES = 6;
const LEAST_NOTABLE = 4 << 20;

interface Row {
  location: Location | null;
  sum: number;
  least: number;
  most: number;
  mostOn: number;
}

interface TableProps {
  report: Report;
  rows: Row[];
  /** What the shares are of. */
  whole: number;
  text: (amount: number) => string;
  hasRanks: boolean;
}

function Amounts({ report, rows, whole, text, hasRanks }: TableProps) {
  const [opened, open] = useState<number>();
  if (rows.length === 0) return null;
  const largest = rows.reduce((most, row) => Math.max(most, row.sum), 1);
  return (
    <table class="amounts">
      <thead>
        <tr>
          <th>Line</th>
          <th colSpan={3}>{hasRanks ? "All ranks together" : "Amount"}</th>
          {hasRanks && <th class="amount">Least on a rank</th>}
          {hasRanks && <th>Most</th>}
        </tr>
      </thead>
      <tbody>
        <Some items={rows} most={10} columns={6}>
          {({ location, sum, least, most, mostOn }, index) => [
            <tr key={index}>
              <td class="mono wrapped">
                {location ? functionName(location) : "outside your code"}{" "}
                {fileAndLine(location) ? (
                  <button
                    type="button"
                    class="link"
                    aria-expanded={opened === index}
                    onClick={() => open(opened === index ? undefined : index)}
                  >
                    {fileAndLine(location)}
                  </button>
                ) : (
                  <span class="faint">{fileName(location?.module ?? "")}</span>
                )}
              </td>
              <td class="bar">
                <div style={{ width: `${(100 * sum) / largest}%` }} />
              </td>
              <td class="amount">{text(sum)}</td>
              <td class="amount faint">{((100 * sum) / Math.max(whole, 1)).toFixed(1)}%</td>
              {hasRanks && <td class="amount">{text(least)}</td>}
              {hasRanks && (
                <td>
                  {text(most)} {most > least && <span class="faint">on rank {mostOn}</span>}
                </td>
              )}
            </tr>,
            opened === index && location && (
              <tr key={`source ${index}`}>
                <td colSpan={6}>
                  <Source report={report} place={location} around={4} isFault={false} />
                </td>
              </tr>
            ),
          ]}
        </Some>
      </tbody>
    </table>
  );
}

export function Profiles({ report, profiles }: { report: Report; profiles: Profile[] }) {
  const [profile, choose] = useState(profiles[0]);
  if (!profile) return null;
  const count = Ranks.parse(profile.ranks).count;
  const text = profile.is_bytes ? bytes : grouped;
  const rows = profile.lines.map(({ location, spread: { sum, least, most, most_on, ranks } }) => {
    return { location, sum, most, mostOn: most_on, least: Ranks.parse(ranks).count < count ? 0 : least };
  });
  return (
    <>
      <div class="row">
        <span class="grow">
          Total {profile.measure}: <strong>{text(profile.total.sum)}</strong> on {counted(count, "rank")},
          libraries included, as {profile.tool} measured
        </span>
        {profiles.length > 1 && (
          <Choice
            label="Measure"
            options={profiles.map((it) => [it, it.measure])}
            value={profile}
            onChoose={choose}
          />
        )}
      </div>
      <Amounts
        key={profile.measure}
        report={report}
        rows={rows}
        whole={profile.total.sum}
        text={text}
        hasRanks={count > 1}
      />
    </>
  );
}

/** The largest ranks and the smallest. */
function heapLines({ ranks }: Heap, blamed: Ranks): Line[] {
  const sampled = summed(ranks.samples && ranks.rank)
    .map((rank, row) => ({ rank, samples: ranks.samples?.[row] ?? [], peak: ranks.peak_bytes?.[row] ?? 0 }))
    .filter((it) => it.samples.length > 1)
    .sort((a, b) => b.peak - a.peak);
  const shown =
    sampled.length > MOST_LINES ? [...sampled.slice(0, MOST_LINES - 1), ...sampled.slice(-1)] : sampled;
  return shown.map(({ rank, samples }, index) => ({
    label: `rank ${rank}`,
    colour: blamed.count === 1 && blamed.has(rank) ? "fault" : hue(index),
    points: samples.map((it) => [it.ms, it.bytes]),
  }));
}

/** Ranks whose peaks read the same are one group. */
function peaksOf({ ranks }: Heap): Printed {
  const groups = new Map<string, { number: number; spans: [number, number][] }>();
  // The sizes of a large job are rounded, and so are few.
  const texts = new Map<number, string>();
  summed(ranks.rank).forEach((rank, row) => {
    const number = ranks.peak_bytes?.[row] ?? 0;
    const text = texts.get(number) ?? bytes(number);
    texts.set(number, text);
    const spans = (groups.get(text) ?? groups.set(text, { number, spans: [] }).get(text))?.spans;
    const latest = spans?.at(-1);
    if (latest?.[1] === rank - 1) latest[1] = rank;
    else spans?.push([rank, rank]);
  });
  const values = [...groups].map(([value, it]) => ({
    value,
    number: it.number,
    ranks: `${new Ranks(it.spans)}`,
  }));
  return { name: "The heap's peak", values: values.sort((a, b) => b.number - a.number) };
}

/** In a heap this small, there is nothing to look for. */
export function isNotable({ ranks }: Heap): boolean {
  return ranks.peak_bytes?.some((it) => it >= LEAST_NOTABLE) ?? false;
}

export function HeapView({
  report,
  heap,
  onPick,
}: {
  report: Report;
  heap: Heap;
  onPick: (rank: number) => void;
}) {
  const [moment, setMoment] = useState<"peak" | "last">("peak");
  const lines = useMemo(() => heapLines(heap, blamedRanks(report)), [heap, report]);
  const peaks = useMemo(() => peaksOf(heap), [heap]);
  const count = heap.ranks.rank?.length ?? 0;
  const rows = heap.lines.map(({ location, ranks, [moment]: it }) => ({
    location,
    sum: it.total,
    least: Ranks.parse(ranks).count < count ? 0 : it.least,
    most: it.most,
    mostOn: it.most_rank,
  }));
  const whole = heap.ranks[`${moment}_bytes`]?.reduce((sum, it) => sum + it, 0) ?? 0;
  const hasRanks = count > 1;
  const moments = [
    ["peak", "At each rank's peak"],
    ["last", "At its last sample"],
  ] as const;
  return (
    <>
      {lines.length > 0 && <Plot lines={lines} x={TIME} y={BYTES} height={240} fromZero />}
      {peaks.values.length > 1 && (
        <OverRanks printed={peaks} size={report.job.size} text={bytes} onPick={onPick} />
      )}
      {rows.length > 0 && (
        <div class="row">
          <h3 class="grow">Who holds it, estimated from sampled allocations</h3>
          <Choice label="Moment" options={moments} value={moment} onChoose={setMoment} />
        </div>
      )}
      <Amounts
        key={moment}
        report={report}
        rows={rows.filter((it) => it.sum > 0).sort((a, b) => b.sum - a.sum)}
        whole={whole}
        text={bytes}
        hasRanks={hasRanks}
      />
    </>
  );
}
