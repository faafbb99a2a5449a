import assert from 'node:assert/strict';
import { test } from 'node:test';
import { type AgentRun, guardToolCalls, type Policy, toolsFrom } from 'checkrein';
import { z } from 'zod';
import { recorder, startWorld } from './support/world.js';

const { admin, startRun } = await startWorld();
const tool = (name: string, policy?: Policy) => ({ name, argsSchema: {}, policy });
const STRICTER = { name: 'pay', policy: { max_value: { field: 'amount', limit: 100 } } };

async function call(run: AgentRun, name: string, args: unknown) {
  return (await guardToolCalls(run, [{ name, args }], recorder())).outcomes[0]!;
}

test('each rule of a list has its own action', async () => {
  const max_value = [
    { field: 'amount', limit: 100, on_violation: 'escalate' },
    { field: 'amount', limit: 500 },
  ] as const;
  const run = await startRun({ tools: [tool('pay', { max_value })] });
  const calls = [1, 200, 900].map((amount) => ({ name: 'pay', args: { amount } }));
  const { outcomes } = await guardToolCalls(run, calls, recorder());
  assert.deepEqual(
    outcomes.map(({ status }) => status),
    ['ran', 'pending', 'blocked'],
  );
});

test('totals, prior calls and patterns reach the guard', async () => {
  const pay = tool('pay', {
    max_total: { field: 'amount', limit: 500, period: 'run', by: 'id' },
    requires_prior: { tool: 'look_up', same: ['id'] },
    blocked_patterns: { field: 'id', patterns: ['^test_'] },
  });
  await assert.rejects(startRun({ tools: [pay] }), /look_up/);
  const run = await startRun({ tools: [tool('look_up'), pay] });
  const rule = async (id: string) =>
    (await call(run, 'pay', { id, amount: 499 })).verdict!.policy_rule;
  assert.equal(await rule('a'), 'requires_prior');
  for (const id of ['a', 'b', 'test_c']) await call(run, 'look_up', { id });
  assert.deepEqual(
    [await rule('a'), await rule('a'), await rule('b'), await rule('test_c')],
    [undefined, 'max_total', undefined, 'blocked_patterns'],
  );
});

test('going in circles is blocked', async () => {
  const run = await startRun({ maxRepeats: 3 });
  const forms = [{ query: 'a', n: 1 }, { n: 1, query: 'a' }, '{"n": 1.0, "query": "a"}'];
  for (const [turn, args] of forms.entries()) {
    assert.equal((await call(run, 'search_kb', args)).status, 'ran');
    await call(run, 'other', { turn });
  }
  assert.equal((await call(run, 'search_kb', forms[0])).verdict!.policy_rule, 'max_repeats');
  assert.equal((await call(run, 'search_kb', { query: 'b', n: 1 })).status, 'ran');
});

test('a shadow rule is reported and not enforced', async () => {
  const argsSchema = z.object({ amount: z.int() });
  const run = await startRun({ shadowTools: [{ ...STRICTER, argsSchema }] });
  for (const [amount, shadow] of [[1], [1.5, 'block'], [200, 'block']]) {
    const { status, verdict } = await call(run, 'pay', { amount });
    assert.deepEqual([status, verdict!.shadow_decision], ['ran', shadow]);
  }
  await admin.agents.update(run.agentId, { shadowTools: null });
  assert.equal((await run.guardTool('pay', { amount: 200 })).shadow_decision, undefined);
});

test("a run's own schemas add checks", async () => {
  const run = await startRun();
  const tools = toolsFrom([
    { name: 'search', inputSchema: z.object({ query: z.string() }) },
    { name: 'broken', inputSchema: { type: 'nonsense' } },
    { name: 'pay', inputSchema: {} },
  ]);
  assert.deepEqual(
    (await run.setToolSchemas(tools)).rejected.map(({ name }) => name),
    ['broken'],
  );
  assert.equal((await call(run, 'search', { query: 'a' })).status, 'ran');
  for (const { name } of tools) assert.equal((await call(run, name, {})).status, 'blocked');
  await assert.rejects(run.setToolSchemas([tool('pay', STRICTER.policy)]), /only schemas/);
});

test("all of an agent's traffic is replayed", async () => {
  const first = await startRun();
  const [agent, second] = [first.agentId, await admin.agentRun({ agent: first.agentId })];
  await call(first, 'pay', { amount: 50 });
  await call(second, 'pay', { amount: 120 });
  const { report } = await admin.agents.replay(agent, { tools: [STRICTER] });
  assert.deepEqual([report.runs, report.unchanged, report.newly_blocked], [2, 1, 1]);
  assert.equal(report.changes[0]!.run_id, second.id);
  const whole = { tools: [{ ...tool('pay'), requiresApproval: true }], replace: true };
  assert.equal((await admin.agents.replay(agent, whole)).report.escalation_changes, 2);
  const since = new Date(Date.now() + 86_400_000);
  assert.equal((await admin.agents.replay(agent, { since })).report.runs, 0);
});

test('every refusal names its rule', async () => {
  const run = await startRun();
  const [blocked, invalid] = [await call(run, 'pay', { amount: 900 }), await call(run, 'pay', {})];
  const pending = await call(run, 'refund', { amount: 900 });
  const edit = admin.resolveAgentApproval(pending.approvalId!, 'approve', { args: {} });
  await assert.rejects(edit, { status: 400, policyRule: 'args_schema' });
  await admin.resolveAgentApproval(pending.approvalId!, 'approve');
  await admin.agents.update(run.agentId, { tools: [tool('refund', STRICTER.policy)] });
  const claimed = await run.dispatchApproved(pending.approvalId!, recorder().dispatch);
  assert.deepEqual(
    [blocked, invalid, pending, claimed].map(({ status, policyRule }) => [status, policyRule]),
    [
      ['blocked', 'max_value'],
      ['blocked', 'args_schema'],
      ['pending', 'requires_approval'],
      ['blocked', 'max_value'],
    ],
  );
});

test('a guard call by hand is in the turn that was last logged, or the one it names', async () => {
  const run = await startRun();
  const ask = async (turn?: string) =>
    (await run.guardTool('refund', { amount: 1 }, undefined, { turn })).approval_id;
  const first = await ask();
  await run.logStep({ type: 'llm_turn' });
  assert.deepEqual([await ask(), await ask('later')], [first, first]);
  const other = await startRun();
  const twice = [0, 1].map(() => other.guardTool('refund', { amount: 1 }));
  assert.equal(new Set((await Promise.all(twice)).map((one) => one.approval_id)).size, 2);
});

test('a replay tries a bundle, against the rules or the record', async () => {
  const run = await startRun();
  await call(run, 'pay', { amount: 200 });
  await admin.agents.update(run.agentId, { tools: [tool('pay', STRICTER.policy)] });
  const bundle = 'rules: [{id: never, when: {target: pay}, then: {decision: deny}}]';
  for (const [against, blocked] of [
    ['rules', 0],
    ['record', 1],
  ] as const) {
    for (const { report } of [
      await admin.replayAgentRun(run.id, { bundle, against }),
      await admin.agents.replay(run.agentId, { bundle, against }),
    ]) {
      assert.deepEqual(
        [report.against, report.newly_blocked, report.not_judged],
        [against, blocked, []],
      );
    }
  }
});

test('who must approve is set on a tool, a rule and a shared policy', async () => {
  const over = (limit: number) => ({ field: 'amount', limit, on_violation: 'escalate' as const });
  const max_value = { ...over(100), approvers: ['group:finance'], approvals_needed: 3 };
  const own = { requiresApproval: true, approvers: ['ana', 'ben'], approvalsNeeded: 2 };
  const run = await startRun({
    tools: [{ name: 'refund', argsSchema: {}, policy: { max_value }, ...own }],
    policies: [
      { tools: '*', policy: { max_value: over(200) }, approvers: ['cy'], approvalsNeeded: 1 },
    ],
  });
  const { approval_id } = await run.guardTool('refund', { amount: 900 });
  const { requirements } = await admin.getAgentApproval(approval_id!);
  const needs = requirements.map((each) => `${each.approvals_needed} of ${String(each.approvers)}`);
  assert.deepEqual(needs.sort(), ['1 of cy', '2 of ana,ben', '3 of group:finance']);
  const supplied = [{ name: 'other', argsSchema: {}, approvers: ['ana'] }];
  await assert.rejects(run.setToolSchemas(supplied), /only schemas/);
});

test('a key is bound to a subject or a run', async () => {
  const run = await startRun();
  const key = { name: 'desk', role: 'agent' } as const;
  const forSubject = await admin.keys.create({ ...key, agent: run.agentId, subject: 'cus_1' });
  const forRun = await admin.keys.create({ ...key, name: 'sandbox', runId: run.id });
  assert.deepEqual([forSubject.subject, forRun.run_id], ['cus_1', run.id]);
});

test('a top-up names the caps that it saw', async () => {
  const run = await startRun();
  const ifBudget = run.budget;
  await run.setBudget({ maxSteps: 5, ifBudget });
  await assert.rejects(run.setBudget({ maxSteps: 9, ifBudget }), { status: 409 });
  assert.equal(run.budget.max_steps, 5);
});
