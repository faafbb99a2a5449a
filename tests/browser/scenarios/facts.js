// Conditions, facts and shared policies: writing them, and reading what they decided.

import assert from 'node:assert/strict';
import { button, confirm, scenario, sees, signIn } from '../support/browser.js';

const MARKUP = '<img src=x onerror=alert(1)>';
const WITHIN_TOTAL = { id: 'within-total', that: 'args.amount <= order.total' };
const SHOP = {
  name: 'shop',
  bundle: 'default_action: allow\nrules: []',
  shadow_bundle: 'default_action: allow\nrules: [] # tried',
  policies: [{ tools: ['send_*'], policy: { blocked_content: { kinds: ['secret'] } } }],
  shadow_policies: [],
  tools: [
    {
      name: 'refund',
      args_schema: {
        properties: { id: {}, amount: {} },
        additionalProperties: false,
      },
      facts: { order: { from: 'get_order', match: { 'result.id': 'id' } } },
      policy: {
        require: { ...WITHIN_TOTAL, on_violation: 'escalate' },
        seen_in: { field: 'id', tools: ['get_order'], scope: 'session', user: true },
        rate_limit: { max: 9, period: 'daily', per: 'subject' },
      },
    },
  ],
};

/** A run that has looked an order up. */
async function shop(server, order = { id: 'o-1', total: 40 }) {
  await server.call('POST /agents', SHOP);
  const run = await server.run({ agent: 'shop', subject: 'ana', session: MARKUP, goal: 'Help' });
  await run.step({ type: 'tool_call', tool_name: 'get_order', input: {}, output: order });
  return run;
}

async function rulesOf(server) {
  const agent = await server.call('GET /agents/shop');
  return Object.fromEntries(Object.keys(SHOP).map((name) => [name, agent[name]]));
}

scenario('every kind of rule is shown, and outlasts the edits beside it', async (world) => {
  const { server, page } = world;
  const run = await shop(server);
  await run.step({ type: 'tool_call', tool_name: 'refund', input: { id: 'o-1', amount: 30 } });
  const before = await rulesOf(server);
  await signIn(page);
  await page.goto('/ui/agents/shop');
  for (const words of [
    'Fact order from get_order',
    'Escalate unless args.amount <= order.total (within-total)',
    'Block unless id came from get_order or the user',
    'Block past 9 calls daily for one subject',
    'Block if any argument holds a secret',
  ]) {
    await sees(page, words);
  }

  await page.getByRole('link', { name: 'refund' }).click();
  await page.getByLabel('Add a rule').selectOption('require');
  await button(page, 'Replay').click();
  await sees(page, 'None of 2 calls would change');
  await page.locator('[name=facts]').fill('{"order": {"from": "find_order"}}');
  await button(page, 'Replay').click();
  await sees(page.locator('#replay'), 'requires_prior');
  await button(page, 'Try in shadow').click();
  await sees(page, 'Has a shadow');
  const [{ facts, policy }] = (await server.call('GET /agents/shop')).shadow_tools;
  assert.deepEqual(facts, { order: { from: 'find_order' } });
  assert.deepEqual(policy.seen_in, before.tools[0].policy.seen_in);

  await page.getByRole('link', { name: 'refund' }).click();
  await page.getByLabel('Description').fill('Pays back');
  await button(page, 'Save').click();
  await sees(page, 'Version 3');
  before.tools[0].description = 'Pays back';
  await page.goto('/ui/agents/shop/shadow');
  await page.locator('[name=shadow_tools]').fill('');
  await button(page, 'Save').click();
  await sees(page, 'Version 4');
  assert.deepEqual(await rulesOf(server), before);
});

scenario('a condition is checked as it is typed, and nothing is saved', async (world) => {
  const { server, page } = world;
  await shop(server);
  await signIn(page);
  await page.goto('/ui/agents/shop/tool?name=refund');
  const note = page.locator('[name=policy] + .checked');
  const type = (that) =>
    page.locator('[name=policy]').fill(JSON.stringify({ require: { ...WITHIN_TOTAL, that } }));
  await type('args.amount <= ordr.total');
  await sees(note, 'at column 16');
  const marked = `args.amount <= ordr.total\n${' '.repeat(15)}^`;
  assert.equal(await note.locator('pre').textContent(), marked);
  await type(`'${MARKUP}' ==`);
  await sees(note.locator('pre'), MARKUP.slice(5));
  await type('args.amont <= order.total');
  await sees(page.locator('.checked.warn'), 'amont');
  await type(WITHIN_TOTAL.that);
  await sees(note, 'No problems found');

  await page.goto('/ui/agents/shop/bundle');
  const rule = '{id: a, when: {expr: "nope > 1"}, then: {decision: deny}}';
  await page.locator('[name=bundle]').fill(`rules: [${rule}]`);
  await sees(page.locator('.checked.bad'), 'at column 1');
  assert.equal((await server.call('GET /agents/shop')).version, 1);
});

scenario('shared policies and a bundle go from replay to shadow to force', async (world) => {
  const { server, page } = world;
  const run = await shop(server);
  await signIn(page);
  const edits = {
    policies: '[{"tools": "get_*", "policy": {"require": {"id": "never", "that": "false"}}}]',
    bundle: 'default_action: deny\nrules: []',
  };
  const edit = async (name) => {
    await page.goto(`/ui/agents/shop/${name}`);
    await page.locator(`[name=${name}]`).fill(edits[name]);
  };
  for (const name of Object.keys(edits)) {
    await edit(name);
    await button(page, 'Replay').click();
    await sees(page, '1 of 1 call would change');
    await confirm(page, 'Try in shadow');
    await page.waitForURL(/shadow$/);
    assert.match(await page.locator(`[name=shadow_${name}]`).inputValue(), /never|deny/);
    await button(page, 'Replay').click();
    await sees(page, '1 of 1 call would change');
  }
  assert.equal((await run.guard('get_order', {})).decision, 'allow');

  await edit('policies');
  await button(page, 'Save').click();
  await sees(page, 'Version 4');
  assert.equal((await run.guard('get_order', {})).decision, 'block');
});

scenario('a trace and an approval say what was compared and asked', async ({ server, page }) => {
  const run = await shop(server, { id: 'o-1', total: MARKUP });
  await server.run({ agent: 'shop', session: MARKUP, goal: 'Follow up' });
  await server.run({ agent: 'shop', session: 'another', goal: 'Unrelated' });
  await run.step({ type: 'user_message', input: `Refund ${MARKUP}` });
  const { approval_id: id } = await run.guard('refund', { id: 'o-1', amount: 50 });
  await signIn(page);
  await page.goto(`/ui/approvals/${id}`);
  await sees(page.locator('.compared'), 'args.amount is 50');
  await sees(page.locator('.compared'), `order.total is "${MARKUP}"`);
  await sees(page.locator('#step-1'), 'User message');
  await sees(page.locator('#step-1'), `Refund ${MARKUP}`);

  await page.goto(`/ui/runs/${run.id}`);
  await page.locator('#step-2 .index').click();
  await sees(page.locator('.compared'), 'args.amount is 50');
  await page.getByRole('link', { name: MARKUP }).click();
  await page.waitForURL(/runs\?/);
  assert.deepEqual(await page.locator('[data-row]').allTextContents(), ['Follow up', 'Help']);
});
