import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { describe, test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import {
  type AgentRun,
  type Dispatch,
  guardToolCalls,
  logTurns,
  type SharedPolicyParams,
  toolsFrom,
  wrapAISDKTools,
  wrapRunnerTools,
} from 'checkrein';
import { z } from 'zod';
import { AI_SDKS, LOOPS, script } from './support/frameworks.js';
import { connect, recorder, serve, startWorld } from './support/world.js';

const { server, admin, startRun, steps } = await startWorld();

/** `close` may be called only while no look-up is in progress, and `ship` only once one says paid. */
const policies: SharedPolicyParams[] = [
  {
    tools: 'close',
    facts: { orders: { from: 'look_up', all: true, scope: 'session' } },
    policy: { require: { that: 'size(orders) >= 0' } },
  },
  {
    tools: ['ship'],
    facts: { theOrder: { from: 'look_up', match: { 'args.orderId': 'orderId' } } },
    policy: { require: { that: 'theOrder.status == "paid"' } },
    onViolation: 'block',
  },
];
const ARGS = { orderId: 7 };

async function start(maxSteps?: number, client = admin) {
  const [agent, session] = [randomUUID(), randomUUID()];
  await admin.agents.create({ name: agent, policies });
  const run = await client.agentRun({ agent, session, maxSteps });
  const other = await admin.agentRun({ agent, session });
  return { run, isSettled: async () => (await other.guardTool('close', {})).decision === 'allow' };
}

const lookUps = async (run: AgentRun) =>
  (await steps(run)).filter(({ tool_name }) => tool_name === 'look_up');

type Drive = (run: AgentRun, dispatch: Dispatch) => Promise<unknown>;
const DRIVES: Record<string, Drive> = {
  ...Object.fromEntries(
    Object.entries(LOOPS).map(([name, loop]): [string, Drive] => [
      name,
      (run, dispatch) => loop(run, [['look_up', ARGS]], { dispatch, logTurns: false }),
    ]),
  ),
  'any loop': (run, dispatch) =>
    guardToolCalls(run, [{ name: 'look_up', args: ARGS }], { dispatch }),
  toolRunner: async (run, dispatch) => {
    const tool = { name: 'look_up', run: (args: object) => dispatch('look_up', args) };
    await Promise.allSettled([wrapRunnerTools([tool], run)[0]!.run({ ...ARGS })]);
  },
  runTools: async (run, dispatch) => {
    const own = (text: string) => dispatch('look_up', JSON.parse(text));
    const [tool] = wrapRunnerTools([{ function: { name: 'look_up', function: own } }], run);
    await Promise.allSettled([tool!.function.function(JSON.stringify(ARGS))]);
  },
};

const PAID = { status: 'paid' };
const TEXT = { type: 'text', text: JSON.stringify(PAID) };
const RESULTS = [
  PAID,
  new (class Order {
    status = 'paid';
  })(),
  TEXT.text,
  [TEXT],
  [{ ...TEXT, type: 'input_text' }],
  { content: [TEXT], isError: false },
  { content: [{ type: 'text', text: 'It is paid.' }], structuredContent: PAID },
];

for (const [name, drive] of Object.entries(DRIVES)) {
  describe(`facts under ${name}`, () => {
    test('a result is the same fact whichever way it came, and an MCP error is none', async () => {
      const failed = { content: [TEXT], isError: true };
      for (const result of [...RESULTS, failed]) {
        const run = await startRun({ policies });
        await drive(run, () => result);
        const { policy_rule } = await run.guardTool('ship', ARGS);
        assert.equal(
          policy_rule,
          result === failed ? 'requires_prior' : undefined,
          JSON.stringify(result),
        );
      }
    });

    test('a call that throws, times out or is aborted is logged as it was allowed', async () => {
      for (const error of [
        new Error('boom'),
        new DOMException('late', 'TimeoutError'),
        new DOMException('gone', 'AbortError'),
      ]) {
        const { run, isSettled } = await start();
        let during: Promise<boolean> | undefined;
        await drive(run, async (_name, args) => {
          args.orderId = 0;
          await (during = isSettled());
          throw error;
        });
        const logged = (await lookUps(run)).map((step) => [step.input as unknown, step.error]);
        assert.deepEqual(logged, [[ARGS, error.message]]);
        assert.deepEqual([await during, await isSettled()], [false, true]);
      }
    });
  });
}

test('a number that parsing rounds still ends its call', async () => {
  const rounded = ['3.14159265358979323846', '1e400', '1e-400'];
  for (const number of [...rounded, '1.50', '-0.0', '25e-3', '9'.repeat(30), '"1e400"']) {
    const { run, isSettled } = await start();
    await guardToolCalls(run, [{ name: 'look_up', args: `{"x": ${number}}` }], recorder());
    const [step] = await lookUps(run);
    assert.deepEqual(
      [typeof step!.input === 'string', await isSettled()],
      [rounded.includes(number), true],
      number,
    );
  }
});

const BOTH = [1, 2].map((orderId) => ({ name: 'look_up', args: { orderId } }));

async function assertBothLogged({ run, isSettled }: Awaited<ReturnType<typeof start>>) {
  await run.end();
  const logged = await lookUps(run);
  assert.deepEqual(
    new Set(logged.map(({ input }) => input as unknown)),
    new Set(BOTH.map(({ args }) => args)),
  );
  assert(logged.some(({ error }) => String(error).includes('did not run')));
  assert(await isSettled());
}

for (const [name, loop] of Object.entries(LOOPS)) {
  test(`${name} logs an allowed call for which no step is left`, async () => {
    const started = await start(1);
    await loop(
      started.run,
      BOTH.map(({ name, args }) => [name, args]),
      { ...recorder(), logTurns: false },
    );
    await assertBothLogged(started);
  });
}

test('the rest of a turn that is aborted is logged', async () => {
  const [started, stop] = [await start(), new AbortController()];
  await guardToolCalls(started.run, BOTH, { dispatch: () => stop.abort(), signal: stop.signal });
  await assertBothLogged(started);
});

test('calls that are aborted while they are judged are logged', async () => {
  const stop = new AbortController();
  const url = await serve(async ({ url, method, headers }, body, response) => {
    if (url!.endsWith('/batch')) stop.abort();
    const key = headers['idempotency-key'];
    const reply = await fetch(server.url + url!, {
      method,
      // Two flushes may send the same step at once, and the key makes it one.
      headers: { authorization: headers.authorization!, 'idempotency-key': String(key) },
      body: body.toString(),
    });
    response.writeHead(reply.status).end(await reply.text());
  });
  const started = await start(undefined, connect(url));
  const { ran, dispatch } = recorder();
  const { outcomes } = await guardToolCalls(started.run, BOTH, { dispatch, signal: stop.signal });
  assert.deepEqual(
    [ran, outcomes.map(({ status }) => status)],
    [[], ['unavailable', 'unavailable']],
  );
  for (let tries = 0; tries < 2000 && (await lookUps(started.run)).length < 2; tries++)
    await sleep(5);
  await assertBothLogged(started);
});

test("a user's words count for their session", async () => {
  const policy = { seen_in: { field: 'to', user: true, scope: 'session' } } as const;
  const facts = { lastMail: { from: 'mail', optional: true } };
  const tools = toolsFrom([{ name: 'mail', inputSchema: {} }], { mail: { policy, facts } });
  const [apart, session] = [await startRun({ tools }), randomUUID()];
  const first = await admin.agentRun({ agent: apart.agentId, session });
  const second = await admin.agentRun({ agent: apart.agentId, session });
  assert(await first.logUserMessage('Write to ana@example.com.'));
  const ask = async (run: AgentRun) =>
    (await run.guardTool('mail', { to: 'ana@example.com' })).decision;
  assert.deepEqual([await ask(second), await ask(apart)], ['allow', 'block']);
  const { runs } = await admin.listAgentRuns({ session });
  assert.deepEqual(
    runs.map(({ id }) => id),
    [second.id, first.id],
  );
  await assert.rejects(first.setToolSchemas([{ name: 'mail', argsSchema: {}, facts }]), /only/);
});

test('shared policies are replayed and shadowed', async () => {
  const run = await startRun({ shadowPolicies: policies });
  const { outcomes } = await guardToolCalls(run, [{ name: 'ship', args: ARGS }], recorder());
  assert.equal(outcomes[0]!.verdict!.shadow_decision, 'block');
  for (const { report } of [
    await admin.agents.replay(run.agentId, { policies }),
    await admin.replayAgentRun(run.id, { policies }),
  ]) {
    assert.deepEqual(
      report.changes.map(({ rule }) => rule),
      ['requires_prior'],
    );
  }
});

for (const [version, { ai, Model }] of Object.entries(AI_SDKS)) {
  test(`AI SDK ${version} logs the user's prompt if asked, and never a subagent's`, async () => {
    for (const logUserMessages of [true, false]) {
      const run = await startRun();
      const model = (...calls: Parameters<typeof script>[0]) =>
        ai.wrapLanguageModel({
          model: new Model(script(calls).model),
          middleware: logTurns(run, { logUserMessages }),
        });
      const execute = async () => (await ai.generateText({ model: model(), prompt: 'Inner' })).text;
      const tools = wrapAISDKTools(
        { delegate: ai.tool({ inputSchema: z.object({}), execute }) },
        run,
      );
      await ai.generateText({
        model: model(['delegate', {}]),
        prompt: 'Outer',
        tools,
        stopWhen: ai.stepCountIs(3),
      });
      const all = await steps(run);
      assert.equal(all.filter(({ type }) => type === 'llm_turn').length, 3);
      const said = all.filter(({ type }) => type === 'user_message');
      assert.deepEqual(
        said.map(({ input }) => input as unknown),
        logUserMessages ? ['Outer'] : [],
      );
    }
  });
}
