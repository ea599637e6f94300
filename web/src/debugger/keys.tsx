// Keyboard shortcuts, and the sheet that lists them.

import { useEffect, useRef } from "preact/hooks";

export interface Shortcut {
  keys: string[];
  text: string;
  act: (key: string) => void;
}

/** In a field only the function keys work, and Escape leaves it. */
export function useShortcuts(shortcuts: Shortcut[]) {
  const latest = useRef(shortcuts);
  latest.current = shortcuts;
  useEffect(() => {
    const onKey = (event: KeyboardEvent) => {
      const field = (event.target as Element).closest<HTMLElement>(
        "input:not([type=range], [type=checkbox]), select",
      );
      if (event.key === "Escape") field?.blur();
      const isAltGraph = event.getModifierState("AltGraph");
      if (
        (field && !/^F\d/.test(event.key)) ||
        ((event.ctrlKey || event.metaKey || event.altKey) && !isAltGraph)
      )
        return;
      const shortcut = latest.current.find((it) => it.keys.includes(event.key));
      if (shortcut) event.preventDefault();
      shortcut?.act(event.key);
    };
    addEventListener("keydown", onKey);
    return () => removeEventListener("keydown", onKey);
  }, []);
}

export function toggleKeys() {
  document.getElementById("keys")?.togglePopover();
}

const CLICKS = [
  ["A line's number", "Set or delete a breakpoint; with Shift, run to the line"],
  ["A rank", "Show its values; twice, focus on it; with Ctrl, add it to the focus or take it out"],
  ["A group", "Focus on its ranks"],
  ["A variable", "Its parts or each rank's value; set it, or stop when it changes"],
  ["A sparkline", "Show that rank"],
];

export function KeySheet({ shortcuts }: { shortcuts: Shortcut[] }) {
  return (
    <div id="keys" popover="auto">
      <table>
        <caption>Keys</caption>
        <tbody>
          {shortcuts.map(({ keys, text }) => (
            <tr key={text}>
              <td>
                {keys.map((key) => (
                  <kbd key={key}>{key}</kbd>
                ))}
              </td>
              <td>{text}</td>
            </tr>
          ))}
        </tbody>
      </table>
      <table>
        <caption>Clicks</caption>
        <tbody>
          {CLICKS.map(([what, text]) => (
            <tr key={what}>
              <td>{what}</td>
              <td>{text}</td>
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}
