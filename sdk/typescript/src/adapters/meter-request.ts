// What a request to OpenAI's or Anthropic's API asks for.
import { isObject } from '../json.js';
import type { LlmRequest } from '../metering/call.js';
import { limitOf } from '../metering/limit.js';
import { messagesOf } from '../metering/transcript.js';
import { kindOf, type ProviderToolOptions, requireListed } from '../provider-tools.js';

export type Body = Record<string, unknown>;

/** Chat Completions, legacy completions, Responses and Messages. */
const METERED = /\/(completions|responses|v1\/messages)$/;

/** These run a model, and answer before it has finished or in a form that is not read here. */
const UNMETERED =
  /\/(batches|runs|submit_tool_outputs|sessions|compact|invoke[\w-]*)$|rawPredict$/i;

/** False for a route that runs no LLM. Throws for one that cannot be metered. */
export function isMetered({ pathname }: URL): boolean {
  if (UNMETERED.test(pathname)) throw cannotMeter(pathname);
  return METERED.test(pathname);
}

/** The member that limits the output. OpenAI's chat models refuse the one that others know. */
export function limitNameOf({ hostname, pathname }: URL, { model }: Body): string {
  if (pathname.endsWith('/responses')) return 'max_output_tokens';
  const isOpenAI =
    /(openai|azure)\.com$/.test(hostname) || /(^|\/)(gpt-\d|o\d)/.test(String(model));
  return isOpenAI && pathname.endsWith('/chat/completions')
    ? 'max_completion_tokens'
    : 'max_tokens';
}

export function cannotMeter(what: string): TypeError {
  return new TypeError(`cannot meter ${what}; send it with the client that you gave to \`meter\``);
}

/** Tools whose calls come back to the caller, where they can be guarded. */
const CALLER_RUNS = [
  'function',
  'custom',
  'namespace',
  'local_shell',
  'apply_patch',
  'computer',
  'computer_use',
  'bash',
  'text_editor',
  'memory',
  'browser',
  'wait',
];

function isCallerRun(kind: string, { environment, execution, require_approval, type }: Body) {
  if (kind === 'shell') return !isObject(environment) || environment.type === 'local';
  if (type === 'mcp') return (require_approval ?? 'always') === 'always';
  return CALLER_RUNS.includes(kind) || execution === 'client';
}

function checkTools(body: Body, options: ProviderToolOptions): void {
  const servers = [body.mcp_servers].flat().filter(isObject);
  const tools = [body.tools].flat().filter(isObject);
  for (const tool of tools) {
    const kind = kindOf(typeof tool.type === 'string' ? tool.type : 'custom');
    const name = [tool.name, tool.server_label, tool.mcp_server_name].find(Boolean) ?? kind;
    if (!isCallerRun(kind, tool)) requireListed(name as string, kind, options);
  }
  for (const { name } of servers) requireListed(name as string, 'mcp', options);
  if (body.web_search_options) requireListed('web_search', 'web_search', options);
}

/** Throws if the request has the provider do something that cannot be guarded or metered. */
export function requestOf(url: URL, body: Body, options: ProviderToolOptions): LlmRequest {
  checkTools(body, options);
  if (body.background) throw cannotMeter('a response in the background');
  const { model, n } = body;
  const text = (value: unknown) => (typeof value === 'string' ? value : undefined);
  return {
    model: text(model) ?? 'unknown',
    // A gateway's path can hold a token.
    provider: url.origin,
    prompt: body,
    messages: messagesOf(
      body.system ?? body.instructions,
      body.messages ?? body.input ?? body.prompt,
    ),
    continues: Boolean(body.previous_response_id ?? body.conversation),
    maxOutputTokens: limitOf(body),
    choices: typeof n === 'number' ? n : undefined,
    serviceTier: text(body.service_tier),
    speed: text(body.speed),
    inferenceGeo: text(body.inference_geo),
  };
}
