// The shown rank's variables and the watches, each with its values on the other ranks.

import { useMemo, useRef, useState } from "preact/hooks";
import { Choice, RankChip, Some } from "../common/parts";
import { functionName } from "../common/places";
import { Ranks } from "../common/ranks";
import { rangeOf, rangeText, Spread, sharesOf } from "../common/Spread";
import { grouped, numberIn, rounded } from "../common/units";
import { ask, execute, refusalText, useLoaded, useStored } from "./api";
import type { Job } from "./job";
import type { Answer, Merged, Shown } from "./model";
import { CROSS, Field, IconButton, Pane } from "./Pane";

/** Every rank may have a list of its own, so no more than these are asked. */
const MOST_COMPARED = 1024;
const MOST_COLOURS = 3;
const LONGEST_NUMBER = 11;
const PARTS_AT_ONCE = 50;

/** One variable: the shown rank's, and that of each group of ranks. */
interface Variable {
  /** Whose `own` is. While an answer is on its way, another rank may be the shown one already. */
  rank: number | undefined;
  own: Shown;
  others: [ranks: string, shown: Shown][];
}

/** The stopped ranks in focus whose frame is of the same function as the shown rank's. */
function comparable({ stacks, focus, frame, rank }: Job): Ranks {
  const alike = stacks.filter((it) => frame && it.frames[it.selected]?.function === frame.function);
  return Ranks.union([
    Ranks.union(alike.map((it) => it.ranks))
      .within(focus)
      .take(MOST_COMPARED),
    Ranks.of(rank ?? 0),
  ]);
}

function variablesOf(answers: Merged<Answer>, rank: number): Variable[] {
  const own = answers.find(([ranks]) => Ranks.parse(ranks).has(rank))?.[1];
  if (!own?.Ok?.Values) throw new Error(refusalText(own?.Err));
  const lists = answers.map(
    ([ranks, { Ok }]) => [ranks, new Map(Ok?.Values?.toReversed().map((it) => [it.name, it]))] as const,
  );
  return own.Ok.Values.map((own, index, all) => {
    // Of a variable that an inner one of its name hides, the others' values cannot be told.
    const isHidden = all.findIndex((it) => it.name === own.name) < index;
    const others = lists.flatMap(([ranks, byName]): Variable["others"] => {
      const shown = byName.get(own.name);
      return shown && !isHidden ? [[ranks, shown]] : [];
    });
    return { rank, own, others };
  });
}

interface Tree {
  job: Job;
  ranks: Ranks;
  opened: string[];
  setOpened: (expressions: string[]) => void;
  viewArray: (expression: string) => void;
}

function Parts({ tree, of }: { tree: Tree; of: Shown }) {
  const { job, ranks } = tree;
  const [most, setMost] = useState(PARTS_AT_ONCE);
  const parts = useLoaded([...job.key, `${ranks}`, most], async () => {
    const [answers = []] = await ask(ranks, { Parts: { expression: of.expression, skip: 0, most } });
    return variablesOf(answers, job.rank ?? 0);
  });
  return (
    <>
      {parts.value?.map((variable) => (
        <Row key={variable.own.expression} tree={tree} variable={variable} />
      ))}
      {parts.error && <p class="faint">{parts.error}</p>}
      {of.parts > most && (
        <button type="button" class="link" onClick={() => setMost(most + 4 * PARTS_AT_ONCE)}>
          {grouped(of.parts - most)} more…
        </button>
      )}
    </>
  );
}

/** An ellipsis would hide a long number's exponent. */
function brief(text: string): string {
  const number = text.length > LONGEST_NUMBER && /[.e]/i.test(text) ? numberIn(text) : undefined;
  return number && Number.isFinite(number) ? `≈${rounded(number, 5)}` : text;
}

/** What can be done with a variable that is one value. */
function Actions({ job: { rank }, of: { expression, text } }: { job: Job; of: Shown }) {
  const set = (value: string) =>
    value && value !== text && execute(`on ${rank} set var ${expression} = ${value}`);
  return (
    <div class="row actions">
      <Field label={`Set ${expression}`} placeholder={`Set on rank ${rank}`} onEnter={set} />
      <button
        type="button"
        class="link"
        title="A watchpoint, on the ranks in focus"
        onClick={() => execute(`watch ${expression}`)}
      >
        Stop when it changes
      </button>
    </div>
  );
}

function Row({
  tree,
  variable: { rank, own, others },
  onRemove,
}: {
  tree: Tree;
  variable: Variable;
  onRemove?: () => void;
}) {
  const { job, opened } = tree;
  const shares = useMemo(() => {
    const byText = new Map<string, string[]>();
    for (const [ranks, { gist, text }] of others)
      byText.set(gist ?? text, [...(byText.get(gist ?? text) ?? []), ranks]);
    return sharesOf([...byText].map(([value, sets]) => ({ value, ranks: sets.join(",") })));
  }, [others]);
  // A value is marked from the moment that it changes until the rank is somewhere else again.
  const seen = useRef({ own, rank, place: job.frame?.line, hasChanged: false });
  if (seen.current.own !== own) {
    const { rank: before, place, hasChanged } = seen.current;
    const isNew = seen.current.own.text !== own.text || (hasChanged && place === job.frame?.line);
    seen.current = { own, rank, place: job.frame?.line, hasChanged: rank === before && isNew };
  }
  const isOpen = opened.includes(own.expression);
  const differs = shares.length > 1;
  // A colour for each rank would say no more than that they differ.
  const isTelling = shares.length <= MOST_COLOURS || shares.some((it) => it.isOdd) || rangeOf(shares);
  const range = shares.length > 2 ? rangeOf(shares) : undefined;
  const hasActions =
    (own.parts === 0 || own.type_name.endsWith("*")) &&
    own.type_name !== "" &&
    job.session.origin !== "cores";
  const toggle = () =>
    tree.setOpened(isOpen ? opened.filter((it) => it !== own.expression) : [...opened, own.expression]);
  return (
    <div class="variable" data-name={own.expression}>
      <div class="variable-row">
        <button
          type="button"
          class="name"
          aria-label={own.name}
          aria-expanded={isOpen}
          title={own.type_name}
          data-has-more={own.parts > 0 || differs}
          disabled={own.parts === 0 && !differs && !hasActions}
          onClick={toggle}
        >
          {own.name}
        </button>
        <span
          class={`value${seen.current.hasChanged ? " changed" : ""}${own.text.startsWith("<") ? " faint" : ""}`}
          title={[own.text, own.note].filter(Boolean).join("\n")}
        >
          {brief(own.text)} {own.note && <span class="faint">{own.note}</span>}
        </span>
        {own.is_array && (
          <IconButton
            label={`View ${own.expression} as an array`}
            path="M2.5 2.5h11v11h-11zM2.5 6.2h11M2.5 9.8h11M6.2 2.5v11M9.8 2.5v11"
            onClick={() => tree.viewArray(own.expression)}
          />
        )}
        {onRemove && <IconButton label={`Remove ${own.name}`} path={CROSS} onClick={onRemove} />}
        {differs && !isTelling && <span class="tag">{grouped(shares.length)} values</span>}
        {differs && isTelling && (
          <Spread shares={shares} size={job.session.size} height={16} onPick={job.showRank} />
        )}
      </div>
      {isOpen && (
        <div class="inside">
          {!differs && brief(own.text) !== own.text && <p class="mono">{own.text}</p>}
          {range && <p class="faint">{rangeText(range)}</p>}
          {differs && own.parts === 0 && (
            <Some items={shares} most={5}>
              {({ ranks, colour, text }) => (
                <button
                  key={text}
                  type="button"
                  class="group"
                  title="Click to focus on these ranks"
                  onClick={() => execute(`focus ${ranks}`)}
                >
                  <RankChip ranks={ranks} colour={colour} />
                  <span class="mono">{text}</span>
                </button>
              )}
            </Some>
          )}
          {hasActions && <Actions job={job} of={own} />}
          {own.parts > 0 && <Parts tree={tree} of={own} />}
        </div>
      )}
    </div>
  );
}

interface Props {
  job: Job;
  viewArray: (expression: string) => void;
}

function useTree({ job, viewArray }: Props, name: string): Tree {
  const [opened, setOpened] = useStored<string[]>(name, []);
  return { job, ranks: comparable(job), opened, setOpened, viewArray };
}

export function VariablesPane(props: Props & { gpuThread: string | undefined }) {
  const tree = useTree(props, "opened variables");
  const { rank, frame, key } = props.job;
  const [which, setWhich] = useStored<"Locals" | "Globals">("variables", "Locals");
  const variables = useLoaded([...key, `${tree.ranks}`, which], async () => {
    if (rank === undefined) return undefined;
    const kinds = which === "Locals" ? (["Arguments", "Locals"] as const) : [which];
    return (await ask(tree.ranks, ...kinds.map((it) => ({ Variables: it })))).flatMap((it) =>
      variablesOf(it, rank),
    );
  });
  const kinds = [
    ["Locals", "Local"],
    ["Globals", "Global"],
  ] as const;
  const note =
    rank === undefined
      ? "No rank in focus is stopped."
      : (variables.error ?? (variables.value?.length === 0 && "None here."));
  return (
    <Pane
      id="variables"
      title={rank === undefined ? "Variables" : `Variables of rank ${rank}`}
      isStale={variables.isStale}
      tools={<Choice label="Variables" options={kinds} value={which} onChoose={setWhich} />}
    >
      {props.gpuThread && <p class="faint">{props.gpuThread}</p>}
      {rank !== undefined && (
        <Some items={variables.value ?? []} most={100}>
          {(variable, index) => (
            <Row
              key={`${frame && functionName(frame)} ${props.gpuThread} ${index} ${variable.own.name}`}
              tree={tree}
              variable={variable}
            />
          )}
        </Some>
      )}
      {note && <p class="faint">{note}</p>}
      {tree.ranks.count >= MOST_COMPARED && (
        <p class="faint">Compared on {tree.ranks.phrase()} only. `print` asks all.</p>
      )}
    </Pane>
  );
}

export function WatchesPane(props: Props) {
  const tree = useTree(props, "opened watches");
  const { rank, key, session } = props.job;
  const values = useLoaded([...key, `${tree.ranks}`], async () => {
    const queries = session.watches.map(({ expression, format }) => ({ Print: { expression, format } }));
    const answers = rank === undefined || queries.length === 0 ? [] : await ask(tree.ranks, ...queries);
    return session.watches.map(({ id, expression }, index) => {
      const absent = (why: string) => ({
        name: "",
        expression,
        type_name: "",
        text: `<${why}>`,
        note: null,
        parts: 0,
        is_array: false,
        gist: null,
      });
      const others = (answers[index] ?? []).map(([ranks, { Ok, Err }]): [string, Shown] => [
        ranks,
        Ok?.Value ?? absent(refusalText(Err)),
      ]);
      const own = others.find(([ranks]) => Ranks.parse(ranks).has(rank ?? -1))?.[1] ?? absent("not stopped");
      return { id, variable: { rank, own: { ...own, name: expression }, others } };
    });
  });
  return (
    <Pane
      id="watches"
      title="Watches"
      isStale={values.isStale}
      tools={
        <Field
          label="Watch"
          placeholder="Add an expression"
          onEnter={(text) => text && execute(`display ${text}`)}
        />
      }
    >
      {values.value?.map(({ id, variable }) => (
        <Row key={id} tree={tree} variable={variable} onRemove={() => execute(`undisplay ${id}`)} />
      ))}
    </Pane>
  );
}
