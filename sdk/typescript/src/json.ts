// JSON in which an integer beyond 2^53 is a `bigint`. Rounding one would hand a tool a different
// account number from the one that was approved.
import { randomUUID } from 'node:crypto';
import { inspect } from 'node:util';

const DECIMAL = /^(-?)(\d+)(?:\.(\d+))?(?:e([+-]?\d+))?$/i;

export function stringifyJson(value: unknown): string {
  try {
    // Applications patch this in, and it would turn the integer into a string.
    if (!('toJSON' in BigInt.prototype)) return JSON.stringify(value) ?? 'null';
  } catch {
    // A bigint, or a fault that the second attempt will report.
  }
  const mark = randomUUID();
  const text = JSON.stringify(value, function (this: Record<string, unknown>, key, item: unknown) {
    const original = typeof this[key] === 'bigint' ? this[key] : item;
    return typeof original === 'bigint' ? `${mark}${original}` : item;
  });
  return (text ?? 'null').replace(new RegExp(`"${mark}(-?\\d+)"`, 'g'), '$1');
}

export function parseJson(text: string): unknown {
  // Looking through the values costs a tenth of searching the text.
  const rounded: unknown = JSON.parse(text);
  if (!holdsBigNumber(rounded)) return rounded;
  const mark = randomUUID();
  const marked = markBigIntegers(text, mark);
  if (marked === undefined) return rounded;
  return JSON.parse(marked, (_key, item: unknown) =>
    typeof item === 'string' && item.startsWith(mark) ? BigInt(item.slice(mark.length)) : item,
  );
}

function holdsBigNumber(value: unknown, counts?: (big: number) => boolean): boolean {
  if (typeof value === 'number') {
    return Math.abs(value) > Number.MAX_SAFE_INTEGER && (counts?.(value) ?? true);
  }
  if (Array.isArray(value)) return value.some((item) => holdsBigNumber(item, counts));
  if (!isObject(value)) return false;
  for (const key in value) if (holdsBigNumber(value[key], counts)) return true;
  return false;
}

/** Whether `JSON.parse` may have changed an integer. A short number with an exponent is no id. */
export function mayBeRounded(parsed: unknown): boolean {
  return holdsBigNumber(parsed, (big) => !/^-?\d(\.\d{1,12})?e/.test(String(big)));
}

/** Turns each big integer into a marked string. Gives nothing if there is none. */
function markBigIntegers(text: string, mark: string): string | undefined {
  let [marked, copied] = ['', 0];
  for (const token of numbersIn(text)) {
    const integer = bigInteger(token[0]);
    if (integer === undefined) continue;
    marked += `${text.slice(copied, token.index)}"${mark}${integer}"`;
    copied = token.index + token[0].length;
  }
  return copied === 0 ? undefined : marked + text.slice(copied);
}

/** Whether it is JSON text with a number that `parseJson` would round. */
export function isRoundedText(text: unknown): boolean {
  if (typeof text !== 'string') return false;
  const digits = (number: string) =>
    number
      .replace(/e.*|[-.]/gi, '')
      .replace(/^0+/, '')
      .match(/^.*[^0]/)?.[0];
  for (const [token] of numbersIn(text)) {
    if (bigInteger(token) === undefined && digits(token) !== digits(String(Number(token))))
      return true;
  }
  return false;
}

function* numbersIn(text: string): Generator<RegExpExecArray> {
  const tokens = /"|-?\d[\d.eE+-]*/g;
  for (let token; (token = tokens.exec(text));) {
    if (token[0] === '"') tokens.lastIndex = endOfString(text, tokens.lastIndex);
    else yield token;
  }
}

function endOfString(text: string, from: number): number {
  for (let quote = text.indexOf('"', from); quote >= 0; quote = text.indexOf('"', quote + 1)) {
    let slashes = 0;
    while (text[quote - slashes - 1] === '\\') slashes++;
    if (slashes % 2 === 0) return quote + 1;
  }
  return text.length;
}

function bigInteger(token: string): bigint | undefined {
  const rounded = Number(token);
  if (!(Math.abs(rounded) > Number.MAX_SAFE_INTEGER)) return undefined;
  if (/^-?\d+$/.test(token)) return BigInt(token);
  if (!Number.isFinite(rounded)) return undefined;
  // `1e+30` is how JavaScript writes that number, but `9007199254740993.0` would lose a digit.
  const exact = wholeValue(token);
  return exact === wholeValue(String(rounded)) ? undefined : exact;
}

function wholeValue(token: string): bigint | undefined {
  const [, sign, whole, fraction = '', exponent = '0'] = DECIMAL.exec(token) ?? [];
  if (whole === undefined) return undefined;
  const [digits, shift] = [BigInt(sign + whole + fraction), Number(exponent) - fraction.length];
  const scale = 10n ** BigInt(Math.abs(shift));
  if (shift >= 0) return digits * scale;
  return digits % scale === 0n ? digits / scale : undefined;
}

/** Any value as text for a model or a trace, even one that JSON cannot hold. */
export function toText(value: unknown): string {
  if (typeof value === 'string') return value;
  if (value instanceof Error) return value.message || value.name;
  try {
    return stringifyJson(value);
  } catch {
    return inspect(value);
  }
}

export function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}
