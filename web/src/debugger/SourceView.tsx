// A source file, with its breakpoints and the ranks on each line.

import { useEffect, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { coloured, highlight, type Piece } from "../common/highlight";
import { type Hint, RankChip, Tooltip, useSize } from "../common/parts";
import { functionName, userFrame } from "../common/places";
import { Ranks } from "../common/ranks";
import { shortened } from "../common/units";
import { ask, call, execute, replyOf, useLoaded, useStored } from "./api";
import type { Job } from "./job";
import type { Breakpoint, SourceFile } from "./model";
import { Field } from "./Pane";

/** As in style.css. */
const LINE_HEIGHT = 21;
/** A longer file has elements only for the lines in view, which the browser's search then cannot go beyond. */
const MOST_LINES_AT_ONCE = 1500;
const HOVER_MS = 350;
const MOST_VALUES = 6;

const spot = (file: string, line: number) =>
  /^[\w./+-]+$/.test(file) ? `${file}:${line}` : `'${file}':${line}`;

export function toggleBreakpoint({ session }: Job, file: string, line: number) {
  const here = session.breakpoints.filter((it) =>
    it.places.some((place) => place.file === file && place.line === line),
  );
  execute(here.length > 0 ? `delete ${here.map((it) => it.id).join(" ")}` : `break ${spot(file, line)}`);
}

interface Marks {
  ranks: { ranks: Ranks; colour: string }[];
  breakpoint?: Breakpoint;
  /** The shown rank has called from here. */
  isCaller?: boolean;
}

function marksOf(
  { stacks, groups, session, rank, running, explanation }: Job,
  file: string,
): Map<number, Marks> {
  const marks = new Map<number, Marks>();
  const at = (line: number) => marks.set(line, marks.get(line) ?? { ranks: [] }).get(line) as Marks;
  const place = (mark: Marks, ranks: Ranks) => {
    for (const group of groups.filter((it) => it.ranks.meets(ranks))) {
      const known = mark.ranks.find((it) => it.colour === group.colour);
      if (known) known.ranks = Ranks.union([known.ranks, group.ranks.within(ranks)]);
      else mark.ranks.push({ ranks: group.ranks.within(ranks), colour: group.colour });
    }
  };
  // A rank that waits in MPI runs, and so has no stack, but its call is known.
  for (const { ranks, call, worker } of explanation?.mpi?.waiters ?? []) {
    const { location } = call;
    if (!worker && location?.file === file && location.line)
      place(at(location.line), Ranks.parse(ranks).within(running));
  }
  for (const { ranks, frames } of stacks) {
    const here = (frame: (typeof frames)[number] | undefined) =>
      frame?.file === file && frame.line ? at(frame.line) : undefined;
    const leading = here(frames[0]) ?? here(userFrame(frames));
    if (leading) place(leading, ranks);
    for (const mark of ranks.has(rank ?? -1) ? frames.map(here) : [])
      if (mark && mark !== leading) mark.isCaller = true;
  }
  for (const breakpoint of session.breakpoints) {
    for (const { file: own, line } of breakpoint.places)
      if (own === file && line) at(line).breakpoint = breakpoint;
  }
  return marks;
}

/** The name under the pointer, with the members that lead to it. */
function nameAt(
  event: MouseEvent,
  lines: readonly string[],
  code: Element,
  line: number,
): string | undefined {
  const { left, width } = code.getBoundingClientRect();
  const text = lines[line - 1] ?? "";
  const column = Math.floor(((event.clientX - left) / width) * text.length);
  const name = text.slice(0, column + 1).match(/[A-Za-z_]\w*((\.|->|%)\w+)*$/)?.[0];
  return name && name + (text.slice(column + 1).match(/^\w*/)?.[0] ?? "");
}

/** The values of the name that the pointer rests on. */
function useHover(job: Job) {
  const [target, setTarget] = useState<{ event: MouseEvent; name: string }>();
  const [hint, setHint] = useState<Hint>();
  const ranks = job.stopped.within(job.focus).toString();
  useEffect(() => {
    setHint(undefined);
    if (!target || !ranks) return;
    let isWanted = true;
    const timer = setTimeout(async () => {
      const [answers = []] = await ask(Ranks.parse(ranks), {
        Print: { expression: target.name, format: null },
      }).catch(() => []);
      const values = answers.flatMap(([ranks, { Ok }]) =>
        Ok?.Value ? [`[${Ranks.parse(ranks).toString(14)}] ${shortened(Ok.Value.text, 160)}`] : [],
      );
      const rest = values.length > MOST_VALUES ? [`and ${values.length - MOST_VALUES} more values`] : [];
      if (isWanted && values.length > 0)
        setHint({ event: target.event, lines: [target.name, ...values.slice(0, MOST_VALUES), ...rest] });
    }, HOVER_MS);
    return () => {
      isWanted = false;
      clearTimeout(timer);
    };
  }, [target, ranks]);
  return [hint, setTarget] as const;
}

interface LinesProps {
  job: Job;
  source: SourceFile;
  /** It is scrolled into view. */
  wanted: number | null | undefined;
}

function Lines({ job, source: { file, lines: raw }, wanted }: LinesProps) {
  const [box, { height }] = useSize<HTMLDivElement>();
  const [top, setTop] = useState(0);
  const lines = useMemo(() => raw.map((line) => line.replaceAll("\t", "    ")), [raw]);
  const pieces = useMemo(() => highlight(file, lines), [file, lines]);
  const texts = useRef(new WeakMap<Piece[], ReturnType<typeof coloured>>());
  const textOf = (line: Piece[]) =>
    texts.current.get(line) ?? texts.current.set(line, <span class="code">{coloured(line)}</span>).get(line);
  const [hint, hover] = useHover(job);
  const marks = marksOf(job, file);
  const current = job.frame?.file === file ? job.frame.line : undefined;
  const isFailed = job.groups.some((it) => it.colour === "fault" && it.ranks.has(job.rank ?? -1));
  useLayoutEffect(() => {
    const [element, y] = [box.current, (wanted ?? 0) * LINE_HEIGHT];
    if (!element || !wanted || !file || !height) return;
    if (y < element.scrollTop + 3 * LINE_HEIGHT || y > element.scrollTop + height - 3 * LINE_HEIGHT) {
      element.scrollTop = y - height / 2;
    }
  }, [box, file, wanted, height]);

  const isLong = lines.length > MOST_LINES_AT_ONCE;
  const first = isLong ? Math.max(0, Math.floor(top / LINE_HEIGHT) - 40) : 0;
  const shown = isLong ? pieces.slice(first, first + height / LINE_HEIGHT + 80) : pieces;
  const onMove = (event: MouseEvent) => {
    const code = (event.target as Element).closest(".code");
    const name = code && nameAt(event, lines, code, Number(code.parentElement?.dataset.line));
    hover((old) => (name && old?.name === name ? old : name ? { event, name } : undefined));
  };
  return (
    <div
      ref={box}
      class="listing"
      onScroll={(event) => isLong && setTop(event.currentTarget.scrollTop)}
      onPointerMove={onMove}
      onPointerLeave={() => hover(undefined)}
    >
      <div
        class="lines"
        style={{ height: `${pieces.length * LINE_HEIGHT}px`, paddingTop: `${first * LINE_HEIGHT}px` }}
      >
        {shown.map((line, index) => {
          const number = first + index + 1;
          const { ranks = [], breakpoint, isCaller } = marks.get(number) ?? {};
          const state =
            number === current
              ? isFailed
                ? "guilty"
                : "here"
              : isCaller || ranks.length > 0
                ? "visited"
                : "";
          const dot =
            breakpoint &&
            `set${breakpoint.enabled ? "" : " disabled"}${breakpoint.condition ? " conditional" : ""}`;
          return (
            <div key={number} class={`line ${state}`} data-line={number}>
              <button
                type="button"
                class={`gutter ${dot ?? ""}`}
                tabIndex={-1}
                aria-label={`Breakpoint at line ${number}`}
                aria-pressed={breakpoint !== undefined}
                title={"Click for a breakpoint\nShift-click to run to this line"}
                onClick={(event) =>
                  event.shiftKey
                    ? execute(`advance ${spot(file, number)}`)
                    : toggleBreakpoint(job, file, number)
                }
              >
                {number}
              </button>
              {textOf(line)}
              {ranks.length > 0 && (
                <span class="on-line">
                  {ranks.slice(0, 4).map((it) => (
                    <RankChip key={it.colour} {...it} />
                  ))}
                </span>
              )}
            </div>
          );
        })}
      </div>
      <Tooltip hint={hint} />
    </div>
  );
}

/** A place to show, and where the shown rank was when it was asked for. */
export interface Opened {
  spot: string;
  at: string;
}

export function placeKey({ rank, frame }: Job): string {
  return frame ? `${rank} ${frame.file}:${frame.line}` : "";
}

export function SourceView({
  job,
  opened,
  open,
}: {
  job: Job;
  opened: Opened | undefined;
  open: (spot: string) => void;
}) {
  const { frame, rank } = job;
  // While the ranks run, the file in which they last were stays.
  const [last, setLast] = useStored<string | undefined>("file", undefined);
  useEffect(() => {
    if (frame?.file && frame.file !== last) setLast(frame.file);
  });
  const asked = opened && (!frame || opened.at === placeKey(job)) ? opened.spot : undefined;
  const file = frame ? frame.file : last;
  const wanted = asked ?? (file ? spot(file, 1) : undefined);
  const source = useLoaded([wanted, job.stopped.count > 0], async () => {
    const read = wanted
      ? await call<{ Ok?: SourceFile; Err?: string }>({ Source: { spot: wanted, rank } })
      : {};
    if (read.Err) throw new Error(read.Err);
    return read.Ok;
  });
  const [prefix, setPrefix] = useState("");
  const names = useLoaded([prefix], async () => {
    if (prefix.length < 2 || rank === undefined) return [];
    return replyOf((await ask(Ranks.of(rank), { Complete: { prefix, of: "Locations" } }))[0], "Names").slice(
      0,
      50,
    );
  });
  const lack = frame
    ? `${functionName(frame)} has no debug info. Pick another frame, or compile with -g.`
    : "Pause the job to see where it is.";
  return (
    <>
      <div class="view-head">
        <span class="faint mono path" title={source.value?.file}>
          <bdi>{source.value?.file}</bdi>
        </span>
        <Field
          label="Open"
          placeholder="Open a file or function"
          options={names.value ?? []}
          onType={setPrefix}
          onEnter={open}
        />
      </div>
      {source.value ? (
        <Lines
          job={job}
          source={source.value}
          wanted={asked ? source.value.marked : frame?.file === source.value.file ? frame.line : undefined}
        />
      ) : (
        !source.isStale && <p class="faint empty">{source.error ?? lack}</p>
      )}
    </>
  );
}
