const AsyncFunction = (async () => {}).constructor as new (
  ...source: string[]
) => (...values: unknown[]) => Promise<unknown>;

/**
 * Runs JavaScript as the body of a loop that goes round once, with `scope` as its free variables
 * and `modules` as what it can import. Gives the variables that it declared at its top level.
 */
export async function runSnippet(
  source: string,
  scope: Record<string, unknown>,
  modules: Record<string, object>,
  // eslint-disable-next-line @typescript-eslint/no-explicit-any
): Promise<Record<string, any>> {
  const body = source.replace(/^import (\{[^}]+\}) from ('[^']+')/gm, 'const $1 = modules[$2]');
  const declared = [...body.matchAll(/^const (\w+|\{[^}]+\}|\[[^\]]+\])/gm)].map(
    ([, names]) => names,
  );
  // Without indentation, an inner block's variables look the same, and are gone by the end.
  const names = (declared.join(',').match(/\w+/g) ?? []).map(
    (name) => `...(typeof ${name} !== 'undefined' && { ${name} })`,
  );
  const program = `do {\n${body}\nreturn { ${names} }\n} while (false)`;
  const run = new AsyncFunction('modules', ...Object.keys(scope), program);
  return (await run(modules, ...Object.values(scope))) as object;
}
