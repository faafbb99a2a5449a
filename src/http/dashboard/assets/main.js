// Wires the page up. Listeners are on the document, since live updates replace what is in it.

import { askToSignIn, download, finishSignIn, proof, signIn, signOut, switchProject } from './api.js';
import { guardClicks } from './arming.js';
import { saveCaps } from './caps.js';
import { addRule, checkAsTyped, edit } from './editor.js';
import { sendExample } from './example.js';
import { isChanged } from './fields.js';
import { press, submit } from './forms.js';
import { onKey } from './keyboard.js';
import { adapt, fill, hold, stayLive } from './live.js';
import { open, tellNews, toast } from './messages.js';
import { returnToList, watchNavigation } from './navigation.js';
import { attempt, wordsFor } from './problems.js';
import { listChanges, outdateReport } from './replay.js';
import { format } from './time.js';

function on(type, selector, handle) {
  const listener = async (event) => {
    const target = event.target.closest?.(selector);
    try {
      if (target) await handle(target, event);
    } catch (error) {
      toast(wordsFor(error).replaceAll('`', ''));
    }
  };
  document.addEventListener(type, listener, { capture: true });
}

function onSubmit(selector, work) {
  on('submit', selector, (form, event) => {
    event.preventDefault();
    return attempt(form, () => work(form, event.submitter));
  });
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
  const source = button.dataset.copy === 'next' ? button.nextElementSibling : button;
  // Without https there is no clipboard, so the text is selected instead.
  if (!navigator.clipboard) return getSelection().selectAllChildren(source);
  await navigator.clipboard.writeText(source.textContent);
  toast('Copied.', 'good');
}

function showTip(_, event) {
  const [tip, column] = [document.getElementById('tip'), event.target.closest('[data-tip]')];
  tip.textContent = column
    ? `${format(new Date(column.dataset.at), column.dataset.style)}\n${column.dataset.tip}`
    : '';
  if (!column) return;
  const { left, right, top } = column.getBoundingClientRect();
  const fits = right + tip.offsetWidth + 12 < innerWidth;
  tip.style.left = `${fits ? right + 6 : Math.max(0, left - tip.offsetWidth - 6)}px`;
  tip.style.top = `${top}px`;
}

/** On a phone, a row of links scrolls sideways. */
function centre(link) {
  const [own, row] = [link, link.parentElement].map((one) => one.getBoundingClientRect());
  link.parentElement.scrollLeft += own.left + own.width / 2 - (row.left + row.width / 2);
}

function openApp() {
  guardClicks();
  watchNavigation();
  adapt(document);
  tellNews();
  stayLive();
  document.querySelectorAll(':is(#sections, .tabs) [aria-current]').forEach(centre);
  document.addEventListener('keydown', onKey);
  onSubmit('form[data-editor]', edit);
  onSubmit('#caps form', saveCaps);
  onSubmit('form[data-call], form:not([data-editor]):has([data-call])', submit);
  on('submit', '#replay-filters', (_, event) => {
    event.preventDefault();
    return listChanges();
  });
  on('click', 'button[data-call]', (button) => (button.form && button.type === 'submit') || press(button));
  on('click', 'button[data-example]', sendExample);
  on('click', '[data-opens]', (button) => open(document.getElementById(button.dataset.opens)));
  on('click', '[data-closes]', (button) => button.closest('dialog').close());
  on('close', 'main dialog', (dialog) => dialog.querySelector('form').reset());
  on('click', 'a.above', returnToList);
  on('click', '[data-download]', ({ dataset }) => download(dataset.download, dataset.file));
  on('click', '[data-copy]', copy);
  on('click', '#sign-out', signOut);
  on('click', '#switch-theme', switchTheme);
  on('change', '#project select', switchProject);
  on('change', '.filters select', (menu) => menu.form.requestSubmit());
  on('change', '#add-rule', addRule);
  on('input', '[data-editor]', outdateReport);
  on('input', '[data-editor]:not([data-editor=settings]) textarea', checkAsTyped);
  on('input', '[name=args]', (field) => field.form.classList.toggle('edited', isChanged(field)));
  on('toggle', 'details[data-load][open]', fill);
  on('pointerover', 'body', showTip);
  on('pointermove', 'body', (_, { target }) => hold(target.closest('tbody:has([data-row])')));
}

const door = document.getElementById('sign-in');
if (door) openDoor(door);
else if (document.body.id === 'signed-in') finishSignIn(document.body.dataset);
else if (proof()) openApp();
else askToSignIn();
