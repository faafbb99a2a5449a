// Guard, wait, claim, run, log: the sequence that every adapter shares. A tool is only ever
// called with an `AllowedCall`, and only an allow or a claim makes one.
import { once } from 'node:events';
import type { WaitOptions } from './approvals.js';
import { toLogged } from './content.js';
import { isRoundedText, mayBeRounded, toText } from './json.js';
import {
  deniedText,
  editNote,
  HALTED,
  notApprovedText,
  OUT_OF_SEQUENCE,
  REMOTE_EDIT,
  ROUNDED,
  type Outcome,
  UNAVAILABLE,
  withNote,
  withSafeResult,
} from './outcome.js';
import type { ToolCall } from './params.js';
import type { AgentRun } from './run.js';
import type { Args, Verdict } from './wire.js';

/** `origin` is set for a member of an OpenAI namespace or an Anthropic toolset. */
export type Dispatch = (name: string, args: Args, origin?: { namespace: string }) => unknown;

export interface GuardOptions extends WaitOptions {
  /** `block`, the default, leaves the approval to be resolved out of band. */
  onEscalate?: 'wait' | 'block';
  /** Gives a call's `context`, such as `{ confidence }`. */
  context?: (name: string, args: Args) => unknown;
  /** Names the model turn. By default each one gets a random name. */
  turn?: string;
}

export interface DispatchOptions extends GuardOptions {
  dispatch: Dispatch;
}

export interface TurnReport {
  /** One for each call, in order. */
  outcomes: Outcome[];
  /** Stop the loop. */
  halted: boolean;
  /** The calls that have not run and never will. */
  blocked: Outcome[];
  /** Approval ids, for `dispatchApproved`. */
  pendingApprovals: string[];
}

export interface AllowedCall {
  status: 'cleared';
  name: string;
  /** As the server checked them. */
  args: unknown;
  /** What was judged, if `args` has rounded it. Only an equal step ends the allowed call. */
  exactArgs?: unknown;
  approvalId?: string;
  verdict?: Verdict;
  /** For the model, if a person changed the arguments. */
  editNote?: string;
}

export type Answer = Verdict | Error;

/** A call as an adapter has read it. */
export interface TurnCall extends ToolCall {
  namespace?: string;
  /** Calls that share this build on each other, so one runs only if all before it did. */
  sequence?: string;
  /** The provider makes the call once it is allowed, so there is nothing to dispatch. */
  isRemote?: boolean;
}

export function checkOptions({ onEscalate = 'block' }: GuardOptions): void {
  if (onEscalate === 'block' || onEscalate === 'wait') return;
  throw new TypeError(
    "`onEscalate` must be 'block' or 'wait' here. 'pause' needs a framework that can stop at a " +
      'call: use `wrapAISDKTools`',
  );
}

/** Guards a turn's calls in one request, then runs them one by one. Each gets an outcome. */
export function guardToolCalls(
  run: AgentRun,
  calls: readonly ToolCall[],
  options: DispatchOptions,
): Promise<TurnReport> {
  return runTurn(run, calls, options);
}

export async function runTurn(
  run: AgentRun,
  calls: readonly TurnCall[],
  options: DispatchOptions,
): Promise<TurnReport> {
  checkOptions(options);
  const answers = await guardBatch(run, calls, options);
  const outcomes: Outcome[] = [];
  // Allowed calls go first: an allow must not grow old while a person thinks, and asking again
  // would count it twice against totals and limits.
  const waits = (index: number) => Number(decisionOf(answers[index]!) === 'escalate');
  for (const index of [...calls.keys()].sort((a, b) => waits(a) - waits(b))) {
    const { sequence, namespace, isRemote } = calls[index]!;
    const breaksSequence = (other: TurnCall, at: number) =>
      at < index && other.sequence === sequence && outcomes[at]?.status !== 'ran';
    const cleared = await clear(run, calls[index]!, answers[index]!, options);
    outcomes[index] = await runIfCleared(run, cleared, ({ name, args, editNote }) => {
      if (sequence !== undefined && calls.some(breaksSequence)) throw new Error(OUT_OF_SEQUENCE);
      if (isRemote && editNote) throw new Error(REMOTE_EDIT);
      if (isRemote) return undefined;
      return namespace ? options.dispatch(name, args, { namespace }) : options.dispatch(name, args);
    });
  }
  const pending = outcomes.filter(({ status }) => status === 'pending');
  return {
    outcomes,
    halted: run.halted,
    blocked: outcomes.filter(({ status }) => !['ran', 'failed', 'pending'].includes(status)),
    pendingApprovals: pending.map(({ approvalId }) => approvalId!),
  };
}

export async function dispatchApproved(
  run: AgentRun,
  approvalId: string,
  dispatch: Dispatch,
  options: WaitOptions = {},
): Promise<Outcome> {
  await run.flush();
  const { tool_name: name, ...approval } = await run.getApproval(approvalId, {
    signal: options.signal,
  });
  const call = {
    name,
    args: approval.args as unknown,
    approvalId,
    policyRule: approval.policy_rule,
  };
  const cleared = await claim(run, call, { ...options, timeoutMs: options.timeoutMs ?? 0 });
  return runIfCleared(run, cleared, ({ args }) => dispatch(name, args));
}

/** The server would judge, and the tool would get, another account's number than the model wrote. */
const ROUNDED_VERDICT: Verdict = {
  decision: 'block',
  rule: 'rounded_integer',
  retry_guidance: ROUNDED,
  halt: false,
  halt_reason: null,
};

/** Never throws: a failure is each call's answer. */
export async function guardBatch(
  run: AgentRun,
  calls: readonly ToolCall[],
  options: GuardOptions,
): Promise<Answer[]> {
  try {
    const turn = run.turns.next();
    const batch = calls.map(({ name, args, context, turn: own }) => ({
      name,
      args,
      context: context ?? options.context?.(name, args),
      turn: options.turn ?? own ?? turn,
    }));
    const isExact = batch.map(({ args }) => !mayBeRounded(args));
    const answers = await guardUnlessAborted(
      run,
      batch.filter((_call, at) => isExact[at]),
      options.signal,
    );
    return isExact.map((exact) => (exact ? answers.shift()! : ROUNDED_VERDICT));
  } catch (cause) {
    const error = cause instanceof Error ? cause : new Error(toText(cause), { cause });
    return calls.map(() => error);
  }
}

/** The request outlives an abort, since the calls that it allows have to be logged. */
async function guardUnlessAborted(
  run: AgentRun,
  calls: ToolCall[],
  signal?: AbortSignal,
): Promise<Answer[]> {
  if (!signal) return run.guardTools(calls);
  signal.throwIfAborted();
  const [answering, listening] = [run.guardTools(calls), new AbortController()];
  const aborted = once(signal, 'abort', { signal: listening.signal }).then(() => undefined);
  const answers = await Promise.race([answering, aborted]).finally(() => listening.abort());
  if (answers) return answers;
  const giveUp = (late: Answer[]) => {
    late.forEach((answer, at) => run.giveUp(calls[at]!, answer));
    return run.flush();
  };
  answering.then(giveUp).catch(() => undefined); // A step that is not sent stays kept.
  throw signal.reason;
}

function decisionOf(answer: Answer) {
  return answer instanceof Error ? undefined : answer.decision;
}

/** Turns the server's answer into a call that may run, or the reason why it may not. Never throws. */
export async function clear(
  run: AgentRun,
  call: ToolCall,
  answer: Answer,
  options: GuardOptions,
): Promise<AllowedCall | Outcome> {
  const cleared = await decide(run, call, answer, options);
  if (cleared.status !== 'cleared') run.giveUp(call, answer);
  return cleared;
}

async function decide(
  run: AgentRun,
  { name, args }: ToolCall,
  answer: Answer,
  options: GuardOptions,
): Promise<AllowedCall | Outcome> {
  const verdict = answer instanceof Error ? undefined : answer;
  const call = {
    name,
    args,
    verdict,
    approvalId: verdict?.approval_id,
    policyRule: verdict?.rule,
  };
  try {
    if (verdict?.decision === 'block') {
      return refuse(call, verdict.halt ? 'halted' : 'blocked', verdict.retry_guidance);
    }
    if (run.halted) return refuse(call, 'halted', HALTED);
    if (answer instanceof Error) throw answer;
    if (answer.decision === 'escalate' && options.onEscalate !== 'wait') {
      return refuse(call, 'pending', answer.retry_guidance);
    }
    // While an earlier step is unlogged, the budget may be spent without the server knowing.
    await run.flush();
    if (run.halted) return refuse(call, 'halted', HALTED);
    options.signal?.throwIfAborted();
    if (answer.decision === 'allow') {
      return {
        ...call,
        status: 'cleared',
        args: answer.validated_args,
        ...(isRoundedText(args) && { exactArgs: args }),
      };
    }
    return await claim(run, { ...call, approvalId: answer.approval_id! }, options);
  } catch (error) {
    return { ...refuse(call, 'unavailable', UNAVAILABLE), error };
  }
}

type Proposal = Pick<Outcome, 'name' | 'args' | 'verdict' | 'approvalId' | 'policyRule'>;

function refuse(call: Proposal, status: Outcome['status'], text: string): Outcome {
  return { ...call, status, text: withSafeResult(text, call.verdict) };
}

export async function claim(
  run: AgentRun,
  call: Proposal & { approvalId: string },
  options: WaitOptions,
): Promise<AllowedCall | Outcome> {
  const decided = await run.waitForApproval(call.approvalId, options);
  if (decided.status === 'approved') {
    const args: unknown = decided.validated_args;
    const { edited, note } = decided.approval;
    return {
      ...call,
      status: 'cleared',
      args,
      editNote: edited ? editNote(args, note) : undefined,
    };
  }
  if (decided.status === 'denied') return refuse(call, 'denied', deniedText(decided.approval.note));
  const text = notApprovedText(decided.message);
  switch (decided.reason) {
    case 'unreachable':
      return { ...refuse(call, 'unavailable', UNAVAILABLE), error: new Error(decided.message) };
    case 'kill_switch':
    case 'run_stopped':
      return refuse(call, 'halted', HALTED);
    case 'expired':
      return run.halted ? refuse(call, 'halted', HALTED) : refuse(call, 'expired', text);
    case 'pending':
      return refuse(call, 'pending', text);
    default:
      return refuse(
        { ...call, policyRule: decided.policy_rule ?? call.policyRule },
        'blocked',
        text,
      );
  }
}

/** Starts the clock on a cleared call, and gives the function that logs how it ended. */
export function startStep(run: AgentRun, { name, args, exactArgs, approvalId }: AllowedCall) {
  // A copy, as the tool may change its arguments.
  const step = { toolName: name, input: exactArgs ?? structuredClone(args), approvalId };
  const started = performance.now();
  return (result: { output: unknown } | { error: unknown }): Promise<boolean> =>
    run.recordStep({
      type: 'tool_call',
      ...step,
      ...('error' in result ? { error: toText(result.error) } : toLogged(result.output)),
      latencyMs: Math.round(performance.now() - started),
    });
}

async function runIfCleared(
  run: AgentRun,
  cleared: AllowedCall | Outcome,
  execute: (cleared: AllowedCall) => unknown,
): Promise<Outcome> {
  if (cleared.status !== 'cleared') return cleared;
  const note = cleared.editNote;
  const finish = startStep(run, cleared);
  let output: unknown;
  try {
    output = await execute(cleared);
  } catch (error) {
    const text = withNote(note, `The tool failed: ${toText(error)}`);
    return { ...cleared, status: 'failed', text, error, logged: await finish({ error }) };
  }
  const text = withNote(note, toText(output));
  return { ...cleared, status: 'ran', text, output, logged: await finish({ output }) };
}
