// Rewrites src/generated.ts from the server that CHECKREIN_BIN names.
import { writeFileSync } from 'node:fs';
import { Server } from '../test/support/server.js';
import { FILE, generate } from './wire-types.js';

const server = await Server.start();
writeFileSync(FILE, await generate(server.url).finally(() => server.remove()));
