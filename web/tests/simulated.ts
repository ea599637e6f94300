// A look into a job far larger than any that a test could start, and its crash, made from the report of a real crash.

import type { Report } from "../src/report/model";

export const RANKS = 100_000;
export const ODD_RANK = 61_803;
const PER_NODE = 128;

/** No two ranks have the same memory, and the groups of stacks interleave: the hard case for size. */
export function simulated(crash: Report) {
  let seed = 1;
  const random = (below: number) => {
    seed = (seed * 48_271) % 0x7fff_ffff;
    return seed % below;
  };
  const all = Array.from({ length: RANKS }, (_, rank) => rank);
  const [own, waiting] = crash.stacks.filter((it) => !it.worker);
  const calls = ["MPI_Allreduce", "MPI_Waitall", "MPI_Recv"];
  const callOf = all.map((rank) =>
    rank === ODD_RANK
      ? -1
      : Math.abs(rank - ODD_RANK) < 2500 && random(3)
        ? 1
        : Number(random(400) === 0) * 2,
  );
  const stacks = calls.map((call, index) => ({
    ranks: all.filter((rank) => callOf[rank] === index).join(","),
    frames: waiting?.frames.map((frame, depth) => (depth === 0 ? { ...frame, function: call } : frame)),
  }));
  const nodes = all.filter((rank) => rank % PER_NODE === 0);
  const hosts = nodes.map((first, node) => [
    `nid${String(node).padStart(5, "0")}`,
    `${first}-${Math.min(first + PER_NODE, RANKS) - 1}`,
  ]);
  const firstPids = nodes.map(() => random(4_000_000));
  const processes = all.map((rank) => {
    const resident_bytes = (400_000 + random(20_000)) * 4096;
    const pid = (firstPids[Math.floor(rank / PER_NODE)] ?? 0) + 3 * (rank % PER_NODE) + random(3);
    return {
      rank,
      pid,
      program: "/scratch/app",
      state: "running",
      threads: 3,
      resident_bytes,
      peak_bytes: resident_bytes + random(3000) * 4096,
    };
  });
  const heaps = processes.map(({ rank, resident_bytes, peak_bytes }) => ({
    rank,
    peak_bytes: resident_bytes - random(1 << 20),
    peak_ms: 100 * random(600),
    last_bytes: resident_bytes - random(1 << 24),
    resident_peak_bytes: peak_bytes,
  }));
  const ranks = `${ODD_RANK}`;
  const look = {
    ...crash,
    findings: [],
    mpi: undefined,
    stacks: [{ ...own, ranks }, ...stacks],
    job: { ...crash.job, size: RANKS, hosts: Object.fromEntries(hosts) },
    glimpse: {
      launcher: 1,
      processes,
      values: [
        {
          name: "residual",
          values: [
            { ranks, value: "nan" },
            { ranks: `0-${ODD_RANK - 1},${ODD_RANK + 1}-${RANKS - 1}`, value: "0.25" },
          ],
        },
      ],
    },
  };
  const findings = crash.findings.map((it) => ({ ...it, ranks, compared: [] }));
  return { look, crash: { ...look, findings, glimpse: undefined, heap: { ranks: heaps, lines: [] } } };
}
