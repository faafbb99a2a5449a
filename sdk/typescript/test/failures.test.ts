import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { type ClientOptions, guardToolCalls } from 'checkrein';
import { connect, type Fault, recorder, startWorld, unreliable } from './support/world.js';

const { server, admin, startRun, nextApproval, steps } = await startWorld();
const pay = { name: 'pay', args: { amount: 5 } };
const refund = { name: 'refund', args: { amount: 40 } };
const statuses = (report: { outcomes: { status: string }[] }) =>
  report.outcomes.map((o) => o.status);

async function behindProxy(options: ClientOptions = {}, agent = {}) {
  const proxy = await unreliable(server.url);
  return { proxy, run: await startRun(agent, connect(proxy.url, options)), ...recorder() };
}

const FAULTS: Record<string, Fault> = {
  hangs: 'hang',
  'drops the connection': 'lose',
  'answers 500': { status: 500, body: '{"decision":"allow","validated_args":{}}' },
  'answers 401': { status: 401, body: '{}' },
  redirects: { status: 302, body: '' },
  'answers with a page': { status: 200, body: '<html>' },
  'answers with nothing to say': { status: 200, body: '{}' },
  'allows no arguments': {
    status: 200,
    body: '{"decision":"allow","results":[{"status":200,"body":{"decision":"allow"}}]}',
  },
};

for (const [name, fault] of Object.entries(FAULTS)) {
  test(`no tool runs when the server ${name}`, async () => {
    const proxy = await unreliable(server.url);
    const client = connect(proxy.url, { maxRetries: 0, timeoutMs: 150 });
    const run = await client.agentRun({ agent: (await startRun()).agentId }, { timeoutMs: 9_000 });
    const { ran, dispatch } = recorder();
    proxy.spoil('', fault);
    await assert.rejects(run.guardTool('pay', pay.args), { name: 'CheckreinError' });
    assert.deepEqual(statuses(await guardToolCalls(run, [pay], { dispatch })), ['unavailable']);
    assert.deepEqual(ran, []);
  });
}

test('a lost reply is retried under one key, and counts once', async () => {
  const { proxy, run } = await behindProxy();
  proxy.spoil('/steps', 'lose', 2);
  await run.logStep({ type: 'llm_turn', costUsd: 0.3 });
  proxy.spoil('/guard-tool', 'lose', 1);
  assert.equal((await run.guardTool('ping')).decision, 'allow');
  const keys = proxy.requests('/steps').map(({ key }) => key);
  assert.deepEqual(keys, [keys[0], keys[0], keys[0]]);
  assert.equal((await run.end()).usd, 0.3);
});

test('an overload is retried and a refusal is not', async () => {
  const { proxy, run } = await behindProxy();
  proxy.spoil('/steps', { status: 503, body: '' }, 1);
  await run.logStep({ type: 'llm_turn' });
  await assert.rejects(run.logStep({ type: 'llm_turn', tokens: -1 }), { status: 400 });
  assert.equal(proxy.requests('/steps').length, 3);
});

test('calls reuse a connection', async () => {
  const { proxy, run } = await behindProxy();
  for (let call = 0; call < 20; call++) await run.guardTool('pay', pay.args);
  assert(new Set(proxy.requests('/guard-tool').map(({ port }) => port)).size <= 2);
});

test('a claim whose reply is lost is recovered, by a later call too, and runs once', async () => {
  const { proxy, run, ran, dispatch } = await behindProxy({ maxRetries: 1 });
  const id = (await run.guardTool('refund', refund.args)).approval_id!;
  await admin.resolveAgentApproval(id, 'approve');
  proxy.spoil('/claim', 'lose', 2);
  assert.equal((await run.dispatchApproved(id, dispatch)).status, 'unavailable');
  assert.deepEqual(ran, []);
  const again = await Promise.all([1, 2, 3].map(() => run.dispatchApproved(id, dispatch)));
  assert.deepEqual(again.map(({ status }) => status).sort(), ['blocked', 'blocked', 'ran']);
  assert.equal(ran.length, 1);
});

test('a step that cannot be logged keeps its result, holds later tools, and lands once', async () => {
  const { proxy, run, ran, dispatch } = await behindProxy({ maxRetries: 0 });
  proxy.spoil('/steps', 'lose');
  const report = await guardToolCalls(run, [pay, pay], { dispatch });
  assert.deepEqual(statuses(report), ['ran', 'unavailable']);
  assert.deepEqual([report.outcomes[0]!.text, report.outcomes[0]!.logged], ['done', false]);
  await assert.rejects(run.guardTool('pay', pay.args), { code: 'unreachable' });
  assert.deepEqual([ran.length, run.unloggedSteps], [1, 2]);
  proxy.heal();
  assert.deepEqual([(await run.end()).steps, run.unloggedSteps], [2, 0]);
  const errors = (await steps(run)).map(({ error }) => error);
  assert.deepEqual(errors, [null, 'the call was allowed, and did not run']);
});

test('a kept step that spends the budget stops the next tool', async () => {
  const { proxy, run, dispatch } = await behindProxy({ maxRetries: 0 }, { maxSteps: 1 });
  proxy.spoil('/steps', { status: 500, body: '' }, 1);
  const report = await guardToolCalls(run, [pay, pay], { dispatch });
  assert.deepEqual(statuses(report), ['ran', 'halted']);
});

test('a step is logged whatever its tool returns or does to its arguments', async () => {
  const circular: Record<string, unknown> = {};
  circular.self = circular;
  const deep = JSON.parse('['.repeat(200) + ']'.repeat(200));
  const run = await startRun({}, connect(server.url, { maxRetries: 0 }));
  for (const output of [circular, deep, 'x'.repeat(11 << 20), undefined]) {
    const dispatch = (_name: string, args: { amount: number }) => ((args.amount = 0), output);
    const [outcome] = (await guardToolCalls(run, [pay], { dispatch })).outcomes;
    assert.deepEqual([outcome!.status, outcome!.logged], ['ran', true]);
  }
  assert.deepEqual(
    (await steps(run)).map(({ input }) => input),
    Array(4).fill(pay.args),
  );
});

test("a step that halts the run stops the turn's remaining calls", async () => {
  const [run, { ran, dispatch }] = [await startRun({ maxSteps: 2 }), recorder()];
  const report = await guardToolCalls(run, [pay, pay, pay], { dispatch });
  assert.deepEqual([statuses(report), ran.length], [['ran', 'ran', 'halted'], 2]);
});

test('one bad item does not spoil its batch', async () => {
  const report = await guardToolCalls(await startRun(), [{ name: '' }, pay], recorder());
  assert.deepEqual(statuses(report), ['unavailable', 'ran']);
});

test('an allow is not held while a person thinks, and counts once', async () => {
  const [run, { ran, dispatch }] = [await startRun(), recorder()];
  const calls = [pay, refund, { name: 'ping' }];
  const turn = guardToolCalls(run, calls, { dispatch, onEscalate: 'wait' });
  await admin.resolveAgentApproval(await nextApproval(run), 'approve');
  assert.deepEqual(
    (await turn).outcomes.map(({ name, status }) => [name, status]),
    calls.map(({ name }) => [name, 'ran']),
  );
  assert.deepEqual(
    ran.map(([name]) => name),
    ['pay', 'ping', 'refund'],
  );
});

test("a long poll outlives the client's timeout", async () => {
  const { proxy, run } = await behindProxy({ timeoutMs: 700 });
  const id = (await run.guardTool('refund', refund.args)).approval_id!;
  const waiting = run.waitForApproval(id);
  await sleep(1_000);
  await admin.resolveAgentApproval(id, 'approve');
  assert.equal((await waiting).status, 'approved');
  assert.equal(proxy.requests('?wait=').length, 1);
});

test('a wait outlasts a restart of the server', async () => {
  const world = await startWorld();
  const run = await world.startRun();
  const id = (await run.guardTool('refund', refund.args)).approval_id!;
  const waiting = run.waitForApproval(id, { pollMs: 20 });
  await world.server.kill();
  await world.server.revive();
  await world.admin.resolveAgentApproval(id, 'approve');
  assert.deepEqual((await waiting).validated_args, refund.args);
});

test("aborting a request throws the signal's reason", async () => {
  const { proxy, run } = await behindProxy();
  proxy.spoil('', 'hang');
  const guarding = run.guardTool('pay', pay.args, undefined, { signal: AbortSignal.timeout(20) });
  await assert.rejects(guarding, { name: 'TimeoutError' });
});
