import { path, toWire } from './params.js';
import type { RequestOptions, Transport } from './transport.js';
import type { Key } from './wire.js';

export interface KeyParams {
  name: string;
  role: 'admin' | 'agent' | 'approver' | 'viewer';
  /** An id or a name. The key starts only this agent's runs, and reads only those that it started. */
  agent?: string;
  /** Lets an approver key decide under a name other than its own. */
  actsForOthers?: boolean;
  expiresAt?: Date | string;
}

/** All of these need an `admin` key. */
export class Keys {
  readonly #transport: Transport;

  constructor(transport: Transport) {
    this.#transport = transport;
  }

  /** The secret, `key`, is in this answer alone. */
  async create(params: KeyParams, options?: RequestOptions): Promise<Key & { key: string }> {
    return this.#transport.send('POST', '/keys', toWire(params), options);
  }

  list(options?: RequestOptions): Promise<{ keys: Key[] }> {
    return this.#transport.get('/keys', options);
  }

  async delete(id: string, options?: RequestOptions): Promise<void> {
    await this.#transport.send('DELETE', path`/keys/${id}`, undefined, options);
  }
}
