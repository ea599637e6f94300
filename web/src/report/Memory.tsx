// Memory over time against the limit, and for a look into a job, by rank.

import { useMemo } from "preact/hooks";
import { type Axis, BYTE_STEPS, type Line, Plot, TIME_STEPS, WHOLE_STEPS } from "../common/Plot";
import { Ranks } from "../common/ranks";
import { hue } from "../common/theme";
import { bytes, duration, grouped } from "../common/units";
import { blamedRanks } from "./groups";
import type { Processes, Report, Sample, Usage } from "./model";
import { summed } from "./processes";

export const TIME: Axis = { name: "time", text: duration, steps: TIME_STEPS };
export const BYTES: Axis = { name: "memory", text: bytes, steps: BYTE_STEPS };
const RANK: Axis = { name: "rank", text: grouped, steps: WHOLE_STEPS };
/** A limit that is so many times the use would press all lines flat. */
const FAR_OFF = 4;

/** Reports from before `memory_usage` have lines without a limit. */
export function usagesOf(report: Report): Usage[] {
  const lines = report.findings.find((it) => it.memory)?.memory ?? report.job.memory;
  return (
    report.memory_usage ?? (lines ? [{ host: "", lines, total: [], limit: null, limit_from: null }] : [])
  );
}

function UsageChart({ usage, report }: { usage: Usage; report: Report }) {
  const { host, total, limit, limit_from } = usage;
  const peak = Math.max(0, ...total.map((it) => it.bytes));
  const lines = useMemo(() => {
    const points = (samples: Sample[]) => samples.map((it) => [it.ms, it.bytes] as const);
    const blamed = blamedRanks(report);
    let hues = 0;
    const lines = usage.lines.map((line): Line => {
      const ranks = Ranks.parse(line.ranks);
      const label = ranks.count > 1 ? `median of ${ranks.phrase()}` : ranks.phrase();
      return {
        label,
        points: points(line.samples),
        ...(ranks.meets(blamed) ? { colour: "fault", width: 3 } : { colour: hue(hues++) }),
      };
    });
    if (lines.length > 1 && total.length > 0) {
      lines.unshift({
        label: "all ranks together",
        colour: "faint",
        points: points(total),
        width: 1,
        isFilled: true,
      });
    }
    if (limit !== null && limit < FAR_OFF * peak) {
      lines.push({ label: "limit", colour: "text", points: total.map((it) => [it.ms, limit]), dash: [8, 5] });
    }
    return lines;
  }, [usage, report, total, limit, peak]);
  const against =
    limit === null
      ? ""
      : ` Together they reached ${bytes(peak)} of ${bytes(limit)} (${limit_from ?? "the node's memory"}).`;
  return (
    <figure>
      <Plot lines={lines} x={TIME} y={BYTES} fromZero />
      <figcaption>
        Private resident memory of the ranks{host && ` on ${host}`}.{against}
      </figcaption>
    </figure>
  );
}

function ByRank({ processes }: { processes: Processes }) {
  const lines = useMemo(() => {
    const ranks = summed(processes.rank);
    const points = (sizes: number[] = []) => ranks.map((rank, row) => [rank, sizes[row] ?? null] as const);
    return [
      { label: "peak", colour: "hue-rest", points: points(processes.peak_bytes), width: 1 },
      { label: "resident", colour: "accent", points: points(processes.resident_bytes), isFilled: true },
    ];
  }, [processes]);
  return (
    <figure>
      <Plot lines={lines} x={RANK} y={BYTES} height={200} fromZero />
      <figcaption>The memory of each rank at the look. Drag to zoom in.</figcaption>
    </figure>
  );
}

export function hasMemory(report: Report): boolean {
  return usagesOf(report).length > 0 || (report.glimpse?.processes.rank?.length ?? 0) > 1;
}

export function Memory({ report }: { report: Report }) {
  const usages = useMemo(() => usagesOf(report), [report]);
  return (
    <>
      {usages.slice(0, 4).map((usage) => (
        <UsageChart key={usage.host} usage={usage} report={report} />
      ))}
      {report.glimpse && <ByRank processes={report.glimpse.processes} />}
    </>
  );
}
