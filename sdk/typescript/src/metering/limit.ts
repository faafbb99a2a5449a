// Making a request keep to the output limit that its hold was granted for.
import { isObject } from '../json.js';

type Body = Record<string, unknown>;

/** Anthropic takes no smaller budget for thinking. */
const LEAST_THINKING = 1_024;

/** A thinking budget that leaves room for an answer within `limit`, or 0 if none does. */
export function fitThinking(budget: number, limit: number): number {
  if (budget < limit) return budget;
  return limit > LEAST_THINKING ? Math.max(LEAST_THINKING, Math.floor(limit / 2)) : 0;
}

const LIMITS = ['max_tokens', 'max_completion_tokens', 'max_output_tokens'];

export function limitOf(body: Body): number | undefined {
  const given = LIMITS.map((name) => body[name]).filter((limit) => typeof limit === 'number');
  return given.length > 0 ? Math.max(...given) : undefined;
}

/** `usualName` is for a request that has no limit yet. */
export function withLimit(body: Body, limit: number, usualName: string): Body {
  const limited = { ...body };
  const named = LIMITS.filter((name) => typeof body[name] === 'number');
  for (const name of named) limited[name] = Math.min(body[name] as number, limit);
  if (named.length === 0) limited[usualName] = limit;
  const { thinking } = body;
  if (isObject(thinking) && typeof thinking.budget_tokens === 'number') {
    const budget_tokens = fitThinking(thinking.budget_tokens, limit);
    limited.thinking = budget_tokens ? { ...thinking, budget_tokens } : { type: 'disabled' };
  }
  return limited;
}
