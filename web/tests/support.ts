// A folder with real programs, the real binary, and Chromium. Run from web/, by scripts/test-browser.

import assert from "node:assert/strict";
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, existsSync, mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { type Browser, chromium, type Locator, type Page } from "playwright-core";

/** Only a bound for a test that has gone wrong. */
export const DEADLINE = 120_000;
export const ROOT = resolve("..");
const BINARY = resolve(process.env.BINARY_UNDER_TEST ?? `${ROOT}/target/debug/rankscope`);

/** Lets many ranks share a few cores, on loopback only. */
const LOCAL_MPI = {
  OMPI_ALLOW_RUN_AS_ROOT: "1",
  OMPI_ALLOW_RUN_AS_ROOT_CONFIRM: "1",
  OMPI_MCA_rmaps_base_oversubscribe: "1",
  OMPI_MCA_hwloc_base_binding_policy: "none",
  OMPI_MCA_mpi_yield_when_idle: "1",
  OMPI_MCA_pml: "ob1",
  OMPI_MCA_btl: "self,vader",
  OMPI_MCA_oob_tcp_if_include: "lo",
};

export async function until<T>(what: string, ready: () => T | Promise<T>): Promise<NonNullable<T>> {
  for (const start = Date.now(); Date.now() - start < DEADLINE; ) {
    const value = await ready();
    if (value) return value;
    await new Promise((resolve) => setTimeout(resolve, 20));
  }
  throw new Error(`gave up waiting for ${what}`);
}

export class Sandbox {
  readonly folder = mkdtempSync(join(tmpdir(), "rankscope-web-"));
  /** What the pages have complained of, and what they have tried to fetch from elsewhere. */
  readonly complaints: string[] = [];
  private readonly children: ChildProcess[] = [];
  private page?: Page;
  private browser?: Promise<Browser>;

  constructor() {
    cpSync("tests/programs", this.folder, { recursive: true });
  }

  read(name: string): string {
    return readFileSync(join(this.folder, name), "utf8");
  }

  lineOf(file: string, marker: string): number {
    return (
      this.read(file)
        .split("\n")
        .findIndex((line) => line.endsWith(marker)) + 1
    );
  }

  /** Starts a shell command, in which `rankscope` is the binary under test. */
  start(command: string) {
    const PATH = `${dirname(BINARY)}:${ROOT}/target/cuda/bin:${process.env.PATH}`;
    const env = { ...process.env, ...LOCAL_MPI, PATH, TMPDIR: this.folder, RANKSCOPE_CACHE: this.folder };
    const child = spawn("sh", ["-c", `ulimit -c 0; ${command}`], {
      cwd: this.folder,
      env,
      stdio: ["ignore", "pipe", "pipe"],
    });
    this.children.push(child);
    const job = { child, output: "", ended: once(child, "close") };
    for (const stream of [child.stdout, child.stderr]) {
      stream.on("data", (text) => {
        job.output += text;
      });
    }
    return job;
  }

  async run(command: string): Promise<{ status: number; output: string }> {
    const job = this.start(command);
    const [status] = await job.ended;
    return { status, output: job.output };
  }

  /** Runs a command that must succeed. */
  async sh(command: string): Promise<string> {
    const { status, output } = await this.run(command);
    assert.equal(status, 0, `${command}\n${output}`);
    return output;
  }

  /** A file of this folder, or an address on loopback. The page before is closed. */
  async open(place: string): Promise<Page> {
    const folders = process.env.PATH?.split(":") ?? [];
    const executablePath = process.env.CHROMIUM ?? folders.map((it) => join(it, "chromium")).find(existsSync);
    this.browser ??= chromium.launch({
      executablePath,
      args: ["--disable-gpu", "--disable-quic"],
      timeout: DEADLINE,
    });
    const url = new URL(place, `file://${this.folder}/`);
    await this.page?.close();
    const page = await (await this.browser).newPage({ viewport: { width: 1400, height: 900 } });
    this.page = page;
    page.setDefaultTimeout(DEADLINE);
    page.on("pageerror", (error) => this.complaints.push(`${error.stack}`));
    page.on("console", (message) => {
      // A page goes on polling after its debugger has ended.
      const isOfPoll =
        message.text().startsWith("Failed to load") && /\/(poll|api)$/.test(message.location().url);
      if (message.type() === "error" && !isOfPoll) this.complaints.push(message.text());
    });
    page.on("request", (request) => {
      const isOwn = url.host ? request.url().startsWith(url.origin) : request.isNavigationRequest();
      if (!isOwn) this.complaints.push(`fetched ${request.url()}`);
    });
    await page.goto(url.href);
    await page.locator("header").waitFor();
    return page;
  }

  async close() {
    await (await this.browser)?.close();
    for (const child of this.children) {
      child.kill();
      // After a failed test, a job may outlive its debugger, and must not keep us reading.
      for (const stream of [child.stdout, child.stderr]) stream?.destroy();
    }
    rmSync(this.folder, { recursive: true, force: true, maxRetries: 5 });
    assert.deepEqual(this.complaints, []);
  }
}

/** The peaks of resident memory of a process and of its descendants, together. */
export function peakBytes(root: number | undefined): number {
  const processes = readdirSync("/proc")
    .filter((name) => /^\d+$/.test(name))
    .flatMap((pid) => {
      try {
        const status = readFileSync(`/proc/${pid}/status`, "utf8");
        const field = (name: string) => Number(status.match(`\n${name}:\\s*(\\d+)`)?.[1] ?? 0);
        return [{ pid: Number(pid), parent: field("PPid"), peak: 1024 * field("VmHWM") }];
      } catch {
        // It has ended meanwhile.
        return [];
      }
    });
  const sum = (some: typeof processes): number =>
    some.reduce((total, { pid, peak }) => total + peak + sum(processes.filter((it) => it.parent === pid)), 0);
  return sum(processes.filter((it) => it.pid === root));
}

/** Waits until an element's text has all the words. */
export async function shows(element: Locator, ...words: (string | RegExp)[]) {
  let text = "";
  const has = (it: string | RegExp) => (typeof it === "string" ? text.includes(it) : it.test(text));
  const look = async () => {
    text = (await element.allTextContents()).join("\n");
    return words.every(has);
  };
  await until("", look).catch(() =>
    assert.fail(`${element} does not show ${words.join(" and ")}, but:\n${text}`),
  );
}

/** The middle of a canvas's pixels in one of the theme's colours, once there are some. */
export function spotOf(canvas: Locator, colour: string): Promise<{ x: number; y: number }> {
  const search = (canvas: HTMLCanvasElement, colour: string) => {
    const wanted = Number.parseInt(getComputedStyle(canvas).getPropertyValue(`--${colour}`).slice(1), 16);
    const { data } =
      canvas.getContext("2d")?.getImageData(0, 0, canvas.width, canvas.height) ?? new ImageData(1, 1);
    const pixels = new DataView(data.buffer);
    let [x, y, count] = [0, 0, 0];
    for (let index = 0; index < data.length / 4; index++) {
      if (pixels.getUint32(4 * index) !== wanted * 256 + 255) continue;
      [x, y, count] = [x + (index % canvas.width), y + Math.floor(index / canvas.width), count + 1];
    }
    return count > 0 ? { x: x / count + 0.5, y: y / count + 0.5 } : undefined;
  };
  return until(`the colour ${colour}`, () => canvas.evaluate(search, colour));
}
