// The AI SDK's side of clients.py. Reads one job from each line, and writes what happens as lines.
import process from 'node:process';
import { createInterface } from 'node:readline';
import { createAnthropic } from '@ai-sdk/anthropic';
import { createGoogleGenerativeAI } from '@ai-sdk/google';
import { createOpenAI } from '@ai-sdk/openai';
import { generateText, stepCountIs, streamText, tool } from 'ai';
import { z } from 'zod';

globalThis.AI_SDK_LOG_WARNINGS = false;

const MODELS = {
  chat: ({ urls, key, models }) =>
    createOpenAI({ baseURL: urls.openai, apiKey: key }).chat(models.openai),
  responses: ({ urls, key, models }) =>
    createOpenAI({ baseURL: urls.openai, apiKey: key }).responses(models.openai),
  anthropic: ({ urls, key, models }) =>
    createAnthropic({ baseURL: `${urls.anthropic}/v1`, apiKey: key })(models.anthropic),
  google: ({ urls, key, models }) =>
    createGoogleGenerativeAI({ baseURL: `${urls.gemini}/v1beta`, apiKey: key })(models.gemini),
};

function report(event) {
  process.stdout.write(`${JSON.stringify(event)}\n`);
}

const refund = tool({
  description: 'Refunds an amount.',
  inputSchema: z.object({ amount: z.number().int() }),
  execute: async ({ amount }) => {
    report({ refund: amount });
    return `paid ${amount}`;
  },
});

/** Gives the messages that the model and the tool added. */
async function respond(job, messages) {
  const options = {
    model: MODELS[job.provider](job),
    messages,
    tools: { refund },
    stopWhen: stepCountIs(job.most_turns),
    providerOptions: { anthropic: { thinking: { type: 'enabled', budgetTokens: job.thinking } } },
  };
  if (!job.streams) {
    const result = await generateText(options);
    for (const step of result.steps) report({ text: step.text });
    return result.responseMessages;
  }
  const result = streamText({ ...options, onError() {} });
  for await (const part of result.fullStream) {
    if (part.type === 'text-delta') report({ text: part.text });
    if (part.type === 'error') throw part.error;
  }
  return result.responseMessages;
}

for await (const line of createInterface({ input: process.stdin })) {
  const job = JSON.parse(line);
  try {
    const messages = [];
    for (const content of job.prompts) {
      messages.push({ role: 'user', content });
      messages.push(...(await respond(job, messages)));
    }
    report({ done: true });
  } catch (error) {
    report({ error: error.message ?? JSON.stringify(error), status: error.statusCode ?? null });
  }
}
