// Sorts a report's ranks by what they did, and by where they ran.

import { placeText, whereabouts } from "../common/places";
import type { Group, Host } from "../common/RankMap";
import { Ranks } from "../common/ranks";
import { hue } from "../common/theme";
import { kindName } from "./Finding";
import type { Report } from "./model";

const MOST_FINDINGS = 16;

export function allRanks({ job, stacks, findings }: Report): Ranks {
  if (job.size > 0) return Ranks.below(job.size);
  return Ranks.union([...stacks, ...findings].map((it) => Ranks.parse(it.ranks)));
}

/** Those that the verdict points to. Where that is everyone, it tells more to see what each did. */
export function blamedRanks(report: Report): Ranks {
  const ranks = Ranks.parse(report.findings[0]?.ranks ?? report.mpi?.awaited);
  return ranks.count < allRanks(report).count || report.stacks.length <= 1 ? ranks : new Ranks();
}

/** The blamed first, and then from the smallest group to the largest, which has the calmest colour. */
export function groupsOf(report: Report): Group[] {
  const blamed = blamedRanks(report);
  const byLabel = new Map<string, Ranks[]>();
  for (const stack of report.stacks.filter((it) => !it.worker)) {
    const label = whereabouts(stack.frames);
    byLabel.set(label, [...(byLabel.get(label) ?? []), Ranks.parse(stack.ranks)]);
  }
  const placed = [...byLabel].map(([label, sets]) => ({ label, ranks: Ranks.union(sets) }));
  const known = Ranks.union(placed.map((it) => it.ranks));
  const unplaced = report.missing.map((it) => ({
    label: it.reason,
    ranks: Ranks.parse(it.ranks).without(known),
  }));
  // A check's findings come without stacks. A rank with several belongs to the first.
  const stackless = report.findings.slice(0, MOST_FINDINGS).map(({ kind, location, ranks }, index, all) => ({
    label: kindName(kind) + (location ? ` at ${placeText(location)}` : ""),
    ranks: Ranks.parse(ranks)
      .without(known)
      .without(Ranks.union(all.slice(0, index).map((it) => Ranks.parse(it.ranks)))),
  }));
  const cut = <T extends { ranks: Ranks }>(groups: T[], part: (ranks: Ranks) => Ranks) =>
    groups.map((it) => ({ ...it, ranks: part(it.ranks) })).filter((it) => it.ranks.count > 0);
  const others = cut([...placed, ...stackless], (it) => it.without(blamed)).sort(
    (a, b) => b.ranks.count - a.ranks.count,
  );
  return [
    ...cut([...placed, ...stackless], (it) => it.within(blamed)).map((it) => ({ ...it, colour: "fault" })),
    ...others.map((it, index) => ({ ...it, colour: hue(index) })).reverse(),
    ...cut(unplaced, (it) => it.without(blamed)).map((it) => ({ ...it, colour: "hue-none" })),
  ];
}

export function hostsOf(report: Report): Host[] {
  const hosts = Object.entries(report.job.hosts ?? {}).map(([name, ranks]) => ({
    name,
    ranks: Ranks.parse(ranks),
  }));
  hosts.sort((a, b) => (a.ranks.first ?? 0) - (b.ranks.first ?? 0));
  const rest = allRanks(report).without(Ranks.union(hosts.map((host) => host.ranks)));
  return rest.count > 0
    ? [...hosts, { name: hosts.length ? "unknown" : report.job.host, ranks: rest }]
    : hosts;
}
