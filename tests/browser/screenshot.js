// Takes docs/dashboard.png again. It needs CHECKREIN_BIN and CHROMIUM, as the tests do.

import { fileURLToPath } from 'node:url';
import { launch, signIn } from './support/browser.js';
import { populate } from './support/sample.js';
import { Server } from './support/server.js';

const [server, browser] = [await new Server().start(), await launch()];
try {
  const page = await browser.newPage({
    baseURL: server.url,
    viewport: { width: 1280, height: 860 },
  });
  const pages = await populate(server);
  await signIn(page);
  await page.goto(pages.run);
  await page.locator('#connection[data-state=Live]').waitFor();
  await page.screenshot({
    path: fileURLToPath(new URL('../../docs/dashboard.png', import.meta.url)),
  });
} finally {
  await Promise.all([browser.close(), server.stop()]);
}
