// The list of breakpoints and watchpoints.

import { fileAndLine } from "../common/places";
import { Ranks } from "../common/ranks";
import { counted } from "../common/units";
import { execute } from "./api";
import type { Job } from "./job";
import { CROSS, Field, IconButton, Pane } from "./Pane";

export function BreakpointsPane({ job: { session }, open }: { job: Job; open: (spot: string) => void }) {
  const add = (
    <Field
      label="Break"
      placeholder="Function, or file:line"
      onEnter={(text) => text && execute(`break ${text}`)}
    />
  );
  return (
    <Pane id="breakpoints" title="Breakpoints" tools={add}>
      {session.breakpoints.map(({ id, noun, what, ranks, places: [place], condition, enabled, hits }) => {
        const own = Ranks.parse(ranks);
        const total = hits.reduce((sum, it) => sum + it.value * Ranks.parse(it.ranks).count, 0);
        const facts = [
          noun !== "breakpoint" && noun,
          own.count < session.size && own.phrase(),
          total > 0 && counted(total, "hit"),
        ];
        return (
          <div key={id} class="breakpoint">
            <input
              type="checkbox"
              aria-label={`Enable breakpoint ${id}`}
              checked={enabled}
              onChange={() => execute(`${enabled ? "disable" : "enable"} ${id}`)}
            />
            <button
              type="button"
              class="mono"
              title={`${id}: ${what}`}
              disabled={!place?.line}
              onClick={() => open(`'${place?.file}':${place?.line}`)}
            >
              {fileAndLine(place) || what}
            </button>
            <span class="faint">{facts.filter(Boolean).join(", ")}</span>
            <Field
              label={`Condition of breakpoint ${id}`}
              placeholder="if…"
              value={condition ?? ""}
              onEnter={(text) => execute(`condition ${id} ${text}`)}
            />
            <IconButton
              label={`Delete breakpoint ${id}`}
              path={CROSS}
              onClick={() => execute(`delete ${id}`)}
            />
          </div>
        );
      })}
    </Pane>
  );
}
