// From an agent's traffic to enforced rules, with no typing.

import assert from 'node:assert/strict';
import { button, confirm, scenario, sees, seesVersion, signIn } from '../support/browser.js';

const ODD_NAME = '<img src=x onerror=alert(1)>\u202e';

/** An agent with no rules, whose runs each look up an order and refund it. */
async function shop(server) {
  await server.call('POST /agents', { name: 'shop' });
  for (let number = 0; number < 6; number++) {
    const [run, order] = [await server.run({ agent: 'shop' }), { order_id: `o_${number}` }];
    await run.step({ type: 'tool_call', tool_name: 'look_up', input: order, output: order });
    await run.step({ type: 'tool_call', tool_name: 'refund', input: { ...order, amount: 50 } });
    await run.step({ type: 'tool_call', tool_name: ODD_NAME, input: {} });
  }
}

scenario('suggested rules are replayed, shadowed and enforced', async ({ server, page }) => {
  await shop(server);
  const refund = async () =>
    (await server.run({ agent: 'shop' })).guard('refund', { order_id: 'o_9', amount: 5000 });
  await signIn(page);
  await page.goto('/ui/agents/shop');
  await sees(page.locator('#tools-in-use tr', { hasText: 'refund' }), '6 calls');

  await page.getByRole('link', { name: 'Suggest rules' }).click();
  await sees(page, 'amount must be at most 200.');
  await sees(page, 'Supported by 6 calls, would have stopped 0');
  await sees(page, '<img src=x onerror=alert(1)>\\u{202e}');
  await button(page, 'Replay').click();
  await sees(page, 'None of 18 calls would change');

  await button(page, 'Try in shadow').click();
  await sees(page, 'The rules are in shadow');
  const shadowed = await server.call('GET /agents/shop');
  assert.deepEqual([shadowed.tools.length, shadowed.shadow_tools.length], [0, 3]);
  assert.equal((await refund()).decision, 'allow');

  await confirm(page, 'Enforce');
  await sees(page, 'Saved.');
  await sees(page, 'if amount is over 200');
  assert.equal(await page.locator('#tools-in-use').count(), 0);
  assert.equal((await server.call('GET /agents/shop')).shadow_tools, null);
  assert.equal((await refund()).decision, 'escalate');
});

scenario('a suggestion replaces no rule that was saved since', async ({ server, page }) => {
  await shop(server);
  await signIn(page);
  await page.goto('/ui/agents/shop/suggest');
  await sees(page, 'from 18 calls in 6 runs');
  const tools = [{ name: 'refund', args_schema: {}, requires_approval: true }];
  await server.call('PATCH /agents/shop', { tools });
  await seesVersion(page, 2);
  await confirm(page, 'Enforce');
  await sees(page, 'Someone has changed this agent');
  assert.equal((await server.call('GET /agents/shop')).tools.length, 1);
});
