// Says under a field what is wrong with it, as it is typed.

import { element } from './dom.js';
import { inWordsOf } from './problems.js';

const PAUSE_MS = 400;
const WARNINGS_SHOWN = 5;
let timer;

export function stopChecking() {
  clearTimeout(timer);
  timer = undefined;
  document.querySelector('.checked')?.remove();
}

/** The conditions anywhere in a field of JSON that have this id, or none. */
function conditionsIn(field, id) {
  const found = [];
  JSON.parse(field.value, (_, rule) => {
    if (typeof rule?.that === 'string' && (rule.id ?? undefined) === id) found.push(rule.that);
    return rule;
  });
  return found;
}

/** The line of the condition that a message is about, with a mark under its column. */
function excerpt(field, message) {
  const place = /require(?: `([^`]*)`)?: .*?(?: on line (\d+))? at column (\d+)$/s.exec(message);
  if (!place || !('json' in field.dataset) || !field.value.trim()) return [];
  const [, id, line = 1, column] = place;
  const [condition, ...others] = conditionsIn(field, id);
  if (condition === undefined || others.length > 0) return [];
  const letters = [...(condition.split('\n')[line - 1] ?? '')];
  const start = Math.max(0, column - 30);
  const textContent = `${letters.slice(start, start + 44).join('')}\n${'^'.padStart(column - start)}`;
  return [Object.assign(document.createElement('pre'), { textContent })];
}

async function verdict(field, check) {
  const paragraph = (message) => element('p', '', ...inWordsOf(field.form, message));
  try {
    const warnings = (await check()).slice(0, WARNINGS_SHOWN);
    return warnings.length ? ['warn', warnings.map(paragraph)] : ['good', ['No problems found.']];
  } catch ({ message }) {
    return ['bad', [paragraph(message), ...excerpt(field, message)]];
  }
}

/** `check` gives the warnings, or throws the problem. */
export function checkSoon(field, check) {
  clearTimeout(timer);
  const own = setTimeout(async () => {
    const [tone, content] = await verdict(field, check);
    // More has been typed, or a button pressed, while the server was asked.
    if (timer !== own) return;
    stopChecking();
    field.after(Object.assign(element('div', `checked ${tone}`, ...content), { role: 'status' }));
  }, PAUSE_MS);
  timer = own;
}
