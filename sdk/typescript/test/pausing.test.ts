// `onEscalate: 'pause'`: the conversation outlives its worker, and the call runs once.
import assert from 'node:assert/strict';
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { after, test } from 'node:test';
import {
  type AgentParams,
  type AgentRun,
  guardToolCalls,
  wrapAISDKTools,
  wrapRunnerTools,
} from 'checkrein';
import { type Conversation, go, paid } from './support/conversation.js';
import type { Call } from './support/frameworks.js';
import { connect, startWorld, TOOLS, unreliable } from './support/world.js';

const { server, admin, startRun, nextApproval, steps } = await startWorld();
const root = mkdtempSync(join(tmpdir(), 'checkrein-chats-'));
after(() => rmSync(root, { recursive: true }));

const KINDS = (['v6', 'v7'] as const).flatMap((version) =>
  [false, true].map((streams) => ({ version, streams })),
);
const pay = (amount: number): Call => ['pay', { amount }];
const refund = (amount: number): Call => ['refund', { amount }];
const PENDING = { name: 'ApprovalPendingError', code: 'approval_pending' };

/** As a worker that has only the run's id. */
async function resume(chat: Conversation, run: AgentRun, client = admin) {
  return go(chat, (await client.resumeAgentRun(run.id)).run);
}

test('a killed worker and server resume with the edit', async () => {
  const own = await startWorld();
  const { key } = await own.admin.keys.create({ name: 'worker', role: 'agent' });
  const chats = await Promise.all(
    KINDS.map(async (kind) => {
      const run = await own.startRun({}, connect(own.server.url, { apiKey: key }));
      return { ...kind, run, runId: run.id, folder: mkdtempSync(join(root, 'chat')) };
    }),
  );
  async function inWorker(calls: Call[]) {
    const env = { CHECKREIN_URL: own.server.url, CHECKREIN_KEY: key };
    const options = { env, execArgv: ['--import', 'tsx'] };
    const worker = fork(new URL('support/worker.ts', import.meta.url), options);
    worker.send(chats.map((chat) => ({ ...chat, run: undefined, calls })));
    const exited = once(worker, 'exit');
    const [said] = await Promise.race([once(worker, 'message'), exited]);
    worker.kill('SIGKILL');
    assert.deepEqual(await exited, [null, 'SIGKILL']);
    return said as string[];
  }

  assert.deepEqual(await inWorker([pay(20), refund(900)]), [null, null, null, null]);
  await own.server.kill();
  await own.server.revive();
  for (const { run } of chats) {
    const id = await own.nextApproval(run);
    await own.admin.resolveAgentApproval(id, 'approve', { args: { amount: 400 } });
  }
  const said = await inWorker([]);

  for (const [at, chat] of chats.entries()) {
    assert.deepEqual(paid(chat), [20, 400]);
    assert.match(said[at]!, /paid 20.*A person changed this call.*paid 400/);
    const trace = await own.admin.getAgentRun(chat.runId);
    assert.deepEqual([trace.status, trace.usd, trace.steps.length], ['running', 0.024, 5]);
  }
});

for (const kind of KINDS) {
  const label = `${kind.version}${kind.streams ? ', streaming' : ''}`;
  const fresh = (): Conversation => ({ ...kind, folder: mkdtempSync(join(root, 'chat')) });

  async function paused(calls = [refund(900)], params?: Partial<AgentParams>, client = admin) {
    const [chat, run] = [fresh(), await startRun(params, client)];
    assert.equal(await go({ ...chat, calls }, run), null);
    const ids = [...run.paused.values()];
    return { chat, run, ids, id: ids[0]! };
  }

  test(`${label}: only Checkrein approves, and it can pause again`, async () => {
    const { chat, run, ids } = await paused([pay(10), pay(501), refund(700), refund(800)]);
    await assert.rejects(resume(chat, run), PENDING);
    await admin.resolveAgentApproval(ids[0]!, 'approve');
    await assert.rejects(resume(chat, run), PENDING);
    assert.deepEqual(paid(chat), [10]);

    await admin.resolveAgentApproval(ids[1]!, 'deny', { note: 'Too old' });
    // The call has the id of one in the turn before.
    assert.equal(await go({ ...chat, calls: [refund(900)] }, run), null);
    assert.deepEqual([...run.paused.keys()], ['c0']);
    await assert.rejects(resume(chat, run), PENDING);
    await admin.resolveAgentApproval(run.paused.get('c0')!, 'approve');
    assert.match((await resume(chat, run))!, /^(?=.*paid 700).*Their note: Too old.*paid 900/);
    assert.deepEqual(paid(chat), [10, 700, 900]);
  });

  test(`${label}: resumes at once, or again later, give one effect`, async () => {
    const { chat, run, id } = await paused();
    await admin.resolveAgentApproval(id, 'approve');
    await Promise.all([go(chat, run), go(chat, run), resume(chat, run, connect(server.url))]);
    assert.equal((await admin.listAgentApprovals({ agentId: run.agentId })).approvals.length, 1);
    assert.match((await resume(chat, run))!, /already run.*It returned: paid 900/);
    assert.deepEqual(paid(chat), [900]);
  });

  test(`${label}: a redacted call resumes with its real arguments`, async () => {
    const redact = { fields: ['amount', 'context'] };
    const { chat, run, id } = await paused(undefined, { redact });
    await admin.resolveAgentApproval(id, 'approve');
    await resume(chat, run);
    assert.deepEqual(paid(chat), [900]);
  });

  test(`${label}: the model is told of an expiry`, async () => {
    const { chat, run, id } = await paused(undefined, { approvalTimeoutSeconds: 0.001 });
    await run.waitForApproval(id);
    assert.match((await resume(chat, run))!, /the approval expired/);
    assert.deepEqual(paid(chat), []);
  });

  test(`${label}: a call that shares an earlier approval finds it again`, async () => {
    const [chat, run] = [fresh(), await startRun()];
    const { approval_id } = await run.guardTool('refund', { amount: 900 });
    await go({ ...chat, calls: [refund(900)] }, run);
    await admin.resolveAgentApproval(approval_id!, 'deny');
    assert.match((await resume(chat, run))!, /A person denied/);
  });

  test(`${label}: a tool's own approval comes first, and is not Checkrein's`, async () => {
    const [chat, run] = [{ ...fresh(), asks: true }, await startRun()];
    assert.equal(await go({ ...chat, calls: [pay(10), refund(900)] }, run), null);
    assert.equal(run.paused.size, 0);
    await assert.rejects(go(chat, run), PENDING);
    assert.match(String((await steps(run)).at(-1)!.error), /did not run/);
    await admin.resolveAgentApproval(await nextApproval(run), 'approve');
    await go(chat, run);
    assert.deepEqual(paid(chat), [10, 900]);
  });

  test(`${label}: it stays paused while the server is away, and through a kill that is lifted`, async () => {
    const proxy = await unreliable(server.url);
    const { chat, run, id } = await paused(undefined, undefined, connect(proxy.url));
    await admin.resolveAgentApproval(id, 'approve');
    for (const route of ['limit=1000', id, '/claim']) {
      proxy.spoil(route, { status: 503, body: '{}' });
      await assert.rejects(resume(chat, run, connect(proxy.url, { maxRetries: 0 })));
    }
    await admin.agents.kill(run.agentId);
    await admin.agents.revive(run.agentId);
    assert.deepEqual(paid(chat), []);
    assert.match((await resume(chat, run))!, /paid 900/);
  });

  test(`${label}: a resume of a killed agent halts the run for good`, async () => {
    const { chat, run, id } = await paused();
    await admin.resolveAgentApproval(id, 'approve');
    await admin.agents.kill(run.agentId);
    await assert.rejects(resume(chat, run), { code: 'run_stopped' });
    await admin.agents.revive(run.agentId);
    await assert.rejects(resume(chat, run), { code: 'run_stopped' });
    assert.deepEqual(paid(chat), []);
  });

  test(`${label}: an approval outlasts a cap that its turn reaches`, async () => {
    const { chat, run, id } = await paused([refund(900), pay(10)], { maxSteps: 3 });
    assert.equal(run.haltReason, 'budget_steps');
    await admin.resolveAgentApproval(id, 'approve');
    await assert.rejects(resume(chat, run), { code: 'run_stopped' });
    await admin.setAgentRunBudget(run.id, { maxSteps: 9 });
    assert.match((await go(chat, run))!, /paid 900/);
    assert.deepEqual(paid(chat), [10, 900]);
  });

  test(`${label}: it stays paused until the last signature`, async () => {
    const tools = [{ ...TOOLS[1]!, approvalsNeeded: 2 }];
    const { chat, run, id } = await paused(undefined, { tools });
    const sign = async (name: string, review: object) => {
      const { key } = await admin.keys.create({ name: name + run.id, role: 'approver' });
      return connect(server.url, { apiKey: key! }).resolveAgentApproval(id, 'approve', review);
    };
    const signed = await sign('ana', { args: { amount: 800 } });
    assert.equal(signed.status, 'pending');
    assert.equal((await run.waitForApproval(id, { timeoutMs: 1 })).status, 'timeout');
    await assert.rejects(resume(chat, run), PENDING);
    await assert.rejects(sign('cy', { revision: 0 }), { code: 'edited_since' });
    await sign('ben', {});
    await resume(chat, run);
    assert.deepEqual(paid(chat), [800]);
  });
}

test('an allowed call that the AI SDK never starts is logged when the run ends', async () => {
  const run = await startRun();
  const own = { pay: { execute: () => 'paid', needsApproval: (..._: unknown[]): unknown => !_ } };
  const tools = wrapAISDKTools(own, run, { onEscalate: 'pause' });
  assert.equal(await tools.pay.needsApproval({ amount: 1 }, { toolCallId: 'a' }), false);
  await run.end();
  assert.match(String((await steps(run))[0]!.error), /did not run/);
});

test('what cannot pause refuses the setting', async () => {
  const [run, options] = [await startRun(), { onEscalate: 'pause' as 'wait', dispatch() {} }];
  await assert.rejects(guardToolCalls(run, [], options), /'pause' needs a framework/);
  assert.throws(() => wrapRunnerTools([], run, options), /'pause' needs a framework/);
});
