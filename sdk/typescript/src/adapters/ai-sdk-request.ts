// What an AI SDK call will send to its provider, and how to change that from middleware.
import { isObject } from '../json.js';
import type { LlmRequest } from '../metering/call.js';
import { fitThinking, withLimit } from '../metering/limit.js';
import { messagesOf } from '../metering/transcript.js';

export interface Params {
  prompt: unknown;
  tools?: { type: string; name: string; id?: string }[];
  responseFormat?: unknown;
  maxOutputTokens?: number;
  reasoning?: string;
  includeRawChunks?: boolean;
  abortSignal?: AbortSignal;
  providerOptions?: Record<string, Record<string, unknown>>;
}

export interface Model {
  provider: string;
  modelId: string;
}

/** Provider options that override `maxOutputTokens`. */
const LIMITS = ['maxCompletionTokens', 'max_completion_tokens', 'max_tokens'];
/** Anthropic's and Bedrock's. They add its `budgetTokens` to `maxOutputTokens`. */
const THINKING = ['thinking', 'reasoningConfig'];
const DEFAULT_THINKING = 1_024;

/** The values of these options, under any provider's name. */
export function optionsNamed({ providerOptions = {} }: Params, ...names: string[]): unknown[] {
  const values = Object.values(providerOptions).flatMap((own) => names.map((name) => own?.[name]));
  return values.filter((value) => value != null);
}

function budgetOf(thinking: unknown): number {
  if (!isObject(thinking) || thinking.type !== 'enabled') return 0;
  return typeof thinking.budgetTokens === 'number' ? thinking.budgetTokens : DEFAULT_THINKING;
}

/** From `reasoning`, Anthropic's provider works out a budget that middleware cannot see. */
function hidesBudget({ provider }: Model, { reasoning = 'none' }: Params): boolean {
  return provider.includes('anthropic') && !['none', 'provider-default'].includes(reasoning);
}

export function requestOf(model: Model, params: Params): LlmRequest {
  const named = (...names: string[]) => optionsNamed(params, ...names);
  const text = (...names: string[]) => named(...names).find((one) => typeof one === 'string');
  const limits = [params.maxOutputTokens, ...named(...LIMITS)].filter((n) => typeof n === 'number');
  const thinking = Math.max(0, ...named(...THINKING).map(budgetOf));
  const isLimited = limits.length > 0 && !hidesBudget(model, params);
  return {
    model: model.modelId,
    provider: model.provider,
    prompt: [params.prompt, params.tools, params.responseFormat, named('instructions')],
    messages: messagesOf(named('instructions'), params.prompt),
    continues: named('previousResponseId', 'conversation').length > 0,
    maxOutputTokens: isLimited ? Math.max(...limits) + thinking : undefined,
    choices: named('n').find((n) => typeof n === 'number'),
    serviceTier: text('serviceTier', 'service_tier'),
    speed: text('speed'),
    inferenceGeo: text('inferenceGeo'),
    signal: params.abortSignal,
  };
}

/** Parameters under which all of the output, thinking included, keeps to `limit`. */
export function limited(params: Params, limit: number): Params {
  let thinking = 0;
  const fit = ([name, value]: [string, unknown]) => {
    if (LIMITS.includes(name) && typeof value === 'number') return [name, Math.min(value, limit)];
    if (!THINKING.includes(name) || budgetOf(value) === 0) return [name, value];
    const budgetTokens = fitThinking(budgetOf(value), limit);
    thinking = Math.max(thinking, budgetTokens);
    return [name, budgetTokens ? { ...(value as object), budgetTokens } : { type: 'disabled' }];
  };
  const options = Object.entries(params.providerOptions ?? {}).map(([provider, own]) => [
    provider,
    own && Object.fromEntries(Object.entries(own).map(fit)),
  ]) as [string, Record<string, unknown>][];
  const maxOutputTokens = Math.min(params.maxOutputTokens ?? Infinity, limit - thinking);
  return { ...params, maxOutputTokens, providerOptions: Object.fromEntries(options) };
}

/**
 * Two things have no call option, so they are set on a view of the provider's model: asking an
 * OpenAI-compatible server for a stream's usage, and limiting a hidden thinking budget.
 */
export function configured<Own extends Model>(model: Own, params: Params, limit?: number): Own {
  const { config } = model as { config?: { includeUsage?: boolean; fetch?: typeof fetch } };
  const viewWith = (changes: object) =>
    Object.create(model, { config: { value: { ...config, ...changes } } }) as Own;
  if (!isObject(config)) return model;
  if ('includeUsage' in config) return viewWith({ includeUsage: config.includeUsage ?? true });
  if (limit === undefined || !hidesBudget(model, params)) return model;
  const limiting: typeof fetch = (url, init) => {
    const body = JSON.parse(init!.body as string) as Record<string, unknown>;
    return (config.fetch ?? fetch)(url, {
      ...init,
      body: JSON.stringify(withLimit(body, limit, 'max_tokens')),
    });
  };
  return viewWith({ fetch: limiting });
}
