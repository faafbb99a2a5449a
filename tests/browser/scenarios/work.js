// What people come to the dashboard to do.

import assert from 'node:assert/strict';
import { button, confirm, PHONE, scenario, sees, seesStale, signIn } from '../support/browser.js';
import { populate } from '../support/sample.js';
import { until } from '../support/server.js';

const BIG = '9007199254740993';

/** An agent whose payments wait for a person, and may only go to one account. */
const PAYER = `{"name": "payer", "tools": [
  {"name": "pay", "args_schema": {"properties": {"amount": {"type": "number"}}},
   "requires_approval": true, "policy": {"allowed_values": {"field": "account", "values": [${BIG}]}}},
  {"name": "refund", "args_schema": {"properties": {"account": {"const": ${BIG}}}}}]}`;

async function payer(server) {
  await server.call('POST /agents', PAYER);
  return server.run({ agent: 'payer', goal: 'Pay the supplier' });
}

scenario('pages follow a run without being reloaded', async ({ server, page }) => {
  await signIn(page);
  await sees(page, 'Send your first run');
  const run = await payer(server);
  await page.getByRole('link', { name: 'Pay the supplier' }).click();

  await run.step({ type: 'llm_turn', input: { asked: 'first' }, output: 'Thinking', tokens: 1200 });
  await page.locator('#step-0 summary').click();
  await sees(page.locator('#step-0 .opened'), '"first"');
  await run.guard('pay', { account: 1 });
  await sees(page.locator('#step-1'), 'allowed_values');
  assert(await page.locator('#step-0 .opened pre').isVisible(), 'the opened step stays open');

  await confirm(page, 'Halt run');
  await sees(page, 'Halted on request');
  assert.equal((await server.call(`GET /agent-runs/${run.id}`)).halt_reason, 'manual');
});

scenario(
  'a call is approved with an edit from its webhook, on a phone, with every digit',
  async ({ server, page }) => {
    const run = await payer(server);
    await server.call('PATCH /agents/payer', { approval_webhook_url: server.outside.url });
    const { approval_id: id } = await run.guard('pay', `{"account": ${BIG}, "amount": 900.10}`);
    await signIn(page, (await server.key('approver', 'treasury')).key);
    await page.goto((await until(() => server.outside.received[0])).approval_url);
    await sees(page.locator('#call'), BIG);

    await page.getByText('Edit the arguments').click();
    const args = page.locator('[name=args]');
    const proposed = await args.inputValue();
    const refusals = [
      [proposed.slice(1), 'not valid JSON'],
      ['null', 'it is empty'],
      [proposed.replace('900.10', '"all"'), 'are not allowed'],
    ];
    for (const [text, refusal] of refusals) {
      await args.fill(text);
      await button(page, 'Approve as edited').click();
      await sees(page.locator('.edit'), refusal);
    }
    await args.fill(proposed.replace('900.10', '450.10'));
    // Another run's news must not take the edit away.
    await run.guard('pay', `{"account": ${BIG}}`);
    await sees(page.locator('.tally'), '2');
    await button(page, 'Approve as edited').click();
    await sees(page, 'Approved arguments');

    const approval = await server.text(`GET /agent-approvals/${id}`);
    assert(approval.includes(`"validated_args":{"account":${BIG},"amount":450.10}`), approval);
    assert.equal(JSON.parse(approval).decided_by, 'treasury');
  },
  PHONE,
);

scenario(
  'hidden characters are marked, and a denial carries its note',
  async ({ server, page }) => {
    const args = `{"account": ${BIG}, "file": "invoice\\u202efdp.exe", "to\u200b": "caf\\u00e9"}`;
    const { approval_id: id } = await (await payer(server)).guard('pay', args);
    await signIn(page);
    await page.goto(`/ui/approvals/${id}`);
    await sees(page, 'hidden or direction-changing');
    assert.deepEqual(await page.locator('#call mark').allTextContents(), ['\\u202e', '\\u200b']);
    await sees(page, 'café');
    assert.doesNotMatch(await page.content(), /[\u202e\u200b]/);

    await page.getByLabel('Note').fill('Not an invoice');
    await page.getByLabel('Decided by').press('Enter');
    await button(page, 'Deny').click();
    await page.locator('#outcome').waitFor();
    const { status, note } = await server.call(`GET /agent-approvals/${id}`);
    assert.deepEqual([status, note], ['denied', 'Not an invoice']);
  },
);

scenario('the kill switch stops an agent, and history says who did', async ({ server, page }) => {
  const run = await payer(server);
  await signIn(page, (await server.key('admin', 'on call')).key);
  await page.goto('/ui/agents/payer/history');
  await button(page, 'Kill agent').click();
  await button(page, 'Cancel').click();
  assert.equal((await run.guard('refund', {})).decision, 'allow');

  await confirm(page, 'Kill agent');
  await sees(page, 'The kill switch is on');
  assert.equal((await run.guard('refund', {})).policy_rule, 'kill_switch');
  const latest = await page.locator('.versions li').first().textContent();
  assert.match(latest, /Version 2by on call.*kill_switchfalsetrue$/);

  await confirm(page, 'Revive agent');
  await button(page, 'Kill agent').waitFor();
  assert.equal((await server.call('GET /agents/payer')).kill_switch, false);
});

scenario('an edit is replayed before it is saved, and keeps every digit', async (world) => {
  const { server, page } = world;
  const run = await payer(server);
  for (const amount of [40, 140, 90]) {
    await run.step({ type: 'tool_call', tool_name: 'refund', input: { amount } });
  }
  await signIn(page);
  await page.goto('/ui/agents/payer');
  await page.getByRole('link', { name: 'refund' }).click();
  const rules = page.locator('[name=policy]');
  await rules.fill('{"max_valeu": {}}');
  await button(page, 'Save').click();
  await sees(page.locator('[name=policy] + .problem'), 'max_value');

  await rules.fill('');
  await page.getByLabel('Add a rule').selectOption('max_value');
  await button(page, 'Replay').click();
  await sees(page, '1 of 3 calls would change');
  const changed = page.locator('#replay').getByRole('link');
  assert.equal(await changed.getAttribute('href'), `/ui/runs/${run.id}/steps/1`);
  assert.equal((await server.call('GET /agents/payer')).version, 1);

  await button(page, 'Save').click();
  await sees(page, 'if amount is over 100');
  assert.equal((await run.guard('refund', { amount: 140 })).decision, 'block');
  assert.equal((await server.text('GET /agents/payer')).split(BIG).length - 1, 2);
});

scenario('tools are added and removed, and settings send only what changed', async (world) => {
  const { server, page } = world;
  await payer(server);
  await signIn(page);
  await page.goto('/ui/agents/payer/tool');
  await page.getByLabel('Name', { exact: true }).fill('wire');
  await page.locator('[name=args_schema]').fill('{"type": "objekt"}');
  await button(page, 'Save').click();
  await page.locator('[name=args_schema] + .problem').waitFor();
  await page.locator('[name=args_schema]').fill('{}');
  await button(page, 'Save').click();
  await page.getByRole('link', { name: 'refund' }).click();
  await confirm(page, 'Remove');

  await page.waitForURL(/agents\/[^/]+$/);
  await page.getByRole('link', { name: 'Settings' }).click();
  await page.getByLabel('Dollars').fill('2.50');
  await server.call('PATCH /agents/payer', { max_steps: 7 });
  await seesStale(page);
  await button(page, 'Save').click();
  await sees(page, 'Version 5');
  const { tools, max_usd, max_steps } = await server.call('GET /agents/payer');
  assert.deepEqual([tools.map((tool) => tool.name), max_usd, max_steps], [['pay', 'wire'], 2.5, 7]);
});

scenario('a setting is replayed before it is saved', async ({ server, page }) => {
  await server.call('POST /agents', { name: 'thinker' });
  const run = await server.run({ agent: 'thinker' });
  await run.step({ type: 'tool_call', tool_name: 'think', input: {} });
  await signIn(page);
  await page.goto('/ui/agents/thinker/settings');
  await page.getByLabel('Unregistered tools').selectOption('block');
  await button(page, 'Replay').click();
  await sees(page, '1 newly blocked');
  assert.equal((await server.call('GET /agents/thinker')).version, 1);

  await page.getByLabel('Dollars').press('Enter');
  await sees(page, 'Version 2');
  assert.equal((await server.call('GET /agents/thinker')).unknown_tools, 'block');
});

scenario('a durable execution is replayed, approved and halted', async ({ server, page }) => {
  const pages = await populate(server);
  await signIn(page);
  await page.goto(pages.bundle);
  await page.locator('[name=bundle]').fill('default_action: deny\nrules: []');
  await button(page, 'Replay').click();
  await sees(page, '2 of 2 calls would change');

  await page.goto(pages.gate);
  await sees(page, 'Check the quantity');
  await button(page, 'Approve').click();
  await page.locator('#outcome').waitFor();
  await page.goto(pages.events);
  await sees(page, 'approval.granted');
  await confirm(page, 'Halt run');
  await sees(page, 'execution.cancelled');

  await page.goto(pages.execution);
  await sees(page.locator('.errors'), 'email');
});

scenario('an edit tried in shadow marks live calls and stops none', async ({ server, page }) => {
  const run = await payer(server);
  await signIn(page);
  await page.goto('/ui/agents/payer/tool?name=pay');
  await page.locator('[name=policy]').fill(`{"max_value": {"field": "amount", "limit": ${BIG}}}`);
  await button(page, 'Try in shadow').click();
  await sees(page, 'Has a shadow');

  // The edit drops the rule on accounts, which goes on being enforced.
  assert.equal((await run.guard('pay', { account: 1, amount: 5 })).decision, 'block');
  await page.goto(`/ui/runs/${run.id}`);
  await sees(page, 'Shadow would escalate');
  await page.goto('/ui/agents/payer/shadow');
  assert((await page.locator('[name=shadow_tools]').inputValue()).includes(BIG));
  await button(page, 'Replay').click();
  await sees(page, '1 of 1 call would change');
});

scenario('a run at its cap shows what is held, and is topped up', async ({ server, page }) => {
  const budgets = [{ period: 'monthly', per: 'subject', max_usd: 10 }];
  await server.call('POST /agents', { name: 'writer', max_usd: 1, budgets });
  await server.run({ agent: 'writer', subject: 'other', goal: 'Unrelated' });
  const run = await server.run({ agent: 'writer', subject: 'acme & co', goal: 'Draft' });
  await run.post('reservations', { cost_usd: 0.25 });
  await signIn(page);
  await page.goto(`/ui/runs/${run.id}`);
  await sees(page, '$0.25 reserved');
  await run.step({ type: 'llm_turn', model: 'house-large', cost_usd: 1.5 });
  await sees(page, '$0.25 presumed');
  await sees(page.locator('#step-0'), 'house-large');

  await button(page, 'Top up and resume').click();
  await page.getByLabel('Dollars').fill('3');
  await button(page, 'Save and resume').click();
  await sees(page, '$1.50 of $3.00');
  assert.equal((await server.call(`GET /agent-runs/${run.id}`)).status, 'running');

  await server.run({
    agent: 'writer',
    subject: 'acme & co',
    goal: 'Proofread',
    parent_run_id: run.id,
  });
  const listed = async (link) => {
    await page.goto(`/ui/runs/${run.id}`);
    await page.getByRole('link', { name: link }).click();
    await page.waitForURL(/runs\?/);
    return page.locator('[data-row]').allTextContents();
  };
  assert.deepEqual(await listed('Show them'), ['Proofread']);
  assert.deepEqual(await listed('acme & co'), ['Proofread', 'Draft']);
  await page.goto('/ui/agents/writer');
  await sees(page, '$1.50 of $10.00');
});

scenario('the keyboard alone reaches a waiting call', async ({ server, page }) => {
  const { approval_id: id } = await (await payer(server)).guard('pay', `{"account": ${BIG}}`);
  await signIn(page);
  await page.keyboard.type('gi');
  await page.waitForURL('/ui/approvals');
  await page.keyboard.type('j');
  await page.keyboard.press('Enter');
  await page.waitForURL(`/ui/approvals/${id}`);
});

scenario(
  'no page is wider than a phone',
  async ({ server, page }) => {
    const pages = await populate(server, (text) => text + 'W'.repeat(60));
    await signIn(page);
    for (const path of Object.values(pages)) {
      await page.goto(path);
      const spill = () => document.documentElement.scrollWidth - document.documentElement.clientWidth;
      assert.equal(await page.evaluate(spill), 0, path);
    }
  },
  PHONE,
);
