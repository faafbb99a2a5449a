// Every test in one process: loading the frameworks for each file took longer than the tests.
import { readdirSync } from 'node:fs';
import { test } from 'node:test';

const files = readdirSync(new URL('.', import.meta.url)).filter((name) =>
  name.endsWith('.test.ts'),
);
const loading = Promise.all(files.map((name) => import(`./${name}`)));

// First in the queue. Without it, the runner could finish while a file still awaits its server.
test('the test files load', async () => {
  await loading;
});
