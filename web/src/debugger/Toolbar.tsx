// Running and stepping, and the ranks that these act on.

import { Wordmark } from "../common/parts";
import { Ranks } from "../common/ranks";
import { ThemeButton } from "../common/theme";
import { fileName, grouped } from "../common/units";
import { execute } from "./api";
import type { Job } from "./job";
import { toggleKeys } from "./keys";
import type { State } from "./model";
import { Field, Icon, IconButton } from "./Pane";

export const MOTIONS = [
  { name: "Continue", command: "continue", keys: ["c", "F8"], path: "M4.5 3l8 5-8 5z" },
  { name: "Pause", command: "interrupt", keys: ["p"], path: "M4 3.5h2v9H4zM10 3.5h2v9h-2z" },
  { name: "Next", command: "next", keys: ["n", "F10"], path: "M2 8c2-5 9-5 11.5-.5M14 3.5v4.3h-4.3M8 12v.1" },
  { name: "Step", command: "step", keys: ["s", "F11"], path: "M8 2v7.5M4.5 6.5L8 10l3.5-3.5M8 13.5v.1" },
  { name: "Finish", command: "finish", keys: ["f"], path: "M8 10V2.5M4.5 5.5L8 2l3.5 3.5M8 13.5v.1" },
];

export function canDo(job: Job, command: string): boolean {
  return (
    job.session.origin !== "cores" && job.focus.meets(command === "interrupt" ? job.running : job.stopped)
  );
}

export function Toolbar({ job }: { job: Job }) {
  const { session, focus, stopped, running } = job;
  const isAll = focus.count === session.size;
  const countOf = (wanted: State) => Ranks.parse(session.states.find(([, it]) => it === wanted)?.[0]).count;
  const [lent, detached] = [countOf("Lent"), countOf("Detached")];
  const ended = session.size - stopped.count - running.count - lent - detached;
  const counts = [
    [stopped.count, "stopped"],
    [running.count, "running"],
    [lent, "lent"],
    [detached, "detached"],
    [ended, "ended"],
  ] as const;
  return (
    <header>
      <Wordmark />
      <span class="faint program" title={session.program}>
        {fileName(session.program)}
      </span>
      <div class="motions">
        {MOTIONS.map(({ name, command, keys, path }, index) => (
          <button
            key={name}
            type="button"
            class="icon"
            title={`${name} (${keys.join(" or ")})`}
            disabled={!canDo(job, command)}
            onClick={() => execute(command)}
          >
            <Icon path={path} isFilled={index < 2} />
            {name}
          </button>
        ))}
        {session.origin === "launched" && ended + detached === session.size && (
          <button type="button" class="icon" onClick={() => execute("start")}>
            <Icon path="M3 8a5 5 0 1 0 1.6-3.7M4 1.5v3.3h3.3" />
            Start again
          </button>
        )}
      </div>
      <div
        class={isAll ? "focus" : "focus narrowed"}
        title="Commands act on these ranks. Type 0-3,7 or a group's name, or: where n < 0"
      >
        Focus
        <Field
          label="Focus"
          placeholder="0-3,7 or: where n < 0"
          value={isAll ? "all" : `${focus}`}
          options={["all", ...session.groups]}
          onEnter={(text) => execute(`focus ${text || "all"}`)}
        />
        {!isAll && (
          <button type="button" class="link" onClick={() => execute("focus all")}>
            all
          </button>
        )}
      </div>
      <output class="grow">
        {counts.map(
          ([count, word]) =>
            count > 0 && (
              <span key={word} class={word === "running" ? "tag good" : "tag"}>
                {grouped(count)} {word}
              </span>
            ),
        )}
      </output>
      <IconButton
        label="Keys"
        path="M1.5 4h13v8h-13zM4 6.5h.1M6.6 6.5h.1M9.3 6.5h.1M12 6.5h.1M5 9.5h6"
        onClick={toggleKeys}
      />
      <ThemeButton />
    </header>
  );
}
