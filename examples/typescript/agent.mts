// A support agent with a scripted model, so it needs no LLM key. Start a server, then:
//   cd sdk/typescript && npm ci && CHECKREIN_KEY=... npm run example
import { Checkrein, guardToolCalls } from 'checkrein';

const checkrein = new Checkrein();
await checkrein.agents.create({
  name: 'example-support',
  maxUsd: 0.05,
  tools: [
    {
      name: 'refund',
      argsSchema: { required: ['amount'], properties: { amount: { type: 'number' } } },
      policy: { max_value: { field: 'amount', limit: 100 } },
      onViolation: 'escalate',
    },
  ],
});

const dispatch = (_name: string, args: { amount: number }) => `Refunded $${args.amount}.`;
// The model gets it right, then wrong, then asks for too much, and then never stops.
const model = (turn: number) => [{ name: 'refund', args: { amount: [20, 'all', 900][turn] ?? 1 } }];
// What a provider says of each turn. The server prices it.
const reply = { model: 'claude-haiku-4-5', usage: { input_tokens: 5000, output_tokens: 1000 } };

const run = await checkrein.agentRun({ agent: 'example-support', goal: 'Settle a complaint' });
for (let turn = 0; !run.halted; turn++) {
  const calls = model(turn);
  await run.logTurn(reply, { output: calls });
  const { outcomes, pendingApprovals } = await guardToolCalls(run, calls, { dispatch });
  for (const { status, text } of outcomes) console.log(`${status}: ${text}`);

  for (const id of pendingApprovals) {
    // A person would do this, with a key of their own.
    await checkrein.resolveAgentApproval(id, 'approve', { decidedBy: 'ana', args: { amount: 90 } });
    const { status, output } = await run.dispatchApproved(id, dispatch);
    console.log(`${status}: ${output}`);
  }
}

const { status, halt_reason, usd } = await run.end();
console.log(`The run is ${status} (${halt_reason}) after $${usd}.`);
