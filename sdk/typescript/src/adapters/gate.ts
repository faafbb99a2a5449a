// For frameworks that run tools themselves: each call asks here before it starts.
import { setImmediate as nextTick } from 'node:timers/promises';
import {
  type Answer,
  clear,
  type AllowedCall,
  guardBatch,
  type GuardOptions,
} from '../dispatch.js';
import type { Outcome } from '../outcome.js';
import type { ToolCall } from '../params.js';
import type { AgentRun } from '../run.js';

/** Thrown in place of running a tool. The framework gives the model its message as the result. */
export class ToolRefusedError extends Error {
  override readonly name = 'ToolRefusedError';
  readonly outcome: Outcome;

  constructor(outcome: Outcome) {
    super(outcome.text, { cause: outcome.error });
    this.outcome = outcome;
  }
}

/** Resolves if the call may run, and otherwise throws `ToolRefusedError`. */
export type Gate = (call: ToolCall, signal?: AbortSignal | null) => Promise<AllowedCall>;

/** Calls that start together, as a turn's do, share one request. */
export function openGate(run: AgentRun, options: GuardOptions): Gate {
  let batch: { calls: ToolCall[]; answers: Promise<Answer[]> } | undefined;
  const send = async (calls: ToolCall[]) => {
    await nextTick();
    batch = undefined;
    return guardBatch(run, calls, options);
  };
  return async (call, callSignal) => {
    if (!batch) {
      const calls: ToolCall[] = [];
      batch = { calls, answers: send(calls) };
    }
    const index = batch.calls.push(call) - 1;
    const answer = (await batch.answers)[index]!;
    const signal = AbortSignal.any([callSignal ?? [], options.signal ?? []].flat());
    const cleared = await clear(run, call, answer, { ...options, signal });
    if (cleared.status !== 'cleared') throw new ToolRefusedError(cleared);
    return cleared;
  };
}

/** A copy with some members replaced. Unlike a spread, it keeps hidden and inherited ones. */
export function copyWith<Original extends object>(original: Original, members: object): Original {
  return Object.create(Object.getPrototypeOf(original) as object | null, {
    ...Object.getOwnPropertyDescriptors(original),
    ...Object.getOwnPropertyDescriptors(members),
  }) as Original;
}
