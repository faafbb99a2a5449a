// Waiting for a person's decision, and claiming an approved call for this process alone.
import { randomUUID } from 'node:crypto';
import { haltOf, hasCode, isTransient } from './errors.js';
import { path } from './params.js';
import { badResponse, pause, type RequestOptions, type Transport } from './transport.js';
import type { Approval, Args, Halt } from './wire.js';

export interface WaitOptions {
  /** 10 minutes by default. 0 looks once, and `Infinity` never gives up. */
  timeoutMs?: number;
  /** The pause after a poll that failed or came back early. A decision never waits for it. */
  pollMs?: number;
  signal?: AbortSignal;
}

const CLAIM_REFUSALS = [
  'already_claimed',
  'no_longer_allowed',
  'not_approved',
  'kill_switch',
  'run_stopped',
] as const;

export type TimeoutReason = 'pending' | 'expired' | 'unreachable' | (typeof CLAIM_REFUSALS)[number];

export type ApprovalVerdict =
  | { status: 'approved'; validated_args: Args; approval: Approval }
  | { status: 'denied'; validated_args?: undefined; approval: Approval }
  | {
      status: 'timeout';
      validated_args?: undefined;
      reason: TimeoutReason;
      message: string;
      approval?: Approval;
      /** Set if a rule refused the claim. */
      policy_rule?: string;
      /** Set if the claim was refused because of a halt. */
      halt?: Partial<Halt>;
    };

/** Below the 30 seconds after which many proxies drop a silent request. */
const LONGEST_POLL_MS = 25_000;

export class ApprovalWaiter {
  readonly #transport: Transport;
  /**
   * The keys of claims whose answers never came, by approval. Only the same key can still get
   * the arguments. A claim takes its key out, so two at once never share one.
   */
  readonly #unanswered = new Map<string, string>();

  constructor(transport: Transport) {
    this.#transport = transport;
  }

  /** Outlasts an outage, since approvals survive a restart. */
  async wait(runId: string, id: string, options: WaitOptions): Promise<ApprovalVerdict> {
    const { timeoutMs = 600_000, pollMs = 1_000, signal } = options;
    const route = path`/agent-runs/${runId}/approvals/${id}`;
    const deadline = performance.now() + timeoutMs;
    const leftMs = () => Math.max(0, Math.ceil(deadline - performance.now())) || 0;
    // This loop retries a poll, and a poll's own retries would overrun the deadline.
    const polling = { signal, maxRetries: timeoutMs > 0 ? 0 : undefined };
    for (;;) {
      const nextPoll = performance.now() + pollMs;
      let soFar: ApprovalVerdict;
      try {
        const approval = await this.#poll(route, Math.min(leftMs(), LONGEST_POLL_MS), polling);
        if (approval.status === 'approved') return await this.#claim(route, approval, signal);
        if (approval.status === 'denied') return { status: 'denied', approval };
        if (approval.status === 'expired') {
          const message = `the approval expired (${approval.closed_reason})`;
          return { status: 'timeout', reason: 'expired', message, approval };
        }
        soFar = {
          status: 'timeout',
          reason: 'pending',
          message: 'it is not decided yet',
          approval,
        };
      } catch (error) {
        if (!isTransient(error)) throw error;
        soFar = { status: 'timeout', reason: 'unreachable', message: error.message };
      }
      if (leftMs() === 0) return soFar;
      await pause(Math.min(Math.max(0, nextPoll - performance.now()), leftMs()), signal);
    }
  }

  #poll(route: string, waitMs: number, options: RequestOptions): Promise<Approval> {
    // The client's limit starts when the server's wait ends.
    const timeoutMs = waitMs + this.#transport.timeoutMs;
    return this.#transport.get(`${route}?wait=${waitMs / 1000}`, { ...options, timeoutMs });
  }

  async #claim(route: string, approval: Approval, signal?: AbortSignal): Promise<ApprovalVerdict> {
    const idempotencyKey = this.#unanswered.get(approval.id) ?? randomUUID();
    this.#unanswered.delete(approval.id);
    try {
      const { validated_args } = await this.#transport.send<{ validated_args?: unknown }>(
        'POST',
        `${route}/claim`,
        undefined,
        { idempotencyKey, signal },
      );
      if (validated_args === undefined) throw badResponse('a claim');
      return { status: 'approved', validated_args, approval };
    } catch (error) {
      if (!hasCode(error, 'already_claimed', 'run_stopped')) {
        this.#unanswered.set(approval.id, idempotencyKey);
      }
      if (!hasCode(error, ...CLAIM_REFUSALS)) throw error;
      const [reason, message] = [error.code as TimeoutReason, error.message];
      const why = { policy_rule: error.policyRule, halt: haltOf(error) };
      return { status: 'timeout', reason, message, approval, ...why };
    }
  }
}
