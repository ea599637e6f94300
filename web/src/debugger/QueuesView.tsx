// Who waits for whom, and the message queues. They can be read while ranks run.

import { Ranks } from "../common/ranks";
import { Queues, WaitersTable, WaitsGraph } from "../common/Waits";
import type { Job } from "./job";

export function QueuesView({ job }: { job: Job }) {
  const value = job.explanation;
  const [waits, cause] = [value?.mpi, value?.findings[0]];
  const describe = (ranks: Ranks) => {
    const groups = job.groups.filter((it) => it.ranks.meets(ranks));
    return [
      ranks.meets(job.running) ? "not in MPI" : "stopped",
      groups.length === 1 ? (groups[0]?.label ?? "") : "",
    ];
  };
  const isQuiet = value && !(waits && waits.waiters.length + waits.sends.length + waits.receives.length > 0);
  return (
    <div class="sheet">
      {waits && (
        <WaitsGraph
          waits={waits}
          cycle={cause?.cycle}
          blamed={Ranks.parse(cause?.ranks)}
          describe={describe}
        />
      )}
      {waits && <WaitersTable waits={waits} />}
      {waits && <Queues waits={waits} />}
      {isQuiet && <p class="faint">No rank is seen to wait in MPI, and no message to be unmatched.</p>}
    </div>
  );
}
