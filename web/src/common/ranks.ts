// Sets of ranks, whose size grows with the number of gaps.

export type Span = readonly [first: number, last: number];

export class Ranks {
  readonly spans: readonly Span[];
  readonly count: number;

  constructor(unsorted: readonly Span[] = []) {
    const spans: [number, number][] = [];
    for (const [first, last] of unsorted.toSorted((a, b) => a[0] - b[0])) {
      const previous = spans.at(-1);
      if (previous && first <= previous[1] + 1) previous[1] = Math.max(previous[1], last);
      else spans.push([first, last]);
    }
    this.spans = spans;
    this.count = spans.reduce((sum, [first, last]) => sum + last - first + 1, 0);
  }

  /** From `0-10,12`. */
  static parse(text = ""): Ranks {
    const spans = [...text.matchAll(/(\d+)(?:-(\d+))?/g)];
    return new Ranks(spans.map(([, first, last]) => [Number(first), Number(last ?? first)]));
  }

  static of(...ranks: number[]): Ranks {
    return new Ranks(ranks.map((rank) => [rank, rank]));
  }

  static below(count: number): Ranks {
    return new Ranks(count > 0 ? [[0, count - 1]] : []);
  }

  static union(sets: readonly Ranks[]): Ranks {
    return new Ranks(sets.flatMap((set) => set.spans));
  }

  get first(): number | undefined {
    return this.spans[0]?.[0];
  }

  /** One more than the highest rank. */
  get end(): number {
    return (this.spans.at(-1)?.[1] ?? -1) + 1;
  }

  /** The index of the first span that does not end before `rank`. */
  private reaching(rank: number): number {
    let [low, high] = [0, this.spans.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if ((this.spans[middle]?.[1] ?? 0) < rank) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  has(rank: number): boolean {
    return (this.spans[this.reaching(rank)]?.[0] ?? Infinity) <= rank;
  }

  without(other: Ranks): Ranks {
    const spans: Span[] = [];
    for (const [first, last] of this.spans) {
      let next = first;
      for (let index = other.reaching(first); ; index++) {
        const hole = other.spans[index];
        if (!hole || hole[0] > last) break;
        if (next < hole[0]) spans.push([next, hole[0] - 1]);
        next = hole[1] + 1;
      }
      if (next <= last) spans.push([next, last]);
    }
    return new Ranks(spans);
  }

  within(other: Ranks): Ranks {
    return this.without(this.without(other));
  }

  /** The lowest `most` of them. */
  take(most: number): Ranks {
    let left = most;
    const cut = ([first, last]: Span): Span[] => {
      const count = Math.min(left, last - first + 1);
      left -= count;
      return count > 0 ? [[first, first + count - 1]] : [];
    };
    return new Ranks(this.spans.flatMap(cut));
  }

  meets(other: Ranks): boolean {
    return this.spans.some(([first, last]) => (other.spans[other.reaching(first)]?.[0] ?? Infinity) <= last);
  }

  *[Symbol.iterator](): Iterator<number> {
    for (const [first, last] of this.spans) for (let rank = first; rank <= last; rank++) yield rank;
  }

  /** Cut short after the span that reaches `longest` characters. */
  toString(longest = Infinity): string {
    let text = "";
    for (const [first, last] of this.spans) {
      if (text.length >= longest) return `${text},…`;
      text += `${text && ","}${first}${first === last ? "" : `-${last}`}`;
    }
    return text;
  }

  /** "rank 3" or "ranks 0-2,5" */
  phrase(longest = 14): string {
    return `${this.count === 1 ? "rank" : "ranks"} ${this.toString(longest)}`;
  }
}
