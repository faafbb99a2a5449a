// Whether an LLM call that failed can have cost anything.
import { isObject } from '../json.js';

/** A gateway gives these when it stops waiting, while the model behind it may work on. */
const TIMEOUT_STATUSES = [408, 502, 504, 524];

/** The `code` of a connection that never opened, or the `name` of a request that was never built. */
const NEVER_SENT = new Set<unknown>([
  'ECONNREFUSED',
  'ENOTFOUND',
  'EAI_AGAIN',
  'UND_ERR_CONNECT_TIMEOUT',
  'AI_InvalidArgumentError',
  'AI_InvalidPromptError',
  'AI_LoadAPIKeyError',
  'AI_LoadSettingError',
  'AI_UnsupportedFunctionalityError',
]);

const DEEPEST_CAUSE = 5;

export function wasFree(error: unknown, depth = 0): boolean {
  if (!isObject(error) || depth > DEEPEST_CAUSE) return false;
  const status = error.statusCode ?? error.status;
  if (typeof status === 'number') return status >= 400 && !TIMEOUT_STATUSES.includes(status);
  return (
    NEVER_SENT.has(error.code) || NEVER_SENT.has(error.name) || wasFree(error.cause, depth + 1)
  );
}
