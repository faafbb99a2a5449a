// A tool's result as the blocks of text, images and files that providers take in place of a string.
import { isObject } from './json.js';

export type Block = Record<string, unknown> & { type: string };

/** For each type of block, the members of which it must have one. */
type Format = Record<string, readonly string[]>;

export const ANTHROPIC_BLOCKS: Format = {
  text: ['text'],
  image: ['source'],
  document: ['source'],
  search_result: ['source'],
  tool_reference: ['tool_name'],
  browser_state: ['tabs'],
};

export const OPENAI_BLOCKS: Format = {
  input_text: ['text'],
  input_image: ['image_url', 'file_id'],
  input_file: ['file_data', 'file_url', 'file_id'],
};

/** Gives nothing for ordinary data, even a list of objects that have a `type`. */
export function blocksOf(output: unknown, format: Format): Block[] | undefined {
  const isBlock = (item: unknown): item is Block =>
    isObject(item) &&
    typeof item.type === 'string' &&
    Object.hasOwn(format, item.type) &&
    format[item.type]!.some((member) => member in item);
  return Array.isArray(output) && output.length > 0 && output.every(isBlock) ? output : undefined;
}

const ANY_BLOCKS = { ...ANTHROPIC_BLOCKS, ...OPENAI_BLOCKS };

/** A result as a step records it. Rules read values, JSON in a string, and MCP results. */
export function toLogged(output: unknown): { output: unknown; error?: string } {
  if (isObject(output) && output.isError === true && Array.isArray(output.content)) {
    // A call that failed must not count as an earlier success.
    return { output, error: 'the MCP tool reported an error' };
  }
  const blocks = blocksOf(output, ANY_BLOCKS);
  if (!blocks) return { output };
  const content = blocks.map((block) => ('text' in block ? { ...block, type: 'text' } : block));
  return { output: { content } };
}
