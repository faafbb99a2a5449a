// Typing, moving about, reading dates and charts, and doing so on a phone.

import assert from 'node:assert/strict';
import { button, PHONE, scenario, sees, seesVersion, signIn } from '../support/browser.js';

async function runOf({ server, page }, settings) {
  await server.call('POST /agents', { name: 'shop', ...settings });
  await signIn(page);
  return server.run({ agent: 'shop', goal: 'Help' });
}

scenario('numbers are read as people write them, and errors name labels', async (world) => {
  const { server, page } = world;
  await runOf(world, { tools: [{ name: 'pay', args_schema: {} }] });
  await page.goto('/ui/agents/shop/settings');
  const refusals = [
    ['1,5', 'This must be a number'],
    ['0,500', 'This must be a number'],
    ['1.5', /^Steps must be/],
  ];
  for (const [text, refusal] of refusals) {
    await page.locator('[name=max_steps]').fill(text);
    await button(page, 'Save').click();
    await sees(page.locator('[name=max_steps] + .problem'), refusal);
  }
  const typed = { max_steps: ' 010 ', max_tokens: '10,000', max_usd: '$.5' };
  for (const [name, text] of Object.entries(typed)) await page.locator(`[name=${name}]`).fill(text);
  await button(page, 'Save').click();
  await seesVersion(page, 2);
  const { max_steps, max_tokens, max_usd } = await server.call('GET /agents/shop');
  assert.deepEqual([max_steps, max_tokens, max_usd], [10, 10_000, 0.5]);

  await page.goto('/ui/agents/shop/tool?name=pay');
  await page.locator('[name=policy]').fill('{"max_value": {"field": "amount", "limit": "x"}}');
  await sees(page.locator('.checked'), 'Rules › max_value › limit');
  await button(page, 'Try in shadow').click();
  await sees(page.locator('[name=policy] + .problem'), 'Rules › max_value › limit');
  await page.locator('[name=policy]').fill('{"blocked_patterns": {"field": "a", "patterns": ["("]}}');
  await button(page, 'Save').click();
  await sees(page.locator('[name=policy] + .problem'), /^Rules › blocked_patterns › patterns › item 1/);

  // A budget's `max_tokens` is not the field that is labelled Tokens.
  await page.goto('/ui/agents/shop/settings');
  await page.locator('[name=budgets]').fill('[{"period": "daily"}]');
  await button(page, 'Save').click();
  await sees(page, 'Budgets › item 1 › max_usd or max_tokens is required');
});

scenario("a step's number is read as the pager writes it", async (world) => {
  const { server, page } = world;
  const run = await runOf(world);
  const items = Array.from({ length: 300 }, () => ({ run_id: run.id, step: { type: 'llm_turn' } }));
  for (let batch = 0; batch < 4; batch++) await server.call('POST /agent-runs/batch', { items });
  await page.goto(`/ui/runs/${run.id}`);
  await page.getByLabel('Go to step').fill('1,050');
  await page.keyboard.press('Enter');
  await sees(page, 'Steps 1,050–1,149 of 1,200');
});

scenario('leaving asks only if something typed would be lost', async (world) => {
  const { server, page } = world;
  await runOf(world);
  let asked = 0;
  page.on('dialog', () => asked++);
  const leave = async () => {
    await page.getByRole('link', { name: 'Runs', exact: true }).click();
    await page.waitForURL('/ui/runs');
  };
  await page.goto('/ui/keys');
  await leave();
  await page.goto('/ui/agents/shop/settings');
  await page.getByLabel('Description').fill('Saved');
  await button(page, 'Save').click();
  await seesVersion(page, 2);
  assert.equal(asked, 0);
  await page.getByLabel('Description').fill('Not saved');
  await leave();
  assert.equal(asked, 1);

  await server.call('PATCH /agents/shop', { shadow_policies: [] });
  await page.goto('/ui/agents/shop/shadow');
  await page.locator('[name=shadow_bundle]').fill('rules: []');
  await button(page, 'Promote').click();
  await sees(page.getByRole('dialog'), 'What you have typed is left out');
});

scenario('the way back to a list keeps its filter, and /ui is the overview', async (world) => {
  const { page } = world;
  await runOf(world);
  for (const list of ['/ui/all-runs?status=running&within=7d', '/ui/agents?name=sh']) {
    await page.goto(list);
    await page.locator('[data-row]').click();
    await page.locator('#connection[data-state=Live]').waitFor();
    await page.locator('.above').click();
    await page.waitForURL(list);
  }
  // Deliveries and channels are two lists of one section.
  await page.goto('/ui/webhooks?status=failed');
  await page.goto('/ui/new-channel');
  await page.locator('.above').click();
  await page.waitForURL('/ui/channels');
  for (const path of ['/ui', '/ui/']) {
    await page.goto(path);
    await sees(page.getByRole('heading'), 'Overview');
  }
});

scenario(
  'charts agree with their tips, labels keep apart, and old dates have a year',
  async (world) => {
    const { page } = world;
    await (await runOf(world)).step({ type: 'llm_turn', cost_usd: 1234.5 });
    // Seen from a later year, every date has its year and is at its longest.
    const year = String(new Date().getFullYear());
    await page.clock.setFixedTime(Date.now() + 400 * 86_400_000);
    const overlaps = (axes) =>
      axes.filter((axis) => {
        const boxes = [...axis.children].map((label) => label.getBoundingClientRect());
        const shown = boxes.filter((box) => box.width);
        const spills = axis.scrollWidth > axis.clientWidth + 1;
        return spills || shown.some((box, at) => at && box.left < shown[at - 1].right + 2);
      }).length;
    for (const path of ['/ui/agents/shop', '/?range=30d']) {
      await page.goto(path);
      for (const width of [320, 820, 1101, 1280]) {
        await page.setViewportSize({ width, height: 900 });
        assert.equal(await page.locator('.axis').evaluateAll(overlaps), 0, `${path} at ${width}`);
      }
    }
    await page.locator('[data-tip]').first().hover();
    const today = await page.locator('.axis time').nth(2).textContent();
    await sees(page.locator('#tip'), new RegExp(`^${today}\\b.*UTC`));

    await page.goto('/ui/runs');
    await sees(page.locator('td.when'), year);
  },
  { timezoneId: 'Pacific/Pago_Pago' },
);

scenario(
  'on a phone, topping up is at the top and a long rule is whole',
  async (world) => {
    const { server, page } = world;
    const that = `${'args.amount > 0 && '.repeat(40)}args.last_of_all`;
    const tools = [{ name: 'pay', args_schema: {}, policy: { require: { that } } }];
    const run = await runOf(world, { max_steps: 60, tools });
    const items = Array.from({ length: 60 }, () => ({ run_id: run.id, step: { type: 'llm_turn' } }));
    await server.call('POST /agent-runs/batch', { items });
    await page.goto(`/ui/runs/${run.id}`);
    assert((await button(page, 'Top up and resume').boundingBox()).y < 400);

    await page.goto('/ui/agents/shop');
    const rule = page.locator('.rules li');
    assert((await rule.textContent()).includes(that));
    assert(await rule.evaluate((own) => own.scrollWidth <= own.clientWidth));
    const { x, width } = await rule.boundingBox();
    assert(x + width <= PHONE.viewport.width);

    await page.goto('/ui/agents/shop/history');
    const tab = await page.locator('.tabs [aria-current]').boundingBox();
    assert(tab.x + tab.width <= PHONE.viewport.width, 'the open tab is in sight');
  },
  PHONE,
);
