// Reads the JSON that rankscope writes.

const HIDDEN = /\\(?:\\|u00[01][\da-f]|[bfr])|[\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
const LARGE_ADDRESS = /"(offset|address)":(\d{16,})/g;

function spelledOut(found: string): string {
  if (found === "\\\\") return found;
  const letter: string = JSON.parse(`"${found}"`);
  return `\\\\u{${letter.charCodeAt(0).toString(16)}}`;
}

/**
 * Control characters, and those that turn text around, are spelled out, so that a program's strings can
 * hide nothing. Addresses that a double would round stay strings.
 */
export function parse<T>(text: string): T {
  return JSON.parse(text.replace(HIDDEN, spelledOut).replace(LARGE_ADDRESS, '"$1":"$2"'));
}
