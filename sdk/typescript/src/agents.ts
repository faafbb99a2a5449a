import { type AgentParams, configToWire, path, query, type ToolPatch } from './params.js';
import type { RequestOptions, Transport } from './transport.js';
import type { Agent, ReplayBaseline, SpendBucket, TrafficReplay } from './wire.js';

export interface TrafficReplayParams extends Pick<
  AgentParams,
  'unknownTools' | 'maxRepeats' | 'timezone' | 'bundle' | 'policies'
> {
  tools?: ToolPatch[];
  /** `tools` is the whole new list, not patches. */
  replace?: boolean;
  against?: ReplayBaseline;
  since?: Date | string;
  until?: Date | string;
}

const REPLAY_TIMEOUT_MS = 120_000;

/** Wherever an `id` is asked for, the agent's name works too. */
export class Agents {
  readonly #transport: Transport;

  constructor(transport: Transport) {
    this.#transport = transport;
  }

  /** Creates the agent, or replaces the config of the one with this name. A killed one stays so. */
  async create(params: AgentParams, options?: RequestOptions): Promise<Agent> {
    return this.#transport.send('POST', '/agents', await configToWire(params), options);
  }

  list(options?: RequestOptions): Promise<{ agents: Agent[] }> {
    return this.#transport.get('/agents', options);
  }

  async get(id: string, options?: RequestOptions): Promise<Agent> {
    return this.#transport.get(path`/agents/${id}`, options);
  }

  /** Changes only the fields given. `null` clears one. */
  async update(id: string, params: Partial<AgentParams>, options?: RequestOptions): Promise<Agent> {
    const body = await configToWire(params);
    return this.#transport.send('PATCH', path`/agents/${id}`, body, options);
  }

  kill(id: string, options?: RequestOptions): Promise<Agent> {
    return this.update(id, { killSwitch: true }, options);
  }

  revive(id: string, options?: RequestOptions): Promise<Agent> {
    return this.update(id, { killSwitch: false }, options);
  }

  async delete(id: string, options?: RequestOptions): Promise<void> {
    await this.#transport.send('DELETE', path`/agents/${id}`, undefined, options);
  }

  /** The current bucket of each of the agent's `budgets`. */
  async spend(
    id: string,
    filter: { subject?: string } = {},
    options?: RequestOptions,
  ): Promise<{ buckets: SpendBucket[] }> {
    return this.#transport.get(path`/agents/${id}/spend` + query(filter), options);
  }

  /** Judges every stored run of the agent again. */
  async replay(
    id: string,
    params: TrafficReplayParams = {},
    options?: RequestOptions,
  ): Promise<TrafficReplay> {
    const body = await configToWire({ tools: [], ...params });
    const patient = { timeoutMs: REPLAY_TIMEOUT_MS, ...options };
    return this.#transport.send('POST', path`/agents/${id}/replay`, body, patient);
  }
}
