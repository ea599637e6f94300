// The saved report. Until this has drawn it, the page shows the verdict as plain text.

import { render } from "preact";
import { parse } from "../common/json";
import { startTheme } from "../common/theme";
import type { Page } from "./model";
import { ReportPage } from "./ReportPage";

/** A large report is a string: zlib in base 64. */
async function load(data: string): Promise<Page> {
  if (!data.startsWith('"')) return parse(data);
  const binary = atob(data.slice(1, -1));
  const packed = new Uint8Array(binary.length);
  for (let index = 0; index < binary.length; index++) packed[index] = binary.charCodeAt(index);
  const plain = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  return parse(await new Response(plain).text());
}

startTheme();
load(document.getElementById("report")?.textContent ?? "").then((page) => {
  render(<ReportPage page={page} />, document.body.appendChild(document.createElement("div")));
  document.getElementById("plain")?.remove();
});
