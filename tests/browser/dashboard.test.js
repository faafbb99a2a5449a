import { readdirSync } from 'node:fs';
import { playAll } from './support/browser.js';

const scenarios = new URL('scenarios/', import.meta.url);
for (const name of readdirSync(scenarios)) await import(new URL(name, scenarios));
playAll();
