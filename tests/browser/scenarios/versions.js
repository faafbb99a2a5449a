// Every save names the version that its form showed, and every request the session of its page.

import assert from 'node:assert/strict';
import { button, confirm, scenario, sees, seesStale, seesVersion, signIn } from '../support/browser.js';

const cap = (limit) => ({ max_value: { field: 'amount', limit } });
const tool = (name) => ({ name, args_schema: {}, policy: cap(100) });
const bundle = (action) => `default_action: ${action}\r\nrules: []\r\n`;

async function begin({ server, page }, settings) {
  await server.call('POST /agents', { name: 'payer', ...settings });
  await signIn(page);
  return {
    stored: () => server.call('GET /agents/payer'),
    meddle: (edit) => server.call('PATCH /agents/payer', edit),
  };
}

const answer = (page, name) => button(page.locator('#confirm'), name).click();

scenario("Save with nothing typed leaves another's work alone", async (world) => {
  const { page } = world;
  const settings = { bundle: bundle('allow'), shadow_bundle: `\n${bundle('allow')}` };
  const { stored, meddle } = await begin(world, settings);
  for (const [tab, field] of [
    ['bundle', 'bundle'],
    ['shadow', 'shadow_bundle'],
  ]) {
    await page.goto(`/ui/agents/payer/${tab}`);
    const theirs = await meddle({ [field]: bundle('deny') });
    await seesStale(page);
    await button(page, 'Save').click();
    await sees(page, 'You have changed nothing');
    assert.deepEqual(await stored(), theirs);
  }
});

scenario("a shadow or a secret never replaces another's unseen", async (world) => {
  const { page } = world;
  const { stored, meddle } = await begin(world, { tools: [tool('pay')], webhook_secret: 'first' });
  const edits = [
    ['tool?name=pay', 'policy', JSON.stringify(cap(5)), 'Try in shadow'],
    ['policies', 'policies', '[{"tools": ["*"], "policy": {}}]', 'Try in shadow'],
    ['bundle', 'bundle', bundle('deny'), 'Try in shadow'],
    ['settings', 'webhook_secret', 'mine', 'Save'],
  ];
  const others = [
    { shadow_tools: [{ name: 'pay', policy: cap(7) }] },
    { shadow_policies: [] },
    { shadow_bundle: bundle('allow') },
    { webhook_secret: 'theirs' },
  ];
  for (const [at, [path, field, text, action]] of edits.entries()) {
    await page.goto(`/ui/agents/payer/${path}`);
    await page.locator(`[name=${field}]`).fill(text);
    const { version } = await meddle(others[at]);
    await seesStale(page);
    await button(page, action).click();
    await sees(page, 'Someone has changed this since you opened it');
    assert.equal((await stored()).version, version, path);
  }
  await button(page, 'Replace their change').click();
  await seesVersion(page, 6);
  await page.goto('/ui/agents/payer/history');
  await sees(page.locator('#version-6'), 'A secret');
  assert.doesNotMatch(await page.locator('main').textContent(), /mine|theirs/);
});

scenario('Back brings back no old value, in a form or in a filter', async (world) => {
  const { server, page } = world;
  const { stored, meddle } = await begin(world, { max_usd: 5 });
  await page.goto('/ui/agents/payer/settings');
  await page.getByLabel('Dollars').fill('50');
  await button(page, 'Save').click();
  await seesVersion(page, 2);
  await page.getByRole('link', { name: 'History' }).click();
  await page.waitForURL(/history/);
  await meddle({ max_usd: 1 });
  await page.goBack();
  await seesVersion(page, 3);
  await page.getByLabel('Description').fill('Pays');
  await button(page, 'Save').click();
  await seesVersion(page, 4);
  assert.equal((await stored()).max_usd, 1);

  await server.run({ agent: 'payer' });
  await page.goto('/');
  await page.getByLabel('Agent', { exact: true }).selectOption('payer');
  await page.waitForURL(/agent=/);
  await page.goBack();
  await page.locator('#connection[data-state=Live]').waitFor();
  assert.equal(await page.getByLabel('Agent', { exact: true }).inputValue(), '');
});

scenario("a tab never acts in the project of another tab's key", async (world) => {
  const { server, page, context } = world;
  const other = await server.call('POST /projects', { name: 'Staging' });
  const otherKey = other.api_key;
  await signIn(page);
  await page.goto('/ui/keys');
  await sees(page.locator('#project'), 'default');
  await page.getByLabel('Name').fill('first');
  await button(page, 'Create key').click();
  await sees(page, /^rel_/);

  const second = await context.newPage();
  await signIn(second, otherKey);
  await sees(second.locator('#project'), 'Staging');
  await page.bringToFront();
  await sees(page.locator('#session-lost'), 'Another tab has signed in');
  assert.doesNotMatch(await page.locator('main').textContent(), /rel_/);
  await page.getByLabel('Name').fill('stray');
  await button(page, 'Create key').click();
  await sees(page.locator('#new-key'), 'can change nothing');
  const { keys } = await server.call('GET /keys', undefined, { 'X-Reliant-Key': otherKey });
  assert.equal(keys.length, 1);

  await signIn(second);
  await page.bringToFront();
  await page.locator('#session-lost').waitFor({ state: 'hidden' });
  await button(page, 'Create key').click();
  await sees(page.getByRole('table'), 'stray');
});

scenario('an old secret is not shown after a failure or a sign-out', async (world) => {
  const { page, context } = world;
  await signIn(page);
  await page.goto('/ui/keys');
  const shown = () => page.locator('[data-shown]').textContent();
  const create = async () => {
    await page.getByLabel('Name').fill('night shift');
    await button(page, 'Create key').click();
    await sees(page, /^rel_/);
  };
  await create();
  await button(page, 'Create key').click();
  await sees(page.locator('#new-key .problem'), 'Name');
  assert.equal(await shown(), '');

  await create();
  await page.getByLabel('Name').fill('half typed');
  const second = await context.newPage();
  await second.goto('/');
  await button(second, 'Sign out').click();
  await sees(page.locator('#session-lost'), 'You are signed out');
  assert.equal(await shown(), '');
});

scenario('removing or renaming a tool leaves the other shadows usable', async (world) => {
  const { page } = world;
  const shadow_tools = ['gone', 'old'].map((name) => ({ name, policy: cap(5) }));
  const { stored } = await begin(world, { tools: ['gone', 'old', 'pay'].map(tool), shadow_tools });
  await page.goto('/ui/agents/payer/tool?name=gone');
  await confirm(page, 'Remove');
  await page.getByRole('link', { name: 'old', exact: true }).click();
  await page.getByLabel('Name', { exact: true }).fill('new');
  await button(page, 'Save').click();
  await page.getByRole('link', { name: 'pay', exact: true }).click();
  await page.locator('[name=policy]').fill(JSON.stringify(cap(9)));
  await button(page, 'Try in shadow').click();
  await seesVersion(page, 4);
  assert.deepEqual((await stored()).shadow_tools, [
    { name: 'new', policy: cap(5) },
    { name: 'pay', policy: cap(9) },
  ]);
});

scenario('a cap that would halt runs asks first', async (world) => {
  const { server, page } = world;
  const { stored } = await begin(world, { budgets: [{ period: 'monthly', max_usd: 50 }] });
  const run = await server.run({ agent: 'payer', max_usd: 5 });
  await run.step({ type: 'llm_turn', cost_usd: 2 });
  await page.goto('/ui/agents/payer/settings');
  await page.locator('[name=budgets]').fill('[{"period": "monthly", "max_usd": 2}]');
  await button(page, 'Save').click();
  await answer(page, 'Cancel');

  await page.goto(`/ui/runs/${run.id}`);
  await button(page, 'Change the caps').click();
  await page.getByLabel('Dollars').fill('1');
  await button(page, 'Save').click();
  await answer(page, 'Cancel');
  assert.equal((await stored()).version, 1);
  assert.equal((await server.call(`GET /agent-runs/${run.id}`)).status, 'running');
  await button(page, 'Save').click();
  await answer(page, 'Save and halt');
  await sees(page, 'Halted at its cap on spend');
});

scenario('a stale form of caps says so, and then applies what it shows', async (world) => {
  const { server, page } = world;
  await begin(world, { max_usd: 5 });
  const run = await server.run({ agent: 'payer' });
  const dollars = async () => (await server.call(`GET /agent-runs/${run.id}`)).budget.max_usd;
  await page.goto(`/ui/runs/${run.id}`);
  await run.post('budget', { max_usd: 7 });
  await sees(page, 'of $7.00');
  await button(page, 'Change the caps').click();
  assert.equal(await page.getByLabel('Dollars').inputValue(), '7');
  await run.post('budget', { max_usd: 1 });
  await seesStale(page);
  await button(page, 'Save').click();
  await sees(page, 'Someone has changed this since you opened it');
  assert.equal(await dollars(), 1);
  await button(page, 'Replace their change').click();
  await sees(page, 'Saved.');
  assert.equal(await dollars(), 7);
});

scenario('Promote, Discard and Revive act only on the version that was shown', async (world) => {
  const { page } = world;
  const shadow = (limit) => ({ shadow_tools: [{ name: 'pay', policy: cap(limit) }] });
  const settings = { tools: [tool('pay')], kill_switch: true, ...shadow(1) };
  const { stored, meddle } = await begin(world, settings);
  await page.goto('/ui/agents/payer/shadow');
  for (const [at, action] of ['Promote', 'Discard', 'Revive agent'].entries()) {
    await page.reload();
    await button(page.getByRole('main'), action).click();
    const theirs = await meddle(shadow(9000 + at));
    await seesVersion(page, theirs.version);
    await answer(page, action);
    await sees(page, 'Someone has changed this since the page showed it');
    assert.equal((await stored()).version, theirs.version, action);
  }
});
