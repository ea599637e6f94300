// Who waits for whom: ranks in MPI, and threads on each other.

import { type Edge, Graph, type GraphNode } from "../common/Graph";
import { fileAndLine, placeText, userFrame } from "../common/places";
import { Ranks } from "../common/ranks";
import { WaitersTable, WaitsGraph } from "../common/Waits";
import type { Report, ThreadWait } from "./model";

const MOST_THREADS = 8;

function ThreadGraph({ threads }: { threads: ThreadWait[] }) {
  const [first] = threads;
  const own = threads.filter((it) => it.ranks === first?.ranks).slice(0, MOST_THREADS);
  const next = (it: ThreadWait | undefined) => own.find((other) => other.thread === it?.waits_for);
  // After as many steps as there are threads, a walk that has not ended is inside the cycle.
  const inside = own.map((start) => own.reduce<ThreadWait | undefined>(next, start)).find(Boolean);
  const ring: ThreadWait[] = [];
  for (let it = inside; it && !ring.includes(it); it = next(it)) ring.push(it);
  const nodes = new Map<ThreadWait | undefined, GraphNode>();
  for (const it of own) {
    const lines = [
      it.predicate.replace(/,? (which|held by) .*/, ""),
      it.location ? placeText(it.location) : "",
    ];
    nodes.set(it, {
      title: `${it.main ? "main " : ""}thread ${it.thread}`,
      lines,
      isAtFault: ring.includes(it),
    });
  }
  const edges = own.flatMap((it): Edge[] => {
    const [from, to] = [nodes.get(it), nodes.get(next(it))];
    return from && to ? [{ from, to, inCycle: ring.includes(it) }] : [];
  });
  if (edges.length === 0) return null;
  const drawn = (threads: ThreadWait[]) => threads.flatMap((it) => nodes.get(it) ?? []);
  return (
    <figure>
      <Graph graph={{ cycle: drawn(ring), others: drawn(own.filter((it) => !ring.includes(it))), edges }} />
      <figcaption>
        Threads of rank {Ranks.parse(first?.ranks).first}. An arrow leads to the thread that holds the lock,
        or whose end is awaited.
      </figcaption>
    </figure>
  );
}

export function hasWaits({ mpi, findings }: Report): boolean {
  const threads = findings.flatMap((it) => it.threads ?? []);
  return (
    Boolean(mpi?.waiters.length) ||
    threads.some((it) => threads.some((other) => other.thread === it.waits_for))
  );
}

export function Waiting({ report }: { report: Report }) {
  const { mpi, findings } = report;
  const describe = (ranks: Ranks) => {
    const stacks = report.stacks.filter((it) => !it.worker && Ranks.parse(it.ranks).meets(ranks));
    const frame = stacks.length === 1 ? userFrame(stacks[0]?.frames ?? []) : undefined;
    return frame
      ? [`in ${frame.function ?? "the program"}`, fileAndLine(frame)]
      : [stacks.length > 0 ? "at several places" : "without a stack"];
  };
  const blamed = Ranks.parse(findings[0]?.ranks ?? mpi?.awaited);
  return (
    <>
      <ThreadGraph threads={findings.find((it) => it.threads)?.threads ?? []} />
      {mpi && (
        <WaitsGraph
          waits={mpi}
          cycle={findings.find((it) => it.cycle)?.cycle}
          blamed={blamed}
          describe={describe}
        />
      )}
      {mpi && <WaitersTable waits={mpi} />}
    </>
  );
}
