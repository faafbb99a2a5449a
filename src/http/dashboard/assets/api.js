// Calls to the server. Bodies and answers are text: parsing would round users' big numbers.

import { hasUnsavedWork } from './fields.js';
import { ask } from './messages.js';
import { hideSecrets, leave } from './navigation.js';

const PROOF = 'checkrein.proof';

/** The half of the session that only this origin can read. */
export const proof = () => localStorage.getItem(PROOF);

/** Whose page this is, and of which project. Another tab may sign in as someone else. */
const SESSION = document.body.dataset.session;

const SIGNED_OUT = 'You are signed out. To keep what you typed, sign in in another tab.';
const SESSION_CHANGED =
  'Another tab has signed in with another key or project, so this page can change nothing.';

export function askToSignIn() {
  const next = encodeURIComponent(location.pathname + location.search);
  leave(() => location.replace(`/sign-in?next=${next}${location.hash}`));
}

/** Says on the page that its session is no longer the browser's, and gives the error to throw. */
function sessionLost(message) {
  hideSecrets();
  if (message === SIGNED_OUT && !hasUnsavedWork()) askToSignIn();
  const notice = document.getElementById('session-lost');
  notice.querySelector('span').textContent = message;
  notice.hidden = false;
  return new Error(message);
}

async function send(method, path, headers, body) {
  const response = await fetch(path, { method, headers, body }).catch(() => {
    throw new Error('The server did not answer, so this may not have been done.');
  });
  if (response.ok) return response;
  const refusal = await response.json().catch(() => ({}));
  const error = new Error(refusal.message ?? `The server answered ${response.status}.`);
  throw Object.assign(error, { status: response.status, code: refusal.code });
}

/** `route` is such as `POST /keys`. A refusal throws, with the server's own message. */
export async function call(route, body) {
  const [method, path] = route.split(' ');
  const headers = { 'X-Checkrein-Proof': proof(), 'X-Checkrein-Session': SESSION };
  try {
    return await send(method, path, headers, body);
  } catch (error) {
    if (error.code === 'session_changed') throw sessionLost(SESSION_CHANGED);
    throw error.status === 401 ? sessionLost(SIGNED_OUT) : error;
  }
}

export async function signIn(key) {
  if (!/^[ -~]+$/.test(key)) throw new Error('That is not a key.');
  const response = await send('POST', '/sign-in', { 'X-Reliant-Key': key });
  localStorage.setItem(PROOF, (await response.json()).proof);
}

/** For the page to which an identity provider sends a person back. */
export function finishSignIn({ proof, next }) {
  localStorage.setItem(PROOF, proof);
  location.replace(next);
}

/** Clears the page for the end of its session, unless the reader keeps what they typed. */
async function letGo(action) {
  if (hasUnsavedWork()) {
    if (!(await ask(`${action}?`, 'What you have typed is not saved.', action))) return false;
    document.querySelectorAll('main form').forEach((form) => form.reset());
  }
  hideSecrets();
  return true;
}

export async function switchProject(menu) {
  const project = menu.value;
  // The menu names this page's project for as long as the page is there.
  menu.value = menu.querySelector('[selected]').value;
  if (!(await letGo('Change project'))) return;
  const response = await call(`POST /sign-in/projects/${project}`);
  localStorage.setItem(PROOF, (await response.json()).proof);
  // A page that was not found may be in the other project. Any other belongs to this one.
  if (document.getElementById('failure')) location.reload();
  else location.assign(document.querySelector('#sections [aria-current]')?.href ?? '/');
}

export async function signOut() {
  if (!(await letGo('Sign out'))) return;
  await call('POST /sign-out');
  localStorage.removeItem(PROOF);
  location.replace('/sign-in');
}

/** One of our pages. The content policy lets no script parse markup, so the browser does it. */
export async function load(path) {
  const request = new XMLHttpRequest();
  request.open('GET', path);
  request.responseType = 'document';
  request.timeout = 30_000;
  await new Promise((resolve, reject) => {
    request.onload = resolve;
    request.onerror = request.ontimeout = () => reject(new Error('The server did not answer.'));
    request.send();
  });
  if (new URL(request.responseURL).pathname === '/sign-in') throw sessionLost(SIGNED_OUT);
  const session = request.response?.body.dataset.session;
  if (request.status >= 500 || !session) throw new Error('The page could not be loaded.');
  if (session !== SESSION) throw sessionLost(SESSION_CHANGED);
  document.getElementById('session-lost').hidden = true;
  return request.response;
}

export async function download(path, file = `${path.slice(1).replace(/\W+/g, '-')}.json`) {
  const link = document.createElement('a');
  link.href = URL.createObjectURL(await (await call(`GET ${path}`)).blob());
  link.download = file;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
