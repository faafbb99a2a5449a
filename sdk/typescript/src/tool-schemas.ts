// Reading the tool definitions that a framework already has, without importing the framework.
import { isObject, toText } from './json.js';
import type { ToolParams } from './params.js';

/** JSON Schema, a Zod 4 schema (or any Standard JSON Schema), or one of the AI SDK's. */
export type Schema = object | boolean;

export type ToolRules = Pick<
  ToolParams,
  'requiresApproval' | 'onViolation' | 'policy' | 'facts' | 'approvers' | 'approvalsNeeded'
>;

type Validation = { value?: unknown; issues?: readonly { message: string }[] };

interface LibrarySchema {
  '~standard'?: {
    vendor: string;
    validate(value: unknown): Validation | Promise<Validation>;
    jsonSchema?: { input(options: { target: string }): object };
  };
  jsonSchema?: object | PromiseLike<object>;
  validate?(value: unknown): PromiseLike<{ success: boolean; value?: unknown; error?: unknown }>;
}

/** The AI SDK's lazy schemas are functions. So are ArkType's, which are not lazy. */
function unwrap(schema: unknown): LibrarySchema {
  const isLazy = typeof schema === 'function' && !('~standard' in schema);
  return (isLazy ? (schema as () => unknown)() : (schema ?? {})) as LibrarySchema;
}

export async function toJsonSchema(schema: Schema): Promise<Schema> {
  const library = unwrap(schema);
  // The output of `z.toJSONSchema` is marked too, in a hidden property, and may have been edited.
  const standard = Object.hasOwn(library, '$schema') ? undefined : library['~standard'];
  if (!standard) return (await library.jsonSchema) ?? schema;
  if (standard.jsonSchema) return standard.jsonSchema.input({ target: 'draft-2020-12' });
  // Sent as it is, it would be a schema of unknown keywords, which allows everything.
  throw new TypeError(
    `this ${standard.vendor} schema cannot describe itself as JSON Schema; convert it first, ` +
      'for example with `zodSchema` from the AI SDK',
  );
}

/** Edited arguments with the schema's checks, defaults and types, and the approved values. */
export async function revive(schema: unknown, approved: unknown): Promise<unknown> {
  return asApproved(await parseWith(schema, structuredClone(approved)), approved);
}

/** An approver edits what the schema's transforms gave, so they must not change it again. */
function asApproved(parsed: unknown, approved: unknown): unknown {
  if (parsed instanceof Date || toText(parsed) === toText(approved)) return parsed;
  if (Array.isArray(parsed) && Array.isArray(approved)) {
    return approved.map((item, index) => asApproved(parsed[index], item));
  }
  if (!isObject(parsed) || !isObject(approved)) return approved;
  const members = Object.entries(parsed).map(([key, item]) => [
    key,
    Object.hasOwn(approved, key) ? asApproved(item, approved[key]) : item,
  ]);
  return Object.fromEntries(members);
}

/** Applies the schema's own checks, defaults and transforms, as the framework would have. */
async function parseWith(schema: unknown, value: unknown): Promise<unknown> {
  const library = unwrap(schema);
  if (library['~standard']) {
    const result = await library['~standard'].validate(value);
    if (result.issues) throw new Error(result.issues.map((issue) => issue.message).join('; '));
    return result.value;
  }
  const result = (await library.validate?.(value)) ?? { success: true, value };
  if (!result.success) throw result.error;
  return result.value;
}

/**
 * Turns Anthropic's, OpenAI's or MCP's list of tools, or the AI SDK's object of them, into an
 * agent's `tools`. Tools that the provider defines have no schema here, and are left out.
 */
export function toolsFrom(
  tools: readonly object[] | Record<string, object>,
  rules: Record<string, ToolRules> = {},
): ToolParams[] {
  const definitions = Array.isArray(tools)
    ? (tools as object[])
    : Object.entries(tools).map(([name, tool]: [string, object]) => ({ ...tool, name }));
  const found = definitions.flatMap(readDefinition);
  const stray = Object.keys(rules).find((name) => !found.some((tool) => tool.name === name));
  if (stray !== undefined) {
    const known = found.map((tool) => tool.name).join(', ');
    throw new TypeError(`there are rules for \`${stray}\`, which is not among the tools: ${known}`);
  }
  return found.map((tool) => ({ ...tool, ...rules[tool.name] }));
}

/** An entry for a run's own schemas. */
export async function runSchema(tool: ToolParams): Promise<object> {
  const { requiresApproval, onViolation, policy, facts, approvers, approvalsNeeded } = tool;
  if (requiresApproval || onViolation || policy || facts || approvers || approvalsNeeded) {
    throw new TypeError(
      `a run can supply only schemas; set the rules of \`${tool.name}\` on the agent`,
    );
  }
  return { name: tool.name, schema: await toJsonSchema(tool.argsSchema) };
}

function readDefinition(definition: object): ToolParams[] {
  const outer = definition as Record<string, unknown>;
  if (outer.type === 'namespace') return (outer.tools as object[]).flatMap(readDefinition);
  const tool = [outer.function, outer.custom].find(isObject) ?? outer;
  const takesAnything = outer.type === 'function' || outer.type === 'custom' ? {} : undefined;
  const argsSchema = tool.inputSchema ?? tool.input_schema ?? tool.parameters ?? takesAnything;
  if (typeof tool.name !== 'string' || argsSchema === undefined) return [];
  const description = typeof tool.description === 'string' ? tool.description : undefined;
  return [{ name: tool.name, description, argsSchema }];
}
