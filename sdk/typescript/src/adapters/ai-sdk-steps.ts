// The model of each step of an AI SDK loop, which `prepareStep` can swap for one with no middleware.
import type { AgentRun } from '../run.js';
import { isMetered, logTurns, type LogTurnsOptions } from './ai-sdk-turns.js';

interface Model {
  specificationVersion: string;
  provider: string;
  modelId: string;
  supportedUrls: unknown;
  doGenerate(params: never): never;
  doStream(params: never): never;
}

/** Gives a `prepareStep` that calls yours, and meters whichever model the step then has. */
export function meterSteps<Step extends { model: unknown }, Prepared>(
  prepareStep: (step: Step) => Prepared,
  run: AgentRun,
  options: LogTurnsOptions = {},
): (step: Step) => Promise<Awaited<Prepared>> {
  const middleware = logTurns(run, options);
  return async (step): Promise<Awaited<Prepared>> => {
    const prepared = (await prepareStep(step)) as { model?: unknown } | undefined;
    const model = (prepared?.model ?? step.model) as Model | string;
    if (typeof model === 'string' || model.specificationVersion === 'v2') {
      throw new TypeError(
        "cannot meter a model's id or a v2 model; give `wrapLanguageModel` a provider's model",
      );
    }
    if (isMetered(model, run)) return prepared as Awaited<Prepared>;
    const { specificationVersion, provider, modelId, supportedUrls } = model;
    const metered = {
      ...{ specificationVersion, provider, modelId, supportedUrls },
      doGenerate: (params: never) =>
        middleware.wrapGenerate({ model, params, doGenerate: () => model.doGenerate(params) }),
      doStream: (params: never) =>
        middleware.wrapStream({ model, params, doStream: () => model.doStream(params) }),
    };
    return { ...prepared, model: metered } as Awaited<Prepared>;
  };
}
