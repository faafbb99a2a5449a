// HTTP: kept-alive connections, a time limit on each attempt, and retries under one key.
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { type Dispatcher, Pool } from 'undici';
import { CheckreinError, isTransient, refusal } from './errors.js';
import { isObject, parseJson, stringifyJson } from './json.js';

export interface ClientOptions {
  /** By default `CHECKREIN_URL`, or else `http://127.0.0.1:3100`. */
  baseUrl?: string;
  /** By default `CHECKREIN_KEY`. */
  apiKey?: string;
  /** For each attempt. 10 seconds by default. */
  timeoutMs?: number;
  /** Attempts after the first. By default they go on for `timeoutMs`, to outlast a restart. */
  maxRetries?: number;
  /** An undici dispatcher of your own, for a proxy or a private certificate authority. */
  dispatcher?: Dispatcher;
  /** Puts the text of each LLM turn's prompt and answer in its step. Off by default. */
  logContent?: boolean;
}

export interface RequestOptions {
  signal?: AbortSignal;
  timeoutMs?: number;
  maxRetries?: number;
  /** Every write gets a fresh one. Give your own to make a repeat by another process harmless. */
  idempotencyKey?: string;
}

type Method = 'GET' | 'POST' | 'PUT' | 'PATCH' | 'DELETE';

interface Reply {
  status: number;
  retryAfter: unknown;
  text: string;
}

const FIRST_BACKOFF_MS = 200;
const LONGEST_BACKOFF_MS = 5_000;
/** Unless `maxRetries` is set: this many retries at least, and then one about every second. */
const LEAST_RETRIES = 3;
const STEADY_BACKOFF_MS = 1_000;
/** A longer delay makes Node's timers fire at once. */
const LONGEST_TIMER_MS = 2 ** 31 - 1;

export class Transport {
  readonly origin: string;
  readonly basePath: string;
  readonly timeoutMs: number;
  readonly dispatcher: Dispatcher;
  readonly logsContent: boolean;
  readonly #ownsDispatcher: boolean;
  readonly #maxRetries: number | undefined;
  readonly #authorization: string;

  constructor(options: ClientOptions) {
    const address = options.baseUrl ?? (process.env.CHECKREIN_URL || 'http://127.0.0.1:3100');
    if (!/^https?:\/\//i.test(address)) {
      throw new TypeError('`baseUrl` or CHECKREIN_URL must begin with http:// or https://');
    }
    const key = (options.apiKey ?? process.env.CHECKREIN_KEY)?.trim();
    if (!key) throw new TypeError('no key: pass `apiKey` or set CHECKREIN_KEY');
    const url = new URL(address);
    this.origin = url.origin;
    this.basePath = url.pathname.replace(/\/+$/, '');
    this.timeoutMs = options.timeoutMs ?? 10_000;
    this.dispatcher = options.dispatcher ?? new Pool(url.origin);
    this.#ownsDispatcher = !options.dispatcher;
    this.#maxRetries = options.maxRetries;
    this.logsContent = options.logContent ?? false;
    this.#authorization = `Bearer ${key}`;
  }

  headers(): Record<string, string> {
    return { authorization: this.#authorization };
  }

  get<T>(path: string, options?: RequestOptions): Promise<T> {
    return this.send('GET', path, undefined, options);
  }

  /** A string `body` is JSON already. */
  async send<T>(
    method: Method,
    path: string,
    body?: object | string,
    options: RequestOptions & { headers?: Record<string, string> } = {},
    isAnswer: (body: unknown) => boolean = isObject,
  ): Promise<T> {
    const headers = { ...options.headers, ...this.headers() };
    if (method !== 'GET') headers['idempotency-key'] = options.idempotencyKey ?? randomUUID();
    if (body !== undefined) headers['content-type'] = 'application/json';
    const request: Dispatcher.DispatchOptions = {
      origin: this.origin,
      path: this.basePath + path,
      method,
      headers,
      body: typeof body === 'object' ? stringifyJson(body) : body,
      // Ours covers the whole exchange. undici's would cut a long call short.
      headersTimeout: 0,
      bodyTimeout: 0,
    };
    const { signal, timeoutMs = this.timeoutMs, maxRetries = this.#maxRetries } = options;
    let deadline: number | undefined;
    for (let retries = 0; ; retries++) {
      let reply: Reply | undefined;
      try {
        reply = await this.#exchange(request, timeoutMs, signal);
        return read(reply, isAnswer) as T;
      } catch (error) {
        signal?.throwIfAborted();
        if (!isTransient(error)) throw error;
        deadline ??= performance.now() + Math.min(timeoutMs, this.timeoutMs);
        const leftMs = deadline - performance.now();
        const ms = backoffMs(retries, maxRetries, leftMs, reply?.retryAfter);
        if (ms === undefined) throw error;
        await pause(ms, signal);
      }
    }
  }

  async close(): Promise<void> {
    if (this.#ownsDispatcher) await this.dispatcher.destroy();
  }

  /** Uses undici's callbacks, which spare each call a stream. */
  #exchange(request: Dispatcher.DispatchOptions, timeoutMs: number, signal?: AbortSignal) {
    return new Promise<Reply>((resolve, reject) => {
      signal?.throwIfAborted();
      const reply: Reply = { status: 0, retryAfter: undefined, text: '' };
      const chunks: Buffer[] = [];
      let started: Dispatcher.DispatchController | undefined;
      let failure: Error | undefined;
      const release = () => {
        clearTimeout(timer);
        signal?.removeEventListener('abort', onAbort);
      };
      const fail = (error: Error) => {
        if (failure) return;
        failure = error;
        release();
        reject(error);
        started?.abort(error);
      };
      const onAbort = () => fail(new Error('aborted'));
      const onTimeout = () =>
        fail(new CheckreinError('timeout', `${this.origin} did not answer in ${timeoutMs} ms`));
      const timer = setTimeout(onTimeout, Math.min(timeoutMs, LONGEST_TIMER_MS));
      signal?.addEventListener('abort', onAbort);
      this.dispatcher.dispatch(request, {
        onRequestStart(controller) {
          if (failure) controller.abort(failure);
          else started = controller;
        },
        onResponseStart(_controller, status, headers) {
          reply.status = status;
          reply.retryAfter = headers['retry-after'];
        },
        onResponseData(_controller, chunk) {
          chunks.push(chunk);
        },
        onResponseEnd() {
          release();
          reply.text = (chunks.length === 1 ? chunks[0]! : Buffer.concat(chunks)).toString();
          resolve(reply);
        },
        onResponseError: (_controller, cause) => {
          started = undefined;
          const message = `cannot reach ${this.origin}: ${cause.message || cause.name}`;
          fail(new CheckreinError('unreachable', message, { cause }));
        },
      });
    });
  }
}

function read({ status, text }: Reply, isAnswer: (body: unknown) => boolean): unknown {
  let body: unknown;
  try {
    body = status === 204 ? {} : parseJson(text);
  } catch {
    // Not ours: the status says what there is to say.
  }
  if (status >= 300) throw refusal(status, body);
  if (!isAnswer(body)) throw badResponse('a JSON object');
  return body;
}

export function badResponse(expected: string): CheckreinError {
  return new CheckreinError('bad_response', `the answer is not ${expected}; check the URL`);
}

/** Gives nothing once it is time to give up. */
function backoffMs(made: number, most: number | undefined, leftMs: number, retryAfter: unknown) {
  const [backoff, jitter] = [FIRST_BACKOFF_MS * 2 ** made, 0.5 + Math.random() / 2];
  const asked = Number(retryAfter) * 1000 || 0;
  if (made < (most ?? LEAST_RETRIES)) {
    return Math.min(Math.max(backoff * jitter, asked), LONGEST_BACKOFF_MS);
  }
  if (most !== undefined || leftMs <= 0) return undefined;
  return Math.min(Math.max(Math.min(backoff, STEADY_BACKOFF_MS) * jitter, asked), leftMs);
}

/** Sleeps, or throws the signal's own reason. */
export async function pause(ms: number, signal?: AbortSignal): Promise<void> {
  await sleep(ms, undefined, { signal }).catch(() => signal?.throwIfAborted());
}
