// An agent's `redact`, in its forms and on the pages of its runs.

import assert from 'node:assert/strict';
import { button, scenario, sees, seesVersion, signIn } from '../support/browser.js';

const SSN = '078-05-1120';

scenario('redaction is set and kept, and only an open approval shows the value', async (world) => {
  const { server, page } = world;
  const redact = { fields: ['ssn'], kinds: ['secret'] };
  await server.call('POST /agents', { name: 'clerk', unknown_tools: 'escalate' });
  await signIn(page);
  await page.goto('/ui/agents/clerk/settings');
  await page.locator('[name=redact]').fill(JSON.stringify(redact));
  await button(page, 'Save').click();
  await seesVersion(page, 2);
  assert.deepEqual(JSON.parse(await page.locator('[name=redact]').inputValue()), redact);
  await page.getByLabel('Description').fill('Files');
  await button(page, 'Save').click();
  await seesVersion(page, 3);
  await page.goto('/ui/agents/clerk');
  await sees(page.locator('aside'), 'ssn, secret');

  const run = await server.run({ agent: 'clerk' });
  const { approval_id: id } = await run.guard('file', { ssn: SSN });
  const hidesIt = async (path) => {
    await page.goto(path);
    await sees(page, '[redacted]');
    assert(!(await page.content()).includes(SSN), path);
  };
  await hidesIt(`/ui/runs/${run.id}`);
  await hidesIt(`/ui/runs/${run.id}/steps/0`);
  await page.goto(`/ui/approvals/${id}`);
  await sees(page.locator('#call'), SSN);
  await button(page, 'Deny').click();
  await page.locator('#outcome').waitFor();
  await hidesIt(`/ui/approvals/${id}`);

  const edited = await run.guard('file', { ssn: SSN, copies: 9 });
  const args = { ssn: SSN, copies: 1 };
  await server.call(`POST /agent-approvals/${edited.approval_id}/approve`, { args });
  await hidesIt(`/ui/runs/${run.id}`);
  await sees(page, 'Edited to {"ssn": "[redacted]", "copies": 1}');

  await page.goto('/ui/agents/clerk/settings');
  await page.getByLabel('Unregistered tools').selectOption('block');
  await button(page, 'Replay').click();
  await sees(page, '2 not judged');
});
