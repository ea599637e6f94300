// Colours source text. Prism only splits it into tokens, so no text is ever parsed as HTML.

import type { ComponentChildren } from "preact";
import Prism from "prismjs/components/prism-core";
import "prismjs/components/prism-clike";
import "prismjs/components/prism-c";
import "prismjs/components/prism-cpp";
import "prismjs/components/prism-fortran";
import "prismjs/components/prism-python";

Prism.manual = true;

export interface Piece {
  text: string;
  kind: string;
}

export function isFortran(file: string): boolean {
  return /\.(f|for|ftn|fpp|f\d\d|cuf)$/i.test(file);
}

function grammarOf(file: string): Prism.Grammar {
  const { c = {}, cpp = {}, fortran = {}, python = {} } = Prism.languages;
  if (/\.(f|for|ftn|f77)$/i.test(file))
    return { "fixed-comment": { pattern: /^[c*].*/im, alias: "comment" }, ...fortran };
  if (isFortran(file)) return fortran;
  if (/\.py[ix]?$/.test(file)) return python;
  return file.endsWith(".c") ? c : cpp;
}

/** The pieces of each line. */
export function highlight(file: string, lines: readonly string[]): Piece[][] {
  const pieces: Piece[][] = [[]];
  const add = (token: Prism.TokenStream, kind: string) => {
    if (Array.isArray(token)) for (const it of token) add(it, kind);
    else if (typeof token !== "string")
      add(token.content, token.alias === "comment" ? "comment" : token.type);
    else
      token.split("\n").forEach((text, index) => {
        if (index > 0) pieces.push([]);
        if (text) pieces.at(-1)?.push({ text, kind });
      });
  };
  add(Prism.tokenize(lines.join("\n"), grammarOf(file)), "");
  return pieces;
}

export function coloured(pieces: readonly Piece[]): ComponentChildren {
  return pieces.map(({ text, kind }, index) =>
    kind && kind !== "punctuation" && kind !== "operator" ? (
      <span key={index} class={`t-${kind}`}>
        {text}
      </span>
    ) : (
      text
    ),
  );
}
