// Token counts that no provider has given: the bound for a hold, and the guess for a cut call.
import { isObject } from '../json.js';

export interface PromptSize {
  textBytes: number;
  /** Images, audio and files, whose bytes say little about their tokens. */
  media: number;
  /** Earlier turns that the provider keeps and adds. */
  storedTokens?: number;
}

const MEDIA_TOKENS = { most: 5_000, usual: 1_500 };
const USUAL_BYTES_PER_TOKEN = 3;
/** Stands for reasoning, which a provider bills and does not stream. */
const USUAL_TOKENS_PER_SECOND = 100;

/** The members that hold an image, audio or a file, inline or by reference. */
const MEDIA_MEMBERS: Record<string, readonly string[]> = {
  file: ['data', 'file'],
  'reasoning-file': ['data'],
  media: ['data'],
  image: ['source'],
  document: ['source'],
  'image-data': ['data'],
  'file-data': ['data'],
  image_url: ['image_url'],
  input_image: ['image_url', 'file_id'],
  input_file: ['file_data', 'file_url', 'file_id'],
  input_audio: ['input_audio'],
  computer_screenshot: ['image_url', 'file_id'],
};

function isMedia(holder: Record<string, unknown>, key: string): boolean {
  const [{ type, mediaType }, value] = [holder, holder[key]];
  const isText = isObject(value) && (value.type === 'text' || value.type === 'content');
  if (isText || (typeof mediaType === 'string' && mediaType.startsWith('text/'))) return false;
  if (typeof type !== 'string' || !Object.hasOwn(MEDIA_MEMBERS, type)) return false;
  return MEDIA_MEMBERS[type]!.includes(key) && value != null;
}

export function sizeOf(prompt: unknown): PromptSize {
  let [media, binaryText] = [0, 0];
  const text = JSON.stringify(
    prompt,
    function (this: Record<string, unknown>, key, value: unknown) {
      const original = this[key];
      if (isMedia(this, key)) {
        media++;
        return '';
      }
      if (original instanceof Uint8Array) {
        binaryText += original.length;
        return '';
      }
      return typeof value === 'bigint' ? String(value) : value;
    },
  );
  return { textBytes: Buffer.byteLength(text ?? '') + binaryText, media };
}

/** No token is smaller than a byte. */
export function mostInputTokens({ textBytes, media, storedTokens = 0 }: PromptSize): number {
  return textBytes + media * MEDIA_TOKENS.most + storedTokens;
}

export function usualInputTokens({ textBytes, media, storedTokens = 0 }: PromptSize): number {
  return Math.ceil(textBytes / USUAL_BYTES_PER_TOKEN) + media * MEDIA_TOKENS.usual + storedTokens;
}

export function usualOutputTokens(streamedBytes: number, seconds: number): number {
  const streamed = streamedBytes / USUAL_BYTES_PER_TOKEN;
  return Math.ceil(Math.max(streamed, seconds * USUAL_TOKENS_PER_SECOND));
}

/** Anthropic counts the input in a stream's first event, so a call that is cut needs no guess. */
export function inputTokensAtStart({ type, message }: Record<string, unknown>): number | undefined {
  if (type !== 'message_start' || !isObject(message) || !isObject(message.usage)) return undefined;
  const { input_tokens, cache_read_input_tokens, cache_creation_input_tokens } = message.usage;
  const counts = [input_tokens, cache_read_input_tokens, cache_creation_input_tokens];
  return counts.filter((count) => typeof count === 'number').reduce((sum, one) => sum + one, 0);
}
