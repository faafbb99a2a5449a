// Each client makes real HTTP requests to a stand-in provider, under a run on the real server.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer, type AddressInfo } from 'node:net';
import { describe, test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { createOpenAI } from '@ai-sdk/openai';
import Anthropic from '@anthropic-ai/sdk';
import { type AgentRun, guardAnthropicToolUses, meter, wrapAISDKTools } from 'checkrein';
import OpenAI from 'openai';
import { Agent } from 'undici';
import { sizeOf } from '../src/metering/estimate.js';
import { withLimit } from '../src/metering/limit.js';
import { type Ask, CLIENTS, drain, HALF, startProvider } from './support/provider.js';
import { connect, recorder, startWorld, unreliable } from './support/world.js';

Object.assign(globalThis, { AI_SDK_LOG_WARNINGS: false });
const { server, admin, startRun, steps } = await startWorld();
const STOPPED = { code: 'run_stopped' };
const costs = async (run: AgentRun) => (await steps(run)).map((step) => step.cost_usd);
const limitIn = (body: Record<string, number>) =>
  body.max_completion_tokens ?? body.max_output_tokens ?? body.max_tokens!;

async function held(run: AgentRun): Promise<number> {
  const { reserved, presumed } = await admin.getAgentRun(run.id);
  return reserved.usd + presumed.usd;
}

async function until(holds: () => unknown): Promise<void> {
  for (let tries = 0; !(await holds()); tries++, await sleep(5))
    assert(tries < 4_000, 'it never came');
}

/** A stream that was cut halfway has produced 1,000 tokens, and the hold has been settled. */
async function assertEstimated(run: AgentRun, count = 1): Promise<void> {
  await run.flush();
  const logged = await steps(run);
  assert.deepEqual([logged.length, await held(run)], [count, 0]);
  for (const { cost_usd, error } of logged) assert(cost_usd >= 0.008 && error, `$${cost_usd}`);
}

for (const [name, client] of Object.entries(CLIENTS)) {
  const ways = {
    call: client.generate,
    stream: (...call: Parameters<typeof client.stream>) => drain(client.stream(...call)),
  };

  describe(name, () => {
    for (const [way, ask] of Object.entries(ways)) {
      test(`a ${way} is held at its worst case and settled at its cost`, async () => {
        let answer = () => {};
        const provider = await startProvider([new Promise<void>((go) => (answer = go))]);
        const run = await startRun({ maxUsd: 1 });
        const asking = ask(run, provider.url, { limit: 2000, prompt: 'x'.repeat(1000) });
        await until(() => provider.bodies.length);
        const hold = await held(run);
        answer();
        await asking;
        assert(hold >= 0.018 && hold < 0.022, `$${hold}`);
        assert.equal(limitIn(provider.bodies[0]), 2000);
        assert.deepEqual([await costs(run), await held(run)], [[0.01], 0]);
      });

      test(`a ${way} that does not fit gets a lower limit`, async () => {
        for (const limit of [undefined, 8000]) {
          const [run, provider] = [await startRun({ maxUsd: 0.02 }), await startProvider()];
          await ask(run, provider.url, { limit });
          const sent = limitIn(provider.bodies[0]);
          assert(sent > 1000 && sent < 2500, `${sent} tokens`);
        }
      });

      test(`no ${way} is made after the kill, or when none fits`, async () => {
        const provider = await startProvider();
        for (const reserve of [undefined, false, { costUsd: 0.1 }]) {
          const run = await startRun();
          await admin.agents.kill(run.agentId);
          await assert.rejects(ask(run, provider.url, { reserve, maxRetries: 2 }), STOPPED);
          assert.equal(run.haltReason, 'kill_switch');
        }
        const poor = await startRun({ maxUsd: 0.001 });
        await assert.rejects(ask(poor, provider.url, { prompt: HALF }), STOPPED);
        assert.deepEqual([poor.haltReason, provider.bodies], ['budget_usd', []]);
      });

      test(`a refused ${way} is free, a timeout is not, and each retry has its own hold`, async () => {
        const [run, provider] = [
          await startRun({ maxUsd: 1 }),
          await startProvider([429, 504, 500]),
        ];
        await ask(run, provider.url, { maxRetries: 3 });
        const [timedOut, ...rest] = await costs(run);
        assert.deepEqual([timedOut! > 0, rest, await held(run)], [true, [0.01], 0]);
      });
    }

    test('calls at once do not pass the cap together', async () => {
      const run = await startRun({ maxUsd: 0.05 });
      const provider = await startProvider([], { input: 2, output: 1000 });
      const asking = Array.from({ length: 12 }, () =>
        client.generate(run, provider.url, { limit: 1000 }),
      );
      await Promise.allSettled(asking);
      const paid = provider.bodies.reduce((sum, body) => sum + limitIn(body) * 8e-6, 0);
      assert(paid > 0.04 && paid <= 0.05, `$${paid}`);
    });

    test('cancelled streams are each charged', async () => {
      const [run, provider] = [
        await startRun({ maxUsd: 1 }),
        await startProvider(Array(3).fill('hang')),
      ];
      for (let count = 0; count < 3; count++) {
        const stop = new AbortController();
        const stream = client.stream(run, provider.url, { signal: stop.signal });
        await stream.next();
        stop.abort();
        await drain(stream).catch(() => {});
      }
      await assertEstimated(run, 3);
      await Promise.all(provider.closed);
    });

    test('a stream that breaks off is charged', async () => {
      for (const fate of ['end', 'drop'] as const) {
        const [run, provider] = [await startRun({ maxUsd: 1 }), await startProvider([fate])];
        await drain(client.stream(run, provider.url)).catch(() => {});
        await assertEstimated(run);
      }
    });

    test('an abandoned stream is charged when it ends, or when its run does', async () => {
      let answer = () => {};
      const provider = await startProvider([new Promise<void>((go) => (answer = go)), 'hang']);
      const [first, second] = [await startRun({ maxUsd: 1 }), await startRun({ maxUsd: 1 })];
      await client.stream(first, provider.url).next();
      answer();
      await until(async () => (await costs(first))[0] === 0.01);
      await client.stream(second, provider.url).next();
      assert((await second.end()).usd >= 0.008);
      await assertEstimated(second);
    });

    test('the kill switch cuts a stream', async () => {
      const [run, provider] = [await startRun(), await startProvider(['hang'])];
      const stream = client.stream(run, provider.url);
      assert.equal((await stream.next()).value, HALF);
      await admin.agents.kill(run.agentId);
      await assert.rejects(drain(stream), STOPPED);
      await provider.closed[0];
      await assertEstimated(run);
    });

    test('a provider that cannot be reached costs nothing', async () => {
      const listener = createServer().listen(0, '127.0.0.1');
      await once(listener, 'listening');
      const url = `http://127.0.0.1:${(listener.address() as AddressInfo).port}`;
      await once(listener.close(), 'close');
      const run = await startRun({ maxUsd: 1 });
      await assert.rejects(client.generate(run, url));
      assert.deepEqual([await costs(run), await held(run)], [[], 0]);
    });
  });
}

/** What one call and one stream cost. */
async function bills(
  client: keyof typeof CLIENTS,
  answer: Parameters<typeof startProvider>[1],
  ask: (run: AgentRun) => Ask,
) {
  const [run, { url }] = [await startRun({ maxUsd: 50 }), await startProvider([], answer)];
  await CLIENTS[client].generate(run, url, ask(run));
  await drain(CLIENTS[client].stream(run, url, ask(run)));
  return costs(run);
}

test('the service tier that was used sets the price', async () => {
  const [input, output, name] = [100_000, 10_000, 'gpt-5.4-mini'];
  for (const [service_tier, cost] of [
    ['flex', 0.06],
    ['default', 0.12],
    ['priority', 0.24],
  ] as const) {
    for (const client of Object.keys(CLIENTS).filter((one) => one.includes('OpenAI'))) {
      const answer = { input, output, extra: { service_tier } };
      assert.deepEqual(
        await bills(client as never, answer, () => ({ name })),
        [cost, cost],
        client,
      );
    }
    const run = await startRun();
    await run.logTurn({
      model: name,
      service_tier,
      usage: { input_tokens: input, output_tokens: output },
    });
    assert.deepEqual(await costs(run), [cost]);
  }
});

test("the provider's own usage reaches the server", async () => {
  const cache_creation = { ephemeral_5m_input_tokens: 20_000, ephemeral_1h_input_tokens: 80_000 };
  const answer = {
    input: 1000,
    output: 200,
    extra: { cache_creation_input_tokens: 100_000, cache_creation },
  };
  for (const client of ['Anthropic', 'AI SDK v7, Anthropic'] as const) {
    assert.deepEqual(
      await bills(client, answer, () => ({ name: 'claude-opus-4-6' })),
      [0.935, 0.935],
    );
  }
});

test("fees for the provider's tools are charged", async () => {
  const action = { type: 'search', query: 'q' };
  const items = ['a', 'b'].map((id) => ({
    type: 'web_search_call',
    id,
    status: 'completed',
    action,
  }));
  const [answer, name, providerTools] = [
    { input: 10_000, output: 1000, items },
    'gpt-5.4',
    ['web_search'],
  ];
  const search = createOpenAI({ apiKey: 'fake', baseURL: 'http://127.0.0.1' }).tools.webSearch();
  const wrapped = (run: AgentRun) => ({
    name,
    params: { tools: wrapAISDKTools({ search }, run, { providerTools }) },
  });
  assert.deepEqual(await bills('AI SDK v7, OpenAI responses', answer, wrapped), [0.06, 0.06]);
  const plain = () => ({ name, providerTools, params: { tools: [{ type: 'web_search' }] } });
  assert.deepEqual(await bills('OpenAI responses', answer, plain), [0.06, 0.06]);
  const run = await startRun();
  await run.logTurn({
    model: name,
    usage: { input_tokens: 10_000, output_tokens: 1000 },
    output: items,
  });
  assert.deepEqual(await costs(run), [0.06]);
});

test('the model is not called with a tool that it would run unguarded', async () => {
  const [run, provider] = [await startRun(), await startProvider()];
  const search = createOpenAI({ apiKey: 'fake', baseURL: provider.url }).tools.webSearch();
  const server = { type: 'url', name: 'crm', url: provider.url };
  for (const [client, params] of [
    ['AI SDK v7, OpenAI responses', { tools: { search } }],
    ['AI SDK v7, Anthropic', { providerOptions: { anthropic: { mcpServers: [server] } } }],
    ['OpenAI chat', { web_search_options: {} }],
    ['OpenAI responses', { tools: [{ type: 'code_interpreter' }] }],
    ['OpenAI responses', { tools: [{ type: 'shell', environment: { type: 'container_auto' } }] }],
    ['OpenAI responses', { tools: [{ type: 'mcp', require_approval: 'never' }] }],
    ['Anthropic', { tools: [{ type: 'web_fetch_20260318', name: 'web_fetch' }] }],
    ['Anthropic', { mcp_servers: [server] }],
  ] as const) {
    await assert.rejects(
      CLIENTS[client].generate(run, provider.url, { params }),
      /cannot be guarded/,
    );
  }
  assert.deepEqual(provider.bodies, []);
  const types = [
    'function',
    'mcp',
    'shell',
    'apply_patch',
    'computer_use_preview',
    'bash_20250124',
  ];
  const params = { tools: types.map((type) => ({ type })) };
  await CLIENTS['OpenAI responses'].generate(run, provider.url, { params });
});

test('a tool that the provider ran unasked stops the loop, and the turn is charged', async () => {
  const items = [{ type: 'web_search_call', id: 'a', status: 'completed' }];
  const [run, { url }] = [
    await startRun(),
    await startProvider([], { input: 1, output: 1, items }),
  ];
  await assert.rejects(
    CLIENTS['AI SDK v7, OpenAI responses'].generate(run, url),
    /cannot be guarded/,
  );
  assert.equal((await steps(run)).length, 1);
});

test('a request that cannot be metered is not sent', async () => {
  const [run, provider] = [await startRun(), await startProvider()];
  const settings = { baseURL: provider.url, apiKey: 'fake' };
  const [openai, anthropic] = [
    meter(new OpenAI(settings), run),
    meter(new Anthropic(settings), run),
  ];
  await assert.rejects(openai.responses.create({ background: true }), /cannot meter/);
  await assert.rejects(anthropic.messages.batches.create({ requests: [] }), /cannot meter/);
  assert.deepEqual(provider.bodies, []);
});

test('a lowered limit goes in the member that the server knows', async () => {
  const provider = await startProvider();
  for (const name of ['test-model', 'gpt-5.4']) {
    await CLIENTS['OpenAI chat'].generate(await startRun({ maxUsd: 0.02 }), provider.url, { name });
  }
  const members = provider.bodies.map((body) =>
    Object.keys(body).filter((key) => /^max/.test(key)),
  );
  assert.deepEqual(members, [['max_tokens'], ['max_completion_tokens']]);
});

test("a token in a provider's URL is not sent to the server", async () => {
  const [sent, provider] = [[] as string[], await startProvider()];
  const dispatcher = new Agent().compose((dispatch) => (request, handler) => {
    sent.push(String(request.body));
    return dispatch(request, handler);
  });
  const run = await startRun({}, connect(server.url, { dispatcher }));
  await CLIENTS['OpenAI chat'].generate(run, `${provider.url}/s3cret/v1`);
  assert(sent.join().includes(provider.url) && !sent.join().includes('s3cret'));
});

test('thinking keeps to a lowered limit too', async () => {
  const thinking = { type: 'enabled', budgetTokens: 20_000 };
  for (const [client, params] of [
    ['Anthropic', { max_tokens: 21_000, thinking: { type: 'enabled', budget_tokens: 20_000 } }],
    ['AI SDK v7, Anthropic', { providerOptions: { anthropic: { thinking } } }],
    ['AI SDK v7, Anthropic', { reasoning: 'high' }],
  ] as const) {
    const [run, provider] = [await startRun({ maxUsd: 0.06 }), await startProvider()];
    await CLIENTS[client].generate(run, provider.url, {
      name: 'claude-sonnet-4-5',
      limit: 1000,
      params,
    });
    const [{ max_tokens, thinking }] = provider.bodies;
    assert(max_tokens < 4000 && thinking.budget_tokens < max_tokens, `${max_tokens} tokens`);
  }
});

test('a limited request never asks for more, and its thinking stays valid', () => {
  let seed = 7;
  const upTo = (most: number) => 1 + ((seed = (seed * 48_271) % 2_147_483_647) % most);
  for (let round = 0; round < 2_000; round++) {
    const [budget_tokens, limit] = [1023 + upTo(5000), upTo(7000)];
    const max_tokens = budget_tokens + upTo(2000);
    const body = withLimit({ max_tokens, thinking: { type: 'enabled', budget_tokens } }, limit, '');
    const budget = (body.thinking as { budget_tokens?: number }).budget_tokens;
    assert.equal(body.max_tokens, Math.min(max_tokens, limit));
    assert(
      budget === undefined ? limit <= 1024 : budget >= 1024 && budget < Math.min(max_tokens, limit),
    );
  }
});

test('an image is not sized by its bytes, and a text file is', () => {
  const [data, text] = ['A'.repeat(1e5), new TextEncoder().encode('é'.repeat(500))];
  const size = sizeOf([
    { type: 'image', source: { type: 'base64', data } },
    { type: 'image_url', image_url: { url: `data:image/png;base64,${data}` } },
    { type: 'input_image', file_id: 'f' },
    { type: 'file', mediaType: 'image/png', data: new Uint8Array(1e5) },
    { type: 'file', mediaType: 'text/plain', data: text },
    { type: 'document', source: { type: 'text', data: 'é'.repeat(500) } },
  ]);
  assert(size.media === 4 && size.textBytes > 2000 && size.textBytes < 2400, JSON.stringify(size));
});

test('history that the provider keeps is held too', async () => {
  const answer = { input: 100_000, output: 10 };
  for (const [client, params] of [
    ['OpenAI responses', { previous_response_id: 'r' }],
    ['AI SDK v7, OpenAI responses', { providerOptions: { openai: { previousResponseId: 'r' } } }],
  ] as const) {
    const [run, { url }] = [await startRun({ maxUsd: 0.3 }), await startProvider([], answer)];
    await CLIENTS[client].generate(run, url);
    await assert.rejects(CLIENTS[client].generate(run, url, { params }), STOPPED);
  }
});

test('a caller that gives up while it waits for room leaves no hold', async () => {
  const [proxy, provider, stop] = [
    await unreliable(server.url),
    await startProvider(),
    new AbortController(),
  ];
  const run = await startRun({ maxUsd: 1 }, connect(proxy.url));
  const other = await run.reserve({ costUsd: 1 });
  const asking = CLIENTS['OpenAI chat'].generate(run, provider.url, { signal: stop.signal });
  await until(() => proxy.requests('/reservations').length === 2);
  stop.abort();
  await assert.rejects(asking);
  await run.release(other.id);
  await until(async () => proxy.requests('/reservations/').length === 2 && (await held(run)) === 0);
  assert.deepEqual(provider.bodies, []);
});

test('a metered reply is not charged again by an adapter or a reservation', async () => {
  const [run, { url }] = [await startRun({ maxUsd: 1 }), await startProvider()];
  const { messages } = meter(meter(new Anthropic({ baseURL: url, apiKey: 'fake' }), run), run);
  const request = { model: 'test-model', max_tokens: 1000, messages: [] };
  await guardAnthropicToolUses(run, await messages.stream(request).finalMessage(), recorder());
  await run.withReservation({ costUsd: 0.5 }, () => messages.create(request));
  assert.deepEqual([await costs(run), await held(run)], [[0.01, 0.01], 0]);
});

test('with the server down the model is not called, and a stream that has begun goes on', async () => {
  let answer = () => {};
  const provider = await startProvider([new Promise<void>((go) => (answer = go))]);
  const [proxy, client] = [await unreliable(server.url), CLIENTS['OpenAI chat']];
  const run = await startRun({ maxUsd: 1 }, connect(proxy.url, { maxRetries: 0 }));
  proxy.spoil('wait=25', { status: 503, body: '' });
  const stream = client.stream(run, provider.url, { limit: 1000 });
  await stream.next();
  await until(() => proxy.requests('/brakes').length);
  proxy.spoil('', { status: 503, body: '' });
  await assert.rejects(client.generate(run, provider.url), { status: 503 });
  answer();
  await drain(stream);
  proxy.heal();
  assert.deepEqual([(await run.end()).usd, provider.bodies.length], [0.01, 1]);
});

test('fast mode and a region are held at their own rates', async () => {
  const [plain, viaAISDK] = [CLIENTS.Anthropic, CLIENTS['AI SDK v7, Anthropic']];
  for (const [client, params, usdPerToken] of [
    [plain, { speed: 'fast' }, 150e-6],
    [plain, { inference_geo: 'us' }, 27.5e-6],
    [viaAISDK, { providerOptions: { anthropic: { speed: 'fast' } } }, 150e-6],
    [viaAISDK, { providerOptions: { anthropic: { inferenceGeo: 'us' } } }, 27.5e-6],
  ] as const) {
    const [run, { url, bodies }] = [await startRun({ maxUsd: 0.2 }), await startProvider()];
    await client.generate(run, url, { name: 'claude-opus-4-6', limit: 16_000, params });
    const worst = limitIn(bodies[0]) * usdPerToken;
    assert(worst > 0.18 && worst <= 0.2, `$${worst}`);
  }
});

test('a long prompt that likely fits is sent', async () => {
  for (const client of Object.values(CLIENTS)) {
    const [run, { url, bodies }] = [await startRun({ maxTokens: 25_000 }), await startProvider()];
    await client.generate(run, url, { prompt: 'word '.repeat(6000), limit: 100 });
    assert.deepEqual([bodies.length, run.halted], [1, false]);
  }
});

test("a stored response of another run's is held at its length", async () => {
  const { url, bodies, lookups } = await startProvider([], { input: 250_000, output: 10 });
  const goOn = (run: AgentRun, previous_response_id: string) =>
    CLIENTS['OpenAI responses'].generate(run, url, { params: { previous_response_id } });
  await assert.rejects(goOn(await startRun({ maxUsd: 0.1 }), 'old'), STOPPED);
  assert.equal(bodies.length, 0);
  const run = await startRun();
  for (const id of ['old', 'r']) await goOn(run, id);
  assert.deepEqual(lookups, ['/responses/old', '/responses/old']);
});
