// The stacks of many ranks, joined at their outer ends.

import { useMemo } from "preact/hooks";
import type { Frame, Stack } from "./model";
import { RankChip, Some } from "./parts";
import { FrameList } from "./places";
import type { Group } from "./RankMap";
import { Ranks } from "./ranks";
import { counted } from "./units";

/** Real stacks are folded to far fewer frames. */
const DEEPEST = 500;

interface Node {
  frame: Frame;
  sets: Ranks[];
  /** How many stacks end here. */
  ends: number;
  callees: Map<string, Node>;
}

/** Frames through which the same ranks pass, from the outermost. */
interface Branch {
  ranks: Ranks;
  frames: Frame[];
  branches: Branch[];
}

/** As in crates/model: a runtime's insides, and the instruction that a thread is at, make no other place. */
function site(frame: Frame, isInnermost: boolean): string {
  const line = frame.owner !== "runtime" && frame.line ? `${frame.file}:${frame.line}` : "";
  const byName = frame.function && (isInnermost || frame.owner === "runtime");
  return [frame.module, frame.function, line || (byName ? "" : frame.offset)].join("\n");
}

function branchOf(node: Node): Branch {
  const frames = [node.frame];
  let last = node;
  while (last.callees.size === 1 && last.ends === 0) {
    last = last.callees.values().next().value ?? last;
    frames.push(last.frame);
  }
  return { ranks: Ranks.union(node.sets), frames, branches: [...last.callees.values()].map(branchOf) };
}

function merged(stacks: readonly Stack[]): Branch[] {
  const roots = new Map<string, Node>();
  for (const stack of stacks) {
    const [ranks, frames] = [Ranks.parse(stack.ranks), stack.frames.slice(0, DEEPEST)];
    let level = roots;
    for (const [depth, frame] of [...frames.entries()].reverse()) {
      const key = site(frame, depth === 0);
      const node: Node = level.get(key) ?? { frame, sets: [], ends: 0, callees: new Map() };
      level.set(key, node);
      node.sets.push(ranks);
      node.ends += Number(depth === 0);
      level = node.callees;
    }
  }
  return [...roots.values()].map(branchOf);
}

interface Props {
  stacks: readonly Stack[];
  groups: readonly Group[];
  isPicked: (frame: Frame, ranks: Ranks) => boolean;
  onPick: (frame: Frame, ranks: Ranks) => void;
}

function Branches({ branches, ...props }: Props & { branches: Branch[] }) {
  const colourOf = (ranks: Ranks) => {
    const group = props.groups.find((it) => it.ranks.has(ranks.first ?? -1));
    return group && ranks.without(group.ranks).count === 0 ? group.colour : undefined;
  };
  return (
    <Some items={branches} most={12}>
      {({ ranks, frames, branches }, index) => {
        const colour = colourOf(ranks);
        return (
          <details key={index} class="branch" open style={colour && { "--edge": `var(--${colour})` }}>
            <summary>
              <RankChip ranks={ranks} colour={colour} />
              <span class="faint">{counted(ranks.count, "rank")}</span>
            </summary>
            <div class="inside">
              <FrameList
                frames={frames}
                isPicked={(frame) => props.isPicked(frame, ranks)}
                onPick={(frame) => props.onPick(frame, ranks)}
              />
              <Branches {...props} branches={branches} />
            </div>
          </details>
        );
      }}
    </Some>
  );
}

export function StackTree(props: Props) {
  const branches = useMemo(() => merged(props.stacks), [props.stacks]);
  return (
    <div class="stack-tree">
      <Branches {...props} branches={branches} />
    </div>
  );
}
