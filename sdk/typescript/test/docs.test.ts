import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import Anthropic from '@anthropic-ai/sdk';
import * as checkrein from 'checkrein';
import { Webhook } from 'standardwebhooks';
import { z } from 'zod';
import { AI_SDKS, type Call, script } from './support/frameworks.js';
import { startProvider } from './support/provider.js';
import { KEY } from './support/server.js';
import { runSnippet } from './support/snippet.js';
import { fakeProvider, recorder, startWorld } from './support/world.js';

test("the guide's snippets run, one after another", async () => {
  const { server, admin } = await startWorld(await fakeProvider(() => '{"city":"Porto"}'));
  Object.assign(process.env, { CHECKREIN_URL: server.url, CHECKREIN_KEY: KEY });
  const [{ ai, Model }, { ran, dispatch }] = [AI_SDKS.v7, recorder()];
  const [rawBody, secret] = ['{"event":"agent.approval_requested"}', 'whsec_c2VjcmV0'];
  const sent = new Date();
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
    client: new Anthropic({ baseURL: (await startProvider()).url, apiKey: 'fake' }),
    request: { model: 'test-model', max_tokens: 1000, messages: [] },
    tools: { refund: ai.tool({ inputSchema, execute: (args) => dispatch('refund', args) }) },
    rawBody,
    secret,
    headers: {
      'webhook-id': 'a',
      'webhook-timestamp': String(Math.floor(sent.getTime() / 1000)),
      'webhook-signature': new Webhook(secret).sign('a', sent, rawBody),
    },
  };
  const guide = readFileSync(new URL('../../../docs/sdk-typescript.md', import.meta.url), 'utf8');
  for (const [, source] of guide.matchAll(/^```ts\n([^]*?)^```/gm)) {
    const amount = source!.includes("'pause'") ? 300 : 3;
    const calls: Call[] = source!.includes('resumeAgentRun') ? [] : [['refund', { amount }]];
    scope.model = new Model(script(calls).model);
    Object.assign(scope, await runSnippet(source!, scope, { checkrein, ai, zod: { z } }));
  }

  assert.deepEqual(
    ran,
    [1, 2, 3, 90, 80, 20].map((amount) => ['refund', { amount }]),
  );
  assert.deepEqual([scope.parent.halted, scope.buckets[0].spent.usd > 0], [false, true]);
  assert.equal(scope.report.escalation_changes, 1);
  assert.equal(scope.agent.tools[0].requires_approval, true);
  assert.deepEqual([scope.checkpoint.state, scope.output], [{ turn: 1 }, { city: 'Porto' }]);
  assert.equal((await admin.getAgentRun(scope.run.id)).summary, 'Settled');
});
