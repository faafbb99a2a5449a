import { ANTHROPIC_BLOCKS, blocksOf } from '../content.js';
import { type DispatchOptions, runTurn, type TurnReport } from '../dispatch.js';
import type { AgentRun } from '../run.js';
import { logTurnOnce, type TurnOptions } from '../turns.js';
import type { Args } from '../wire.js';

interface ToolUse {
  type: 'tool_use';
  id: string;
  name: string;
  input: unknown;
  toolset_name?: string | null;
}

export interface AnthropicToolResult {
  type: 'tool_result';
  tool_use_id: string;
  /** Text, or the content blocks that `dispatch` returned. */
  content: string | Args[];
  is_error?: true;
  toolset_name?: string;
}

/** The last two are calls that Anthropic has run already. */
const KNOWN_CALLS = ['tool_use', 'server_tool_use', 'mcp_tool_use'];

/**
 * Logs a message, then guards, runs and logs its `tool_use` blocks. Send `toolResults` as the next.
 * A bare list of `content` has no usage, so its turn is not logged.
 */
export async function guardAnthropicToolUses<Block extends { type: string }>(
  run: AgentRun,
  message: readonly Block[] | { content: readonly Block[] },
  options: DispatchOptions & TurnOptions,
): Promise<TurnReport & { toolResults: AnthropicToolResult[] }> {
  if (options.logTurns ?? 'content' in message) await logTurnOnce(run, message);
  const content = 'content' in message ? message.content : message;
  const unknown = content.find(
    (block) =>
      (block.type.endsWith('_use') || 'input' in block) && !KNOWN_CALLS.includes(block.type),
  );
  if (unknown) throw new TypeError(`cannot guard a \`${unknown.type}\` block, so no tool has run`);
  const uses = content.filter((block): block is Block & ToolUse => block.type === 'tool_use');
  const calls = uses.map(({ name, input, toolset_name }) => {
    const namespace = toolset_name ?? undefined;
    return { name, args: input, namespace, sequence: namespace };
  });
  const report = await runTurn(run, calls, options);
  const toolResults = report.outcomes.map((outcome, index): AnthropicToolResult => {
    const { id, toolset_name } = uses[index]!;
    return {
      type: 'tool_result',
      tool_use_id: id,
      content: blocksWithNote(outcome.output, outcome.editNote) ?? outcome.text,
      ...(outcome.status !== 'ran' && { is_error: true }),
      ...(toolset_name && { toolset_name }),
    };
  });
  return { ...report, toolResults };
}

function blocksWithNote(output: unknown, note: string | undefined): Args[] | undefined {
  const blocks = blocksOf(output, ANTHROPIC_BLOCKS);
  return blocks && note ? [{ type: 'text', text: note }, ...blocks] : blocks;
}
