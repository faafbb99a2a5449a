// A call that needs two approvers.

import assert from 'node:assert/strict';
import { button, scenario, sees, signIn } from '../support/browser.js';

scenario('an approver sees who has signed, and approves no edit unseen', async (world) => {
  const { server, page } = world;
  const approvers = ['ana', 'bo', 'cy'];
  const pay = { name: 'pay', args_schema: {}, requires_approval: true, approvals_needed: 2 };
  await server.call('POST /agents', { name: 'payer', tools: [{ ...pay, approvers }] });
  const keyOf = async (name) => (await server.call('POST /keys', { name, role: 'approver' })).key;
  const run = await server.run({ agent: 'payer' });
  const { approval_id: id } = await run.guard('pay', { amount: 5 });
  const read = () => server.call(`GET /agent-approvals/${id}`);

  await signIn(page, await keyOf('ana'));
  await page.goto(`/ui/approvals/${id}`);
  await sees(page, '0 of 2 given');
  assert.equal(await page.locator('#would-not-count').count(), 0);
  await fetch(`${server.url}/agent-approvals/${id}/approve`, {
    method: 'POST',
    headers: { authorization: `Bearer ${await keyOf('bo')}`, 'content-type': 'application/json' },
    body: JSON.stringify({ args: { amount: 5000 } }),
  });
  await sees(page, '1 of 2 given');
  await button(page, 'Approve').click();
  await sees(page, 'came too late');
  assert.equal((await read()).status, 'pending');

  await page.reload();
  await page.getByText('Edit the arguments').click();
  await page.locator('[name=args]').fill('{"amount": 50}');
  await button(page, 'Approve as edited').click();
  await sees(page, 'You have approved');
  const { approvals, edited_args } = await read();
  assert.deepEqual([approvals.map(({ by }) => by), edited_args], [['ana'], { amount: 50 }]);
  await button(page, 'Deny').click();
  await page.locator('#outcome').waitFor();
  assert.equal((await read()).status, 'denied');
  assert.doesNotMatch(await page.locator('#call').textContent(), /Approved/);
});

scenario('the editor sets who must agree, and a late approver is told', async ({ server, page }) => {
  const pay = { name: 'pay', args_schema: {}, requires_approval: true };
  await server.call('POST /agents', { name: 'payer', tools: [pay] });
  await signIn(page);
  await page.goto('/ui/agents/payer/tool?name=pay');
  await page.getByLabel('Who may approve').fill('["ana", "bo"]');
  await page.getByLabel('Approvals needed').fill('3');
  await button(page, 'Save').click();
  await sees(page, 'names only 2');
  await page.getByLabel('Approvals needed').fill('2');
  await button(page, 'Save').click();
  await sees(page, 'Saved.');

  const run = await server.run({ agent: 'payer' });
  const { approval_id: id } = await run.guard('pay', { amount: 5 });
  await signIn(page, (await server.key('approver', 'ana')).key);
  await page.goto('/ui/approvals');
  await sees(page, 'waiting for 2 of ana, bo');
  await page.goto(`/ui/approvals/${id}`);
  // The denial lands between the click and its request.
  await page.route('**/approve', async (route) => {
    await server.call(`POST /agent-approvals/${id}/deny`, { decided_by: 'bo' });
    await route.continue();
  });
  await button(page, 'Approve').click();
  await sees(page, 'came too late: the call is already denied by bo');
});
