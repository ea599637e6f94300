// A kernel's blocks, the lanes of one of them, and the instruction that failed.

import type { Dim } from "../common/model";
import { Swatch } from "../common/parts";
import { whereabouts } from "../common/places";
import { Ranks } from "../common/ranks";
import { counted, grouped, hex } from "../common/units";
import type { Gpu, Occupancy } from "./model";

const LANES = 32;
const MOST_CELLS = 1024;

const LANE_STATES: Record<string, { colour: string; text: string }> = {
  f: { colour: "hue-2", text: "active in a warp that failed" },
  r: { colour: "hue-0", text: "running" },
  w: { colour: "hue-1", text: "waiting" },
  b: { colour: "hue-3", text: "on another branch" },
  ".": { colour: "hue-none", text: "ended" },
};

const dim = (it: Dim) => `(${it.join(",")})`;
const volume = ([x, y, z]: Dim) => x * y * z;
const numberOf = ([x, y, z]: Dim, [width, height]: Dim) => (z * height + y) * width + x;
const indexOf = (number: number, [width, height]: Dim): Dim => [
  number % width,
  Math.floor(number / width) % height,
  Math.floor(number / width / height),
];

interface Cell {
  colour: string;
  /** For the legend. */
  text: string;
  name: string;
}

function Cells({ cells, columns, rowNames }: { cells: Cell[]; columns: number; rowNames?: string[] }) {
  const [left, step] = [rowNames ? 52 : 0, 14];
  const [width, height] = [left + columns * step, Math.ceil(cells.length / columns) * step];
  const legend = new Map(cells.map((it) => [it.text, it.colour]));
  return (
    <>
      <svg
        class="cells"
        viewBox={`0 0 ${width} ${height}`}
        style={{ maxWidth: `${width * (columns < 16 ? 2 : 1.1)}px` }}
        role="img"
        aria-label={[...legend.keys()].join(", ")}
      >
        {rowNames?.map((name, row) => (
          <text key={name} y={row * step + 10}>
            {name}
          </text>
        ))}
        {cells.map(({ colour, text, name }, index) => (
          <rect
            key={index}
            x={left + (index % columns) * step}
            y={Math.floor(index / columns) * step}
            width={step - 2}
            height={step - 2}
            rx={colour === "fault" ? step : 2}
            style={{ fill: `var(--${colour})` }}
          >
            <title>{`${name}: ${text}`}</title>
          </rect>
        ))}
      </svg>
      <div class="row key">
        {[...legend].map(([text, colour]) => (
          <span key={text}>
            <Swatch colour={colour} /> {text}
          </span>
        ))}
      </div>
    </>
  );
}

function Blocks({ grid, occupancy }: { grid: Dim; occupancy: Occupancy }) {
  const [failed, resident] = [Ranks.parse(occupancy.failed), Ranks.parse(occupancy.resident)];
  const count = volume(grid);
  const each = Math.ceil(count / MOST_CELLS);
  const cells = Array.from({ length: Math.ceil(count / each) || 0 }, (_, index): Cell => {
    const [first, last] = [index * each, Math.min(count, (index + 1) * each) - 1];
    const blocks = new Ranks([[first, last]]);
    const name =
      each === 1
        ? `block ${dim(indexOf(first, grid))}`
        : `blocks ${dim(indexOf(first, grid))} to ${dim(indexOf(last, grid))}`;
    if (blocks.meets(failed)) return { name, colour: "fault", text: "failed" };
    if (blocks.meets(resident)) return { name, colour: "hue-0", text: "on the device" };
    return { name, colour: "hue-none", text: "ended or not begun" };
  });
  const keepsShape = each === 1 && grid[1] > 1 && grid[0] <= 48 && count / grid[0] <= 32;
  return (
    <div class="stacked tight">
      <h3>
        The {counted(count, "block")} of the grid{each > 1 && `, ${grouped(each)} to a cell`}
      </h3>
      <Cells cells={cells} columns={keepsShape ? grid[0] : Math.min(cells.length, LANES) || 1} />
    </div>
  );
}

function Lanes({ gpu, size, occupancy }: { gpu: Gpu; size: Dim; occupancy: Occupancy }) {
  const count = Math.min(volume(size), MOST_CELLS);
  const named = gpu.thread && numberOf(gpu.thread, size);
  const cells = Array.from({ length: count }, (_, number): Cell => {
    const letter =
      occupancy.warps.find((it) => it.warp === Math.floor(number / LANES))?.lanes[number % LANES] ?? ".";
    const name = `thread ${dim(indexOf(number, size))}`;
    if (number === named && letter === "f")
      return { name, colour: "fault", text: `${name}${gpu.thread_is_likely ? ", most likely" : ""}` };
    return { name, colour: "hue-rest", text: "unknown", ...LANE_STATES[letter] };
  });
  const rowNames = Array.from({ length: Math.ceil(count / LANES) }, (_, warp) => `warp ${warp}`);
  return (
    <div class="stacked tight">
      <h3>The lanes of block {dim(occupancy.block)}</h3>
      <Cells cells={cells} columns={LANES} rowNames={rowNames} />
    </div>
  );
}

function Instructions({ gpu }: { gpu: Gpu }) {
  return (
    <div class="split even">
      <div class="source">
        <div class="source-head">
          <strong>Machine code</strong> <span class="faint">{gpu.device.architecture}</span>
        </div>
        <pre>
          {gpu.instructions?.map(({ offset, text, guilty }) => (
            <span key={offset} class={guilty ? "line guilty" : "line"}>
              <span class="number">{hex(offset, 4)}</span>
              <span>{text}</span>
            </span>
          ))}
        </pre>
      </div>
      <table>
        <caption>The instruction, part by part</caption>
        <tbody>
          {gpu.explanation?.map(({ part, meaning }, index) => (
            <tr key={index}>
              <td class="mono">{part}</td>
              <td class="wrapped">{meaning}</td>
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

export function GpuView({ gpu }: { gpu: Gpu }) {
  const { kernel, device, occupancy, crowds } = gpu;
  const facts = [
    ["Kernel", kernel?.name],
    ["Launch", kernel?.grid && kernel.block && `<<<${dim(kernel.grid)}, ${dim(kernel.block)}>>>`],
    ["Device", `${device.index}: ${device.name}`],
    ["Block", gpu.block && dim(gpu.block)],
    [gpu.thread_is_likely ? "Thread, most likely" : "Thread", gpu.thread && dim(gpu.thread)],
    ["Address", gpu.address !== null && hex(gpu.address)],
  ].filter(([, text]) => text);
  return (
    <>
      <dl class="facts">
        {facts.map(([name, text]) => (
          <div key={`${name}`}>
            <dt>{name}</dt>
            <dd class="mono">{text}</dd>
          </div>
        ))}
      </dl>
      {occupancy && kernel?.grid && kernel.block && (
        <div class="split even">
          <Blocks grid={kernel.grid} occupancy={occupancy} />
          <Lanes gpu={gpu} size={kernel.block} occupancy={occupancy} />
        </div>
      )}
      {gpu.instructions && <Instructions gpu={gpu} />}
      {crowds && (
        <table>
          <thead>
            <tr>
              {["Threads", "Warps", "Blocks", "Place", "The first of them"].map((name) => (
                <th key={name}>{name}</th>
              ))}
            </tr>
          </thead>
          <tbody>
            {crowds.map((crowd, index) => (
              <tr key={index}>
                <td>{grouped(crowd.threads)}</td>
                <td>{grouped(crowd.warps)}</td>
                <td>{grouped(crowd.blocks)}</td>
                <td class="wrapped">
                  {whereabouts(crowd.frames)} {crowd.waiting && <span class="tag">waiting</span>}
                </td>
                <td>{`thread ${dim(crowd.first.thread)} of block ${dim(crowd.first.block)}`}</td>
              </tr>
            ))}
          </tbody>
        </table>
      )}
    </>
  );
}
