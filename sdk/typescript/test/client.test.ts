import assert from 'node:assert/strict';
import { test } from 'node:test';
import { inspect } from 'node:util';
import { Checkrein, guardToolCalls } from 'checkrein';
import { z } from 'zod';
import { KEY } from './support/server.js';
import { connect, fakeProvider, recorder, startWorld } from './support/world.js';

const provider = await fakeProvider(() => '{"city":"Porto"}');
const { server, admin, startRun, steps } = await startWorld(provider);
const BIG = 9007199254740993n;

async function escalated(args: object = { amount: 40 }, agent = {}) {
  const run = await startRun(agent);
  return { run, id: (await run.guardTool('refund', args)).approval_id! };
}

test('a client needs a key and a URL, and never shows the key', () => {
  assert.throws(() => new Checkrein({ apiKey: '' }), /CHECKREIN_KEY/);
  assert.throws(() => connect('localhost:3100'), /must begin with http/);
  assert(!inspect(admin, { depth: null, showHidden: true }).includes(KEY));
});

test('an agent is found, edited and deleted under any name', async () => {
  const name = 'a/b ?#%é';
  await admin.agents.create({ name, maxUsd: '0.5', maxSteps: 3 });
  await admin.agents.update(name, { maxSteps: null });
  const agent = await admin.agents.get(name);
  assert.deepEqual([agent.max_usd, agent.max_steps], [0.5, null]);
  assert((await admin.agents.list()).agents.some(({ id }) => id === agent.id));
  await admin.agents.delete(name);
  await assert.rejects(admin.agentRun({ agent: name }), { status: 404, code: 'not_found' });
});

test('a cap that is misspelt or not a number never leaves a run uncapped', async () => {
  const { agentId: agent } = await startRun();
  await assert.rejects(admin.agentRun({ agent, maxUSD: 1 } as never), { status: 400 });
  await assert.rejects(admin.agentRun({ agent, maxUsd: NaN }), /`maxUsd` is NaN/);
  assert.equal((await admin.agentRun({ agent, maxUsd: 0 })).haltReason, 'budget_usd');
});

test('a halted run answers with a halt instead of throwing, and keeps late steps', async () => {
  const run = await startRun({ maxTokens: 10 });
  const other = (await admin.resumeAgentRun(run.id)).run;
  await run.logStep({ type: 'llm_turn', tokens: 10 });
  assert.equal((await other.guardTool('pay', { amount: 1 })).decision, 'block');
  const receipt = await run.logStep({ type: 'llm_turn', tokens: 1 });
  assert.deepEqual(receipt, { ok: false, halt: true, halt_reason: 'budget_tokens' });
  assert.deepEqual([other.halted, other.haltReason], [true, 'budget_tokens']);
  assert.deepEqual(
    (await steps(run)).map(({ late }) => late),
    [false, true],
  );
  const { runs } = await admin.listAgentRuns({ agentId: run.agentId, since: new Date(0) });
  assert.deepEqual(
    runs.map(({ status }) => status),
    ['halted'],
  );
});

test('context reaches the policy', async () => {
  const run = await startRun({
    tools: [{ name: 't', argsSchema: {}, policy: { confidence_min: 0.5 } }],
  });
  const calls = [0.9, 0.1].map((confidence) => ({ name: 't', args: { confidence } }));
  const { ran, dispatch } = recorder();
  await guardToolCalls(run, calls, { dispatch, context: (_name, args) => args });
  assert.deepEqual(ran, [['t', { confidence: 0.9 }]]);
});

test('a checkpoint comes back exactly, with the approvals still open', async () => {
  const { run, id } = await escalated();
  assert.equal(await run.getCheckpoint(), null);
  const state = { camelCase: BIG, cut: 'ok \ud83e' };
  await run.saveCheckpoint(state, 2);
  await assert.rejects(run.saveCheckpoint({}, 1), { code: 'stale_checkpoint' });
  const resumed = await connect(server.url).resumeAgentRun(run.id);
  assert.deepEqual([resumed.checkpoint?.state, resumed.pendingApproval?.id], [state, id]);
  await run.end('failed');
  await admin.request('DELETE', `/agent-runs/${run.id}`);
  await assert.rejects(run.getCheckpoint(), { status: 404 });
});

test('any other route may answer with a list or with nothing', async () => {
  const { name } = await admin.agents.create({ name: 'listed' });
  const agents = await admin.request<{ id: string }[]>('GET', '/v0/agents');
  assert(agents.some(({ id }) => id === name));
  assert.deepEqual(await admin.request('DELETE', `/v0/agents/${name}`), {});
});

test('one of eight workers runs an approved call, with every digit, after the run ends', async () => {
  const { run, id } = await escalated({ amount: 40, account: BIG });
  const { ran, dispatch } = recorder();
  await run.end();
  assert.equal((await admin.dispatchApproved(id, dispatch)).status, 'pending');
  await admin.resolveAgentApproval(id, 'approve', { args: { amount: 4, account: BIG + 2n } });
  await Promise.all(
    Array.from({ length: 8 }, () => connect(server.url).dispatchApproved(id, dispatch)),
  );
  assert.deepEqual(ran, [['refund', { amount: 4, account: BIG + 2n }]]);
  const trace = (await steps(run)).map(({ input }) => (input as { account: bigint }).account);
  assert.deepEqual(trace, [BIG, BIG + 2n]);
});

test('a wait says why it gives no arguments', async () => {
  const why = async ({ run, id }: Awaited<ReturnType<typeof escalated>>) => {
    const verdict = await run.waitForApproval(id);
    return verdict.status === 'timeout' ? verdict.reason : verdict.status;
  };
  const approvedThen = async (change: object) => {
    const pending = await escalated();
    await admin.resolveAgentApproval(pending.id, 'approve');
    await admin.agents.update(pending.run.agentId, change);
    return pending;
  };
  assert.equal(await why(await escalated(undefined, { approvalTimeoutSeconds: 0.05 })), 'expired');
  const used = await approvedThen({});
  assert.deepEqual([await why(used), await why(used)], ['approved', 'already_claimed']);
  const killed = await approvedThen({ killSwitch: true });
  assert.deepEqual([await why(killed), killed.run.haltReason], ['kill_switch', 'kill_switch']);
  const tools = [{ name: 'refund', argsSchema: { required: ['reference'] } }];
  assert.equal(await why(await approvedThen({ tools })), 'no_longer_allowed');
  await assert.rejects(why({ run: used.run, id: killed.id }), { status: 404 });
});

test('a redeploy does not revive a killed agent', async () => {
  const config = { name: 'deployed', killSwitch: false };
  await admin.agents.create(config);
  await admin.agents.kill(config.name);
  for (const again of [config, { name: config.name }]) {
    assert.equal((await admin.agents.create(again)).kill_switch, true);
  }
  assert.equal((await admin.agents.revive(config.name)).kill_switch, false);
});

test('a key can be for one agent, act for others, and expire', async () => {
  const [{ run, id }, other] = [await escalated(), await startRun()];
  const expiresAt = new Date(Date.now() + 86_400_000);
  const made = await admin.keys.create({ name: 'w', role: 'agent', agent: run.agentId, expiresAt });
  assert.deepEqual(new Date(made.expires_at!), expiresAt);
  const worker = connect(server.url, { apiKey: made.key });
  await worker.agentRun({ agent: run.agentId });
  await assert.rejects(worker.agentRun({ agent: other.agentId }), { name: 'CheckreinError' });
  await admin.keys.delete(made.id);
  assert(!(await admin.keys.list()).keys.some((key) => key.id === made.id));

  const approveAs = async (actsForOthers: boolean) => {
    const { key } = await admin.keys.create({ name: 'desk', role: 'approver', actsForOthers });
    return connect(server.url, { apiKey: key }).resolveAgentApproval(id, 'approve', 'ana');
  };
  await assert.rejects(approveAs(false), { status: 403 });
  assert.equal((await approveAs(true)).decided_by, 'ana');
});

test("the stream gives one agent's events in order, until it is aborted", async () => {
  const [run, stop, types] = [await startRun(), new AbortController(), [] as string[]];
  for await (const event of admin.stream({ agentId: run.agentId, signal: stop.signal })) {
    types.push(event.type);
    if (event.type === 'run.completed') stop.abort();
    if (event.type !== 'connected') continue;
    await startRun();
    await run.logStep({ type: 'final_output' });
    await run.end();
  }
  assert.deepEqual(types, ['connected', 'step', 'run.completed']);
});

test('a stream that is refused or cut off throws', async () => {
  const closed = { code: 'stream_closed' };
  await assert.rejects(connect(server.url, { apiKey: 'wrong' }).stream().next(), closed);
  const doomed = await startWorld();
  const events = doomed.admin.stream();
  await events.next();
  await doomed.server.kill();
  await assert.rejects(events.next(), closed);
});

test('execute holds output to a schema, and a fallback is a result', async () => {
  const call = { schemaId: 'place', provider: 'anthropic', model: 'm', options: { maxRetries: 2 } };
  const definition = z.object({ city: z.string() });
  await admin.schemas.create({ name: 'Place', definition, safeFallback: { city: null } });
  assert.equal((await admin.executeBatch({ ...call, prompts: ['a', 'b'] })).summary.success, 2);
  await admin.schemas.update('place', { definition: z.object({ town: z.string() }) });
  const { status, output, metadata } = await admin.execute({ ...call, prompt: 'a' });
  assert.deepEqual([status, output, metadata.attempts], ['FALLBACK', { city: null }, 2]);
  assert.equal((await admin.schemas.get('place')).version, 2);
  await admin.schemas.delete('place');
  assert.deepEqual((await admin.schemas.list()).schemas, []);
});
