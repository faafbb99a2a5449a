// The loops that Anthropic's and OpenAI's own packages run: `toolRunner` and `runTools`.
import { ANTHROPIC_BLOCKS, blocksOf } from '../content.js';
import type { GuardOptions } from '../dispatch.js';
import { isObject, stringifyJson, toText } from '../json.js';
import { withNote } from '../outcome.js';
import { kindOf, type ProviderToolOptions, requireListed } from '../provider-tools.js';
import type { AgentRun } from '../run.js';
import { revive } from '../tool-schemas.js';
import type { Args } from '../wire.js';
import { copyWith, openGate, ToolRefusedError } from './gate.js';

type Run = (args: Args, ...rest: Args[]) => unknown;
type Parse = (input: Args) => unknown;

/** The members of either package's runnable tools. */
interface Tool {
  type?: string;
  name?: string;
  run?: Run;
  parse?: Parse;
  function?: { name?: string; function?: Run; parse?: Parse };
  $callback?: Run;
  $parseRaw?: Parse;
}

interface Invocation {
  name: string;
  args: unknown;
  signal?: AbortSignal | null;
  /** Turns an approver's edit into what the tool takes. */
  edit(approved: unknown): unknown;
  invoke(args: unknown): unknown;
}

/** Gives tools for Anthropic's `toolRunner` or OpenAI's `runTools` that guard and log themselves. */
export function wrapRunnerTools<Runnable extends object>(
  tools: readonly Runnable[],
  run: AgentRun,
  options: GuardOptions & ProviderToolOptions = {},
): Runnable[] {
  const gate = openGate(run, options);

  async function guarded(call: Invocation): Promise<unknown> {
    const cleared = await gate({ name: call.name, args: call.args }, call.signal);
    const { editNote: note, finish } = cleared;
    let output: unknown;
    try {
      output = await call.invoke(note ? await call.edit(cleared.args) : call.args);
    } catch (error) {
      await finish({ error });
      throw note ? new Error(withNote(note, toText(error)), { cause: error }) : error;
    }
    await finish({ output });
    if (!note) return output;
    const blocks = blocksOf(output, ANTHROPIC_BLOCKS);
    return blocks ? [{ type: 'text', text: note }, ...blocks] : withNote(note, toText(output));
  }

  function anthropicTool(tool: Tool): Tool {
    const guardedRun: Run = (args, context?: { signal?: AbortSignal }) =>
      guarded({
        name: tool.name!,
        args,
        signal: context?.signal,
        edit: (approved) => reparse(approved, (value) => (tool.parse ? tool.parse(value) : value)),
        invoke: (input) => tool.run!(input, context),
      });
    return copyWith(tool, { run: guardedRun });
  }

  /** Toolsets are classes with private state, which a copy would not have. */
  function anthropicToolset(toolset: Tool): Tool {
    const guardedRun: Run = (
      context: { signal?: AbortSignal },
      use: Invocation & { input: Args },
    ) =>
      guarded({
        name: use.name,
        args: use.input,
        signal: context.signal,
        edit: (approved) => approved,
        invoke: (input) => toolset.run!(context, { ...use, input }),
      });
    return new Proxy(toolset, {
      get(target, key) {
        const member: unknown = key === 'run' ? guardedRun : Reflect.get(target, key);
        // `toolResult` calls `this.run`, which must be the guarded one.
        const isMethod = typeof member === 'function' && key !== 'toolResult';
        return isMethod ? (member as Run).bind(target) : member;
      },
    });
  }

  /** Without `parse`, the function takes its arguments as text. */
  function openAIFunction(name: string, original: Run, parse?: Parse): Run {
    return (args, runner?: { controller?: AbortController }, ...rest) =>
      guarded({
        name,
        args: args === '' ? {} : args,
        signal: runner?.controller?.signal,
        edit: (approved) =>
          parse
            ? reparse(approved, (value) => parse(stringifyJson(value)))
            : stringifyJson(approved),
        invoke: (input) =>
          original(args === '' && isObject(input) ? args : input, runner, ...(rest as unknown[])),
      }).catch((error: unknown) => {
        // An error ends OpenAI's loop, which is right only once the run has stopped.
        if (error instanceof ToolRefusedError && !run.halted) return error.message;
        throw error;
      });
  }

  function wrap(tool: Tool): Tool {
    if (tool.run) return tool.name === undefined ? anthropicToolset(tool) : anthropicTool(tool);
    const { function: definition, $callback, $parseRaw } = tool;
    if ($callback) {
      return copyWith(tool, { $callback: openAIFunction(definition!.name!, $callback, $parseRaw) });
    }
    if (definition?.function) {
      const name = definition.name || definition.function.name;
      const guardedFunction = openAIFunction(
        name,
        definition.function.bind(definition),
        definition.parse,
      );
      return copyWith(tool, {
        function: copyWith(definition, { name, function: guardedFunction }),
      });
    }
    // The runner cannot run it. Only the provider can, if it is of a type that the provider defines.
    const kind = kindOf(tool.type ?? 'custom');
    if (kind !== 'custom' && kind !== 'function') requireListed(tool.name ?? kind, kind, options);
    return tool;
  }

  return tools.map(wrap) as Runnable[];
}

function reparse(approved: unknown, parse: Parse): Promise<unknown> {
  const validate = async (value: unknown) => ({ success: true, value: await parse(value) });
  return revive({ validate }, approved);
}
