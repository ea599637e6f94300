// Places in the code, and frames, in words.

import { useState } from "preact/hooks";
import type { Frame, Location } from "./model";
import { counted, fileName, hex } from "./units";

export function fileAndLine(place: Location | null | undefined): string {
  return place?.file && place.line ? `${fileName(place.file)}:${place.line}` : "";
}

export function functionName(place: Location): string {
  const within = place.function_offset === undefined ? "" : `+${hex(place.function_offset)}`;
  if (place.function) return place.function + (place.line || isMpi(place) ? "" : within);
  if (place.line) return "?";
  return `${place.module ? `${fileName(place.module)}+` : ""}${hex(place.offset ?? 0)}`;
}

/** "solver.c:13 in fill_halo" */
export function placeText(place: Location): string {
  const line = fileAndLine(place);
  return line && place.function ? `${line} in ${place.function}` : line || functionName(place);
}

export function isMpi(place: Location): boolean {
  return place.function?.startsWith("MPI_") ?? false;
}

export function isSamePlace(a: Location | null | undefined, b: Location | null | undefined): boolean {
  if (!a || !b) return false;
  return a.file === b.file && a.line === b.line && functionName(a) === functionName(b);
}

/** The innermost frame of the user's own code, preferring one with debug info. */
export function userFrame(frames: readonly Frame[]): Frame | undefined {
  const own = frames.filter((frame) => frame.owner === "user");
  return own.find((frame) => frame.file) ?? own[0];
}

/** "in MPI_Allreduce at solver.c:26 in main" */
export function whereabouts(frames: readonly Frame[]): string {
  const [inner, user] = [frames[0], userFrame(frames)];
  const inside = inner && inner !== user ? `in ${inner.function ?? functionName(inner)}` : "";
  return [inside, user && `at ${placeText(user)}`].filter(Boolean).join(" ") || "without frames";
}

function marks(frame: Frame): string[] {
  const { repeat, omitted } = frame;
  const cycle = repeat && repeat.frames > 1 ? `cycle of ${repeat.frames} frames, ` : "";
  return [
    frame.inlined && "inlined",
    frame.openmp && "OpenMP region",
    frame.interrupted && "interrupted by a signal",
    frame.guessed && "guessed",
    repeat && cycle + counted(repeat.times, "time"),
    omitted && `${counted(omitted, "more frame")} left out`,
  ].filter((mark) => typeof mark === "string");
}

interface FrameProps {
  frame: Frame;
  isPicked: boolean;
  onPick: () => void;
}

function FrameRow({ frame, isPicked, onPick }: FrameProps) {
  const isCall = isMpi(frame) && frame.owner !== "user";
  const where = isCall ? "" : fileAndLine(frame) || (frame.function && fileName(frame.module ?? ""));
  return (
    <button
      type="button"
      class={`frame ${isCall ? "call" : frame.owner}`}
      aria-pressed={isPicked}
      title={`${functionName(frame)}\n${frame.file ?? frame.module ?? ""}`}
      onClick={onPick}
    >
      <span class="function">{functionName(frame)}</span>
      {marks(frame).map((mark) => (
        <span key={mark} class="tag">
          {mark}
        </span>
      ))}
      <span class="where">{where}</span>
    </button>
  );
}

/** So many frames in a row that are not the user's are folded. */
const FOLDED_FROM = 4;

interface ListProps {
  frames: readonly Frame[];
  isPicked: (frame: Frame, index: number) => boolean;
  onPick: (frame: Frame, index: number) => void;
}

/** Of a long run of library frames, only the two ends show until it is opened. */
export function FrameList({ frames, isPicked, onPick }: ListProps) {
  const [opened, setOpened] = useState<number[]>([]);
  const isForeign = (index: number) => {
    const frame = frames[index];
    return frame !== undefined && frame.owner !== "user" && !isPicked(frame, index);
  };
  const rows = [];
  for (let next = 0; next < frames.length; next++) {
    const [index, frame] = [next, frames[next] as Frame];
    rows.push(
      <FrameRow
        key={index}
        frame={frame}
        isPicked={isPicked(frame, index)}
        onPick={() => onPick(frame, index)}
      />,
    );
    if (!isForeign(index) || isForeign(index - 1) || opened.includes(index)) continue;
    let end = index;
    while (isForeign(end)) end++;
    if (end - index < FOLDED_FROM) continue;
    rows.push(
      <button
        key={`after ${index}`}
        type="button"
        class="frame folded"
        onClick={() => setOpened([...opened, index])}
      >
        {counted(end - index - 2, "more frame")} of libraries…
      </button>,
    );
    next = end - 2;
  }
  return rows;
}
