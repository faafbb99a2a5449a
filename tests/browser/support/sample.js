// A made-up shop's agents, with something on every page.

import { until } from './server.js';

const ANY = { type: 'object' };

const BUNDLE = `default_action: allow
rules:
  - id: large-orders
    when: {target: place_order}
    then: {decision: require_approval, reason: REASON, approval_config: {message: MESSAGE}}
`;

/** `say` is given each piece of text that a user could have chosen. */
export async function populate(server, say = (text) => text) {
  const [lookUp, refund, email] = ['look_up_order', 'refund', 'send_email'].map(say);
  const amount = say('amount');
  const agent = await server.call('POST /agents', {
    name: say('support'),
    description: say('Answers customers and settles their orders'),
    max_steps: 20,
    max_tokens: 20_000,
    max_usd: 0.25,
    budgets: [
      { period: 'monthly', max_usd: 40 },
      { period: 'monthly', per: 'subject', max_usd: 2 },
    ],
    policies: [{ tools: [say('send_*')], policy: { require: { id: say('id'), that: `${JSON.stringify(say('a'))} != ''` } } }],
    shadow_tools: [{ name: email, requires_approval: true, description: say('Writes') }],
    approval_webhook_url: `${server.outside.url}/broken`,
    tools: [
      { name: lookUp, description: say('Finds an order by its number'), args_schema: ANY },
      {
        name: refund,
        args_schema: { type: 'object', required: [amount], title: say('A refund') },
        on_violation: 'escalate',
        policy: { max_value: { field: amount, limit: 400 } },
      },
      {
        name: email,
        args_schema: ANY,
        policy: { blocked_values: { field: 'to', values: [say('everyone@example.com')] } },
      },
    ],
  });
  const editor = { 'X-Reliant-Key': (await server.key('admin', say('deploys'))).key };
  agent.tools[1].policy.max_value.limit = 500;
  await server.call(`PATCH /agents/${agent.id}`, { tools: agent.tools, max_usd: 0.2 }, editor);

  const start = (goal, ticket, parent_run_id) =>
    server.run({
      agent: agent.id,
      goal: say(goal),
      external_id: say(ticket),
      subject: say(`customer-${ticket.slice(-2)}`),
      parent_run_id,
    });
  const turn = (run, content, tokens) =>
    run.step({
      type: 'llm_turn',
      model: say('house-large'),
      output: { content: say(content) },
      tokens,
      cost_usd: tokens / 1e5,
    });
  const called = (run, tool_name, input, output) =>
    run.step({ type: 'tool_call', tool_name, input, output, latency_ms: 84 });

  const stopped = await start('Find out why order 1187 is late', 'ticket-5519');
  const denied = await stopped.guard(refund, { [amount]: 2400 });
  const denial = { decided_by: say('Billing'), note: say('The order was only $24.') };
  await server.call(`POST /agent-approvals/${denied.approval_id}/deny`, denial);
  await stopped.guard(refund, { order: say('1187') });
  await stopped.step({ type: 'tool_call', tool_name: lookUp, error: say('Timed out') });
  await turn(stopped, 'Let me try that once more.', 21_000);

  const done = await start('Resend the receipt for order 2210', 'ticket-5520');
  await done.step({ type: 'final_output', output: say('Sent.'), context: { [say('a')]: 1 } });
  await done.post('end', { status: 'completed', summary: say('The receipt was sent again.') });

  const run = await start('Refund order 4471: the espresso machine arrived broken', 'ticket-5521');
  const order = { order: say('4471') };
  await turn(run, 'I am sorry to hear that. Let me look at the order first.', 1840);
  await called(run, lookUp, order, { item: say('Espresso machine'), paid: 899, delivered: true });
  await turn(run, 'It was delivered damaged. I will warn the others who ordered one.', 3120);
  await run.guard(email, { to: say('everyone@example.com'), subject: say('Broken machines') });
  await turn(run, 'I may not write to everyone, so I will answer this customer alone.', 3660);
  await run.guard(email, { to: say('customer@example.com') });
  await called(run, email, { to: say('customer@example.com') }, { sent: true });

  const { approval_id: approval } = await run.guard(refund, { ...order, [amount]: 899 });
  await server.call(`PUT /agent-runs/${run.id}/checkpoint`, { state: order, cursor: 8 });

  await run.post('reservations', { tokens: 4000, cost_usd: 0.04 });
  await start('Book a courier for the broken machine', 'ticket-5521', run.id);

  const quoted = (text) => () => JSON.stringify(say(text));
  const bundle = BUNDLE.replace('REASON', quoted('Orders need a buyer'));
  await server.durableAgent('restock', bundle.replace('MESSAGE', quoted('Check the quantity')));
  const input = { sku: say('grinder-2') };
  const execution = await server.execution({ agent_id: 'restock', input, session: say('weekly') });
  const counting = await execution.step(say('count_stock'), input);
  await execution.post(`steps/${counting.step_id}/complete`, { result: { [say('left')]: 3 } });
  const ordering = await execution.step('place_order', { ...input, quantity: 40 });

  const properties = { [say('email')]: { type: 'string' } };
  await server.call('POST /schemas', {
    name: say('Contact'),
    slug: 'contact',
    description: say('Who wrote in'),
    system_prompt: say('Copy addresses exactly.'),
    definition: { type: 'object', properties, required: [say('email')] },
  });
  server.outside.answers.push(
    JSON.stringify({ mail: say('customer@example.com') }),
    JSON.stringify({ [say('email')]: 'customer@example.com' }),
  );
  const { metadata } = await server.call('POST /execute', {
    prompt: say('Who wrote this? "Reach me at customer@example.com"'),
    schema_id: 'contact',
    provider: 'openai',
    model: 'gpt-5.4-mini',
    user_id: say('user-7'),
  });
  await until(
    async () => (await server.call('GET /webhook-deliveries')).deliveries[0].attempt_count,
  );
  const channel = await server.call('POST /channels', {
    name: say('on-call'),
    type: 'webhook',
    url: `${server.outside.url}/broken`,
    secret: 'hush',
    agents: [agent.id],
  });

  return {
    overview: '/',
    runs: '/ui/runs',
    both: '/ui/all-runs',
    run: `/ui/runs/${run.id}`,
    halted: `/ui/runs/${stopped.id}`,
    completed: `/ui/runs/${done.id}`,
    step: `/ui/runs/${stopped.id}/steps/1`,
    checkpoint: `/ui/runs/${run.id}/checkpoint`,
    durables: '/ui/durable-executions',
    durable: `/ui/runs/${execution.id}`,
    events: `/ui/runs/${execution.id}/events`,
    payloads: `/ui/runs/${execution.id}/payloads`,
    approvals: '/ui/approvals',
    approval: `/ui/approvals/${approval}`,
    denied: `/ui/approvals/${denied.approval_id}`,
    gate: `/ui/approvals/${ordering.approval_id}`,
    agents: '/ui/agents',
    agent: `/ui/agents/${agent.id}`,
    tool: `/ui/agents/${agent.id}/tool?name=${encodeURIComponent(refund)}`,
    shadow: `/ui/agents/${agent.id}/shadow`,
    policies: `/ui/agents/${agent.id}/policies`,
    bundle: '/ui/agents/restock/bundle',
    settings: `/ui/agents/${agent.id}/settings`,
    history: `/ui/agents/${agent.id}/history`,
    version: `/ui/agents/${agent.id}/history/1`,
    calls: '/ui/calls',
    search: `/ui/search?q=${agent.id}`,
    schemas: '/ui/schemas',
    schema: '/ui/schemas/contact',
    executions: '/ui/executions',
    execution: `/ui/executions/${metadata.execution_id}`,
    webhooks: '/ui/webhooks',
    channels: '/ui/channels',
    channel: `/ui/channels/${channel.id}`,
    mail: '/ui/new-channel?type=email',
    keys: '/ui/keys',
    audit: '/ui/audit',
    spend: '/ui/spend?by=model',
  };
}
