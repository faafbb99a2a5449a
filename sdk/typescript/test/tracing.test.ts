// `traceparent`, and the prompts and answers that `logContent` records.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { context, INVALID_SPAN_CONTEXT, trace } from '@opentelemetry/api';
import { AsyncLocalStorageContextManager } from '@opentelemetry/context-async-hooks';
import type { AgentRun } from 'checkrein';
import { CLIENTS, drain, HALF, startProvider } from './support/provider.js';
import { connect, startWorld, unreliable } from './support/world.js';

const { server, startRun, steps } = await startWorld();
const recorded = (url = server.url) => startRun({}, connect(url, { logContent: true }));
const said = async (run: AgentRun) => (await steps(run)).map((step) => [step.input, step.output]);
const GO = { role: 'user', content: 'go' };
const MOST = 100_000;

test('a run starts under the active span', async (t) => {
  const [{ agentId: agent }, proxy] = [await startRun(), await unreliable(server.url)];
  const start = (traceparent?: string) => connect(proxy.url).agentRun({ agent, traceparent });
  const span = { traceId: 'ab'.repeat(16), spanId: 'cd'.repeat(8), traceFlags: 1 };
  const given = '00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-00';
  await start();
  context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());
  t.after(() => context.disable());
  await context.with(trace.setSpanContext(context.active(), span), async () => {
    for (const own of [undefined, given, '', `${given}\r\nX-Other: 1`]) await start(own);
  });
  await context.with(trace.setSpanContext(context.active(), INVALID_SPAN_CONTEXT), start);
  assert.deepEqual(
    proxy.requests('').map(({ headers }) => headers.traceparent ?? null),
    [null, `00-${span.traceId}-${span.spanId}-01`, given, null, null, null],
  );
});

for (const [name, client] of Object.entries(CLIENTS)) {
  test(`${name} records its prompt and answer only if asked`, async () => {
    const [{ url }, run, usual] = [await startProvider(), await recorded(), await startRun()];
    for (const each of [run, usual]) {
      await client.generate(each, url);
      await drain(client.stream(each, url));
    }
    assert.deepEqual(await said(run), Array(2).fill([[GO], HALF]));
    assert.deepEqual(await said(usual), Array(2).fill([null, null]));
  });
}

test("a long prompt keeps its end, and no media or tool's result", async () => {
  const [{ url }, run] = [await startProvider(), await recorded()];
  const content = [
    { type: 'tool_result', tool_use_id: 'a', content: 'paid' },
    { type: 'image', source: { type: 'base64', data: 'AAAA' } },
    { type: 'text', text: 'And this?' },
  ];
  for (const first of ['Hello', '😀'.repeat(MOST)]) {
    const messages = [first, content].map((content) => ({ role: 'user', content }));
    await CLIENTS.Anthropic.generate(run, url, { params: { system: 'Be brief', messages } });
  }
  const prompts = (await steps(run)).map(({ input }) => input as (typeof GO)[]);
  assert.deepEqual(
    prompts.map((prompt) => prompt.map(({ content }) => content)),
    [
      ['Be brief', 'Hello', 'And this?'],
      [`[cut]${'😀'.repeat((MOST - 10) / 2)}`, 'And this?'],
    ],
  );
});

test('a response that is handed over has its answer', async () => {
  const run = await recorded();
  const reply = (rest: object) => ({ model: 'test-model', ...rest });
  const parts = [{ text: 'Hmm', thought: true }, { text: 'Yes' }];
  await run.logTurn(reply({ candidates: [{ content: { parts } }] }));
  await run.logTurn(reply({ content: 'x'.repeat(MOST + 1) }));
  await run.logTurn(reply({ content: 'Theirs' }), { output: 'Mine' });
  const outputs = (await steps(run)).map(({ output }) => output);
  assert.deepEqual(outputs, ['Yes', `${'x'.repeat(MOST)}[cut]`, 'Mine']);
});

test('a turn is charged though its content is refused', async () => {
  const proxy = await unreliable(server.url);
  const run = await recorded(proxy.url);
  proxy.spoil('/steps', { status: 413, body: '{}' }, 1);
  await CLIENTS.Anthropic.generate(run, (await startProvider()).url);
  const [step] = await steps(run);
  assert.match(String(step!.input), /left out/);
  assert.equal(step!.cost_usd, 0.01);
});
