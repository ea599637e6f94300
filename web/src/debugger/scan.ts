// Scans an array a piece at a time, so that the debugger answers other calls in between.

import type { Ranks } from "../common/ranks";
import { ask, replyOf } from "./api";
import type { Statistics } from "./model";

const ELEMENTS_AT_ONCE = 2 ** 22;

const finiteIn = (part: Statistics) => part.count - part.nans - part.infinities;

/** Of the elements of `first`, followed by those of `second`. */
function joined(first: Statistics, second: Statistics): Statistics {
  const parts = [first, second].filter((part) => part.mean !== null);
  const finite = parts.reduce((sum, part) => sum + finiteIn(part), 0);
  const text = (number: number) => (parts.length > 0 ? String(number) : null);
  return {
    count: first.count + second.count,
    nans: first.nans + second.nans,
    infinities: first.infinities + second.infinities,
    least: text(Math.min(...parts.map((part) => Number(part.least)))),
    greatest: text(Math.max(...parts.map((part) => Number(part.greatest)))),
    mean: text(parts.reduce((sum, part) => sum + Number(part.mean) * (finiteIn(part) / finite), 0)),
    first_bad: first.first_bad ?? second.first_bad,
  };
}

/** It gives up once it is no longer wanted. */
export async function scan(
  rank: Ranks,
  expression: string,
  isWanted: () => boolean,
): Promise<Statistics | undefined> {
  let all: Statistics | undefined;
  while (isWanted()) {
    const piece = { expression, skip: all?.count ?? 0, most: ELEMENTS_AT_ONCE };
    const part = replyOf((await ask(rank, { StatisticsOfPart: piece }))[0], "Statistics");
    all = all ? joined(all, part) : part;
    if (part.count < ELEMENTS_AT_ONCE) return all;
  }
  return undefined;
}
