// The page: the verdict, and below it those views for which the report has something.

import type { ComponentChildren } from "preact";
import { useErrorBoundary, useMemo, useState } from "preact/hooks";
import { Wordmark } from "../common/parts";
import { ThemeButton } from "../common/theme";
import { counted } from "../common/units";
import { Queues } from "../common/Waits";
import { FindingBody, KindTags, Reasons } from "./Finding";
import { Findings } from "./Findings";
import { GpuView } from "./Gpu";
import { allRanks, groupsOf, hostsOf } from "./groups";
import { JobFacts, nodesText, startText } from "./JobFacts";
import { hasMemory, Memory } from "./Memory";
import type { Page } from "./model";
import { HeapView, isNotable, Profiles } from "./Profiles";
import { Snapshots } from "./Snapshots";
import { brokenExpressions, Tracepoints } from "./Trace";
import { OverRanks } from "./Values";
import { hasWaits, Waiting } from "./Waiting";
import { RanksView, StacksView } from "./Whereabouts";

function Verdict({ page: { report, headline } }: { page: Page }) {
  const { findings, job, glimpse } = report;
  const [cause] = findings;
  const further = glimpse?.further?.length;
  const broken = useMemo(() => (report.trace ? brokenExpressions(report.trace) : []), [report]);
  const notes = [
    ...(glimpse?.clues ?? []),
    ...report.notes.map((note) => `note: ${note}`),
    ...(further
      ? [
          `the script runs ${counted(further, "more launch", "more launches")}, which \`rankscope report\` shows`,
        ]
      : []),
  ];
  return (
    <section id="verdict" class={cause ? "verdict failed" : "verdict"}>
      <div class="row">
        {cause ? (
          <KindTags finding={cause} />
        ) : (
          <span class={job.status === 0 && broken.length === 0 ? "tag good" : "tag"}>
            {glimpse ? "a look into a running job" : "no findings"}
          </span>
        )}
        {findings.length > 1 && (
          <a class="link" href="#findings">
            and {counted(findings.length - 1, "more finding")}
          </a>
        )}
        <span class="grow" />
        <span class="faint">
          {[job.size > 1 && counted(job.size, "rank"), nodesText(job), startText(job)]
            .filter(Boolean)
            .join(" · ")}
        </span>
      </div>
      <h1>{cause?.summary ?? headline}</h1>
      {cause && <FindingBody report={report} finding={cause} />}
      {broken.length > 0 && (
        <p class="alarm">
          A{" "}
          <a class="link" href="#trace">
            tracepoint
          </a>{" "}
          logged NaN or infinity for <code>{broken.join(", ")}</code>.
        </p>
      )}
      <Reasons facts={notes} />
    </section>
  );
}

/** One view that cannot be drawn must not take the verdict with it. */
function Guarded({ children }: { children: ComponentChildren }) {
  const [error] = useErrorBoundary(console.error);
  return error ? (
    <p class="faint">This part cannot be drawn. `rankscope report` shows it as text.</p>
  ) : (
    children
  );
}

type Section = [id: string, title: string, view: ComponentChildren];

export function ReportPage({ page }: { page: Page }) {
  const { report } = page;
  const { findings, mpi, job, trace, heap, profiles } = report;
  const [rank, setRank] = useState<number>();
  const { groups, hosts, all } = useMemo(
    () => ({
      groups: groupsOf(report),
      hosts: hostsOf(report),
      all: allRanks(report),
    }),
    [report],
  );
  const printed = report.glimpse?.values ?? [];
  const where = { report, groups, hosts, rank, setRank };
  const gpu = findings.find((it) => it.gpu)?.gpu;
  const candidates: Section[] = [
    ["findings", "All findings", findings.length > 1 && <Findings report={report} />],
    ["gpu", "On the GPU", gpu && <GpuView gpu={gpu} />],
    ["ranks", "Ranks", all.count > 1 && groups.length > 0 && <RanksView {...where} />],
    ["waits", "Who waits for whom", hasWaits(report) && <Waiting report={report} />],
    ["queues", "Message queues", mpi && mpi.sends.length + mpi.receives.length > 0 && <Queues waits={mpi} />],
    ["stacks", "Stacks", report.stacks.length > 0 && <StacksView {...where} />],
    [
      "values",
      "Values over ranks",
      printed.length > 0 &&
        printed.map((it) => <OverRanks key={it.name} printed={it} size={all.end} onPick={setRank} />),
    ],
    [
      "trace",
      "Tracepoints",
      trace?.points.length && <Tracepoints trace={trace} rank={rank} setRank={setRank} />,
    ],
    [
      "snapshots",
      "Snapshots",
      trace?.snapshots.length && <Snapshots report={report} snapshots={trace.snapshots} hosts={hosts} />,
    ],
    ["profile", "Profile", profiles && <Profiles report={report} profiles={profiles} />],
    ["heap", "Heap", heap && isNotable(heap) && <HeapView report={report} heap={heap} onPick={setRank} />],
    ["memory", "Memory", hasMemory(report) && <Memory report={report} />],
    ["job", "The job", <JobFacts job={job} version={page.version} />],
  ];
  const sections = candidates.filter(([, , view]) => view);
  // What explains the verdict comes right after it.
  const telling = { "out-of-memory": "memory", deadlock: "waits", hang: "waits" }[findings[0]?.kind ?? ""];
  sections.sort(([a], [b]) => Number(b === telling) - Number(a === telling));
  return (
    <>
      <header>
        <Wordmark />
        <nav>
          <a href="#verdict">Verdict</a>
          {sections.map(([id, title]) => (
            <a key={id} href={`#${id}`}>
              {title}
            </a>
          ))}
        </nav>
        <ThemeButton />
      </header>
      <main>
        <Verdict page={page} />
        {sections.map(([id, title, view]) => (
          <section key={id} id={id}>
            <h2>{title}</h2>
            <Guarded>{view}</Guarded>
          </section>
        ))}
      </main>
    </>
  );
}
