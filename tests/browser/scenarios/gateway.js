// An agent that is guarded through the gateway: its settings, and its conversations.

import assert from 'node:assert/strict';
import { button, scenario, sees, seesVersion, signIn } from '../support/browser.js';

const SETTINGS = {
  models: ['gpt-5*'],
  max_output_tokens: 500,
  gateway_wait_seconds: 0,
  provider_tools: ['web_search'],
};

const pick = (agent, like) => Object.fromEntries(Object.keys(like).map((name) => [name, agent[name]]));

scenario("the gateway's settings are shown, kept, changed and restored", async (world) => {
  const { server, page } = world;
  const stored = async () => pick(await server.call('GET /agents/shop'), SETTINGS);
  await server.call('POST /agents', { name: 'shop', ...SETTINGS });
  await signIn(page);
  await page.goto('/ui/agents/shop');
  await sees(page.locator('#gateway'), 'web_search');
  await page.goto('/ui/agents/shop/settings');
  for (const [name, value] of Object.entries(SETTINGS)) {
    assert.deepEqual(JSON.parse(await page.locator(`[name=${name}]`).inputValue()), value);
  }
  await page.getByLabel('Description').fill('Sells');
  await button(page, 'Save').click();
  await seesVersion(page, 2);
  assert.deepEqual(await stored(), SETTINGS);

  for (const name of Object.keys(SETTINGS)) await page.locator(`[name=${name}]`).fill('');
  await button(page, 'Save').click();
  await seesVersion(page, 3);
  assert.deepEqual(Object.values(await stored()), [null, 32_000, 40, []]);

  await page.goto('/ui/agents/shop/history/2');
  await sees(page.locator('.diff ins'), 'gpt-5*');
  await button(page, 'Restore').click();
  await button(page.getByRole('dialog'), 'Restore').click();
  await seesVersion(page, 4);
  assert.deepEqual(await stored(), SETTINGS);
});

scenario('a conversation is known by what was first asked', async ({ server, page }) => {
  const policy = { max_value: { field: 'amount', limit: 100 } };
  const tools = [{ name: 'refund', args_schema: {}, policy }];
  await server.call('POST /agents', { name: 'shop', tools, ...SETTINGS });
  const { key } = await server.call('POST /keys', { name: 'app', role: 'agent', agent: 'shop' });
  const refund = { name: 'refund', arguments: '{"amount": 900}' };
  const tool_calls = [{ id: 'call_1', type: 'function', function: refund }];
  server.outside.answers.push({ tool_calls }, 'I may not refund that much.');
  const said = ['# House rules', '<reminder>Be kind.</reminder>\nPlease refund order 4471'];
  const request = {
    model: 'gpt-5.4-mini',
    messages: said.map((content) => ({ role: 'user', content })),
    tools: [{ type: 'function', function: { name: 'refund', parameters: {} } }],
  };
  const headers = { Authorization: `Bearer ${key}`, 'Content-Type': 'application/json' };
  await server.call('POST /gateway/openai/v1/chat/completions', request, headers);
  const [{ id }] = (await server.call('GET /agent-runs')).runs;

  await signIn(page);
  for (const path of ['/', '/ui/all-runs', '/ui/runs']) {
    await page.goto(path);
    assert.equal(await page.locator(`[data-row][href$="${id}"]`).textContent(), 'Please refund order 4471');
  }
  await page.locator('[data-row]').click();
  await sees(page.locator('h1'), /^Please refund order 4471$/);
  await sees(page.locator('aside'), 'The gateway');
  await sees(page.locator('#step-2'), 'gpt-5.4-mini');
  await sees(page.locator('#step-3'), 'exceeds the limit of 100');
  await sees(page.locator('#step-4'), 'I may not refund that much.');
  await server.call(`POST /agent-runs/${id}/end`, {});
  await sees(page, 'A later turn of this conversation reopens it');
});
