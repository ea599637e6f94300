// The kernels, blocks, warps and lanes of the shown rank's GPU, and an expression over its threads.

import { Choice, Some } from "../common/parts";
import { Ranks } from "../common/ranks";
import { ask, replyOf, useLoaded, useStored } from "./api";
import type { Job } from "./job";
import type { Query, Table } from "./model";
import { Field } from "./Pane";
import { select } from "./RankPanes";

const LISTS = ["Threads", "Kernels", "Blocks", "Warps", "Lanes", "Devices"];

/** `(2,0,0)` or `2` as three indices. Of a list or a range, the first. */
function dimOf(text: string | undefined): number[] | undefined {
  const [x, y = 0, z = 0] =
    text
      ?.match(/\([\d, ]+\)|\d+/)?.[0]
      .match(/\d+/g)
      ?.map(Number) ?? [];
  return x === undefined ? undefined : [x, y, z];
}

/** The first thread of those that a row stands for. */
function coordinatesOf({ columns }: Table, row: string[]): object {
  const cell = (name: string) => dimOf(row[columns.indexOf(name)]);
  return {
    device: cell("device")?.[0],
    kernel: cell("kernel")?.[0],
    block: cell("blocks"),
    thread: cell("threads"),
  };
}

function GpuTable({ job, query, isPickable }: { job: Job; query: Query; isPickable: boolean }) {
  const rank = Ranks.of(job.rank ?? 0);
  const { value: table, error } = useLoaded([...job.key, query], async () =>
    replyOf((await ask(rank, query))[0], "Table"),
  );
  if (!table) return <p class="faint">{error}</p>;
  return (
    <>
      <table class="mono gpu">
        <thead>
          <tr>
            {table.columns.map((name) => (
              <th key={name}>{name}</th>
            ))}
            <th />
          </tr>
        </thead>
        <tbody>
          <Some items={table.rows} most={64} columns={table.columns.length}>
            {(row, index) => (
              <tr key={index} class={index === table.selected ? "picked" : ""}>
                {row.map((text, column) => (
                  <td key={column}>{text}</td>
                ))}
                <td>
                  {isPickable && index !== table.selected && (
                    <button
                      type="button"
                      class="link"
                      onClick={() => select(rank, { Gpu: { Focus: coordinatesOf(table, row) } })}
                    >
                      show
                    </button>
                  )}
                </td>
              </tr>
            )}
          </Some>
        </tbody>
      </table>
      {table.notes.map((note) => (
        <p key={note} class="faint">
          {note}
        </p>
      ))}
    </>
  );
}

export function GpuView({ job }: { job: Job }) {
  const [list, setList] = useStored("GPU list", "Threads");
  const [expression, setExpression] = useStored("GPU expression", "");
  const focus = (coordinates: object) => select(Ranks.of(job.rank ?? 0), { Gpu: { Focus: coordinates } });
  return (
    <>
      <div class="view-head">
        <Choice label="List" options={LISTS.map((it) => [it, it])} value={list} onChoose={setList} />
        <Field label="Go to block" onEnter={(text) => focus({ block: dimOf(`(${text})`) })} />
        <Field label="Go to thread" onEnter={(text) => focus({ thread: dimOf(`(${text})`) })} />
      </div>
      <div class="sheet">
        <GpuTable job={job} query={{ Gpu: { List: list } }} isPickable />
        <Field
          label="An expression over the block"
          placeholder="An expression, for each thread of the block"
          value={expression}
          onEnter={setExpression}
        />
        {expression && (
          <GpuTable
            job={job}
            query={{ Gpu: { Across: { expression, extent: "Block" } } }}
            isPickable={false}
          />
        )}
      </div>
    </>
  );
}
