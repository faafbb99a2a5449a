// Every way in which the AI SDK runs a tool or hands one to the caller.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import { createAnthropic } from '@ai-sdk/anthropic';
import { createMCPClient, type MCPTransport } from '@ai-sdk/mcp';
import { createOpenAI } from '@ai-sdk/openai';
import * as ai7 from 'ai-v7';
import { MockLanguageModelV4 } from 'ai-v7/test';
import { logTurns, meterSteps, wrapAISDKTools } from 'checkrein';
import { z } from 'zod';
import { AI_SDKS, type Call, script, scriptedFetch } from './support/frameworks.js';
import { recorder, startWorld } from './support/world.js';

const { admin, startRun, steps } = await startWorld();
const [PAY, OVERPAY]: [Call, Call] = [
  ['pay', { amount: 5 }],
  ['pay', { amount: 900 }],
];
const inputSchema = z.object({ amount: z.number() });
const nowhere = { baseURL: 'http://127.0.0.1', apiKey: 'fake' };

for (const [version, { ai, Model }] of Object.entries(AI_SDKS)) {
  describe(`AI SDK ${version}`, () => {
    async function setUp(calls: Call[] = [OVERPAY, PAY], extra = {}) {
      const [run, { ran, dispatch }] = [await startRun(), recorder()];
      const execute = (args: unknown) => dispatch('pay', args);
      const tools = wrapAISDKTools({ pay: ai.tool({ inputSchema, execute, ...extra }) }, run);
      return { run, ran, execute, tools, model: new Model(script(calls).model) };
    }

    test('a dynamic tool is guarded', async () => {
      const { run, ran, execute, model } = await setUp();
      const tools = wrapAISDKTools({ pay: ai.dynamicTool({ inputSchema, execute }) }, run);
      await ai.generateText({ model, tools, prompt: 'go' });
      assert.deepEqual(ran, [PAY]);
    });

    test("an agent's tools are guarded, also in a stream and under prepareStep", async () => {
      for (const method of ['generate', 'stream'] as const) {
        const { ran, tools, model } = await setUp();
        const prepareStep = () => ({ model, activeTools: ['pay' as const] });
        const agent = new ai.ToolLoopAgent({ model: new Model(), tools, prepareStep });
        await (
          await agent[method]({ prompt: 'go' })
        ).text;
        assert.deepEqual(ran, [PAY]);
      }
    });

    for (const method of ['generate', 'stream'] as const) {
      /** Its own model is metered, and every step has another. */
      async function swapping() {
        const { run, ran, tools, model: other } = await setUp([PAY, PAY]);
        const model = ai.wrapLanguageModel({ model: new Model(), middleware: logTurns(run) });
        type Settings = Parameters<typeof ai.generateText<typeof tools>>[0];
        async function go(prepareStep: Settings['prepareStep']) {
          const settings = { model, tools, prepareStep, prompt: 'go', stopWhen: ai.stepCountIs(3) };
          if (method === 'generate') return void (await ai.generateText(settings));
          for await (const part of ai.streamText({ ...settings, onError() {} }).fullStream)
            if (part.type === 'error') throw part.error;
        }
        const turns = async () => (await steps(run)).filter(({ type }) => type === 'llm_turn');
        return { run, ran, other, go, turns };
      }

      test(`a model that prepareStep swaps in is metered once: ${method}`, async () => {
        for (const isWrapped of [false, true]) {
          const { run, ran, other, go, turns } = await swapping();
          const middleware = [{ specificationVersion: 'v3' as const }, logTurns(run)];
          const model = isWrapped ? ai.wrapLanguageModel({ model: other, middleware }) : other;
          await go(meterSteps(() => ({ model }), run));
          assert.deepEqual([ran, (await turns()).length], [[PAY, PAY], 2]);
        }
      });

      test(`a model that is swapped in unmetered ends the loop: ${method}`, async () => {
        const { run, ran, other, go } = await swapping();
        await assert.rejects(
          go(() => ({ model: other })),
          /meterSteps/,
        );
        await assert.rejects(go(meterSteps(() => ({ model: 'an/id' }), run)), /cannot meter/);
        assert.deepEqual(ran, []);
      });
    }

    test('a repaired call is guarded as repaired', async () => {
      const { ran, tools, model } = await setUp([
        ['Pay', { sum: 900 }],
        ['Pay', { sum: 5 }],
      ]);
      await ai.generateText({
        model,
        tools,
        prompt: 'go',
        experimental_repairToolCall: async ({ toolCall }) => ({
          ...toolCall,
          toolName: 'pay',
          input: toolCall.input.replace('sum', 'amount'),
        }),
      });
      assert.deepEqual(ran, [PAY]);
    });

    test("the AI SDK's own approval does not replace the guard", async () => {
      const { ran, tools, model } = await setUp(undefined, { needsApproval: true });
      const first = await ai.generateText({ model, tools, prompt: 'go' });
      const content = first.content
        .filter((part) => part.type === 'tool-approval-request')
        .map(({ approvalId }) => ({
          type: 'tool-approval-response' as const,
          approvalId,
          approved: true,
        }));
      assert.deepEqual([content.length, ran], [2, []]);
      await ai.generateText({
        model,
        tools,
        messages: [...first.response.messages, { role: 'tool', content }],
      });
      assert.deepEqual(ran, [PAY]);
    });

    test('a halt ends a loop that has nothing else to stop it', async () => {
      for (const method of ['generate', 'stream'] as const) {
        const { run, tools } = await setUp();
        await admin.agents.kill(run.agentId);
        const model = new Model({
          doGenerate: (request) => script([PAY]).model.doGenerate(request),
          doStream: (request) => script([PAY]).model.doStream(request),
        });
        const looping = async () =>
          (await new ai.ToolLoopAgent({ model, tools })[method]({ prompt: 'go' })).text;
        await looping().catch(() => {});
        assert.equal(model.doGenerateCalls.length + model.doStreamCalls.length, 2);
      }
    });

    test('a tool with no execute is refused', async () => {
      const [run, tools] = [await startRun(), { pay: ai.tool({ inputSchema }) }];
      assert.throws(
        () => wrapAISDKTools(tools, run, { providerTools: ['pay'] }),
        /`pay` has no `execute`/,
      );
    });
  });
}

test('a tool that a provider or the AI SDK runs is refused unless it is listed', async () => {
  const [run, openai, anthropic] = [
    await startRun(),
    createOpenAI(nowhere),
    createAnthropic(nowhere),
  ];
  const execute = () => assert.fail('it ran');
  for (const [kind, tool] of [
    ['web_search', openai.tools.webSearch()],
    ['web_search', anthropic.tools.webSearch_20260209()],
    ['code_execution', anthropic.tools.codeExecution_20260120()],
    ['mcp', openai.tools.mcp({ serverLabel: 's', serverUrl: nowhere.baseURL })],
    ['shell', openai.tools.shell({ environment: { type: 'containerAuto' }, execute })],
    ['memory', anthropic.tools.memory_20250818({})],
    ['tool_search', openai.tools.toolSearch({ execute })],
    ['tool_search', ai7.toolSearch()],
  ] as const) {
    assert.throws(() => wrapAISDKTools({ t: tool }, run), /`t` runs where/, kind);
    assert.throws(() => wrapAISDKTools({ t: tool }, run, { providerTools: ['other'] }), TypeError);
    for (const listed of ['t', kind]) {
      assert.equal(wrapAISDKTools({ t: tool }, run, { providerTools: [listed] }).t, tool);
    }
  }
});

test("OpenAI's shell, local shell, patch, computer and custom tools are guarded", async () => {
  const status = 'completed';
  const output = [
    { type: 'shell_call', status, action: { commands: ['ls'] } },
    { type: 'local_shell_call', action: { type: 'exec', command: ['ls'] } },
    { type: 'apply_patch_call', status, operation: { type: 'delete_file', path: 'a' } },
    { type: 'computer_call', status, actions: [{ type: 'wait' }], pending_safety_checks: [] },
    { type: 'custom_tool_call', name: 'sql', input: 'drop' },
  ].map((item) => ({ ...item, id: item.type, call_id: item.type }));
  for (const [unknownTools, calls] of [
    ['block', 0],
    ['allow', 5],
  ] as const) {
    const [run, { ran, dispatch }] = [await startRun({ unknownTools }), recorder()];
    const openai = createOpenAI(scriptedFetch({ id: 'r' }, { output }).client);
    const execute = (args: unknown) => (dispatch('', args), assert.fail('no result'));
    const own = {
      shell: openai.tools.shell({ execute }),
      local_shell: openai.tools.localShell({ execute }),
      apply_patch: openai.tools.applyPatch({ execute }),
      computer: openai.tools.computer({ execute }),
      sql: openai.tools.customTool({ execute }),
    };
    await ai7.generateText({
      model: openai('gpt-5.4'),
      tools: wrapAISDKTools(own, run) as ai7.ToolSet,
      prompt: 'go',
    });
    const names = (await steps(run)).map((step) => step.tool_name);
    assert.deepEqual([ran.length, names.sort()], [calls, Object.keys(own).sort()]);
  }
});

test('a tool that calls other tools is guarded, and so are they', async () => {
  const [run, { ran, dispatch }] = [await startRun(), recorder()];
  const pay = ai7.tool({ inputSchema, execute: (args) => dispatch('pay', args) });
  const bind = (tools: ai7.ToolSet) =>
    ai7.tool({ inputSchema, execute: (args, options) => tools.pay!.execute!(args, options) });
  const code = ai7.experimental_toolCaller(ai7.tool({ inputSchema }), { type: 'local', bind });
  await ai7.generateText({
    model: new MockLanguageModelV4(
      script([
        ['code', OVERPAY[1]],
        ['code', PAY[1]],
      ]).model,
    ),
    tools: wrapAISDKTools({ pay, code }, run),
    experimental_toolCallers: { pay: ['code'] },
    prompt: 'go',
  });
  const names = (await steps(run)).map((step) => step.tool_name);
  assert.deepEqual([ran, names.sort()], [[PAY], ['code', 'code', 'pay', 'pay']]);
});

test("an MCP server's tools are guarded, and its errors are logged as errors", async () => {
  const called: unknown[] = [];
  const results: Record<string, (params: Record<string, unknown>) => object> = {
    initialize: ({ protocolVersion }) => ({
      protocolVersion,
      capabilities: { tools: {} },
      serverInfo: { name: 's', version: '1' },
    }),
    'tools/list': () => ({ tools: [{ name: 'pay', inputSchema: { type: 'object' } }] }),
    'tools/call': (params) => (called.push(params.arguments), { content: [], isError: true }),
  };
  const transport: MCPTransport = {
    start: async () => {},
    close: async () => {},
    async send(message) {
      if (!('id' in message && 'method' in message)) return;
      const result = results[message.method]!(message.params ?? {});
      transport.onmessage!({ jsonrpc: '2.0', id: message.id, result } as never);
    },
  };
  const [run, client] = [await startRun(), await createMCPClient({ transport })];
  await ai7.generateText({
    model: new MockLanguageModelV4(script([OVERPAY, PAY]).model),
    tools: wrapAISDKTools(await client.tools(), run) as ai7.ToolSet,
    prompt: 'go',
  });
  await client.close();
  assert.deepEqual(called, [PAY[1]]);
  assert.match(String((await steps(run)).at(-1)!.error), /reported an error/);
});
