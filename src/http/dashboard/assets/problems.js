// Doing a form's work, and showing a refusal beside its cause, in the form's own words.

import { disarm } from './arming.js';
import { button, element, quoting } from './dom.js';
import { fieldsOf, labelOf } from './fields.js';
import { toast } from './messages.js';
import { hideSecrets } from './navigation.js';

/** The API's messages for these tell a program which request to send. */
const WORDS = {
  kill_switch: "The agent's kill switch is on. Nothing goes ahead until an admin revives it.",
};
const STALE = 'Someone has changed this since the page showed it, so nothing was done.';

/** Someone else has changed what a save would replace. `theirs` has a label and a text for each. */
export class Conflict extends Error {
  constructor(theirs, replace) {
    super('Someone has changed this since you opened it, so nothing was saved. It is now:');
    Object.assign(this, { theirs, replace });
  }
}

/** `stale` is for a request that named an old version. */
export const wordsFor = ({ code, message }, stale = STALE) =>
  WORDS[code] ?? (message.startsWith('`if_version`') ? stale : message);

/** The field that an API path such as `tools[2].policy.max_value` leads into, and the rest. */
function placeOf(form, path) {
  const named = (name) => fieldsOf(form).find((field) => field.name === name);
  const [first, ...rest] = path.match(/[^.[\]]+|\[\d+\]/g) ?? [''];
  if (form.dataset.editor === 'tool' && first.endsWith('tools') && rest.length > 1) {
    return [named(rest[1]), rest.slice(2)];
  }
  return [named(first) ?? named(first.replace(/^shadow_/, '')), rest];
}

/** Messages about rules begin with a bare path, after the name of the tool if they have one. */
function withPathQuoted(form, message) {
  const tool = form.dataset.editor === 'tool' ? `tool "${form.elements.name?.value}": ` : '';
  const own = message.startsWith(tool) ? message.slice(tool.length) : message;
  const [path] = /^\w+(?:\.\w+|\[\d+\])*/.exec(own) ?? [''];
  const isPath = (own !== message || /[.[]/.test(path)) && placeOf(form, path)[0];
  return isPath ? `\`${path}\`${own.slice(path.length)}` : message;
}

/** A message as text and elements, with each field under its label. */
export function inWordsOf(form, message) {
  const step = (name) => (name.startsWith('[') ? `item ${Number(name.slice(1, -1)) + 1}` : name);
  const named = new Set();
  let isNested = false;
  return quoting(withPathQuoted(form, message), (path) => {
    const [field, rest] = placeOf(form, path);
    // After a field is named, a bare word may be a value or a key within it, spelt like a field.
    const isLookalike = rest.length === 0 && (isNested || named.has(field));
    if (!field || !labelOf(field) || isLookalike) return element('code', '', path);
    named.add(field);
    isNested ||= rest.length > 0;
    return element('strong', '', [labelOf(field), ...rest.map(step)].join(' › '));
  });
}

/** The field that a message names first. */
function culprit(form, message) {
  const paths = withPathQuoted(form, message).match(/(?<=`)[^` ]+(?=`)/g) ?? [];
  return paths.map((path) => placeOf(form, path)[0]).find(Boolean);
}

function conflictDetails(form, { theirs, replace }) {
  const part = ([label, text]) => element('span', 'theirs', label, element('pre', '', text));
  const choice = button('Replace their change', 'small danger', () => attempt(form, replace));
  choice.dataset.acts = '';
  // It would save what the form held when the warning was given.
  form.addEventListener('input', () => choice.remove(), { once: true });
  return [...theirs.map(part), choice];
}

function showProblem(form, error, words) {
  const field = error.field ?? culprit(form, words);
  let note = form.querySelector('p.problem');
  if (field) {
    note = Object.assign(element('span', 'problem'), { role: 'alert' });
    field.after(note);
    field.setAttribute('aria-invalid', 'true');
    field.closest('details')?.setAttribute('open', '');
    field.focus();
  }
  note.replaceChildren(...inWordsOf(form, words));
  if (error instanceof Conflict) note.append(...conflictDetails(form, error));
  note.scrollIntoView({ block: 'center' });
}

/** Does a form's work, once at a time. */
export async function attempt(form, work) {
  if (form.hasAttribute('aria-busy')) return;
  form.setAttribute('aria-busy', 'true');
  hideSecrets();
  form.querySelector('p.problem').replaceChildren();
  form.querySelectorAll('span.problem').forEach((note) => note.remove());
  fieldsOf(form).forEach((field) => field.removeAttribute('aria-invalid'));
  try {
    await work();
  } catch (error) {
    const words = wordsFor(error, form.dataset.conflict);
    showProblem(form, error, words);
    disarm();
    // Someone else has acted, so a live update may take the form and its message away.
    if (error.status === 409) toast(words.replaceAll('`', ''));
  } finally {
    form.removeAttribute('aria-busy');
  }
}
