// The live debugger. The session is the server's, so a reload or a second window sees all of it.

import { render } from "preact";
import { useEffect } from "preact/hooks";
import { Ranks } from "../common/ranks";
import { startTheme, toggleTheme } from "../common/theme";
import { fileName } from "../common/units";
import { ArrayView } from "./ArrayView";
import { execute, type Live, useLive, useStored } from "./api";
import { BreakpointsPane } from "./Breakpoints";
import { GpuView } from "./GpuView";
import { useJob } from "./job";
import { KeySheet, type Shortcut, toggleKeys, useShortcuts } from "./keys";
import { OutputPane, PromptPane } from "./Logs";
import type { Session } from "./model";
import { focusField, Splitter } from "./Pane";
import { QueuesView } from "./QueuesView";
import { GPU_THREAD, RanksPane, StacksPane, ThreadsPane, useThreads } from "./RankPanes";
import { type Opened, placeKey, SourceView, toggleBreakpoint } from "./SourceView";
import { canDo, MOTIONS, Toolbar } from "./Toolbar";
import { VariablesPane, WatchesPane } from "./Variables";

function Debugger({ session, live }: { session: Session; live: Live }) {
  const [wantedTab, setTab] = useStored("tab", "Source");
  const job = useJob(session, wantedTab === "Queues");
  const threads = useThreads(job);
  const [array, setArray] = useStored("array", "");
  const [opened, setOpened] = useStored<Opened | undefined>("opened", undefined);
  const cause = job.explanation?.findings[0];
  const gpu = threads.value?.find((it) => it.number === GPU_THREAD);
  const tabs = ["Source", "Array", "Queues", ...(gpu ? ["GPU"] : [])];
  const tab = tabs.includes(wantedTab) ? wantedTab : "Source";
  const viewArray = (expression: string) => {
    setArray(expression);
    setTab("Array");
  };
  const open = (spot: string) => {
    setOpened(spot ? { spot, at: placeKey(job) } : undefined);
    setTab("Source");
  };
  const neighbour = (key: string) => {
    const [ranks, rank = 0] = [job.focus.within(job.stopped), job.rank];
    const next =
      key === "]" ? ranks.without(Ranks.below(rank + 1)).first : ranks.within(Ranks.below(rank)).end - 1;
    if (next !== undefined && next >= 0) job.showRank(next);
  };
  const { file, line } = job.frame ?? {};
  const shortcuts: Shortcut[] = [
    ...MOTIONS.map(({ name, command, keys }) => ({
      keys,
      text: name,
      act: () => canDo(job, command) && execute(command),
    })),
    {
      keys: ["b", "F9"],
      text: "A breakpoint at the current line",
      act: () => file && line && toggleBreakpoint(job, file, line),
    },
    {
      keys: ["u", "d"],
      text: "Up to the caller, or down",
      act: (key) => execute(key === "u" ? "up" : "down"),
    },
    { keys: ["[", "]"], text: "Show the previous or the next rank", act: neighbour },
    { keys: ["r"], text: "Type a focus", act: () => focusField("Focus") },
    { keys: ["a"], text: "Focus on all ranks", act: () => execute("focus all") },
    { keys: ["w"], text: "Add a watch", act: () => focusField("Watch") },
    { keys: ["o"], text: "Open a file or function", act: () => focusField("Open") },
    { keys: [":"], text: "Go to the prompt, which Escape leaves", act: () => focusField("Command") },
    {
      keys: ["1", "2", "3", "4"],
      text: "Source, array, queues, GPU",
      act: (key) => setTab(tabs[Number(key) - 1] ?? tab),
    },
    { keys: ["t"], text: "Light or dark", act: toggleTheme },
    { keys: ["?"], text: "This sheet", act: toggleKeys },
  ];
  useShortcuts(shortcuts);
  useEffect(() => {
    document.title = `${fileName(session.program)} · rankscope`;
  }, [session.program]);
  return (
    <>
      <Toolbar job={job} />
      <aside class="left">
        {session.size > 1 && <RanksPane job={job} />}
        <StacksPane job={job} />
        <ThreadsPane job={job} threads={threads} />
      </aside>
      <main>
        <div class="tabs" role="tablist">
          {tabs.map((name) => (
            <button
              key={name}
              type="button"
              role="tab"
              aria-selected={name === tab}
              onClick={() => setTab(name)}
            >
              {name}
            </button>
          ))}
        </div>
        {cause && <p class="alarm">{cause.summary}</p>}
        {tab === "Source" && <SourceView job={job} opened={opened} open={open} />}
        {tab === "Array" && <ArrayView job={job} expression={array} view={viewArray} />}
        {tab === "Queues" && <QueuesView job={job} />}
        {tab === "GPU" && <GpuView job={job} />}
      </main>
      <aside class="right">
        <VariablesPane job={job} gpuThread={gpu?.is_selected ? gpu.name : undefined} viewArray={viewArray} />
        <WatchesPane job={job} viewArray={viewArray} />
        <BreakpointsPane job={job} open={open} />
      </aside>
      <footer>
        <PromptPane log={live.transcript} />
        <OutputPane log={live.output} />
      </footer>
      <Splitter side="left" />
      <Splitter side="right" />
      <Splitter side="bottom" />
      <KeySheet shortcuts={shortcuts} />
    </>
  );
}

function Connection() {
  const live = useLive();
  return (
    <>
      {live.session && <Debugger session={live.session} live={live} />}
      {live.isLost && (
        <p class="lost" role="alert">
          The debugger does not answer: it has ended, or the ssh connection has. This page keeps trying.
        </p>
      )}
    </>
  );
}

startTheme();
render(<Connection />, document.body);
