// What callers pass, in camelCase, and how it becomes the server's snake_case.
import type { Action, Fact, Period, Policy } from './policy.js';
import { type Schema, toJsonSchema } from './tool-schemas.js';
import type { Budget, Decision, StepType } from './wire.js';

export interface BudgetParams {
  maxSteps?: number | null;
  maxTokens?: number | null;
  /** A string keeps every decimal place. */
  maxUsd?: number | string | null;
}

export interface TopUpParams extends BudgetParams {
  /** Changes nothing unless these are the run's caps, as its `budget` gives them. */
  ifBudget?: Budget;
  /** `false` refuses a cap that would halt the run. */
  mayHalt?: boolean;
}

export interface ToolParams {
  name: string;
  description?: string;
  argsSchema: Schema;
  requiresApproval?: boolean;
  /** Who may approve an escalation: keys' names, addresses, or `group:NAME`. */
  approvers?: readonly string[];
  approvalsNeeded?: number;
  onViolation?: Action;
  policy?: Policy;
  facts?: Record<string, Fact> | null;
}

/** Rules that many tools share. */
export interface SharedPolicyParams extends Pick<
  ToolParams,
  'onViolation' | 'policy' | 'facts' | 'approvers' | 'approvalsNeeded'
> {
  /** Names or globs, registered or not. */
  tools: string | readonly string[];
}

/** Replaces the fields that it gives on the tool of that name. `policy` merges key by key. */
export type ToolPatch = Partial<ToolParams> & { name: string };

/** A cap on what all of an agent's runs, or all of one subject's, spend in a period. */
export interface SharedBudgetParams extends Omit<BudgetParams, 'maxSteps'> {
  period: Period;
  per?: 'agent' | 'subject';
}

/** The most that one LLM call can use: amounts, or a call whose worst case the server works out. */
export interface ReservationParams {
  tokens?: number;
  costUsd?: number | string;
  model?: string;
  /** A cautious bound. It is needed with `model`. */
  inputTokens?: number;
  /** Held in place of that bound when it leaves next to no room for output. */
  likelyInputTokens?: number;
  /** The call's own limit. If the hold has `max_output_tokens`, send that one in its place. */
  maxOutputTokens?: number;
  choices?: number;
  provider?: string;
  serviceTier?: string;
  speed?: string;
  inferenceGeo?: string;
  /** How long to wait for other holds to settle, up to 60. */
  waitSeconds?: number;
  ttlSeconds?: number;
}

export interface AgentParams extends BudgetParams {
  name: string;
  description?: string | null;
  /** `create` never turns it off. `revive` and `update` do. */
  killSwitch?: boolean;
  approvalWebhookUrl?: string | null;
  webhookSecret?: string | null;
  notifyResolved?: boolean;
  approvalTimeoutSeconds?: number | null;
  idleTimeoutSeconds?: number | null;
  /** Globs for the models that it may ask the gateway for. */
  models?: string[] | null;
  maxOutputTokens?: number | null;
  gatewayWaitSeconds?: number | null;
  /** Globs for the tools that a provider may run for it. */
  providerTools?: string[] | null;
  /** What to keep out of its traces: dotted paths, and detectors as in `blockedContent`. */
  redact?: { fields?: string[]; kinds?: string[] } | null;
  timezone?: string | null;
  unknownTools?: Decision;
  tools?: ToolParams[];
  /** Judged beside `tools`, and never enforced. */
  shadowTools?: ToolPatch[] | null;
  /** A policy bundle, as YAML. If left out it is kept, and `''` removes it. */
  bundle?: string | null;
  policies?: readonly SharedPolicyParams[] | null;
  /** These two are judged in place of `policies` and `bundle`, and never enforced. */
  shadowPolicies?: readonly SharedPolicyParams[] | null;
  shadowBundle?: string | null;
  maxRepeats?: number | null;
  budgets?: readonly SharedBudgetParams[] | null;
  /** Saves only if the agent still has this `version`. */
  ifVersion?: number;
}

export interface RunParams extends BudgetParams {
  /** An id or a name. */
  agent: string;
  goal?: string;
  externalId?: string;
  /** A customer or user, for budgets with `per: 'subject'`. */
  subject?: string;
  /** Joins the runs of one conversation, for rules of `scope: 'session'`. */
  session?: string;
  /** The run also spends from this one's budget, and halts with it. */
  parentRunId?: string;
  /** That of the active OpenTelemetry span by default. `''` sends none. */
  traceparent?: string;
}

export interface StepParams {
  type: StepType;
  toolName?: string;
  input?: unknown;
  output?: unknown;
  error?: unknown;
  context?: unknown;
  approvalId?: string;
  validationErrors?: unknown;
  retryLog?: unknown;
  tokens?: number;
  costUsd?: number | string;
  /** With `usage`, the provider's own object, it stands in for `tokens` and `costUsd`. */
  model?: string;
  usage?: unknown;
  /** As OpenAI gives it beside `usage`. */
  serviceTier?: string;
  /** A name, or the API's base URL. */
  provider?: string;
  /** Uses of the provider's own tools that `usage` does not count, such as `{ web_search: 2 }`. */
  providerTools?: Record<string, number>;
  /** `usage` is the caller's own guess, as the call was cut short. */
  estimated?: boolean;
  /** The hold that this step settles. */
  reservationId?: string;
  latencyMs?: number;
}

export interface ToolCall {
  name: string;
  /** An object, or a string that holds one. */
  args?: unknown;
  context?: unknown;
  /** Names the model turn that made the call. By default the handle keeps count. */
  turn?: string;
}

export interface PageParams {
  page?: number;
  limit?: number;
}

/**
 * Renames the top level only: what lies below is the caller's data. Unknown fields are sent too,
 * so that the server can refuse a misspelt cap.
 */
export function toWire(params: object): Record<string, unknown> {
  const rename = ([name, value]: [string, unknown]): [string, unknown] => {
    // JSON would turn it into null, which means "no cap" or "free".
    if (typeof value === 'number' && !Number.isFinite(value)) {
      throw new TypeError(`\`${name}\` is ${value}; give a finite number or leave it out`);
    }
    return [name.replace(/[A-Z]/g, (capital) => `_${capital.toLowerCase()}`), value];
  };
  return Object.fromEntries(Object.entries(params).map(rename));
}

/** The same, for parameters that list tools, policies or budgets. */
export async function configToWire(
  params: Pick<AgentParams, 'shadowTools' | 'budgets' | 'policies' | 'shadowPolicies'> & {
    tools?: ToolPatch[];
  },
): Promise<object> {
  const { tools, shadowTools, budgets, policies, shadowPolicies } = params;
  return toWire({
    ...params,
    ...(tools && { tools: await Promise.all(tools.map(toolToWire)) }),
    ...(shadowTools && { shadowTools: await Promise.all(shadowTools.map(toolToWire)) }),
    ...(policies && { policies: policies.map(rulesToWire) }),
    ...(shadowPolicies && { shadowPolicies: shadowPolicies.map(rulesToWire) }),
    ...(budgets && { budgets: budgets.map(toWire) }),
  });
}

async function toolToWire(tool: ToolPatch): Promise<object> {
  return rulesToWire({
    ...tool,
    ...(tool.argsSchema !== undefined && { argsSchema: await toJsonSchema(tool.argsSchema) }),
  });
}

function rulesToWire(owner: { policy?: Policy }): object {
  return toWire({ ...owner, ...(owner.policy && { policy: toWire(owner.policy) }) });
}

/** A template tag that escapes what it interpolates. */
export function path(parts: TemplateStringsArray, ...ids: string[]): string {
  const escape = (id: unknown) => {
    if (typeof id !== 'string' || id === '') throw new TypeError('an id or a name is missing');
    return encodeURIComponent(id);
  };
  return String.raw(parts, ...ids.map(escape));
}

export function query(params: object): string {
  const search = new URLSearchParams();
  for (const [name, value] of Object.entries(toWire(params))) {
    if (value instanceof Date) search.set(name, value.toISOString());
    else if (value !== undefined && value !== null) search.set(name, value as string);
  }
  return search.size > 0 ? `?${search.toString()}` : '';
}
