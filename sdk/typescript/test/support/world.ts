import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import http from 'node:http';
import type { AddressInfo } from 'node:net';
import { buffer } from 'node:stream/consumers';
import { after } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { type AgentParams, Checkrein, type ClientOptions, type ToolParams } from 'checkrein';
import { KEY, Server } from './server.js';

const amount = { type: 'object', required: ['amount'], properties: { amount: { type: 'number' } } };

/** `pay` is blocked above 500, `refund` always needs a person, and `ping` works once a month. */
export const TOOLS: ToolParams[] = [
  {
    name: 'pay',
    argsSchema: amount,
    policy: { max_value: { field: 'amount', limit: 500 }, safe_result: { paid: false } },
  },
  { name: 'refund', argsSchema: amount, requiresApproval: true },
  { name: 'ping', argsSchema: {}, policy: { rate_limit: { max: 1, period: 'monthly' } } },
];

export function connect(baseUrl: string, options: ClientOptions = {}): Checkrein {
  return new Checkrein({ baseUrl, apiKey: KEY, ...options });
}

/** A server that lasts until the current test, or else the file, is over. */
export async function startWorld(env?: Record<string, string>) {
  const server = await Server.start(env);
  after(() => server.remove());
  const admin = connect(server.url);

  async function startRun(params: Partial<AgentParams> = {}, client = admin) {
    const agent = await admin.agents.create({ name: randomUUID(), tools: TOOLS, ...params });
    return client.agentRun({ agent: agent.id });
  }

  async function nextApproval(run: { agentId: string }): Promise<string> {
    for (let tries = 0; tries < 2_000; tries++, await sleep(5)) {
      const pending = await admin.listAgentApprovals({ status: 'pending', agentId: run.agentId });
      if (pending.approvals[0]) return pending.approvals[0].id;
    }
    throw new Error('no approval was requested');
  }

  const steps = async (run: { id: string }) => (await admin.getAgentRun(run.id)).steps;
  return { server, admin, startRun, nextApproval, steps };
}

export async function serve(
  handle: (request: http.IncomingMessage, body: Buffer, response: http.ServerResponse) => unknown,
): Promise<string> {
  const server = http.createServer(async (request, response) => {
    await handle(request, await buffer(request), response);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  after(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

/** `lose` lets the server act and drops its reply. The others never reach it. */
export type Fault = 'lose' | 'hang' | { status: number; body: string };

/** A proxy that spoils the requests it is told to. */
export async function unreliable(target: string) {
  const seen: { path: string; key?: string; port?: number; headers: http.IncomingHttpHeaders }[] =
    [];
  let rule = { suffix: '', fault: 'lose' as Fault, times: 0 };
  const url = await serve((request, body, response) => {
    const { url: path = '', method, headers } = request;
    seen.push({
      path,
      key: headers['idempotency-key'] as string,
      port: request.socket.remotePort,
      headers,
    });
    const fault = path.endsWith(rule.suffix) && rule.times-- > 0 ? rule.fault : undefined;
    if (fault === 'hang') return;
    if (typeof fault === 'object') return response.writeHead(fault.status).end(fault.body);
    const onward = http.request(target + path, { method, headers, agent: false }, (reply) => {
      if (fault === 'lose') return reply.resume().on('end', () => response.destroy());
      const { 'content-length': length } = reply.headers;
      reply.pipe(response.writeHead(reply.statusCode!, length ? { 'content-length': length } : {}));
    });
    onward.on('error', () => response.destroy()).end(body);
  });
  return {
    url,
    spoil: (suffix: string, fault: Fault, times = Infinity) => (rule = { suffix, fault, times }),
    heal: () => (rule.times = 0),
    requests: (part: string) => seen.filter(({ path }) => path.includes(part)),
  };
}

/** A `dispatch` that remembers its calls. */
export function recorder(result: (name: string) => unknown = () => 'done') {
  const ran: [string, unknown][] = [];
  const dispatch = (name: string, args: unknown) => {
    ran.push([name, structuredClone(args)]);
    return result(name);
  };
  return { ran, dispatch };
}

/** A stand-in for Anthropic's API, for `execute`. */
export async function fakeProvider(reply: () => string): Promise<Record<string, string>> {
  const url = await serve((_request, _body, response) => {
    const usage = { input_tokens: 10, output_tokens: 5 };
    const content = [{ type: 'text', text: reply() }];
    response.end(JSON.stringify({ type: 'message', content, stop_reason: 'end_turn', usage }));
  });
  return { ANTHROPIC_BASE_URL: url, ANTHROPIC_API_KEY: 'fake' };
}
