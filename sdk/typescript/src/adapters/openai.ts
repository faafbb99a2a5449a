import { type DispatchOptions, guardToolCalls, type TurnReport } from '../dispatch.js';
import { isObject } from '../json.js';
import type { ToolCall } from '../params.js';
import type { AgentRun } from '../run.js';
import { logTurnOnce, type TurnOptions } from '../turns.js';

type ChatCall =
  | { type?: 'function'; id: string; function: { name: string; arguments: string } }
  | { type: 'custom'; id: string; custom: { name: string; input: string } };

type ResponsesCall =
  | { type: 'function_call'; call_id: string; name: string; arguments: string }
  | { type: 'custom_tool_call'; call_id: string; name: string; input: string };

export interface OpenAIToolMessage {
  role: 'tool';
  tool_call_id: string;
  content: string;
}

export type OpenAIToolOutput =
  | { type: 'function_call_output'; call_id: string; output: string }
  | { type: 'custom_tool_call_output'; call_id: string; output: string };

type Report<Result> = TurnReport & { toolResults: Result[] };

type ChatCalls = readonly ChatCall[] | null | undefined;
type Completion = { choices: readonly { message: { tool_calls?: ChatCalls } }[] };
type Options = DispatchOptions & TurnOptions;
/** Calls come without the usage of their turn. */
type CallsOnly = DispatchOptions & { logTurns: false };

/** Logs a completion, then guards, runs and logs its first choice's calls. Append `toolResults`. */
export function guardOpenAIToolCalls(
  run: AgentRun,
  completion: Completion,
  options: Options,
): Promise<Report<OpenAIToolMessage>>;
/** The same for the Responses API. Append `toolResults` to the input. */
export function guardOpenAIToolCalls<Item extends { type: string }>(
  run: AgentRun,
  response: { output: readonly Item[] },
  options: Options,
): Promise<Report<OpenAIToolOutput>>;
export function guardOpenAIToolCalls(
  run: AgentRun,
  toolCalls: ChatCalls,
  options: CallsOnly,
): Promise<Report<OpenAIToolMessage>>;
export function guardOpenAIToolCalls<Item extends { type: string }>(
  run: AgentRun,
  output: readonly Item[],
  options: CallsOnly,
): Promise<Report<OpenAIToolOutput>>;
export async function guardOpenAIToolCalls(
  run: AgentRun,
  reply: Reply,
  options: Options,
): Promise<Report<OpenAIToolMessage | OpenAIToolOutput>> {
  const items = itemsOf(reply);
  if (options.logTurns ?? true) await logTurnOnce(run, reply);
  const calls = items.flatMap((item) => readCall(item as ChatCall | ResponsesCall) ?? []);
  const dispatch = (name: string, args: unknown) => {
    // The server passes any arguments of a tool that is not registered.
    if (isObject(args)) return options.dispatch(name, args);
    throw new Error('it has not run, as its arguments are not a JSON object; fix them and retry');
  };
  const report = await guardToolCalls(run, calls, { ...options, dispatch });
  const toolResults = report.outcomes.map(({ text }, index) => calls[index]!.answer(text));
  return { ...report, toolResults };
}

type Reply = Completion | { output: readonly object[] } | readonly object[] | null | undefined;

function itemsOf(reply: Reply): readonly object[] {
  if (!reply) return [];
  if ('choices' in reply) return reply.choices[0]?.message.tool_calls ?? [];
  if ('output' in reply) return reply.output;
  if (Array.isArray(reply)) return reply as object[];
  throw new TypeError('pass a chat completion or a response of the Responses API');
}

interface Answerable extends ToolCall {
  answer(text: string): OpenAIToolMessage | OpenAIToolOutput;
}

/** Arguments go to the server as the model wrote them, so no digit or duplicate key is lost. */
function readCall(item: ChatCall | ResponsesCall): Answerable | undefined {
  if (item.type === 'function_call' || item.type === 'custom_tool_call') {
    const { type, name, call_id } = item;
    const args = type === 'function_call' ? item.arguments || {} : { input: item.input };
    return { name, args, answer: (output) => ({ type: `${type}_output`, call_id, output }) };
  }
  const answer = (content: string) => ({ role: 'tool' as const, tool_call_id: item.id, content });
  if (item.type === 'custom') {
    return { name: item.custom.name, args: { input: item.custom.input }, answer };
  }
  if (!('function' in item)) return undefined;
  return { name: item.function.name, args: item.function.arguments || {}, answer };
}
