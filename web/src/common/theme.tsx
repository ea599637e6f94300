// Light or dark, and the colours for what is drawn on a canvas.

import { useEffect, useState } from "preact/hooks";

const KEY = "rankscope-theme";
const root = document.documentElement;
const system = matchMedia("(prefers-color-scheme: dark)");

/** A page that was opened from a mail may have no storage. */
function stored(theme?: string): string | null {
  try {
    if (theme) localStorage.setItem(KEY, theme);
    return localStorage.getItem(KEY);
  } catch {
    return theme ?? null;
  }
}

function apply(chosen?: string) {
  root.dataset.theme = stored(chosen) ?? (system.matches ? "dark" : "light");
  dispatchEvent(new Event(KEY));
}

export function startTheme() {
  system.addEventListener("change", () => apply());
  apply();
}

export function toggleTheme() {
  apply(root.dataset.theme === "dark" ? "light" : "dark");
}

export type Palette = (name: string) => string;

function currentPalette(): Palette {
  const style = getComputedStyle(root);
  return (name) => style.getPropertyValue(`--${name}`);
}

/** Looks up the theme's colours by name. It is another function after each change of theme. */
export function usePalette(): Palette {
  const [palette, setPalette] = useState(currentPalette);
  useEffect(() => {
    const update = () => setPalette(currentPalette);
    addEventListener(KEY, update);
    return () => removeEventListener(KEY, update);
  }, []);
  return palette;
}

const HUES = 6;

/** The name of a colour for the `index`th of some groups. Those beyond the hues share a grey. */
export function hue(index: number): string {
  return index < HUES ? `hue-${index}` : "hue-rest";
}

export function ThemeButton() {
  return (
    <button type="button" class="icon" title="Light or dark" aria-label="Light or dark" onClick={toggleTheme}>
      <svg viewBox="0 0 16 16" aria-hidden="true">
        <circle cx="8" cy="8" r="6" />
        <path class="filled" d="M8 2a6 6 0 0 1 0 12z" />
      </svg>
    </button>
  );
}
