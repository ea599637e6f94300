// What crates/web and crates/debug send, as serde writes it.

import type { Dim, Frame, Location, Waits } from "../common/model";

/** Values with the ranks that have them. */
export type Merged<T> = [ranks: string, value: T][];

export type Cause =
  | "Start"
  | "Interrupted"
  | "Stepped"
  | { Breakpoint?: { ids: number[] }; Watchpoint?: { id: number }; Signal?: number; Failure?: string };

export interface Stop {
  cause: Cause;
  thread: number;
  frame: Frame;
  inside: string | null;
  gpu?: { block: Dim; thread: Dim } | null;
}

export type State =
  "Running" | "Detached" | "Lent" | { Stopped?: Stop; Exited?: number; Killed?: number; Lost?: string };

export interface Breakpoint {
  id: number;
  noun: string;
  what: string;
  ranks: string;
  places: Location[];
  condition: string | null;
  enabled: boolean;
  hits: { ranks: string; value: number }[];
}

export interface Session {
  /** It changes whenever an answer may have. */
  epoch: number;
  size: number;
  program: string;
  origin: "launched" | "attached" | "cores";
  hosts: Merged<string>;
  focus: string;
  groups: string[];
  states: Merged<State>;
  breakpoints: Breakpoint[];
  watches: { id: number; expression: string; format: string | null }[];
}

export interface Explanation {
  findings: { kind: string; summary: string; ranks: string; cycle?: number[] }[];
  mpi?: Waits;
}

export interface Entry {
  kind: "command" | "answer" | "error" | "out" | "err";
  ranks: string | null;
  text: string;
}

/** The entries of a log from the `first` on. Those before have been sent, or dropped. */
export interface Entries {
  first: number;
  entries: Entry[];
}

export interface Update {
  revision: number;
  session: Session;
  transcript: Entries;
  output: Entries;
}

export interface Shown {
  name: string;
  expression: string;
  type_name: string;
  text: string;
  note: string | null;
  parts: number;
  is_array: boolean;
  gist: string | null;
}

export interface Statistics {
  count: number;
  nans: number;
  infinities: number;
  least: string | null;
  greatest: string | null;
  mean: string | null;
  first_bad: string | null;
}

export interface Elements {
  dtype: string;
  dimensions: [lower: number, length: number][];
  is_column_major: boolean;
  bytes: number[];
}

export interface Thread {
  number: number;
  name: string;
  is_selected: boolean;
  frame: Frame | null;
  inside: string | null;
}

export interface Table {
  columns: string[];
  rows: string[][];
  selected: number | null;
  notes: string[];
}

export interface SourceFile {
  file: string;
  lines: string[];
  marked: number | null;
}

export interface Replies {
  Value: Shown;
  Values: Shown[];
  Statistics: Statistics;
  Array: Elements;
  Stack: { frames: Frame[]; selected: number };
  Threads: Thread[];
  Names: string[];
  Table: Table;
}

export type Refusal = "Running" | "Ended" | "NeedsCall" | { Because?: string; NoSuchSpot?: string };

export interface Answer {
  Ok?: Partial<Replies>;
  Err?: Refusal;
}

export type Query =
  | "Backtrace"
  | "Threads"
  | { Print: { expression: string; format: string | null } }
  | { Variables: "Locals" | "Arguments" | "Globals" }
  | { Parts: { expression: string; skip: number; most: number } }
  | { StatisticsOfPart: { expression: string; skip: number; most: number } }
  | { Elements: { expression: string; skip: number; most: number } }
  | { Select: { Frame: number } | { Thread: number } }
  | { Complete: { prefix: string; of: "Locations" } }
  | {
      Gpu:
        | { List: string }
        | { Focus: object }
        | { Across: { expression: string; extent: "Warp" | "Block" } };
    };
