// What reports and the live debugger share of crates/model. Rank sets are strings.

export interface Location {
  file: string | null;
  line: number | null;
  function: string | null;
  column?: number;
  module?: string;
  offset?: number | string;
  function_offset?: number;
}

export interface Frame extends Location {
  owner: "user" | "library" | "runtime";
  inlined?: boolean;
  openmp?: boolean;
  interrupted?: boolean;
  guessed?: boolean;
  repeat?: { frames: number; times: number };
  omitted?: number;
}

export interface Stack {
  ranks: string;
  /** From the innermost outwards. */
  frames: Frame[];
  worker?: boolean;
}

export interface Call {
  function: string;
  on?: string;
  peer?: string;
  tag?: number;
  count?: number;
  datatype?: string;
  bytes?: number;
  error?: number;
  location: Location | null;
}

export interface Waiters {
  ranks: string;
  call: Call;
  waits_for: string;
  polling?: boolean;
  worker?: boolean;
  for_any?: boolean;
  varied?: boolean;
  requests?: Call[];
  history?: Call[];
}

export interface Queued {
  rank: number;
  call: Call;
  times: number;
}

export interface Waits {
  waiters: Waiters[];
  sends: Queued[];
  receives: Queued[];
  omitted?: number;
  awaited: string;
}

/** What some ranks have for an expression. */
export interface Value {
  ranks: string;
  value: string;
  /** Where the text is not a plain number, but stands for one. */
  number?: number;
  note?: string;
}

export type Dim = [x: number, y: number, z: number];

export interface Crowd {
  kernel: string;
  frames: Frame[];
  threads: number;
  warps: number;
  blocks: number;
  first: { block: Dim; thread: Dim };
  waiting: boolean;
}
