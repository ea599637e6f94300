// All findings, with filters by kind, rank and text.

import { useState } from "preact/hooks";
import { Choice, Some } from "../common/parts";
import { fileAndLine } from "../common/places";
import { Ranks } from "../common/ranks";
import { checkName, FindingBody, KindTags, kindName } from "./Finding";
import type { Finding, Report } from "./model";

function Entry({ report, finding }: { report: Report; finding: Finding }) {
  const [isOpen, setOpen] = useState(false);
  return (
    <details class="entry" onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>
        <KindTags finding={finding} />
        <span class="grow">{finding.summary}</span>
        <code class="faint">{fileAndLine(finding.location)}</code>
        <span class="faint">{Ranks.parse(finding.ranks).phrase()}</span>
      </summary>
      {isOpen && <FindingBody report={report} finding={finding} />}
    </details>
  );
}

function wordsOf(finding: Finding): string {
  const places = [finding.location, ...finding.related.map((it) => it.location), ...finding.frames];
  const names = places.flatMap((it) => [it?.file, fileAndLine(it), it?.function]);
  return [finding.summary, checkName(finding.check ?? ""), ...finding.evidence, ...names]
    .join("\n")
    .toLowerCase();
}

export function Findings({ report }: { report: Report }) {
  const { findings } = report;
  const [kind, setKind] = useState("");
  const [text, setText] = useState("");
  const [rankText, setRankText] = useState("");
  const ranks = Ranks.parse(rankText);
  const shown = [...findings.entries()].filter(
    ([, it]) =>
      (!kind || it.kind === kind) &&
      (ranks.count === 0 || Ranks.parse(it.ranks).meets(ranks)) &&
      (!text || wordsOf(it).includes(text.toLowerCase())),
  );
  const kinds = [...new Set(findings.map((it) => it.kind))].map(
    (name) => [name, `${kindName(name)} (${findings.filter((it) => it.kind === name).length})`] as const,
  );
  return (
    <div>
      <div class="row filters">
        <Choice
          label="Kind"
          options={[["", `all (${findings.length})`], ...kinds]}
          value={kind}
          onChoose={setKind}
        />
        <input
          class="grow"
          type="search"
          aria-label="Text"
          placeholder="Text, file, function or tool"
          onInput={(event) => setText(event.currentTarget.value)}
        />
        <input
          type="search"
          aria-label="Ranks"
          placeholder="Ranks, as 0-3,7"
          size={14}
          onInput={(event) => setRankText(event.currentTarget.value)}
        />
      </div>
      <Some items={shown} most={25}>
        {([index, finding]) => <Entry key={index} report={report} finding={finding} />}
      </Some>
      {shown.length === 0 && <p class="faint">No finding passes these filters.</p>}
    </div>
  );
}
