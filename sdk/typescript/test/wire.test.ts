import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { ANSWERS, FILE, generate, names } from '../scripts/wire-types.js';
import { fakeProvider, serve, startWorld } from './support/world.js';

const { server, admin, startRun } = await startWorld(await fakeProvider(() => '{}'));

test("the generated types are those of the server's OpenAPI document", async () => {
  const isCurrent = readFileSync(FILE, 'utf8') === (await generate(server.url));
  assert(isCurrent, 'src/generated.ts is stale; run `npm --prefix sdk/typescript run generate`');
});

test('answers with nothing optional set have the members that their types promise', async () => {
  const run = await startRun({ budgets: [{ period: 'daily', maxUsd: 1 }] });
  const agent = await admin.agents.get(run.agentId);
  const url = await serve((_request, _body, response) => response.end());
  await admin.channels.create({ name: 'all', type: 'webhook', url, secret: 'a secret of its own' });
  const receipt = await run.logStep({ type: 'final_output' });
  const { approval_id } = await run.guardTool('refund', { amount: 1 });
  const trace = await admin.getAgentRun(run.id);
  const schema = await admin.schemas.create({ name: 'any', definition: {} });
  const call = { schemaId: 'any', prompt: 'go', provider: 'anthropic', model: 'm' };
  const executed = await admin.execute(call);
  const answers: Record<string, object | null | undefined> = {
    Agent: agent,
    Amounts: receipt.budget_remaining,
    Approval: await run.getApproval(approval_id!),
    AuditEntry: (await admin.listAuditEntries()).entries[0],
    Budget: run.budget,
    ChannelTest: await admin.channels.test('all'),
    Delivery: (await admin.deliveries.list()).deliveries[0],
    ExecuteMetadata: executed.metadata,
    ExecuteResult: executed,
    OutputSchema: schema,
    Resume: await admin.request<object>('GET', `/agent-runs/${run.id}/resume`),
    Checkpoint: await run.saveCheckpoint({}).then(() => run.getCheckpoint()),
    Run: (await admin.listAgentRuns()).runs[0],
    SharedBudget: agent.budgets[0],
    SpendBucket: (await admin.agents.spend(agent.id)).buckets[0],
    StartedRun: await admin.request<object>('POST', '/agent-runs', { agent: agent.id }),
    Step: trace.steps[0],
    StepReceipt: receipt,
    Trace: trace,
    Verdict: await run.guardTool('pay', { amount: 1 }),
    RunSummary: await run.end(),
  };
  for (const [name, { always, neverNull }] of Object.entries(ANSWERS)) {
    const answer = answers[name] as Record<string, unknown>;
    for (const key of names(always)) assert.notEqual(answer[key], undefined, `${name}.${key}`);
    for (const key of names(neverNull)) assert.notEqual(answer[key], null, `${name}.${key}`);
  }
});
