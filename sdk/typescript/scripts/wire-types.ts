// Turns the server's OpenAPI document into the types of the answers that the SDK reads.
import assert from 'node:assert/strict';
import openapiTS, { astToString, type OpenAPI3 } from 'openapi-typescript';
import { format, resolveConfig } from 'prettier';
import ts from 'typescript';

export const FILE = new URL('../src/generated.ts', import.meta.url);

/** The document calls each member that can be empty both optional and nullable. These know more. */
interface Narrowing {
  /** Members that are never left out. */
  always?: string;
  /** Members that are never null. */
  neverNull?: string;
  /** Exact types, where the document has any string or any value. */
  types?: Record<string, string>;
}

const CAPS = 'max_tokens max_usd';
const RUN = 'halt_reason ended_at goal external_id summary subject parent_run_id';
const BUDGET = { period: 'wire.Period', per: "'agent' | 'subject'" };
const EXECUTED = "'SUCCESS' | 'SUCCESS_OPTIMIZED' | 'FALLBACK' | 'FAILED'";

/** What these refer to is generated too. */
export const ANSWERS: Record<string, Narrowing> = {
  Agent: {
    always: `max_steps ${CAPS} description approval_webhook_url approval_timeout_seconds
      idle_timeout_seconds timezone shadow_tools max_repeats`,
    types: { unknown_tools: 'wire.Decision', shadow_tools: 'Partial<Tool>[] | null' },
  },
  AgentReplay: {},
  Amounts: { always: 'steps tokens usd' },
  Approval: {
    always: 'decided_by decided_by_key decided_at note closed_reason claimed_at expires_at',
    types: {
      args: 'wire.Args',
      validated_args: 'wire.Args',
      closed_reason: "'timeout' | 'run_halted' | 'run_failed' | null",
    },
  },
  AuditEntry: { always: 'agent agent_id run_id detail', types: { by_kind: "'person' | 'key'" } },
  Brakes: { types: { status: 'wire.RunStatus' } },
  Budget: { always: `max_steps ${CAPS}` },
  Channel: {},
  ChannelTest: { always: 'status_code error' },
  Checkpoint: { always: 'cursor' },
  Delivery: {
    always: 'error next_attempt_at',
    types: { status: "'pending' | 'delivered' | 'failed' | 'skipped'" },
  },
  Error: {},
  ExecuteBatch: {},
  ExecuteMetadata: { always: 'cost_usd' },
  ExecuteResult: { neverNull: 'error_message', types: { status: EXECUTED } },
  Key: {},
  OutputSchema: { always: 'description safe_fallback system_prompt' },
  Pagination: {},
  Replay: {},
  ReplayChange: { types: { before: 'wire.Decision', after: 'wire.Decision' } },
  ReplayReport: { types: { against: 'wire.ReplayBaseline' } },
  Reservation: { types: { status: "'held' | 'presumed'" } },
  Resume: { always: 'halt_reason checkpoint pending_approval' },
  Run: { always: `${RUN} steps`, neverNull: 'steps' },
  RunSummary: { always: 'halt_reason ended_at steps', neverNull: 'steps' },
  SharedBudget: { always: CAPS, types: BUDGET },
  SpendBucket: { always: `${CAPS} subject`, types: BUDGET },
  StartedRun: { always: 'halt_reason' },
  Step: {
    always: `tool_name input output error context validation_errors retry_log policy_decision
      policy_rule policy_reason agent_version approval_id latency_ms`,
    types: {
      type: "wire.StepType | 'shadow_decision'",
      source: "'client' | 'guard'",
      validation_errors: 'unknown',
      policy_decision: 'wire.Decision | null',
    },
  },
  StepReceipt: { always: 'halt_reason' },
  SuppliedSchemas: {},
  Tool: { types: { on_violation: 'wire.Action', policy: 'wire.Policy' } },
  Trace: { always: RUN },
  Verdict: {
    always: 'halt_reason',
    neverNull: 'approval_id policy_rule policy_reason validation_errors',
    types: { validated_args: 'wire.Args', shadow_decision: 'wire.Decision' },
  },
};

const HEADER = `// Generated from the server's OpenAPI document by \`npm run generate\`. Do not edit.
import type * as wire from './wire.js';\n\n`;

interface Schema {
  type?: string | string[];
  anyOf?: Schema[];
  properties?: Record<string, Schema>;
  required?: string[];
  description?: string;
  tsType?: string;
}

export const names = (list = '') => list.match(/\w+/g) ?? [];

function narrow(name: string, schema: Schema, { always, neverNull, types = {} }: Narrowing): void {
  const member = (key: string) =>
    schema.properties?.[key] ?? assert.fail(`the server's ${name} has no \`${key}\``);
  names(always).forEach(member);
  schema.required = [...(schema.required ?? []), ...names(always)];
  for (const nullable of names(neverNull).map(member)) {
    if (Array.isArray(nullable.type)) nullable.type = nullable.type.filter((is) => is !== 'null');
    nullable.anyOf &&= nullable.anyOf.filter(({ type }) => type !== 'null');
  }
  const scope = schema.properties?.halt_scope && { halt_scope: 'wire.HaltScope | null' };
  for (const [key, tsType] of Object.entries({ ...types, ...scope })) {
    schema.properties![key] = { description: member(key).description, tsType };
  }
}

export async function generate(serverUrl: string): Promise<string> {
  const document = (await (await fetch(`${serverUrl}/openapi.json`)).json()) as OpenAPI3;
  const all = document.components!.schemas as Record<string, Schema>;
  const used = new Set(Object.keys(ANSWERS));
  for (const name of used) {
    narrow(name, all[name] ?? assert.fail(`the server has no ${name}`), ANSWERS[name] ?? {});
    for (const [, other] of JSON.stringify(all[name]).matchAll(/schemas\/(\w+)"/g))
      used.add(other!);
  }
  const schemas = Object.fromEntries(Object.entries(all).filter(([name]) => used.has(name)));
  const nodes = await openapiTS({ ...document, paths: {}, components: { schemas } } as OpenAPI3, {
    rootTypes: true,
    rootTypesNoSchemaPrefix: true,
    transform: (schema) => {
      // Any value or null is just any value.
      const isAnything = (schema as Schema).anyOf?.some(
        (choice) => JSON.stringify(choice) === '{}',
      );
      const tsType = isAnything ? 'unknown' : (schema as Schema).tsType;
      return tsType ? ts.factory.createTypeReferenceNode(tsType) : undefined;
    },
  });
  const style = await resolveConfig(FILE);
  return format(HEADER + astToString(nodes), { ...style, parser: 'typescript' });
}
