// A slice of an array as a heat map, which shows numbers once it is zoomed in far enough.

import { useLayoutEffect, useMemo, useState } from "preact/hooks";
import { type Cell, HeatMap } from "../common/HeatMap";
import { type Axis, Plot, WHOLE_STEPS } from "../common/Plot";
import { Ranks } from "../common/ranks";
import { counted, grouped, rounded } from "../common/units";
import { useLoaded, useStored } from "./api";
import type { Job } from "./job";
import { Field } from "./Pane";
import { scan } from "./scan";
import {
  type Extent,
  elementName,
  indicesIn,
  type Sample,
  type Shape,
  type Slice,
  type Stride,
  sampleOf,
  shapeOf,
  wholeOf,
} from "./slices";

/** A larger array is scanned only on request, since that slows all other answers. */
const MOST_SCANNED_UNASKED = 2e6;
/** So many elements on a side leave room for their numbers. */
const CLOSE_UP = 9;
const INDEX: Axis = { name: "index", text: grouped, steps: WHOLE_STEPS };
const VALUE: Axis = { name: "value", text: rounded };

const lengthOf = ({ first, last }: Extent) => last - first + 1;

/** `length` indices about `middle`, moved as far as it takes to lie within the bounds. */
function around(middle: number, length: number, bounds: Extent): Extent {
  const first = Math.max(
    bounds.first,
    Math.min(Math.round(middle - (length - 1) / 2), bounds.last - length + 1),
  );
  return { first, last: Math.min(first + length - 1, bounds.last) };
}

interface Viewing {
  shape: Shape;
  slice: Slice;
  setSlice: (slice: Slice | undefined) => void;
}

function changed(
  { shape, slice }: Viewing,
  change: (extent: Extent, bounds: Extent, dimension: number) => Extent,
): Slice {
  return {
    ...slice,
    extents: slice.extents.map((it, index) => change(it, shape.bounds[index] ?? it, index)),
  };
}

const isShown = ({ down, across }: Slice, dimension: number) => dimension === down || dimension === across;

function Dimensions(viewing: Viewing) {
  const { shape, slice, setSlice } = viewing;
  const set = (dimension: number, extent: Extent) =>
    setSlice(changed(viewing, (it, _, index) => (index === dimension ? extent : it)));
  const turn = (dimension: number, role: "down" | "across") => {
    const other = role === "down" ? "across" : "down";
    const turned = {
      ...slice,
      [role]: dimension,
      ...(slice[other] === dimension && { [other]: slice[role] }),
    };
    const extent = (it: Extent, bounds: Extent, index: number) =>
      !isShown(turned, index) ? { ...it, last: it.first } : isShown(slice, index) ? it : bounds;
    setSlice(changed({ ...viewing, slice: turned }, extent));
  };
  return shape.bounds.map((bounds, dimension) => {
    const { first, last } = slice.extents[dimension] ?? bounds;
    const role = dimension === slice.down ? "down" : dimension === slice.across ? "across" : "fixed";
    const enter = (text: string) => {
      const [from = bounds.first, to = bounds.last] = text.match(/-?\d+/g)?.map(Number) ?? [];
      const inside = (index: number) => Math.max(bounds.first, Math.min(index, bounds.last));
      set(dimension, { first: inside(from), last: inside(role === "fixed" ? from : Math.max(from, to)) });
    };
    return (
      <span
        key={dimension}
        class="dimension"
        style={{ "--digits": Math.max(2, `${bounds.first}`.length, `${bounds.last}`.length) }}
        title={`Dimension ${dimension + 1}, from ${bounds.first} to ${bounds.last}`}
      >
        {shape.bounds.length > 1 && !shape.folded && (
          <select
            aria-label={`Role of dimension ${dimension + 1}`}
            value={role}
            onChange={(event) => turn(dimension, event.currentTarget.value as "down" | "across")}
          >
            <option value="down">rows</option>
            <option value="across">columns</option>
            <option value="fixed" disabled>
              slice
            </option>
          </select>
        )}
        <Field
          label={`Dimension ${dimension + 1}`}
          value={role === "fixed" ? `${first}` : `${first} to ${last}`}
          onEnter={enter}
        />
        {role === "fixed" && (
          <input
            type="range"
            aria-label={`Slice of dimension ${dimension + 1}`}
            min={bounds.first}
            max={bounds.last}
            value={first}
            onInput={({ currentTarget: { valueAsNumber: at } }) => set(dimension, { first: at, last: at })}
          />
        )}
      </span>
    );
  });
}

let requests = 0;

function Summary({ job, ...viewing }: Viewing & { job: Job }) {
  const { shape, slice, setSlice } = viewing;
  const count = shape.folded
    ? lengthOf(shape.folded)
    : shape.bounds.reduce((product, it) => product * lengthOf(it), 1);
  const key = JSON.stringify([job.key, shape.expression]);
  const [askedFor, setAskedFor] = useState("");
  const isWanted = count <= MOST_SCANNED_UNASKED || askedFor === key;
  // A scan that has given up is never taken for the answer to a later request.
  const request = useMemo(() => ({ id: ++requests, isOpen: isWanted }), [key, isWanted]);
  useLayoutEffect(
    () => () => {
      request.isOpen = false;
    },
    [request],
  );
  const { value, error, isStale } = useLoaded([request.id], () =>
    job.rank === undefined ? undefined : scan(Ranks.of(job.rank), shape.expression, () => request.isOpen),
  );
  const all = isStale ? undefined : value;
  const goTo = (subscript: string) => {
    const indices = indicesIn(shape, subscript);
    setSlice(
      changed(viewing, (_, bounds, index) =>
        around(indices[index] ?? 0, isShown(slice, index) ? CLOSE_UP : 1, bounds),
      ),
    );
  };
  const bad =
    all &&
    [all.nans > 0 && counted(all.nans, "NaN"), all.infinities > 0 && `${grouped(all.infinities)} infinite`]
      .filter(Boolean)
      .join(" and ");
  return (
    <div class="row summary">
      <span>
        {counted(count, "element")} on rank {job.rank}
      </span>
      {all?.mean && (
        <span class="faint">{`from ${rounded(Number(all.least))} to ${rounded(Number(all.greatest))}, mean ${rounded(Number(all.mean))}`}</span>
      )}
      {all?.first_bad && (
        <button type="button" class="tag fault" onClick={() => goTo(all.first_bad ?? "")}>
          {bad}: go to the first, {all.first_bad}
        </button>
      )}
      {!isWanted && (
        <button type="button" class="link" onClick={() => setAskedFor(key)}>
          Scan all for NaN and their range
        </button>
      )}
      {isWanted && !all && <span class="faint">{isStale ? "scanning…" : error}</span>}
      {askedFor === key && isStale && (
        <button type="button" class="link" onClick={() => setAskedFor("")}>
          Stop scanning
        </button>
      )}
    </div>
  );
}

function Picture({ sample, ...viewing }: Viewing & { sample: Sample }) {
  const { shape, slice, setSlice } = viewing;
  const { grid, rows, columns } = sample;
  const indexOf = ({ first, step }: Stride, place: number) => first + place * step;
  const indices = ({ row, column }: Cell) =>
    slice.extents.map((it, index) =>
      index === slice.down
        ? indexOf(rows, row)
        : index === slice.across
          ? indexOf(columns, column)
          : it.first,
    );
  const zoom = (from: Cell, to: Cell) => {
    const [a, b] = [indices(from), indices(to)];
    const isClick = from.row === to.row && from.column === to.column;
    const extent = (it: Extent, bounds: Extent, index: number) => {
      const [one = 0, other = 0, step] = [a[index], b[index], (index === slice.down ? rows : columns).step];
      if (!isShown(slice, index)) return it;
      if (isClick) return around(one, Math.max(CLOSE_UP, Math.ceil(lengthOf(it) / 4)), bounds);
      return { first: Math.min(one, other), last: Math.min(Math.max(one, other) + step - 1, bounds.last) };
    };
    setSlice(changed(viewing, extent));
  };
  const lines = useMemo(() => {
    const points = Array.from(
      grid.values,
      (it, place) =>
        [columns.first + place * columns.step, Number.isFinite(it) ? (it ?? null) : null] as const,
    );
    return grid.rows === 1 ? [{ label: shape.expression, colour: "accent", points }] : [];
  }, [grid, columns, shape]);
  return (
    <>
      {lines.length > 0 && <Plot lines={lines} x={INDEX} y={VALUE} height={200} />}
      <HeatMap
        grid={grid}
        height={grid.rows <= 4 ? 36 * grid.rows : undefined}
        rowName={(row) => (slice.down === undefined ? "" : `${indexOf(rows, row)}`)}
        columnName={(column) => `${indexOf(columns, column)}`}
        describe={(cell) => [elementName(shape, indices(cell)), sample.textAt(cell.row, cell.column)]}
        onPick={zoom}
      />
      <p class="faint">
        {rows.step * columns.step > 1 && (
          <strong>{`This is a sample of one element in ${grouped(rows.step * columns.step)}. `}</strong>
        )}
        Click or drag in the colours to zoom in.
      </p>
    </>
  );
}

export function ArrayView({
  job,
  expression,
  view,
}: {
  job: Job;
  expression: string;
  view: (expression: string) => void;
}) {
  const [stored, store] = useStored<{ of: string; slice?: Slice }>("slice", { of: "" });
  const [folding, fold] = useStored("row length", { of: "", width: 0 });
  const width = folding.of === expression ? folding.width : 0;
  const { rank } = job;
  const loaded = useLoaded([...job.key, expression, width, stored], async () => {
    if (rank === undefined || !expression) return undefined;
    const shape = await shapeOf(Ranks.of(rank), expression, width);
    const slice = (stored.of === JSON.stringify(shape) && stored.slice) || wholeOf(shape);
    return { shape, slice, sample: await sampleOf(Ranks.of(rank), shape, slice) };
  });
  const shown = loaded.value;
  const viewing = shown && {
    ...shown,
    setSlice: (slice: Slice | undefined) => store({ of: JSON.stringify(shown.shape), slice }),
  };
  const wider = (it: Extent, bounds: Extent, index: number) =>
    shown && isShown(shown.slice, index) ? around((it.first + it.last) / 2, 4 * lengthOf(it), bounds) : it;
  const hint = expression
    ? "No rank in focus is stopped."
    : "Name an array above, or click the grid beside a variable. For a pointer, write p[0:n].";
  return (
    <>
      <div class="view-head">
        <Field label="Array" placeholder="An array, or p[0:n]" value={expression} onEnter={view} />
        {viewing && (viewing.shape.folded || viewing.shape.bounds.length === 1) && (
          <Field
            label="Row length"
            value={width ? `${width}` : ""}
            onEnter={(text) => fold({ of: expression, width: Math.floor(Number(text)) || 0 })}
          />
        )}
        {viewing && (
          <Dimensions
            {...viewing}
            slice={(stored.of === JSON.stringify(viewing.shape) && stored.slice) || viewing.slice}
          />
        )}
        {viewing && (
          <button type="button" class="link" onClick={() => viewing.setSlice(changed(viewing, wider))}>
            Zoom out
          </button>
        )}
        {viewing && (
          <button
            type="button"
            class="link"
            onClick={() =>
              viewing.setSlice(
                changed(viewing, (it, bounds, index) => (isShown(viewing.slice, index) ? bounds : it)),
              )
            }
          >
            Whole
          </button>
        )}
      </div>
      <div class="array" aria-busy={loaded.isStale}>
        {viewing && <Summary job={job} {...viewing} />}
        {viewing ? <Picture {...viewing} /> : <p class="faint">{loaded.error ?? hint}</p>}
      </div>
    </>
  );
}
