// An AI SDK conversation whose messages are kept in a folder. Nothing else outlives a call of `go`.
import { appendFileSync, existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { ModelMessage } from 'ai-v6';
import { type AgentRun, logTurns, stopWhenHalted, wrapAISDKTools } from 'checkrein';
import { z } from 'zod';
import { AI_SDKS, type Call, script } from './frameworks.js';

export interface Conversation {
  version: keyof typeof AI_SDKS;
  streams: boolean;
  folder: string;
  /** The model's calls in its next turn. Each is of `pay` or `refund`. */
  calls?: Call[];
  /** Whether the tools have a `needsApproval` of their own. */
  asks?: boolean;
}

const read = (file: string) => (existsSync(file) ? readFileSync(file, 'utf8') : '');

export function paid({ folder }: Conversation): number[] {
  const amounts = read(join(folder, 'ledger')).split('\n').filter(Boolean).map(Number);
  return amounts.sort((a, b) => a - b);
}

/**
 * Starts or resumes it, approving every request whatever Checkrein has decided. Gives the tools'
 * results as the model last saw them, or `null` if it has paused.
 */
export async function go(chat: Conversation, run: AgentRun): Promise<string | null> {
  const [{ ai, Model }, file] = [AI_SDKS[chat.version], join(chat.folder, 'messages.json')];
  const messages = JSON.parse(read(file) || '[{"role":"user","content":"go"}]') as ModelMessage[];
  const tool = ai.tool({
    inputSchema: z.object({ amount: z.number() }),
    needsApproval: chat.asks,
    execute({ amount }) {
      appendFileSync(join(chat.folder, 'ledger'), `${amount}\n`);
      return `paid ${amount}`;
    },
  });
  const { model, prompts } = script(chat.calls ?? []);
  const settings = {
    model: ai.wrapLanguageModel({ model: new Model(model), middleware: logTurns(run) }),
    messages,
    tools: wrapAISDKTools({ pay: tool, refund: tool }, run, { onEscalate: 'pause' }),
    stopWhen: [ai.stepCountIs(5), stopWhenHalted(run)],
  };
  let failure: unknown;
  const onError = ({ error }: { error: unknown }) => void (failure = error);
  const result = chat.streams
    ? ai.streamText({ ...settings, onError })
    : await ai.generateText(settings);
  if ('consumeStream' in result) await result.consumeStream();
  if (failure) throw failure;

  const requests = (await result.content).filter((part) => part.type === 'tool-approval-request');
  if (requests.length === 0) {
    return JSON.stringify(prompts.at(-1)!.filter(({ role }) => role === 'tool'));
  }
  // Version 7's `response` is only the last step's.
  const all = (result as { responseMessages?: Promise<ModelMessage[]> }).responseMessages;
  messages.push(...((await all) ?? (await result.response).messages), {
    role: 'tool',
    content: requests.map(({ approvalId }) => ({
      type: 'tool-approval-response',
      approvalId,
      approved: true,
    })),
  });
  writeFileSync(file, JSON.stringify(messages));
  return null;
}
