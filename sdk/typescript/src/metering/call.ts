// One LLM call under a run's brakes: hold its worst case, watch for a halt, and settle at any end.
import { CheckreinError, hasCode, isTransient } from '../errors.js';
import { toText } from '../json.js';
import type { ReservationParams, StepParams } from '../params.js';
import type { ProviderToolOptions } from '../provider-tools.js';
import type { AgentRun } from '../run.js';
import { pause } from '../transport.js';
import type { Reservation } from '../wire.js';
import {
  mostInputTokens,
  type PromptSize,
  sizeOf,
  usualInputTokens,
  usualOutputTokens,
} from './estimate.js';
import { wasFree } from './failures.js';
import { loggedAnswer, loggedPrompt, type Message } from './transcript.js';

export interface MeterOptions extends ProviderToolOptions {
  /** Amounts to hold in place of each call's worst case, or `false` to hold nothing. */
  reserve?: ReservationParams | boolean;
  /** The name to price turns under, in place of the model's own. */
  model?: string;
}

export interface LlmRequest {
  model: string;
  provider?: string;
  /** All that the model will read. */
  prompt: unknown;
  /** What was said, for `logContent`. */
  messages?: Message[];
  /** The provider adds earlier turns, which it has kept, to the prompt. */
  continues?: boolean;
  /** How long they are, if the provider has said. */
  storedTokens?: number;
  maxOutputTokens?: number;
  choices?: number;
  serviceTier?: string;
  speed?: string;
  inferenceGeo?: string;
  signal?: AbortSignal | null;
}

export type Bill = Pick<StepParams, 'model' | 'usage' | 'serviceTier' | 'providerTools'>;

/** What an adapter has learnt of a call so far. A call that is cut short is charged by it. */
export interface Progress extends Omit<Bill, 'usage'> {
  streamedBytes: number;
  inputTokens?: number;
  outputTokens?: number;
}

const HOLD = { waitSeconds: 60, ttlSeconds: 3_600 };
/** Below the 30 seconds after which many proxies drop a silent request. */
const WATCH_SECONDS = 25;
const WATCH_PAUSE_MS = 1_000;

export class MeteredCall {
  readonly progress: Progress = { streamedBytes: 0 };
  /** Give this to the provider. It aborts when the caller's does, or when the call is cut. */
  readonly signal: AbortSignal;
  readonly #cut = new AbortController();
  readonly #over = new AbortController();
  readonly #started = performance.now();
  #settling?: Promise<unknown>;

  private constructor(
    private readonly run: AgentRun,
    private readonly request: LlmRequest,
    private readonly options: MeterOptions,
    private readonly size: PromptSize,
    private readonly hold?: Reservation,
  ) {
    this.signal = AbortSignal.any([this.#cut.signal, request.signal ?? []].flat());
  }

  /** Throws if the call must not be made. */
  static async begin(
    run: AgentRun,
    request: LlmRequest,
    options: MeterOptions,
  ): Promise<MeteredCall> {
    const size = sizeOf(request.prompt);
    if (request.continues) size.storedTokens = request.storedTokens ?? run.turns.lastTotalTokens;
    // A turn that the server has not seen may have spent the budget.
    await run.flush();
    request.signal?.throwIfAborted();
    try {
      if (run.halted) throw stopped(run);
      const hold = await holdFor(run, request, options, size);
      run.turns.next();
      return new MeteredCall(run, request, options, size, hold);
    } catch (error) {
      throw run.halted && !hasCode(error, 'run_stopped') ? stopped(run, error) : error;
    }
  }

  /** If set, the provider must be sent this in place of the call's own limit. */
  get loweredLimit(): number | undefined {
    return this.hold?.max_output_tokens ?? undefined;
  }

  /** Makes the request, and settles if it throws. */
  async send<Result>(request: () => PromiseLike<Result>): Promise<Result> {
    try {
      return await request();
    } catch (error) {
      await this.fail(error);
      throw this.#cut.signal.aborted ? this.#cut.signal.reason : error;
    }
  }

  /** The provider has answered in full. `content` is text, or a list of blocks. */
  async finish(bill: Bill, content: unknown): Promise<void> {
    const output = this.run.logsContent ? loggedAnswer(content) : undefined;
    await this.#settle(() => this.#record({ ...bill, output }));
  }

  /** The request failed before any answer. */
  async fail(error: unknown): Promise<void> {
    if (!wasFree(error)) return this.breakOff(error);
    // If the server cannot be told, the hold stays, which errs on the safe side.
    await this.#settle(async () => this.hold && this.run.release(this.hold.id).catch(() => {}));
  }

  /** The call ended without its usage, and the provider bills it all the same. */
  async breakOff(error: unknown): Promise<void> {
    const { streamedBytes, inputTokens, outputTokens = 0, ...known } = this.progress;
    const { maxOutputTokens = Infinity, choices = 1, speed, inferenceGeo } = this.request;
    const usual = usualOutputTokens(streamedBytes, (performance.now() - this.#started) / 1000);
    const most = (this.loweredLimit ?? maxOutputTokens) * choices;
    const usage = {
      input_tokens: inputTokens || usualInputTokens(this.size),
      output_tokens: Math.max(outputTokens, Math.min(usual, most)),
      speed,
      inference_geo: inferenceGeo,
    };
    await this.#settle(() =>
      this.#record({ ...known, usage, estimated: true, error: toText(error) }),
    );
  }

  /** Stops the provider and settles. */
  cut(reason: unknown): Promise<void> {
    if (!this.#settling) this.#cut.abort(reason);
    return this.breakOff(reason);
  }

  /** For a stream: until it is settled, a halt or the end of the run cuts it. */
  watch(): void {
    this.run.turns.openStreams.add(this);
    void this.#watchBrakes(this.#over.signal);
  }

  async #watchBrakes(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      const asked = performance.now();
      try {
        const { halt } = await this.run.checkBrakes(WATCH_SECONDS, { signal, maxRetries: 0 });
        if (halt) return await this.cut(stopped(this.run));
      } catch (error) {
        // The hold covers the stream through an outage, but a run that is gone has no brakes.
        if (!signal.aborted && !isTransient(error)) return this.cut(error);
      }
      await pause(Math.max(0, asked + WATCH_PAUSE_MS - performance.now()), signal).catch(() => {});
    }
  }

  /** Only the first end counts. */
  #settle(how: () => Promise<unknown>): Promise<unknown> {
    this.#over.abort();
    this.run.turns.openStreams.delete(this);
    return (this.#settling ??= this.run.turns.track(how()));
  }

  #record(step: Omit<StepParams, 'type'>): Promise<boolean> {
    return this.run.recordStep({
      ...step,
      type: 'llm_turn',
      input: this.run.logsContent ? loggedPrompt(this.request.messages) : undefined,
      model: this.options.model ?? (step.model || this.request.model),
      provider: this.request.provider,
      serviceTier: step.serviceTier ?? this.request.serviceTier,
      reservationId: this.hold?.id,
      latencyMs: Math.round(performance.now() - this.#started),
    });
  }
}

async function holdFor(
  run: AgentRun,
  { signal, maxOutputTokens, choices, serviceTier, ...request }: LlmRequest,
  { reserve = true, model = request.model }: MeterOptions,
  size: PromptSize,
): Promise<Reservation | undefined> {
  if (reserve === false) {
    const { halt } = await run.checkBrakes(0, { signal: signal ?? undefined });
    if (halt) throw stopped(run);
    return undefined;
  }
  const worstCase = {
    model,
    provider: request.provider,
    inputTokens: mostInputTokens(size),
    likelyInputTokens: usualInputTokens(size),
    maxOutputTokens,
    choices,
    serviceTier,
    speed: request.speed,
    inferenceGeo: request.inferenceGeo,
  };
  // The request is left to finish after an abort, or its hold would never be freed.
  const holding = run.reserve(reserve === true ? { ...worstCase, ...HOLD } : reserve);
  return new Promise((resolve, reject) => {
    const giveUp = () => {
      reject(signal!.reason as Error);
      holding.then(({ id }) => run.release(id)).catch(() => {});
    };
    signal?.addEventListener('abort', giveUp);
    holding.finally(() => signal?.removeEventListener('abort', giveUp)).then(resolve, reject);
  });
}

export function stopped({ haltReason, haltScope }: AgentRun, cause?: unknown): CheckreinError {
  const body = { halt_reason: haltReason, halt_scope: haltScope };
  const message = `the run has stopped (${haltReason ?? 'ended'})`;
  return new CheckreinError('run_stopped', message, { status: 409, body, cause });
}
