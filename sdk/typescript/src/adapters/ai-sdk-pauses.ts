// `onEscalate: 'pause'`. The AI SDK can stop at a call only before `execute`, so the call is
// judged in `needsApproval`, which it asks again when the conversation is resumed.
import { type Answer, guardBatch, type GuardOptions } from '../dispatch.js';
import { CheckreinError } from '../errors.js';
import { stopped } from '../metering/call.js';
import { alreadyRanText } from '../outcome.js';
import type { ToolCall } from '../params.js';
import { findApproval, MARK, markOf, noteApproval } from '../pauses.js';
import type { AgentRun } from '../run.js';
import type { Approval } from '../wire.js';
import { type Gate, ToolRefusedError } from './gate.js';

/** A resumed call still waits for a person. Nothing has run, so resume the same messages later. */
export class ApprovalPendingError extends CheckreinError {
  override readonly name = 'ApprovalPendingError';

  constructor(readonly approval: Approval) {
    super('approval_pending', `the call to \`${approval.tool_name}\` still awaits its approval`);
  }
}

interface Part {
  type: string;
  toolCallId?: string;
  approvalId?: string;
}

/** Whether the messages end by answering this call's request for approval. */
function isResumed(callId: string, messages: object = []): boolean {
  const parts = (messages as { content: string | Part[] }[]).map(({ content }) =>
    Array.isArray(content) ? content : [],
  );
  const isOwn = (type: string) => (part: Part) => part.type === type && part.toolCallId === callId;
  const [last = [], requests] = [parts.at(-1), parts.flat().filter(isOwn('tool-approval-request'))];
  const answers = ({ type, approvalId }: Part) =>
    type === 'tool-approval-response' && approvalId === requests.at(-1)?.approvalId;
  return last.some(answers) && !last.some(isOwn('tool-result'));
}

/** A call, and where the AI SDK has it. */
export interface Place {
  call: ToolCall;
  callId: string;
  messages: object | undefined;
}

export class Pauses {
  /** By a resumed turn's messages: the marks of its calls that were judged only then. */
  readonly #judgedLate = new WeakMap<object, string[]>();

  constructor(
    private readonly run: AgentRun,
    private readonly options: GuardOptions,
    private readonly gate: Gate,
  ) {}

  /** An error from here ends the AI SDK's own call, before any of a resumed turn's tools start. */
  async needsApproval(place: Place, needsOwn: () => unknown): Promise<boolean> {
    const { callId, messages = [] } = place;
    if (!isResumed(callId, messages)) {
      // The tool's own question comes first: an allow must not grow old while a person thinks.
      return Boolean(await needsOwn()) || (await this.#judge(place)) !== undefined;
    }
    try {
      await this.#checkDecided(place, messages);
    } catch (error) {
      for (const mark of this.#judgedLate.get(messages) ?? []) this.run.giveUpUnstarted(mark);
      await this.run.flush().catch(() => undefined); // A step that is not sent stays kept.
      throw error;
    }
    return true; // Version 6 denies a resumed call that needs no approval.
  }

  /** For `execute`. If the AI SDK has not asked `needsApproval`, the call is judged here. */
  async clear(place: Place, signal?: AbortSignal): ReturnType<Gate> {
    const [{ run, gate }, { call, callId, messages }, mark] = [this, place, markAt(place)];
    const judged = run.turns.unstarted.get(mark);
    run.turns.unstarted.delete(mark);
    if (judged || !isResumed(callId, messages)) return gate(call, signal, judged);
    try {
      const found = await findApproval(run, mark);
      if (!found?.step) return await gate(call, signal, found);
      const [{ name, args }, { approvalId }] = [call, found];
      const text = alreadyRanText(found.step);
      throw new ToolRefusedError({ name, args, approvalId, status: 'blocked', text });
    } catch (error) {
      // The AI SDK would give this to the model, and the approval would never be claimed.
      const cause = error instanceof ToolRefusedError ? error.outcome.error : error;
      if (cause instanceof Error) run.turns.failedResume = cause;
      throw error;
    }
  }

  /** Gives the approval's id if the call escalates, and otherwise keeps the answer for `execute`. */
  async #judge(place: Place): Promise<string | undefined> {
    const [{ run, options }, { call, callId }, mark] = [this, place, markAt(place)];
    const context = (name: string, args: unknown) => ({
      ...(options.context?.(name, args) as object),
      [MARK]: mark,
    });
    run.giveUpUnstarted(mark);
    const [answer] = (await guardBatch(run, [call], { ...options, context })) as [Answer];
    if (answer instanceof Error || answer.decision !== 'escalate') {
      run.turns.unstarted.set(mark, { call, answer });
      return undefined;
    }
    await noteApproval(run, call.name, mark, answer);
    run.turns.paused.set(callId, answer.approval_id);
    return answer.approval_id;
  }

  async #checkDecided(place: Place, messages: object): Promise<void> {
    const [{ run }, mark] = [this, markAt(place)];
    run.turns.failedResume = undefined;
    await run.refresh(); // It may have been topped up, or have halted, while it was paused.
    if (run.halted) throw stopped(run);
    const approvalId = (await findApproval(run, mark))?.approvalId ?? (await this.#judge(place));
    if (approvalId === undefined) {
      this.#judgedLate.set(messages, [...(this.#judgedLate.get(messages) ?? []), mark]);
      return;
    }
    const approval = await run.getApproval(approvalId);
    if (approval.status === 'pending') {
      run.turns.paused.set(place.callId, approvalId);
      throw new ApprovalPendingError(approval);
    }
    run.turns.paused.delete(place.callId);
  }
}

function markAt({ call, callId }: Place): string {
  return markOf(callId, call.name, call.args);
}
