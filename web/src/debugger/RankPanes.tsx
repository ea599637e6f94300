// The left side: the ranks, their stacks, and the threads of the one that is shown.

import { useMemo } from "preact/hooks";
import type { Frame } from "../common/model";
import { RankChip, Some } from "../common/parts";
import { fileAndLine, functionName, isMpi } from "../common/places";
import { RankMap } from "../common/RankMap";
import { Ranks } from "../common/ranks";
import { StackTree } from "../common/StackTree";
import { ask, execute, replyOf, send, useLoaded } from "./api";
import type { Job, RankStack } from "./job";
import type { Query } from "./model";
import { Field, Pane } from "./Pane";

export function select(ranks: Ranks, query: Query): Promise<void> {
  return send({ Select: { ranks: `${ranks}`, query } });
}

export function RanksPane({ job }: { job: Job }) {
  const { session, groups, focus } = job;
  const hosts = useMemo(
    () => session.hosts.map(([ranks, name]) => ({ name, ranks: Ranks.parse(ranks) })),
    [session],
  );
  const pick = (rank: number, event: MouseEvent) => {
    const one = Ranks.of(rank);
    if (event.ctrlKey || event.metaKey)
      execute(
        `focus ${(focus.has(rank) ? focus.without(one) : Ranks.union([focus, one])).toString() || "all"}`,
      );
    else if (event.detail > 1 || !focus.has(rank)) execute(`focus ${rank}`);
    job.showRank(rank);
  };
  const naming = (
    <Field label="Name this group" onEnter={(name) => name && execute(`group ${name} ${focus}`)} />
  );
  return (
    <Pane id="ranks" title="Ranks" tools={focus.count < session.size && naming}>
      {session.groups.length > 0 && (
        <div class="row named">
          {["all", ...session.groups].map((name) => (
            <button
              key={name}
              type="button"
              class="tag"
              title="Focus on this group"
              onClick={() => execute(`focus ${name}`)}
            >
              {name}
            </button>
          ))}
        </div>
      )}
      <RankMap hosts={hosts} groups={groups} picked={job.rank} lit={focus} tallest={150} onPick={pick} />
      <Some items={groups} most={6}>
        {({ ranks, colour, label }) => (
          <button
            key={label}
            type="button"
            class="group"
            title={`${label}\nClick to focus on these ranks`}
            onClick={() => execute(`focus ${ranks}`)}
          >
            <RankChip ranks={ranks} colour={colour} />
            <span>{label}</span>
          </button>
        )}
      </Some>
    </Pane>
  );
}

/** Ranks that wait in one call are each somewhere else inside MPI, which would split the tree for nothing. */
function outsideMpi({ frames, selected }: RankStack): Frame[] {
  const own = frames.findIndex((it) => it.owner === "user");
  const call = frames.slice(0, own < 0 ? undefined : own).findLastIndex(isMpi);
  return frames.slice(Math.max(0, Math.min(call, selected)));
}

export function StacksPane({ job }: { job: Job }) {
  const { stacks, focus } = job;
  const inFocus = useMemo(
    () => stacks.map((it) => ({ ...it, ranks: it.ranks.within(focus) })).filter((it) => it.ranks.count > 0),
    [stacks, focus],
  );
  const trees = useMemo(
    () => inFocus.map((it) => ({ ranks: `${it.ranks}`, frames: outsideMpi(it) })),
    [inFocus],
  );
  /** A frame of the tree is as far from the outer end in each stack that has it. */
  const heightOf = (frame: Frame) => {
    const stack = inFocus.find((it) => it.frames.includes(frame));
    return stack ? stack.frames.length - stack.frames.indexOf(frame) : 0;
  };
  const own = inFocus.find((it) => it.ranks.has(job.rank ?? -1));
  const pick = (frame: Frame, ranks: Ranks) => {
    for (const stack of inFocus.filter((it) => it.ranks.meets(ranks))) {
      select(stack.ranks, { Select: { Frame: stack.frames.length - heightOf(frame) } });
    }
    if (!ranks.has(job.rank ?? -1)) job.showRank(ranks.first ?? 0);
  };
  return (
    <Pane id="stacks" title="Stacks">
      <StackTree
        stacks={trees}
        groups={job.groups}
        isPicked={(frame, ranks) =>
          own !== undefined && ranks.meets(own.ranks) && heightOf(frame) === own.frames.length - own.selected
        }
        onPick={pick}
      />
      {trees.length === 0 && <p class="faint">No rank in focus is stopped.</p>}
    </Pane>
  );
}

/** The GPU thread that is in focus has this number. */
export const GPU_THREAD = 0;

export function useThreads({ rank, key }: Job) {
  const load = async (rank: number) => replyOf((await ask(Ranks.of(rank), "Threads"))[0], "Threads");
  return useLoaded(key, () => (rank === undefined ? undefined : load(rank)));
}

export function ThreadsPane({ job, threads }: { job: Job; threads: ReturnType<typeof useThreads> }) {
  const { rank } = job;
  if (rank === undefined || !threads.value) return null;
  return (
    <Pane id="threads" title={`Threads of rank ${rank}`} isStale={threads.isStale}>
      <Some items={threads.value} most={32}>
        {({ number, name, is_selected, frame, inside }) => (
          <button
            key={number}
            type="button"
            class={`frame ${frame?.owner}`}
            title={name}
            aria-pressed={is_selected}
            onClick={() => select(Ranks.of(rank), { Select: { Thread: number } })}
          >
            <strong>{number === GPU_THREAD ? "GPU" : number}</strong>
            <span class="function">
              {[frame && functionName(frame), inside].filter(Boolean).join(" → ") || name}
            </span>
            <span class="where">{frame?.owner === "runtime" ? "" : fileAndLine(frame)}</span>
          </button>
        )}
      </Some>
    </Pane>
  );
}
