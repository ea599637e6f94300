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
  /** The ranks of the stacks that end here. */
  ends: Ranks[];
  callees: Map<string, Node>;
}

/** Frames through which the same ranks pass, from the outermost. */
interface Branch {
  ranks: Ranks;
  frames: Frame[];
  branches: Branch[];
  /** Those that go no further, where others do. */
  staying: Ranks;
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
  while (last.callees.size === 1 && last.ends.length === 0) {
    last = last.callees.values().next().value ?? last;
    frames.push(last.frame);
  }
  const branches = [...last.callees.values()].map(branchOf);
  return {
    ranks: Ranks.union(node.sets),
    frames,
    branches,
    staying: Ranks.union(branches.length > 0 ? last.ends : []),
  };
}

function merged(stacks: readonly Stack[]): Branch[] {
  const roots = new Map<string, Node>();
  for (const stack of stacks) {
    const [ranks, frames] = [Ranks.parse(stack.ranks), stack.frames.slice(0, DEEPEST)];
    let level = roots;
    for (const [depth, frame] of [...frames.entries()].reverse()) {
      const key = site(frame, depth === 0);
      const node: Node = level.get(key) ?? { frame, sets: [], ends: [], callees: new Map() };
      level.set(key, node);
      node.sets.push(ranks);
      if (depth === 0) node.ends.push(ranks);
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
      {({ ranks, frames, branches, staying }, index) => {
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
              {staying.count > 0 && (
                <p class="staying">
                  <RankChip ranks={staying} colour={colourOf(staying)} />
                  <span class="faint">{staying.count === 1 ? "is" : "are"} here</span>
                </p>
              )}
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
