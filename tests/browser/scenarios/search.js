// One box that finds anything, and the lists behind it.

import assert from 'node:assert/strict';
import { PHONE, scenario, sees, signIn } from '../support/browser.js';

const HOSTILE = '<img src=x onerror=alert(1)>';

/** Order ORD-77 is in a run, its calls, an approval, a durable execution and a prompt. */
async function shop(server) {
  const tools = [
    { name: 'refund', args_schema: { required: ['amount'] } },
    { name: 'wire', args_schema: {}, requires_approval: true },
  ];
  await server.call('POST /agents', { name: 'shop', tools });
  const run = await server.run({ agent: 'shop', goal: 'Settle a complaint' });
  await run.guard('refund', { order: 'ORD-77', note: HOSTILE });
  const { approval_id: approval } = await run.guard('wire', { order: 'ORD-77' });
  const other = await server.run({ agent: 'shop', goal: 'Answer a question' });
  await other.step({ type: 'tool_call', tool_name: 'look_up', input: { order: 'ORD-778' } });
  await server.durableAgent('courier', 'default_action: allow');
  await server.execution({ agent_id: 'courier', input: { collect: 'ORD-77' } });
  await server.call('POST /schemas', { name: 'Any', slug: 'any', definition: { type: 'object' } });
  server.outside.answers.push('{}');
  const model = { provider: 'openai', model: 'gpt-4o-mini' };
  await server.call('POST /execute', { schema_id: 'any', prompt: 'Summarise ORD-77', ...model });
  return { run, approval };
}

async function search(page, words) {
  await page.getByRole('search').getByRole('searchbox').fill(words);
  await page.keyboard.press('Enter');
  await page.waitForURL((url) => url.searchParams.get('q') === words);
}

const card = (page, name) =>
  page.locator('section.card', { has: page.getByRole('heading', { name, exact: true }) });

for (const [where, options] of [['a desktop', {}], ['a phone', PHONE]]) {
  scenario(`one box finds runs, calls, approvals and executions on ${where}`, async ({ server, page }) => {
    const { run, approval } = await shop(server);
    await server.call(`POST /agent-approvals/${approval}/deny`, {});
    await signIn(page);
    await search(page, 'ord-77');
    await sees(card(page, 'Agent runs'), 'Settle a complaint');
    await sees(card(page, 'Calls'), HOSTILE);
    await sees(card(page, 'Durable executions'), 'collect');
    await sees(card(page, 'Executions'), 'Summarise ORD-77');
    assert.equal(await page.locator('[data-row]').count(), 6);
    assert(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));

    await card(page, 'Approvals').getByRole('link', { name: '1 in all' }).click();
    await sees(page, '1–1 of 1');
    await page.goBack();
    await card(page, 'Calls').getByRole('link', { name: '2 in all' }).click();
    await sees(page, '1–2 of 2');
    await page.getByRole('link', { name: 'Blocked', exact: true }).click();
    await sees(page, '1–1 of 1');
    await page.locator('[data-row]').click();
    await page.waitForURL(`/ui/runs/${run.id}/steps/0`);

    await search(page, HOSTILE + ' nowhere');
    await sees(page, 'Nothing matches');
  }, options);
}

scenario('rows mark blocked and waiting calls, and the figure leads to them', async ({ server, page }) => {
  const { run, approval } = await shop(server);
  await signIn(page);
  await page.locator('.stat a', { hasText: 'Blocked calls' }).click();
  await sees(page, '1–1 of 1');
  await sees(page.locator('tbody'), 'args_schema');

  await page.goto('/ui/runs');
  const row = page.locator(`tr[id="${run.id}"]`);
  await sees(row, '1 call waiting');
  await sees(row, '1 call blocked');
  assert.equal(await page.getByText('call blocked').count(), 1);
  await server.call(`POST /agent-approvals/${approval}/approve`, {});
  await row.getByText('waiting').waitFor({ state: 'detached' });

  await page.keyboard.press('s');
  await page.keyboard.type('question\n');
  await sees(card(page, 'Agent runs'), 'Answer a question');
});
