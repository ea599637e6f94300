// Debugs live jobs by clicking.

import assert from "node:assert/strict";
import { existsSync, statSync } from "node:fs";
import { type RequestOptions, request } from "node:http";
import { after, test } from "node:test";
import type { Page } from "playwright-core";
import { peakBytes, ROOT, Sandbox, shows, spotOf, until } from "./support";

const sandbox = new Sandbox();
after(() => sandbox.close());

async function debug(command: string, variables = "") {
  const job = sandbox.start(`${variables} exec rankscope debug ${command}`);
  const address = await until(command, () => {
    assert.equal(job.child.exitCode, null, job.output);
    return job.output.match(/http:\S+(?=\n)/)?.[0];
  });
  return { job, url: new URL(address) };
}

async function enter(page: Page, label: string, text: string) {
  await page.getByLabel(label, { exact: true }).fill(text);
  await page.keyboard.press("Enter");
}

const click = (page: Page, name: string | RegExp) => page.getByRole("button", { name, exact: true }).click();

test("an MPI job is debugged by clicking, and a reload loses nothing", async (context) => {
  await sandbox.sh("mpicc.openmpi -g heat.c -lm -o heat");
  const { job, url } = await debug("--web -- mpirun.openmpi -n 4 ./heat");
  assert.match(job.output, new RegExp(`ssh -N -L ${url.port}:127.0.0.1:${url.port} `));
  const page = await sandbox.open(url.href);
  const [current, variables] = [page.locator(".listing .here"), page.locator("#variables")];
  await shows(current, "MPI_Init", "0-3");

  await click(page, `Breakpoint at line ${sandbox.lineOf("heat.c", "@relax")}`);
  await click(page, "Continue");
  await shows(current, "= relax(", "0-3");
  await shows(page.locator("#breakpoints"), "4 hits");
  await shows(page.locator("#output"), "[3] rank 3 starts <img src=x>\\u{1b}[2J");
  await shows(variables, "<img src=x>");
  assert.equal(await page.locator("img").count(), 0);
  await click(page, "Step");
  await shows(current, "double change = 0", "0-3");
  await shows(page.locator("#stacks"), /main.*relax/);
  await page.locator("#stacks .frame", { hasText: "main" }).click();
  await shows(current, "= relax(");
  await page.keyboard.press("d");
  await shows(current, "double change = 0");
  await click(page, "Finish");
  await shows(current, "= relax(", "0-3");
  await page.keyboard.press("n");
  await shows(current, "double total", "0-3");

  // The odd rank is the one that stands out of a sparkline.
  const sparkline = variables.locator("[data-name=dt] canvas");
  await sparkline.click({ position: await spotOf(sparkline, "fault") });
  await shows(variables, "Variables of rank 2", /dt0\.4/);
  await enter(page, "Watch", "plate");
  await click(page, "plate");
  await click(page, "View plate.u as an array");
  const map = page.getByLabel("Heat map");
  await page.mouse.move(0, 0);
  await map.hover({ position: await spotOf(map, "nan") });
  await shows(page.getByRole("tooltip"), "plate.u[70][101]NaN");
  await click(page, /1 NaN: go to the first/);
  await shows(page.locator(".row-name"), /^66\n/);

  await page.reload();
  await shows(page.locator(".row-name"), /^66\n/);
  await shows(page.locator("body"), "Variables of rank 2", "4 hits", "rank 3 starts", "display plate");
  await shows(page.locator("#watches"), "width");

  // Of 400 MB, little reaches the page, and no process of ours holds them.
  const peakBefore = peakBytes(job.child.pid);
  let received = 0;
  page.on("response", async (response) => {
    received += Number(response.headers()["content-length"] ?? 0);
  });
  await enter(page, "Array", "history[0:cells]");
  await shows(page.locator(".array"), "100,000,000 elements", "one element in 100,000");
  await enter(page, "Row length", "10000");
  await shows(page.locator(".array"), "one element in 3,969");
  await enter(page, "Dimension 1", "7650 to 7658");
  await shows(page.locator(".row-name"), /^7650\n/);
  await enter(page, "Dimension 2", "3206 to 3214");
  await map.hover({ position: await spotOf(map, "nan") });
  await shows(page.getByRole("tooltip"), "[76543210]NaN");
  // The first piece is held back, so that the scan is stopped while it is under way.
  const skips: number[] = [];
  let isStopped = false;
  await page.route("**/api", async (route) => {
    const piece = route.request().postDataJSON().Ask?.queries[0]?.StatisticsOfPart;
    if (piece) {
      skips.push(piece.skip);
      await until("the scan's stop", () => isStopped);
    }
    await route.continue();
  });
  await click(page, "Scan all for NaN and their range");
  await until("the first piece", () => skips.length > 0);
  await click(page, "Stop scanning");
  await shows(page.locator(".array"), "Scan all for NaN and their range");
  isStopped = true;
  await click(page, "Scan all for NaN and their range");
  await shows(page.locator(".array"), "1 NaN: go to the first, [76543210]");
  await page.unrouteAll({ behavior: "wait" });
  assert.deepEqual(skips.slice(0, 3), [0, 0, 2 ** 22]);
  const growth = peakBytes(job.child.pid) - peakBefore;
  context.diagnostic(`10^8 elements: ${received} bytes received, ${growth} bytes more memory`);
  assert.ok(received > 0 && received < 2_000_000 && growth < 50_000_000);

  // A step of some ranks leaves them waiting for the others.
  await enter(page, "Focus", "where dt < 0.2");
  await shows(variables, "Variables of rank 0");
  await enter(page, "Name this group", "calm");
  await click(page, "Continue");
  await shows(page.locator("#ranks"), "0-1,3waiting in MPI_Allreduce for rank 2");
  await page.getByRole("tab", { name: "Queues" }).click();
  await shows(page.locator(".graph .node"), /ranks 0-1,3\nMPI_Allreduce/, /rank 2\nstopped/);
  await page.getByRole("tab", { name: "Source" }).click();
  await shows(page.locator(".line", { hasText: "@reduce" }), "0-1,3");
  await click(page, "Pause");
  await shows(current, "MPI_Allreduce", "0-1,3");
  await shows(page.locator("header"), "4 stopped");
  await shows(page.locator("#stacks"), /^Stacks0-1,33 ranksmainheat.c:\d+MPI_Allreduce$/);

  // A value is set on the shown rank alone, and a watchpoint goes to the group in focus.
  await page.locator("header").getByRole("button", { name: "all" }).click();
  await shows(variables, "Variables of rank 2");
  await click(page, "dt");
  await enter(page, "Set dt", "0.25");
  await enter(page, "Command", "print dt");
  await shows(page.locator("#prompt"), /\[0-1,3\] .*0\.1/, /\[2\] .*0\.25/);
  await click(page, "calm");
  await shows(variables, "Variables of rank 0");
  await click(page, "step");
  await variables.locator("[data-name=step]").getByText("Stop when it changes").click();
  await shows(page.locator("#breakpoints"), "watchpoint, ranks 0-1,3");

  // What could not be loaded while the tunnel was down comes once it is back.
  await page.route("**/poll", (route) => route.abort());
  await enter(page, "Command", "status");
  await shows(page.getByRole("alert"), "does not answer");
  await page.route("**/api", (route) => route.abort());
  await click(page, "Global");
  await shows(variables, "Failed to fetch");
  await page.unrouteAll();
  await shows(variables, "plate");

  await page.keyboard.press("a");
  await click(page, "Delete breakpoint 3");
  await click(page, "Delete breakpoint 2");
  await click(page, "Continue");
  await shows(page.locator("header"), "4 ended");
  await enter(page, "Command", "quit");
  assert.deepEqual(await job.ended, [0, null]);
  await shows(page.getByRole("alert"), "does not answer");
});

test("a Fortran array is sliced by its own indices", async () => {
  await sandbox.sh("gfortran -g cube.f90 -o cube");
  const { job, url } = await debug("--web ./cube");
  const page = await sandbox.open(url.href);
  await page
    .getByLabel(`Breakpoint at line ${sandbox.lineOf("cube.f90", "@filled")}`)
    .click({ modifiers: ["Shift"] });
  await shows(page.locator(".listing .here"), "print");
  await click(page, "View a as an array");
  await enter(page, "Dimension 3", "2");
  const topRight = async (words: string) => {
    const { x = 0, y = 0, width = 0 } = (await page.getByLabel("Heat map").boundingBox()) ?? {};
    await until(words, async () => {
      await page.mouse.move(x + width - 5, y + 5, { steps: 2 });
      return (await page.getByRole("tooltip").allTextContents()).includes(words);
    });
  };
  await topRight("a(-1,5,2)-48");
  await page.getByLabel("Role of dimension 1").selectOption("across");
  await topRight("a(4,1,2)412");
  await enter(page, "Command", "gdb 0");
  await shows(page.locator("header output"), /^1 lent$/);
  job.child.kill("SIGINT");
  await until("the hint", () => job.output.includes("another Ctrl-C"));
  await until("the end", () => !job.child.kill("SIGINT"));
  await job.ended;
});

test("a kernel's threads are listed and picked, with a driver that replays an H100's", async () => {
  await sandbox.sh(`cp ${ROOT}/crates/rankscope/tests/programs/gpu_debug/* . && tar -xf recorded.tar.xz &&
    gcc -shared -fPIC -pthread libcuda.c -o libcuda.so.1 &&
    gcc -g host.c -DFATBIN='"smooth.fatbin"' -DDRIVER="\\"$PWD/libcuda.so.1\\"" -ldl -o host`);
  const { job, url } = await debug(
    `--web -ex 'break smooth.cu:${sandbox.lineOf("smooth.cu", "@call")}' -ex continue ./host`,
    "REPLAY=$PWD/look.0 REPLAY_FOLDER=$PWD",
  );
  const page = await sandbox.open(url.href);
  const variables = page.locator("#variables");
  await shows(variables, "block (0,0,0) thread (0,0,0)", "n128");
  await page.getByRole("tab", { name: "GPU" }).click();
  // The recording has the registers of the first warp only.
  await enter(page, "An expression over the block", "t % 8 == 5");
  await shows(page.locator(".gpu tr"), "5,13,21,29true");
  await enter(page, "Go to thread", "5");
  await shows(variables, "thread (5,0,0)", "t5");
  await click(page, "Devices");
  await shows(page.locator(".gpu tr"), "H100");
  await enter(page, "Command", "quit");
  await job.ended;
});

function statusOf(options: RequestOptions, body?: string): Promise<number | undefined> {
  return new Promise((resolve, reject) => {
    const headers = { "content-type": "application/json", ...options.headers };
    request({ ...options, headers, agent: false }, (response) => resolve(response.resume().statusCode))
      .on("error", reject)
      .end(body);
  });
}

test("requests without the token, from another origin or for another host are refused", async () => {
  await sandbox.sh("gfortran -g cube.f90 -o cube");
  const { job, url } = await debug("--web=./socket ./cube");
  const socketPath = `${sandbox.folder}/socket`;
  assert.equal(statSync(socketPath).mode & 0o777, 0o600);
  const token = url.searchParams.get("token") ?? "";
  const own = { host: url.host, origin: url.origin, authorization: `Bearer ${token}` };
  const post = (path: string, headers: object, body: string) =>
    statusOf({ socketPath, path, method: "POST", headers: { ...own, ...headers } }, body);
  const quit = '{"Execute": "quit"}';
  const refused = [
    { authorization: "" },
    { authorization: `Bearer ${token.slice(1)}` },
    { origin: "http://elsewhere.invalid" },
    { origin: "http://127.0.0.1:1" },
    { origin: "null" },
    { host: "elsewhere.invalid", origin: "http://elsewhere.invalid" },
    { host: "127.0.0.1.invalid:80", origin: "http://127.0.0.1.invalid:80" },
  ];
  for (const headers of refused) {
    assert.deepEqual(
      [await post("/api", headers, quit), await post("/poll", headers, "{}")],
      [403, 403],
      JSON.stringify(headers),
    );
  }
  assert.equal(await statusOf({ socketPath, path: "/" }), 403);
  assert.equal(await statusOf({ socketPath, path: url.pathname + url.search }), 200);
  assert.equal(await post("/api", {}, '{"Execute": 5}'), 422);
  assert.equal(await post("/api", {}, '{"Ask": {"ranks": "0-4000000000", "queries": ["Threads"]}}'), 200);
  await post("/api", {}, quit).catch(() => {});
  assert.deepEqual(await job.ended, [0, null]);
  assert.ok(!existsSync(socketPath));

  const { status, output } = await sandbox.run("touch taken; rankscope debug --web=./taken touch started");
  assert.ok(
    status === 2 && output.includes("cannot make the socket") && !existsSync(`${sandbox.folder}/started`),
    output,
  );
});
