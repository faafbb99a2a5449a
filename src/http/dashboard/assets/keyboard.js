// Shortcuts. None of them changes anything.

let isGoing = false;

function step(direction) {
  const rows = [...document.querySelectorAll('[data-row]')];
  const at = rows.indexOf(document.activeElement);
  rows[at < 0 ? 0 : at + direction]?.focus();
}

const SHORTCUTS = {
  g: () => (isGoing = true),
  j: () => step(1),
  k: () => step(-1),
  s: () => document.querySelector('#search input').focus(),
  '/': () => document.querySelector('.filters :is([type=search], select)')?.focus(),
  '?': () => document.getElementById('shortcuts').showModal(),
};

export function onKey(event) {
  const isTyping = event.target.closest('input, textarea, select, dialog');
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const section = [...document.querySelectorAll('[data-go]')].find(
    (link) => link.dataset.go === event.key,
  );
  const act = isGoing ? () => section?.click() : SHORTCUTS[event.key];
  isGoing = false;
  if (!act) return;
  event.preventDefault();
  act();
}
