// The real server, and one stand-in for all that it calls: a model, a receiver and an agent.

import assert from 'node:assert/strict';
import { execFileSync, spawn } from 'node:child_process';
import { createHmac } from 'node:crypto';
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { Proxy } from './proxy.js';

export const ADMIN_KEY = 'rel_0123456789abcdef0123456789abcdef';
const AGENT_SECRET = 'a secret';

export async function until(find) {
  for (let tries = 0; tries < 1500; tries++, await sleep(20)) {
    const found = await find();
    if (found) return found;
  }
  assert.fail(`it never came about: ${find}`);
}

class Outside {
  /** What the model says next: a text, or a message with `tool_calls`. */
  answers = [];
  received = [];

  async start() {
    this.server = createServer(async (request, response) => {
      const body = await text(request);
      if (body) this.received.push({ path: request.url, ...JSON.parse(body) });
      if (request.method === 'GET') return response.end('<!doctype html><title>Elsewhere</title>');
      if (!request.url.endsWith('/completions')) {
        return response.writeHead(request.url === '/broken' ? 503 : 200).end();
      }
      const answer = this.answers.shift();
      const message = { role: 'assistant', ...(answer?.tool_calls ? answer : { content: answer }) };
      const finish_reason = message.tool_calls ? 'tool_calls' : 'stop';
      const usage = { prompt_tokens: 180, completion_tokens: 40 };
      response.setHeader('Content-Type', 'application/json');
      response.end(JSON.stringify({ choices: [{ index: 0, message, finish_reason }], usage }));
    });
    await once(this.server.listen(0, '127.0.0.1'), 'listening');
    this.url = `http://127.0.0.1:${this.server.address().port}`;
    return this;
  }
}

export class Server {
  #folder = mkdtempSync(join(tmpdir(), 'checkrein-browser-'));
  #child;
  #proxy;
  #settings;

  async start(settings = {}) {
    this.outside = await new Outside().start();
    this.#proxy = process.env.BEHIND_TLS && (await new Proxy().choosePort());
    this.#settings = settings;
    await this.#launch({});
    return this;
  }

  async #launch(settings, listen = '127.0.0.1:0') {
    // None of the caller's environment, where a real provider's key may be.
    const env = {
      CHECKREIN_ADMIN_KEY: ADMIN_KEY,
      CHECKREIN_MIN_FREE_BYTES: '0',
      OPENAI_API_KEY: 'unused',
      OPENAI_BASE_URL: this.outside.url,
      ...(this.#proxy && { CHECKREIN_PUBLIC_URL: this.#proxy.url }),
      ...this.#settings,
      ...settings,
    };
    const options = { env, stdio: ['ignore', 'pipe', 'ignore'], cwd: this.#folder };
    this.#child = spawn(process.env.CHECKREIN_BIN, ['serve', '--listen', listen], options);
    let said = '';
    this.#child.stdout.on('data', (chunk) => (said += chunk));
    const isFirst = !this.url;
    [, this.url] = await until(() => /listening on (\S+)\n/.exec(said));
    if (this.#proxy && isFirst) await until(this.#proxy.start(this.#folder, this.url));
  }

  /** Where a browser reaches it. */
  get publicUrl() {
    return this.#proxy ? this.#proxy.url : this.url;
  }

  async #kill() {
    if (this.#child.kill('SIGKILL')) await once(this.#child, 'exit');
  }

  /** Kills it, and starts it again at the same address with these settings. */
  async restart(settings = {}) {
    await this.#kill();
    await this.#launch(settings, new URL(this.url).host);
  }

  async restartWith(config) {
    writeFileSync(join(this.#folder, 'config.toml'), config);
    await this.restart();
  }

  /** Starts it again with its clock set back. */
  async goBack(minutes) {
    const library = execFileSync('faketime', ['now', 'printenv', 'LD_PRELOAD']).toString().trim();
    await this.restart({ LD_PRELOAD: library, FAKETIME: `-${minutes}m`, DONT_FAKE_MONOTONIC: '1' });
  }

  async stop() {
    await Promise.all([this.#kill(), this.#proxy?.stop()]);
    this.outside.server.close().closeAllConnections();
    rmSync(this.#folder, { recursive: true });
  }

  /** The answer as text. A body that is a string is sent as it is. */
  async text(route, body, headers = { 'X-Reliant-Key': ADMIN_KEY }) {
    const [method, path] = route.split(' ');
    body = typeof body === 'object' ? JSON.stringify(body) : body;
    const response = await fetch(this.url + path, { method, headers, body });
    const answer = await response.text();
    assert(response.ok, `${route} gave ${response.status} ${answer}`);
    return answer;
  }

  async call(route, body, headers) {
    return JSON.parse((await this.text(route, body, headers)) || 'null');
  }

  async key(role, name = role) {
    return this.call('POST /keys', { name, role });
  }

  async run(request) {
    const { run_id: id } = await this.call('POST /agent-runs', request);
    const post = (rest, body) => this.call(`POST /agent-runs/${id}/${rest}`, body);
    return {
      id,
      post,
      step: (step) => post('steps', step),
      guard: (tool, args) => {
        const written = typeof args === 'string' ? args : JSON.stringify(args);
        return post('guard-tool', `{"tool_name": ${JSON.stringify(tool)}, "args": ${written}}`);
      },
    };
  }

  async durableAgent(id, bundle) {
    const webhook_url = `${this.outside.url}/agent`;
    await this.call('POST /v0/agents', { id, webhook_url, secret: AGENT_SECRET });
    await this.call(`POST /v0/policies/${id}`, { bundle });
  }

  /** Creates an execution, and gives the means to act as its agent. */
  async execution(request) {
    const { id } = await this.call('POST /v0/executions', request);
    const leases = () => this.outside.received.filter((hook) => hook.execution_id === id);
    await until(() => leases().length);
    const post = (rest, body) => {
      const lease = leases().at(-1);
      const signature = createHmac('sha256', AGENT_SECRET).update(JSON.stringify(body));
      return this.call(`POST /v0/executions/${id}/${rest}`, body, {
        'Rebuno-Agent-Id': request.agent_id,
        'Rebuno-Signature': `sha256=${signature.digest('hex')}`,
        'Rebuno-Dispatch-Id': lease.dispatch_id,
        'Rebuno-Dispatch-Attempt': lease.dispatch_attempt,
      });
    };
    const step = (target, args) => post('steps', { kind: 'tool_call', target, args });
    return { id, leases, post, step };
  }
}
