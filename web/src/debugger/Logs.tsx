// The prompt with its transcript, and the job's output.

import type { ComponentChildren } from "preact";
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { Ranks } from "../common/ranks";
import { counted } from "../common/units";
import { call, execute, useStored } from "./api";
import type { Entries, Entry } from "./model";
import { Pane } from "./Pane";

const MOST_CANDIDATES = 40;

/** Stays at its end, unless the reader has scrolled up. */
function Log({
  log,
  test,
  children,
}: {
  log: Entries;
  test?: (entry: Entry) => boolean;
  children?: ComponentChildren;
}) {
  const box = useRef<HTMLDivElement>(null);
  const isAtEnd = useRef(true);
  const rows = useMemo(
    () =>
      log.entries.map(
        (entry, index) =>
          (test?.(entry) ?? true) && (
            <div key={log.first + index} class={entry.kind}>
              {entry.ranks && <span class="from">[{Ranks.parse(entry.ranks).toString(14)}] </span>}
              {entry.text}
            </div>
          ),
      ),
    [log, test],
  );
  useLayoutEffect(() => {
    if (isAtEnd.current) box.current?.scrollTo(0, box.current.scrollHeight);
  });
  return (
    <div
      ref={box}
      class="log mono"
      role="log"
      onScroll={({ currentTarget: it }) => {
        isAtEnd.current = it.scrollHeight - it.scrollTop - it.clientHeight < 30;
      }}
    >
      {log.first > 0 && (
        <div class="faint">{counted(log.first, "earlier entry is", "earlier entries are")} left out.</div>
      )}
      {rows}
      {children}
    </div>
  );
}

function commonStart(words: string[]): string {
  return words.reduce((start, word) => {
    const end = start.split("").findIndex((letter, index) => letter !== word[index]);
    return end < 0 ? start : start.slice(0, end);
  });
}

export function PromptPane({ log }: { log: Entries }) {
  const [candidates, setCandidates] = useState<string[]>([]);
  const back = useRef(0);
  const history = () => [
    ...new Set(
      log.entries
        .filter((it) => it.kind === "command")
        .map((it) => it.text)
        .reverse(),
    ),
  ];
  const complete = async (input: HTMLInputElement) => {
    const line = input.value;
    const [kept, words] = await call<[string, string[]]>({ Complete: line }).catch((): [string, string[]] => [
      "",
      [],
    ]);
    if (input.value !== line || words.length === 0) return;
    if ((kept + commonStart(words)).length >= line.length) input.value = kept + commonStart(words);
    setCandidates(words.length > 1 ? words : []);
  };
  const onKey = (event: KeyboardEvent) => {
    const input = event.currentTarget as HTMLInputElement;
    const step = { ArrowUp: 1, ArrowDown: -1 }[event.key];
    if (step) {
      back.current = Math.max(0, Math.min(back.current + step, history().length));
      input.value = history()[back.current - 1] ?? "";
    } else if (event.key === "Tab" && input.value && !event.shiftKey) {
      complete(input);
    } else if (event.key === "Enter") {
      execute(input.value);
      [input.value, back.current] = ["", 0];
      setCandidates([]);
    } else if (event.key === "c" && event.ctrlKey && input.selectionStart === input.selectionEnd) {
      execute("interrupt");
    } else return;
    event.preventDefault();
  };
  return (
    <Pane id="prompt" title="Prompt">
      <Log log={log}>
        {candidates.length > 0 && <div class="faint">{candidates.slice(0, MOST_CANDIDATES).join("  ")}</div>}
      </Log>
      <input
        class="mono"
        aria-label="Command"
        placeholder="A command, as in GDB. Try: help"
        spellcheck={false}
        autocomplete="off"
        onKeyDown={onKey}
      />
    </Pane>
  );
}

export function OutputPane({ log }: { log: Entries }) {
  const [filter, setFilter] = useStored("filter", "");
  const test = useMemo(() => {
    const ranks = Ranks.parse(filter.match(/^\[([\d,-]+)\]?/)?.[1]);
    const words = filter.replace(/^\[[\d,-]*\]?\s*/, "").toLowerCase();
    return (entry: Entry) =>
      (ranks.count === 0 || Ranks.parse(entry.ranks ?? "").meets(ranks)) &&
      entry.text.toLowerCase().includes(words);
  }, [filter]);
  const tools = (
    <input
      type="search"
      aria-label="Filter"
      placeholder="Filter: [0-3] text"
      value={filter}
      onInput={(event) => setFilter(event.currentTarget.value)}
    />
  );
  return (
    <Pane id="output" title="Output" tools={tools}>
      <Log log={log} test={test} />
    </Pane>
  );
}
