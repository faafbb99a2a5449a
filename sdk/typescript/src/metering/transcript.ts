// The text of prompts and answers, for `logContent`. Tool calls and their results are left out:
// they have steps of their own, which `redact` covers.
import { isObject } from '../json.js';

/** Of one prompt or one answer. Each turn repeats the conversation, so the trace would grow fast. */
const MOST_CHARACTERS = 100_000;
const CUT = '[cut]';
const TEXT_TYPES: unknown[] = ['text', 'input_text', 'output_text'];
const ROLES = new Map<unknown, string>([
  ['system', 'system'],
  ['developer', 'system'],
  ['user', 'user'],
  ['assistant', 'assistant'],
]);

/** `content` is text, or a list of blocks. */
export interface Message {
  role?: unknown;
  content?: unknown;
}

function member(value: unknown, name: string): unknown {
  return isObject(value) ? value[name] : undefined;
}

function textOf(content: unknown, between: string): string {
  const texts = [content]
    .flat()
    .map((block) => (TEXT_TYPES.includes(member(block, 'type')) ? member(block, 'text') : block));
  return texts.filter((text) => text && typeof text === 'string').join(between);
}

/** From a request of OpenAI's or Anthropic's API, or of the AI SDK. */
export function messagesOf(instructions: unknown, items: unknown): Message[] {
  const said = [items]
    .flat()
    .map((item): Message => (isObject(item) ? item : { role: 'user', content: item }));
  return [{ role: 'system', content: instructions }, ...said];
}

/** The blocks of a response of OpenAI's, Anthropic's or Gemini's API. */
export function contentOf(reply: object): unknown[] {
  const [first] = [member(reply, 'choices') ?? member(reply, 'candidates')].flat();
  const parts = member(member(first, 'content'), 'parts');
  if (Array.isArray(parts)) {
    return parts.filter((part) => !member(part, 'thought')).map((part) => member(part, 'text'));
  }
  const holders = [reply, member(first, 'message'), member(reply, 'output')].flat();
  return [member(first, 'text'), ...holders.flatMap((holder) => member(holder, 'content'))];
}

/** The text in one event of a stream of OpenAI's or Anthropic's API. */
export function textInEvent({ type, delta, choices }: Record<string, unknown>): string {
  if (type === 'response.output_text.delta') return textOf(delta, '');
  const first = [choices].flat().find((choice) => !member(choice, 'index'));
  const chat = member(member(first, 'delta'), 'content');
  return textOf(member(delta, 'text') ?? chat ?? member(first, 'text'), '');
}

/** One that is too long keeps its end, which is what earlier turns have not logged. */
export function loggedPrompt(messages: Message[] = []): Message[] | undefined {
  const kept: Message[] = [];
  let room = MOST_CHARACTERS;
  for (const message of [...messages].reverse()) {
    const role = ROLES.get(message.role);
    const text = role && textOf(message.content, '\n');
    if (!text) continue;
    const fits = text.length <= room;
    kept.push({ role, content: fits ? text : CUT + whole(text.slice(text.length - room)) });
    if (!fits) break;
    room -= text.length;
  }
  return kept.length > 0 ? kept.reverse() : undefined;
}

export function loggedAnswer(content: unknown): string | undefined {
  const text = textOf(content, '');
  if (text.length > MOST_CHARACTERS) return whole(text.slice(0, MOST_CHARACTERS)) + CUT;
  return text || undefined;
}

/** A cut may fall inside a surrogate pair. */
function whole(piece: string): string {
  return piece.replace(/^[\udc00-\udfff]|[\ud800-\udbff]$/g, '');
}
