// What became of a tool call, and what the model is told about it.
import { toText } from './json.js';
import type { Args, Step, Verdict } from './wire.js';

export interface Outcome {
  /**
   * The tool was called only for `ran` and `failed`, where it threw. `pending` still awaits a
   * person, `expired` never will, and `unavailable` means that the server gave no verdict.
   */
  status:
    'ran' | 'failed' | 'blocked' | 'pending' | 'denied' | 'expired' | 'halted' | 'unavailable';
  name: string;
  /** As dispatched, or else as proposed. */
  args: Args;
  /** The result to give the model. */
  text: string;
  output?: unknown;
  /** What the tool threw, or why there is no verdict. */
  error?: unknown;
  /** Set if a person changed the arguments. `text` begins with it. */
  editNote?: string;
  /** The rule that blocked the call, sent it to a person, or refused its claim. */
  policyRule?: string;
  approvalId?: string;
  verdict?: Verdict;
  /** False if the tool ran and its step is waiting for `run.flush()`. */
  logged?: boolean;
}

export const HALTED = 'The run has stopped, and this call has not run. Call no more tools.';

export const UNAVAILABLE =
  'This call has not run, because the service that checks tool calls gave no answer. Do not ' +
  'work around it. Try again later, or tell the user.';

export const NO_STEP_LEFT =
  'This call has not run, because other calls have taken the last steps of the run.';

export const ROUNDED =
  'This call has not run, because it has a number too long to be passed on exactly. Send that ' +
  'number as a string.';

export const OUT_OF_SEQUENCE = 'it has not run, because an earlier action of this turn did not';

export const REMOTE_EDIT =
  'it has not run, because the provider cannot apply the change; call it with the new arguments';

export function deniedText(note: string | null): string {
  const why = note ? ` Their note: ${note}` : '';
  return `A person denied this call, and it has not run. Do not repeat it or work around it.${why}`;
}

export function notApprovedText(why: string): string {
  return `This call has not been run here: ${why}. Do not repeat it or work around it. Tell the user.`;
}

/** For a worker that resumes after another, or after one that died before it saved its state. */
export function alreadyRanText({ input, output, error }: Step): string {
  const ran = `A person approved this call, and it has already run with ${toText(input)}.`;
  return `${ran} Do not repeat it. It ${error ? 'failed' : 'returned'}: ${toText(error ?? output)}`;
}

/** Without this, the model would try its original arguments again. */
export function editNote(args: unknown, note: string | null): string {
  const why = note ? ` Their note: ${note}` : '';
  const call = `A person changed this call's arguments to ${toText(args)} and approved it.`;
  return `${call} Do not repeat it with the original arguments.${why}`;
}

export function withNote(note: string | undefined, text: string): string {
  return note === undefined ? text : `${note}\n\n${text}`;
}

export function withSafeResult(text: string, verdict?: Verdict): string {
  const safe = verdict?.safe_result;
  return safe === undefined ? text : `${text}\n\nUse this in place of a result: ${toText(safe)}`;
}
