// Waits in MPI as a graph and a table, and the message queues.

import { type Edge, Graph, type GraphNode, type WaitGraph } from "./Graph";
import type { Call, Queued, Waiters, Waits } from "./model";
import { RankChip, Some } from "./parts";
import { fileAndLine } from "./places";
import { Ranks } from "./ranks";
import { bytes, counted, grouped } from "./units";

const MOST_NODES = 8;
const LONGEST_CYCLE = 6;

interface RankNode extends GraphNode {
  ranks: Ranks;
  waiters?: Waiters;
}

function tagOf(call: Call): string {
  return call.tag === undefined ? "" : call.tag === -1 ? "any" : `${call.tag}`;
}

function amountOf(call: Call): string {
  return call.count !== undefined && call.datatype ? `${grouped(call.count)} ${call.datatype}` : "";
}

/** "MPI_Recv (from rank 3, tag 0, 1 MPI_INT) at solver.c:26" */
function callText(call: Call): string {
  const details = [
    call.peer,
    tagOf(call) && `tag ${tagOf(call)}`,
    amountOf(call),
    call.on && `on ${call.on}`,
  ];
  const [inside, place] = [details.filter(Boolean).join(", "), fileAndLine(call.location)];
  const error = call.error === undefined ? "" : `, which returned error ${call.error}`;
  return `${call.function}${inside && ` (${inside})`}${place && ` at ${place}`}${error}`;
}

interface Props {
  waits: Waits;
  cycle?: readonly number[];
  blamed?: Ranks;
  /** What ranks outside MPI do, in two lines. */
  describe: (ranks: Ranks) => string[];
}

function graphOf({ waits, cycle: rawCycle = [], blamed = new Ranks(), describe }: Props) {
  const groups = waits.waiters.map((waiters) => ({ waiters, ranks: Ranks.parse(waiters.ranks) }));
  const node = (ranks: Ranks, waiters?: Waiters): RankNode => ({
    ranks,
    waiters,
    title: `${waiters?.worker ? "threads of " : ""}${ranks.phrase(10)}`,
    lines: waiters ? [waiters.call.function, fileAndLine(waiters.call.location)] : describe(ranks),
    isAtFault: ranks.meets(blamed),
  });
  const single = (rank: number) => node(Ranks.of(rank), groups.find((it) => it.ranks.has(rank))?.waiters);
  const ring = rawCycle.length > 1 ? rawCycle : [];
  const folded = ring.length > LONGEST_CYCLE ? ring.slice(LONGEST_CYCLE - 2, -1) : [];
  const skipped = new Ranks(folded.map((rank) => [rank, rank]));
  const rest = {
    ...node(skipped),
    title: counted(folded.length, "more rank"),
    lines: ["each waits for the next", skipped.toString(16)],
  };
  const cycle = folded.length
    ? [...ring.slice(0, LONGEST_CYCLE - 2).map(single), rest, ...ring.slice(-1).map(single)]
    : ring.map(single);

  const inCycle = Ranks.union(cycle.map((it) => it.ranks));
  const awaited = Ranks.union(waits.waiters.map((it) => Ranks.parse(it.waits_for)));
  const outside = awaited.without(Ranks.union(groups.map((it) => it.ranks))).without(inCycle);
  const candidates = [
    node(outside.within(blamed)),
    node(outside.without(blamed)),
    ...groups.map((it) => node(it.ranks.without(inCycle), it.waiters)),
  ].filter((it) => it.ranks.count > 0);
  const room = MOST_NODES - cycle.length - (cycle.length % 2);
  const others = candidates.toSorted((a, b) => Number(b.isAtFault) - Number(a.isAtFault)).slice(0, room);

  const edges: Edge[] = cycle.map((from, index) => ({
    from,
    to: cycle[index + 1] ?? cycle[0] ?? from,
    inCycle: true,
  }));
  for (const from of [...others, ...cycle]) {
    // Where the ranks of a group wait for different ones, the list is that of all of them together.
    if (!from.waiters || (from.waiters.varied && cycle.includes(from))) continue;
    const wanted = Ranks.parse(from.waiters.waits_for);
    for (const to of [...others, ...cycle].filter((it) => it.ranks.meets(wanted))) {
      if (edges.some((it) => it.from === from && it.to === to) || (from === to && cycle.includes(from)))
        continue;
      edges.push({ from, to, isLoose: from.waiters.varied || from.waiters.for_any });
    }
  }
  const depth = (from: GraphNode, left: number): number =>
    Math.max(
      0,
      ...edges
        .filter((it) => left > 0 && it.from === from && it.to !== from)
        .map((it) => 1 + depth(it.to, left - 1)),
    );
  const depths = new Map(others.map((it) => [it, depth(it, LONGEST_CYCLE - 2)]));
  others.sort((a, b) => (depths.get(b) ?? 0) - (depths.get(a) ?? 0));
  return { graph: { cycle, others, edges } satisfies WaitGraph, leftOut: candidates.length - others.length };
}

export function WaitsGraph(props: Props) {
  const { graph, leftOut } = graphOf(props);
  if (graph.edges.length === 0) return null;
  const notes = [
    "An arrow leads from those who wait to those they wait for.",
    graph.cycle.length > 0 && "The thick ones form the cycle.",
    graph.edges.some((it) => it.isLoose) && "Dashed: only some of them wait, or any one would do.",
    leftOut > 0 && `${counted(leftOut, "more group is", "more groups are")} only in the table.`,
  ];
  return (
    <figure>
      <Graph graph={graph} />
      <figcaption>{notes.filter(Boolean).join(" ")}</figcaption>
    </figure>
  );
}

function WaitersRow({ waiters }: { waiters: Waiters }) {
  const { call, requests = [], history = [] } = waiters;
  const [ranks, awaited] = [Ranks.parse(waiters.ranks), Ranks.parse(waiters.waits_for)];
  const whose = ranks.count > 1 ? `rank ${ranks.first}: ` : "";
  const isExample = waiters.varied && call.peer !== undefined;
  return (
    <tr>
      <td>
        <RankChip ranks={ranks} /> {waiters.worker && <span class="tag">other thread</span>}
      </td>
      <td>
        <code>{callText(isExample ? { function: call.function, location: call.location } : call)}</code>{" "}
        {waiters.polling && <span class="tag">polling</span>}
        {isExample && <div class="faint">{whose + callText({ ...call, location: null })}</div>}
        {requests.map((request, index) => (
          <div key={index} class="faint">
            {whose + callText(request)} is incomplete
          </div>
        ))}
        {history.length > 0 && (
          <details>
            <summary class="faint">{`${whose}earlier calls, the latest first`}</summary>
            {history.map((earlier, index) => (
              <div key={index} class="faint mono">
                {callText(earlier)}
              </div>
            ))}
          </details>
        )}
      </td>
      <td>
        {waiters.for_any && awaited.count > 1 && "any of "}
        {awaited.count > 0 ? <RankChip ranks={awaited} /> : <span class="faint">nobody</span>}
      </td>
    </tr>
  );
}

export function WaitersTable({ waits }: { waits: Waits }) {
  if (waits.waiters.length === 0) return null;
  return (
    <table>
      <thead>
        <tr>
          <th>Ranks</th>
          <th>In the call</th>
          <th>Waiting for</th>
        </tr>
      </thead>
      <tbody>
        <Some items={waits.waiters} most={10} columns={3}>
          {(waiters, index) => <WaitersRow key={index} waiters={waiters} />}
        </Some>
      </tbody>
    </table>
  );
}

function Queue({ title, entries }: { title: string; entries: Queued[] }) {
  if (entries.length === 0) return null;
  const columns = ["Rank", "Call", "Peer", "Tag", "Data", "Communicator", "At"];
  return (
    <table class="queue">
      <caption>{title}</caption>
      <thead>
        <tr>
          {columns.map((name) => (
            <th key={name}>{name}</th>
          ))}
        </tr>
      </thead>
      <tbody class="mono">
        <Some items={entries} most={8} columns={columns.length}>
          {({ rank, call, times }, index) => (
            <tr key={index}>
              <td>{rank}</td>
              <td>
                {call.function} {times > 1 && <span class="tag">{counted(times, "time")}</span>}
              </td>
              <td>{call.peer}</td>
              <td>{tagOf(call)}</td>
              <td title={call.bytes === undefined ? "" : bytes(call.bytes)}>{amountOf(call)}</td>
              <td>{call.on ?? "MPI_COMM_WORLD"}</td>
              <td>{fileAndLine(call.location)}</td>
            </tr>
          )}
        </Some>
      </tbody>
    </table>
  );
}

export function Queues({ waits }: { waits: Waits }) {
  return (
    <>
      <Queue title="Sent, and not received" entries={waits.sends} />
      <Queue title="Receives for which nothing has been sent" entries={waits.receives} />
      {waits.omitted ? <p class="faint">{grouped(waits.omitted)} more entries are left out.</p> : null}
    </>
  );
}
