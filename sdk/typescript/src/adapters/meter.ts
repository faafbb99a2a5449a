// The LLM calls of OpenAI's and Anthropic's own clients, metered where they become HTTP requests.
import { type EventSourceMessage, EventSourceParserStream } from 'eventsource-parser/stream';
import { isObject, parseJson, stringifyJson } from '../json.js';
import { MeteredCall, type MeterOptions } from '../metering/call.js';
import { inputTokensAtStart } from '../metering/estimate.js';
import { withLimit } from '../metering/limit.js';
import { relay } from '../metering/relay.js';
import { contentOf, textInEvent } from '../metering/transcript.js';
import { countFees } from '../provider-tools.js';
import type { AgentRun } from '../run.js';
import { billOf, type LlmReply } from '../turns.js';
import { type Body, cannotMeter, isMetered, limitNameOf, requestOf } from './meter-request.js';

type Fetch = typeof fetch;

/** What each metered `fetch` wraps, so that a client that is metered again charges only once. */
const originals = new WeakMap<Fetch, Fetch>();

/**
 * Gives a copy of an OpenAI or Anthropic client that holds each LLM call's worst case, settles it
 * however the call ends, and makes no call after a halt.
 */
export function meter<Client extends { withOptions(options: { fetch: Fetch }): Client }>(
  client: Client,
  run: AgentRun,
  options: MeterOptions = {},
): Client {
  const own = (client as { fetch?: Fetch }).fetch ?? fetch;
  const send = originals.get(own) ?? own;

  async function begin(url: URL, init: RequestInit) {
    if (!isMetered(url)) return undefined;
    const body = typeof init.body === 'string' ? parseJson(init.body) : undefined;
    if (!isObject(body)) throw cannotMeter('a request whose body is not JSON text');
    const request = { ...requestOf(url, body, options), signal: init.signal };
    const previous = body.previous_response_id;
    if (typeof previous === 'string' && previous !== run.turns.lastResponseId && !run.halted)
      request.storedTokens = await storedTokens(send, url, init, previous);
    return { body, call: await MeteredCall.begin(run, request, options) };
  }

  const metered: Fetch = async (input, init = {}) => {
    const url = new URL(input instanceof Request ? input.url : input);
    let begun: Awaited<ReturnType<typeof begin>>;
    try {
      begun = init.method?.toUpperCase() === 'POST' ? await begin(url, init) : undefined;
    } catch (error) {
      init.signal?.throwIfAborted();
      return failing(error);
    }
    if (!begun) return send(input, init);
    const { call } = begun;
    let { body } = begun;
    if (call.loweredLimit !== undefined)
      body = withLimit(body, call.loweredLimit, limitNameOf(url, body));
    const given = body.stream_options as Body | null | undefined;
    const addsUsage =
      Boolean(body.stream) && url.pathname.endsWith('completions') && given?.include_usage == null;
    if (addsUsage) body = { ...body, stream_options: { ...given, include_usage: true } };
    if (body.stream) call.watch();
    const request = {
      ...init,
      body: body === begun.body ? init.body : stringifyJson(body),
      signal: call.signal,
    };
    try {
      const response = await call.send(() => send(input, request));
      if (!response.ok) {
        await call.fail(
          Object.assign(new Error(`HTTP status ${response.status}`), { status: response.status }),
        );
        return response;
      }
      const isStream = body.stream && !response.headers.get('content-type')?.includes('json');
      return isStream ? streamed(run, call, response, addsUsage) : await whole(run, call, response);
    } catch (error) {
      if (call.signal.aborted && !init.signal?.aborted) return failing(error);
      throw error;
    }
  };

  originals.set(metered, send);
  return client.withOptions({ fetch: metered });
}

/** Asks the provider how long a response is that it has kept. A gateway may be unable to say. */
async function storedTokens(send: Fetch, responses: URL, init: RequestInit, id: string) {
  const url = new URL(responses);
  url.pathname += `/${encodeURIComponent(id)}`;
  const reply: unknown = await send(url.href, { ...init, method: 'GET', body: undefined })
    .then((response) => response.json())
    .catch(() => undefined);
  const total = isObject(reply) && isObject(reply.usage) ? reply.usage.total_tokens : undefined;
  return typeof total === 'number' ? total : undefined;
}

/** A client takes an error from `fetch` for a lost connection, but passes on one from the body. */
function failing(error: unknown): Response {
  // Anthropic's client takes any `TypeError` for a network fault.
  const thrown = error instanceof TypeError ? new Error(error.message, { cause: error }) : error;
  const body = new ReadableStream({ start: (controller) => controller.error(thrown) });
  return new Response(body, { headers: { 'content-type': 'application/json' } });
}

function finish(
  run: AgentRun,
  call: MeteredCall,
  reply: LlmReply,
  content: unknown = contentOf(reply),
): Promise<void> {
  run.turns.noteMetered(reply);
  return call.finish(billOf(reply), content);
}

async function whole(run: AgentRun, call: MeteredCall, response: Response): Promise<Response> {
  const reply = await call.send(() => response.clone().json());
  await finish(run, call, isObject(reply) ? reply : {});
  return response;
}

function streamed(
  run: AgentRun,
  call: MeteredCall,
  response: Response,
  addedUsage: boolean,
): Response {
  const reply: LlmReply & { usage?: Body } = {};
  const used: string[] = [];
  let text = '';
  let isComplete = false;

  async function read({ data }: EventSourceMessage): Promise<boolean> {
    const event = eventOf(data);
    if (run.logsContent) text += textInEvent(event);
    // Anthropic and the Responses API send the reply inside an event. Chat sends it in pieces.
    const part = [event.message, event.response].find(isObject) ?? event;
    for (const key of ['id', 'model', 'service_tier', 'output'] as const) {
      if (part[key]) Object.assign(reply, { [key]: part[key] });
    }
    const usage = [part.usage, (event.x_groq as Body | undefined)?.usage].find(isObject);
    // In Anthropic's later counts, null means "as before".
    const counts = Object.entries(usage ?? {}).filter(([, count]) => count !== null);
    if (usage) reply.usage = { ...reply.usage, ...Object.fromEntries(counts) };
    if (event.type === 'response.output_item.added' && isObject(event.item))
      used.push(String(event.item.type));
    const choices = Array.isArray(event.choices) ? (event.choices as Body[]) : undefined;
    isComplete ||= choices?.some((choice) => choice.finish_reason) ?? false;
    Object.assign(call.progress, {
      model: reply.model,
      inputTokens: inputTokensAtStart(event) ?? call.progress.inputTokens,
      serviceTier: reply.service_tier ?? undefined,
      providerTools: countFees(used),
      streamedBytes:
        call.progress.streamedBytes +
        writtenBytes(choices?.map(({ delta, text }) => delta ?? text) ?? event.delta),
    });
    const isFinal = /^(message_stop|response\.(completed|incomplete))$/.test(String(event.type));
    const hasFailed = event.type === 'response.failed';
    if (isFinal || (hasFailed && usage) || (data === '[DONE]' && isComplete))
      await finish(run, call, reply, text);
    // A caller that did not ask for usage expects a choice in every chunk.
    return !(addedUsage && usage && choices?.length === 0);
  }

  const events = (response.body ?? new Blob([]).stream())
    .pipeThrough(new TextDecoderStream())
    .pipeThrough(new EventSourceParserStream());
  const atEnd = async () => (isComplete ? finish(run, call, reply, text) : undefined);
  const encoder = new TextEncoder();
  const encode = new TransformStream<EventSourceMessage, Uint8Array>({
    transform({ event, data }, controller) {
      const lines = data.split('\n').map((line) => `data: ${line}\n`);
      controller.enqueue(encoder.encode(`${event ? `event: ${event}\n` : ''}${lines.join('')}\n`));
    },
  });
  return new Response(relay(call, events, read, atEnd).pipeThrough(encode), response);
}

function eventOf(data: string): Body {
  try {
    const event: unknown = JSON.parse(data);
    return isObject(event) ? event : {};
  } catch {
    return {};
  }
}

/** Members of a delta that the model did not write. */
const LABELS = ['type', 'role', 'id', 'signature', 'stop_reason'];

function writtenBytes(delta: unknown): number {
  if (typeof delta === 'string') return Buffer.byteLength(delta);
  const members = typeof delta === 'object' && delta !== null ? Object.entries(delta) : [];
  return members.reduce(
    (sum, [key, value]) => sum + (LABELS.includes(key) ? 0 : writtenBytes(value)),
    0,
  );
}
