import { path, toWire } from './params.js';
import type { RequestOptions, Transport } from './transport.js';
import type { Key } from './wire.js';

export interface KeyParams {
  name: string;
  role: 'admin' | 'agent' | 'approver' | 'viewer';
  /** An id or a name. The key starts only this agent's runs, and reads only those that it started. */
  agent?: string;
  /** With `agent`: the subject of every run that it starts. */
  subject?: string;
  /** The key reaches only this run. */
  runId?: string;
  /** Lets an approver key decide under a name other than its own. */
  actsForOthers?: boolean;
  expiresAt?: Date | string;
}

/** These need an `admin` key, except that a key may make one for a run that it drives. */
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
