// Telling the reader something, and asking them.

import { disarm } from './arming.js';
import { hasUnsavedWork } from './fields.js';

const NEWS = 'checkrein.news';
const TOAST_MS = 6000;
let toastTimer;

export function toast(message, tone = 'bad') {
  const note = document.getElementById('toast');
  [note.textContent, note.className] = [message, tone];
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (note.textContent = ''), TOAST_MS);
}

/** Has the next page tell `news`. */
export function saveNews(news, tone) {
  sessionStorage.setItem(NEWS, JSON.stringify([news, tone]));
}

export function tellNews() {
  const news = sessionStorage.getItem(NEWS);
  sessionStorage.removeItem(NEWS);
  if (news) toast(...JSON.parse(news));
}

export function open(dialog) {
  dialog.showModal();
  disarm();
}

/** Resolves to whether the reader pressed `yes`. */
export function ask(question, consequence, yes) {
  const dialog = document.getElementById('confirm');
  dialog.querySelector('h2').textContent = question;
  dialog.querySelector('p').textContent = consequence;
  dialog.querySelector('[value=yes]').textContent = yes;
  dialog.returnValue = '';
  open(dialog);
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === 'yes')));
}

/** Asks the question that a button carries, if it has one. */
export function confirmed(button) {
  const { confirm, consequence, then } = button?.dataset ?? {};
  const loss = then && hasUnsavedWork() ? ' What you have typed is left out, and is lost.' : '';
  return !confirm || ask(confirm, consequence + loss, button.textContent);
}
