// Expressions over the ranks.

import { useMemo } from "preact/hooks";
import { RankChip, Some } from "../common/parts";
import { rangeOf, rangeText, Spread, sharesOf } from "../common/Spread";
import { counted } from "../common/units";
import type { Printed } from "./model";

interface Props {
  printed: Printed;
  size: number;
  text?: (value: number) => string;
  onPick: (rank: number) => void;
}

export function OverRanks({ printed, size, text, onPick }: Props) {
  const shares = useMemo(() => sharesOf(printed.values), [printed]);
  const range = shares.length > 2 ? rangeOf(shares) : undefined;
  return (
    <div class="split even over-ranks">
      <div>
        <div class="row">
          <strong class="mono grow">{printed.name}</strong>
          <span class="faint">{range ? rangeText(range, text) : counted(shares.length, "value")}</span>
        </div>
        <Spread shares={shares} size={size} height={rangeOf(shares) ? 64 : 28} onPick={onPick} />
        <div class="row faint scale">
          <span class="grow">rank 0</span>
          {size - 1}
        </div>
      </div>
      <table>
        <tbody>
          <Some items={shares} most={4} columns={2}>
            {(share, index) => (
              <tr key={index}>
                <td>
                  <RankChip ranks={share.ranks} colour={share.colour} />
                </td>
                <td class="mono wrapped">
                  {share.text} {share.note && <span class="faint">{share.note}</span>}
                </td>
              </tr>
            )}
          </Some>
        </tbody>
      </table>
    </div>
  );
}
