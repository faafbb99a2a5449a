import { type DispatchOptions, runTurn, type TurnReport } from '../dispatch.js';
import { isObject } from '../json.js';
import type { AgentRun } from '../run.js';
import { logTurnOnce, type TurnOptions } from '../turns.js';
import {
  type ChatCall,
  type OpenAIToolMessage,
  type OpenAIToolOutput,
  readChatCall,
  readItem,
  readLegacyCall,
  type Request,
} from './openai-items.js';

type Report<Result> = TurnReport & { toolResults: Result[] };

type ChatCalls = readonly ChatCall[] | null | undefined;
type Message = {
  tool_calls?: ChatCalls;
  function_call?: { name: string; arguments: string } | null;
};
type Completion = { choices: readonly { message: Message }[] };
type Options = DispatchOptions & TurnOptions;
/** Calls come without the usage of their turn. */
type CallsOnly = DispatchOptions & { logTurns: false };

/** Logs a completion, then guards, runs and logs its calls. Append `toolResults`. */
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
  if (options.logTurns ?? true) await logTurnOnce(run, reply);
  const requests = requestsOf(reply);
  const dispatch: Options['dispatch'] = (name, args, origin) => {
    // The server passes any arguments of a tool that is not registered.
    if (isObject(args)) return options.dispatch(name, args, origin);
    throw new Error('it has not run, as its arguments are not a JSON object; fix them and retry');
  };
  const calls = requests.flatMap((request) => request.calls);
  const report = await runTurn(run, calls, { ...options, dispatch });
  const outcomes = [...report.outcomes];
  const toolResults = requests.flatMap((one) => one.answer(outcomes.splice(0, one.calls.length)));
  return { ...report, toolResults };
}

type Reply = Completion | { output: readonly object[] } | readonly object[] | null | undefined;

function requestsOf(reply: Reply): Request[] {
  if (!reply) return [];
  if ('choices' in reply) {
    const [first = [], ...others] = reply.choices.map(({ message }) => requestsOfMessage(message));
    if (others.every((requests) => requests.length === 0)) return first;
    throw new TypeError(
      'a choice after the first has tool calls, so no tool has run; ' +
        'pass `{ ...completion, choices: [chosen] }`',
    );
  }
  const items = 'output' in reply ? reply.output : reply;
  if (Array.isArray(items)) return items.flatMap((item: object) => readItem(item) ?? []);
  throw new TypeError('pass a chat completion or a response of the Responses API');
}

function requestsOfMessage(message: Message | undefined): Request[] {
  if (!message) throw new TypeError("pass a stream's final completion, not a chunk of it");
  // Some servers repeat the first of `tool_calls` in `function_call`.
  if (message.tool_calls?.length) return message.tool_calls.map(readChatCall);
  return message.function_call ? [readLegacyCall(message.function_call)] : [];
}
