// The Spend page.

import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { button, PHONE, scenario, sees, signIn } from '../support/browser.js';

scenario('spend is charted and listed, with unpriced and estimated marked', async (world) => {
  const { server, page } = world;
  await server.call('PATCH /prices', { models: { house: { input: 1000, output: 1000 } } });
  await server.call('POST /agents', { name: 'shop' });
  const usage = { prompt_tokens: 900, completion_tokens: 100 };
  const turns = [
    ['ann', { model: 'house' }],
    ['ann', { model: 'house', estimated: true }],
    ['<b>bob</b>', { model: 'rare' }],
  ];
  for (const [subject, turn] of turns) {
    const run = await server.run({ agent: 'shop', subject });
    await run.step({ type: 'llm_turn', usage, ...turn });
  }
  await signIn(page);
  await page.getByRole('link', { name: 'Spend', exact: true }).click();
  await sees(page.locator('.chart figcaption'), '≥ $2.00');
  await page.getByRole('link', { name: 'By subject' }).click();
  await sees(page.locator('tbody tr').first(), 'ann $1.00 estimated');
  await sees(page.locator('tbody tr').last(), '<b>bob</b> 1 unpriced');
  assert.equal(await page.locator('.chart g').getAttribute('data-tip'), 'ann: $2.00');

  await page.setViewportSize(PHONE.viewport);
  const isCut = (cells) => cells.some((cell) => cell.scrollWidth > cell.clientWidth);
  assert.equal(await page.locator('td.main').evaluateAll(isCut), false, 'a phone shows each mark');

  await page.getByRole('link', { name: 'ann', exact: true }).click();
  await sees(page.locator('.stat', { hasText: 'Tokens' }), '2,000');
  const [download] = await Promise.all([
    page.waitForEvent('download'),
    button(page, 'Export CSV').click(),
  ]);
  const lines = readFileSync(await download.path(), 'utf8').trim().split('\r\n');
  assert.equal(lines.length, 2);
  assert.match(lines[1], /"ann","",2,2000,2,0,1,1$/);
});
