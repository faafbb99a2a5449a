// Adding a channel, testing it, mending it and sending a delivery again.

import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { button, confirm, scenario, sees, signIn } from '../support/browser.js';

scenario('a channel is added, tested, mended and deleted', async ({ server, page }) => {
  const paths = [];
  const receiver = createServer((request, response) => {
    paths.push(request.url);
    response.writeHead(request.url === '/good' ? 200 : 404).end();
  });
  await once(receiver.listen(0, '127.0.0.1').unref(), 'listening');
  const url = `http://127.0.0.1:${receiver.address().port}`;
  await server.call('POST /agents', { name: 'shop' });
  await signIn(page);
  await page.goto('/ui/channels');
  await page.getByRole('link', { name: 'Add Webhook' }).click();
  await page.fill('[name=name]', 'pager');
  await page.fill('[name=url]', `${url}/bad`);
  await page.fill('[name=secret]', 'hush');
  await page.fill('[name=agents]', ' shop \n');
  await page.getByLabel('An approval is about to expire').uncheck();
  await button(page, 'Create channel').click();
  await button(page, 'Send a test').click();
  await sees(page, 'the receiver answered HTTP 404');
  const made = await server.call('GET /channels/pager');
  assert.deepEqual([made.agents, made.events.length], [['shop'], 7]);

  await server.call('PATCH /agents/shop', { kill_switch: true });
  await sees(page, 'Failing: the receiver answered HTTP 404');
  await page.getByRole('link', { name: 'pager' }).click();
  await page.fill('[name=url]', `${url}/good`);
  await button(page, 'Save').click();
  await page.getByRole('link', { name: 'Deliveries' }).click();
  await sees(page.locator('.deliveries'), 'Delivered');
  await sees(page.locator('.deliveries'), 'Webhook pager');
  await page.locator('.deliveries summary').click();
  await Promise.all([once(receiver, 'request'), button(page, 'Send now').click()]);
  assert.deepEqual(paths.slice(-2), ['/good', '/good']);

  await page.goto('/ui/channels/pager');
  await page.fill('[name=budget_percent]', '50');
  await server.call('PATCH /channels/pager', { budget_percent: 90 });
  await button(page, 'Save').click();
  await sees(page, 'Someone has changed this channel');
  assert.equal((await server.call('GET /channels/pager')).budget_percent, 90);
  await page.fill('[name=budget_percent]', '80');
  await confirm(page, 'Delete');
  await sees(page, 'No channels yet');
});
