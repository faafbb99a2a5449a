import assert from 'node:assert/strict';
import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';

export const KEY = 'rel_0123456789abcdef0123456789abcdef';
const PRICES =
  '[prices]\ntest-model = { input = 2, cached_input = 0.5, cache_write = 4, output = 8 }';

// Each server that is running has a listener, and `all.ts` starts one for every file.
process.setMaxListeners(50);

/** The real server, on a port and in a folder of its own. */
export class Server {
  url = 'http://127.0.0.1:0';
  #child?: ChildProcess;
  readonly #folder = mkdtempSync(join(tmpdir(), 'checkrein-ts-'));

  private constructor(private readonly env: Record<string, string>) {}

  static async start(env: Record<string, string> = {}): Promise<Server> {
    const server = new Server(env);
    writeFileSync(join(server.#folder, 'config.toml'), PRICES);
    await server.revive();
    return server;
  }

  /** Starts it again on the same port and data. */
  async revive(): Promise<void> {
    assert(process.env.CHECKREIN_BIN, 'set CHECKREIN_BIN to the server binary');
    const args = ['serve', '--data-dir', 'data', '--listen', new URL(this.url).host];
    // None of the caller's environment, where a real provider's key may be.
    const env = { CHECKREIN_ADMIN_KEY: KEY, CHECKREIN_MIN_FREE_BYTES: '0', ...this.env };
    // npm runs a script in the package's folder, and says where it was called from.
    const binary = resolve(process.env.INIT_CWD ?? '', process.env.CHECKREIN_BIN);
    const child = spawn(binary, args, { env, cwd: this.#folder });
    this.#child = child;
    const reap = () => child.kill('SIGKILL');
    process.once('exit', reap);
    child.once('exit', () => process.off('exit', reap));
    this.url = await new Promise((listening, failed) => {
      let said = '';
      const hear = (chunk: Buffer) => {
        const url = /listening on (http:\/\/\S+)\s/.exec((said += chunk))?.[1];
        if (url) listening(url);
      };
      child.stdout.on('data', hear);
      child.stderr.on('data', hear);
      child.on('error', failed).on('close', () => failed(new Error(`the server left: ${said}`)));
    });
  }

  async kill(signal: NodeJS.Signals = 'SIGKILL'): Promise<void> {
    if (this.#child?.kill(signal)) await once(this.#child, 'exit');
  }

  async remove(): Promise<void> {
    await this.kill();
    rmSync(this.#folder, { recursive: true });
  }
}
