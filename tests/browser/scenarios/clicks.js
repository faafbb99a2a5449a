// No action is reached by a click that comes before its control could have been seen.

import assert from 'node:assert/strict';
import { button, clickTwice, middleOf, scenario, seesStale, signIn } from '../support/browser.js';

async function waitingCall({ server, page }) {
  await server.call('POST /agents', { name: 'payer', unknown_tools: 'escalate' });
  const run = await server.run({ agent: 'payer' });
  const { approval_id: id } = await run.guard('pay', { amount: 900 });
  await signIn(page);
  return { id, run, status: async () => (await server.call(`GET /agent-approvals/${id}`)).status };
}

/** Stops the page's timers, so that every later click comes too soon however slow the machine is. */
async function freeze(page) {
  await page.clock.install();
  await page.clock.pauseAt(Date.now() + 60_000);
}

/** The requests from now on that could change something. */
function writes(page) {
  const sent = [];
  page.on('request', (request) => request.method() === 'GET' || sent.push(request.url()));
  return sent;
}

scenario('the click after the one that opened a page decides nothing', async (world) => {
  const { page } = world;
  const { id, status } = await waitingCall(world);
  await freeze(page);
  await page.goto('/ui/approvals');
  const sent = writes(page);
  await page.locator('[data-row]').click();
  await page.waitForURL(`/ui/approvals/${id}`);
  for (const name of ['Deny', 'Approve', 'Sign out']) {
    await clickTwice(page, await middleOf(button(page, name)), 0);
  }
  await page.clock.resume();
  await button(page, 'Deny').click({ trial: true });
  assert.deepEqual([sent, await status()], [[], 'pending']);

  await button(page, 'Deny').click();
  await page.locator('#outcome').waitFor();
  assert.equal(await status(), 'denied');
});

scenario('a question is not answered by the click after the one that asked it', async (world) => {
  const { page } = world;
  await waitingCall(world);
  await page.clock.install();
  await page.goto('/ui/agents/payer');
  await button(page, 'Kill agent').click({ trial: true });
  await page.clock.pauseAt(Date.now() + 60_000);
  const sent = writes(page);
  await button(page, 'Kill agent').click();
  const yes = button(page.getByRole('dialog'), 'Kill agent');
  await clickTwice(page, await middleOf(yes), 0);
  await page.clock.resume();
  // The system counts a slow double click as one too.
  await yes.and(page.locator(':not([aria-disabled])')).dispatchEvent('click', { detail: 2 });
  assert(await yes.isVisible());
  assert.deepEqual(sent, []);
});

scenario('a double click on Save accepts no warning', async ({ server, page }) => {
  await server.call('POST /agents', { name: 'payer', max_usd: 5 });
  await signIn(page);
  await page.clock.install();
  await page.goto('/ui/agents/payer/settings');
  await page.getByLabel('Dollars').fill('9');
  await server.call('PATCH /agents/payer', { max_usd: 1 });
  await seesStale(page);
  await button(page, 'Save').click({ trial: true });
  await page.clock.pauseAt(Date.now() + 60_000);
  await clickTwice(page, await middleOf(button(page, 'Save')));
  const replace = button(page, 'Replace their change');
  await replace.waitFor();
  const sent = writes(page);
  await clickTwice(page, await middleOf(replace), 0);
  await page.clock.resume();
  await replace.click({ trial: true });
  assert.deepEqual(sent, []);
  assert.equal((await server.call('GET /agents/payer')).max_usd, 1);
});

scenario('a button that a live update puts under the pointer waits too', async (world) => {
  const { server, page } = world;
  await waitingCall(world);
  await page.clock.install();
  await page.goto('/ui/agents/payer');
  await button(page, 'Kill agent').click({ trial: true });
  await page.clock.pauseAt(Date.now() + 60_000);
  await server.call('PATCH /agents/payer', { kill_switch: true });
  await button(page, 'Revive agent').waitFor();
  await clickTwice(page, await middleOf(button(page, 'Revive agent')), 0);
  assert.equal(await page.getByRole('dialog').count(), 0);
  assert(await button(page, 'Sign out').isEnabled(), 'what has not changed stays usable');
});
