// The Vercel AI SDK's model calls. Middleware sees each before its tools run; `onStepFinish` after.
import { CheckreinError } from '../errors.js';
import { isObject } from '../json.js';
import type { ReservationParams } from '../params.js';
import type { AgentRun } from '../run.js';

export interface LogTurnsOptions {
  /** Held before each call of the model, and settled by its step. */
  reserve?: ReservationParams;
  /** The name to price turns under, in place of the model's own. */
  model?: string;
}

/** Each `total` includes the counts beside it. */
interface Usage {
  inputTokens: { total?: number; cacheRead?: number; cacheWrite?: number };
  outputTokens: { total?: number; reasoning?: number };
}

interface Ending {
  usage: Usage;
  finishReason: { unified: string };
}

interface Generated extends Ending {
  response?: { modelId?: string };
}

interface Streamed {
  stream: ReadableStream<{ type: string }>;
}

interface Call {
  model: { modelId: string };
}

/** Middleware for `wrapLanguageModel`. It throws in place of calling the model after a halt. */
export function logTurns(run: AgentRun, options: LogTurnsOptions = {}) {
  /** Makes the call, and gives its result with the function that logs how it ended. */
  async function begin<Result>({ model }: Call, call: () => PromiseLike<Result>) {
    // A turn that the server has not seen may have spent the budget.
    await run.flush();
    if (run.halted) throw stopped(run);
    const held = options.reserve && (await run.reserve(options.reserve));
    const started = performance.now();
    const end = ({ usage, finishReason }: Ending, modelId = model.modelId) =>
      run.logTurn(
        { model: options.model ?? modelId, usage: inclusiveUsage(usage) },
        {
          // A call that broke off may have cost more than its usage says.
          reservationId: finishReason.unified === 'error' ? undefined : held?.id,
          latencyMs: Math.round(performance.now() - started),
        },
      );
    try {
      return { result: await call(), end };
    } catch (error) {
      if (held && wasRefused(error)) await run.release(held.id).catch(() => undefined);
      throw error;
    }
  }

  return {
    specificationVersion: 'v3' as const,

    async wrapGenerate<Result extends Generated>(
      call: Call & { doGenerate: () => PromiseLike<Result> },
    ): Promise<Result> {
      const { result, end } = await begin(call, call.doGenerate);
      await end(result, result.response?.modelId);
      return result;
    },

    async wrapStream<Result extends Streamed>(
      call: Call & { doStream: () => PromiseLike<Result> },
    ): Promise<Result> {
      const { result, end } = await begin(call, call.doStream);
      let modelId: string | undefined;
      const metered = new TransformStream<{ type: string; modelId?: string }>({
        async transform(part, controller) {
          if (part.type === 'response-metadata') modelId = part.modelId ?? modelId;
          // Tools start once this part is passed on.
          if (part.type === 'finish') await end(part as typeof part & Ending, modelId);
          controller.enqueue(part);
        },
      });
      return { ...result, stream: result.stream.pipeThrough(metered) };
    },
  };
}

/** In the shape of OpenAI's Responses API, where the totals include their details too. */
function inclusiveUsage({ inputTokens: input, outputTokens: output }: Usage): object | undefined {
  if (!input.total && !output.total) return undefined;
  return {
    input_tokens: input.total,
    input_tokens_details: { cached_tokens: input.cacheRead, cache_write_tokens: input.cacheWrite },
    output_tokens: output.total,
    output_tokens_details: { reasoning_tokens: output.reasoning },
  };
}

/** The AI SDK retries outside middleware, so this is one request, and a refused one is free. */
function wasRefused(error: unknown): boolean {
  return isObject(error) && [401, 403, 404, 429].includes(error.statusCode as number);
}

function stopped({ haltReason, haltScope }: AgentRun): CheckreinError {
  const body = { halt_reason: haltReason, halt_scope: haltScope };
  const message = `the run has stopped (${haltReason ?? 'ended'})`;
  return new CheckreinError('run_stopped', message, { status: 409, body });
}
