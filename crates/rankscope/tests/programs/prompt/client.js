// Drives `rankscope dap` with Microsoft's client. The arguments are the folder of the editors'
// settings, and a file with the settings as Neovim has evaluated them.
const assert = require('assert');
const fs = require('fs');
const Module = require('module');
const { spawn } = require('child_process');
const { once } = require('events');
const { DebugClient } = require('@vscode/debugadapter-testsupport');

const [editors, neovimFile] = process.argv.slice(2);
const source = { path: fs.realpathSync('ring.c') };
const lineOf = (marker) => fs.readFileSync('ring.c', 'utf8').split('\n').findIndex((it) => it.endsWith(marker)) + 1;

// The adapter that the extension asks a stand-in for VS Code to start.
function adapterOfExtension() {
  const manifest = require(`${editors}/vscode/package.json`).contributes;
  let factory;
  const vscode = {
    workspace: { getConfiguration: (of) => ({ get: (key) => manifest.configuration.properties[`${of}.${key}`].default }) },
    debug: { registerDebugAdapterDescriptorFactory: (type, it) => (factory = type === manifest.debuggers[0].type && it) },
    DebugAdapterExecutable: function (command, args) { Object.assign(this, { command, args }); },
  };
  const load = Module._load;
  Module._load = (name, ...rest) => (name === 'vscode' ? vscode : load(name, ...rest));
  require(`${editors}/vscode/extension.js`).activate({ subscriptions: [] });
  return factory.createDebugAdapterDescriptor();
}

async function connect({ command, args }) {
  const client = new DebugClient(command, args[0], 'rankscope');
  client.defaultTimeout = 100000;
  await client.start();
  client.printed = '';
  client.on('output', (event) => (client.printed += event.body.output));
  client.ask = async (request, body) => (await client.send(request, body)).body;
  client.names = async () => (await client.ask('threads')).threads.map((it) => it.name);
  client.top = async (threadId) => (await client.ask('stackTrace', { threadId })).stackFrames[0];
  client.until = async (holds) => {
    while (!(await holds())) await new Promise((wake) => setTimeout(wake, 20));
  };
  // Ranks may stop one after the other, so this gives the first stop once the threads are as expected.
  client.move = async (request, body, ...threads) => {
    const stop = client.waitForEvent('stopped');
    await client.ask(request, body);
    const first = (await stop).body;
    await client.until(async () => (client.last = (await client.names()).join()) === threads.join());
    return first;
  };
  process.on('exit', (status) => status && console.error(client.last, client.printed));
  assert((await client.initializeRequest()).body.supportsDisassembleRequest);
  return client;
}

const at = (ranks, marker, name) => `${ranks}: ring.c:${lineOf(marker)} in ${name}`;

async function launch({ adapter, launch }) {
  const client = await connect(adapter);
  await assert.rejects(client.ask('launch', { ...launch, program: undefined }), /needs a `program`/);
  await Promise.all([client.waitForEvent('initialized'), client.ask('launch', launch)]);
  const lines = await client.ask('setBreakpoints', {
    source,
    breakpoints: [
      { line: lineOf('@count'), condition: 'step > 0', hitCondition: '==2' },
      { line: lineOf('@twice'), logMessage: 'doubling {value}' },
      { line: lineOf('@add'), hitCondition: 'often' },
    ],
  });
  assert.deepEqual(lines.breakpoints.map((it) => it.verified), [true, true, false]);
  let stop = await client.move('configurationDone', {}, at('ranks 0-2', '@count', 'relax'));
  assert.deepEqual([stop.reason, stop.hitBreakpointIds], ['breakpoint', [lines.breakpoints[0].id]]);

  const frame = await client.top(1);
  assert.deepEqual([frame.source.path, frame.line], [source.path, lineOf('@count')]);
  const unfold = async ({ variablesReference }) =>
    Object.fromEntries((await client.ask('variables', { variablesReference })).variables.map((it) => [it.name, it]));
  const [args, locals] = (await client.ask('scopes', { frameId: frame.id })).scopes;
  assert.equal((await unfold(args)).step.value, '2');
  assert.equal((await unfold(locals)).sum.value, '[0-1] 10.5  [2] NaN');
  const cells = await client.ask('evaluate', { expression: 'grid->cells[1]', frameId: frame.id });
  assert.deepEqual(Object.values(await unfold(cells)).map((it) => it.value), ['4', '[0-1] 5  [2] NaN', '6']);
  const memory = await client.ask('readMemory', { memoryReference: cells.memoryReference, offset: 16, count: 8 });
  assert.equal(Buffer.from(memory.data, 'base64').readDoubleLE(), 6);
  const changed = await client.ask('setVariable', { variablesReference: locals.variablesReference, name: 'sum', value: '1' });
  assert.equal(changed.value, '1');
  assert.equal((await client.ask('evaluate', { expression: 'print sum + 1', context: 'repl' })).result, '[0-2] 2');
  assert.deepEqual((await client.ask('completions', { text: 'print visi', column: 11 })).targets[0].label, 'visits');

  const memoryReference = frame.instructionPointerReference;
  const { instructions } = await client.ask('disassemble', { memoryReference, instructionOffset: -2, instructionCount: 5 });
  assert.deepEqual([instructions.length, instructions[2].address], [5, memoryReference]);
  await client.ask('setInstructionBreakpoints', { breakpoints: [{ instructionReference: instructions[3].address }] });
  stop = await client.move('continue', { threadId: 1 }, at('ranks 0-2', '@count', 'relax'));
  assert.equal(stop.reason, 'instruction breakpoint');
  await client.until(async () => (await client.top(1)).instructionPointerReference === instructions[3].address);
  await client.ask('setInstructionBreakpoints', { breakpoints: [] });

  const { dataId } = await client.ask('dataBreakpointInfo', { name: 'visits', frameId: (await client.top(1)).id });
  await client.ask('setDataBreakpoints', { breakpoints: [{ dataId, accessType: 'write' }] });
  stop = await client.move('continue', { threadId: 1 }, at('ranks 0-2', '@return', 'relax'));
  assert.equal(stop.reason, 'data breakpoint');
  await client.ask('setDataBreakpoints', { breakpoints: [] });
  await client.move('stepOut', { threadId: 1 }, at('ranks 0-2', '@call', 'main'));

  // The ranks part ways, and become two threads.
  await client.ask('setFunctionBreakpoints', { breakpoints: [{ name: `ring.c:${lineOf('@relaxed')}` }] });
  await client.move('continue', { threadId: 1 }, at('ranks 0-2', '@relaxed', 'main'));
  await client.move('next', { threadId: 1 }, at('rank 0', '@make', 'main'), at('ranks 1-2', '@receive', 'main'));
  await Promise.all([client.waitForEvent('terminated'), client.ask('continue', { threadId: 2 })]);
  assert.match(client.printed, /\[0\] doubling 21\n/);
  assert.match(client.printed, /residual 14.5/);
  await client.stop();
}

async function throwing(adapter) {
  const client = await connect(adapter);
  const launch = { launcher: ['mpirun.openmpi', '-n', '2'], program: './mesh', stopOnEntry: true };
  await Promise.all([client.waitForEvent('initialized'), client.ask('launch', launch)]);
  await client.ask('setExceptionBreakpoints', { filters: ['throw'] });
  const stop = async (request, body) => (await Promise.all([client.waitForEvent('stopped'), client.ask(request, body)]))[0].body;
  assert.equal((await stop('configurationDone')).reason, 'entry');
  await client.until(async () => !(await client.names()).join().includes('running'));
  const thrown = await stop('continue', { threadId: 1 });
  assert.deepEqual([thrown.reason, thrown.threadId, thrown.allThreadsStopped], ['exception', 2, false]);
  assert.match((await client.ask('exceptionInfo', { threadId: 2 })).description, /std::runtime_error/);
  assert.match((await client.names()).join(), /^rank 0: running,rank 1: mesh.cpp:\d+ in sim::Mesh::refine/);
  await client.stop();
}

async function attach(adapter) {
  const job = spawn('mpirun.openmpi', ['-n', '2', './ring', 'spin'], { stdio: ['ignore', 'pipe', 'inherit'] });
  const [client, ended] = [await connect(adapter), once(job, 'exit')];
  let printed = '';
  job.stdout.on('data', (text) => (printed += text));
  await client.until(() => printed.split('token').length === 3);
  await Promise.all([client.waitForEvent('initialized'), client.ask('attach', { pid: `${job.pid}` })]);
  await Promise.all([client.waitForEvent('stopped'), client.ask('configurationDone')]);
  await client.ask('setBreakpoints', { source, breakpoints: [{ line: lineOf('@barrier') }] });
  await client.ask('continue', { threadId: 1 });
  await Promise.all([client.waitForEvent('stopped'), client.ask('pause', { threadId: 1 })]);
  await client.until(async () => !(await client.names()).join().includes('running'));
  await client.ask('setExpression', { expression: 'released', value: '1' });
  await client.stop();
  assert.deepEqual(await ended, [0, null]);
}

setTimeout(() => assert.fail('the client has waited too long'), 110000).unref();
const adapter = adapterOfExtension();
launch(JSON.parse(fs.readFileSync(neovimFile))).then(() => throwing(adapter)).then(() => attach(adapter));
