// Every way in which OpenAI's and Anthropic's packages run a tool or hand one to the caller.
import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import Anthropic from '@anthropic-ai/sdk';
import { BetaAbstractComputerToolset20260801 } from '@anthropic-ai/sdk/helpers/beta/toolsets';
import { betaZodTool } from '@anthropic-ai/sdk/helpers/beta/zod';
import {
  type AgentRun,
  guardAnthropicToolUses,
  guardOpenAIToolCalls,
  toolsFrom,
  wrapRunnerTools,
} from 'checkrein';
import OpenAI from 'openai';
import { zodFunction } from 'openai/helpers/zod';
import { z } from 'zod';
import { scriptedFetch } from './support/frameworks.js';
import { recorder, startWorld } from './support/world.js';

const { admin, startRun, nextApproval, steps } = await startWorld();
const closedRun = () => startRun({ unknownTools: 'block' });
const caller = { type: 'program', caller_id: 'p' };
const SHOT = { type: 'computer_screenshot', image_url: 'data:image/png;base64,AAAA' };

async function respond(run: AgentRun, output: object[], options: Parameters<typeof answer>[2]) {
  const { client } = scriptedFetch({ model: 'test-model' }, { output });
  return answer(run, await new OpenAI(client).responses.create({}), options);
}

async function answer(
  run: AgentRun,
  response: OpenAI.Responses.Response,
  options: ReturnType<typeof recorder> & { onEscalate?: 'wait' },
) {
  const { toolResults } = await guardOpenAIToolCalls(run, response, options);
  return toolResults satisfies OpenAI.Responses.ResponseInput;
}

interface Guarded {
  item: object;
  call: [string, object];
  returns?: unknown;
  result: object;
}

const shell = { commands: ['ls'], max_output_length: 9 };
const patch = { type: 'delete_file', path: 'a' };
const exited = { stdout: 'done', stderr: '', outcome: { type: 'exit', exit_code: 0 } };

/** A type that a new release of `openai` adds fails to compile until it is listed. */
const ITEMS: Record<
  | OpenAI.Beta.Responses.BetaResponseOutputItem['type']
  | OpenAI.Responses.ResponseOutputItem['type'],
  Guarded | 'hosted' | 'hosted, with a call id' | 'refused'
> = {
  function_call: {
    item: { name: 'find', namespace: 'crm', arguments: '{"q":1}', caller },
    call: ['find', { q: 1 }],
    result: { call_id: 'c', name: 'find', namespace: 'crm', caller, output: 'done' },
  },
  custom_tool_call: {
    item: { name: 'sql', input: 'drop', caller },
    call: ['sql', { input: 'drop' }],
    result: { call_id: 'c', caller, output: 'done' },
  },
  shell_call: {
    item: { action: shell, environment: { type: 'local' }, caller },
    call: ['shell', shell],
    result: { call_id: 'c', caller, max_output_length: 9, output: [exited] },
  },
  local_shell_call: {
    item: { action: { command: ['ls'] } },
    call: ['local_shell', { command: ['ls'] }],
    result: { id: 'c', call_id: 'c', output: 'done' },
  },
  apply_patch_call: {
    item: { operation: patch, caller },
    call: ['apply_patch', patch],
    result: { call_id: 'c', caller, status: 'completed', output: 'done' },
  },
  computer_call: {
    item: { action: { type: 'wait' }, pending_safety_checks: [] },
    call: ['computer', { type: 'wait' }],
    returns: SHOT.image_url,
    result: { call_id: 'c', output: SHOT },
  },
  tool_search_call: {
    item: { execution: 'client', arguments: { q: 'a' } },
    call: ['tool_search', { q: 'a' }],
    returns: [{ type: 'function', name: 'a' }],
    result: {
      type: 'tool_search_output',
      call_id: 'c',
      execution: 'client',
      tools: [{ type: 'function', name: 'a' }],
    },
  },
  // It has a test of its own.
  mcp_approval_request: undefined as never,
  video_metadata_call: 'refused',
  video_read_call: 'refused',
  additional_tools: 'hosted',
  agent_message: 'hosted',
  code_interpreter_call: 'hosted',
  compaction: 'hosted',
  configuration_update: 'hosted',
  current_time_reminder: 'hosted',
  file_search_call: 'hosted',
  image_generation_call: 'hosted',
  mcp_approval_response: 'hosted',
  mcp_call: 'hosted',
  mcp_list_tools: 'hosted',
  message: 'hosted',
  reasoning: 'hosted',
  reasoning_deadline: 'hosted',
  web_search_call: 'hosted',
  apply_patch_call_output: 'hosted, with a call id',
  clock_call: 'hosted, with a call id',
  clock_call_output: 'hosted, with a call id',
  computer_call_output: 'hosted, with a call id',
  custom_tool_call_output: 'hosted, with a call id',
  function_call_output: 'hosted, with a call id',
  local_shell_call_output: 'hosted, with a call id',
  multi_agent_call: 'hosted, with a call id',
  multi_agent_call_output: 'hosted, with a call id',
  program: 'hosted, with a call id',
  program_output: 'hosted, with a call id',
  shell_call_output: 'hosted, with a call id',
  tool_search_output: 'hosted, with a call id',
  video_metadata_call_output: 'hosted, with a call id',
  video_read_call_output: 'hosted, with a call id',
};

describe('OpenAI Responses', () => {
  const PAY = { type: 'function_call', call_id: 'p', name: 'pay', arguments: '{"amount":1}' };
  const typesThatAre = (kind: string) =>
    Object.entries(ITEMS).flatMap(([type, is]) => (is === kind ? type : []));

  for (const [type, expected] of Object.entries(ITEMS)) {
    if (typeof expected !== 'object') continue;
    test(`${type} is guarded and answered`, async () => {
      const items = [{ type, call_id: 'c', ...expected.item }];
      const tool = recorder(() => expected.returns ?? 'done');
      const refusal = await respond(await closedRun(), items, tool);
      assert.deepEqual(tool.ran, []);
      assert.match(JSON.stringify(refusal), /not a registered tool/);
      assert.doesNotMatch(JSON.stringify(refusal), /completed|"exit_code":0/);
      const results = await respond(await startRun(), items, tool);
      assert.deepEqual(tool.ran, [expected.call]);
      assert.deepEqual(results, [{ type: `${type}_output`, ...expected.result }]);
    });
  }

  test('what OpenAI ran itself is not run again', async () => {
    const items = [
      ...typesThatAre('hosted').map((type) => ({ type, content: [] })),
      ...typesThatAre('hosted, with a call id').map((type) => ({ type, call_id: 'c' })),
      { type: 'shell_call', call_id: 'c', environment: { type: 'container_reference' } },
      { type: 'tool_search_call', call_id: 'c', execution: 'server' },
      { type: 'video_read_call', call_id: 'c', execution: 'server' },
    ];
    const tool = recorder();
    assert.deepEqual([await respond(await startRun(), items, tool), tool.ran], [[], []]);
  });

  test('a call that cannot be guarded stops the whole turn', async () => {
    const calls = [...typesThatAre('refused'), 'teleport_call', 'constructor'];
    const items = [...calls.map((type) => ({ type, call_id: 'c' })), { type: 'new_request' }];
    const [run, tool] = [await startRun(), recorder()];
    for (const item of items) {
      await assert.rejects(respond(run, [PAY, item], tool), RegExp(`cannot guard.*${item.type}`));
    }
    assert.deepEqual(tool.ran, []);
  });

  test('a remote MCP call is approved only as the model wrote it and the rules allow', async () => {
    const request = (name: string, amount: number) => ({
      type: 'mcp_approval_request',
      id: `${name}${amount}`,
      name,
      arguments: JSON.stringify({ amount }),
    });
    const [run, tool] = [await startRun(), recorder()];
    const items = [request('pay', 1), request('pay', 900), request('refund', 9)];
    const answering = respond(run, items, { ...tool, onEscalate: 'wait' });
    await admin.resolveAgentApproval(await nextApproval(run), 'approve', { args: { amount: 2 } });
    const results = (await answering) as OpenAI.Responses.ResponseInputItem.McpApprovalResponse[];
    assert.deepEqual(
      results.map((result) => [result.approval_request_id, result.approve]),
      [
        ['pay1', true],
        ['pay900', false],
        ['refund9', false],
      ],
    );
    assert.deepEqual(tool.ran, []);
  });

  test('each action of a batch is judged, and none follows one that was refused', async () => {
    const policy = { blocked_values: { field: 'type', values: ['drag'] } };
    const run = await startRun({ tools: [{ name: 'computer', argsSchema: {}, policy }] });
    const actions = ['click', 'drag', 'keypress'].map((type) => ({ type }));
    const tool = recorder(() => SHOT);
    const results = await respond(run, [{ type: 'computer_call', call_id: 'c', actions }], tool);
    assert.deepEqual(tool.ran, [['computer', { type: 'click' }]]);
    assert.deepEqual(results[0]!.output, SHOT);
    assert.match(JSON.stringify(results.slice(1)), /drag.*an earlier action/);
  });

  test('images stay images, and `dispatch` learns the namespace', async () => {
    const [image, origins] = [{ type: 'input_image', image_url: 'data:,' }, [] as unknown[]];
    const dispatch = (...args: unknown[]) => (origins.push(args[2]), [image]);
    const items = [{ ...PAY, namespace: 'bank' }];
    const [result] = await respond(await startRun(), items, { ran: [], dispatch });
    assert.deepEqual([result!.output, origins], [[image], [{ namespace: 'bank' }]]);
  });

  test("a namespace's tools are registered", () => {
    const tools = [{ type: 'function', name: 'find', parameters: {} }];
    const [found] = toolsFrom([{ type: 'namespace', name: 'crm', tools }]);
    assert.equal(found!.name, 'find');
  });
});

describe('OpenAI chat', () => {
  const pay = (amount: number) => ({ name: 'pay', arguments: JSON.stringify({ amount }) });
  const calling = (amount: number) => ({
    role: 'assistant',
    tool_calls: [{ id: 'c', type: 'function' as const, function: pay(amount) }],
  });

  test('a legacy function call is guarded', async () => {
    const [run, tool] = [await startRun(), recorder()];
    const guard = (amount: number) =>
      guardOpenAIToolCalls(run, { choices: [{ message: { function_call: pay(amount) } }] }, tool);
    assert.match((await guard(900)).toolResults[0]!.content, /exceeds/);
    const results = (await guard(1)).toolResults satisfies OpenAI.ChatCompletionMessageParam[];
    assert.deepEqual(results, [{ role: 'function', name: 'pay', content: 'done' }]);
    assert.equal(tool.ran.length, 1);
  });

  test('calls in other choices are refused until one is chosen, and the turn counts once', async () => {
    const [run, tool] = [await startRun(), recorder()];
    const choices = [{ message: calling(1) }, { message: calling(2) }];
    const completion = { model: 'test-model', usage: { prompt_tokens: 7 }, choices };
    await assert.rejects(guardOpenAIToolCalls(run, completion, tool), /chosen/);
    await guardOpenAIToolCalls(run, { ...completion, choices: choices.slice(1) }, tool);
    assert.deepEqual([tool.ran, (await run.end()).tokens], [[['pay', { amount: 2 }]], 7]);
  });

  test('chunks, Assistants runs and unknown kinds of call are refused', async () => {
    const run = await startRun();
    for (const reply of [
      { choices: [{ delta: calling(1) }] },
      { required_action: { submit_tool_outputs: calling(1) } },
      { choices: [{ message: { tool_calls: [{ id: 'c', type: 'teleport' }] } }] },
    ]) {
      await assert.rejects(guardOpenAIToolCalls(run, reply as never, recorder()), TypeError);
    }
  });

  const parameters = z.object({ amount: z.number() });
  const forms = {
    zod: (name: string, run: (args: unknown) => unknown) =>
      zodFunction({ name, parameters, function: run }),
    parsed: (name: string, run: (args: unknown) => unknown) => ({
      type: 'function' as const,
      function: { name, description: '', parameters: {}, parse: JSON.parse, function: run },
    }),
    text: (name: string, run: (args: unknown) => unknown) => ({
      type: 'function' as const,
      function: {
        description: '',
        parameters: {},
        function: { [name]: (text: string) => run(JSON.parse(text)) }[name]!,
      },
    }),
  };

  for (const [form, define] of Object.entries(forms)) {
    test(`runTools guards a ${form} function`, async () => {
      const [run, { ran, dispatch }] = [await startRun(), recorder()];
      const refund = { id: 'r', type: 'function', function: { ...pay(9), name: 'refund' } };
      const turns = [calling(900), calling(1), { role: 'assistant', tool_calls: [refund] }];
      const { client, requests } = scriptedFetch<{ messages: Record<string, string>[] }>(
        {},
        ...[...turns, { role: 'assistant', content: 'bye' }].map((message) => ({
          choices: [{ message }],
        })),
      );
      const own = ['pay', 'refund'].map((name) => define(name, (args) => dispatch(name, args)));
      const tools = wrapRunnerTools(own, run, { onEscalate: 'wait' });
      const running = new OpenAI(client).chat.completions.runTools({
        model: 'm',
        messages: [],
        tools: tools as never,
      });
      await admin.resolveAgentApproval(await nextApproval(run), 'approve', { args: { amount: 2 } });
      assert.equal(await running.finalContent(), 'bye');
      assert.deepEqual(ran, [
        ['pay', { amount: 1 }],
        ['refund', { amount: 2 }],
      ]);
      const told = requests[3]!.messages.filter(({ role }) => role === 'tool');
      assert.match(told.map(({ content }) => content).join('|'), /exceeds[^]*\|done\|.*changed/);
    });
  }

  test('a halt ends runTools', async () => {
    const run = await startRun();
    await admin.agents.update(run.agentId, { killSwitch: true });
    const { client, requests } = scriptedFetch({}, { choices: [{ message: calling(1) }] });
    const tools = wrapRunnerTools([forms.zod('pay', () => assert.fail('it ran'))], run);
    const running = new OpenAI(client).chat.completions.runTools({
      model: 'm',
      messages: [],
      tools,
    });
    await assert.rejects(running.done(), /kill switch/);
    assert.equal(requests.length, 1);
  });
});

describe('Anthropic', () => {
  const use = (name: string, input: object, toolset_name?: string) => ({
    type: 'tool_use',
    id: name,
    name,
    input,
    toolset_name,
  });
  const image = { type: 'image', source: { type: 'base64', media_type: 'image/png', data: 'AA' } };

  test('a result keeps its toolset and its images', async () => {
    const content = [use('screenshot', {}, 'browser'), use('list', {})];
    const rows = [{ type: 'image', width: 3 }];
    const tool = recorder((name) => (name === 'list' ? rows : [image]));
    const { toolResults } = await guardAnthropicToolUses(await startRun(), content, tool);
    assert.deepEqual(toolResults satisfies Anthropic.ToolResultBlockParam[], [
      { type: 'tool_result', tool_use_id: 'screenshot', content: [image], toolset_name: 'browser' },
      { type: 'tool_result', tool_use_id: 'list', content: JSON.stringify(rows) },
    ]);
  });

  test("a toolset's action does not follow one that was refused", async () => {
    const content = [
      use('pay', { amount: 900 }, 'browser'),
      use('key', {}, 'browser'),
      use('ping', {}),
    ];
    const tool = recorder();
    const { toolResults } = await guardAnthropicToolUses(await startRun(), content, tool);
    assert.deepEqual(tool.ran, [['ping', {}]]);
    assert.deepEqual([toolResults[1]!.is_error, toolResults[1]!.toolset_name], [true, 'browser']);
  });

  test('a kind of call that is not known stops the whole turn', async () => {
    const [run, tool] = [await startRun(), recorder()];
    const content = (type: string) => [use('ping', {}), { ...use('x', {}), type }];
    await assert.rejects(guardAnthropicToolUses(run, content('client_call'), tool), /cannot guard/);
    assert.deepEqual(tool.ran, []);
    await guardAnthropicToolUses(run, content('mcp_tool_use'), tool);
    assert.deepEqual(tool.ran, [['ping', {}]]);
  });

  async function runTools(tools: object[], ...content: object[]) {
    const { client, requests } = scriptedFetch<{
      tools: object[];
      messages: { content: Anthropic.ToolResultBlockParam[] }[];
    }>(
      { role: 'assistant', usage: {} },
      { content, stop_reason: 'tool_use' },
      { content: [], stop_reason: 'end_turn' },
    );
    const messages = [{ role: 'user' as const, content: 'go' }];
    await new Anthropic(client).beta.messages.toolRunner({
      model: 'm',
      max_tokens: 9,
      messages,
      tools: tools as never,
    });
    return { sent: requests[0]!.tools, results: requests[1]!.messages.at(-1)!.content };
  }

  test('toolRunner guards its tools', async () => {
    const [run, { ran, dispatch }] = [await startRun(), recorder()];
    const inputSchema = z.object({ amount: z.number() });
    const own = ['pay', 'refund'].map((name) =>
      betaZodTool({
        name,
        description: '',
        inputSchema,
        run: (args) => dispatch(name, args) as string,
      }),
    );
    const tools = wrapRunnerTools(own, run, { onEscalate: 'wait' });
    const running = runTools(tools, use('pay', { amount: 900 }), use('refund', { amount: 9 }));
    await admin.resolveAgentApproval(await nextApproval(run), 'approve', { args: { amount: 2 } });
    const { results } = await running;
    assert.deepEqual([ran, results[0]!.is_error], [[['refund', { amount: 2 }]], true]);
    assert.match(results[1]!.content as string, /changed[^]*done$/);
    assert.equal((await steps(run)).at(-1)!.output, 'done');
  });

  test("toolRunner guards a toolset's members", async () => {
    const pressed: string[] = [];
    class Desktop extends BetaAbstractComputerToolset20260801 {
      protected override key(_context: unknown, { text }: { text: string }) {
        pressed.push(text);
      }
    }
    const policy = { blocked_values: { field: 'text', values: ['Delete'] } };
    const run = await startRun({ tools: [{ name: 'key', argsSchema: {}, policy }] });
    const desktop = new Desktop({ confirm: () => true });
    const tools = wrapRunnerTools([desktop], run);
    const press = (text: string) => ({ ...use('key', { text }, 'computer'), id: text });
    const { sent, results } = await runTools(tools, press('a'), press('Delete'));
    assert.equal((await tools[0]!.toolResult(press('Delete') as never)).is_error, true);
    assert.deepEqual([pressed, results[1]!.is_error, sent], [['a'], true, [desktop.toJSON()]]);
  });

  test("a runner's tool that the provider runs must be listed", async () => {
    const [run, search] = [await startRun(), { type: 'web_search_20260318', name: 'web_search' }];
    assert.throws(() => wrapRunnerTools([search], run), /providerTools: \['web_search'\]/);
    assert.deepEqual(wrapRunnerTools([search], run, { providerTools: ['web_search'] }), [search]);
  });
});
