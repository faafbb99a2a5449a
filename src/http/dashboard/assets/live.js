// Keeps the page current. The server says that something changed; the page is fetched again, and
// only what differs is touched, so focus, selection and opened rows stay as they are.

import { load, proof } from './api.js';
import { disarmChangedBy } from './arming.js';
import { element } from './dom.js';
import { hasUnsavedWork } from './fields.js';
import { localize } from './time.js';

const REST_MS = 1000;
const IDLE_MS = 30_000;
const RECONNECT_MS = 2000;
const HOLD_MS = 3000;

let shownMark = document.body.dataset.mark;
let latestMark = shownMark;
let isCatchingUp = false;
let lastAsked = 0;
/** The list that the pointer is moving over: `{ rows, timer, isBehind }`. */
let held;

/** Does to a page from the server what only the browser can. */
export function adapt(root) {
  localize(root);
  root.querySelectorAll('[data-origin]').forEach((place) => (place.textContent = location.origin));
  // On Back or a reload, a browser would put old values into a page that has newer ones.
  root.querySelectorAll('form').forEach((form) => form.setAttribute('autocomplete', 'off'));
}

const kind = (node) => `${node.nodeName}#${node.id ?? ''}`;

/** These are the reader's or the script's doing, and no page comes with them. */
const isOwn = (node, name) => name === 'open' || (name === 'aria-disabled' && node.matches('button'));

/** A form in a closed dialog has shown nothing yet, so it follows. */
const isKept = (node) => node.hasAttribute('data-keep') && !node.closest('dialog:not([open])');

/** Says in a form that it shows an older version than there is now. */
function markStale(kept, fresh) {
  if (kept.dataset.version === fresh.dataset.version || kept.querySelector('.stale')) return;
  const link = Object.assign(element('a', 'button small', 'Reload'), { href: location.href });
  const words = element('span', '', 'Someone has saved a change since this form was opened.');
  kept.prepend(element('p', 'notice warn stale', words, link));
}

function morph(node, fresh) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.nodeValue !== fresh.nodeValue) node.nodeValue = fresh.nodeValue;
    return;
  }
  if (node === held?.rows) {
    held.isBehind = true;
    return;
  }
  if (isKept(node) && fresh.hasAttribute('data-keep')) return markStale(node, fresh);
  for (const name of node.getAttributeNames()) {
    if (!isOwn(node, name) && !fresh.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  const unmatched = new Map();
  for (const child of node.childNodes) {
    if (!unmatched.has(kind(child))) unmatched.set(kind(child), []);
    unmatched.get(kind(child)).push(child);
  }
  const wanted = [...fresh.childNodes].map((child) => {
    const match = unmatched.get(kind(child))?.shift();
    if (match) morph(match, child);
    return match ?? child;
  });
  for (const gone of [...unmatched.values()].flat()) gone.remove();
  let next = node.firstChild;
  for (const child of wanted) {
    if (child === next) next = next.nextSibling;
    else node.insertBefore(child, next);
  }
}

/** Keeps a list still while the pointer moves over it, so that a click meets its row. */
export function hold(rows) {
  clearTimeout(held?.timer);
  if (held?.rows !== rows) {
    if (held?.isBehind) refresh().catch(() => {});
    held = rows && { rows };
  }
  if (held) held.timer = setTimeout(hold, HOLD_MS, null);
}

/** A long run's timeline stops following its end while a step is being read. */
function address() {
  const url = new URL(location.href);
  const first = document.querySelector('.timeline:has([data-load][open]) > li');
  if (first) url.searchParams.set('from', first.id.replace('step-', ''));
  return url;
}

export async function refresh() {
  const asked = ++lastAsked;
  const page = await load(address());
  if (asked !== lastAsked) return;
  adapt(page);
  // An edit outlasts the removal or renaming of what it is about.
  const keepsEdit = hasUnsavedWork() && page.getElementById('failure');
  disarmChangedBy(() => {
    for (const id of keepsEdit ? ['sections'] : ['main', 'sections']) {
      morph(document.getElementById(id), page.getElementById(id));
    }
  });
  shownMark = page.body.dataset.mark;
}

async function catchUp() {
  if (isCatchingUp) return;
  isCatchingUp = true;
  while (Number(shownMark) < Number(latestMark) && !document.hidden) {
    // A failure leaves the page behind, so the next turn tries again.
    await refresh().catch(() => {});
    await new Promise((rested) => setTimeout(rested, REST_MS));
  }
  isCatchingUp = false;
}

function connect() {
  const socket = new WebSocket(`${location.origin.replace('http', 'ws')}/ui/live`, [
    'checkrein',
    proof(),
  ]);
  const show = (state) => {
    const light = document.getElementById('connection');
    light.textContent = light.dataset.state = state;
  };
  socket.onopen = () => show('Live');
  socket.onmessage = ({ data }) => {
    latestMark = data;
    catchUp();
  };
  socket.onclose = async () => {
    show('Reconnecting');
    // This finds out whether the session has ended, and stands in where a proxy stops sockets.
    await refresh().catch(() => {});
    setTimeout(connect, RECONNECT_MS);
  };
}

export function stayLive() {
  connect();
  document.addEventListener('visibilitychange', catchUp);
  // Another tab has signed in or out.
  addEventListener('storage', () => refresh().catch(() => {}));
  // Ages, durations and charts move on even while nothing happens.
  setInterval(() => document.hidden || refresh().catch(() => {}), IDLE_MS);
}

/** Fills an opened row from the page that it names. */
export async function fill(details) {
  const body = details.querySelector('[data-keep]');
  if (body.dataset.filled) return;
  const detail = (await load(details.dataset.load)).getElementById('detail');
  if (!detail) throw new Error('This step is no longer there.');
  adapt(detail);
  body.replaceChildren(...detail.childNodes);
  body.dataset.filled = 'true';
}
