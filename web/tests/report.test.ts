// Real reports of each family of faults, as Chromium shows them.

import assert from "node:assert/strict";
import { readdirSync, statSync, writeFileSync } from "node:fs";
import { after, before, test } from "node:test";
import { ODD_RANK, simulated } from "./simulated";
import { ROOT, Sandbox, shows, spotOf } from "./support";

const sandbox = new Sandbox();
const line = (marker: string) => `faults.c:${sandbox.lineOf("faults.c", marker)}`;
let crashOutput = "";

before(async () => {
  await sandbox.sh("mpicc.openmpi -g -pthread faults.c -o app");
  crashOutput = (await sandbox.run("rankscope run -- mpirun.openmpi -n 4 ./app crash")).output;
  await sandbox.sh("cp rankscope-*.json crash.json");
});
after(() => sandbox.close());

async function reportOf(name: string, command: string) {
  const { output } = await sandbox.run(command.replace(/rankscope \w+/, `$& -o ${name}.html`));
  assert.match(output, /full report/);
  return sandbox.open(`${name}.html`);
}

test("a failed run leaves a page unasked, which leads from the map to a rank's source", async () => {
  const name = crashOutput.match(/full report: (rankscope-\d+\.html) and rankscope-\d+\.json/)?.[1];
  assert.ok(name, crashOutput);
  assert.equal(statSync(`${sandbox.folder}/${name}`).mode & 0o777, 0o600);
  await sandbox.sh(`rankscope report ${name} -o back.json && cmp back.json crash.json`);
  const page = await sandbox.open(name);
  await shows(page.locator("h1"), "rank 2 of 4 crashed");
  await shows(page.locator("#verdict .guilty"), "t->halo[i] = value + i;");
  await shows(page.locator("#verdict .t-keyword"), "for");
  await shows(page.locator(".variables"), /t->haloNULL/);
  await spotOf(page.locator(".variables canvas").first(), "fault");
  await shows(page.locator(".legend"), `0-1,33 ranksin MPI_Allreduce at ${line("@reduce")}`);
  await shows(page.locator("#stacks .here"), "MPI_Allreduce(MPI_IN_PLACE");

  const map = page.locator("#ranks canvas");
  await map.click({ position: await spotOf(map, "fault") });
  await shows(page.locator("#ranks output"), "rank 2 on", line("@crash"));
  assert.equal(await page.locator("#stacks .frame", { hasText: "MPI_Allreduce" }).count(), 0);
  await page.locator("#stacks .frame", { hasText: "crash" }).click();
  await shows(page.locator("#stacks .here"), "fill_halo(&tile, rank);");

  const before = await page.locator("body").evaluate((it) => getComputedStyle(it).backgroundColor);
  await page.getByLabel("Light or dark").click();
  assert.notEqual(await page.locator("body").evaluate((it) => getComputedStyle(it).backgroundColor), before);
  await spotOf(map, "fault");
});

test("a deadlock shows its cycle, who waits beside it, and the queues", async () => {
  const page = await reportOf("ring", "rankscope run -- mpirun.openmpi -n 5 ./app ring");
  await shows(page.locator(".graph .node .title"), "rank 0", "rank 1", "rank 2", "ranks 3-4");
  assert.equal(await page.locator(".graph .edge.cycle").count(), 3);
  await shows(page.locator("#queues tr"), /0MPI_Send to rank 1711 MPI_INT/);
});

test("locks that are taken in two orders show as a cycle of threads", async () => {
  const page = await reportOf("locks", "rankscope run ./app locks");
  await shows(page.locator(".graph .node"), "main thread", "grid_lock", "log_lock");
  assert.equal(await page.locator(".graph .edge.cycle").count(), 2);
  await page.getByRole("button", { name: "Other threads" }).click();
  await shows(page.locator("#stacks .here, #stacks .guilty"), "pthread_mutex_lock(&grid_lock);");
});

test("a kill for memory shows each rank against the limit", async () => {
  const page = await reportOf(
    "hoard",
    "SLURM_MEM_PER_NODE=100 rankscope run -- mpirun.openmpi -n 2 ./app hoard",
  );
  await shows(page.locator("#verdict"), "out of memory", line("@hoard"));
  await shows(page.locator("#memory"), "rank 1", "rank 0", "limit", "of 100 MB (SLURM_MEM_PER_NODE)");
  await spotOf(page.locator("#memory canvas"), "fault");
  await page
    .locator("#heap")
    .getByRole("button", { name: line("@hoard") })
    .click();
  await shows(page.locator("#heap .here"), "memset(malloc(");
});

test("the findings of a check can be filtered", async () => {
  const page = await reportOf("check", "rankscope run --check mpi -- mpirun.openmpi -n 2 ./app mismatch");
  const entries = page.locator("#findings .entry");
  await shows(entries, "MPI_FLOAT", "MPI_Irecv");
  await page.getByRole("button", { name: "MPI mismatch (1)" }).click();
  await entries.locator("summary").click();
  await shows(entries.locator(".source"), "MPI_Recv(&real");
  await page.getByLabel("Text").fill("no such words");
  await shows(page.locator("#findings"), "No finding passes");
});

test("a use after free leads to where the block was allocated", async () => {
  const page = await reportOf("freed", "rankscope run --check memory ./app freed");
  await shows(page.locator("#verdict .guilty"), "counts[1] = 7");
  await page.getByRole("button", { name: `allocated ${line("@allocated")}` }).click();
  await shows(page.locator("#verdict .here"), "malloc(4");
});

test("a data race shows its line", async () => {
  await sandbox.sh("gcc -g -pthread race.c -o race");
  const page = await reportOf("race", "rankscope run --check threads ./race");
  await shows(page.locator("#verdict"), "data race on `total`", "--check threads");
  await shows(page.locator("#verdict .guilty"), "total++");
});

test("a profile leads to the source of a line", async () => {
  await sandbox.sh("gcc -g -pthread race.c -o race");
  await sandbox.sh("rankscope run --profile callgrind -o profile.html ./race");
  const page = await sandbox.open("profile.html");
  await page.getByRole("button", { name: `race.c:${sandbox.lineOf("race.c", "@race")}` }).click();
  await shows(page.locator("#profile .here"), "total++");
});

test("a tracepoint shows where and when a NaN begins", async () => {
  await sandbox.sh("mpicc.openmpi -g heat.c -lm -o heat");
  const point = `heat.c:${sandbox.lineOf("heat.c", "@relaxed")},step,change`;
  const page = await reportOf("trace", `rankscope run --trace-at ${point} -- mpirun.openmpi -n 3 ./heat`);
  await shows(page.locator("#trace .alarm"), "change that is not finite is in visit 2, on rank 2");
  await shows(page.locator("#verdict"), "logged NaN or infinity for change.");
  const map = page.getByLabel("Heat map");
  await map.click({ position: await spotOf(map, "nan") });
  await shows(page.locator("#trace summary"), "The log of rank 2");
});

test("a GPU's fault shows its block, its lane and its instruction", async () => {
  const tests = `${ROOT}/crates/rankscope/tests`;
  const dump = `${tests}/gpu_dumps/wild_index_hidden_by_wrapper.nvcudmp.xz`;
  const page = await reportOf(
    "gpu",
    `rankscope core -o gpu.json --source-map /tmp/case=${tests}/programs/gpu_dumps ${dump}`,
  );
  const { block, thread, instructions } = JSON.parse(sandbox.read("gpu.json")).findings[0].gpu;
  await shows(
    page.locator(".cells title"),
    `block (${block}): failed`,
    `thread (${thread}): thread (${thread})`,
  );
  await shows(page.locator("#verdict .guilty"), "flux[");
  // The machine code takes nvdisasm, from scripts/install-cuda-tools.
  if (instructions) await shows(page.locator("#gpu .guilty"), /ST|RED|ATOM/);
});

test("reports of earlier versions open", async () => {
  const folder = `${ROOT}/crates/rankscope/tests/reports`;
  for (const name of readdirSync(folder).filter((it) => it.endsWith(".json"))) {
    const text = await sandbox.sh(
      `rankscope report ${folder}/${name} -o old.html && rankscope report old.html`,
    );
    const headline = await (await sandbox.open("old.html")).locator("h1").textContent();
    assert.ok(text.startsWith(`rankscope: ${headline}\n`), text);
  }
});

test("markup and escape sequences stay text, in the page, the XML and the terminal", async () => {
  const words = `</script><b id=x>&lt;"'\x1b[2J\u202e<!--hole-->`;
  writeFileSync(`${sandbox.folder}/words`, words);
  const file = "'<i>&\x1b[2J.c'";
  await sandbox.sh(`cp faults.c ${file} && mpicc.openmpi -g -pthread ${file} -o '<u>'`);
  const page = await reportOf(
    "markup",
    `rankscope run -o markup.xml --print label './<u>' markup "$(cat words)"`,
  );
  await shows(
    page.locator("#verdict .source"),
    "<i>&\\u{1b}[2J.c:",
    `</script><img src=x onerror="document.title='run'"><!--hole--> &amp;`,
  );
  await shows(page.locator(".variables"), "</script><b id=x>&lt;");
  await shows(page.locator("#job"), `./<u> markup </script><b id=x>&lt;"'\\u{1b}[2J\\u{202e}<!--hole-->`);
  assert.equal(await page.locator("b, i, u, img").count(), 0);
  assert.equal(await page.title(), await page.locator("h1").textContent());

  const read = (xml: string) => {
    const parsed = new DOMParser().parseFromString(xml, "application/xml");
    const paths = ["parsererror", "findings > item > kind", "command > item:last-child"];
    return paths.map((path) => parsed.querySelector(path)?.textContent);
  };
  assert.deepEqual(await page.evaluate(read, sandbox.read("markup.xml")), [
    undefined,
    "abort",
    words.replace("\x1b", "\\u{1b}"),
  ]);

  const terminal = await sandbox.sh(
    "NO_COLOR= TERM=xterm script -qec 'rankscope report markup.html' /dev/null",
  );
  assert.ok(terminal.includes("\x1b[0m") && !terminal.includes("\x1b[2J"), JSON.stringify(terminal));
  for (const words of ["<i>&\\u{1b}[2J.c:", "</script><b id=x>&lt;"])
    assert.ok(terminal.includes(words), terminal);
});

test("100,000 ranks take under 2 MB, and the odd one can be found", async (context) => {
  const reports = simulated(JSON.parse(sandbox.read("crash.json")));
  const open = async (name: keyof typeof reports) => {
    writeFileSync(`${sandbox.folder}/large.json`, JSON.stringify(reports[name]));
    await sandbox.sh(`rankscope report large.json -o large-${name}.html`);
    const { size } = statSync(`${sandbox.folder}/large-${name}.html`);
    assert.ok(size < 2_000_000, `${size} bytes`);
    const page = await sandbox.open(`large-${name}.html`);
    const drawn = await page.evaluate(
      () =>
        new Promise((resolve) =>
          requestAnimationFrame(() => setTimeout(() => resolve(Math.round(performance.now())))),
        ),
    );
    context.diagnostic(`${name}: ${size} bytes, drawn after ${drawn} ms`);
    return page;
  };
  const crashed = await open("crash");
  const map = crashed.locator("#ranks canvas");
  await map.click({ position: await spotOf(map, "fault") });
  await shows(crashed.locator("#ranks output"), `rank ${ODD_RANK} on`);
  const page = await open("look");
  const strip = page.locator("#values canvas");
  await strip.click({ position: await spotOf(strip, "nan") });
  await shows(page.locator("#ranks output"), `rank ${ODD_RANK} on nid00482`, line("@crash"), "3 threads");
});
