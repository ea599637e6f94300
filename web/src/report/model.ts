// The report, as docs/reports.md describes it.

import type { Crowd, Dim, Frame, Location, Stack, Value, Waits } from "../common/model";

export interface Excerpt {
  first_line: number;
  lines: string[];
  warning?: string | null;
}

export interface Sample {
  ms: number;
  bytes: number;
}

export interface Growth {
  ranks: string;
  samples: Sample[];
}

export interface Usage {
  host: string;
  lines: Growth[];
  total: Sample[];
  limit: number | null;
  limit_from: string | null;
}

export interface Printed {
  name: string;
  values: Value[];
}

export interface Occupancy {
  resident: string;
  failed: string;
  block: Dim;
  warps: { warp: number; lanes: string }[];
}

export interface Gpu {
  device: { index: number; name: string; architecture: string };
  kernel: { name: string; grid: Dim | null; block: Dim | null } | null;
  block: Dim | null;
  thread: Dim | null;
  thread_is_likely?: boolean;
  address: number | string | null;
  instructions?: { offset: number; text: string; guilty?: boolean }[];
  explanation?: { part: string; meaning: string }[];
  crowds?: Crowd[];
  occupancy?: Occupancy;
}

export interface ThreadWait {
  ranks: string;
  thread: number;
  main: boolean;
  predicate: string;
  waits_for: number | null;
  location: Location | null;
}

export interface Finding {
  kind: string;
  ranks: string;
  summary: string;
  confidence: "proven" | "likely";
  evidence: string[];
  advice: string[];
  location: Location | null;
  related: { role: string; location: Location }[];
  variables: { name: string; value: string; note?: string }[];
  frames: Frame[];
  source?: Excerpt;
  gpu?: Gpu;
  memory?: Growth[];
  check?: string;
  stacks?: { role: string; frames: Frame[] }[];
  original?: string;
  cycle?: number[];
  threads?: ThreadWait[];
  compared?: Printed[];
}

export interface Job {
  command: string[];
  host: string;
  hosts?: Record<string, string>;
  size: number;
  started: number;
  elapsed_ms: number;
  finished: boolean;
  status: number | null;
  memory?: Growth[];
  scheduler?: { name: string; id: string; array?: string; index?: string; step?: string };
  modules?: string[];
  compilers?: string[];
}

/** The rows of the JSON as columns, in which `rank` and `pid` are differences from the row before. */
export interface Processes {
  rank?: number[];
  pid?: number[];
  program?: string[];
  state?: string[];
  threads?: number[];
  resident_bytes?: number[];
  peak_bytes?: number[];
  doing?: ({ thread: number; predicate: string }[] | null)[];
}

export interface Glimpse {
  processes: Processes;
  values: Printed[];
  sources: { file: string; excerpt: Excerpt }[];
  clues?: string[];
  further?: unknown[];
}

export interface Held {
  total: number;
  least: number;
  most: number;
  most_rank: number;
}

export interface Heap {
  /** In columns, as those of the processes are. */
  ranks: { rank?: number[]; peak_bytes?: number[]; last_bytes?: number[]; samples?: (Sample[] | null)[] };
  lines: { location: Location | null; ranks: string; peak: Held; last: Held }[];
}

export interface Amount {
  ranks: string;
  sum: number;
  least: number;
  most: number;
  most_on: number;
}

export interface Profile {
  tool: string;
  measure: string;
  is_bytes: boolean;
  ranks: string;
  total: Amount;
  lines: { location: Location; spread: Amount }[];
}

export interface Point {
  spec: string;
  expressions: string[];
  with_stack: boolean;
  hits: number;
  dropped: number;
  problem?: string;
}

export interface Visit {
  point: number;
  hit: number;
  ranks: string;
  ms: number;
  values: string[];
  frames?: Frame[];
  remark?: string;
  gpu?: { block: Dim; thread: Dim };
}

export interface Snapshot extends Pick<Report, "stacks" | "missing"> {
  ms: number;
}

export interface Trace {
  points: Point[];
  visits: Visit[];
  snapshots: Snapshot[];
}

export interface Report {
  findings: Finding[];
  stacks: Stack[];
  missing: { ranks: string; reason: string }[];
  mpi?: Waits;
  notes: string[];
  job: Job;
  glimpse?: Glimpse;
  memory_usage?: Usage[];
  heap?: Heap;
  profiles?: Profile[];
  trace?: Trace;
  sources?: (Excerpt & { file: string })[];
}

export interface Page {
  report: Report;
  headline: string;
  version: string;
}
