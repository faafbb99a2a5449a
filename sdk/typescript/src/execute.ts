// The execute API: output schemas, and LLM calls that are held to them.
import type * as api from './generated.js';
import { path, toWire } from './params.js';
import { type Schema, toJsonSchema } from './tool-schemas.js';
import type { RequestOptions, Transport } from './transport.js';

export interface ExecuteParams {
  prompt: string;
  /** An id or a slug. */
  schemaId: string;
  provider: string;
  model: string;
  userId?: string;
  /** Charges the call to this run's budget. */
  runId?: string;
  options?: {
    /** Attempts for each provider, the first included. */
    maxRetries?: number;
    temperature?: number;
    maxTokens?: number;
    timeoutSeconds?: number;
    costOptimized?: boolean;
  };
}

export interface ExecuteBatchParams extends Omit<ExecuteParams, 'prompt' | 'options'> {
  prompts: string[];
  options?: ExecuteParams['options'] & { concurrency?: number };
}

export type ExecuteResult<Output = unknown> = Omit<api.ExecuteResult, 'output'> & {
  output: Output | null;
};

/** An item of a batch that was refused before any attempt. */
type RefusedItem = Extract<api.ExecuteBatchItem, { code: string }> & {
  success: false;
  status: 'FAILED';
  output: null;
};

export type ExecuteBatchResult<Output = unknown> = Omit<api.ExecuteBatch, 'results'> & {
  results: ({ index: number } & (ExecuteResult<Output> | RefusedItem))[];
};

export interface OutputSchemaParams {
  name: string;
  slug?: string;
  description?: string | null;
  definition: Schema;
  safeFallback?: unknown;
  systemPrompt?: string | null;
  fallbackProviders?: string[];
}

export type OutputSchema = api.OutputSchema;

/** Models are slow, and the server enforces a deadline of its own. */
const EXECUTE_TIMEOUT_MS = 600_000;

export async function sendExecute<Result>(
  transport: Transport,
  route: string,
  params: ExecuteParams | ExecuteBatchParams,
  options?: RequestOptions,
): Promise<Result> {
  const body = toWire({ ...params, options: params.options && toWire(params.options) });
  const askedMs = (params.options?.timeoutSeconds ?? 0) * 1000 + transport.timeoutMs;
  const timeoutMs = options?.timeoutMs ?? Math.max(EXECUTE_TIMEOUT_MS, askedMs);
  return transport.send('POST', route, body, { ...options, timeoutMs });
}

/** Wherever an `id` is asked for, the schema's slug works too. */
export class Schemas {
  readonly #transport: Transport;

  constructor(transport: Transport) {
    this.#transport = transport;
  }

  async create(params: OutputSchemaParams, options?: RequestOptions): Promise<OutputSchema> {
    return this.#transport.send('POST', '/schemas', await schemaToWire(params), options);
  }

  list(options?: RequestOptions): Promise<{ schemas: OutputSchema[] }> {
    return this.#transport.get('/schemas', options);
  }

  async get(id: string, options?: RequestOptions): Promise<OutputSchema> {
    return this.#transport.get(path`/schemas/${id}`, options);
  }

  /** Makes a new version, with a new id. */
  async update(
    id: string,
    params: Partial<Omit<OutputSchemaParams, 'slug'>>,
    options?: RequestOptions,
  ): Promise<OutputSchema> {
    return this.#transport.send('PUT', path`/schemas/${id}`, await schemaToWire(params), options);
  }

  async delete(id: string, options?: RequestOptions): Promise<void> {
    await this.#transport.send('DELETE', path`/schemas/${id}`, undefined, options);
  }
}

async function schemaToWire(params: Partial<OutputSchemaParams>): Promise<object> {
  const definition = params.definition && (await toJsonSchema(params.definition));
  return toWire({ ...params, definition });
}
