// Each kind of call that OpenAI's APIs hand to the caller: what to guard, and how to answer it.
import { blocksOf, OPENAI_BLOCKS } from '../content.js';
import type { TurnCall } from '../dispatch.js';
import { isObject } from '../json.js';
import type { Outcome } from '../outcome.js';
import type { Args } from '../wire.js';

export type OpenAIToolMessage =
  | { role: 'tool'; tool_call_id: string; content: string }
  | { role: 'function'; name: string; content: string; tool_call_id?: undefined };

type Caller = { type: 'direct' } | { type: 'program'; caller_id: string };
type Reply<Type, Members> = { type: Type; call_id: string; caller?: Caller } & Members;
type NoCallId = { call_id?: undefined; output?: undefined };

export type OpenAIToolOutput =
  | Reply<'function_call_output', { output: string | Args[]; name?: string; namespace?: string }>
  | Reply<'custom_tool_call_output', { output: string | Args[] }>
  | Reply<'shell_call_output', { output: Args[]; max_output_length?: number }>
  | Reply<'local_shell_call_output', { id: string; output: string }>
  | Reply<'apply_patch_call_output', { status: 'completed' | 'failed'; output: string }>
  | Reply<'computer_call_output', { output: { type: 'computer_screenshot'; image_url?: string } }>
  | Reply<'tool_search_output', { execution: 'client'; tools: Args[]; output?: undefined }>
  | ({ type: 'mcp_approval_response'; approval_request_id: string; approve: boolean } & NoCallId & {
        reason?: string;
      })
  | ({ type: 'message'; role: 'user'; content: string } & NoCallId);

interface FunctionCall {
  name: string;
  arguments: string;
}

export type ChatCall =
  | { type?: 'function'; id: string; function: FunctionCall }
  | { type: 'custom'; id: string; custom: { name: string; input: string } };

/** The members of all the kinds of item. Each reader uses those that its kind has. */
export interface Item extends FunctionCall {
  type?: string;
  id: string;
  call_id: string;
  caller?: Caller | null;
  namespace?: string;
  input: string;
  action?: { max_output_length?: number | null };
  actions?: object[] | null;
  pending_safety_checks?: object[];
  operation: object;
  execution?: string;
  environment?: { type: string } | null;
}

/** One item, as the calls to guard and the items that answer it. */
export interface Request {
  calls: TurnCall[];
  answer(outcomes: Outcome[]): (OpenAIToolMessage | OpenAIToolOutput)[];
}

function single(call: TurnCall, answer: (outcome: Outcome) => ReturnType<Request['answer']>[0]) {
  return { calls: [call], answer: (outcomes: Outcome[]) => outcomes.map(answer) };
}

/** Arguments go to the server as the model wrote them, so no digit or duplicate key is lost. */
const callOf = (call: FunctionCall) => ({ name: call.name, args: call.arguments || {} });

const idOf = ({ call_id, caller }: Item) => ({ call_id, ...(caller && { caller }) });

function contentOf({ output, editNote, text }: Outcome): string | Args[] {
  const blocks = blocksOf(output, OPENAI_BLOCKS);
  return blocks && editNote
    ? [{ type: 'input_text', text: editNote }, ...blocks]
    : (blocks ?? text);
}

/** For the kinds of result that have no room for text. */
const explain = (content: string) => ({ type: 'message', role: 'user', content }) as const;

/** A PNG of one pixel. The API takes no answer to a computer call without a screenshot. */
const BLANK_SCREEN =
  'data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg==';

function screenshotOf(output: unknown) {
  const type = 'computer_screenshot' as const;
  if (typeof output === 'string' && /^(data|https?):/.test(output)) {
    return { type, image_url: output };
  }
  return isObject(output) && (output.image_url || output.file_id) ? { ...output, type } : undefined;
}

function shellOutput({ status, output, editNote, text }: Outcome): Args[] {
  const exit = (exit_code: number) => ({ type: 'exit', exit_code });
  if (status !== 'ran') return [{ stdout: '', stderr: text, outcome: exit(1) }];
  const isPerCommand = Array.isArray(output) && output.every((one) => isObject(one) && one.outcome);
  if (!isPerCommand) return [{ stdout: text, stderr: '', outcome: exit(0) }];
  const note = editNote ? [{ stdout: '', stderr: editNote, outcome: exit(0) }] : [];
  return [...(output as unknown[]), ...note];
}

const READERS: Record<string, (item: Item) => Request> = {
  function_call: (item) =>
    single({ ...callOf(item), namespace: item.namespace }, (outcome) => ({
      type: 'function_call_output',
      ...idOf(item),
      ...(item.namespace && { name: item.name, namespace: item.namespace }),
      output: contentOf(outcome),
    })),

  custom_tool_call: ({ name, input, namespace, ...item }) =>
    single({ name, args: { input }, namespace }, (outcome) => ({
      type: 'custom_tool_call_output',
      ...idOf(item as Item),
      output: contentOf(outcome),
    })),

  shell_call: (item) =>
    single({ name: 'shell', args: item.action }, (outcome) => ({
      type: 'shell_call_output',
      ...idOf(item),
      ...(item.action?.max_output_length && { max_output_length: item.action.max_output_length }),
      output: shellOutput(outcome),
    })),

  local_shell_call: ({ action, call_id }) =>
    single({ name: 'local_shell', args: action }, ({ text }) => ({
      type: 'local_shell_call_output',
      id: call_id,
      call_id,
      output: text,
    })),

  apply_patch_call: (item) =>
    single({ name: 'apply_patch', args: item.operation }, ({ status, text }) => ({
      type: 'apply_patch_call_output',
      ...idOf(item),
      status: status === 'ran' ? 'completed' : 'failed',
      output: text,
    })),

  // Each action of a batch is a call, so that a rule on one action's fields holds for it.
  computer_call: ({ action, actions, call_id, pending_safety_checks }) => ({
    calls: (actions?.length ? actions : [action]).map((args) => ({
      name: 'computer',
      args: pending_safety_checks?.length ? { ...args, pending_safety_checks } : args,
      sequence: call_id,
    })),
    answer(outcomes) {
      const screen = outcomes.map(({ output }) => screenshotOf(output)).findLast(Boolean);
      const output = screen ?? screenshotOf(BLANK_SCREEN)!;
      const notes = outcomes.map(({ status, text, editNote }) =>
        status === 'ran' ? editNote : text,
      );
      const told = notes.filter((note) => note !== undefined).map(explain);
      return [{ type: 'computer_call_output', call_id, output }, ...told];
    },
  }),

  tool_search_call: (item) => ({
    calls: [{ name: 'tool_search', args: item.arguments || {} }],
    answer([outcome]) {
      const { status, output, text } = outcome!;
      const tools = Array.isArray(output) ? output : [];
      const told = status === 'ran' ? [] : [explain(text)];
      return [{ type: 'tool_search_output', ...idOf(item), execution: 'client', tools }, ...told];
    },
  }),

  // OpenAI makes the call once it is approved, with the arguments that the model wrote.
  mcp_approval_request: (item) =>
    single({ ...callOf(item), isRemote: true }, ({ status, text }) => ({
      type: 'mcp_approval_response',
      approval_request_id: item.id,
      approve: status === 'ran',
      ...(status !== 'ran' && { reason: text }),
    })),
};

/** These have a `call_id`, and OpenAI runs them. */
const HOSTED = ['program', 'clock_call', 'multi_agent_call'];

export function isHosted({ type = '', execution, environment }: Partial<Item>): boolean {
  return (
    HOSTED.includes(type) || execution === 'server' || /^container/.test(environment?.type ?? '')
  );
}

/** Gives nothing for an item that asks nothing of the caller. Throws if it cannot be guarded. */
export function readItem(entry: object): Request | undefined {
  const call = entry as ChatCall;
  const answer = ({ text }: Outcome) =>
    ({ role: 'tool', tool_call_id: call.id, content: text }) as const;
  if (call.type === 'custom') {
    return single({ name: call.custom.name, args: { input: call.custom.input } }, answer);
  }
  if (call.function) return single(callOf(call.function), answer);
  const item = entry as Item;
  const { type = 'untyped' } = item;
  if (isHosted(item) || type.endsWith('_output')) return undefined;
  if (Object.hasOwn(READERS, type)) return READERS[type]!(item);
  if (item.call_id || !item.type || type.endsWith('_request')) throw cannotGuard(type);
  return undefined;
}

/** Unlike an item of a response, an entry of `tool_calls` is always a call. */
export function readChatCall(call: ChatCall): Request {
  const request = readItem(call);
  if (!request) throw cannotGuard(String(call.type));
  return request;
}

/** The `function_call` of a message, from before `tool_calls`. */
export function readLegacyCall(call: FunctionCall): Request {
  return single(callOf(call), ({ text }) => ({ role: 'function', name: call.name, content: text }));
}

function cannotGuard(type: string): TypeError {
  return new TypeError(`cannot guard a call of type \`${type}\`, so no tool has run`);
}
