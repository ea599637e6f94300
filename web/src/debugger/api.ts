// Calls to the debugger, and the hooks that keep their answers fresh.

import { useEffect, useRef, useState } from "preact/hooks";
import { parse } from "../common/json";
import type { Ranks } from "../common/ranks";
import type { Answer, Entries, Entry, Merged, Query, Refusal, Replies, Session, Update } from "./model";

const token = new URLSearchParams(location.search).get("token") ?? "";
const MOST_ENTRIES = 2000;
/** A job that prints without pause is shown no more often than this. */
const POLL_PAUSE_MS = 30;
const RETRY_MS = 1000;

export async function call<T>(message: object | string, path = "api"): Promise<T> {
  const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
  const response = await fetch(path, { method: "POST", headers, body: JSON.stringify(message) });
  const text = await response.text();
  if (!response.ok) throw new Error(text);
  return parse(text);
}

/** Requests may overtake each other, and `continue` must not come before the breakpoint that was set first. */
let lastSent = Promise.resolve();

/** For a call whose outcome shows in the transcript, and whose failure shows as a lost connection. */
export function send(message: object): Promise<void> {
  lastSent = lastSent.then(() => call<void>(message)).catch(() => {});
  return lastSent;
}

/** Does what the line would at the prompt. */
export function execute(line: string): Promise<void> {
  return send({ Execute: line });
}

export function ask(ranks: Ranks, ...queries: Query[]): Promise<Merged<Answer>[]> {
  return call({ Ask: { ranks: `${ranks}`, queries } });
}

export function refusalText(refusal: Refusal | undefined): string {
  if (typeof refusal === "object") return refusal.Because ?? refusal.NoSuchSpot ?? "";
  const texts = {
    Running: "the rank is running",
    Ended: "the rank has ended",
    NeedsCall: "it calls a function; use `call` at the prompt",
  };
  return refusal ? texts[refusal] : "no answer";
}

/** One rank's reply. Its refusal is thrown. */
export function replyOf<K extends keyof Replies>(merged: Merged<Answer> | undefined, kind: K): Replies[K] {
  const answer = merged?.[0]?.[1];
  const reply: Replies[K] | undefined = answer?.Ok?.[kind];
  if (reply === undefined) throw new Error(refusalText(answer?.Err));
  return reply;
}

export interface Loaded<T> {
  value?: T;
  error?: string;
  /** It is the answer to an earlier question. */
  isStale: boolean;
}

/** It is part of every key, since a load that a lost tunnel has broken must be made again. */
let reconnections = 0;

/** Loads again when `key` changes, one load at a time, and keeps the old answer meanwhile. */
export function useLoaded<T>(key: unknown[], load: () => Promise<T> | undefined): Loaded<T> {
  const wanted = JSON.stringify([reconnections, key]);
  const [loaded, setLoaded] = useState<{ key?: string; value?: T; error?: string }>({});
  const isBusy = useRef(false);
  useEffect(() => {
    if (isBusy.current || loaded.key === wanted) return;
    isBusy.current = true;
    const finish = (outcome: { value?: T; error?: string }) => {
      isBusy.current = false;
      setLoaded({ key: wanted, ...outcome });
    };
    Promise.resolve(load()).then(
      (value) => finish({ value }),
      (error: Error) => finish({ error: error.message }),
    );
  });
  return { value: loaded.value, error: loaded.error, isStale: loaded.key !== wanted };
}

/** State that outlasts a reload. */
export function useStored<T>(name: string, initial: T): [T, (value: T) => void] {
  const key = `${token.slice(0, 6)} ${name}`;
  const [value, setValue] = useState<T>(() => JSON.parse(sessionStorage.getItem(key) ?? "null") ?? initial);
  const store = (value: T) => {
    sessionStorage.setItem(key, JSON.stringify(value ?? null));
    setValue(value);
  };
  return [value, store];
}

export interface Live {
  session?: Session;
  transcript: Entries;
  output: Entries;
  isLost: boolean;
}

const endOf = (log: Entries) => log.first + log.entries.length;

function extended(log: Entries, more: Entries): Entries {
  if (more.entries.length === 0) return log;
  const entries: Entry[] = [...(more.first === endOf(log) ? log.entries : []), ...more.entries].slice(
    -MOST_ENTRIES,
  );
  return { first: endOf(more) - entries.length, entries };
}

/** Follows the session. Each poll is answered once something has changed. */
export function useLive(): Live {
  const empty = { first: 0, entries: [] };
  const [live, setLive] = useState<Live>({ transcript: empty, output: empty, isLost: false });
  useEffect(() => {
    const follow = async (known: Live, revision: number) => {
      const seen = { revision, transcript: endOf(known.transcript), output: endOf(known.output) };
      const update = await call<Update>(seen, "poll").catch(() => undefined);
      const next = update && {
        session: update.session.epoch === known.session?.epoch ? known.session : update.session,
        transcript: extended(known.transcript, update.transcript),
        output: extended(known.output, update.output),
        isLost: false,
      };
      if (update && revision === 0 && known.session) reconnections++;
      setLive(next ?? { ...known, isLost: true });
      setTimeout(() => follow(next ?? known, update?.revision ?? 0), update ? POLL_PAUSE_MS : RETRY_MS);
    };
    follow({ transcript: { first: 0, entries: [] }, output: { first: 0, entries: [] }, isLost: false }, 0);
  }, []);
  return live;
}
