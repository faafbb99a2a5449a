// Wires the page up. Listeners are on the document, since live updates replace what is in it.

import { askToSignIn, download, proof, signIn, signOut } from './api.js';
import { addRule, checkAsTyped, edit, outdateReport } from './editor.js';
import { attempt, isChanged, press, submit, tellNews, toast } from './forms.js';
import { onKey } from './keyboard.js';
import { fill, hold, stayLive } from './live.js';
import { format, localize } from './time.js';

/** Long enough that the second half of a double click, begun on another page, approves nothing. */
const ARMING_MS = 500;

function on(type, selector, handle) {
  const listener = async (event) => {
    const target = event.target.closest?.(selector);
    try {
      if (target) await handle(target, event);
    } catch (error) {
      toast(error.message);
    }
  };
  document.addEventListener(type, listener, { capture: true });
}

function openDoor(form) {
  const enter = (key) =>
    attempt(form, async () => {
      await signIn(key.trim());
      location.replace(form.dataset.next + location.hash);
    });
  const enterByLink = () => {
    const key = /^#key=(.+)/.exec(location.hash)?.[1];
    if (!key) return;
    history.replaceState(null, '', location.pathname + location.search);
    enter(decodeURIComponent(key));
  };
  form.addEventListener('submit', (event) => {
    event.preventDefault();
    enter(document.getElementById('key').value);
  });
  addEventListener('hashchange', enterByLink);
  enterByLink();
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const system = matchMedia('(prefers-color-scheme: dark)').matches ? 'dark' : 'light';
  dataset.theme = (dataset.theme ?? system) === 'dark' ? 'light' : 'dark';
  // Choosing what the system has goes back to following it.
  const seconds = dataset.theme === system ? 0 : 365 * 86_400;
  document.cookie = `checkrein_theme=${dataset.theme}; path=/; max-age=${seconds}; samesite=lax`;
}

async function copy(button) {
  // Without https there is no clipboard, so the text is selected instead.
  if (!navigator.clipboard)
    return getSelection().selectAllChildren(button.nextElementSibling ?? button);
  await navigator.clipboard.writeText(button.dataset.copy || button.textContent);
  toast('Copied.', 'good');
}

function showTip(_, event) {
  const [tip, column] = [document.getElementById('tip'), event.target.closest('[data-tip]')];
  tip.textContent = column
    ? `${format(new Date(column.dataset.at), 'minute')}\n${column.dataset.tip}`
    : '';
  if (!column) return;
  const { left, right, top } = column.getBoundingClientRect();
  const fits = right + tip.offsetWidth + 12 < innerWidth;
  tip.style.left = `${fits ? right + 6 : Math.max(0, left - tip.offsetWidth - 6)}px`;
  tip.style.top = `${top}px`;
}

function openApp() {
  localize(document);
  tellNews();
  stayLive();
  document
    .querySelector('#sections [aria-current]')
    ?.scrollIntoView({ block: 'nearest', inline: 'center' });
  setTimeout(() => document.querySelector('[data-arms]')?.removeAttribute('disabled'), ARMING_MS);
  document.addEventListener('keydown', onKey);
  on('submit', 'form[data-editor]', (form, event) => {
    event.preventDefault();
    return attempt(form, () => edit(form, event.submitter));
  });
  on('submit', 'form[data-call], form:has([data-call])', (form, event) => {
    event.preventDefault();
    return attempt(form, () => submit(form, event.submitter));
  });
  on('click', 'button[data-call]', (button) => button.form ?? press(button));
  on('click', '[data-download]', (button) => download(button.dataset.download));
  on('click', '[data-copy]', copy);
  on('click', '#sign-out', signOut);
  on('click', '#switch-theme', switchTheme);
  on('click', '#show-shortcuts', () => document.getElementById('shortcuts').showModal());
  on('change', '.filters select', (menu) => menu.form.requestSubmit());
  on('change', '#add-rule', addRule);
  on('input', '[data-keep]:not(.filters)', (kept) => (kept.dataset.typed = ''));
  on('reset', '[data-typed]', (form) => delete form.dataset.typed);
  on('input', '[data-editor]', outdateReport);
  on('input', '[data-editor]:not([data-editor=settings]) textarea', checkAsTyped);
  on('input', '[name=args]', (field) => field.form.classList.toggle('edited', isChanged(field)));
  on('toggle', 'details[data-load][open]', fill);
  on('pointerover', 'body', showTip);
  on('pointermove', 'body', (_, { target }) => hold(target.closest('tbody:has([data-row])')));
}

const door = document.getElementById('sign-in');
if (door) openDoor(door);
else if (proof()) openApp();
else askToSignIn();
