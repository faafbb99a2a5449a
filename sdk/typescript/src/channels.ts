import { type PageParams, path, query, toWire } from './params.js';
import type { RequestOptions, Transport } from './transport.js';
import type { Channel, ChannelEvent, ChannelTest, Delivery, Paged } from './wire.js';

interface Filters {
  name: string;
  /** Names or ids. Every agent by default. */
  agents?: readonly string[] | null;
  /** All by default. */
  events?: readonly ChannelEvent[] | null;
  budgetPercent?: number;
  blockBurst?: number;
  stormAfter?: number;
  windowSeconds?: number;
}

interface Slack {
  type: 'slack';
  /** The channel's ID, not its name. */
  slackChannel: string;
  token: string;
  /** Without it, messages have no buttons. */
  signingSecret?: string | null;
  apiUrl?: string | null;
}

interface Email {
  type: 'email';
  host: string;
  port?: number | null;
  tls?: 'starttls' | 'implicit' | 'none';
  username?: string | null;
  password?: string | null;
  from: string;
  to: readonly string[];
}

interface Webhook {
  type: 'webhook';
  url: string;
  secret: string;
}

export type ChannelParams = Filters & (Slack | Email | Webhook);

export type ChannelPatch = Partial<ChannelParams> & {
  /** Saves only if the channel still has this `version`. */
  ifVersion?: number;
};

export interface DeliveryFilter extends PageParams {
  status?: Delivery['status'];
  agentId?: string;
  channelId?: string;
}

/** A test waits for the receiver, and the server enforces a deadline of its own. */
const TEST_TIMEOUT_MS = 120_000;

/** These need an `admin` key. Wherever an `id` is asked for, the channel's name works too. */
export class Channels {
  readonly #transport: Transport;

  constructor(transport: Transport) {
    this.#transport = transport;
  }

  async create(params: ChannelParams, options?: RequestOptions): Promise<Channel> {
    return this.#transport.send('POST', '/channels', toWire(params), options);
  }

  list(options?: RequestOptions): Promise<{ channels: Channel[] }> {
    return this.#transport.get('/channels', options);
  }

  async get(id: string, options?: RequestOptions): Promise<Channel> {
    return this.#transport.get(path`/channels/${id}`, options);
  }

  /** Changes only the fields given. */
  async update(id: string, params: ChannelPatch, options?: RequestOptions): Promise<Channel> {
    return this.#transport.send('PATCH', path`/channels/${id}`, toWire(params), options);
  }

  async delete(id: string, options?: RequestOptions): Promise<void> {
    await this.#transport.send('DELETE', path`/channels/${id}`, undefined, options);
  }

  /** A receiver that fails is a result with `success: false`, not an error. */
  async test(id: string, options?: RequestOptions): Promise<ChannelTest> {
    const patient = { timeoutMs: TEST_TIMEOUT_MS, ...options };
    return this.#transport.send('POST', path`/channels/${id}/test`, undefined, patient);
  }
}

/** What channels and webhooks have been sent, or are still owed. */
export class Deliveries {
  readonly #transport: Transport;

  constructor(transport: Transport) {
    this.#transport = transport;
  }

  async list(
    filter: DeliveryFilter = {},
    options?: RequestOptions,
  ): Promise<Paged & { deliveries: Delivery[] }> {
    return this.#transport.get(`/webhook-deliveries${query(filter)}`, options);
  }

  /** Makes it due at once, even if it has failed. */
  async send(id: string, options?: RequestOptions): Promise<Delivery> {
    return this.#transport.send('POST', path`/webhook-deliveries/${id}/send`, undefined, options);
  }
}
