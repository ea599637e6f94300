// The lines around a place, from whatever the report has of that file.

import { coloured, highlight } from "../common/highlight";
import type { Location } from "../common/model";
import { fileAndLine, functionName } from "../common/places";
import type { Excerpt, Report } from "./model";

/** The longest that has the line, or else one that says why there is none. */
function excerptFor(report: Report, { file, line }: Location): Excerpt | undefined {
  const known = [
    ...(report.sources ?? []).filter((it) => it.file === file),
    ...report.findings.flatMap((it) => (it.location?.file === file && it.source) || []),
    ...(report.glimpse?.sources ?? []).filter((it) => it.file === file).map((it) => it.excerpt),
  ];
  const has = (it: Excerpt) =>
    line !== null && line >= it.first_line && line < it.first_line + it.lines.length;
  return known.find(has) ?? known.find((it) => it.warning && it.lines.length === 0);
}

interface Props {
  report: Report;
  place: Location;
  around: number;
  isFault: boolean;
}

export function Source({ report, place, around, isFault }: Props) {
  const { first_line = 1, lines = [], warning } = excerptFor(report, place) ?? {};
  const numbered = lines.length
    ? highlight(place.file ?? "", lines).map((it, index) => [first_line + index, it] as const)
    : [];
  const shown = numbered.filter(([number]) => Math.abs(number - (place.line ?? 0)) <= around);
  const lack = place.file
    ? "The report does not have these lines."
    : "This code has no debug info, so its source is unknown.";
  return (
    <div class="source">
      <div class="source-head" title={place.file ?? place.module}>
        <strong>{fileAndLine(place) || place.module}</strong> <span class="faint">in</span>{" "}
        {functionName(place)}
      </div>
      {shown.length > 0 && (
        <pre>
          {shown.map(([number, pieces]) => (
            <span key={number} class={number !== place.line ? "line" : isFault ? "line guilty" : "line here"}>
              <span class="number">{number}</span>
              <span>{coloured(pieces)}</span>
            </span>
          ))}
        </pre>
      )}
      {(warning || shown.length === 0) && <p class="faint">{warning ?? lack}</p>}
    </div>
  );
}
