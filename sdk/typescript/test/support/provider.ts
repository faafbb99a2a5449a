// A stand-in for the providers' HTTP APIs, and each client that can call it under a run.
import { once } from 'node:events';
import type { ServerResponse } from 'node:http';
import { createAnthropic } from '@ai-sdk/anthropic';
import { createOpenAI } from '@ai-sdk/openai';
import { createOpenAICompatible } from '@ai-sdk/openai-compatible';
import Anthropic from '@anthropic-ai/sdk';
import { createOpenAICompatible as createCompatibleV6 } from 'ai-v6-openai-compatible';
import { type AgentRun, logTurns, meter, type MeterOptions } from 'checkrein';
import OpenAI from 'openai';
import { AI_SDKS } from './frameworks.js';
import { serve } from './world.js';

// eslint-disable-next-line @typescript-eslint/no-explicit-any
type Json = any;

/** A status refuses the request. The words stop a stream halfway: it hangs, ends or is dropped. */
export type Fate = number | 'hang' | 'end' | 'drop' | Promise<unknown>;

/** A stream's first half: 3,000 bytes. */
export const HALF = 'word '.repeat(600);

export interface Answer {
  input: number;
  output: number;
  /** More members of the reply. */
  extra?: object;
  /** Output items of the Responses API. */
  items?: object[];
}

/** Each gives the whole reply, and the two halves of its stream. */
const PROTOCOLS: Record<string, (body: Json, answer: Answer) => [object, object[], Json[]]> = {
  completions({ model, stream_options }, { input, output, extra }) {
    const usage = { prompt_tokens: input, completion_tokens: output, total_tokens: input + output };
    const reply = { id: 'c', created: 1, model, ...extra };
    const message = { role: 'assistant', content: HALF };
    const chunk = (delta: object, finish_reason?: string) => ({
      ...reply,
      choices: [{ index: 0, delta, finish_reason }],
    });
    const counted = stream_options?.include_usage ? [{ ...reply, choices: [], usage }] : [];
    return [
      { ...reply, usage, choices: [{ index: 0, message, finish_reason: 'stop' }] },
      [chunk(message)],
      [chunk({}, 'stop'), ...counted, '[DONE]'],
    ];
  },

  responses({ model }, { input, output, extra, items = [] }) {
    const usage = { input_tokens: input, output_tokens: output, total_tokens: input + output };
    const begun = { id: 'r', object: 'response', created_at: 1, model, output: [] };
    const content = [{ type: 'output_text', text: HALF, annotations: [] }];
    const item = { type: 'message', id: 'm', role: 'assistant', content };
    const response = { ...begun, usage, output: [...items, item], ...extra };
    const step = (stage: string, item: object) => ({
      type: `response.output_item.${stage}`,
      output_index: 0,
      item,
    });
    return [
      response,
      [
        { type: 'response.created', response: begun },
        ...items.flatMap((one) => [step('added', one), step('done', one)]),
        step('added', item),
        { type: 'response.output_text.delta', item_id: 'm', delta: HALF },
      ],
      [step('done', item), { type: 'response.completed', response }],
    ];
  },

  messages({ model }, { input, output, extra }) {
    const usage = { input_tokens: input, output_tokens: output, ...extra };
    const message = { id: 'm', type: 'message', role: 'assistant', model, content: [] };
    return [
      { ...message, usage, content: [{ type: 'text', text: HALF }], stop_reason: 'end_turn' },
      [
        { type: 'message_start', message: { ...message, usage: { ...usage, output_tokens: 1 } } },
        { type: 'content_block_start', index: 0, content_block: { type: 'text', text: '' } },
        { type: 'content_block_delta', index: 0, delta: { type: 'text_delta', text: HALF } },
      ],
      [
        { type: 'content_block_stop', index: 0 },
        {
          type: 'message_delta',
          delta: { stop_reason: 'end_turn' },
          usage: { input_tokens: null, output_tokens: output },
        },
        { type: 'message_stop' },
      ],
    ];
  },
};

function sendEvents(response: ServerResponse, events: Json[]) {
  const text = events.map((event) => {
    const data = typeof event === 'string' ? event : JSON.stringify(event);
    return `${event.type ? `event: ${event.type}\n` : ''}data: ${data}\n\n`;
  });
  return new Promise((sent) => response.write(text.join(''), sent));
}

/** Its first requests meet `fates`. By default an answer costs $0.01 as `test-model`. */
export async function startProvider(
  fates: Fate[] = [],
  answer: Answer = { input: 1000, output: 1000 },
) {
  const [bodies, closed]: [Json[], Promise<unknown>[]] = [[], []];
  /** The path of each request for a stored response. */
  const lookups: string[] = [];
  const url = await serve(async (request, text, response) => {
    if (request.method === 'GET') {
      lookups.push(request.url!);
      return response.end(JSON.stringify(PROTOCOLS.responses!({}, answer)[0]));
    }
    const body = JSON.parse(text.toString());
    const fate = fates[bodies.push(body) - 1];
    closed.push(once(response, 'close'));
    const [whole, first, rest] = PROTOCOLS[request.url!.match(/(\w+)(\?.*)?$/)![1]!]!(body, answer);
    const headers = { 'content-type': 'application/json', 'retry-after-ms': '1' };
    if (typeof fate === 'number')
      return response.writeHead(fate, headers).end('{"error":{"message":"no"}}');
    if (body.stream)
      await sendEvents(response.writeHead(200, { 'content-type': 'text/event-stream' }), first);
    if (fate === 'hang') return;
    if (fate === 'drop') return response.destroy();
    if (fate === 'end') return response.end();
    await fate;
    if (!body.stream) return response.writeHead(200, headers).end(JSON.stringify(whole));
    await sendEvents(response, rest);
    response.end();
  });
  return { url, bodies, closed, lookups };
}

export interface Ask extends MeterOptions {
  name?: string;
  prompt?: string;
  limit?: number;
  signal?: AbortSignal;
  maxRetries?: number;
  /** More of the client's own parameters. */
  params?: object;
}

export interface Client {
  generate(run: AgentRun, url: string, ask?: Ask): Promise<unknown>;
  /** Gives the text as it comes, and throws the stream's error. */
  stream(run: AgentRun, url: string, ask?: Ask): AsyncGenerator<string>;
}

type MakeModel = (settings: {
  name: string;
  baseURL: string;
  apiKey: string;
}) => (id: string) => Json;

function aiClient(version: keyof typeof AI_SDKS, makeModel: MakeModel): Client {
  const { ai } = AI_SDKS[version];
  const settings = (run: AgentRun, url: string, { name = 'test-model', ...ask }: Ask = {}) => ({
    model: ai.wrapLanguageModel({
      model: makeModel({ name: 'house', baseURL: `${url}/v1`, apiKey: 'fake' })(name),
      middleware: logTurns(run, ask),
    }),
    prompt: ask.prompt ?? 'go',
    maxOutputTokens: ask.limit,
    abortSignal: ask.signal,
    maxRetries: ask.maxRetries ?? 0,
    onError: () => {},
    ...ask.params,
  });
  return {
    generate: (...call) => ai.generateText(settings(...call)),
    async *stream(...call) {
      for await (const part of ai.streamText(settings(...call)).fullStream) {
        if (part.type === 'error') throw part.error;
        if (part.type === 'text-delta') yield part.text;
      }
    },
  };
}

function plainClient(
  create: (run: AgentRun, settings: Json, ask: Ask, body: Json) => Promise<Json>,
  textOf: (event: Json) => string | undefined,
): Client {
  const call = (stream: boolean, run: AgentRun, url: string, ask: Ask = {}) => {
    const settings = {
      baseURL: url,
      apiKey: 'fake',
      maxRetries: ask.maxRetries ?? 0,
      timeout: 60_000,
    };
    return create(
      run,
      settings,
      { prompt: 'go', ...ask },
      { model: ask.name ?? 'test-model', stream, ...ask.params },
    );
  };
  return {
    generate: (...given) => call(false, ...given),
    async *stream(...given) {
      for await (const event of await call(true, ...given)) yield* [textOf(event) ?? []].flat();
    },
  };
}

const asUser = (content?: string) => [{ role: 'user', content }];

export const CLIENTS = {
  'AI SDK v6, OpenAI-compatible': aiClient('v6', createCompatibleV6),
  'AI SDK v7, OpenAI-compatible': aiClient('v7', createOpenAICompatible),
  'AI SDK v7, OpenAI chat': aiClient(
    'v7',
    ({ baseURL, apiKey }) => createOpenAI({ baseURL, apiKey }).chat,
  ),
  'AI SDK v7, OpenAI responses': aiClient('v7', ({ baseURL, apiKey }) =>
    createOpenAI({ baseURL, apiKey }),
  ),
  'AI SDK v7, Anthropic': aiClient('v7', ({ baseURL, apiKey }) =>
    createAnthropic({ baseURL, apiKey }),
  ),
  'OpenAI chat': plainClient(
    (run, settings, ask, body) =>
      meter(new OpenAI(settings), run, ask).chat.completions.create(
        { messages: asUser(ask.prompt), max_completion_tokens: ask.limit, ...body },
        { signal: ask.signal },
      ),
    // As in OpenAI's own examples, which expect a choice in every chunk.
    (chunk) => chunk.choices[0].delta.content,
  ),
  'OpenAI responses': plainClient(
    (run, settings, ask, body) =>
      meter(new OpenAI(settings), run, ask).responses.create(
        { input: ask.prompt, max_output_tokens: ask.limit, ...body },
        { signal: ask.signal },
      ),
    (event) => event.delta,
  ),
  Anthropic: plainClient(
    (run, settings, ask, body) =>
      meter(new Anthropic(settings), run, ask).messages.create(
        { messages: asUser(ask.prompt), max_tokens: ask.limit ?? 8000, ...body },
        { signal: ask.signal },
      ),
    (event) => event.delta?.text,
  ),
} satisfies Record<string, Client>;

export async function drain(stream: AsyncIterable<string>): Promise<string> {
  let text = '';
  for await (const piece of stream) text += piece;
  return text;
}
