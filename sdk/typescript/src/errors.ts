import type * as api from './generated.js';
import type { Halt } from './wire.js';

/** The body of any failure. */
export type ErrorBody = Partial<api.Error>;

/** A refusal by the server, or a failure to hear from it. */
export class CheckreinError extends Error {
  override readonly name: string = 'CheckreinError';
  /** The server's code, or `unreachable`, `timeout`, `bad_response` or `stream_closed`. */
  readonly code: string;
  /** Absent when no answer came. */
  readonly status: number | undefined;
  readonly body: ErrorBody | undefined;

  constructor(
    code: string,
    message: string,
    details: { status?: number; body?: ErrorBody; cause?: unknown } = {},
  ) {
    super(message, 'cause' in details ? { cause: details.cause } : undefined);
    this.code = code;
    this.status = details.status;
    this.body = details.body;
  }

  /** The rule that refused a claim or an edit. */
  get policyRule(): string | undefined {
    return this.body?.rule;
  }

  /** Whether the same request may succeed later. If so, it may also have been applied already. */
  get transient(): boolean {
    const { status } = this;
    return status === undefined || status === 408 || status === 429 || status >= 500;
  }
}

/** A reservation does not fit, or a budget across runs is used up. */
export class BudgetExhaustedError extends CheckreinError {
  override readonly name = 'BudgetExhaustedError';
}

/** A proxy may have written the body, so nothing in it is taken for granted. */
export function refusal(status: number, answer: unknown): CheckreinError {
  const body = typeof answer === 'object' && answer !== null ? (answer as ErrorBody) : undefined;
  const code = typeof body?.code === 'string' ? body.code : 'http_error';
  const message = typeof body?.message === 'string' ? body.message : `HTTP status ${status}`;
  const Refusal = code === 'budget_exhausted' ? BudgetExhaustedError : CheckreinError;
  return new Refusal(code, message, { status, body });
}

export function isTransient(error: unknown): error is CheckreinError {
  return error instanceof CheckreinError && error.transient;
}

export function hasCode(error: unknown, ...codes: string[]): error is CheckreinError {
  return error instanceof CheckreinError && codes.includes(error.code);
}

/** Why the run has stopped, if that is what the error says. */
export function haltOf(error: unknown): Partial<Halt> | undefined {
  if (hasCode(error, 'kill_switch')) return { halt_reason: 'kill_switch' };
  const hasHalted = hasCode(error, 'budget_exhausted') && error.body?.halt;
  return hasHalted || hasCode(error, 'run_stopped') ? { ...error.body } : undefined;
}
