// Notification channels, their deliveries, and the audit log.
import assert from 'node:assert/strict';
import { EventEmitter, on } from 'node:events';
import { test } from 'node:test';
import { parseWebhook, type WebhookEvent } from 'checkrein';
import { connect, serve, startWorld } from './support/world.js';

const { server, admin, startRun } = await startWorld();
const secret = "a secret of the channel's own";

/** A webhook channel for one agent, and a way to wait for its next event of one kind. */
async function listen(agentId: string) {
  const received = new EventEmitter();
  const events = on(received, 'hook');
  const url = await serve((request, body, response) => {
    received.emit('hook', parseWebhook(body, request.headers, secret));
    response.end();
  });
  const [agents, limits] = [[agentId], { blockBurst: 1, stormAfter: 1, windowSeconds: 1 }];
  const params = { name: agentId, type: 'webhook', url, secret, agents, ...limits } as const;
  const channel = await admin.channels.create(params);
  const unread: WebhookEvent[] = [];
  async function next<Name extends WebhookEvent['event']>(name: Name) {
    for (;;) {
      const at = unread.findIndex(({ event }) => event === name);
      if (at >= 0) return unread.splice(at, 1)[0] as WebhookEvent & { event: Name };
      unread.push(...((await events.next()).value as WebhookEvent[]));
    }
  }
  return { channel, next };
}

test('a channel is tested, told, and told again', async () => {
  const { agentId } = await startRun();
  const { channel, next } = await listen(agentId);
  assert.deepEqual(await admin.channels.test(agentId), {
    success: true,
    status_code: 200,
    error: null,
  });
  assert.equal((await next('channel.test')).channel.id, channel.id);

  await admin.agents.kill(agentId);
  assert.equal((await next('agent.kill_switch')).kill_switch, true);
  const filter = { channelId: channel.id, status: 'delivered' } as const;
  let sent;
  while (!sent) [sent] = (await admin.deliveries.list(filter)).deliveries;
  assert.equal((await admin.deliveries.send(sent.id)).receiver.name, agentId);
  assert.equal((await next('agent.kill_switch')).agent.id, agentId);

  await admin.channels.delete(channel.id);
  assert(!(await admin.channels.list()).channels.some(({ id }) => id === channel.id));
});

test("a channel's events have the members that their types promise", async () => {
  const run = await startRun({ budgets: [{ period: 'monthly', maxUsd: 1 }] });
  const { next } = await listen(run.agentId);
  const refunds = [1, 2].map((amount) => ({ name: 'refund', args: { amount } }));
  await run.guardTools([...refunds, { name: 'pay', args: { amount: 501 } }]);
  await run.logStep({ type: 'llm_turn', costUsd: 0.9 });
  await next('agent.budget_warning');
  await run.logStep({ type: 'llm_turn', costUsd: 0.1 });

  const { budget } = await next('agent.budget_exhausted');
  const caps = { period: 'monthly', per: 'agent', max_usd: 1, max_tokens: null } as const;
  const spent = { subject: null, spent_usd: 1, spent_tokens: 0 };
  assert.deepEqual(budget, { ...caps, ...spent } satisfies typeof budget);
  const halted = await next('agent.run_halted');
  assert.deepEqual([halted.run.id, halted.halt_scope], [run.id, 'agent']);
  assert.equal((await next('agent.block_burst')).count, 1);
  const { of, pending, approvals, agents } = await next('agent.storm');
  assert.deepEqual(
    [of, pending, approvals?.[0]?.tool_name, agents[0]?.id],
    ['agent.approval_requested', 2, 'refund', run.agentId],
  );
});

test('a channel is edited at the version that was read', async () => {
  const { agentId: name } = await startRun();
  const mail = { host: '127.0.0.1', from: 'a@example.com', to: ['b@example.com'] };
  const { version } = await admin.channels.create({ name, type: 'email', agents: [name], ...mail });
  await admin.channels.update(name, { stormAfter: 2, ifVersion: version });
  const stale = admin.channels.update(name, { stormAfter: 3, ifVersion: version });
  await assert.rejects(stale, { status: 409 });
  assert.equal((await admin.channels.get(name)).storm_after, 2);
});

test('the audit log names who killed an agent', async () => {
  const { agentId } = await startRun();
  const { key } = await admin.keys.create({ name: 'ana', role: 'approver' });
  await connect(server.url, { apiKey: key }).agents.kill(agentId);
  const { entries } = await admin.listAuditEntries({ agentId, action: 'agent.killed' });
  assert.deepEqual(
    entries.map(({ by, by_kind }) => [by, by_kind]),
    [['ana', 'key']],
  );
  const since = new Date(Date.now() + 86_400_000);
  assert.deepEqual((await admin.listAuditEntries({ since })).entries, []);
});
