// Where and how the job ran.

import { counted, duration } from "../common/units";
import type { Job } from "./model";

/** In UTC, since the writer and the reader may be far apart. */
export function startText({ started }: Job): string {
  const date = new Date(started * 1000);
  return started > 0 && date.getTime() ? `${date.toISOString().slice(0, 16).replace("T", " ")} UTC` : "";
}

export function nodesText({ hosts = {}, host }: Job): string {
  const count = Object.keys(hosts).length;
  return count > 1 ? counted(count, "node") : host;
}

function endText({ finished, status, elapsed_ms }: Job): string {
  if (elapsed_ms === 0) return "";
  if (!finished) return `still running after ${duration(elapsed_ms)}, when this was written`;
  return `${status === null ? "ended" : `ended with status ${status}`} after ${duration(elapsed_ms)}`;
}

function schedulerText({ scheduler }: Job): string {
  if (!scheduler) return "";
  const { name, id, step, index, array } = scheduler;
  const task = index && `task ${index} of ${array ? `the array ${array}` : "an array"}`;
  return [`${name} job ${id}`, step && `step ${step}`, task].filter(Boolean).join(", ");
}

export function JobFacts({ job, version }: { job: Job; version: string }) {
  const facts = [
    ["Command", job.command.join(" ")],
    ["Started", startText(job)],
    ["Outcome", endText(job)],
    ["Ranks", job.size > 0 && [counted(job.size, "rank"), nodesText(job)].filter(Boolean).join(" on ")],
    ["Scheduler", schedulerText(job)],
    ["Modules", job.modules?.join("  ")],
    ["Built by", job.compilers?.join("\n")],
    ["This page", `rankscope ${version}; its report command shows this file as text, or converts it`],
  ].filter(([, text]) => text);
  return (
    <dl class="job">
      {facts.map(([name, text]) => (
        <div key={`${name}`}>
          <dt>{name}</dt>
          <dd>{text}</dd>
        </div>
      ))}
    </dl>
  );
}
