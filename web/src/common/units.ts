// Quantities as people read them, in the words of the terminal's text.

export function bytes(count: number): string {
  if (Math.abs(count) < 1024) return `${Math.round(count)} B`;
  const power = Math.min(Math.floor(Math.log2(Math.abs(count)) / 10), 6);
  const amount = count / 1024 ** power;
  return `${Number(amount.toFixed(Math.abs(amount) < 99.95 ? 1 : 0))} ${"kMGTPE"[power - 1]}B`;
}

export function duration(ms: number): string {
  const seconds = Math.floor(ms / 1000);
  if (seconds === 0) return `${Math.round(ms)} ms`;
  if (seconds < 60) return `${Number((ms / 1000).toFixed(1))} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
  return `${Math.floor(seconds / 3600)} h ${Math.floor((seconds % 3600) / 60)} min`;
}

export function grouped(count: number): string {
  return count.toLocaleString("en-US");
}

/** "1 rank", "1,200 ranks" */
export function counted(count: number, one: string, several = `${one}s`): string {
  return `${grouped(count)} ${count === 1 ? one : several}`;
}

export function rounded(value: number, digits = 4): string {
  if (!Number.isFinite(value)) return Number.isNaN(value) ? "NaN" : value > 0 ? "inf" : "-inf";
  const size = Math.abs(value);
  if (Number.isInteger(value) && size < 1e9) return `${value}`;
  const short = Number(value.toPrecision(digits));
  return size >= 1e6 || size < 1e-3 ? short.toExponential() : `${short}`;
}

/** The number that a debugger's text for a value stands for, if it is a plain one. */
export function numberIn(text: string): number | undefined {
  if (/^[-+]?nan(\(.*\))?$/i.test(text)) return Number.NaN;
  if (/^[-+]?inf(inity)?$/i.test(text)) return text.startsWith("-") ? -Infinity : Infinity;
  return /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i.test(text) ? Number(text) : undefined;
}

export function hex(address: number | string, digits = 0): string {
  return `0x${BigInt(address).toString(16).padStart(digits, "0")}`;
}

export function fileName(path: string): string {
  return path.slice(path.lastIndexOf("/") + 1);
}

export function shortened(text: string, most: number): string {
  return text.length > most ? `${text.slice(0, most - 1)}…` : text;
}
