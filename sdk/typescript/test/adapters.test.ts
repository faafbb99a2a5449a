import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import * as ai7 from 'ai-v7';
import { MockLanguageModelV4 } from 'ai-v7/test';
import {
  guardAnthropicToolUses,
  guardOpenAIToolCalls,
  ToolRefusedError,
  toolsFrom,
  wrapAISDKTools,
} from 'checkrein';
import { z } from 'zod';
import { z as z3 } from 'zod/v3';
import { AI_SDKS, type Call, LOOPS, script } from './support/frameworks.js';
import { connect, recorder, startWorld, unreliable } from './support/world.js';

const { server, admin, startRun, nextApproval, steps } = await startWorld();
const doomed = await startWorld();
const orphaned = await doomed.startRun({}, connect(doomed.server.url, { maxRetries: 0 }));
await doomed.server.kill();
const PAY: Call = ['pay', { amount: 5 }];
const OVERPAY: Call = ['pay', { amount: 900 }];
const REFUND: Call = ['refund', { amount: 40 }];
const NOT_AFTER_PAID = `
default_action: allow
rules:
  - id: paid
    when: {target: pay, history: [{target: get_order, result: {status: {equals: paid}}}]}
    then: {decision: deny}
`;

for (const [framework, anyLoop] of Object.entries(LOOPS)) {
  const loop: typeof anyLoop = (run, calls, options) =>
    anyLoop(run, calls, { ...options, logTurns: false });

  describe(framework, () => {
    test('an allowed call runs, a blocked one is explained, and both share a request', async () => {
      const proxy = await unreliable(server.url);
      const [run, { ran, dispatch }] = [await startRun({}, connect(proxy.url)), recorder()];
      const results = await loop(run, [PAY, OVERPAY], { dispatch });
      assert.deepEqual(ran, [PAY]);
      assert.equal(results!.c0, 'done');
      assert.match(results!.c1!, /exceeds the limit of 500[^]*\{"paid":false\}/);
      const trace = (await steps(run)).map((step) => [step.policy_decision, step.output]);
      assert.deepEqual(trace, [
        ['block', null],
        [null, 'done'],
      ]);
      assert.equal(proxy.requests('/batch').length, 1);
    });

    async function decide(...decision: ['approve' | 'deny', object?]) {
      const [run, { ran, dispatch }] = [await startRun(), recorder()];
      const looping = loop(run, [REFUND], { dispatch, onEscalate: 'wait' });
      const id = await nextApproval(run);
      assert.deepEqual(ran, []);
      await admin.resolveAgentApproval(id, ...decision);
      return { told: (await looping)!.c0!, ran, approval: await admin.getAgentApproval(id) };
    }

    test('an approved call is claimed, run and logged', async () => {
      const { told, ran, approval } = await decide('approve');
      assert.deepEqual([ran, told], [[REFUND], 'done']);
      assert(approval.claimed_at && !approval.outcome_unknown);
    });

    test('an edited call runs as edited, and the model is told', async () => {
      const { told, ran } = await decide('approve', { args: { amount: 10 } });
      assert.deepEqual(ran, [['refund', { amount: 10 }]]);
      assert.match(told, /changed .* \{"amount":10\}[^]*done$/);
    });

    test('a denied call does not run, and the model gets the note', async () => {
      const { told, ran } = await decide('deny', { note: 'ask for a receipt' });
      assert.deepEqual(ran, []);
      assert.match(told, /denied.*ask for a receipt/);
    });

    test('a call that nobody decides does not run', async () => {
      const [run, { ran, dispatch }] = [await startRun(), recorder()];
      const left = await loop(run, [REFUND], { dispatch });
      const waited = await loop(run, [REFUND], { dispatch, onEscalate: 'wait', timeoutMs: 20 });
      assert.deepEqual(ran, []);
      assert.match(left!.c0!, /needs a person's approval/);
      assert.match(waited!.c0!, /not decided yet/);
    });

    test('a call that is repeated in a later turn keeps its approval, and runs once', async () => {
      const [run, { ran, dispatch }] = [await startRun(), recorder()];
      const pending = async () =>
        (await admin.listAgentApprovals({ agentId: run.agentId })).approvals;
      await loop(run, [REFUND], { dispatch });
      await loop(run, [REFUND], { dispatch });
      const [first, ...others] = await pending();
      await admin.resolveAgentApproval(first!.id, 'approve');
      await loop(run, [REFUND], { dispatch, onEscalate: 'wait', timeoutMs: 0 });
      assert.deepEqual([others, ran], [[], [REFUND]]);
      await loop(run, [REFUND, REFUND], { dispatch });
      assert.equal((await pending()).length, 3);
    });

    test('a worker that restarts while it waits takes up the approval', async () => {
      const [run, { ran, dispatch }, crash] = [await startRun(), recorder(), new AbortController()];
      const waiting = loop(run, [REFUND], { dispatch, onEscalate: 'wait', signal: crash.signal });
      const id = await nextApproval(run);
      crash.abort();
      await waiting;
      await admin.resolveAgentApproval(id, 'approve');
      const { run: resumed } = await connect(server.url).resumeAgentRun(run.id);
      await loop(resumed, [REFUND], { dispatch, onEscalate: 'wait', timeoutMs: 0 });
      assert.deepEqual(ran, [REFUND]);
    });

    test("a bundle reads a tool's result in whichever form it was returned", async () => {
      for (const status of ['paid', 'open']) {
        const text = JSON.stringify({ status });
        for (const result of [
          { status },
          text,
          { content: [{ type: 'text', text }] },
          { content: [], structuredContent: { status } },
          [{ type: 'text', text }],
          [{ type: 'input_text', text }],
        ]) {
          const [run, { ran, dispatch }] = [
            await startRun({ bundle: NOT_AFTER_PAID }),
            recorder(() => result),
          ];
          await loop(run, [['get_order', {}]], { dispatch });
          await loop(run, [PAY], { dispatch });
          assert.equal(ran.length, status === 'paid' ? 1 : 2, JSON.stringify(result));
        }
      }
    });

    test('a tool that throws is logged, and the model is told', async () => {
      const run = await startRun();
      const results = await loop(run, [PAY], { dispatch: () => assert.fail('card declined') });
      assert.match(results!.c0!, /card declined/);
      assert.equal((await steps(run))[0]!.error, 'card declined');
    });

    test('the kill switch stops the tool and the loop', async () => {
      const [run, { ran, dispatch }] = [await startRun(), recorder()];
      await admin.agents.update(run.agentId, { killSwitch: true });
      assert.equal(await loop(run, [PAY, PAY], { dispatch }), null);
      assert.deepEqual([ran, run.haltReason], [[], 'kill_switch']);
    });

    test('the step that spends the budget stops the loop', async () => {
      const [run, { ran, dispatch }] = [await startRun({ maxSteps: 1 }), recorder()];
      assert.equal(await loop(run, [PAY], { dispatch }), null);
      assert.deepEqual([ran, run.haltReason], [[PAY], 'budget_steps']);
    });

    test("a turn's calls do not together pass the cap on steps", async () => {
      const [run, { ran, dispatch }] = [await startRun({ maxSteps: 3 }), recorder()];
      await loop(run, [OVERPAY, PAY, PAY, PAY, PAY], { dispatch });
      assert.deepEqual([ran, run.haltReason], [[PAY, PAY], 'budget_steps']);
    });

    test('a long integer reaches the tool exactly, or not at all', async () => {
      const [run, { ran, dispatch }] = [await startRun(), recorder()];
      const [long, huge]: [Call, Call] = [
        ['find', { ids: [2 ** 53 + 2] }],
        ['weigh', { kg: 5.972e24 }],
      ];
      const results = await loop(run, [long, huge], { dispatch });
      const isExact = framework.startsWith('OpenAI');
      assert.deepEqual(ran, isExact ? [['find', { ids: [2n ** 53n + 2n] }], huge] : [huge]);
      assert.match(results!.c0!, isExact ? /done/ : /as a string/);
    });

    test('a halt anywhere in a batch voids its allows', async () => {
      const [run, { ran, dispatch }] = [await startRun({ maxSteps: 1 }), recorder()];
      assert.equal(await loop(run, [PAY, OVERPAY, PAY], { dispatch }), null);
      assert.deepEqual(ran, []);
    });

    test('a halt during a wait stops the loop', async () => {
      const [run, { ran, dispatch }] = [await startRun(), recorder()];
      const looping = loop(run, [REFUND], { dispatch, onEscalate: 'wait' });
      await nextApproval(run);
      await (await admin.resumeAgentRun(run.id)).run.halt();
      assert.deepEqual([await looping, ran, run.haltReason], [null, [], 'manual']);
    });

    test('with the server down nothing runs, and every call gets a result', async () => {
      const { ran, dispatch } = recorder();
      const results = await loop(orphaned, [PAY, REFUND], { dispatch, onEscalate: 'wait' });
      assert.deepEqual(ran, []);
      for (const id of ['c0', 'c1']) assert.match(results![id]!, /has not run.*no answer/);
    });
  });
}

test('Anthropic results are errors unless the tool ran, and server tools are left alone', async () => {
  const use = ([name, input]: Call) => ({ type: 'tool_use', id: name, name, input });
  const content = [{ ...use(PAY), type: 'server_tool_use' }, use(PAY), use(OVERPAY), use(REFUND)];
  const run = await startRun();
  const report = await guardAnthropicToolUses(run, content, recorder());
  assert.deepEqual(
    report.toolResults.map((result) => result.is_error),
    [undefined, true, true],
  );
  assert.deepEqual(
    report.blocked.map(({ args }) => args),
    [OVERPAY[1]],
  );
  assert.deepEqual(report.pendingApprovals, [await nextApproval(run)]);
});

test('OpenAI arguments are judged as the model wrote them', async () => {
  const call = (name: string, text: string) => ({ id: 'c', function: { name, arguments: text } });
  const { ran, dispatch } = recorder();
  const calls = [
    call('pay', '{"amount": 9'),
    call('pay', '{"amount": 900, "amount": 1}'),
    call('unregistered', '{"amount": 9'),
    call('pay', '{"amount": 1, "account": 9007199254740993}'),
    call('ping', ''),
    { type: 'custom' as const, id: 'c', custom: { name: 'shell', input: 'ls' } },
  ];
  const { toolResults } = await guardOpenAIToolCalls(await startRun(), calls, {
    dispatch,
    logTurns: false,
  });
  assert.deepEqual(ran, [
    ['pay', { amount: 1, account: 9007199254740993n }],
    ['ping', {}],
    ['shell', { input: 'ls' }],
  ]);
  assert.match(toolResults[0]!.content, /valid JSON/);
  assert.match(toolResults[2]!.content, /not a JSON object/);
});

for (const [version, { ai, Model }] of Object.entries(AI_SDKS)) {
  describe(`AI SDK ${version}`, () => {
    const inputSchema = z.object({ amount: z.number() });
    async function* progress() {
      yield 'half';
      yield 'whole';
    }

    test('a generator keeps its previews, and a returned iterable its result', async () => {
      const run = await startRun();
      const tools = {
        pay: ai.tool({ inputSchema, execute: progress }),
        ping: ai.tool({ inputSchema, execute: () => progress() }),
      };
      const model = new Model(script([PAY, ['ping', PAY[1]]]).model);
      const reply = ai.streamText({ model, prompt: 'go', tools: wrapAISDKTools(tools, run) });
      const outputs: Record<string, unknown[]> = { pay: [], ping: [] };
      for await (const part of reply.fullStream) {
        if (part.type === 'tool-result') outputs[part.toolName]!.push(part.output);
      }
      assert.deepEqual(outputs, { pay: ['half', 'whole', 'whole'], ping: ['whole'] });
      assert.deepEqual(
        (await steps(run)).map((step) => step.output),
        ['whole', 'whole'],
      );
    });

    test("an edit passes through the tool's schema and its own model output", async () => {
      const run = await startRun();
      const refund = ai.tool({
        inputSchema: inputSchema.extend({ currency: z.string().default('EUR') }),
        execute: async (args) => args,
        toModelOutput: ({ output }) => ({ type: 'text', value: output.amount + output.currency }),
      });
      const { model, results } = script([REFUND]);
      const tools = wrapAISDKTools({ refund }, run, { onEscalate: 'wait' });
      const stopWhen = ai.stepCountIs(2);
      const generating = ai.generateText({
        model: new Model(model),
        prompt: 'go',
        tools,
        stopWhen,
      });
      await admin.resolveAgentApproval(await nextApproval(run), 'approve', { args: { amount: 7 } });
      await generating;
      assert.match(results()!.c0!, /changed[^]*\n7EUR$/);
    });

    test('an edit runs with the approved values, and is not transformed again', async () => {
      const [run, { ran, dispatch }] = [await startRun(), recorder()];
      const cents = z.number().transform((dollars) => dollars * 100);
      const day = z.string().transform((text) => new Date(text));
      const refund = ai.tool({
        inputSchema: z.object({ amount: cents, fees: z.array(cents), on: day }),
        execute: (args) => dispatch('refund', args),
      });
      const generating = ai.generateText({
        model: new Model(script([['refund', { amount: 4, fees: [1], on: '2030-01-01' }]]).model),
        prompt: 'go',
        tools: wrapAISDKTools({ refund }, run, { onEscalate: 'wait' }),
      });
      const id = await nextApproval(run);
      const args = { amount: 400, fees: [100], on: '2030-01-01T00:00:00.000Z' };
      assert.deepEqual((await admin.getAgentApproval(id)).args, args);
      await admin.resolveAgentApproval(id, 'approve', { args: { ...args, amount: 300 } });
      await generating;
      assert.deepEqual(ran, [['refund', { amount: 300, fees: [100], on: new Date(args.on) }]]);
    });

    test('aborting ends a wait, and the tool does not run', async () => {
      const [run, { ran, dispatch }, stop] = [await startRun(), recorder(), new AbortController()];
      const refund = ai.tool({ inputSchema, execute: (args) => dispatch('refund', args) });
      const generating = ai.generateText({
        model: new Model(script([REFUND]).model),
        prompt: 'go',
        tools: wrapAISDKTools({ refund }, run, { onEscalate: 'wait' }),
        abortSignal: stop.signal,
      });
      const id = await nextApproval(run);
      stop.abort();
      await Promise.allSettled([generating]);
      assert.equal((await admin.resolveAgentApproval(id, 'approve')).claimed_at, null);
      assert.deepEqual(ran, []);
    });

    test('tools are registered from the schemas that they have', async () => {
      const plain = z.toJSONSchema(inputSchema, { target: 'draft-7' });
      const tools = toolsFrom({
        zod: ai.tool({ inputSchema }),
        json: ai.tool({ inputSchema: ai.jsonSchema(plain as object) }),
        old: ai.tool({ inputSchema: ai.zodSchema(z3.object({ amount: z3.number() }) as never) }),
        lazy: { inputSchema: () => ai.zodSchema(inputSchema) },
      });
      const run = await startRun({ tools });
      for (const name of ['zod', 'json', 'old', 'lazy']) {
        assert.equal((await run.guardTool(name, { amount: 1 })).decision, 'allow');
        assert.equal((await run.guardTool(name, { amount: 'one' })).decision, 'block');
      }
    });
  });
}

test('an escalated AI SDK call hands its approval to the application', async () => {
  const run = await startRun();
  const refund = ai7.tool({ inputSchema: z.object({ amount: z.number() }), execute: () => 'done' });
  const model = new MockLanguageModelV4(script([REFUND]).model);
  const reply = await ai7.generateText({
    model,
    prompt: 'go',
    tools: wrapAISDKTools({ refund }, run),
  });
  const error = reply.content.find((part) => part.type === 'tool-error')?.error;
  assert(error instanceof ToolRefusedError);
  assert.equal(error.outcome.approvalId, await nextApproval(run));
});

test('a streaming tool that is abandoned is still logged', async () => {
  const run = await startRun();
  const pay = {
    async *execute(args: object) {
      yield* [args, args];
    },
  };
  const outputs = wrapAISDKTools({ pay }, run).pay.execute(PAY[1]);
  await outputs.next();
  await outputs.return();
  assert.match(String((await steps(run))[0]!.error), /stopped reading/);
});

test("Anthropic's and OpenAI's tool lists become an agent's tools", async () => {
  const schema = { type: 'object', required: ['q'] };
  const definitions = [
    { name: 'a', input_schema: schema },
    { type: 'function', function: { name: 'b', parameters: schema } },
    { type: 'function', name: 'c', parameters: schema },
    { type: 'web_search_20250305', name: 'web_search' },
  ];
  const tools = toolsFrom(definitions, { b: { requiresApproval: true } });
  const agent = await admin.agents.create({ name: 'lists', tools });
  assert.deepEqual(
    agent.tools.map((tool) => [tool.name, tool.args_schema, tool.requires_approval]),
    [
      ['a', schema, false],
      ['b', schema, true],
      ['c', schema, false],
    ],
  );
  assert.throws(() => toolsFrom(definitions, { B: { requiresApproval: true } }), /rules for `B`/);
});

test('a schema that cannot be converted is refused, not registered as allowing anything', async () => {
  const tools = [{ name: 'old', argsSchema: z3.object({ q: z3.string() }) }];
  await assert.rejects(startRun({ tools }), /cannot describe itself/);
});
