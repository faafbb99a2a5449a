// For frameworks that run tools themselves: each call asks here before it starts.
import { setImmediate as nextTick } from 'node:timers/promises';
import {
  type Answer,
  checkOptions,
  claim,
  clear,
  type AllowedCall,
  guardBatch,
  type GuardOptions,
  startStep,
} from '../dispatch.js';
import { NO_STEP_LEFT, type Outcome } from '../outcome.js';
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

/** A call that may start, and the function that logs how it ended. */
type Started = AllowedCall & { finish: ReturnType<typeof startStep> };

/** For a call that has been judged already: its answer and its batch's, or the approval to claim. */
export type Prior = { answer: Answer; answers?: Answer[] } | { approvalId: string };

/** Resolves if the call may run, and otherwise throws `ToolRefusedError`. */
export type Gate = (call: ToolCall, signal?: AbortSignal | null, prior?: Prior) => Promise<Started>;

/** Calls that start together, as a turn's do, share one request. */
export function openGate(run: AgentRun, options: GuardOptions): Gate {
  checkOptions(options);
  let batch: { calls: ToolCall[]; answers: Promise<Answer[]> } | undefined;
  const send = async (calls: ToolCall[]) => {
    await nextTick();
    batch = undefined;
    return guardBatch(run, calls, options);
  };
  const judge = async (call: ToolCall) => {
    if (!batch) {
      const calls: ToolCall[] = [];
      batch = { calls, answers: send(calls) };
    }
    const index = batch.calls.push(call) - 1;
    const answers = await batch.answers;
    return { answer: answers[index]!, answers };
  };
  return async (call, callSignal, prior) => {
    const known: Prior = prior ?? (await judge(call));
    const signal = AbortSignal.any([callSignal ?? [], options.signal ?? []].flat());
    const cleared =
      'answer' in known
        ? await clear(run, call, known.answer, { ...options, signal })
        : await claim(
            run,
            { name: call.name, args: call.args, approvalId: known.approvalId },
            { timeoutMs: 0, signal },
          );
    if (cleared.status !== 'cleared') throw new ToolRefusedError(cleared);
    const answers = 'answer' in known ? (known.answers ?? [known.answer]) : [];
    // The server counts a step once it is logged, and a framework starts its calls all at once.
    if (!cleared.approvalId && run.turns.runningTools >= Math.min(...answers.map(stepsLeft))) {
      run.giveUp(call, cleared.verdict);
      throw new ToolRefusedError({
        ...cleared,
        status: 'blocked',
        policyRule: 'budget_steps',
        text: NO_STEP_LEFT,
      });
    }
    run.turns.runningTools++;
    const finish = startStep(run, cleared);
    return {
      ...cleared,
      finish: (result) => finish(result).finally(() => run.turns.runningTools--),
    };
  };
}

function stepsLeft(answer: Answer): number {
  return (answer instanceof Error ? undefined : answer.budget_remaining?.steps) ?? Infinity;
}

/** A copy with some members replaced. Unlike a spread, it keeps hidden and inherited ones. */
export function copyWith<Original extends object>(original: Original, members: object): Original {
  return Object.create(Object.getPrototypeOf(original) as object | null, {
    ...Object.getOwnPropertyDescriptors(original),
    ...Object.getOwnPropertyDescriptors(members),
  }) as Original;
}
