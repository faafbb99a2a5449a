// A real OpenID Connect provider on loopback, with a sign-in form that asks for no password.

import { generateKeyPairSync, randomUUID, sign } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { text } from 'node:stream/consumers';
import Oidc from 'oidc-provider';

export const CLIENT = { client_id: 'checkrein', client_secret: 'a client secret' };

const FORM = `<!doctype html><title>Provider</title><form method="post">
  <input name="login" aria-label="Login"><button>Continue</button>
  <button name="cancel" value="yes">Cancel</button></form>`;

export const newKey = () => generateKeyPairSync('rsa', { modulusLength: 2048 }).privateKey;

export class Provider {
  /** Each account's claims, by its login. */
  accounts = {};
  /** Gives the claims and the key with which to make the next ID tokens again, wrongly. */
  spoil = null;
  isDown = false;
  #handle;

  /** On another address than the server's, so that the browser takes it for another site. */
  async start(callback) {
    this.callback = callback;
    this.server = createServer((request, response) =>
      this.isDown ? request.socket.destroy() : this.#handle(request, response),
    );
    await once(this.server.listen(0, '127.0.0.2'), 'listening');
    this.url = `http://127.0.0.2:${this.server.address().port}`;
    return this.renew();
  }

  stop() {
    this.server.close().closeAllConnections();
  }

  /** Takes a new signing key. By default only userinfo has the address and groups. */
  renew({ claimsInToken = false } = {}) {
    this.key = newKey();
    const oidc = new Oidc(this.url, {
      clients: [{ ...CLIENT, redirect_uris: [this.callback] }],
      jwks: { keys: [{ ...this.key.export({ format: 'jwk' }), kid: randomUUID() }] },
      cookies: { keys: [randomUUID()] },
      pkce: { required: () => true },
      claims: { email: ['email', 'email_verified'], profile: ['name', 'groups'] },
      conformIdTokenClaims: !claimsInToken,
      features: { devInteractions: { enabled: false }, userinfo: { enabled: !claimsInToken } },
      ttl: { AccessToken: 600, Grant: 600, IdToken: 600, Interaction: 600, Session: 600 },
      findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, ...this.accounts[sub] }) }),
    });
    oidc.use(async (context, next) => {
      await next();
      if (context.path === '/token' && this.spoil) this.#spoil(context.body);
    });
    const standard = oidc.callback();
    this.#handle = (request, response) =>
      request.url.startsWith('/interaction/')
        ? interact(oidc, request, response)
        : standard(request, response);
    return this;
  }

  #spoil(answer) {
    const [header, payload] = answer.id_token.split('.');
    const { key = this.key, ...changes } = this.spoil;
    const claims = { ...JSON.parse(Buffer.from(payload, 'base64url')), ...changes };
    const signed = `${header}.${Buffer.from(JSON.stringify(claims)).toString('base64url')}`;
    answer.id_token = `${signed}.${sign('sha256', Buffer.from(signed), key).toString('base64url')}`;
  }
}

async function interact(oidc, request, response) {
  if (request.method === 'GET') return response.setHeader('Content-Type', 'text/html').end(FORM);
  const form = new URLSearchParams(await text(request));
  if (form.has('cancel')) {
    return oidc.interactionFinished(request, response, { error: 'access_denied' });
  }
  const accountId = form.get('login');
  const grant = new oidc.Grant({ accountId, clientId: CLIENT.client_id });
  grant.addOIDCScope('openid email profile');
  const consent = { grantId: await grant.save() };
  return oidc.interactionFinished(request, response, { login: { accountId }, consent });
}
