// The map of the ranks and the tree of their stacks. Picking a rank on the one narrows the other to it.

import { useMemo, useState } from "preact/hooks";
import type { Frame } from "../common/model";
import { Choice, RankChip, Some } from "../common/parts";
import { isSamePlace, userFrame } from "../common/places";
import { type Group, type Host, RankMap } from "../common/RankMap";
import { Ranks } from "../common/ranks";
import { StackTree } from "../common/StackTree";
import { counted } from "../common/units";
import type { Report } from "./model";
import { describeProcess } from "./processes";
import { Source } from "./Source";

interface Props {
  report: Report;
  groups: Group[];
  hosts: Host[];
  rank: number | undefined;
  setRank: (rank: number | undefined) => void;
}

export function RanksView({ report, groups, hosts, rank, setRank }: Props) {
  const [lit, setLit] = useState<Ranks>();
  const about = (rank: number) => {
    const host = hosts.find((it) => it.ranks.has(rank));
    if (!host) return [`There is no rank ${rank}.`];
    const label = groups.find((it) => it.ranks.has(rank))?.label ?? "nothing is known of it";
    return [
      `rank ${rank}${host.name && ` on ${host.name}`}: ${label}`,
      ...describeProcess(report.glimpse?.processes ?? {}, rank),
    ];
  };
  return (
    <>
      <RankMap
        hosts={hosts}
        groups={groups}
        picked={rank}
        lit={lit}
        onPick={(it) => setRank(it === rank ? undefined : it)}
      />
      <div class="legend">
        <Some items={groups} most={9}>
          {(group, index) => (
            <button
              key={index}
              type="button"
              onMouseEnter={() => setLit(group.ranks)}
              onMouseLeave={() => setLit(undefined)}
              onClick={() => setRank(group.ranks.first)}
            >
              <RankChip ranks={group.ranks} colour={group.colour} />
              <span class="faint">{counted(group.ranks.count, "rank")}</span>
              <span>{group.label}</span>
            </button>
          )}
        </Some>
      </div>
      <div class="row">
        <input
          type="search"
          inputMode="numeric"
          aria-label="Find a rank"
          placeholder="Find a rank"
          size={12}
          value={rank ?? ""}
          onInput={({ currentTarget: { value } }) => setRank(/^\d+$/.test(value) ? Number(value) : undefined)}
        />
        <output class="grow">
          {rank === undefined ? (
            <span class="faint">
              or click one{report.stacks.length > 0 && ", to see only its stacks below"}
            </span>
          ) : (
            about(rank).join("; ")
          )}
        </output>
      </div>
    </>
  );
}

export function StacksView({ report, groups, rank, setRank }: Props) {
  const [worker, setWorker] = useState(!report.stacks.some((it) => !it.worker));
  const [picked, setPicked] = useState<{ frame: Frame; rank: number | undefined }>();
  const stacks = useMemo(() => {
    const ofKind = report.stacks.filter((it) => Boolean(it.worker) === worker);
    const blamed = Ranks.union(groups.filter((it) => it.colour === "fault").map((it) => it.ranks));
    const parsed = ofKind.map((stack) => ({ stack, ranks: Ranks.parse(stack.ranks) }));
    parsed.sort((a, b) => Number(b.ranks.meets(blamed)) - Number(a.ranks.meets(blamed)));
    return parsed.filter((it) => rank === undefined || it.ranks.has(rank)).map((it) => it.stack);
  }, [report, groups, worker, rank]);
  // The verdict has shown the cause's lines already, so the others' come first here.
  const cause = report.findings[0]?.location;
  const leading = stacks.flatMap((it) => userFrame(it.frames) ?? []);
  const place =
    (picked?.rank === rank && picked?.frame) || leading.find((it) => !isSamePlace(it, cause)) || leading[0];
  const kinds = [
    [false, "Main threads"],
    [true, "Other threads"],
  ] as const;
  return (
    <>
      <div class="row">
        {report.stacks.some((it) => it.worker) && (
          <Choice label="Threads" options={kinds} value={worker} onChoose={setWorker} />
        )}
        <span class="faint">From the outermost frame inwards. Click a frame for its source.</span>
        {rank !== undefined && (
          <button type="button" class="link" onClick={() => setRank(undefined)}>
            Only rank {rank}: show all
          </button>
        )}
      </div>
      <div class="split reversed">
        <StackTree
          stacks={stacks}
          groups={groups}
          isPicked={(frame) => isSamePlace(frame, place)}
          onPick={(frame) => setPicked({ frame, rank })}
        />
        {place && (
          <div class="sticky">
            <Source report={report} place={place} around={7} isFault={isSamePlace(place, cause)} />
          </div>
        )}
      </div>
    </>
  );
}
