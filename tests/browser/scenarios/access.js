// Who gets in, what they may do, and what hostile text and other sites cannot.

import assert from 'node:assert/strict';
import { button, confirm, scenario, sees, signIn } from '../support/browser.js';
import { populate } from '../support/sample.js';
import { ADMIN_KEY } from '../support/server.js';

scenario('signing in leads back to the page that was asked for', async ({ page, context }) => {
  await page.goto('/ui/runs?status=halted');
  await page.getByLabel('API key').fill('rel_wrong');
  await button(page, 'Sign in').click();
  await sees(page, 'this key is unknown');

  await page.getByLabel('API key').fill(ADMIN_KEY);
  await page.keyboard.press('Enter');
  await page.waitForURL('/ui/runs?status=halted');
  await sees(page, 'No runs match');
  const [cookie] = await context.cookies();
  assert.deepEqual([cookie.httpOnly, cookie.sameSite], [true, 'Lax']);
  assert.equal(cookie.secure, page.url().startsWith('https:'));
  assert(!JSON.stringify(await context.storageState()).includes(ADMIN_KEY));

  await button(page, 'Sign out').click();
  await page.waitForURL('/sign-in');
  await context.addCookies([cookie]);
  await page.goto('/');
  await page.waitForURL('/sign-in');
});

scenario('a link signs in at once, and its key is in no URL afterwards', async ({ page }) => {
  const asked = [];
  page.on('request', (request) => asked.push(request.url()));
  await page.goto(`/sign-in?next=${encodeURIComponent('//localhost:1/')}#key=${ADMIN_KEY}`);
  await page.waitForURL('/');
  await sees(page, 'Send your first run');
  assert(!asked.some((url) => url.split('#')[0].includes(ADMIN_KEY)));
});

scenario('a new key is shown once, and revoking it ends its session', async (world) => {
  const { page, context, site } = world;
  await signIn(page);
  await page.goto('/ui/keys');
  await page.getByLabel('Name').fill('night shift');
  await page.getByRole('radio', { name: /^Approver/ }).check();
  await button(page, 'Create key').click();
  const key = await page.getByText(/^rel_/).textContent();

  const other = await context.browser().newPage(site);
  await signIn(other, key);
  await sees(other, 'approver key');
  await button(page.getByRole('row', { name: 'night shift' }), 'Revoke').click();
  await button(page.getByRole('dialog'), 'Revoke').click();
  await other.waitForURL(/sign-in/);
  await other.close();

  await page.reload();
  await confirm(page, 'Revoke');
  await sees(page.locator('#toast'), 'admin key');
  assert.equal(await page.getByText(key).count(), 0);
});

scenario('a key can be made for one agent, and to expire', async ({ server, page }) => {
  await server.call('POST /agents', { name: 'payer' });
  await signIn(page);
  await page.goto('/ui/keys');
  await page.getByLabel('Name').fill('proxy');
  await page.getByRole('radio', { name: /^Agent/ }).check();
  await page.getByLabel('Only for one agent').selectOption('payer');
  await page.getByLabel('Expires').fill('2999-01-01');
  await button(page, 'Create key').click();
  await sees(page.getByRole('row', { name: 'proxy' }), 'Only for payer');
  const [{ agent, expires_at }] = (await server.call('GET /keys')).keys;
  assert.deepEqual([agent, expires_at], ['payer', '2999-01-01T00:00:00.000Z']);
});

scenario('a viewer is offered no action, and is refused any', async ({ server, page }) => {
  const { keys, audit, channels, channel, mail, ...pages } = await populate(server);
  await signIn(page, (await server.key('viewer')).key);
  for (const path of Object.values(pages)) {
    assert.equal((await page.goto(path)).status(), 200, path);
    const actions = page.locator('[data-call], [data-acts]:not(#sign-out), #caps, [data-editor] :enabled:is(button, input, textarea)');
    assert.equal(await actions.count(), 0, path);
  }
  for (const path of [keys, audit, channels, channel, mail]) {
    assert.equal((await page.goto(path)).status(), 403, path);
  }

  const routes = [
    `POST ${pages.approval.replace('/ui/approvals', '/agent-approvals')}/approve`,
    `POST ${pages.run.replace('/ui/runs', '/agent-runs')}/halt`,
    'PATCH /agents/support',
    'POST /keys',
  ];
  const statuses = await page.evaluate(async (routes) => {
    const { call } = await import(new URL('api.js', document.scripts[0].src));
    return Promise.all(routes.map((route) => call(route, '{}').catch((error) => error.status)));
  }, routes);
  assert.deepEqual(statuses, [403, 403, 403, 403]);
});

scenario(
  'a page on another port of this host can do nothing',
  async ({ server, page, context }) => {
    await server.call('POST /agents', { name: 'support' });
    const run = await server.run({ agent: 'support' });
    await signIn(page);
    const elsewhere = await context.newPage();
    await elsewhere.goto(server.outside.url);
    const halt = `${server.publicUrl}/agent-runs/${run.id}/halt`;
    const sockets = await elsewhere.evaluate(async (halt) => {
      const post = { method: 'POST', credentials: 'include' };
      await fetch(halt, { ...post, mode: 'no-cors' }).catch(() => {});
      await fetch(halt, { ...post, headers: { 'X-Checkrein-Proof': '' } }).catch(() => {});
      const tryOpen = (path) =>
        new Promise((resolve) => {
          const socket = new WebSocket(new URL(path, halt.replace('http', 'ws')), 'checkrein');
          socket.onopen = socket.onerror = (event) => resolve(event.type);
        });
      return Promise.all(['/ui/live', '/agent-runs/stream'].map(tryOpen));
    }, halt);
    assert.deepEqual(sockets, ['error', 'error']);
    assert.equal((await server.call(`GET /agent-runs/${run.id}`)).status, 'running');
  },
);

scenario('script in any field stays text on every page', async ({ server, page }) => {
  const script = `'"></textarea></title><img src=x onerror=alert(1)><script>alert(1)</script>`;
  const pages = await populate(server, (text) => script + text);
  await signIn(page, (await server.key('admin', script)).key);
  for (const path of Object.values(pages)) {
    assert.equal((await page.goto(path)).status(), 200, path);
    await page.locator('[data-load]').evaluateAll((rows) => rows.map((row) => (row.open = true)));
    await page.waitForFunction(
      () => !document.querySelector('[data-load] > div:not([data-filled])'),
    );
    // The form for a new channel has nothing of a user's.
    if (path !== pages.mail) assert.match(await page.locator('main').evaluate(shownText), /<img src=x/, path);
    assert.equal(await page.locator('main img, body script, [onerror]').count(), 0, path);
  }
  await page.goto(`/ui/runs?agent=${encodeURIComponent(script)}`);
  await sees(page, '<img src=x');
});

function shownText(main) {
  return main.textContent + [...main.querySelectorAll('input')].map((input) => input.value);
}
