// Calls to the server. Bodies and answers are text: parsing would round users' big numbers.

const PROOF = 'checkrein.proof';

/** The half of the session that only this origin can read. */
export const proof = () => localStorage.getItem(PROOF);

const SIGNED_OUT = 'You are signed out. To keep what you typed, sign in in another tab.';

/** Whether the page has something typed into it that leaving would lose. */
export const hasUnsavedWork = () => document.querySelector('main [data-typed]') !== null;

export function askToSignIn() {
  const next = encodeURIComponent(location.pathname + location.search);
  location.replace(`/sign-in?next=${next}${location.hash}`);
}

async function send(method, path, headers, body) {
  const response = await fetch(path, { method, headers, body }).catch(() => {
    throw new Error('The server did not answer, so this may not have been done.');
  });
  if (response.ok) return response;
  const refusal = await response.json().catch(() => ({}));
  const error = new Error(refusal.message ?? `The server answered ${response.status}.`);
  throw Object.assign(error, { status: response.status });
}

/** `route` is such as `POST /keys`. A refusal throws, with the server's own message. */
export async function call(route, body) {
  const [method, path] = route.split(' ');
  try {
    return await send(method, path, { 'X-Checkrein-Proof': proof() }, body);
  } catch (error) {
    if (error.status !== 401) throw error;
    if (hasUnsavedWork() && path !== '/sign-out') throw new Error(SIGNED_OUT, { cause: error });
    askToSignIn();
    throw error;
  }
}

export async function signIn(key) {
  if (!/^[ -~]+$/.test(key)) throw new Error('That is not a key.');
  const response = await send('POST', '/sign-in', { 'X-Reliant-Key': key });
  localStorage.setItem(PROOF, (await response.json()).proof);
}

export async function signOut() {
  await call('POST /sign-out');
  localStorage.removeItem(PROOF);
  location.replace('/sign-in');
}

/** One of our pages. The content policy lets no script parse markup, so the browser does it. */
export function load(path) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open('GET', path);
    request.responseType = 'document';
    request.timeout = 30_000;
    request.onerror = request.ontimeout = () => reject(new Error('The server did not answer.'));
    request.onload = () => {
      const isSignedOut = new URL(request.responseURL).pathname === '/sign-in';
      if (isSignedOut && !hasUnsavedWork()) askToSignIn();
      if (request.status < 500 && request.response && !isSignedOut) resolve(request.response);
      else reject(new Error(isSignedOut ? SIGNED_OUT : 'The page could not be loaded.'));
    };
    request.send();
  });
}

export async function download(path) {
  const link = document.createElement('a');
  link.href = URL.createObjectURL(await (await call(`GET ${path}`)).blob());
  link.download = `${path.slice(1).replace(/\W+/g, '-')}.json`;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
