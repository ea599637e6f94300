// Small parts that every view uses.

import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Ranks } from "./ranks";
import { counted, grouped } from "./units";

export function Wordmark() {
  return (
    <span class="wordmark">
      <svg viewBox="0 0 16 16" aria-hidden="true">
        <path d="M1 1h6v6H1zM9 1h6v6H9zM1 9h6v6H1z" />
        <circle cx="12" cy="12" r="3.4" />
      </svg>
      rankscope
    </span>
  );
}

/** Ranks at fault have a cross, so that they do not differ by colour alone. */
export function Swatch({ colour }: { colour: string }) {
  return (
    <span class="swatch" style={{ background: `var(--${colour})` }} aria-hidden="true">
      {colour === "fault" && "×"}
    </span>
  );
}

export function RankChip({ ranks, colour }: { ranks: Ranks; colour?: string }) {
  return (
    <span class="ranks" title={`${counted(ranks.count, "rank")}: ${ranks.toString(800)}`}>
      {colour && <Swatch colour={colour} />}
      {ranks.toString(14)}
    </span>
  );
}

interface SomeProps<T> {
  items: readonly T[];
  most: number;
  children: (item: T, index: number) => ComponentChildren;
  /** In a table's body: how many columns the button spans. */
  columns?: number;
}

/** The first of many items, and a button for more. */
export function Some<T>({ items, most, children, columns }: SomeProps<T>) {
  const [factor, setFactor] = useState(1);
  const shown = items.length <= most * factor + 1 ? items : items.slice(0, most * factor);
  const more = shown.length < items.length && (
    <button type="button" class="link" onClick={() => setFactor(factor * 8)}>
      {grouped(items.length - shown.length)} more…
    </button>
  );
  return (
    <>
      {shown.map(children)}
      {more && columns ? (
        <tr>
          <td colSpan={columns}>{more}</td>
        </tr>
      ) : (
        more
      )}
    </>
  );
}

interface ChoiceProps<T> {
  label: string;
  options: readonly (readonly [value: T, text: string])[];
  value: T;
  onChoose: (value: T) => void;
}

export function Choice<T>({ label, options, value, onChoose }: ChoiceProps<T>) {
  return (
    <fieldset class="choice" aria-label={label}>
      {options.map(([option, text]) => (
        <button key={text} type="button" aria-pressed={option === value} onClick={() => onChoose(option)}>
          {text}
        </button>
      ))}
    </fieldset>
  );
}

/** A reference for an element, and the size of its content. */
export function useSize<T extends HTMLElement>() {
  const ref = useRef<T>(null);
  const [size, setSize] = useState({ width: 0, height: 0 });
  useLayoutEffect(() => {
    const element = ref.current;
    if (!element) return;
    const measure = () => {
      const { clientWidth: width, clientHeight: height } = element;
      setSize((old) => (old.width === width && old.height === height ? old : { width, height }));
    };
    const observer = new ResizeObserver(() => requestAnimationFrame(measure));
    observer.observe(element);
    measure();
    return () => observer.disconnect();
  }, []);
  return [ref, size] as const;
}

/** Clears a canvas and gives it a size in CSS pixels, sharp on any screen. */
export function blankCanvas(canvas: HTMLCanvasElement | null, width: number, height: number) {
  if (!canvas || width <= 0) return null;
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  const context = canvas.getContext("2d");
  context?.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

export interface Hint {
  event: MouseEvent;
  lines: string[];
}

export function Tooltip({ hint }: { hint: Hint | undefined }) {
  if (!hint) return null;
  const { clientX: x, clientY: y } = hint.event;
  const across = x > innerWidth / 2 ? { right: `${innerWidth - x + 8}px` } : { left: `${x + 12}px` };
  const down = y > innerHeight - 140 ? { bottom: `${innerHeight - y + 12}px` } : { top: `${y + 16}px` };
  return (
    <div class="tooltip" role="tooltip" style={{ ...across, ...down }}>
      {hint.lines.map((line, index) => (
        <div key={index}>{line}</div>
      ))}
    </div>
  );
}
