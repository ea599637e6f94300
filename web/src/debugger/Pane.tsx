// The frame of a pane, and the bars between panes.

import type { ComponentChildren } from "preact";
import { useLayoutEffect } from "preact/hooks";
import { useStored } from "./api";

interface PaneProps {
  id: string;
  title: ComponentChildren;
  tools?: ComponentChildren;
  isStale?: boolean;
  children: ComponentChildren;
}

export function Pane({ id, title, tools, isStale = false, children }: PaneProps) {
  return (
    <section id={id} class="pane" aria-busy={isStale}>
      <div class="pane-head">
        <h2>{title}</h2>
        {tools}
      </div>
      <div class="pane-body">{children}</div>
    </section>
  );
}

const LEAST = 90;

/** Dragging it sets the size of the panes on that side of the window. */
export function Splitter({ side }: { side: "left" | "right" | "bottom" }) {
  const [size, setSize] = useStored(side, 0);
  useLayoutEffect(() => {
    if (size > 0) document.body.style.setProperty(`--${side}`, `${size}px`);
  }, [side, size]);
  const drag = ({ buttons, clientX, clientY, currentTarget, pointerId }: PointerEvent) => {
    if (!buttons || !(currentTarget as Element).hasPointerCapture(pointerId)) return;
    const wanted = { left: clientX, right: innerWidth - clientX, bottom: innerHeight - clientY }[side];
    setSize(Math.max(LEAST, Math.min(wanted, side === "bottom" ? innerHeight * 0.8 : innerWidth * 0.45)));
  };
  return (
    <div
      class={`splitter ${side}`}
      onPointerDown={(event) => event.currentTarget.setPointerCapture(event.pointerId)}
      onPointerMove={drag}
    />
  );
}

interface FieldProps {
  label: string;
  placeholder?: string;
  /** What it shows, except while it is being edited. */
  value?: string;
  options?: string[];
  onEnter: (text: string) => void;
  onType?: (text: string) => void;
}

/** A line of text that takes effect with Enter. */
export function Field({ label, placeholder, value = "", options, onEnter, onType }: FieldProps) {
  return (
    <form
      class="field"
      onSubmit={(event) => {
        event.preventDefault();
        const input = event.currentTarget.elements[0] as HTMLInputElement;
        onEnter(input.value.trim());
        input.blur();
      }}
    >
      <input
        key={value}
        aria-label={label}
        placeholder={placeholder ?? label}
        defaultValue={value}
        list={options && `${label} options`}
        spellcheck={false}
        autocomplete="off"
        onInput={(event) => onType?.(event.currentTarget.value)}
        onBlur={(event) => event.currentTarget.form?.reset()}
      />
      {options && (
        <datalist id={`${label} options`}>
          {options.map((option) => (
            <option key={option} value={option} />
          ))}
        </datalist>
      )}
    </form>
  );
}

export function focusField(label: string) {
  const input = document.querySelector<HTMLInputElement>(`input[aria-label="${label}"]`);
  input?.focus();
  input?.select();
}

export function Icon({ path, isFilled = false }: { path: string; isFilled?: boolean }) {
  return (
    <svg viewBox="0 0 16 16" aria-hidden="true">
      <path class={isFilled ? "filled" : ""} d={path} />
    </svg>
  );
}

export function IconButton({ label, path, onClick }: { label: string; path: string; onClick: () => void }) {
  return (
    <button type="button" class="icon" title={label} aria-label={label} onClick={onClick}>
      <Icon path={path} />
    </button>
  );
}

export const CROSS = "M4.5 4.5l7 7m0-7l-7 7";
