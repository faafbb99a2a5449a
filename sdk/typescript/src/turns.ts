// An LLM call as a step. The server counts and prices the usage.
import { randomUUID } from 'node:crypto';
import type { Answer } from './dispatch.js';
import { isObject } from './json.js';
import type { Bill, MeteredCall } from './metering/call.js';
import { contentOf, loggedAnswer } from './metering/transcript.js';
import type { StepParams, ToolCall } from './params.js';
import { countFees } from './provider-tools.js';
import type { AgentRun } from './run.js';

/** A response of Anthropic's, OpenAI's or Gemini's API. */
export interface LlmReply {
  id?: string;
  model?: string;
  modelVersion?: string;
  usage?: unknown;
  usageMetadata?: unknown;
  service_tier?: string | null;
  output?: unknown;
  candidates?: unknown;
}

export type TurnFields = Pick<StepParams, 'reservationId' | 'output' | 'latencyMs' | 'provider'>;

export interface TurnOptions {
  /** Logs the response as an `llm_turn` before its calls are guarded. On by default. */
  logTurns?: boolean;
}

/** A step that names no model is free. This name has no price, so a USD cap halts the run. */
const UNKNOWN_MODEL = 'unknown';
const MOST_METERED_IDS = 1_000;

/** What a handle knows of its run's turns, and of their calls that are under way. */
export class Turns {
  /** Guard calls name it, so that a call that is repeated in a later turn keeps its approval. */
  current: string = randomUUID();
  /** Stands for the history that a provider keeps. */
  lastTotalTokens = 0;
  /** The response that this was the size of, if `meter` saw it. */
  lastResponseId?: string;
  /** The names of the tools that `wrapAISDKTools` has guarded or was told to allow. */
  readonly vettedTools = new Set<string>();
  /** Once `logTurns` is in use: the turns that it has metered, less those that called tools. */
  spareTurns?: number;
  /** Calls that a framework has started, and that are not logged yet. */
  runningTools = 0;
  /** Calls that are judged, and that a framework has yet to start, by their marks. */
  readonly unstarted = new Map<string, { call: ToolCall; answer: Answer }>();
  readonly paused = new Map<string, string>();
  /** Why a resumed call could not be claimed. `logTurns` throws it, so it stays paused. */
  failedResume?: Error;
  readonly openStreams = new Set<MeteredCall>();
  readonly #settling = new Set<Promise<unknown>>();
  /** Usage objects, which copies of a response share. A response that has none stands for itself. */
  readonly #logged = new WeakSet<object>();
  /** `meter` logs a response before the caller's object exists, so only its id can tell it. */
  readonly #meteredIds = new Set<string | undefined>();

  next(): string {
    return (this.current = randomUUID());
  }

  noteStep({ type, usage }: StepParams): void {
    if (type === 'llm_turn') this.next();
    if (!isObject(usage)) return;
    this.#logged.add(usage);
    const { total_tokens } = isObject(usage.raw) ? usage.raw : usage;
    if (typeof total_tokens === 'number') this.lastTotalTokens = total_tokens;
  }

  noteReply(reply: LlmReply): void {
    this.#logged.add(usageOf(reply) ?? reply);
  }

  noteMetered({ id }: LlmReply): void {
    this.lastResponseId = id;
    this.#meteredIds.delete(id);
    this.#meteredIds.add(id);
    const [oldest] = this.#meteredIds;
    if (this.#meteredIds.size > MOST_METERED_IDS) this.#meteredIds.delete(oldest);
  }

  isMetered({ id }: LlmReply): boolean {
    return this.#meteredIds.has(id);
  }

  isLogged(reply: LlmReply): boolean {
    return this.#logged.has(usageOf(reply) ?? reply);
  }

  track<Result>(settling: Promise<Result>): Promise<Result> {
    this.#settling.add(settling);
    return settling.finally(() => this.#settling.delete(settling));
  }

  /** Resolves once every call that has ended is settled, or its step is in the backlog. */
  async settled(): Promise<void> {
    if (this.#settling.size > 0) await Promise.all(this.#settling);
  }
}

function usageOf({ usage, usageMetadata }: LlmReply): object | undefined {
  return [usage, usageMetadata].find(isObject);
}

/** Gemini's `candidates`, and the AI SDK's metadata for it, list the searches that they made. */
export function searchesOf(candidate: unknown): string[] {
  const grounding = isObject(candidate) ? candidate.groundingMetadata : undefined;
  const queries = isObject(grounding) ? grounding.webSearchQueries : undefined;
  return Array.isArray(queries) ? queries.map(() => 'web_search') : [];
}

export function billOf(reply: LlmReply): Bill {
  const [model, usage] = [reply.model || reply.modelVersion, usageOf(reply)];
  const listOf = (value: unknown) => (Array.isArray(value) ? value.filter(isObject) : []);
  const used = listOf(reply.output).map(({ type }) => String(type));
  return {
    model: typeof model === 'string' ? model : undefined,
    usage: usage && Object.keys(usage).length > 0 ? usage : undefined,
    serviceTier: reply.service_tier ?? undefined,
    providerTools: countFees([...used, ...listOf(reply.candidates).flatMap(searchesOf)]),
  };
}

export async function logTurn(
  run: AgentRun,
  reply: LlmReply,
  fields: TurnFields,
): Promise<boolean> {
  const known: LlmReply = isObject(reply) ? reply : {};
  if (isObject(reply) && run.turns.isMetered(known)) {
    if (fields.reservationId) await run.release(fields.reservationId).catch(() => {});
    return run.unloggedSteps === 0;
  }
  run.turns.noteReply(known);
  const bill = billOf(known);
  return run.recordStep({
    ...fields,
    ...bill,
    output: fields.output ?? (run.logsContent ? loggedAnswer(contentOf(known)) : undefined),
    type: 'llm_turn',
    model: bill.model ?? UNKNOWN_MODEL,
  });
}

/** For an adapter, which may be given a response that is logged already. */
export async function logTurnOnce(run: AgentRun, reply: object | null | undefined): Promise<void> {
  if (!isObject(reply)) {
    throw new TypeError('pass the whole response, which has the usage, or `logTurns: false`');
  }
  if (!run.turns.isLogged(reply)) await logTurn(run, reply, {});
}
