import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { type AgentRun, BudgetExhaustedError, guardToolCalls } from 'checkrein';
import { HaltState } from '../src/halt-state.js';
import { connect, recorder, startWorld, unreliable } from './support/world.js';

const { server, admin, startRun, steps } = await startWorld();
/** $0.25. */
const QUARTER = { model: 'test-model', usage: { prompt_tokens: 125_000, completion_tokens: 0 } };
const never = () => assert.fail('the model was called');
const spend = (run: AgentRun, costUsd: number) => run.logStep({ type: 'llm_turn', costUsd });

async function pay(run: AgentRun) {
  const calls = [{ name: 'pay', args: { amount: 5 } }];
  return (await guardToolCalls(run, calls, recorder())).outcomes[0]!.status;
}

test('the server counts and prices raw usage', async () => {
  const run = await startRun({ maxUsd: 1 });
  const details = { cached_tokens: 8000 };
  const usage = { prompt_tokens: 10_000, completion_tokens: 500, prompt_tokens_details: details };
  const usageMetadata = {
    promptTokenCount: 1000,
    candidatesTokenCount: 100,
    thoughtsTokenCount: 900,
  };
  await run.logStep({ type: 'llm_turn', model: 'test-model', usage });
  await run.logTurn({ modelVersion: 'test-model', usageMetadata });
  await run.logStep({ type: 'llm_turn', model: 'house-7b', usage });
  assert.deepEqual(
    (await steps(run)).map(({ tokens, cost_usd }) => [tokens, cost_usd]),
    [
      [10_500, 0.012],
      [2000, 0.01],
      [10_500, 0],
    ],
  );
  assert.equal(run.haltReason, 'unpriced_usage');
});

test('of twenty callers only those that fit call the model', async () => {
  const run = await startRun({ maxUsd: 1 });
  let [answered, open] = [0, () => {}];
  const everyone = new Promise<void>((resolve) => (open = resolve));
  const arrive = () => (++answered === 20 && open(), everyone);
  const caller = () =>
    run
      .withReservation({ costUsd: 0.25 }, () => arrive().then(() => QUARTER))
      .catch((error) => arrive().then(() => error));
  const results = await Promise.all(Array.from({ length: 20 }, caller));
  assert.equal(results.filter((result) => result instanceof BudgetExhaustedError).length, 16);
  const { usd, late, presumed } = await admin.getAgentRun(run.id);
  assert.deepEqual([usd, late.usd, presumed.usd, run.halted], [1, 0, 0, true]);
});

test('a hold is settled at the true cost or released, and a refusal halts nothing', async () => {
  const run = await startRun({ maxUsd: 1 });
  const first = await run.reserve({ costUsd: '0.75' });
  const second = await run.reserve({ costUsd: 0.25, tokens: 9 });
  await assert.rejects(run.reserve({ costUsd: 0.01 }), { status: 402, code: 'budget_exhausted' });
  assert.equal((await admin.resumeAgentRun(run.id)).reservations.length, 2);
  await run.logStep({ type: 'llm_turn', costUsd: 0.1, reservationId: first.id });
  await run.release(second.id);
  const { usd, reserved } = await admin.getAgentRun(run.id);
  assert.deepEqual([usd, reserved.usd, run.halted], [0.1, 0, false]);
  await assert.rejects(run.release(first.id), { status: 404 });
});

test('usage that never arrives becomes presumed spend', async () => {
  const run = await startRun({ maxUsd: 0.5 });
  const broken = () => Promise.reject(new Error('the stream broke'));
  await assert.rejects(run.withReservation({ costUsd: 0.4, ttlSeconds: 0.05 }, broken), /broke/);
  let presumed = 0;
  for (let tries = 0; presumed === 0 && tries < 2_000; tries++, await sleep(10)) {
    presumed = (await admin.getAgentRun(run.id)).presumed.usd;
  }
  assert.equal(presumed, 0.4);
  await assert.rejects(run.reserve({ costUsd: 0.4 }), BudgetExhaustedError);
});

test('a reply without usage halts a capped run, and its hold is not given back', async () => {
  for (const reply of [{ model: 'test-model', usage: null }, { usage: {} }, undefined as never]) {
    const run = await startRun({ maxTokens: 100 });
    await run.withReservation({ tokens: 10 }, () => reply);
    const { tokens, presumed } = await admin.getAgentRun(run.id);
    assert.deepEqual([run.haltReason, tokens + presumed.tokens], ['unpriced_usage', 10]);
  }
});

test('lost replies make one hold and one step', async () => {
  const proxy = await unreliable(server.url);
  const run = await startRun({ maxUsd: 1 }, connect(proxy.url, { maxRetries: 1 }));
  proxy.spoil('/reservations', 'lose', 1);
  await run.withReservation({ costUsd: 0.5 }, () => (proxy.spoil('/steps', 'lose'), QUARTER));
  await assert.rejects(run.withReservation({ costUsd: 0.1 }, never), { code: 'unreachable' });
  proxy.heal();
  assert.equal((await run.end()).steps, 1);
  const { usd, presumed } = await admin.getAgentRun(run.id);
  assert.deepEqual([usd, presumed.usd], [0.25, 0]);
});

test('without a hold the model is not called', async () => {
  const proxy = await unreliable(server.url);
  const run = await startRun({}, connect(proxy.url, { maxRetries: 0 }));
  const refused = () =>
    assert.rejects(run.withReservation({ tokens: 1 }, never), { name: 'CheckreinError' });
  for (const status of [200, 500]) {
    proxy.spoil('/reservations', { status, body: '{}' }, 1);
    await refused();
  }
  await admin.agents.update(run.agentId, { killSwitch: true });
  await refused();
  assert.equal(run.haltReason, 'kill_switch');
});

test("a subject's budget spans runs", async () => {
  const budgets = [{ period: 'monthly', per: 'subject', maxUsd: 1 }] as const;
  const { id: agent } = await admin.agents.create({ name: 'per-subject', budgets });
  const start = (subject = 'ana é') => admin.agentRun({ agent, subject });
  const [first, second] = [await start(), await start()];
  assert.equal((await spend(first, 1)).halt_scope, 'subject');
  assert.equal(await pay(second), 'halted');
  assert.deepEqual([second.haltReason, second.haltScope], ['budget_usd', 'subject']);
  assert.equal((await admin.resumeAgentRun(second.id)).run.haltScope, 'subject');
  await assert.rejects(start(), BudgetExhaustedError);
  assert.equal((await start('bo')).halted, false);
  const { buckets } = await admin.agents.spend(agent, { subject: 'ana é' });
  assert.deepEqual(
    buckets.map(({ subject, spent }) => [subject, spent.usd]),
    [['ana é', 1]],
  );
  assert.equal((await admin.listAgentRuns({ subject: 'ana é' })).runs.length, 2);
});

test("a child spends its parent's budget, and halts with it", async () => {
  const childOf = ({ agentId, id }: AgentRun) =>
    admin.agentRun({ agent: agentId, parentRunId: id });
  const [rich, stopped] = [await startRun(), await startRun()];
  await rich.setBudget({ maxUsd: 1 });
  const [spender, orphan] = [await childOf(rich), await childOf(stopped)];
  await spend(spender, 1);
  assert.deepEqual([spender.haltReason, spender.haltScope], ['parent', 'ancestor']);
  const { runs } = await admin.listAgentRuns({ parentRunId: rich.id });
  assert.deepEqual(
    runs.map(({ id }) => id),
    [spender.id],
  );
  await stopped.halt();
  assert.deepEqual([await pay(orphan), orphan.haltReason], ['halted', 'parent']);
});

test('a top-up resumes a run and its handles', async () => {
  const role = { name: 'worker', role: 'agent' };
  const { key: apiKey } = await admin.request<{ key: string }>('POST', '/keys', role);
  const run = await startRun({ maxUsd: 1, maxSteps: 9 }, connect(server.url, { apiKey }));
  await spend(run, 1);
  await assert.rejects(run.setBudget({ maxUsd: 2 }), { status: 403 });
  await run.refresh();
  assert.equal(run.haltReason, 'budget_usd');

  assert.equal((await admin.setAgentRunBudget(run.id, { maxUsd: 2 })).status, 'running');
  await run.refresh();
  assert.deepEqual([run.haltReason, run.budget.max_usd, run.budget.max_steps], [null, 2, 9]);
  assert.equal(await pay(run), 'ran');

  await spend(run, 1);
  const { run: other } = await admin.resumeAgentRun(run.id);
  await other.setBudget({ maxUsd: null });
  assert.deepEqual([other.halted, other.budget.max_usd], [false, null]);
});

test('a halt heard during a refresh is not lifted', async () => {
  const state = new HaltState();
  await state.reread(async () => (state.note({ halt_reason: 'manual' }), { status: 'running' }));
  assert.equal(state.why.halt_reason, 'manual');
});
