// An agent's life: from an empty server, through shadows and history, to its deletion.

import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { button, confirm, scenario, sees, seesVersion, signIn } from '../support/browser.js';
import { ADMIN_KEY } from '../support/server.js';

const cap = (limit) => ({ max_value: { field: 'amount', limit } });

async function payer({ server, page }, settings) {
  const tools = [{ name: 'pay', args_schema: {}, policy: cap(500) }];
  await server.call('POST /agents', { name: 'payer', tools, ...settings });
  await signIn(page);
  return server.run({ agent: 'payer' });
}

scenario('an empty server leads to a first guarded call', async ({ server, page }) => {
  await signIn(page);
  const commands = (await page.locator('.recipe pre').allTextContents()).join('\n');
  assert(commands.includes(server.publicUrl), commands);
  await button(page, 'Send an example call').click();
  await sees(page.locator('#call'), 'max_value');
  await button(page, 'Approve').click();
  await page.locator('#outcome').waitFor();

  const script = commands.replace(server.publicUrl, server.url);
  const env = { PATH: process.env.PATH, CHECKREIN_KEY: ADMIN_KEY };
  assert.match(execFileSync('sh', ['-c', script], { env }).toString(), /"decision":"escalate"/);
});

scenario('an agent is created, renamed, deleted and brought back', async ({ server, page }) => {
  await server.call('POST /agents', { name: 'taken', max_usd: 1 });
  const names = async () => (await server.call('GET /agents')).agents.map(({ name }) => name);
  await signIn(page);
  await page.goto('/ui/agents');
  await page.getByRole('link', { name: 'New agent' }).click();
  await page.getByLabel('Name').fill('taken');
  await button(page, 'Create agent').click();
  await sees(page, 'There is an agent with this name already');
  assert.equal((await server.call('GET /agents/taken')).max_usd, 1);
  await page.getByLabel('Name').fill('new');
  await button(page, 'Create agent').click();
  await sees(page, 'Send its first call');

  await page.getByRole('link', { name: 'Settings' }).click();
  await page.getByLabel('Name', { exact: true }).fill('better');
  await button(page, 'Save').click();
  await button(page.getByRole('dialog'), 'Rename').click();
  await seesVersion(page, 2);
  assert.deepEqual(await names(), ['better', 'taken']);

  await confirm(page, 'Delete agent');
  await page.getByRole('link', { name: 'Its versions' }).click();
  assert.deepEqual(await names(), ['taken']);
  await page.locator('#version-2').getByRole('link', { name: 'Restore' }).click();
  await confirm(page, 'Restore');
  await seesVersion(page, 4);
  assert.deepEqual(await names(), ['better', 'taken']);
});

scenario('history shows all of a change, and restores any version', async (world) => {
  const { server, page } = world;
  const long = `${'It pays. '.repeat(200)}The end.`;
  const rules = Array.from({ length: 40 }, (_, at) => `# line ${at}`);
  const bundle = () => `${rules.join('\n')}\ndefault_action: allow\nrules: []`;
  await payer(world, { description: long, bundle: bundle() });
  const first = await server.call('GET /agents/payer');
  [rules[2], rules[37]] = ['# early', '# late'];
  await server.call('PATCH /agents/payer', { description: 'Short', bundle: bundle(), tools: [] });
  await server.call('PATCH /agents/payer', { kill_switch: true });
  await page.goto('/ui/agents/payer/history');
  const removed = await page.locator('#version-2 del').allTextContents();
  assert(removed.includes(long));
  assert.deepEqual(removed.filter((line) => line.startsWith('#')), ['# line 2', '# line 37']);

  await page.locator('#version-1').getByRole('link', { name: 'Restore' }).click();
  await sees(page.locator('.diff ins'), '"limit": 500');
  await button(page, 'Restore').click();
  await server.call('PATCH /agents/payer', { max_steps: 3 });
  await button(page.getByRole('dialog'), 'Restore').click();
  await sees(page, 'Someone has changed this since the page showed it');
  await sees(page.locator('.changes'), 'max_steps');
  await confirm(page, 'Restore');
  await seesVersion(page, 5);
  const now = await server.call('GET /agents/payer');
  assert.deepEqual(now, { ...first, kill_switch: true, version: 5, updated_at: now.updated_at });
});

scenario('a shadow lists its disagreements, and is promoted', async (world) => {
  const { server, page } = world;
  const run = await payer(world, { shadow_tools: [{ name: 'pay', policy: cap(100) }] });
  for (let amount = 100; amount < 128; amount++) await run.guard('pay', { amount });
  await page.goto('/ui/agents/payer/shadow');
  assert.deepEqual(await page.locator('#trial :is(del, ins)').allTextContents(), ['500', '100']);
  const listed = () => page.locator('#disagreements .json').allTextContents();
  assert.equal((await listed())[0], '{"amount": 127}');
  await page.getByRole('link', { name: 'Older' }).click();
  await page.waitForURL(/page=2/);
  assert.deepEqual(await listed(), ['{"amount": 102}', '{"amount": 101}']);

  await confirm(page, 'Promote');
  await sees(page, 'Nothing is in shadow');
  assert.equal((await run.guard('pay', { amount: 101 })).decision, 'block');
  await run.post('end', {});
  await server.call(`DELETE /agent-runs/${run.id}`);
  await sees(page, 'No disagreements');
});

scenario('a shadow ends when its field is saved, or when it is discarded', async (world) => {
  const { server, page } = world;
  // A suggestion's shadow repeats the fields that it leaves as they are.
  const shadow_tools = [{ name: 'pay', args_schema: {}, description: null, policy: cap(100) }];
  await payer(world, { shadow_tools, shadow_policies: [], shadow_bundle: 'rules: []' });
  const shadows = async () => {
    const agent = await server.call('GET /agents/payer');
    return Object.keys(agent).filter((field) => field.startsWith('shadow_') && agent[field]);
  };
  await page.goto('/ui/agents/payer/tool?name=pay');
  await page.locator('[name=policy]').fill(JSON.stringify(cap(100)));
  await button(page, 'Save').click();
  await sees(page, 'no longer tried in shadow');
  await page.goto('/ui/agents/payer/bundle');
  await page.locator('[name=bundle]').fill('rules: []');
  await button(page, 'Save').click();
  await seesVersion(page, 3);
  assert.deepEqual(await shadows(), ['shadow_policies']);
  await page.goto('/ui/agents/payer/shadow');
  await confirm(page, 'Discard');
  await seesVersion(page, 4);
  assert.deepEqual(await shadows(), []);
});

scenario('a replay lists every change, and can be filtered', async (world) => {
  const { server, page } = world;
  const run = await payer(world);
  const items = Array.from({ length: 130 }, (_, at) => ({
    run_id: run.id,
    step: { type: 'tool_call', tool_name: at === 129 ? 'rare' : 'common', input: {} },
  }));
  await server.call('POST /agent-runs/batch', { items });
  await page.goto('/ui/agents/payer/settings');
  await page.getByLabel('Unregistered tools').selectOption('block');
  await button(page, 'Replay').click();
  await sees(page, '100 of 130 changes listed');
  await button(page, 'Show more').click();
  await sees(page, '130 of 130 changes listed');
  await page.getByLabel('Tool, rule or reason').fill('RARE');
  await page.keyboard.press('Enter');
  await sees(page, '1 of 1 change listed');
  await page.getByLabel('New decision').selectOption('allow');
  await sees(page, '0 of 0 changes listed');
});
