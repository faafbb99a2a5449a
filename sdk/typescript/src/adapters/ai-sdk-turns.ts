// The Vercel AI SDK's model calls. Middleware sees each attempt, and sees it before its tools run.
import { isObject } from '../json.js';
import { MeteredCall, type MeterOptions } from '../metering/call.js';
import { inputTokensAtStart } from '../metering/estimate.js';
import { relay } from '../metering/relay.js';
import { countFees, kindOf, requireListed } from '../provider-tools.js';
import type { AgentRun } from '../run.js';
import { searchesOf } from '../turns.js';
import {
  configured,
  limited,
  type Model,
  optionsNamed,
  type Params,
  requestOf,
} from './ai-sdk-request.js';

export interface LogTurnsOptions extends MeterOptions {
  /** Logs a user's message that ends the prompt. Only for prompts that are the user's own words. */
  logUserMessages?: boolean;
}

interface Ending {
  usage: { inputTokens: { total?: number }; outputTokens: { total?: number } };
  finishReason: { unified: string };
  providerMetadata?: Record<string, object>;
}

/** The members that matter here, of any part of a result or a stream. */
interface Part {
  type: string;
  modelId?: string;
  delta?: string;
  text?: string;
  toolName?: string;
  providerExecuted?: boolean;
  rawValue?: unknown;
  error?: unknown;
}

interface Generated extends Ending {
  content: { type: string }[];
  response?: { modelId?: string; body?: unknown };
}

interface Streamed {
  stream: ReadableStream<{ type: string }>;
}

/** A model's `supportedUrls` is the one object that middleware sets and further wrappers keep. */
const meteredUnder = new WeakMap<object, string>();

export function isMetered({ supportedUrls }: { supportedUrls: unknown }, run: AgentRun): boolean {
  return meteredUnder.get(supportedUrls as object) === run.id;
}

/**
 * Middleware for `wrapLanguageModel`. It holds each call's worst case, settles it however the call
 * ends, and throws in place of calling the model after a halt.
 */
export function logTurns(run: AgentRun, options: LogTurnsOptions = {}) {
  run.turns.spareTurns ??= 0;
  return {
    specificationVersion: 'v3' as const,

    overrideSupportedUrls<Urls>({ model }: { model: { supportedUrls: Urls | PromiseLike<Urls> } }) {
      const own = (async (): Promise<Urls> => model.supportedUrls)();
      own.catch(() => {}); // A call that needs them gets the error.
      meteredUnder.set(own, run.id);
      return own;
    },

    async wrapGenerate<Result extends Generated>(call: {
      doGenerate: () => PromiseLike<Result>;
      model: Model & { doGenerate(params: never): unknown };
      params: Params;
    }): Promise<Result> {
      const turn = await Turn.begin(run, call, options);
      const result = await turn.send(
        call.model,
        (model, params) => model.doGenerate(params as never) as PromiseLike<Result>,
      );
      turn.read({ type: 'response-metadata', modelId: result.response?.modelId });
      turn.read({ type: 'raw', rawValue: result.response?.body });
      for (const part of result.content) turn.read(part);
      await turn.end(result);
      return result;
    },

    async wrapStream<Result extends Streamed>(call: {
      doStream: () => PromiseLike<Result>;
      model: Model & { doStream(params: never): unknown };
      params: Params;
    }): Promise<Result> {
      const turn = await Turn.begin(run, call, options);
      turn.call.watch();
      // Only the provider's own chunks say which service tier was used.
      const result = await turn.send(
        call.model,
        (model, params) =>
          model.doStream({ ...params, includeRawChunks: true } as never) as PromiseLike<Result>,
      );
      const stream = relay(turn.call, result.stream, async (part) => {
        turn.read(part);
        // Tools start once this part is passed on.
        if (part.type === 'finish') await turn.end(part as Part & Ending);
        return part.type !== 'raw' || call.params.includeRawChunks === true;
      });
      return { ...result, stream };
    },
  };
}

async function logPrompt(run: AgentRun, prompt: unknown): Promise<void> {
  const last = (prompt as { role: string; content: Part[] }[]).at(-1);
  const parts = last?.role === 'user' ? last.content.filter(({ type }) => type === 'text') : [];
  if (parts.length > 0) await run.logUserMessage(parts.map(({ text }) => text).join('\n'));
}

class Turn {
  /** The id or the name of each tool that the provider ran. */
  readonly #used: string[] = [];
  #answer = '';
  #error?: unknown;

  private constructor(
    readonly call: MeteredCall,
    private readonly params: Params,
    private readonly checkUsed: (name: string) => void,
  ) {}

  static async begin(
    run: AgentRun,
    { model, params }: { model: Model; params: Params },
    options: LogTurnsOptions,
  ) {
    const { failedResume } = run.turns;
    run.turns.failedResume = undefined;
    if (failedResume) throw failedResume;
    // While a tool runs, the prompt is a subagent's, which a model has written.
    if (options.logUserMessages && run.turns.runningTools === 0)
      await logPrompt(run, params.prompt);
    const offered = (params.tools ?? []).filter(({ type }) => type === 'provider');
    for (const { name, id = name } of offered) {
      if (!run.turns.vettedTools.has(name)) requireListed(name, kindOf(id), options);
    }
    const servers = optionsNamed(params, 'mcpServers').flat() as { name: string }[];
    for (const { name } of servers) requireListed(name, 'mcp', options);
    // A tool that was allowed can bring others with it, as a remote MCP server does.
    const checkUsed = (name: string) => {
      if (offered.length + servers.length === 0) requireListed(name, name, options);
    };
    const call = await MeteredCall.begin(run, requestOf(model, params), options);
    run.turns.spareTurns!++;
    return new Turn(call, params, checkUsed);
  }

  send<Own extends Model, Result>(
    model: Own,
    request: (model: Own, params: Params) => PromiseLike<Result>,
  ): Promise<Result> {
    const { loweredLimit: limit, signal: abortSignal } = this.call;
    const params = limit === undefined ? this.params : limited(this.params, limit);
    return this.call.send(() =>
      request(configured(model, params, limit), { ...params, abortSignal }),
    );
  }

  read({ type, modelId, delta, text, toolName, providerExecuted, rawValue, error }: Part): void {
    const { progress } = this.call;
    const written = delta ?? text;
    if (typeof written === 'string') progress.streamedBytes += Buffer.byteLength(written);
    if (type === 'text' || type === 'text-delta') this.#answer += written ?? '';
    if (type === 'response-metadata') progress.model = modelId ?? progress.model;
    if (type === 'error') this.#error = error;
    if (type === 'raw' && isObject(rawValue)) {
      const { service_tier } = isObject(rawValue.response) ? rawValue.response : rawValue;
      if (typeof service_tier === 'string') progress.serviceTier = service_tier;
      progress.inputTokens ??= inputTokensAtStart(rawValue);
    }
    if (type === 'tool-call' && providerExecuted) {
      this.#used.push(this.params.tools?.find(({ name }) => name === toolName)?.id ?? toolName!);
      progress.providerTools = countFees(this.#used);
    }
  }

  async end({ usage, finishReason, providerMetadata = {} }: Ending): Promise<void> {
    const { progress } = this.call;
    const [inputTokens, outputTokens] = [usage.inputTokens.total, usage.outputTokens.total];
    const isMeasured = Boolean(inputTokens || outputTokens);
    const { unified } = finishReason;
    // A provider reports `other` for a stream that stopped before its last chunk.
    if (unified === 'error' || unified === 'interrupted' || (unified === 'other' && !isMeasured)) {
      Object.assign(progress, { inputTokens: inputTokens ?? progress.inputTokens, outputTokens });
      await this.call.breakOff(this.#error ?? 'the answer broke off');
    } else {
      const metadata = Object.values(providerMetadata) as { serviceTier?: unknown }[];
      const tier = metadata.map((own) => own?.serviceTier).find((one) => typeof one === 'string');
      await this.call.finish(
        {
          model: progress.model,
          usage: isMeasured ? usage : undefined,
          serviceTier: progress.serviceTier ?? tier,
          providerTools: countFees([
            ...this.#used,
            ...searchesOf(metadata.find((own) => searchesOf(own).length > 0)),
          ]),
        },
        this.#answer,
      );
    }
    for (const name of this.#used) this.checkUsed(name);
  }
}
