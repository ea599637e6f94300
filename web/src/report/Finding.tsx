// One finding: its source and values, the reasons for it, and what to do.

import { useMemo, useState } from "preact/hooks";
import type { Location } from "../common/model";
import { FrameList, fileAndLine, isSamePlace, placeText, userFrame } from "../common/places";
import { Spread, sharesOf } from "../common/Spread";
import type { Finding, Report } from "./model";
import { Source } from "./Source";

export function kindName(kind: string): string {
  return kind.replaceAll("-", " ").replace(/^(mpi|gpu)/, (word) => word.toUpperCase());
}

/** A sanitizer has a name of its own. */
export function checkName(check: string): string {
  return /^[a-z]/.test(check) ? `--check ${check}` : check;
}

export function KindTags({ finding }: { finding: Finding }) {
  return (
    <>
      <span class="tag fault">{kindName(finding.kind)}</span>
      {finding.check && <span class="tag">{checkName(finding.check)}</span>}
      {finding.confidence === "likely" && <span class="tag">likely, not proven</span>}
    </>
  );
}

function Variables({ finding, size }: { finding: Finding; size: number }) {
  const compared = useMemo(
    () => new Map(finding.compared?.map((it) => [it.name, sharesOf(it.values)])),
    [finding],
  );
  return (
    <dl class="variables">
      {finding.variables.map(({ name, value, note }) => (
        <div key={name}>
          <dt>{name}</dt>
          <dd>{value}</dd>
          {note && <dd class="note">{note}</dd>}
          {compared.has(name) && (
            <dd class="note">
              <Spread shares={compared.get(name) ?? []} size={size} height={14} />
            </dd>
          )}
        </div>
      ))}
    </dl>
  );
}

export function FindingBody({ report, finding }: { report: Report; finding: Finding }) {
  const { location, related, variables } = finding;
  const [role, setRole] = useState("here");
  const other = finding.stacks?.find((it) => it.role === role);
  const frames = other?.frames ?? finding.frames;
  const [picked, pick] = useState<Location>();
  const place = picked ?? location;
  const unrelated = (finding.stacks ?? []).flatMap(({ role, frames }) => {
    const location = userFrame(frames) ?? frames[0];
    return location && frames.length > 1 && !related.some((it) => it.role === role)
      ? [{ role, location }]
      : [];
  });
  const places = [...(location ? [{ role: "here", location }] : []), ...related, ...unrelated];
  const hasStack = frames.length > 1 || (frames.length === 1 && !location);
  return (
    <div class="finding">
      {related.length + unrelated.length > 0 && (
        <div class="row places">
          {places.map((it, index) => (
            <button
              key={index}
              type="button"
              aria-pressed={isSamePlace(it.location, place) && it.role === role}
              onClick={() => {
                pick(it.location);
                setRole(it.role);
              }}
            >
              {it.role} <code>{fileAndLine(it.location) || placeText(it.location)}</code>
            </button>
          ))}
        </div>
      )}
      <div class={place && (variables.length > 0 || hasStack) ? "split" : "whole"}>
        {place && <Source report={report} place={place} around={6} isFault={isSamePlace(place, location)} />}
        <div class="stacked">
          {variables.length > 0 && (
            <div>
              <h3>Values</h3>
              <Variables finding={finding} size={report.job.size} />
            </div>
          )}
          {hasStack && (
            <div class="own-stack">
              <h3>Stack{other && ` (${other.role})`}, from the innermost frame</h3>
              <FrameList frames={frames} isPicked={(frame) => isSamePlace(frame, place)} onPick={pick} />
            </div>
          )}
        </div>
      </div>
      <Reasons facts={finding.evidence} />
      {finding.advice.map((advice) => (
        <p key={advice} class="advice">
          <strong>What to do</strong> {advice}
        </p>
      ))}
      {finding.original && (
        <details class="original">
          <summary class="link">The tool's own report</summary>
          <pre>{finding.original}</pre>
        </details>
      )}
    </div>
  );
}

export function Reasons({ facts }: { facts: readonly string[] }) {
  if (facts.length === 0) return null;
  return (
    <ul class="reasons">
      {facts.map((fact, index) => (
        <li key={index}>{fact}</li>
      ))}
    </ul>
  );
}
