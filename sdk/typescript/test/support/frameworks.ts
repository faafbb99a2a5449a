// One agent loop for each framework. Its fake model makes the given calls, then says "bye".
import Anthropic from '@anthropic-ai/sdk';
import * as ai6 from 'ai-v6';
import { MockLanguageModelV3 } from 'ai-v6/test';
import * as ai7 from 'ai-v7';
import { MockLanguageModelV4 } from 'ai-v7/test';
import {
  type AgentRun,
  type DispatchOptions,
  guardAnthropicToolUses,
  guardOpenAIToolCalls,
  logTurns,
  type LogTurnsOptions,
  stopWhenHalted,
  wrapAISDKTools,
} from 'checkrein';
import OpenAI from 'openai';
import { z } from 'zod';

export type Call = [name: string, args: object];

/** Gives the results in the model's second request by call id, or `null` if there was none. */
type Loop = (run: AgentRun, calls: Call[], options: Options, llm?: Llm) => Promise<Results | null>;
type Options = DispatchOptions & LogTurnsOptions & { logTurns?: boolean };
type Results = Record<string, string>;

/** No token is in two of these. They come to 10,500 tokens and $0.012. */
export const COUNTS = { fresh: 2000, cached: 8000, written: 0, text: 100, reasoning: 400 };

/** What the model reports of each turn. */
export interface Llm {
  name: string;
  counts?: typeof COUNTS;
}

const LLM: Llm = { name: 'test-model', counts: COUNTS };

function usageIn(format: 'anthropic' | 'chat' | 'responses', { name: model, counts }: Llm) {
  if (!counts) return { model };
  const { fresh, cached, written, text, reasoning } = counts;
  const [input, output] = format === 'chat' ? ['prompt', 'completion'] : ['input', 'output'];
  const inputs =
    format === 'anthropic'
      ? {
          input_tokens: fresh,
          cache_read_input_tokens: cached,
          cache_creation_input_tokens: written,
        }
      : {
          [`${input}_tokens`]: fresh + cached + written,
          [`${input}_tokens_details`]: { cached_tokens: cached, cache_write_tokens: written },
        };
  const outputs = {
    [`${output}_tokens`]: text + reasoning,
    [`${output}_tokens_details`]: { reasoning_tokens: reasoning },
  };
  return { model, usage: { ...inputs, ...outputs } };
}

export function scriptedFetch<Request>(each: object, ...replies: object[]) {
  const requests: Request[] = [];
  const fetch = async (_url: unknown, init?: RequestInit) =>
    Response.json({ ...each, ...replies[requests.push(JSON.parse(init!.body as string)) - 1] });
  return {
    requests,
    client: { fetch, apiKey: 'fake', baseURL: 'http://127.0.0.1', maxRetries: 0 },
  };
}

const anthropic: Loop = async (run, calls, options, llm = LLM) => {
  const uses = calls.map(([name, input], at) => ({ type: 'tool_use', id: `c${at}`, name, input }));
  const said = { type: 'text', text: 'bye' };
  const { requests, client } = scriptedFetch<{
    messages: { content: Anthropic.ToolResultBlockParam[] }[];
  }>(
    usageIn('anthropic', llm),
    { content: [said, ...uses], stop_reason: 'tool_use' },
    { content: [said] },
  );
  const messages: Anthropic.MessageParam[] = [{ role: 'user', content: 'go' }];
  for (;;) {
    const reply = await new Anthropic(client).messages.create({
      model: 'm',
      max_tokens: 9,
      messages,
    });
    const { toolResults, halted } = await guardAnthropicToolUses(run, reply, options);
    if (toolResults.length === 0) break;
    messages.push({ role: 'assistant', content: reply.content });
    messages.push({ role: 'user', content: toolResults });
    if (halted) return null;
  }
  const results = requests[1]!.messages.at(-1)!.content;
  return Object.fromEntries(results.map((block) => [block.tool_use_id, block.content as string]));
};

const openAIChat: Loop = async (run, calls, options, llm = LLM) => {
  const tool_calls = calls.map(([name, args], at) => ({
    id: `c${at}`,
    type: 'function',
    function: { name, arguments: JSON.stringify(args) },
  }));
  const turn = (message: object) => ({ choices: [{ message: { role: 'assistant', ...message } }] });
  const { requests, client } = scriptedFetch<{ messages: Record<string, string>[] }>(
    usageIn('chat', llm),
    turn({ tool_calls }),
    turn({ content: 'bye' }),
  );
  const messages: OpenAI.ChatCompletionMessageParam[] = [{ role: 'user', content: 'go' }];
  for (;;) {
    const reply = await new OpenAI(client).chat.completions.create({ model: 'm', messages });
    const { toolResults, halted } = await guardOpenAIToolCalls(run, reply, options);
    if (toolResults.length === 0) break;
    messages.push(reply.choices[0]!.message, ...toolResults);
    if (halted) return null;
  }
  const results = requests[1]!.messages.filter(({ role }) => role === 'tool');
  return Object.fromEntries(results.map((message) => [message.tool_call_id, message.content]));
};

const openAIResponses: Loop = async (run, calls, options, llm = LLM) => {
  const items = calls.map(([name, args], at) => ({
    type: 'function_call',
    call_id: `c${at}`,
    name,
    arguments: JSON.stringify(args),
  }));
  const { requests, client } = scriptedFetch<{ input: Record<string, string>[] }>(
    usageIn('responses', llm),
    { output: [{ type: 'reasoning', id: 'r', summary: [] }, ...items] },
    { output: [] },
  );
  let input: OpenAI.Responses.ResponseInput = [{ role: 'user', content: 'go' }];
  while (input.length > 0) {
    const reply = await new OpenAI(client).responses.create({ model: 'm', input });
    const { toolResults, halted } = await guardOpenAIToolCalls(run, reply, options);
    input = toolResults;
    if (halted && input.length > 0) return null;
  }
  const results = requests[1]!.input.filter(({ type }) => type === 'function_call_output');
  return Object.fromEntries(results.map((item) => [item.call_id, item.output]));
};

/** What both versions' mock models take. */
export function script(calls: Call[], { name: modelId, counts }: Llm = LLM) {
  const usage = {
    inputTokens: {
      total: counts && counts.fresh + counts.cached + counts.written,
      noCache: counts?.fresh,
      cacheRead: counts?.cached,
      cacheWrite: counts?.written,
    },
    outputTokens: {
      total: counts && counts.text + counts.reasoning,
      text: counts?.text,
      reasoning: counts?.reasoning,
    },
  };
  const prompts: { role: string; content: unknown }[][] = [];
  const turn = ({ prompt }: { prompt: (typeof prompts)[number] }) => {
    const content = (prompts.push(prompt) === 1 ? calls : []).map(([toolName, args], at) => ({
      type: 'tool-call' as const,
      toolCallId: `c${at}`,
      toolName,
      input: JSON.stringify(args),
    }));
    const unified = content.length > 0 ? ('tool-calls' as const) : ('stop' as const);
    return { content, finishReason: { unified, raw: undefined }, usage, warnings: [] };
  };
  const results = (): Results | null => {
    type Part = { toolCallId: string; output: { value: unknown } };
    const parts = prompts[1]?.at(-1)?.content as Part[] | undefined;
    const text = (value: unknown) => (typeof value === 'string' ? value : JSON.stringify(value));
    const entries = parts?.map(({ toolCallId, output }) => [toolCallId, text(output.value)]);
    return entries ? Object.fromEntries(entries) : null;
  };
  const model = {
    modelId: 'test-model',
    doGenerate: async (request: Parameters<typeof turn>[0]) => ({
      ...turn(request),
      response: { modelId },
    }),
    doStream: async (request: Parameters<typeof turn>[0]) => {
      const { content, finishReason } = turn(request);
      const chunks = [
        { type: 'response-metadata' as const, modelId },
        ...content,
        { type: 'finish' as const, finishReason, usage },
      ];
      const delays = { initialDelayInMs: null, chunkDelayInMs: null };
      return { stream: ai6.simulateReadableStream({ chunks, ...delays }) };
    },
  };
  return { model, results, prompts };
}

export const AI_SDKS = {
  v6: { ai: ai6, Model: MockLanguageModelV3 },
  // The two agree on all that these tests use, but their types are not interchangeable.
  v7: { ai: ai7, Model: MockLanguageModelV4 } as unknown as {
    ai: typeof ai6;
    Model: typeof MockLanguageModelV3;
  },
};

function aiLoop(version: keyof typeof AI_SDKS, streaming: boolean): Loop {
  const { ai, Model } = AI_SDKS[version];
  return async (run, calls, { dispatch, logTurns: logs, ...options }, llm) => {
    const inputSchema = z.looseObject({});
    const tool = (name: string) =>
      streaming
        ? ai.tool({
            inputSchema,
            async *execute(args) {
              yield 'working';
              yield dispatch(name, args);
            },
          })
        : ai.tool({ inputSchema, execute: async (args) => dispatch(name, args) });
    const tools = Object.fromEntries(calls.map(([name]) => [name, tool(name)]));
    const { model, results } = script(calls, llm);
    const settings = {
      model: ai.wrapLanguageModel({
        model: new Model(model),
        middleware: logs ? logTurns(run, options) : [],
      }),
      prompt: 'go',
      tools: wrapAISDKTools(tools, run, options),
      stopWhen: [ai.stepCountIs(5), stopWhenHalted(run)],
    };
    await (streaming ? ai.streamText(settings).consumeStream() : ai.generateText(settings));
    return results();
  };
}

export const LOOPS: Record<string, Loop> = {
  Anthropic: anthropic,
  'OpenAI chat': openAIChat,
  'OpenAI responses': openAIResponses,
  'AI SDK v6': aiLoop('v6', false),
  'AI SDK v6, streaming': aiLoop('v6', true),
  'AI SDK v7': aiLoop('v7', false),
  'AI SDK v7, streaming': aiLoop('v7', true),
};
