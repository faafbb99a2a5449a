// A call that its framework has stopped at, to be made again later and maybe in another process.
// The framework saves only the call, so its approval is found by a mark on the guard's step.
import { createHash } from 'node:crypto';
import { isTransient } from './errors.js';
import { isObject, parseJson, stringifyJson } from './json.js';
import type { AgentRun } from './run.js';
import type { Step, Verdict } from './wire.js';

export const MARK = 'checkrein_call';
const PAGE = 1_000;

export interface Escalation {
  approvalId: string;
  /** The step that ran the approved call, if there is one. */
  step?: Step;
}

export function markOf(callId: string, name: string, args: unknown): string {
  const text = stringifyJson(sorted(parseJson(stringifyJson([callId, name, args]))));
  return createHash('sha256').update(text).digest('hex').slice(0, 32);
}

/** A database that keeps the conversation may reorder an object's keys. */
function sorted(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(sorted);
  if (!isObject(value)) return value;
  const keys = Object.keys(value).sort();
  return Object.fromEntries(keys.map((key) => [key, sorted(value[key])]));
}

function hasMark({ type, context, output }: Step, mark: string): boolean {
  const holdsIt = (part: unknown) => isObject(part) && part[MARK] === mark;
  return type === 'approval_gate' && [context, output].some(holdsIt);
}

/**
 * Adds a step with the mark if no guard's step has it. A call that shares an earlier one's approval
 * has no such step, and `redact` may hide it.
 */
export async function noteApproval(
  run: AgentRun,
  toolName: string,
  mark: string,
  { step_index, approval_id }: Verdict,
): Promise<void> {
  const steps = await run.steps(step_index ? step_index - 1 : undefined, 1).catch((error) => {
    if (!isTransient(error)) throw error;
    return [];
  });
  if (steps.some((step) => hasMark(step, mark))) return;
  await run.recordStep({ type: 'approval_gate', toolName, output: { [MARK]: mark, approval_id } });
}

/** The latest, as some providers use the same call ids in every turn. */
export async function findApproval(run: AgentRun, mark: string): Promise<Escalation | undefined> {
  await run.flush();
  const ran = new Map<string, Step>();
  let approvalId: string | undefined;
  let page = await run.steps(undefined, PAGE);
  for (; page.length > 0; page = await run.steps(page.at(-1)!.index, PAGE)) {
    for (const step of page) {
      if (hasMark(step, mark)) {
        approvalId = step.approval_id ?? (step.output as { approval_id: string }).approval_id;
      } else if (step.type === 'tool_call' && step.approval_id) {
        ran.set(step.approval_id, step);
      }
    }
  }
  return approvalId === undefined ? undefined : { approvalId, step: ran.get(approvalId) };
}
