// The processes of a look into a running job.

import { bytes, counted, fileName } from "../common/units";
import type { Processes } from "./model";

export function summed(differences: readonly number[] = []): number[] {
  let sum = 0;
  return differences.map((difference) => {
    sum += difference;
    return sum;
  });
}

/** Sentences on one rank's process. */
export function describeProcess(processes: Processes, rank: number): string[] {
  const row = summed(processes.rank).indexOf(rank);
  if (row < 0) return [];
  const { program, state, threads, resident_bytes, peak_bytes, doing } = processes;
  const facts = [
    `process ${summed(processes.pid)[row]} of ${fileName(program?.[row] ?? "")} is ${state?.[row]}`,
    counted(threads?.[row] ?? 0, "thread"),
    `${bytes(resident_bytes?.[row] ?? 0)} resident (peak ${bytes(peak_bytes?.[row] ?? 0)})`,
  ];
  return [facts.join(", "), ...(doing?.[row] ?? []).map((it) => `thread ${it.thread} ${it.predicate}`)];
}
