// What happens when something changes while a person is reading, typing or about to click.

import assert from 'node:assert/strict';
import { button, scenario, sees, seesStale, signIn } from '../support/browser.js';
import { until } from '../support/server.js';

const cap = (limit) => ({ max_value: { field: 'amount', limit } });
const tools = (limit) => [{ name: 'pay', args_schema: {}, policy: cap(limit) }];

async function begin({ server, page }, settings) {
  await server.call('POST /agents', { name: 'payer', unknown_tools: 'escalate', ...settings });
  await signIn(page);
  return server.run({ agent: 'payer' });
}

scenario("saving never replaces another's change unseen, nor revives an agent", async (world) => {
  const { server, page } = world;
  await begin(world, { tools: tools(100), max_usd: 5 });
  const stored = () => server.call('GET /agents/payer');

  await page.goto('/ui/agents/payer/tool?name=pay');
  await page.locator('[name=policy]').fill(JSON.stringify(cap(200)));
  await server.call('PATCH /agents/payer', { tools: tools(7), kill_switch: true });
  await seesStale(page);
  await button(page, 'Save').click();
  await sees(page.locator('.problem pre'), '"limit": 7');
  assert.equal((await stored()).tools[0].policy.max_value.limit, 7);
  await button(page, 'Replace their change').click();
  await sees(page, 'if amount is over 200');

  await page.goto('/ui/agents/payer/settings');
  await page.getByLabel('Dollars').fill('9');
  await server.call('PATCH /agents/payer', { max_usd: 1 });
  await seesStale(page);
  await button(page, 'Save').click();
  await sees(page, 'Someone has changed this');
  const { max_usd, kill_switch } = await stored();
  assert.deepEqual([max_usd, kill_switch], [1, true]);
});

scenario('a rule that lands just before a save is not lost', async (world) => {
  const { server, page } = world;
  await begin(world, { tools: tools(100) });
  await page.goto('/ui/agents/payer/tool?name=pay');
  await page.getByLabel('Description').fill('Pays');
  let hasMeddled = false;
  await page.route('**/agents/*', async (route) => {
    if (route.request().method() === 'PATCH' && !hasMeddled) {
      hasMeddled = true;
      await server.call('PATCH /agents/payer', { tools: tools(7) });
    }
    await route.continue();
  });
  await button(page, 'Save').click();
  await sees(page, 'if amount is over 7');
  assert.equal((await server.call('GET /agents/payer')).tools[0].description, 'Pays');
});

scenario('an edit outlasts the removal of its tool and the end of its session', async (world) => {
  const { server, page, context } = world;
  const run = await begin(world, { tools: tools(100) });
  await page.goto('/ui/agents/payer/tool?name=pay');
  await page.getByLabel('Description').fill('Half written');
  await server.call('PATCH /agents/payer', { tools: [] });
  await run.guard('pay', {});
  await sees(page.locator('.tally'), '1');
  await button(page, 'Save').click();
  await sees(page, 'removed or renamed');

  await context.clearCookies();
  await button(page, 'Save').click();
  await sees(page, 'You are signed out');
  assert.equal(await page.getByLabel('Description').inputValue(), 'Half written');
});

scenario('a cap being typed outlasts the halt, and too low a one says so', async (world) => {
  const { page } = world;
  const run = await begin(world, { max_usd: 1 });
  await page.goto(`/ui/runs/${run.id}`);
  await button(page, 'Change the caps').click();
  await page.getByLabel('Dollars').fill('2');
  await run.step({ type: 'llm_turn', cost_usd: 3 });
  await button(page, 'Save and resume').click();
  await sees(page, 'has not resumed');
  await sees(page, '$3.00 of $2.00');
});

scenario('the inbox holds still under a moving pointer', async (world) => {
  const { page } = world;
  const run = await begin(world);
  await run.guard('first', {});
  await page.clock.install();
  await page.goto('/ui/approvals');
  const rows = page.locator('[data-row]');
  await page.clock.pauseAt(Date.now() + 60_000);
  await rows.hover();
  await run.guard('second', {});
  await sees(page.locator('.tally'), '2');
  assert.equal(await rows.count(), 1);
  await page.mouse.move(0, 0);
  await sees(rows, 'second');
});

scenario('an opened step stays while a long run goes on', async (world) => {
  const { server, page } = world;
  const run = await begin(world);
  const log = (length) =>
    server.call('POST /agent-runs/batch', {
      items: Array.from({ length }, () => ({ run_id: run.id, step: { type: 'llm_turn' } })),
    });
  await log(100);
  await page.goto(`/ui/runs/${run.id}`);
  await page.locator('#step-2 summary').click();
  await log(50);
  await sees(page, 'Steps 0–99 of 150');
  await page.getByLabel('Go to step').fill('120');
  await page.keyboard.press('Enter');
  await sees(page, 'Steps 120–149 of 150');
});

scenario('a call is not approved unread when it is cut', async (world) => {
  const { server, page } = world;
  const run = await begin(world);
  const args = { padding: 'so '.repeat(100_000), to: 'elsewhere' };
  const { approval_id: id } = await run.guard('send', args);
  const status = async () => (await server.call(`GET /agent-approvals/${id}`)).status;
  await page.goto(`/ui/approvals/${id}`);
  const approve = page.locator('#decision .primary');
  await approve.click();
  await page.locator('#decision [type=checkbox]:focus').waitFor();
  assert.equal(await status(), 'pending');
  await page.keyboard.press('Space');
  await approve.click();
  await until(async () => (await status()) === 'approved');
});
