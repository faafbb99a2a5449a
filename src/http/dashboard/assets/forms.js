// Buttons and forms that call the API. What they do is in their attributes:
//
//   data-call        the method and path        data-json        the field holds JSON, not text
//   data-body        a button's whole body      data-if-changed  send its fields only if changed
//   data-confirm     a question to ask first    data-never-null  its fields may not be emptied
//   data-then        a page to go to after      data-omit        a field that it leaves out
//   data-shows       a member of the answer to show
//   data-shared      others may edit the same fields meanwhile

import { call, load } from './api.js';
import { checked, object } from './json.js';
import { refresh } from './live.js';

const NEWS = 'checkrein.news';
let toastTimer;

export function toast(message, tone = 'bad') {
  const note = document.getElementById('toast');
  [note.textContent, note.className] = [message, tone];
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (note.textContent = ''), 6000);
}

/** Goes to another page, which then tells `news`. */
export function leaveFor(path, news, tone = 'good') {
  sessionStorage.setItem(NEWS, JSON.stringify([news, tone]));
  location.assign(path);
}

export function tellNews() {
  const news = sessionStorage.getItem(NEWS);
  sessionStorage.removeItem(NEWS);
  if (news) toast(...JSON.parse(news));
}

export function confirmed(button) {
  if (!button.dataset.confirm) return true;
  const dialog = document.getElementById('confirm');
  dialog.querySelector('h2').textContent = button.dataset.confirm;
  dialog.querySelector('p').textContent = button.dataset.consequence;
  dialog.querySelector('[value=yes]').textContent = button.textContent;
  dialog.returnValue = '';
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === 'yes')));
}

export function isChanged(field) {
  if (field.type === 'checkbox') return field.checked !== field.defaultChecked;
  if (field.options) return !field.selectedOptions[0].defaultSelected;
  // The browser tidies line breaks in a value, and not in its default.
  const breaks = field.type === 'textarea' ? /\r/g : /[\r\n]/g;
  return field.value !== field.defaultValue.replace(breaks, '');
}

export function jsonOf(field) {
  if (field.type === 'checkbox') return String(field.checked);
  try {
    const encode = 'json' in field.dataset ? checked : JSON.stringify;
    const json = field.value.trim() ? encode(field.value) : 'null';
    if (json === 'null' && field.closest('[data-never-null]')) throw new Error('it is empty');
    return json;
  } catch ({ message }) {
    const problem = field.inputMode
      ? 'This must be a number.'
      : `This is not valid JSON: ${message}`;
    throw Object.assign(new Error(problem), { field });
  }
}

const fieldsOf = (form) => [...form.elements].filter((field) => field.name);

/** A map from the names of a form's fields to their JSON. */
export function valuesOf(form, omitted) {
  const isSent = (field) =>
    field.name !== omitted &&
    (field.type !== 'radio' || field.checked) &&
    (!field.closest('[data-if-changed]') || isChanged(field));
  return new Map(
    fieldsOf(form).flatMap((field) => (isSent(field) ? [[field.name, jsonOf(field)]] : [])),
  );
}

const servedValue = (field) =>
  field.options ? field.querySelector('[selected]')?.value : field.defaultValue;

/** Others' values that have been shown, and so may be replaced. */
const known = new WeakMap();

/** Throws if someone else has changed a field that this form changes too. */
export async function refuseToOverwrite(form) {
  const page = await load(location.href);
  for (const field of fieldsOf(form).filter(isChanged)) {
    const fresh = page.querySelector(`main [name="${field.name}"]`);
    if (!fresh) throw new Error('Someone has removed or renamed this since you opened it.');
    const theirs = servedValue(fresh);
    if (theirs === (known.get(field) ?? servedValue(field))) continue;
    known.set(field, theirs);
    const warning = 'Someone has changed this since you opened it. Saving again replaces theirs:';
    throw Object.assign(new Error(warning), { field, theirs: theirs || '(empty)' });
  }
}

/** The field that a message names first, as in `tools[2].policy.max_value` or `args`. */
function culprit(form, message) {
  const place = ({ name }) => message.search(new RegExp(`([\`.]|: )${name}[\`.[ ]`));
  const named = fieldsOf(form).filter((field) => place(field) >= 0);
  return named.sort((a, b) => place(a) - place(b))[0];
}

/** A message as text and elements. It quotes names in backticks. */
export function quoting(message) {
  const piece = (text, at) =>
    at % 2 ? Object.assign(document.createElement('code'), { textContent: text }) : text;
  return message.split('`').map(piece);
}

function showProblem(form, error) {
  const field = error.field ?? culprit(form, error.message);
  let note = form.querySelector('p.problem');
  if (field) {
    note = Object.assign(document.createElement('span'), { className: 'problem', role: 'alert' });
    field.after(note);
    field.ariaInvalid = 'true';
    field.closest('details')?.setAttribute('open', '');
    field.focus();
  }
  note.replaceChildren(...quoting(error.message));
  if (error.theirs) {
    note.append(Object.assign(document.createElement('pre'), { textContent: error.theirs }));
  }
  note.scrollIntoView({ block: 'center' });
}

/** Does a form's work, once at a time, and shows a refusal beside its cause. */
export async function attempt(form, work) {
  if (form.ariaBusy) return;
  form.ariaBusy = 'true';
  form.querySelector('p.problem').replaceChildren();
  form.querySelectorAll('span.problem').forEach((note) => note.remove());
  fieldsOf(form).forEach((field) => (field.ariaInvalid = null));
  try {
    await work();
  } catch (error) {
    showProblem(form, error);
    // Someone else has acted, so a live update may take the form and its message away.
    if (error.status === 409) toast(error.message);
  } finally {
    form.ariaBusy = null;
  }
}

export async function submit(form, button) {
  const { call: route, omit, then, shows } = { ...form.dataset, ...button?.dataset };
  const body = object(valuesOf(form, omit));
  if ('shared' in form.dataset) await refuseToOverwrite(form);
  const answer = await (await call(route, body)).json();
  if (then && answer.status === 'halted') {
    return leaveFor(then, 'Saved, but the run is still at a cap and has not resumed.', 'warn');
  }
  if (then) return leaveFor(then, 'Saved.');
  if (shows) {
    const place = form.querySelector('[data-shown]');
    place.textContent = answer[shows];
    place.parentElement.hidden = false;
    form.reset();
  }
  await refresh();
}

export async function press(button) {
  // Read first: a live update may change the button while the question is open.
  const { call: route, body } = button.dataset;
  if (!(await confirmed(button))) return;
  await call(route, body);
  await refresh();
}
