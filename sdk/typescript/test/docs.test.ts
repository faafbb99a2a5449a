import assert from 'node:assert/strict';
import { createHmac } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import * as checkrein from 'checkrein';
import { z } from 'zod';
import { AI_SDKS, script } from './support/frameworks.js';
import { KEY } from './support/server.js';
import { runSnippet } from './support/snippet.js';
import { fakeProvider, recorder, startWorld } from './support/world.js';

test("the guide's snippets run, one after another", async () => {
  const { server, admin } = await startWorld(await fakeProvider(() => '{"city":"Porto"}'));
  Object.assign(process.env, { CHECKREIN_URL: server.url, CHECKREIN_KEY: KEY });
  const [{ ai, Model }, { ran, dispatch }] = [AI_SDKS.v7, recorder()];
  const [rawBody, secret] = ['{"event":"agent.approval_requested"}', 'secret'];
  const signature = `sha256=${createHmac('sha256', secret).update(rawBody).digest('hex')}`;
  const inputSchema = z.object({ amount: z.number() });
  const used = { model: 'test-model', usage: { input_tokens: 1000, output_tokens: 0 } };
  const call = { id: 'b', function: { name: 'refund', arguments: '{"amount":2}' } };
  const scope: Awaited<ReturnType<typeof runSnippet>> = {
    dispatch,
    messages: [],
    reply: {
      content: [{ type: 'tool_use', id: 'a', name: 'refund', input: { amount: 1 } }],
      ...used,
    },
    completion: { choices: [{ message: { tool_calls: [call] } }], ...used },
    askModel: async () => used,
    model: new Model(script([['refund', { amount: 3 }]]).model),
    tools: { refund: ai.tool({ inputSchema, execute: (args) => dispatch('refund', args) }) },
    rawBody,
    secret,
    headers: { 'x-reliant-signature': signature },
  };
  const guide = readFileSync(new URL('../../../docs/sdk-typescript.md', import.meta.url), 'utf8');
  for (const [, source] of guide.matchAll(/^```ts\n([^]*?)^```/gm)) {
    Object.assign(scope, await runSnippet(source!, scope, { checkrein, ai, zod: { z } }));
  }

  assert.deepEqual(
    ran,
    [1, 2, 3, 90, 20].map((amount) => ['refund', { amount }]),
  );
  assert.deepEqual([scope.parent.halted, scope.buckets[0].spent.usd > 0], [false, true]);
  assert.equal(scope.report.escalation_changes, 1);
  assert.equal(scope.agent.tools[0].requires_approval, true);
  assert.deepEqual([scope.checkpoint.state, scope.output], [{ turn: 1 }, { city: 'Porto' }]);
  assert.equal((await admin.getAgentRun(scope.run.id)).summary, 'Settled');
});
