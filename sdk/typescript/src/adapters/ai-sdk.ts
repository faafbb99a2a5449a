// The Vercel AI SDK, versions 6 and 7. Wrapping `execute` is the one hook that both honour.
import { randomUUID } from 'node:crypto';
import type { GuardOptions } from '../dispatch.js';
import { toText } from '../json.js';
import { stopped } from '../metering/call.js';
import { withNote } from '../outcome.js';
import { kindOf, type ProviderToolOptions, requireListed } from '../provider-tools.js';
import type { AgentRun } from '../run.js';
import { revive } from '../tool-schemas.js';
import { Pauses, type Place } from './ai-sdk-pauses.js';
import { copyWith, type Gate, openGate } from './gate.js';

interface CallOptions {
  toolCallId?: string;
  messages?: object;
  abortSignal?: AbortSignal;
}

interface ModelOutput {
  type: string;
  value?: unknown;
}

interface Tool {
  type?: string;
  /** These three are on tools that a provider defines. */
  id?: string;
  args?: { environment?: { type?: string }; execution?: string };
  isProviderExecuted?: boolean;
  inputSchema?: unknown;
  onInputAvailable?: (event: unknown) => unknown;
  needsApproval?: boolean | ((input: unknown, options: CallOptions) => unknown);
  execute?: (input: unknown, options?: CallOptions) => unknown;
  toModelOutput?: (result: { toolCallId: string; output: unknown }) => unknown;
  /** For a tool that calls others, the AI SDK runs what `bind` gives in place of the tool. */
  experimental_toolCaller?: { bind?: (tools: object) => Tool };
}

export interface AISDKToolOptions extends Omit<GuardOptions, 'onEscalate'>, ProviderToolOptions {
  /** `pause` ends the loop with an approval request, to be resumed once a person has decided. */
  onEscalate?: GuardOptions['onEscalate'] | 'pause';
  logTurns?: false;
}

/** Marks `toolSearch()`, whose `execute` the AI SDK replaces with its own. */
const TOOL_SEARCH = Symbol.for('vercel.ai.toolSearch');

/** A condition for `stopWhen`. The AI SDK's loop goes on after a tool throws. */
export function stopWhenHalted(run: AgentRun): () => boolean {
  return () => run.halted;
}

/** Gives tools whose `execute` guards and logs itself. Throws for one that cannot be guarded. */
export function wrapAISDKTools<Tools extends Record<string, object>>(
  tools: Tools,
  run: AgentRun,
  options: AISDKToolOptions = {},
): Tools {
  if (options.logTurns) {
    throw new TypeError('tools cannot see usage; give `logTurns(run)` to `wrapLanguageModel`');
  }
  const { onEscalate = 'block' } = options;
  // A call that the AI SDK cannot stop at is answered as for `block`.
  const guarding = {
    ...options,
    onEscalate: onEscalate === 'pause' ? 'block' : onEscalate,
  } as const;
  const open = openGate(run, guarding);
  let hasToldOfHalt = false;
  const gate: Gate = (...call) => open(...call).finally(() => (hasToldOfHalt = run.halted));
  const pauses = onEscalate === 'pause' ? new Pauses(run, guarding, gate) : undefined;

  function wrap(name: string, tool: Tool): Tool {
    if (runsElsewhere(tool)) {
      requireListed(name, kindOf(tool.id ?? 'tool_search'), options);
      return tool;
    }
    const caller = tool.experimental_toolCaller;
    if (!tool.execute && !caller?.bind) {
      throw new TypeError(
        `\`${name}\` has no \`execute\` to guard; give it one, or leave it out of ` +
          '`wrapAISDKTools` and pass its calls to `guardToolCalls`',
      );
    }
    const bind = (callable: object) => wrap(name, caller!.bind!(callable));
    return copyWith(tool, {
      // An error here ends the loop. One from `execute` would only be shown to the model.
      onInputAvailable(event: CallOptions) {
        if (hasToldOfHalt && run.halted) throw stopped(run);
        if (options.logTurns !== false) requireMetered(run, event.messages);
        return tool.onInputAvailable?.(event);
      },
      ...(tool.execute && guardedMembers(name, tool, gate, onEscalate !== 'block', pauses)),
      ...(caller?.bind && { experimental_toolCaller: { ...caller, bind } }),
    });
  }

  const wrapped = Object.entries<Tool>(tools).map(([name, tool]) => [name, wrap(name, tool)]);
  for (const name of Object.keys(tools)) run.turns.vettedTools.add(name);
  return Object.fromEntries(wrapped) as Tools;
}

const turns = new WeakMap<object, string>();

/** The calls of one turn are given the same list of messages, even if they run one at a time. */
function turnOf(messages: object | undefined): string | undefined {
  if (messages && !turns.has(messages)) turns.set(messages, randomUUID());
  return messages && turns.get(messages);
}

const metered = new WeakSet<object>();

/** Throws if more turns have called tools than `logTurns` has seen. */
function requireMetered({ turns }: AgentRun, messages: object | undefined): void {
  if (turns.spareTurns === undefined || !messages || metered.has(messages)) return;
  if (turns.spareTurns === 0) {
    throw new TypeError(
      'this turn is of a model that is not metered; wrap `prepareStep` in `meterSteps`, ' +
        'or give `wrapAISDKTools` the option `logTurns: false`',
    );
  }
  turns.spareTurns--;
  metered.add(messages);
}

function runsElsewhere(tool: Tool): boolean {
  if (tool.type !== 'provider') return TOOL_SEARCH in tool;
  // With these arguments OpenAI runs the tool itself, and `execute` is never called.
  const { environment, execution = tool.id === 'openai.tool_search' && 'server' } = tool.args ?? {};
  const isHosted = execution === 'server' || /^container/.test(environment?.type ?? '');
  return isHosted || !tool.execute || tool.isProviderExecuted === true;
}

function guardedMembers(
  name: string,
  tool: Tool,
  gate: Gate,
  mayBeEdited: boolean,
  pauses?: Pauses,
): Pick<Tool, 'execute' | 'toModelOutput' | 'needsApproval'> {
  const { execute } = tool;
  const editNotes = new Map<string | undefined, string | undefined>();

  function placeOf(args: unknown, { toolCallId = '', messages }: CallOptions = {}): Place {
    return { call: { name, args, turn: turnOf(messages) }, callId: toolCallId, messages };
  }

  async function* stream(input: unknown, options?: CallOptions) {
    // Some providers use the same call ids in every turn.
    editNotes.delete(options?.toolCallId);
    const [place, signal] = [placeOf(input, options), options?.abortSignal];
    const cleared = await (pauses?.clear(place, signal) ?? gate(place.call, signal));
    const note = cleared.editNote;
    if (note) editNotes.set(options?.toolCallId, note);
    const { finish } = cleared;
    let result: Parameters<typeof finish>[0] = { error: 'the caller stopped reading the output' };
    try {
      // `input` has been through the tool's schema, and may hold dates; an edit has not.
      const args = note ? await revive(tool.inputSchema, cleared.args) : input;
      const returned = execute!.call(tool, args, options);
      let output: unknown;
      for await (output of isAsyncIterable(returned) ? returned : [returned]) yield output;
      result = { output };
    } catch (error) {
      result = { error };
      throw note ? new Error(withNote(note, toText(error)), { cause: error }) : error;
    } finally {
      await finish(result);
    }
  }

  async function lastOutput(input: unknown, options?: CallOptions) {
    let last: unknown;
    for await (const output of stream(input, options)) last = output;
    return last;
  }

  const toModelOutput: Tool['toModelOutput'] = async (result) => {
    const own = (await tool.toModelOutput?.(result)) as ModelOutput | undefined;
    return addNote(editNotes.get(result.toolCallId), own ?? plainOutput(result.output));
  };

  function needsApproval(args: unknown, options: CallOptions) {
    const own = tool.needsApproval;
    const needsOwn = () => (typeof own === 'function' ? own.call(tool, args, options) : own);
    return pauses!.needsApproval(placeOf(args, options), needsOwn);
  }

  // The AI SDK looks for an iterable before it awaits, so the wrapper must be one from the start.
  const streams = Object.prototype.toString.call(execute) === '[object AsyncGeneratorFunction]';
  return {
    execute: streams ? stream : lastOutput,
    ...(mayBeEdited && { toModelOutput }),
    ...(pauses && { needsApproval }),
  };
}

function isAsyncIterable(value: unknown): value is AsyncIterable<unknown> {
  return typeof value === 'object' && value !== null && Symbol.asyncIterator in value;
}

function plainOutput(output: unknown): ModelOutput {
  if (typeof output === 'string') return { type: 'text', value: output };
  return { type: 'json', value: JSON.parse(JSON.stringify(output) ?? 'null') };
}

function addNote(note: string | undefined, output: ModelOutput): ModelOutput {
  if (note === undefined) return output;
  if (output.type === 'content') {
    return { ...output, value: [{ type: 'text', text: note }, ...(output.value as unknown[])] };
  }
  const type = output.type.startsWith('error') ? 'error-text' : 'text';
  return { ...output, type, value: withNote(note, toText(output.value)) };
}
