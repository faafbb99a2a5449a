// Taking JSON apart and putting it together as text, so that every digit survives.

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[{}[\],:]|[^\s"{}[\],:]+/g;

/** Throws unless `text` is exactly one value, so the result is safe to splice into another. */
export function checked(text) {
  JSON.parse(text);
  return text.match(TOKEN).join('');
}

/** The texts of an array's elements, or of an object's keys and values in turn. */
export function pieces(text) {
  const found = [];
  let [depth, start] = [0, 0];
  for (const { 0: token, index } of text.matchAll(TOKEN)) {
    if (depth === 1 && ',:]}'.includes(token)) {
      found.push(text.slice(start, index).trim());
      start = index + 1;
    }
    if ('[{'.includes(token) && depth++ === 0) start = index + 1;
    if (']}'.includes(token)) depth--;
  }
  return found.filter(Boolean);
}

/** A map from an object's keys to the texts of their values. */
export function members(text) {
  const all = pieces(text);
  return new Map(all.flatMap((key, at) => (at % 2 ? [] : [[JSON.parse(key), all[at + 1]]])));
}

export const object = (entries) =>
  `{${[...entries].map(([key, value]) => `${JSON.stringify(key)}:${value}`).join(',')}}`;

export const array = (elements) => `[${elements.join(',')}]`;
