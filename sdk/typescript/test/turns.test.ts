import assert from 'node:assert/strict';
import { describe, test } from 'node:test';
import * as ai7 from 'ai-v7';
import { MockLanguageModelV4 } from 'ai-v7/test';
import {
  type AgentRun,
  BudgetExhaustedError,
  guardAnthropicToolUses,
  guardOpenAIToolCalls,
  logTurns,
  type LogTurnsOptions,
  wrapAISDKTools,
} from 'checkrein';
import { z } from 'zod';
import { AI_SDKS, type Call, COUNTS, LOOPS, script } from './support/frameworks.js';
import { connect, recorder, startWorld, unreliable } from './support/world.js';

const { server, admin, startRun, steps } = await startWorld();
const PAY: Call = ['pay', { amount: 5 }];
const TURN = [10_500, 0.012];

async function turns(run: AgentRun) {
  const logged = (await steps(run)).filter(({ type }) => type === 'llm_turn');
  return logged.map(({ tokens, cost_usd }) => [tokens, cost_usd]);
}

const reserved = async (run: AgentRun) => (await admin.getAgentRun(run.id)).reserved;

for (const [framework, loop] of Object.entries(LOOPS)) {
  const isOnByDefault = !framework.startsWith('AI SDK');
  const logging = () => ({ ...recorder(), logTurns: true });

  describe(framework, () => {
    test(`turns are ${isOnByDefault ? '' : 'not '}logged by default`, async () => {
      const run = await startRun();
      await loop(run, [PAY], recorder());
      assert.equal((await turns(run)).length, isOnByDefault ? 2 : 0);
    });

    test('cached, thinking and cache-write tokens are counted and priced once', async () => {
      for (const [counts, turn] of [
        [COUNTS, TURN],
        [{ ...COUNTS, fresh: 1000, cached: 0, reasoning: 900 }, [2000, 0.01]],
        [{ ...COUNTS, fresh: 1000, written: 1000 }, [10_500, 0.014]],
      ] as const) {
        const run = await startRun({ maxUsd: 1 });
        await loop(run, [PAY], logging(), { name: 'test-model', counts });
        const types = (await steps(run)).map(({ type }) => type);
        assert.deepEqual(types, ['llm_turn', 'tool_call', 'llm_turn']);
        assert.deepEqual(await turns(run), [turn, turn]);
      }
    });

    test('a turn that spends the budget stops its tools and the loop', async () => {
      const [run, options] = [await startRun({ maxUsd: 0.012 }), logging()];
      assert.equal(await loop(run, [PAY], options), null);
      assert.deepEqual([options.ran, run.haltReason], [[], 'budget_usd']);
    });

    test('a turn without a price or usage is never free', async () => {
      for (const llm of [{ name: 'house-7b', counts: COUNTS }, { name: 'test-model' }]) {
        const [run, options] = [await startRun({ maxUsd: 1 }), logging()];
        assert.equal(await loop(run, [PAY], options, llm), null);
        assert.deepEqual([options.ran, run.haltReason], [[], 'unpriced_usage']);
        assert.deepEqual(await turns(run), [[llm.counts ? 10_500 : 0, 0]]);
      }
    });

    test('a model that repeats itself is told so', async () => {
      const [run, options] = [await startRun({ maxRepeats: 1 }), logging()];
      await loop(run, [PAY], options);
      const told = (await loop(run, [PAY], options))!.c0!;
      const ruling = (await steps(run)).find(({ source }) => source === 'guard')!;
      assert.deepEqual([options.ran, ruling.policy_rule], [[PAY], 'max_repeats']);
      assert(told.includes(ruling.policy_reason!));
    });
  });
}

test('a reply that settled a hold is not logged again', async () => {
  const run = await startRun({ maxUsd: 1 });
  const answer = { model: 'test-model', usage: { input_tokens: 1000 }, output: [] };
  const reply = await run.withReservation({ costUsd: 0.5 }, () => answer);
  await guardOpenAIToolCalls(run, reply, recorder());
  assert.deepEqual(await turns(run), [[1000, 0.002]]);
});

test('a reply that was logged by hand is not logged again', async () => {
  const run = await startRun();
  const reply = { model: 'test-model', usage: { input_tokens: 1000 }, content: [] };
  await run.logStep({ type: 'llm_turn', model: reply.model, usage: reply.usage });
  await guardAnthropicToolUses(run, reply, recorder());
  assert.deepEqual(await turns(run), [[1000, 0.002]]);
});

test('an adapter that cannot see the usage says so', async () => {
  const [run, options] = [await startRun(), { ...recorder(), logTurns: true }];
  await assert.rejects(guardAnthropicToolUses(run, [], options), /whole response/);
  // @ts-expect-error: calls alone need `logTurns: false`.
  await assert.rejects(guardOpenAIToolCalls(run, [], recorder()), /whole response/);
  assert.throws(() => wrapAISDKTools({}, run, options as object), /wrapLanguageModel/);
});

test("the middleware has version 7's type too", async () => {
  const run = await startRun();
  const model = new MockLanguageModelV4(script([]).model);
  const wrapped = ai7.wrapLanguageModel({ model, middleware: logTurns(run) });
  await ai7.generateText({ model: wrapped, prompt: 'go' });
  assert.deepEqual(await turns(run), [TURN]);
});

for (const [version, { ai, Model }] of Object.entries(AI_SDKS)) {
  type Fake = ConstructorParameters<typeof Model>[0];

  /** With no `stopWhenHalted`. */
  function settings(run: AgentRun, fake: Fake, options?: LogTurnsOptions) {
    const pay = ai.tool({ inputSchema: z.looseObject({}), execute: () => 'done' });
    return {
      model: ai.wrapLanguageModel({ model: new Model(fake), middleware: logTurns(run, options) }),
      tools: wrapAISDKTools({ pay }, run),
      prompt: 'go',
      stopWhen: ai.stepCountIs(5),
      maxRetries: 0,
      onError: () => {},
    };
  }

  describe(`AI SDK ${version}`, () => {
    test('each turn can be reserved and renamed', async () => {
      const run = await startRun({ maxUsd: 1 });
      const options = { reserve: { costUsd: 0.9 }, model: 'test-model' };
      const { model } = script([PAY], { name: 'deployment-7', counts: COUNTS });
      await ai.streamText(settings(run, model, options)).consumeStream();
      assert.deepEqual([await turns(run), (await reserved(run)).usd], [[TURN, TURN], 0]);
    });

    test('the model is not called after a halt, or without room', async () => {
      for (const [maxUsd, options, error] of [
        [0.012, {}, { code: 'run_stopped' }],
        [1, { reserve: { costUsd: 1 } }, BudgetExhaustedError],
      ] as const) {
        const [run, { model, prompts }] = [await startRun({ maxUsd }), script([PAY])];
        await assert.rejects(ai.generateText(settings(run, model, options)), error);
        assert.equal(prompts.length, 1);
      }
    });

    test('an unlogged turn holds back tools and the model', async () => {
      const [proxy, { model, prompts }] = [await unreliable(server.url), script([PAY])];
      const run = await startRun({}, connect(proxy.url, { maxRetries: 0 }));
      proxy.spoil('/steps', 'lose');
      await assert.rejects(ai.generateText(settings(run, model)), { code: 'unreachable' });
      proxy.heal();
      assert.deepEqual([(await run.end()).steps, prompts.length], [1, 1]);
    });
  });
}
