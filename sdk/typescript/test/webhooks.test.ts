import assert from 'node:assert/strict';
import { EventEmitter, once } from 'node:events';
import { test } from 'node:test';
import { parseWebhook, verifyWebhookSignature } from 'checkrein';
import { Webhook } from 'standardwebhooks';
import { serve, startWorld } from './support/world.js';

const { startRun } = await startWorld();
const SECRET = `whsec_${Buffer.from('thirty-two bytes of a secret key').toString('base64')}`;

test("the server's webhooks verify, here and with the standard's own package", async () => {
  for (const webhookSecret of [SECRET, 'sécret', 'whsec_not base64', 'whsec_YWJjZA', 'whsec_']) {
    const received = new EventEmitter();
    const approvalWebhookUrl = await serve((request, body, response) => {
      received.emit('hook', body, request.headers);
      response.end();
    });
    const delivery = once(received, 'hook');
    const run = await startRun({ approvalWebhookUrl, webhookSecret });
    await run.guardTool('refund', { amount: 9007199254740993n });
    const [body, headers] = await delivery;
    const event = parseWebhook(body, headers, webhookSecret);
    assert(event?.event === 'agent.approval_requested', webhookSecret);
    assert.equal(event.approval.args.amount, 9007199254740993n);
    assert.equal(parseWebhook(`${body} `, headers, webhookSecret), null);
    assert.equal(parseWebhook(body, headers, `${webhookSecret}x`), null);
    if (webhookSecret === SECRET) assert(new Webhook(SECRET).verify(body, headers));
  }
});

function signed(secondsAgo = 0) {
  const time = new Date(Date.now() - secondsAgo * 1000);
  return {
    'Webhook-Id': 'one',
    'Webhook-Timestamp': String(Math.floor(time.getTime() / 1000)),
    'Webhook-Signature': new Webhook(SECRET).sign('one', time, '{}'),
  };
}

test('a delivery that is old, or whose id or time was changed, does not verify', () => {
  const verifies = (headers: Parameters<typeof parseWebhook>[1]) =>
    verifyWebhookSignature('{}', headers, SECRET);
  const fresh = signed();
  const rotated = { ...fresh, 'Webhook-Signature': `v1,old ${fresh['Webhook-Signature']}` };
  for (const headers of [fresh, new Headers(fresh), signed(200), rotated])
    assert(verifies(headers));
  for (const headers of [
    signed(400),
    signed(-400),
    { ...fresh, 'Webhook-Id': 'two' },
    { ...signed(400), 'Webhook-Timestamp': fresh['Webhook-Timestamp'] },
    { ...fresh, 'Webhook-Timestamp': 'now' },
    { ...fresh, 'Webhook-Signature': 'é'.repeat(47) },
    { ...fresh, 'Webhook-Signature': undefined },
    {},
  ]) {
    assert(!verifies(headers));
  }
  assert.throws(() => verifies('sha256=00' as never), /all of the request's headers/);
  assert.throws(() => verifyWebhookSignature('{}', fresh, ''), /secret is empty/);
});
