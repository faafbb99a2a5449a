// One browser for all tests, and a server and a clean profile for each test.

import assert from 'node:assert/strict';
import { readFile } from 'node:fs/promises';
import { after, before, describe, test } from 'node:test';
import { chromium, firefox } from 'playwright-core';
import { ADMIN_KEY, Server } from './server.js';

const { CHROMIUM, FIREFOX } = process.env;

/**
 * The channel is Playwright's name for a Firefox that it has not patched. From 1.65 on, Playwright
 * sends it a command that Firefox ESR lacks, so its version is pinned.
 */
export const launch = () =>
  FIREFOX
    ? firefox.launch({ executablePath: FIREFOX, channel: 'moz-firefox' })
    : chromium.launch({ executablePath: CHROMIUM });

export const PHONE = { viewport: { width: 375, height: 740 }, isMobile: !FIREFOX, hasTouch: true };

const SCENARIOS = [];
let browser;

export async function signIn(page, key = ADMIN_KEY) {
  await page.goto(`/sign-in#key=${key}`);
  await page.locator('#connection[data-state=Live]').waitFor();
}

/** Waits until `text` is on show. */
export const sees = (within, text) =>
  within.getByText(text).filter({ visible: true }).first().waitFor();

export const button = (within, name) => within.getByRole('button', { name, exact: true });

/** Presses a button, and then its twin in the question that it asks. */
export async function confirm(page, name) {
  await button(page.getByRole('main'), name).click();
  await button(page.getByRole('dialog'), name).click();
}

/** Presses a button, and gives the name and text of the file that it saves. */
export async function download(page, name) {
  if (!FIREFOX) {
    const [file] = await Promise.all([page.waitForEvent('download'), button(page, name).click()]);
    return { name: file.suggestedFilename(), text: await readFile(await file.path(), 'utf8') };
  }
  // Playwright does not hear of Firefox's downloads from a script, so the file is read in the page.
  await page.evaluate(() => {
    window.saved = new Promise((resolve) => {
      URL.createObjectURL = (blob) => {
        HTMLAnchorElement.prototype.click = async function () {
          resolve({ name: this.download, text: await blob.text() });
        };
        return 'blob:';
      };
    });
  });
  await button(page, name).click();
  return page.evaluate(() => window.saved);
}

/** Two clicks on one spot, whatever is there by the second. */
export async function clickTwice(page, { x, y }, gap = 200) {
  await page.mouse.click(x, y);
  await page.waitForTimeout(gap);
  await page.mouse.click(x, y);
}

export async function middleOf(locator) {
  const { x, y, width, height } = await locator.boundingBox();
  return { x: x + width / 2, y: y + height / 2 };
}

/** Waits until the page has caught up with the agent's version. */
export const seesVersion = (page, version) => sees(page.locator('.heading'), `Version ${version},`);

/** Waits for a form's notice of a newer version. It moves the buttons, which then ignore a click. */
export const seesStale = (page) => sees(page, 'Someone has saved a change');

/** A scenario fails if a page throws, opens an alert or breaks the content policy. */
export function scenario(name, play, options = {}) {
  SCENARIOS.push([name, (t) => playAlone(t, play, options)]);
}

/** Scenarios mostly wait for live updates, so several share one browser at a time. */
export function playAll() {
  describe('the dashboard', { concurrency: FIREFOX ? 1 : 6 }, () => {
    before(async () => (browser = await launch()));
    after(() => browser?.close());
    for (const [name, body] of SCENARIOS) test(name, body);
  });
}

async function playAlone(t, play, options) {
  const server = new Server();
  t.after(() => server.stop());
  await server.start();
  const site = { baseURL: server.publicUrl, ignoreHTTPSErrors: true };
  const context = await browser.newContext({ ...site, ...options });
  t.after(() => context.close());
  context.setDefaultTimeout(60_000);
  const [page, troubles] = [await context.newPage(), []];
  page.on('pageerror', (error) => troubles.push(error.message));
  page.on('dialog', (dialog) => {
    if (dialog.type() === 'beforeunload') return dialog.accept();
    troubles.push('an alert');
    return dialog.dismiss();
  });
  page.on('console', (line) => {
    if (/Content.Security.Policy|Trusted/i.test(line.text())) troubles.push(line.text());
  });
  await play({ server, page, context, site });
  assert.deepEqual(troubles, []);
}
