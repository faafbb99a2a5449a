// People who sign in through a real OpenID Connect provider.

import assert from 'node:assert/strict';
import { button, confirm, download, scenario, sees, signIn } from '../support/browser.js';
import { CLIENT, Provider, newKey } from '../support/provider.js';
import { until } from '../support/server.js';

const ACCOUNTS = {
  ann: { name: 'Ann', email: 'Ann@example.com', email_verified: true, groups: ['finance'] },
  kim: { name: 'Kim', email: 'kim@example.com', email_verified: true, groups: [] },
  // Anyone can type an address into their profile.
  eve: { name: 'Kim', email: 'kim@example.com', email_verified: false, groups: ['guests'] },
};

const FINANCE = '[people.finance]\nrole = "approver"\ngroups = ["finance"]\n';
const MAPPING = `${FINANCE}[people.owners]
  role = "admin"
  addresses = ["kim@example.com"]
  projects = ["default", "shop"]`;

function withProvider(name, play) {
  scenario(name, async (world) => {
    const provider = await new Provider().start(`${world.server.publicUrl}/sign-in/callback`);
    provider.accounts = structuredClone(ACCOUNTS);
    const restart = (rest = MAPPING) =>
      world.server.restartWith(`oidc_issuer = "${provider.url}"
        oidc_client_id = "${CLIENT.client_id}"
        oidc_client_secret = "${CLIENT.client_secret}"
        ${rest}`);
    try {
      await restart();
      await play({ ...world, provider, restart });
    } finally {
      provider.stop();
    }
  });
}

/** Goes as far as the provider's form, which has forgotten whoever was there before. */
async function begin(page, path = '/sign-in') {
  await page.context().clearCookies({ domain: '127.0.0.2' });
  await page.goto(path);
  await page.getByRole('link', { name: 'Continue with 127.0.0.2' }).click();
}

async function signInAs(page, login, path) {
  await begin(page, path);
  await page.getByLabel('Login').fill(login);
  await button(page, 'Continue').click();
}

const isIn = (page) => page.locator('#connection[data-state=Live]').waitFor();

async function isOut(page) {
  await page.goto('/');
  await page.waitForURL('/sign-in');
}

withProvider('an approver decides and kills, and the audit log names her', async (world) => {
  const { server, page, restart } = world;
  await server.call('POST /agents', { name: 'support', unknown_tools: 'escalate' });
  const run = await server.run({ agent: 'support' });
  const { approval_id: id } = await run.guard('refund', { amount: 5 });
  await signInAs(page, 'ann', `/ui/approvals/${id}`);
  await isIn(page);
  assert.equal(new URL(page.url()).pathname, `/ui/approvals/${id}`);
  await sees(page.locator('.account'), 'ann@example.com');

  await restart();
  await page.reload();
  await button(page, 'Approve').click();
  const read = () => server.call(`GET /agent-runs/${run.id}/approvals/${id}`);
  await until(async () => (await read()).decided_by === 'ann@example.com');
  await page.goto('/ui/agents/support');
  await confirm(page, 'Kill agent');
  await sees(page, 'The kill switch is on');
  assert.equal(await button(page, 'Revive agent').count(), 0);
  await page.goto('/ui/agents/support/history');
  await sees(page.getByRole('main'), 'ann@example.com');
  const { versions } = await server.call('GET /agents/support/versions');
  assert.deepEqual([versions[0].person, versions[1].person], ['ann@example.com', null]);
  assert.equal((await page.goto('/ui/audit')).status(), 403);
  await button(page, 'Sign out').click();
  await page.waitForURL('/sign-in');

  await signInAs(page, 'kim', '/ui/audit?by=ann@example.com');
  await sees(page.getByRole('table'), 'Agent killed');
  const file = await download(page, 'Export CSV');
  assert.match(file.name, /\.csv$/);
  const rows = file.text.trim().split('\r\n');
  assert.deepEqual(
    rows.slice(1).map((row) => JSON.parse(`[${row}]`).slice(1, 3).join(' ')),
    ['session.started', 'approval.approved', 'agent.killed', 'session.ended'].map(
      (action) => `${action} ann@example.com`,
    ),
  );
});

withProvider('a person chooses a project, and has what the mapping gives now', async (world) => {
  const { server, page, provider, restart } = world;
  const shop = { 'X-Reliant-Key': (await server.call('POST /projects', { name: 'shop' })).api_key };
  await server.call('POST /agents', { name: 'packer' }, shop);
  await signInAs(page, 'kim', '/ui/agents/packer');
  await sees(page, 'another of your projects');
  await page.getByLabel('Project', { exact: true }).selectOption({ label: 'shop' });
  await button(page, 'Kill agent').waitFor();

  const asViewer = MAPPING.replace('"admin"', '"viewer"');
  await restart(asViewer);
  await page.reload();
  await sees(page.locator('.account'), 'viewer');
  assert.equal(await button(page, 'Kill agent').count(), 0);
  await page.goto('about:blank');
  await restart(FINANCE);
  await isOut(page);

  // What the provider says at a later sign-in holds for her earlier session too.
  await signInAs(page, 'ann');
  await isIn(page);
  provider.accounts.ann.groups = [];
  await signInAs(page, 'ann');
  await sees(page, 'has no role here');
  await isOut(page);

  provider.accounts.ann.groups = ['finance'];
  await signInAs(page, 'ann');
  await isIn(page);
  await page.goto('about:blank');
  await restart(`session_lifetime = "1ms"\n${FINANCE}`);
  await isOut(page);
});

withProvider('no one gets in unmapped, unverified or with a wrong token', async (world) => {
  const { server, page, provider } = world;
  for (const [login, why] of [
    ['nobody', 'has no role here'],
    ['eve', 'has not verified'],
  ]) {
    await signInAs(page, login);
    await sees(page, why);
  }
  await begin(page);
  await button(page, 'Cancel').click();
  await sees(page, 'access_denied');
  for (const [spoil, why] of [
    [{ nonce: 'another' }, /not valid.*nonce/],
    [{ aud: 'another' }, /not valid.*audiences/],
    [{ azp: 'another' }, /not valid.*another client/],
    [{ iss: 'http://127.0.0.3' }, /not valid.*issuer/],
    [{ exp: 1_700_000_000 }, /not valid.*expired/],
    [{ key: newKey() }, /not valid.*Crypto/],
    [{ sub: 'ann' }, /expected `?ann/],
  ]) {
    provider.spoil = spoil;
    await signInAs(page, 'kim');
    await sees(page, why);
  }
  await isOut(page);
  assert.deepEqual((await server.call('GET /audit?action=session.started')).entries, []);

  provider.spoil = {};
  provider.renew({ claimsInToken: true });
  await signInAs(page, 'ann', `/sign-in?next=${encodeURIComponent(`${provider.url}/`)}`);
  await isIn(page);
  assert.equal(page.url(), `${server.publicUrl}/`);
});

withProvider('a sign-in works once, and only in the browser that began it', async (world) => {
  const { server, page, context, site, provider, restart } = world;
  /** Signs in at the provider, and gives the way back without taking it. */
  const wayBack = async () => {
    await begin(page);
    await page.getByLabel('Login').waitFor();
    let [url, options] = [page.url(), { method: 'POST', form: { login: 'kim' } }];
    for (; !url.startsWith(server.publicUrl); options = {}) {
      const answer = await context.request.fetch(url, { ...options, maxRedirects: 0 });
      url = new URL(answer.headers().location, provider.url).href;
    }
    return new URL(url);
  };
  const isRefused = async (where, url, why) => {
    assert.equal((await where.goto(url.href)).status(), 401);
    await sees(where, why);
  };
  const [first, second] = [await wayBack(), await wayBack()];
  const other = await context.browser().newPage(site);
  await begin(other);
  await other.getByLabel('Login').waitFor();
  await isRefused(other, first, 'not begun in this browser');
  await other.close();

  const crossed = new URL(first);
  crossed.searchParams.set('code', second.searchParams.get('code'));
  await isRefused(page, crossed, 'invalid_grant');
  for (let stranger = 0; stranger < 50; stranger++) {
    assert.equal((await fetch(`${server.url}/sign-in/start`, { redirect: 'manual' })).status, 303);
  }
  await page.goto(first.href);
  await isIn(page);
  await button(page, 'Sign out').click();
  await page.waitForURL('/sign-in');
  await isRefused(page, first, 'already been used');

  provider.isDown = true;
  await restart();
  await isRefused(page, first, 'has lapsed');
  await begin(page);
  await sees(page, 'the identity provider cannot be used');
  await signIn(page);
});

withProvider('two people of a group must agree, and each counts once', async (world) => {
  const { server, page, provider } = world;
  provider.accounts.bob = { email: 'bob@example.com', email_verified: true, groups: ['finance'] };
  const quorum = { approvers: ['group:finance'], approvals_needed: 2 };
  const pay = { name: 'pay', args_schema: {}, requires_approval: true, ...quorum };
  await server.call('POST /agents', { name: 'payer', tools: [pay] });
  const run = await server.run({ agent: 'payer' });
  const { approval_id: id } = await run.guard('pay', { amount: 5 });
  const approveAs = async (login, outcome) => {
    await signInAs(page, login, `/sign-in?next=/ui/approvals/${id}`);
    await button(page, 'Approve').click();
    await sees(page, outcome);
  };
  await signInAs(page, 'kim', `/sign-in?next=/ui/approvals/${id}`);
  await sees(page.locator('#would-not-count'), 'is not among');
  await button(page, 'Approve').click();
  await sees(page.locator('#decision'), 'is not among');
  await approveAs('ann', 'You have approved');
  await signInAs(page, 'ann', `/sign-in?next=/ui/approvals/${id}`);
  await sees(page, '1 of 2 given');
  assert.equal(await button(page, 'Approve').count(), 0);
  await approveAs('bob', 'Not yet taken by the agent');
  const { approvals } = await server.call(`GET /agent-approvals/${id}`);
  assert.deepEqual(
    approvals.map(({ by }) => by),
    ['ann@example.com', 'bob@example.com'],
  );
});

scenario('the audit page and its export keep the same entries', async ({ server, page }) => {
  for (const name of ['support', 'packer']) {
    await server.call('POST /agents', { name });
    await server.call(`PATCH /agents/${name}`, { kill_switch: true });
  }
  const exported = async () => {
    const lines = (await download(page, 'Export JSON Lines')).text.split('\n');
    return lines.filter(Boolean).map((line) => JSON.parse(line));
  };
  await signIn(page);
  await page.getByRole('link', { name: 'Audit' }).click();
  await page.getByLabel('Action').selectOption('agent.killed');
  await sees(page, '1–2 of 2');
  await page.getByLabel('Agent', { exact: true }).selectOption({ label: 'packer' });
  await sees(page, '1–1 of 1');
  assert.deepEqual(
    (await exported()).map(({ action, agent }) => [action, agent]),
    [['agent.killed', 'packer']],
  );
  await page.getByLabel('Before').fill('2020-01-01');
  await button(page, 'Filter').click();
  await sees(page, 'No entries match');
  assert.deepEqual(await exported(), []);
});
