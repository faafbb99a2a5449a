import { type DispatchOptions, guardToolCalls, type TurnReport } from '../dispatch.js';
import type { AgentRun } from '../run.js';
import { logTurnOnce, type TurnOptions } from '../turns.js';

interface ToolUse {
  type: 'tool_use';
  id: string;
  name: string;
  input: unknown;
}

export interface AnthropicToolResult {
  type: 'tool_result';
  tool_use_id: string;
  content: string;
  is_error?: true;
}

/**
 * Guards, runs and logs the `tool_use` blocks of a message. Send `toolResults` as the next.
 * `logTurns` is off by default, and needs the whole message rather than its `content`.
 */
export async function guardAnthropicToolUses<Block extends { type: string }>(
  run: AgentRun,
  message: readonly Block[] | { content: readonly Block[] },
  options: DispatchOptions & TurnOptions,
): Promise<TurnReport & { toolResults: AnthropicToolResult[] }> {
  if (options.logTurns) await logTurnOnce(run, message);
  const content = 'content' in message ? message.content : message;
  const uses = content.filter((block): block is Block & ToolUse => block.type === 'tool_use');
  const calls = uses.map(({ name, input }) => ({ name, args: input }));
  const report = await guardToolCalls(run, calls, options);
  const toolResults = report.outcomes.map(({ status, text }, index): AnthropicToolResult => ({
    type: 'tool_result',
    tool_use_id: uses[index]!.id,
    content: text,
    ...(status !== 'ran' && { is_error: true }),
  }));
  return { ...report, toolResults };
}
