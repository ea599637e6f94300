// The stacks at moments of the run.

import { useMemo, useState } from "preact/hooks";
import type { Host } from "../common/RankMap";
import { duration } from "../common/units";
import { groupsOf } from "./groups";
import type { Report, Snapshot } from "./model";
import { RanksView, StacksView } from "./Whereabouts";

export function Snapshots({
  report,
  snapshots,
  hosts,
}: {
  report: Report;
  snapshots: Snapshot[];
  hosts: Host[];
}) {
  const [index, setIndex] = useState(snapshots.length - 1);
  const [rank, setRank] = useState<number>();
  const snapshot = snapshots[index];
  const then = useMemo(() => {
    const moment = { ...report, findings: [], mpi: undefined, ...snapshot };
    return { report: moment, groups: groupsOf(moment) };
  }, [report, snapshot]);
  const where = { ...then, hosts, rank, setRank };
  return (
    <>
      <div class="row">
        {snapshots.length > 1 && (
          <input
            type="range"
            aria-label="Snapshot"
            max={snapshots.length - 1}
            value={index}
            onInput={(event) => setIndex(event.currentTarget.valueAsNumber)}
          />
        )}
        {index + 1} of {snapshots.length}, after {duration(snapshot?.ms ?? 0)}
      </div>
      {report.job.size > 1 && <RanksView {...where} />}
      <StacksView key={index} {...where} />
    </>
  );
}
