// What a page says is so.

import assert from 'node:assert/strict';
import { button, PHONE, scenario, sees, signIn } from '../support/browser.js';
import { until } from '../support/server.js';

const ALLOW_ALL = 'default_action: allow\nrules: []';

async function runOf(server, settings, request) {
  await server.call('POST /agents', { name: 'shop', ...settings });
  return server.run({ agent: 'shop', ...request });
}

const stat = (page, name) => page.locator('.stat', { hasText: name });

scenario('no argument hides another, and an edit is shown as what was approved', async (world) => {
  const { server, page } = world;
  const run = await runOf(server, { unknown_tools: 'escalate' });
  const inputs = [
    { amount_usd: 4200, text: 'Sorry' },
    { content: 'Sorry. '.repeat(900), amount_usd: 4200 },
  ];
  for (const input of inputs) await run.step({ type: 'tool_call', tool_name: 'refund', input });
  const tool_calls = [{ function: { name: 'wire_money', arguments: '{}' } }];
  await run.step({ type: 'llm_turn', output: { content: 'One moment', tool_calls } });
  const { approval_id: id } = await run.guard('refund', { amount: 900 });
  await server.call(`POST /agent-approvals/${id}/approve`, { args: { amount: 450 } });
  await signIn(page);
  await page.goto(`/ui/runs/${run.id}`);
  await sees(page.locator('#step-0 summary'), '4200');
  await sees(page.locator('#step-1 summary'), '4200');
  await sees(page.locator('#step-2 summary'), 'One moment Asks for wire_money');
  await sees(page.locator('#step-3 summary'), 'Edited to {"amount": 450}');
  await sees(page.locator('#step-3 summary'), 'Proposed {"amount": 900}');
  await page.locator('#step-0 summary').click();
  await sees(page.locator('#step-0 .opened pre'), '4200');
  await page.goto('/ui/approvals?status=approved');
  assert.match(await page.locator('tbody').textContent(), /450.*Edited/);
});

scenario('every figure is the total of the list that it links to', async ({ server, page }) => {
  await runOf(server, { unknown_tools: 'escalate' }).then((run) => run.guard('pay', {}));
  for (let number = 0; number < 2; number++) {
    const run = await server.run({ agent: 'shop', max_usd: 1 });
    await run.step({ type: 'llm_turn', cost_usd: 1 });
    await run.post('budget', { max_usd: 2 });
    await run.step({ type: 'llm_turn', cost_usd: 1 });
  }
  await server.durableAgent('restock', 'default_action: deny\nrules: []');
  await (await server.execution({ agent_id: 'restock', input: {} })).step('order', {});
  // The charts' totals outlast an erased run, and its calls do not.
  const erased = await server.run({ agent: 'shop' });
  await server.call('PATCH /agents/shop', { unknown_tools: 'block' });
  await erased.guard('wire', {});
  await erased.post('end', {});
  await server.call(`DELETE /agent-runs/${erased.id}`);
  await signIn(page);
  assert.equal(await stat(page, 'Blocked calls').locator('strong').textContent(), '1');
  await sees(stat(page, 'Live runs'), '4 started in the last 24 hours, of which 2 halted');
  for (const query of ['', '?agent=restock&range=7d']) {
    await page.goto(`/${query}`);
    const figures = await page
      .locator('.stat a[href]')
      .evaluateAll((links) => links.map((link) => [link.href, /\d+/.exec(link.textContent)[0]]));
    assert(figures.length >= 4);
    for (const [href, figure] of figures.filter(([href]) => !href.includes('/ui/spend'))) {
      await page.goto(href);
      assert.equal(await page.locator('[data-row]').count(), Number(figure), href);
    }
  }
});

scenario('a list shows each filter that narrows it', async ({ server, page }) => {
  await runOf(server);
  await server.call('DELETE /agents/shop');
  const hook = { name: 'pager', type: 'webhook', url: server.outside.url, secret: 'hush' };
  const { id } = await server.call('POST /channels', hook);
  await signIn(page);
  await page.goto('/ui/agents/shop');
  await page.getByRole('link', { name: 'View runs' }).click();
  await page.waitForURL(/agent=/);
  assert.equal(await page.locator('[name=agent] :checked').textContent(), 'A deleted agent');
  await page.goto(`/ui/webhooks?channel=${id}`);
  await page.getByRole('link', { name: 'To one channel' }).click();
  await page.waitForURL('/ui/webhooks');
});

scenario('a range holds all that happened in it, and no more', async ({ server, page }) => {
  const hours = { '30d': 720, '7d': 168, '24h': 24, '1h': 1 };
  const spend = async (minutesAgo, cost_usd) => {
    await server.goBack(minutesAgo);
    await (await runOf(server)).step({ type: 'llm_turn', cost_usd });
  };
  await spend(hours['30d'] * 60 - 3, 1000);
  await spend(hours['7d'] * 60 - 3, 100);
  await spend(hours['24h'] * 60 + 3, 20);
  await spend(hours['24h'] * 60 - 3, 10);
  await spend(hours['1h'] * 60 - 3, 1.1);
  await server.restart();
  await signIn(page);
  const expected = { '1h': '$1.10', '24h': '$11.10', '7d': '$131.10', '30d': '$1,131.10' };
  for (const [range, total] of Object.entries(expected)) {
    await page.goto(`/?range=${range}`);
    assert.equal(await stat(page, 'Spend').locator('strong').textContent(), total, range);
  }
});

scenario('spend with no price is not shown as nothing', async ({ server, page }) => {
  const run = await runOf(server);
  const usage = { prompt_tokens: 10, completion_tokens: 5 };
  await run.step({ type: 'llm_turn', model: 'house-large', usage });
  const schema = { name: 'Any', slug: 'any', definition: { type: 'object' } };
  await server.call('POST /schemas', schema);
  await signIn(page);
  await page.goto('/ui/schemas/any');
  assert.equal(await stat(page, 'Succeeded').locator('strong').textContent(), '–');
  server.outside.answers.push('{}');
  const asked = { prompt: 'Hello', schema_id: 'any', provider: 'openai', model: 'house-large' };
  await server.call('POST /execute', asked);
  const lists = ['/', '/ui/runs', '/ui/agents', '/ui/executions'];
  for (const path of [...lists, `/ui/runs/${run.id}`, '/ui/agents/shop', '/ui/schemas/any']) {
    await page.goto(path);
    await sees(page, 'Unpriced');
    assert.doesNotMatch(await page.locator('main').innerText(), /\$0\.00(?!\d)/, path);
  }
});

scenario('a customer or an agent that is out of budget stands out', async ({ server, page }) => {
  const budgets = [
    { period: 'monthly', per: 'subject', max_usd: 100, max_tokens: 1000 },
    { period: 'monthly', max_usd: 30 },
  ];
  const spend = async (subject, cost) =>
    (await runOf(server, { budgets }, { subject })).step({ type: 'llm_turn', ...cost });
  await spend('wordy', { tokens: 1000 });
  for (const subject of 'abcdef') await spend(subject, { cost_usd: 5 });
  await server.call('POST /agents', { name: 'stillborn', max_steps: 0 });
  await signIn(page);
  await page.goto('/ui/agents/shop');
  await sees(page, 'wordy');
  await sees(page, 'Its monthly budget is used up');
  await page.goto('/ui/agents');
  assert.deepEqual(await page.locator('tbody .badge').allTextContents(), [
    'Out of budget',
    'Out of budget',
  ]);
});

scenario("a killed agent's runs and approvals say so", async ({ server, page }) => {
  const run = await runOf(server, { unknown_tools: 'escalate' });
  const { approval_id: id } = await run.guard('pay', {});
  await signIn(page, (await server.key('approver')).key);
  await page.goto(`/ui/approvals/${id}`);
  await server.call('PATCH /agents/shop', { kill_switch: true });
  await sees(page, 'The kill switch is on');
  await button(page, 'Approve').click();
  await sees(page.locator('#decision'), 'until an admin revives it');
  for (const path of ['/', '/ui/runs', '/ui/approvals', `/ui/runs/${run.id}`]) {
    await page.goto(path);
    await sees(page, 'kill switch is on');
  }
});

scenario('the halt banner names the cap that binds now', async ({ server, page }) => {
  const budgets = (max_usd) => [{ period: 'monthly', max_usd }];
  const run = await runOf(server, { max_steps: 1, max_usd: 1, budgets: budgets(2) });
  await run.step({ type: 'llm_turn', cost_usd: 2 });
  await signIn(page);
  await page.goto(`/ui/runs/${run.id}`);
  const banner = page.locator('.notices');
  await sees(banner, 'Halted at its cap on steps');
  await sees(banner, 'It has also reached its cap on spend');
  await run.post('budget', { max_steps: 9 });
  await sees(banner, 'Halted at its cap on spend');
  assert.doesNotMatch(await banner.textContent(), /steps/);
  await run.post('budget', { max_usd: 9 });
  await sees(banner, "Halted at a budget that its agent's runs share");
  await server.call('PATCH /agents/shop', { budgets: budgets(9) });
  await sees(banner, 'nothing stops it any longer');
  await button(page, 'Resume').click();
  await button(page, 'Save and resume').click();
  await sees(page.locator('.heading'), 'Running for');
});

scenario('a step that was started twice says so', async ({ server, page }) => {
  await server.restart({ CHECKREIN_DISPATCH_LEASE_TIMEOUT: '3s' });
  await server.durableAgent('restock', ALLOW_ALL);
  const execution = await server.execution({ agent_id: 'restock', input: {} });
  const count = () => execution.step('count', {});
  await execution.post(`steps/${(await count()).step_id}/complete`, { result: 3 });
  await execution.step('order', {});
  await until(() => execution.leases().length > 1);
  await count();
  await execution.post(`steps/${(await execution.step('order', {})).step_id}/complete`, { result: 1 });
  await signIn(page);
  await page.goto(`/ui/runs/${execution.id}`);
  const marked = page.locator('.title', { hasText: 'Started 2 times' });
  assert.deepEqual(await marked.locator('strong').allTextContents(), ['order']);
});

scenario('a failed dispatch and a skipped provider give their causes', async ({ server, page }) => {
  const webhook_url = `${server.outside.url}/broken`;
  await server.call('POST /v0/agents', { id: 'restock', webhook_url, secret: 'a secret' });
  const { id } = await server.call('POST /v0/executions', { agent_id: 'restock', input: {} });
  await signIn(page);
  await page.goto(`/ui/runs/${id}`);
  await sees(page.locator('.notices'), `to ${webhook_url}, failed: HTTP 503`);
  await page.goto(`/ui/runs/${id}/events`);
  await sees(page.locator('.events'), 'HTTP 503');

  const fallbacks = { fallback_providers: ['anthropic'], safe_fallback: {} };
  const schema = { name: 'Any', slug: 'any', definition: { type: 'object' }, ...fallbacks };
  await server.call('POST /schemas', schema);
  server.outside.answers.push('no', 'no', 'no');
  const asked = { prompt: 'Hello', schema_id: 'any', provider: 'openai', model: 'house-large' };
  await server.call('POST /execute', asked).catch(() => {});
  const [execution] = (await server.call('GET /executions')).executions;
  await page.goto(`/ui/executions/${execution.id}`);
  await sees(page, /anthropic was skipped: .* has no key/);

  await signIn(page, (await server.key('viewer')).key);
  await page.goto(`/ui/runs/${id}`);
  await sees(page.locator('.notices'), `${server.outside.url}/***`);
});

scenario(
  'a delivery names its receiver and its trouble, even on a phone',
  async ({ server, page }) => {
    const settings = { unknown_tools: 'escalate', approval_webhook_url: `${server.outside.url}/broken` };
    await (await runOf(server, settings)).guard('pay', {});
    await signIn(page);
    await page.goto('/ui/webhooks');
    const row = page.locator('.deliveries summary');
    await sees(row, `Agent shop at ${server.outside.url}`);
    await sees(row, 'HTTP 503');
    const isCut = (line) => line.scrollWidth > line.clientWidth;
    for (const line of await row.locator('.gist').all()) assert(!(await line.evaluate(isCut)));
  },
  PHONE,
);
