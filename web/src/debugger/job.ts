// What the panes share: the ranks' states and stacks, and the one rank whose values are shown.

import { useEffect, useMemo, useState } from "preact/hooks";
import type { Frame } from "../common/model";
import { placeText } from "../common/places";
import type { Group } from "../common/RankMap";
import { Ranks } from "../common/ranks";
import { hue } from "../common/theme";
import { ask, call, useLoaded, useStored } from "./api";
import type { Explanation, Session, State, Stop } from "./model";

export interface RankStack {
  ranks: Ranks;
  frames: Frame[];
  selected: number;
}

export interface Job {
  session: Session;
  focus: Ranks;
  stopped: Ranks;
  running: Ranks;
  groups: Group[];
  /** Only while the queues are shown, a rank has failed, or some ranks run and others are stopped. */
  explanation: Explanation | undefined;
  /** Of the ranks that are stopped. */
  stacks: RankStack[];
  /** The rank whose values are shown, if any is stopped. */
  rank: number | undefined;
  frame: Frame | undefined;
  /** Changes whenever that rank's answers may have. */
  key: unknown[];
  showRank: (rank: number) => void;
}

const RUNNING_HUE = 1;
const REFRESH_MS = 1500;

const stopOf = (state: State) => (typeof state === "object" ? state.Stopped : undefined);

const SIGNALS = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM".split(" ");

function signalName(signal: number): string {
  return SIGNALS[signal - 1] ? `SIG${SIGNALS[signal - 1]}` : `signal ${signal}`;
}

function failureOf(stop: Stop | undefined): string | undefined {
  if (typeof stop?.cause !== "object") return undefined;
  return stop.cause.Failure ?? (stop.cause.Signal === undefined ? undefined : signalName(stop.cause.Signal));
}

interface Description {
  label: string;
  colour?: string;
}

function describe(state: State): Description {
  if (state === "Running") return { label: "running", colour: hue(RUNNING_HUE) };
  if (state === "Detached") return { label: "detached", colour: "hue-none" };
  if (state === "Lent") return { label: "with another debugger", colour: "hue-rest" };
  const { Stopped: stop, Exited: status, Killed: signal, Lost: why } = state;
  if (status !== undefined)
    return { label: `exited with status ${status}`, colour: status ? "fault" : "hue-none" };
  if (!stop)
    return why
      ? { label: `lost: ${why}`, colour: "hue-rest" }
      : { label: `killed by ${signalName(signal ?? 0)}`, colour: "hue-none" };
  const failure = failureOf(stop);
  const label = [
    placeText(stop.frame),
    stop.gpu && "on the GPU",
    stop.inside && `in ${stop.inside}`,
    failure,
  ];
  return { label: label.filter(Boolean).join(", "), colour: failure && "fault" };
}

/** Running ranks that wait in MPI are told apart from the others. */
function groupsOf(session: Session, explanation: Explanation | undefined): Group[] {
  const [waiters, cause] = [explanation?.mpi?.waiters ?? [], explanation?.findings[0]];
  const byLabel = new Map<string, { sets: Ranks[]; colour?: string }>();
  const add = (ranks: Ranks, { label, colour }: Description) => {
    if (ranks.count > 0) byLabel.set(label, { sets: [...(byLabel.get(label)?.sets ?? []), ranks], colour });
  };
  for (const [text, state] of session.states) {
    let ranks = Ranks.parse(text);
    for (const { ranks: own, call, waits_for } of state === "Running"
      ? waiters.filter((it) => it.waits_for && !it.worker)
      : []) {
      const label = `waiting in ${call.function} for ${Ranks.parse(waits_for).phrase()}`;
      add(ranks.within(Ranks.parse(own)), { ...describe(state), label });
      ranks = ranks.without(Ranks.parse(own));
    }
    // A deadlock stops all ranks, and most of them only wait.
    const stop = stopOf(state);
    const bystanders =
      stop && cause?.kind === "deadlock" ? ranks.without(Ranks.parse(cause.ranks)) : new Ranks();
    if (stop) add(bystanders, describe({ Stopped: { ...stop, cause: "Interrupted" } }));
    add(ranks.without(bystanders), describe(state));
  }
  const groups = [...byLabel].map(([label, { sets, colour }]) => ({
    label,
    colour,
    ranks: Ranks.union(sets),
  }));
  let places = 0;
  const nextHue = () => hue(places < RUNNING_HUE ? places++ : ++places);
  const coloured = groups
    .sort((a, b) => b.ranks.count - a.ranks.count)
    .map((it) => ({ ...it, colour: it.colour ?? nextHue() }));
  return coloured.sort(
    (a, b) =>
      Number(b.colour === "fault") - Number(a.colour === "fault") ||
      (a.ranks.first ?? 0) - (b.ranks.first ?? 0),
  );
}

/** A look at MPI's state, which is taken again and again while ranks run. */
function useExplanation(epoch: number, isRunning: boolean, isWanted: boolean) {
  const [looks, setLooks] = useState(0);
  useEffect(() => {
    const timer = isRunning && isWanted ? setInterval(() => setLooks((it) => it + 1), REFRESH_MS) : undefined;
    return () => clearInterval(timer);
  }, [isRunning, isWanted]);
  const load = async () => ({ ...(await call<Explanation>("Explain")), epoch });
  const { value } = useLoaded([epoch, looks, isWanted], () => (isWanted ? load() : undefined));
  return value?.epoch === epoch ? value : undefined;
}

export function useJob(session: Session, showsQueues: boolean): Job {
  const [picked, setPicked] = useStored<{ rank: number; failed: string } | undefined>("rank", undefined);
  const sets = useMemo(() => {
    const those = (test: (state: State) => unknown) =>
      Ranks.union(session.states.filter(([, state]) => test(state)).map(([ranks]) => Ranks.parse(ranks)));
    return {
      focus: Ranks.parse(session.focus),
      stopped: those(stopOf),
      running: those((it) => it === "Running"),
      failed: those((it) => failureOf(stopOf(it))),
    };
  }, [session]);
  const { failed, ...shared } = sets;
  const { focus, stopped, running } = sets;
  const explanation = useExplanation(
    session.epoch,
    running.count > 0,
    showsQueues || failed.count > 0 || (running.count > 0 && stopped.count > 0),
  );
  const groups = useMemo(() => groupsOf(session, explanation), [session, explanation]);
  const { value: stacks = [] } = useLoaded([session.epoch], async () => {
    const [answers = []] = stopped.count > 0 ? await ask(stopped, "Backtrace") : [];
    return answers.flatMap(([ranks, { Ok }]) =>
      Ok?.Stack ? [{ ranks: Ranks.parse(ranks), ...Ok.Stack }] : [],
    );
  });
  // A new failure takes the view, until another rank is picked.
  const own =
    picked && (failed.count === 0 || picked.failed === `${failed}`) ? Ranks.of(picked.rank) : new Ranks();
  const blamed = Ranks.parse(explanation?.findings[0]?.ranks).within(failed);
  const rank = [own, blamed, failed, focus]
    .map((it) => it.within(focus).within(stopped).first)
    .find((it) => it !== undefined);
  const stack = stacks.find((it) => it.ranks.has(rank ?? -1));
  return {
    ...shared,
    session,
    groups,
    explanation,
    stacks,
    rank,
    frame: stack?.frames[stack.selected],
    key: [session.epoch, rank],
    showRank: (rank) => setPicked({ rank, failed: `${failed}` }),
  };
}
