// An LLM call as a step. The server counts and prices the usage.
import { isObject } from './json.js';
import type { StepParams } from './params.js';
import type { AgentRun } from './run.js';

/** A response of Anthropic's, OpenAI's or Gemini's API. */
export interface LlmReply {
  model?: string;
  modelVersion?: string;
  usage?: unknown;
  usageMetadata?: unknown;
}

export type TurnFields = Pick<StepParams, 'reservationId' | 'output' | 'latencyMs'>;

export interface TurnOptions {
  /** Logs the response as an `llm_turn` before its calls are guarded. */
  logTurns?: boolean;
}

/** A step that names no model is free. This name has no price, so a USD cap halts the run. */
const UNKNOWN_MODEL = 'unknown';

/** The run in which each response was logged, by its usage object, which its copies share. */
const logged = new WeakMap<object, string>();

function identityOf(reply: LlmReply): object {
  return [reply.usage, reply.usageMetadata].find(isObject) ?? reply;
}

export function noteLogged(run: AgentRun, { usage }: StepParams): void {
  if (isObject(usage)) logged.set(usage, run.id);
}

export function logTurn(run: AgentRun, reply: LlmReply, fields: TurnFields): Promise<boolean> {
  const known: LlmReply = isObject(reply) ? reply : {};
  logged.set(identityOf(known), run.id);
  const model = known.model || known.modelVersion;
  const usage = known.usage ?? known.usageMetadata;
  const isMeasured = isObject(usage) && Object.keys(usage).length > 0;
  return run.recordStep({
    ...fields,
    type: 'llm_turn',
    model: typeof model === 'string' ? model : UNKNOWN_MODEL,
    // Without usage, settling would free budget that may have been spent.
    ...(isMeasured ? { usage } : { reservationId: undefined }),
  });
}

/** For an adapter, which may be given a response that `withReservation` has logged. */
export async function logTurnOnce(run: AgentRun, reply: object | null | undefined): Promise<void> {
  if (!isObject(reply)) {
    throw new TypeError('pass the whole response, which has the usage, or `logTurns: false`');
  }
  if (logged.get(identityOf(reply)) !== run.id) await logTurn(run, reply, {});
}
