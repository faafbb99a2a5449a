// On its defaults, a client outlasts a restart of the server and doubles no write.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { guardToolCalls } from 'checkrein';
import { connect, recorder, startWorld, TOOLS, unreliable } from './support/world.js';

const { server, admin, startRun } = await startWorld();
const BUSY = { status: 503, body: '' };
const calls = ['ping', 'refund'].map((name) => ({ name, args: { amount: 40 } }));

test('conversations outlast a crash and a restart', async () => {
  const { server, admin } = await startWorld();
  const once = { name: 'ping', argsSchema: {}, policy: { max_repeats: 1 } };
  await admin.agents.create({ name: 'shop', tools: [once, TOOLS[1]!], maxUsd: 1 });
  const done: unknown[] = [];
  let isOver = false;

  async function converse() {
    const [run, { ran, dispatch }] = [await admin.agentRun({ agent: 'shop' }), recorder()];
    const hold = await run.reserve({ costUsd: 0.01 });
    await run.logStep({ type: 'llm_turn', costUsd: 0.002, reservationId: hold.id });
    const id = (await guardToolCalls(run, calls, { dispatch })).outcomes[1]!.approvalId!;
    await admin.resolveAgentApproval(id, 'approve');
    await run.dispatchApproved(id, dispatch);
    const { status, steps, usd } = await run.end();
    const { reserved, presumed } = await admin.getAgentRun(run.id);
    done.push([ran.map(([name]) => name), status, steps, usd, reserved.usd + presumed.usd]);
  }

  async function letThemWork() {
    for (const enough = done.length + 16; done.length < enough && !isOver;) await sleep(5);
  }

  async function restart() {
    // The first is longer than the retries that a client makes whatever its deadline.
    for (const [signal, outageMs] of [
      ['SIGKILL', 1_500],
      ['SIGTERM', 0],
      ['SIGKILL', 0],
    ] as const) {
      await letThemWork();
      await server.kill(signal);
      await sleep(outageMs);
      await server.revive();
    }
    await letThemWork();
  }

  const work = async () => {
    while (!isOver) await converse();
  };
  const jobs = [restart(), ...Array.from({ length: 8 }, work)];
  await Promise.allSettled(jobs.map((job) => job.finally(() => (isOver = true))));
  await Promise.all(jobs);
  assert.deepEqual(done, Array(done.length).fill([['ping', 'refund'], 'completed', 4, 0.002, 0]));
  assert.equal((await admin.listAgentRuns()).pagination.total, done.length);
  assert.equal((await admin.listAgentApprovals()).pagination.total, done.length);
});

test('a failover is outlasted, also by one look at an approval', async () => {
  const [proxy, { ran, dispatch }] = [await unreliable(server.url), recorder()];
  const run = await startRun({}, connect(proxy.url));
  const id = (await run.guardTool('refund', { amount: 40 })).approval_id!;
  await admin.resolveAgentApproval(id, 'approve');
  proxy.spoil('?wait=0', BUSY, 4);
  await run.dispatchApproved(id, dispatch);
  assert.equal(ran.length, 1);
});

test('retries end with the deadline or the count', async () => {
  const proxy = await unreliable(server.url);
  proxy.spoil('', BUSY);
  await assert.rejects(connect(proxy.url, { timeoutMs: 100 }).agents.get('hurried'));
  await assert.rejects(connect(proxy.url, { maxRetries: 1 }).agents.get('counted'));
  assert(proxy.requests('hurried').length <= 4);
  assert.equal(proxy.requests('counted').length, 2);
});
